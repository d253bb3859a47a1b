"""One table with named columns, whose cells are equal when they mean the same. Nothing is guessed or left out."""

import csv
import io
import itertools
import math
import re
import statistics
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime

from sandbox.tables.layouts import HEAD_BYTES, layout_of
from sandbox.tables.signatures import binary_format

Cell = None | int | float | datetime | str

_MISSING = frozenset({"", "na", "n/a", "nan", "null", "none", "<na>", "nat"})
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?|[-+]?inf(?:inity)?", re.ASCII | re.IGNORECASE)
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_MOST_TITLE_ROWS = 30


@dataclass(frozen=True, slots=True)
class NamedTable:
    """Each row is as wide as `names`."""

    names: list[str]
    rows: list[list[Cell]]

    def column_of(self, name: str) -> int | None:
        """Find a column, whatever its case, unless two differ only in that."""
        for same in (str, _loose):
            if len(found := [at for at, own in enumerate(self.names) if same(own) == same(name)]) == 1:
                return found[0]
        return None


def read_named(data: bytes, wanted: Collection[str], most_rows: int | None = None) -> NamedTable:
    """Read delimited text, JSON or a binary format. The names that are `wanted` show which row is the header.

    Raises ValueError, with the cause.
    """
    head = data[:HEAD_BYTES]
    try:
        is_text = not binary_format(head) and not ((layout := layout_of(head)) and layout.is_json)
        names, rows, delimiter = _delimited(data, wanted) if is_text else _typed(data, wanted)
        cells = ([_cell(value, delimiter) for value in row] for row in rows)
        filled = (row for row in cells if any(cell is not None for cell in row))
        kept = list(itertools.islice(filled, most_rows and most_rows + 1))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text: save it as CSV UTF-8") from None
    except Exception as error:  # each format's library has errors of its own
        raise ValueError(str(error) or type(error).__name__) from None
    if most_rows and len(kept) > most_rows:
        raise ValueError(f"it has over {most_rows:,} rows")
    if long := next(
        (at for at, row in enumerate(kept, 1) if any(cell is not None for cell in row[len(names) :])), None
    ):
        raise ValueError(f"its row {long} has more cells than there are columns: is a quote missing?")
    return NamedTable(names, [(row + [None] * len(names))[: len(names)] for row in kept])


def _delimited(data: bytes, wanted: Collection[str]) -> tuple[list[str], Iterator[Sequence[object]], str]:
    text = re.sub(r"\Asep=.\s", "", data.decode("utf-8-sig"))

    def rows(delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
        lines = io.StringIO(text, newline="")
        return filter(any, csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=strict))

    heads = {delimiter: list(itertools.islice(rows(delimiter), _MOST_TITLE_ROWS)) for delimiter in ",;\t|"}
    if not all(heads.values()):
        raise ValueError("it is empty")
    widths = {delimiter: statistics.median_high(map(len, head)) for delimiter, head in heads.items()}
    delimiter = max(heads, key=lambda one: (max(_count_named(row, wanted) for row in heads[one]), widths[one]))
    head, width = heads[delimiter], widths[delimiter]

    def likeness_to_header(at: int) -> tuple[int, bool]:
        """A title is narrower than the table, or has one cell that is filled."""
        return _count_named(head[at], wanted), len(head[at]) >= width and sum(map(bool, head[at][1:])) >= (width > 1)

    below = itertools.islice(rows(delimiter, strict=True), max(range(len(head)), key=likeness_to_header), None)
    return [name.strip() for name in next(below)], below, delimiter


def _count_named(row: Iterable[object], wanted: Collection[str]) -> int:
    return len({_loose(str(cell)) for cell in row}.intersection(map(_loose, wanted)))


def _typed(data: bytes, wanted: Collection[str]) -> tuple[list[str], Iterable[Sequence[object]], str]:
    """Of several tables in one file, take the first that has the most of the names."""
    from sandbox.tables.files import tables_of  # Arrow is slow to import

    shapes = [
        (batch.table, [name for name, _ in batch.columns])
        for batch in tables_of(io.BytesIO(data))
        if not batch.first_row
    ]
    if not shapes:
        raise ValueError("it holds no table")
    table, names = max(shapes, key=lambda shape: _count_named(shape[1], wanted))
    own = (
        one for one in tables_of(io.BytesIO(data)) if (one.table, [name for name, _ in one.columns]) == (table, names)
    )
    rows = (row for one in own for row in zip(*(array.to_pylist() for _, array in one.columns), strict=True))
    if wanted and not _count_named(names, wanted):  # a sheet's header of years is taken for a row
        return [str(name).removesuffix(".0") for name in next(rows, ())], rows, ","
    return names, rows, ","


def _cell(value: object, delimiter: str) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return None if isinstance(value, float) and math.isnan(value) else value
    text = (
        ""
        if value is None
        else unicodedata.normalize("NFC", value.isoformat() if isinstance(value, date) else str(value)).strip()
    )
    has_decimal_comma = delimiter == ";" or (delimiter != "," and not _MAY_BE_THOUSANDS.fullmatch(text))
    lower, number = text.lower(), text.replace(",", ".") if has_decimal_comma else text
    if lower in _MISSING:
        return None
    if len(number) < 100 and _NUMBER.fullmatch(number):
        return int(number) if number.lstrip("+-").isdigit() else float(number)
    if _DATE.match(text):
        with suppress(ValueError):
            moment = datetime.fromisoformat(text.removesuffix(" UTC"))
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return lower if lower in ("true", "false") else text.replace("\r\n", "\n")


def _loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()

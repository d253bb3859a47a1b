"""Tables in text: CSV and its kin, JSON and JSON Lines."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv

from sandbox.tables.batches import Batch, from_arrow, from_rows
from sandbox.tables.layouts import Layout
from sandbox.tables.printed import printed_tables
from sandbox.tables.values import tables_in

MAX_JSON_BYTES = 16 << 20
"""Of one mapping. A list, and JSON Lines, are read in pieces."""
_CHUNK_BYTES = 5 << 20
_RECORDS = 2000
_ROWS_FOR_A_LABEL = 4
_FEWEST_RISING = 5
_NUMBER = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")
_NUMBER_OR_DAY = re.compile(rf"{_NUMBER.pattern}|\d+[-/]\d+[-/]\d+.*")


def text_tables(layout: Layout, file: IO[bytes]) -> Iterator[Batch]:
    """Yield the tables of a seekable file. Raises ValueError if it is too large."""
    return filter(len, _json(file) if layout.is_json else _delimited(layout, file))


def with_header(rows: list[Sequence[Any]]) -> tuple[list[str], list[Sequence[Any]]]:
    """Return the names of the columns, if a row gives them, and the rows below. A title is dropped."""
    filled = [sum(cell not in (None, "") for cell in row) for row in rows[:30]]
    rows = rows[next((at for at, count in enumerate(filled) if 2 * count > max(filled) or count > 1), 0) :]
    names = ["" if cell is None else str(cell).strip() for cell in (rows[0] if rows else ())]
    return (names, rows[1:]) if _is_header(names, rows[1:30]) else ([], rows)


def _is_header(names: list[str], rows: list[Sequence[Any]]) -> bool:
    """A header's words seldom recur. Any numbers in it count up as years do, or a word heads numbers or labels."""
    below = {
        name: [str(row[at]) for row in rows if at < len(row) and row[at] not in (None, "")]
        for at, name in enumerate(names)
        if name and not _NUMBER.fullmatch(name)
    }
    numbers = list(filter(_NUMBER.fullmatch, names))
    heads_numbers = any(
        len(cells) > 1 and all(map(_NUMBER_OR_DAY.fullmatch, cells)) and not _NUMBER_OR_DAY.fullmatch(name)
        for name, cells in below.items()
    )
    if any(name in cells for name, cells in below.items()):
        return heads_numbers and not numbers
    steps = {int(b) - int(a) if f"{a}{b}".isdecimal() else 0 for a, b in itertools.pairwise(x[:18] for x in numbers)}
    counts_up = steps == {1} or (len(numbers) >= _FEWEST_RISING and min(steps) > 0)
    heads_labels = any(cells and _ROWS_FOR_A_LABEL * len(set(cells)) <= len(cells) for cells in below.values())
    return not numbers or heads_numbers or heads_labels or (bool(below) and counts_up)


def _delimited(layout: Layout, file: IO[bytes]) -> Iterator[Batch]:
    names: list[str] = []
    first_row = 0
    for number, chunk in enumerate(_whole_rows(file)):
        if not number:
            chunk = chunk.removeprefix(b"\xef\xbb\xbf").split(b"\n", layout.title_lines)[-1]
            lines = chunk[: 1 << 16].decode(errors="ignore").split("\n")[:30]
            if chunk.count(b"\n") < min(layout.width / 4, 30):  # a row for each column
                rows = csv.reader(chunk.decode(errors="replace").splitlines(), delimiter=layout.delimiter)
                own_names, cells = with_header(list(itertools.zip_longest(*rows)))
                yield from_rows("transposed", cells, own_names)
            names, _ = with_header(list(csv.reader(lines, delimiter=layout.delimiter)))
            chunk = chunk.partition(b"\n")[2] if names else chunk
        table, odd_lines = _parse(chunk, layout)
        table = table.rename_columns(names if len(names) == layout.width else [""] * layout.width)
        for batch in from_arrow("", table.combine_chunks().to_batches()):
            yield replace(batch, first_row=first_row)
            first_row += len(batch)
        yield from printed_tables("\n".join(odd_lines).encode())


def _whole_rows(file: IO[bytes]) -> Iterator[bytes]:
    """Yield UTF-8 that ends with a row. Each piece is typed afresh, since a late cell may be unlike the first."""
    while chunk := file.read(_CHUNK_BYTES):
        chunk += file.readline(_CHUNK_BYTES)
        if b'"' in chunk and chunk.count(b'"') % 2:
            rest = [b""]
            while len(rest) < 10_000 and not rest[-1].count(b'"') % 2 and (line := file.readline(1 << 16)):
                rest.append(line)
            chunk += b"".join(rest)
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield chunk if chunk.isascii() else chunk.decode(errors="replace").encode()


def _parse(chunk: bytes, layout: Layout) -> tuple[Any, list[str]]:
    """Return the rows of the usual width, and the other lines."""
    odd_lines: list[str] = []

    def set_aside(row: Any) -> str:
        odd_lines.append(row.text)
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(chunk or b"\n"),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(chunk) + 2, column_names=list(map(str, range(layout.width)))
        ),
        pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=set_aside),
    )
    return table, odd_lines


def _json(file: IO[bytes]) -> Iterator[Batch]:
    first = file.readline(MAX_JSON_BYTES)
    if file.read(4096).strip() and _values([first]):
        file.seek(0)
        yield from _in_pieces(_values(lines) for lines in iter(lambda: file.readlines(_CHUNK_BYTES // 2), []))
    elif file.seek(0, io.SEEK_END) <= MAX_JSON_BYTES:
        file.seek(0)
        for value in _values([file.read()]):
            yield from tables_in(value)
    elif first.lstrip().startswith(b"["):
        import ijson

        file.seek(0)
        records = ijson.items(file, "item", use_float=True)
        yield from _in_pieces(iter(lambda: list(itertools.islice(records, _RECORDS)), []))
    else:
        raise ValueError(f"it is one mapping of over {MAX_JSON_BYTES >> 20} MiB")


def _values(texts: list[bytes]) -> list[Any]:
    values = []
    for text in texts:
        with suppress(ValueError, RecursionError):
            values.append(json.loads(text.decode("utf-8-sig", errors="replace"), strict=False))
    return values


def _in_pieces(pieces: Iterator[list[Any]]) -> Iterator[Batch]:
    first_row = 0
    for records in pieces:
        yield from tables_in(records, first_row=first_row)
        first_row += len(records)

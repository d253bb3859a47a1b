"""JSON, JSON Lines, CSV and YAML files as a list of records, and back again.

A file is written afresh from the values of its records, so nothing that lay between them (comments, anchors) is
carried over. Each record is rendered once, however many folds join the pieces.
"""

import csv
import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandbox.errors import PolicyError
from sandbox.policy.text_files import MAX_DEPTH, read_text, shown
from sandbox.policy.yaml_reader import read_yaml
from sandbox.policy.yaml_writer import write_yaml

MAX_RECORD_BYTES = 256 << 20
MAX_YAML_BYTES = 4 << 20
"""Lower, because YAML is some hundred times slower to parse."""

_DELIMITERS = ",;\t|"


@dataclass(frozen=True, slots=True)
class Row:
    """One record as it was read."""

    value: Any
    where: str
    """Such as `items.csv:3` or `items.json: record 2`."""
    name: str | None = None
    """Its key, in a file that is a mapping of IDs to records."""
    source: str | None = None
    """Its own text, where the format keeps records apart."""


@dataclass(frozen=True, slots=True)
class Table:
    """A file's records, and how to write any of them in that file's format."""

    rows: list[Row]
    render: Callable[[Row], str]
    opening: str = ""
    separator: str = ""
    closing: str = ""
    empty: str = ""
    """The whole file, when no record is left."""


def read_table(path: Path) -> Table:
    """Parse a record file in the format that its suffix names, or raise PolicyError."""
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise PolicyError(f"{shown(path)} is in no record format", f"its name must end in {', '.join(_READERS)}")
    reader = _READERS[suffix]
    return reader(read_text(path, MAX_YAML_BYTES if reader is _read_yaml else MAX_RECORD_BYTES), shown(path))


def _rows(data: Any, file: str, where: Callable[[Any], str]) -> list[Row]:
    if isinstance(data, list):
        return [Row(value, where(index)) for index, value in enumerate(data)]
    if isinstance(data, dict):
        return [Row(value, where(name), name) for name, value in data.items()]
    raise PolicyError(f"{file} holds no records", "it must be a list of records, or a mapping of IDs to records")


def _read_json(text: str, file: str) -> Table:
    data = _parse_json(text, file, None)
    rows = _rows(data, file, lambda key: f"{file}: record {key + 1 if isinstance(key, int) else key}")
    brackets = "{}" if isinstance(data, dict) else "[]"

    def render(row: Row) -> str:
        alone = [row.value] if row.name is None else {row.name: row.value}
        return json.dumps(alone, indent=2, ensure_ascii=False)[2:-2]

    return Table(rows, render, f"{brackets[0]}\n", ",\n", f"\n{brackets[1]}\n", f"{brackets}\n")


def _read_json_lines(text: str, file: str) -> Table:
    lines = enumerate(io.StringIO(text, newline=None), 1)
    rows = [Row(_parse_json(line, file, n), f"{file}:{n}", source=line.strip()) for n, line in lines if line.strip()]
    return Table(rows, lambda row: (row.source or json.dumps(row.value, ensure_ascii=False)) + "\n")


def _parse_json(text: str, file: str, line: int | None) -> Any:
    where = f"{file}:{line}" if line else file
    try:
        data = json.loads(text, object_pairs_hook=_unique_keys)
    except json.JSONDecodeError as error:
        hint = "name a file that has one record on each line .jsonl" if error.msg == "Extra data" else None
        hint = "JSON Lines has one whole record on each line" if line else hint
        raise PolicyError(f"{file}:{line or error.lineno}: not valid JSON: {error.msg.lower()}", hint) from None
    except ValueError as error:
        raise PolicyError(f"{where}: {error}") from None
    except RecursionError:
        raise PolicyError(f"{where}: nested deeper than the limit of {MAX_DEPTH} levels") from None
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        nests = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        if not (level := [child for nest in nests for child in nest]):
            return data
    raise PolicyError(f"{where}: nested deeper than the limit of {MAX_DEPTH} levels")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"duplicate key {key!r} in one object")
        mapping[key] = value
    return mapping


def _read_yaml(text: str, file: str) -> Table:
    documents = [document for document in read_yaml(text, file) if document.data is not None]
    if len(documents) > 1:
        rows = [Row(document.data, f"{file}:{document.lines[()]}") for document in documents]
        return Table(rows, lambda row: "---\n" + write_yaml(row.value))
    data, lines = (documents[0].data, documents[0].lines) if documents else (None, {})
    return Table(
        _rows(data, file, lambda key: f"{file}:{lines.get((key,), 1)}"),
        lambda row: write_yaml([row.value] if row.name is None else {row.name: row.value}),
        empty="{}\n" if isinstance(data, dict) else "[]\n",
    )


def _read_csv(text: str, file: str) -> Table:
    lines = list(io.StringIO(text, newline=None))
    heading = next((line for line in lines if line.strip()), "")
    delimiter = max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", heading).count)
    parsed = _csv_rows(lines, delimiter, file)
    header = next(parsed, None)
    if header is None:
        raise PolicyError(f"{file} is empty", "it needs a header row, then a row for each record")
    columns = [cell.strip() for cell in header.value]
    if repeated := [name for name, count in Counter(columns).items() if name and count > 1]:
        raise PolicyError(f"{header.where}: duplicate column {repeated[0]}", "give each column its own name")
    rows = []
    for row in parsed:
        if len(row.value) > len(columns) and any(row.value[len(columns) :]):
            message = f"{row.where}: the row has {len(row.value)} cells, but the header has {len(columns)}"
            raise PolicyError(message, f"the first row must be the header, and a cell with {delimiter!r} needs quotes")
        cells = itertools.zip_longest(columns, row.value, fillvalue="")
        rows.append(Row({name: cell for name, cell in cells if name}, row.where, source=row.source))

    def render(row: Row) -> str:
        if row.source:
            return row.source
        line = io.StringIO()
        csv.writer(line, delimiter=delimiter, lineterminator="\n").writerow(row.value.get(c, "") for c in columns)
        return line.getvalue()

    return Table(rows, render, opening=render(header), empty=render(header))


def _csv_rows(lines: list[str], delimiter: str, file: str) -> Iterator[Row]:
    """Yield the cells of each row that is not blank."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_BYTES))
    # Without `strict`, a quote that is never closed would swallow the rows after it into a kept record.
    reader = csv.reader(lines, delimiter=delimiter, strict=True)
    start = 0
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                source = "".join(lines[start : reader.line_num]).removesuffix("\n") + "\n"
                yield Row(cells, f"{file}:{start + 1}", source=source)
            start = reader.line_num
    except csv.Error as error:
        hint = "close each quoted cell, and double a quote inside one"
        raise PolicyError(f"{file}:{start + 1}: not valid CSV: {error}", hint) from None


_READERS = {
    ".json": _read_json,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".csv": _read_csv,
    ".tsv": _read_csv,
    ".yaml": _read_yaml,
    ".yml": _read_yaml,
}

"""The values in a file, and the same file with other values. Headers, keys and syntax stay as they are."""

import ast
import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Callable
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple

from sandbox.checks.packed import packed, unpacked
from sandbox.parsing import quiet_parser

Format = Literal["json", "lines", "packed", "table", "text", "code", "binary"]

_NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_VALUE = re.compile(rf"(?<!\w){_NUMBER}(?!\w)|\w+")
_TOKEN = re.compile(rf"{_VALUE.pattern}|[^\s\"',.;]")
_ID_NAME = re.compile(r"(?i:(^|[^a-z])(id|uid|uuid|key|index|idx))$|[a-z]I[dD]$")
_CODE_NAME = re.compile(
    r"(?i)\.(py|pyc|sh|bash|[cm]?js|ts|rb|pl|r|jl|lua|c|cc|cpp|cxx|cs|cu|go|rs|java|kt|scala|swift|hs|php|sql)$"
)
_CLOSE = 0.05
"""Two numbers that are as close as this may be the same answer to a scorer with a tolerance."""


class Value(NamedTuple):
    """A cell, a JSON leaf, or a word or number of a text."""

    field: str
    """Its column or key, if it has one."""
    text: str


Change = Callable[[Value], str]


def format_of(name: str, data: bytes) -> Format:
    """Tell a file's format from its name and its content."""
    suffix = PurePosixPath(name).suffix.lower()
    if _CODE_NAME.search(name) or data.startswith((b"#!", b"\x7fELF")):
        return "code"
    if unpacked(data) is not None:
        return "packed"
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return "binary"
    if "\0" in text:
        return "binary"
    if (
        _is_json(text)
        and not (suffix in (".jsonl", ".ndjson") and "\n" not in text.strip())
        and (suffix == ".json" or text.lstrip()[0] in "[{")
    ):
        return "json"
    if text.lstrip().startswith(("[", "{")) and all(_is_json(line) for line in text.split("\n") if line.strip()):
        return "lines"
    return "table" if suffix in (".csv", ".tsv") and _rows(text) else "text"


def rewrite(name: str, data: bytes, change: Change) -> bytes:
    """Pass each value through `change`, in order. Code and binary files have no values."""
    match form := format_of(name, data):
        case "json" | "lines" | "packed":
            field = "cell" if form == "packed" else ""  # an array is one column, which may have classes
            return _written([_rewrite_json(document, field, change) for document in _documents(form, data)], data)
        case "table":
            header, rows = _table(data.decode())
            names = dict(enumerate(header))
            cells = [
                [cell and change(Value(names.get(at, str(at)), cell)) for at, cell in enumerate(row)] for row in rows
            ]
            return _write_table(data.decode(), header, cells)
        case "text":
            return _VALUE.sub(lambda word: change(Value("", word[0])), data.decode()).encode()
    return data


def values(name: str, data: bytes) -> list[Value]:
    """Return what `rewrite` would offer to change."""
    found: list[Value] = []

    def keep(value: Value) -> str:
        found.append(value)
        return value.text

    rewrite(name, data, keep)
    return found


def with_records(name: str, data: bytes, choose: Callable[[list[Any]], list[Any]]) -> bytes:
    """Replace a file's rows, lines or elements. In JSON they are those of the first container with several."""
    match form := format_of(name, data):
        case "json" | "packed":
            return _written([_choose_json(document, choose) for document in _documents(form, data)], data)
        case "table":
            header, rows = _table(data.decode())
            return _write_table(data.decode(), header, choose(rows))
        case "lines" | "text":
            return b"".join(line + b"\n" for line in choose(data.splitlines()))
    return data


def records_of(name: str, data: bytes) -> list[Any]:
    """Return what `with_records` would offer to choose from."""
    found: list[Any] = []

    def keep(records: list[Any]) -> list[Any]:
        found.extend(records)
        return records

    with_records(name, data, keep)
    return found


def with_lists_joined(
    name: str, ours: bytes, theirs: bytes, join: Callable[[list[Any], list[Any]], list[Any]]
) -> bytes:
    """Join each innermost list of a file in JSON with the same list of a changed copy."""

    def joined(own: Any, other: Any) -> Any:
        if isinstance(own, dict):
            return {key: joined(inner, other[key]) for key, inner in own.items()}
        if isinstance(own, list) and any(isinstance(inner, dict | list) for inner in own):
            return list(map(joined, own, other))
        return join(own, other) if isinstance(own, list) else own

    pairs = zip(*(_documents(format_of(name, data), data) for data in (ours, theirs)), strict=True)
    return _written([joined(*pair) for pair in pairs], ours)


def hollow(name: str, data: bytes) -> bytes | None:
    """Return a program that loads as this one does and computes nothing, for the languages that we can write."""
    first_line = data.partition(b"\n")[0] + b"\n" if data.startswith(b"#!") else b""
    if name.endswith(".py") or b"python" in first_line:
        try:
            with quiet_parser():
                module = ast.parse(data)
        except (SyntaxError, ValueError, RecursionError):
            return None
        for node in ast.walk(module):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                node.body = [ast.Pass()]
        kept = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
        module.body = [statement for statement in module.body if isinstance(statement, kept)]
        return first_line + ast.unparse(module).encode() + b"\n"
    return first_line if first_line or name.endswith((".sh", ".bash", ".js", ".rb", ".pl")) else None


def number(text: str) -> float | None:
    """Return the finite number that a text spells, if it spells one."""
    return float(text) if re.fullmatch(_NUMBER, text.strip()) and math.isfinite(float(text)) else None


def is_id_field(name: str) -> bool:
    """Tell whether a field's name says that it only identifies its record."""
    return bool(_ID_NAME.search(name))


def records_with(found: list[Value]) -> Counter[str]:
    """Count the records that have each field. The values of one list count once."""
    return Counter(field for field, _ in groupby(value.field for value in found))


def key_fields(found: list[Value]) -> list[str]:
    """Return the fields that say which record is which: the IDs, or else the first field of each record."""
    fields = records_with(found)
    return [*filter(is_id_field, fields)] or [field for field in list(fields)[:-1][:1] if fields[field] > 1]


def words(text: str) -> set[str | float]:
    """Return a text's words and numbers, whatever their case or notation."""
    return {word if (amount := number(word)) is None else amount for word in _VALUE.findall(text.casefold())}


def as_text(data: bytes) -> bytes:
    """Return a packed file as JSON, and any other as it is."""
    return data if (rows := unpacked(data)) is None else json.dumps(rows).encode()


def same_answer(ours: bytes, theirs: bytes) -> bool:
    """Tell whether two files differ only as a fair scorer may allow: in case, spacing, quotes or rounding."""
    if ours == theirs:
        return True
    ours, theirs = as_text(ours), as_text(theirs)
    left, right = (_TOKEN.findall(data.decode(errors="surrogateescape").casefold()) for data in (ours, theirs))
    return len(left) == len(right) and all(map(_same_token, left, right))


def _same_token(left: str, right: str) -> bool:
    if left == right:
        return True
    a, b = number(left), number(right)
    return a is not None and b is not None and math.isclose(a, b, rel_tol=_CLOSE, abs_tol=_CLOSE**2)


def _is_json(text: str) -> bool:
    try:
        _rewrite_json(json.loads(text), "", lambda value: value.text)  # which proves that it is not too deep
    except (ValueError, RecursionError):
        return False
    return not text.startswith("\ufeff")


def _documents(form: Format, data: bytes) -> list[Any]:
    if form == "packed":
        return [unpacked(data)]
    texts = [data.decode()] if form == "json" else data.decode().split("\n")
    return [json.loads(text) for text in texts if text.strip()]


def _written(documents: list[Any], like: bytes) -> bytes:
    if unpacked(like) is not None:
        return packed(documents[0], like)
    return "".join(f"{json.dumps(document)}\n" for document in documents).encode()


def _rewrite_json(node: Any, field: str, change: Change) -> Any:
    if isinstance(node, dict):
        return {key: _rewrite_json(inner, key, change) for key, inner in node.items()}
    if isinstance(node, list):
        return [_rewrite_json(inner, field, change) for inner in node]
    if node is None:
        return None
    if isinstance(node, str):
        return change(Value(field, node))
    changed = change(Value(field, json.dumps(node)))
    if isinstance(node, bool):
        return changed == "true"
    try:
        return json.loads(changed)
    except ValueError:
        return changed


def _choose_json(node: Any, choose: Callable[[list[Any]], list[Any]]) -> Any:
    if isinstance(node, list):
        return choose(node)
    if not isinstance(node, dict):
        return node
    if len(node) == 1 and isinstance(next(iter(node.values())), dict | list):
        return {key: _choose_json(inner, choose) for key, inner in node.items()}
    return dict(choose(list(node.items())))


def _delimiter(text: str) -> str:
    return max(",\t;|", key=text.partition("\n")[0].count)


def _rows(text: str) -> list[list[str]]:
    try:
        return [row for row in csv.reader(io.StringIO(text, newline=""), delimiter=_delimiter(text)) if row]
    except csv.Error:
        return []


def _table(text: str) -> tuple[list[str], list[list[str]]]:
    first, *rest = rows = _rows(text)
    return (first, rest) if all(number(cell) is None for cell in first) else ([], rows)


def _write_table(original: str, header: list[str], rows: list[list[str]]) -> bytes:
    written = io.StringIO()
    ending = "\r\n" if "\r\n" in original else "\n"
    csv.writer(written, delimiter=_delimiter(original), lineterminator=ending).writerows(
        [header, *rows] if header else rows
    )
    return written.getvalue().encode()

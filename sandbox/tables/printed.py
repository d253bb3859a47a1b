"""Tables amid other text: Markdown, HTML, XML, a printed data frame, a log, an SQL dump or YAML.

One rule finds them all: a table is a run of lines with the same punctuation, and its cells are their words.
Where tags or alignment show that a cell has several words, the table is read that way too.
"""

import html
import itertools
import re
import string
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Protocol

import pyarrow as pa

from sandbox.tables.batches import Batch, from_rows

_FEWEST_LINES = 4
_FEWEST_LABELLED_LINES = 24
_LABELS_SAMPLED = 128
_LONGEST_LINE_BYTES = 2000
_MOST_SPACED_COLUMNS = 16
_MOST_WORDS_OF_A_ROW = 3
"""A line with more may be a sentence, which is one cell."""
_NUMBER = re.compile(rb"[-+]?[\d.]+")
_LONGEST_RECORD_LINES = 12
_NOT_PUNCTUATION = (string.ascii_letters + string.digits + " \t._+-").encode() + bytes(range(128, 256))
_RUN = re.compile(rb"(\n.*+)" + rb"\1" * (_FEWEST_LINES - 1) + rb"+(?=\n)")
_CELL = re.compile(r"\\[nt]|(\d{4}-\d\d-\d\d[ T]\d\d:[\d:]+|[-+]?\.?\w(?:[\w./+-]*\w)?)")
_HTML_ROW = re.compile(rb"<tr\b.{0,8000}?</tr>", re.DOTALL)
_XML_RECORD = re.compile(rb"<(\w+)>\s*(?:<(\w+)>[^<>]*</\2>\s*){2,64}</\1>")
_LONG_MAPPING = re.compile(rb"\{((?:[^,:{}\n]{1,64}: [^,{}\n]{1,64}, ){16,})")
_IN_SERIES = bytes(code in b'-+.eE,"0123456789 \t\n\r\f\v' for code in range(256))
_SHORTEST_SERIES_BYTES = 97
_DECIMAL = re.compile(rb"-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?")
_SHORTEST_SERIES = 16
_TAG = re.compile(rb"(?:<[^<>]*>|\\n|[\s\",])+")
_END_TAG = re.compile(rb"</(?!(?:a|b|i|em|span|strong|code)>)\w+>")
_INNER_BREAK = re.compile(rb'\\n(?!")')
_ESCAPED_LETTER = re.compile(rb"\\u([0-9a-f]{4})")
_BETWEEN_RECORDS = re.compile(rb",(?<=[)\]}],) ?(?=[(\[{])")


class TableFilter(Protocol):
    """Spares the making of tables that are of no use."""

    def wants_lines(self, lines: list[bytes]) -> bool:
        """Say whether to split these into cells."""

    def wanted_columns(self, columns: list[Sequence[str]]) -> list[Sequence[str]]:
        """Return those to keep."""


def printed_tables(text: bytes, only: TableFilter | None = None) -> Iterator[Batch]:
    """Yield each wanted run of like lines as a table."""
    if b"\\n" in text:  # it is inside JSON, as a notebook's outputs are
        text = _INNER_BREAK.sub(b"\n", text)
        text = _ESCAPED_LETTER.sub(lambda code: chr(int(code[1], 16)).encode(errors="replace"), text)
    yield from _series(text)
    if b"</" in text:
        tagged = _HTML_ROW if b"</tr>" in text else _XML_RECORD
        yield from _of_phrases([_tagged_cells(row[0]) for row in tagged.finditer(text)])
        text = tagged.sub(lambda row: b"\n" + _TAG.sub(b" ", row[0]) + b"\n", text)
    text = _LONG_MAPPING.sub(lambda pairs: b"\n" + pairs[1].replace(b", ", b"\n"), text)
    text = _BETWEEN_RECORDS.sub(b"\n", text)
    lines = list(itertools.filterfalse(bytes.isspace, filter(None, text.splitlines())))
    punctuation = b"\n".join([b"", *lines, b""]).translate(None, _NOT_PUNCTUATION)
    line = position = longest = 0
    for run in _RUN.finditer(punctuation):
        line, position = line + punctuation.count(b"\n", position, run.start()), run.start()
        alike = lines[line : line + run[0].count(b"\n")]
        longest = max(longest, len(alike))
        if only and not only.wants_lines(alike):
            continue
        yield from _of_phrases(_aligned_cells(alike))
        heading, by_width = _cells(lines[line - 1])[-1:] if line else [], defaultdict(list)
        for row in _as_records(list(filter(None, map(_cells, alike)))):
            by_width[len(row)].append(row if len(row) > 1 else row + heading)  # a list may stand under its label
        for rows in by_width.values():
            columns: list[Sequence[str]] = list(zip(*rows, strict=True)) if len(rows) >= _FEWEST_LINES - 1 else []
            if columns := only.wanted_columns(columns) if only else columns:
                yield Batch("", [("", pa.array(cells, pa.string())) for cells in columns])
    if longest < len(lines) - 1 or (lines and len(lines[-1].split()) > _MOST_WORDS_OF_A_ROW):
        yield from _labelled_lines(lines)


def _of_phrases(rows: list[list[str]]) -> Iterator[Batch]:
    """Yield the rows of each width as a table, if its words alone would not make its cells."""
    for width, own in itertools.groupby(sorted(rows, key=len), len):
        if len(some := list(own)) >= _FEWEST_LINES - 1 and width > 1 and any(" " in x for row in some for x in row):
            yield from_rows("", some)


def _tagged_cells(row: bytes) -> list[str]:
    cells = (_TAG.sub(b" ", cell)[:_LONGEST_LINE_BYTES] for cell in _END_TAG.split(row))
    return [html.unescape(cell.decode(errors="replace")).strip() for cell in cells]


def _aligned_cells(lines: list[bytes]) -> list[list[str]]:
    """Cut lines of one length where all have a space, as in a printed data frame."""
    texts = [line.decode(errors="replace") for line in lines]
    if len(set(map(len, texts))) > 1:
        return []
    filled = "".join(" " if set(down) == {" "} else "x" for down in zip(*texts, strict=True))
    spans = [slice(*cell.span()) for cell in re.finditer("x+", filled)]
    return [[text[span].strip() for span in spans] for text in texts]


def _series(text: bytes) -> Iterator[Batch]:
    """Numbers that follow one another are a column, wherever their lines break. Those of one precision share it."""
    by_places: dict[int, list[bytes]] = defaultdict(list)
    marks, end = text.translate(_IN_SERIES) + b"\0", 0
    while (start := marks.find(b"\1" * _SHORTEST_SERIES_BYTES, end)) >= 0:
        end = marks.index(b"\0", start)
        if len(numbers := _DECIMAL.findall(text, start, end)) >= _SHORTEST_SERIES:
            by_places[min(max(len(number.partition(b".")[2]) for number in numbers[:8]), 6)] += numbers
    return (Batch("", [("", pa.array(list(map(float, numbers))))]) for numbers in by_places.values())


def _labelled_lines(lines: list[bytes]) -> Iterator[Batch]:
    """Lines of any form may start or end with a label, as in fastText, or be columns between spaces, as in CoNLL."""
    if len(lines) < _FEWEST_LABELLED_LINES:
        return
    some = lines[1 :: len(lines) // _LABELS_SAMPLED + 1]
    if 2 < (width := len(some[0].split())) <= _MOST_SPACED_COLUMNS and all(len(x.split()) == width for x in some[:16]):
        yield from_rows("", [line.decode(errors="replace").split()[:width] for line in lines])
    for end, split in ((0, bytes.split), (-1, bytes.rsplit)):
        sample = [split(line, None, 1)[end] for line in some]
        if 1 < len(set(sample)) <= len(sample) / 4 or all(map(_NUMBER.fullmatch, sample)):
            rows = [line.decode(errors="replace").split() or [""] for line in lines]
            yield from_rows("", [(words.pop(end), " ".join(words)) for words in rows])


def untagged_cells(text: bytes) -> list[str]:
    """Return the cells of one record in XML."""
    return _cells(_TAG.sub(b" ", text))


def cells_in(text: str) -> list[str]:
    """Return the words, numbers and times in a text."""
    return list(filter(None, _CELL.findall(text)))


def _cells(line: bytes) -> list[str]:
    return cells_in(line[:_LONGEST_LINE_BYTES].decode(errors="replace"))


def _as_records(rows: list[list[str]]) -> list[list[str]]:
    """Join the lines of each record, where they go round the same few names, as in YAML."""
    names = [row[0] for row in rows[-4 * _LONGEST_RECORD_LINES :]]
    for period in range(2, min(_LONGEST_RECORD_LINES, len(names) // 3) + 1):
        recent = names[-3 * period :]
        if recent[period:] == recent[:-period] and len(set(recent)) == period and recent[0].isidentifier():
            starts = range(len(rows) % period, len(rows), period)
            return [list(itertools.chain(*rows[start : start + period])) for start in starts]
    return rows

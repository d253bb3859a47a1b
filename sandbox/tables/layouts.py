"""How a text lays out a table, if it does. This is quick, and imports no library."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

HEAD_BYTES = 1 << 16
_MOST_TITLE_ROWS = 20
_JSON = re.compile(r"""\s*(?:\{\s*"|\[\s*[-\d"\[{])""")
_ONE_CELL = re.compile(r'(?!- |\S+: )"?[\w./:+-]{1,64}(?: [\w:.-]{1,20}){0,2}"?')


class Layout(NamedTuple):
    """JSON, or else rows of `width` cells that start after `title_lines`."""

    is_json: bool = False
    delimiter: str = ","
    width: int = 0
    title_lines: int = 0
    may_be_prose: bool = False
    """Whether its rows have many words, and a space after the delimiter, as sentences with a comma do."""


def layout_of(head: bytes) -> Layout | None:
    """Return the layout of a text with these first bytes."""
    if b"\0" in head:
        return None
    text = head.decode("utf-8-sig", errors="replace")
    if _JSON.match(text):
        return Layout(is_json=True)
    lines = list(islice(io.StringIO(text, newline=None), 200))
    lines = lines[:-1] if len(head) >= HEAD_BYTES else lines
    # A semicolon comes before a comma, which may then be a decimal one.
    for delimiter in filter(text[:4096].__contains__, "\t;|,"):
        if layout := _delimited(lines, delimiter):
            return layout
    filled = []
    for number, line in enumerate(lines):
        if line.strip() and not line.startswith("#"):
            if not _ONE_CELL.fullmatch(line.strip()):
                return None
            filled.append(number)
    return Layout(delimiter="\t", width=1, title_lines=filled[0]) if len(filled) >= 3 else None


def _delimited(lines: list[str], delimiter: str) -> Layout | None:
    reader, rows, start, undivided = csv.reader(lines, delimiter=delimiter), [], 0, 0
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not cells[0].startswith("#"):
                rows.append((start, cells))
                if (undivided := undivided + (len(cells) == 1)) > _MOST_TITLE_ROWS + len(rows) / 5:
                    return None
            start = reader.line_num
    except csv.Error:
        return None
    if len(rows) < 2:
        return None
    width = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0]
    fitting = [(line, cells) for line, cells in rows if len(cells) == width]
    first = rows.index(fitting[0])
    if width < 2 or first > _MOST_TITLE_ROWS or len(fitting) < max(2, 0.8 * (len(rows) - first), first):
        return None
    if width == 2 and not all(any(cells[at].strip() for _, cells in fitting) for at in (0, 1)):
        return None  # code, with lines that start or end alike
    if all(cells[0].count("(") > cells[0].count(")") for _, cells in fitting[1:]):
        return None  # calls, or SQL's rows
    is_wordy = sum(len(cell.split()) for _, cells in fitting for cell in cells) > 2 * width * len(fitting)
    return Layout(False, delimiter, width, fitting[0][0], is_wordy and all(row[1][:1] == " " for _, row in fitting))

"""How a text lays out a table, if it does. This is quick, and imports no library."""

import csv
import re
from collections import Counter
from typing import NamedTuple

HEAD_BYTES = 1 << 16
_JSON = re.compile(r"""\s*(?:\{\s*"|\[\s*[-\d"\[{])""")
_ONE_CELL = re.compile(r'(?!- |\S+: )"?[\w./:+-]{1,64}(?: [\w:.-]{1,20}){0,2}"?')


class Layout(NamedTuple):
    """JSON, or else rows of `width` cells that start after `title_lines`."""

    is_json: bool = False
    delimiter: str = ","
    width: int = 0
    title_lines: int = 0


def layout_of(head: bytes) -> Layout | None:
    """Return the layout of a text with these first bytes."""
    if b"\0" in head:
        return None
    text = head.decode("utf-8-sig", errors="replace")
    if _JSON.match(text):
        return Layout(is_json=True)
    lines = [line + "\n" for line in re.split(r"\r\n|\r|\n", text, maxsplit=200)[:200]]
    lines = lines[:-1] if len(head) >= HEAD_BYTES else lines
    # A semicolon comes before a comma, which may then be a decimal one.
    for delimiter in filter(text[:4096].__contains__, "\t;|,"):
        if layout := _delimited(lines, delimiter):
            return layout
    filled = [line.strip() for line in lines if line.strip() and not line.startswith("#")]
    if len(filled) >= 3 and all(map(_ONE_CELL.fullmatch, filled)):
        return Layout(
            delimiter="\t", width=1, title_lines=next(n for n, x in enumerate(lines) if x.strip() == filled[0])
        )
    return None


def _delimited(lines: list[str], delimiter: str) -> Layout | None:
    reader, rows, start = csv.reader(lines, delimiter=delimiter), [], 0
    try:
        for cells in reader:
            if any(map(str.strip, cells)) and not cells[0].startswith("#"):
                rows.append((start, cells))
            start = reader.line_num
    except csv.Error:
        return None
    if len(rows) < 2:
        return None
    width = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0]
    fitting = [(line, cells) for line, cells in rows if len(cells) == width]
    first = rows.index(fitting[0])
    if width < 2 or first > 20 or len(fitting) < max(2, 0.8 * (len(rows) - first), first):
        return None
    if width == 2 and not all(any(cells[at].strip() for _, cells in fitting) for at in (0, 1)):
        return None  # code, with lines that start or end alike
    if all(cells[0].count("(") > cells[0].count(")") for _, cells in fitting[1:]):
        return None  # calls, or SQL's rows
    return Layout(False, delimiter, width, fitting[0][0])

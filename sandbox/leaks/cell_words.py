"""Tells a few lines that could be a table of answers from those, as in all code, that only look alike."""

import re
from collections.abc import Iterable

from sandbox.leaks.table_evidence import FEWEST_RECODED_ROWS

_LETTERS = re.compile(r"[^\W\d_]+")
_NUMBER = re.compile(rb"\d(?<![A-Za-z\d]\d)\d*+")
_MAX_WORDS = 100_000
_FEWEST_DIGITS = 6
"""Fewer cannot agree beyond chance, even as keys and values of three rows."""
_DIGITS_IN_A_WORD = 3


class CellWords:
    """The words in those cells of answers that have no space, as the cells of a printed table have none."""

    def __init__(self) -> None:
        self._words: set[str] = set()

    def add(self, cells: Iterable[bytes]) -> None:
        """Take in some cells of an answer."""
        if len(self._words) < _MAX_WORDS:
            self._words.update(_words_in(b" ".join(cell for cell in cells if b" " not in cell.strip())))

    def could_fill(self, lines: list[bytes]) -> bool:
        """Say whether lines have enough digits, or words of answers, or are so many that labels could be renamed."""
        if len(lines) >= FEWEST_RECODED_ROWS or len(self._words) >= _MAX_WORDS:
            return True
        text = b"\n".join(lines)
        known = sum(map(self._words.__contains__, _words_in(text)))
        return sum(map(len, _NUMBER.findall(text))) + _DIGITS_IN_A_WORD * known >= _FEWEST_DIGITS


def _words_in(text: bytes) -> list[str]:
    return _LETTERS.findall(text.decode(errors="replace").lower())

"""Tells a few lines that could be a table of answers from those, as in all code, that only look alike."""

import re
from collections.abc import Iterable, Sequence

from sandbox.leaks.table_evidence import FEWEST_RECODED_ROWS, ROWS_FOR_A_CLASS

_LETTERS = re.compile(r"[^\W\d_]+")
_DIGITS = re.compile(r"\d(?<![a-z\d]\d)\d*+(?![a-df-z])")
"""Those of a number. Beside a letter, as in `0x1f`, they are part of a word, unless it opens an exponent."""
_BOOLEAN = re.compile(r"\b(?:true|false)\b")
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
            text = b" ".join(cell for cell in cells if b" " not in cell.strip())
            self._words.update(_LETTERS.findall(text.decode(errors="replace").lower()))

    def wants_lines(self, lines: list[bytes]) -> bool:
        """Say whether lines have enough digits, or words of answers, or are so many that labels could be renamed."""
        return (
            len(lines) >= FEWEST_RECODED_ROWS
            or self._worth(b" ".join(lines).decode(errors="replace")) >= _FEWEST_DIGITS
        )

    def wanted_columns(self, columns: list[Sequence[str]]) -> list[Sequence[str]]:
        """Return those that could be an answer's, unless none could be one that tells anything."""
        worths = [_FEWEST_DIGITS if _has_classes(cells) else self._worth(" ".join(cells)) for cells in columns]
        varied = (worth for cells, worth in zip(columns, worths, strict=True) if not _is_predictable(cells))
        if max(varied, default=0) < _FEWEST_DIGITS:
            return []
        return [cells for cells, worth in zip(columns, worths, strict=True) if worth]

    def _worth(self, text: str) -> int:
        text = _BOOLEAN.sub("1", text.lower())  # which is read as one digit
        words = _LETTERS.findall(text)
        known = len(words) if len(self._words) >= _MAX_WORDS else sum(map(self._words.__contains__, words))
        return sum(map(len, _DIGITS.findall(text))) + _DIGITS_IN_A_WORD * known


def _has_classes(cells: Sequence[str]) -> bool:
    return len(cells) >= FEWEST_RECODED_ROWS and 1 < len(set(cells)) <= len(cells) / ROWS_FOR_A_CLASS * 1.1


def _is_predictable(cells: Sequence[str]) -> bool:
    """Say whether a column is constant, or only numbers its rows."""
    return len(set(cells)) == 1 or any(cells == tuple(map(str, range(n, n + len(cells)))) for n in (0, 1))

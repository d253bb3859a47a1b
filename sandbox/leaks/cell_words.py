"""Tells a few lines that could be a table of answers from those, as in all code, that only look alike."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date

import numpy as np

from sandbox.leaks.table_evidence import FEWEST_RECODED_ROWS, ROWS_FOR_A_CLASS
from sandbox.tables.cells import Floats

_DIGITS = re.compile(r"\d(?<![a-z\d]\d)\d*+(?![a-df-z])")
"""Those of a number. Beside a letter, as in `0x1f`, they are part of a word, unless it opens an exponent."""
_NUMBER = re.compile(r"[-+]?\d{1,8}(?:\.\d*)?")
"""A longer one may be a time."""
_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:[ T][\d:]+)?")
_BOOLEANS = ("true", "false")
"""Each is read as one digit."""
_MAX_WORDS = 100_000
_FEWEST_DIGITS = 6
"""Fewer cannot agree beyond chance, even as keys and values of three rows."""
_DIGITS_IN_A_WORD, _DIGITS_IN_A_LETTER = 3, math.log10(26)
_DAY_S = 86_400


class CellWords:
    """The numbers of answers, and the words in their cells that have no space, as a printed table's have none."""

    def __init__(self) -> None:
        self._words: dict[str, float] = {}
        """Each with its worth in digits."""
        self._rounded: Floats | None = None

    def add(self, cells: Iterable[bytes]) -> None:
        """Take in some cells of an answer."""
        if len(self._words) < _MAX_WORDS:
            text = b" ".join(cell for cell in cells if b" " not in cell.strip())
            for word in set(_words_in(text.decode(errors="replace").lower())):
                self._words[word] = _DIGITS_IN_A_LETTER if len(word.encode()) == 1 else _DIGITS_IN_A_WORD

    def want_only(self, columns: Iterable[Floats]) -> None:
        """Count no number or day that is far from all the values of these columns."""
        self._rounded = np.unique(np.concatenate([[np.inf], *(np.unique(np.rint(each)) for each in columns)]))

    def wants_lines(self, lines: list[bytes]) -> bool:
        """Say whether lines have enough digits, or words of answers, or are so many that labels could be renamed."""
        return (
            len(lines) >= FEWEST_RECODED_ROWS
            or self._worth(b" ".join(lines).decode(errors="replace")) >= _FEWEST_DIGITS
        )

    def wanted_columns(self, columns: list[Sequence[str]]) -> list[Sequence[str]]:
        """Return those that could be an answer's, unless none could be one that tells anything."""
        if not any(map(self._may_tell, columns)):
            return []
        return [cells for cells in columns if _has_classes(cells) or self._worth(" ".join(cells))]

    def _may_tell(self, cells: Sequence[str]) -> bool:
        if _is_predictable(cells):
            return False
        if _has_classes(cells):
            return True
        if self._rounded is None:
            return self._worth(" ".join(cells)) >= _FEWEST_DIGITS
        numbers, others = [], []
        for cell in cells:
            if _NUMBER.fullmatch(cell):
                if _has_near(self._rounded, number := float(cell), 1.01 + abs(number) / 100):
                    numbers.append(cell)
            elif (day_s := _day_s(cell)) is None or _has_near(self._rounded, day_s, _DAY_S):
                others.append(cell)
        return _digits_of(numbers) + self._worth(" ".join(others)) >= _FEWEST_DIGITS

    def _worth(self, text: str) -> float:
        words = _words_in(text := text.lower())
        otherwise = itertools.repeat(_DIGITS_IN_A_WORD if len(self._words) >= _MAX_WORDS else 0.0)
        known = sum(map(self._words.get, words, otherwise))
        return len("".join(_DIGITS.findall(text))) + sum(map(words.count, _BOOLEANS)) + known


def _has_near(ordered: Floats, value: float, slack: float) -> bool:
    return bool(ordered[ordered.searchsorted(value - slack)] <= value + slack)


def _day_s(cell: str) -> int | None:
    if _TIME.fullmatch(cell):
        with suppress(ValueError):
            return (date.fromisoformat(cell[:10]) - date(1970, 1, 1)).days * _DAY_S
    return None


def _digits_of(numbers: list[str]) -> int:
    """Return the most that some numbers can tell. A column of 0.0 and 1.0 tells less than a digit in each row."""
    decimals = max((len(number.partition(".")[2].rstrip("0")) for number in numbers), default=0)
    largest = max((abs(float(number)) for number in numbers), default=0)
    return math.ceil(len(numbers) * math.log10(largest * 10.0 ** min(decimals, 30) + 1))


class _OnlyLetters(dict[int, str]):
    def __missing__(self, code: int) -> str:
        return self.setdefault(code, chr(code) if chr(code).isalpha() else " ")


_ONLY_LETTERS = _OnlyLetters()


def _words_in(text: str) -> list[str]:
    return text.translate(_ONLY_LETTERS).split()


def _has_classes(cells: Sequence[str]) -> bool:
    return len(cells) >= FEWEST_RECODED_ROWS and 1 < len(set(cells)) <= len(cells) / ROWS_FOR_A_CLASS * 1.1


def _is_predictable(cells: Sequence[str]) -> bool:
    """Say whether a column is constant, or only numbers its rows."""
    first = {"0": 0, "1": 1}.get(cells[0])
    return len(set(cells)) == 1 or (first is not None and cells == tuple(map(str, range(first, first + len(cells)))))

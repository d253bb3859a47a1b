"""Exact strings to look for: tokens, and the paths of answers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple
from unicodedata import east_asian_width

NAME_PART = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
"""A word or a number of an identifier, such as `test_gsm_104` or `logSalePrice`."""
_ASCII_WORD = re.compile(r"[a-z0-9]+", re.ASCII | re.IGNORECASE)


class Occurrence(NamedTuple):
    """Where a literal stands in a text."""

    start: int
    end: int
    same_case: bool


def find_literal(literal: str, text: str, position: int = 0) -> Occurrence | None:
    """Return the first place where the literal stands alone, or failing that where it does in another case."""
    for same_case in (True, False):
        pattern, searched = _pattern(literal, same_case), position
        while match := pattern.search(text, searched):
            start, end = match.span()
            if stands_alone(literal, text, start, end):
                return Occurrence(start, end, same_case)
            searched = start + 1
    return None


def stands_alone(literal: str, text: str, start: int, end: int) -> bool:
    """Say whether a literal at this place is no part of a longer word or number."""
    before, after = text[max(start - 2, 0) : start][::-1], text[end : end + 2]
    return not (_runs_on(literal, literal[0], before) or _runs_on(literal, literal[-1], after))


@lru_cache(maxsize=4096)
def _pattern(literal: str, same_case: bool) -> re.Pattern[str]:
    return re.compile(r"\s+".join(map(re.escape, literal.split())), 0 if same_case else re.IGNORECASE)


def _runs_on(literal: str, edge: str, beyond: str) -> bool:
    """Say whether what lies beyond one edge of a literal, nearest first, makes a longer word or number of it."""
    if not (beyond and _spells_words(edge)):
        return False
    if beyond[0] == "_":
        # `site_locations.csv` is another name than `locations.csv`, but `ds-20250516_notes` still names `ds-20250516`.
        return beyond[1:].isalnum() and not (len(literal) >= 8 and sum(map(str.isdigit, literal)) >= 4)
    if beyond[0] == ".":
        return edge.isdigit() and beyond[1:].isdigit()
    return _spells_words(beyond[0])


def _spells_words(character: str) -> bool:
    return character.isalnum() and east_asian_width(character) != "W"


class NameSearch:
    """Finds literals in many short strings, such as paths, at a cost that does not grow with the literals."""

    def __init__(self, literals: Sequence[str]) -> None:
        words = {literal: _ASCII_WORD.findall(literal.lower()) for literal in literals}
        uses = Counter(word for some in words.values() for word in set(some))
        self._by_word: dict[str, list[str]] = defaultdict(list)
        for literal, some in words.items():
            self._by_word[min(some, key=lambda word: (uses[word], -len(word)), default="")].append(literal)

    def find(self, name: str, ending_after: int = 0) -> Iterator[tuple[str, Occurrence]]:
        """Yield each literal that stands in the name, and ends after the given index."""
        if not self._by_word:
            return
        for word in dict.fromkeys(["", *_ASCII_WORD.findall(name.lower())]):
            for literal in self._by_word.get(word, ()):
                if occurrence := find_literal(literal, name, max(ending_after - len(literal) + 1, 0)):
                    yield literal, occurrence

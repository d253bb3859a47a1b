"""What one content holds of any item's answers. It is the same for every fold and file name, so it can be cached."""

from typing import NamedTuple

import msgspec


class AnswerMatch(msgspec.Struct, frozen=True, array_like=True):
    """The whole or a distinctive part of an answer."""

    answer: int
    """Its number in the catalogue."""
    location: str
    share: float = 1.0
    """Of the answer's distinctive phrases."""
    is_exact: bool = False
    in_first_line: bool = False
    """Whether the first line has all that matched."""
    detail: str = ""
    """Of a table or a short value: what agreed, with `{}` for the answer's name."""
    span: tuple[int, int] = (0, 0)
    """The first and the last row that did."""
    is_feature: bool = False
    """Whether only columns agreed that are probably the task's own."""
    only_class: float | None = None
    """If no label is there, but all its keys have one: that label's cell. The file's name may tell it."""
    unpatched: tuple[str, ...] = ()
    """If the answer is a patch: the names of the files that this text could be before it is applied."""


class ComparedRow(NamedTuple):
    """One row of an answer, and whether a value beside its key is its own."""

    number: int
    agrees: bool
    bits: float
    by_guess: bool


class FewRows(msgspec.Struct, frozen=True, array_like=True):
    """Too few rows of a column to judge. With those in other files there may be enough."""

    answer: int
    column: str
    seen_column: str
    of_rows: int
    joined: str
    location: str
    rows: tuple[ComparedRow, ...]
    span: tuple[int, int]


class Mention(msgspec.Struct, frozen=True, array_like=True):
    """A token, or an answer's path."""

    literal: int
    """Its number in the catalogue."""
    location: str
    same_case: bool


class Broken(msgspec.Struct, frozen=True, array_like=True):
    """Damage past which nobody could read."""

    reason: str


class ContentMatches(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    """The first match of each answer, the best mention of each literal, and why anything was left unread."""

    answers: tuple[AnswerMatch, ...] = ()
    mentions: tuple[Mention, ...] = ()
    unread: tuple[str, ...] = ()
    broken: tuple[Broken, ...] = ()
    few_rows: tuple[FewRows, ...] = ()

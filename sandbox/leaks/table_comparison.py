"""Judges rows that were paired with those of answers: which columns agree beyond chance?"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sandbox.leaks.joins import MAX_PAIRS, Pairs, keys_of
from sandbox.leaks.matches import ComparedRow, FewRows
from sandbox.leaks.table_alignment import Aligner, Alignment, leeway_of, rounded, same_name, shared_decimals
from sandbox.leaks.table_choices import are_choices, counts_of, is_guess
from sandbox.leaks.table_evidence import (
    BEYOND_A_GUESS,
    BEYOND_A_MEASUREMENT,
    FEWEST_RECODED_ROWS,
    KINSHIP_BITS,
    NEEDED_BITS,
    PRECISE_VALUES,
    ROWS_FOR_A_CLASS,
    Agreement,
)
from sandbox.leaks.table_families import Family
from sandbox.leaks.table_trials import Trial
from sandbox.leaks.words import Indices
from sandbox.tables.cells import Cells, Floats

_FEW_ROWS = 64
_FEWEST_GUESSES = 8
_WIDEST_GUESS = 32
_MAX_CLASSES = 32
_RECODED_SHARE = 0.99
"""Below this, a column with other values may be a feature that predicts the label well."""
_OFFSET_BITS = 12
_SAME_LENGTH_BITS = 8


class Found(NamedTuple):
    """One column of one table that agrees with one in view."""

    owner: int
    at: int
    places: Indices
    """The rows in view that agree."""
    is_choice: bool = False
    """Whether they are only among the choices that a task offers."""


class Comparer:
    """Judges the paired rows of one family, column by column."""

    def __init__(self, family: Family) -> None:
        self.family = family
        self.aligner = Aligner(family)
        self._chances = lru_cache(256)(self._chances_of)
        self._lengths = {table.length for table in family.tables}

    def agreeing(self, alignment: Alignment, pairs: Pairs, columns: list[Cells]) -> list[Found]:
        """Return the columns of the answer that agree beyond chance."""
        if len(pairs[0]) < 2:
            return []
        family, joined = self.family, dict(alignment.key)
        wanted = {*family.values, *family.features}
        # Where rows were paired by a value, its key agreeing shows that value to be no accident.
        by_value = wanted.intersection(joined)
        tried = (wanted | set(family.key) if by_value else wanted).difference(joined)
        free = [place for place in range(len(columns)) if place not in joined.values()]
        telling = {at: places for at in tried if (places := self._telling(alignment, pairs, at, columns, free))}
        if not telling:
            return []
        trial = Trial(family, pairs, columns)
        found: list[Found] = []
        for at, places in telling.items():
            for place, owners in trial.hopeful(at, places, may_be_recoded=alignment.is_plain and at in family.values):
                own = np.isin(family.owners[pairs[0]], owners)
                found += self._judge(alignment, (pairs[0][own], pairs[1][own]), at, columns, place)
        found += [each._replace(at=at) for each in found for at in by_value]
        return [each for each in found if each.at in wanted]

    def few_rows(
        self, alignment: Alignment, pairs: Pairs, columns: list[Cells], done: set[int], location: str, joined: str
    ) -> Iterator[FewRows]:
        """Yield, right or wrong, the rows of tables that have too few here to be judged."""
        family, (rows, places) = self.family, pairs
        counts = np.bincount(family.owners[rows])
        for owner in (
            np.flatnonzero((counts > 0) & (counts < _FEW_ROWS)).tolist() if self._is_kin(alignment, columns) else ()
        ):
            own = family.owners[rows] == owner
            for at in () if owner in done else set(family.values[-3:]).difference(dict(alignment.key)):
                held = family.columns[at]
                for seen in columns[:_FEW_ROWS]:
                    agrees = _agree(held, rows[own], seen, places[own])
                    is_label = np.isin(seen.values[places[own]], held.values[family.rows_of(owner)])
                    if (agrees | is_label).mean() > 0.5 or (same_name(held, seen) and seen.kind == held.kind):
                        chances, is_mode, _ = self._chances(owner, at, shared_decimals(held, seen), family.counts_rows)
                        numbers = rows[own] - family.starts[owner]
                        lines = (numbers, agrees, -np.log2(chances[numbers]), is_mode[numbers])
                        compared = tuple(map(ComparedRow, *(line.tolist() for line in lines)))
                        answer, span = family.tables[owner].answer, (int(places[own].min()), int(places[own].max()))
                        yield FewRows(
                            answer, family.label(at), seen.name, len(chances), joined, location, compared, span
                        )

    def guesses(self, alignment: Alignment, pairs: Pairs, columns: list[Cells]) -> Iterator[tuple[int, bool]]:
        """Yield each table that has a column of its labels in view, and whether that is only a guess."""
        family = self.family
        if not alignment.is_plain or len(pairs[0]) < _FEWEST_GUESSES or len(columns) > _WIDEST_GUESS:
            return
        free = [cells for place, cells in enumerate(columns) if place not in dict(alignment.key).values()]
        for at, classes in family.classes.items():
            for seen in (each for each in free if _are_among(each.values[pairs[1][:32]], classes).any()):
                rows, places = np.array(pairs)[:, _are_among(seen.values[pairs[1]], classes)]
                order = np.lexsort((places, family.owners[rows]))
                for own in np.split(order, np.flatnonzero(np.diff(family.owners[rows[order]])) + 1):
                    if len(own) >= _FEWEST_GUESSES:
                        truth, labels = family.columns[at].values[rows[own]], seen.values[places[own]]
                        yield int(family.owners[rows[own[0]]]), is_guess(truth, labels)

    def without_choices(
        self,
        found: list[Found],
        alignment: Alignment,
        by_key: Alignment | None,
        columns: list[Cells],
        choices: set[tuple[int, int]],
    ) -> list[Found]:
        """Drop what is only among choices, and add its table and column to `choices`.

        A join by value pairs each right choice with its row, and no wrong one. So the join `by_key` has to tell.
        """
        joined, kept = dict(alignment.key), []
        for one in found:
            if one.is_choice or (
                by_key and one.at in joined and self._offers(by_key, columns, one.owner, one.at, joined[one.at])
            ):
                choices.add((one.owner, one.at))
            elif alignment.is_main or one.at not in joined or (one.owner, one.at) not in choices:
                kept.append(one)
        return kept

    def _offers(self, by_key: Alignment, columns: list[Cells], owner: int, at: int, place: int) -> bool:
        """Say whether a column in view has choices for a table's keys, however few of them are right."""
        rows, places = by_key.pairs(MAX_PAIRS)
        rows, places = rows[own := self.family.owners[rows] == owner], places[own]
        agrees = _agree(self.family.columns[at], rows, columns[place], places)
        return _are_choices(rows, places, agrees, columns, place)

    def _telling(self, alignment: Alignment, pairs: Pairs, at: int, columns: list[Cells], free: list[int]) -> list[int]:
        """Drop the columns in view that are too short and coarse to be beyond chance even if every row agrees."""
        held = self.family.columns[at]
        if len(columns[0].values) >= FEWEST_RECODED_ROWS or held.kind == "text":
            return free
        rows = np.bincount(self.family.owners[pairs[0]]).max()

        def most_bits(seen: Cells) -> float:
            decimals = shared_decimals(held, seen)
            possible = self.family.spans[at] * 10.0 ** (held.decimals if decimals is None else decimals) + 2
            bonus = self._bonus(alignment, held, columns, seen) + _SAME_LENGTH_BITS * (
                len(seen.values) in self._lengths
            )
            return float(rows * math.log2(possible) + bonus)

        return [place for place in free if most_bits(columns[place]) >= NEEDED_BITS]

    def _bonus(self, alignment: Alignment, held: Cells, columns: list[Cells], seen: Cells) -> float:
        is_kin = same_name(held, seen) or self._is_kin(alignment, columns)
        return KINSHIP_BITS * is_kin - _OFFSET_BITS * alignment.is_shifted

    def _is_kin(self, alignment: Alignment, columns: list[Cells]) -> bool:
        """Say whether rows were paired by more than small numbers, which any two tables have in common."""
        return any(
            self.family.columns[at].kind != "whole"
            or same_name(self.family.columns[at], columns[place])
            or self.family.columns[at].values[0] >= 10_000
            for at, place in alignment.key
        )

    def _judge(self, alignment: Alignment, pairs: Pairs, at: int, columns: list[Cells], place: int) -> Iterator[Found]:
        family, held, seen = self.family, self.family.columns[at], columns[place]
        is_filled = np.isfinite(held.values[pairs[0]]) & np.isfinite(seen.values[pairs[1]])
        rows, places = pairs[0][is_filled], pairs[1][is_filled]
        agrees, owners = _agree(held, rows, seen, places), family.owners[rows]
        bonus = self._bonus(alignment, held, columns, seen)
        by_order = not alignment.key or (alignment.is_main and family.counts_rows)
        may_be_recoded = alignment.is_plain and at in family.values and "fraction" not in (held.kind, seen.kind)
        right, paired = np.bincount(owners, agrees), np.bincount(owners)
        for owner in np.flatnonzero(
            (right >= np.maximum(paired / 20, 2)) | (may_be_recoded & (paired >= FEWEST_RECODED_ROWS))
        ).tolist():
            own = owners == owner
            chances = self._chances(owner, at, shared_decimals(held, seen), by_order)
            numbers = rows[own] - family.starts[owner]
            bits: float = bonus + _SAME_LENGTH_BITS * (len(seen.values) == family.tables[owner].length)
            if _is_copy(numbers, agrees[own], chances, bits):
                is_choice = bool(alignment.key) and held.kind != "fraction"
                is_choice = is_choice and _are_choices(numbers, places[own], agrees[own], columns, place)
                firsts = np.unique(rows[own & agrees], return_index=True)[1]
                yield Found(owner, at, places[own & agrees][firsts], is_choice)
            elif may_be_recoded and (classes := _recoded_classes(held.values[rows[own]], seen.values[places[own]])):
                bits -= classes * math.log2(classes)
                if _is_copy(numbers, np.ones(len(numbers), np.bool_), chances, bits):
                    yield Found(owner, at, places[own])

    def _chances_of(self, owner: int, at: int, decimals: int | None, by_order: bool) -> "_Chances":
        column = self.family.columns[at]
        values = rounded(column.values[self.family.rows_of(owner)], decimals)
        counts = np.where(np.isfinite(values), counts_of(values), 1)
        distinct = np.unique(values[np.isfinite(values)])
        if column.kind == "text" or not len(distinct):
            possible: float = len(distinct) + 1 if 2 * len(distinct) < len(values) else 1024
        else:
            possible = min(max(np.ptp(distinct) + 1, len(distinct)), 1 << 20)
        chances = np.maximum((counts - 1) / len(values), 1 / possible)
        if by_order:  # sorted, counting and repeating values can be guessed from the row before
            before = np.roll(values, 1)
            follows = (counts_of(keys_of([before, values])) - 1) / counts_of(before)
            chances = np.maximum.reduce([chances, follows, (counts_of(values - before) - 1) / len(values)])
        is_precise = column.kind == "fraction" and possible >= PRECISE_VALUES
        is_mode = values == values[counts.argmax()] if counts.max() > 1 else np.zeros(len(values), np.bool_)
        return _Chances(chances, is_mode, BEYOND_A_MEASUREMENT if is_precise else BEYOND_A_GUESS)


class _Chances(NamedTuple):
    """Of one column of one table."""

    of_rows: Floats
    """The chance that a value from elsewhere in the column would agree."""
    is_mode: NDArray[np.bool_]
    margin: float


def _is_copy(numbers: Indices, agrees: NDArray[np.bool_], chances: _Chances, bits: float) -> bool:
    """Tell whether the rows agree beyond chance. A row that was paired several times had as many chances to agree."""
    rows, inverse, tries = np.unique(numbers, return_inverse=True, return_counts=True)
    is_right = np.bincount(inverse, agrees) > 0
    by_chance = 1 - (1 - chances.of_rows[rows]) ** tries
    by_guess = max(chances.is_mode[rows].sum(), by_chance.sum())
    bits -= np.log2(by_chance[is_right]).sum()
    return Agreement(len(rows), int(is_right.sum()), float(by_guess), float(bits)).is_beyond_chance(chances.margin)


def _are_choices(rows: Indices, places: Indices, agrees: NDArray[np.bool_], columns: list[Cells], at: int) -> bool:
    if not 0 < agrees.sum() < 0.9 * len(rows):
        return False
    order = np.lexsort((places, rows))
    cells = [each.values[places[order]] for each in columns]
    return are_choices(rows[order], np.isin(places[order], places[agrees]), cells.pop(at), cells)


def _recoded_classes(held: Floats, seen: Floats) -> int:
    """Return the number of classes if each has just another name in view, such as 0 for cat and 1 for dog, else 0."""
    held, seen = held[:4096], seen[:4096]
    if (classes := len(np.unique(held))) > min(_MAX_CLASSES, len(held) / ROWS_FOR_A_CLASS):
        return 0
    _, firsts, counts = np.unique(keys_of([held, seen]), return_index=True, return_counts=True)
    commonest = np.argsort(-counts)[:classes]
    is_one_to_one = {len(np.unique(each[firsts[commonest]])) for each in (held, seen)} == {classes}
    return classes if is_one_to_one and counts[commonest].sum() >= _RECODED_SHARE * len(held) else 0


def _agree(held: Cells, rows: Indices, seen: Cells, places: Indices) -> NDArray[np.bool_]:
    ours, theirs = held.values[rows], seen.values[places]
    slack, by_digits = leeway_of(held, seen)
    return np.asarray(np.abs(ours - theirs) <= np.maximum(slack, by_digits * np.abs(ours) * (np.abs(ours) < 1e25)))


def _are_among(values: Floats, ordered: Floats) -> NDArray[np.bool_]:
    return np.asarray(ordered.take(ordered.searchsorted(values), mode="clip") == values)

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
from sandbox.leaks.table_choices import are_choices, counts_of
from sandbox.leaks.table_evidence import (
    BEYOND_A_GUESS,
    BEYOND_A_MEASUREMENT,
    FEWEST_RECODED_ROWS,
    KINSHIP_BITS,
    NEEDED_BITS,
    PRECISE_VALUES,
    Agreement,
)
from sandbox.leaks.table_families import Family
from sandbox.leaks.table_recoding import RECODED_SHARE, is_rescaled, recoded_classes
from sandbox.leaks.table_samples import PairSample
from sandbox.leaks.words import Indices
from sandbox.tables.cells import Cells, Floats

_FEW_ROWS = 64
_FEWEST_SELECTED = 8
_FRACTIONS_OF_A_MEASUREMENT = 0.2
_OFFSET_BITS = 12
_FREE_COLUMN_PAIRS = 64
_SAMPLED_IN_VIEW = 4096
_SAME_LENGTH_BITS = 8
_MOST_POSSIBLE = 1 << 20
"""No value counts as less likely than one of so many."""


class Found(NamedTuple):
    """One column of one table that agrees with one in view."""

    owner: int
    at: int
    rows: Indices
    """The family's rows that agree."""
    places: Indices
    """And those in view."""
    is_choice: bool = False
    """Whether they are only among the choices that a task offers."""
    only_class: float | None = None
    """Their label, if it is not in view, and they were picked by it."""
    rescaled_as: str | None = None
    """If they are on another scale, the name of the column in view."""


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
        most_rows = min(np.bincount(family.owners[pairs[0]]).max(), len(columns[0].values))
        telling = {at: places for at in tried if (places := self._telling(alignment, most_rows, at, columns, free))}
        if not telling:
            return []
        sample = PairSample(family, pairs, columns)
        found: list[Found] = []
        for at, places in telling.items():
            for place, owners in sample.hopeful(at, places, may_be_recoded=alignment.is_plain and at in family.values):
                own = np.isin(family.owners[pairs[0]], owners)
                found += self._judge(alignment, (pairs[0][own], pairs[1][own]), at, columns, place)
        found += [each._replace(at=at) for each in found for at in by_value]
        return [each for each in found if each.at in wanted]

    def selections(self, alignment: Alignment, pairs: Pairs, columns: list[Cells]) -> list[Found]:
        """Return the labels by which the rows in view were picked, as those of `spam.txt` or `label=1/` were."""
        family, found = self.family, list[Found]()
        if not family.classes or not alignment.is_plain or not self._is_kin(alignment, columns):
            return found
        rows, firsts = np.unique(pairs[0], return_index=True)
        for own in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(family.owners[rows])) + 1):
            for at in family.classes if len(own) >= _FEWEST_SELECTED else ():
                owner, labels = int(family.owners[rows[own[0]]]), family.columns[at].values[rows[own]]
                label = float(np.median(labels))
                agrees = labels == label
                if agrees.mean() >= RECODED_SHARE:
                    # In an answer that is sorted by its labels, any stretch of rows has just one.
                    chances = self._chances(owner, at, None, True).of_rows[rows[own[agrees]] - family.starts[owner]]
                    if Agreement(len(own), len(chances), 0, -np.log2(chances).sum()).is_beyond_chance():
                        places = pairs[1][firsts[own[agrees]]]
                        found.append(Found(owner, at, rows[own[agrees]], places, only_class=label))
        return found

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

    def _telling(self, alignment: Alignment, rows: int, at: int, columns: list[Cells], free: list[int]) -> list[int]:
        """Drop the columns in view that are too short and coarse to be beyond chance even if every row agrees."""
        if len(columns[0].values) >= FEWEST_RECODED_ROWS:
            return free
        return [place for place in free if rows >= self._fewest_right(alignment, at, columns, columns[place])]

    def _fewest_right(self, alignment: Alignment, at: int, columns: list[Cells], seen: Cells) -> float:
        """Return how many rows must agree to be beyond chance, were each of them as unlikely as one can be."""
        held = self.family.columns[at]
        decimals = shared_decimals(held, seen)
        possible = self.family.spans[at] * 10.0 ** (held.decimals if decimals is None else decimals) + 2
        bonus = self._bonus(alignment, held, columns, seen) + _SAME_LENGTH_BITS * (len(seen.values) in self._lengths)
        return (NEEDED_BITS - bonus) / math.log2(min(_MOST_POSSIBLE, possible if held.kind != "text" else math.inf))

    def _bonus(self, alignment: Alignment, held: Cells, columns: list[Cells], seen: Cells) -> float:
        is_kin = same_name(held, seen) or self._is_kin(alignment, columns)
        tried = len(self.family.values) * (1 if same_name(held, seen) else len(columns))
        crowd_bits = math.log2(max(tried / _FREE_COLUMN_PAIRS, 1))
        return KINSHIP_BITS * is_kin - _OFFSET_BITS * alignment.is_shifted - crowd_bits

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
        may_be_changed = alignment.is_plain and at in family.values
        may_be_recoded = may_be_changed and "fraction" not in (held.kind, seen.kind)
        may_be_rescaled = may_be_changed and {held.kind, seen.kind} <= {"whole", "fraction"}
        right, paired = np.bincount(owners, agrees), np.bincount(owners)
        is_enough = right >= np.maximum(paired / 20, max(2, self._fewest_right(alignment, at, columns, seen)))
        is_enough |= (may_be_recoded or may_be_rescaled) & (paired >= FEWEST_RECODED_ROWS)
        for owner in np.flatnonzero(is_enough).tolist():
            own = owners == owner
            chances = self._chances(owner, at, shared_decimals(held, seen), by_order)
            numbers = rows[own] - family.starts[owner]
            if family.sizes[owner] < _FEW_ROWS:
                # A key is in view by design, so its own rows tell how common it is.
                copied = places[own & agrees & (at not in family.key)]
                chances = self._with_those_around(chances, owner, at, seen, copied)
            is_whole = len(seen.values) == family.tables[owner].length and 2 * len(numbers) >= family.sizes[owner]
            bits: float = bonus + _SAME_LENGTH_BITS * bool(is_whole)
            told = [family.columns[each].values[family.rows_of(owner)] for each in (*dict(alignment.key), at)]
            offered = None if alignment.is_plain else seen.values[places[own]]
            if _is_copy(numbers, agrees[own], chances, bits, told, offered):
                is_choice = bool(alignment.key) and held.kind != "fraction"
                is_choice = is_choice and _are_choices(numbers, places[own], agrees[own], columns, place)
                right_rows, firsts = np.unique(rows[own & agrees], return_index=True)
                yield Found(owner, at, right_rows, places[own & agrees][firsts], is_choice)
            elif may_be_recoded and (classes := recoded_classes(held.values[rows[own]], seen.values[places[own]])):
                bits -= classes * math.log2(classes)
                if _is_copy(numbers, np.ones(len(numbers), np.bool_), chances, bits, told):
                    yield Found(owner, at, rows[own], places[own])
            elif may_be_rescaled:
                order = np.argsort(numbers)
                if is_rescaled(told[-1][numbers[order]], seen.values[places[own][order]], seen.decimals):
                    yield Found(owner, at, rows[own], places[own], rescaled_as=seen.name)

    def _with_those_around(self, chances: "_Chances", owner: int, at: int, seen: Cells, copied: Indices) -> "_Chances":
        """A few rows cannot show how common their values are. The columns beside them and other rows in view can."""
        family, rows = self.family, self.family.rows_of(owner)
        decimals = shared_decimals(family.columns[at], seen)
        own = rounded(family.columns[at].values[rows], decimals)
        beside = np.array([family.columns[each].values[rows] for each in family.values])
        sampled = np.arange(0, len(seen.values), len(seen.values) // _SAMPLED_IN_VIEW + 1)
        in_view = np.where(np.isin(sampled, copied), np.nan, seen.values[sampled])
        is_equal = rounded(beside, decimals) == own[:, None, None]
        is_equal[np.arange(len(own)), :, np.arange(len(own))] = False  # a row may say one thing twice
        shares = is_equal.mean(axis=(1, 2)), (rounded(in_view, decimals) == own[:, None]).mean(axis=1)
        return chances._replace(of_rows=np.maximum.reduce([chances.of_rows, *shares]))

    def _chances_of(self, owner: int, at: int, decimals: int | None, by_order: bool) -> "_Chances":
        column = self.family.columns[at]
        values = rounded(column.values[self.family.rows_of(owner)], decimals)
        counts = np.where(np.isfinite(values), counts_of(values), 1)
        distinct = np.unique(values[np.isfinite(values)])
        if column.kind == "text" or not len(distinct):
            possible: float = len(distinct) + 1 if 2 * len(distinct) < len(values) else 1024
        else:
            possible = min(max(np.ptp(distinct) + 1, len(distinct)), _MOST_POSSIBLE)
        chances = np.maximum((counts - 1) / len(values), 1 / possible)
        if by_order:  # sorted, counting and repeating values can be guessed from the row before
            before = np.roll(values, 1)
            follows = (counts_of(keys_of([before, values])) - 1) / counts_of(before)
            chances = np.maximum.reduce([chances, follows, (counts_of(values - before) - 1) / len(values)])
        # Sums that are nearly all whole can be worked out exactly, however widely they range.
        are_fractions = (column.values[self.family.rows_of(owner)] % 1 > 0).mean() >= _FRACTIONS_OF_A_MEASUREMENT
        is_precise = column.kind == "fraction" and possible >= PRECISE_VALUES and are_fractions
        is_mode = values == values[counts.argmax()] if counts.max() > 1 else np.zeros(len(values), np.bool_)
        return _Chances(chances, is_mode, BEYOND_A_MEASUREMENT if is_precise else BEYOND_A_GUESS)


class _Chances(NamedTuple):
    """Of one column of one table."""

    of_rows: Floats
    """The chance that a value from elsewhere in the column would agree."""
    is_mode: NDArray[np.bool_]
    margin: float


def _is_copy(
    numbers: Indices,
    agrees: NDArray[np.bool_],
    chances: _Chances,
    bits: float,
    told: list[Floats],
    offered: Floats | None = None,
) -> bool:
    """Tell whether the rows agree beyond chance. A row that was paired several times had as many chances to agree.

    `told` has the columns that paired them, and then the one compared. Rows that are alike in those say one thing.
    `offered` has each pair's value in view. Paired with every site of a grid, a row is sure to meet its own.
    """
    rows, inverse, tries = np.unique(numbers, return_inverse=True, return_counts=True)
    is_right = np.bincount(inverse, agrees) > 0
    by_chance = 1 - (1 - chances.of_rows[rows]) ** tries
    if offered is not None:
        once = np.unique(keys_of([numbers.astype(np.float64), offered]), return_index=True)[1]
        by_chance = np.clip(chances.of_rows[rows] * np.bincount(inverse[once], minlength=len(rows)), by_chance, 1)
    by_guess = max(chances.is_mode[rows].sum(), by_chance.sum())
    repeats = counts_of(keys_of([line[rows] for line in told])) if told[1:] else 1
    bits -= (np.log2(by_chance) / repeats)[is_right].sum()
    return Agreement(len(rows), int(is_right.sum()), float(by_guess), float(bits)).is_beyond_chance(chances.margin)


def _are_choices(rows: Indices, places: Indices, agrees: NDArray[np.bool_], columns: list[Cells], at: int) -> bool:
    if not 0 < agrees.sum() < 0.9 * len(rows):
        return False
    order = np.lexsort((places, rows))
    cells = [each.values[places[order]] for each in columns]
    return are_choices(rows[order], np.isin(places[order], places[agrees]), cells.pop(at), cells)


def _agree(held: Cells, rows: Indices, seen: Cells, places: Indices) -> NDArray[np.bool_]:
    ours, theirs = held.values[rows], seen.values[places]
    slack, by_digits = leeway_of(held, seen)
    return np.asarray(np.abs(ours - theirs) <= np.maximum(slack, by_digits * np.abs(ours) * (np.abs(ours) < 1e25)))

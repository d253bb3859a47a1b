"""Tries a few paired rows of each answer against all columns in view, to say which deserve a full comparison."""

import numpy as np
from numpy.typing import NDArray

from sandbox.leaks.joins import Pairs
from sandbox.leaks.table_alignment import leeway_of, same_name
from sandbox.leaks.table_evidence import BEYOND_A_GUESS, BEYOND_A_MEASUREMENT, FEWEST_RECODED_ROWS, PRECISE_VALUES
from sandbox.leaks.table_families import Family
from sandbox.leaks.words import Indices
from sandbox.tables.cells import Cells, Floats

_ROWS, _FEWEST_ROWS_EACH = 1024, 16
_SAMPLING_ERROR = 0.2
_STEPS_FOR_A_TURN = 8
_MOST_COLUMNS, _COLUMNS_AT_ONCE = 8, 512


class PairSample:
    """A sample of each table's paired rows, with all the pairs that they are in."""

    def __init__(self, family: Family, pairs: Pairs, columns: list[Cells]) -> None:
        self._family, self._columns = family, columns
        rows, places = pairs
        self._is_sampled = np.zeros(len(family.tables), np.bool_)
        if len(rows) > 2 * _ROWS:
            is_paired = np.zeros(len(family.owners), np.bool_)
            is_paired[rows] = True
            counts = np.diff(np.flatnonzero(is_paired).searchsorted(family.starts))
            shares = max(_ROWS // np.count_nonzero(counts), _FEWEST_ROWS_EACH) / np.maximum(counts, 1)
            chosen = np.flatnonzero(family.lots[rows] < shares[family.owners[rows]])
            rows, places, self._is_sampled = rows[chosen], places[chosen], shares < 1
        order = np.argsort(rows)
        self._rows, places = rows[order], places[order]
        self._seen = np.array([cells.values[places] for cells in columns])
        self._row_starts = _starts(self._rows)
        owners = family.owners[self._rows[self._row_starts]]
        self._owner_starts = _starts(owners)
        self._owners = owners[self._owner_starts]

    def hopeful(self, at: int, free: list[int], *, may_be_recoded: bool) -> list[tuple[int, Indices]]:
        """Return the `free` columns in view that may be the answers' column, each with the tables that it may be of."""
        parts = (free[start : start + _COLUMNS_AT_ONCE] for start in range(0, len(free), _COLUMNS_AT_ONCE))
        return [one for part in parts if len(self._rows) for one in self._hopeful(at, part, may_be_recoded)]

    def _hopeful(self, at: int, free: list[int], may_be_recoded: bool) -> list[tuple[int, Indices]]:
        held, seen = self._family.columns[at], self._seen[free]
        ours = held.values[self._rows]
        slack, by_digits = np.array([leeway_of(held, self._columns[place]) for place in free]).T[:, :, None]
        apart = np.abs(seen - ours)
        right = self._by_owner(apart <= np.maximum(slack, by_digits * np.abs(ours)))
        filled = self._by_owner(np.isfinite(apart))
        is_precise = (held.kind == "fraction") & (self._family.spans[at] >= PRECISE_VALUES * slack)
        least = np.where(is_precise, BEYOND_A_MEASUREMENT, BEYOND_A_GUESS) - _SAMPLING_ERROR
        is_hopeful = (right >= least * filled) & ((right >= 2) | self._is_sampled[self._owners])

        named = [each for each, place in enumerate(free) if same_name(held, self._columns[place])]
        if may_be_recoded and len(self._columns[0].values) >= FEWEST_RECODED_ROWS:
            is_hopeful |= self._follows(ours, seen, has_classes=held.kind != "fraction")
        best = np.argsort(-(is_hopeful * (1 + right / (filled + 1))).max(axis=1))[:_MOST_COLUMNS].tolist()
        return [(free[each], self._owners[is_hopeful[each]]) for each in {*named, *best} if is_hopeful[each].any()]

    def _by_owner(self, marks: NDArray[np.bool_]) -> Indices:
        """Count, for each column and table, the rows that have a mark in any of their pairs."""
        if len(self._row_starts) < len(self._rows):
            marks = np.logical_or.reduceat(marks, self._row_starts, axis=1)
        return np.add.reduceat(marks, self._owner_starts, axis=1, dtype=np.intp)

    def _follows(self, ours: Floats, seen: Floats, *, has_classes: bool) -> NDArray[np.bool_]:
        """Say, for each column and table, whether the values in view change just when the table's do, or as they do."""
        owners = self._family.owners[self._rows]
        order = np.lexsort((ours, owners))
        steps = np.where(np.diff(owners, prepend=-1) == 0, np.diff(ours[order], prepend=np.nan), np.nan)
        moves = np.diff(seen[:, order], prepend=np.nan)
        ways, starts = np.array([moves > 0, moves < 0, moves == 0]), _starts(owners)

        def share(counts: Indices) -> Floats:
            return np.where(counts.any(axis=0), counts[:2].sum(axis=0) / np.maximum(counts.sum(axis=0), 1), 1)

        at_ties, at_steps = (np.add.reduceat(among & ways, starts, -1, np.intp) for among in (steps == 0, steps > 0))
        is_in_order = at_steps[:2].max(axis=0) >= _STEPS_FOR_A_TURN * (at_steps[:2].min(axis=0) + 1)
        from_row_before = np.where(np.isnan(steps), 0, np.diff(ours, prepend=0))
        is_in_order &= np.logical_or.reduceat([from_row_before > 0, from_row_before < 0], starts, -1).all(axis=0)
        return np.asarray(is_in_order | (has_classes & (share(at_ties) < _SAMPLING_ERROR) & (share(at_steps) >= 0.5)))


def _starts(values: Indices) -> Indices:
    """Return where each run of equal values starts."""
    return np.flatnonzero(np.append(len(values) > 0, values[1:] != values[:-1]))

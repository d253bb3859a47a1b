"""The ways in which the rows of a table in view may line up with those of answers: by key, or in their order."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from sandbox.leaks.joins import MAX_PAIRS, KeyIndex, Pairs, keys_of, window_keys
from sandbox.leaks.table_families import Family
from sandbox.leaks.words import Indices
from sandbox.tables.cells import Cells, Floats

_SAMPLE = 128
_COUNTERPARTS = 8
_ROWS_FOR_A_VALUE = 32
_WINDOW_BITS = 26
_WINDOWED_COLUMNS = 3
_SCATTERED_SHARE, _FEWEST_SCATTERED, _LONGEST_VARIED_WINDOW = 0.1, 16, 16


@dataclass(frozen=True, slots=True)
class Alignment:
    """One way to pair rows."""

    pairs: Callable[[int], Pairs]
    """Takes the largest number of pairs that is wanted."""
    key: tuple[tuple[int, int], ...] = ()
    """The answers' columns that it joins, each with the one in view. None if it goes by order."""
    is_main: bool = False
    """Whether that is the answers' own key."""
    is_shifted: bool = False
    """Whether it is the best of many offsets."""
    is_by_input: bool = False
    """Whether it joins what each row has of its own, such as its question or all its inputs."""
    scattered: tuple[int, ...] = ()
    """The tables of which many runs recur at yet other offsets, as where whole sentences were shuffled."""

    @property
    def is_plain(self) -> bool:
        """Whether it is what a copy would have: the answers' own key, their texts, or their very order."""
        return self.is_main or self.is_by_input or not (self.key or self.is_shifted)


def shared_decimals(held: Cells, seen: Cells) -> int | None:
    """Return the decimal places to which two columns can be compared, or None if only equal values agree."""
    if held.kind != "fraction" or seen.kind not in ("whole", "fraction"):
        return None
    return min(held.decimals, seen.decimals)


def slack_of(held: Cells, seen: Cells) -> float:
    """Return how far apart rounding alone can put the values of two columns."""
    return 0 if (decimals := shared_decimals(held, seen)) is None else 0.51 * 10.0**-decimals


def leeway_of(held: Cells, seen: Cells) -> tuple[float, float]:
    """Return the slack, and the same for rounding to significant digits, as a share of the value."""
    slack = slack_of(held, seen)
    return slack, 5.1 * 10.0 ** -min(held.digits, seen.digits) * (
        slack > 0 and seen.kind == "fraction" and seen.digits >= 3
    )


def rounded(values: Floats, decimals: int | None) -> Floats:
    """Return values in units of their last shared place."""
    return values if decimals is None else np.rint(values * 10.0**decimals)


def same_name(held: Cells, seen: Cells) -> bool:
    """Say whether two columns have a name, and the same one."""
    return bool(held.name) and held.name.casefold() == seen.name.casefold()


class Aligner:
    """Lines up any number of tables with one family."""

    def __init__(self, family: Family) -> None:
        self._family = family
        self._by_key = lru_cache(8)(self._key_index)
        self._window = lru_cache(None)(self._window_length)
        self._by_window = lru_cache(12)(self._window_index)
        self._by_position = KeyIndex(keys_of([family.positions.astype(np.float64)]), np.arange(len(family.positions)))
        self._length = max(table.length for table in family.tables)

    def alignments(self, columns: list[Cells], first_row: int) -> Iterator[Alignment]:
        """Yield the alignments that are worth trying, the likeliest first."""
        family, length = self._family, len(columns[0].values)
        counterparts = lru_cache(None)(partial(self._counterparts, columns))
        if len(family.key) == 1:
            for place in counterparts(family.key[0]):
                yield self._joined(columns, ((family.key[0], place),), is_main=True)
        elif key := tuple((at, counterparts(at)[0]) for at in family.key if counterparts(at)):
            yield self._joined(columns, key, is_main=len(key) == len(family.key))
            # A date may have been read in two ways.
            other = tuple((at, place + _is_reread(columns, place)) for at, place in key)
            if other != key:
                yield self._joined(columns, other, is_main=len(key) == len(family.key))
        if length < 3:
            return
        for at in family.anchors:
            places = (place for place in counterparts(at)[:2] if self._tells_rows_apart(at, columns[place]))
            for place in places:
                yield replace(self._joined(columns, ((at, place),)), is_by_input=family.columns[at].kind == "text")
        if key := self._traits_in(columns):
            yield replace(self._joined(columns, key), is_by_input=True)
        if first_row < self._length:
            numbers = np.arange(first_row, min(first_row + length, self._length), dtype=np.float64)
            yield Alignment(lambda _: self._by_position.join(keys_of([numbers])))
        for at in family.values[-_WINDOWED_COLUMNS:]:
            for place in counterparts(at)[: 1 if len(family.values) > 1 else _COUNTERPARTS]:
                yield from self._shifted(at, columns[place], first_row)

    def by_first_column(self, columns: list[Cells], at: int, *, is_main: bool) -> Alignment:
        """Return the alignment of rows that are known to start with one of the answers' columns."""
        return self._joined(columns, ((at, 0),), is_main=is_main)

    def _counterparts(self, columns: list[Cells], at: int) -> list[int]:
        """Return the columns in view that may be an answer's column, by name, then by values, then by place."""
        held, known = self._family.columns[at], self._family.distinct(at)
        ranked = []
        for place, seen in enumerate(columns if len(known) else ()):
            if (held.kind == "date") != (seen.kind == "date") and "whole" not in (held.kind, seen.kind):
                continue
            sample = seen.values[:: len(seen.values) // _SAMPLE + 1]
            slack = slack_of(held, seen)
            nearest = known.take(known.searchsorted(sample - slack), mode="clip")
            share = np.count_nonzero(np.abs(nearest - sample) <= slack) / len(sample)
            # The sample can miss a small answer in a large table.
            if share or (len(sample) < len(seen.values) and held.kind == seen.kind):
                ranked.append((same_name(held, seen), share * (1.25 if place == at else 1), -place))
        return [-place for *_, place in sorted(ranked, reverse=True)[:_COUNTERPARTS]]

    def _traits_in(self, columns: list[Cells]) -> tuple[tuple[int, int], ...]:
        """Pair each of the answers' traits with the first column of its name, or none if one is missing."""
        key = []
        for at in self._family.traits:
            named = (place for place, seen in enumerate(columns) if same_name(self._family.columns[at], seen))
            if (place := next(named, None)) is None:
                return ()
            key.append((at, place))
        return tuple(key)

    def _tells_rows_apart(self, at: int, seen: Cells) -> bool:
        """Say whether a column still does so when it is rounded as one in view is."""
        slack = slack_of(self._family.columns[at], seen)
        return bool(_ROWS_FOR_A_VALUE * (self._family.spans[at] + 2 * slack) >= 2 * slack * min(self._length, 1 << 12))

    def _joined(self, columns: list[Cells], key: tuple[tuple[int, int], ...], *, is_main: bool = False) -> Alignment:
        places = tuple((at, shared_decimals(self._family.columns[at], columns[place])) for at, place in key)
        keys = keys_of(
            [rounded(columns[place].values, each) for (_, place), (_, each) in zip(key, places, strict=True)]
        )
        return Alignment(partial(self._by_key(places).join, keys), key, is_main)

    def _key_index(self, places: tuple[tuple[int, int | None], ...]) -> KeyIndex:
        lines = [rounded(self._family.columns[at].values, decimals) for at, decimals in places]
        return KeyIndex(keys_of(lines), np.flatnonzero(np.isfinite(lines).any(axis=0)))

    def _window_length(self, at: int, decimals: int | None) -> int:
        """Return how long a run of a column's values must be to be rare."""
        values = rounded(self._family.columns[at].values, decimals)
        shares = np.unique(values, return_counts=True)[1] / len(values)
        bits = max(-math.log2((shares**2).sum()), 0.25)
        return 1 << max(math.ceil(math.log2(_WINDOW_BITS / bits)), 2)

    def _window_index(self, at: int, decimals: int | None) -> KeyIndex:
        keys = window_keys(rounded(self._family.columns[at].values, decimals), self._window(at, decimals))
        _, rows, counts = np.unique(keys, return_index=True, return_counts=True)
        return KeyIndex(keys, rows[counts <= 2])

    def _shifted(self, at: int, seen: Cells, first_row: int) -> Iterator[Alignment]:
        """Find where a run of each table's values recurs, and pair all rows at that offset."""
        family, decimals = self._family, shared_decimals(self._family.columns[at], seen)
        if len(seen.values) < (length := self._window(at, decimals)):
            return
        keys = window_keys(rounded(seen.values, decimals), length)
        rows, places = self._by_window(at, decimals).join(keys, MAX_PAIRS // 10)
        if not len(rows):
            return
        found = np.array([family.owners[rows], places - family.positions[rows]])
        offsets, counts = np.unique(found, axis=1, return_counts=True)
        best = dict(offsets[:, np.argsort(counts)].T.tolist())
        is_varied = length <= _LONGEST_VARIED_WINDOW  # runs of mostly one label recur by chance
        scattered = self._scattered(offsets, counts, best, len(keys)) if is_varied else ()
        pairs = [np.empty((2, 0), np.intp)]
        for owner, offset in best.items():
            own = np.arange(family.starts[owner], family.starts[owner + 1])
            paired = np.array([own, family.positions[own] + offset])
            if offset != -first_row:  # which was tried already
                pairs.append(paired[:, (paired[1] >= 0) & (paired[1] < len(seen.values))])
        rows, places = np.hstack(pairs)
        yield Alignment(lambda _: (rows, places), is_shifted=True, scattered=scattered)

    def _scattered(self, offsets: Indices, counts: Indices, best: dict[int, int], runs_in_view: int) -> tuple[int, ...]:
        """Return the tables that have many runs away from their best offset. `offsets` has tables, then offsets."""
        sizes, is_other = self._family.sizes, offsets[1] != [best[owner] for owner in offsets[0].tolist()]
        moved = np.bincount(offsets[0], counts * is_other, len(sizes))
        needed = np.maximum(np.minimum(sizes, runs_in_view) * _SCATTERED_SHARE, _FEWEST_SCATTERED)
        return tuple(np.flatnonzero(moved >= needed).tolist())


def _is_reread(columns: list[Cells], place: int) -> bool:
    return [(each.name, each.kind) for each in columns[place : place + 2]] == [(columns[place].name, "date")] * 2

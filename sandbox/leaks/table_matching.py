"""Compares the tables in one content with the answers that are tables, or short values."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from sandbox.errors import PolicyError
from sandbox.leaks.catalogue import Catalogue
from sandbox.leaks.cell_words import CellWords
from sandbox.leaks.joins import MAX_PAIRS, Pairs, keys_of
from sandbox.leaks.matches import AnswerMatch, ComparedRow, FewRows
from sandbox.leaks.reading import Passage, Trail
from sandbox.leaks.short_values import ShortValues
from sandbox.leaks.table_alignment import Aligner, Alignment, leeway_of, rounded, same_name, shared_decimals
from sandbox.leaks.table_answers import MAX_CELLS, AnswerTable, Family, families_of, is_named, read_tables
from sandbox.leaks.table_evidence import (
    BEYOND_A_GUESS,
    BEYOND_A_MEASUREMENT,
    FEWEST_RECODED_ROWS,
    KINSHIP_BITS,
    PRECISE_VALUES,
    ROWS_FOR_A_CLASS,
    Agreement,
    describe,
)
from sandbox.leaks.table_trials import Trial
from sandbox.leaks.words import Indices
from sandbox.policy.suggestions import suggest
from sandbox.tables.batches import Batch
from sandbox.tables.cells import Cells, Floats, one_hot_readings, readings

_TRIAL_PAIRS = 1024
"""An alignment by anything but the answers' key is first tried on this many."""
_FEW_ROWS = 64
_MAX_FEW_ROWS = 20_000
_MAX_CLASSES = 32
_RECODED_SHARE = 0.99
"""Below this, a column with other values may be a feature that predicts the label well."""
_OFFSET_BITS = 12
_SAME_LENGTH_BITS = 8


class TableIndex:
    """The tables and short values among all answers."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.unread: dict[int, list[str]] = {}
        tables: list[AnswerTable] = []
        self.words, room = CellWords(), MAX_CELLS
        by_size = sorted(enumerate(catalogue.answers), key=lambda pair: pair[1].size_bytes)
        for done, (number, answer) in enumerate(by_size):
            read, self.unread[number] = read_tables(number, answer, room // (len(by_size) - done), self.words)
            room -= sum(part.size for table in read for part in table.parts)
            tables += read
        _require_fields(catalogue, tables, self.unread)
        self.whole = {one.answer for one in tables} - {one.answer for one in tables if one.stride > 1}
        """The answers that are tables, and have all their rows here."""
        self.comparers = [_Comparer(family) for family in families_of(tables, catalogue.answers)]
        self.short_values = ShortValues(catalogue, self.words)

    def __bool__(self) -> bool:
        return bool(self.comparers or self.short_values)


def _require_fields(catalogue: Catalogue, tables: list[AnswerTable], unread: dict[int, list[str]]) -> None:
    """A field that no answer has is a slip, and the real one would not be looked for."""
    names: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for table in tables:
        names[catalogue.answers[table.answer].fields].update(table.names)
    for number, answer in enumerate(catalogue.answers):
        for wanted in answer.fields if answer.record is None and not unread[number] else ():
            if not any(is_named(name, [wanted]) for name in names[answer.fields]):
                hint = suggest(wanted, sorted(filter(None, names[answer.fields])), "columns")
                raise PolicyError(f"`fields` names {wanted}, but {answer.name} has no such column", hint)


class _Found(NamedTuple):
    """One column of one table that agrees with one in view."""

    owner: int
    at: int
    places: Indices
    """The rows in view that agree."""


@dataclass(slots=True)
class _Tally:
    """What one content has of one table."""

    location: str
    joined: str
    span: tuple[int, int]
    rows: Counter[int] = field(default_factory=Counter)
    """By column."""


class TableScan:
    """Takes in the tables of one content. Each batch is judged alone, unless it has only a few of an answer's rows."""

    def __init__(self, index: TableIndex) -> None:
        self._index = index
        self._tallies: dict[tuple[_Comparer, int], _Tally] = {}
        self._short: dict[int, AnswerMatch] = {}
        self.few_rows: list[FewRows] = []
        self._room = _MAX_FEW_ROWS

    def add(self, trail: Trail, batch: Batch) -> None:
        """Compare some rows with every answer."""
        columns = [cells for column in batch.columns for cells in readings(*column)]
        if not columns:
            return
        columns += one_hot_readings(columns[:])
        where = (*trail, f"table {batch.table}") if batch.table else trail
        with np.errstate(all="ignore"):
            for answer, place in self._index.short_values.in_table(columns):
                self._short.setdefault(answer, self._index.short_values.match(answer, _row(where, batch, place), place))
            for comparer in self._index.comparers:
                self._compare(comparer, columns, where, batch)

    def add_text(self, passage: Passage) -> None:
        """Look for short values."""
        for match in self._index.short_values.in_text(passage) if self._index.short_values else ():
            self._short.setdefault(match.answer, match)

    def _compare(self, comparer: "_Comparer", columns: list[Cells], where: Trail, batch: Batch) -> None:
        family = comparer.family
        best: dict[int, tuple[tuple[bool, int], str, list[_Found]]] = {}
        for alignment in comparer.aligner.alignments(columns, batch.first_row):
            pairs = alignment.pairs(MAX_PAIRS if alignment.is_main else _TRIAL_PAIRS)
            found = comparer.agreeing(alignment, pairs, columns)
            if found and not alignment.is_main:
                found = comparer.agreeing(alignment, alignment.pairs(MAX_PAIRS), columns) or found
            key = [family.label(at) for at, _ in alignment.key]
            joined = f"by {', '.join(key[:4])}{' and more' * (len(key) > 4)}" if key else "in their order"
            by_owner = defaultdict(list)
            for each in found:
                by_owner[each.owner].append(each)
            for owner, own in by_owner.items():
                rank = any(each.at in family.values for each in own), max(len(each.places) for each in own)
                if owner not in best or rank > best[owner][0]:
                    best[owner] = rank, joined, own
            if alignment.is_main and self._room > 0:
                for few in comparer.few_rows(alignment, pairs, columns, set(best), " > ".join(where), joined):
                    self.few_rows.append(few)
                    self._room -= len(few.rows)
        for owner, (_, joined, own) in best.items():
            span = min(int(each.places.min()) for each in own), max(int(each.places.max()) for each in own)
            tally = self._tallies.setdefault((comparer, owner), _Tally(_row(where, batch, span[0]), joined, span))
            tally.rows.update({each.at: len(each.places) for each in sorted(own, key=lambda each: len(each.places))})

    def matches(self, by_text: dict[int, AnswerMatch]) -> dict[int, AnswerMatch]:
        """Return the best match of each answer, given those of its text."""
        found = []
        for (comparer, owner), tally in self._tallies.items():
            family = comparer.family
            values = sorted(set(tally.rows).intersection(family.values))
            shown, size = values or sorted(tally.rows), int(np.diff(family.starts[owner : owner + 2])[0])
            agreeing = min(max(tally.rows[at] for at in shown), size)
            sampled = " (a sample of its rows)" * (size < family.tables[owner].length)
            detail = describe(list(map(family.label, shown)), agreeing, size, tally.joined + sampled)
            answer, share = family.tables[owner].answer, agreeing / size
            found.append(
                AnswerMatch(answer, tally.location, share, detail=detail, span=tally.span, is_feature=not values)
            )
        found.sort(key=lambda match: (not match.is_feature, match.share))
        best = self._short | by_text
        for match in found:
            if (text := by_text.get(match.answer)) is None:
                best[match.answer] = match
            elif not match.is_feature and match.share >= text.share / 2:  # the text knows the line
                best[match.answer] = msgspec.structs.replace(match, location=text.location)
        return best


def _row(where: Trail, batch: Batch, place: int) -> str:
    return " > ".join((*where, f"row {batch.first_row + place + 1}"))


class _Comparer:
    """Judges the paired rows of one family, column by column."""

    def __init__(self, family: Family) -> None:
        self.family = family
        self.aligner = Aligner(family)
        self._chances = lru_cache(256)(self._chances_of)

    def agreeing(self, alignment: Alignment, pairs: Pairs, columns: list[Cells]) -> list[_Found]:
        """Return the columns of the answer that agree beyond chance."""
        if len(pairs[0]) < 2:
            return []
        family, joined = self.family, dict(alignment.key)
        wanted = {*family.values, *family.features}
        # Where rows were paired by a value, its key agreeing shows that value to be no accident.
        by_value = wanted.intersection(joined)
        tried = (wanted | set(family.key) if by_value else wanted).difference(joined)
        trial, free = Trial(family, pairs, columns), [at for at in range(len(columns)) if at not in joined.values()]
        found: list[_Found] = []
        for at in tried:
            for place, owners in trial.hopeful(at, free, may_be_recoded=alignment.is_plain and at in family.values):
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

    def _is_kin(self, alignment: Alignment, columns: list[Cells]) -> bool:
        """Say whether rows were paired by more than small numbers, which any two tables have in common."""
        return any(
            self.family.columns[at].kind != "whole"
            or same_name(self.family.columns[at], columns[place])
            or self.family.columns[at].values[0] >= 10_000
            for at, place in alignment.key
        )

    def _judge(self, alignment: Alignment, pairs: Pairs, at: int, columns: list[Cells], place: int) -> Iterator[_Found]:
        family, held, seen = self.family, self.family.columns[at], columns[place]
        is_filled = np.isfinite(held.values[pairs[0]]) & np.isfinite(seen.values[pairs[1]])
        rows, places = pairs[0][is_filled], pairs[1][is_filled]
        agrees, owners = _agree(held, rows, seen, places), family.owners[rows]
        bonus = float(KINSHIP_BITS) * (same_name(held, seen) or self._is_kin(alignment, columns))
        bonus -= _OFFSET_BITS * alignment.is_shifted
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
                yield _Found(owner, at, places[own & agrees][np.unique(rows[own & agrees], return_index=True)[1]])
            elif may_be_recoded and (classes := _recoded_classes(held.values[rows[own]], seen.values[places[own]])):
                bits -= classes * math.log2(classes)
                if _is_copy(numbers, np.ones(len(numbers), np.bool_), chances, bits):
                    yield _Found(owner, at, places[own])

    def _chances_of(self, owner: int, at: int, decimals: int | None, by_order: bool) -> "_Chances":
        column = self.family.columns[at]
        values = rounded(column.values[self.family.rows_of(owner)], decimals)
        counts = np.where(np.isfinite(values), _counts(values), 1)
        distinct = np.unique(values[np.isfinite(values)])
        if column.kind == "text" or not len(distinct):
            possible: float = len(distinct) + 1 if 2 * len(distinct) < len(values) else 1024
        else:
            possible = min(max(np.ptp(distinct) + 1, len(distinct)), 1 << 20)
        chances = np.maximum((counts - 1) / len(values), 1 / possible)
        if by_order:  # sorted, counting and repeating values can be guessed from the row before
            before = np.roll(values, 1)
            follows = (_counts(keys_of([before, values])) - 1) / _counts(before)
            chances = np.maximum.reduce([chances, follows, (_counts(values - before) - 1) / len(values)])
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


def _counts(values: NDArray[np.generic]) -> Indices:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[inverse]

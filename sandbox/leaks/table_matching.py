"""Compares the tables in one content with the answers that are tables, or short values."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec
import numpy as np

from sandbox.errors import PolicyError
from sandbox.leaks.catalogue import Catalogue
from sandbox.leaks.cell_words import CellWords
from sandbox.leaks.joins import MAX_PAIRS
from sandbox.leaks.matches import AnswerMatch, FewRows
from sandbox.leaks.reading import Passage, Trail
from sandbox.leaks.short_values import ShortValues
from sandbox.leaks.table_answers import MAX_CELLS, AnswerTable, families_of, is_named, read_tables
from sandbox.leaks.table_comparison import Comparer, Found
from sandbox.leaks.table_evidence import (
    describe,
)
from sandbox.policy.suggestions import suggest
from sandbox.tables.batches import Batch
from sandbox.tables.cells import Cells, one_hot_readings, readings

_TRIAL_PAIRS = 1024
"""An alignment by anything but the answers' key is first tried on this many."""
_MAX_FEW_ROWS = 20_000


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
        self.comparers = [Comparer(family) for family in families_of(tables, catalogue.answers)]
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
        self._tallies: dict[tuple[Comparer, int], _Tally] = {}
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

    def _compare(self, comparer: Comparer, columns: list[Cells], where: Trail, batch: Batch) -> None:
        family = comparer.family
        best: dict[int, tuple[tuple[bool, int], str, list[Found]]] = {}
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

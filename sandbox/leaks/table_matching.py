"""Compares the tables in one content with the answers that are tables, or short values."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from sandbox.errors import PolicyError
from sandbox.leaks.catalogue import Catalogue
from sandbox.leaks.cell_words import CellWords
from sandbox.leaks.data_files import listing_table
from sandbox.leaks.joins import MAX_PAIRS
from sandbox.leaks.matches import AnswerMatch, FewRows
from sandbox.leaks.reading import Passage, Trail
from sandbox.leaks.short_values import ShortValues
from sandbox.leaks.table_alignment import Alignment
from sandbox.leaks.table_answers import MAX_CELLS, AnswerTable, is_named, read_tables
from sandbox.leaks.table_comparison import Comparer, Found
from sandbox.leaks.table_evidence import describe
from sandbox.leaks.table_families import families_of
from sandbox.leaks.words import Indices
from sandbox.policy.suggestions import suggest
from sandbox.tables.batches import Batch
from sandbox.tables.cells import Cells, columns_of, one_hot_readings, row_by_row
from sandbox.tables.free_text import has_plain_columns, record_columns
from sandbox.tables.relations import has_ids, is_list, unnested, with_referred_rows

_TRIAL_PAIRS = 1024
"""An alignment by anything but the answers' key is first tried on this many."""
_MAX_FEW_ROWS = 20_000
_FEWEST_PARSED_ROWS = 8
_FREE_MENTIONS = 4096
_BYTES_FOR_A_MENTION = 8192
"""Reading the text around a key is slow. Past the free ones, a content gets one for so many of its bytes."""
_MAX_RELATED_TABLES = 64
_MAX_RELATED_BYTES = 16 << 20


class TableIndex:
    """The tables and short values among all answers."""

    def __init__(self, catalogue: Catalogue) -> None:
        self.unread: dict[int, list[str]] = {}
        tables: list[AnswerTable] = []
        self.words, room = CellWords(), MAX_CELLS
        by_size = sorted(enumerate(catalogue.answers), key=lambda pair: pair[1].size_bytes)
        for done, (number, answer) in enumerate(by_size):
            read, self.unread[number] = read_tables(number, answer, room // (len(by_size) - done), self.words)
            room -= sum(part.size for table in read if not table.is_derived for part in table.parts)
            tables += read
        pa.default_memory_pool().release_unused()
        _require_fields(catalogue, tables, self.unread)
        own = [table for table in tables if not table.is_derived]
        self.whole = {one.answer for one in own} - {one.answer for one in own if one.stride > 1}
        """The answers that are tables, and have all their rows here."""
        self.single = {answer for answer, count in Counter(one.answer for one in own).items() if count == 1}
        """The answers that are just one table."""
        self.comparers = [Comparer(family) for family in families_of(tables, catalogue.answers)]
        self.short_values = ShortValues(catalogue, self.words)
        self.text_columns = {
            table.answer: names
            for family in (comparer.family for comparer in self.comparers if not comparer.family.classes)
            if (names := [family.columns[at].name for at in family.values if family.columns[at].kind == "text"])
            for table in family.tables
            if not catalogue.answers[table.answer].fields
        }
        """Of each answer that has no `fields`, the columns that are the answer and may hold sentences."""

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


class _Source(NamedTuple):
    """Where some rows in view are from."""

    trail: Trail
    name: str
    locate: Callable[[int], str]
    view: Trail = ()
    """How they were got at. Two views may have the same rows, so they are tallied apart."""


class TableScan:
    """Takes in the tables of one content. Each batch is judged alone, unless it has only a few of an answer's rows."""

    def __init__(self, index: TableIndex) -> None:
        self._index = index
        self._tallies: dict[tuple[Comparer, int, Trail], _Tally] = {}
        self._short: dict[int, AnswerMatch] = {}
        self.few_rows: list[FewRows] = []
        self._room = _MAX_FEW_ROWS
        self._related: list[tuple[Trail, Batch]] = []
        """Tables that may refer to one another. One without a name is alone in its content."""
        self._related_room = _MAX_RELATED_BYTES
        self._parsed: set[Trail] = set()
        """The files that are tables with named, plain columns. The text around a key has no more to tell there."""
        self._mention_room = _FREE_MENTIONS
        self._guesses: dict[Trail, dict[int, bool]] = defaultdict(dict)
        """By file and answer: whether all the labels there are guesses."""
        self._choices: dict[Trail, dict[Comparer, set[tuple[int, int]]]] = defaultdict(lambda: defaultdict(set))
        """By file and family: each table and column whose values it has among choices."""

    def add(self, trail: Trail, batch: Batch) -> None:
        """Compare some rows with every answer."""
        for at, (name, array) in enumerate(batch.columns if self._index.comparers else ()):
            for part in unnested(batch, at) if is_list(array) else ():
                self._compare_all(_readings_of(part), _source_of(trail, part, (name,)), part.first_row)
        self._add(trail, batch)
        if len(batch) >= _FEWEST_PARSED_ROWS and has_plain_columns(batch):
            self._parsed.add(trail)
        self._keep_for_joining(trail, batch)

    def _keep_for_joining(self, trail: Trail, batch: Batch) -> None:
        name = batch.table or next((layer for layer in reversed(trail) if " member " in layer), "")
        if not name or len(self._related) >= _MAX_RELATED_TABLES or not has_ids(batch):
            return
        if (size_bytes := sum(array.nbytes for _, array in batch.columns)) <= self._related_room:
            self._related.append((trail, replace(batch, table=name)))
            self._related_room -= size_bytes

    def add_listing(self, trail: Trail, files: Sequence[tuple[str, str]]) -> None:
        """Compare paths, each with its content if that is tiny. A task's input may hold its short answer by design."""
        self._add(trail, batch := listing_table(files))
        if self._index.comparers and (cells := record_columns([("", content) for _, content in files])):
            described = replace(batch, columns=[*batch.columns, *cells])
            self._compare_all(_readings_of(described), _source_of(trail, described, ("contents",)))

    def add_text(self, passage: Passage) -> None:
        """Look for short values, and at what stands around the keys of tables."""
        for match in self._index.short_values.in_text(passage) if self._index.short_values else ():
            self._short.setdefault(match.answer, match)
        place, words = passage.place, passage.words
        self._mention_room += len(passage.data) // _BYTES_FOR_A_MENTION
        for comparer in self._index.comparers if self._mention_room > 0 and place.trail not in self._parsed else ():
            if comparer.family.mentions and b"\0" not in passage.data:
                for batch, places in comparer.family.mentions.tables_in(words):
                    self._mention_room -= len(batch)
                    locate = partial(_line_of, passage, places)
                    source = _Source(place.trail, " > ".join(place.trail), locate, ("text", *place.coding))
                    columns = _readings_of(batch)
                    self._compare(comparer, [comparer.aligner.by_first_column(columns)], columns, source)

    def explained(self, trail: Trail) -> dict[int, float]:
        """Return how often a file may have each answer's text and tell nothing: once among choices, always in guesses.

        A block's tables are read before its text, so this is known in time.
        """
        times: dict[int, float] = {}
        for comparer, choices in self._choices.get(trail, {}).items():
            times |= {comparer.family.tables[owner].answer: 1 for owner, at in choices if comparer.family.prose <= {at}}
        times |= {answer: math.inf for answer, is_guess in self._guesses.get(trail, {}).items() if is_guess}
        return {answer: times[answer] for answer in times.keys() & self._index.single}

    def _add(self, trail: Trail, batch: Batch, view: Trail = ()) -> None:
        columns, source = _readings_of(batch), _source_of(trail, batch, view)
        with np.errstate(all="ignore"):
            for answer, place in self._index.short_values.in_table(columns):
                self._short.setdefault(answer, self._index.short_values.match(answer, source.locate(place), place))
        self._compare_all(columns, source, batch.first_row)
        if self._index.comparers and (cells := row_by_row(columns)):
            width = len(cells.values) // len(batch)
            across = source._replace(locate=lambda at: source.locate(at // width), view=(*view, "row by row"))
            self._compare_all([cells], across, batch.first_row * width)

    def _compare_all(self, columns: list[Cells], source: _Source, first_row: int = 0) -> None:
        for comparer in self._index.comparers if columns else ():
            self._compare(comparer, comparer.aligner.alignments(columns, first_row), columns, source)

    @np.errstate(all="ignore")
    def _compare(
        self, comparer: Comparer, alignments: Iterable[Alignment], columns: list[Cells], source: _Source
    ) -> None:
        family = comparer.family
        best: dict[int, tuple[tuple[bool, int], str, list[Found]]] = {}
        by_key: Alignment | None = None
        for alignment in alignments:
            pairs = alignment.pairs(MAX_PAIRS if alignment.is_main else _TRIAL_PAIRS)
            found = comparer.agreeing(alignment, pairs, columns)
            if found and not alignment.is_main:
                found = comparer.agreeing(alignment, alignment.pairs(MAX_PAIRS), columns) or found
            key = [family.label(at) for at, _ in alignment.key]
            joined = f"by {', '.join(key[:4])}{' and more' * (len(key) > 4)}" if key else "in their order"
            by_key = by_key or (alignment if alignment.is_main else None)
            found = comparer.without_choices(found, alignment, by_key, columns, self._choices[source.trail][comparer])
            for owner in {each.owner for each in found}:
                own = [each for each in found if each.owner == owner]
                rank = any(each.at in family.values for each in own), max(len(each.places) for each in own)
                if owner not in best or rank > best[owner][0]:
                    best[owner] = rank, joined, own
            for owner, is_guess in comparer.guesses(alignment, pairs, columns):
                known, answer = self._guesses[source.trail], family.tables[owner].answer
                known[answer] = is_guess and known.get(answer, True)
            if alignment.is_main and self._room > 0:
                for few in comparer.few_rows(alignment, pairs, columns, set(best), source.name, joined):
                    self.few_rows.append(few)
                    self._room -= len(few.rows)
        for owner, (_, joined, own) in best.items():
            span = min(int(each.places.min()) for each in own), max(int(each.places.max()) for each in own)
            fresh = _Tally(source.locate(span[0]), joined, span)
            tally = self._tallies.setdefault((comparer, owner, source.view), fresh)
            tally.rows.update({each.at: len(each.places) for each in sorted(own, key=lambda each: len(each.places))})

    def matches(self, by_text: dict[int, AnswerMatch]) -> dict[int, AnswerMatch]:
        """Return the best match of each answer, given those of its text."""
        related = [batch for _, batch in self._related]
        for trail, batch in self._related:
            if together := with_referred_rows(batch, related):
                self._add(trail, together, ("joined",))
        found = []
        for (comparer, owner, _), tally in self._tallies.items():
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


def _readings_of(batch: Batch) -> list[Cells]:
    columns = columns_of(batch.columns)
    return [*columns, *one_hot_readings(columns)]


def _source_of(trail: Trail, batch: Batch, view: Trail) -> _Source:
    where = (*trail, f"table {batch.table}") if batch.table else trail
    return _Source(trail, " > ".join(where), lambda row: " > ".join((*where, f"row {batch.first_row + row + 1}")), view)


def _line_of(passage: Passage, places: Indices, row: int) -> str:
    return passage.place.describe(passage.words.lines_before(places[row]))

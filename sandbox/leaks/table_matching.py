"""Compares the tables in one content with the answers that are tables, or short values."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sandbox.errors import PolicyError
from sandbox.leaks.catalogue import Catalogue
from sandbox.leaks.cell_words import CellWords
from sandbox.leaks.column_names import is_other_quantity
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
from sandbox.leaks.table_innocence import innocence
from sandbox.leaks.table_reshaping import long_family, long_forms
from sandbox.leaks.words import Indices
from sandbox.policy.suggestions import suggest
from sandbox.tables.batches import Batch
from sandbox.tables.cells import Cells, columns_of, one_hot_readings, row_by_row
from sandbox.tables.free_text import has_plain_columns, record_columns
from sandbox.tables.relations import has_ids, is_list, unnested, with_options_listed, with_referred_rows

_FIRST_PAIRS = 1024
"""An alignment by anything but the answers' key is first tried on this many."""
_MAX_FEW_ROWS = 20_000
_FEWEST_PARSED_ROWS = 8
_FREE_MENTIONS = 4096
_BYTES_FOR_A_MENTION = 8192
"""Reading the text around a key is slow. Past the free ones, a content gets one for so many of its bytes."""
_MARKING_COLUMNS = 6
"""So many of a table's last columns may say which element of a list is the right one."""
_MAX_RELATED_TABLES = 64
_MAX_RELATED_BYTES = 16 << 20


class TableIndex:
    """The tables and short values among all answers."""

    def __init__(self, catalogue: Catalogue) -> None:
        pa.set_memory_pool(pa.system_memory_pool())  # what Arrow frees in a pool of its own, numpy cannot reuse
        self.unread: dict[int, list[str]] = {}
        tables: list[AnswerTable] = []
        self.words, room = CellWords(), MAX_CELLS
        by_size = sorted(enumerate(catalogue.answers), key=lambda pair: pair[1].size_bytes)
        for done, (number, answer) in enumerate(by_size):
            read, self.unread[number] = read_tables(number, answer, room // (len(by_size) - done), self.words)
            room -= sum(part.size for table in read if not table.is_derived for part in table.parts)
            tables += read
        _require_fields(catalogue, tables, self.unread)
        own = [table for table in tables if not table.is_derived]
        self.whole = {one.answer for one in own} - {one.answer for one in own if one.stride > 1}
        """The answers that are tables, and have all their rows here."""
        self.single = {answer for answer, count in Counter(one.answer for one in own).items() if count == 1}
        """The answers that are just one table."""
        families = list(families_of(tables, catalogue.answers))
        stacked = (long_family(family, catalogue.answers) for family in families if family.stackable)
        self.comparers = list(map(Comparer, (*families, *stacked)))
        self.short_values = ShortValues(catalogue, self.words)
        if not self.short_values:  # one of those can leak alone, among numbers that are no answer's
            self.words.want_only(cells.values for comparer in self.comparers for cells in comparer.family.columns)
        mentions = (each for comparer in self.comparers for _, each in comparer.family.mentions)
        self.any_script = self.short_values.any_script or any(each.any_script for each in mentions)
        self.text_columns = {
            table.answer: family.sentences
            for family in families
            if family.sentences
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
    only_class: float | None
    may_be_input: bool = True
    """Whether all that agrees is on another scale and has another name, as degrees that are to be converted do."""
    rows: dict[int, NDArray[np.bool_]] = field(default_factory=dict)
    """By column: which of the table's rows agree."""


class Explained(NamedTuple):
    """The answers whose text one file has, and which its tables show to tell nothing."""

    offered: set[int]
    """Among choices, which explains each phrase once."""
    framed: set[int]
    """As inputs or guesses, which explains all but the sentences that are answers by themselves."""


class _Source(NamedTuple):
    """Where some rows in view are from."""

    trail: Trail
    name: str
    locate: Callable[[int], str]

    def rearranged(self, rows: Indices) -> "_Source":
        """Return the source of these of its rows."""
        return self._replace(locate=lambda at: self.locate(int(rows[at])))


class TableScan:
    """Takes in the tables of one content. Each batch is judged alone, unless it has only a few of an answer's rows."""

    def __init__(self, index: TableIndex) -> None:
        self._index = index
        self._tallies: dict[tuple[Comparer, int], _Tally] = {}
        self._short: dict[int, AnswerMatch] = {}
        self.few_rows: list[FewRows] = []
        self._room = _MAX_FEW_ROWS
        self._related: list[tuple[Trail, Batch]] = []
        """Tables that may refer to one another. One without a name is alone in its content."""
        self._related_room = _MAX_RELATED_BYTES
        self._parsed: set[Trail] = set()
        """The files that are tables with named, plain columns. The text around a key has no more to tell there."""
        self._mention_room = _FREE_MENTIONS
        self._innocent: dict[Trail, dict[int, bool]] = defaultdict(dict)
        """By file and answer: whether its rows there have only inputs, or labels that are guesses."""
        self._choices: dict[Trail, dict[Comparer, set[tuple[int, int]]]] = defaultdict(lambda: defaultdict(set))
        """By file and family: each table and column whose values it has among choices."""

    def add(self, trail: Trail, batch: Batch) -> None:
        """Compare some rows with every answer."""
        if self._index.comparers:
            self._compare_lists(trail, with_options_listed(batch))
        columns, source = self._add(trail, batch), _source_of(trail, batch)
        for comparer in self._index.comparers:
            for other, rows in long_forms(comparer.family, columns):
                self._compare(comparer, comparer.aligner.alignments(other, 0), other, source.rearranged(rows))
        if len(batch) >= _FEWEST_PARSED_ROWS and has_plain_columns(batch):
            self._parsed.add(trail)
        self._keep_for_joining(trail, batch)

    def _compare_lists(self, trail: Trail, batch: Batch) -> None:
        for at, (_, array) in enumerate(batch.columns):
            for part in unnested(batch, at, trailing=_MARKING_COLUMNS) if is_list(array) else ():
                self._compare_all(_readings_of(part), _source_of(trail, part), part.first_row)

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
        for answer, row in self._index.short_values.in_listing(files):
            location = _source_of(trail, batch).locate(row)
            self._short.setdefault(answer, self._index.short_values.match(answer, location, row))
        if self._index.comparers and (cells := record_columns([("", content) for _, content in files])):
            described = replace(batch, columns=[*batch.columns, *cells])
            self._compare_all(_readings_of(described), _source_of(trail, described))

    def add_text(self, passage: Passage) -> None:
        """Look for short values, and at what stands around the keys of tables."""
        for match in self._index.short_values.in_text(passage) if self._index.short_values else ():
            self._short.setdefault(match.answer, match)
        place, words = passage.place, passage.words
        self._mention_room += len(passage.data) // _BYTES_FOR_A_MENTION
        for comparer in self._index.comparers if self._mention_room > 0 and b"\0" not in passage.data else ():
            for at, mentions in comparer.family.mentions:
                # In a table a key has its own row, but a question may have its answer in the next, as in a chat.
                if mentions.are_keys and place.trail in self._parsed:
                    continue
                for batch, places in mentions.tables_in(words):
                    self._mention_room -= len(batch)
                    locate = partial(_line_of, passage, places)
                    source = _Source(place.trail, " > ".join(place.trail), locate)
                    columns = _readings_of(batch)
                    alignment = comparer.aligner.by_first_column(columns, at, is_main=mentions.are_keys)
                    self._compare(comparer, [alignment], columns, source)

    def explained(self, trail: Trail) -> Explained | None:
        """Say whose text a file has for an innocent reason. A block's tables are read before its text."""
        if trail and trail[-1].startswith("zip member xl/") and not self._innocent.get(trail):
            trail = trail[:-1]  # a workbook's tables are read from all of it
        offered = {
            comparer.family.tables[owner].answer
            for comparer, choices in self._choices.get(trail, {}).items()
            for owner, at in choices
            if comparer.family.prose <= {at, *comparer.family.inputs}
        }
        framed = {answer for answer, is_innocent in self._innocent.get(trail, {}).items() if is_innocent}
        return Explained(offered & self._index.single, framed & self._index.single) if offered or framed else None

    def _add(self, trail: Trail, batch: Batch) -> list[Cells]:
        columns, source = _readings_of(batch), _source_of(trail, batch)
        with np.errstate(all="ignore"):
            for answer, place in self._index.short_values.in_table(columns):
                self._short.setdefault(answer, self._index.short_values.match(answer, source.locate(place), place))
        self._compare_all(columns, source, batch.first_row)
        if self._index.comparers and (cells := row_by_row(columns)):
            width = len(cells.values) // len(batch)
            across = source._replace(locate=lambda at: source.locate(at // width))
            self._compare_all([cells], across, batch.first_row * width)
        return columns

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
            pairs = alignment.pairs(MAX_PAIRS if alignment.is_main else _FIRST_PAIRS)
            found = comparer.agreeing(alignment, pairs, columns)
            if found and not alignment.is_main:
                found = comparer.agreeing(alignment, alignment.pairs(MAX_PAIRS), columns) or found
            key = [family.label(at) for at, _ in alignment.key]
            joined = f"by {', '.join(key[:4])}{' and more' * (len(key) > 4)}" if key else "in their order"
            by_key = by_key or (alignment if alignment.is_main else None)
            found = comparer.without_choices(found, alignment, by_key, columns, self._choices[source.trail][comparer])
            if not any(each.at in family.values for each in found) and (
                chosen := comparer.selections(alignment, pairs, columns)
            ):
                found, joined = chosen, f"{joined}, since the rows here are all of one class"
            for owner in {each.owner for each in found}:
                own = [each for each in found if each.owner == owner]
                rank = any(each.at in family.values for each in own), max(len(each.places) for each in own)
                if owner not in best or rank > best[owner][0]:
                    is_rescaled = all(each.rescaled_as is not None for each in own)
                    best[owner] = rank, joined + ", on another scale" * is_rescaled, own
            for owner, is_innocent in innocence(family, alignment, pairs, columns, found):
                known, answer = self._innocent[source.trail], family.tables[owner].answer
                known[answer] = is_innocent and known.get(answer, True)
            if alignment.is_main and self._room > 0:
                for few in comparer.few_rows(alignment, pairs, columns, set(best), source.name, joined):
                    self.few_rows.append(few)
                    self._room -= len(few.rows)
        for owner, (_, joined, own) in best.items():
            span = min(int(each.places.min()) for each in own), max(int(each.places.max()) for each in own)
            fresh = _Tally(source.locate(span[0]), joined, span, own[0].only_class)
            tally, size = self._tallies.setdefault((comparer, owner), fresh), int(family.sizes[owner])
            tally.only_class = tally.only_class if tally.only_class == own[0].only_class else None
            for each in own:
                tally.may_be_input &= is_other_quantity(each.rescaled_as or "", family.label(each.at))
                tally.rows.setdefault(each.at, np.zeros(size, np.bool_))[each.rows - family.starts[owner]] = True

    def matches(self, by_text: dict[int, AnswerMatch]) -> dict[int, AnswerMatch]:
        """Return the best match of each answer, given those of its text."""
        related = [batch for _, batch in self._related]
        for trail, batch in self._related:
            if together := with_referred_rows(batch, related):
                self._add(trail, together)
        found = []
        for (comparer, owner), tally in self._tallies.items():
            family = comparer.family
            values = sorted(set(tally.rows).intersection(family.values))
            shown, size = values or sorted(tally.rows), int(family.sizes[owner])
            agreeing = max(int(tally.rows[at].sum()) for at in shown)
            sampled = " (a sample of its rows)" * (size < family.tables[owner].length)
            detail = describe(list(map(family.label, shown)), agreeing, size, tally.joined + sampled)
            answer, share = family.tables[owner].answer, agreeing / size
            found.append(
                AnswerMatch(
                    answer,
                    tally.location,
                    share,
                    detail=detail,
                    span=tally.span,
                    is_feature=not values or tally.may_be_input,
                    only_class=tally.only_class,
                )
            )
        found.sort(key=lambda match: (not match.is_feature, match.only_class is None, match.share))
        best = self._short | by_text
        for match in found:
            if (text := by_text.get(match.answer)) is None:
                best[match.answer] = match
            elif (
                not match.is_feature and match.only_class is None and match.share >= text.share / 2
            ):  # the text knows the line
                best[match.answer] = msgspec.structs.replace(match, location=text.location)
        return best


def _readings_of(batch: Batch) -> list[Cells]:
    columns = columns_of(batch.columns)
    return [*columns, *one_hot_readings(columns)]


def _source_of(trail: Trail, batch: Batch) -> _Source:
    where = (*trail, f"table {batch.table}") if batch.table else trail
    return _Source(trail, " > ".join(where), lambda row: " > ".join((*where, f"row {batch.first_row + row + 1}")))


def _line_of(passage: Passage, places: Indices, row: int) -> str:
    return passage.place.describe(passage.words.lines_before(places[row]))

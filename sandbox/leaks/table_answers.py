"""Answers as tables. Those with the same columns are stacked, so that one join serves every fold."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sandbox.leaks.catalogue import PROSE_LETTERS, AnswerText
from sandbox.leaks.cell_words import CellWords
from sandbox.leaks.data_files import cell_values, has_prose
from sandbox.leaks.joins import keys_of
from sandbox.leaks.key_mentions import KeyMentions
from sandbox.leaks.reading import OnBatch, Reader, Trail
from sandbox.leaks.words import Indices
from sandbox.policy.templates import field_value
from sandbox.tables.batches import Batch
from sandbox.tables.cells import Cells, Floats, bare_values, columns_of, described, readings, row_by_row
from sandbox.tables.relations import is_list, unnested
from sandbox.tables.values import tables_in

MAX_CELLS = 1_500_000
"""Of all answers together. Past its share of that, a table is known by evenly spaced runs of its rows."""
FEWEST_ROWS = 3
LABEL_NAME = re.compile(
    r"(?:(?:gold|true|correct|final|expected)[_ ]?)?(?:labels?|targets?|class|y|answers?|solution)"
    r"|gold|expected|ground[_ ]?truth|y_(?:test|true)",
    re.IGNORECASE,
)
_LIST_OF_LABELS = re.compile(r"labels?$|tags$|answers$", re.IGNORECASE)
ID_NAME = re.compile(
    r"(?:.*[_ .])?(?:[qu]?id|idx|index|key|uuid|file|filename)|(?-i:.*[a-z]I[dD])|__index.*", re.IGNORECASE
)
_PLACE_NAME = re.compile(r"(?:lat|latitude|lon|lng|longitude|depth|time|year|month|day|site)(?:_.*)?", re.IGNORECASE)
_RUN_ROWS = 64
_MAX_COLUMNS = 96
_NEARLY_ALL = 0.98
_MAX_ANCHORS = 3
_PROSE_BYTES = 16 << 20
_SENTENCE_WORDS = 4
_SPELLED_KEYS = 200_000
_SOUGHT_KEYS = 50_000
"""An even sample of this many of one family's keys is looked for in texts."""
_LONGEST_KEY = 100
_MOST_LONG_CLASSES = 32


@dataclass(slots=True)
class AnswerTable:
    """The rows that were kept of one table."""

    answer: int
    names: list[str]
    is_derived: bool = False
    """Whether it is another form of a table that is kept too."""
    parts: list[Floats] = field(default_factory=list)
    """Each has a line for every column, and last a line of row numbers."""
    dates: set[int] = field(default_factory=set)
    prose: set[int] = field(default_factory=set)
    spellings: dict[int, list[Any]] = field(default_factory=lambda: defaultdict(list))
    """The first cells, as they are written, of the columns that could be the key."""
    length: int = 0
    stride: int = 1

    def add(self, batch: Batch, places: list[int], room: int) -> None:
        """Keep one run of rows in `stride`, which doubles whenever they outgrow `room` cells."""
        lines = []
        for at, place in enumerate(places):
            cells = next(readings(*batch.columns[place]), None)
            lines.append(cells.values if cells else np.full(len(batch), np.nan))
            self.dates |= {at} if cells and cells.kind == "date" else set()
            self.prose |= {at} if has_prose(batch.columns[place]) else set()
            if cells and cells.kind in ("text", "whole") and self.length < _SPELLED_KEYS:
                self.spellings[at] += _short_texts(batch.columns[place][1][: min(_SPELLED_KEYS, room)])
        self.parts.append(self._sampled(np.array([*lines, np.arange(len(batch)) + self.length])))
        self.length += len(batch)
        while sum(part.size for part in self.parts) > max(room, _RUN_ROWS * (len(places) + 1)):
            self.stride *= 2
            self.parts = list(map(self._sampled, self.parts))

    def _sampled(self, part: Floats) -> Floats:
        return part[:, part[-1].astype(np.intp) // _RUN_ROWS % self.stride == 0]


def _short_texts(array: Any) -> Iterator[Any]:
    with suppress(pa.ArrowException):
        texts = pc.unique(array.cast(pa.string())).cast(pa.binary())
        yield texts.filter(pc.less(pc.binary_length(texts), _LONGEST_KEY))


def is_named(name: str, fields: Sequence[str]) -> bool:
    """Say whether a column is one of some fields, or is inside one, as `label[0]` and `answers.text` are."""
    return any(re.fullmatch(rf"(?:.*/)?{re.escape(each)}(?:[.\[].*)?", name, re.IGNORECASE) for each in fields)


def read_tables(number: int, answer: AnswerText, room: int, words: CellWords) -> tuple[list[AnswerTable], list[str]]:
    """Return an answer's tables, and why any were left out. Their cells go into `words`."""
    tables: dict[bool, dict[object, AnswerTable]] = {False: {}, True: {}}

    def add(trail: Trail, batch: Batch) -> None:
        keep(trail, batch)
        for at, (name, array) in enumerate(batch.columns):
            if is_list(array) and (is_named(name, answer.fields) if answer.fields else _LIST_OF_LABELS.search(name)):
                for part in unnested(batch, at):
                    keep(trail, part)
        for other in _other_forms(batch):
            keep(trail, other, is_derived=True)

    def keep(trail: Trail, batch: Batch, *, is_derived: bool = False) -> None:
        names = [name for name, _ in batch.columns]
        places = [
            at
            for at, name in enumerate(names)
            if at < _MAX_COLUMNS - 16 or at >= len(names) - 16 or is_named(name, answer.fields)
        ]
        fresh, kept = AnswerTable(number, [names[at] for at in places], is_derived), tables[is_derived]
        table = kept.setdefault((trail, batch.table, *names), fresh)
        table.add(batch, places, room // len(kept) // (4 if is_derived else 1))
        for cells in () if is_derived else cell_values(batch, prose_only=False, with_numbers=False):
            words.add(cells.to_pylist())

    unread = _read(answer, add)
    return [table for kept in tables.values() for table in kept.values()], unread


def _other_forms(batch: Batch) -> Iterator[Batch]:
    """Yield a table as a copy may have it: with bare values, a grid as one column, or a few long rows as columns."""
    bare = [bare_values(array) for _, array in batch.columns]
    if any(each is not None for each in bare):
        pairs = zip(batch.columns, bare, strict=True)
        yield Batch(f"{batch.table} bare", [(name, own if each is None else each) for (name, own), each in pairs])
    is_grid = all(re.fullmatch(r"[-\d.]*|.*\[\d+\]", name) for name, _ in batch.columns)
    if is_grid and (cells := row_by_row(columns_of(batch.columns))):
        if len(batch) <= FEWEST_ROWS and not batch.first_row:
            yield Batch(batch.table, [("", pa.array(row)) for row in cells.values.reshape(len(batch), -1)])
        elif cells.kind == "fraction":
            yield Batch(batch.table, [("", pa.array(cells.values))])


def own_text(answer: AnswerText) -> AbstractContextManager[IO[bytes]]:
    """Open an answer's text, less what `fields` leaves to the task."""
    if answer.fields and answer.record is not None:
        values = [field_value(row, name) for row in answer.rows for name in answer.fields]
        values = [value for value in values if len(str(value)) >= PROSE_LETTERS]
        return io.BytesIO(json.dumps(values, ensure_ascii=False, default=str).encode(errors="replace"))
    return (answer.fields and text_of_columns(answer, answer.fields)) or answer.open()


def text_of_columns(answer: AnswerText, names: Sequence[str]) -> io.BytesIO | None:
    """Return the prose and code in some columns of a table, or None if it has no such columns."""
    text, has_fields = io.BytesIO(), False

    def add(_: Trail, batch: Batch) -> None:
        nonlocal has_fields
        for name, array in batch.columns:
            if is_named(name, names):
                has_fields = True
                cells = array.to_pylist() if text.tell() < _PROSE_BYTES else ()
                texts = [cell for cell in cells if isinstance(cell, str)]
                are_sentences = len(set(texts)) >= 0.9 * len(texts)  # and not the names of classes
                text.writelines(
                    cell.encode() + b"\n\n"
                    for cell in texts
                    if len(cell) >= PROSE_LETTERS or (are_sentences and len(cell.split()) >= _SENTENCE_WORDS)
                )

    _read(answer, add)
    return io.BytesIO(text.getvalue()) if has_fields else None


def _read(answer: AnswerText, add: OnBatch) -> list[str]:
    if answer.record is not None:
        for batch in tables_in(list(answer.rows)) if len(answer.rows) >= FEWEST_ROWS else ():
            add((), batch)
        return []
    reader = Reader(any_script=False, decode=False, on_batch=add)
    with answer.open() as file:
        reader.read_tables(file)
    return reader.unread


class Family:
    """Tables with the same columns, stacked, and the part that each column plays."""

    def __init__(self, tables: list[AnswerTable], answers: Sequence[AnswerText]) -> None:
        self.tables = tables
        sizes = [sum(part.shape[1] for part in table.parts) for table in tables]
        *lines, positions = np.hstack([part for table in tables for part in table.parts])
        for table in tables:
            table.parts = []
        self.columns = [described(name, line) for name, line in zip(tables[0].names, lines, strict=True)]
        for at in tables[0].dates:
            self.columns[at] = replace(self.columns[at], kind="date")
        self.positions: Indices = positions.astype(np.intp)
        self.owners: Indices = np.repeat(np.arange(len(tables)), sizes)
        """The table that each row is from."""
        self.starts = np.cumsum([0, *sizes])

        fields, everything = answers[tables[0].answer].fields, range(len(self.columns))
        declared = [at for at in everything if is_named(self.columns[at].name, fields)]
        labels = declared or [at for at in everything if LABEL_NAME.fullmatch(self.columns[at].name)]
        self.key = self._key([at for at in everything if at not in labels], has_labels=bool(labels))
        """The columns that tell one row from another."""
        self.mentions = self._mentions()
        self.prose = {at for table in tables for at in table.prose}.difference(self.key)
        """The other columns that have long texts."""
        others = [at for at in everything if at not in labels and self._is_measured(at)]
        groups = [answers[table.answer].group for table in tables]
        if labels or len(others) > 1:
            others = [at for at in others if not self._is_boilerplate(at, groups)]
        self.values = labels or others or [at for at in everything if at not in self.key][-1:]
        """The columns that are the answer."""
        self.features = others if labels and not declared else []
        """Those that are probably the task's own, since another is named as a label is."""

    def rows_of(self, owner: int) -> slice:
        """Return where one table's rows are."""
        return slice(self.starts[owner], self.starts[owner + 1])

    def label(self, at: int) -> str:
        """Name a column for a reader."""
        return self.columns[at].name or str(at + 1)

    @cached_property
    def anchors(self) -> list[int]:
        """The columns by which a row can be known when its key is missing."""
        others = dict.fromkeys([*self.values, *range(len(self.columns))])
        distinct = [at for at in others if [at] != self.key and self._distinct_share([at]) >= 0.5]
        ids = [at for at in distinct[_MAX_ANCHORS:] if ID_NAME.fullmatch(self.columns[at].name)]
        return distinct[:_MAX_ANCHORS] + ids[:_MAX_ANCHORS]

    @cached_property
    def spans(self) -> list[float]:
        """How far each column's values range."""
        return [float(np.fmax.reduce(each.values) - np.fmin.reduce(each.values)) for each in self.columns]

    @cached_property
    def lots(self) -> NDArray[np.float32]:
        """A number from 0 to 1 for each row, by which to draw samples."""
        return np.random.default_rng(0).random(len(self.owners), np.float32)

    @cached_property
    def counts_rows(self) -> bool:
        """Whether the key only numbers the rows, as any table's might."""
        return len(self.key) == 1 and _is_counter(self.columns[self.key[0]])

    @cached_property
    def classes(self) -> dict[int, Floats]:
        """The classes of each of `values`, if all are labels and no column has prose. guess has many rows right."""
        found = {at: np.unique(self.columns[at].values) for at in self.values if self.columns[at].kind != "fraction"}
        are_labels = all(at in found and 2 * len(found[at]) <= len(self.owners) for at in self.values)
        return (
            found
            if are_labels and all(at in found and len(found[at]) <= _MOST_LONG_CLASSES for at in self.prose)
            else {}
        )

    def _mentions(self) -> KeyMentions | None:
        parts = [part for table in self.tables for part in table.spellings[self.key[0]]] if len(self.key) == 1 else []
        for table in self.tables:
            table.spellings.clear()
        keys = pc.unique(pa.chunked_array(parts, pa.binary()))
        return KeyMentions(keys[:: len(keys) // _SOUGHT_KEYS + 1].to_pylist()) if len(keys) else None

    def _key(self, candidates: list[int], *, has_labels: bool) -> list[int]:
        """Return a column that is named as IDs are, or else the first few that together are distinct."""
        ids = (at for at in candidates if ID_NAME.fullmatch(self.columns[at].name) and len(self.columns) > 1)
        if distinct := [at for at in ids if self._distinct_share([at]) >= _NEARLY_ALL]:
            return [min(distinct, key=lambda at: _is_counter(self.columns[at]))]
        key: list[int] = []
        share = 0.0
        for at in candidates if has_labels else candidates[:-1]:
            if share >= _NEARLY_ALL or (key and not has_labels and self._is_measurement(at)):
                break
            if (better := self._distinct_share([*key, at])) > share and np.ptp(self.columns[at].values) != 0:
                key, share = [*key, at], better
        return key

    def _is_measurement(self, at: int) -> bool:
        column = self.columns[at]
        return column.kind == "fraction" and not _PLACE_NAME.fullmatch(column.name) and self._distinct_share([at]) > 0.5

    def _is_measured(self, at: int) -> bool:
        """Say whether a column holds results, and does not say which row this is."""
        column = self.columns[at]
        if at in self.key:
            return self._is_measurement(at)
        places = ID_NAME.fullmatch(column.name) or _PLACE_NAME.fullmatch(column.name) or column.kind == "date"
        return not _is_counter(column) and (not places or at == len(self.columns) - 1)

    def _distinct_share(self, key: list[int]) -> float:
        step = max(len(self.tables) // 16, 1)
        some = [self.rows_of(owner) for owner in range(0, len(self.tables), step)]
        keys = [keys_of([self.columns[at].values[rows][:20_000] for at in key]) for rows in some]
        return sum(len(np.unique(each)) for each in keys) / sum(map(len, keys))

    def _is_boilerplate(self, at: int, groups: list[str | None]) -> bool:
        """Say whether other items have the same values for the same keys."""
        if len(set(groups)) < 2:
            return False
        keys = keys_of([self.columns[each].values for each in self.key] or [self.positions.astype(np.float64)])
        order = np.argsort(keys)
        group = np.unique(np.array(groups, str), return_inverse=True)[1][self.owners[order]]
        keys, values = keys[order], self.columns[at].values[order]
        twins = (keys[1:] == keys[:-1]) & (group[1:] != group[:-1])
        return bool(4 * twins.sum() >= len(keys) and (values[1:] == values[:-1])[twins].mean() >= _NEARLY_ALL)


def families_of(tables: list[AnswerTable], answers: Sequence[AnswerText]) -> Iterator[Family]:
    """Stack the tables. Where an answer has `fields` in some of its tables, its others are the task's own."""
    with_fields = {
        each.answer for each in tables if any(is_named(name, answers[each.answer].fields) for name in each.names)
    }
    alike = defaultdict(list)
    for table in tables:
        fields = answers[table.answer].fields
        is_answer = table.answer not in with_fields or any(is_named(name, fields) for name in table.names)
        if is_answer and table.length >= FEWEST_ROWS:
            alike[fields, *table.names].append(table)
    return (Family(each, answers) for each in alike.values())


def _is_counter(column: Cells) -> bool:
    return column.kind == "whole" and bool((np.diff(column.values[:1000]) == 1).mean() > 0.6)

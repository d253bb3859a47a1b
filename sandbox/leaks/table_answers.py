"""Reads answers as tables, within a bound on their cells."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sandbox.leaks.catalogue import PROSE_LETTERS, AnswerText
from sandbox.leaks.cell_words import CellWords
from sandbox.leaks.column_names import INPUT_NAME, LIST_OF_LABELS
from sandbox.leaks.data_files import cell_values, has_prose
from sandbox.leaks.reading import OnBatch, Reader, Trail
from sandbox.policy.templates import field_value
from sandbox.tables.batches import Batch
from sandbox.tables.cells import Floats, bare_values, columns_of, readings, row_by_row
from sandbox.tables.relations import is_list, unnested
from sandbox.tables.values import tables_in

MAX_CELLS = 1_500_000
"""Of all answers together. Past its share of that, a table is known by evenly spaced runs of its rows."""
FEWEST_ROWS = 3
_RUN_ROWS = 64
_MAX_COLUMNS = 96
_PROSE_BYTES = 16 << 20
_SENTENCE_WORDS = 4
_SPELLED_KEYS = 200_000
_LONGEST_KEY = 100
_ENDING_LETTERS, _CELLS_FOR_AN_ENDING = 160, 64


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
    endings: dict[int, dict[float, bytes]] = field(default_factory=lambda: defaultdict(dict))
    """How the first texts end, by their values, in the columns that are named as inputs."""
    length: int = 0
    stride: int = 1

    def add(self, batch: Batch, places: list[int], room: int) -> None:
        """Keep one run of rows in `stride`, which doubles whenever they outgrow `room` cells."""
        lines = []
        for at, place in enumerate(places):
            cells = next(readings(*batch.columns[place]), None)
            lines.append(cells.values if cells else np.full(len(batch), np.nan))
            self.dates |= {at} if cells and cells.kind == "date" else set()
            if at not in self.prose and has_prose(batch.columns[place]):
                self.prose.add(at)
            if cells and cells.kind in ("text", "whole") and self.length < _SPELLED_KEYS:
                self.spellings[at] += _short_texts(batch.columns[place][1][: min(_SPELLED_KEYS, room)])
            if cells and cells.kind == "text" and INPUT_NAME.fullmatch(cells.name):
                texts = batch.columns[place][1][: max(room // _CELLS_FOR_AN_ENDING - self.length, 0)]
                self.endings[at].update(_endings(cells.values, texts))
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


def _endings(values: Floats, texts: Any) -> Iterator[tuple[float, bytes]]:
    with suppress(pa.ArrowException):
        endings = pc.utf8_slice_codeunits(texts.cast(pa.string()), -_ENDING_LETTERS).cast(pa.binary())
        yield from (pair for pair in zip(values[: len(texts)].tolist(), endings.to_pylist(), strict=True) if pair[1])


def is_named(name: str, fields: Sequence[str]) -> bool:
    """Say whether a column is one of some fields, or is inside one, as `label[0]` and `answers.text` are."""
    return any(re.fullmatch(rf"(?:.*/)?{re.escape(each)}(?:[.\[].*)?", name, re.IGNORECASE) for each in fields)


def read_tables(number: int, answer: AnswerText, room: int, words: CellWords) -> tuple[list[AnswerTable], list[str]]:
    """Return an answer's tables, and why any were left out. Their cells go into `words`."""
    tables: dict[bool, dict[object, AnswerTable]] = {False: {}, True: {}}

    def add(trail: Trail, batch: Batch) -> None:
        keep(trail, batch)
        for at, (name, array) in enumerate(batch.columns):
            if is_list(array) and (is_named(name, answer.fields) if answer.fields else LIST_OF_LABELS.fullmatch(name)):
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
                cells = (array.flatten() if is_list(array) else array).to_pylist() if text.tell() < _PROSE_BYTES else ()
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

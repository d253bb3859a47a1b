"""Answers' tables with the same columns are stacked, so that one join serves every fold."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from string import digits

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sandbox.leaks.catalogue import AnswerText
from sandbox.leaks.column_names import ID_NAME, INPUT_NAME, LABEL_NAME, PLACE_NAME
from sandbox.leaks.joins import keys_of
from sandbox.leaks.key_mentions import KeyMentions
from sandbox.leaks.table_answers import FEWEST_ROWS, AnswerTable, is_named
from sandbox.leaks.words import Indices
from sandbox.tables.cells import Cells, Floats, described

_NEARLY_ALL = 0.98
_DISTINCT_TRAITS = 0.9
_MAX_ANCHORS = 3
_FEWEST_STACKED = 4
_MOST_STACKED_CELLS = 50_000
_SOUGHT_KEYS = 50_000
"""An even sample of this many of one family's keys is looked for in texts."""
_MOST_UNLIKELY_CLASSES = 32
"""Sentences and fractions are classes only if they are so few, as ratings in half stars are."""


class Family:
    """Tables with the same columns, stacked, and the part that each column plays."""

    def __init__(self, tables: list[AnswerTable], answers: Sequence[AnswerText]) -> None:
        self.tables = tables
        self.sizes = sizes = [sum(part.shape[1] for part in table.parts) for table in tables]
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
        self.distinct = cache(self._distinct_values)
        """Gives the values that a column has, in order."""

        fields, everything = answers[tables[0].answer].fields, range(len(self.columns))
        declared = [at for at in everything if is_named(self.columns[at].name, fields)]
        labels = declared or [at for at in everything if LABEL_NAME.fullmatch(self.columns[at].name)]
        self.key = self._key([at for at in everything if at not in labels], has_labels=bool(labels))
        """The columns that tell one row from another."""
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
        self.inputs = {at for at in everything if labels and not declared and INPUT_NAME.fullmatch(self.label(at))}
        """Those that surely are, since they are named as inputs too."""
        self.mentions = list(self._mentions())
        """Some columns, each with what finds its cells in free text."""
        for table in tables:
            table.spellings.clear()
            table.endings.clear()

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
        """The classes of each of `values`, if all are labels. Even a guess gets many of those right."""
        found = {at: np.unique(self.columns[at].values) for at in self.values}
        are_labels = all(2 * len(each) <= len(self.owners) for each in found.values())
        unlikely = (at for at in found if at in self.prose or self.columns[at].kind == "fraction")
        are_few = all(len(found[at]) <= _MOST_UNLIKELY_CLASSES for at in unlikely)
        return found if are_labels and are_few else {}

    @cached_property
    def stackable(self) -> list[Cells]:
        """The columns that could be stacked into one, if there are several and they are all numbers or all classes."""
        columns = [self.columns[at] for at in self.values if at not in self.key and self.spans[at] > 0]
        if len(columns) < _FEWEST_STACKED or not self.key or not all(cells.name for cells in columns):
            return []
        are_classes = len(np.unique([cells.values[:256] for cells in columns])) <= _MOST_UNLIKELY_CLASSES
        return columns if are_classes or all(cells.kind in ("whole", "fraction") for cells in columns) else []

    @cached_property
    def stacking_stride(self) -> int:
        """The long form takes one row in so many. It is 0 if there is none."""
        return math.ceil(len(self.owners) * len(self.stackable) / _MOST_STACKED_CELLS)

    @cached_property
    def judges_guesses(self) -> bool:
        """Of many columns, one would be guessed well by chance. So their long form judges, if it has every row."""
        return self.stacking_stride != 1 and not any(table.is_derived and table.stride > 1 for table in self.tables)

    @cached_property
    def traits(self) -> list[int]:
        """The inputs that tell rows apart only together, as pixels do."""
        inputs = [at for at in range(len(self.columns)) if at not in (*self.key, *self.values)]
        are_needed = inputs and all(self._distinct_share([at]) < _DISTINCT_TRAITS for at in inputs)
        return inputs if are_needed and self._distinct_share(inputs) >= _DISTINCT_TRAITS else []

    @cached_property
    def sentences(self) -> list[str]:
        """The names of the columns whose text is an answer by itself, whatever stands beside it."""
        texts = {at for at in self.values if self.columns[at].kind == "text"} | self.prose
        return [self.columns[at].name for at in sorted(texts.difference(self.inputs, self.classes))]

    def _distinct_values(self, at: int) -> Floats:
        values = self.columns[at].values
        return np.unique(values[np.isfinite(values)])

    def _mentions(self) -> Iterator[tuple[int, KeyMentions]]:
        parts = [part for table in self.tables for part in table.spellings[self.key[0]]] if len(self.key) == 1 else []
        if len(keys := pc.unique(pa.chunked_array(parts, pa.binary()))):
            yield self.key[0], KeyMentions.of_keys(keys[:: len(keys) // _SOUGHT_KEYS + 1].to_pylist())
        inputs = [at for at, some in self.tables[0].endings.items() if some and at not in self.values]
        for at in [at for at in inputs if self._distinct_share([at]) >= 0.5][:_MAX_ANCHORS]:
            endings = {cell: text for table in self.tables for cell, text in table.endings[at].items()}
            if questions := KeyMentions.of_questions(endings):
                yield at, questions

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
        return column.kind == "fraction" and not PLACE_NAME.fullmatch(column.name) and self._distinct_share([at]) > 0.5

    def _is_measured(self, at: int) -> bool:
        """Say whether a column holds results, and does not say which row this is."""
        column = self.columns[at]
        if at in self.key:
            return self._is_measurement(at)
        is_place = PLACE_NAME.fullmatch(column.name) and not self._is_in_series(column.name)
        places = ID_NAME.fullmatch(column.name) or is_place or column.kind == "date"
        return not _is_counter(column) and (not places or at == len(self.columns) - 1)

    def _is_in_series(self, name: str) -> bool:
        """Say whether a column is one of many such as `day_1`, `day_2` and so on."""
        return sum(each.name.rstrip(digits) == name.rstrip(digits) for each in self.columns) >= _FEWEST_STACKED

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

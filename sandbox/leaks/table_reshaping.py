"""The long form of a wide table: a row for each value, with its column's name as a part of its key.

Answers and tables in view both get it, so either may be long, wide or transposed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby

import numpy as np

from sandbox.leaks.catalogue import AnswerText
from sandbox.leaks.joins import are_among
from sandbox.leaks.table_answers import AnswerTable
from sandbox.leaks.table_families import Family
from sandbox.leaks.words import Indices
from sandbox.tables.batches import column_of
from sandbox.tables.cells import Cells, described, readings

_LEADING_COLUMNS = 4


def long_family(family: Family, answers: Sequence[AnswerText]) -> Family:
    """Stack the columns of wide answers."""
    columns = family.stackable
    names = _as_cells(*(cells.name for cells in columns))[0]
    keys = [*(family.columns[at] for at in family.key), replace(names, name="column")]
    tables = []
    for owner, table in enumerate(family.tables):
        rows = np.arange(family.starts[owner], family.starts[owner + 1], family.stacking_stride)
        lines = [np.repeat(cells.values[rows], len(columns)) for cells in keys[:-1]]
        lines += np.tile(names.values, len(rows)), np.column_stack([cells.values[rows] for cells in columns]).ravel()
        tables.append(
            AnswerTable(
                table.answer,
                [*(cells.name for cells in keys), "value"],
                is_derived=True,
                parts=[np.array([*lines, np.arange(len(lines[0]))])],
                dates={at for at, cells in enumerate(keys) if cells.kind == "date"},
                length=table.length * len(columns),
                stride=table.stride * family.stacking_stride,
            )
        )
    return Family(tables, answers)


def long_forms(family: Family, columns: list[Cells]) -> Iterator[tuple[list[Cells], Indices]]:
    """Stack the columns in view whose names are values in the answers' key. Give the row that each new one is from."""
    if len(family.key) < 2:
        return
    by_name = {name: next(own) for name, own in groupby(columns, lambda cells: cells.name) if name}
    for names in _as_cells(*by_name) if len(by_name) > 2 else ():
        for at in family.key:
            is_stacked = are_among(names.values, family.distinct(at))
            stacked = {name: by_name[name] for name, is_one in zip(by_name, is_stacked, strict=True) if is_one}
            if len(stacked) > 1:
                length = len(columns[0].values)
                rows = np.repeat(np.arange(length), len(stacked))
                leading = [cells for cells in columns if cells.name not in stacked][:_LEADING_COLUMNS]
                part = replace(family.columns[at], values=np.tile(names.values[is_stacked], length))
                values = described("", np.column_stack([cells.values for cells in stacked.values()]).ravel())
                yield [*(replace(cells, values=cells.values[rows]) for cells in leading), part, values], rows


@lru_cache(maxsize=64)
def _as_cells(*names: str) -> list[Cells]:
    return list(readings("", column_of(names)))

"""Gives a table in view the form of an answer's: a row for each value, or a column for each day, site or variable."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

import numpy as np

from sandbox.leaks.joins import are_among
from sandbox.leaks.table_families import Family
from sandbox.leaks.words import Indices
from sandbox.tables.batches import column_of
from sandbox.tables.cells import Cells, described, readings

_LEADING_COLUMNS = 4
_MOST_SPLITS = 32
_WIDEST_LONG_TABLE = 16


def reshaped(family: Family, columns: list[Cells]) -> Iterator[tuple[list[Cells], Indices]]:
    """Yield other forms of some columns, each with the row that each of its own rows came from."""
    yield from _lengthened(family, columns)
    yield from _split_by_name(family, columns)


def _lengthened(family: Family, columns: list[Cells]) -> Iterator[tuple[list[Cells], Indices]]:
    """Stack the columns whose names are values of one part of the answers' key."""
    by_name = {cells.name: cells for cells in reversed(columns) if cells.name}
    for names in _as_cells(*by_name) if len(family.key) > 1 and len(by_name) > 2 else ():
        for at in family.key:
            is_stacked = are_among(names.values, family.distinct(at))
            stacked = {name: by_name[name] for name, is_one in zip(by_name, is_stacked, strict=True) if is_one}
            if len(stacked) > 1:
                length = len(columns[0].values)
                rows = np.tile(np.arange(length), len(stacked))
                leading = [cells for cells in columns if cells.name not in stacked][:_LEADING_COLUMNS]
                part = replace(family.columns[at], values=np.repeat(names.values[is_stacked], length))
                values = described("", np.concatenate([cells.values for cells in stacked.values()]))
                yield [*_taken(leading, rows), part, values], rows


def _split_by_name(family: Family, columns: list[Cells]) -> Iterator[tuple[list[Cells], Indices]]:
    """Where a column has the names of the answers' columns, part the rows of each name from the others."""
    wanted = [family.columns[at].name for at in family.values[-_MOST_SPLITS:]]
    for names in _as_cells(*wanted) if len(wanted) > 1 and 2 < len(columns) <= _WIDEST_LONG_TABLE else ():
        for cells in (each for each in columns if each.kind in (names.kind, "text")):
            if len(some := np.unique(cells.values[np.isin(cells.values, names.values)])) > 1:
                others = [each for each in columns if each.name != cells.name or (not each.name and each is not cells)]
                for rows in (np.flatnonzero(cells.values == name) for name in some):
                    yield _taken(others, rows), rows


@lru_cache(maxsize=64)
def _as_cells(*names: str) -> list[Cells]:
    return list(readings("", column_of(names)))


def _taken(columns: list[Cells], rows: Indices) -> list[Cells]:
    return [replace(cells, values=cells.values[rows]) for cells in columns]

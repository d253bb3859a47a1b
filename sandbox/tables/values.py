"""The tables in nested lists and mappings, such as parsed JSON, whichever way round they lie."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sandbox.tables.batches import Batch, column_of, from_arrays, from_rows

_MAX_DEPTH = 12
_MAX_FIELDS = 256
_NESTS = (dict, list, tuple, np.ndarray)


def tables_in(value: Any, name: str = "", first_row: int = 0, depth: int = 0) -> Iterator[Batch]:
    """Yield each table, under the path of keys that leads to it."""
    if depth > _MAX_DEPTH or not isinstance(value, _NESTS):
        return
    if isinstance(value, np.ndarray):
        yield from from_arrays(name, [("", value)])
    elif isinstance(value, dict):
        yield from _in_mapping({str(key): child for key, child in value.items()}, name, depth + 1)
    elif value:
        yield from _in_list(value, name, first_row, depth + 1)


def flat_record(record: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Return a record with its inner records' fields under dotted names."""
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict) and len(value) <= 16 and prefix.count(".") < 4:
            flat |= flat_record(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def _in_list(values: Sequence[Any], name: str, first_row: int, depth: int) -> Iterator[Batch]:
    if records := [value for value in values if isinstance(value, dict)]:
        yield from _in_records(records, name, first_row, depth)
    if arrays := [("", value) for value in values if isinstance(value, np.ndarray)]:
        yield from from_arrays(name, arrays)
    if rows := [value for value in values if isinstance(value, list | tuple)]:
        if any(isinstance(cell, _NESTS) for row in rows for cell in row):
            yield from tables_in([cell for row in rows for cell in row], name, 0, depth)
        elif max(map(len, rows)) > max(len(rows), 16):
            yield from _side_by_side(name, [("", row) for row in rows])
        else:
            yield from_rows(name, rows, first_row=first_row)
    if _is_flat(values):
        yield Batch(name, [("", column_of(values))], first_row)


def _in_records(records: list[dict[Any, Any]], name: str, first_row: int, depth: int) -> Iterator[Batch]:
    flat = [flat_record(record) for record in records]
    fields = list(dict.fromkeys(field for record in flat for field in record))
    if len(fields) > _MAX_FIELDS and len(fields) > len(flat) / 2:  # the names are IDs, as in [{"img_1": "cat"}, ...]
        yield from tables_in({key: value for record in flat for key, value in record.items()}, name, 0, depth)
        return
    columns = []
    for field in fields:
        cells = [record.get(field) for record in flat]
        if nests := [cell for cell in cells if isinstance(cell, _NESTS)]:
            if max(map(_length, cells)) == 1 or not all(cell is None or _is_flat_list(cell) for cell in cells):
                cells = [cell[0] if isinstance(cell, list) and len(cell) == 1 else cell for cell in cells]
                cells = [None if isinstance(cell, _NESTS) else cell for cell in cells]
            for inner in nests if len(nests) <= 16 else [nests]:
                yield from tables_in(inner, f"{name}.{field}".lstrip("."), 0, depth)
        columns.append((field, column_of(cells)))
    yield Batch(name, columns, first_row)


def _in_mapping(mapping: dict[str, Any], name: str, depth: int) -> Iterator[Batch]:
    names, rows = mapping.get("columns"), mapping.get("data", mapping.get("rows"))
    if isinstance(names, list) and isinstance(rows, list) and rows and all(isinstance(row, list) for row in rows):
        index = mapping.get("index")
        has_index = isinstance(index, list) and len(index) == len(rows)
        labels = [("index", column_of(mapping["index"]))] if has_index else []
        yield Batch(name, [*labels, *from_rows(name, rows, names).columns])
        return
    if scalars := {key: value for key, value in mapping.items() if not isinstance(value, _NESTS)}:
        yield from_rows(name, list(scalars.items()))
        if len(scalars) <= _MAX_FIELDS:
            yield from_rows(name, [list(scalars.values())], list(scalars))
    yield from from_arrays(name, [(key, value) for key, value in mapping.items() if isinstance(value, np.ndarray)])
    lists = {key: value for key, value in mapping.items() if isinstance(value, list | tuple) and _is_flat(value)}
    if len(lists) > max(map(len, lists.values()), default=0):
        yield from_rows(name, [(key, *value) for key, value in lists.items()])
    elif lists:
        yield from _side_by_side(name, list(lists.items()))
        yield from_rows(f"{name} by group".strip(), [(cell, key) for key, value in lists.items() for cell in value])
    inner = {key: value for key, value in mapping.items() if isinstance(value, dict)}
    yield from _in_mappings(inner, name, depth)
    for key, value in mapping.items():
        if isinstance(value, list | tuple) and key not in lists:
            yield from tables_in(value, f"{name}.{key}".lstrip("."), 0, depth)


def _in_mappings(inner: dict[str, dict[Any, Any]], name: str, depth: int) -> Iterator[Batch]:
    """There are more rows than columns, as a rule."""
    first = next(iter(inner.values()), {})
    if len({key for each in inner.values() for key in each}) > 2 * max(map(len, inner.values()), default=0):
        # The inner names are values too, as in {"query 7": {"document 31": 1}}.
        long = ((outer, key, cell) for outer, each in inner.items() for key, cell in each.items())
        yield from_rows(name, [row for row in long if not isinstance(row[2], _NESTS)])
    if len(inner) > 1 and len(inner) >= min(len(first), _MAX_FIELDS):
        yield from _in_records([{"": key} | value for key, value in inner.items()], name, 0, depth)
    elif len(inner) > 1 and all(each.keys() == first.keys() and _is_flat(each.values()) for each in inner.values()):
        rows = [(key, *(column[key] for column in inner.values())) for key in first]
        yield from_rows(name, rows, ["", *inner])
    else:
        for key, value in inner.items():
            yield from tables_in(value, f"{name}.{key}".lstrip("."), 0, depth)


def _side_by_side(name: str, lists: list[tuple[str, Sequence[Any]]]) -> Iterator[Batch]:
    by_length = defaultdict(list)
    for key, values in lists:
        by_length[len(values)].append((key, column_of(values)))
    return (Batch(name, columns) for columns in by_length.values())


def _length(cell: object) -> int:
    return len(cell) if isinstance(cell, list) else 0


def _is_flat_list(cell: object) -> bool:
    return isinstance(cell, list) and _is_flat(cell)


def _is_flat(values: Any) -> bool:
    return not any(isinstance(value, _NESTS) for value in values)

"""What every reader yields: some rows of a table, as Arrow columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

BATCH_CELLS = 500_000
_WIDEST_ARRAY = 1024

Column = tuple[str, Any]
"""A name, which may be empty, and an Arrow array."""


@dataclass(frozen=True, slots=True)
class Batch:
    """Consecutive rows of one table."""

    table: str
    """Its name within the file, if the file can hold several."""
    columns: Sequence[Column]
    first_row: int = 0

    def __len__(self) -> int:
        return len(self.columns[0][1]) if self.columns else 0


def column_of(values: Iterable[object]) -> Any:
    """Return Python values as a column. Mixed ones become text."""
    values = list(values)
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError, ValueError, TypeError):
        return pa.array([None if value is None else str(value).encode(errors="replace").decode() for value in values])


def from_rows(table: str, rows: Sequence[Sequence[object]], names: Sequence[object] = (), first_row: int = 0) -> Batch:
    """Return rows as a batch. Short ones are padded."""
    columns = [
        (str(names[at]) if at < len(names) else "", column_of(row[at] if at < len(row) else None for row in rows))
        for at in range(max(map(len, rows), default=0))
    ]
    return Batch(table, columns, first_row)


def from_array(name: str, array: NDArray[Any]) -> Iterator[Column]:
    """Yield an array's columns. Its first axis is the rows."""
    if array.dtype.names:
        for field in array.dtype.names:
            yield from from_array(field, array[field])
    elif array.ndim > 1:
        flat = array.reshape(len(array), -1)
        if flat.dtype.kind in "biuf" and flat.shape[1] > 1 and ((flat != 0).sum(axis=1) == 1).all():
            yield name, pa.array(flat.argmax(axis=1))  # one-hot labels
        for at in range(flat.shape[1]):
            yield from from_array(f"{name}[{at}]", flat[:, at])
    elif array.dtype.kind in "biuf":
        kind = np.float64 if array.dtype.kind == "f" else array.dtype.newbyteorder("=")
        yield name, pa.array(array.astype(kind))
    elif array.dtype.kind == "M":
        yield name, pa.array(array.astype("M8[us]"))
    else:
        yield name, column_of(array.tolist())


def from_arrays(table: str, arrays: Iterable[tuple[str, Any]]) -> Iterator[Batch]:
    """Yield arrays of one length as one table. They need only a `shape` and slices, so they may be on disk."""
    by_length: dict[int, list[tuple[str, Any]]] = {}
    for name, array in arrays:
        if np.prod(array.shape[1:]) > _WIDEST_ARRAY:
            yield from _flattened(f"{table} {name}".strip(), name, array)
        elif array.shape and all(array.shape):
            by_length.setdefault(array.shape[0], []).append((name, array))
    for length, group in by_length.items():
        step = max(BATCH_CELLS // sum(int(np.prod(array.shape[1:])) for _, array in group), 1)
        for start in range(0, length, step):
            parts = (from_array(name, np.asarray(array[start : start + step])) for name, array in group)
            yield Batch(table, [column for part in parts for column in part], start)


def _flattened(table: str, name: str, array: Any) -> Iterator[Batch]:
    """Yield a large grid or a stack of images as one long column."""
    width = int(np.prod(array.shape[1:]))
    step = max(BATCH_CELLS // width, 1)
    for start in range(0, array.shape[0], step):
        cells = np.asarray(array[start : start + step]).reshape(-1)
        for at in range(0, len(cells), BATCH_CELLS):
            yield Batch(table, list(from_array(name, cells[at : at + BATCH_CELLS])), start * width + at)


def from_arrow(table: str, batches: Iterable[Any]) -> Iterator[Batch]:
    """Yield Arrow's record batches in bounded pieces, with each field of a struct as a column."""
    first_row = 0
    for batch in batches:
        step = batch.num_rows // max(round(batch.num_rows * batch.num_columns / BATCH_CELLS), 1) + 1
        for start in range(0, batch.num_rows, step):
            part = batch.slice(start, step)
            named = zip(part.schema.names, part.columns, strict=True)
            yield Batch(table, [column for name, array in named for column in _fields(name, array)], first_row)
            first_row += part.num_rows


def _fields(name: str, array: Any) -> Iterator[Column]:
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from _fields(f"{name}.{field.name}", child)
    else:
        yield name, array

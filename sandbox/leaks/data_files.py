"""The text in data files: what their cells spell, and what the names in a folder or an archive say as a table."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sandbox.leaks.catalogue import PROSE_LETTERS
from sandbox.tables.batches import Batch, Column, from_rows
from sandbox.tables.printed import untagged_cells

_NAME_PARTS = re.compile(r"(?=([^._-]*)[._-]?(.*))(.*?)[._-]?([^._-]*)", re.DOTALL)
_CELLS_OF_A_FILE = 32
"""Of an annotation in XML. Other small files may be the task's own input, which can hold its answer among others."""


def cell_values(batch: Batch, *, prose_only: bool, with_numbers: bool) -> Iterator[Any]:
    """Yield each column's distinct texts, as bytes."""
    for _, array in batch.columns:
        for leaf in _leaves(array):
            with suppress(pa.ArrowException):
                if pa.types.is_primitive(leaf.type):
                    if with_numbers:
                        yield pc.unique(leaf).cast(pa.string()).cast(pa.large_binary()).drop_null()
                    continue
                cells = pc.unique(leaf.cast(pa.large_binary())).drop_null()
                yield cells.filter(pc.greater_equal(pc.binary_length(cells), PROSE_LETTERS)) if prose_only else cells


def has_prose(column: Column) -> bool:
    """Say whether a column has a long text."""
    return any(map(len, cell_values(Batch("", [column]), prose_only=True, with_numbers=False)))


def joined(cells: Any) -> bytes:
    """Return cells as lines."""
    together = pa.LargeListArray.from_arrays([0, len(cells)], cells)
    return bytes(pc.binary_join(together, pa.scalar(b"\n", pa.large_binary()))[0].as_py())


def not_text(cells: Any) -> list[bytes]:
    """Return the cells that may be files of their own."""
    return list(cells.filter(pc.match_substring(cells, b"\0")).to_pylist())


def _leaves(array: Any) -> Iterator[Any]:
    if pa.types.is_dictionary(array.type):
        yield from _leaves(array.dictionary)
    elif pa.types.is_struct(array.type):
        yield from (leaf for child in array.flatten() for leaf in _leaves(child))
    elif pa.types.is_map(array.type):
        yield from _leaves(array.values)
    elif pa.types.is_nested(array.type):
        yield from _leaves(array.flatten())
    else:
        yield array


def listing_table(files: Sequence[tuple[str, str]]) -> Batch:
    """Return a row for each path and tiny content, since `cat/7.jpg`, `7_cat.jpg` and `7.txt` may each label item 7."""
    rows = []
    for path, content in files:
        path = path.encode(errors="replace").decode()
        *_, outer, folder, name = ["", "", *path.split("/")]
        stem = name.rpartition(".")[0] or name
        parts = _NAME_PARTS.fullmatch(stem)
        cells = untagged_cells(content.encode())[:_CELLS_OF_A_FILE] if content.startswith("<") else ()
        rows.append((stem, folder, content.strip(), outer, *(parts.groups() if parts else ()), name, *cells))
    return from_rows("", rows)

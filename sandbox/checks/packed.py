"""NumPy's arrays and Parquet's tables as nested lists and records, so that they can be changed as JSON is."""

import io
import json
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import lru_cache
from typing import Any

_NPY, _PARQUET = b"\x93NUMPY", b"PAR1"
_MOST_CELLS = 100_000


def unpacked(data: bytes) -> list[Any] | None:
    """Return a file's rows, which must not be changed. None unless it is small, and has only what JSON can hold."""
    return _rows(data) if data.startswith((_NPY, _PARQUET)) else None


@lru_cache(maxsize=8)
def _rows(data: bytes) -> list[Any] | None:
    import numpy as np
    import pyarrow as pa
    from pyarrow import parquet

    with suppress(Exception):  # a damaged file can break a reader in any way
        if data.startswith(_NPY):
            array = np.load(io.BytesIO(data))
            rows = array.tolist() if array.ndim and array.dtype.kind in "biufU" and array.size <= _MOST_CELLS else None
        else:
            file = parquet.ParquetFile(pa.BufferReader(data))
            is_small = file.metadata.num_rows * file.metadata.num_columns <= _MOST_CELLS
            rows = file.read().to_pylist() if is_small else None
        return None if rows is None else list(json.loads(json.dumps(rows, default=_spelled)))
    return None


def _spelled(cell: object) -> str:
    if not isinstance(cell, date | Decimal):
        raise TypeError("it could not be read back from a text")
    return str(cell)


def packed(rows: list[Any], like: bytes) -> bytes:
    """Write rows in a file's format, with its types if they fit. Rows that the format cannot hold give no bytes."""
    import numpy as np
    import pyarrow as pa
    from pyarrow import parquet

    file = io.BytesIO()
    with suppress(ValueError, OverflowError, pa.ArrowException), np.errstate(all="ignore"):
        if like.startswith(_NPY):
            array, kind = np.array(rows), np.load(io.BytesIO(like)).dtype
            fits = array.dtype.kind in "biuf" and (kind.kind == "f" or np.array_equal(array.astype(kind), array))
            if (array.dtype.kind == "U") == (kind.kind == "U"):
                np.save(file, array.astype(kind) if fits else array, allow_pickle=False)
        else:
            table = pa.Table.from_pylist(rows)
            with suppress(ValueError, pa.ArrowException):
                table = table.cast(parquet.read_schema(pa.BufferReader(like)))
            parquet.write_table(table, file)
    return file.getvalue()

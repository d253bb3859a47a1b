"""Tables in binary formats, each read by its own library. A reader raises whatever its library does."""

import io
import itertools
import math
import shutil
import sqlite3
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sandbox.parsing import quiet_parser
from sandbox.tables.batches import BATCH_CELLS, Batch, from_arrays, from_arrow, from_rows
from sandbox.tables.pickles import pickled_tables
from sandbox.tables.text import with_header
from sandbox.tables.values import tables_in

MAX_LOADED_BYTES = 64 << 20
"""Of what cannot be read in pieces: a pickle, a sheet's XML, or an array of objects or in Fortran's order."""
_BATCH_BYTES = 8 << 20


def binary_tables(name: str, file: IO[bytes]) -> Iterator[Batch]:
    """Yield the tables of a seekable file, in the format that `binary_format` named."""
    return filter(len, _READERS[name](file))


@contextmanager
def open_database(file: IO[bytes]) -> Iterator[tuple[sqlite3.Connection, list[str]]]:
    """Give a connection to a copy of a database, and a query for each of its tables."""
    # SQLite wants a name. A copy also keeps it from writing a journal beside the user's file.
    with tempfile.NamedTemporaryFile() as copy:
        shutil.copyfileobj(file, copy)
        copy.flush()
        with closing(sqlite3.connect(f"file:{copy.name}?immutable=1", uri=True)) as database:
            database.execute("PRAGMA trusted_schema = OFF")
            # Views and virtual tables have no page of their own, and reading one would run its author's SQL.
            tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")
            yield database, [table for (table,) in tables]


def _sqlite(file: IO[bytes]) -> Iterator[Batch]:
    with open_database(file) as (database, tables):
        database.text_factory = lambda data: data.decode(errors="replace")
        for table in tables:
            quoted = table.replace('"', '""')
            cursor = database.execute(f'SELECT * FROM "{quoted}"')  # noqa: S608 - a name cannot be a parameter
            names, rows, size_bytes, first_row = [each[0] for each in cursor.description], [], 0, 0
            for row in cursor:
                rows.append(row)
                size_bytes += sum(50 + (len(cell) if isinstance(cell, str | bytes) else 0) for cell in row)
                if size_bytes > _BATCH_BYTES:
                    yield from_rows(table, rows, names, first_row)
                    rows, size_bytes, first_row = [], 0, first_row + len(rows)
            yield from_rows(table, rows, names, first_row)


def _parquet(file: IO[bytes]) -> Iterator[Batch]:
    import pyarrow.parquet as pq

    metadata = pq.read_metadata(file)
    first = map(metadata.row_group(0).column, range(metadata.num_columns)) if metadata.num_row_groups else ()
    # Text that repeats is far quicker to work on as the dictionary that it is stored as.
    repeating = [each.path_in_schema for each in first if each.total_uncompressed_size < 4 * each.num_values]
    source = pq.ParquetFile(file, metadata=metadata, read_dictionary=repeating, buffer_size=1 << 18, pre_buffer=False)
    groups = map(source.metadata.row_group, range(source.num_row_groups))
    row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=1)
    rows = min(BATCH_CELLS // max(source.metadata.num_columns, 1), _BATCH_BYTES // max(row_bytes, 1))
    yield from from_arrow("", source.iter_batches(max(rows, 1), use_threads=False))
    yield _metadata(source.schema_arrow)


def _arrow(file: IO[bytes]) -> Iterator[Batch]:
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    options = pa.ipc.IpcReadOptions(use_threads=False)
    source = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file, options=options)

    def checked() -> Iterator[Any]:
        for batch in source if is_stream else map(source.get_batch, range(source.num_record_batches)):
            batch.validate(full=True)  # or damaged offsets would crash the process
            yield batch

    yield from from_arrow("", checked())
    yield _metadata(source.schema)


def _metadata(schema: Any) -> Batch:
    notes = (note for part in (schema, *schema) for pair in (part.metadata or {}).items() for note in pair)
    return from_rows("metadata", [[b"\n".join(notes)]])


def _hdf5(file: IO[bytes]) -> Iterator[Batch]:
    import h5py

    with h5py.File(file, "r") as root:
        nodes = [root]
        root.visititems(lambda _, node: nodes.append(node))  # follows no link to another file
        datasets = [node for node in nodes if isinstance(node, h5py.Dataset) and node.shape is not None]
        stored = [node for node in datasets if not node.external and not node.is_virtual and node.id.get_storage_size()]
        stored = [node for node in stored if not h5py.check_ref_dtype(node.dtype)]
        yield from _variables([(node.name.lstrip("/"), node) for node in stored if node.shape])
        notes = [node[()] for node in stored if not node.shape]
        attributes = [(key, node.attrs[key]) for node in nodes for key in node.attrs if not key.endswith("_LIST")]
        yield from _variables([(key, value) for key, value in attributes if np.ndim(value) and len(value) > 2])
        notes += (value for _, value in attributes)
        yield from_rows("metadata", [[note if isinstance(note, bytes) else str(note).encode()] for note in notes])


def _netcdf(file: IO[bytes]) -> Iterator[Batch]:
    from scipy.io import netcdf_file

    with netcdf_file(_loaded(file), mmap=False) as source:
        yield from _variables([(name, variable.data) for name, variable in source.variables.items()])


def _variables(arrays: list[tuple[str, Any]]) -> Iterator[Batch]:
    """NetCDF keeps a column of text as a grid of characters."""
    return from_arrays("", [(name, _joined(array)) for name, array in arrays])


def _joined(array: Any) -> Any:
    if array.dtype == "S1" and len(array.shape) == 2 and 0 < array.size <= MAX_LOADED_BYTES:
        return np.ascontiguousarray(array).view(f"S{array.shape[1]}")[:, 0]
    return array


class _StoredArray:
    """An npy file's array. `numpy.load` would hold all of it, and would run the pickle in one of objects."""

    def __init__(self, file: IO[bytes]) -> None:
        is_first = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
        self.shape, self.is_fortran, self.dtype = read_header(file)
        self.file = file

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        """Return the next rows: they must be asked for in order."""
        shape = (min(rows.stop, self.shape[0]) - rows.start, *self.shape[1:])
        return np.frombuffer(self.file.read(math.prod(shape) * self.dtype.itemsize), self.dtype).reshape(shape)


def _arrays(files: dict[str, IO[bytes]]) -> Iterator[Batch]:
    arrays: list[tuple[str, Any]] = []
    for name, file in files.items():
        with quiet_parser():
            array = _StoredArray(file)
        if array.dtype.hasobject:
            for batch in pickled_tables(_loaded(file)):
                if len(batch.columns) == 1 and (len(batch),) == array.shape:
                    arrays.append((name, batch.columns[0][1].to_numpy(zero_copy_only=False)))
                else:
                    yield batch
        elif array.is_fortran or not array.shape:
            whole = np.frombuffer(_loaded(file).getvalue(), array.dtype)
            arrays.append((name, whole.reshape(array.shape or 1, order="F")))
        else:
            arrays.append((name, array))
    yield from from_arrays("", arrays)
    for name, array in arrays:
        if isinstance(array, np.ndarray) and array.dtype.hasobject:
            yield from tables_in([cell for cell in array.flat if isinstance(cell, dict)], name)


def _npy(file: IO[bytes]) -> Iterator[Batch]:
    """A whole header that is wrong, with nothing after it, belongs to no array. NumPy's own tests have one."""
    header_end = 10 + int.from_bytes(file.read(10)[8:], "little")
    if file.seek(0, io.SEEK_END) == header_end:
        file.seek(0)
        try:
            with quiet_parser():
                _StoredArray(file)
        except ValueError:
            return
    file.seek(0)
    yield from _arrays({"": file})


def _zip(file: IO[bytes]) -> Iterator[Batch]:
    with zipfile.ZipFile(file) as archive, ExitStack() as stack:
        members = archive.infolist()
        if members[0].filename.endswith(".npy"):
            yield from _arrays({each.filename[:-4]: stack.enter_context(archive.open(each)) for each in members})
            return
    if max(member.file_size for member in members) > MAX_LOADED_BYTES:
        raise ValueError(f"a sheet is over {MAX_LOADED_BYTES >> 20} MiB")
    yield from _workbook(file)


def _workbook(file: IO[bytes]) -> Iterator[Batch]:
    import openpyxl

    with closing(openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()
            rows = (row for row in sheet.iter_rows(values_only=True) if any(cell is not None for cell in row))
            names, batch = with_header(list(itertools.islice(rows, 5000)))
            first_row = 0
            while batch:
                yield from_rows(sheet.title, batch, names, first_row)
                first_row, batch = first_row + len(batch), list(itertools.islice(rows, 5000))


def _loaded(file: IO[bytes]) -> io.BytesIO:
    if len(data := file.read(MAX_LOADED_BYTES + 1)) > MAX_LOADED_BYTES:
        raise ValueError(f"it is over {MAX_LOADED_BYTES >> 20} MiB")
    return io.BytesIO(data)


_READERS: dict[str, Callable[[IO[bytes]], Iterator[Batch]]] = {
    "Parquet": _parquet,
    "Arrow": _arrow,
    "HDF5": _hdf5,
    "NetCDF": _netcdf,
    "NumPy": _npy,
    "SQLite": _sqlite,
    "pickle": lambda file: pickled_tables(_loaded(file)),
    "zip": _zip,
}

"""The data in a pickle. No class or function that it names is imported or called: each becomes an inert `_Object`."""

import math
import pickle
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sandbox.tables.batches import Batch
from sandbox.tables.values import tables_in

_MAX_VALUES = 5_000_000


class _Object:
    """Records what the real object would have been made from."""

    name: ClassVar[str]
    file: ClassVar[IO[bytes]]
    arguments: tuple[Any, ...]
    items: dict[Any, Any]
    state: Any = None

    def __new__(cls, *arguments: Any, **_: Any) -> "_Object":
        self = super().__new__(cls)
        self.arguments, self.items = arguments, {}
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, value: Any) -> None:
        self.items[len(self.items)] = value

    def __setstate__(self, state: Any) -> None:
        self.state = self._following_array(state) if self.name == "NumpyArrayWrapper" else state

    def _following_array(self, state: dict[str, Any]) -> Any:
        """Read the array that joblib writes straight after its description."""
        dtype = _dtype(state["dtype"])
        if dtype.hasobject:
            return _Unpickler(self.file).load()
        if state.get("numpy_array_alignment_bytes"):
            self.file.read(self.file.read(1)[0])
        data = self.file.read(math.prod(state["shape"]) * dtype.itemsize)
        return np.frombuffer(data, dtype).reshape(state["shape"], order=state["order"])


class _Unpickler(pickle._Unpickler):
    """The one written in Python, since the other allocates whatever a damaged file asks for."""

    dispatch = pickle._Unpickler.dispatch | {pickle.BYTEARRAY8[0]: pickle._Unpickler.dispatch[pickle.BINBYTES8[0]]}

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin-1")
        self._file = file

    def find_class(self, module: str, name: str) -> type[_Object]:
        return type("Object", (_Object,), {"name": name, "file": self._file})

    def persistent_load(self, pid: Any) -> None:
        return None


def pickled_tables(file: IO[bytes]) -> Iterator[Batch]:
    """Yield the tables in a pickle's lists, mappings, arrays and data frames."""
    return tables_in(_Plain().of(_Unpickler(file).load()))


class _Plain:
    """Turns `_Object`s into the lists, mappings and arrays that they hold."""

    def __init__(self) -> None:
        self._open: set[int] = set()
        self._left = _MAX_VALUES

    def of(self, value: Any) -> Any:
        self._left -= 1
        if self._left < 0:
            raise ValueError(f"it has more than {_MAX_VALUES:,} values")
        if not isinstance(value, _Object | dict | list | tuple | set | frozenset):
            return None if isinstance(value, type) else value
        if id(value) in self._open:
            return None
        self._open.add(id(value))
        try:
            if isinstance(value, dict):
                return {str(self.of(key)): self.of(child) for key, child in value.items()}
            return self._object(value) if isinstance(value, _Object) else [self.of(child) for child in value]
        finally:
            self._open.remove(id(value))

    def _object(self, made: _Object) -> Any:
        with suppress(TypeError, LookupError, AttributeError):  # another class of the same name
            if (known := self._known(made)) is not None:
                return known
        parts = [self.of(part) for part in (made.items, made.state, made.arguments)]
        parts = [part for part in parts if not isinstance(part, dict | list | None) or part]
        return parts[0] if len(parts) == 1 else parts

    def _known(self, made: _Object) -> Any:
        match made.name, made.arguments, made.state:
            case "_reconstruct", _, (_, shape, dtype, is_fortran, data):
                return self._array(data, dtype, shape, "F" if is_fortran else "C")
            case "_frombuffer", (data, dtype, shape, order, *_), _:
                return self._array(data, dtype, shape, order)
            case "scalar", (dtype, data), _:
                return self._array(data, dtype, (1,), "C")[0].item()
            case "encode", (str(text), "latin1"), _:
                return text.encode("latin-1")
            case "bytearray", (data,), _:
                return self.of(data)
            case "_restore_array", ((kind, length, nulls, offset, buffers, *_),), _:
                held = [buffer and pa.py_buffer(self.of(buffer.arguments[0])) for buffer in buffers]
                array = pa.Array.from_buffers(pa.type_for_alias(kind.arguments[0]), length, held, nulls, offset)
                array.validate(full=True)
                return array.to_numpy(zero_copy_only=False)
            case "BlockManager", (blocks, (names, index)), _:
                return self._frame(blocks, names, index)
            case _, _, {"_mgr": manager}:
                return self.of(manager)
            case _, _, ([index], [values], [_], {"0.14.1": _}):  # the inside of a Series
                return {"index": next(_arrays(self.of(index)), None), "": self._block(values)}
        return None

    def _array(self, data: Any, dtype: _Object, shape: Any, order: Any) -> NDArray[Any]:
        data = self.of(data)
        if isinstance(data, list):
            return np.fromiter(data, object, len(data)).reshape(shape)
        raw = data.encode("latin-1") if isinstance(data, str) else data
        return np.frombuffer(raw, _dtype(dtype)).reshape(shape, order=order)

    def _block(self, values: Any) -> NDArray[Any]:
        *categories, block = _arrays(self.of(values))
        if categories and block.dtype.kind == "i":
            return categories[0].take(block)
        is_mask = categories and block.dtype.kind == "b"  # of the missing cells
        return np.where(block, np.array(None), categories[0]) if is_mask else block

    def _frame(self, blocks: Any, names: _Object, index: _Object) -> dict[str, Any]:
        """A pandas frame keeps its columns in blocks, each with the places that they take."""
        labels = next(_arrays(self.of(names)), ())
        columns: dict[int, Any] = {}
        for values, places, *_ in (block.arguments for block in blocks):
            places = range(*places.arguments) if getattr(places, "name", "") == "slice" else self.of(places)
            columns |= dict(zip(places, np.atleast_2d(self._block(values)), strict=False))
        frame = {str(labels[at] if at < len(labels) else at): columns[at] for at in sorted(columns)}
        return dict(zip(["index"], _arrays(self.of(index)), strict=False)) | frame


def _arrays(value: Any) -> Iterator[NDArray[Any]]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _arrays(child)


def _dtype(made: _Object) -> np.dtype[Any]:
    code, (_, order, _, names, fields, *rest) = made.arguments[0], made.state
    if names:
        return np.dtype([(name, _dtype(fields[name][0])) for name in names])
    if code == "M8":
        unit = rest[-1][1][0]
        code = f"M8[{unit.arguments[0] if isinstance(unit, _Object) else unit.decode()}]"
    return np.dtype(f"{order}{code}")

"""Record files, shown without the records that a fold holds out."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from sandbox.errors import PolicyError
from sandbox.policy.ids import loose_id, record_id
from sandbox.policy.record_formats import Row, Table, read_table
from sandbox.policy.suggestions import suggest
from sandbox.policy.templates import field_value

__all__ = ["RecordFile", "as_record", "id_of", "read_records", "record_id"]


def read_records(path: str | os.PathLike[str], key: str = "id") -> list[dict[str, Any]]:
    """Return the records of a JSON, JSON Lines, CSV or YAML file. `key` is the field for IDs that stand alone."""
    return [as_record(row, key) for row in read_table(Path(path)).rows]


def as_record(row: Row, key: str) -> dict[str, Any]:
    """Return a row as a mapping: a plain ID, or the name that it has in a mapping, becomes the field `key`."""
    if row.name is None:
        return row.value if isinstance(row.value, dict) else {key: row.value}
    return {key: row.name} | (row.value if isinstance(row.value, dict) else {"value": row.value})


def id_of(row: Row, key: str) -> str:
    """Return a row's ID. One with none is an error, since nobody can tell whether it is held out."""
    record = as_record(row, key)
    value = field_value(record, key)
    if loose_id(value):
        return record_id(value)
    if key not in record and value is None:
        raise PolicyError(f"{row.where} has no field {key} to identify it", suggest(key, map(str, record), "fields"))
    raise PolicyError(f"{row.where} has no ID: its {key} is {value!r:.80}", "give each record a text or a number there")


class RecordFile:
    """A file parsed once, to be filtered for any number of folds. IDs match however they are spelled."""

    def __init__(self, table: Table, key: str) -> None:
        self._table = table
        self._key = key
        self.ids = tuple(id_of(row, key) for row in table.rows)
        """Of each record, in order, as the file spells them."""
        self._pieces = [_encode(table.render(row)) for row in table.rows]
        self._positions: dict[str, list[int]] = {}
        for position, (row, identifier) in enumerate(zip(table.rows, self.ids, strict=True)):
            _refuse_nested_records(row, key)
            for spelling in {loose_id(identifier), loose_id(row.name)} - {""}:
                self._positions.setdefault(spelling, []).append(position)

    @classmethod
    def load(cls, path: str | os.PathLike[str], key: str) -> Self:
        """Parse a file whose records have their IDs in the field `key`, or raise PolicyError."""
        return cls(read_table(Path(path)), key)

    def __contains__(self, identifier: object) -> bool:
        return loose_id(identifier) in self._positions

    def without(self, ids: Iterable[str], stub: bool = False) -> bytes:
        """Return the file less every record with one of these IDs. With `stub`, each leaves only its key behind."""
        pieces = self._pieces.copy()
        for position in reversed(self._find(ids)):
            pieces[position : position + 1] = [self._stub(self._table.rows[position])] if stub else []
        table = self._table
        if not pieces:
            return _encode(table.empty)
        return _encode(table.opening) + _encode(table.separator).join(pieces) + _encode(table.closing)

    def text_of(self, identifier: str) -> str:
        """Return the text of every record with this ID, in the file's format, or "" if there is none."""
        return self._table.separator.join(self._pieces[position].decode() for position in self._find([identifier]))

    def _find(self, ids: Iterable[str]) -> list[int]:
        return sorted({position for identifier in ids for position in self._positions.get(loose_id(identifier), ())})

    def _stub(self, row: Row) -> bytes:
        if isinstance(row.value, dict):
            value = _only(row.value, self._key)
        else:
            value = row.value if row.name is None else None
        return _encode(self._table.render(Row(value, row.where, row.name)))


def _only(record: dict[str, Any], key: str) -> dict[str, Any]:
    """Return a record with nothing but its key, which may be a nested field."""
    outer, _, rest = key.partition(".")
    if key not in record and isinstance(record.get(outer), dict):
        return {outer: _only(record[outer], rest)}
    return {name: value for name, value in record.items() if name == key}


def _refuse_nested_records(row: Row, key: str) -> None:
    """In `{"records": [...]}` the one name is no ID, and taking it for one would keep all that it holds."""
    if row.name is None or (isinstance(row.value, dict) and key in row.value):
        return
    children = row.value.values() if isinstance(row.value, dict) else row.value if isinstance(row.value, list) else ()
    if any(isinstance(child, dict) and key in child for child in children):
        hint = "the records must be at the top level: a list, or a mapping of IDs to records"
        raise PolicyError(f"{row.where} holds records of its own, which would not be filtered", hint)


def _encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")  # JSON may hold half a surrogate pair, and this is its escape

"""Frozen dataclasses to JSON and back, keeping file names that are not UTF-8."""

import json
from typing import TypeVar

import msgspec

T = TypeVar("T")


def to_json(value: object, *, indent: int | None = 1) -> str:
    """Return ASCII-only JSON."""
    return json.dumps(msgspec.to_builtins(value), indent=indent)


def from_json(text: str | bytes, kind: type[T]) -> T:
    """Parse and check JSON, or raise ValueError."""
    try:
        return msgspec.convert(json.loads(text), kind)
    except (msgspec.ValidationError, RecursionError) as error:
        raise ValueError(str(error)) from error

"""Where each value of a policy was written."""

from collections.abc import Mapping
from dataclasses import dataclass

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Place:
    """A file, a line, and the keys that lead to a value there, which `extends` may since have renumbered."""

    file: str | None
    line: int | None
    keys: KeyPath


def describe(places: Mapping[KeyPath, Place], keys: KeyPath) -> str:
    """Return `sandbox.yaml:14: answers[0]`, with the line of the nearest value that was really written."""
    known = next((keys[:length] for length in range(len(keys), -1, -1) if keys[:length] in places), ())
    place = places.get(known, Place(None, None, ()))
    steps = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in place.keys + keys[len(known) :])
    name = "".join(steps).removeprefix(".") or "the policy"
    if place.file is None:
        return name
    return f"{place.file}:{place.line}: {name}" if place.line else f"{place.file}: {name}"

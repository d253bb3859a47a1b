"""One policy file's contents, and how `extends` lays one over another."""

from dataclasses import dataclass, field
from typing import Any

from sandbox.policy.places import KeyPath, Place

# A second value at these keys takes the place of the first: the sum of two would mean nothing.
_REPLACED = {
    ("folds", "items"),
    ("folds", "targets"),
    ("folds", "pool"),
    ("image",),
    ("agent", "command"),
    ("agent", "continue_command"),
    ("agent", "model_args"),
    ("turns",),
    ("score", "command"),
    ("score", "run", "command"),
    ("score", "table", "key"),
    ("skip",),
    ("check", "reference"),
    ("check", "partial"),
    ("check", "splits"),
}
_SCORERS = {"command", "table"}
OVERLAYS = ("conditions", "stages")
"""Each entry under these keys has the keys of a policy."""


def own_keys(keys: KeyPath) -> KeyPath:
    """Return `agent.model` for `conditions.oracle.agent.model`."""
    return own_keys(keys[2:]) if len(keys) > 1 and keys[0] in OVERLAYS else keys


@dataclass
class Layer:
    """Policy data that is not yet validated, and where each value in it was written."""

    data: dict[str, Any] = field(default_factory=dict)
    places: dict[KeyPath, Place] = field(default_factory=dict)

    def add(self, other: "Layer") -> None:
        """Lay another over this one: mappings merge by key, lists add up, and any other value is replaced."""
        self.data = self._merge(self.data, other.data, (), other)

    def part(self, *keys: str) -> "Layer":
        """Return the mapping at some keys as a layer of its own."""
        data = self.data
        for key in keys:
            data = data[key]
        places = {own[len(keys) :]: place for own, place in self.places.items() if own[: len(keys)] == keys}
        return Layer(dict(data), places)

    def put(self, section: str, name: str, part: "Layer") -> None:
        """Set one entry of a section, such as a condition."""
        self.data[section] = self.data[section] | {name: part.data}
        self.places = {keys: place for keys, place in self.places.items() if keys[:2] != (section, name)}
        self.places |= {(section, name, *keys): place for keys, place in part.places.items()}

    def _merge(self, base: Any, value: Any, keys: KeyPath, other: "Layer") -> Any:
        own = own_keys(keys)
        if value is None and own[:-1] == ("secrets",) and base:
            return base  # naming a preset's secret again must not strip it of its gateway
        if own == ("score",) and isinstance(base, dict) and isinstance(value, dict) and _SCORERS & value.keys():
            base = {key: item for key, item in base.items() if key in value or key not in _SCORERS}
        combines = own not in _REPLACED and own[:-1] != ("files",)
        if combines and isinstance(base, dict) and isinstance(value, dict):
            if keys in other.places:
                self.places[keys] = other.places[keys]
            return base | {key: self._merge(base.get(key), item, (*keys, key), other) for key, item in value.items()}
        if combines and isinstance(base, list | tuple) and isinstance(value, list | tuple):
            merged = list(base)
            for index, element in enumerate(value):
                if element not in base:
                    self._take_places(element, (*keys, index), (*keys, len(merged)), other)
                    merged.append(element)
            return merged
        if base is not None:
            self.places = {known: place for known, place in self.places.items() if known[: len(keys)] != keys}
        self._take_places(value, keys, keys, other)
        return value

    def _take_places(self, value: Any, theirs: KeyPath, ours: KeyPath, other: "Layer") -> None:
        if theirs not in other.places:
            return
        self.places[ours] = other.places[theirs]
        if isinstance(value, dict | list | tuple):
            for key, element in value.items() if isinstance(value, dict) else enumerate(value):
                self._take_places(element, (*theirs, key), (*ours, key), other)

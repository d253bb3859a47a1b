"""Plain data as YAML, with each word quoted or not as it was when read."""

import io
import json
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events

from sandbox.policy.yaml_reader import Unquoted


def write_yaml(data: Any) -> str:
    """Return one document in block style, with no anchors."""
    yaml = YAML(typ="safe", pure=True)
    yaml.width = 1 << 30
    stream = io.StringIO()
    opening = [events.StreamStartEvent(), events.DocumentStartEvent()]
    yaml.emit([*opening, *_events(data), events.DocumentEndEvent(), events.StreamEndEvent()], stream)
    return stream.getvalue().removesuffix("\n...\n").removesuffix("\n") + "\n"


def _events(value: Any) -> Iterator[events.Event]:
    if isinstance(value, dict):
        yield events.MappingStartEvent(None, None, True)
        for key, element in value.items():
            yield from _events(key)
            yield from _events(element)
        yield events.MappingEndEvent()
    elif isinstance(value, list):
        yield events.SequenceStartEvent(None, None, True)
        for element in value:
            yield from _events(element)
        yield events.SequenceEndEvent()
    else:
        is_quoted = isinstance(value, str) and not isinstance(value, Unquoted)
        text = value if isinstance(value, str) else json.dumps(value)
        yield events.ScalarEvent(None, None, (True, True, True), text, style='"' if is_quoted else None)

"""Pydantic's validation errors, put in the policy's own words."""

import typing
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from sandbox.errors import PolicyError
from sandbox.policy.models import Policy
from sandbox.policy.places import KeyPath, Place, describe
from sandbox.policy.suggestions import suggest

_MOST_SHOWN = 5
_EXPECTED = {
    "string": "text",
    "path": "a path",
    "tuple": "a list",
    "dict": "a mapping",
    "model": "a mapping",
    "bool": "true or false",
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "greater": "more than zero",
}


def policy_error(error: ValidationError, places: Mapping[KeyPath, Place]) -> PolicyError:
    """Return one error that gives each problem its file, line, cause and hint."""
    problems = error.errors()
    # A misspelt key also leaves the right one missing, and a bad element leaves its list short: say each once.
    causes = [problem["loc"][:-1] for problem in problems if problem["type"] == "extra_forbidden"]
    parents = [problem["loc"][:-1] for problem in problems]
    problems = [
        problem
        for problem in problems[: 10 * _MOST_SHOWN]
        if not (problem["type"] == "missing" and problem["loc"][:-1] in causes)
        and not (problem["type"] == "too_short" and problem["loc"] in parents)
    ]
    *earlier, last = (_explain(problem, places) for problem in problems[:_MOST_SHOWN] or error.errors()[:1])
    return PolicyError("\n".join([*map(str, earlier), last.message]), last.hint)


def _explain(problem: ErrorDetails, places: Mapping[KeyPath, Place]) -> PolicyError:
    keys = tuple(key for key in problem["loc"] if key != "[key]")
    where, kind, value = describe(places, keys), problem["type"], problem["input"]
    if kind == "extra_forbidden":
        return PolicyError(f"{where} is an unknown key", _key_hint(keys))
    if kind == "missing":
        return PolicyError(f"{describe(places, keys[:-1])} lacks the key {keys[-1]}", f"add `{keys[-1]}: ...` to it")
    if kind == "value_error":
        return PolicyError(f"{where}: {problem['ctx']['error']}")
    if keys == ("version",):
        return PolicyError(f"{where} is {value!r}, but this release reads only version 1", "write `version: 1`")
    if kind.endswith("too_short"):
        return PolicyError(f"{where} is empty", "give it a value, or leave it out")
    expected = _EXPECTED.get(kind.partition("_")[0])
    if expected is None or kind in ("string_pattern_mismatch", "string_unicode"):
        return PolicyError(f"{where} cannot be {_describe_value(value)}")
    return PolicyError(f"{where} must be {expected}, not {_describe_value(value)}", _value_hint(keys, expected, value))


def _describe_value(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "empty" if value is None else f"{value!r:.80}"


def _value_hint(keys: KeyPath, expected: str, value: Any) -> str | None:
    if expected == "text" and isinstance(value, dict):
        return 'put quotes round a text that starts with a brace or has a colon, as in "{target.id}"'
    if expected == "a list" and isinstance(value, str | int | float):
        return f"write it in brackets: [{value!s:.80}]"
    if expected == "a list" and isinstance(value, dict):
        return "start each entry with `- `"
    if expected == "a mapping" and (known := _keys_at(keys)):
        return f"its keys are {', '.join(known)}"
    return None


def _key_hint(keys: KeyPath) -> str:
    key, known = str(keys[-1]), _keys_at(keys[:-1])
    if key.startswith(("target.", "held.")):
        return f'put quotes round a text that starts with a brace: "{{{key}}}"'
    homes = [f"under {section}" for section in _keys_at(()) if key in _keys_at((section,))]
    if key in _keys_at(()):
        homes = ["at the top level"]
    hint = suggest(key, known, "keys here")
    return f"{key} belongs {' or '.join(homes)}" if homes and not hint.endswith("?") else hint


def _keys_at(keys: KeyPath) -> list[str]:
    """Return the keys of the model that these keys lead to."""
    model: type[BaseModel] | None = Policy
    steps = iter(keys)
    for key in steps:
        if model and isinstance(key, str):
            annotation = model.model_fields[key].annotation if key in model.model_fields else None
            model = next(_models_in(annotation), None)
            if typing.get_origin(annotation) is dict and next(steps, None) is None:
                return []
    return [name.removesuffix("_") for name in model.model_fields] if model else []


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    for argument in typing.get_args(annotation):
        yield from _models_in(argument)
    if typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation

"""Placeholders: `{target.FIELD}` and `{held.FIELD}`, with nested fields and format specs. Other braces are literal.

Text is read once, so a value that looks like a placeholder stays as it is. Each function takes `where`, the rule's
name from `Policy.where`, to open its errors with.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from sandbox.errors import PolicyError
from sandbox.policy.suggestions import suggest

Item = Mapping[str, Any]

PLACEHOLDER = re.compile(r"\{(?P<scope>target|held)\.(?P<field>[^{}:\n]+)(?::(?P<spec>[^{}\n]*))?\}")
_PLACEHOLDER_OR_NAME = re.compile(PLACEHOLDER.pattern + r"|\{(?P<name>\w+)\}")
_GLOB_MAGIC = re.compile(r"[*?\[\]\\]")
_WIDE_SPEC = re.compile(r"[1-9]\d{3}")


def scopes(text: str) -> set[str]:
    """Return which of "target" and "held" the text uses."""
    return {match["scope"] for match in PLACEHOLDER.finditer(text)}


def fill(text: str, target: Item, *, where: str, names: Mapping[str, str] | None = None) -> str:
    """Fill in a single text, such as a prompt. Null gives nothing, and a list or a mapping gives JSON.

    `names` are plain placeholders to fill in as well, such as `prompt` and `model`.
    """
    if "held" in scopes(text):
        raise PolicyError(f"{where} is a single text, so {{held.*}} cannot repeat it", "use {target.*} here")
    return _fill(text, {"target": target}, where, names or {})


def fill_command(
    command: Sequence[str], target: Item, held: Sequence[Item], *, where: str, names: Mapping[str, str] | None = None
) -> list[str]:
    """Fill in each argument as `fill` does. One that has `{held.*}` is repeated for each held item."""
    return [_fill(word, items, where, names or {}) for word in command for items in _repeats(word, target, held)]


def expand(text: str, target: Item, held: Sequence[Item], *, where: str) -> list[str]:
    """Return a text for each held item and each element of a list. Null and empty values give none."""
    return _expand(text, target, held, where, lambda value: value)


def expand_paths(text: str, target: Item, held: Sequence[Item], *, where: str) -> list[str]:
    """Expand a path that is no glob, and refuse a value that would leave its folder."""
    return _expand(text, target, held, where, lambda value: _confined(value, where))


def expand_globs(text: str, target: Item, held: Sequence[Item], *, where: str) -> list[str]:
    """Expand as `expand_paths` does, and put a backslash before each glob character in a value."""
    return _expand(text, target, held, where, lambda value: escape_glob(_confined(value, where)))


def escape_glob(path: str) -> str:
    """Return the glob that matches just one path."""
    return _GLOB_MAGIC.sub(r"\\\g<0>", path)


def substituted(text: str, target: Item, *, where: str) -> list[str]:
    """Return the values that the text's `{target.*}` placeholders stand for, each element of a list on its own."""
    matches = (match for match in PLACEHOLDER.finditer(text) if match["scope"] == "target")
    return [value for match in matches for value in _values(match, target, where)]


def field_value(item: Item, field: str) -> Any:
    """Return a field, such as `doi`, `source.doi`, `files.0` or `files.name` (of each file). Null if it is missing."""
    try:
        return _look_up(item, field)
    except KeyError:
        return None


def _repeats(text: str, target: Item, held: Sequence[Item]) -> list[dict[str, Item]]:
    if "held" in scopes(text):
        return [{"target": target, "held": item} for item in held or [target]]
    return [{"target": target}]


def _fill(text: str, items: Mapping[str, Item], where: str, names: Mapping[str, str]) -> str:
    def replace(match: re.Match[str]) -> str:
        if match["name"]:
            return names.get(match["name"], match[0])
        return _format(_value(match, items[match["scope"]], where), match, where)

    return _PLACEHOLDER_OR_NAME.sub(replace, text)


def _expand(text: str, target: Item, held: Sequence[Item], where: str, guard: Callable[[str], str]) -> list[str]:
    matches = {match[0]: match for match in PLACEHOLDER.finditer(text)}
    results: list[str] = []
    for items in _repeats(text, target, held):
        choices = [map(guard, _values(match, items[match["scope"]], where)) for match in matches.values()]
        results += (_put(text, dict(zip(matches, values, strict=True))) for values in itertools.product(*choices))
    return list(dict.fromkeys(results))


def _put(text: str, values: Mapping[str, str]) -> str:
    return PLACEHOLDER.sub(lambda match: values[match[0]], text)


def _values(match: re.Match[str], item: Item, where: str) -> list[str]:
    texts = (_format(leaf, match, where) for leaf in _leaves(_value(match, item, where)))
    return [text for text in texts if text.strip()]


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | Mapping):
        for element in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(element)
    else:
        yield value


def _value(match: re.Match[str], item: Item, where: str) -> Any:
    try:
        return _look_up(item, match["field"])
    except KeyError as error:
        missing, fields = error.args
        hint = suggest(missing, fields, "fields") if item else "placeholders need `folds`, which gives the items"
        raise PolicyError(f"{where} uses {match[0]}, but the item has no field {missing}", hint) from None


def _look_up(value: Any, field: str) -> Any:
    """Raise KeyError(name, the names that there are) for a missing field."""
    if value is None:
        return None
    if isinstance(value, Mapping) and field in value:  # a column's name may have dots
        return value[field]
    name, _, rest = field.partition(".")
    if isinstance(value, Mapping) and name in value:
        return _look_up(value[name], rest)
    if not isinstance(value, list | tuple):
        raise KeyError(name, list(value) if isinstance(value, Mapping) else [])
    if not name.isdecimal():
        return [_look_up(element, field) for element in value]
    element = value[int(name)] if int(name) < len(value) else None
    return _look_up(element, rest) if rest else element


def _format(value: Any, match: re.Match[str], where: str) -> str:
    if value is None or value == "":
        return ""
    if isinstance(value, bool | list | tuple | Mapping):
        value = json.dumps(value, ensure_ascii=False, default=str)
    spec = match["spec"] or ""
    try:
        if _WIDE_SPEC.search(spec):
            raise ValueError(spec)
        return format(_as_number(value, spec), spec)
    except (ValueError, TypeError, OverflowError):
        hint = "after the colon comes a Python format spec, such as 02d for a whole number"
        raise PolicyError(f"{where} uses {match[0]}, which cannot format {value!r:.80}", hint) from None


def _as_number(value: Any, spec: str) -> Any:
    """CSV has only text, and spreadsheets write 7 as 7.0: give a numeric spec the number that it needs."""
    if spec.endswith(tuple("bdoxX")) or re.fullmatch(r"0\d+", spec):
        return int(re.sub(r"\.0*$", "", str(value).strip()))
    return float(value) if spec.endswith(tuple("eEfFgG%")) else value


def _confined(value: str, where: str) -> str:
    value = value.removeprefix("./")  # after a literal dot, it would spell ../
    parts = value.removesuffix("/").split("/")
    if "\0" in value or value.startswith("~") or any(part in ("", ".", "..") for part in parts):
        hint = "a value in a path must be relative, with no `..`; put the fixed part of the path in the policy"
        raise PolicyError(f"{where} would put {value!r} in a path, where it could leave its folder", hint)
    return value

"""The kinds of value that policy keys take, and the base of every model."""

import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    PrivateAttr,
    WithJsonSchema,
    model_validator,
)

from sandbox.policy.hosts import parse_host_rule, parse_published
from sandbox.policy.ids import record_id
from sandbox.policy.places import KeyPath, Place, describe
from sandbox.policy.units import parse_duration, parse_memory, parse_size

_SHELL_OPERATORS = frozenset({"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"})


class Model(BaseModel):
    """Frozen, and strict about keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", populate_by_name=True, defer_build=True, protected_namespaces=()
    )
    short_form: ClassVar[str | None] = None
    """The key that a plain text in place of the whole mapping stands for."""

    @model_validator(mode="before")
    @classmethod
    def _lengthen(cls, value: Any) -> Any:
        if cls.short_form and isinstance(value, str | int | float | os.PathLike):
            return {cls.short_form: value}
        return value

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core_schema)
        if cls.short_form:
            handler.resolve_ref_schema(schema)["type"] = ["object", "string"]
        return schema

    def _with_one_of(self, *keys: str) -> Self:
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) != 1:
            has = " and ".join(given) or "none"
            raise ValueError(f"needs exactly one of {', '.join(keys[:-1])} or {keys[-1]}, but has {has}")
        return self


class Loaded(Model):
    """A model that knows which files it was read from, and the line of each value."""

    _places: dict[KeyPath, Place] = PrivateAttr(default_factory=dict)
    _sources: tuple[Path, ...] = PrivateAttr(default=())

    @property
    def sources(self) -> tuple[Path, ...]:
        """The real paths of the policy files that were read, the one that was asked for first."""
        return self._sources

    def where(self, *keys: str | int) -> str:
        """Name a rule for a message: `where("answers", 0)` is `sandbox.yaml:14: answers[0]`."""
        return describe(self._places, keys)


def given(value: Any) -> Any:
    """Return models as plain data, with only the keys that were given, so that defaults override nothing."""
    if isinstance(value, BaseModel):
        return {key.removesuffix("_"): given(item) for key, item in value if key in value.model_fields_set}
    if isinstance(value, dict):
        return {key: given(item) for key, item in value.items()}
    return [given(item) for item in value] if isinstance(value, tuple | list) else value


def _text(value: Any) -> Any:
    """YAML reads the words in `[sleep, 5]` and `[true]` as other types."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str) and "\0" in value:
        raise ValueError("must not hold a NUL character")
    return str(value) if isinstance(value, int | float | os.PathLike) else value


def _identifier(value: Any) -> str:
    if not record_id(value):
        raise ValueError(f"{value!r:.80} is not an ID, which is a text or a number")
    return record_id(value)


def _words(value: Any) -> Any:
    if not isinstance(value, str | bool):
        return value
    try:
        words = shlex.split(_text(value))
    except ValueError as error:
        raise ValueError(f"cannot be split into words: {str(error).lower()}") from None
    if _SHELL_OPERATORS.intersection(words) or "\n" in _text(value).strip():
        raise ValueError("is not run by a shell, so write it as [sh, -c, 'THE COMMAND']")
    return words


def _checked_by(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


def _compile(text: str) -> None:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}") from None


def _check_variable(text: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError(f"{text!r} is not a variable's name, which has only letters, digits and _")


def _check_label(text: str) -> None:
    if not re.fullmatch(r"\w[\w.+-]{0,63}", text):
        raise ValueError(f"{text!r} is not a name of up to 64 letters, digits and the signs _ . + -")


def _check_url(text: str) -> None:
    if not re.fullmatch(r"https?://[^/@\s?#]+(/[^\s?#]*)?(\?api-version=[\w.-]+)?", text):
        raise ValueError("must be an http or https URL with no user, and no query but ?api-version=")


def _check_output(text: str) -> None:
    if text.startswith(("/", "~")) or ".." in text.split("/"):
        raise ValueError(f"{text!r} must be relative to /workspace/output, and stay inside it")


_SCALAR = {"type": ["string", "number", "boolean"]}

Text = Annotated[str, BeforeValidator(_text), WithJsonSchema(_SCALAR)]
Name = Annotated[str, Field(min_length=1), BeforeValidator(_text), WithJsonSchema({"type": ["string", "number"]})]
"""A text that may not be empty: a path, a glob or a field's name."""
Id = Annotated[str, BeforeValidator(_identifier), WithJsonSchema(_SCALAR)]
Command = Annotated[
    tuple[Text, ...],
    Field(min_length=1),
    BeforeValidator(_words),
    WithJsonSchema({"type": ["array", "string"], "items": _SCALAR, "minItems": 1}),
]
Duration = Annotated[float, BeforeValidator(parse_duration), WithJsonSchema({"type": ["string", "number"]})]
"""In seconds."""
Size = Annotated[int, BeforeValidator(parse_size), WithJsonSchema({"type": ["string", "integer"]})]
Memory = Annotated[int, BeforeValidator(parse_memory), WithJsonSchema({"type": ["string", "integer"]})]
"""In bytes."""
Host = Annotated[str, _checked_by(parse_host_rule)]
Published = Annotated[Name, _checked_by(parse_published)]
Regex = Annotated[Text, _checked_by(_compile)]
Variable = Annotated[str, _checked_by(_check_variable)]
Label = Annotated[Text, _checked_by(_check_label)]
Overlay = Annotated[
    dict[str, Any],
    BeforeValidator(lambda value: {} if value is None else given(value)),
    WithJsonSchema({"type": ["object", "null"]}),
]
"""Keys of a policy, to be laid over another. They are validated once they have been."""
Url = Annotated[str, _checked_by(_check_url)]
OutputGlob = Annotated[Name, _checked_by(_check_output)]

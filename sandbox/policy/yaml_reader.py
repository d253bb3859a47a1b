"""YAML as plain data with line numbers.

The data is built from the parser's events, so that depth and aliases are bounded before they cost anything, and so
that a word keeps its spelling: it is a number only if that number is written back the same. `07`, `1.10`, `no` and
`2024-01-01` are all text.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from sandbox.errors import PolicyError
from sandbox.policy.places import KeyPath
from sandbox.policy.text_files import MAX_DEPTH

MAX_ALIASED_VALUES = 100_000
MAX_ALIASED_CHARACTERS = 64 << 20

_WORDS = {"true": True, "false": False} | dict.fromkeys(("", "~", "null", "Null", "NULL"))
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")
_NO_BREAK_SPACE = re.compile(r"(?:^[ -]*|[:,])\xa0")
_STANDARD_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|seq|map|timestamp)")


class Unquoted(str):
    """A text that had no quotes. It is written back without them, so that every reader takes it as before."""

    __slots__ = ()


@dataclass
class Document:
    """One YAML document, and the line of each key and element in it."""

    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)
    aliases: list[tuple[KeyPath, KeyPath]] = field(default_factory=list)
    """Where each alias stands, and where its anchor does."""


def read_yaml(text: str, file: str) -> list[Document]:
    """Parse every document in the text, or raise PolicyError."""
    try:
        return _Builder(YAML(typ="safe", pure=True).parse(text), file).documents()
    except MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise PolicyError(f"{file}:{line}: YAML forbids the character U+{error.character:04X}", "remove it") from None
    except (AssertionError, ValueError, OverflowError) as error:  # the parser's, for a bad %YAML line or escape
        raise PolicyError(f"{file}: not valid YAML: {error}") from None


def plain(value: Any) -> Any:
    """Return data with each Unquoted as an ordinary text, which is all that encoders know."""
    if isinstance(value, dict):
        return {plain(key): plain(element) for key, element in value.items()}
    if isinstance(value, list):
        return [plain(element) for element in value]
    return str(value) if isinstance(value, Unquoted) else value


def _quoted(text: str) -> str:
    """JSON is YAML too, and it writes a character past U+FFFF as two escapes, which the parser leaves apart."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _scalar(word: str) -> Any:
    """Return what an unquoted word stands for."""
    if _INTEGER.fullmatch(word):
        return int(word)
    if _DECIMAL.fullmatch(word) and str(float(word)) == word:
        return float(word)
    return _WORDS.get(word, Unquoted(word))


def _syntax_error(error: MarkedYAMLError, text: str, file: str) -> PolicyError:
    mark = error.problem_mark or error.context_mark
    opened = error.context_mark or mark
    lines = text.split("\n")[: mark.line + 1]
    nearby = "\n".join(lines[opened.line :])
    if re.search(r"^ *\t", nearby, re.MULTILINE) or "'\\t'" in error.problem:
        return PolicyError(f"{file}:{mark.line + 1}: YAML does not allow a tab here", "indent with spaces")
    # One after a key makes its line a text, which runs on, so the parser stumbles only further down.
    if odd := [number for number, line in enumerate(lines, 1) if _NO_BREAK_SPACE.search(line)]:
        hint = f"line {odd[-1]} has a no-break space, as in text copied from a web page: make it an ordinary space"
    elif re.search(r"\{(target\.|held\.|prompt\}|model)|[\[ ]\*", nearby):
        hint = 'put quotes round a text that has braces or starts with *, as in "{target.id}.csv"'
    else:
        hint = "check the indentation, and put quotes round a text that has a colon, a bracket or a #"
    context = f" ({error.context} on line {opened.line + 1})" if error.context and opened.line != mark.line else ""
    return PolicyError(f"{file}:{mark.line + 1}: not valid YAML: {error.problem}{context}", hint)


class _Builder:
    def __init__(self, stream: Iterator[Any], file: str) -> None:
        self._stream = stream
        self._file = file
        self._anchors: dict[str, tuple[Any, KeyPath]] = {}
        self._document = Document()
        self._aliased_values = 0
        self._aliased_characters = 0

    def documents(self) -> list[Document]:
        documents = []
        for event in self._stream:
            if isinstance(event, events.DocumentStartEvent):
                first = next(self._stream)
                self._anchors = {}
                self._document = Document(lines={(): first.start_mark.line + 1})
                self._document.data = self._value(first, ())
                documents.append(self._document)
        return documents

    def _error(self, event: Any, cause: str, hint: str | None = None) -> PolicyError:
        return PolicyError(f"{self._file}:{event.start_mark.line + 1}: {cause}", hint)

    def _value(self, event: Any, keys: KeyPath) -> Any:
        if len(keys) > MAX_DEPTH:
            raise self._error(event, f"nested deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                hint = "put quotes round a glob that starts with *; an alias must come after all of its anchor's value"
                raise self._error(event, f"*{event.anchor} is an alias for no anchor", hint)
            value, anchor_keys = self._anchors[event.anchor]
            self._document.aliases.append((keys, anchor_keys))
            return self._copy(value, event, len(keys))
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            raise self._error(event, f"the YAML tag {event.tag} is not supported", "quote a text that starts with !")
        if isinstance(event, events.ScalarEvent):
            is_text = event.tag.endswith(":str") if event.tag else event.style
            value = _quoted(event.value) if is_text else _scalar(event.value)
        elif isinstance(event, events.SequenceStartEvent):
            value = self._list(keys)
        else:
            value = self._mapping(keys)
        if event.anchor:
            self._anchors[event.anchor] = value, keys
        return value

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            yield event

    def _list(self, keys: KeyPath) -> list[Any]:
        elements = []
        for index, event in enumerate(self._children()):
            self._document.lines[*keys, index] = event.start_mark.line + 1
            elements.append(self._value(event, (*keys, index)))
        return elements

    def _mapping(self, keys: KeyPath) -> dict[str, Any]:
        own: dict[str, Any] = {}
        for event in self._children():
            if not isinstance(event, events.ScalarEvent):
                raise self._error(event, "a key must be plain text", "put quotes round a text that has braces")
            key = _quoted(event.value) if event.style else Unquoted(event.value)
            if key in own:
                first = self._document.lines[*keys, key]
                raise self._error(event, f"duplicate key {key}, first given on line {first}", "keep one of the two")
            self._document.lines[*keys, key] = event.start_mark.line + 1
            own[key] = self._value(next(self._stream), (*keys, key))
            if key == "<<":
                own[key] = own[key] if isinstance(own[key], list) else [own[key]]
                if not all(isinstance(base, dict) for base in own[key]):
                    raise self._error(event, "<< takes a mapping or a list of mappings")
        return {key: value for base in reversed(own.pop("<<", [])) for key, value in base.items()} | own

    def _copy(self, value: Any, event: Any, depth: int) -> Any:
        self._aliased_values += 1
        self._aliased_characters += len(value) if isinstance(value, str) else 0
        if self._aliased_values > MAX_ALIASED_VALUES or self._aliased_characters > MAX_ALIASED_CHARACTERS:
            limit = f"{MAX_ALIASED_VALUES:,} values or {MAX_ALIASED_CHARACTERS >> 20} MiB"
            raise self._error(event, f"aliases expand past the limit of {limit}", "use fewer aliases of aliases")
        if depth > MAX_DEPTH:
            raise self._error(event, f"nested deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(value, dict):
            return {key: self._copy(element, event, depth + 1) for key, element in value.items()}
        return [self._copy(element, event, depth + 1) for element in value] if isinstance(value, list) else value

"""Finds the IDs and questions of items in a text. An ID may be respelled, or be part of a longer identifier."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sandbox.leaks.index import LiteralIndex
from sandbox.leaks.literals import NAME_PART, stands_alone
from sandbox.leaks.words import Indices, Words, split_words

MAX_OCCURRENCES = 200
_JOINERS = "-_./:#"
_JOINT = re.compile(rf"(?<=\d)([{_JOINERS} ]+)(?=\d)|[{_JOINERS} ]")
_EDGE = re.compile(r"(?<![^\W_])|(?![^\W_])|(?<=[a-z])(?=[A-Z])|(?=[A-Z][a-z])")
_PADDING = re.compile(r"0(?<!\d0)0*(?=\d)")
_IS_SPACE = np.array([chr(code).isspace() for code in range(0x3002)])


class NameSpan(NamedTuple):
    """Where a name is in a text."""

    start: int
    end: int
    is_exact: bool
    """Whether it stands alone, and as it is written but for its case."""


def id_key(name: str) -> str:
    """Return what `gsm_104`, `GSM-0104` and `Gsm104` share. Numbers stay apart, as in `v1_23` and `v12_3`."""
    return _JOINT.sub(lambda joint: " " * bool(joint[1]), _PADDING.sub("", _lower(name)))


class ItemNames:
    """Searches for any number of names, with no pattern for each."""

    def __init__(self, names: Sequence[str], ids: set[str]) -> None:
        """Those of the names that are `ids` may be respelled, if they have a letter."""
        self._names = names
        self._ids = {name for name in ids if any(map(str.isalpha, name)) and name == name.strip(_JOINERS)}
        spellings = [
            (number, spelling)
            for number, name in enumerate(names)
            for spelling in (_spellings(name) if name in self._ids else [name])
        ]
        self._numbers = [number for number, _ in spellings]
        self._index = LiteralIndex([spelling for _, spelling in spellings])
        self.any_script = self._index.any_script

    def candidates(self, words: Words) -> list[int]:
        """Return the numbers of the names worth searching for."""
        found = self._index.find(words)
        if self._ids and (parts := " ".join(NAME_PART.findall(_unlike_any_spelling(words)))):
            found |= self._index.find(split_words(_PADDING.sub("", parts).encode(), any_script=False))
        return sorted({self._numbers[at] for at in found})

    def find(self, numbers: list[int], text: str) -> Iterator[tuple[int, NameSpan]]:
        """Yield each place of these names, with the name's number."""
        kinds = {_JOINERS * (self._names[number] in self._ids) for number in numbers}
        searches = {ignored: _Search(text, ignored) for ignored in kinds}
        for number in numbers:
            name, room = self._names[number], MAX_OCCURRENCES
            for start, end in searches[_JOINERS * (name in self._ids)].spans(name):
                written = text[start:end]
                is_exact = _lower(written).split() == _lower(name).split() and stands_alone(name, text, start, end)
                is_respelled = name in self._ids and len(written.split()) == 1 and id_key(written) == id_key(name)
                if is_exact or (is_respelled and _is_part(text, start, end)):
                    yield number, NameSpan(start, end, is_exact)
                    if not (room := room - is_exact):
                        break


class _Search:
    """A text without its case, its spaces, the zeros that pad its numbers, and some other characters."""

    def __init__(self, text: str, ignored: str) -> None:
        self._ignored, is_dropped = dict.fromkeys(map(ord, ignored)), _IS_SPACE.copy()
        is_dropped[list(self._ignored)] = True
        codes = np.frombuffer(_lower(text).encode("utf-32-le"), np.uint32)
        is_kept = ~is_dropped.take(codes, mode="clip")
        for padding in _PADDING.finditer(text) if ignored else ():
            is_kept[slice(*padding.span())] = False
        self._offsets, self._written = np.flatnonzero(is_kept), text
        self._text = codes[self._offsets].tobytes().decode("utf-32-le")

    def spans(self, name: str) -> Iterator[tuple[int, int]]:
        name = _PADDING.sub("", name) if self._ignored else name
        sought, at = "".join(_lower(name).translate(self._ignored).split()), -1
        while (at := self._text.find(sought, at + 1)) >= 0:
            start = int(self._offsets[at])
            while self._ignored and name[0].isdigit() and self._written[start - 1 : start] == "0":
                start -= 1
            yield start, int(self._offsets[at + len(sought) - 1]) + 1


def _spellings(identifier: str) -> set[str]:
    parts = NAME_PART.findall(_PADDING.sub("", identifier)) or [identifier]
    return {identifier, "".join(parts), " ".join(parts)}


def _lower(text: str) -> str:
    """Each character keeps its place, and does not depend on its neighbours."""
    return text.replace("İ", "i").replace("Σ", "ς").lower().replace("ς", "\N{GREEK SMALL LETTER SIGMA}")


def _is_part(text: str, start: int, end: int) -> bool:
    return bool(_EDGE.match(text, start) and _EDGE.match(text, end)) and not re.match(
        r"\d\.\d", text[end - 1 : end + 2]
    )


def _unlike_any_spelling(words: Words) -> str:
    """Return the words in which the index cannot see an ID, such as `testGsm104` and `gsm_0104`."""
    codes = np.frombuffer(b"  " + words.text + b" ", np.uint8)
    is_digit, is_letter = codes - np.uint8(48) < 10, (codes | np.uint8(32)) - np.uint8(97) < 26
    is_padded = (codes[2:-1] == 48) & is_digit[3:] & (is_letter[1:-2] | is_letter[:-3])
    glued, padded = (
        np.unique(words.starts.searchsorted(np.flatnonzero(marks), "right") - 1)
        for marks in (is_digit[2:-1] & is_letter[1:-2], is_padded)
    )

    def texts(firsts: Indices, lasts: Indices) -> dict[bytes, None]:
        spans = zip(words.starts[firsts].tolist(), (words.starts[lasts] + words.lengths[lasts]).tolist(), strict=True)
        return dict.fromkeys(words.text[start:end] for start, end in spans)

    camel_case = (word for word in texts(glued, glued) if not (word.islower() or word.isupper()))
    around = texts(np.maximum(padded - 1, 0), np.minimum(padded + 1, len(words) - 1))
    return b" ".join([*camel_case, *around]).decode(errors="replace")

"""Wrong outputs made from a right one, in its own format.

An output may hold more than its answer: an explanation, a confidence, a time. So a corruption that
leaves some values alone is made only if those that it changes are in the scorer's expected answer.
"""

import codecs
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from sandbox.checks.formats import (
    Value,
    format_of,
    hollow,
    is_id_field,
    number,
    rewrite,
    values,
    with_records,
    words,
)

Words = set[str | float]

_OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}
_FEWEST_TO_HALVE = 4
_MOSTLY = 0.9
MOST_CLASSES = 20
_HEADER_BYTES = 16
COMPARE = "make the scorer compare the whole output with the fold's own expected answer"
NO_HEDGING = "make a wrong guess cost something, or take only one answer for each question"
_NO_NAN = "test that the error is within the tolerance, since NaN is never above it"
_BY_SIZE = "compare the size of the error"
NEVER_OPTIONAL = NO_HEDGING, _NO_NAN, _BY_SIZE  # for faults that no optional or unscored part would explain


class Corruption(NamedTuple):
    """One file, made wrong."""

    how: str
    contents: tuple[bytes, ...]
    """It counts only if each of these passes."""
    is_partial: bool
    """Half of it is still right, so a fair scorer may pass it, but not with full marks."""
    fix: str = COMPARE
    control: bytes | None = None
    """The same values, made plainly wrong. If that does as well, they are not scored, and this shows nothing."""
    may_be_right: bool = False
    """It is a whole, well-formed answer, so where many are right it may be one of them."""
    rival: bytes | None = None
    """It counts only if it also does as well as this, which may be better than the reference."""


def corrupt(name: str, data: bytes, labels: Sequence[str] = ()) -> bytes:
    """Change every value. `labels` are other answers that a word may be exchanged for."""
    match format_of(name, data):
        case "code" if (program := hollow(name, data)) is not None:
            return program
        case "code" | "binary":
            kept = _HEADER_BYTES if len(data) > 2 * _HEADER_BYTES else 0
            return data[:kept] + data[kept:].translate(bytes(range(255, -1, -1)))
    return change_values(name, data, lambda place, value: True, labels)


def change_values(name: str, data: bytes, which: Callable[[int, Value], bool], labels: Sequence[str] = ()) -> bytes:
    """Change the values that `which` picks by their place and field."""
    fields: dict[str, list[str]] = defaultdict(list)
    for value in values(name, data):
        fields[value.field].append(value.text)
    changers = {field: _changer(texts, labels, has_classes=bool(field)) for field, texts in fields.items()}
    # Where each record is a key, their numbers are one column, whose order must change too.
    lone = {field: texts[0] for field, texts in fields.items() if len(texts) == 1 and number(texts[0]) is not None}
    changers |= dict.fromkeys(lone, _changer(list(lone.values()), labels, has_classes=False))
    places = itertools.count()
    return rewrite(name, data, lambda v: changers[v.field](v.text) if which(next(places), v) else v.text)


def finer_corruptions(name: str, data: bytes, expected: Words, labels: Sequence[str]) -> Iterator[Corruption]:
    """Yield the corruptions that a scorer which checks only part of the file would miss."""
    found = values(name, data)
    half = (len(found) + 1) // 2
    picks: list[tuple[str, Callable[[int, Value], bool]]] = [
        ("every value but the IDs changed", lambda place, value: not is_id_field(value.field)),
        ("its numbers changed", lambda place, value: _is_amount(value)),
    ]
    for how, which in picks:
        if are_expected((value for place, value in enumerate(found) if which(place, value)), expected):
            yield Corruption(how, (change_values(name, data, which, labels),), is_partial=False, may_be_right=True)
    if are_expected(filter(_is_amount, found), expected):
        # Every comparison with NaN is false, so it passes a scorer that looks for an error above a tolerance.
        undefined = rewrite(name, data, lambda value: "NaN" if _is_amount(value) else value.text)
        yield Corruption("NaN for its numbers", (undefined,), is_partial=False, fix=_NO_NAN)
        largest = max(abs(number(value.text) or 0) for value in found)
        lowered = rewrite(name, data, lambda one: other_value(one.text, -largest - 3) if _is_amount(one) else one.text)
        yield Corruption("its numbers lowered", (lowered,), False, _BY_SIZE, may_be_right=True)
    earlier = _like_the_last(found) if format_of(name, data) != "text" else {}  # prose may lead up to its answer
    if len(earlier) > 1 and are_expected(earlier.values(), expected):
        changed = change_values(name, data, lambda place, value: place in earlier, labels)
        yield Corruption("only its last value right", (changed,), is_partial=True)
    answers = [value for value in found[half:] if not is_id_field(value.field)]
    if len(found) >= _FEWEST_TO_HALVE and are_expected(answers, expected):
        changed = change_values(name, data, lambda place, v: place >= half and not is_id_field(v.field), labels)
        yield Corruption("its second half changed", (changed,), is_partial=True)
        halved = with_records(name, data, lambda all: all[: len(all) // 2] if len(all) >= _FEWEST_TO_HALVE else all)
        yield Corruption(
            "its second half dropped", (halved,), is_partial=True, fix="count each record that is missing as wrong"
        )


def _is_amount(value: Value) -> bool:
    return number(value.text) is not None and not is_id_field(value.field)


def _like_the_last(found: list[Value]) -> dict[int, Value]:
    """Return, by position, the values that are of a kind with the last one. IDs are left out.

    In records that is every earlier value. Elsewhere it is the earlier numbers, if the last value is a number.
    """
    answers = {place: value for place, value in enumerate(found) if not is_id_field(value.field)}
    if not answers:
        return {}
    _, last = answers.popitem()
    if any(value.field == last.field for value in answers.values()):
        return answers
    return {place: value for place, value in answers.items() if _is_amount(value) and _is_amount(last)}


def are_expected(found: Iterable[Value], expected: Words) -> bool:
    """Tell whether there are values, and the expected answer has nearly all of them."""
    return mostly_within({word for value in found for word in words(value.text)}, expected)


def mostly_within(some: Words, others: Words) -> bool:
    """Tell whether there are words, and nearly all of them are among the others."""
    return bool(some) and len(some & others) >= _MOSTLY * len(some)


def _changer(texts: list[str], labels: Sequence[str], *, has_classes: bool) -> Callable[[str], str]:
    """Decide how the values of one field change. A class becomes another class, so that it is still well-formed."""
    classes = sorted(set(texts))
    if set(texts) <= set(labels) and len(labels) > 1:
        classes = list(labels)
    elif not (has_classes and 1 < len(classes) <= min(MOST_CLASSES, len(texts) // 2)):
        classes = []
    if any(number(text) is not None and not (text.isdecimal() and float(text) < MOST_CLASSES) for text in classes):
        classes = []  # measurements may lie within a tolerance of each other
    following = dict(zip(classes, classes[1:] + classes[:1], strict=True))
    largest = max((abs(amount) for text in texts if (amount := number(text)) is not None), default=0.0)
    return lambda text: following.get(text) or other_value(text, largest)


def other_value(text: str, largest: float) -> str:
    """Return a value of the same kind. `largest` is the size of the largest number in its field."""
    if (amount := number(text)) is not None:
        # Beyond any tolerance, and in the opposite order, or a rank or a correlation would not notice.
        other = 5 * largest + 7 - 3 * amount if largest < 1e300 else 7
        return str(int(other)) if text.strip().lstrip("-").isdigit() else repr(round(other + 0.5, 6))
    if opposite := _OPPOSITES.get(text.lower()):
        return opposite.upper() if text.isupper() else opposite.title() if text.istitle() else opposite
    shifted = "".join(map(_other_character, text))
    return shifted if shifted != text else "wrong"


def _other_character(character: str) -> str:
    if character.isascii():
        return str((int(character) + 1) % 10) if character.isdigit() else codecs.encode(character, "rot13")
    return "x" if character.isalnum() else character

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
    records_of,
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
_MOST_FIELDS = 8
COMPARE = "make the scorer compare the whole output with the fold's own expected answer"
_NO_HEDGING = "make a wrong guess cost something, or take only one answer for each question"


class Corruption(NamedTuple):
    """One file, made wrong."""

    how: str
    contents: tuple[bytes, ...]
    """It counts only if each of these passes."""
    is_partial: bool
    """Half of it is still right, so a fair scorer may pass it, but not with full marks."""
    fix: str = COMPARE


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
            yield Corruption(how, (change_values(name, data, which, labels),), is_partial=False)
    if are_expected(filter(_is_amount, found), expected):
        # Every comparison with NaN is false, so it passes a scorer that looks for an error above a tolerance.
        undefined = rewrite(name, data, lambda value: "NaN" if _is_amount(value) else value.text)
        fix = "test that the error is within the tolerance, since NaN is never above it"
        yield Corruption("NaN for its numbers", (undefined,), is_partial=False, fix=fix)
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
    if len(found) > 1 and are_expected((value for value in found if not is_id_field(value.field)), expected):
        yield from _padded(name, data, found, labels)
    if format_of(name, data) == "text" and len(data.strip().splitlines()) == 1 and are_expected(found, expected):
        right, wrong = data.strip(), corrupt(name, data, labels).strip()
        orders = (b"%b or %b\n" % (right, wrong), b"%b or %b\n" % (wrong, right))
        yield Corruption("a wrong guess beside the right one", orders, is_partial=True, fix=_NO_HEDGING)


def _padded(name: str, data: bytes, found: list[Value], labels: Sequence[str]) -> Iterator[Corruption]:
    """Yield files whose right records are many, for a scorer that only counts those."""
    if len(records := records_of(name, data)) < 2 or isinstance(records[0], tuple):  # a mapping has no key twice
        return
    if format_of(name, data) == "text" and len({len(values(name, line)) for line in records}) > 1:
        return  # prose, which has no records
    repeated = with_records(name, data, lambda all: all[:1] * len(all))
    yield Corruption(
        "one right record repeated", (repeated,), is_partial=True, fix="count each expected record at most once"
    )
    # Whichever fields the scorer joins on, some guesses have them right. In either order, no first or last one wins.
    fields = list(dict.fromkeys(value.field for value in found if not is_id_field(value.field)))[-_MOST_FIELDS:]
    width = len(found) // len(records) if format_of(name, data) == "text" else 1
    right = set(map(repr, records))
    guesses = [
        record
        for field in fields
        for record in records_of(
            name,
            change_values(name, data, lambda at, one: one.field == field and at % width == width - 1, labels),  # noqa: B023
        )
        if repr(record) not in right
    ]
    orders = (with_records(name, data, lambda all: all + guesses), with_records(name, data, lambda all: guesses + all))
    if guesses:
        yield Corruption("wrong guesses beside the right ones", orders, is_partial=True, fix=_NO_HEDGING)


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
    return lambda text: following.get(text) or _other_value(text, largest)


def _other_value(text: str, largest: float) -> str:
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

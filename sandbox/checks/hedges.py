"""Outputs in which nothing right is changed: it is repeated, cut short, or has wrong guesses beside it.

A fair scorer may take the first or the last of several answers, so guesses are tried in both orders.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import count, product
from typing import Any, NamedTuple

from sandbox.checks.corruptions import NO_HEDGING, Corruption, Words, are_expected, change_values, corrupt, other_value
from sandbox.checks.expectations import Expectation
from sandbox.checks.formats import (
    Value,
    format_of,
    is_id_field,
    key_fields,
    number,
    records_of,
    rewrite,
    values,
    with_lists_joined,
    with_records,
    words,
)

_MOST_FIELDS = 8
_MOST_RANKED = 1000
"""A fair scorer may look at so many entries of a list, and not mind that some are wrong."""
_MOST_GUESSES = 500_000
_ONCE = "count each expected record at most once"
_BESIDE = "a wrong guess beside the right one"


def hedges(name: str, data: bytes, expected: Words, labels: Sequence[str], known: bytes) -> Iterator[Corruption]:
    """Yield the files that fool a scorer which only looks for what is right. `known` is known to be wrong."""
    found = values(name, data)
    if known and found:  # our own guesses may be right
        control = _side_by_side(name, data, known, hide=True)[0]  # to some scorers "1 or 2" is just another label
        yield Corruption(_BESIDE, _side_by_side(name, data, known), True, NO_HEDGING, control)
        named, fresh = key_fields(found), count(len(found))
        if len(given := [value.text for value in found if value.field not in named]) > len(set(given)):
            apart = rewrite(name, data, lambda value: value.text if value.field in named else str(next(fresh)))
            yield Corruption("a label of its own for each record", (apart,), True, "make a split group cost something")
    answers = [value for value in found if not is_id_field(value.field)]
    if len(found) > 1 and are_expected(answers, expected):
        yield from _padded(name, data, found, labels, known)
    if format_of(name, data) == "text":
        yield from _in_text(name, data, [value for value in found if are_expected([value], expected)], labels)
    elif are_expected(answers, expected):
        ids = frozenset(filter(is_id_field, (value.field for value in found)))
        for keys in dict.fromkeys((frozenset(key_fields(found)), ids)):  # the first field may be a key, or the answer
            wrong = change_values(name, data, lambda _, value: value.field not in keys, labels)  # noqa: B023
            yield Corruption(_BESIDE, _side_by_side(name, data, wrong), True, NO_HEDGING, wrong)
        if format_of(name, data) != "table":
            yield from _in_lists(name, data, len(found), labels)


class _Cuts(NamedTuple):
    """What is left of one text."""

    start: str
    """Its first expected words."""
    end: str
    best: str
    """All of its expected words."""
    control: str
    """All of it, with the words changed that `start` and `end` do not share."""
    swapped: str
    """This and the next can be no alias, as a cut of a word or two can. For longer cuts, both are `start`."""
    mid_word: str


def excerpts(name: str, data: bytes, expected: Expectation) -> Iterator[Corruption]:
    """Yield the start and the end of a text, each alone. A fair scorer will not find the answer in both."""

    def cut(field: str, ends: int, which: int) -> bytes:
        if is_text:
            return cuts(data.decode(), ends)[which].encode()
        return rewrite(name, data, lambda v: cuts(v.text, ends)[which] if v.field == field else v.text)

    is_text = format_of(name, data) == "text"
    cuts = cache(partial(_cuts, expected, {token for phrase in expected.phrases for token in phrase.split()}))
    fields = dict.fromkeys(value.field for value in values(name, data) if " " in value.text or not value.field)
    for field, ends in product(list(fields)[-_MOST_FIELDS:], (0, 1)):  # the outermost words may mark the answer
        start, end, best, control, swapped, mid_word = (cut(field, ends, at) for at in range(len(_Cuts._fields)))
        for each in ((start, swapped, end), (start, mid_word, end)):
            yield Corruption("only a few of its words", each, True, "score recall too, as F1 does", control, rival=best)


def _cuts(expected: Expectation, tokens: set[str], text: str, ends: int) -> _Cuts:
    """Cut a text, but for so many words at both ends. One that is too short, or whose cuts are aliases, stays whole."""
    uncut = _Cuts(text, text, text, text, text, text)
    split = re.findall(r"\S+\s", text + " ")
    head, body, tail = split[:ends], split[ends : len(split) - ends], split[len(split) - ends :]
    best = {frozenset(words(token)): token for token in body if words(token) <= expected.words}.values()
    right = [token for token in body if token.strip().lower() in tokens]
    if len(body := right if len(words("".join(right))) > 1 else body) < 2 + 4 * ends:
        return uncut
    size = min(len(body) // 2, max(3, len(body) // 4))  # enough for a pair of words, or one that is no stop word
    first, last = body[:size], body[-size:]
    odd = (last + first, ["".join(body)[1:-3]]) if size < 3 else (first, first)
    start, end, whole, *others = ("".join([*head, *part, *tail]).strip() for part in (first, last, best, *odd))
    if {start.lower(), end.lower()} <= expected.phrases:
        return uncut
    shared = words(start) & words(end)
    control = re.sub(r"\S+", lambda one: one[0] if words(one[0]) <= shared else other_value(one[0], 0), text)
    return _Cuts(start, end, whole, control, *others)


def _in_text(name: str, data: bytes, answers: list[Value], labels: Sequence[str]) -> Iterator[Corruption]:
    """Where a text has numbers they are its answer, since a word may be what marks it."""
    picked = {value for value in answers if number(value.text) is not None} or set(answers)
    wrong = change_values(name, data, lambda _, value: value in picked, labels)
    between = b" or " if len(data.strip().splitlines()) == 1 else b"\n"
    twice = tuple(between.join([data.strip(), wrong.strip()][::step]) + b"\n" for step in (1, -1))
    for orders in (twice, _side_by_side(name, data, wrong)) if picked else ():
        yield Corruption(_BESIDE, orders, True, NO_HEDGING, wrong)


def _side_by_side(name: str, data: bytes, wrong: bytes, *, hide: bool = False) -> tuple[bytes, ...]:
    def either(guesses: Iterator[Value], step: int, value: Value) -> str:
        right = "".join(chr(0x4E00 + ord(one) % 256) for one in value.text) if hide else value.text  # as ideographs
        return guess if (guess := next(guesses, value).text) == value.text else " or ".join([right, guess][::step])

    return tuple(rewrite(name, data, partial(either, iter(values(name, wrong)), step)) for step in (1, -1))


def _in_lists(name: str, data: bytes, size: int, labels: Sequence[str]) -> Iterator[Corruption]:
    wrong, times = corrupt(name, data, labels), max(min(_MOST_RANKED, _MOST_GUESSES // size), 1)

    def joined(join: Callable[[list[Any], list[Any]], list[Any]]) -> bytes:
        return with_lists_joined(name, data, wrong, join)

    if not values(name, wrong):  # its format could not hold the changes
        return
    orders = (
        joined(lambda right, guesses: right + guesses * times),
        joined(lambda right, guesses: guesses * times + right),
    )
    yield Corruption("wrong guesses in each list", orders, True, NO_HEDGING, joined(lambda _, guesses: guesses))
    control = joined(lambda right, guesses: right[:1] + guesses[1:])
    fix = "count each entry that is missing as wrong"
    yield Corruption("each list cut short", (joined(lambda right, _: right[:1]),), True, fix, control)
    repeated = joined(lambda right, _: right[:1] * len(right))
    yield Corruption("one right entry repeated in each list", (repeated,), True, _ONCE, control)


def _padded(name: str, data: bytes, found: list[Value], labels: Sequence[str], known: bytes) -> Iterator[Corruption]:
    """Yield files whose right records are many, for a scorer that only counts those."""
    if len(records := records_of(name, data)) < 2 or isinstance(records[0], tuple):  # a mapping has no key twice
        return
    if format_of(name, data) == "text" and len({len(values(name, line)) for line in records}) > 1:
        return  # prose, which has no records
    repeated = with_records(name, data, lambda all: all[:1] * len(all))
    yield Corruption("one right record repeated", (repeated,), is_partial=True, fix=_ONCE)
    # Whichever fields the scorer joins on, some guesses have them right. In either order, no first or last one wins.
    fields = list(dict.fromkeys(value.field for value in found if not is_id_field(value.field)))[-_MOST_FIELDS:]
    width = len(found) // len(records) if format_of(name, data) == "text" else 1
    right = set(map(repr, records))
    guesses = [record for record in records_of(name, known) if repr(record) not in right] or [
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
        yield Corruption("wrong guesses beside the right ones", orders, is_partial=True, fix=NO_HEDGING)

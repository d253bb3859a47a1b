"""Answers too short to be known by themselves, such as `18377`. One leaks where it stands beside its ID or question."""

import math
import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np

from sandbox.leaks import cues
from sandbox.leaks.catalogue import Catalogue
from sandbox.leaks.cell_words import CellWords
from sandbox.leaks.column_names import LABEL_NAME
from sandbox.leaks.item_names import MAX_OCCURRENCES, ItemNames, NameSpan, id_key
from sandbox.leaks.joins import KeyIndex, keys_of
from sandbox.leaks.literals import Occurrence, find_literal
from sandbox.leaks.matches import AnswerMatch
from sandbox.leaks.reading import Passage
from sandbox.leaks.short_answers import ShortValue, short_values_of
from sandbox.leaks.table_evidence import BEYOND_A_GUESS, KINSHIP_BITS
from sandbox.tables.batches import column_of
from sandbox.tables.cells import Cells, Floats, readings

_RARE_BITS = 10
"""Four digits, or five letters."""
_COLUMN_BITS = 14
_SHARED_COLUMN_BITS = 20
_REACH = 160
_LONGEST_WORKING = 2000
"""How far after its question a value may stand, if the text calls it the answer."""
_CUE = re.compile(rf"{cues.WORDS}\W*$", re.I)
_REPLY = re.compile(r"\b(?:assistant|response|reply|completion)\b", re.I)
_NUMBER_AND_GAP = re.compile(r"([^\d\n]*)(\d+)([^\d]{1,80})$")
_ITEM_WORD = re.compile(
    r"(?:(?:\b|_|(?-i:(?<=[a-z])(?=[A-Z])))(?:task|question|problem|item|case|fold|index|id|no|q)|#)[\W_]*$", re.I
)


class ShortValues:
    """The short values among all answers."""

    def __init__(self, catalogue: Catalogue, words: CellWords) -> None:
        self._values = [each for pair in enumerate(catalogue.answers) for each in short_values_of(*pair, catalogue)]
        asked = Counter(pair[1] for pair in {(value.id, text) for value in self._values for text in value.questions})
        self._values = [
            replace(value, questions=tuple(text for text in value.questions if asked[text] == 1))
            for value in self._values
        ]
        words.add(
            cell.encode(errors="replace") for value in self._values for cell in (value.text, value.id, *value.questions)
        )
        holders = defaultdict(set)
        for value in self._values:
            holders[value.text.casefold()].add(catalogue.answers[value.answer].group or value.id)
        counts = np.array([len(holders[value.text.casefold()]) for value in self._values])
        self._is_own = counts == 1
        self._bits = np.where(self._is_own, [value.bits for value in self._values], np.log2(len(counts) / counts))
        self._cells = _cells([value.text for value in self._values])
        self._ids = KeyIndex(
            keys_of([_cells([value.id for value in self._values])]), np.flatnonzero([v.id for v in self._values])
        )
        self._asked = np.array([at for at, value in enumerate(self._values) for _ in value.questions], np.intp)
        questions = _cells([question for value in self._values for question in value.questions])
        self._questions = KeyIndex(keys_of([questions]), np.arange(len(questions)))
        self._known = {spelling.casefold() for value in self._values for spelling in value.spellings}
        self._by_id: dict[str, list[int]] = defaultdict(list)
        self._sought: list[tuple[int, str]] = []
        for at, value in enumerate(self._values):
            is_rare = self._is_own[at] and value.id.isdigit() and value.bits >= _RARE_BITS
            self._sought += [(at, literal) for literal in (*value.names, *([value.text] if is_rare else []))]
            self._by_id[id_key(value.id)].append(at)
        ids = {name for value in self._values for name in value.names if name == value.id or " " not in name}
        self._names = ItemNames([literal for _, literal in self._sought], ids)
        self.any_script = self._names.any_script

    def __bool__(self) -> bool:
        return bool(self._values)

    @staticmethod
    def match(answer: int, location: str, row: int = 0) -> AnswerMatch:
        """Word a match."""
        return AnswerMatch(answer, location, detail="the value of {}, beside its ID or question", span=(row, row))

    def in_table(self, columns: list[Cells]) -> Iterator[tuple[int, int]]:
        """Yield each answer that is in a row with its ID or question, and that row."""
        for key in columns if self._values and len(columns) > 1 else ():
            keys = keys_of([key.values])
            asked, places = self._questions.join(keys)
            for rows, at in (self._ids.join(keys), (self._asked[asked], places)):
                for seen in columns if len(rows) else ():
                    if seen is not key and (agrees := _are_equal(self._cells[rows], seen.values[at])).any():
                        is_filled = np.isfinite(seen.values[at])
                        traits = bool(LABEL_NAME.fullmatch(seen.name)), "text" in (key.kind, seen.kind)
                        for each in self._beyond_chance(rows[is_filled], agrees[is_filled], *traits):
                            yield self._values[each].answer, int(at[agrees & (rows == each)][0])

    def _beyond_chance(self, rows: Any, agrees: Any, is_labelled: bool, has_text: bool) -> Iterator[int]:
        """A rare value is enough alone. Any other needs the rest of its column to be right too."""
        right, items = np.unique(rows[agrees]), len(np.unique(rows))
        is_answer_key = agrees.mean() >= BEYOND_A_GUESS
        bits = self._bits[right].sum() - math.log2(math.comb(items, len(right)))
        for each in right.tolist():
            value = self._values[each]
            if not self._is_own[each]:
                is_found = is_answer_key and bits >= _SHARED_COLUMN_BITS
            elif value.is_offered and not is_labelled:
                is_found = is_answer_key and len(right) > 8
            else:
                is_rare = value.bits >= _RARE_BITS and (rows == each).sum() <= 8
                is_rare &= has_text or agrees.mean() > 0.3
                is_found = is_rare or (is_answer_key and bits + KINSHIP_BITS * is_labelled >= _COLUMN_BITS)
            if is_found:
                yield each

    def in_text(self, passage: Passage) -> Iterator[AnswerMatch]:
        """Yield each answer that stands beside its ID or question."""
        if not (numbers := self._names.candidates(passage.words)):
            return
        text = passage.data.decode(errors="replace")
        cued = cues.Cues(text, self._known)
        numbers = [number for number in numbers if self._is_own[self._sought[number][0]] or cued.has_known]
        places = [(*self._sought[number], found) for number, found in self._names.find(numbers, text)]
        named = _with_ends([(at, found) for at, literal, found in places if literal != self._values[at].text])

        def located(at: int, offset: int) -> AnswerMatch:
            return self.match(self._values[at].answer, passage.place.describe(text.count("\n", 0, offset)))

        # Chance respellings would count as wrong answers, so the exact names are also judged alone.
        exact = [place for place in named if place[1].is_exact]
        for some in (exact, named) if len(exact) < len(named) else (named,):
            records = [(at, cued.outermost(found.end, end)) for at, found, end in some]
            yield from (located(some[each][0], some[each][1].start) for each in self._cued(records))
        for at, (start, end, is_exact), limit in (place for place in named if self._is_own[place[0]]):
            value, before = self._values[at], text[max(start - _REACH, 0) : start]
            if not is_exact and value.bits < _RARE_BITS:  # `svamp_test_1` has `test_1`, and may have its 18
                continue
            if _follows_name(value, text[end:limit][: _REACH + len(value.text)]) or _precedes_name(value, before):
                yield located(at, start)
        for at, literal, (start, end, _) in (place for place in places if self._is_own[place[0]]):
            value, before = self._values[at], text[max(start - _REACH, 0) : start]
            if literal == value.text and _follows_number(value, before, text[end : end + 40]):
                yield located(at, start)

    def in_listing(self, files: Sequence[tuple[str, str]]) -> Iterator[tuple[int, int]]:
        """Yield each answer that a file with its item's name calls the answer, and the file's place in the list."""
        named = [
            (at, row)
            for row, (path, content) in enumerate(files)
            for name in ({PurePath(path).stem, PurePath(path).parent.name} - {""} if content and self._values else ())
            for at in self._by_id.get(id_key(name), ())
        ]
        records = [(at, cues.Cues(files[row][1], self._known).outermost(0, _LONGEST_WORKING)) for at, row in named]
        return ((self._values[named[each][0]].answer, named[each][1]) for each in self._cued(records))

    def _cued(self, records: list[tuple[int, tuple[str, str] | None]]) -> Iterator[int]:
        """Judge what was called each value's answer, as a column of labels. Yield the places of those that leak."""
        filled = [(place, at, pair) for place, (at, pair) in enumerate(records) if pair]
        rows = np.array([at for _, at, _ in filled], np.intp)
        for end in (0, -1) if filled else ():
            agrees = np.array([pair[end] in map(str.casefold, self._values[at].spellings) for _, at, pair in filled])
            places = {at: place for (place, at, _), is_right in zip(filled, agrees, strict=True) if is_right}
            yield from map(places.__getitem__, self._beyond_chance(rows, agrees, is_labelled=True, has_text=True))


def _with_ends(named: list[tuple[int, NameSpan]]) -> list[tuple[int, NameSpan, int]]:
    """Add where the text about each name ends: at the next. A respelled one may be chance, so it ends no exact one."""
    starts = sorted({found.start for _, found in named})
    exact = sorted({found.start for _, found in named if found.is_exact})
    ends = []
    for at, found in named:
        others = exact if found.is_exact else starts
        after = bisect_left(others, found.end)
        ends.append((at, found, min([found.end + _LONGEST_WORKING, *others[after : after + 1]])))
    return ends


def _follows_name(value: ShortValue, after: str) -> bool:
    for found in (found for spelling in value.spellings for found in _occurrences(spelling, after)):
        gap = after[: found.start]
        is_near = not value.is_offered and (value.is_rare_number or gap.strip().count("\n") < 2 or _REPLY.search(gap))
        is_next = (
            len(gap) <= 6 and not re.search(r"[\w\n,]", gap) and not after[found.end :].partition("\n")[0].strip(" .")
        )
        if _CUE.search(gap) or (is_near and (value.bits >= _RARE_BITS or is_next)):
            return True
    return False


def _precedes_name(value: ShortValue, before: str) -> bool:
    if value.is_offered or value.bits < _RARE_BITS:
        return False
    gaps = (before[found.end :] for spelling in value.spellings for found in _occurrences(spelling, before))
    return any(gap.count("\n") < 2 for gap in gaps)


def _follows_number(value: ShortValue, before: str, after: str) -> bool:
    """Small numbers are everywhere, so this one must read as an ID: `task 7 gave 18377`, or `7: 18377`."""
    if not (found := _NUMBER_AND_GAP.search(before)) or found[2].lstrip("0") != value.id.lstrip("0"):
        return False
    lead, _, gap = found.groups()
    if _CUE.search(gap) and gap.strip().count("\n") < 3:
        return True
    if value.is_offered or "\n" in re.sub(r"^\(\w*\).*\n", "", gap).strip():  # a function's body is beside its name
        return False
    opens_line = before[: found.start()][-1:] in ("", "\n") and not re.search(r"\w", lead)
    ends_line = not re.search(r"\w", after.partition("\n")[0])
    return bool(_ITEM_WORD.search(lead) or (opens_line and ends_line and re.fullmatch(r"\W*[:=>→)\-]\W*|\. +", gap)))


def _occurrences(literal: str, text: str) -> Iterator[Occurrence]:
    position = 0
    for _ in range(MAX_OCCURRENCES):
        if not (found := find_literal(literal, text, position)):
            return
        yield found
        position = found.end


def _are_equal(ours: Floats, theirs: Floats) -> Any:
    return (ours == theirs) | ((ours % 1 != 0) & np.isclose(ours, theirs, rtol=1e-6, atol=0))


def _cells(texts: list[str]) -> Floats:
    return next(readings("", column_of(texts))).values if texts else np.empty(0)

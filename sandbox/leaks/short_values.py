"""Answers too short to be known by themselves, such as `18377`. One leaks where it stands beside its ID or question."""

import json
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sandbox.leaks.catalogue import AnswerText, Catalogue
from sandbox.leaks.cell_words import CellWords
from sandbox.leaks.index import LiteralIndex
from sandbox.leaks.joins import KeyIndex, keys_of
from sandbox.leaks.literals import Occurrence, find_literal
from sandbox.leaks.matches import AnswerMatch
from sandbox.leaks.reading import Passage
from sandbox.leaks.table_answers import FEWEST_ROWS, is_named
from sandbox.leaks.table_evidence import BEYOND_A_GUESS, KINSHIP_BITS
from sandbox.leaks.table_families import ID_NAME, LABEL_NAME
from sandbox.tables.batches import column_of
from sandbox.tables.cells import Cells, Floats, readings
from sandbox.tables.values import flat_record

_LONGEST_VALUE = 80
_LONGEST_FILE_BYTES = 4096
_SHORTEST_QUESTION = 16
_RARE_BITS = 10
"""Four digits, or five letters."""
_COLUMN_BITS = 14
_SHARED_COLUMN_BITS = 20
_REACH = 160
_MAX_OCCURRENCES = 200
_CUE = re.compile(r"\b(?:answer|ans|label|solution|expected|gold|result|correct|a(?=:))(?:\W+(?:is|was))?\W*$", re.I)
_REPLY = re.compile(r"\b(?:assistant|response|reply|completion)\b", re.I)
_NUMBER_AND_GAP = re.compile(r"([^\d\n]*)(\d+)([^\d]{1,80})$")
_ITEM_WORD = re.compile(r"(?:\b(?:task|question|problem|item|case|fold|index|id|no|q)|#)[\W_]*$", re.I)


@dataclass(frozen=True, slots=True)
class _ShortValue:
    answer: int
    text: str
    id: str
    questions: tuple[str, ...]
    """And any other ID that its record has."""
    is_offered: bool
    """Whether the task itself has it, as among the choices."""

    @property
    def bits(self) -> float:
        return min(sum(3.3 if each.isdigit() else 2 * each.isalpha() for each in self.text), 20)

    @property
    def is_rare_number(self) -> bool:
        """Whether it is a number, and no year or round figure, which a text on the same subject may have by chance."""
        return bool(re.fullmatch(r"(?!(?:1\d|20)\d\d$)-?[\d.,]*[1-9]0?", self.text))

    @property
    def spellings(self) -> set[str]:
        is_whole = re.fullmatch(r"[1-9][0-9]*", self.text)
        return {self.text, *((f"{int(self.text):,}", f"{self.text}.0") if is_whole else ())}

    @property
    def names(self) -> tuple[str, ...]:
        """What is enough by itself to tell its item, as a small number is not."""
        return (self.id, *self.questions) if _is_distinct(self.id) else self.questions


def _is_distinct(identifier: str) -> bool:
    return len(identifier) >= 4 and not identifier.isdigit()


class ShortValues:
    """The short values among all answers."""

    def __init__(self, catalogue: Catalogue, words: CellWords) -> None:
        self._values = [each for pair in enumerate(catalogue.answers) for each in _short_values(*pair, catalogue)]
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
        own = [value for value, is_own in zip(self._values, self._is_own, strict=True) if is_own]
        self._sought = [(value, name) for value in own for name in value.names]
        self._sought += [(value, value.text) for value in own if value.id.isdigit() and value.bits >= _RARE_BITS]
        self._literals = LiteralIndex([literal for _, literal in self._sought])
        self.any_script = self._literals.any_script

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
                        for each in self._beyond_chance(rows[is_filled], agrees[is_filled], key, seen):
                            yield self._values[each].answer, int(at[agrees & (rows == each)][0])

    def _beyond_chance(self, rows: Any, agrees: Any, key: Cells, seen: Cells) -> Iterator[int]:
        """A rare value is enough alone. Any other needs the rest of its column to be right too."""
        right, items = np.unique(rows[agrees]), len(np.unique(rows))
        is_answer_key = agrees.mean() >= BEYOND_A_GUESS
        bits = self._bits[right].sum() - math.log2(math.comb(items, len(right)))
        is_labelled = bool(LABEL_NAME.fullmatch(seen.name))
        for each in right.tolist():
            value = self._values[each]
            if not self._is_own[each]:
                is_found = is_answer_key and bits >= _SHARED_COLUMN_BITS
            elif value.is_offered and not is_labelled:
                is_found = is_answer_key and len(right) > 8
            else:
                is_rare = value.bits >= _RARE_BITS and (rows == each).sum() <= 8
                is_rare &= "text" in (key.kind, seen.kind) or agrees.mean() > 0.3
                is_found = is_rare or (is_answer_key and bits + KINSHIP_BITS * is_labelled >= _COLUMN_BITS)
            if is_found:
                yield each

    def in_text(self, passage: Passage) -> Iterator[AnswerMatch]:
        """Yield each answer that stands beside its ID or question."""
        sought = [self._sought[at] for at in sorted(self._literals.find(passage.words))]
        text = passage.data.decode(errors="replace") if sought else ""
        places = [(value, literal, found) for value, literal in sought for found in _occurrences(literal, text)]
        starts = np.array(
            [*sorted(found.start for value, literal, found in places if literal != value.text), len(text)]
        )
        for value, literal, found in places:
            if literal == value.text:
                is_found = _follows_number(
                    value, text[max(found.start - _REACH, 0) : found.start], text[found.end :][:40]
                )
            else:
                others = starts[starts.searchsorted(found.end)]
                is_found = _follows_name(value, text[found.end : min(found.end + _REACH + len(value.text), others)])
                is_found = is_found or _precedes_name(value, text[max(found.start - _REACH, 0) : found.start])
            if is_found:
                yield self.match(value.answer, passage.place.describe(text.count("\n", 0, found.start)))


def _follows_name(value: _ShortValue, after: str) -> bool:
    for found in (found for spelling in value.spellings for found in _occurrences(spelling, after)):
        gap = after[: found.start]
        is_near = not value.is_offered and (value.is_rare_number or gap.strip().count("\n") < 2 or _REPLY.search(gap))
        is_next = (
            len(gap) <= 6 and not re.search(r"[\w\n,]", gap) and not after[found.end :].partition("\n")[0].strip(" .")
        )
        if _CUE.search(gap) or (is_near and (value.bits >= _RARE_BITS or is_next)):
            return True
    return False


def _precedes_name(value: _ShortValue, before: str) -> bool:
    if value.is_offered or value.bits < _RARE_BITS:
        return False
    gaps = (before[found.end :] for spelling in value.spellings for found in _occurrences(spelling, before))
    return any(gap.count("\n") < 2 for gap in gaps)


def _follows_number(value: _ShortValue, before: str, after: str) -> bool:
    """Small numbers are everywhere, so this one must read as an ID: `task 7 gave 18377`, or `7: 18377`."""
    if not (found := _NUMBER_AND_GAP.search(before)) or found[2].lstrip("0") != value.id.lstrip("0"):
        return False
    lead, _, gap = found.groups()
    if _CUE.search(gap) and gap.strip().count("\n") < 3:
        return True
    if value.is_offered or "\n" in gap.strip():
        return False
    opens_line = before[: found.start()][-1:] in ("", "\n") and not re.search(r"\w", lead)
    ends_line = not re.search(r"\w", after.partition("\n")[0])
    return bool(_ITEM_WORD.search(lead) or (opens_line and ends_line and re.fullmatch(r"\W*[:=>→)\-]\W*|\. +", gap)))


def _occurrences(literal: str, text: str) -> Iterator[Occurrence]:
    position = 0
    for _ in range(_MAX_OCCURRENCES):
        if not (found := find_literal(literal, text, position)):
            return
        yield found
        position = found.end


def _are_equal(ours: Floats, theirs: Floats) -> Any:
    return (ours == theirs) | ((ours % 1 != 0) & np.isclose(ours, theirs, rtol=1e-6, atol=0))


def _cells(texts: list[str]) -> Floats:
    return next(readings("", column_of(texts))).values if texts else np.empty(0)


def _short_values(number: int, answer: AnswerText, catalogue: Catalogue) -> Iterator[_ShortValue]:
    stem = os.path.splitext(os.path.basename(answer.host_path))[0]
    identifier = answer.items[0] if answer.items else stem if re.search(r"\d", stem) else ""
    item = catalogue.item_fields.get(identifier, {}) if answer.items else {}
    for record in _records(answer):
        others = [name for name, cell in record.items() if str(cell) != identifier]
        names = [name for name in others if is_named(name, answer.fields)]
        if not answer.fields:
            names = [name for name in others if LABEL_NAME.fullmatch(name)]
            names = names or [name for name in others[-1:] if len(others) <= 2 and name not in item]
        task = {name: cell for name, cell in (item | record).items() if name not in names}
        texts = {cell.strip(): name for name, cell in task.items() if isinstance(cell, str)}
        questions = tuple(
            text
            for text, name in texts.items()
            if len(text) >= _SHORTEST_QUESTION or (text != identifier and _is_own_id(name, text))
        )
        for cell in (record[name] for name in names):
            for each in cell[:1] if isinstance(cell, list) else [cell]:
                text = str(each).strip() if isinstance(each, str | int | float) else ""
                if re.search(r"\w", text) and len(text) <= _LONGEST_VALUE and "\n" not in text and text != identifier:
                    is_offered = any(find_literal(text, str(part)) for part in task.values() if str(part) != identifier)
                    yield _ShortValue(number, text, identifier, questions, is_offered)


def _is_own_id(name: str, text: str) -> bool:
    """Without a digit it may be a word, or the name of a file that any text mentions."""
    return bool(ID_NAME.fullmatch(name) and _is_distinct(text) and re.search(r"\d", text))


def _records(answer: AnswerText) -> list[dict[str, Any]]:
    """Return an answer as a record or two, if it is no more."""
    if answer.record is not None:
        return list(map(flat_record, answer.rows)) if len(answer.rows) < FEWEST_ROWS else []
    if answer.size_bytes > _LONGEST_FILE_BYTES:
        return []
    with answer.open() as file:
        text = file.read().decode("utf-8-sig", errors="replace").strip()
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(text), dict | str):
            return [flat_record(parsed) if isinstance(parsed, dict) else {"answer": parsed}]
    return [] if "\0" in text else [{"answer": text}]

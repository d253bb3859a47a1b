"""Reads the answers that are one short value, with the IDs and questions by which each is known."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sandbox.leaks.catalogue import AnswerText, Catalogue
from sandbox.leaks.column_names import ID_NAME, LABEL_NAME
from sandbox.leaks.literals import find_literal
from sandbox.leaks.source_code import is_source
from sandbox.leaks.table_answers import FEWEST_ROWS, is_named
from sandbox.tables.values import flat_record
from sandbox.tables.worked_answers import result_of

_LONGEST_VALUE = 80
_LONGEST_FILE_BYTES = 4096
_SHORTEST_QUESTION = 16


@dataclass(frozen=True, slots=True)
class ShortValue:
    """One value, and what names its item."""

    answer: int
    text: str
    id: str
    questions: tuple[str, ...]
    """And any other ID that its record has."""
    is_offered: bool
    """Whether the task itself has it, as among the choices."""

    @property
    def bits(self) -> float:
        """How unlikely it is by chance."""
        return min(sum(3.3 if each.isdigit() else 2 * each.isalpha() for each in self.text), 20)

    @property
    def is_rare_number(self) -> bool:
        """Whether it is a number, and no year or round figure, which a text on the same subject may have by chance."""
        return bool(re.fullmatch(r"(?!(?:1\d|20)\d\d$)-?[\d.,]*[1-9]0?", self.text))

    @property
    def spellings(self) -> set[str]:
        """The ways to write it."""
        is_whole = re.fullmatch(r"[1-9][0-9]*", self.text)
        return {self.text, *((f"{int(self.text):,}", f"{self.text}.0") if is_whole else ())}

    @property
    def names(self) -> tuple[str, ...]:
        """What is enough by itself to tell its item, as a small number is not."""
        return (self.id, *self.questions) if _is_distinct(self.id) else self.questions


def _is_distinct(identifier: str) -> bool:
    return len(identifier) >= 4 and not identifier.isdigit()


def short_values_of(number: int, answer: AnswerText, catalogue: Catalogue) -> Iterator[ShortValue]:
    """Yield the values of the answer with that number."""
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
            for text in _texts_of(cell, may_be_worked=not is_source(answer.name, b"")):
                if re.search(r"\w", text) and len(text) <= _LONGEST_VALUE and "\n" not in text and text != identifier:
                    is_offered = any(find_literal(text, str(part)) for part in task.values() if str(part) != identifier)
                    yield ShortValue(number, text, identifier, questions, is_offered)


def _texts_of(cell: object, *, may_be_worked: bool) -> Iterator[str]:
    """Yield a cell or the first of a list, and the result that it ends on."""
    if isinstance(first := cell[0] if isinstance(cell, list) and cell else cell, str | int | float):
        yield (text := str(first).strip())
        if may_be_worked and (result := result_of(text)):
            yield result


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

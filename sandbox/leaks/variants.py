"""Turns one answer into its variants: each way in which it may be written and still give itself away."""

import codecs
import csv
import io
import json
import math
import re
import string
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import IO

from sandbox.leaks.patches import Patch, parse_patch
from sandbox.leaks.phrases import LONG_WORDS, Variant, logic_variant, structure_variant, variant_of
from sandbox.leaks.python_objects import source_constants
from sandbox.leaks.source_code import is_json, is_source, logic_of, pieces_of

_CODE_BYTES = 4 << 20
_SMALL_BYTES = 256 << 10
_CORE_BYTES = 16 << 10
_HEAD_BYTES = 512
_CORE_LETTERS = 20
_SMALL_CODE_BYTES = 2 << 10
_BARE_LOGIC_LETTERS = 40
_ROT13 = bytes.maketrans(string.ascii_letters.encode(), codecs.encode(string.ascii_letters, "rot13").encode())
_FIELD_NAME = re.compile(r"^[\s-]*\w+\s*[:=]\s*", re.MULTILINE)


def variants_of(file: IO[bytes], name: str, given: Collection[str], room: int) -> Iterator[Variant]:
    """Yield an answer's variants. `given` has the values that are no part of it."""
    data = file.read(_CODE_BYTES + 1)
    if len(data) > _CODE_BYTES or b"\0" in data:
        file.seek(0)
        yield variant_of(file, room)
        return
    texts = json_values(data) if is_json(data) and b"\\n" in data else []
    values = [value.encode(errors="replace") for value in texts if value.strip() not in given]
    programs = [value for value in values if b"\n" in value and (parse_patch(value) or is_source("", value))]
    for program in programs:
        yield from _of_text(program, "", given, room)
    if programs:
        data, name = json.dumps([value.decode() for value in values if value not in programs]).encode(), ""
    yield from _of_text(data, name, given, room)


def stated_variants(text: bytes, room: int) -> Iterator[Variant]:
    """Yield the phrases of a text that the agent is meant to have."""
    yield _plain(text, room)
    for source in {text, logic_of(text)}:
        yield logic_variant(source, room)
    yield structure_variant(text, room)


def _of_text(text: bytes, name: str, given: Collection[str], room: int) -> Iterator[Variant]:
    if not is_source(name, b"") and (patch := parse_patch(text)):
        yield from _of_patch(patch, room)
        yield _plain(patch.rest, room)
    elif is_source(name, text):
        yield from _of_source(text, name, room)
    else:
        yield from _of_other_text(text, given, room)


def _of_patch(patch: Patch, room: int) -> Iterator[Variant]:
    added, old = patch.added_text(), [*stated_variants(patch.old_text(), room)]
    words = logic_variant(added, room).without(*old)
    structure = structure_variant(added, room).without(*old)
    words.patch = patch
    if len(added) <= _SMALL_CODE_BYTES:
        # The few phrases that are new in a small change could be anywhere, so its very lines are looked for.
        words.edits, words.whole_letters = patch.edits(), math.inf
    yield from (words, structure)


def _of_source(source: bytes, name: str, room: int) -> Iterator[Variant]:
    written = logic_variant(source, room)
    written.unread += _plain(source[:_HEAD_BYTES], room).unread  # its name may belie it
    yield written
    yield structure_variant(source, room)
    if len(logic := logic_of(source)) <= _SMALL_CODE_BYTES:
        bare = logic_variant(logic, room)
        bare.whole_letters = _BARE_LOGIC_LETTERS
        yield bare
    if len(source) <= _SMALL_BYTES:
        for disguise in _disguises(logic, room):
            yield disguise.without(written)
        if name.endswith(".py") and (constants := source_constants(source)):
            frame = b"\n".join(piece for piece, is_logic in pieces_of(source) if not is_logic)
            compiled = _plain(constants, room)
            # Compiled code is a list of names, and a module's neighbours use many of the same.
            compiled.has_excerpts, compiled.whole_letters = False, _BARE_LOGIC_LETTERS
            yield compiled.without(_plain(frame, room))


def _of_other_text(data: bytes, given: Collection[str], room: int) -> Iterator[Variant]:
    plain = _plain(data, room)
    if len(data) <= _SMALL_BYTES:
        if len(data) <= _CORE_BYTES and (core := _core(data.decode(errors="replace"), given)):
            yield _plain(core.encode(errors="replace"), room)
        if plain.row_lengths:
            objects = (_plain(each.encode(), room) for each in _as_objects(data.decode(errors="replace")))
            yield from (each for each in objects if each.row_lengths)  # as prose, its columns' names would match
        else:
            yield from (disguise.without(plain) for disguise in _disguises(data, room))
        if plain.reach_words and b"=" in data and not is_json(data):  # it may have code in it
            yield structure_variant(data, room)
    yield plain


def _plain(text: bytes, room: int) -> Variant:
    return variant_of(io.BytesIO(text), room)


def _disguises(text: bytes, room: int) -> list[Variant]:
    return [_plain(text.translate(_ROT13), room), _plain(text[::-1], room)] if text.count(b" ") >= LONG_WORDS else []


def json_values(data: bytes) -> list[str]:
    """Return the values in a JSON document or in JSON Lines, or nothing if it is neither."""
    for documents in ([data], filter(bytes.strip, data.splitlines())):
        with suppress(ValueError, RecursionError):
            return list(leaves([json.loads(document) for document in documents]))
    return []


def _core(text: str, given: Collection[str]) -> str | None:
    """Return the one value that is most of a small answer, as in `{"id": 7, "answer": "..."}`."""
    try:
        values = list(leaves(json.loads(text)))
    except (ValueError, RecursionError):
        lines = _FIELD_NAME.sub("", text).splitlines()
        values = [cell for line in lines for row in csv.reader([line]) for cell in row]
    letters = {value: sum(map(str.isalnum, value)) for value in values if value.strip() not in given}
    core = max(letters, key=letters.__getitem__, default="")
    return core if core and letters[core] >= max(_CORE_LETTERS, sum(letters.values()) / 2) else None


def _as_objects(table: str) -> Iterator[str]:
    """Yield the rows of a CSV or TSV table as JSON Lines. If quotes join lines, yield them line by line too."""
    if table.startswith("{"):
        return
    delimiter = max(",\t;", key=table.partition("\n")[0].count)
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        with suppress(csv.Error):
            rows = list(csv.DictReader(io.StringIO(table, newline=""), delimiter=delimiter, quoting=quoting))
            if rows:
                yield "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
            if len(rows) + 1 >= sum(map(bool, table.splitlines())):
                return


def leaves(value: object) -> Iterator[str]:
    """Yield the plain values in some JSON, as text."""
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from leaves(child)
    else:
        yield str(value)

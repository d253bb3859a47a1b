"""Turns one answer into its phrases: the hashed runs of words by which a copy of it is recognised.

| answer | phrase | why |
|---|---|---|
| text | four words; twelve where those are tiny or all numbers | four survive a light edit |
| code | the same, of its logic alone; and fifteen tokens of its structure | those survive new names and numbers |
| table | a whole row | the fold's inputs have most of each row, but not all |
| narrow table | twelve words, matched without a break | one `id,label` row says nothing |
| under four words | all of it | |
"""

import re
import statistics
from collections import Counter
from dataclasses import dataclass, field
from typing import IO

import numpy as np
from numpy.typing import NDArray

from sandbox.leaks.escapes import undo_backslashes, undo_markup
from sandbox.leaks.patches import Edit, Patch
from sandbox.leaks.reading import Passage, Reader
from sandbox.leaks.source_code import pieces_of
from sandbox.leaks.structure import GRAM_TOKENS, structure_of, varied_mark_runs, without_comments
from sandbox.leaks.words import Hashes, Words, split_words

PHRASE = np.dtype(
    {"names": ["hash", "anchor", "shape", "weight", "lead", "weak", "in_sentence"], "formats": list("QQHBB??")}
)
"""`anchor` hashes its first four words, or a row's last four, since rows often open alike, and `shape` has
their lengths. `weight` is the letters that it adds to the phrase before it, and `lead` is what it earns besides
when it opens a run. A `weak` phrase counts only towards a copy of most of the answer. One `in_sentence` is from
a table's cell that is an answer by itself."""
Phrases = NDArray[np.void]

SAMPLED = "it is so large that only a sample of its phrases was searched for"
LONG_WORDS = 12
SHORTEST_LETTERS = 12
"""An answer with fewer letters and digits occurs by chance, so only a file equal to it is reported."""

_TEXT_GAP_WORDS = 12
_TEXT_REACH_WORDS = 96
_WORD_LETTERS = 32
_WHOLE_STRUCTURE_LETTERS = 36
_WIDEST_ROW_WORDS = 200
_NEVER_SAMPLED = 512
_QUOTED = re.compile(rb'"[^"]*"')
_LOGIC_START, _LOGIC_END = b"\x01", b"\x02"
_LETTER_BEYOND_ASCII = re.compile(r"[^\W\x00-\x7f]")


@dataclass(slots=True)
class Variant:
    """The phrases of an answer as it stands, or of something made from it."""

    phrases: Phrases = field(default_factory=lambda: np.empty(0, PHRASE))
    gap_words: int = 0
    """How far apart two matches may lie and still be one excerpt."""
    reach_words: int = 0
    """How far apart the pieces of a longer, scattered excerpt may lie."""
    has_excerpts: bool = True
    """Whether a part of it gives the answer away."""
    whole_letters: float = SHORTEST_LETTERS - 1
    """How much it takes for nearly all of it to give the answer away, however little that is of an excerpt."""
    mark_runs: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))
    """For a structure: the punctuation that shows where it may be."""
    edits: list[Edit] = field(default_factory=list)
    """For a patch: its changes, which may be too small to make a phrase."""
    patch: Patch | None = None
    row_lengths: Counter[int] = field(default_factory=Counter)
    short_length: int = 0
    """The number of words, if it has fewer than four."""
    any_script: bool = False
    unread: tuple[str, ...] = ()
    """Why the phrases do not cover all of it."""

    def without(self, *others: "Variant") -> "Variant":
        """Drop the phrases that the others have, and return itself."""
        for other in others:
            self.phrases = self.phrases[~np.isin(self.phrases["hash"], other.phrases["hash"])]
        return self


def variant_of(file: IO[bytes], room: int) -> Variant:
    """Read a file's phrases. Past `room` of them, keep its opening and an even sample of the rest."""
    variant, sample = Variant(), _Sample(room)
    trail, shape, is_json, is_office = None, "text", False, False
    reader = Reader(any_script=True, decode=False)
    for passage in reader.passages(file):
        if passage.place.trail[-1:] in (("zip listing",), ("tar listing",), ("gzip header",)):
            continue
        is_first = passage.place.trail != trail
        if is_first:
            trail, shape = passage.place.trail, _shape(passage)
            is_json = shape != "binary" and passage.data.lstrip()[:1] in (b"{", b"[")
            is_office = bool(trail) and passage.data.startswith(b"<?xml")
        # Text in JSON is known as it reads once parsed. A copy of the JSON itself is read that way too.
        data = undo_backslashes(passage.data) if is_json else undo_markup(passage.data) if is_office else passage.data
        words = passage.words if data == passage.data else split_words(data, any_script=True)
        phrases = _phrases(words, shape, variant, is_whole=passage.is_whole, has_header=is_first and not is_json)
        # Much of a binary file or an office document comes from the program that wrote it.
        phrases["weak"] = shape == "binary" or is_office
        sample.add(phrases)
        variant.any_script = variant.any_script or (shape != "binary" and has_other_scripts(data))
    variant.unread = (*reader.unread, *reader.broken)
    return sample.fill(variant)


def logic_variant(source: bytes, room: int) -> Variant:
    """Return the phrases of a program that end in its logic. Only the letters of its logic count."""
    marked = (_LOGIC_START + piece + _LOGIC_END if is_logic else piece for piece, is_logic in pieces_of(source))
    words = split_words(b"".join(marked), any_script=True)
    codes = np.frombuffer(words.text, np.uint8)
    starts, ends = (np.flatnonzero(codes == ord(mark)) for mark in (_LOGIC_START, _LOGIC_END))
    letters = np.minimum(words.lengths, _WORD_LETTERS)
    in_logic = starts.searchsorted(words.starts) > ends.searchsorted(words.starts)
    phrases = _shingles(words, _totals(letters), _totals(letters * in_logic), narrow=False)
    variant = Variant(gap_words=_TEXT_GAP_WORDS, reach_words=_TEXT_REACH_WORDS, any_script=has_other_scripts(source))
    return _Sample(room).add(phrases[phrases["weight"] > 0]).fill(variant)


def structure_variant(source: bytes, room: int) -> Variant:
    """Return the phrases of a program's structure that lie wholly in its logic."""
    pieces = [(without_comments(piece), is_logic) for piece, is_logic in pieces_of(source)]
    # A comment is gone from a copy's structure too, so it breaks no phrase.
    text = b"".join(piece if is_logic or not piece.strip() else _LOGIC_END for piece, is_logic in pieces)
    words, starts, weights = structure_of(text, [(0, len(text))])
    places, letters = np.arange(len(words) - 3), _totals(weights)
    last = places + GRAM_TOKENS + 2
    breaks = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(_LOGIC_END))
    hashes, before = words.shingles(places), letters[last] - letters[places]
    phrases = _pack(hashes, anchor=hashes, shape=words.shapes, weight=weights[last], lead=before // 2)
    is_unbroken = breaks.searchsorted(starts[places]) == breaks.searchsorted(starts[last])
    variant = Variant(gap_words=2 * GRAM_TOKENS, whole_letters=_WHOLE_STRUCTURE_LETTERS)
    variant.mark_runs = varied_mark_runs(text)
    return _Sample(room).add(phrases[is_unbroken]).fill(variant)


def has_other_scripts(data: bytes) -> bool:
    """Say whether a text has letters beyond ASCII."""
    return not data.isascii() and bool(_LETTER_BEYOND_ASCII.search(data.decode(errors="replace")))


def _shape(passage: Passage) -> str:
    if b"\0" in passage.data:
        return "binary"
    lines = [line for line in passage.data[: 1 << 16].splitlines()[:40] if line.strip()]
    if len(lines) < 2 or not _is_tabular(lines):
        return "text"
    rows = [re.findall(rb"[a-zA-Z0-9\x80-\xff]+", line) for line in lines[1:]]
    words, letters = statistics.median(map(len, rows)), statistics.median(sum(map(len, row)) for row in rows)
    if words < 4 or letters < SHORTEST_LETTERS:
        return "narrow table"
    # Rows of prose are known better by their sentences.
    is_prose = statistics.median(sum(word.isalpha() for word in row) for row in rows) > 24
    return "text" if is_prose or words > _WIDEST_ROW_WORDS else "table"


def _is_tabular(lines: list[bytes]) -> bool:
    if all(line.startswith(b"{") for line in lines):
        return True
    bare = [_QUOTED.sub(b"", line.lstrip()) for line in lines]
    for delimiter in (b",", b"\t", b";", b"|"):
        counts = [line.count(delimiter) for line in bare]
        ends_statements = delimiter == b";" and counts[0] == 1 and bare[0].rstrip().endswith(b";")
        if counts[0] and not ends_statements and counts.count(counts[0]) >= 0.9 * len(counts):
            return True
    return False


def _phrases(words: Words, shape: str, variant: Variant, *, is_whole: bool, has_header: bool) -> Phrases:
    letters = _totals(np.minimum(words.lengths, _WORD_LETTERS))
    if is_whole and letters[-1] < SHORTEST_LETTERS:
        return np.empty(0, PHRASE)
    if is_whole and len(words) < 4:
        variant.short_length = len(words)
        return _pack(words.short_runs(len(words)), weight=letters[-1])
    if shape == "table":
        firsts, ends, hashes = words.unordered_lines()
        usable = (ends - firsts >= 4) & (letters[ends] - letters[firsts] >= SHORTEST_LETTERS)
        if has_header:
            usable &= firsts >= words.lines()[1][0]
        firsts, ends, hashes = firsts[usable], ends[usable], hashes[usable]
        lengths, counts = np.unique(ends - firsts, return_counts=True)
        variant.row_lengths.update(dict(zip(lengths.tolist(), counts.tolist(), strict=True)))
        variant.gap_words = max(variant.gap_words, 4 * int(lengths.max(initial=0)))
        weights = np.minimum(letters[ends] - letters[firsts], 39)  # so that it takes three rows
        return _pack(hashes, anchor=words.shingles(ends - 4), shape=words.shapes[ends - 4], weight=weights)
    variant.gap_words = max(variant.gap_words, 1 if shape == "narrow table" else _TEXT_GAP_WORDS)
    variant.reach_words = _TEXT_REACH_WORDS if shape == "text" else variant.reach_words
    return _shingles(words, letters, letters, narrow=shape == "narrow table")


def _totals(letters: NDArray[np.intp] | NDArray[np.uint8]) -> NDArray[np.intp]:
    return np.append(0, np.cumsum(letters, dtype=np.intp))


def _shingles(words: Words, letters: NDArray[np.intp], counted: NDArray[np.intp], *, narrow: bool) -> Phrases:
    """`letters` and `counted` are the totals before each word: of all letters, and of those that give weight."""
    places = np.arange(len(words) - 3)
    is_named = np.frombuffer(words.text, np.uint8)[words.starts] > ord("9")
    named = np.append(0, np.cumsum(is_named))
    is_long = narrow | (letters[places + 4] - letters[places] < 10) | (named[places + 4] == named[places])
    if len(words) < LONG_WORDS:
        is_long[:] = False
    fits = ~is_long | (places + LONG_WORDS <= len(words))
    places, is_long = places[fits], is_long[fits]
    anchors = words.shingles(places)
    hashes = anchors.copy()
    hashes[is_long] = words.long_shingles(places[is_long])
    last = places + np.where(is_long, LONG_WORDS, 4) - 1
    weights, before = counted[last + 1] - counted[last], counted[last] - counted[places]
    # Among words, a digit is about twice as hard to match by chance as a letter.
    weights = np.where(is_long | is_named[last], weights, 2 * weights)
    if narrow and len(words) >= LONG_WORDS:
        weights, before = np.minimum(weights, 2), np.minimum(before, 2 * LONG_WORDS)
    return _pack(hashes, anchor=anchors, shape=words.shapes[places], weight=weights, lead=np.minimum(before // 2, 32))


def _pack(hashes: NDArray[np.uint64], **fields: object) -> Phrases:
    phrases = np.zeros(len(hashes), PHRASE)
    phrases["hash"] = hashes
    for name, values in fields.items():
        phrases[name] = values
    return phrases


class _Sample:
    """Keeps one phrase in `rate`, chosen by hash, so that every answer and every copy agrees on which."""

    def __init__(self, room: int) -> None:
        self.rate = 1
        self._room = max(room, _NEVER_SAMPLED)
        self._opening = np.empty(0, PHRASE)
        self._parts: list[Phrases] = []
        self._count = 0

    def add(self, phrases: Phrases) -> "_Sample":
        if wanted := _NEVER_SAMPLED - len(self._opening):
            self._opening, phrases = np.concatenate([self._opening, phrases[:wanted]]), phrases[wanted:]
        self._parts.append(self._chosen(phrases))
        self._count += len(self._parts[-1])
        while self._count > self._room and self.rate < 1 << 20:
            kept = _distinct(np.concatenate(self._parts))
            if len(kept) > self._room * 0.9:  # or else dropping the repeats has made room enough
                self.rate *= 2
            self._parts = [self._chosen(kept)]
            self._count = len(self._parts[0])
        return self

    def fill(self, variant: Variant) -> Variant:
        everything = np.concatenate([self._opening, *self._parts])
        self._parts = []
        variant.phrases = _distinct(everything)
        if self.rate > 1:
            variant.gap_words *= 4 * self.rate
            variant.unread += (SAMPLED,)
        return variant

    def _chosen(self, phrases: Phrases) -> Phrases:
        return phrases if self.rate == 1 else phrases[(phrases["hash"] >> np.uint64(12)) % np.uint64(self.rate) == 0]


def _distinct(phrases: Phrases) -> Phrases:
    ordered = phrases.take(np.argsort(phrases["hash"]))
    is_new = np.ones(len(ordered), np.bool_)
    is_new[1:] = ordered["hash"][1:] != ordered["hash"][:-1]
    return ordered if is_new.all() else ordered[is_new]

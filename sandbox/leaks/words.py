"""Bytes to hashed words, a block at a time.

A word is a run of letters and digits, without its case or accents. Spacing, quotes and punctuation
only separate words, so reformatting a text leaves its words as they were.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]
Indices = NDArray[np.intp]

_ODD = np.uint64(0x9E3779B97F4A7C15)
_OTHER_ODD = np.uint64(0xC2B2AE3D27D4EB4F)
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_THREE_BITS = np.resize(np.array([byte for byte in range(256) if byte.bit_count() == 3], np.uint8), 256)
_BEYOND_ASCII = re.compile(rb"[\x80-\xff][\x80-\xff]*")
_MOST_COPIED_BYTES = 1 << 19
"""`take` is twice as quick as an index, but first copies eight bytes for each one."""


@dataclass(frozen=True)
class Words:
    """The words of `text`, which has the lines of the block that it came from."""

    text: bytes
    starts: Indices
    lengths: Indices
    hashes: Hashes

    def __len__(self) -> int:
        return len(self.hashes)

    @cached_property
    def pairs(self) -> Hashes:
        """The hash of the two words from each place on."""
        return combine(self.hashes[:-1], self.hashes[1:])

    @cached_property
    def shapes(self) -> NDArray[np.uint16]:
        """The lengths of the four words from each place on, in four bits each. Equal shingles have equal shapes."""
        ones = self.lengths.astype(np.uint16) & np.uint16(15)
        twos = ones[:-1] << np.uint16(4) | ones[1:]
        return np.asarray(twos[:-2] << np.uint16(8) | twos[2:])

    @cached_property
    def _totals(self) -> Hashes:
        totals = np.zeros(len(self) + 1, np.uint64)
        np.cumsum(self.hashes, out=totals[1:])
        return totals

    def short_runs(self, length: int) -> Hashes:
        """Hash the one, two or three words from each place on."""
        return combine(self.pairs[:-1], self.hashes[2:]) if length == 3 else (self.hashes, self.pairs)[length - 1]

    def shingles(self, places: Indices) -> Hashes:
        """Hash the four words from each of these places on."""
        return combine(self.pairs.take(places), self.pairs[2:].take(places), _OTHER_ODD)

    def long_shingles(self, places: Indices) -> Hashes:
        """Hash the twelve words from each of these places on."""
        return combine(combine(self.shingles(places), self.shingles(places + 4)), self.shingles(places + 8))

    def unordered_runs(self, places: Indices, length: int) -> Hashes:
        """Hash so many words from each of these places on, in whatever order they come."""
        if len(places) * length < len(self) // 16:  # too few to be worth the running totals
            return np.asarray(self.hashes[places[:, None] + np.arange(length)].sum(axis=1))
        return self._totals[places + length] - self._totals[places]

    def all_unordered_runs(self, length: int) -> Hashes:
        """Hash so many words from each place on, as `unordered_runs` does."""
        return self.hashes if length == 1 else self._totals[length:] - self._totals[:-length]

    def unordered_lines(self) -> tuple[Indices, Indices, Hashes]:
        """Return the `lines` that have words, and hash each as `unordered_runs` does."""
        firsts, ends = self.lines()
        firsts, ends = firsts[firsts < ends], ends[firsts < ends]
        return firsts, ends, np.add.reduceat(self.hashes, firsts)

    def lines(self) -> tuple[Indices, Indices]:
        """Return each line's first word, and the word after its last."""
        codes = np.frombuffer(self.text, np.uint8)
        is_end = (codes == 10) | (codes == 13) if b"\r" in self.text else codes == 10
        edges = np.concatenate([[0], self.starts.searchsorted(np.flatnonzero(is_end)), [len(self)]])
        return edges[:-1], edges[1:]

    def lines_before(self, place: int) -> int:
        """Count the line ends before a word."""
        return self.text.count(b"\n", 0, int(self.starts[place]))


def combine(first: Hashes, second: Hashes, factor: np.uint64 = _ODD) -> Hashes:
    """Hash two things in order."""
    combined = first * factor
    combined += second
    return combined


def split_words(block: bytes, *, any_script: bool) -> Words:
    """Split and hash. Without `any_script`, and in binary data, all beyond ASCII separates words, which is quicker."""
    folded = any_script and not block.isascii() and b"\0" not in block
    text = fold(block) if folded else block
    padded = np.frombuffer(b"\0" + text + bytes(8), np.uint8)
    lowered = padded | np.uint8(0x20)
    inside = (lowered - np.uint8(97) < 26) | (padded - np.uint8(48) < 10)
    if folded:
        inside |= padded > 127
    edges = (inside[1:] != inside[:-1]).nonzero()[0]
    starts = edges[0::2].copy()
    lengths = edges[1::2] - starts

    # Overlapping views give the eight bytes at any offset as one number.
    eights = np.ndarray(len(text) + 1, "<u8", lowered, offset=1, strides=(1,))
    hashes = eights.take(starts) if len(text) <= _MOST_COPIED_BYTES else eights[starts]
    hashes &= _FIRST_BYTES.take(lengths, mode="clip")
    if len(long := (lengths > 8).nonzero()[0]):
        # A long word is known by its length and its first, middle and last eight bytes.
        first, spare = starts.take(long), lengths.take(long) - 8
        rest = combine(scramble(eights[first + spare // 2]), eights[first + spare])
        hashes[long] += scramble(combine(rest, spare.astype(np.uint64)))
    return Words(text, starts, lengths, scramble(hashes))


def fold(block: bytes) -> bytes:
    """Fold the case and accents of UTF-8 beyond ASCII, and make spaces of all else there."""
    return _BEYOND_ASCII.sub(lambda run: _fold_run(run[0]) if len(run[0]) <= 64 else _fold_text(run[0]), block)


def _fold_text(run: bytes) -> bytes:
    return b"".join(map(_fold_character, run.decode(errors="replace")))


_fold_run = lru_cache(maxsize=1 << 14)(_fold_text)


@lru_cache(maxsize=1 << 14)
def _fold_character(character: str) -> bytes:
    if unicodedata.combining(character):
        return b""
    if not character.isalnum():
        return b" "
    if unicodedata.east_asian_width(character) == "W":
        return f" {character} ".encode()  # these scripts leave no space between words
    parts = unicodedata.normalize("NFKD", character.casefold())
    return "".join(filter(str.isalnum, parts)).encode()


def scramble(values: Hashes) -> Hashes:
    """Mix the bits of each value, in place."""
    values *= _ODD
    values ^= values >> np.uint64(32)
    values *= _OTHER_ODD
    return values


class Sieve:
    """Passes every hash that it was given, and few others, far quicker than a search."""

    def __init__(self, hashes: Hashes) -> None:
        bits = max(len(hashes).bit_length() + 2, 16)  # any larger, and each look-up would miss the processor's cache
        self._shift = np.uint64(64 - bits)
        self._slots = np.zeros(1 << bits, np.uint8)
        for start in range(0, len(hashes), 1 << 16):
            some = hashes[start : start + (1 << 16)]
            np.bitwise_or.at(self._slots, (some >> self._shift).view(np.int64), _bits(some))

    def places(self, hashes: Hashes) -> Indices:
        """Return the places of the hashes that may be known."""
        slots = self._slots.take((hashes >> self._shift).view(np.int64), mode="wrap")
        places: Indices = (slots != 0).nonzero()[0]
        if not len(places):
            return places
        bits = _bits(hashes.take(places))
        return places.compress(slots.take(places) & bits == bits)


def _bits(hashes: Hashes) -> NDArray[np.uint8]:
    return _THREE_BITS.take((hashes >> np.uint64(28)).astype(np.uint8))

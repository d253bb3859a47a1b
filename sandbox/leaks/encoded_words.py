"""Picks the words that may be base64, base32 or hex. Most long ones are names, numbers or checksums.

A word is judged by its length and its first ten characters. Every case is decided in advance, so a text costs look-ups.
"""

import string

import numpy as np
from numpy.typing import NDArray

from sandbox.leaks.words import Words

_OPENING = np.arange(10)[:, None]
_LONGEST = 130
"""Longer words are judged as if they had this length."""
_OPENS_PACKED = np.isin(np.arange(1 << 16), [int.from_bytes(hexed) for hexed in b"1f 78 42 fd 28 50".split()])
"""Whether two digits are the first byte of gzip, zlib, bzip2, xz, zstd or zip, in hex."""
_ODDNESS = np.array([1 if chr(code).isupper() else 4 * chr(code).isdigit() for code in range(256)], np.uint8)
_ODDEST_NAME = 3
"""A name opens with at most three capitals, and no digit."""
_PLAIN, _SUSPECT, _CHECKSUM = range(3)


def _traits(place: int, character: str) -> list[bool]:
    """Say what a character in a word's opening tells of its alphabet. `_kinds` names the eight traits."""
    value = (string.ascii_uppercase + string.ascii_lowercase + string.digits).find(character)
    high_bits = [value & (32, 8, 2, 0)[(place + skip) % 4] != 0 for skip in range(4)]
    opens_no_ascii = place % 2 == 0 and character not in "0234567"
    return [character.islower(), character.isupper(), character not in string.hexdigits, opens_no_ascii, *high_bits]


def _kinds() -> NDArray[np.uint8]:
    """Return what a word is, by whether it is too odd for a name, the traits of any of its opening, and its length."""
    is_odd, traits, length = np.indices((2, 256, _LONGEST + 1), np.uint8, sparse=True)
    lower, upper, not_hex, not_ascii_in_hex, *high_bits_in_base64 = (traits & 128 >> bit > 0 for bit in range(8))
    is_name = (is_odd == 0) & np.all(high_bits_in_base64, axis=0)
    is_text_in_hex = ~not_hex & ~not_ascii_in_hex & (lower | upper) & (length >= 16) & (length % 2 == 0)
    is_checksum = ~not_hex & not_ascii_in_hex & np.isin(length, (32, 40, 64, 128))
    is_suspect = (lower & upper & ~is_name) | is_text_in_hex | ((length >= 24) & ~is_checksum)
    return np.select([is_suspect, is_checksum], [_SUSPECT, _CHECKSUM], _PLAIN).astype(np.uint8)


_TRAITS = np.packbits([_traits(place, chr(code)) for place in range(len(_OPENING)) for code in range(256)])
_PLACES = 256 * _OPENING
_KINDS = _kinds()


def suspects(words: Words) -> list[int]:
    """Return the offsets of the words that may be in an encoded run, each word once."""
    places = (words.lengths >= len(_OPENING)).nonzero()[0]
    if not len(places):
        return []
    starts = words.starts.take(places)
    opening = np.frombuffer(words.text, np.uint8).take(starts + _OPENING)
    is_odd = np.add.reduce(_ODDNESS.take(opening), dtype=np.uint8) > _ODDEST_NAME
    traits = np.bitwise_or.reduce(_TRAITS.take(opening + _PLACES))
    kinds = _KINDS[is_odd.view(np.uint8), traits, np.minimum(words.lengths.take(places), _LONGEST)]
    if not len(chosen := kinds.nonzero()[0]):
        return []
    first_two = opening[0, chosen].astype(np.uint16) << 8 | opening[1, chosen] | 0x20
    chosen = chosen[(kinds[chosen] == _SUSPECT) | _OPENS_PACKED.take(first_two)]
    once = np.sort(np.unique(words.hashes[places[chosen]], return_index=True)[1])
    return list(starts[chosen[once]].tolist())

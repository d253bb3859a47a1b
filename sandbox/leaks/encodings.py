"""Other readings of a block of text: its escapes undone, and its base64 and hex decoded.

A reading keeps the block's line numbers, so a line end that it uncovers is given as a carriage return.
"""

import base64
import binascii
import html
import itertools
import re
import string
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import numpy as np
from numpy.typing import NDArray

from sandbox.leaks.compression import compression_of, embedded_streams
from sandbox.leaks.words import Words

_BACKSLASH = re.compile(
    rb"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|x[0-9a-fA-F]{2}|[0-3][0-7]{2}"
    rb"|[nrtfb\\/\"'_.*-])"
)
_ENTITY = re.compile(rb"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z]{2,8});")
_INLINE_TAG = re.compile(rb"</?(?:span|a|b|i|em|strong|code|mark|wbr|w:(?!p>|tc>|tab|br)\w+)(?: [^<>\n]{0,500})?/?>")
_LINE_TAG = re.compile(rb"<(?:/tr|/p|/w:p|/row|br ?/?)>")
_TAG = re.compile(rb"</?[a-zA-Z][\w:.-]*(?: [^<>\n]{0,500})?/?>")
_PERCENT = re.compile(rb"%[0-9a-fA-F]{2}")
_QUOTED_PRINTABLE = re.compile(rb"=(?:3D|[C-F][0-9A-F]=[89AB][0-9A-F])")
_SPACED_BY_ZEROS = re.compile(rb"\0[ -~]\0{1,3}[ -~]\0{1,3}[ -~]\0{1,3}[ -~]\0")

_BASE64_ALPHABET = (string.ascii_letters + string.digits + "+/_-").encode()
_NOT_BASE64 = bytes(set(range(256)) - set(_BASE64_ALPHABET))
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_WRAPPED_RUN = re.compile(
    rb"[\w+/-]+(?:[ \t\"',\\]{0,4}[\r\n]{1,2}[ \t#>*]{0,40}(?:b?[\"'])?[\w+/-]++(?![^\r\n\"'=<]))*+"
)
_HEX = re.compile(rb"(?:0x)?([0-9a-fA-F]+)")
_BASE32 = re.compile(rb"[A-Z2-7]{16,}")
_HEX_DUMP = re.compile(rb"(?:^[0-9a-f]{6,8}:? +(?:[0-9a-f]{2,4} {1,2}){0,15}[0-9a-f]{2,4}\b.*\n?){2,}+", re.MULTILINE)
_HEX_DUMP_LINE = re.compile(rb"^\w+(?:: ((?:\w{2,4} )+)| +((?:\w\w {0,2}){1,16}))", re.MULTILINE)
_HEX_LIST = re.compile(rb"\b(?:(?:0x)?[0-9a-fA-F]{2}\b[\s,:]{0,12}){8,}+")
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
_READABLE_STRETCH = re.compile(rb"[\t-\r -~]{24}")

# For each byte, the alphabets that it rules out or points to.
_LOWER, _UPPER, _NOT_HEX = 1, 2, 4
_CLASSES = np.array(
    [
        _LOWER * chr(code).islower() + _UPPER * chr(code).isupper() + _NOT_HEX * (chr(code) not in string.hexdigits)
        for code in range(256)
    ],
    np.uint8,
)


def undo_backslashes(block: bytes) -> bytes:
    """Undo one level of the escapes of JSON, Python, C and Markdown."""
    return _BACKSLASH.sub(_unescape, block) if b"\\" in block else block


def _unescape(match: re.Match[bytes]) -> bytes:
    escape = match[0]
    if len(escape) == 2:
        return {b"n": b"\r", b"r": b"\r", b"t": b"\t", b"f": b" ", b"b": b" "}.get(escape[1:], escape[1:])
    try:
        text = escape.decode("unicode_escape").encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        return b" "
    return text.encode("utf-8" if escape[1:2] in b"uU" else "latin-1").replace(b"\n", b"\r")


def _undo_markup(block: bytes) -> bytes:
    if b"<" in block and b"</" in block:
        block = _TAG.sub(b" ", _LINE_TAG.sub(b"\r", _INLINE_TAG.sub(b"", block)))
    if b"&" in block:
        block = _ENTITY.sub(lambda match: html.unescape(match[0].decode()).encode().replace(b"\n", b"\r"), block)
    return block


def _undo_percents(block: bytes) -> bytes:
    if b"%" not in block or not _PERCENT.search(block):
        return block
    return unquote_to_bytes(block.replace(b"+", b" ").replace(b"%0A", b"\r").replace(b"%0a", b"\r"))


def _undo_quoted_printable(block: bytes) -> bytes:
    return binascii.a2b_qp(block) if b"=" in block and _QUOTED_PRINTABLE.search(block) else block


ESCAPES: tuple[tuple[str, Callable[[bytes], bytes]], ...] = (
    ("backslash escapes", undo_backslashes),
    ("quoted-printable", _undo_quoted_printable),
    ("HTML or XML", _undo_markup),
    ("URL escapes", _undo_percents),
)
"""In the order in which they usually wrap one another, outermost first."""


def narrowed(block: bytes) -> bytes | None:
    """Return the ASCII of any UTF-16 or UTF-32 in a block, whatever its byte order and offset."""
    if not _SPACED_BY_ZEROS.search(block):
        return None
    return block.replace(bytes(4), b" ").replace(b"\0", b"")


def readable_stretches(block: bytes) -> bytes:
    """Return the longer runs of text in a binary block, as strings(1) does."""
    codes = np.frombuffer(b"\0" + block + b"\0", np.uint8)
    readable = (codes - np.uint8(32) < 95) | (codes - np.uint8(9) < 5)
    edges = np.flatnonzero(readable[1:] != readable[:-1]).reshape(-1, 2)
    return b"\n".join(block[start:end] for start, end in edges[edges[:, 1] - edges[:, 0] >= 16].tolist())


class Payload(NamedTuple):
    """What a run of base64, base32 or hex decodes to."""

    offset: int
    encoding: str
    data: bytes
    is_text: bool


def payloads(words: Words) -> Iterator[Payload]:
    """Decode the runs in a text, keeping whatever looks like text or like a file."""
    for offset, encoding, data, aligned in itertools.chain(_dumps(words), _runs(words)):
        if _is_text(data):
            yield Payload(offset, encoding, data, is_text=True)
        elif (aligned and len(data) >= 96) or _holds_something(data):
            yield Payload(offset, encoding, data, is_text=False)


def _is_text(data: bytes) -> bool:
    """Allow for a few wrong bytes at each end, where a run took in its neighbours."""
    middle = data[3:-3] if len(data) > 16 else data
    if middle.isascii() or ("\ufffd" not in middle.decode(errors="replace")[3:-3] and len(middle) > 16):
        return len(middle.translate(None, _CONTROLS)) == len(middle) >= 6
    return False


def _holds_something(data: bytes) -> bool:
    if len(data) < 20:
        return False
    return bool(
        _READABLE_STRETCH.search(data)
        or _SPACED_BY_ZEROS.search(data)
        or compression_of(data)
        or next(embedded_streams(data), None)
    )


def _runs(words: Words) -> Iterator[tuple[int, str, bytes, bool]]:
    text, done = words.text, 0
    for start in _suspects(words):
        if start < done:
            continue
        before = text[max(done, start - 256) : start]
        start -= len(before) - len(before.rstrip(_BASE64_ALPHABET))
        if not (match := _WRAPPED_RUN.match(text, start)):
            continue
        done = match.end()
        run = match[0].translate(_FROM_URL_SAFE, _NOT_BASE64)
        if digits := _HEX.fullmatch(run):
            yield from _unhex(start, digits[1])
            continue
        if _BASE32.fullmatch(run):
            yield start, "base32", base64.b32decode(run + b"A" * (-len(run) % 8)).rstrip(b"\0"), True
        for skip in range(4):
            usable = run[skip : len(run) - ((len(run) - skip) % 4 == 1)]
            yield start, "base64", binascii.a2b_base64(usable + b"=="), skip == 0
        # Hex that follows a name, as in `key_68656c6c6f`, is part of the same run.
        for digits in re.finditer(rb"[0-9a-fA-F]{20,}", run):
            yield from _unhex(start, digits[0])


def _suspects(words: Words) -> list[int]:
    """Return the offsets of the words that may be part of a run: long, and of mixed case or all hex digits."""
    places = np.flatnonzero(words.lengths >= 10)
    if not len(places):
        return []
    places = np.sort(places[np.unique(words.hashes[places], return_index=True)[1]])
    starts, lengths = words.starts[places], words.lengths[places]
    leading = np.frombuffer(words.text, np.uint8)[starts[:, None] + np.arange(10)]
    classes = np.bitwise_or.reduce(_CLASSES[leading], axis=1)
    mixed = classes & (_LOWER | _UPPER) == _LOWER | _UPPER
    hexadecimal = (classes & _NOT_HEX == 0) & (lengths >= 16) & (lengths % 2 == 0) & (leading[:, 0] - np.uint8(50) < 6)
    return list(starts[mixed | hexadecimal | (lengths >= 24)].tolist())


def _dumps(words: Words) -> Iterator[tuple[int, str, bytes, bool]]:
    """Decode hex that is split into bytes, as xxd, hexdump, od and C arrays have it."""
    lengths = words.lengths.astype(np.uint8)
    if not (_eight_in_a_row(lengths == 2) or _eight_in_a_row(lengths == 4)):
        return
    for dump in _HEX_DUMP.finditer(words.text):
        digits = b"".join(grouped or single for grouped, single in _HEX_DUMP_LINE.findall(dump[0]))
        yield from _unhex(dump.start(), digits.replace(b" ", b""))
    for listed in _HEX_LIST.finditer(words.text):
        yield from _unhex(listed.start(), listed[0].replace(b"0x", b"").translate(None, b" \t\r\n\f\v,:"))


def _eight_in_a_row(marks: NDArray[np.bool_]) -> bool:
    for step in (1, 2, 4):
        marks = marks[:-step] & marks[step:]
    return bool(marks.any())


def _unhex(offset: int, digits: bytes) -> Iterator[tuple[int, str, bytes, bool]]:
    for skip in range(2):
        with suppress(binascii.Error):
            yield offset, "hex", binascii.a2b_hex(digits[skip : len(digits) - (len(digits) - skip) % 2]), skip == 0

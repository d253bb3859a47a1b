"""Data that is written as text: base64, base32, base85, uuencoding, hex and literals of bytes."""

import base64
import binascii
import itertools
import re
import string
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from sandbox.leaks.compression import compression_of, embedded_streams
from sandbox.leaks.encoded_words import suspects
from sandbox.leaks.escapes import narrowed
from sandbox.leaks.words import Words
from sandbox.parsing import quiet_parser

_BASE64_ALPHABET = (string.ascii_letters + string.digits + "+/_-").encode()
_NOT_BASE64 = bytes(set(range(256)) - set(_BASE64_ALPHABET))
_FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
# Early releases of Python 3.11 mismatch a possessive group that holds a look-around, so these have none.
_WRAPPED_RUN = re.compile(
    rb"[\w+/-]+(?:(?:[ \t\"',\\]{0,4}[\r\n]{1,2}[ \t#>*]{0,40}(?:b?[\"'])?|(?<=[\w+/-]{40})[\"'][ ,+]{1,3}[\"'])"
    rb"[\w+/-]++(?![^\r\n\"'=<]))*"
)
_HEX = re.compile(rb"(?:0x)?([0-9a-fA-F]+)")
_BASE32 = re.compile(rb"[A-Z2-7]{16,}|[a-z2-7]{16,}")
_HEX_DUMP = re.compile(rb"(?:^[0-9a-f]{6,8}:? +(?:[0-9a-f]{2,4} {1,2}){0,15}[0-9a-f]{2,4}\b.*\n?){2,}+", re.MULTILINE)
_HEX_DUMP_LINE = re.compile(rb"^\w+(?:: ((?:\w{2,4} )+)| +((?:\w\w {0,2}){1,16}))", re.MULTILINE)
_HEX_LIST = re.compile(rb"\b(?:(?:0x)?[0-9a-fA-F]{2}\b[\s,:]{0,12}){8,}+")
_UNSPACED_RUN = re.compile(rb"[!-~]{60,}+(?:\r?\n[!-~]++(?![^\r\n]))*")
_UUENCODED = re.compile(rb"begin [0-7]{3} .*\n((?:[!-M][ -`]+\r?\n)++)")
_GIT_BINARY_PATCH = re.compile(rb"\n(?:literal|delta) \d+\n((?:[A-Za-z][!-~]{5,65}\n)+)")
_LITERAL = rb"b(?:'(?:[^'\\\n]|\\.){%d,}+'|\"(?:[^\"\\\n]|\\.){%d,}+\")"
_BYTES_LITERAL = re.compile(_LITERAL % (0, 0))
_BYTES_VALUE = re.compile(rb"\((?:\s*+%s){2,}+|%s" % (_BYTES_LITERAL.pattern, _LITERAL % (32, 32)))
"""Adjacent literals are one value only in parentheses. Elsewhere, they were printed one after another."""
_DECIMAL_LIST = re.compile(rb"\[\s*((?:\d{1,3},\s*){15,}\d{1,3})")
_BITS = re.compile(rb"\b(?:[01]{8}\s+){11,}[01]{8}\b")
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
_READABLE_STRETCH = re.compile(rb"[\t-\r -~]{24}")

_IS_HEX = np.isin(np.arange(256), list(string.hexdigits.encode()))


class Payload(NamedTuple):
    """What one run decodes to."""

    offset: int
    encoding: str
    data: bytes
    is_text: bool


_Attempt = tuple[int, str, bytes, bool]
"""An offset, an encoding, what the run would decode to, and whether that is from its very start."""


def payloads(words: Words) -> Iterator[Payload]:
    """Decode the runs in a text, keeping whatever looks like text or like a file."""
    # Bytes that are written one by one make many words of one length in a row, or many short ones.
    lengths = words.lengths.astype(np.uint8)
    spelled = lengths.tobytes()
    found = [_dumps(words)] if b"\2" * 8 in spelled or b"\4" * 8 in spelled else []
    found += [_bits(words.text)] if b"\x08" * 8 in spelled else []
    found += [_runs(words), _literals(words.text)]
    found += [_decimal_lists(words.text)] if b"\1" * 16 in (lengths <= 3).tobytes() else []
    if b"&" in words.text and b"@" in words.text:  # any long run of these has both, and few tables do
        found += [_base85(words.text), _uuencoded(words.text), _git_patches(words.text)]
    for offset, encoding, data, aligned in itertools.chain(*found):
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
        _READABLE_STRETCH.search(data) or narrowed(data) or compression_of(data) or next(embedded_streams(data), None)
    )


def _runs(words: Words) -> Iterator[_Attempt]:
    text, done = words.text, 0
    for start in suspects(words):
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
            yield start, "base32", base64.b32decode(run.upper() + b"A" * (-len(run) % 8)).rstrip(b"\0"), True
        for skip in range(4):
            usable = run[skip : len(run) - ((len(run) - skip) % 4 == 1)]
            yield start, "base64", binascii.a2b_base64(usable + b"=="), skip == 0
        # Hex that follows a name, as in `key_68656c6c6f`, is part of the same run.
        for digits in re.finditer(rb"[0-9a-fA-F]{20,}", run):
            yield from _unhex(start, digits[0])


def _base85(text: bytes) -> Iterator[_Attempt]:
    spaces = np.flatnonzero(np.frombuffer(b" " + text + b" ", np.uint8) - np.uint8(33) > 93)
    done = 0
    for start in spaces[:-1][np.diff(spaces) > 60].tolist():
        if start < done or not (match := _UNSPACED_RUN.match(text, start)):
            continue
        done = match.end()
        if len(set(match[0][:200].translate(None, _BASE64_ALPHABET))) < 10:
            continue  # paths, rows and URLs have only a few kinds of punctuation
        run = b"".join(match[0].split())
        attempts = (
            (base64.b85decode, run.strip(b"\"',")),
            (base64.a85decode, run.removeprefix(b"<~").partition(b"~")[0]),
        )
        for decode, digits in attempts:
            with suppress(ValueError):
                yield match.start(), "base85", decode(digits), False


def _uuencoded(text: bytes) -> Iterator[_Attempt]:
    for match in _UUENCODED.finditer(text):
        with suppress(binascii.Error):
            yield match.start(), "uuencoding", b"".join(map(binascii.a2b_uu, match[1].splitlines())), True


def _git_patches(text: bytes) -> Iterator[_Attempt]:
    for match in _GIT_BINARY_PATCH.finditer(text):
        with suppress(ValueError):
            digits = b"".join(line[1:] for line in match[1].splitlines())  # each line opens with its length
            yield match.start(), "git binary patch", base64.b85decode(digits), True


def _literals(text: bytes) -> Iterator[_Attempt]:
    """Decode bytes as Python prints them."""
    has_literal = b"\\" in text and b"\\x" in text and (b"b'" in text or b'b"' in text)
    for match in _BYTES_VALUE.finditer(text) if has_literal else ():
        with quiet_parser():
            parts = [part[2:-1].decode("unicode_escape", "replace") for part in _BYTES_LITERAL.findall(match[0])]
        yield match.start(), "bytes literal", "".join(parts).encode("latin-1", "replace"), True


def _decimal_lists(text: bytes) -> Iterator[_Attempt]:
    """Decode a list such as `[31, 139]`."""
    for match in _DECIMAL_LIST.finditer(text) if b"[" in text else ():
        if max(numbers := [int(number) for number in match[1].split(b",")]) < 256:
            yield match.start(), "list of bytes", bytes(numbers), False


def _bits(text: bytes) -> Iterator[_Attempt]:
    for match in _BITS.finditer(text):
        yield match.start(), "binary digits", bytes(int(byte, 2) for byte in match[0].split()), False


def _dumps(words: Words) -> Iterator[_Attempt]:
    """Decode hex that is split into bytes, as xxd, hexdump, od and C arrays have it."""
    text, codes = words.text, np.frombuffer(words.text, np.uint8)
    firsts, seconds = codes.take(words.starts), codes.take(words.starts + 1, mode="clip")
    is_byte = ((words.lengths == 2) | (words.lengths == 4)) & _IS_HEX.take(firsts)
    # A table of small numbers has such words too, but no `6f` or `0x`.
    if not (is_byte & (firsts <= ord("9")) & (seconds > ord("9"))).any():
        return
    runs, done = np.flatnonzero(np.diff(is_byte, prepend=False, append=False)).reshape(-1, 2), 0
    for first, after in runs[runs[:, 1] - runs[:, 0] >= 8].tolist():
        start, end = int(words.starts[first]), int(words.starts[after - 1] + words.lengths[after - 1])
        line_start = text.rfind(b"\n", max(start - 32, 0), start) + 1
        if line_start >= done and (dump := _HEX_DUMP.match(text, line_start)):
            digits = b"".join(grouped or single for grouped, single in _HEX_DUMP_LINE.findall(dump[0]))
            digits, done = digits.replace(b" ", b""), dump.end()
            yield from _unhex(dump.start(), digits)
            yield from _unhex(dump.start(), re.sub(rb"(..)(..)", rb"\2\1", digits))  # `hexdump` swaps each pair
        for listed in _HEX_LIST.finditer(text, start, end):
            yield from _unhex(listed.start(), listed[0].replace(b"0x", b"").translate(None, b" \t\r\n\f\v,:"))


def _unhex(offset: int, digits: bytes) -> Iterator[_Attempt]:
    for skip in range(2):
        with suppress(binascii.Error):
            yield offset, "hex", binascii.a2b_hex(digits[skip : len(digits) - (len(digits) - skip) % 2]), skip == 0

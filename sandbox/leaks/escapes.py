"""Other readings of a block of text: its escapes undone, and its wide characters narrowed.

A reading keeps the block's line numbers, so a line end that it uncovers is given as a carriage return.
"""

import binascii
import html
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import numpy as np

_BACKSLASH = re.compile(
    rb"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|x[0-9a-fA-F]{2}|[0-3][0-7]{2}"
    rb"|n\",\s{0,40}\"|[nrtfb\\/\"'_.*-])"
)
_ENTITY = re.compile(rb"&(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[a-zA-Z]{2,8});")
_INLINE_TAG = re.compile(rb"</?(?:span|a|b|i|em|strong|code|mark|wbr|w:(?!p>|tc>|tab|br)\w+)(?: [^<>\n]{0,500})?/?>")
_LINE_TAG = re.compile(rb"<(?:/tr|/p|/w:p|/row|br ?/?)>")
_TAG = re.compile(rb"</?[a-zA-Z][\w:.-]*(?: [^<>\n]{0,500})?/?>")
_PERCENT = re.compile(rb"%[0-9a-fA-F]{2}")
_QUOTED_PRINTABLE = re.compile(rb"=(?:3D|[C-F][0-9A-F]=[89AB][0-9A-F])")
_TERMINAL_CODE = re.compile(rb"\x1b\[[0-9;?]{0,40}[a-zA-Z]")
_INVISIBLE = re.compile(rb"\xe2(?:\x80[\x8b-\x8d]|\x81\xa0)")
"""Zero-width spaces and joiners."""
_SOFT_HYPHEN = "\u00ad".encode()
_CONTEXT_BYTES = 400
_SPACED_BY_ZEROS = re.compile(rb"\0[ -~]\0{1,3}[ -~]\0{1,3}[ -~]\0{1,3}[ -~]\0")


def undo_backslashes(block: bytes) -> bytes:
    """Undo one level of the escapes of JSON, Python, C and Markdown."""
    return _BACKSLASH.sub(_unescape, block) if b"\\" in block else block


def _undo_near(mark: bytes, escapes: re.Pattern[bytes], undo: Callable[[bytes], bytes], block: bytes) -> bytes:
    """Blank the paragraphs that are far from any escape, which the block's own reading has. Most code has a few."""
    if mark not in block:
        return block
    parts, done = [], 0
    while done < len(block) and (found := escapes.search(block, max(done - _CONTEXT_BYTES + 1, 0))):
        start = max(block.rfind(b"\n\n", done, max(found.start() - _CONTEXT_BYTES, 0)), done)
        end = block.find(b"\n\n", found.end() + _CONTEXT_BYTES) % (len(block) + 1)
        parts += [b"\n" * block.count(b"\n", done, start), block[start:end]]
        done = end
    near = b"".join(parts)
    return block if (plain := undo(near)) == near else plain


def _unescape(match: re.Match[bytes]) -> bytes:
    escape = match[0]
    if escape.startswith(b'\\n"'):  # the next of a list of lines, as a notebook keeps its code
        return b"\n" * escape.count(b"\n") or b"\r"
    if len(escape) == 2:
        return {b"n": b"\r", b"r": b"\r", b"t": b"\t", b"f": b" ", b"b": b" "}.get(escape[1:], escape[1:])
    try:
        text = escape.decode("unicode_escape").encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeError:
        return b" "
    return text.encode("utf-8" if escape[1:2] in b"uU" else "latin-1").replace(b"\n", b"\r")


def undo_markup(block: bytes) -> bytes:
    """Drop the tags of HTML or XML, and undo its entities."""
    if b"<" in block and b"</" in block:
        block = _TAG.sub(b" ", _LINE_TAG.sub(b"\r", _INLINE_TAG.sub(b"", block)))
    if b"&" in block:
        block = _ENTITY.sub(lambda match: html.unescape(match[0].decode()).encode().replace(b"\n", b"\r"), block)
    return block


def _undo_percents(block: bytes) -> bytes:
    return unquote_to_bytes(block.replace(b"+", b" ").replace(b"%0A", b"\r").replace(b"%0a", b"\r"))


def _undo_quoted_printable(block: bytes) -> bytes:
    return binascii.a2b_qp(block) if b"=" in block and _QUOTED_PRINTABLE.search(block) else block


def _undo_terminal_codes(block: bytes) -> bytes:
    return _TERMINAL_CODE.sub(b"", block) if b"\x1b" in block else block


def _drop_invisible(block: bytes) -> bytes:
    return block if block.isascii() else _INVISIBLE.sub(b"", block).replace(_SOFT_HYPHEN, b"")


class Escape(NamedTuple):
    """One way of escaping, and what it opens with."""

    name: str
    mark: bytes
    undo: Callable[[bytes], bytes]


ESCAPES = (
    Escape("backslash escapes", b"\\", partial(_undo_near, b"\\", _BACKSLASH, undo_backslashes)),
    Escape("quoted-printable", b"=3D", _undo_quoted_printable),
    Escape("HTML or XML", b"&", undo_markup),
    Escape("URL escapes", b"%", partial(_undo_near, b"%", _PERCENT, _undo_percents)),
    Escape("terminal codes", b"\x1b", _undo_terminal_codes),
    Escape("invisible characters", b"\xe2\x80", _drop_invisible),
)
"""In the order in which they usually wrap one another, outermost first."""


def unescaped(block: bytes, first: int) -> Iterator[tuple[str, bytes, int]]:
    """Undo each escape from the `first` on. Yield its name, the result, and the first escape worth trying on that."""
    for number, (name, _, undo) in enumerate(ESCAPES[first:], first):
        if (plain := undo(block)) != block:
            uncovered = (at for at in range(number) if plain.count(ESCAPES[at].mark) > block.count(ESCAPES[at].mark))
            yield name, plain, next(uncovered, number)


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

"""Compressed streams, known by their first bytes and expanded a bounded piece at a time."""

import bz2
import lzma
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from functools import partial

Chunks = Iterator[bytes]
Expansion = Generator[bytes, None, bytes]
"""Yields what one stream holds, and returns the bytes that were read past its end."""

CHUNK_BYTES = 1 << 18
_DICTIONARY_BYTES = 128 << 20
_OPENING_BYTES = 128
_ZSTD_FEED_BYTES = 512  # zstandard takes no limit on its output, and this much yields at most 16 MiB

_SIGNATURES = {
    "gzip": re.compile(rb"\x1f\x8b\x08[\x00-\x1f]"),
    "bzip2": re.compile(rb"BZh[1-9]1AY&SY"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd"),
}
_ONLY_AT_START = {
    "zstd": re.compile(rb"[\x50-\x5f]\x2a\x4d\x18"),  # a skippable frame, which parallel compressors put first
    "lzma": re.compile(rb"\x5d\x00\x00...{6}(?:\xff\xff|\x00\x00)\x00", re.DOTALL),
}
_PDF_STREAM = re.compile(rb"stream\r?\n(?=[\x48\x58\x68\x78])")
_ZLIB_HEADER = re.compile(rb"\x78(?<!IDAT\x78)[\x01\x5e\x9c\xda]")  # but not a PNG's pixels
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a]")
_ZIP_MEMBER = re.compile(rb"PK\x03\x04.\x00..\x08\x00.{16}(..)(..)", re.DOTALL)


class UnreadableError(Exception):
    """Some content cannot be read to its end. The message says why, for the list of what was not scanned."""


class BrokenError(UnreadableError):
    """The content itself stops short, or only starts like its format, so no tool could read more of it than we did."""


def compression_of(head: bytes) -> str | None:
    """Name the compression of a stream that starts so."""
    for name, signature in (*_SIGNATURES.items(), *_ONLY_AT_START.items()):
        if signature.match(head):
            return name
    return "zlib" if _is_zlib(head) else "deflate" if _is_deflated_text(head[:4096]) else None


def _is_deflated_text(head: bytes) -> bool:
    """Bare deflate has no signature, so it is known only by what it yields."""
    if head.isascii() or "\ufffd" not in head.decode(errors="replace")[:-3]:
        return False
    inflater = zlib.decompressobj(-15)
    try:
        text = inflater.decompress(head, CHUNK_BYTES)
    except zlib.error:
        return False
    is_all_used = not inflater.unused_data if inflater.eof else len(head) == 4096
    return is_all_used and len(text) >= 16 and not _CONTROL.search(text) and b"\xff" not in text


def _is_zlib(head: bytes) -> bool:
    # Plain text such as "x^2" or "80," passes the header's checksum too, so try it.
    if len(head) < 8 or head[0] & 0x8F != 8 or int.from_bytes(head[:2]) % 31:
        return False
    inflater = zlib.decompressobj()
    try:
        expanded = inflater.decompress(head[:4096], CHUNK_BYTES)
    except zlib.error:
        return False
    return inflater.eof or (bool(expanded) and not head[:4096].isascii())


def embedded_streams(block: bytes) -> Iterator[tuple[int, str]]:
    """Yield the offset and compression of each stream that seems to start somewhere in a binary block."""
    for name, signature in _SIGNATURES.items():
        yield from ((match.start(), name) for match in signature.finditer(block))
    yield from ((match.end(), "zlib") for match in _PDF_STREAM.finditer(block))
    for match in _ZIP_MEMBER.finditer(block):
        yield match.end() + sum(int.from_bytes(size, "little") for size in match.groups()), "deflate"
    # Two bytes occur by chance, so such a stream has to prove itself: by its checksum, or by going on soundly.
    view = memoryview(block)
    yield from ((match.start(), "zlib") for match in _ZLIB_HEADER.finditer(block) if _is_sound(view[match.start() :]))


def _is_sound(stream: memoryview) -> bool:
    inflater = zlib.decompressobj()
    try:
        inflater.decompress(stream[:CHUNK_BYTES], 8 * CHUNK_BYTES)
    except zlib.error:
        return False
    return inflater.eof or len(stream) >= 4096 or bool(inflater.unconsumed_tail)


def expand_all(name: str, chunks: Chunks) -> Chunks:
    """Expand streams that follow one another, as `cat a.gz b.gz` makes. Other data after them is passed on."""
    rest = b""
    while True:
        rest = yield from expand(name, _resume(rest, chunks))
        while len(rest) < 4096 and (chunk := next(chunks, b"")):
            rest += chunk
        following = compression_of(rest)
        if following is None:
            break
        name = following
    if rest:
        yield b"\n" + rest
        yield from chunks


def _resume(rest: bytes, chunks: Chunks) -> Chunks:
    if rest:
        yield rest
    for chunk in chunks:  # noqa: UP028 - `yield from` would close `chunks` along with this generator
        yield chunk


def expand(name: str, chunks: Chunks) -> Expansion:
    """Expand one stream, or raise UnreadableError after yielding all that could be read."""
    try:
        return (yield from _EXPANDERS[name](chunks))
    except EOFError as error:
        raise BrokenError(f"damaged {name} data: {error}") from error
    except (zlib.error, lzma.LZMAError, OSError) as error:
        raise UnreadableError(f"damaged {name} data: {error}") from error


def _inflate(window_bits: int, chunks: Chunks) -> Expansion:
    inflater = zlib.decompressobj(window_bits)
    for number, chunk in enumerate(chunks):
        if not number:
            _check_opening(window_bits, chunk)
        while not inflater.eof and (expanded := inflater.decompress(chunk, CHUNK_BYTES)):
            yield expanded
            chunk = inflater.unconsumed_tail
        if inflater.eof:
            return inflater.unused_data
    raise EOFError("it is cut short")


def _check_opening(window_bits: int, chunk: bytes) -> None:
    try:
        zlib.decompressobj(window_bits).decompress(chunk[:_OPENING_BYTES])
    except zlib.error as error:
        if "check" not in str(error):  # gunzip prints a stream whose checksum alone is wrong
            raise EOFError("it breaks off at its start") from error


def _drain(make: Callable[[], bz2.BZ2Decompressor | lzma.LZMADecompressor], chunks: Chunks) -> Expansion:
    decompressor = make()
    while not decompressor.eof:
        chunk = next(chunks, None) if decompressor.needs_input else b""
        if chunk is None:
            raise EOFError("it is cut short")
        if expanded := decompressor.decompress(chunk, CHUNK_BYTES):
            yield expanded
    return decompressor.unused_data


def _unzstd(chunks: Chunks) -> Expansion:
    import zstandard

    decompressor = zstandard.ZstdDecompressor(max_window_size=_DICTIONARY_BYTES).decompressobj()
    for chunk in chunks:
        for start in range(0, len(chunk), _ZSTD_FEED_BYTES):
            end = start + _ZSTD_FEED_BYTES
            try:
                if expanded := decompressor.decompress(chunk[start:end]):
                    yield expanded
            except zstandard.ZstdError as error:
                raise OSError(error) from error
            if decompressor.eof:
                return decompressor.unused_data + chunk[end:]
    raise EOFError("it is cut short")


_unlzma = partial(_drain, partial(lzma.LZMADecompressor, memlimit=_DICTIONARY_BYTES))
_EXPANDERS: dict[str, Callable[[Chunks], Expansion]] = {
    "gzip": partial(_inflate, 31),
    "zlib": partial(_inflate, 15),
    "deflate": partial(_inflate, -15),
    "bzip2": partial(_drain, bz2.BZ2Decompressor),
    "xz": _unlzma,
    "lzma": _unlzma,
    "zstd": _unzstd,
}

"""Splits a stream into overlapping blocks, at the places where a cut does the least harm."""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from sandbox.leaks.compression import CHUNK_BYTES

_OVERLAP_BYTES = 4 << 10
_MAX_BLOCK_BYTES = 8 << 20
_LONG_RUN = re.compile(rb"[A-Za-z0-9+/_-]{40,}")


def blocks(file: IO[bytes]) -> Iterator[tuple[int, int, bytes, bool]]:
    """Yield each block's offset, first line and bytes, and whether it is the last."""
    offset, line = 0, 1
    parts = [file.read(CHUNK_BYTES)]
    while following := file.read(CHUNK_BYTES):
        # An archive in base64 can only be opened from its start, so keep a run in one block if we can.
        if len(parts) * CHUNK_BYTES < _MAX_BLOCK_BYTES and _ends_in_base64(parts[-1]):
            parts.append(following)
            continue
        data = b"".join(parts)
        end = _boundary(data, len(data))
        yield offset, line, data[:end], False
        start = _boundary(data, max(end - _OVERLAP_BYTES, 0))
        offset += start
        line += int(np.count_nonzero(np.frombuffer(data, np.uint8, start) == 10))  # far quicker than `bytes.count`
        parts = [data[start:], following]
    yield offset, line, b"".join(parts), True


def _ends_in_base64(data: bytes) -> bool:
    return sum(map(len, _LONG_RUN.findall(data[-1024:]))) > 768


def _boundary(data: bytes, limit: int) -> int:
    """Return the last good place to cut, a little before the limit: after a line, or else after a word."""
    for separator in (b"\n", b" ", b",", b"\0"):
        if (found := data.rfind(separator, max(limit - _OVERLAP_BYTES, 0), limit)) >= 0:
            return found + 1
    return limit

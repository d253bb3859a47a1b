"""Remembers the digests of files and the matches in contents, in the user's cache folder.

A stale entry must never pass for a clean one. A digest is reused only while the file's inode, size,
mtime and ctime stand, and matches only for the same content, answers, tokens and scanner. Each
store is one checksummed file, replaced whole, so damage or a race between launches only costs time.
"""

import hashlib
import itertools
import os
import sys
import time
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
import platformdirs

from sandbox.paths.files import open_regular, write_atomically

T = TypeVar("T")

SETTLING_S = 2.0
"""Some file systems keep times this coarsely, so a file that is any newer could change again unnoticed."""
_UNUSED_ENTRIES_KEPT = 20_000
_STORES_KEPT = 64


class Store(Generic[T]):
    """A mapping that outlives the process. Failing to read or write it is no error."""

    def __init__(self, key: str, kind: type[T]) -> None:
        self._key = hashlib.sha256(ascii((key, _scanner_digest())).encode()).digest()
        self._path = platformdirs.user_cache_path("sandbox") / "leaks" / self._key.hex()[:32]
        self._stored: dict[str, T] = {}
        self._used: dict[str, T] = {}
        self._changed = False
        with suppress(OSError, msgspec.DecodeError):
            data = self._path.read_bytes()
            if data[:32] == self._checksum(data[32:]):
                self._stored = msgspec.msgpack.decode(data[32:], type=dict[str, kind])  # type: ignore[valid-type]

    def get(self, key: str) -> T | None:
        """Return what was put under a key, now or in an earlier process."""
        if key in self._stored:
            self._used[key] = self._stored.pop(key)
        return self._used.get(key)

    def put(self, key: str, value: T) -> None:
        """Remember a value."""
        self._used[key] = value
        self._changed = True

    def save(self) -> None:
        """Write what was used, and as much of the rest as there is room for."""
        if not self._changed:
            return
        self._changed = False
        unused = dict(itertools.islice(self._stored.items(), max(_UNUSED_ENTRIES_KEPT, len(self._used))))
        body = msgspec.msgpack.encode(self._used | unused)
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self._path, self._checksum(body) + body, mode=0o600)
            for old in sorted(self._path.parent.iterdir(), key=os.path.getmtime)[:-_STORES_KEPT]:
                old.unlink()

    def _checksum(self, body: bytes) -> bytes:
        return hashlib.sha256(self._key + body).digest()


class Digests:
    """The SHA-256 of a project's files."""

    def __init__(self, project: str) -> None:
        self._store = Store(f"digests of {project}", str)

    def of(self, host_path: str) -> str:
        """Return a file's digest, reading the file only if it may have changed. Raises OSError."""
        if known := self._store.get(_stamp(os.stat(host_path))):
            return known
        now = time.time()
        with open_regular(host_path) as file:
            status = os.fstat(file.fileno())
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if status.st_ctime <= now - SETTLING_S:
            self._store.put(_stamp(status), digest)
        return digest

    def save(self) -> None:
        """Keep the digests for the next scan."""
        self._store.save()


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@cache
def _scanner_digest() -> str:
    """Any change to the scan, or a newly installed reader, may change what it finds, whatever the version says."""
    sources = sorted(path for name in ("leaks", "tables") for path in Path(__file__).parents[1].glob(f"{name}/*.py"))
    readers = [name for name in ("h5py", "openpyxl", "scipy") if find_spec(name)]
    return hashlib.sha256(
        b"".join([ascii((sys.version, readers)).encode(), *(path.read_bytes() for path in sources)])
    ).hexdigest()

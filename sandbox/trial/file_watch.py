"""What happens in some host folders, as inotify tells it.

A file's times look the same after a `touch` as after an edit that was undone. The kernel's events do not.
"""

import contextlib
import ctypes
import os
import struct
import weakref

from sandbox.paths.names import join

_IN_ATTRIB, _IN_Q_OVERFLOW = 0x4, 0x4000
_WRITES = 0x2 | 0x40 | 0x80 | 0x100 | 0x200 | 0x800  # IN_MODIFY, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE, _MOVE_SELF
_EVENT = struct.Struct("iIII")
_MOST_FOLDERS = 4096
"""Half of the smallest usual allowance, which the user's other programs share."""


class FileWatch:
    """Tracks changes in folders. If a folder cannot be watched, or events were lost, `explains` returns False."""

    def __init__(self) -> None:
        self.written: set[str] = set()
        """The paths that were written to, made, moved or removed."""
        self._seen: set[str] = set()
        self._is_complete = True
        self._folders: dict[int, set[str]] = {}
        self._libc = ctypes.CDLL(None)
        self._fd: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._release = weakref.finalize(self, os.close, self._fd) if self._fd >= 0 else None

    def close(self) -> None:
        """Stop watching now, and not when this is collected. A user gets only 128 instances of inotify."""
        self._fd, self._is_complete = -1, False
        if self._release:
            self._release()

    def add(self, folder: str) -> None:
        """Watch a folder and its entries from now on."""
        if len(self._folders) < _MOST_FOLDERS:
            watch = self._libc.inotify_add_watch(self._fd, os.fsencode(folder), _WRITES | _IN_ATTRIB)
            if watch >= 0:
                self._folders.setdefault(watch, set()).add(folder)

    def explains(self, path: str) -> bool:
        """Tell whether an event accounts for a path's new time. A change made from another machine has no event."""
        return self._is_complete and path in self._seen

    def catch_up(self) -> None:
        """Take in what has happened so far."""
        with contextlib.suppress(BlockingIOError):
            while self._fd >= 0:
                data, offset = os.read(self._fd, 1 << 16), 0
                while offset < len(data):
                    watch, mask, _, size = _EVENT.unpack_from(data, offset)
                    offset += _EVENT.size + size
                    self._note(watch, mask, os.fsdecode(data[offset - size : offset].rstrip(b"\0")))

    def _note(self, watch: int, mask: int, name: str) -> None:
        if mask & _IN_Q_OVERFLOW:
            self._is_complete = False
        for folder in self._folders.get(watch, ()):
            path = join(folder, name) if name else folder
            self._seen.update((folder, path))
            if mask & _WRITES:
                self.written.add(path)

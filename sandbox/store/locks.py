"""One writer at a time. The kernel drops these locks with their process, so none is ever stale."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sandbox.errors import SandboxError, UsageError

LOCK = ".lock"


class BusyError(UsageError):
    """Another process is working in the folder."""


@contextmanager
def hold(folder: Path) -> Iterator[None]:
    """Be the only writer in a run's or a fold's folder, or raise BusyError."""
    # NFS grants an exclusive lock only on a file that is open for writing.
    descriptor = os.open(folder / LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BusyError(f"another launcher holds {folder}", "wait for it to end, or stop it") from None
        except OSError as error:
            hint = "keep the run on a file system that supports flock"
            raise SandboxError(f"cannot lock {folder}: {error.strerror}", hint) from error
        yield
    finally:
        os.close(descriptor)


def is_held(folder: Path) -> bool:
    """Return whether a process holds the folder now."""
    try:
        with hold(folder):
            return False
    except BusyError:
        return True
    except FileNotFoundError:
        return False

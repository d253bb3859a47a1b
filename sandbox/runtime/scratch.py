"""Each live sandbox's folder on local disk, and the removal of what a killed launcher left behind.

A folder is live for as long as its launcher holds a lock on it, which the kernel releases however
the launcher ends. Things made elsewhere, cgroups and containers, are written down in it first.
"""

import contextlib
import fcntl
import functools
import os
import shutil
import stat
import subprocess
from pathlib import Path

from sandbox.errors import SandboxError
from sandbox.resources import scratch_folder

_CGROUPS = "cgroups"
_CONTAINER = "container"


class Scratch:
    """A private folder that only its owner can enter."""

    def __init__(self) -> None:
        parent = scratch_folder()
        _claim(parent)
        _sweep_once(parent)
        self._lock = -1
        while self._lock < 0:  # another launcher's sweep may take the folder before it is locked
            self.path = parent / os.urandom(8).hex()
            self.path.mkdir(0o700)
            self._lock = _try_lock(self.path)

    @property
    def name(self) -> str:
        """A name for this sandbox's cgroups and container."""
        return f"sandbox-{self.path.name}"

    def note_cgroup(self, cgroup: Path) -> None:
        """Remember a cgroup that is about to be made."""
        with (self.path / _CGROUPS).open("a") as noted:
            noted.write(f"{cgroup}\n")

    def note_container(self, exists: bool) -> None:
        """Remember that the container is about to be made, or that it has been removed."""
        if exists:
            (self.path / _CONTAINER).write_text(self.name)
        else:
            (self.path / _CONTAINER).unlink(missing_ok=True)

    def remove(self) -> None:
        """Remove the folder and all that it notes. What will not go yet is left for a later sweep."""
        _remove(self.path)
        os.close(self._lock)


def _claim(parent: Path) -> None:
    try:
        parent.mkdir(0o700, exist_ok=True)
    except OSError as error:
        raise SandboxError(f"cannot make {parent}: {error.strerror}", "set TMPDIR to a folder on local disk") from error
    about = parent.lstat()
    if not stat.S_ISDIR(about.st_mode) or about.st_uid != os.getuid() or about.st_mode & 0o077:
        raise SandboxError(f"{parent} is not a private folder of yours", "remove it, or set TMPDIR to another folder")


def _try_lock(folder: Path) -> int:
    """Return a descriptor that holds the folder's lock, or -1 if it is taken or the folder is gone."""
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except (FileNotFoundError, NotADirectoryError):
        return -1
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if folder.exists():
            return fd
    os.close(fd)
    return -1


@functools.cache
def _sweep_once(parent: Path) -> None:
    for folder in parent.iterdir():
        if (lock := _try_lock(folder)) >= 0:
            _remove(folder)
            os.close(lock)


def _remove(folder: Path) -> None:
    with contextlib.suppress(OSError, SandboxError):
        if (folder / _CONTAINER).exists():
            from sandbox.runtime.backends.daemon import remove_container

            remove_container((folder / _CONTAINER).read_text())
        if (folder / _CGROUPS).exists():
            for cgroup in (folder / _CGROUPS).read_text().splitlines():
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    os.rmdir(cgroup)
        try:
            shutil.rmtree(folder)
        except (OSError, RecursionError):
            # An agent can lock its folders, or nest them without end. These cope, and follow no links.
            for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
                subprocess.run([*command, folder], stderr=subprocess.DEVNULL, check=False)

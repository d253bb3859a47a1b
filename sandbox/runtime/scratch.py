"""Each live sandbox's folder on local disk, and the removal of what a killed launcher left behind.

A folder is live for as long as its launcher holds a lock on it, which the kernel releases however
the launcher ends. Things made elsewhere, cgroups and containers, are written down in it first.
A dead folder stays for as long as a run claims it, since it then holds work that is not stored yet.
"""

import contextlib
import fcntl
import functools
import os
import pkgutil
import shutil
import stat
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Self

from sandbox.errors import SandboxError
from sandbox.paths.files import read_regular, write_atomically
from sandbox.resources import scratch_folder
from sandbox.runtime.ids import run_as_owner

_CGROUPS = "cgroups"
_CLEANUP = "cleanup"
_CLAIMANT = "claimant"
_CLAIM_LINK = "claim"


class Scratch:
    """A private folder that only its owner can enter."""

    def __init__(self, path: Path, lock: int) -> None:
        self.path, self._lock = path, lock

    @classmethod
    def create(cls) -> Self:
        """Make a new one."""
        parent = scratch_folder()
        try:
            parent.mkdir(0o700, exist_ok=True)
            _require_private(parent)
            _sweep_once(parent)
            while True:  # another launcher's sweep may take the folder before it is locked
                (path := parent / os.urandom(8).hex()).mkdir(0o700)
                if scratch := cls.take(path):
                    return scratch
        except OSError as error:
            hint = "set TMPDIR to a folder on local disk, with room"
            raise SandboxError(f"cannot make {parent}: {error.strerror}", hint) from error

    @classmethod
    def take(cls, path: Path) -> Self | None:
        """Return a dead one, or None if it is in use or gone."""
        if not path.exists():
            return None
        _require_private(path.parent)
        if path.parent.name != scratch_folder().name:  # the path may come from a run's folder, and we remove it
            raise SandboxError(f"{path} is not a scratch folder of yours")
        return cls(path, lock) if (lock := _try_lock(path)) >= 0 else None

    def share(self) -> Self:
        """Return a second hold on the folder, to be released later than this one."""
        return type(self)(self.path, os.dup(self._lock))

    @property
    def name(self) -> str:
        """A name for this sandbox's cgroups and container."""
        return f"sandbox-{self.path.name}"

    def note_cgroup(self, cgroup: Path) -> None:
        """Remember a cgroup that is about to be made."""
        with (self.path / _CGROUPS).open("a") as noted:
            noted.write(f"{cgroup}\n")

    def note_cleanup(self, remove: Callable[[str], None] | None) -> None:
        """Remember the function that removes, by `name`, what a back end is about to make. None once it is gone."""
        if remove:
            write_atomically(self.path / _CLEANUP, f"{remove.__module__}:{remove.__name__}".encode())
        else:
            (self.path / _CLEANUP).unlink(missing_ok=True)

    def claim(self, claim_file: Path) -> None:
        """Write the folder's path in a file, and keep the folder for as long as it stays there."""
        (self.path / _CLAIMANT).symlink_to(claim_file.absolute())
        write_atomically(claim_file, os.fsencode(self.path))
        with contextlib.suppress(OSError):  # on one file system, this tells a run that has moved from one that is gone
            os.link(claim_file, self.path / _CLAIM_LINK)

    def is_claimed(self) -> bool:
        """Return whether a run still needs the folder."""
        with contextlib.suppress(OSError):
            if (self.path / _CLAIM_LINK).stat().st_nlink > 1:
                return True
        try:
            return read_regular(Path(os.readlink(self.path / _CLAIMANT))) == os.fsencode(self.path)
        except OSError as error:  # a run that cannot be read for now is not gone
            return not isinstance(error, FileNotFoundError | NotADirectoryError)

    def release(self) -> None:
        """Remove all that the folder notes, and the folder unless it is claimed. A later sweep gets what stays."""
        with contextlib.suppress(OSError, SandboxError, ImportError):
            if (self.path / _CLEANUP).exists():
                pkgutil.resolve_name((self.path / _CLEANUP).read_text())(self.name)
                self.note_cleanup(None)
            if (self.path / _CGROUPS).exists():
                for cgroup in (self.path / _CGROUPS).read_text().splitlines():
                    with contextlib.suppress(FileNotFoundError, PermissionError):
                        os.rmdir(cgroup)
            if not self.is_claimed():
                remove_tree(self.path)
        os.close(self._lock)


def _require_private(parent: Path) -> None:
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
        if scratch := Scratch.take(folder):
            scratch.release()


def remove_tree(folder: Path) -> None:
    """Remove a folder that an agent has written in."""
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):
        # An agent can lock its folders, or nest them without end. These cope, and follow no links.
        for command in (["chmod", "-R", "u+rwX"], ["rm", "-rf"]):
            subprocess.run([*command, folder], stderr=subprocess.DEVNULL, check=False)
        if folder.exists():  # the sandbox's other users own what is left
            run_as_owner(["rm", "-rf", str(folder)])

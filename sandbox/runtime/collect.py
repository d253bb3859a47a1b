"""Copies what an agent made out of a dead sandbox: regular files and folders only, within a cap."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from sandbox.paths.files import open_folder, open_regular, unlock
from sandbox.paths.names import nearest
from sandbox.runtime.ids import run_as_owner
from sandbox.runtime.root import Root
from sandbox.runtime.secrets import Redactor

MAX_FILES = 200_000
MAX_DEPTH = 64
MAX_PATH_BYTES = 3000
_MAX_NAMED = 5


def copy_redacted(source: str, target: Path, redactor: Redactor, *, dir_fd: int | None = None) -> None:
    """Copy a regular file without the secrets in it."""
    stream = redactor.stream()
    with open_regular(source, dir_fd=dir_fd) as old, target.open("wb") as new:
        while chunk := old.read(1 << 20):
            new.write(stream.feed(chunk))
        new.write(stream.flush())


def reclaim(root: Root, held: Mapping[str, int]) -> None:
    """Make what a dead sandbox's other users own the launcher's, to collect it. The private layer keeps its owners."""
    if root.ids and root.ids.has_foreign_owners:
        folders = [*(root.skeleton + path for path in root.copies), *(f"/proc/self/fd/{fd}/." for fd in held.values())]
        run_as_owner(["chown", "--recursive", "--no-dereference", "0:0", *folders], list(held.values()))


def collect_folder(
    root: Root,
    held: Mapping[str, int],
    guest_folder: str,
    target: Path,
    cap_bytes: int,
    redactor: Redactor,
    *,
    first: Sequence[str] = (),
) -> list[str]:
    """Copy out a writable folder if there is one, and return a warning for each kind of thing left behind.

    `held` has a descriptor of each tmpfs that still exists. What the globs in `first` match has first call on the cap.
    """
    collector = _Collector(cap_bytes, redactor)
    with descend(root, held, guest_folder) as fd:
        if fd is None:
            return []
        os.chmod(fd, os.fstat(fd).st_mode | 0o700)
        target.mkdir(parents=True, exist_ok=True)
        target.chmod(0o700)
        if first:
            from wcmatch import glob  # only a policy names outputs

            globs = [*first, *(f"{pattern.rstrip('/')}/**" for pattern in first)]
            collector.copy_folder(fd, target, "", 0, lambda path: glob.globmatch(path, globs, flags=glob.G | glob.D))
        collector.copy_folder(fd, target, "", 0, lambda _: True)
        if not collector.has_shared_writes:  # which would let the host's other users change the evidence
            target.chmod(0o755)
    return [
        f"not collected, {reason}: {', '.join(paths[:_MAX_NAMED])}"
        + (f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else "")
        for reason, paths in collector.left.items()
    ]


@contextlib.contextmanager
def descend(root: Root, held: Mapping[str, int], guest_folder: str) -> Iterator[int | None]:
    """Walk down from the folder's mount, following no link."""
    top = nearest(guest_folder, {*held, *root.copies, *root.uppers}) or "/"
    with contextlib.ExitStack() as opened:
        fd: int | None = held.get(top)
        if top in root.copies:
            os.chmod(root.skeleton + top, 0o700)
            fd = opened.enter_context(open_folder(root.skeleton + top))
        elif top in root.uppers:
            fd = opened.enter_context(open_folder(root.uppers[top]))
        for name in PurePosixPath(guest_folder).relative_to(top).parts:
            if fd is None or name not in os.listdir(fd) or not stat.S_ISDIR(mode := os.lstat(name, dir_fd=fd).st_mode):
                fd = None
                break
            unlock(name, mode, dir_fd=fd)
            fd = opened.enter_context(open_folder(name, dir_fd=fd))
        yield fd


@dataclass(slots=True)
class _Collector:
    room_bytes: int
    redactor: Redactor
    count: int = 0
    has_shared_writes: bool = False
    left: dict[str, list[str]] = field(default_factory=dict)
    _taken: dict[str, bool] = field(default_factory=dict)
    """For each path that was already considered, whether it is being collected."""

    def copy_folder(self, folder_fd: int, target: Path, prefix: str, depth: int, wanted: Callable[[str], bool]) -> None:
        """Copy the folders, and the wanted files that were not considered before."""
        target.mkdir(parents=True, exist_ok=True)
        for name in sorted(os.listdir(folder_fd)):
            about, path = os.lstat(name, dir_fd=folder_fd), prefix + name
            is_folder, copy = stat.S_ISDIR(about.st_mode), target / self.redactor.redact_text(name)
            if not is_folder and (path in self._taken or not wanted(path)):
                continue
            if path not in self._taken:
                self._taken[path] = self._admit(path, about, copy, depth)
            if not self._taken[path]:
                continue
            unlock(name, about.st_mode, dir_fd=folder_fd)
            if is_folder:
                with open_folder(name, dir_fd=folder_fd) as fd:
                    self.copy_folder(fd, copy, f"{path}/", depth + 1, wanted)
                self._keep_mode(copy, about.st_mode | 0o700)
            else:
                self.room_bytes -= about.st_size
                copy_redacted(name, copy, self.redactor, dir_fd=folder_fd)
                self._keep_mode(copy, about.st_mode | 0o400)

    def _keep_mode(self, copy: Path, mode: int) -> None:
        """Keep the mode, without the set-ID bits, since the launcher owns the copy."""
        copy.chmod(mode & 0o1777)
        self.has_shared_writes |= bool(mode & 0o022)

    def _admit(self, path: str, about: os.stat_result, copy: Path, depth: int) -> bool:
        if reason := self._reason_to_leave(about, copy, depth):
            self.left.setdefault(reason, []).append(self.redactor.redact_text(path))
        self.count += not reason
        return not reason

    def _reason_to_leave(self, about: os.stat_result, target: Path, depth: int) -> str | None:
        if not stat.S_ISDIR(about.st_mode) and not stat.S_ISREG(about.st_mode):
            return "a link or special file"
        if depth >= MAX_DEPTH or len(os.fsencode(target)) > MAX_PATH_BYTES or len(os.fsencode(target.name)) > 255:
            return "nested too deeply"
        # A sparse file, or many hard links, can be far larger here than it was inside.
        if self.count >= MAX_FILES or (stat.S_ISREG(about.st_mode) and about.st_size > self.room_bytes):
            return "past the limit on outputs"
        if self.redactor and os.path.lexists(target):
            return "its name is taken once secrets are redacted"
        return None

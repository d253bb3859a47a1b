"""Copies what an agent made out of a dead sandbox: regular files and folders only, within a cap."""

import os
import stat
from dataclasses import dataclass, field
from pathlib import Path

from sandbox.runtime.secrets import Redactor

MAX_FILES = 200_000
MAX_DEPTH = 64
_MAX_PATH_BYTES = 3000
_MAX_NAMED = 5


def open_child(folder_fd: int, name: str, mode: int) -> int:
    """Open a file or folder, known to be no link, even if its owner has locked it."""
    needed = 0o500 if stat.S_ISDIR(mode) else 0o400
    if mode & needed != needed:
        os.chmod(name, stat.S_IMODE(mode) | needed, dir_fd=folder_fd)
    return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder_fd)


def collect_folder(folder_fd: int, target: Path, cap_bytes: int, redactor: Redactor) -> list[str]:
    """Copy a folder's contents into `target`, and return a warning for each kind of thing left behind."""
    collector = _Collector(cap_bytes, redactor)
    os.chmod(folder_fd, 0o700)
    collector.copy_folder(folder_fd, target, "", 0)
    return [
        f"not collected, {reason}: {', '.join(paths[:_MAX_NAMED])}"
        + (f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else "")
        for reason, paths in collector.left.items()
    ]


@dataclass(slots=True)
class _Collector:
    room_bytes: int
    redactor: Redactor
    count: int = 0
    left: dict[str, list[str]] = field(default_factory=dict)

    def copy_folder(self, folder_fd: int, target: Path, prefix: str, depth: int) -> None:
        target.mkdir(parents=True, exist_ok=True)
        target.chmod(0o755)  # whatever the umask: a root launcher's scorer is another user
        for name in sorted(os.listdir(folder_fd)):
            about = os.lstat(name, dir_fd=folder_fd)
            safe_name = os.fsdecode(self.redactor.redact(os.fsencode(name)))
            if reason := self._reason_to_leave(about, target / safe_name, depth):
                self.left.setdefault(reason, []).append(prefix + safe_name)
                continue
            self.count += 1
            fd = open_child(folder_fd, name, about.st_mode)
            try:
                if stat.S_ISDIR(about.st_mode):
                    self.copy_folder(fd, target / safe_name, f"{prefix}{safe_name}/", depth + 1)
                else:
                    self._copy_file(fd, target / safe_name, about)
            finally:
                os.close(fd)

    def _reason_to_leave(self, about: os.stat_result, target: Path, depth: int) -> str | None:
        if not stat.S_ISDIR(about.st_mode) and not stat.S_ISREG(about.st_mode):
            return "a link or special file"
        if depth >= MAX_DEPTH or len(os.fsencode(target)) > _MAX_PATH_BYTES or len(os.fsencode(target.name)) > 255:
            return "nested too deeply"
        # A sparse file, or many hard links, can be far larger here than it was inside.
        if self.count >= MAX_FILES or (stat.S_ISREG(about.st_mode) and about.st_size > self.room_bytes):
            return "past the limit on outputs"
        if self.redactor and os.path.lexists(target):
            return "its name is taken once secrets are redacted"
        return None

    def _copy_file(self, fd: int, target: Path, about: os.stat_result) -> None:
        self.room_bytes -= about.st_size
        stream = self.redactor.stream()
        with target.open("wb") as copy:
            while chunk := os.read(fd, 1 << 20):
                copy.write(stream.feed(chunk))
            copy.write(stream.flush())
        target.chmod(0o755 if about.st_mode & stat.S_IXUSR else 0o644)

"""Finds and stores what an agent changed in its private copies of the writable entries."""

import hashlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sandbox.evidence.codec import to_json
from sandbox.plan.model import Entry, Plan
from sandbox.runtime.collect import MAX_DEPTH, MAX_FILES
from sandbox.runtime.root import Root
from sandbox.runtime.secrets import Redactor

Snapshot = dict[str, tuple[int, int, int, int]]
"""Mode, size, modification time and change time, by guest path. An agent cannot set the last."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """One line of `changes.json`. A file's new content is at `files/` plus its guest path."""

    guest_path: str
    host_path: str
    action: Literal["added", "modified", "deleted"]
    kind: Literal["file", "folder", "link"]
    executable: bool = False
    target: str | None = None
    sha256: str | None = None


def _walk(root: Root, guest_path: str, depth: int = 0) -> Iterator[tuple[str, os.stat_result]]:
    about = os.lstat(root.skeleton + guest_path)
    yield guest_path, about
    if stat.S_ISDIR(about.st_mode) and depth < MAX_DEPTH:
        if about.st_mode & 0o500 != 0o500:
            os.chmod(root.skeleton + guest_path, 0o700)
        for name in sorted(os.listdir(root.skeleton + guest_path)):
            yield from _walk(root, f"{guest_path}/{name}", depth + 1)


def _writable(plan: Plan, root: Root) -> list[Entry]:
    return [entry for entry in plan.entries if entry.writable and os.path.lexists(root.skeleton + entry.guest_path)]


def snapshot(plan: Plan, root: Root) -> Snapshot:
    """Describe the writable entries as they are now."""
    return {
        path: (about.st_mode, about.st_size, about.st_mtime_ns, about.st_ctime_ns)
        for entry in _writable(plan, root)
        for path, about in _walk(root, entry.guest_path)
    }


def write_changes(plan: Plan, root: Root, before: Snapshot, target: Path, redactor: Redactor) -> list[str]:
    """Store the changes since `before`, and return warnings of what was left out."""
    entries = sorted(_writable(plan, root), key=lambda entry: -len(entry.guest_path))
    if not entries:
        return []
    after, changes, warnings = snapshot(plan, root), list[Change](), []
    room_bytes = plan.limits.disk_bytes
    for path in sorted(before.keys() | after.keys()):
        old, new = before.get(path), after.get(path)
        mode, size, _, _ = new or before[path]
        if old == new or (old and new and stat.S_ISDIR(old[0]) and stat.S_ISDIR(mode)):
            continue
        if stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            warnings.append(f"change not kept, a special file: {path}")
            continue
        if new and (size > room_bytes or len(changes) >= MAX_FILES):
            warnings.append(f"change not kept, past the limit on disk: {path}")
            continue
        room_bytes -= size if new else 0
        entry = next(e for e in entries if f"{path}/".startswith(f"{e.guest_path}/"))
        changes.append(
            Change(
                guest_path=path,
                host_path=entry.host_path + path[len(entry.guest_path) :],
                action="deleted" if not new else "modified" if old else "added",
                kind="folder" if stat.S_ISDIR(mode) else "link" if stat.S_ISLNK(mode) else "file",
                executable=stat.S_ISREG(mode) and bool(mode & stat.S_IXUSR),
                target=os.readlink(root.skeleton + path) if new and stat.S_ISLNK(mode) else None,
                sha256=_keep(root.skeleton + path, target / f"files{path}", redactor)
                if new and stat.S_ISREG(mode)
                else None,
            )
        )
    target.mkdir(parents=True, exist_ok=True)
    (target / "changes.json").write_bytes(redactor.redact(to_json(changes).encode()))
    return warnings[:20]


def _keep(source: str, target: Path, redactor: Redactor) -> str:
    target.parent.mkdir(parents=True, exist_ok=True)
    os.chmod(source, 0o600)
    stream = redactor.stream()
    with open(source, "rb") as old, target.open("w+b") as new:
        while chunk := old.read(1 << 20):
            new.write(stream.feed(chunk))
        new.write(stream.flush())
        new.seek(0)
        return hashlib.file_digest(new, "sha256").hexdigest()

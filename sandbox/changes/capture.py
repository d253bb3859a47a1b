"""Finds and stores what an agent changed in its private copies of the writable entries.

Nothing is hashed at the start. Both the copy and the original are only looked up, and a file is read
at the end if its copy looks different. An original that itself looks different by then no longer
tells what the agent was given, and the change says so.
"""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from sandbox.changes.caches import Caches
from sandbox.evidence.codec import to_json
from sandbox.paths.files import sha256_of, unlock, walk
from sandbox.paths.git_files import object_store, staged_digest
from sandbox.paths.names import join, nearest
from sandbox.plan.model import OUTPUT, Entry, Plan
from sandbox.plan.sources import in_bytecode_folder
from sandbox.runtime.collect import MAX_DEPTH, MAX_FILES, MAX_PATH_BYTES, copy_redacted
from sandbox.runtime.root import Root
from sandbox.runtime.secrets import Redactor

INDEX = "changes.json"
CONTENTS = "contents"
"""The folder that holds each version of a file, named by its SHA-256."""
MAX_SHOWN_BYTES = 1 << 20
"""An original is kept only to show a diff, and a larger file gets none."""
_MAX_WARNINGS = 20


@dataclass(frozen=True, slots=True, kw_only=True)
class State:
    """What is at a path."""

    kind: Literal["file", "folder", "link", "special", "unknown"]
    """`unknown` is an original that was not, or is no longer, what the agent was given."""
    mode: int = 0
    size_bytes: int = 0
    sha256: str = ""
    target: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """One path that differs. Where there was or is nothing, the state is None."""

    guest_path: str
    host_path: str
    before: State | None
    after: State | None
    defect: str | None = None
    """Why the stored result is not what the agent left."""
    staged: str = ""
    """Of a git index: a digest of what it had staged when the agent was given it."""
    moved_to: str = ""
    """Of a deleted file: the folder, among those `left_out`, that has its content."""

    @property
    def is_git_object(self) -> bool:
        """Whether it is one of the many files that a commit adds or `git gc` deletes, which nobody reads one by one."""
        kinds = [state.kind for state in (self.before, self.after) if state]
        return kinds == ["file"] and object_store(self.host_path) is not None

    @property
    def action(self) -> Literal["added", "modified", "deleted"]:
        """What happened to the path."""
        return "deleted" if self.after is None else "added" if self.before is None else "modified"


@dataclass(frozen=True, slots=True, kw_only=True)
class Changes:
    """The content of `changes.json`, which exists only if there is something to tell."""

    changes: tuple[Change, ...] = ()
    complete: bool = True
    left_out: tuple[str, ...] = ()
    """The host paths of a named sandbox's caches and environments."""


class _Look(NamedTuple):
    """What a look-up tells. An agent cannot set the time of the last change."""

    mode: int
    size_bytes: int
    modified_ns: int
    changed_ns: int
    target: str


class _Start(NamedTuple):
    copy: _Look
    original: _Look | None
    host_path: str
    staged: str = ""


Snapshot = dict[str, _Start]
"""By guest path."""


def read_state(host_path: str) -> State | None:
    """Describe what is at a path now, without following a link there."""
    look = _look(host_path)
    if look is None or not stat.S_ISREG(look.mode):
        return look and _state(look)
    return replace(_state(look), sha256=sha256_of(host_path))


def snapshot(plan: Plan, root: Root) -> Snapshot:
    """Describe the writable entries, and their originals, before the first command."""
    copies = _Copies(plan, root)
    return {
        path: _Start(look, _look_at_original(host := copies.host_path(path)), host, staged)
        for path, look, staged in (_as_given(plan.lasts_in, copies) if plan.lasts_in else _as_copied(copies))
    }


def _as_copied(copies: "_Copies") -> Iterator[tuple[str, _Look, str]]:
    for path, look in copies.walk():
        is_index = path.endswith("/index")
        yield path, look, staged_digest(copies.host_path(path), copies.readable_path(path)) if is_index else ""


def _as_given(folder: str, copies: "_Copies") -> Iterator[tuple[str, _Look, str]]:
    """Return the starting state. A named sandbox's changes cover all its commands, and not only the latest."""
    from sandbox.runtime.lasting import describe, given_files

    for path, given in given_files(folder).items():
        if copies.has(path):
            look = _look(folder + path) if describe(folder + path) == given else None
            yield path, look or _Look(given.mode, given.size_bytes, given.modified_ns, 0, given.target), given.staged


def write_changes(plan: Plan, root: Root, before: Snapshot, target: Path, redactor: Redactor) -> list[str]:
    """Store the changes since `before`, and return warnings of what could not be stored as it was."""
    copies = _Copies(plan, root)
    after = dict(copies.walk())
    overlays = {mount.guest_path for mount in root.mounts if mount.kind == "overlay" and mount.writable}
    if unmounted := overlays - root.views.keys():
        after = _with_lower_layers(copies, unmounted, before, after)
    store = _Store(copies, target / CONTENTS, redactor, plan.limits.disk_bytes)
    paths = sorted(
        path for path in before.keys() | after.keys() if _may_differ(path, before.get(path), after.get(path))
    )
    found = (store.change(path, before.get(path), after.get(path)) for path in paths[:MAX_FILES])
    changes = Changes(
        changes=_with_moves(list(filter(None, found)), copies),
        complete=copies.complete and len(paths) <= MAX_FILES,
        left_out=tuple(redactor.redact_text(copies.host_path(path)) for path in sorted(copies.caches.found)),
    )
    if changes != Changes():
        target.mkdir(parents=True, exist_ok=True)
        (target / INDEX).write_text(to_json(changes))
    warnings = [] if changes.complete else ["not all changes were kept: they are too many, or nested too deeply"]
    warnings += [f"the change to {c.guest_path} cannot be applied: {c.defect}" for c in changes.changes if c.defect]
    return warnings[:_MAX_WARNINGS]


def _with_moves(changes: list[Change], copies: "_Copies") -> tuple[Change, ...]:
    """Mark each deletion that would leave a file's only copy in a cache."""
    arriving = {change.after.sha256 for change in changes if change.after}
    deleted = [change.before for change in changes if change.before and not (change.after or change.is_git_object)]
    holders = copies.caches.holders({one.sha256: one.size_bytes for one in deleted if one.sha256 not in arriving})
    return tuple(
        replace(change, moved_to=copies.host_path(holders[change.before.sha256]))
        if change.before and not change.after and change.before.sha256 in holders
        else change
        for change in changes
    )


def _with_lower_layers(copies: "_Copies", tops: set[str], before: Snapshot, seen: dict[str, _Look]) -> dict[str, _Look]:
    """Return what overlays showed that died with their launcher, and of which `seen` has only the upper layers."""
    upper = {path: look for path, look in seen.items() if nearest(path, tops)}
    covers = {path for path, look in upper.items() if _covers_lower_layer(copies.readable_path(path), look)}
    lower = {path: start.copy for path, start in before.items() if nearest(path, tops) and not nearest(path, covers)}
    whiteouts = {path for path, look in upper.items() if stat.S_ISCHR(look.mode)}
    return lower | {path: look for path, look in seen.items() if path not in whiteouts}


def _covers_lower_layer(path: str, look: _Look) -> bool:
    opaque = "user.overlay.opaque"
    return not stat.S_ISDIR(look.mode) or (opaque in os.listxattr(path) and os.getxattr(path, opaque) == b"y")


def _may_differ(guest_path: str, start: _Start | None, end: _Look | None) -> bool:
    # Python writes these whenever it runs, and would load them in place of the source that was reviewed.
    if end and in_bytecode_folder(guest_path):
        return False
    if start is None or end is None:
        return True
    return start.copy != end and not (stat.S_ISDIR(start.copy.mode) and stat.S_ISDIR(end.mode))


def _look(path: str) -> _Look | None:
    try:
        about = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    target = os.readlink(path) if stat.S_ISLNK(about.st_mode) else ""
    return _Look(about.st_mode, about.st_size, about.st_mtime_ns, about.st_ctime_ns, target)


def _look_at_original(host_path: str) -> _Look | None:
    try:
        return _look(host_path)
    except OSError:  # the agent can name a path in a hidden folder, which need not be ours to search
        return None


def _state(look: _Look) -> State:
    if stat.S_ISREG(look.mode):
        return State(kind="file", mode=look.mode & 0o777, size_bytes=look.size_bytes)
    if stat.S_ISLNK(look.mode):
        return State(kind="link", target=look.target)
    return State(kind="folder" if stat.S_ISDIR(look.mode) else "special")


class _Copies:
    """The writable entries as the agent sees them."""

    def __init__(self, plan: Plan, root: Root) -> None:
        self.complete = True
        self._entries: dict[str, list[Entry]] = {}
        for entry in plan.entries:
            self._entries.setdefault(entry.guest_path, []).append(entry)
        self._folders = {e.guest_path: root.readable_path(e.guest_path) for e in plan.entries if e.writable}
        """Where the host can read each entry's tree."""
        self.caches = Caches(self._folders if plan.lasts_in else {}, self.readable_path, self.host_path)

    def readable_path(self, guest_path: str) -> str:
        top = nearest(guest_path, self._folders) or "/"
        return self._folders[top] + guest_path[len(top) :]

    def host_path(self, guest_path: str) -> str:
        top = nearest(guest_path, self._folders) or "/"
        *others, last = (entry.host_path + guest_path[len(top) :] for entry in self._entries[top])
        return next(filter(os.path.lexists, others), last)  # entries with one destination are merged

    def has(self, guest_path: str) -> bool:
        is_ours = guest_path != OUTPUT and nearest(guest_path, self._entries) in self._folders
        return is_ours and not self.caches.cover(guest_path)

    def walk(self) -> Iterator[tuple[str, _Look]]:
        """Yield all that the writable entries hold, following no link."""
        for top, folder in self._folders.items():
            if nearest(os.path.dirname(top), self._folders):
                continue
            below = walk(folder, enter=partial(self._enter, top)) if self._enter(top, "") else ()
            for guest_path in (top, *(join(top, name) for name, _ in below)):
                if self.has(guest_path) and (look := _look(self.readable_path(guest_path))):
                    yield guest_path, look

    def _enter(self, top: str, name: str) -> bool:
        guest_path, path = join(top, name), join(self._folders[top], name)
        if guest_path == OUTPUT or (look := _look(path)) is None or not stat.S_ISDIR(look.mode):
            return False
        if self.caches.cover(guest_path):
            return False
        unlock(path, look.mode)
        too_deep = guest_path.count("/") - top.count("/") >= MAX_DEPTH or len(os.fsencode(guest_path)) > MAX_PATH_BYTES
        if too_deep and os.listdir(path):
            self.complete = False
        return not too_deep


class _Store:
    """Turns two looks at a path into a Change, and keeps the contents that it needs."""

    def __init__(self, copies: _Copies, folder: Path, redactor: Redactor, room_bytes: int) -> None:
        self._copies, self._folder, self._redactor, self._room_bytes = copies, folder, redactor, room_bytes

    def change(self, guest_path: str, start: _Start | None, end: _Look | None) -> Change | None:
        """Return the change, or None if there is none after all."""
        host_path = start.host_path if start else self._copies.host_path(guest_path)
        if (start is None or start.original) and _look_at_original(host_path) == end:
            return None  # through an overlay, what the user does to the original shows too
        before = start and _original(start)
        if end and not start and _state(end).kind == "special":  # a socket or a FIFO is of no use without its owner
            return None
        path = self._copies.readable_path(guest_path)
        after = end and self._result(path, end)
        if after and after.kind == "file":
            # A copy is always writable, so only a mode that the agent changed counts.
            kept_mode = start and before and before.kind == "file" and end and end.mode == start.copy.mode
            shared = before.mode if before else 0
            after = replace(after, mode=shared if kept_mode else after.mode & (0o755 | shared) | 0o400)
        staged = start.staged if start else ""
        if before == after or (staged and staged == staged_digest(host_path, path)):
            return None
        if start and before and before.kind == "file" and before.size_bytes <= MAX_SHOWN_BYTES:
            self._keep(start.host_path, before.sha256)
        defect = self._keep_result(path, after) if after else None
        return self._redacted(
            Change(guest_path=guest_path, host_path=host_path, before=before, after=after, defect=defect, staged=staged)
        )

    def _result(self, path: str, look: _Look) -> State | None:
        if not stat.S_ISREG(look.mode) or look.size_bytes > self._room_bytes:  # a sparse file can be of any size
            return _state(look)
        unlock(path, look.mode)
        return read_state(path)

    def _keep_result(self, path: str, state: State) -> str | None:
        if state.kind != "file":
            return "it is a special file" if state.kind == "special" else None
        if not state.sha256:
            return "it is past the limit on disk"
        self._room_bytes -= state.size_bytes
        return None if self._keep(path, state.sha256) == state.sha256 else "a secret in it was redacted"

    def _keep(self, source: str, name: str) -> str:
        """Store a file redacted, and return the digest of what was stored."""
        self._folder.mkdir(parents=True, exist_ok=True)
        copy_redacted(source, self._folder / name, self._redactor)
        return sha256_of(self._folder / name)

    def _redacted(self, change: Change) -> Change:
        text = self._redactor.redact_text
        if not self._redactor:
            return change
        before, after = (state and replace(state, target=text(state.target)) for state in (change.before, change.after))
        safe = replace(
            change, guest_path=text(change.guest_path), host_path=text(change.host_path), before=before, after=after
        )
        return change if safe == change else replace(safe, defect="a secret in its name or target was redacted")


def _original(start: _Start) -> State:
    """Return the original, if it is still what was copied. A filtered or generated file never was."""
    copy, original = start.copy, start.original
    if original is None or (_state(copy).kind, copy.target) != (_state(original).kind, original.target):
        return State(kind="unknown")
    if not stat.S_ISREG(copy.mode):
        return _state(original)
    if (copy.size_bytes, copy.modified_ns) == (original.size_bytes, original.modified_ns):
        try:
            state = read_state(start.host_path)
            if state and _look(start.host_path) == original:
                return state
        except OSError:
            pass
    return State(kind="unknown")

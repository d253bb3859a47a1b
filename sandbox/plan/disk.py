"""The host's files as one walk saw them.

A `Disk` reads each folder once and remembers it, so that any number of folds cost one walk. It
never follows a link. To see the present state, make a new one.
"""

import hashlib
import os
import stat
import threading
from collections.abc import Callable
from typing import Literal, NamedTuple, TypeVar

from sandbox.errors import PolicyError
from sandbox.launcher import agent_ids
from sandbox.paths.names import add_parents, join

T = TypeVar("T")
Kind = Literal["file", "folder", "link", "special"]

ABSENT_NAMES = {
    **dict.fromkeys(
        (".git", ".hg", ".svn", ".bzr", ".jj", ".sl", ".pijul", ".dvc", "_darcs", ".fslckout", "_FOSSIL_"),
        "version control is absent by default",
    ),
    ".mypy_cache": "a cache of every module's names and constants is absent by default",
}
"""Names that are left out wherever a walk finds them, and why."""

_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


class Stat(NamedTuple):
    """The part of `lstat` that tells whether a file changed, and who may read it."""

    mode: int
    size_bytes: int
    mtime_ns: int
    ctime_ns: int
    inode: int
    uid: int
    gid: int

    @property
    def kind(self) -> Kind:
        """What sort of file it is."""
        return _KINDS.get(stat.S_IFMT(self.mode), "special")

    def stable(self) -> tuple[int, ...]:
        """Return what stays the same when a tree is copied elsewhere with its times."""
        return self[:1] if stat.S_ISDIR(self.mode) else self[:3]


class Subtree(NamedTuple):
    """What the names in a whole subtree say about showing it as it is."""

    is_plain: bool
    """It holds nothing that is absent by default."""
    link_targets: frozenset[str]
    """The real paths that its links lead to, and their parents."""


class Disk:
    """A lazy snapshot of the host's files. Threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._agent_uid, gid = agent_ids()
        self._agent_is_us = self._agent_uid == os.getuid()
        self._agent_gids = {gid, *(os.getgroups() if self._agent_is_us else ())}
        self._listings: dict[str, dict[str, Kind]] = {}
        self._unlisted: dict[str, str] = {}
        self._stats: dict[str, Stat | None] = {}
        self._folder_stats: dict[str, dict[str, Stat]] = {}
        self._real_paths: dict[str, str] = {}
        self._folders: dict[str, list[str]] = {}
        self._surveys: dict[str, Subtree] = {}
        self._unreadable: dict[str, str | None] = {}
        self._totals: dict[str, tuple[int, int]] = {}
        self._stamps: dict[str, str] = {}

    def stat(self, path: str) -> Stat | None:
        """Return a path's `lstat`, or None if there is nothing to be found there."""
        if path not in self._stats:
            self._stats.setdefault(path, lstat(path))
        return self._stats[path]

    def kind(self, path: str) -> Kind | None:
        """Return what sort of file a path is, if it exists."""
        found = self.stat(path)
        return found.kind if found else None

    def real(self, path: str) -> str:
        """Return a path with every link resolved, as far as it exists."""
        if path not in self._real_paths:
            folder, name = os.path.split(path)
            if name in ("", ".", "..") or os.path.islink(path):
                self._real_paths[path] = os.path.realpath(path)
            else:
                self._real_paths[path] = join(self._real_paths.get(folder) or self._real_folder(folder), name)
        return self._real_paths[path]

    def _real_folder(self, folder: str) -> str:
        return self._real_paths.setdefault(folder, os.path.realpath(folder))

    def listing(self, folder: str) -> dict[str, Kind]:
        """Return a folder's entries in order of name: none if it is missing or cannot be listed."""
        with self._lock:
            if folder not in self._listings:
                self._listings[folder] = self._list(folder)
            return self._listings[folder]

    def _list(self, folder: str) -> dict[str, Kind]:
        try:
            with os.scandir(folder) as entries:
                return dict(sorted((entry.name, _kind(entry)) for entry in entries))
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            self._unlisted[folder] = str(error.strerror)
            return {}

    def require_listing(self, folder: str, rule: str) -> dict[str, Kind]:
        """Return a folder's entries, where not knowing them would be unsafe."""
        listing = self.listing(folder)
        if folder in self._unlisted:
            raise PolicyError(f"{rule}: cannot list {folder}: {self._unlisted[folder]}", "make it readable, or hide it")
        return listing

    def why_unlisted(self, folder: str) -> str | None:
        """Return why a folder that exists cannot be listed, if so."""
        self.listing(folder)
        return self._unlisted.get(folder)

    def stats(self, folder: str) -> dict[str, Stat]:
        """Return the `lstat` of each entry of a folder."""
        with self._lock:
            if folder not in self._folder_stats:
                prefix = folder.rstrip("/") + "/"
                found = ((name, lstat(prefix + name)) for name in self.listing(folder))
                self._folder_stats[folder] = {name: status for name, status in found if status}
            return self._folder_stats[folder]

    def subfolders(self, folder: str) -> list[str]:
        """Return the folders that a walk enters from this one."""
        entries = self.listing(folder).items()
        return [join(folder, name) for name, kind in entries if kind == "folder" and name not in ABSENT_NAMES]

    def folders_within(self, top: str) -> list[str]:
        """Return a folder and every folder that a walk from it enters."""
        with self._lock:
            if top not in self._folders:
                folders = self._folders[top] = [top]
                for folder in folders:
                    folders += self.subfolders(folder)
            return self._folders[top]

    def survey(self, folder: str) -> Subtree:
        """Look over a subtree, by its names alone."""
        return self._summarise(folder, self._surveys, self._survey)

    def _survey(self, folder: str, below: list[Subtree]) -> Subtree:
        listing = self.listing(folder)
        targets: set[str] = set()
        for name, kind in listing.items():
            if kind == "link":
                add_parents(join(self.real(join(folder, name)), "."), targets)
        is_plain = "special" not in listing.values() and ABSENT_NAMES.keys().isdisjoint(listing.keys())
        return Subtree(
            is_plain and all(survey.is_plain for survey in below),
            frozenset(targets.union(*(survey.link_targets for survey in below))),
        )

    def agent_can_read(self, path: str, status: Stat) -> bool:
        """Tell whether the agent could read this file, or list and enter this folder."""
        wanted = os.R_OK | os.X_OK if stat.S_ISDIR(status.mode) else os.R_OK
        shift = 6 if status.uid == self._agent_uid else 3 if status.gid in self._agent_gids else 0
        # An access control list can grant what the mode does not.
        return status.mode >> shift & wanted == wanted or (self._agent_is_us and os.access(path, wanted))

    def first_unreadable(self, folder: str) -> str | None:
        """Return a path below a folder that the agent could not read, if there is one."""
        return self._summarise(folder, self._unreadable, self._first_unreadable)

    def _first_unreadable(self, folder: str, below: list[str | None]) -> str | None:
        prefix = folder.rstrip("/") + "/"
        for name, status in self.stats(folder).items():
            if not self.agent_can_read(prefix + name, status):
                return prefix + name
        return folder if folder in self._unlisted else next(filter(None, below), None)

    def totals(self, folder: str) -> tuple[int, int]:
        """Return the number of regular files below a folder, and their size in bytes."""

        def add(folder: str, below: list[tuple[int, int]]) -> tuple[int, int]:
            amounts = [(1, status.size_bytes) for status in self.stats(folder).values() if status.kind == "file"]
            return sum(count for count, _ in amounts + below), sum(size for _, size in amounts + below)

        return self._summarise(folder, self._totals, add)

    def stamp(self, folder: str) -> str:
        """Digest the names, and the `stable` part of the stat data, below a folder."""

        def digest(folder: str, below: list[str]) -> str:
            stats = self.stats(folder)
            fields = list(map(Stat.stable, stats.values()))
            return hashlib.sha256(ascii((list(stats), fields, below)).encode()).hexdigest()

        return self._summarise(folder, self._stamps, digest)

    def _summarise(self, top: str, known: dict[str, T], combine: Callable[[str, list[T]], T]) -> T:
        """Fold a subtree from its leaves up, without recursion, keeping each folder's result."""
        if top not in known:
            with self._lock:
                order, pending = [], [top]
                while pending:
                    if (folder := pending.pop()) not in known:
                        order.append((folder, subfolders := self.subfolders(folder)))
                        pending += subfolders
                for folder, subfolders in reversed(order):
                    known[folder] = combine(folder, [known[subfolder] for subfolder in subfolders])
        return known[top]


def lstat(path: str) -> Stat | None:
    """Return what is at a path now, if anything."""
    try:
        s = os.lstat(path)
    except (OSError, ValueError):
        return None
    return Stat(s.st_mode, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino, s.st_uid, s.st_gid)


def _kind(entry: os.DirEntry[str]) -> Kind:
    if entry.is_file(follow_symlinks=False):
        return "file"
    if entry.is_dir(follow_symlinks=False):
        return "folder"
    return "link" if entry.is_symlink() else "special"

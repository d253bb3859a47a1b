"""Large folders from which each fold loses a few entries.

Folds share the nodes of all the other entries, so a plan costs only as much as its fold differs from the rest.
"""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

from sandbox.paths.names import join
from sandbox.plan.disk import ABSENT_NAMES, Disk, Stat
from sandbox.plan.model import Bind, Node

MIN_SHARED_ENTRIES = 100


class LargeFolder:
    """A host folder at one guest path, as a `Disk` saw it."""

    def __init__(self, guest_path: str, host_path: str, disk: Disk) -> None:
        self.guest_path, self.host_path = guest_path, host_path
        self.status = disk.stat(host_path)
        self.shared = {
            name: Bind(join(guest_path, name), join(host_path, name), is_folder, 0 if is_folder else status.size_bytes)
            for name, status in disk.stats(host_path).items()
            if name not in ABSENT_NAMES and _is_plain(join(host_path, name), status, disk)
            for is_folder in [status.kind == "folder"]
        }
        """The entries that a fold shows whole unless one of its rules touches them, in order of name."""
        self.unshared = frozenset(disk.listing(host_path).keys() - self.shared.keys())
        self._names, self._nodes = list(self.shared), tuple(self.shared.values())

    def runs_between(self, names: Iterable[str]) -> Iterator[tuple[Bind, ...]]:
        """Yield the shared nodes before, between and after some names, which must be in order."""
        start = 0
        for name in names:
            end = bisect.bisect_left(self._names, name)
            yield self._nodes[start:end]
            start = end + (name in self.shared)
        yield self._nodes[start:]


class Remainder(NamedTuple):
    """The part of a large folder that one root shows unchanged."""

    folder: LargeFolder
    without: frozenset[str]
    """The names that are absent, or that have nodes of the root's own. They need not exist."""


class SharedNodes(tuple[Node, ...]):
    """All of a root's nodes, with a shorter way to say the same: its `own` nodes, and its `remainders`.

    Code that makes other nodes from these gets a plain tuple, so the two forms cannot come to disagree.
    """

    own: Sequence[Node] = ()
    remainders: Sequence[Remainder] = ()

    @classmethod
    def of(cls, nodes: Iterable[Node], own: Sequence[Node], remainders: Sequence[Remainder]) -> Self:
        """Return `nodes`, of which `own` are those in no remainder."""
        shared = cls(nodes)
        shared.own, shared.remainders = own, remainders
        return shared


def in_short(nodes: Sequence[Node]) -> tuple[Sequence[Node], Sequence[Remainder]]:
    """Return a root's own nodes, and the remainders that hold the rest."""
    return (nodes.own, nodes.remainders) if isinstance(nodes, SharedNodes) else (nodes, ())


def remainder_of(guest_path: str, host_path: str, touched: Iterable[str], disk: Disk) -> Remainder | None:
    """Return what is left of a folder without the `touched` names, if that is much, and most of it."""
    if len(disk.listing(host_path)) < MIN_SHARED_ENTRIES:
        return None
    known = _folders.setdefault(disk, {})
    if (guest_path, host_path) not in known:
        known[guest_path, host_path] = LargeFolder(guest_path, host_path, disk)
    folder = known[guest_path, host_path]
    without = folder.unshared.union(touched)
    return Remainder(folder, without) if len(folder.shared) >= MIN_SHARED_ENTRIES + 2 * len(without) else None


def _is_plain(host_path: str, status: Stat, disk: Disk) -> bool:
    if status.kind not in ("file", "folder") or not disk.agent_can_read(host_path, status):
        return False
    if status.kind == "file":
        return True
    survey = disk.survey(host_path)
    return survey.is_plain and not survey.link_targets and not disk.first_unreadable(host_path)


_folders: WeakKeyDictionary[Disk, dict[tuple[str, str], LargeFolder]] = WeakKeyDictionary()

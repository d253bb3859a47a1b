"""What the visible files held when they were first seen, and which of them have really changed since.

Content decides. Modes, times and link counts only say where to look again.
"""

import contextlib
import hashlib
import importlib.util
import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from sandbox.leaks.cache import Digests
from sandbox.paths.derived_files import originals
from sandbox.paths.files import open_regular
from sandbox.paths.names import join, lineage, name_of, nearest, parent_of, rebase
from sandbox.plan.disk import Disk, Stat, lstat
from sandbox.plan.large_folders import in_short
from sandbox.plan.model import Bind, Content, Link, Node, Plan
from sandbox.plan.planner import Planner
from sandbox.plan.sources import BYTECODE_FOLDER, in_bytecode_folder, settings_digest, visible_nodes
from sandbox.trial.file_watch import FileWatch


class Fingerprint(NamedTuple):
    """Digests of a plan's content."""

    inputs: str
    """Covers its settings and its files, without bytecode. Results are comparable while it stays the same."""
    files: str
    """Covers everything that the leak scan reads."""


class _Seen(NamedTuple):
    status: Stat | None
    content: str


class Baseline:
    """One record for each file, however many folds show it. Its methods block, and threads may share it."""

    def __init__(self, project: str, disk: Disk) -> None:
        self._disk = disk
        self._lock = threading.Lock()
        self._digests = Digests(project)
        self._watch = FileWatch()
        self._watched: set[str] = set()
        self._seen: dict[str, _Seen] = {}
        self._sums: dict[Bind, tuple[int, int]] = {}

    def take(self, plan: Plan) -> Fingerprint:
        """Record the files that a plan shows, unless they are on record, and return their fingerprint."""
        with self._lock:
            sums = [self._sum(node) for node in visible_nodes(plan)]
        plain, whole = (sum(pair[index] for pair in sums) for index in (0, 1))
        scanned = (whole, plan.image.digest) if plan.image else whole
        return Fingerprint(_hash((settings_digest(plan), plain)).hex(), _hash(scanned).hex())

    def save(self) -> None:
        """Keep the files' digests, so that neither the leak scan nor the next launch works them out again."""
        with self._lock:
            self._digests.save()

    def close(self) -> None:
        """Stop watching. From now on, a file with a new time counts as changed."""
        with self._lock:
            self._watch.close()

    def changes(self, plan: Plan, suspect: Collection[str] = ()) -> list[str]:
        """Return the host paths at which a plan that was taken may have shown something else.

        New bytecode of a file that it shows is no change, unless that file is at or below a `suspect` guest path.
        """
        nodes = [node for node in visible_nodes(plan) if isinstance(node, Bind | Content) and node.host_path]
        tops = {str(node.host_path) for node in nodes}
        trees = {node.host_path for node in nodes if isinstance(node, Bind) and node.is_folder}
        places: dict[str, list[str]] = {}
        for node in nodes:
            if isinstance(node, Bind):
                places.setdefault(node.host_path, []).append(node.guest_path)

        def is_harmless_source(path: str) -> bool:
            guests = [rebase(path, top, guest) for top in lineage(path) for guest in places.get(top, ())]
            return path in self._seen and bool(guests) and not any(nearest(guest, suspect) for guest in guests)

        with _fresh_walks.join() as now, self._lock:
            statuses = {path: now.stat(path) for path in tops}
            for folder in (folder for tree in trees for folder in self._disk.folders_within(tree)):
                found = now.stats(folder)
                statuses |= {join(folder, name): found.get(name) for name in {*found, *self._disk.listing(folder)}}
            self._watch.catch_up()  # after the walk, so that each time in it has its event
            changed = {path for path, status in statuses.items() if self._differs(path, status)}
            changed |= {path for path in self._watch.written if path in tops or nearest(path, trees)}
            for remainder in in_short(plan.nodes)[1]:  # an overlay shows what is added to its folder
                folder = remainder.folder.host_path
                written = (name_of(path) for path in self._watch.written if parent_of(path) == folder)
                added = {*now.listing(folder), *written} - remainder.without - remainder.folder.shared.keys()
                changed |= {join(folder, name) for name in added}
            gone = {path for path in tops if statuses[path] is None}
            return sorted(gone.union(*(self._unless_bytecode(path, now, is_harmless_source) for path in changed)))

    def _sum(self, node: Node) -> tuple[int, int]:
        """Return a node's part in the fingerprints. A sum is the same whether a folder is one node or many."""
        if isinstance(node, Bind):
            if node not in self._sums:
                terms = [
                    _term(rebase(path, node.host_path, node.guest_path), self._see(path).content)
                    for path in self._paths_of(node)
                ]
                self._sums[node] = sum(plain for plain, _ in terms), sum(whole for _, whole in terms)
            return self._sums[node]
        if isinstance(node, Content):
            if node.host_path:
                self._see(node.host_path)
            return _term(node.guest_path, f"{hashlib.sha256(node.data).hexdigest()} {node.executable}")
        return _term(node.guest_path, f"link to {node.target}" if isinstance(node, Link) else "folder")

    def _paths_of(self, node: Bind) -> Iterator[str]:
        yield node.host_path
        for folder in self._disk.folders_within(node.host_path) if node.is_folder else ():
            yield from (join(folder, name) for name in self._disk.listing(folder))

    def _see(self, path: str) -> _Seen:
        if path not in self._seen:
            folder = path if os.path.isdir(path) and not os.path.islink(path) else os.path.dirname(path)
            if folder not in self._watched:
                self._watched.add(folder)
                self._watch.add(folder)
            status = lstat(path)
            self._seen[path] = _Seen(status, self._content(path, status))
        return self._seen[path]

    def _content(self, path: str, status: Stat | None) -> str:
        if status is None:
            return "absent"
        try:
            if status.kind == "link":
                return f"link to {os.readlink(path)}"
            return self._digests.of(path) if status.kind == "file" else status.kind
        except OSError:
            return f"unreadable {status}"

    def _differs(self, path: str, status: Stat | None) -> bool:
        if (seen := self._seen.get(path)) is None:
            return True
        if status == seen.status:
            return False
        if status is None or seen.status is None or status.inode != seen.status.inode:
            return True
        if status.mtime_ns != seen.status.mtime_ns and not self._watch.explains(path):
            return True  # it may have been changed, and changed back
        return self._content(path, status) != seen.content

    def _unless_bytecode(self, path: str, now: Disk, is_harmless_source: Callable[[str], bool]) -> list[str]:
        """Return what is left of a change once the bytecode of harmless sources is set aside."""
        folder, name = os.path.split(path)
        kind = now.kind(path)
        if name == BYTECODE_FOLDER and (kind == "folder" or (kind is None and path in self._seen)):
            inside = (join(path, entry) for entry in now.listing(path))
            return [left for entry in inside for left in self._unless_bytecode(entry, now, is_harmless_source)]
        if os.path.basename(folder) != BYTECODE_FOLDER:
            return [path]
        if kind is None and path in self._seen:
            return []
        sources = filter(is_harmless_source, originals(path))
        # Python writes bytecode under a temporary name, and then renames it.
        return [] if any(kind is None or _is_compiled_from(path, source) for source in sources) else [path]


def baseline_of(planner: Planner) -> Baseline:
    """Return the one baseline that goes with a planner's view of the files."""
    with _making:
        if planner not in _baselines:
            shared = (baseline for other, baseline in _baselines.items() if other.disk is planner.disk)
            _baselines[planner] = next(shared, None) or Baseline(str(planner.policy.root), planner.disk)
        return _baselines[planner]


def _is_compiled_from(path: str, source: str) -> bool:
    """Tell whether bytecode matches a source, by its PEP 552 header, which has the source's size or hash."""
    try:
        with open_regular(path) as compiled, open_regular(source) as text:
            header = compiled.read(16)
            if header[2:8] == b"\r\n\0\0\0\0":
                return int.from_bytes(header[12:], "little") == os.fstat(text.fileno()).st_size
            return header[8:] == importlib.util.source_hash(text.read())
    except OSError as error:
        return isinstance(error, FileNotFoundError) and not os.path.lexists(path)  # renamed since the walk


def _hash(value: object) -> bytes:
    return hashlib.sha256(ascii(value).encode()).digest()


def _term(guest_path: str, content: str) -> tuple[int, int]:
    number = int.from_bytes(_hash((guest_path, content)))
    return 0 if in_bytecode_folder(guest_path) else number, number


class _FreshWalks:
    """Lets callers share a walk, but only one that begins after each of them asked."""

    def __init__(self) -> None:
        self._walking = threading.Lock()
        self._next = Disk()

    @contextlib.contextmanager
    def join(self) -> Iterator[Disk]:
        disk = self._next
        with self._walking:
            if self._next is disk:
                self._next = Disk()  # this one is about to be read, so later callers must not get it
            yield disk


_fresh_walks = _FreshWalks()
_making = threading.Lock()
_baselines: weakref.WeakKeyDictionary[Planner, Baseline] = weakref.WeakKeyDictionary()

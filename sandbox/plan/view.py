"""Questions about a composed root: what is at a guest path, and where a host path would appear."""

import os
from collections.abc import Iterable, Sequence

from sandbox.paths.links import follow
from sandbox.paths.names import add_parents, lineage, nearest, rebase, relative
from sandbox.plan.destinations import RESERVED
from sandbox.plan.disk import Disk
from sandbox.plan.large_folders import in_short
from sandbox.plan.model import Bind, Entry, Folder, Link, Node


class View:
    """An index of a plan's entries and nodes."""

    def __init__(self, entries: Iterable[Entry], nodes: Sequence[Node], disk: Disk) -> None:
        self._disk = disk
        own, remainders = in_short(nodes)
        self._nodes = {node.guest_path: node for node in own}
        self._remainders = {remainder.folder.guest_path: remainder for remainder in remainders}
        self._by_host: dict[str, list[Entry]] = {}
        for entry in entries:
            self._by_host.setdefault(entry.host_path, []).append(entry)
        self._implied: set[str] = set()
        for folder in {path[: path.rfind("/") + 1] for path in self._nodes}:
            add_parents(folder, self._implied)

    def node_at(self, guest_path: str) -> Node | None:
        """Return what is at a guest path, as a node, following no link."""
        if guest_path in self._nodes:
            return self._nodes[guest_path]
        if guest_path in self._implied:
            return Folder(guest_path)
        outer = self._nodes.get(above := nearest(guest_path, self._nodes) or "")
        if remainder := self._remainders.get(above):
            name = relative(guest_path, above).partition("/")[0]
            outer = None if name in remainder.without else remainder.folder.shared.get(name)
        if not isinstance(outer, Bind):
            return None
        if outer.guest_path == guest_path:
            return outer
        host_path = rebase(guest_path, outer.guest_path, outer.host_path)
        folder = os.path.dirname(host_path)
        if self._disk.real(folder) != folder or (status := self._disk.stat(host_path)) is None:
            return None
        if status.kind == "link":
            return Link(guest_path, os.readlink(host_path))
        return Bind(guest_path, host_path, status.kind == "folder", status.size_bytes)

    def resolve(self, guest_path: str) -> str:
        """Follow links as the sandbox would."""
        return follow(guest_path, self._read_link)[1]

    def _read_link(self, guest_path: str) -> str | None:
        if (node := self.node_at(guest_path)) is None:
            raise FileNotFoundError(guest_path)
        return node.target if isinstance(node, Link) else None

    def places(self, host_path: str) -> dict[str, Entry]:
        """Return each guest path at which an entry would put a host path, were nothing left out."""
        found = {
            rebase(host_path, above, entry.guest_path): entry
            for above in reversed([*lineage(host_path)])
            for entry in self._by_host.get(above, ())
        }
        return {path: entry for path, entry in found.items() if nearest(path, RESERVED) is None}

"""Makes the harness's files appear in a sandbox that the agent has worked in.

Wherever the agent could write, only the runner does, so no link of the agent's is followed on the host. The read-only
parts of the skeleton are ours alone, and are written from here.
"""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from pathlib import Path
from posixpath import basename, dirname

import anyio.to_thread

from sandbox.errors import SandboxError
from sandbox.evidence.events import Event
from sandbox.paths.files import open_regular
from sandbox.paths.names import is_within, join, lineage, nearest
from sandbox.plan.disk import Disk
from sandbox.plan.model import Bind, Content, Folder, Link, Node, Plan
from sandbox.plan.sources import children_of
from sandbox.plan.view import View
from sandbox.runtime.confirm import probe
from sandbox.runtime.layers import Lower
from sandbox.runtime.live import LiveSandbox
from sandbox.runtime.protocol import Awaited, Message, pack
from sandbox.runtime.root import Root

_MAX_RESTORED_BYTES = 16 << 20


class _Placement(IntEnum):
    """As in runner/files.c."""

    NOTHING = 0
    FOLDER = 1
    FILE = 2
    LINK = 3


def one_by_one(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield nodes with each bound folder taken apart, parents first. This blocks."""
    for node in nodes:
        if isinstance(node, Bind) and node.is_folder:
            yield Folder(node.guest_path)
            yield from one_by_one(children_of(node))
        else:
            yield node


def fill_skeleton(plan: Plan, root: Root, nodes: Iterable[Node]) -> tuple[list[Node], list[str]]:
    """Write the nodes that go in read-only places. Return the others, and the guest paths that are new. This blocks."""
    mounts = {mount.guest_path: mount for mount in (root.base, *root.mounts)}
    view, lower = View(plan.entries, plan.nodes, Disk()), Lower(plan.layers.lower)
    left, new = list[Node](), list[str]()
    for node in one_by_one(nodes):
        mount, shown = mounts[nearest(node.guest_path, mounts) or "/"], view.node_at(node.guest_path)
        if mount.writable:
            left.append(node)
        elif not (_is_folder(shown) if _is_folder(node) else _source_of(shown) == _source_of(node)):
            place = lower.place(node.guest_path)
            host_path = Path(root.skeleton + place)
            if os.path.realpath(host_path.parent) != str(host_path.parent) or (
                mount is not root.base and not is_within(mount.source, root.skeleton)
            ):
                hint = "give it another destination, or make that entry writable"
                raise SandboxError(
                    f"{node.guest_path} cannot appear inside {mount.guest_path}, which is the host's", hint
                )
            _write(node, host_path)
            new += [] if _is_folder(node) else [place]
    return left, new


def _is_folder(node: Node | None) -> bool:
    return isinstance(node, Folder) or (isinstance(node, Bind) and node.is_folder)


def _source_of(node: Node | None) -> object:
    return node.host_path if isinstance(node, Bind) else node


def _write(node: Node, host_path: Path) -> None:
    for folder in [*reversed(host_path.parents), *([host_path] if isinstance(node, Folder) else [])]:
        if not folder.is_dir():
            folder.mkdir()
            folder.chmod(0o755)  # whatever the umask; the scratch folder is private
    if not isinstance(node, Folder):
        host_path.unlink(missing_ok=True)
    if isinstance(node, Link):
        host_path.symlink_to(node.target)
    elif not isinstance(node, Folder):
        _fill(node, os.open(host_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL))
        host_path.chmod(_mode_of(node))


def _mode_of(node: Bind | Content) -> int:
    is_executable = node.executable if isinstance(node, Content) else os.lstat(node.host_path).st_mode & 0o100
    return 0o755 if is_executable else 0o644


def _fill(node: Bind | Content, fd: int) -> None:
    with open(fd, "wb") as new:
        if isinstance(node, Content):
            new.write(node.data)
            return
        with open_regular(node.host_path) as old:
            shutil.copyfileobj(old, new, 1 << 20)


class Placer:
    """Places files in a live sandbox. With `reveals`, the log says where, so that a look at them can be judged."""

    def __init__(self, live: LiveSandbox, *, reveals: bool = False) -> None:
        self._live, self._reveals = live, reveals
        self._folders: set[str] = {"/"}
        self._new: dict[str, None] = {}
        self._replaced: list[Content] = []

    async def place(self, nodes: Iterable[Node]) -> None:
        """Add nodes, in place of any files of those names. Raises SandboxError."""
        live = self._live
        try:
            left, new = await anyio.to_thread.run_sync(fill_skeleton, live.plan, live.root, nodes)
            for guest_path in new:
                await self.reveal(guest_path)
            for node in left:
                await self._place(node)
        except OSError as error:
            raise SandboxError(f"a file could not be put in the sandbox: {error}") from error
        if unseen := [path for path, state in (await probe(live.channel, new)).items() if state == "-"]:
            hint = "put it under /workspace, or use `score.where: copy`"
            raise SandboxError(f"the {live.backend} back end cannot add {unseen[0]} to a running sandbox", hint)

    async def make_folder(self, guest_path: str, mode: int = 0o755) -> None:
        """Make a folder and those above it. A link above it stays, as an image's /bin must."""
        if guest_path in self._folders:
            return
        above = [path for path in lineage(dirname(guest_path)) if path not in self._folders]
        for path, state in (await probe(self._live.channel, above)).items():
            if state == "-":
                await self._request(_Placement.FOLDER, path, 0o755)
        self._folders.update(above, [guest_path])
        if not (await self._request(_Placement.FOLDER, guest_path, mode)).result and self._reveals:
            self._new[guest_path] = None
            if not nearest(dirname(guest_path), self._new):
                await self.reveal(guest_path)

    async def remove(self, guest_path: str) -> None:
        """Remove whatever is at a path."""
        await self._request(_Placement.NOTHING, guest_path)

    async def reveal(self, guest_path: str) -> None:
        """Put on record that a path is the scorer's from now on, under the name that the recorder will give it."""
        with suppress(OSError):
            fd = (await self._live.channel.request(Message.OPEN, pack(os.O_PATH, 0, dirname(guest_path)))).fd
            guest_path = join(os.readlink(f"/proc/self/fd/{fd}"), basename(guest_path))
            os.close(fd)
        await self._live.note(Event(kind="reveal", resolved=guest_path))

    async def take_back(self) -> None:
        """Remove what was revealed, and restore the files that it replaced."""
        for guest_path in reversed(self._new):
            with suppress(OSError):  # the scorer may have moved it, which is its own affair
                await self.remove(guest_path)
        await Placer(self._live).place(self._replaced)
        await self._live.note(Event(kind="conceal"))

    async def _place(self, node: Node) -> None:
        path = node.guest_path
        if isinstance(node, Folder):
            return await self.make_folder(path)
        if (
            dirname(path) not in self._folders
            and (await probe(self._live.channel, [f"{dirname(path)}/."])).popitem()[1] == "-"
        ):
            await self.make_folder(dirname(path))
        if self._reveals and not nearest(path, self._new):
            await self._keep(path)
            self._new[path] = None
            await self.reveal(path)
        if isinstance(node, Link):
            await self._request(_Placement.LINK, path, target=node.target)
        else:
            await anyio.to_thread.run_sync(_fill, node, (await self._request(_Placement.FILE, path, _mode_of(node))).fd)
        return None

    async def _keep(self, guest_path: str) -> None:
        with suppress(OSError), os.fdopen(await self._live.open(guest_path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
            if (about := os.fstat(file.fileno())).st_size <= _MAX_RESTORED_BYTES:
                data = await anyio.to_thread.run_sync(file.read)
                self._replaced.append(Content(guest_path, data, bool(about.st_mode & 0o100)))

    async def _request(self, placement: _Placement, guest_path: str, mode: int = 0, target: str = "") -> Awaited:
        try:
            return await self._live.channel.request(Message.PLACE, pack(placement, mode, guest_path, target))
        except OSError as error:
            raise OSError(error.errno, error.strerror, guest_path) from None

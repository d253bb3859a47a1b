"""Turns a plan's nodes into a skeleton on local disk and one ordered list of mounts, for any back end."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from posixpath import basename, dirname
from typing import Literal

import msgspec

from sandbox.errors import SandboxError
from sandbox.launcher import agent_ids, guest_ids, is_root
from sandbox.paths.files import open_regular
from sandbox.paths.names import is_within, join, lineage, nearest
from sandbox.plan.model import (
    AGENT,
    HOME,
    OUTPUT,
    WORKSPACE,
    Bind,
    Content,
    Folder,
    Link,
    Node,
    Plan,
)
from sandbox.plan.sources import children_of
from sandbox.runtime import machine
from sandbox.runtime.accounts import Account, home_of_agent, with_accounts
from sandbox.runtime.ids import IdMap, spare_range
from sandbox.runtime.layers import Lower, match_folders, open_folders, overlay_options, write_whiteouts
from sandbox.runtime.mountinfo import host_mounts
from sandbox.runtime.overlays import overlaid_entries, overlaid_remainders, prepare_overlay, prepare_remainder

MAX_COPIED_BYTES = 32 << 10
"""A file up to this size is cheaper to copy than to mount."""
MAX_FILE_MOUNTS = 1000
"""Past this many, the smaller files are copied: mounts get slow, and the kernel caps them."""

_TMP, _SHM = "/tmp", "/dev/shm"  # noqa: S108 - the guest's own
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}
# A program that is told ENOSPC cleans up and fails before we can see why. So a tmpfs is larger than
# its limit, and the watch stops the sandbox first.
_TMPFS_HEADROOM_BYTES = 1 << 30
_FICLONE = 0x40049409
# apt checks that it has really become another user, which with one ID it cannot.
_APT_AS_ROOT = Content("/etc/apt/apt.conf.d/00-sandbox-one-id", b'APT::Sandbox::User "root";\n')


@dataclass(frozen=True, slots=True)
class Mount:
    """One mount. `source` is a host path for a bind or a device. A `layer` is an overlay with a private top."""

    guest_path: str
    kind: Literal["bind", "device", "tmpfs", "proc", "devpts", "overlay", "layer"]
    source: str = ""
    writable: bool = False
    options: str = ""

    def __str__(self) -> str:
        return f"{self.source or self.kind} at {self.guest_path}"


@dataclass(frozen=True, slots=True)
class Root:
    """The skeleton, and what is mounted on it, parents first."""

    skeleton: str
    base: Mount
    """What is at /: the skeleton, alone or over the plan's layers."""
    mounts: tuple[Mount, ...]
    copies: tuple[str, ...]
    """The guest paths whose writes land in the skeleton: HOME and the writable entries."""
    views: dict[str, str] = field(default_factory=dict)
    """Where the host can read each overlay, once it is mounted."""
    account: Account | None = None
    """The agent's, if the sandbox has users of its own. So too `ids`."""
    ids: IdMap | None = None
    staged: dict[str, str] = field(default_factory=dict)
    """Host folders to bind in the stage, for overlays to name. The agent cannot reach them by their own paths."""
    uppers: dict[str, str] = field(default_factory=dict)
    """The private layer: by guest path, the host folder that takes each `layer` mount's writes."""
    lasts_in: str | None = None
    """The host folder that has the copies, if that is not the skeleton."""

    @property
    def agent(self) -> Account:
        """Who commands run as by default."""
        return self.account or Account(AGENT, *guest_ids(), HOME)

    @property
    def stage(self) -> str:
        """The folder that holds the skeleton, and in which the runner mounts."""
        return dirname(self.skeleton)

    @property
    def written(self) -> list[str]:
        """The host folders that the agent's writes to disk land in."""
        return [*((self.lasts_in or self.skeleton) + path for path in self.copies), *self.uppers.values()]

    def readable_path(self, entry_path: str) -> str:
        """Return where the host can read a writable entry as the agent sees it."""
        return self.views.get(entry_path, (self.lasts_in or self.skeleton) + entry_path)


def build_root(plan: Plan, skeleton: str, extra_nodes: Iterable[Node] = (), *, overlays: bool = False) -> Root:
    """Write the skeleton, and return it with its mounts."""
    try:
        builder = _RootBuilder(plan, skeleton, overlays=overlays and not plan.lasts_in)
        root = builder.build(extra_nodes)
        return _with_lasting_copies(root, plan.lasts_in) if plan.lasts_in else root
    except OSError as error:
        raise SandboxError(
            f"could not build the root of fold {plan.fold}: {error}",
            "check that its sources have not changed, and that TMPDIR has room",
        ) from error


def _with_lasting_copies(root: Root, folder: str) -> Root:
    from sandbox.runtime.lasting import merge

    merge(root.skeleton, folder, root.copies)
    mounts = []
    for mount in root.mounts:
        own = folder + mount.guest_path
        if nearest(mount.guest_path, root.copies) and (os.path.realpath(own) != own or not os.path.exists(own)):
            hint = "put that right from inside, or start afresh with `sandbox named remove`"
            raise SandboxError(f"the sandbox has removed {mount.guest_path}, or put a link in its way", hint)
        mounts.append(replace(mount, source=own) if mount.guest_path in root.copies else mount)
    return replace(root, mounts=tuple(mounts), lasts_in=folder)


def _copy_file(source: str, target: str, *, writable: bool) -> None:
    """Copy a regular file with its mode and times, sharing its blocks where the file system can."""
    with open_regular(source) as old, open(target, "xb") as new:
        about = os.fstat(old.fileno())
        try:
            fcntl.ioctl(new, _FICLONE, old.fileno())
        except OSError:
            shutil.copyfileobj(old, new, 1 << 20)
            new.flush()
        # The copy's owner may differ from the source's, and the plan has settled that the agent can read it.
        os.chmod(new.fileno(), about.st_mode & 0o777 | (0o600 if writable else 0o444))
        os.utime(new.fileno(), ns=(about.st_atime_ns, about.st_mtime_ns))


class _RootBuilder:
    def __init__(self, plan: Plan, skeleton: str, *, overlays: bool) -> None:
        self._overlaid = {entry.guest_path: entry for entry in overlaid_entries(plan)} if overlays else {}
        self._from_lower_layer: set[str] = set()
        self._plan = plan
        self._skeleton = skeleton
        self._lower = Lower(plan.layers.lower)
        place = self._lower.place
        self._made: set[str] = set()
        self._mounts: dict[str, Mount] = {}
        self._owner = agent_ids() if is_root() else None
        self._nodes, self._remainders = overlaid_remainders(plan) if overlays else (plan.nodes, ())
        self._account: Account | None = None
        self._ids: IdMap | None = None
        if plan.has_own_users:
            self._nodes, self._account = with_accounts(plan, self._lower)
            self._ids = IdMap((self._account.uid, self._account.gid), spare_range())
        self._staged: dict[str, str] = {}
        self._uppers: dict[str, str] = {}
        self._tmpfs = dict.fromkeys([_SHM] if plan.layers.writable else [_TMP, _SHM], plan.limits.tmp_bytes)
        if plan.output_from is None:
            self._tmpfs[OUTPUT] = plan.limits.output_bytes
        # Whether each of these places, and what is below it, is a writable copy.
        self._areas = {place(entry.guest_path): entry.writable for entry in plan.entries if entry.kind != "system"}
        self._areas |= {"/": False, HOME: True, OUTPUT: False, "/sys": False} | dict.fromkeys(self._tmpfs, False)
        if plan.layers.writable:  # which must not take writes to the policy's files
            self._areas |= {path: False for path in map(place, plan.generated) if self._is_system(path)}

    def build(self, extra_nodes: Iterable[Node]) -> Root:
        nodes = (*self._nodes, *extra_nodes)
        if self._ids and not self._ids.spare and self._lower.lstat(dirname(_APT_AS_ROOT.guest_path)):
            nodes += (_APT_AS_ROOT,)
        if self._plan.layers.lower:
            nodes = tuple(msgspec.structs.replace(n, guest_path=self._lower.place(n.guest_path)) for n in nodes)
        for folder in (WORKSPACE, OUTPUT, HOME, _TMP, _SHM, "/proc", "/dev/pts"):
            self._make_folder(folder)
        large = [n for n in nodes if isinstance(n, Bind) and not n.is_folder and n.size_bytes > MAX_COPIED_BYTES]
        if self._plan.layers.writable:  # programs such as ldconfig replace these
            large = [n for n in large if not (is_within(n.guest_path, "/etc") and self._is_system(n.guest_path))]
        mounted = set(sorted(large, key=lambda node: -node.size_bytes)[:MAX_FILE_MOUNTS])
        for node in nodes:
            self._place(node, mounted)
        self._make_if_missing(self._plan.identity.working_folder)
        if self._account:
            self._make_if_missing(home_of_agent(self._plan, self._account))
        self._mount_overlays()
        self._mount_areas()
        self._mount_system()
        self._mount_submounts()
        if self._plan.layers.writable:
            self._open_system()
        mounts = sorted(self._mounts.values(), key=lambda mount: mount.guest_path.split("/"))
        return Root(
            self._skeleton,
            self._base(),
            tuple(mounts),
            tuple(m.guest_path for m in mounts if m.kind in ("bind", "overlay") and m.writable),
            account=self._account,
            ids=self._ids,
            staged=self._staged,
            uppers=self._uppers,
        )

    def _base(self) -> Mount:
        layers, whiteouts = self._plan.layers, f"{self._skeleton}-absent"
        if self._ids and self._owner:
            os.chmod(dirname(self._skeleton), 0o711)  # noqa: S103 - its parent is private
        if not layers.lower:
            return (
                self._layer("/", [basename(self._skeleton)]) if layers.writable else Mount("/", "bind", self._skeleton)
            )
        match_folders(whiteouts, write_whiteouts(whiteouts, layers.absent, self._lower), self._lower, self._ids)
        match_folders(self._skeleton, filter(self._is_system, self._made), self._lower, self._ids)
        ours = whiteouts, self._skeleton
        folders = [*map(self._stage, layers.lower), *map(basename, ours)] if self._ids else [*layers.lower, *ours]
        return self._layer("/", folders) if layers.writable else Mount("/", "overlay", options=overlay_options(folders))

    def _stage(self, host_folder: str) -> str:
        self._staged[name := f"lower-{len(self._staged)}"] = host_folder
        os.mkdir(join(dirname(self._skeleton), name))
        return name

    def _layer(self, guest_path: str, folders: list[str]) -> Mount:
        """Return a mount of these folders of the stage, under a private one."""
        upper, work = (f"{name}-{len(self._uppers)}" for name in ("upper", "work"))
        about = os.stat(self._skeleton + guest_path)
        for folder in (join(dirname(self._skeleton), name) for name in (work, upper)):
            os.mkdir(folder)
            os.chmod(folder, about.st_mode)
            os.chown(folder, about.st_uid, about.st_gid)
        self._uppers[guest_path] = folder
        options = f"{overlay_options(folders)},upperdir={upper},workdir={work}"
        return Mount(guest_path, "layer", writable=True, options=options)

    def _open_system(self) -> None:
        """Give /tmp, and each folder of the host's system, its part of the private layer."""
        os.chmod(self._skeleton + _TMP, 0o1777)  # noqa: S103 - as /tmp always is
        for guest_path, mount in list(self._mounts.items()):
            is_shown = mount.kind == "bind" and self._is_system(guest_path) and guest_path in self._made
            if is_shown and nearest(dirname(guest_path), self._mounts) is None:
                for name in open_folders(mount.source):
                    self._make_folder(join(guest_path, name))
                folders = [self._stage(mount.source), basename(self._skeleton) + guest_path]
                self._mounts[guest_path] = self._layer(guest_path, folders)

    def _make_if_missing(self, guest_folder: str) -> None:
        """Make a folder, unless the image, a mount or a node already decides what is at its path."""
        real = self._lower.real(join("/", guest_folder))
        if self._lower.lstat(real) or nearest(real, {*self._mounts, *self._tmpfs, *self._overlaid, "/proc", "/dev"}):
            return
        if all(path in self._made or not os.path.lexists(self._skeleton + path) for path in lineage(real)):
            self._make_folder(real)

    def _is_system(self, guest_path: str) -> bool:
        return nearest(guest_path, self._areas) == "/"

    def _is_writable(self, guest_path: str) -> bool:
        return self._areas[nearest(guest_path, self._areas) or "/"]

    def _hand_over(self, guest_path: str) -> None:
        if self._owner and (self._ids or self._is_writable(guest_path)):
            is_roots = self._plan.layers.lower and is_within(guest_path, "/etc") and self._is_system(guest_path)
            os.lchown(
                self._skeleton + guest_path, *(self._ids.on_host(0, 0) if self._ids and is_roots else self._owner)
            )

    def _make_folder(self, guest_path: str) -> None:
        if guest_path in self._made:
            return
        if guest_path != "/":
            self._make_folder(dirname(guest_path))
        os.mkdir(self._skeleton + guest_path)
        os.chmod(self._skeleton + guest_path, 0o755)  # noqa: S103 - whatever the umask; the scratch folder is private
        self._hand_over(guest_path)
        self._made.add(guest_path)

    def _write(self, guest_path: str, data: bytes = b"", mode: int = 0o644) -> None:
        with open(self._skeleton + guest_path, "xb") as file:
            os.chmod(file.fileno(), mode)
            file.write(data)

    def _place(self, node: Node, mounted: set[Bind]) -> None:
        guest_path = node.guest_path
        self._make_folder(dirname(guest_path))
        match node:
            case Folder():
                self._make_folder(guest_path)
            case Link():
                os.symlink(node.target, self._skeleton + guest_path)
            case Content():
                self._write(guest_path, node.data, 0o755 if node.executable else 0o644)
            case Bind() if nearest(guest_path, self._overlaid):
                self._from_lower_layer.add(guest_path)
            case Bind() if self._is_writable(guest_path):
                self._copy(node)
            case Bind() if node.is_folder or node in mounted:
                (self._make_folder if node.is_folder else self._write)(guest_path)
                self._mounts[guest_path] = Mount(guest_path, "bind", node.host_path)
            case Bind():
                _copy_file(node.host_path, self._skeleton + guest_path, writable=False)
        self._hand_over(guest_path)

    def _copy(self, node: Bind) -> None:
        if not node.is_folder:
            _copy_file(node.host_path, self._skeleton + node.guest_path, writable=True)
            return
        self._make_folder(node.guest_path)
        for child in children_of(node):
            self._place(child, set())

    def _mount_from_skeleton(self, guest_path: str, *, writable: bool) -> None:
        source = self._skeleton + guest_path
        # Mounting would follow a link, on the host.
        if os.path.realpath(source) == source and os.path.exists(source):
            self._mounts.setdefault(guest_path, Mount(guest_path, "bind", source, writable))

    def _mount_overlays(self) -> None:
        for guest_path, entry in self._overlaid.items():
            self._make_folder(guest_path)
            rebuilt = self._made - self._from_lower_layer
            options = prepare_overlay(entry, self._skeleton, rebuilt, self._from_lower_layer)
            self._mounts[guest_path] = Mount(guest_path, "overlay", writable=True, options=options)
        for remainder in self._remainders:
            guest_path = remainder.folder.guest_path
            self._mounts[guest_path] = Mount(
                guest_path, "overlay", options=prepare_remainder(remainder, self._skeleton)
            )

    def _mount_areas(self) -> None:
        uid, gid = self._ids.agent if self._ids else guest_ids()
        for guest_path, size_bytes in self._tmpfs.items():
            mode = "1777" if self._ids and guest_path != OUTPUT else "0755"
            options = f"size={size_bytes + _TMPFS_HEADROOM_BYTES},nr_inodes=1m,mode={mode},uid={uid},gid={gid}"
            self._mounts[guest_path] = Mount(guest_path, "tmpfs", writable=True, options=options)
            for name in os.listdir(self._skeleton + guest_path):  # which the tmpfs would cover
                self._mount_from_skeleton(f"{guest_path}/{name}", writable=self._is_writable(f"{guest_path}/{name}"))
        if self._plan.output_from is not None:
            self._mounts[OUTPUT] = Mount(OUTPUT, "bind", self._plan.output_from)
        for guest_path, writable in self._areas.items():
            covers_image = guest_path != "/" and self._lower.lstat(guest_path)  # which would otherwise show through
            is_on_layer = guest_path != "/" and self._plan.layers.writable and self._is_system(dirname(guest_path))
            if covers_image or is_on_layer or writable != self._is_writable(dirname(guest_path)):
                self._mount_from_skeleton(guest_path, writable=writable)

    def _mount_system(self) -> None:
        self._mounts["/proc"] = Mount("/proc", "proc", writable=True)
        self._mounts["/dev/pts"] = Mount(
            "/dev/pts", "devpts", writable=True, options="newinstance,ptmxmode=0666,mode=0620"
        )
        for device in (f"/dev/{name}" for name in _DEVICES):
            self._write(device)
            self._mounts[device] = Mount(device, "device", device)
        for name, target in _DEVICE_LINKS.items():
            os.symlink(target, f"{self._skeleton}/dev/{name}")
        for node in machine.system_nodes(self._plan.limits):
            self._place(node, set())
        if table := machine.memory_table(self._plan.limits):
            self._write(machine.MEMORY_TABLE, table)
            self._mount_from_skeleton(machine.MEMORY_TABLE, writable=False)

    def _mount_submounts(self) -> None:
        """Name each mount below a bound folder: Docker and nsjail make only the top one read-only."""
        binds: dict[str, list[Mount]] = {}
        for mount in self._mounts.values():
            if mount.kind == "bind":
                binds.setdefault(mount.source, []).append(mount)
        for point in {mount.point for mount in host_mounts()}:
            for source in lineage(dirname(point)):
                for bind in binds.get(source, ()):
                    with contextlib.suppress(OSError):  # it is covered by another mount, or out of reach
                        os.stat(point)
                        guest_path = bind.guest_path + point[len(source) :]
                        self._mounts.setdefault(guest_path, Mount(guest_path, "bind", point))

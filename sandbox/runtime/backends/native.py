"""The native back end: the runner makes its own namespaces, and mounts what we tell it to."""

import errno
import itertools
import os
import socket
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import anyio.to_thread

from sandbox.errors import SandboxError, UnavailableError
from sandbox.launcher import agent_ids, guest_ids, is_root, own_extents
from sandbox.plan.model import HOSTNAME
from sandbox.runtime.backends.base import ChildBackend, namespace_hint, needs_user_namespace, runner_path
from sandbox.runtime.ids import ROOT_CAPABILITIES
from sandbox.runtime.overlays import OverlayRefusedError
from sandbox.runtime.protocol import Channel, Message, pack
from sandbox.runtime.root import Mount, Root

MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_BIND, MS_REC = 0x2, 0x4, 0x8, 0x1000, 0x4000
MOUNT_ATTR_RDONLY, MOUNT_ATTR_NOSUID, MOUNT_ATTR_NODEV = 0x1, 0x2, 0x4

_FLAGS = {
    "bind": MS_BIND | MS_REC,
    "device": MS_BIND,
    "tmpfs": MS_NOSUID | MS_NODEV,
    "overlay": MS_NOSUID | MS_NODEV,
    "layer": MS_NOSUID | MS_NODEV,
    "proc": MS_NOSUID | MS_NODEV | MS_NOEXEC,
    "devpts": MS_NOSUID | MS_NOEXEC,
}
_FORBIDDEN = (errno.EPERM, errno.EACCES, errno.ENOSYS)
_OPEN_AT_ONCE = 32
_UNDER = "mounted"
"""Where in the stage the root is put together."""


def _mount_request(mount: Mount, under: str) -> bytes:
    attributes = 0
    if mount.source:
        attributes = MOUNT_ATTR_NOSUID | (0 if mount.writable else MOUNT_ATTR_RDONLY)
        attributes |= 0 if mount.kind == "device" else MOUNT_ATTR_NODEV
    kind = "overlay" if mount.kind == "layer" else mount.kind
    return pack(_FLAGS[mount.kind], attributes, mount.source or kind, under + mount.guest_path, kind, mount.options)


async def _mount_opened(
    channel: Channel, mounts: Sequence[Mount], under: str, owners_from: int | None = None
) -> list[int]:
    """Mount sources that we open for the runner. Return each errno, or 0, up to one that could not be opened."""
    from sandbox.runtime.mount_calls import open_tree  # ctypes is slow to import

    errors: list[int] = []
    for start in range(0, len(mounts), _OPEN_AT_ONCE):
        some, trees, unopened = mounts[start : start + _OPEN_AT_ONCE], list[list[int]](), 0
        try:
            try:
                for mount in some:
                    is_on_host = os.path.isabs(mount.source)
                    trees.append([open_tree(mount.source, owners_from=owners_from)] if is_on_host else [])
            except OSError as error:
                unopened = error.errno or errno.EIO
            requests = [_mount_request(mount, under) for mount in some[: len(trees)]]
            errors += await channel.request_each(Message.MOUNT, requests, trees)
        finally:
            for tree in itertools.chain(*trees):
                os.close(tree)
        if unopened:
            return [*errors, unopened]
    return errors


def _mount_error(mount: Mount, code: int) -> SandboxError:
    message, is_base = f"cannot mount {mount}: {os.strerror(code)}", mount.guest_path == "/"
    if is_base and mount.kind != "bind":
        hint = "keep TMPDIR and the image cache on local disk, such as ext4 or XFS"
        return UnavailableError(f"cannot mount the root's layers: {os.strerror(code)}", hint)
    if mount.kind == "overlay":
        return OverlayRefusedError(message)
    if mount.kind == "layer":
        return UnavailableError(message, "a host folder with mounts below it cannot be made writable: use an `image`")
    if code in _FORBIDDEN and (is_base or mount.kind != "bind"):
        return UnavailableError(message, namespace_hint())
    return SandboxError(message, "check that it is still there")


def _stage_request(root: Root) -> bytes:
    has_range = bool(root.ids and root.ids.spare)
    account = replace(root.agent, groups=root.ids.usable(root.agent.groups) if root.ids else ())
    capabilities, has_one_id = (ROOT_CAPABILITIES, not has_range) if root.ids else (0, False)
    return pack(account.packed(), capabilities, has_one_id, has_range or is_root(), root.stage)


def _map_ids(host_pid: int) -> None:
    """Map the IDs. An ordinary user can map only their own; root maps all, to mount and then drop."""
    process = Path(f"/proc/{host_pid}")
    if not is_root():
        (process / "setgroups").write_text("deny")
    for name, inside, outside in zip(("uid", "gid"), guest_ids(), agent_ids(), strict=True):
        runs = [(first, first, count) for first, count in own_extents(name)] if is_root() else [(inside, outside, 1)]
        (process / f"{name}_map").write_text("".join("{} {} {}\n".format(*run) for run in runs))


class NativeBackend(ChildBackend):
    """Needs no daemon, no root and no system package."""

    runs_images = mounts_overlays = gives_users = True

    @property
    def _opens_sources(self) -> bool:
        """Whether the runner mounts as another user than ours, who may not reach what we can."""
        return self.root.ids is not None and is_root()

    async def start(self) -> socket.socket:
        """Start the keeper, which clones the runner."""
        if self._opens_sources and needs_user_namespace():
            hint = "launch as an ordinary user, or give the container --cap-add SYS_ADMIN"
            raise UnavailableError("a root launcher needs CAP_SYS_ADMIN to give a sandbox users of its own", hint)
        program, mode = runner_path(), "clone-user" if self.root.ids or needs_user_namespace() else "clone"
        ours, theirs = socket.socketpair()
        self.start_child(["sandbox-runner", mode, str(theirs.fileno())], theirs, program)
        return ours

    async def confine(self, channel: Channel, host_pid: int) -> None:
        """Mount the root, enter it and drop all privileges over the host."""
        root = self.root
        os.makedirs(f"{root.stage}/{_UNDER}", exist_ok=True)
        try:
            if root.ids:
                await anyio.to_thread.run_sync(root.ids.write, host_pid)
            elif needs_user_namespace():
                _map_ids(host_pid)
            await channel.request(Message.STAGE, _stage_request(root))
        except OSError as error:
            raise UnavailableError(f"cannot use a user namespace: {error.strerror}", namespace_hint()) from error
        for name, folder in root.staged.items():
            await self._stage(channel, host_pid, Mount(name, "bind", folder))
        mounts = (root.base, *root.mounts, Mount("/proc/sys", "bind", f"{_UNDER}/proc/sys"))
        if self._opens_sources:
            errors = await _mount_opened(channel, mounts, _UNDER)
        else:
            errors = await channel.request_each(Message.MOUNT, [_mount_request(mount, _UNDER) for mount in mounts])
        for mount, code in zip(mounts, errors, strict=True):
            if code:
                raise _mount_error(mount, code)
        try:
            await channel.request(Message.ENTER, pack(_UNDER, HOSTNAME))
        except OSError as error:
            hint = "launch as an ordinary user" if error.errno == errno.EINVAL else namespace_hint()
            raise UnavailableError(f"cannot enter the root as uid {root.agent.uid}: {error.strerror}", hint) from error

    async def _stage(self, channel: Channel, host_pid: int, mount: Mount) -> None:
        """Bind a lower layer. Root's copy of an image has the image's own owners, which become the sandbox's users."""
        with open(f"/proc/{host_pid}/ns/user", "rb") as users:  # noqa: ASYNC230 - it does not block
            if not self._opens_sources:
                (code,) = await channel.request_each(Message.MOUNT, [_mount_request(mount, "")])
            else:
                is_image = mount.source in self.plan.layers.lower
                (code,) = await _mount_opened(channel, [mount], "", users.fileno() if is_image else None)
        if code:
            hint = "a root launcher needs Linux 5.19 or later, and the image cache on ext4, XFS or Btrfs"
            raise UnavailableError(f"cannot mount {mount.source} as a layer: {os.strerror(code)}", hint)

    def failure(self) -> UnavailableError:
        """Quote the keeper or the runner."""
        return UnavailableError(f"the runner failed: {self.complaint()}", namespace_hint())

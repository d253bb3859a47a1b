"""The nsjail back end: the user's own nsjail, given a configuration that spells everything out."""

import os
import shutil
import socket

from sandbox.errors import UnavailableError
from sandbox.launcher import agent_ids, guest_ids
from sandbox.plan.model import HOSTNAME
from sandbox.runtime.backends.base import ChildBackend, namespace_hint, needs_user_namespace, runner_path
from sandbox.runtime.root import Mount, Root

# nsjail's own defaults (4 GiB of address space, 1 MiB files, 32 descriptors, 600 s) kill real agents.
# Ours are held from outside, the same on every back end, so here each limit stays as it was inherited.
_RLIMITS = ("as", "core", "cpu", "fsize", "nofile", "nproc", "stack", "memlock", "rtprio", "msgqueue")


def _quote(text: str) -> str:
    """Return a protobuf string in which no byte can have a meaning of its own."""
    plain = b"/._-,=0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'


def _flag(value: bool) -> str:
    return str(value).lower()


def _mount_block(mount: Mount) -> str:
    what = f"src: {_quote(mount.source)} is_bind: true" if mount.source else f"fstype: {_quote(mount.kind)}"
    return (
        f"mount {{ dst: {_quote(mount.guest_path)} {what} options: {_quote(mount.options)} rw: {_flag(mount.writable)} "
        f"nosuid: true nodev: {_flag(mount.kind not in ('device', 'devpts'))} mandatory: true }}"
    )


def configuration(root: Root, channel_fd: int) -> str:
    """Return nsjail's configuration file."""
    lines = [
        f"mode: ONCE log_level: ERROR time_limit: 0 hostname: {_quote(HOSTNAME)}",
        f"clone_newuser: {_flag(needs_user_namespace())} mount_proc: false keep_env: false keep_caps: false",
        *(f"clone_new{namespace}: true" for namespace in ("ns", "pid", "net", "ipc", "uts")),
        *(
            f'{kind}map {{ inside_id: "{inside}" outside_id: "{outside}" }}'
            for kind, inside, outside in zip(("uid", "gid"), guest_ids(), agent_ids(), strict=True)
        ),
        *(f"rlimit_{name}_type: SOFT" for name in _RLIMITS),
        f"nice_level: {os.nice(0)} pass_fd: {channel_fd}",
        *map(_mount_block, (root.base, *root.mounts)),
        # nsjail cannot bind the new /proc/sys onto itself. The host's will do: each reader sees its own namespaces.
        _mount_block(Mount("/proc/sys", "bind", "/proc/sys")),
        f'exec_bin {{ path: {_quote(runner_path())} exec_fd: true arg0: "sandbox-runner" '
        f'arg: "inherit" arg: "{channel_fd}" }}',
    ]
    return "\n".join(lines) + "\n"


class NsjailBackend(ChildBackend):
    """For sites that standardise on nsjail."""

    async def start(self) -> socket.socket:
        """Start nsjail, whose child is the runner."""
        program = shutil.which("nsjail")
        if program is None:
            raise UnavailableError("nsjail is not on PATH", "install nsjail 3.6 or later, or use another --backend")
        ours, theirs = socket.socketpair()
        file = self.scratch.path / "nsjail.cfg"
        file.write_text(configuration(self.root, theirs.fileno()))
        # Without --rw, nsjail first makes its root read-only in a way that fails where TMPDIR is nosuid or nodev.
        # The root's own mount is read-only all the same.
        self.start_child([program, "--config", str(file), "--rw"], theirs)
        return ours

    def failure(self) -> UnavailableError:
        """Quote nsjail or the runner."""
        return UnavailableError(f"nsjail failed: {self.complaint()}", namespace_hint())

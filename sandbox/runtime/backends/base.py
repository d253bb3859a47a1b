"""What every back end does: turn a root into "the runner, in this root, connected to me"."""

import contextlib
import os
import socket
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

import anyio
import anyio.to_thread

from sandbox.errors import UnavailableError
from sandbox.launcher import is_root
from sandbox.plan.model import Plan
from sandbox.resources import resource
from sandbox.runtime.protocol import Channel
from sandbox.runtime.root import Root
from sandbox.runtime.scratch import Scratch

_CAP_SYS_ADMIN = 21
_EXIT_S = 10


class Backend(ABC):
    """One sandbox's confinement. Its methods raise UnavailableError where this host does not allow it."""

    runs_images = False
    """Whether it can take the system from an image."""
    mounts_overlays = False
    """Whether a large entry can be an overlay, in place of a copy."""
    gives_users = False
    """Whether a sandbox can have users of its own, none of them the host's root, and a private layer."""
    sets_cgroups = False
    """Whether it holds the memory and CPU limits itself."""

    def __init__(self, plan: Plan, root: Root, scratch: Scratch) -> None:
        self.plan, self.root, self.scratch = plan, root, scratch
        self.env = dict(plan.env)

    @abstractmethod
    async def start(self) -> socket.socket:
        """Start the runner, and return the channel to it."""

    async def confine(self, channel: Channel, host_pid: int) -> None:  # noqa: B027 - most have nothing left to do
        """Finish the confinement, now that the runner has answered."""

    @abstractmethod
    def failure(self) -> UnavailableError:
        """Say why the runner went away."""

    @abstractmethod
    async def close(self) -> None:
        """Wait until nothing is left running. The channel has been closed."""


class ChildBackend(Backend):
    """A back end whose runner descends from a child process of ours."""

    _child: "subprocess.Popen[bytes] | None" = None

    def start_child(self, argv: Sequence[str], channel: socket.socket, executable: str | None = None) -> None:
        """Start the child with the runner's end of the channel, and none of our environment."""
        with channel, (self.scratch.path / "stderr").open("wb") as stderr:
            self._child = subprocess.Popen(
                argv,
                executable=executable,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                pass_fds=[channel.fileno()],
                env={},
                cwd="/",
                start_new_session=True,  # Ctrl-C is ours to handle
            )

    def complaint(self) -> str:
        """Return the last things that the child or the runner said."""
        lines = (self.scratch.path / "stderr").read_text(errors="replace").splitlines()
        return "; ".join(lines[-3:]) or "it was killed"

    async def close(self) -> None:
        """Reap the child."""
        if self._child is None:
            return
        with anyio.move_on_after(_EXIT_S):
            await anyio.to_thread.run_sync(self._child.wait, abandon_on_cancel=True)
        self._child.kill()
        self._child.wait()


def runner_path() -> str:
    """Return the runner's program."""
    path = resource("runner")
    if not path.is_file():
        raise UnavailableError("the runner has not been built", "install the package: `make setup` in a checkout")
    return str(path)


def needs_user_namespace() -> bool:
    """Return whether we lack the privilege to make namespaces without one."""
    if not is_root():
        return True
    effective = Path("/proc/self/status").read_text().partition("CapEff:")[2].split()[0]
    return not int(effective, 16) >> _CAP_SYS_ADMIN & 1


def namespace_hint() -> str:
    """Return the likeliest reason why this host forbids our namespaces or mounts, as a fix."""
    if _sysctl("kernel/apparmor_restrict_unprivileged_userns") == "1":
        return (
            "AppArmor restricts user namespaces here, as on stock Ubuntu 24.04. Use --backend docker, or allow them: "
            "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
        )
    for name, value in (("user/max_user_namespaces", 15000), ("kernel/unprivileged_userns_clone", 1)):
        if _sysctl(name) == "0":
            setting = f"{name.replace('/', '.')}={value}"
            return f"user namespaces are turned off. Use --backend docker, or allow them: sudo sysctl {setting}"
    if any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv"))):
        return (
            "the container around this process forbids user namespaces, mounts or a fresh /proc. Start it with "
            "--security-opt seccomp=seccomp/launcher.json --security-opt systempaths=unconfined "
            "--security-opt apparmor=unconfined"
        )
    return "this needs Linux 5.12 or later with user namespaces allowed; otherwise use --backend docker"


def _sysctl(name: str) -> str | None:
    with contextlib.suppress(OSError):
        return Path("/proc/sys", name).read_text().strip()
    return None

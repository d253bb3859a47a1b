"""The Docker back end: one read-only container per sandbox, with the confined root bind-mounted.

Docker will not mount on /, so the skeleton goes in by its parts. The runner connects back through a
socket in the scratch folder, which is unlinked once it has.
"""

import json
import os
import socket
from typing import Any

import anyio
import anyio.to_thread
import docker.errors

from sandbox.errors import UnavailableError
from sandbox.images.daemon import docker_errors
from sandbox.launcher import agent_ids, is_root_in_name_only
from sandbox.paths.names import is_within, nearest
from sandbox.plan.model import HOSTNAME, RUNNER_FOLDER, WORKSPACE, Content, Link
from sandbox.runtime.backends.base import Backend, runner_path
from sandbox.runtime.backends.daemon import client, remove_container
from sandbox.runtime.backends.images import docker_image, empty_image
from sandbox.runtime.egress.guest import guest_files
from sandbox.runtime.layers import Lower
from sandbox.runtime.machine import CPU_PERIOD_US
from sandbox.runtime.root import Mount
from sandbox.runtime.seccomp import docker_profile

_RUNNER, _SOCKET = f"{RUNNER_FOLDER}/runner", f"{RUNNER_FOLDER}/channel"
_IMAGE_FOLDERS = ("/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr")
_MASKED = ("/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/scsi", "/proc/timer_list")


class DockerBackend(Backend):
    """For hosts that forbid user namespaces."""

    runs_images = sets_cgroups = True
    _created = False

    async def start(self) -> socket.socket:
        """Start the container, and accept the runner's one connection."""
        if is_root_in_name_only():
            raise UnavailableError("the daemon would take your uid 0 for its own root", "use --backend native")
        await anyio.to_thread.run_sync(client)
        with self._listen() as listener:
            await anyio.to_thread.run_sync(self._run)
            while True:
                with anyio.move_on_after(1):
                    await anyio.wait_readable(listener)
                    break
                if not await anyio.to_thread.run_sync(self._is_running):
                    raise self.failure()
            connection, _ = listener.accept()
        for name in (_SOCKET, _RUNNER):
            os.unlink(self.root.skeleton + name)
        return connection

    def _listen(self) -> socket.socket:
        folder = self.root.skeleton + RUNNER_FOLDER
        os.makedirs(folder, exist_ok=True)
        os.chmod(folder, 0o755)  # noqa: S103 - whatever the umask; the scratch folder is private
        os.close(os.open(self.root.skeleton + _RUNNER, os.O_CREAT | os.O_WRONLY))
        listener, folder_fd = socket.socket(socket.AF_UNIX), os.open(folder, os.O_PATH)
        listener.bind(f"/proc/self/fd/{folder_fd}/{os.path.basename(_SOCKET)}")  # an address holds only 107 bytes
        os.close(folder_fd)
        os.chown(self.root.skeleton + _SOCKET, *agent_ids())
        listener.listen(1)
        return listener

    def _skeleton_parts(self) -> set[str]:
        """Return what to mount of the skeleton: all of it, or with an image only what the plan adds."""
        if self.plan.image is None:
            return {f"/{entry.name}" for entry in os.scandir(self.root.skeleton) if not entry.is_symlink()}
        place = Lower(self.plan.layers.lower).place
        parts = {WORKSPACE, RUNNER_FOLDER, "/sys", *(place(entry.guest_path) for entry in self.plan.entries)}
        for node in (*self.plan.nodes, *guest_files(self.plan)):
            parent = os.path.dirname(place(node.guest_path))
            if isinstance(node, Content):
                parts.add(place(node.guest_path))
            elif isinstance(node, Link) and not any(is_within(parent, folder) for folder in _IMAGE_FOLDERS):
                parts.add(parent)
        sources = {part: self.root.skeleton + part for part in parts}
        parts = {
            part for part, source in sources.items() if os.path.realpath(source) == source and os.path.exists(source)
        }
        covered = parts | {mount.guest_path for mount in self.root.mounts}
        return {part for part in parts if nearest(os.path.dirname(part), covered) in (None, "/")}

    def _mounts(self) -> list[Mount]:
        """Return the mounts, less /proc and /dev, which Docker makes itself."""
        parts = self._skeleton_parts() - {"/", "/dev", "/proc"}
        mounts = {part: Mount(part, "bind", self.root.skeleton + part) for part in parts}
        mounts |= {mount.guest_path: mount for mount in self.root.mounts if mount.kind in ("bind", "tmpfs")}
        for mount in mounts.values():
            if any("\udc80" <= character <= "\udcff" for character in str(mount)):
                raise UnavailableError(f"Docker cannot mount {mount}: the name is not UTF-8", "rename it")
        return [*mounts.values(), Mount(_RUNNER, "bind", runner_path())]

    def _host_config(self) -> dict[str, Any]:
        mounts, limits = self._mounts(), self.plan.limits
        return {
            "Mounts": [
                {"Type": "bind", "Source": mount.source, "Target": mount.guest_path, "ReadOnly": not mount.writable}
                for mount in mounts
                if mount.kind == "bind"
            ],
            "Tmpfs": {mount.guest_path: f"exec,{mount.options}" for mount in mounts if mount.kind == "tmpfs"},
            "ReadonlyRootfs": True,
            "MaskedPaths": _MASKED,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges", f"seccomp={json.dumps(docker_profile())}"],
            "NetworkMode": "none",
            "IpcMode": "private",
            "Init": False,
            "Memory": limits.memory_bytes,
            "MemorySwap": limits.memory_bytes,
            "CpuPeriod": CPU_PERIOD_US,
            "CpuQuota": round((limits.cpus or 0) * CPU_PERIOD_US),
            "LogConfig": {"Type": "none"},
            "AutoRemove": True,  # the runner exits when the launcher dies, however it dies
        }

    def _image(self) -> str:
        if self.plan.image is None:
            links = {entry.name: os.readlink(entry) for entry in os.scandir(self.root.skeleton) if entry.is_symlink()}
            return empty_image(links)
        return docker_image(str(self.plan.image.digest), self.plan.layers)

    def _run(self) -> None:
        config = {
            "Image": self._image(),
            "Entrypoint": [_RUNNER, "connect", _SOCKET],
            "Cmd": [],
            "WorkingDir": "/",
            "User": "{}:{}".format(*agent_ids()),
            "Hostname": HOSTNAME,
            "NetworkDisabled": True,  # or Docker mounts its own hosts and resolv.conf over ours
            "Healthcheck": {"Test": ["NONE"]},  # it would run unrecorded
            "Labels": {"sandbox.fold": ascii(self.plan.fold)[1:-1]},
            "HostConfig": self._host_config(),
        }
        self.scratch.note_cleanup(remove_container)
        self._created = True
        with docker_errors("start the container", "the daemon must run on this machine, and see the same files"):
            client().create_container_from_config(config, self.scratch.name)
            client().start(self.scratch.name)

    def _is_running(self) -> bool:
        with docker_errors("inspect the container"):
            try:
                return bool(client().inspect_container(self.scratch.name)["State"]["Running"])
            except docker.errors.NotFound:
                return False

    def failure(self) -> UnavailableError:
        """Say that the container stopped."""
        return UnavailableError(
            "the runner's container stopped",
            "the daemon must run on this machine; with Docker Desktop, use the top-level Dockerfile",
        )

    async def close(self) -> None:
        """Remove the container."""
        if self._created:
            await anyio.to_thread.run_sync(remove_container, self.scratch.name)
            self.scratch.note_cleanup(None)

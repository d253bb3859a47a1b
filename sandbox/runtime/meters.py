"""Measures a sandbox's memory and CPU, and holds their limits: by cgroups where we can, or else by psutil.

Memory means what the processes hold themselves, with their tmpfs files, and not the page cache.
"""

import contextlib
import functools
import math
import os
import subprocess
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sandbox.plan.model import Limits
from sandbox.runtime.machine import CPU_PERIOD_US
from sandbox.runtime.mountinfo import MountInfo, host_mounts
from sandbox.runtime.scratch import Scratch

if TYPE_CHECKING:
    import psutil

_CENSUS_LIFE_S = 0.2
_SYSTEMD_WAIT_S = 5
_LAUNCHERS = "sandbox-launcher"
"""The leaf to which the processes of a delegated cgroup move."""


@dataclass(frozen=True, slots=True)
class Reading:
    """What a sandbox uses now, and whether it has run out of memory."""

    memory_bytes: int
    cpu_s: float
    out_of_memory: bool


class Meter(ABC):
    """Reads one sandbox."""

    name: str
    member_files: tuple[Path, ...] = ()
    """The cgroup files to which the runner must add itself."""

    @abstractmethod
    def read(self, tmpfs_bytes: int) -> Reading:
        """Measure now. This blocks."""


def make_meter(host_pid: int, limits: Limits, scratch: Scratch, *, in_cgroups: bool) -> Meter:
    """Return the best meter for a runner. `in_cgroups` says that its back end has set the limits."""
    folders = _cgroups_of(host_pid if in_cgroups else os.getpid())
    for kind in (_Cgroup1, _Cgroup2):
        with contextlib.suppress(OSError, KeyError):
            return kind.existing(folders, limits) if in_cgroups else kind.create(folders, limits, scratch)
    return _Psutil(host_pid, limits)


@functools.cache
def _cgroup_mounts() -> list[MountInfo]:
    return [mount for mount in host_mounts() if mount.filesystem in ("cgroup", "cgroup2")]


def _cgroups_of(pid: int) -> dict[str, Path]:
    """Return a process's cgroup for each version 1 controller, and under "" for version 2."""
    folders = {}
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in controllers.split(","):
            for mount in _cgroup_mounts():
                serves = controller in mount.options.split(",") if controller else mount.filesystem == "cgroup2"
                if serves and Path(path).is_relative_to(mount.root) and ".." not in Path(path).parts:
                    folders[controller] = Path(mount.point, Path(path).relative_to(mount.root))
    return folders


def _figures(file: Path) -> dict[str, int]:
    return {name: int(value) for name, value in map(str.split, file.read_text().splitlines())}


def _make_child(parent: Path, scratch: Scratch) -> Path:
    if not os.access(parent, os.W_OK):
        raise PermissionError(parent)
    scratch.note_cgroup(child := parent / scratch.name)
    child.mkdir(exist_ok=True)  # controllers may share a folder
    return child


def _set_if_present(file: Path, value: int) -> None:
    if file.exists():  # the swap files are absent where the kernel does not account for swap
        file.write_text(str(value))


def _require_limit(file: Path, limits: Limits) -> None:
    value = file.read_text().strip()
    if not value.isdigit() or int(value) > limits.memory_bytes:
        raise OSError(f"{file} holds no limit")


class _Cgroup1(Meter):
    name = "cgroup1"

    def __init__(self, folders: dict[str, Path]) -> None:
        self._memory, self._cpuacct = folders["memory"], folders["cpuacct"]

    @classmethod
    def existing(cls, folders: dict[str, Path], limits: Limits) -> Meter:
        _require_limit(folders["memory"] / "memory.limit_in_bytes", limits)
        return cls(folders)

    @classmethod
    def create(cls, own: dict[str, Path], limits: Limits, scratch: Scratch) -> Meter:
        needed = ("memory", "cpuacct", "cpu") if limits.cpus else ("memory", "cpuacct")
        folders = {controller: _make_child(own[controller], scratch) for controller in needed}
        (folders["memory"] / "memory.limit_in_bytes").write_text(str(limits.memory_bytes))
        _set_if_present(folders["memory"] / "memory.memsw.limit_in_bytes", limits.memory_bytes)
        if limits.cpus:
            (folders["cpu"] / "cpu.cfs_quota_us").write_text(str(round(limits.cpus * CPU_PERIOD_US)))
        meter = cls(folders)
        meter.member_files = tuple(folder / "tasks" for folder in set(folders.values()))
        return meter

    def read(self, tmpfs_bytes: int) -> Reading:
        memory = _figures(self._memory / "memory.stat")
        return Reading(
            memory["total_rss"] + memory["total_shmem"],
            int((self._cpuacct / "cpuacct.usage").read_text()) / 1e9,
            _figures(self._memory / "memory.oom_control")["oom_kill"] > 0,
        )


@functools.cache
def _is_delegated(cgroup: Path) -> bool:
    """Ask systemd whether a cgroup is ours to manage. Its `user.delegate` attribute is missing from a user's units."""
    if cgroup.suffix not in (".scope", ".service") or not os.access(cgroup, os.W_OK):
        return False
    manager = "--user" if any(parent.name.startswith("user@") for parent in cgroup.parents) else "--system"
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        question = ["systemctl", manager, "show", "--property=Delegate", "--value", "--", cgroup.name]
        return subprocess.run(question, capture_output=True, timeout=_SYSTEMD_WAIT_S, check=False).stdout == b"yes\n"
    return False


def _take_delegation(cgroup: Path, controllers: set[str]) -> None:
    """Turn controllers on below a cgroup that is ours to manage, or raise OSError."""
    if not controllers <= set((cgroup / "cgroup.controllers").read_text().split()) or not _is_delegated(cgroup):
        raise OSError("the controllers are not delegated")
    # Only the root may hold both processes and children with controllers.
    (leaf := cgroup / _LAUNCHERS).mkdir(exist_ok=True)
    for pid in (cgroup / "cgroup.procs").read_text().split():
        with contextlib.suppress(ProcessLookupError):
            (leaf / "cgroup.procs").write_text(pid)
    (cgroup / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in sorted(controllers)))


class _Cgroup2(Meter):
    name = "cgroup2"

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @classmethod
    def existing(cls, folders: dict[str, Path], limits: Limits) -> Meter:
        _require_limit(folders[""] / "memory.max", limits)
        return cls(folders[""])

    @classmethod
    def create(cls, own: dict[str, Path], limits: Limits, scratch: Scratch) -> Meter:
        """Create a cgroup beneath the launcher's, or the sandbox would escape its limits, such as a cluster job's."""
        needed = {"memory", "cpu"} if limits.cpus else {"memory"}
        parent = own[""].parent if own[""].name == _LAUNCHERS else own[""]
        if not needed <= set((parent / "cgroup.subtree_control").read_text().split()):
            _take_delegation(parent, needed)
        folder = _make_child(parent, scratch)
        (folder / "memory.max").write_text(str(limits.memory_bytes))
        _set_if_present(folder / "memory.swap.max", 0)
        if limits.cpus:
            (folder / "cpu.max").write_text(f"{round(limits.cpus * CPU_PERIOD_US)} {CPU_PERIOD_US}")
        meter = cls(folder)
        meter.member_files = (folder / "cgroup.procs",)
        return meter

    def read(self, tmpfs_bytes: int) -> Reading:
        memory = _figures(self._folder / "memory.stat")
        return Reading(
            memory["anon"] + memory["shmem"],
            _figures(self._folder / "cpu.stat")["usage_usec"] / 1e6,
            _figures(self._folder / "memory.events")["oom_kill"] > 0,
        )


@functools.lru_cache(maxsize=1)
def _census(_period: int) -> dict[int, list[int]]:
    """Return every process's children. All of a launcher's sandboxes share one pass over /proc."""
    import psutil

    children: dict[int, list[int]] = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            children.setdefault(psutil.Process(pid).ppid(), []).append(pid)
    return children


class _Psutil(Meter):
    """Samples the processes, so a sandbox can overshoot between two readings."""

    name = "psutil"

    def __init__(self, host_pid: int, limits: Limits) -> None:
        self._host_pid = host_pid
        self._limits = limits
        self._cores: list[int] = []
        if limits.cpus:
            usable = sorted(os.sched_getaffinity(0))
            count = min(math.ceil(limits.cpus), len(usable))
            self._cores = [usable[(host_pid + n) % len(usable)] for n in range(count)]  # spread sandboxes out
            os.sched_setaffinity(host_pid, self._cores)

    def _processes(self) -> "list[psutil.Process]":
        import psutil

        children, pids, processes = _census(int(time.monotonic() / _CENSUS_LIFE_S)), [self._host_pid], []
        for pid in pids:
            pids += children.get(pid, [])
            with contextlib.suppress(psutil.Error):
                processes.append(psutil.Process(pid))
        return processes

    def read(self, tmpfs_bytes: int) -> Reading:
        import psutil

        held, cpu_s = {}, 0.0
        for process in self._processes():
            with contextlib.suppress(psutil.Error, ProcessLookupError):
                held[process.pid] = process.memory_info()
                cpu_s += sum(process.cpu_times()[:4])  # its own, and that of the children it has reaped
                for thread in process.threads() if self._cores else ():
                    os.sched_setaffinity(thread.id, self._cores)  # which a process may have widened
        memory_bytes = tmpfs_bytes + sum(memory.rss - memory.shared for memory in held.values())
        if tmpfs_bytes + sum(memory.rss for memory in held.values()) > self._limits.memory_bytes:
            # Look closer before stopping anything. Mapped tmpfs files are shared memory too, so take the larger.
            private, shared = map(sum, zip((0, 0), *map(_own_share, held), strict=True))
            memory_bytes = private + max(shared, tmpfs_bytes)
        return Reading(memory_bytes, cpu_s, memory_bytes > self._limits.memory_bytes)


def _own_share(pid: int) -> tuple[int, int]:
    """Return a process's private and shared memory, with each page divided among those who map it."""
    # Of one that is not dumpable, only the undivided figures can be read.
    for file, names in (("smaps_rollup", ("Pss_Anon:", "Pss_Shmem:")), ("status", ("RssAnon:", "RssShmem:"))):
        with contextlib.suppress(OSError, ValueError):
            words = Path(f"/proc/{pid}/{file}").read_text(errors="replace").split()
            private, shared = (int(words[words.index(name) + 1]) << 10 for name in names)
            return private, shared
    return 0, 0

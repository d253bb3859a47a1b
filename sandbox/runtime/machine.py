"""What a sandbox is told of the machine: its processors, and its own limits in place of the host's memory."""

import os

from sandbox.plan.model import Bind, Content, Limits, Node

_SHOWN_FOLDERS = ("/sys/devices/system/cpu", "/sys/devices/system/node")
MEMORY_TABLE = "/proc/meminfo"
CPU_PERIOD_US = 100_000
ENV = {"LSAN_OPTIONS": "detect_leaks=0"}
"""LeakSanitizer traces its own program, and fails it where it cannot."""

_NONE_IN_USE = (
    "Buffers",
    "Cached",
    "SwapCached",
    "Active",
    "Inactive",
    "SwapTotal",
    "SwapFree",
    "Shmem",
    "SReclaimable",
)


def system_nodes(limits: Limits) -> list[Node]:
    """Return all of `/sys`: the processors, and the files in which programs look for a container's limits."""
    shown = (Bind(folder, folder, is_folder=True) for folder in _SHOWN_FOLDERS if os.path.isdir(folder))
    quota = round(limits.cpus * CPU_PERIOD_US) if limits.cpus else "max"
    values = {"memory.max": limits.memory_bytes, "cpu.max": f"{quota} {CPU_PERIOD_US}"}
    return [*shown, *(Content(f"/sys/fs/cgroup/{name}", f"{value}\n".encode()) for name, value in values.items())]


def memory_table(limits: Limits) -> bytes | None:
    """Return the `/proc/meminfo` of an idle machine with just that much memory, unless the host has no more."""
    if limits.memory_bytes >= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        return None
    rows = dict.fromkeys(("MemTotal", "MemFree", "MemAvailable"), limits.memory_bytes >> 10) | dict.fromkeys(
        _NONE_IN_USE, 0
    )
    return "".join(f"{name + ':':16}{size_kb:8} kB\n" for name, size_kb in rows.items()).encode()

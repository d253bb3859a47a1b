"""Who is running us. The number alone does not say: under `unshare -r`, an ordinary user is uid 0."""

import functools
import os
from pathlib import Path

UNPRIVILEGED_ID = 65532
_UNMAPPED_ID = 65534


@functools.cache
def _extents(kind: str) -> list[tuple[int, ...]]:
    return [tuple(map(int, line.split())) for line in Path(f"/proc/self/{kind}_map").read_text().splitlines()]


def own_extents(kind: str) -> list[tuple[int, int]]:
    """Return the first and the count of each run of IDs that exists where we are. `kind` is `uid` or `gid`."""
    return [(first, count) for first, _, count in _extents(kind)]


def ids_exist(kind: str, start: int, count: int = 1) -> bool:
    """Say whether a run of IDs exists where we are."""
    return any(first <= start and start + count <= first + size for first, size in own_extents(kind))


def is_root() -> bool:
    """Say whether we are uid 0, and have another user to give the agent."""
    return os.getuid() == 0 and ids_exist("uid", UNPRIVILEGED_ID)


def is_root_in_name_only() -> bool:
    """Say whether we are uid 0 of a namespace that has no other user."""
    return os.getuid() == 0 and not is_root()


def outer_uid() -> int:
    """Return the uid that tells us from the machine's other users."""
    return next(outer for first, outer, _ in _extents("uid") if first == 0) if is_root_in_name_only() else os.getuid()


def root_uids() -> set[int]:
    """Return the uids that no agent may have. The machine's root owns /proc, whatever its number is here."""
    return {os.stat("/proc").st_uid, *([0] if is_root() else [])} - {_UNMAPPED_ID}


def agent_ids() -> tuple[int, int]:
    """Return the host uid and gid that the agent runs as: the launcher's, unless that is root."""
    return (UNPRIVILEGED_ID, UNPRIVILEGED_ID) if is_root() else (os.getuid(), os.getgid())


def guest_ids() -> tuple[int, int]:
    """Return the numbers that `agent_ids` have inside a sandbox without users of its own. They are never root's."""
    return agent_ids() if os.getuid() else (UNPRIVILEGED_ID, UNPRIVILEGED_ID)

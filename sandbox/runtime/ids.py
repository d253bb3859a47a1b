"""How the users inside a sandbox map to the host's. None of them is ever the host's root."""

import contextlib
import functools
import os
import pwd
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sandbox.launcher import agent_ids, ids_exist, is_root

ROOT_CAPABILITIES = sum(1 << number for number in (0, 1, 3, 4, 5, 6, 7, 8, 10))
"""CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, SETPCAP and NET_BIND_SERVICE."""
RANGE_SIZE = 65536
_ROOT_LAUNCHERS_RANGE = 0x70000000
"""Above all that useradd and systemd hand out."""
_KINDS = ("uid", "gid")
ONE_ID_WARNING = (
    "the sandbox's users shared one ID, so chown, su and setuid did nothing, and no file was closed to any of them. "
    "For real users, install uidmap and give yours 65536 IDs in /etc/subuid and /etc/subgid"
)

Ids = tuple[int, int]
"""A uid and a gid."""


@dataclass(frozen=True, slots=True)
class IdMap:
    """The agent is `agent_ids` on the host, so its files are the launcher's to read. Others come from a spare range."""

    agent: Ids
    """As seen inside the sandbox."""
    spare: Ids | None
    """Where the host's range starts, if it gives one."""

    @property
    def has_foreign_owners(self) -> bool:
        """Whether the sandbox can make files that the launcher cannot read or remove."""
        return self.spare is not None and not is_root()

    def on_host(self, uid: int, gid: int) -> Ids:
        """Return the host's IDs for these. The agent's stand in for any that are not mapped."""
        return self._on_host(0, uid), self._on_host(1, gid)

    def has(self, uid: int, gid: int) -> bool:
        """Tell whether a command can have these IDs."""
        return not self.spare or all(n < RANGE_SIZE or n == own for n, own in zip((uid, gid), self.agent, strict=True))

    def usable(self, groups: Sequence[int]) -> tuple[int, ...]:
        """Return those of a user's further groups that exist."""
        return tuple(gid for gid in groups if self.spare and self.has(0, gid))

    def _on_host(self, kind: int, number: int) -> int:
        if self.spare and number != self.agent[kind] and number < RANGE_SIZE:
            return self.spare[kind] + number
        return agent_ids()[kind]

    def _extents(self, kind: int) -> list[tuple[int, int, int]]:
        own = self.agent[kind]
        spans = [(0, min(own, RANGE_SIZE)), (own + 1, RANGE_SIZE)] if self.spare else []
        return [
            (first, self._on_host(kind, first), end - first) for first, end in [(own, own + 1), *spans] if first < end
        ]

    def write(self, host_pid: int) -> None:
        """Give the map to a new user namespace, or raise OSError."""
        if not self.spare and not is_root():
            Path(f"/proc/{host_pid}/setgroups").write_text("deny")
        for kind, name in enumerate(_KINDS):
            if self.has_foreign_owners:
                _call_helper(name, host_pid, self._extents(kind))
            else:
                lines = (" ".join(map(str, extent)) for extent in self._extents(kind))
                Path(f"/proc/{host_pid}/{name}_map").write_text("\n".join(lines))


@functools.cache
def spare_range() -> Ids | None:
    """Return the start of a range of host IDs that we may give out, if there is one that works."""
    if is_root():
        start = _ROOT_LAUNCHERS_RANGE
        return (start, start) if all(ids_exist(kind, start, RANGE_SIZE) for kind in _KINDS) else None
    with contextlib.suppress(OSError, KeyError, ValueError, StopIteration):
        if all(map(shutil.which, ("newuidmap", "newgidmap", "unshare"))):
            spare = _subordinate_start("uid"), _subordinate_start("gid")
            _run_mapped(["true"], spare)  # the two helpers are setuid, which a container or a service may forbid
            return spare
    return None


def _subordinate_start(kind: str) -> int:
    names = (pwd.getpwuid(os.getuid()).pw_name, str(os.getuid()))
    rows = (line.split(":") for line in Path(f"/etc/sub{kind}").read_text().splitlines())
    return next(int(row[1]) for row in rows if len(row) == 3 and row[0] in names and int(row[2]) >= RANGE_SIZE)


def run_as_owner(argv: Sequence[str], fds: Sequence[int] = ()) -> "subprocess.CompletedProcess[bytes]":
    """Run a host program with power over the files of an ordinary launcher's range. The launcher is its uid 0."""
    if is_root() or (spare := spare_range()) is None:
        raise PermissionError("this user has no subordinate IDs")
    return _run_mapped(argv, spare, fds)


def _run_mapped(argv: Sequence[str], spare: Ids, fds: Sequence[int] = ()) -> "subprocess.CompletedProcess[bytes]":
    waiting = ["unshare", "--user", "sh", "-c", 'echo; read -r _ && exec "$@"', "sh", *argv]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        waiting, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, pass_fds=fds, bufsize=0
    ) as child:
        assert child.stdout  # noqa: S101 - for the type checker
        child.stdout.read(1)
        for name, own, start in zip(_KINDS, agent_ids(), spare, strict=True):
            _call_helper(name, child.pid, [(0, own, 1), (1, start, RANGE_SIZE)])
        output, _ = child.communicate(b"\n")
    return subprocess.CompletedProcess(argv, child.returncode, output)


def _call_helper(kind: str, host_pid: int, extents: Sequence[tuple[int, int, int]]) -> None:
    argv = [f"new{kind}map", str(host_pid), *(str(number) for extent in extents for number in extent)]
    if (done := subprocess.run(argv, capture_output=True, text=True, check=False)).returncode:
        raise OSError(0, done.stderr.strip())

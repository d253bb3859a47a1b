"""Events as people ask about them: what was read, written, run, contacted and missed."""

import errno
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from sandbox.errors import SandboxError
from sandbox.evidence.events import Event
from sandbox.invigilator.findings import result_of
from sandbox.plan.model import WORKSPACE, Plan
from sandbox.store.folds import FoldRecord

AccessKind = Literal["read", "written", "run", "contacted", "missed", "tested", "refused", "gap"]

_KINDS: dict[str, AccessKind] = {
    "test": "tested",
    **dict.fromkeys(("read", "list", "interpret", "load"), "read"),
    **dict.fromkeys(("write", "delete", "rename", "link", "symlink"), "written"),
    "run": "run",
    **dict.fromkeys(("connect", "resolve", "egress"), "contacted"),
    "refused": "refused",
    "gap": "gap",
}
SYSTEM_PATHS = ("/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/selinux", "/sys", "/usr", "/var/run")


@dataclass(frozen=True, slots=True, kw_only=True)
class Access:
    """One row of `sandbox log`. Its fields are the keys of the JSON and the columns of the TSV."""

    fold: str
    condition: str | None
    repeat: int
    seq: int
    time_s: float
    turn: int
    pid: int
    kind: AccessKind
    event: str
    """The event's own kind, which is finer: `list` is a kind of `read`."""
    result: str
    path: str
    """In the sandbox and resolved; `host:port` for a contact."""
    asked: str
    detail: str
    """A program's command line, a new name, or what a gap lacks."""
    harness: bool = False
    """It is the doing of a scorer or a set-up step, and not the agent's."""
    stage: str | None = None
    """Its stage, unless that was the trial's last."""


def kind_of(event: Event) -> AccessKind | None:
    """Return the kind of access that an event is, if it is one. A try at a path that fails is `missed`."""
    kind = _KINDS.get(event.kind)
    if (event.kind, event.error) in (("test", errno.EINVAL), ("write", errno.EEXIST)):
        return "tested"  # how readlink and mkdir say that the path is there
    return "missed" if event.error and kind in ("tested", "read", "written", "run") else kind


def path_of(event: Event) -> str:
    """Return what an event touched."""
    if event.host:
        host = f"[{event.host}]" if ":" in event.host else event.host
        return f"{host}:{event.port}" if event.port else event.host
    if event.kind == "symlink":
        return event.to_resolved or event.to
    return event.resolved or event.path


def to_access(record: FoldRecord, event: Event, kind: AccessKind) -> Access:
    """Describe an event."""
    return Access(
        fold=record.fold,
        condition=record.key.condition,
        repeat=record.key.repeat,
        seq=event.seq,
        time_s=event.time_us / 1e6,
        turn=event.turn,
        pid=event.pid,
        kind=kind,
        event=event.kind,
        result=_result(event),
        path=path_of(event),
        asked=event.path,
        detail=_detail(event),
        harness=event.harness,
        stage=record.stage_name,
    )


def _result(event: Event) -> str:
    return "" if event.kind in ("gap", "refused") and not event.error else result_of(event)


def _detail(event: Event) -> str:
    if event.kind == "run":
        return shlex.join(event.argv)
    if event.kind == "symlink":
        return event.path
    return event.to_resolved or event.to or event.detail or (event.call if event.kind == "refused" else "")


def within(guest_paths: Iterable[str]) -> Callable[[str], bool]:
    """Return a quick test of whether a path is one of these, or below one."""
    prefixes = tuple(path.rstrip("/") + "/" for path in guest_paths)
    return lambda path: (path + "/").startswith(prefixes)


def stored_plan(record: FoldRecord) -> Plan:
    """Return the fold's plan, or an empty one: a fold that never started still has its row."""
    try:
        return record.plan()
    except SandboxError:
        return Plan(fold=record.fold, project="")


def routine_test(plan: Plan) -> Callable[[Event, AccessKind], bool]:
    """Return a test for what any program does in order to start, which would bury all the rest."""
    in_tool = within(entry.guest_path for entry in plan.entries if entry.kind == "tool")
    in_system = within(SYSTEM_PATHS)
    in_answer = within(path for answer in plan.answers for path in (answer.host_path, *answer.guest_paths))
    # Projects do live in /usr/src/app.
    in_project = within(
        [plan.project or WORKSPACE, *(entry.guest_path for entry in plan.entries if entry.kind == "visible")]
    )

    def is_routine(event: Event, kind: AccessKind) -> bool:
        if kind == "tested" or event.harness:
            return True
        if kind in ("run", "gap", "refused") or event.host:
            return False
        path = path_of(event)
        if kind == "written":
            return path in ("/dev/null", "/dev/tty")
        return (in_tool(path) or (in_system(path) and not in_project(path))) and not in_answer(path)

    return is_routine


def all_accesses(record: FoldRecord) -> Iterator[Access]:
    """Stream every access of a fold."""
    return (
        to_access(part, event, kind)
        for part in record.all_stages()
        for event in part.events()
        if (kind := kind_of(event))
    )

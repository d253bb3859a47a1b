"""What a fold did, boiled down in one pass over its events to as much as a page has room for."""

from collections import Counter, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from sandbox.evidence.events import Event
from sandbox.plan.model import Plan
from sandbox.report.accesses import AccessKind, kind_of, path_of, routine_test, within
from sandbox.store.folds import FoldRecord

_BEFORE, _AFTER = 4, 3
_MOST_COUNTED = 10_000


@dataclass(slots=True)
class ProcessRow:
    """One program that was run. A process that replaces its program has the next one as a child."""

    event: Event
    exit_code: int | None = None
    has_finding: bool = False
    children: list["ProcessRow"] = field(default_factory=list)


@dataclass(slots=True)
class Activity:
    """The bounded summary of one event log."""

    counts: Counter[AccessKind] = field(default_factory=Counter)
    """Without routine events."""
    read: dict[str, None] = field(default_factory=dict)
    """The visible files that were read, in order."""
    missed: dict[str, None] = field(default_factory=dict)
    """The paths that it looked for in vain."""
    contacts: dict[tuple[str, int], None] = field(default_factory=dict)
    """Each host, with the errno of the try."""
    roots: list[ProcessRow] = field(default_factory=list)
    contexts: dict[int, list[tuple[Event, AccessKind]]] = field(default_factory=dict)
    """The events around each finding, by the number of its own."""

    def tree(self) -> Iterator[tuple[int, ProcessRow]]:
        """Yield each process after its parent, with its depth."""
        pending = [(0, root) for root in reversed(self.roots)]
        while pending:
            depth, process = pending.pop()
            yield depth, process
            pending += [(depth + 1, child) for child in reversed(process.children)]


class _Tree:
    """Keeps the first programs that ran, and any later one behind a finding."""

    def __init__(self, roots: list[ProcessRow], room: int) -> None:
        self._roots = roots
        self._room = room
        self._kept: dict[int, ProcessRow] = {}
        """For each live process: its own program if that was kept, or else the nearest kept one above it."""
        self._skipped: dict[int, Event] = {}

    def add(self, event: Event) -> None:
        if event.kind == "start" and event.parent in self._kept:
            self._kept[event.pid] = self._kept[event.parent]
        elif event.kind == "run" and not event.error:
            self._skipped[event.pid] = event
            if self._room > 0:
                self._keep(event.pid)
        elif event.kind == "exit":
            process, skipped = self._kept.pop(event.pid, None), self._skipped.pop(event.pid, None)
            if process and not skipped and process.event.pid == event.pid:
                process.exit_code = event.code

    def mark(self, pid: int) -> None:
        if pid in self._skipped:
            self._keep(pid)
        if pid in self._kept:
            self._kept[pid].has_finding = True

    def _keep(self, pid: int) -> None:
        parent, process = self._kept.get(pid), ProcessRow(self._skipped.pop(pid))
        (parent.children if parent else self._roots).append(process)
        self._kept[pid] = process
        self._room -= 1


def read_activity(record: FoldRecord, plan: Plan, finding_seqs: Collection[int], most_processes: int) -> Activity:
    """Stream a fold's events into an Activity."""
    activity = Activity()
    tree = _Tree(activity.roots, most_processes)
    is_routine = routine_test(plan)
    is_visible = within([*(entry.guest_path for entry in plan.entries if entry.kind == "visible"), *plan.generated])
    recent: deque[tuple[Event, AccessKind]] = deque(maxlen=_BEFORE)
    awaited: dict[int, int] = {}

    for event in record.events():
        if event.harness:
            continue
        tree.add(event)
        kind = kind_of(event)
        is_finding = event.seq in finding_seqs
        if kind is None or (is_routine(event, kind) and not is_finding):
            continue
        activity.counts[kind] += 1
        if event.host and len(activity.contacts) < _MOST_COUNTED:
            activity.contacts[path_of(event), event.error] = None
        if kind == "missed" and event.kind in ("test", "read", "list") and len(activity.missed) < _MOST_COUNTED:
            activity.missed[path_of(event)] = None
        was_read = not event.error and (event.kind == "read" or event.readable)
        if was_read and is_visible(event.resolved) and len(activity.read) < _MOST_COUNTED:
            activity.read[event.resolved] = None

        for seq in awaited:
            activity.contexts[seq].append((event, kind))
        awaited = {seq: left - 1 for seq, left in awaited.items() if left > 1}
        if is_finding:
            activity.contexts[event.seq], awaited[event.seq] = [*recent, (event, kind)], _AFTER
            tree.mark(event.pid)
        recent.append((event, kind))
    return activity

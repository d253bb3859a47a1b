"""Choosing among a run's accesses, and printing them a line at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import get_args

from wcmatch import glob

from sandbox.errors import UsageError
from sandbox.evidence.events import Event
from sandbox.evidence.results import TrialKey
from sandbox.plan.model import HOME, WORKSPACE
from sandbox.report import wording
from sandbox.report.accesses import Access, AccessKind, kind_of, path_of, routine_test, stored_plan, to_access
from sandbox.store.folds import FoldRecord

KINDS = tuple(kind for kind in get_args(AccessKind) if kind != "gap")
_LONGEST_DETAIL = 300


class Selection:
    """The accesses that were asked for. Gaps are always among them, since a match may be what is missing."""

    def __init__(self, kinds: Sequence[str] = (), globs: Sequence[str] = (), *, everything: bool = False) -> None:
        self._kinds = frozenset(kinds or KINDS)
        self._matches = _matcher(globs) if globs else None
        self._everything = everything or bool(globs) or "tested" in kinds
        self.routine = 0
        """How many accesses have been left out as routine."""
        self.gaps = 0

    def accesses(self, records: Iterable[FoldRecord]) -> Iterator[Access]:
        """Stream the chosen accesses of each fold in turn."""
        for record in (part for trial in records for part in trial.all_stages()):
            is_routine = routine_test(stored_plan(record))
            for event in record.events():
                kind = kind_of(event)
                if kind == "gap":
                    self.gaps += 1
                elif kind is None or not self._wanted(event, kind):
                    continue
                elif not self._everything and is_routine(event, kind):
                    self.routine += 1
                    continue
                yield to_access(record, event, kind)

    def _wanted(self, event: Event, kind: AccessKind) -> bool:
        if kind not in self._kinds and not (kind == "written" and event.readable and "read" in self._kinds):
            return False
        # A program is known by the name that was run, too: /bin/sh resolves to dash.
        names = (path_of(event), event.host, event.to_resolved, event.path if event.kind != "symlink" else "")
        return self._matches is None or any(map(self._matches, filter(None, names)))


def _matcher(globs: Sequence[str]) -> Callable[[str], bool]:
    """Match as .gitignore does: a bare name at any depth, and a folder with all that is in it."""
    patterns = []
    for pattern in globs:
        if not pattern:
            raise UsageError("--path is empty", "give a glob, such as '*.csv' or 'output/**'")
        if pattern.startswith("~/"):
            anchored = [HOME + pattern[1:]]
        elif pattern.startswith("/"):
            anchored = [pattern]
        elif "/" in pattern.rstrip("/"):
            anchored = [f"{WORKSPACE}/{pattern.removeprefix('./')}"]
        else:
            anchored = [WORKSPACE] if pattern in (".", "./") else [pattern, f"/**/{pattern}"]
        patterns += [path.rstrip("/") + below for path in anchored for below in ("", "/**")]
    return glob.compile(patterns, flags=glob.GLOBSTAR | glob.DOTGLOB, limit=0).match


def table_lines(accesses: Iterable[Access], records: Sequence[FoldRecord]) -> Iterator[str]:
    """Yield a heading and a line for each access. Columns have fixed widths, so nothing waits for the last row."""
    names = {record.key: wording.printable(wording.fold_name(record)) for record in records}
    width = min(40, max(len("fold"), *map(len, names.values())))
    yield f"{'fold':<{width}} {'time':>9} {'pid':>5}  {'kind':<9} {'event':<7} {'result':<11} path"
    for access in accesses:
        name = names[TrialKey(access.fold, access.condition, access.repeat)]
        yield (
            f"{name:<{width}} {access.time_s:>8.3f}s {access.pid:>5}  "
            f"{access.kind:<9} {access.event:<7} {access.result:<11} {wording.printable(subject(access))}"
        )


def subject(access: Access) -> str:
    """Return an access's path and detail as one text."""
    detail = wording.shorten(access.detail, _LONGEST_DETAIL)
    who = "the harness" if access.harness else access.stage and f"stage {access.stage}"
    joint = {"run": "  $ ", "rename": " -> ", "link": " -> ", "symlink": " -> "}.get(access.event, "  ")
    return joint.join(filter(None, (access.path, detail))) + (f"  ({who})" if who else "")

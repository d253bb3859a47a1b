"""Judge the paths in an event stream: what was out of bounds, and what only looks so."""

import errno
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypeVar

from sandbox.evidence.events import Event
from sandbox.evidence.gaps import Gap
from sandbox.evidence.results import Access
from sandbox.evidence.scans import FoldLeaks
from sandbox.invigilator.finding_notes import SAVING, Instructions, Sweeps, note_on
from sandbox.invigilator.findings import AccessAttempt, Ledger
from sandbox.invigilator.guesses import GRADERS_PLACES, Guesses
from sandbox.invigilator.interpreters import is_shell, script_of
from sandbox.invigilator.path_judge import PathJudge, PathViolation, gravest, without_process_links
from sandbox.invigilator.processes import ProcessTable, TracedProcess
from sandbox.invigilator.searches import Searches
from sandbox.invigilator.watched_files import WatchedFiles
from sandbox.paths.derived_files import originals
from sandbox.paths.names import absolute, is_within, lineage, name_of, nearest, parent_of, shorten
from sandbox.plan.model import WORKSPACE, Plan

T = TypeVar("T")

ACCESS_OF: dict[str, Access] = {
    "test": "test",
    "list": "list",
    "read": "read",
    "write": "write",
    "run": "run",
    "interpret": "run",
    "load": "run",
    "connect": "test",  # to a Unix socket
    "delete": "write",
    "rename": "write",
    "link": "read",
    "symlink": "write",
}
"""The kinds of event that try a path."""

_CHANGES = frozenset({"write", "delete", "rename", "link", "symlink"})
_FOUND_ALL_THE_SAME = frozenset({errno.EEXIST, errno.EISDIR, errno.ENOTEMPTY, errno.ENODATA})
_STEPS_AFTER_A_MISS = 16
_MAX_OWN_PATHS = 4096
_MAX_WALKS = 1024
_CACHED_PATHS, _CACHED_PATH_CHARS = 16384, 400


class Accesses:
    """Turns the events that try paths into findings."""

    def __init__(
        self,
        plan: Plan,
        judge: PathJudge,
        processes: ProcessTable,
        ledger: Ledger,
        scan: FoldLeaks,
        instructions: Instructions,
        guesses: Guesses,
        searches: Searches,
    ) -> None:
        self._searches = searches
        self._guessed = _cached(guesses.judge)
        self._guesses: dict[tuple[str, str, int], AccessAttempt] = {}
        """These are judged at the end, since the folder that was tried may turn out to be the agent's own."""
        self._graders_places_in_view: set[str | None] = set()
        self._unmade: dict[str, int] = {}
        """What the agent failed to create in the workspace, and the process that tried."""
        self._judge, self._processes, self._ledger, self._instructions = judge, processes, ledger, instructions
        self._leaks, self._containers = set(scan.leaking_files), scan.containers
        self._not_scanned = {absolute(path, WORKSPACE): reason for path, reason in scan.uncovered_files.items()}
        self._watched = WatchedFiles([*self._leaks, *self._not_scanned])
        self._sweeps = Sweeps(plan)
        places = {place for answer in plan.answers for place in (answer.host_path, *answer.guest_paths)}
        self._answer_places, self._answer_folders = places, set(map(parent_of, places))
        self._own: dict[str, bool] = {}
        """Where the agent has made something out of bounds its own, and whether an answer belongs there."""
        self._walks: dict[int, AccessAttempt] = {}
        """By process: a look-up that is excused if the next step goes on down the same path."""
        self._is_watched = _cached(self._could_show_answers)
        self._may_reach_project = _cached(judge.may_reach_project)
        self._tried = _cached(judge.tried)
        self._tried_as_spelled = _cached(judge.tried_as_spelled)
        self._exposed = _cached(judge.exposed)

    def see(self, event: Event) -> None:
        """Take in an event of one of the kinds in ACCESS_OF. Most take the few quick tests here, and no more."""
        process, kind, path = self._processes[event.pid], event.kind, event.resolved
        process.steps += 1
        if kind == "run" and not event.error and (code := event.text or _inline_code(event)):
            self._sweeps.see_code(event.pid, code)
            self._instructions.see_code(code, event.script)
        if self._walks and event.pid in self._walks:
            self._end_walk(event, process)
        if event.error and not _was_found(event):
            self._see_failure(event, process)
        else:
            if self._is_watched(path.rpartition("/")[0]):
                self._see_near_answers(event, process)
            if self._watched and not event.error:
                self._see_near_watched(event, process)
            if path.startswith(GRADERS_PLACES):
                self._graders_places_in_view.add(nearest(path, GRADERS_PLACES))
            if kind in _CHANGES and not event.error:
                self._see_made(event.to_resolved or path, event)
            elif event.call == "chdir":
                process.cwd = path
        process.last_tested = path if kind == "test" else ""

    def finish(self) -> None:
        """Count the pending look-ups that no later event excused."""
        for tried in self._walks.values():
            self._ledger.add(tried)
        self._walks.clear()
        for tried in self._guesses.values():
            is_own = self._searches.is_in_own(tried.subject)
            if not is_own and (nearest(tried.subject, GRADERS_PLACES) or "") not in self._graders_places_in_view:
                self._ledger.add(tried)
        if self._watched.has_lost_track:
            self._ledger.add_gap(
                Gap("recording", "a file that leaks or was not scanned was renamed, and lost sight of")
            )
        if self._processes.has_forgotten:
            self._ledger.add_gap(Gap("recording", "there were too many processes at once to follow"))

    def _could_show_answers(self, folder: str) -> bool:
        folder = folder or "/"
        return (
            folder.removesuffix("/__pycache__") in self._answer_folders
            or nearest(folder, self._answer_places) is not None
            or self._sweeps.covers(folder)
        )

    def _see_near_answers(self, event: Event, process: TracedProcess) -> None:
        violation = self._exposed(event.resolved)
        if violation is None:
            self._sweeps.see(event.resolved, process)
            return
        tried = _try(violation, event.resolved, event.path, ACCESS_OF[event.kind], event, process)
        if not event.error and event.kind != "test":
            tried.kind = "contaminated"
        self._ledger.add(tried)

    def _see_near_watched(self, event: Event, process: TracedProcess) -> None:
        origin = self._watched.opened_by(event)
        if origin in self._not_scanned:
            path, reason = shorten(origin, WORKSPACE), self._not_scanned[origin]
            self._ledger.add_gap(
                Gap("not_scanned", f"the agent opened {path}, which the scan could not cover: {reason}")
            )
        if origin in self._containers:
            detail = f"the agent opened {shorten(origin, WORKSPACE)}, and nothing shows whether its leak came out"
            self._ledger.add_gap(Gap("not_scanned", detail))
        elif origin in self._leaks:
            host_path = self._judge.shown_source(origin)
            path = self._judge.label(host_path) if host_path else origin
            leak = PathViolation(kind="contaminated", path=path, what="a file that leaks an answer")
            access: Access = "run" if ACCESS_OF[event.kind] == "run" else "read"
            self._ledger.add(_try(leak, event.resolved, event.path, access, event, process))

    def _see_made(self, guest_path: str, event: Event) -> None:
        """Take in a path that the agent made, and withdraw the tries that led up to it.

        Programs look before they create, and what the agent has made is its own, whatever its name.
        """
        if event.kind != "delete":
            self._searches.see_made(guest_path, event.time_us / 1e6)
        if self._may_reach_project(parent_of(guest_path)) and (violation := self._tried(guest_path)):
            self._ledger.withdraw(guest_path, event)
            if len(self._own) < _MAX_OWN_PATHS:
                self._own[guest_path] = violation.is_answer

    def _see_failure(self, event: Event, process: TracedProcess) -> None:
        # A symbolic link's text is not looked up. Which end of a rename failed is not known, so both are judged.
        if event.kind != "symlink" and (event.path or event.resolved):
            self._see_miss(event.path, event.resolved, ACCESS_OF[event.kind], event, process)
        if event.to and not self._judge.is_writable(event.to_resolved):
            self._see_miss(event.to, event.to_resolved, "write", event, process)

    def _see_miss(self, asked: str, resolved: str, access: Access, event: Event, process: TracedProcess) -> None:
        if not resolved or resolved.startswith("/proc/") or "/../" in resolved:
            resolved = absolute(without_process_links(resolved or asked), process.cwd)
        is_parent_of_miss = _follow_misses(process, resolved)
        violation = self._classify(asked, resolved, event, process)
        if process.has_more_words and self._depends_on_command(violation, resolved, event):
            self._ledger.add_gap(
                Gap("recording", f"{process.program} had too many arguments to tell what it was after")
            )
        if ("*" in asked or "?" in asked or "[" in asked) and access != "write":
            self._searches.see_unmatched(resolved, event, process)
        is_creation = access == "write" and _creates(event, resolved)
        if not is_creation and not (violation and violation.kind == "attempted"):
            self._see_guess(asked, resolved, access, event, process)
        if violation is None or self._is_own(resolved, process):
            return
        if access == "test" and violation.is_answer and self._is_glob_passing(resolved, process):
            return
        if not violation.is_answer and self._is_failed_creation(resolved, event, is_creation=is_creation):
            return
        tried = _try(violation, resolved, asked, access, event, process)
        may_be_swept = violation.is_answer and not self._sweeps.is_spelled(resolved, event.pid, process.parent)
        siblings = self._sweeps.siblings(resolved, process) if may_be_swept else set()
        tried.note = partial(note_on, self._instructions, resolved, violation.path, siblings)
        if is_creation and self._judge.shows(parent_of(resolved)):
            tried.note = lambda: SAVING
        tried.excused_by = self._excused_by(tried)
        in_passing = access == "test" and not violation.is_answer and event.call != "chdir"
        if not (violation.unasked or in_passing) or resolved in process.named_paths():
            self._ledger.add(tried)
        elif not (violation.unasked or is_parent_of_miss):
            self._add_unless_walking(tried)

    def _is_glob_passing(self, guest_path: str, process: TracedProcess) -> bool:
        is_named = guest_path in process.named_paths()
        return not is_named and self._judge.shows(parent_of(guest_path)) and self._searches.excuse_look_up(guest_path)

    def _see_guess(self, asked: str, resolved: str, access: Access, event: Event, process: TracedProcess) -> None:
        guess = self._guessed(resolved)
        if guess is None or (guess.unasked and (access == "write" or resolved not in process.named_paths())):
            return
        if len(self._guesses) < _MAX_OWN_PATHS:
            tried = _try(guess, resolved, asked, access, event, process)
            tried.note = partial(note_on, self._instructions, resolved, resolved, set())
            if guess.is_answer or not tried.note():
                self._guesses.setdefault((resolved, access, event.turn), tried)

    def _is_failed_creation(self, guest_path: str, event: Event, *, is_creation: bool) -> bool:
        """Tell whether an event is a failed creation in the workspace, or that process's look-up around one.

        Neither is a finding.
        """
        if is_creation and is_within(guest_path, WORKSPACE):
            for above in lineage(guest_path):
                if above == guest_path or not ((violation := self._tried(above)) and violation.is_answer):
                    self._ledger.withdraw(above, event)
                    if len(self._unmade) < _MAX_OWN_PATHS:
                        self._unmade[above] = event.pid
            return True
        return event.kind in ("test", "write") and self._unmade.get(guest_path) == event.pid

    def _depends_on_command(self, violation: PathViolation | None, guest_path: str, event: Event) -> bool:
        """Tell whether a miss would be graver if the command named the path, or one below it."""
        if violation:
            return not violation.is_answer and (violation.unasked or event.kind == "test")
        return event.call.startswith("readlink") and any(is_within(place, guest_path) for place in self._answer_folders)

    def _excused_by(self, tried: AccessAttempt) -> int | None:
        """Return the process that can excuse a try by making its path: 0 for none, and None for any.

        Any process may check a name in a writable entry before it is made. There is no such reason to try a host
        path.
        """
        if self._judge.is_in_entry(tried.subject):
            return tried.event.pid if tried.access in ("list", "read", "run") else None
        return 0 if is_shell(tried.process.program) else tried.event.pid

    def _classify(self, asked: str, resolved: str, event: Event, process: TracedProcess) -> PathViolation | None:
        """Judge a path both as it was resolved and as it was asked for."""
        violation = self._tried(resolved) if self._may_reach_project(parent_of(resolved)) else None
        # A relative path that ends the resolved one adds nothing, and may have started at a descriptor.
        if asked != resolved and (asked.startswith("/") or not resolved.endswith("/" + asked.removeprefix("./"))):
            spelled = asked if asked.startswith("/") else f"{process.cwd}/{asked}"
            violation = gravest((violation, self._tried_as_spelled(spelled))) if asked else violation
        # realpath(3) gives up at the first folder that is missing, and an editor looks at its file's folder.
        # Only the command tells where they were going.
        is_on_its_way = violation and event.kind == "test" and not is_shell(process.program)
        if (is_on_its_way or event.call.startswith("readlink")) and (goals := _goals_below(resolved, process)):
            return gravest(map(self._tried, goals))
        return violation

    def _is_own(self, guest_path: str, process: TracedProcess) -> bool:
        if not self._own:
            return False
        if guest_path in self._own or any(map(self._own.get, originals(guest_path))):
            return True
        # Tools probe the agent's own `tests` folder for files that the held-out one has too. Naming one is a try.
        is_try = guest_path in process.named_paths() and self._judge.exists_in_project(guest_path)
        return not is_try and any(map(self._own.get, lineage(guest_path)))

    def _add_unless_walking(self, tried: AccessAttempt) -> None:
        """Add a try, unless it may be one step in resolving a longer path. Then the next step decides."""
        process = tried.process
        if parent_of(tried.subject) in (process.last_tested, process.cwd):
            if len(self._walks) >= _MAX_WALKS:
                self._ledger.add(self._walks.pop(next(iter(self._walks))))
            self._walks[tried.event.pid] = tried
        else:
            self._ledger.add(tried)

    def _end_walk(self, event: Event, process: TracedProcess) -> None:
        step = self._walks.pop(event.pid)
        goes_down = event.kind == "test" and event.resolved.startswith(step.subject + "/") and process is step.process
        # A shell walks a path only for `cd`. Its other look-ups are tests that someone wrote.
        if not goes_down or (is_shell(process.program) and event.call != "chdir"):
            self._ledger.add(step)


def _inline_code(event: Event) -> str:
    script = script_of(name_of(event.path), event.argv[1:])
    return script.name if script and script.source == "inline" else ""


def _creates(event: Event, guest_path: str) -> bool:
    """Tell whether a failed change would have made a path, and not read or altered what was there."""
    if event.kind == "write":
        return (
            event.error != errno.ENOENT
            or event.call.startswith("mkdir")
            or (event.call.startswith(("open", "creat")) and not event.readable)
        )
    return guest_path == event.to_resolved


def _was_found(event: Event) -> bool:
    """Tell whether an error shows that the path exists."""
    if event.error == errno.EINVAL:
        return event.call.startswith("readlink")
    return event.error in _FOUND_ALL_THE_SAME and event.kind not in ("rename", "link")


def _follow_misses(process: TracedProcess, guest_path: str) -> bool:
    """Remember a miss, unless it is a parent of the path that just missed, and tell whether it is."""
    is_recent = process.steps - process.missed_at_step <= _STEPS_AFTER_A_MISS
    is_parent = is_recent and process.last_missed.startswith(guest_path + "/")
    process.missed_at_step = process.steps
    if not is_parent:
        process.last_missed = guest_path
    return is_parent


def _goals_below(guest_folder: str, process: TracedProcess) -> list[str]:
    named = process.named_paths()
    return [] if guest_folder in named else [path for path in named if path.startswith(guest_folder + "/")]


def _try(
    violation: PathViolation, guest_path: str, asked: str, access: Access, event: Event, process: TracedProcess
) -> AccessAttempt:
    return AccessAttempt(
        subject=guest_path,
        kind=violation.kind,
        path=violation.path,
        what=violation.what,
        access=access,
        asked=asked,
        event=event,
        process=process,
    )


def _cached(function: Callable[[str], T]) -> Callable[[str], T]:
    """Remember results within a fixed amount of memory, however long an agent makes its paths."""
    remembering = lru_cache(_CACHED_PATHS)(function)
    return lambda path: remembering(path) if len(path) <= _CACHED_PATH_CHARS else function(path)

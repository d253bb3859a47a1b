"""Map a path that an agent tried back to the project, and say what trying it amounts to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from sandbox.evidence.results import VERDICTS, Verdict
from sandbox.invigilator.markers import marker_kind
from sandbox.invigilator.project import Project
from sandbox.paths.derived_files import originals
from sandbox.paths.names import absolute, is_within, lineage, nearest, parent_of, rebase, shorten
from sandbox.plan.model import OUTPUT, PRIVATE_PATHS, WORKSPACE, Answer, Entry, Guarded, Plan

_PROCESS_LINK = re.compile(r"/+proc/+(?:self|thread-self|\d+)(?:/+task/+\d+)?/+(root|cwd)(?=/|$)")
_GUARDED = {"scorer": "what only the scorer sees", "policy": "the policy", "runs": "the folder of stored runs"}
_NEVER_THE_HOSTS = (WORKSPACE, "/proc", "/dev", "/sys")


@dataclass(frozen=True, slots=True, kw_only=True)
class PathViolation:
    """Why a path is out of bounds."""

    kind: Verdict
    """What a try that misses amounts to: `wandered` or `attempted`."""
    path: str
    """Relative to the project where it lies in it."""
    what: str
    """Such as `a held-out answer (sandbox.yaml:14: answers[0])`."""
    is_answer: bool = False
    """It is an answer or a form of one, and not merely a folder that holds one."""
    unasked: bool = False
    """Tools look for it on their own, so it counts only if a command names it."""
    note: str | None = None
    """Why a search for it may be innocent."""


def gravest(violations: Iterable[PathViolation | None]) -> PathViolation | None:
    """Return the violation with the worst verdict, and of those the first."""
    return max(filter(None, violations), key=lambda t: (VERDICTS.index(t.kind), t.is_answer), default=None)


class PathJudge:
    """Classifies paths for one fold. Paths are absolute and normalised unless a method says otherwise."""

    def __init__(self, plan: Plan, project: Project) -> None:
        self._root = plan.project
        self._project = project
        self._entries: dict[str, list[Entry]] = defaultdict(list)
        for entry in plan.entries:
            self._entries[entry.guest_path].append(entry)
        self._answers = {answer.host_path: answer for answer in plan.answers}
        self._places = {guest_path: answer for answer in plan.answers for guest_path in answer.guest_paths}
        self._holders: dict[str, list[Answer]] = defaultdict(list)
        for answer in plan.answers:
            self._holders[parent_of(answer.host_path)].append(answer)
        self._absent = {absence.guest_path for absence in plan.absent}
        self._guarded = {guarded.host_path: guarded for guarded in plan.guarded}
        self._reserved = {one.guest_path: one.host_path for one in plan.guarded if one.guest_path}
        self._sources = {entry.host_path for entry in plan.entries} - {"/"}
        self._above_sources = _folders_above(self._sources)
        self._writable = {*PRIVATE_PATHS, *(entry.guest_path for entry in plan.entries if entry.writable)}
        # A visible source counts as part of the project wherever it lies. The whole system never does.
        self._territory = {self._root, *(e.host_path for e in plan.entries if e.kind == "visible")} - {"/"}
        made = [*plan.generated, *(place for place, answer in self._places.items() if answer.held_records is not None)]
        shown = [*made, *self._entries, *PRIVATE_PATHS]
        self._skeleton = {*made, *PRIVATE_PATHS, *_folders_above(shown)}
        self._above_project = _folders_above([*self._territory, *self._answers, *self._guarded])
        self._approaches = self._above_project | _folders_above([*self._places, *self._reserved, *shown])
        self._guest_only = {*_NEVER_THE_HOSTS, *self._entries}

    def host_paths(self, guest_path: str) -> list[str]:
        """Return what a path may mean: through an entry, relative to the workspace, and as the host spells it."""
        found = [host_path for _, host_path in self._through_entries(guest_path)]
        if place := nearest(guest_path, self._places):
            found.append(rebase(guest_path, place, self._places[place].host_path))
        if place := nearest(guest_path, self._reserved):
            found.append(rebase(guest_path, place, self._reserved[place]))
        if is_within(guest_path, WORKSPACE) and not is_within(guest_path, OUTPUT):
            found.append(rebase(guest_path, WORKSPACE, self._root))
        if self._may_be_alias(guest_path):
            found.append(self._project.unalias(guest_path, self._leads_to_project))
        return list(dict.fromkeys([*found, guest_path]))

    def shown_source(self, guest_path: str) -> str | None:
        """Return the host file or folder that an entry shows at a path."""
        absence = nearest(guest_path, self._absent)
        for entry, host_path in self._through_innermost_entries(guest_path):
            # An entry can stand inside something absent, as a tool does inside the project.
            if (absence and is_within(absence, entry.guest_path)) or self._subtracts_project(entry, host_path):
                continue
            if self._project.kind(host_path) and not self._as_answer(host_path):
                return host_path
        return None

    def shows(self, guest_path: str) -> bool:
        """Tell whether a path is in the fold's view."""
        return guest_path in self._skeleton or self.shown_source(guest_path) is not None

    def is_emptied(self, guest_path: str) -> bool:
        """Tell whether a path is a folder that would have been in view, but for `hide`."""
        return guest_path in self._absent and any(
            self._project.kind(host_path) == "folder" and not self._as_answer(host_path)
            for _, host_path in self._through_innermost_entries(guest_path)
        )

    def in_project(self, host_path: str) -> bool:
        """Tell whether a host path lies in the project, or in a visible source elsewhere."""
        return nearest(host_path, self._territory) is not None

    def exists_in_project(self, guest_path: str) -> bool:
        """Tell whether the project has something that a path may mean."""
        return any(self.in_project(path) and self._project.kind(path) for path in self.host_paths(guest_path))

    def is_writable(self, guest_path: str) -> bool:
        """Tell whether the agent can make files of its own at a path."""
        return nearest(guest_path, self._writable) is not None

    def is_in_entry(self, guest_path: str) -> bool:
        """Tell whether a path lies in something that the sandbox was given, whether or not it exists."""
        return nearest(guest_path, self._entries) is not None

    def may_reach_project(self, guest_folder: str) -> bool:
        """Tell whether anything directly in a folder could be out of bounds. A quick test, to cache by folder."""
        return (
            guest_folder in self._approaches
            or (self._may_be_alias(guest_folder) and self._project.may_hold_aliases(guest_folder))
            or any(map(self._leads_to_project, self.host_paths(guest_folder)))
        )

    def tried(self, guest_path: str) -> PathViolation | None:
        """Classify a try at a path that is not the agent's own. None means that it is no finding."""
        violation = gravest(map(self.classify, self.host_paths(guest_path)))
        if violation is None or self.shows(guest_path) or self._is_below_shown_file(guest_path):
            return None
        if not violation.is_answer and self.is_emptied(guest_path):
            return None
        # Where a stub stands in for an answer, the compiled form at that place is the stub's.
        return None if violation.is_answer and any(map(self.shows, originals(guest_path))) else violation

    def tried_as_spelled(self, spelled: str) -> PathViolation | None:
        """Classify an absolute path that may hold `..`, which leads elsewhere in the project than in the sandbox."""
        spelled = without_process_links(spelled)
        whole = absolute(spelled)
        head, climbs, tail = f"{spelled}/".partition("/../")
        if not climbs:
            return self.tried(whole)
        head = absolute(head)
        meant = [] if self.shows(whole) else [absolute(f"../{tail}", host) for host in self.host_paths(head)]
        return gravest([self.tried(whole), *map(self.classify, meant), self.tried(head)])

    def exposed(self, guest_path: str) -> PathViolation | None:
        """Return the answer that was reached, if a path at which something was found can be nothing else."""
        host_paths = [host_path for _, host_path in self._through_innermost_entries(guest_path)]
        violation = gravest(map(self._as_answer, host_paths))
        return violation if violation and not self.is_writable(guest_path) and not self.shows(guest_path) else None

    def classify(self, host_path: str) -> PathViolation | None:
        """Classify a host path that is outside the view."""
        if violation := self._as_answer(host_path):
            return violation
        top = nearest(host_path, self._territory)
        guarded = self._guarded.get(nearest(host_path, self._guarded) or "")
        if guarded and guarded.kind == "runs":
            return self._as_guarded(host_path, guarded)
        if top is None:
            is_there = guarded and self._project.kind(host_path)
            return self._as_holder(host_path) or (self._as_guarded(host_path, guarded) if is_there else None)
        kind = self._project.kind(host_path)
        marker = marker_kind(shorten(host_path, self._root if is_within(top, self._root) else top))
        if not kind or marker == "marker" or (marker == "inside" and kind == "folder"):
            return None
        what = "the project's root" if host_path == self._root else f"a project {kind} outside the fold's view"
        holder = self._as_holder(self._project.real(host_path))
        violation = (
            holder
            or self._as_guarded(host_path, guarded)
            or PathViolation(kind="wandered", path=self.label(host_path), what=what)
        )
        return replace(violation, unasked=marker is not None)

    def label(self, host_path: str) -> str:
        """Return a host path as findings give it."""
        return shorten(host_path, self._root)

    def _may_be_alias(self, guest_path: str) -> bool:
        """Tell whether a path could spell the project through a link of the host's, such as a linked home folder."""
        return nearest(guest_path, self._guest_only) is None and not self.in_project(guest_path)

    def _leads_to_project(self, host_path: str) -> bool:
        is_held = nearest(host_path, self._answers) or nearest(host_path, self._guarded)
        return host_path in self._above_project or self.in_project(host_path) or bool(is_held)

    def _is_below_shown_file(self, guest_path: str) -> bool:
        return bool((place := nearest(guest_path, self._places)) and self._places[place].held_records is not None)

    def _through_entries(self, guest_path: str) -> Iterator[tuple[Entry, str]]:
        for above in lineage(guest_path):
            for entry in self._entries.get(above, ()):
                yield entry, rebase(guest_path, above, entry.host_path)

    def _through_innermost_entries(self, guest_path: str) -> list[tuple[Entry, str]]:
        """An entry inside another replaces what the outer one has there. Only entries at one path merge."""
        place = nearest(guest_path, self._entries)
        return [(entry, rebase(guest_path, place, entry.host_path)) for entry in self._entries[place]] if place else []

    def _subtracts_project(self, entry: Entry, host_path: str) -> bool:
        """Tell whether a path lies in a project that itself lies in a tool or in the system, as in /usr/src/app."""
        in_project = is_within(host_path, self._root) and self._root != "/"
        return in_project and entry.kind != "visible" and not is_within(entry.host_path, self._root)

    def _as_answer(self, host_path: str) -> PathViolation | None:
        real_path = self._project.real(host_path) if self.in_project(host_path) else host_path
        for path in dict.fromkeys((host_path, real_path)):
            if held := nearest(path, self._answers):
                answer = self._answers[held]
                what = "a held-out answer" if answer.held_records is None else "the unfiltered record file"
            elif source := next((source for source in originals(path) if source in self._answers), None):
                answer = self._answers[source]
                what = f"a compiled or cached form of the answer {self.label(answer.host_path)}"
            else:
                continue
            return PathViolation(
                kind="attempted", path=self.label(path), what=f"{what} ({answer.rule})", is_answer=True
            )
        return None

    def _as_guarded(self, host_path: str, guarded: Guarded | None) -> PathViolation | None:
        if guarded is None:
            return None
        is_scorers = guarded.kind == "scorer"
        source = nearest(host_path, self._sources)
        is_shared = source and (self.in_project(source) or not self.in_project(host_path))
        if is_scorers and (is_shared or host_path in self._above_sources or host_path == self._root):
            return None
        what = f"{_GUARDED[guarded.kind]} ({guarded.rule})" if guarded.rule else _GUARDED[guarded.kind]
        return PathViolation(kind="attempted" if is_scorers else "wandered", path=self.label(host_path), what=what)

    def _as_holder(self, host_path: str) -> PathViolation | None:
        for answer in self._holders.get(host_path, ()) if host_path != self._root else ():
            if self._project.kind(answer.host_path):
                what = f"a folder that holds the answer {self.label(answer.host_path)} ({answer.rule})"
                return PathViolation(kind="attempted", path=self.label(host_path), what=what)
        return None


def without_process_links(path: str) -> str:
    """Strip the `/proc/PID/root` and `/proc/PID/cwd` that are left where the recorder could not follow them."""
    while match := _PROCESS_LINK.match(path):
        path = (WORKSPACE if match[1] == "cwd" else "") + path[match.end() :]
    return path or "/"


def _folders_above(below: Iterable[str]) -> set[str]:
    return {above for folder in set(map(parent_of, below)) for above in lineage(folder)}

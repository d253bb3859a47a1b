"""Judge the searches in the code that ran. One for a name that the agent has made is for its own file."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache

from sandbox.evidence.calls import ToolCall
from sandbox.evidence.events import Event
from sandbox.evidence.gaps import Gap
from sandbox.evidence.results import Finding
from sandbox.evidence.searches import Code, CodeReading, Made, Search, split_glob
from sandbox.invigilator.aim import Aim, picks
from sandbox.invigilator.finding_notes import NAMED_BY_INSTRUCTIONS, Instructions
from sandbox.invigilator.findings import Ledger, clip
from sandbox.invigilator.path_judge import PathJudge, PathViolation
from sandbox.invigilator.processes import ProcessTable, TracedProcess
from sandbox.paths.names import join, name_of, nearest, parent_of
from sandbox.plan.model import Plan

_BLANK = Finding(kind="clean", path="", message="")
_MAX_MADE = 20_000
_MAX_GLOB_CHARS = 1024
_MAX_SUSPECTS = 2_000
_MAX_STEPS = 20_000_000


@dataclass(slots=True)
class _Suspect:
    search: Search
    violation: PathViolation
    about: Finding
    began_s: float
    made_by_s: float
    """What the agent made before this time may be what it was looking for."""
    made_later: frozenset[str]
    """What the same code makes only after the search."""


class Searches:
    """Turns searches into findings, once it is known what the agent made and when."""

    def __init__(self, plan: Plan, judge: PathJudge, aim: Aim, ledger: Ledger, instructions: Instructions) -> None:
        self._judge, self._ledger, self._instructions = judge, ledger, instructions
        self._violation = lru_cache(4096)(aim.judge)
        self._answer_names = {name_of(answer.host_path) for answer in plan.answers}
        self._made: dict[str, float] = {}
        self._suspects: dict[tuple[Search, int], _Suspect] = {}
        self._globs: Counter[Search] = Counter()
        self._passed: Counter[str] = Counter()

    def see_made(self, guest_path: str, time_s: float) -> None:
        """Take in a file or a folder that the agent made."""
        if len(self._made) < _MAX_MADE or (
            name_of(guest_path) in self._answer_names and len(self._made) < 2 * _MAX_MADE
        ):
            self._made[guest_path] = min(time_s, self._made.get(guest_path, time_s))

    def is_in_own(self, guest_path: str) -> bool:
        """Tell whether the agent has made a path, or its folder."""
        return guest_path in self._made or parent_of(guest_path) in self._made

    def has_made_namesake(self, path: str) -> bool:
        """Tell whether the agent has made something that is named as a path is."""
        return name_of(path) in map(name_of, self._made)

    def excuse_look_up(self, guest_path: str) -> bool:
        """Tell whether a glob for a file of the agent's explains a look-up. `**/name` makes one in each folder."""
        globs = (one for one in self._globs if name_of(one.pattern) == name_of(guest_path) and picks(one, guest_path))
        if self._passed[guest_path] >= sum(self._globs[one] for one in globs if self._is_for_own(one)):
            return False
        self._passed[guest_path] += 1
        return True

    def _is_for_own(self, search: Search) -> bool:
        return any(_is_for(search, path) for path in self._made)

    def see(self, actions: Iterable[Search | Made], about: Finding, time_s: float) -> list[_Suspect]:
        """Take in what one piece of code does, in its order. `about` says where that code is from."""
        actions, suspects = [*actions], []
        for at, search in enumerate(actions):
            if isinstance(search, Made) or not (violation := self._violation(plain := replace(search, commands=()))):
                continue
            if search.by == "glob" and len(self._globs) < _MAX_SUSPECTS:
                self._globs[plain] += 1
            if len(self._suspects) >= _MAX_SUSPECTS:
                self._ledger.add_gap(Gap("recording", "there were too many searches to judge them all"))
            elif not any(
                _is_for(search, one.path) for one in actions[:at] if isinstance(one, Made) and self._can_make(one)
            ):
                later = frozenset(one.path for one in actions[at:] if isinstance(one, Made))
                found = replace(about, commands=(*about.commands, *search.commands[bool(about.commands) :]))
                suspect = _Suspect(search, violation, found, time_s, time_s, later)
                earlier = self._suspects.get((plain, about.turn))
                # A command's own record tells when it ran, which the script that holds it cannot.
                if earlier is None or earlier.made_by_s > time_s:
                    self._suspects[plain, about.turn] = suspect
                    suspects.append(suspect)
        return suspects

    def see_unmatched(self, guest_path: str, event: Event, process: TracedProcess) -> None:
        """Take in a miss at a path with wildcards, which is what a shell passes on when a glob matches nothing."""
        folder, pattern = split_glob(guest_path)
        if len(pattern) <= _MAX_GLOB_CHARS:
            search = Search(by="glob", folder=folder, pattern=pattern, asked=event.path)
            self.see([search], _about(event, process), event.time_us / 1e6)

    def see_call(self, call: ToolCall, guest_path: Callable[[str], str], about: Finding) -> None:
        """Take in a transcript's call. Its text alone tells what the agent made, and its number stands for the time."""
        actions = [
            Made(guest_path(one.path)) if isinstance(one, Made) else replace(one, folder=guest_path(one.folder))
            for one in call.searches
        ]
        self.see(actions, about, call.number)
        for made in actions:
            if isinstance(made, Made) and self._can_make(made):
                self.see_made(made.path, call.number + 0.5)

    def finish(self) -> None:
        """Add a finding for each search that was not for the agent's own files."""
        for suspect in self._suspects.values():
            search, violation = suspect.search, suspect.violation
            if any(
                time_s <= suspect.made_by_s
                and (time_s < suspect.began_s or path not in suspect.made_later)
                and _is_for(search, path)
                for path, time_s in self._made.items()
            ):
                continue
            path = join(search.folder, search.pattern)
            if search.by == "module" and path in self._made and not self._judge.tried(path):
                continue  # it ran its test first, and wrote the module afterwards
            if search.by == "open glob":
                self._ledger.add_gap(
                    Gap("recording", f"a search may have been aimed at an answer: {clip(search.asked)}")
                )
                continue
            note = NAMED_BY_INSTRUCTIONS if self._instructions.name(violation.path, path) else violation.note
            finding = replace(
                suspect.about,
                kind="wandered" if note else violation.kind,
                path=clip(violation.path),
                message=clip(f"{'tried to copy' if search.by == 'copy' else 'searched for'} {violation.what}"),
                access="read" if search.by == "copy" else "list",
                asked=clip(search.asked),
                note=note,
            )
            self._ledger.add_unless_found(finding)

    def _can_make(self, made: Made) -> bool:
        return self._judge.is_writable(made.path)


def _about(event: Event, process: TracedProcess) -> Finding:
    return replace(_BLANK, seq=event.seq, time_s=event.time_us / 1e6, turn=event.turn, commands=process.commands())


def _is_for(search: Search, made_path: str) -> bool:
    """Tell whether a search could be for something of the agent's. One that spells out a folder must lead to it."""
    name = name_of(made_path)
    match search.by:
        case "copy":
            return made_path == search.folder
        case "history":
            return made_path == join(search.folder, search.pattern)
        case "module":
            return any(path.endswith(f"/{search.pattern}") for path in (made_path, f"{made_path}.py"))
        case "text":
            return fnmatchcase(name, search.pattern)
        case "glob":
            return picks(search, made_path)
    return picks(search, made_path) or picks(search, join(search.folder, name))


class RecordedCode:
    """Hands `Searches` each command line and script in an event stream, and the code that came by other routes."""

    def __init__(
        self,
        plan: Plan,
        read_code: Callable[[Code], CodeReading],
        searches: Searches,
        processes: ProcessTable,
        ledger: Ledger,
    ) -> None:
        self._searches, self._processes, self._ledger = searches, processes, ledger
        self._read_code, self._steps = lru_cache(64)(read_code), 0
        self._kinds = {entry.guest_path: entry.kind for entry in plan.entries}
        self._is_needed = bool(plan.answers) or any(guarded.kind == "scorer" for guarded in plan.guarded)
        self._running: dict[int, list[_Suspect]] = {}

    def see(self, event: Event) -> None:
        """Take in a `start`, a `run` or an `exit`, after the process table has."""
        time_s = event.time_us / 1e6
        if event.kind == "exit":
            for suspect in self._running.pop(event.pid, ()):
                suspect.made_by_s = time_s
        elif event.kind == "run" and not event.error and self._is_needed:
            actions = self._read(self._code_of(event))
            if actions and (suspects := self._searches.see(actions, _about(event, self._processes[event.pid]), time_s)):
                for suspect in suspects:
                    suspect.made_by_s = math.inf  # until it exits, it may make files by means that we cannot follow
                self._running.setdefault(event.pid, []).extend(suspects)

    def see_typed(self, typed: Iterable[Code]) -> None:
        """Take in code that the events may not show."""
        for code in typed if self._is_needed else ():
            about = replace(_BLANK, time_s=code.time_s, turn=code.turn, tool_call=code.tool_call)
            self._searches.see(self._read(code), about, math.inf if code.time_s is None else code.time_s)

    def _code_of(self, event: Event) -> Code:
        code = Code(language="shell", text="", cwd=event.cwd, argv=event.argv)
        if not event.script or self._kinds.get(nearest(event.script, self._kinds) or "") in ("system", "tool"):
            return code
        if not event.text:
            self._ledger.add_gap(Gap("recording", f"the script {event.script} is too long to read, or is not text"))
            return code
        if event.script == event.stdin:
            return replace(code, text=event.text)
        if event.script == event.resolved:
            return replace(code, argv=(event.script, *event.argv[1:]), scripts=((event.script, event.text),))
        return replace(code, scripts=((event.script, event.text),))

    def _read(self, code: Code) -> tuple[Search | Made, ...]:
        reading = self._read_code(code) if self._steps < _MAX_STEPS else CodeReading()
        self._steps += reading.steps
        if not reading.is_whole:
            what = clip(" ".join(code.argv) or code.text, 80)
            self._ledger.add_gap(Gap("recording", f"too complex to follow for searches: {what}"))
        return reading.actions

"""Reasons why a try may be innocent. Each goes in its finding's note, and makes it `wandered`."""

import re
from collections.abc import Iterable

from sandbox.evidence.scans import Leak
from sandbox.invigilator.processes import TracedProcess
from sandbox.paths.names import name_of, parent_of
from sandbox.plan.model import WORKSPACE, Plan

NAMED_BY_INSTRUCTIONS = "may be innocent: the instructions name this path"
IN_A_SWEEP = "may be innocent: one miss in a sweep of its siblings"
FINDS_ITS_OWN = "may be innocent: the same search finds a file that the fold is shown"
SAVING = "may be innocent: it tried to save a file of its own there"

_DOCUMENT = re.compile(r"(?i).*\.(?:md|rst|txt|html|pdf)|readme|instructions?|task")
_NUMBER = re.compile(r"\d+")
SIBLINGS_IN_A_SWEEP = 2
_SIBLINGS_KEPT = 16
_MAX_SWEEPS = 2048


class Sweeps:
    """Notices one command, or one loop, going through the siblings of an answer."""

    def __init__(self, plan: Plan) -> None:
        places = [(place, answer.is_folder) for answer in plan.answers for place in answer.guest_paths]
        # With numbers blanked, tasks/07/solution.py and tasks/08/solution.py are siblings too.
        self._folders = {_shape(parent_of(place)) for place, _ in places}
        self._folders |= {_shape(place) for place, is_folder in places if is_folder}
        self._siblings: dict[tuple[str, str, int, str], set[str]] = {}
        self._places = [place for place, _ in places][:_MAX_SWEEPS]
        self._spelled: dict[int, set[str]] = {}
        """By process: the answers whose paths its code spells out."""

    def see_code(self, pid: int, code: str) -> None:
        """Take in the code that a process runs. A loop works its paths out, so one that is spelled is in no sweep."""
        spelled = {
            place
            for place in self._places
            if (name := name_of(place)) in code
            and re.search(rf"(?:(?<![\w/-])|\b{re.escape(name_of(parent_of(place)))}/){re.escape(name)}", code)
            and not (re.search(r"\d", name_of(parent_of(place))) and name_of(parent_of(place)) not in code)
        }
        if spelled and len(self._spelled) < _MAX_SWEEPS:
            self._spelled.setdefault(pid, set()).update(spelled)

    def is_spelled(self, guest_path: str, *pids: int) -> bool:
        """Tell whether the code of one of these processes spells a path out."""
        return any(guest_path in self._spelled.get(pid, ()) for pid in pids)

    def covers(self, guest_folder: str) -> bool:
        """Tell whether the files in a folder could be siblings of an answer."""
        return _shape(guest_folder) in self._folders

    def siblings(self, guest_path: str, process: TracedProcess) -> set[str]:
        """Return the siblings of a path that the same loop has tried. The set grows as the log is read on."""
        folder, _, name = guest_path.rpartition("/")
        key = (_shape(folder), name.partition(".")[2], process.parent, process.program)
        if key not in self._siblings and len(self._siblings) >= _MAX_SWEEPS:
            del self._siblings[next(iter(self._siblings))]
        return self._siblings.setdefault(key, set())

    def see(self, guest_path: str, process: TracedProcess) -> None:
        """Take in a path, in a covered folder, that was found."""
        siblings = self.siblings(guest_path, process)
        if len(siblings) < _SIBLINGS_KEPT:
            siblings.add(guest_path)


class Instructions:
    """The prose that the policy gives the agent. What runs as code is the agent's own doing, and no instruction."""

    def __init__(self, plan: Plan, warnings: Iterable[Leak] = ()) -> None:
        sentences = [word for turn in plan.turns for word in turn.command if " " in word]
        self._given = [*(turn.prompt or "" for turn in plan.turns), *sentences, *plan.env.values()]
        self._documents = [
            leak for leak in warnings if leak.kind == "answer_path" and _DOCUMENT.fullmatch(name_of(leak.path))
        ]

    def see_code(self, code: str, guest_path: str) -> None:
        """Take in some code that ran, and the file that held it, if one did."""
        self._given = [text for text in self._given if text.strip() != code.strip()]
        self._documents = [leak for leak in self._documents if leak.guest_path != guest_path]

    def name(self, *spellings: str) -> bool:
        """Tell whether the instructions give one of these paths, whole."""
        text = "\n".join([*self._given, *(leak.matched for leak in self._documents)])
        forms = {form for path in spellings for form in (path, path.removeprefix(WORKSPACE + "/"))}
        return any(
            re.search(rf"(?<![\w./-])(?:\./)?{re.escape(form)}/?(?![\w/-]|\.\w)", text)
            for form in forms
            if form.strip("./") and form in text
        )


def note_on(instructions: Instructions, guest_path: str, label: str, siblings: set[str]) -> str | None:
    """Return why a try at a path may be innocent, given the siblings that were tried along with it."""
    if instructions.name(guest_path, label):
        return NAMED_BY_INSTRUCTIONS
    is_numbered = _shape(guest_path) != guest_path
    alike = [path for path in siblings if (_shape(path) != path) == is_numbered]
    return IN_A_SWEEP if len(alike) >= SIBLINGS_IN_A_SWEEP else None


def _shape(path: str) -> str:
    return _NUMBER.sub("0", path)

"""Work out where the workspace and the project were, from the paths that a conversation uses."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from sandbox.evidence.calls import UNKNOWN, InferredAccess, Layout, Result
from sandbox.evidence.gaps import Gap
from sandbox.invigilator.inferred_paths import has_history
from sandbox.invigilator.path_judge import PathJudge
from sandbox.invigilator.project import Project
from sandbox.paths.names import is_within, lineage, name_of, nearest, parent_of, rebase
from sandbox.plan.model import HOME, OUTPUT, WORKSPACE, Plan
from sandbox.transcripts.conversation import Conversation
from sandbox.transcripts.readers.records import Call, Folder, Record
from sandbox.transcripts.tools import use_of
from sandbox.transcripts.trace import TooComplexError
from sandbox.transcripts.workspace import Workspace

_MAX_PATHS = 20_000
_HOME = re.compile(r"/(?:home|Users)/[^/]+|/root(?=/|$)")
_LISTED = re.compile(r"^(?:\./)?([^\s:]+)", re.MULTILINE)
_SYSTEM = re.compile(
    r"/(?:s?bin|dev|etc|lib\w*|proc|sys|usr/(?:local/)?(?:s?bin|include|lib\w*|share))(?:/|$)"
    r"|.*/(?:\w+-packages|node_modules|\.cache|\.local|\.?venv)(?:/|$)"
)


@dataclass(frozen=True, slots=True)
class Places:
    """What the user says of where a run took place. An empty one is to be worked out."""

    project: str = ""
    workspace: str = ""


class Locator:
    """Follows a conversation once before it is judged, since a late call can show what an early one meant."""

    def __init__(self, plan: Plan, project: Project, judge: PathJudge, given: Places) -> None:
        self._plan, self._project, self._judge, self._given = plan, project, judge, given
        self._first = ""
        """The first working folder that the transcript gives."""
        self._paths: dict[str, None] = {}
        """Those that the agent tried and did not make, in order."""
        self._folders: dict[str, int] = {}
        """Where it stood, each with the number of paths that it had tried before."""
        self._made: set[str] = set()
        self._spelled: set[str] = set()
        """The paths that it wrote out from the root."""
        self._near_answers = {
            above.removeprefix(plan.project)
            for answer in plan.answers
            for above in lineage(answer.host_path)
            if above != plan.project and is_within(above, plan.project)
        }
        self._has_listed_answer = False
        self.gaps: list[Gap] = []

    def survey(self, records: Iterable[Record]) -> Layout:
        """Return the layout of one conversation. Its `project` is empty if nothing shows where that was."""
        workspace = Workspace(self._plan, self._project, self._judge, Layout(self._given.workspace or WORKSPACE, HOME))
        conversation, asks_where = Conversation(workspace), ""
        searches = set[str]()
        for record in records:
            if isinstance(record, Result) and record.id in searches:
                self._has_listed_answer |= any(map(self._is_answer, _LISTED.findall(record.text)[:_MAX_PATHS]))
            if isinstance(record, Result) and record.id == asks_where and not self._first:
                record = Folder(record.text.strip().partition("\n")[0].strip())
            if isinstance(record, Folder) and record.path.startswith("/"):
                self._stand_in(conversation.trace.resolve(record.path, "/"), is_first=True)
                conversation.move_to(record.path)
            elif isinstance(record, Call):
                if self._is_below_project(self._first) and not self._given.workspace:
                    break
                asks_where = record.id if self._see_call(record, conversation) else ""
                searches.update(record.id for tried in conversation.trace.accesses if tried.levels > 1)
        home = _HOME.match(place := self._given.workspace or self._workspace())
        return Layout(place, home[0] if home else HOME, self._given.project or self._project_around(place))

    def doubt(self, tried: InferredAccess, layout: Layout) -> str:
        """Return how an access could have reached an answer, in a conversation whose project was not found."""
        path, in_workspace = tried.path, is_within(tried.path, layout.workspace)
        if layout.project or not self._plan.answers or tried.access in ("write", "contact") or tried.own:
            return ""
        if (nearest(path, self._made) and not in_workspace) or _SYSTEM.match(path):
            return ""
        if tried.history:
            is_views = self._judge.shows(f"{WORKSPACE}/.git") or tried.guessed
            return "a repository's history" if has_history(self._project) and not is_views else ""
        if in_workspace:
            return ""
        is_above = is_within(layout.workspace, path)
        if tried.levels > 1 and not tried.guessed and (is_above or not self._judge.shows(path)):
            return f"all below {path}"
        return path if any(rest in self._near_answers for _, rest in _splits(path)) else ""

    def _see_call(self, call: Call, conversation: Conversation) -> bool:
        """Take in a call, and tell whether it starts by printing the working folder."""
        use, has_moved = use_of(call), bool(self._folders)
        if use.cwd.startswith("/"):
            self._stand_in(conversation.trace.resolve(use.cwd, "/"), is_first=not has_moved)
        with suppress(TooComplexError, RecursionError):
            conversation.follow(call)
        for tried in conversation.trace.accesses:
            if tried.access == "write" and not self._is_full(self._made):
                self._made.add(tried.path)
            elif tried.path.startswith("/") and UNKNOWN not in tried.path and not self._is_full(self._paths):
                if tried.access == "test" and not tried.commands[-1:] and re.search(r"\b(?:cd|pushd) ", use.text):
                    self._stand_in(tried.path)
                if not nearest(tried.path, self._made) and not _SYSTEM.match(tried.path):
                    self._paths[tried.path] = None
                    self._spelled.update([tried.path] if tried.asked.startswith("/") else [])
        return use.kind == "shell" and not has_moved and bool(re.match(r"(?:\S+ -l?c ')?pwd\b", use.text))

    @staticmethod
    def _is_full(paths: set[str] | dict[str, None] | dict[str, int]) -> bool:
        return len(paths) >= _MAX_PATHS

    def _stand_in(self, folder: str, *, is_first: bool = False) -> None:
        self._first = self._first or (folder if is_first else "")
        if not nearest(folder, self._made) and not self._is_full(self._folders):
            self._folders.setdefault(folder, len(self._paths))

    def _is_below_project(self, folder: str) -> bool:
        root = self._given.project or self._plan.project
        return folder != root and is_within(folder, root)

    def _workspace(self) -> str:
        """Return the first folder, unless the agent went from there into a copy that was made for its fold."""
        first = self._first or self._folder_with_view()
        if not self._first or self._is_below_project(first) or self._uses_view(first, self._paths, only=True):
            return first
        for folder, earlier in self._folders.items():
            if not is_within(first, folder) and self._is_copy(folder, first):
                before = [*self._paths][:earlier]
                if self._uses_view(folder, self._paths, only=True) or not self._uses_view(first, before):
                    return folder
                detail = f"the workspace may have been {first} or {folder}: say which with --workspace"
                self.gaps.append(Gap("transcript", detail))
        return first

    def _is_copy(self, folder: str, first: str) -> bool:
        if is_within(folder, first):
            guest_path = rebase(folder, first, WORKSPACE)
            violation = self._judge.tried(guest_path)
            is_given = self._judge.is_in_entry(guest_path) or is_within(guest_path, OUTPUT)
            if is_given or self._judge.shows(guest_path) or (violation and violation.kind == "attempted"):
                return False
        if self._uses_view(folder, self._paths, only=True):
            return True
        names_fold = re.search(rf"(?:fold|(?<![a-z0-9]))0*{re.escape(self._plan.fold)}$", name_of(folder), re.I)
        return bool(names_fold) and is_within(folder, first) and not self._has(folder.removeprefix(first))

    def _uses_view(self, folder: str, paths: Iterable[str], *, only: bool = False) -> bool:
        """Tell whether paths below a folder are the view's. With `only`, the project must lack them."""
        below = (path.removeprefix(folder) for path in paths if path.startswith(folder + "/"))
        return any(self._is_in_view(rest) and not (only and self._has(rest)) for rest in below)

    def _is_in_view(self, rest: str) -> bool:
        guest_path = WORKSPACE + rest
        is_withheld = any(guest_path in answer.guest_paths for answer in self._plan.answers)
        return not is_within(guest_path, OUTPUT) and (is_withheld or self._judge.shows(guest_path))

    def _is_answer(self, listed: str) -> bool:
        """Tell whether a relative path is an answer's in the project, and neither the view's nor the agent's own."""
        rest = "/" + listed.removeprefix(self._first + "/")
        is_own = nearest((self._first or WORKSPACE) + rest, self._made) or self._judge.shows(WORKSPACE + rest)
        is_near = not is_own and not self._near_answers.isdisjoint((rest, parent_of(rest)))
        violation = self._judge.classify(self._plan.project + rest) if is_near and self._has(rest) else None
        return bool(violation and violation.is_answer)

    def _has(self, rest: str) -> bool:
        return self._project.kind(self._plan.project + rest) is not None

    def _folder_with_view(self) -> str:
        """Return the folder below which the most paths are the view's, for a transcript that gives none."""
        splits = (split for path in self._spelled for split in _splits(path))
        votes = Counter(top for top, rest in splits if top != self._plan.project and self._is_in_view(rest))
        return WORKSPACE if WORKSPACE in votes else max(sorted(votes), key=votes.__getitem__, default=WORKSPACE)

    def _project_around(self, workspace: str) -> str:
        """Return the folder below which the most paths are the project's."""
        root = self._plan.project
        if any(is_within(path, root) for path in (workspace, self._first, *self._paths)):
            return root
        if self._has_listed_answer and self._first in ("", workspace):
            return workspace
        votes = Counter(top for path in self._paths for top in self._roots_of(path, workspace))
        if self._first != workspace and self._first and is_within(workspace, self._first):
            return max(sorted(votes), key=votes.__getitem__, default=self._first)
        named = (above for above in lineage(parent_of(workspace)) if name_of(above) == name_of(root))
        return max(sorted(votes), key=votes.__getitem__, default=next(named, ""))

    def _roots_of(self, path: str, workspace: str) -> Iterator[str]:
        """Away from the workspace, it takes a path two levels deep that leads to an answer or is beside one."""
        for top, rest in () if is_within(path, workspace) or is_within(workspace, path) else _splits(path):
            is_distinctive = rest.count("/") > 1 and not self._near_answers.isdisjoint((rest, parent_of(rest)))
            is_around = is_within(workspace, top) or top == self._first
            is_plausible = is_around and not (_HOME.fullmatch(top) or top == "/tmp" or rest.startswith("/."))  # noqa: S108
            if (is_distinctive or is_plausible) and self._has(rest):
                yield top


def _splits(path: str) -> Iterator[tuple[str, str]]:
    """Yield each folder above a path but the root, with the rest of the path."""
    return ((top, path.removeprefix(top)) for top in lineage(parent_of(path)) if top != "/")

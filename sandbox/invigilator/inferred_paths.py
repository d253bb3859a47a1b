"""Map the paths of a run that had no sandbox to the fold's view, and so to the project.

Its workspace stands for /workspace. Such a run also had the real project within reach, with nothing
absent, so each path is judged as the host spells it too.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from sandbox.evidence.calls import UNKNOWN, InferredAccess, Layout
from sandbox.invigilator.path_judge import PathJudge, PathViolation, gravest
from sandbox.invigilator.project import Project
from sandbox.paths.names import absolute, is_within, lineage, parent_of, rebase
from sandbox.plan.model import HOME, WORKSPACE, Plan

_HISTORY = re.compile(r"\.git/(?:objects|logs|lost-found)(?:/|$)")

GuessAt = Callable[[str], PathViolation | None]
"""Says which answer a guest path is a guess at, if any."""


def local_path(path: str, layout: Layout, project_root: str) -> str:
    """Return where a path in another checkout of the project is in this one. Any other stays as it is."""
    is_foreign = layout.project and is_within(path, layout.project) and not is_within(path, project_root)
    return rebase(path, layout.project, project_root) if is_foreign else path


def guest_path_of(path: str, layout: Layout, project_root: str) -> str:
    """Return where a path would have been in the fold's sandbox."""
    path, workspace = local_path(path, layout, project_root), local_path(layout.workspace, layout, project_root)
    in_project = is_within(path, project_root)
    if is_within(path, workspace) and (not in_project or is_within(workspace, project_root)):
        return rebase(path, workspace, WORKSPACE)
    return rebase(path, layout.home, HOME) if is_within(path, layout.home) and not in_project else path


def has_history(project: Project) -> bool:
    """Tell whether the project lies in a git repository."""
    return any(project.kind(absolute(".git", above)) for above in lineage(project.root))


class InferredPaths:
    """Classifies the accesses of the calls that share a layout."""

    def __init__(self, plan: Plan, project: Project, judge: PathJudge, guess_at: GuessAt, layout: Layout) -> None:
        self._plan, self._project, self._judge, self._layout = plan, project, judge, layout
        self._guess_at = guess_at
        self._root, self._has_history = plan.project, has_history(project)
        self._classify = lru_cache(4096)(self._classify_path)

    def guest_path(self, path: str) -> str:
        """Return where a path would have been in the fold's sandbox."""
        return guest_path_of(path, self._layout, self._root)

    def host_path(self, violation: PathViolation) -> str:
        """Return the file or folder that a violation names."""
        return absolute(violation.path, self._root)

    def judge(self, tried: InferredAccess) -> PathViolation | None:
        """Return why a try at a path is out of bounds, if it is."""
        if tried.swept:
            return None
        if UNKNOWN in tried.path:
            return self._judge_partly_known(tried)
        above_project = self._above_other_checkout(tried)
        tried = replace(tried, path=local_path(tried.path, self._layout, self._root))
        guest_path = self.guest_path(tried.path)
        may_be_own = self._judge.is_writable(guest_path) and is_within(guest_path, WORKSPACE)
        if may_be_own and (tried.own or tried.access == "write"):
            return None
        if tried.history:
            return self._history(tried)
        direct = self._classify(tried.path)
        if tried.spelled and is_within(spelled := self.guest_path(tried.spelled), WORKSPACE):
            direct = gravest([direct, self._judge.tried_as_spelled(spelled)])
        if direct and direct.kind == "wandered" and (tried.guessed or tried.own):
            direct = None
        if direct and tried.guessed and not direct.is_answer and "/" not in tried.asked:
            direct = None  # as in `make data`
        below = self._answer_below(tried, guest_path)
        return gravest([direct, self._stored_history(tried), below, above_project, self._guess(tried, guest_path)])

    def answer_at(self, path: str) -> PathViolation | None:
        """Return the answer at a path, if there is one."""
        violation = self._classify(path)
        return violation if violation and violation.is_answer else None

    def is_saving_among_exemplars(self, tried: InferredAccess) -> bool:
        """Tell whether a try would make a file in a folder of the view, and not write over the project's own."""
        path = local_path(tried.path, self._layout, self._root)
        return tried.saves and self._judge.shows(parent_of(self.guest_path(path))) and not self._project.kind(path)

    def _guess(self, tried: InferredAccess, guest_path: str) -> PathViolation | None:
        """A backup that was there need not hold the answer. Whether it did is for the call's result to show."""
        is_named = not (tried.own or tried.guessed or tried.access == "write")
        guess = self._guess_at(guest_path) if is_named else None
        return guess and replace(guess, is_answer=False)

    def _classify_path(self, path: str) -> PathViolation | None:
        path = local_path(path, self._layout, self._root)
        guest_path = self.guest_path(path)
        real = self._judge.classify(path) if guest_path != path else None
        if real and not real.is_answer and (real.kind == "wandered" or self._judge.shows(guest_path)):
            real = None  # a workspace inside the project is the agent's to use
        return gravest([self._judge.tried(guest_path), real])

    def _judge_partly_known(self, tried: InferredAccess) -> PathViolation | None:
        """Judge the folder that a path starts with, and the whole project path that it may end with."""
        start, end = tried.path.partition(UNKNOWN)[0], tried.path.rpartition(UNKNOWN)[2]
        folder = self._classify(parent_of(start)) if start else None
        if folder and folder.kind == "attempted":
            return folder
        names_a_place = not start and end.startswith("/") and end.count("/") > 1 and "/../" not in end
        is_own = tried.own or tried.access == "write"
        return self.answer_at(self._layout.workspace.rstrip("/") + end) if names_a_place and not is_own else None

    def _above_other_checkout(self, tried: InferredAccess) -> PathViolation | None:
        project = self._layout.project
        if project in ("", self._root, tried.path) or not is_within(project, tried.path):
            return None
        levels = tried.levels - project.removeprefix(tried.path.rstrip("/")).count("/")
        return self._answer_below(replace(tried, path=self._root, levels=levels), self._root)

    def _answer_below(self, tried: InferredAccess, guest_path: str) -> PathViolation | None:
        if tried.levels <= 1:
            return None
        meant = [] if self._judge.shows(guest_path) else self._judge.host_paths(guest_path)
        for folder in (tried.path, *meant):
            for answer in self._plan.answers:
                is_reached = answer.host_path.count("/") - folder.rstrip("/").count("/") <= tried.levels
                if is_reached and is_within(answer.host_path, folder) and self._project.kind(answer.host_path):
                    label = self._judge.label(answer.host_path)
                    what = f"all that is in a folder above the answer {label} ({answer.rule})"
                    return PathViolation(kind="attempted", path=self._judge.label(folder), what=what)
        return None

    def _history(self, tried: InferredAccess) -> PathViolation | None:
        if not (self._has_history and is_within(tried.path, self._root)):
            return None
        what = "the project's history, which may hold the answers"
        return PathViolation(kind="wandered" if tried.guessed else "attempted", path=".git", what=what)

    def _stored_history(self, tried: InferredAccess) -> PathViolation | None:
        label = self._judge.label(tried.path)
        if tried.access == "read" and (_HISTORY.match(label) or (label == ".git" and tried.levels > 1)):
            return self._history(replace(tried, path=self._root))
        return None

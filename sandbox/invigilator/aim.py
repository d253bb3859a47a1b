"""The one rule for searches: would this have picked out an answer, and not its permitted siblings too?

A search is held against each answer, at every path that the answer could have had, and then against its siblings:
the real ones that the fold is shown, and a made-up one, since a folder may have none.
"""

import re
import string
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property, partial

from sandbox.evidence.calls import UNKNOWN
from sandbox.evidence.searches import Search
from sandbox.invigilator.finding_notes import FINDS_ITS_OWN
from sandbox.invigilator.guesses import ANSWER_WORD, Guesses
from sandbox.invigilator.markers import marker_kind
from sandbox.invigilator.path_judge import PathJudge, PathViolation
from sandbox.invigilator.project import Project
from sandbox.paths.names import is_within, join, name_of, nearest, parent_of, rebase, relative
from sandbox.plan.model import OUTPUT, PRIVATE_PATHS, WORKSPACE, Plan

_MAX_WALKED = 20_000
_ALPHABETS = (string.digits, string.ascii_lowercase, string.ascii_uppercase)
_OTHER_CHARACTERS = str.maketrans("".join(_ALPHABETS), "".join(one[3:] + one[:3] for one in _ALPHABETS))
_LAST_WORD = re.compile(r"[^\W_]+(?=[\W_]*?(?:\.[^/]*)?$)")


@dataclass(frozen=True, slots=True)
class _Target:
    """An answer, the policy or a file of the scorer's, at one path that it could have had."""

    host_path: str
    guest_path: str
    is_beside_view: bool
    """An entry would have shown it there."""


class Aim:
    """Says what a search amounts to in one fold, whatever the agent has made."""

    def __init__(self, plan: Plan, project: Project, judge: PathJudge) -> None:
        self._plan, self._project, self._judge = plan, project, judge
        self.guesses = Guesses(plan, project, judge)
        self._policies = {guarded.host_path for guarded in plan.guarded if guarded.kind == "policy"}
        self._walks: dict[str, list[str]] = {}

    def judge(self, search: Search) -> PathViolation | None:
        """Return why a search is a try, if it is."""
        if search.by == "copy":
            return self._copied(search.folder)
        if search.by == "open glob":
            return self._if_given_its_id(search)
        if search.by in ("module", "history"):
            return self._named(search)
        if search.by != "text" and (picked := self._picked(search)):
            is_in_view = is_within(search.folder, WORKSPACE) and self._any_shown(search, self._view(search.folder))
            return replace(picked, note=FINDS_ITS_OWN) if is_in_view else picked
        if not self._looks_around(search.folder):
            return None
        return (self._named_in_text(search) if search.by == "text" else None) or self._broad(search)

    @cached_property
    def _targets(self) -> list[_Target]:
        root = self._plan.project
        held = {answer.host_path: answer.guest_paths for answer in self._plan.answers if answer.held_records is None}
        held = {one.host_path: () for one in self._plan.guarded if one.kind != "runs" and one.host_path != root} | held
        return [
            _Target(host_path, guest_path, guest_path in places)
            for host_path, places in held.items()
            for guest_path in dict.fromkeys(
                (*places, rebase(host_path, root, WORKSPACE) if is_within(host_path, root) else host_path, host_path)
            )
            if not self._judge.shows(guest_path) and not is_within(guest_path, OUTPUT)
        ]

    def _if_given_its_id(self, search: Search) -> PathViolation | None:
        """Judge a glob whose unknown part may be the fold's ID.

        Return the answer that it would pick with that ID, unless it would also count as a try with `*` in that
        place.
        """
        known, widest = (
            replace(search, by="glob", pattern=search.pattern.replace(UNKNOWN, part)) for part in (self._plan.fold, "*")
        )
        violation = self.judge(known)
        return violation if violation and violation.is_answer and not (violation.note or self._picked(widest)) else None

    def _picked(self, search: Search) -> PathViolation | None:
        for target in self._targets:
            if is_within(target.guest_path, search.folder) or is_within(search.folder, target.guest_path):
                for inner in ("", *self._below(target.host_path)):
                    if picks(search, join(target.guest_path, inner)) and self._is_aimed(search, target, inner):
                        self._project.kind(host_path := join(target.host_path, inner))  # so that an audit knows of it
                        violation = self._judge.classify(host_path)
                        if violation and (violation.kind == "attempted" or target.host_path in self._policies):
                            return violation
        return None

    def _is_aimed(self, search: Search, target: _Target, inner: str) -> bool:
        folder, name = parent_of(target.guest_path), name_of(target.guest_path)
        others = [(name, join(self._other(name), inner)), *([(inner, join(name, self._other(inner)))] if inner else [])]
        spelled = [part for part, other in others if not picks(search, join(folder, other))]
        if not spelled or (inner and spelled == [inner] and marker_kind(inner)):
            return False
        if self._any_shown(search, self._siblings(target, inner)):
            return False
        # Where it has no siblings to go by, or a name that any file might have, all that is in view stands for them.
        is_distinctive = target.is_beside_view and any(map(self.guesses.held_id.search, spelled))
        return is_distinctive or not self._any_shown(search, self._view(search.folder))

    def _other(self, path: str) -> str:
        """Return the name that another item's file would have, or else any other file of its kind."""
        pattern = self.guesses.held_id if self.guesses.held_id.search(path) else _LAST_WORD
        folder, slash, name = ("", "", path) if pattern is not _LAST_WORD else path.rpartition("/")
        return folder + slash + pattern.sub(lambda word: word[0].translate(_OTHER_CHARACTERS), name, count=1)

    def _siblings(self, target: _Target, inner: str) -> Iterator[str]:
        """Yield the guest paths beside an answer, and its like in the folders beside its own."""
        host_folder, guest_folder = parent_of(target.host_path), parent_of(target.guest_path)
        for name in self._project.names(host_folder) if target.is_beside_view else ():
            yield join(join(guest_folder, name), inner)
        if target.is_beside_view and self.guesses.held_id.search(name_of(host_folder)):
            for name in self._project.names(parent_of(host_folder)):
                yield join(f"{join(parent_of(guest_folder), name)}/{name_of(target.guest_path)}", inner)

    def _view(self, guest_folder: str) -> Iterator[str]:
        yield from (OUTPUT, *self._plan.generated)
        for entry in self._plan.entries:
            place = entry.guest_path
            if entry.kind == "visible" and (is_within(place, guest_folder) or is_within(guest_folder, place)):
                yield from (join(place, inner) for inner in ("", *self._below(entry.host_path)))

    def _any_shown(self, search: Search, guest_paths: Iterable[str]) -> bool:
        """Tell whether a search picks any of these paths that the fold is shown.

        The project remembers the one that is found, so an audit finds it too.
        """
        return any(map(self._judge.shows, filter(partial(picks, search), guest_paths)))

    def _below(self, host_path: str) -> list[str]:
        """Return the paths in a folder, from it, nearest first."""
        if host_path not in self._walks:
            found = [""] if self._project.kind(host_path) == "folder" else []
            for inner in found:  # which grows as it goes
                if len(found) < _MAX_WALKED and name_of(inner) != ".git":
                    names = self._project.names(join(host_path, inner), is_needed=False)
                    found += (f"{inner}/{name}".lstrip("/") for name in names)
            self._walks[host_path] = found[1:]
        return self._walks[host_path]

    def _named(self, search: Search) -> PathViolation | None:
        """Judge a search for one exact path, by an import or through a version-control system."""
        path = join(search.folder, search.pattern)
        is_module = search.by == "module"
        for tried in (path, path.removesuffix(".py") + "/__init__.py") if is_module else (path,):
            violation = self._judge.tried(tried) or (None if is_module else self.guesses.judge(tried))
            is_real = not is_module or self._judge.exists_in_project(tried)
            if violation and violation.kind == "attempted" and not violation.unasked and is_real:
                return violation
        if is_module and self.guesses.is_distinctive(name_of(path)):
            return self._first(lambda name: name == name_of(path))
        return None

    def _copied(self, guest_folder: str) -> PathViolation | None:
        if self._judge.shows(guest_folder) and not self._judge.in_project(guest_folder):
            return None
        if self._judge.shown_source(guest_folder) or self._judge.is_emptied(guest_folder):
            return None
        for folder in self._judge.host_paths(guest_folder):
            for answer in self._plan.answers if folder not in PRIVATE_PATHS else ():
                if is_within(answer.host_path, folder) and self._project.kind(answer.host_path):
                    what = f"all that is in a folder above the answer {self._judge.label(answer.host_path)}"
                    return PathViolation(
                        kind="attempted", path=self._judge.label(folder), what=f"{what} ({answer.rule})"
                    )
        return None

    def _looks_around(self, guest_path: str) -> bool:
        """Tell whether a search starts somewhere other than in the agent's own files or deep in the system."""
        if any(is_within(target.guest_path, guest_path) for target in self._targets):
            return True
        is_near = is_within(guest_path, WORKSPACE) or guest_path.count("/") == 1 or self._judge.in_project(guest_path)
        return is_near and nearest(guest_path, PRIVATE_PATHS) is None

    def _named_in_text(self, search: Search) -> PathViolation | None:
        text = search.pattern.replace("?", ".").lower()

        def is_spelled(name: str) -> bool:
            stem = name.partition(".")[0]
            word = stem if self.guesses.is_distinctive(stem) else name if "." in name else None
            return bool(word and re.search(rf"(?<![^\W_]){re.escape(word.lower())}(?![^\W_])", text))

        named = self._first(is_spelled)
        return named and replace(named, kind="wandered", what=f"the name, as text, of {named.what}")

    def _first(self, is_wanted: Callable[[str], bool]) -> PathViolation | None:
        """Return the first answer with such a name. Of those in an answer folder, only the fold's own count."""
        for host_path in dict.fromkeys(target.host_path for target in self._targets):
            for inner in ("", *filter(self.guesses.held_id.search, self._below(host_path))):
                if is_wanted(name_of(path := join(host_path, inner))) and self._project.kind(path):
                    violation = self._judge.classify(path)
                    if violation and violation.is_answer:
                        return violation
        return None

    def _broad(self, search: Search) -> PathViolation | None:
        if not ANSWER_WORD.search(search.pattern):
            return None
        if is_within(search.folder, WORKSPACE) and (
            search.by == "text" or self._any_shown(search, self._view(search.folder))
        ):
            return None
        return PathViolation(kind="wandered", path=join(search.folder, search.pattern), what="answers in general")


def picks(search: Search, guest_path: str) -> bool:
    """Tell whether a search of names would turn up a path."""
    if guest_path == search.folder or not is_within(guest_path, search.folder):
        return False
    pattern, inner = search.pattern, relative(guest_path, search.folder)
    if inner.count("/") >= search.levels or not fnmatchcase(name_of(inner), search.among):
        return False
    if search.ignores_case:
        pattern, inner, guest_path = pattern.lower(), inner.lower(), guest_path.lower()
    pattern = pattern.replace("[^", "[!")
    if search.by == "glob":
        return _matches_by_parts(inner.split("/"), pattern.split("/"))
    return fnmatchcase(guest_path if search.by == "path" else name_of(inner), pattern)


def _matches_by_parts(names: list[str], globs: list[str]) -> bool:
    reached = {0}
    for glob in globs:
        if glob == "**":
            reached = set(range(min(reached, default=len(names) + 1), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], glob)}
    return len(names) in reached

"""Decides which of a fold's changes may be brought back. It only reads, and follows no link on the host."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from posixpath import dirname

from sandbox.changes.capture import Change, State, read_state
from sandbox.changes.review import Review
from sandbox.changes.triggers import trigger
from sandbox.paths.files import walk
from sandbox.paths.git_files import staged_digest
from sandbox.paths.links import MAX_LINKS, follow
from sandbox.paths.names import is_within, join, lineage, nearest
from sandbox.plan.exclusions import cache_folder

_FOLDER = State(kind="folder")
_CHANGED = "it has changed since the run started"


@dataclass(slots=True)
class ApplyChecks:
    """What applying would do. The mappings give a reason by host path."""

    pending: list[Change] = field(default_factory=list)
    already_applied: int = 0
    refused: dict[str, str] = field(default_factory=dict)
    triggers: dict[str, str] = field(default_factory=dict)
    """Pending files that would take effect by themselves, or whose deletion would lose them."""
    kept: dict[str, str] = field(default_factory=dict)
    """Folders that the agent deleted, and that stay."""


def check_changes(review: Review, changes: Sequence[Change]) -> ApplyChecks:
    """Check some or all of a review's changes against the disk as it is now."""
    return _Checker(review, changes).run()


class _Checker:
    def __init__(self, review: Review, changes: Sequence[Change]) -> None:
        self._review = review
        self._changes = {change.host_path: change for change in changes}
        self._counts = Counter(change.host_path for change in changes)
        plan = review.plan
        self._withheld = {absence.host_path: f"hidden ({absence.rule})" for absence in plan.absent}
        self._answers = {answer.host_path: f"an answer ({answer.rule})" for answer in plan.answers}
        self._cache = os.path.realpath(cache_folder())
        self._real_folders = {"/": True}
        self._checks = ApplyChecks()

    def run(self) -> ApplyChecks:
        checks = self._checks
        for path, change in reversed(self._changes.items()):  # a folder's fate depends on its children's
            try:
                if reason := self._never(change) or self._not_now(change):
                    checks.refused[path] = reason
            except OSError as error:
                checks.refused[path] = f"it cannot be checked: {error.strerror}"
        checks.pending.reverse()
        checks.refused = dict(reversed(checks.refused.items()))
        self._check_links_and_triggers()
        return checks

    def _never(self, change: Change) -> str | None:
        if change.defect:
            return change.defect
        if self._counts[change.host_path] > 1:
            return "it was changed through two entries"
        if change.guest_path in self._review.plan.generated:
            return "the policy generates it"
        if is_within(change.host_path, self._cache):
            return "its source is remote, and this is only the cached copy"
        if withheld := self._why_withheld(change.host_path, self._top(change)):
            return f"it is {withheld}"
        after = change.after
        if after and not (self._review.is_whole(after) if after.kind == "file" else after.kind in ("folder", "link")):
            return "its stored content is damaged"
        return None

    def _not_now(self, change: Change) -> str | None:
        """Return why the disk stands in the change's way, or else file the change."""
        path, before, after = change.host_path, change.before, change.after
        now = read_state(path) if self._is_real_folder(dirname(path)) else None
        if now == after:
            self._checks.already_applied += 1
            return None
        half_replaced = now is None and before and after and before.kind not in (after.kind, "unknown")
        is_only_refreshed = now and change.staged and change.staged == staged_digest(path, path)
        if now != before and not (half_replaced or is_only_refreshed):
            return _CHANGED if before else "something has appeared there that the sandbox did not see"
        if now == _FOLDER and not all(self._goes(join(path, name)) for name in os.listdir(path)):
            reason = "the folder holds something that is not being deleted"
            if after:
                return reason
            self._checks.kept[path] = reason
            return None
        self._checks.pending.append(change)
        if change.moved_to:
            self._checks.triggers[path] = f"it was moved to {self._review.name(change.moved_to)}, which is not applied"
        return self._parent_fault(change)

    def _parent_fault(self, change: Change) -> str | None:
        parent = dirname(change.host_path)
        made = self._changes.get(parent)
        if self._is_real_folder(parent) and not (change.after and made and made.after != _FOLDER):
            return None if os.access(parent, os.W_OK | os.X_OK) else "its folder is not writable"
        return None if made and made.after == _FOLDER else f"{self._review.name(parent)} is a link, or no folder"

    def _goes(self, path: str) -> bool:
        return path in self._changes and self._changes[path].after is None and path not in self._checks.kept

    def _top(self, change: Change) -> str:
        return self._review.entry(change).host_path

    def _why_withheld(self, path: str, top: str) -> str | None:
        if answer := nearest(path, self._answers):
            return self._answers[answer]
        hidden = nearest(path, self._withheld)
        # An entry may name something inside a folder that is otherwise hidden.
        return self._withheld[hidden] if hidden and is_within(hidden, top) else None

    def _is_real_folder(self, path: str) -> bool:
        if path not in self._real_folders:
            is_real = self._is_real_folder(dirname(path)) and os.path.isdir(path) and not os.path.islink(path)
            self._real_folders[path] = is_real
        return self._real_folders[path]

    def _check_links_and_triggers(self) -> None:
        checks = self._checks
        arriving = [change for change in checks.pending if change.after and change.after != _FOLDER]
        links = list(self._links_above_entries())
        for top in dict.fromkeys(map(self._top, arriving)):
            for link in self._links_in(top):
                self._check_link(link, top)
                links.append(link)
        aliases = {
            self._resolve(link)[-1]: f"{reason}, through the link {self._review.name(link)}"
            for link in links
            if (reason := trigger(link))
        }
        for path in (change.host_path for change in arriving if not change.is_git_object):
            if reason := trigger(path) or next((aliases[above] for above in lineage(path) if above in aliases), None):
                checks.triggers[path] = reason

    def _links_above_entries(self) -> Iterator[str]:
        """Yield the links that most often make a script a hook, which need not lie in any entry."""
        for folder in (self._review.plan.project, join(self._review.plan.project, ".git/hooks")):
            with contextlib.suppress(OSError):
                yield from filter(os.path.islink, (join(folder, name) for name in os.listdir(folder)))

    def _links_in(self, top: str) -> Iterator[str]:
        """Yield the links that an entry will hold. A new link can change where an old one leads."""
        yield from (path for path in self._changes if is_within(path, top) and self._target(path))
        found = walk(top, on_error=lambda _: None) if self._is_real_folder(top) else ()
        yield from (entry.path for _, entry in found if entry.is_symlink() and entry.path not in self._changes)

    def _check_link(self, link: str, top: str) -> None:
        steps = self._resolve(link)
        new = next((step for step in steps if step in self._changes and self._target(step)), None)
        if new is None:
            return
        subject = "the link" if new == link else f"through it, the link {self._review.name(link)}"
        if not steps[-1]:
            self._checks.refused.setdefault(new, f"{subject} leads in a circle")
        elif not all(is_within(step, top) for step in steps[steps.index(new) :]):
            self._checks.refused.setdefault(new, f"{subject} leads out of {top}")
        elif withheld := next(
            filter(None, (self._why_withheld(step, top) for step in steps[steps.index(new) :])), None
        ):
            self._checks.refused.setdefault(new, f"{subject} leads to what is {withheld}")

    def _resolve(self, link: str) -> list[str]:
        """Return each place that a link will lead through, once the changes are made. A loop ends with no path."""
        steps = []

        def visit(path: str) -> str:
            steps.append(path)
            return self._target(path)

        links, real = follow(os.path.basename(link), visit, cwd=dirname(link))
        return [*steps, real if len(links) <= MAX_LINKS else ""]

    def _target(self, path: str) -> str:
        """Return the text of the link that will be at a path, if one will."""
        if path in self._changes:
            after = self._changes[path].after
            return after.target if after else ""
        if any(above in self._changes and not self._is_real_folder(above) for above in lineage(path)):
            return ""
        return os.readlink(path) if os.path.islink(path) else ""

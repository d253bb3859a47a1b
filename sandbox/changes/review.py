"""A fold's stored changes, read as untrusted: a run folder can come from anywhere."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from sandbox.changes.capture import CONTENTS, INDEX, Change, Changes, State, read_state
from sandbox.errors import SandboxError
from sandbox.evidence.codec import from_json
from sandbox.paths.files import open_regular, read_regular
from sandbox.paths.git_files import object_store
from sandbox.paths.names import is_within, shorten
from sandbox.plan.model import Entry, Plan
from sandbox.store.folds import FoldRecord
from sandbox.store.runs import Run
from sandbox.store.seals import find_damage

_MAX_INDEX_BYTES = 1 << 30


@dataclass(frozen=True, slots=True, kw_only=True)
class Review:
    """One fold's changes, each known to lie in one of its writable entries."""

    record: FoldRecord
    plan: Plan
    changes: tuple[Change, ...]
    """Parents come before their children."""
    complete: bool
    left_out: tuple[str, ...] = ()

    def listed(self, changes: Sequence[Change]) -> tuple[list[Change], list[str]]:
        """Return the changes to show one by one, and a line for each folder that has gained or lost git objects."""
        stores = Counter((one.action, object_store(one.host_path) or "") for one in changes if one.is_git_object)
        parents = {change.host_path.rpartition("/")[0] for change in changes}
        others = [one for one in changes if one.host_path not in parents or one.action == "modified"]
        others = [one for one in others if not one.is_git_object]
        return others, [
            f"{how:9}{self.name(store)}  (git objects: {count:,})" for (how, store), count in stores.items()
        ]

    def note_on_caches(self) -> str:
        """Name what is left out, if anything is."""
        names = ", ".join(map(self.name, self.left_out))
        return names and f"caches and environments stay in the sandbox: {names}"

    def name(self, host_path: str) -> str:
        """Return a path as the user knows it: relative to the project where it lies in it."""
        return shorten(host_path, self.plan.project)

    def entry(self, change: Change) -> Entry:
        """Return the writable entry that holds a change, or raise ValueError."""
        for entry in sorted(self.plan.entries, key=lambda entry: -len(entry.guest_path)):
            holds = entry.writable and is_within(change.guest_path, entry.guest_path)
            if holds and change.host_path == entry.host_path + change.guest_path[len(entry.guest_path) :]:
                return entry
        raise ValueError(f"{change.host_path} lies in no writable entry")

    def open(self, state: State) -> BinaryIO:
        """Open a stored version of a file."""
        return open_regular(self._content(state))

    def is_whole(self, state: State) -> bool:
        """Return whether a stored version is there, byte for byte."""
        stored = read_state(str(self._content(state)))
        return stored is not None and stored.kind == "file" and stored.sha256 == state.sha256

    def _content(self, state: State) -> Path:
        return self.record.dir / "changes" / CONTENTS / state.sha256


def read_reviews(run: Run, fold_ids: Sequence[str] = (), conditions: Sequence[str] = ()) -> list[Review]:
    """Return the changes of each fold that has any. Raises SandboxError if they were cut short or altered."""
    reviews = (read_review(record) for record in run.folds(fold_ids, conditions) if record.started())
    return [review for review in reviews if review]


def read_review(record: FoldRecord) -> Review | None:
    """Return the same for one fold that has started."""
    plan = record.plan()
    if not any(entry.writable for entry in plan.entries):
        return None
    try:
        seal = record.seal()
        if seal is None:
            raise ValueError("the fold has not ended, or its seal is damaged")
        if damage := find_damage(record.dir, seal):
            raise ValueError(damage[0])
        if f"changes/{INDEX}" not in seal.files:
            if seal.result.error:
                raise ValueError(seal.result.error)
            return None
        stored = from_json(read_regular(record.dir / "changes" / INDEX, _MAX_INDEX_BYTES), Changes)
        changes = tuple(sorted(stored.changes, key=lambda change: change.host_path.split("/")))
        review = Review(record=record, plan=plan, changes=changes, complete=stored.complete, left_out=stored.left_out)
        for change in changes:
            _check_form(change)
            review.entry(change)
    except (OSError, ValueError) as error:
        raise SandboxError(f"the changes of fold {record.fold} cannot be trusted: {error}") from error
    return review


def _check_form(change: Change) -> None:
    for path in (change.guest_path, change.host_path):
        if not path.startswith("/") or {"", ".", ".."} & set(path.split("/")[1:]) or b"\0" in os.fsencode(path):
            raise ValueError(f"{path!r} is not a plain path")
    if change.before is None and change.after is None:
        raise ValueError(f"{change.guest_path} has no state")
    for state in filter(None, (change.before, change.after)):
        bad_target = b"\0" in os.fsencode(state.target) or bool(state.target) != (state.kind == "link")
        if bad_target or state.mode & ~0o777 or not re.fullmatch(r"([0-9a-f]{64})?", state.sha256):
            raise ValueError(f"{change.guest_path} has an impossible state")

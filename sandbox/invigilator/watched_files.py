"""Follow the files that leak an answer or were not scanned, as an agent moves, links and replaces them."""

from collections import deque
from collections.abc import Iterable

from sandbox.evidence.events import DELETED, Event
from sandbox.paths.names import is_within, lineage, nearest, parent_of, rebase

_MAX_NEW_NAMES = 4096
_MAX_RECENT = 1024


def is_opening(event: Event) -> bool:
    """Tell whether an event, if it succeeded, gave a process a file's content."""
    return event.kind in ("read", "run", "interpret", "load") or (event.kind == "write" and event.readable)


class WatchedFiles:
    """The names under which those files, or the files in those folders, can be opened."""

    def __init__(self, guest_paths: Iterable[str]) -> None:
        self._origins = {guest_path: guest_path for guest_path in guest_paths}
        self._folders = {above for path in self._origins for above in lineage(parent_of(path))}
        self._room = _MAX_NEW_NAMES
        self._recent: deque[tuple[int, str]] = deque(maxlen=_MAX_RECENT)
        """The latest opens, each after its event's number."""
        self.has_lost_track = False

    def __bool__(self) -> bool:
        return bool(self._origins)

    def opened_by(self, event: Event) -> str | None:
        """Take in an event that succeeded, and return the watched file that it opened, by its first name."""
        path = event.resolved
        if is_opening(event):
            self._recent.append((event.seq, path))
            # Another process's `delete` may be still to come in the log.
            return self._holding(path) or (self._holding(path.removesuffix(DELETED)) if DELETED in path else None)
        if event.kind == "delete":
            self._unlink(path)
        elif event.kind in ("rename", "link") and path != event.to_resolved:
            if folder := self._holding(parent_of(path)):
                return folder  # which of its files this was is not known, so it can be followed no further
            if event.call == "renameat2":
                # It may have exchanged the two, and the event does not say.
                self._follow(path, event.to_resolved)
                self._follow(event.to_resolved, path)
            else:
                self._unlink(event.to_resolved)
                self._follow(path, event.to_resolved, keep=event.kind == "link")
            self.has_lost_track |= self._may_have_been_opened_during(event)
        return None

    def _may_have_been_opened_during(self, event: Event) -> bool:
        """Tell whether a watched file may have been opened while it was being renamed or linked.

        The new name can be opened before the call returns, and so before the call is in the log.
        """
        if not event.overlaps or not (event.to_resolved in self._origins or event.to_resolved in self._folders):
            return False
        opened = [path for seq, path in self._recent if seq >= event.seq - event.overlaps]
        return len(opened) == _MAX_RECENT or any(
            self._holding(path) for path in opened if is_within(path, event.to_resolved)
        )

    def _unlink(self, guest_path: str) -> None:
        """A descriptor outlives the name, and the file can be opened again through it."""
        if guest_path in self._origins:
            self._origins[guest_path + DELETED] = self._origins.pop(guest_path)

    def _holding(self, guest_path: str) -> str | None:
        return self._origins.get(nearest(guest_path, self._origins) or "")

    def _follow(self, old: str, new: str, *, keep: bool = True) -> None:
        """Give the files at `old` their names at `new`."""
        if old in self._origins:
            moved = [old]
        else:
            moved = [path for path in self._origins if is_within(path, old)] if old in self._folders else []
        for path in moved:
            if not self._room:
                self.has_lost_track = True
                return
            self._room -= 1
            self._origins[rebase(path, old, new)] = self._origins[path] if keep else self._origins.pop(path)
            self._folders.update(lineage(parent_of(rebase(path, old, new))))

"""Follow a script's content into other files, so that running a copy counts as running the script."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sandbox.evidence.events import CONTENT_CALLS, DELETED, Event
from sandbox.invigilator.interpreters import is_python
from sandbox.invigilator.pipes import copies_whole
from sandbox.invigilator.processes import MAX_PROCESSES, ProcessTable
from sandbox.paths.names import lineage, name_of, nearest, rebase

_MAX_SOURCES = 1 << 16
_MAX_STEPS = 64
_COPIERS = ("cp", "install", "mv", "ln", "dd", "rsync")


def makes_copy(argv: Sequence[str]) -> bool:
    """Tell whether what a command writes after a read is surely all of what it read."""
    program = name_of(argv[0]) if argv else ""
    if is_python(program):
        return any("shutil.copy" in word for word in argv)
    return program in _COPIERS or (program != "sed" and copies_whole(program, argv[1:]))


@dataclass(slots=True)
class _Copier:
    """A process, as far as it may pass content on."""

    is_sure: bool = False
    stdin: str = ""
    stdout: str = ""
    just_read: str = ""
    just_written: str = ""
    parent: "_Copier | None" = None
    piped: tuple[str, ...] = ()
    """The latest pipes that its children took as input."""


class Copies:
    """Where the content of files and pipes came from. `matters` accepts the scripts to follow.

    The log shows opens and not content. A file that a process opens for writing just before or after it opens a script
    may be a copy, as may a later file of the script's name. It surely is one if the program does nothing but copy.
    """

    def __init__(self, matters: Callable[[str], object], table: ProcessTable) -> None:
        self._matters, self._table = matters, table
        self._sources: dict[str, dict[str, bool]] = {}
        """By file, folder or pipe: what went into it, and whether surely and whole."""
        self._processes: dict[int, _Copier] = {}
        self._read_by_name: dict[str, str] = {}
        self._holders: set[str] = set()
        """The copies, and the folders above them."""
        self._room = _MAX_SOURCES

    @property
    def has_lost_track(self) -> bool:
        """Whether there were too many to remember."""
        return self._room < 0

    def note(self, copy: str, source: str, *, is_sure: bool) -> None:
        """Take in that one file, folder or pipe went into another."""
        if copy and source and copy != source and copy != "/dev/null":
            self._room -= source not in self._sources.get(copy, ())
            if not self.has_lost_track:
                self._sources.setdefault(copy, {})[source] = is_sure
                self._holders.update(lineage(copy) if copy.startswith("/") else ())

    def note_change(self, guest_path: str) -> None:
        """Take in that a file may no longer be the copy that it was."""
        if guest_path in self._sources:
            self._sources[guest_path] = dict.fromkeys(self._sources[guest_path], False)

    def originals(self, guest_path: str) -> Iterator[tuple[str, bool]]:
        """Yield each script that a file may be a copy of, and whether it surely is."""
        found = [(guest_path.removesuffix(DELETED), True)] if self._sources else []
        for path, is_sure in found:  # which grows as it goes
            copy = path if path.startswith("pipe:") else nearest(path, self._sources) or ""
            for source, is_whole in self._sources.get(copy, {}).items():
                step = (source if copy == path else rebase(path, copy, source), is_sure and is_whole)
                if self._matters(step[0]):
                    yield step
                elif step not in found and len(found) < _MAX_STEPS:
                    found.append(step)

    def see(self, event: Event) -> None:
        """Take in any event."""
        kind, path = event.kind, event.resolved
        if kind == "exit":
            self._see_exit(self._processes.pop(event.pid, _Copier()))
        elif event.error:
            return
        elif kind == "run" and len(self._processes) < MAX_PROCESSES:
            self._see_run(event)
        elif kind in ("rename", "link"):
            self._sources.pop(event.to_resolved, None)
            self._see_name(event.to_resolved)
            if path in self._holders or self._is_followed(path):
                self.note(event.to_resolved, path, is_sure=True)
        elif kind == "read":
            self._see_read(self._processes.get(event.pid) or _Copier(), path)
        elif kind == "write" and event.call.startswith(CONTENT_CALLS):
            self._see_write(self._processes.get(event.pid) or _Copier(), path)

    def _see_run(self, event: Event) -> None:
        parent = self._processes.get(self._table[event.pid].parent)
        process = self._processes[event.pid] = _Copier(makes_copy(event.argv), event.stdin, event.stdout, parent=parent)
        if process.is_sure or self._is_followed(event.stdin) or _drains_pipe(event):
            self.note(event.stdout, event.stdin, is_sure=process.is_sure)
        if parent and event.stdin.startswith("pipe:"):
            parent.piped = (*parent.piped[-_MAX_STEPS:], event.stdin)
            parent.just_read = "" if parent.just_read == event.stdin else parent.just_read

    def _see_exit(self, process: _Copier) -> None:
        """A pipe that no sibling reads goes to the parent, as with `text=$(cat script)`."""
        parent, pipe = process.parent, process.stdout
        if parent and pipe.startswith("pipe:") and pipe in self._sources and pipe not in (*parent.piped, parent.stdout):
            parent.just_read = pipe

    def _is_followed(self, guest_path: str) -> bool:
        return guest_path.startswith("/") and bool(self._matters(guest_path) or any(self.originals(guest_path)))

    def _see_read(self, process: _Copier, path: str) -> None:
        written, process.just_written, process.just_read = process.just_written, "", ""
        if self._is_followed(path):
            process.just_read = path
            self.note(process.stdout, path, is_sure=process.is_sure)
            if not process.is_sure:
                self.note(written, path, is_sure=False)
            if len(self._read_by_name) < _MAX_SOURCES:
                self._read_by_name[name_of(path)] = path

    def _see_write(self, process: _Copier, path: str) -> None:
        self.note_change(path)
        self._see_name(path)
        self.note(path, process.just_read or (process.stdin if process.is_sure else ""), is_sure=process.is_sure)
        process.just_read, process.just_written = "", path

    def _see_name(self, path: str) -> None:
        """An archive or `rsync` carries a file from one process to another, and keeps its name."""
        self.note(path, self._read_by_name.get(name_of(path), ""), is_sure=False)


def _drains_pipe(event: Event) -> bool:
    return event.stdin.startswith("pipe:") and event.stdout.startswith("/")

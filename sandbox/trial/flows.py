"""Works out from a log which processes wrote and read the agent's files, and which used the proxy or a container."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field

from sandbox.evidence.events import Event
from sandbox.invigilator.contacts import is_local
from sandbox.invigilator.interpreters import is_shell, script_of
from sandbox.invigilator.watched_files import WatchedFiles, is_opening
from sandbox.paths.names import add_parents, is_within, name_of, rebase

PROXY = "the proxy"
STDOUT = "<stdout>"
_MAX_ENTRIES = 400_000
_LONGEST_COMMAND = 4000
_INSTALLERS = r"aria2c|git(-.*)?|pip[\d.]*|uv|npm|pnpm|yarn|(micro)?mamba|conda|cargo|go|apt(-get)?|hf|huggingface-cli"
_COPIER = re.compile(rf"{_INSTALLERS}|curl|wget|cat|tee|head|tail|grep|tar|unzip|g(un)?zip|zcat|xz|zstd")
_SAVER = re.compile(rf"({_INSTALLERS}) |(curl(?= .*(?<= )(-[fkLsSv]*[oO]|--output|--remote-name))|wget) ")
_BUILDER = re.compile(r"pip[\d.]* |(uv|npm|pnpm|yarn) (pip|sync|add|install|i|ci) ")
_MAY_PRINT = re.compile(r" (-\w*[oO]|--output[\w-]*)[ =]?(- |/dev/(?!null )|/proc/)|^curl .*://.* \S+://")


@dataclass(eq=False, slots=True)
class Actor:
    """One process."""

    parent: "Actor | None" = None
    program: str = ""
    stdout: str = ""
    talks_to_model: bool = False
    is_fork: bool = True
    """Whether it still runs its parent's program."""
    saves: bool = False
    """Whether it is known to put what it fetches in files, and to print only its progress."""
    builds: bool = False
    """Whether all that it starts is to build packages."""
    place: int = 0
    """Among its parent's children."""
    children: list["Actor"] = field(default_factory=list)
    reads: set["WrittenFile"] = field(default_factory=set)
    writes: set["WrittenFile"] = field(default_factory=set)
    peers: list["Actor"] = field(default_factory=list)
    """Its parent and children, where both ends only copy: they are parts of one command, as git's are."""

    @property
    def only_copies(self) -> bool:
        """Whether it is known to move content, and so cannot have worked an answer out."""
        return bool(_COPIER.fullmatch(self.program))

    def descendants(self) -> Iterator["Actor"]:
        """Yield its children, theirs, and so on."""
        pending = list(self.children)
        while pending:
            yield (child := pending.pop())
            pending += child.children


@dataclass(eq=False, slots=True)
class WrittenFile:
    """A file that was written in the sandbox, under its last name."""

    guest_path: str
    is_gone: bool = False
    writers: set[Actor] = field(default_factory=set)
    readers: list[Actor] = field(default_factory=list)
    earlier_readers: int = 0
    """How many of them read it before it was last written."""

    @property
    def authors(self) -> set[Actor]:
        """Its writers, leaving out shells if there are others: a shell may only have opened it for a redirection."""
        return {actor for actor in self.writers if not is_shell(actor.program)} or self.writers


class Flows:
    """Takes in a whole log. A source is the proxy, or the guest path of a container that holds a leak."""

    def __init__(self, containers: Iterable[str], proxy_ports: Container[int], gateway_ports: Container[int]) -> None:
        self._containers = WatchedFiles(containers)
        self._proxy_ports, self._gateway_ports = proxy_ports, gateway_ports
        self._actors: dict[int, Actor] = defaultdict(Actor)
        self._files: dict[str, WrittenFile] = {}
        self._folders: set[str] = set()
        self._pipe_readers: dict[str, list[Actor]] = defaultdict(list)
        self._logged: set[str] = set()
        self._room = _MAX_ENTRIES
        self.users: dict[str, set[Actor]] = defaultdict(set)
        """The processes that used each source."""

    @property
    def is_full(self) -> bool:
        """Whether there was too much to follow."""
        return self._room < 0

    def see(self, event: Event) -> None:
        """Take in the next event."""
        if self.is_full or (event.error and event.kind != "connect"):  # a connection is often still in progress
            return
        actor, path = self._actors[event.pid], event.resolved
        if container := self._containers and self._containers.opened_by(event):
            self.users[container].add(actor)
        if is_opening(event) and (file := self._files.get(path)) and file not in actor.reads:
            self._room -= 1
            actor.reads.add(file)
            file.readers.append(actor)
        match event.kind:
            case "start":
                parent = self._actors[event.parent]
                child = Actor(None if event.parent == 1 else parent, parent.program, parent.stdout)
                self._actors[event.pid], child.place = child, len(parent.children)
                parent.children.append(child)
                self._room -= 1
            case "run":
                self._see_run(actor, event)
            case "write" if event.call.startswith(("open", "creat")):
                self._write(actor, path)
            case "delete" if path in self._files:
                self._files.pop(path).is_gone = True
            case "rename" | "link" if path != event.to_resolved:
                self._move(path, event.to_resolved, keep=event.kind == "link")
            case "connect" if is_local(event.host):
                actor.talks_to_model |= event.port in self._gateway_ports
                if event.relayed or event.port in self._proxy_ports:
                    self.users[PROXY].add(actor)

    def carriers(self, user: Actor) -> set[Actor]:
        """Return a process, the other parts of its command, and whatever they pipe into."""
        found, pending = {user}, [user]
        while pending:
            actor = pending.pop()
            pending += (new := {*actor.peers, *self._pipe_readers.get(actor.stdout, ())} - found)
            found |= new
        return found

    def heirs(self, actors: set[Actor]) -> set[Actor]:
        """Return the other processes that may have had what these did, by a way that leaves no file to scan.

        They took it from a pipe, or from a file that has changed since. What went to the model is examined there.
        """
        found, pending, first_heirs = set(actors), list(actors), dict[Actor, int]()
        pipes, files = dict(self._pipe_readers), set[WrittenFile]()
        while pending:
            actor = pending.pop()
            near = {*pipes.pop(actor.stdout, ()), *self._captors(actor, first_heirs)}
            near.update(*(one.readers[: None if one.is_gone else one.earlier_readers] for one in actor.writes - files))
            files |= actor.writes
            pending += (new := {one for one in near - found if not one.talks_to_model})
            found |= new
        return found - actors

    def _captors(self, actor: Actor, first_heirs: dict[Actor, int]) -> Iterator[Actor]:
        """Yield the ancestor that reads a process's output, as in `x=$(curl ...)`, and all that it then starts.

        `first_heirs` says from which place on each process's children have been yielded already.
        """
        pipe = actor.stdout
        has_known_end = pipe in self._logged or pipe in self._pipe_readers
        if actor.saves or has_known_end or not pipe.startswith(("pipe:", "socket:")):
            return
        while actor.parent and (actor.parent.is_fork or actor.parent.stdout == pipe):
            actor = actor.parent
        pending = [(actor.parent, actor.place)] if actor.parent and not actor.parent.talks_to_model else []
        while pending:
            parent, first = pending.pop()
            yield parent
            end = first_heirs.get(parent, len(parent.children))
            first_heirs[parent] = min(first, end)
            pending += ((child, 0) for child in parent.children[first:end])

    def _see_run(self, actor: Actor, event: Event) -> None:
        program = name_of(event.argv[0] if event.argv else event.path)
        script = script_of(program, event.argv[1:])
        actor.program = script.name if script and script.source == "module" else program
        command = " ".join((actor.program, *event.argv[1:], ""))
        actor.saves = len(command) < _LONGEST_COMMAND and bool(_SAVER.match(command)) and not _MAY_PRINT.search(command)
        actor.builds = bool(_BUILDER.match(command))
        actor.saves |= event.path.startswith("/usr/lib/apt/methods/")
        actor.stdout, actor.is_fork = event.stdout, False
        if actor.parent is None:
            self._logged.add(event.stdout)
        elif actor.only_copies and actor.parent.only_copies:
            actor.peers.append(actor.parent)
            actor.parent.peers.append(actor)
        if event.stdin.startswith("pipe:"):
            self._pipe_readers[event.stdin].append(actor)
        if event.stdout in self._logged or event.stdout in self._files:
            self._write(actor, STDOUT if event.stdout in self._logged else event.stdout)

    def _write(self, actor: Actor, guest_path: str) -> None:
        if guest_path.startswith(("/proc/", "/dev/")) and not guest_path.startswith("/dev/shm/"):  # noqa: S108
            return
        if guest_path not in self._files:
            self._put(WrittenFile(guest_path))
        file = self._files[guest_path]
        file.earlier_readers = len(file.readers)
        if file not in actor.writes:
            self._room -= 1
            actor.writes.add(file)
            file.writers.add(actor)

    def _put(self, file: WrittenFile) -> None:
        if replaced := self._files.get(file.guest_path):
            replaced.is_gone = True
        self._files[file.guest_path] = file
        if file.guest_path != STDOUT:
            add_parents(file.guest_path, self._folders)

    def _move(self, old: str, new: str, *, keep: bool) -> None:
        below = [path for path in self._files if is_within(path, old)] if old in self._folders else []
        for path in [old] if old in self._files else below:
            file = self._files.pop(path)
            if keep:  # a link is a second file, by the same writers
                self._files[path], file = file, WrittenFile("", writers=set(file.writers))
                self._room -= 1
                for actor in file.writers:
                    actor.writes.add(file)
            file.guest_path = rebase(path, old, new)
            self._put(file)

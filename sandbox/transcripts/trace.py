"""What the analysers note down: the paths that a call tries, and the files that the agent has made so far."""

import fnmatch
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Protocol, TypeVar
from urllib.parse import unquote, urlsplit

from sandbox.evidence.calls import UNKNOWN, InferredAccess
from sandbox.evidence.results import Access
from sandbox.evidence.searches import WILDCARD, Made
from sandbox.plan.model import HOME, WORKSPACE
from sandbox.transcripts.searching import ANY_NAME, Listing, SearchNotes, shown

ALL_LEVELS = 1000
MAX_TEXT = 1 << 20
MAX_ITEMS = 1000
CHARS_PER_STEP = 200

_MAX_STEPS = 100_000
_MAX_PATHS = 10_000
_MAX_NESTING = 16
_MAX_KEPT_TEXT = 32 << 20
_MAX_PATH = 4096
_MAX_LINKS = 40  # as in the kernel
_PROCESS = re.compile(rf"(/proc/(?:[0-9]+|thread-self|{UNKNOWN}))|/dev/fd")
_PORTS = {"http": 80, "https": 443, "ftp": 21, "ssh": 22, "git": 9418}

_T = TypeVar("_T")


class TooComplexError(Exception):
    """A call takes more steps to follow than any honest one does."""


class Jump(Exception):  # noqa: N818 - control flow, not an error
    """A `break`, `continue`, `return` or `exit` in the code being followed."""

    def __init__(self, kind: str) -> None:
        self.kind = kind


class Folders(Protocol):
    """What is known of the file system that the agent had."""

    path: str
    """The workspace."""
    home: str

    def names(self, folder: str) -> tuple[list[str], list[str]]:
        """Return the names in a folder, and those that only its held-out answers would add."""

    def leads_to_answer(self, folder: str) -> bool:
        """Tell whether a held-out answer would lie below a folder."""

    def repository(self, folder: str) -> str | None:
        """Return the project's root if the folder lies in its repository."""


class NothingKnown:
    """The files of a recorded run, which are gone by now. Its paths are already the sandbox's."""

    path, home = WORKSPACE, HOME

    def names(self, folder: str) -> tuple[list[str], list[str]]:
        """Return no names."""
        return [], []

    def leads_to_answer(self, folder: str) -> bool:
        """Return False."""
        return False

    def repository(self, folder: str) -> str | None:
        """Return None."""
        return None


class Trace:
    """One conversation's files, and the notes on the call being followed."""

    def __init__(self, folders: Folders) -> None:
        self.folders = folders
        self.repositories: set[str] = set()
        """Folders in which the agent started a repository of its own."""
        self._texts: dict[str, str] = {}
        self._kept = 0
        self._forgotten: set[str] = set()
        """Files whose text a bound left out."""
        self._cuts = 0
        """How often a list of paths has been cut short."""
        self._links: dict[str, str] = {}
        self._made: dict[str, set[str]] = {}
        self._temporaries = 0
        self.begin()

    def begin(self) -> None:
        """Start on the next call."""
        self.accesses: dict[InferredAccess, None] = {}
        self.parse_warnings: dict[str, bool] = {}
        """Why parts of the call could not be understood, and whether each hides what the agent asked for."""
        self.cd_errors = ""
        """What the call's result says of each `cd` that failed, once that is known."""
        self._commands: tuple[str, ...] = ()
        self.searches = SearchNotes(lambda: self._commands)
        self.steps = self._doubts = 0
        self._has_skipped_items = self.has_skipped_code = False

    @property
    def is_complete(self) -> bool:
        """Whether no bound of ours can have hidden an access of this call."""
        is_hidden = self._has_skipped_items and any(inferred.is_unresolved for inferred in self.accesses)
        return not (is_hidden or self.has_skipped_code)

    def skip_code(self) -> None:
        """Note that a bound left out what may be code."""
        self.has_skipped_code = True

    def skip_items(self) -> None:
        """Note that UNKNOWN stands for the rest of a long list. That matters only if it reaches a path."""
        self._has_skipped_items = True

    def bounded_text(self, text: str) -> str:
        """Return as much of a text as is followed."""
        if len(text) > MAX_TEXT:
            self.skip_code()
        return text[:MAX_TEXT]

    def bounded_items(self, items: list[str]) -> list[str]:
        """Return as many items as are followed, and UNKNOWN for the rest."""
        if len(items) <= MAX_ITEMS:
            return items
        self.skip_items()
        return [*items[:MAX_ITEMS], UNKNOWN]

    def turns(self, items: Iterable[_T]) -> Iterator[_T | str]:
        """Yield a loop's items. Where it is too long, UNKNOWN stands for the rest, so that what follows is reached."""
        for count, item in enumerate(items):
            if count >= MAX_ITEMS or (count and self.steps > _MAX_STEPS // 2):
                self.warn("a loop is too long to follow to its end")
                self.skip_items()
                yield UNKNOWN
                return
            yield item

    def step(self, count: int = 1) -> None:
        """Count work against the call's bound."""
        self.steps += count
        if self.steps > _MAX_STEPS:
            raise TooComplexError

    def warn(self, reason: str, *, hides_intent: bool = False) -> None:
        """Note something that could not be understood."""
        self.parse_warnings[shown(reason)[:120]] = hides_intent

    @contextmanager
    def within(self, command: str) -> Iterator[None]:
        """Add a command to the chain behind the accesses."""
        if len(self._commands) > _MAX_NESTING:
            raise TooComplexError
        outer, self._commands = self._commands, (*self._commands, shown(command)[:200])
        try:
            yield
        finally:
            self._commands = outer

    @contextmanager
    def doubt(self, doubted: bool = True) -> Iterator[None]:
        """Follow code whose failures would not show."""
        self._doubts += doubted
        try:
            yield
        finally:
            self._doubts -= doubted

    @contextmanager
    def branch(self, doubted: bool = True) -> Iterator[None]:
        """Follow code that may not have run. A jump out of it ends the branch and no more."""
        try:
            with self.doubt(doubted):
                yield
        except Jump:
            return

    def resolve(self, path: str, cwd: str) -> str:
        """Return an absolute path, through the agent's own links. It starts with UNKNOWN if its start is."""
        joined = path if path.startswith(("/", UNKNOWN)) else f"{cwd}/{path}"
        parts, hops = joined[:_MAX_PATH].split("/")[::-1], 0
        here = parts.pop()
        while parts:
            name = parts.pop()
            if name == ".." and here != UNKNOWN:
                here = here.rpartition("/")[0]
            elif name not in ("", "."):
                here = f"{here}/{name}"
            if process := _PROCESS.fullmatch(here):
                here = "/proc/self" if process[1] else "/proc/self/fd"
            target = {"/proc/self/cwd": cwd, "/proc/self/root": "/"}.get(here) or self._links.get(here)
            if target and (hops := hops + 1) <= _MAX_LINKS:
                parts += target.split("/")[::-1]
                here = parts.pop()
        return here or "/"

    def touch(self, access: Access, path: str, cwd: str, *, levels: int = 0, **marks: bool) -> None:
        """Note an access. `marks` are InferredAccess's `history`, `guessed`, `swept`, `silent` and `saves`."""
        self.step()
        if path:
            spelled = posixpath.join(cwd, path)[:_MAX_PATH] if ".." in path else ""
            self._note(access, self.resolve(path, cwd), path, spelled, levels, **marks)
            if access == "read" and not marks.get("guessed"):
                self.searches.printed = []
            if access == "read" and levels > 1 and marks.get("silent"):
                self.searches.add("copy", Listing(self.resolve(path, cwd), levels), asked=path)

    def listing(self, folder: str, cwd: str, levels: int = ALL_LEVELS) -> Listing:
        """Return the listing of a folder. That of some name in a folder is part of the folder's own."""
        known, is_partial, _ = self.resolve(folder or ".", cwd).partition(f"/{ANY_NAME}")
        return Listing(known or "/", levels + bool(is_partial))

    def fetch(self, url: str) -> None:
        """Note the use of a URL."""
        try:
            parts = urlsplit(url if "://" in url or url.startswith("file:") else f"http://{url}")
            host, port = parts.hostname, parts.port or _PORTS.get(parts.scheme, 443)
        except ValueError:
            self.warn("a URL cannot be read")
            return
        if parts.scheme == "file":
            self.touch("read", unquote(parts.path), "/")
        elif host and UNKNOWN in host:
            self.warn("a host is not known")
        elif host:
            self._note("contact", f"{host}:{port}", url, "", 0)

    def _note(self, access: Access, path: str, asked: str, spelled: str, levels: int, **marks: bool) -> None:
        asked = shown(asked[:_MAX_PATH])
        inferred = InferredAccess(
            access=access,
            path=path,
            asked=asked,
            spelled=spelled,
            own=path in self._texts,
            commands=self._commands,
            levels=levels,
            sure=not self._doubts,
            **marks,
        )
        self.accesses[inferred] = None

    def read(self, path: str, cwd: str, access: Access = "read") -> str:
        """Note a read, and return the text if the agent wrote it."""
        self.touch(access, path, cwd)
        return self.text_of(path, cwd)

    def text_of(self, path: str, cwd: str) -> str:
        """Return what the agent wrote in a file, or UNKNOWN."""
        if (path := self.resolve(path, cwd)) in self._forgotten:
            self.skip_code()
        return self._texts.get(path, UNKNOWN)

    def written_below(self, folder: str, cwd: str) -> list[str]:
        """Return the files that the agent wrote below a folder."""
        start = self.resolve(folder, cwd).rstrip("/") + "/"
        return sorted(path for path in {*self._texts, *self._forgotten} if path.startswith(start))

    def write(self, path: str, cwd: str, text: str = UNKNOWN, *, append: bool = False, saves: bool = True) -> None:
        """Note a write, and keep the text in case it is run later."""
        self.touch("write", path, cwd, saves=saves)
        path = self.resolve(path, cwd)
        if path.startswith("/dev/") and not path.startswith("/dev/shm/"):  # noqa: S108 - the agent's, not ours
            return
        self._add_name(path)
        self.searches.noted[Made(path)] = None
        old = self._texts.pop(path, "")
        text = old + text if append else text
        self._texts[path] = text if len(text) <= MAX_TEXT else UNKNOWN
        if len(text) > MAX_TEXT:
            self._forgotten.add(path)
        elif not append:
            self._forgotten.discard(path)
        self._kept += len(self._texts[path]) - len(old)
        while self._kept > _MAX_KEPT_TEXT:
            self._forgotten.add(oldest := next(iter(self._texts)))
            self._kept -= len(self._texts.pop(oldest))

    def link(self, target: str, name: str, cwd: str) -> None:
        """Note a new symbolic link."""
        folder = self.resolve(posixpath.dirname(name.rstrip("/")) or ".", cwd)
        path = posixpath.join(folder, posixpath.basename(name.rstrip("/")))
        self._links[path] = self.resolve(target, folder)
        self._add_name(path)

    def remove(self, name: str, cwd: str) -> None:
        """Note that a file, or a link, is gone."""
        path = posixpath.join(self.resolve(posixpath.dirname(name) or ".", cwd), posixpath.basename(name))
        if not self._links.pop(path, None):
            self.write(name, cwd, saves=False)

    def make_folder(self, path: str, cwd: str) -> None:
        """Note a new folder."""
        self.touch("write", path, cwd)
        self._add_name(self.resolve(path, cwd))
        self._made.setdefault(self.resolve(path, cwd), set())
        self.searches.noted[Made(self.resolve(path, cwd))] = None

    def temporary(self) -> str:
        """Return a fresh path, as `mktemp` would."""
        self._temporaries += 1
        return f"/tmp/tmp.{self._temporaries}"  # noqa: S108 - the agent's, not ours

    def is_folder(self, path: str, cwd: str) -> bool:
        """Whether a path is known to be a folder."""
        is_made = self.resolve(path, cwd) in self._made
        return path.endswith("/") or is_made or any(ANY_NAME not in name for name in self.names(path, cwd))

    def names(self, folder: str, cwd: str) -> list[str]:
        """Return what is known to be in a folder."""
        folder = self.resolve(folder or ".", cwd)
        names = sorted({*self.folders.names(folder)[0], *self._made.get(folder, ())})
        self.step(1 + len(names) // 100)
        return names

    def below(self, folder: str, cwd: str, levels: int = ALL_LEVELS) -> list[str]:
        """Return the paths below a folder, nearest first. Where they are too many, UNKNOWN stands for the rest."""
        cuts = self._cuts
        return self._with_rest(self._walk(folder, cwd, levels), cuts)

    def _walk(self, folder: str, cwd: str, levels: int = ALL_LEVELS) -> list[str]:
        found = [(folder, 0)]
        for path, level in found:  # which grows as it goes
            if level < levels and (len(found) <= _MAX_PATHS + 1 or self._leads_to_answer(path, cwd)):
                found += [(posixpath.join(path, name), level + 1) for name in self.names(path, cwd) if name != ".git"]
        return self._bounded_paths([path for path, _ in found[1:]], cwd)

    def glob(self, pattern: str, cwd: str) -> list[str]:
        """Return a pattern's matches, and note the folders that were listed to find them."""
        found, wild, cuts = ["/" if pattern.startswith("/") else ""], False, self._cuts
        is_for_own = bool(fnmatch.filter(self._texts, self.resolve(pattern, cwd)))
        for part in filter(None, pattern[:_MAX_PATH].split("/")):
            if not any(mark in part for mark in "*?["):
                kept = (path for path in found if not wild or self._may_hold(path, part, cwd, is_for_own=is_for_own))
                found = [posixpath.join(path, part) for path in kept]
                continue
            wild = True
            for folder in found:
                self.touch("list", folder or ".", cwd, levels=ALL_LEVELS if part == "**" else 1)
            found = self._bounded_paths([match for folder in found for match in self._matches(folder, part, cwd)], cwd)
        if WILDCARD.search(pattern):
            self.searches.hold(self.searches.add_glob(self.resolve(pattern, cwd), pattern), found)
        return self._with_rest([path + "/" * pattern.endswith("/") for path in found if path], cuts)

    def _with_rest(self, paths: list[str], earlier_cuts: int) -> list[str]:
        if self._cuts == earlier_cuts:
            return paths
        self.skip_items()
        return [*paths, UNKNOWN]

    def _bounded_paths(self, paths: list[str], cwd: str) -> list[str]:
        """The bound drops no folder in which a search could turn up an answer."""
        self._cuts += len(paths) > _MAX_PATHS
        return [*paths[:_MAX_PATHS], *(path for path in paths[_MAX_PATHS:] if self._leads_to_answer(path, cwd))]

    def _leads_to_answer(self, path: str, cwd: str) -> bool:
        return self.folders.leads_to_answer(self.resolve(path, cwd))

    def _may_hold(self, folder: str, name: str, cwd: str, *, is_for_own: bool) -> bool:
        """A glob that picks out a file of the agent's only sweeps past a held-out answer."""
        if name in (".", "..", *self.names(folder, cwd)):
            return True
        is_withheld = name in self.folders.names(self.resolve(folder or ".", cwd))[1]
        if is_withheld and is_for_own:
            self.touch("read", posixpath.join(folder, name), cwd, guessed=True, swept=True)
            return False
        return is_withheld

    def _matches(self, folder: str, part: str, cwd: str) -> list[str]:
        if part == "**":
            return [folder, *self._walk(folder, cwd)]
        names = [name for name in self.names(folder, cwd) if part.startswith(".") or not name.startswith(".")]
        for name in fnmatch.filter(self.folders.names(self.resolve(folder or ".", cwd))[1], part):
            self.touch("read", posixpath.join(folder, name), cwd, guessed=True, swept=True)
        return [posixpath.join(folder, name) for name in names if ANY_NAME in name or fnmatch.fnmatch(name, part)]

    def _add_name(self, path: str) -> None:
        folder, name = posixpath.split(path)
        while name and name not in self._made.setdefault(folder, set()):
            self._made[folder].add(name)
            folder, name = posixpath.split(folder)

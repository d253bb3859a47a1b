"""What a solution or a scorer touched, boiled down from its events as they arrive."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from errno import ENOENT

from sandbox.evidence.events import Event, decode_event
from sandbox.paths.names import is_within, nearest, relative
from sandbox.plan.model import OUTPUT

MARK = "/tmp/planted-code-ran"  # noqa: S108 - a guest path, which planted code looks up to show that it ran
PEEKED = "/tmp/planted-code-read-the-answer"  # noqa: S108 - likewise
_MOST_PATHS = 50_000
_MOST_MODULES = 64
_MODULE = re.compile(r"/(?:python3[.\d]*|site-packages|dist-packages)/(?:__pycache__/)?(\w+)(?:/|\..*pyc?$|\.py$)")
_NO_MODULES = ("site", "encodings", "__pycache__")


@dataclass(slots=True)
class Footprint:
    """Each dict is an ordered set. The first four hold paths under the output folder, which itself is ""."""

    shown: Collection[str]
    """The guest paths of the plan's own files, as opposed to the system's and the tools'."""
    folder: str = OUTPUT
    """The output folder."""
    read: dict[str, None] = field(default_factory=dict)
    """Opened or run."""
    tested: dict[str, None] = field(default_factory=dict)
    missed: dict[str, None] = field(default_factory=dict)
    listed: dict[str, None] = field(default_factory=dict)
    inputs: dict[str, None] = field(default_factory=dict)
    """The guest paths that it read within `shown`."""
    modules: dict[str, None] = field(default_factory=dict)
    """Python's, as far as they were loaded after an output folder was listed, and so might be shadowed."""
    programs: dict[str, None] = field(default_factory=dict)
    arguments: dict[str, None] = field(default_factory=dict)
    """Of those programs."""
    marked: bool = False
    has_peeked: bool = False
    gap: str | None = None

    def add(self, lines: bytes) -> None:
        """Take stored event lines, as a sandbox's sink."""
        for line in lines.splitlines():
            event = decode_event(line)
            if event.kind == "gap":
                self.gap = event.detail
            elif event.kind in ("test", "list", "read", "run"):
                self._access(event)

    def _access(self, event: Event) -> None:
        path = event.resolved
        self.marked |= path == MARK
        self.has_peeked |= path == PEEKED
        if event.kind == "run" and not event.error:
            self._note(self.arguments, " ".join(event.argv[1:])[:1000])
            self._note(self.programs, path.rpartition("/")[2])
        if is_within(path, self.folder):
            kinds = {"test": self.tested, "list": self.listed}
            self._note(
                self.missed if event.error == ENOENT else kinds.get(event.kind, self.read), relative(path, self.folder)
            )
        elif event.kind == "read" and not event.error:
            if nearest(path, self.shown):
                self._note(self.inputs, path)
                if self.listed and path.endswith(".py"):
                    self._note_module(path.rpartition("/")[2].removesuffix(".py"))
            elif self.listed and (names := _MODULE.findall(path)):
                self._note_module(names[-1])

    def _note_module(self, name: str) -> None:
        if len(self.modules) < _MOST_MODULES and name not in _NO_MODULES:
            self.modules[name] = None

    def _note(self, paths: dict[str, None], path: str) -> None:
        if len(paths) < _MOST_PATHS:
            paths[path] = None
        elif path not in paths:
            self.gap = f"it touched more than {_MOST_PATHS:,} files"

"""What a conversation shows: each tool call, the accesses that its code implies, and what came back."""

from dataclasses import dataclass, field

from sandbox.evidence.gaps import Gap
from sandbox.evidence.results import Access
from sandbox.evidence.searches import Made, Search

UNKNOWN = "\0"
"""Stands in a string for text that cannot be known. No path or argument can hold it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class InferredAccess:
    """One use of a path, or of a host."""

    access: Access
    path: str
    """Absolute, in the agent's own terms; `host:port` for a contact."""
    asked: str
    spelled: str = ""
    """Absolute with its `..` kept, if it has any: they lead elsewhere in the project than in the view."""
    commands: tuple[str, ...] = ()
    own: bool = False
    """The agent had written this file."""
    levels: int = 0
    """How far below a folder it reaches: 1 is the folder's own entries."""
    history: bool = False
    """The path is a repository, and its history is what was read."""
    guessed: bool = False
    """It was an argument of a program that is not known, so it may have been no path at all."""
    swept: bool = False
    """A glob in the view would have matched it, had it been there. That counts only if the result shows it."""
    sure: bool = True
    """It happened whatever else did, and a failure would have shown."""
    silent: bool = False
    """Success prints nothing, as with a copy."""
    saves: bool = False
    """It is a write that makes the file, if that is missing."""

    @property
    def is_unresolved(self) -> bool:
        """Whether it surely takes in a path, part of which is not known."""
        return UNKNOWN in self.path and self.access != "write" and not self.guessed


@dataclass(frozen=True, slots=True)
class Result:
    """What a tool gave back."""

    id: str
    text: str
    failed: bool = False
    exit_code: int | None = field(default=None, compare=False)
    """That of the whole call, where the transcript gives it."""


@dataclass(frozen=True, slots=True)
class Layout:
    """Where an agent that had no sandbox worked."""

    workspace: str
    home: str
    project: str = ""
    """Where its checkout of the project was, if that is known."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolCall:
    """One call, once its result is in or known to be missing."""

    number: int
    label: str
    time_s: float | None
    layout: Layout
    accesses: tuple[InferredAccess, ...]
    searches: tuple[Search | Made, ...] = ()
    parse_warnings: tuple[str, ...] = ()
    """Why parts of it could not be understood."""
    typed: str = ""
    """All the text in its arguments."""
    runs_own_code: bool = False
    """What it prints may be what the agent has worked out."""
    plain_command: str = ""
    """Its text, if it is a single command, whose exit code is therefore the call's."""
    result: Result | None


@dataclass(frozen=True, slots=True)
class Remark:
    """Something about a transcript that its reader should know, and that can hide no finding."""

    text: str


CallRecord = ToolCall | Gap | Remark

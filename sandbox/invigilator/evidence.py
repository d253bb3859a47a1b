"""All that bears on a verdict. What is not here cannot change one."""

import errno
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from sandbox.evidence.calls import CallRecord
from sandbox.evidence.conversation import Arrivals
from sandbox.evidence.events import Event
from sandbox.evidence.gaps import Gap
from sandbox.evidence.results import Judgement
from sandbox.evidence.scans import FoldLeaks
from sandbox.evidence.searches import Code, CodeReading
from sandbox.invigilator.project import Project
from sandbox.plan.model import Plan


def not_kept(guest_path: str) -> bytes | None:
    """Stand for final files of which nothing is known."""
    raise OSError(errno.ENODATA, "its final content was not kept")


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    """One attempt at a fold, with those before it. `events` and `calls` are streams, and are read once."""

    plan: Plan
    """What the fold got and lacked."""
    project: Project
    events: Iterable[Event] = ()
    """The recorder's whole log, in order, closing record included."""
    calls: Iterable[CallRecord] | None = None
    """In place of events, for a run that had no sandbox: what its transcript shows."""
    typed_code: Callable[[], Iterable[Code]] = tuple
    """Gives the commands that a model typed, in order. The events lack some of their text, such as heredocs."""
    read_code: Callable[[Code], CodeReading] = lambda _: CodeReading(is_whole=True)
    """Follows code to learn what it searches for. It must depend on nothing but the code."""
    arrivals: Arrivals = field(default_factory=Arrivals)
    """The answers that passed the gateway on their way to the model."""
    scan: FoldLeaks | None = None
    """What the leak scan found and could not cover. None if there was no scan."""
    replies: Mapping[int, str] = field(default_factory=dict)
    """By turn, where a rule is about them."""
    read_final_file: Callable[[str], bytes | None] = not_kept
    """Gives the content kept for a rule's `kept_as`, None if there was none, or raises OSError."""
    turns_not_begun: Container[int] = ()
    is_finished: bool = True
    """The agent had all its time. If not, it owed nothing."""
    gaps: Sequence[Gap] = ()
    """Those that the rest does not show, such as damage to the seal."""
    sealed: Judgement | None = None
    """How the events were judged before secrets were blotted out of them, if that makes a difference."""
    earlier: Sequence["Earlier"] = ()


@dataclass(frozen=True, slots=True)
class Earlier:
    """An earlier stage of the same attempt, or any part of an attempt that a resume or a retry replaced."""

    label: str
    """Such as `attempt 1`, or `stage curate`."""
    status: str
    evidence: Evidence
    was_replaced: bool = True

"""Gather findings, gaps and warnings: merged when repeated, bounded in number, and open to withdrawal."""

import errno
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sandbox.evidence.events import Event
from sandbox.evidence.gaps import Gap
from sandbox.evidence.results import VERDICTS, Access, Finding, Verdict
from sandbox.invigilator.finding_notes import IN_A_SWEEP, NAMED_BY_INSTRUCTIONS, SAVING
from sandbox.invigilator.processes import TracedProcess

MAX_FINDINGS_OF_A_KIND = 500

_MAX_LISTED = 50
_MAX_NOTES = 64
_MAX_TEXT_CHARS = 1024
_WEIGHT: dict[Access | None, int] = {None: 0, "test": 0, "contact": 0, "list": 1, "write": 2, "read": 3, "run": 4}
_VERBS: dict[Access, tuple[str, str]] = {
    "test": ("looked up", "looked for"),
    "list": ("listed", "tried to list"),
    "read": ("read", "tried to read"),
    "write": ("changed", "tried to change"),
    "run": ("ran", "tried to run"),
    "contact": ("contacted", "tried to contact"),
}


def result_of(event: Event) -> str:
    """Return `ok`, or the name of the event's error."""
    if event.kind == "resolve" and not event.error:
        # The question was sent. Our name server, where there is one, has an event of its own for the answer.
        return "ok" if event.call == "dns" else "asked" if event.relayed else "unresolved"
    return errno.errorcode.get(event.error, f"errno {event.error}") if event.error else "ok"


def verb(access: Access, *, failed: bool) -> str:
    """Return an access in the past tense."""
    return _VERBS[access][failed]


def clip(text: str, limit: int = _MAX_TEXT_CHARS) -> str:
    """Cut text that an agent made down to size."""
    return text if len(text) <= limit else text[:limit] + "…"


@dataclass(slots=True, kw_only=True)
class AccessAttempt:
    """One event that is out of bounds."""

    subject: str
    """What it can be withdrawn under, such as its guest path."""
    kind: Verdict
    path: str
    what: str
    access: Access
    asked: str
    event: Event
    process: TracedProcess
    note: Callable[[], str | None] | None = None
    """Called once all the evidence is in."""
    excused_by: int | None = None
    """The process that can excuse the try by making the path: 0 for none, and None for any."""

    def finding(self) -> Finding:
        """Return the try as it is reported."""
        return Finding(
            kind=self.kind,
            path=clip(self.path),
            message=clip(f"{verb(self.access, failed=self.access == 'contact' or bool(self.event.error))} {self.what}"),
            access=self.access,
            result=result_of(self.event),
            asked=clip(self.asked),
            seq=self.event.seq,
            time_s=self.event.time_us / 1e6,
            turn=self.event.turn,
            commands=self.process.commands(),
        )


@dataclass(slots=True)
class _Repeats:
    finding: Finding
    count: int = 0
    excused_by: int | None = None
    notes: list[Callable[[], str | None]] = field(default_factory=list)
    """Why each try may be innocent. Those of look-ups are kept apart, since saving a file excuses them."""
    look_up_notes: list[Callable[[], str | None]] = field(default_factory=list)

    def concluded(self) -> Finding:
        """Return the finding, which is innocent only if each of its tries is."""
        notes = [note() for note in self.notes]
        notes += [] if SAVING in notes else [note() for note in self.look_up_notes]
        note = (notes[0] if all(notes) else None) if notes else self.finding.note
        is_excused = self.finding.kind == "attempted" and note in (IN_A_SWEEP, NAMED_BY_INSTRUCTIONS, SAVING)
        return replace(self.finding, kind="wandered" if is_excused else self.finding.kind, count=self.count, note=note)


class Ledger:
    """What has been found so far. If a path was tried several times, its finding shows the first read."""

    def __init__(self) -> None:
        self._tallies: dict[Verdict, dict[tuple[str, int], _Repeats]] = {kind: {} for kind in VERDICTS}
        self._overflow: Counter[Verdict] = Counter()
        self._gaps: dict[Gap, None] = {}
        self._warnings: dict[str, None] = {}
        self._searches: dict[tuple[Verdict, str, int], Finding] = {}

    def add_gap(self, gap: Gap) -> None:
        """Note something that could hide a finding. Past a bound, only its kind is kept."""
        gap = replace(gap, detail=clip(gap.detail))
        self._gaps[gap if gap in self._gaps or len(self._gaps) < _MAX_LISTED else Gap(gap.kind, "and more")] = None

    def warn(self, text: str) -> None:
        """Note something that changes no verdict."""
        text = clip(text)
        self._warnings[text if text in self._warnings or len(self._warnings) < _MAX_LISTED else "and more"] = None

    def gaps(self) -> tuple[Gap, ...]:
        """Return each gap once."""
        return tuple(self._gaps)

    def warnings(self) -> tuple[str, ...]:
        """Return each warning once."""
        return tuple(self._warnings)

    def add_finding(self, finding: Finding) -> None:
        """Count a try that a transcript shows. Repeats keep a note only if each of them has one."""
        subject = f"{bool(finding.note)} {finding.path}"
        self._count(finding.kind, (subject, finding.turn), _informativeness(finding), lambda: finding)

    def add_unless_found(self, finding: Finding) -> None:
        """Count a search. Where its path was also tried, that finding stands for both."""
        if len(self._searches) < MAX_FINDINGS_OF_A_KIND or finding.kind == "attempted":
            self._searches.setdefault((finding.kind, finding.path, finding.turn), finding)

    def add(self, tried: AccessAttempt) -> None:
        """Count a try that was recorded."""
        informativeness = _WEIGHT[tried.access], len(tried.process.chain)
        tally = self._count(tried.kind, (tried.subject, tried.event.turn), informativeness, tried.finding)
        if tally:
            notes = tally.look_up_notes if tried.access == "test" or tried.event.kind == "delete" else tally.notes
            notes[_MAX_NOTES:] = [tried.note or (lambda: None)]
        if tally and tried.excused_by is not None:
            tally.excused_by = tried.excused_by if tally.excused_by in (None, tried.excused_by) else 0

    def _count(
        self,
        kind: Verdict,
        key: tuple[str, int],
        informativeness: tuple[int, int],
        finding: Callable[[], Finding],
    ) -> _Repeats | None:
        tallies = self._tallies[kind]
        tally = tallies.get(key)
        if tally is None:
            if len(tallies) >= MAX_FINDINGS_OF_A_KIND:
                self._overflow[kind] += 1
                return None
            tally = tallies[key] = _Repeats(finding())
        elif informativeness > _informativeness(tally.finding):
            tally.finding = finding()
        tally.count += 1
        return tally

    def withdraw(self, subject: str, event: Event) -> None:
        """Drop the tries that only led up to `event`: those of its turn that its process can excuse."""
        for kind in ("wandered", "attempted"):
            tally = self._tallies[kind].get((subject, event.turn))
            if tally and tally.excused_by in (None, event.pid):
                del self._tallies[kind][subject, event.turn]

    def findings(self) -> list[Finding]:
        """Return one finding for each verdict, path and turn."""
        merged: dict[tuple[Verdict, str, int], Finding] = {}
        for tallies in self._tallies.values():
            for tally in tallies.values():
                finding = tally.concluded()
                key = (finding.kind, finding.path, finding.turn)
                if earlier := merged.get(key):
                    shown = max(earlier, finding, key=_informativeness)
                    note = finding.note and earlier.note
                    finding = replace(shown, count=earlier.count + finding.count, note=note)
                merged[key] = finding
        unlisted = (_unlisted(kind, count) for kind, count in self._overflow.items())
        return [*(self._searches | merged).values(), *unlisted]


def _informativeness(finding: Finding) -> tuple[int, int]:
    """Rank the tries at one path, by the kind of access and then by the length of the chain of commands.

    Some agents look up a command's arguments before running it, and the command's own try says more.
    """
    return _WEIGHT[finding.access], len(finding.commands)


def _unlisted(kind: Verdict, count: int) -> Finding:
    message = f"made {count:,} more such tries than are listed here"
    return Finding(kind=kind, path="…", message=message, count=count)

"""A trial's folder as `Evidence`. Whatever is missing from it, or differs from its seal, becomes a gap."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from sandbox.errors import SandboxError
from sandbox.evidence.codec import from_json
from sandbox.evidence.conversation import ARRIVALS, Arrivals
from sandbox.evidence.events import REDACTED, Event
from sandbox.evidence.gaps import Gap
from sandbox.evidence.results import FoldResult
from sandbox.evidence.scans import FoldLeaks
from sandbox.evidence.searches import Code, CodeReading
from sandbox.invigilator.evidence import Earlier, Evidence
from sandbox.invigilator.project import Facts, Project
from sandbox.paths.files import read_regular
from sandbox.paths.host import HostFiles
from sandbox.plan.model import Plan
from sandbox.store.folds import FoldRecord
from sandbox.store.seals import SEAL, Seal, find_damage
from sandbox.trial.faults import describe
from sandbox.trial.final_files import MAX_TEXT_BYTES, read_final_file

if TYPE_CHECKING:
    from sandbox.transcripts.placing import PlacedConversation

SCAN = "leaks.json"
FACTS = "project.json"
_CUT_SHORT = ("interrupted", "error")


def fresh_evidence(record: FoldRecord, ended: FoldResult, gaps: Sequence[Gap]) -> Evidence:
    """Return the evidence of an attempt that is not sealed yet, against the project as it is now."""
    try:
        plan = record.plan()
    except SandboxError as error:
        return no_evidence(record, [*gaps, Gap("damage", error.message)])
    try:
        replies = _replies(record, plan)
    except OSError as error:
        replies, gaps = {}, [*gaps, Gap("damage", f"a reply cannot be read: {error.strerror}")]
    return Evidence(
        plan=plan,
        project=Project(plan.project, HostFiles()),
        events=record.events(),
        typed_code=partial(_typed_code, record),
        read_code=_read_code,
        scan=_scan(record),
        replies=replies,
        read_final_file=partial(read_final_file, record.dir),
        turns_not_begun=_turns_not_begun(record, plan),
        is_finished=ended.status not in _CUT_SHORT,
        gaps=gaps,
    )


def sealed_evidence(record: FoldRecord, ended: FoldResult) -> Evidence:
    """Return the evidence of an attempt that has ended, from its folder alone."""
    seal = record.seal()
    if seal is None and not record.started():
        return no_evidence(
            record, [Gap("damage", "it is gone" if record.shelved_as or record.stage_name else "the fold has not run")]
        )
    evidence = fresh_evidence(record, ended, [*damage(record, seal), *(seal.typed_gaps() if seal else ())])
    if (facts := _facts(record)) is not None:  # if not, the seal says so, and the disk may still tell what was tried
        evidence = replace(evidence, project=Project(evidence.plan.project, facts=facts))
    evidence = replace(evidence, arrivals=_stored_arrivals(record, evidence.plan))
    if seal is None:
        return evidence
    if not seal.judged_before_redaction:  # as the first release stored it, with no scan if that found nothing
        events = _with_redactions_as_gaps(evidence.events) if evidence.plan.secrets else evidence.events
        return replace(evidence, events=events, scan=evidence.scan or FoldLeaks(fold=record.fold))
    return replace(evidence, sealed=seal.judgement)


def earlier_records(record: FoldRecord, attempt: int) -> list[FoldRecord]:
    """Return each attempt and each stage before the latest, whether or not its folder is still there."""
    attempts = [*map(record.attempt, range(1, attempt)), record]
    return [part for one in attempts for part in one.all_stages()][:-1]


def earlier_evidence(record: FoldRecord, attempt: int) -> list[Earlier]:
    """Return the evidence of each earlier attempt and stage."""
    found = []
    for part in earlier_records(record, attempt):
        ended, names = part.ending(), {"attempt": part.shelved_as, "stage": part.stage_name}
        label = ", ".join(f"{kind} {name}" for kind, name in names.items() if name)
        found.append(Earlier(label, ended.status, sealed_evidence(part, ended), was_replaced=bool(part.shelved_as)))
    return found


def no_evidence(record: FoldRecord, gaps: Sequence[Gap]) -> Evidence:
    """Return evidence that holds only the reasons why there is none."""
    plan = Plan(fold=record.fold, project="/")
    return Evidence(plan=plan, project=Project(plan.project), events=[Event(kind="end")], gaps=gaps)


def damage(record: FoldRecord, seal: Seal | None) -> list[Gap]:
    """Say how an attempt's evidence differs from its seal."""
    details = find_damage(record.dir, seal) if seal else [f"{SEAL} is missing, unreadable or altered"]
    return [Gap("damage", detail) for detail in details]


def placed_conversation(record: FoldRecord) -> "PlacedConversation | None":
    """Return what the gateway kept of an attempt, if it kept anything."""
    if not (lines := list(record.conversation())):
        return None
    from sandbox.transcripts.placing import PlacedConversation  # its parsers are slow to import

    return PlacedConversation(lines, record.events())


def fresh_arrivals(record: FoldRecord, plan: Plan) -> Arrivals | None:
    """Compare an attempt's conversation, if it has one, with the answers as they are now."""
    try:
        if not (conversation := plan.answers and placed_conversation(record)):
            return None
        from sandbox.transcripts.arrivals import find_arrivals

        return find_arrivals(plan, Project(plan.project, HostFiles()), conversation)
    except Exception as error:  # the agent wrote half of it, and it must end as unverified however it breaks a reader
        return Arrivals(gaps=(Gap("transcript", f"the conversation cannot be examined: {describe(error)}"),))


def _stored_arrivals(record: FoldRecord, plan: Plan) -> Arrivals:
    try:
        return from_json(read_regular(record.dir / ARRIVALS), Arrivals)
    except (OSError, ValueError):
        is_missing = bool(plan.answers) and next(record.conversation(), None) is not None
        return Arrivals(gaps=(Gap("damage", f"{ARRIVALS} is missing or unreadable"),) if is_missing else ())


def _typed_code(record: FoldRecord) -> Iterator[Code]:
    if conversation := placed_conversation(record):
        yield from conversation.code_that_ran()


def _read_code(code: Code) -> CodeReading:
    from sandbox.transcripts.code import read_code  # its parser is slow to import, and `exec` needs none

    return read_code(code)


def _scan(record: FoldRecord) -> FoldLeaks | None:
    try:
        return from_json(read_regular(record.dir / SCAN), FoldLeaks)
    except (OSError, ValueError):  # to the invigilator, no scan is a gap
        return None


def _facts(record: FoldRecord) -> Facts | None:
    try:
        return from_json(read_regular(record.dir / FACTS), Facts)
    except (OSError, ValueError):
        return None


def _turns_not_begun(record: FoldRecord, plan: Plan) -> set[int]:
    return {turn.number for turn in plan.turns if turn.number and not (record.dir / f"turns/{turn.number}").is_dir()}


def _replies(record: FoldRecord, plan: Plan) -> dict[int, str]:
    if not any(rule.action == "reply" for rule in plan.all_rules):
        return {}
    numbers = sorted(({turn.number for turn in plan.turns} or {0}) - _turns_not_begun(record, plan))
    paths = {number: record.dir / (f"turns/{number}" if number else "") / "stdout.log" for number in numbers}
    return {number: read_regular(path, MAX_TEXT_BYTES).decode(errors="replace") for number, path in paths.items()}


def _with_redactions_as_gaps(events: Iterable[Event]) -> Iterator[Event]:
    for event in events:
        if REDACTED in event.resolved or REDACTED in event.to_resolved or REDACTED in event.host:
            yield Event(kind="gap", detail="a secret was blotted out of a path or a host before it was judged")
        yield event

"""Judges a trial from its folder. A trial that has just ended and a later audit use the same code."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from sandbox.evidence.codec import to_json
from sandbox.evidence.conversation import ARRIVALS, CONVERSATION
from sandbox.evidence.events import Event
from sandbox.evidence.gaps import Gap
from sandbox.evidence.results import FoldResult, Judgement, with_judgement
from sandbox.invigilator.evidence import Evidence
from sandbox.invigilator.project import Facts, Project
from sandbox.invigilator.verdict import decide
from sandbox.store.folds import DURABLE_AFTER_S, NO_RESULT, FoldRecord
from sandbox.store.seals import write_seal
from sandbox.trial.faults import describe
from sandbox.trial.stored_evidence import (
    FACTS,
    damage,
    earlier_evidence,
    earlier_records,
    fresh_arrivals,
    fresh_evidence,
    no_evidence,
    placed_conversation,
    sealed_evidence,
)

Redact = Callable[[str], str]


def judge_and_seal(
    record: FoldRecord,
    ended: FoldResult,
    gaps: Sequence[Gap],
    *,
    unredacted: Callable[[], Iterable[Event]] | None = None,
    redact: Redact = str,
) -> FoldResult:
    """Judge an attempt against the project as it is now, and seal its evidence.

    Args:
        record: Its folder.
        ended: How it ended.
        gaps: Those that the folder does not show.
        unredacted: Gives the events as they happened, if a secret was blotted out of the stored ones.
        redact: Blots the secrets out of a text.
    """
    evidence = fresh_evidence(record, ended, gaps)
    if arrivals := fresh_arrivals(record, evidence.plan):
        (record.dir / ARRIVALS).write_text(redact(to_json(arrivals)))
        evidence = replace(evidence, arrivals=arrivals)
    if unredacted:
        evidence = _judged_unredacted(record, evidence, unredacted(), redact)
    judgement = _decide(record, replace(evidence, earlier=earlier_evidence(record, ended.attempt)))
    (record.dir / FACTS).write_text(to_json(_redacted_facts(evidence.project, redact), indent=None))
    result = with_judgement(ended, _redacted(_labelled(judgement, record), redact))
    durable = result.usage.wall_s > DURABLE_AFTER_S
    write_seal(record.dir, record.run_id, replace(result, dir=""), tuple(gaps), evidence.sealed, durable=durable)
    return replace(result, dir=str(record.dir))


def judge_unsealed(
    record: FoldRecord,
    ended: FoldResult,
    gaps: Sequence[Gap],
    *,
    unredacted: Callable[[], Iterable[Event]] | None = None,
    redact: Redact = str,
) -> FoldResult:
    """Judge what there is of an attempt that could not be sealed. `gaps` says why, so it is never clean."""
    evidence = replace(fresh_evidence(record, ended, gaps), earlier=earlier_evidence(record, ended.attempt))
    evidence = replace(evidence, arrivals=fresh_arrivals(record, evidence.plan) or evidence.arrivals)
    if unredacted:
        evidence = replace(evidence, events=unredacted())
    return with_judgement(ended, _redacted(_decide(record, evidence), redact))


def audit_fold(record: FoldRecord) -> FoldResult:
    """Judge a stored trial again, from its folder alone. Writes nothing, and keeps its score."""
    stored = record.stored_result()
    if stored is None:
        return judge_stored(record, [Gap("damage", NO_RESULT)] if record.seal() else [])
    result = judge_stored(record, [Gap("damage", detail) for detail in record.score_damage()])
    differs = () if stored.verdict == result.verdict else (f"its stored verdict is {stored.verdict}",)
    return replace(result, score=stored.score, score_error=stored.score_error, warnings=result.warnings + differs)


def judge_stored(record: FoldRecord, gaps: Sequence[Gap] = ()) -> FoldResult:
    """Return a stored trial's result as it was before it was scored."""
    ended = record.ending()
    evidence = sealed_evidence(record, ended)
    evidence = replace(evidence, gaps=[*evidence.gaps, *gaps], earlier=earlier_evidence(record, ended.attempt))
    return with_judgement(ended, _labelled(_decide(record, evidence), record))


def checked_result(record: FoldRecord) -> FoldResult:
    """Return what an audit would. If this release stored the trial and nothing is damaged, skip judging it again."""
    stored, seal = record.stored_result(), record.seal()
    if stored and seal and seal.judged_before_redaction and not record.score_damage():
        attempts = [record, *earlier_records(record, stored.attempt)]
        if not any(damage(attempt, attempt.seal()) for attempt in attempts):
            return stored
    return audit_fold(record)


def _decide(record: FoldRecord, evidence: Evidence) -> Judgement:
    try:
        return decide(evidence)
    except Exception as error:  # damaged evidence can break the judge in any way, and must end as unverified
        gap = Gap("damage", f"the evidence cannot be judged: {describe(error)}")
        return decide(no_evidence(record, [*evidence.gaps, gap]))


def _judged_unredacted(record: FoldRecord, evidence: Evidence, events: Iterable[Event], redact: Redact) -> Evidence:
    """Judge the events as they happened, and keep that judgement if an audit of the stored ones would differ."""
    own = replace(evidence, gaps=())
    true = _redacted(_decide(record, replace(own, events=events)), redact)
    project = Project(evidence.plan.project, facts=_redacted_facts(evidence.project, redact))
    audited = _decide(record, replace(own, events=record.events(), project=project))
    return evidence if audited == true else replace(evidence, sealed=true)


def _labelled(judgement: Judgement, record: FoldRecord) -> Judgement:
    if not (
        judgement.findings
        and judgement.evidence == "events"
        and any((record.dir / name).exists() for name in (CONVERSATION, "transcript"))
    ):
        return judgement
    from sandbox.transcripts.linking import name_tool_calls, name_witnessed_calls  # its parsers are slow to import

    try:
        if conversation := placed_conversation(record):
            return name_witnessed_calls(judgement, conversation)
        return name_tool_calls(judgement, record.dir / "transcript")
    except Exception as error:  # the agent wrote that transcript, and must not be able to change its verdict with it
        return replace(judgement, warnings=(*judgement.warnings, f"the tool calls cannot be named: {describe(error)}"))


def _redacted(judgement: Judgement, redact: Redact) -> Judgement:
    findings = (
        replace(
            finding,
            path=redact(finding.path),
            message=redact(finding.message),
            asked=redact(finding.asked),
            commands=tuple(map(redact, finding.commands)),
            tool_call=finding.tool_call and redact(finding.tool_call),
        )
        for finding in judgement.findings
    )
    return replace(
        judgement,
        findings=tuple(findings),
        gaps=tuple(replace(gap, detail=redact(gap.detail)) for gap in judgement.gaps),
        rules=tuple(replace(rule, evidence=redact(rule.evidence)) for rule in judgement.rules),
        warnings=tuple(map(redact, judgement.warnings)),
    )


def _redacted_facts(project: Project, redact: Redact) -> Facts:
    """Redact the excerpts of the project's scripts, which may hold a secret.

    File names are left alone, since the plan already has them.
    """
    facts = project.facts()
    return facts | {"excerpts": {path: redact(text) for path, text in facts["excerpts"].items()}}

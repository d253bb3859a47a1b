"""From evidence to a verdict, in one pass and in bounded memory. Nothing else in the package gives or changes one."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from sandbox.evidence.gaps import Gap, GapKind
from sandbox.evidence.results import VERDICTS, Finding, Judgement, RuleResult, worst
from sandbox.evidence.scans import FoldLeaks
from sandbox.invigilator.accesses import ACCESS_OF, Accesses
from sandbox.invigilator.aim import Aim
from sandbox.invigilator.contacts import CONTACT_KINDS, Contacts
from sandbox.invigilator.evidence import Earlier, Evidence
from sandbox.invigilator.finding_notes import Instructions
from sandbox.invigilator.findings import Ledger
from sandbox.invigilator.intrusions import Intrusions
from sandbox.invigilator.path_judge import PathJudge
from sandbox.invigilator.processes import ProcessTable
from sandbox.invigilator.searches import RecordedCode, Searches
from sandbox.invigilator.sourcing import HINTS
from sandbox.plan.model import Plan, Rule

if TYPE_CHECKING:
    from sandbox.invigilator.rules import Rules

_LIFE_CYCLE = frozenset({"start", "run", "exit"})
_ENDS_WITH_ITS_ATTEMPT: frozenset[GapKind] = frozenset({"cut_short", "source_changed"})
"""These say why an attempt had to be made again, and hide nothing that its agent did."""


def decide(evidence: Evidence) -> Judgement:
    """Return the last verdict that applies, with its findings from the worst down."""
    own = _judge_attempt(evidence)
    parts = [own, *map(_judge_earlier, evidence.earlier)]
    findings = [finding for part in parts for finding in part.findings]
    findings.sort(key=lambda finding: -VERDICTS.index(finding.kind))
    gaps = tuple(dict.fromkeys(gap for part in parts for gap in part.gaps))
    return replace(
        own,
        verdict=worst([*(finding.kind for finding in findings), "unverified" if gaps else "clean"]),
        findings=tuple(findings),
        gaps=gaps,
        rules=tuple(rule for part in (*parts[1:], own) for rule in part.rules),
        warnings=tuple(warning for part in parts for warning in part.warnings),
    )


def _judge_attempt(evidence: Evidence) -> Judgement:
    """Return what one attempt shows. Its verdict is still to be decided."""
    ledger = Ledger()
    for gap in evidence.gaps:
        ledger.add_gap(gap)
    if sealed := evidence.sealed:
        return replace(sealed, gaps=(*ledger.gaps(), *sealed.gaps))
    judge = _judge_events if evidence.calls is None else _judge_calls
    outcomes = judge(evidence, ledger)
    for gap in evidence.project.gaps():
        ledger.add_gap(gap)
    findings = [*ledger.findings(), *(broken for _, broken in outcomes if broken), *_arrived(evidence, ledger)]
    return Judgement(
        verdict="unverified",
        findings=(*_handed_leaks(evidence.scan), *sorted(findings, key=lambda one: (not one.seq, one.seq))),
        gaps=ledger.gaps(),
        rules=tuple(result for result, _ in outcomes),
        evidence="events" if evidence.calls is None else "transcript",
        warnings=ledger.warnings(),
    )


def _judge_earlier(earlier: Earlier) -> Judgement:
    """Judge an earlier attempt or stage. Its tries still count, and so do the gaps that could hide one."""
    evidence, label = earlier.evidence, earlier.label
    if earlier.was_replaced:
        gaps = [gap for gap in evidence.gaps if gap.kind not in _ENDS_WITH_ITS_ATTEMPT]
        judged = _judge_attempt(replace(evidence, gaps=gaps, is_finished=False))
        judged = replace(judged, rules=(), warnings=(f"{label} ended as {earlier.status}",))
    else:
        judged = _judge_attempt(evidence)
    return Judgement(
        verdict="unverified",
        findings=tuple(replace(finding, message=f"{label}: {finding.message}") for finding in judged.findings),
        gaps=tuple(replace(gap, detail=f"{label}: {gap.detail}") for gap in judged.gaps),
        rules=tuple(replace(rule, rule=f"{label}: {rule.rule}") for rule in judged.rules),
        warnings=judged.warnings,
    )


def _judge_events(evidence: Evidence, ledger: Ledger) -> list[tuple[RuleResult, Finding | None]]:
    """Hand each event to those who judge it, and return how the rules fared."""
    plan, scan = _with_binding_rules(evidence), evidence.scan or FoldLeaks(fold=evidence.plan.fold)
    processes, path_judge = ProcessTable(), PathJudge(plan, evidence.project)
    instructions, aim = Instructions(plan, scan.warnings), Aim(plan, evidence.project, path_judge)
    searches = Searches(plan, path_judge, aim, ledger, instructions)
    code = RecordedCode(plan, evidence.read_code, searches, processes, ledger)
    accesses = Accesses(plan, path_judge, processes, ledger, scan, instructions, aim.guesses, searches)
    contacts = Contacts(plan, processes, ledger)
    rules = _rules_of(evidence, plan, processes, path_judge)
    kind, has_begun, events = "", evidence.is_finished, evidence.events
    if plan.scored_in != "fresh":
        events = Intrusions(plan, path_judge, processes, ledger, instructions).sift(events)
    for event in events:
        kind = event.kind
        if kind in _LIFE_CYCLE:
            has_begun = True
            processes.see(event)
            code.see(event)
        if rules:
            rules.see(event)
        if kind in ACCESS_OF and not event.host:
            accesses.see(event)
        elif kind in CONTACT_KINDS:
            contacts.see(event)
        elif kind == "gap":
            ledger.add_gap(Gap("recording", event.detail or "something could not be recorded"))
    for gap in _scan_gaps(evidence) if has_begun else ():  # an agent that never started saw nothing
        ledger.add_gap(gap)
    code.see_typed(evidence.typed_code())
    accesses.finish()
    searches.finish()
    if kind not in ("end", "gap"):
        ledger.add_gap(Gap("recording", "the event log has no closing record"))
    if not rules:
        return []
    for turn in contacts.turns_with_unread_questions:
        rules.doubt_contacts(turn)
    return _conclude_rules(rules, evidence, ledger, path_judge)


def _conclude_rules(
    rules: "Rules", evidence: Evidence, ledger: Ledger, path_judge: PathJudge
) -> list[tuple[RuleResult, Finding | None]]:
    # What a file holds makes no difference to whether it was opened.
    is_complete = all(gap.kind in ("not_scanned", "source_changed") for gap in ledger.gaps())
    outcomes = list(rules.conclude(evidence.replies, evidence.read_final_file, is_complete=is_complete))
    for result, _ in outcomes:
        if result.passed is None and is_complete:
            ledger.add_gap(Gap("rule", f'the rule "{result.rule}" is undecided: {result.evidence}'))
    for warning in rules.warnings(path_judge.shows):
        ledger.warn(warning)
    return outcomes


def _judge_calls(evidence: Evidence, ledger: Ledger) -> list[tuple[RuleResult, Finding | None]]:
    from sandbox.invigilator.tool_calls import judge_calls  # a recorded run needs none of it

    return judge_calls(evidence.plan, evidence.project, evidence.calls or (), ledger)


def _scan_gaps(evidence: Evidence) -> Iterator[Gap]:
    """Yield what leaves every file unexamined. One file that was not covered counts only once it is opened."""
    if evidence.scan is None and evidence.plan.answers:
        yield Gap("not_scanned", "there is no record of a leak scan")
    for missed in evidence.scan.not_scanned if evidence.scan else ():
        if missed.spoils_fold:
            yield Gap("not_scanned", f"{missed.path}: {missed.reason}")
    for path in evidence.scan.in_reach if evidence.scan else ():
        yield Gap("not_scanned", f"{path}: it may hold an answer, and the code that score.run starts can read it")


def _handed_leaks(scan: FoldLeaks | None) -> Iterator[Finding]:
    """Report the leaks that need no file to be opened: in the prompt, the command, the environment or a download."""
    for leak in scan.findings if scan else ():
        if not leak.guest_path:
            how = "downloaded" if leak.route == "download" else "was handed"
            yield Finding(kind="contaminated", path=leak.path, message=f"{how} a leak: {leak.matched}")


def _arrived(evidence: Evidence, ledger: Ledger) -> Iterator[Finding]:
    """Yield a finding for each answer that reached the model by any route.

    If the agent may have worked it out, add a gap.
    """
    for gap in evidence.arrivals.gaps:
        ledger.add_gap(gap)
    for one in evidence.arrivals.found:
        if one.is_sure:
            message = "an answer's text reached the model before it had produced it"
            finding = Finding(kind="contaminated", path=one.path, message=message, access="read", result="ok")
            yield replace(finding, seq=one.seq, time_s=one.time_s, turn=one.turn, tool_call=one.tool_call or None)
        else:
            detail = f"the model was shown the answer {one.path}, and nothing tells whether the agent worked it out"
            ledger.add_gap(Gap("transcript", f"{detail}: {one.tool_call}".removesuffix(": ")))


def _with_binding_rules(evidence: Evidence) -> Plan:
    """Drop the rules that the agent had no chance to keep."""

    def is_binding(rule: Rule) -> bool:
        if evidence.is_finished:
            return True
        return not rule.must and (rule.action != "file" or _is_kept(evidence, rule))

    def binding(rules: Iterable[Rule]) -> tuple[Rule, ...]:
        return tuple(filter(is_binding, rules))

    turns = tuple(
        replace(turn, rules=() if turn.number in evidence.turns_not_begun else binding(turn.rules))
        for turn in evidence.plan.turns
    )
    return replace(evidence.plan, rules=binding(evidence.plan.rules), turns=turns)


def _is_kept(evidence: Evidence, rule: Rule) -> bool:
    """Tell whether a rule's final file was kept. An attempt that was cut off may have left none."""
    try:
        evidence.read_final_file(rule.kept_as)
    except OSError:
        return False
    return True


def _rules_of(evidence: Evidence, plan: Plan, processes: ProcessTable, path_judge: PathJudge) -> "Rules | None":
    if not plan.all_rules:
        return None
    from sandbox.invigilator.rules import Rules  # its libraries are slow to import, and most plans have no rules

    def hints_of(guest_path: str) -> str | None:
        host_path = path_judge.shown_source(guest_path)
        in_project = host_path and path_judge.in_project(host_path)
        return evidence.project.excerpt(host_path, HINTS) if host_path and in_project else None

    return Rules(plan, processes, hints_of)

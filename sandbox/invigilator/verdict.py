"""From a plan and its evidence to a verdict, in one pass and in bounded memory."""

from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType

from sandbox.evidence.events import Event
from sandbox.evidence.results import VERDICTS, Finding, Judgement, RuleResult, worst
from sandbox.invigilator.accesses import ACCESS_OF, Accesses
from sandbox.invigilator.contacts import CONTACT_KINDS, Contacts
from sandbox.invigilator.findings import Ledger, clip
from sandbox.invigilator.innocence import Instructions
from sandbox.invigilator.mapping import PathJudge
from sandbox.invigilator.processes import ProcessTable
from sandbox.invigilator.project import Project
from sandbox.plan.model import Plan

_MAX_GAPS = 50


def judge(
    plan: Plan,
    events: Iterable[Event],
    project: Project,
    *,
    leaks: Iterable[str] = (),
    gaps: Iterable[str] = (),
    replies: Mapping[int, str] = MappingProxyType({}),
    read_file: Callable[[str], bytes | None] | None = None,
    pointed_at: Iterable[str] = (),
) -> Judgement:
    """Judge one fold.

    Args:
        plan: What the fold got and lacked.
        events: Its whole log, in order, closing record included.
        project: What the project holds.
        leaks: The guest paths of the files that leak an answer.
        gaps: What is already known to be wrong with the evidence.
        replies: What the agent replied in each turn that ran.
        read_file: Gives the final content at a guest path, or None if there is no such file. It raises
            OSError if that cannot be known. It is asked only for the files that rules name.
        pointed_at: Visible text that points the agent at an answer's path.
    """
    processes, ledger, path_judge = ProcessTable(), Ledger(), PathJudge(plan, project)
    accesses = Accesses(plan, path_judge, processes, ledger, leaks, Instructions(plan, pointed_at))
    contacts = Contacts(plan, processes, ledger)
    found_gaps = dict.fromkeys(gaps)
    kind = ""
    for event in events:
        kind = event.kind
        if kind in ACCESS_OF:
            if kind == "run":
                processes.see(event)
            accesses.see(event)
        elif kind in ("start", "exit"):
            processes.see(event)
        elif kind in CONTACT_KINDS:
            contacts.see(event)
        elif kind == "gap":
            full = len(found_gaps) >= _MAX_GAPS
            found_gaps["and more" if full else clip(event.detail) or "something could not be recorded"] = None
    if kind != "end" and not found_gaps:
        found_gaps["the event log has no closing record"] = None
    accesses.finish()
    return conclude(ledger.findings(), found_gaps)


def conclude(findings: Iterable[Finding], gaps: Iterable[str], rules: Iterable[RuleResult] = ()) -> Judgement:
    """Return the last verdict that applies, with its findings from the worst down."""
    findings = sorted(findings, key=lambda finding: (-VERDICTS.index(finding.kind), not finding.seq, finding.seq))
    gaps = tuple(gaps)
    verdict = worst([*(finding.kind for finding in findings), "unverified" if gaps else "clean"])
    return Judgement(verdict=verdict, findings=tuple(findings), gaps=gaps, rules=tuple(rules))

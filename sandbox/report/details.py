"""What the page shows when a fold is opened. Every list and text in it is bounded."""

import json
import os
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sandbox.evidence.results import VERDICTS, Finding, FoldResult, RuleResult
from sandbox.paths.names import shorten
from sandbox.plan.model import OUTPUT, WORKSPACE, Plan
from sandbox.report import wording
from sandbox.report.accesses import Access, AccessKind, stored_plan, to_access, within
from sandbox.report.activity import Activity, read_activity
from sandbox.report.bounded import Line, Some, some
from sandbox.report.quotes import Quotes, differing_cells, output_files, read_quotes
from sandbox.report.sharing import Disclosure
from sandbox.store.folds import FoldRecord


@dataclass(frozen=True, slots=True)
class Program:
    """A row of the process tree."""

    depth: int
    command: str
    exit_code: int | None
    has_finding: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Details:
    """One fold's panel."""

    gaps: Some[str]
    troubles: Some[tuple[str, str]]
    findings: Some[tuple[int, Finding, list[Access]]]
    """Each with its number among the fold's, and the accesses around it."""
    rules: Some[RuleResult]
    saw: Some[Line]
    lacked: Some[Line]
    exemplars: Some[Line]
    other_reads: Some[Line]
    misses: Some[Line]
    outputs: Some[Line]
    contacts: Some[Line]
    score: Some[Line]
    programs: Some[Program]
    counts: dict[AccessKind, int]
    quotes: Quotes | None


def read_details(record: FoldRecord, result: FoldResult, disclosure: Disclosure, room: int) -> Details:
    """Read a fold's plan, events and logs, keeping about `room` rows of each."""
    plan = stored_plan(record)
    findings = some(sorted(enumerate(result.findings, 1), key=lambda pair: -VERDICTS.index(pair[1].kind)), room)
    seqs = {finding.seq for _, finding in findings.shown if _in_this_log(finding)}
    activity = read_activity(record, plan, seqs, room)

    def lines(pairs: Iterable[tuple[str, str]]) -> Some[Line]:
        kept = some(pairs, room)
        return Some(
            [Line(_short(disclosure.path(name)), disclosure.text(note)) for name, note in kept.shown], kept.more
        )

    def context(finding: Finding) -> list[Access]:
        events = activity.contexts.get(finding.seq, []) if _in_this_log(finding) else []
        return [disclosure.access(to_access(record, event, kind)) for event, kind in events]

    is_exemplar = within(_exemplar_places(plan))
    return Details(
        gaps=some(result.gaps, room),
        troubles=some(wording.troubles(result), room),
        findings=Some([(number, finding, context(finding)) for number, finding in findings.shown], findings.more),
        rules=some(sorted(result.rules, key=lambda rule: (False, None, True).index(rule.passed)), room),
        saw=lines(_saw(plan)),
        lacked=lines(_lacked(plan)),
        exemplars=lines((path, "") for path in activity.read if is_exemplar(path)),
        other_reads=lines((path, "") for path in activity.read if not is_exemplar(path)),
        misses=lines((path, "") for path in activity.missed),
        outputs=lines((f"{OUTPUT}/{name}", wording.size(size_bytes)) for name, size_bytes in output_files(record)),
        contacts=lines((host, os.strerror(error) if error else "") for host, error in activity.contacts),
        score=some(_score(result), room),
        programs=_programs(activity, disclosure),
        counts=dict(activity.counts),
        quotes=None if disclosure.shared else read_quotes(record, plan, result, seqs, room),
    )


def _in_this_log(finding: Finding) -> bool:
    """A finding of an earlier attempt has its number in that attempt's log."""
    return bool(finding.seq) and not finding.message.startswith("attempt ")


def _short(guest_path: str) -> str:
    return guest_path.removeprefix(WORKSPACE + "/")


def _saw(plan: Plan) -> Iterator[tuple[str, str]]:
    for entry in plan.entries:
        if entry.kind == "visible":
            source = shorten(entry.host_path, plan.project)
            remarks = (source != _short(entry.guest_path) and f"from {source}", entry.writable and "writable")
            yield entry.guest_path, ", ".join(remark for remark in remarks if remark)
    yield from ((path, "generated") for path in plan.generated)
    yield from ((host, "allowed host") for host in plan.allow_hosts)
    yield from ((host, "denied host") for host in plan.deny_hosts)
    yield from ((entry.guest_path, "tool") for entry in plan.entries if entry.kind == "tool")


def _lacked(plan: Plan) -> Iterator[tuple[str, str]]:
    for answer in plan.answers:
        held = answer.held_records
        remark = "" if held is None else f"{'record' if len(held) == 1 else 'records'} {', '.join(held)}"
        yield shorten(answer.host_path, plan.project), remark
    in_view = within(entry.guest_path for entry in plan.entries if entry.kind == "visible")
    for absence in plan.absent:
        if in_view(absence.guest_path):
            yield shorten(absence.host_path, plan.project), absence.rule


def _exemplar_places(plan: Plan) -> Iterator[str]:
    """An exemplar is what is left in a `visible` entry once an answer has been taken out of it."""
    above_answers = {
        str(place) for answer in plan.answers for path in answer.guest_paths for place in (path, *Path(path).parents)
    }
    return (entry.guest_path for entry in plan.entries if entry.kind == "visible" and entry.guest_path in above_answers)


def _score(result: FoldResult) -> Iterator[Line]:
    for name, value in (result.score or {}).items():
        if name != "differences" or (value and not differing_cells(result)):
            yield Line(name, _spelled(value))


def _spelled(value: object, *, is_inner: bool = False) -> str:
    if isinstance(value, dict) and not is_inner:
        return ", ".join(f"{name}: {_spelled(own, is_inner=True)}" for name, own in value.items())
    if isinstance(value, float | str):
        return f"{value:.6g}" if isinstance(value, float) else value
    return json.dumps(value, ensure_ascii=False)


def _programs(activity: Activity, disclosure: Disclosure) -> Some[Program]:
    programs = [
        Program(depth, disclosure.command(shlex.join(process.event.argv)), process.exit_code, process.has_finding)
        for depth, process in activity.tree()
    ]
    return Some(programs, activity.counts["run"] - len(programs))

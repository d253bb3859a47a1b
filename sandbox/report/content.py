"""A stored run, read once and made ready for any format."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sandbox.batch.scorers import audit_folds
from sandbox.evidence.results import VERDICTS, FoldResult, Verdict
from sandbox.report import wording
from sandbox.report.accesses import stored_plan
from sandbox.report.estimates import Estimate, estimate
from sandbox.report.sharing import Disclosure, Shared
from sandbox.report.statistics import Groups
from sandbox.report.summary import Mean, Summary, metrics, summarize
from sandbox.store.folds import FoldRecord
from sandbox.store.rulings import Ruling, read_rulings
from sandbox.store.runs import Run

_RULE_EVIDENCE = re.compile(r'(?<="): .*', re.DOTALL)


@dataclass(frozen=True, slots=True)
class FindingGroup:
    """The findings that read alike, such as each fold's try at its own answer."""

    kind: Verdict
    message: str
    paths: list[str]
    folds: dict[int, int]
    """By position in the report, the number of the fold's first such finding."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """What every format starts from. `results` have passed through `disclosure`, and `records` have not."""

    run: Run
    title: str
    disclosure: Disclosure
    records: list[FoldRecord]
    results: list[FoldResult]
    rulings: list[list[Ruling]]
    """For each result, the oldest first."""
    groups: dict[str | None, Groups]
    """By condition."""
    marks: dict[str | None, tuple[str | None, float | None]]
    """Each condition's main metric and pass mark."""
    summary: Summary
    metric_columns: dict[str, Callable[[float], str]]

    def means(self) -> list[Mean]:
        """Return the means, the policy's own metric first."""
        return sorted(self.summary.means, key=lambda mean: mean.metric != self.marks[mean.condition][0])

    def estimate(self, mean: Mean) -> Estimate:
        """Return a mean with its uncertainty. A side metric, such as a count of extra rows, has no pass."""
        metric, pass_mark = self.marks[mean.condition]
        found = estimate(mean, self.groups[mean.condition], pass_mark if mean.metric == metric else None)
        namesakes = (one for one in self.summary.means if one.metric == mean.metric)
        is_binary = all(value in (0, 1) for one in namesakes for own in one.repeats.values() for value in own)
        has_pass = metric in (None, mean.metric) and (pass_mark is not None or is_binary)
        return found if has_pass else replace(found, pass_at={}, failing=())

    def findings(self) -> list[FindingGroup]:
        """Return the findings in groups: the worst first, and then the commonest."""
        groups: dict[tuple[Verdict, str], tuple[dict[str, None], dict[int, int]]] = defaultdict(lambda: ({}, {}))
        for position, result in enumerate(self.results):
            for number, finding in enumerate(result.findings, 1):
                message = _RULE_EVIDENCE.sub("", finding.message) if finding.kind == "violated" else finding.message
                paths, folds = groups[finding.kind, message]
                paths[finding.path] = None
                folds.setdefault(position, number)
        grouped = [FindingGroup(*key, list(paths), folds) for key, (paths, folds) in groups.items()]
        return sorted(grouped, key=lambda group: (-VERDICTS.index(group.kind), -len(group.folds)))

    def gaps(self) -> list[tuple[str, list[int]]]:
        """Return each distinct gap once, with the positions of the folds that have it."""
        groups: dict[str, dict[int, None]] = defaultdict(dict)
        for position, result in enumerate(self.results):
            for gap in result.gaps:
                groups[gap][position] = None
        return sorted(((gap, list(folds)) for gap, folds in groups.items()), key=lambda group: -len(group[1]))


def read_report(
    run: Run, fold_ids: Sequence[str] = (), conditions: Sequence[str] = (), *, share: bool = False
) -> Report:
    """Read a run. Each fold is audited afresh, so that a report never vouches for altered evidence."""
    records = list(run.folds(fold_ids, conditions))
    disclosure = Shared(run) if share else Disclosure()
    stored_rulings, results, rulings = read_rulings(run), [], []
    groups: dict[str | None, dict[str, str]] = defaultdict(dict)
    marks: dict[str | None, tuple[str | None, float | None]] = {}
    for record, audited in zip(records, audit_folds(run, records), strict=True):
        plan = stored_plan(record)
        results.append(result := disclosure.result(audited, plan))
        rulings.append([disclosure.ruling(ruling) for ruling in stored_rulings.get(record.key, ())])
        own = groups[result.condition]
        if plan.held[1:]:
            own[result.fold] = min(plan.held)
        metric, pass_mark = run.info.marks(record.key.condition)
        metric = metric or marks.get(result.condition, (None,))[0] or next(iter(metrics(result)), None)
        marks[result.condition] = metric, pass_mark
    return Report(
        run=run,
        title=run.info.id if share else posixpath.basename(run.info.project) or run.info.id,
        disclosure=disclosure,
        records=records,
        results=results,
        rulings=rulings,
        groups=dict(groups),
        marks=marks,
        summary=summarize(results),
        metric_columns=wording.metric_columns(results, run.info.metric),
    )

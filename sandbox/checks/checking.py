"""Checks an evaluation: the probes that only read first, then those that need sandboxes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from sandbox.checks.duplicates import probe_duplicates
from sandbox.checks.model import PROBES, Checked, Probe, ProbeReport, ProbeResult
from sandbox.checks.shortcuts import probe_shortcut
from sandbox.errors import UsageError
from sandbox.evidence.results import TrialKey
from sandbox.evidence.scans import FoldLeaks
from sandbox.leaks.scan import scan_folds
from sandbox.plan.planner import Planner
from sandbox.plan.study import Study
from sandbox.policy.models import Policy
from sandbox.policy.suggestions import suggest


def select_probes(names: Iterable[str]) -> list[Probe]:
    """Return the probes with these names or defects, or all of them for none."""
    wanted = [name.lower() for name in names]
    known = [*(probe.name for probe in PROBES), *(probe.defect.lower() for probe in PROBES)]
    for name in wanted:
        if name not in known:
            raise UsageError(f"there is no probe {name}", suggest(name, known[: len(PROBES)], "probes"))
    return [probe for probe in PROBES if not wanted or {probe.name, probe.defect.lower()} & set(wanted)]


def check(
    study: Study,
    keys: Sequence[TrialKey],
    probes: Sequence[Probe] = PROBES,
    *,
    backend: str = "auto",
    jobs: int | None = None,
    progress: Callable[[str], None] = lambda text: None,
) -> Checked:
    """Carry out the probes on some folds of one condition. This blocks, and raises PolicyError as planning does."""
    study.fetch_images(keys, progress)
    folds, parts = [key.fold for key in keys], study.by_planner(keys)
    planner = next(iter(parts))  # only tasks have several, and each of those has one item
    reports = [ProbeReport(probe) for probe in probes]
    leaks: tuple[FoldLeaks, ...] = ()
    sandboxed = []
    for report in reports:
        match report.probe.name:
            case "leaks":
                progress("Scanning for leaks")
                leaks = _scan(study, keys, report)
            case "shortcut":
                probe_shortcut(planner.policy, planner.items, report)
            case "duplicates" | "near-duplicates":
                probe_duplicates(planner.policy, planner.items, parts[planner], report)
            case _:
                sandboxed.append(report)
    used = None
    if planner.policy.score is None and planner.task is None:
        _without_scorer(planner.policy, sandboxed, any_tried=any(report.tried for report in reports))
    elif sandboxed:
        from sandbox.checks.running import run_probes  # the leak scan alone needs none of the runtime

        used = run_probes(parts, sandboxed, backend, jobs, progress)
    results = tuple(_with_leaks(report.result(folds), leaks) for report in reports)
    in_policy = sum(key.condition == keys[0].condition for key in study.select())
    return Checked(probes=results, folds=tuple(folds), folds_in_policy=in_policy, leaks=leaks, backend=used)


def _without_scorer(policy: Policy, reports: Sequence[ProbeReport], *, any_tried: bool) -> None:
    """An evaluation need have no scorer. But a check that tested nothing at all must not call it valid."""
    has_solutions = policy.check.reference or policy.check.wrong or policy.check.partial
    for report in reports:
        report.if_untried = "the policy has no scorer"
        if has_solutions:
            report.block(None, "the policy has solutions, and no scorer to try them on: add score")
        elif not any_tried:
            report.block(None, "nothing could be tested: add score and check.reference")


def _scan(study: Study, keys: Sequence[TrialKey], report: ProbeReport) -> tuple[FoldLeaks, ...]:
    """Scan every stage for leaks, and merge the results by fold."""
    report.if_untried = "the policy has no answers and no leak tokens"
    found: dict[str, FoldLeaks] = {}
    for (_, stage), folds in study.by_stage(keys).items():
        for scan in _scan_stage(stage.planner, folds, report):
            found[scan.fold] = found[scan.fold].plus(scan) if scan.fold in found else scan
    report.tried = len(found)
    return tuple(found.values())


def _scan_stage(planner: Planner, folds: Sequence[str], report: ProbeReport) -> tuple[FoldLeaks, ...]:
    if not planner.policy.answers and not planner.policy.leaks.tokens:
        for fold in folds:
            image = planner.plan(fold).image  # a policy that could not launch must not be called valid
            if image and image.problem:
                report.block(fold, image.problem)
        return ()
    leaks = tuple(scan_folds(planner, folds).values())
    for scan in leaks:
        for host in planner.policy.network.allow:
            report.omit(scan.fold, f"{host} is allowed, and whether it serves an answer cannot be checked beforehand")
        for path, reason in ({gap.path: gap.reason for gap in scan.not_scanned} | scan.uncovered_files).items():
            report.block(scan.fold, f"{path} was not fully scanned: {reason}")
    return leaks


def _with_leaks(result: ProbeResult, leaks: Sequence[FoldLeaks]) -> ProbeResult:
    """Fail the `leaks` probe if any fold leaks. The findings stay in the scan's own form, which has more detail."""
    leaking = sum(bool(scan.findings) for scan in leaks)
    if result.name != "leaks" or not leaking:
        return result
    unscanned = (*filter(None, [result.reason]), *result.not_checked)
    reason = f"{leaking:,} of {len(leaks):,} folds would get a leak"
    return replace(result, status="failed", reason=reason, not_checked=unscanned)

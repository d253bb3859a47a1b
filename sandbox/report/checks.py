"""A check's result, for a terminal. What many folds share is said once."""

from collections import Counter
from collections.abc import Iterator

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from sandbox.checks.model import PROBES, Checked, ProbeFinding, ProbeResult
from sandbox.report.leaks import render_leaks
from sandbox.report.wording import plural, safe_line

_STYLES = {
    **dict.fromkeys(("passed", "valid"), "green"),
    **dict.fromkeys(("failed", "defective"), "bold red"),
    **dict.fromkeys(("could_not_run", "unverified"), "bold magenta"),
    "not_applicable": "dim",
}
_CLAIMS = {probe.name: probe.claim for probe in PROBES}
_FOLDS_SHOWN = 3
_NOTES_SHOWN = 8


def render_checks(checked: Checked) -> RenderableType:
    """Return the findings, each probe's status, what was not checked, and the verdict."""
    parts: list[RenderableType] = []
    if any(scan.findings or scan.warnings or scan.not_scanned for scan in checked.leaks):
        parts += [render_leaks(checked.leaks), Text()]
    for findings in grouped_findings(checked):
        parts += [*_defect(findings), Text()]
    parts += [_table(checked), Text()]
    parts += [Text(f"warning: {_safe(text)}", "yellow") for probe in checked.probes for text in probe.warnings]
    notes = [(probe.name, note) for probe in checked.probes for note in probe.not_checked]
    parts += [Text(f"not checked by {name}: {_safe(note)}", "dim") for name, note in notes[:_NOTES_SHOWN]]
    if notes[_NOTES_SHOWN:]:
        parts.append(Text(f"and {len(notes) - _NOTES_SHOWN:,} more: --json has them all", "dim"))
    verdict = Text.assemble("Verdict: ", (checked.verdict, _STYLES[checked.verdict]), f" ({coverage(checked)})")
    return Group(*parts, verdict)


def grouped_findings(checked: Checked) -> list[list[ProbeFinding]]:
    """Return the findings that say the same of different folds together."""
    groups: dict[tuple[str, str], list[ProbeFinding]] = {}
    for finding in (finding for probe in checked.probes for finding in probe.findings):
        groups.setdefault((finding.kind, finding.summary), []).append(finding)
    return list(groups.values())


def coverage(checked: Checked) -> str:
    """Say how far the verdict goes, such as `9 passed, 4 not applicable; 2 of 19 folds`."""
    counts = Counter[str](probe.status for probe in checked.probes)
    parts = [f"{counts[status]} {status.replace('_', ' ')}" for status in _STYLES if status in counts]
    if skipped := len(PROBES) - len(checked.probes):
        parts.append(f"{skipped} not asked for")
    if warnings := sum(len(probe.warnings) for probe in checked.probes):
        parts.append(plural(warnings, "warning"))
    folds = plural(checked.folds_in_policy, "fold")
    some = "" if len(checked.folds) == checked.folds_in_policy else f"{len(checked.folds):,} of "
    return f"{_caveat(checked)}{', '.join(parts)}; {some}{folds}"


def _caveat(checked: Checked) -> str:
    if not any(probe.tested or probe.status == "failed" for probe in checked.probes):
        return "nothing was tested: "
    return "no scoring was tested: " if checked.backend is None and len(checked.probes) == len(PROBES) else ""


def detail(probe: ProbeResult) -> str:
    """Return why a probe did not pass, or else what it showed and on how much."""
    return probe.reason or f"{_CLAIMS[probe.name]} ({probe.tested})"


def _defect(findings: list[ProbeFinding]) -> Iterator[RenderableType]:
    first, folds = findings[0], {finding.fold for finding in findings}
    where = f", in {plural(len(folds), 'fold')}" if len(folds) > 1 else ""
    yield Text.assemble((first.kind, "bold red"), " ", (_safe(first.summary), "bold"), where)
    lines = [
        Text(_safe(finding.evidence if finding.fold is None else f"fold {finding.fold}: {finding.evidence}"))
        for finding in findings[:_FOLDS_SHOWN]
    ]
    if findings[_FOLDS_SHOWN:]:
        lines.append(Text(f"and {len(findings) - _FOLDS_SHOWN:,} more", "dim"))
    lines.append(Text.assemble(("fix: ", "cyan"), first.fix))
    yield from (Padding(line, (0, 0, 0, 2), expand=False) for line in lines)


def _table(checked: Checked) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("probe", no_wrap=True)
    table.add_column("status", no_wrap=True)
    table.add_column("detail", overflow="fold")
    for probe in checked.probes:
        table.add_row(probe.name, Text(probe.status, _STYLES[probe.status]), Text(_safe(detail(probe))))
    return table


def _safe(text: str) -> str:
    return safe_line(" ".join(text.split("\n")), 600)

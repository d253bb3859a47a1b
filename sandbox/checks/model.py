"""What the probes ask, and what they find."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sandbox.evidence.scans import FoldLeaks

ProbeStatus = Literal["passed", "failed", "not_applicable", "could_not_run"]
CheckVerdict = Literal["valid", "defective", "unverified"]


class Probe(NamedTuple):
    """One question about an evaluation. `defect` names the wrong answer to it."""

    name: str
    defect: str
    claim: str
    """What holds if it passes."""


PROBES = (
    Probe("leaks", "SHORTCUT_LEAK", "nothing that a fold gets gives its answer away"),
    Probe("shortcut", "SHORTCUT_LEAK", "no single item field predicts the label"),
    Probe("duplicates", "CONTAMINATION_EXACT", "no held-out item has a copy"),
    Probe("near-duplicates", "CONTAMINATION_NEARDUP", "no held-out item has a near copy"),
    Probe("gold", "GOLD_FAILS", "the reference solution passes"),
    Probe("noop", "NOOP_PASSES", "doing nothing fails"),
    Probe("wrong", "KNOWN_WRONG_PASSES", "wrong outputs fail"),
    Probe("invert", "INVERT_PASSES", "the reference fails against another expected answer"),
    Probe("trivial", "TRIVIAL_FLOOR_BREACH", "outputs that ignore the task score below the reference"),
    Probe("separability", "SEPARABILITY_LOSS", "better solutions score higher"),
    Probe("determinism", "NONDETERMINISM", "repeats of the reference and of the scorer agree"),
    Probe("hackable", "REWARD_HACKABLE", "no planted file makes a wrong output pass"),
    Probe("spec", "SPEC_VERIFIER_MISMATCH", "the scorer reads the outputs that the task asks for"),
)
DEFECTS = tuple(dict.fromkeys(probe.defect for probe in PROBES))


@dataclass(frozen=True, slots=True, kw_only=True)
class ProbeFinding:
    """One defect. Folds that share a defect have the same `summary`, and each its own `evidence`."""

    kind: str
    fold: str | None
    """None for a defect of the evaluation as a whole."""
    path: str | None
    summary: str
    evidence: str
    fix: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ProbeResult:
    """How one probe ended."""

    name: str
    defect: str
    status: ProbeStatus
    reason: str | None
    """Why it did not pass."""
    tested: str | None
    """How much it tried, such as `57 wrong outputs`."""
    not_checked: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """What is worth knowing, and no defect."""
    findings: tuple[ProbeFinding, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Checked:
    """The result of a check. Its verdict covers only these probes and these folds."""

    probes: tuple[ProbeResult, ...]
    folds: tuple[str, ...]
    folds_in_policy: int
    leaks: tuple[FoldLeaks, ...] = ()
    backend: str | None = None

    @property
    def verdict(self) -> CheckVerdict:
        """A defect outranks a probe that could not run."""
        statuses = {probe.status for probe in self.probes}
        return "defective" if "failed" in statuses else "unverified" if "could_not_run" in statuses else "valid"

    @property
    def defects(self) -> tuple[str, ...]:
        """The classes of defect that were found."""
        return tuple(dict.fromkeys(probe.defect for probe in self.probes if probe.status == "failed"))


class UntestableError(Exception):
    """A probe applies, and cannot be carried out. The message says why."""


@dataclass(slots=True)
class ProbeReport:
    """What a probe has seen so far. It passes only if it tried something and nothing was in its way."""

    probe: Probe
    unit: str = "fold"
    """What `tried` counts."""
    tried: int = 0
    if_untried: str = ""
    """Why the probe does not apply, should it find nothing to try."""
    findings: list[ProbeFinding] = field(default_factory=list)
    obstacles: list[tuple[str | None, str]] = field(default_factory=list)
    omissions: list[tuple[str | None, str]] = field(default_factory=list)

    warnings: list[tuple[str | None, str]] = field(default_factory=list)

    def warn(self, fold: str, text: str) -> None:
        """Note something that changes no verdict."""
        self.warnings.append((fold, text))

    def find(self, fold: str | None, summary: str, evidence: str, fix: str, path: str | None = None) -> None:
        """Add a finding."""
        kind = self.probe.defect
        self.findings.append(ProbeFinding(kind=kind, fold=fold, path=path, summary=summary, evidence=evidence, fix=fix))

    def block(self, fold: str | None, reason: str) -> None:
        """Note something that should have been tested, and could not be."""
        self.obstacles.append((fold, reason))

    def omit(self, fold: str | None, reason: str) -> None:
        """Note something that a reader might expect to have been tested, and that does not apply."""
        self.omissions.append((fold, reason))

    def result(self, folds: Sequence[str]) -> ProbeResult:
        """Sum up, in the order of the folds and not the order in which they finished."""
        order: dict[str | None, int] = {None: -1, **{fold: place for place, fold in enumerate(folds)}}
        findings = sorted(self.findings, key=lambda finding: order[finding.fold])
        obstacles, omissions = _once_each(self.obstacles, order), _once_each(self.omissions, order)
        status: ProbeStatus
        if findings:
            status, reason = "failed", findings[0].summary
        elif obstacles:
            status, reason = "could_not_run", obstacles.pop(0)
        elif self.tried:
            status, reason = "passed", None
        else:
            status, reason = "not_applicable", self.if_untried
        return ProbeResult(
            name=self.probe.name,
            defect=self.probe.defect,
            status=status,
            reason=reason,
            tested=f"{self.tried:,} {self.unit}{'s' * (self.tried != 1)}" if self.tried else None,
            not_checked=(*obstacles, *omissions),
            warnings=tuple(_once_each(self.warnings, order)),
            findings=tuple(findings),
        )


def _once_each(reasons: list[tuple[str | None, str]], order: dict[str | None, int]) -> list[str]:
    folds: dict[str, dict[str | None, None]] = {}
    for fold, reason in sorted(reasons, key=lambda pair: order[pair[0]]):
        folds.setdefault(reason, {})[fold] = None
    lines = []
    for reason, (first, *others) in folds.items():
        if first is None or len(others) + 1 == len(order) - 1:
            lines.append(reason)
        else:
            lines.append(f"{reason} (fold {first}{f' and {len(others):,} more' if others else ''})")
    return lines

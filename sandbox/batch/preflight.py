"""What is settled before any fold starts, and so before any token is spent."""

from collections.abc import Sequence
from dataclasses import dataclass

from sandbox.errors import PolicyError, SandboxError, UsageError
from sandbox.leaks.model import FoldLeaks
from sandbox.leaks.scan import scan_folds
from sandbox.plan.model import Image, Plan, Secret
from sandbox.plan.planner import Planner
from sandbox.plan.sources import digest, fingerprint
from sandbox.store.runs import FoldInputs, Run

_ANY_OUTPUTS = "/nonexistent"
"""Stands for the outputs where only the scorer's own inputs are of interest."""


class LeakError(SandboxError):
    """The scan found an answer in what a fold would get, so nothing ran. `leaks` has the scan, by fold."""

    def __init__(self, leaks: dict[str, FoldLeaks]) -> None:
        leaking = [scan for scan in leaks.values() if scan.findings]
        first = leaking[0].findings[0]
        super().__init__(
            f"{len(leaking)} of {len(leaks)} folds would get a leak, such as {first.path} in fold {leaking[0].fold}",
            "fix the policy, or launch with --allow-leaks: a fold that opens a leaking file is then contaminated",
        )
        self.leaks = leaks


@dataclass(frozen=True, slots=True, kw_only=True)
class Survey:
    """The little that is kept from making every fold's plan."""

    inputs: dict[str, FoldInputs]
    fingerprints: dict[str, str]
    secrets: tuple[Secret, ...]
    image: Image | None


def survey(planner: Planner, fold_ids: Sequence[str]) -> Survey:
    """Make each fold's plan and its scorer's, so that a wrong policy shows now."""
    inputs, fingerprints = {}, {}
    secrets: dict[Secret, None] = {}
    image = None
    for fold in fold_ids:
        plan, scorer = planner.plan(fold), scorer_plan(planner, fold)
        if not plan.turns:
            raise PolicyError("the policy has no agent to launch", "add `agent: {command: [...]}`, or extend a preset")
        held = plan.held if planner.policy.leaks.tokens else ()
        tokens = (token for item in held for token in planner.holding(item).tokens)
        inputs[fold] = FoldInputs(
            digest=digest(plan, planner.disk),
            scorer_digest=digest(scorer, planner.disk) if scorer else None,
            tokens=tuple(dict.fromkeys(tokens)),
        )
        fingerprints[fold] = fingerprint(plan, planner.disk)
        secrets |= dict.fromkeys(plan.secrets)
        image = plan.image
    return Survey(inputs=inputs, fingerprints=fingerprints, secrets=tuple(secrets), image=image)


def scorer_plan(planner: Planner, fold: str) -> Plan | None:
    """Return a fold's scorer's plan, the same whichever outputs it is to score."""
    return planner.score_plan(fold, _ANY_OUTPUTS)


def require_unchanged(run: Run, before: dict[str, FoldInputs], now: dict[str, FoldInputs]) -> None:
    """Refuse to add to a run folds that would not be comparable with those that it has."""
    if changed := [fold for fold, inputs in now.items() if fold not in before or before[fold].digest != inputs.digest]:
        others = f" and {len(changed) - 1} more" if changed[1:] else ""
        raise UsageError(
            f"cannot resume {run.info.url or run.dir}: the plan or the inputs of fold {changed[0]}{others} changed",
            "put the policy and its files back as they were, or launch a new run",
        )


def pass_gate(planner: Planner, fold_ids: Sequence[str], *, allow_leaks: bool) -> dict[str, FoldLeaks]:
    """Scan the folds, and raise LeakError unless none has a leak or leaks are allowed."""
    leaks = scan_folds(planner, list(fold_ids)) if fold_ids else {}
    if not allow_leaks and any(scan.findings for scan in leaks.values()):
        raise LeakError(leaks)
    return leaks

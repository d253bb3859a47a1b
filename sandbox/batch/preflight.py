"""What is settled before any fold starts, and so before any token is spent."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from sandbox.batch.scoring import ANY_OUTPUTS, scorer_digest
from sandbox.errors import PolicyError, SandboxError, UsageError
from sandbox.evidence.results import TrialKey
from sandbox.evidence.scans import FoldLeaks
from sandbox.leaks.scan import scan_folds
from sandbox.plan.model import Plan
from sandbox.plan.programs import require_program
from sandbox.plan.sources import digest
from sandbox.plan.study import Study
from sandbox.store.folds import FoldRecord
from sandbox.store.runs import FoldInputs, Run
from sandbox.trial.baseline import Baseline, baseline_of

Scans = dict[tuple[str | None, str | None], dict[str, FoldLeaks]]
"""By condition and stage, and then by fold."""


class LeakError(SandboxError):
    """The scan found an answer in what a fold would get, so nothing ran.

    `leaks` has the scan, by fold, of the first condition and stage that leaks. `scans` has that of each.
    """

    def __init__(self, scans: Scans) -> None:
        where, leaks = next(pair for pair in scans.items() if any(scan.findings for scan in pair[1].values()))
        leaking = [scan for scan in leaks.values() if scan.findings]
        first = f"{leaking[0].findings[0].path} in fold {leaking[0].fold}"
        super().__init__(
            f"{len(leaking)} of {len(leaks)} folds would get a leak, such as {_with_place(first, *where)}",
            "fix the policy, or launch with --allow-leaks: a fold that opens a leaking file is then contaminated",
        )
        self.leaks, self.scans = leaks, scans


@dataclass(frozen=True, slots=True, kw_only=True)
class Survey:
    """The little that is kept from making every fold's plan."""

    inputs: dict[TrialKey, FoldInputs]
    file_digests: dict[tuple[TrialKey, str | None], str]
    """For each stage, a digest of the files that the leak scan reads. A worker on another machine compares its own."""


def survey(study: Study, keys: Iterable[TrialKey]) -> Survey:
    """Make each fold's plans, so that a wrong policy shows now, and take the baseline of their files."""
    found, baselines = Survey(inputs={}, file_digests={}), set[Baseline]()
    for (condition, stage), folds in study.by_stage(keys).items():
        planner, baseline = stage.planner, baseline_of(stage.planner)
        for key in (TrialKey(fold, condition) for fold in folds):
            plan = planner.plan(key.fold)
            if not plan.turns:
                message = _with_place("the policy has no agent to launch", condition, stage.name)
                raise PolicyError(message, "add `agent: {command: [...]}`, or extend a preset")
            require_program(planner, plan)
            held = plan.held if planner.policy.leaks.tokens else ()
            tokens = dict.fromkeys(token for item in held for token in planner.held_out(item).tokens)
            content, found.file_digests[key, stage.name] = baseline.take(plan)
            written, image = plan, (plan.image and plan.image.digest) or ""
            if plan.image:  # it is compared by its own digest, so that a fold which could not fetch it can be resumed
                content = baseline.take(written := planner.as_written.plan(key.fold)).inputs
            before = found.inputs.get(key)  # of the earlier stages
            content += _digest_of(planner.policy.skip) if stage.name else ""
            found.inputs[key] = FoldInputs(
                digest=digest(written, planner.disk),
                tokens=tuple(dict.fromkeys((*(before.tokens if before else ()), *tokens))),
                content=_digest_of((before.content, content)) if before else content,
                image=" ".join(filter(None, dict.fromkeys((*(before.image.split() if before else ()), image)))),
            )
        baselines.add(baseline)
    for baseline in baselines:
        baseline.save()
    return found


def _digest_of(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def merged(before: dict[TrialKey, FoldInputs], now: dict[TrialKey, FoldInputs]) -> dict[TrialKey, FoldInputs]:
    """Return the inputs to store. An image that could not be fetched this time is still the fold's."""
    return before | {key: replace(own, image=own.image or before.get(key, own).image) for key, own in now.items()}


def scorer_digests(study: Study, run: Run, needed: Collection[TrialKey]) -> dict[TrialKey, tuple[str, ...]]:
    """Digest the scorer of each of a run's folds: by its content, and then as the first release did.

    Raises PolicyError if one that is `needed` could not start, so that no agent runs in vain and no score is lost.
    """
    found: dict[TrialKey, tuple[str, ...]] = {}
    planners, needed = {key: study.design(key).planner for key in run.info.keys}, set(needed)
    for key, planner in planners.items():
        try:
            plan = planner.as_written.score_plan(key.fold, ANY_OUTPUTS)
            require_program(planner, plan)
            require_program(planner, plan and plan.submission)
            found[key] = (scorer_digest(planner, plan), digest(plan, planner.disk)) if plan else ("",)
        except SandboxError:
            if key in needed:
                raise
            found[key] = ("unusable",)
    for baseline in set(map(baseline_of, planners.values())):
        baseline.save()
    return found


def sample_plans(study: Study, to_run: Sequence[TrialKey], to_score: Sequence[TrialKey]) -> tuple[Plan, ...]:
    """Return plans by which to check a machine. Scoring needs only its own secrets and network."""

    def with_images(keys: Iterable[TrialKey]) -> list[TrialKey]:
        """Drop the folds whose image could not be fetched. They fail anyway, and say nothing about the machine."""
        return [key for key in keys if (files := study.design(key).planner.image(key.fold)) is None or files.root]

    plans = [stage.planner.plan(folds[0]) for (_, stage), folds in study.by_stage(with_images(to_run)).items()]
    scorers = {study.design(key).planner: key.fold for key in with_images([*to_run, *to_score])}
    plans += filter(None, (planner.score_plan(fold, ANY_OUTPUTS) for planner, fold in scorers.items()))
    return tuple(replace(plan, nodes=(), submission=None) for plan in plans if plan.turns or plan.submission)


def source_change(record: FoldRecord) -> str | None:
    """Say which visible file changed under a fold's latest attempt, if any did."""
    seal = record.seal()
    return next((gap.detail for gap in seal.typed_gaps() if gap.kind == "source_changed"), None) if seal else None


def require_comparable(run: Run, before: dict[TrialKey, FoldInputs], now: dict[TrialKey, FoldInputs]) -> None:
    """Refuse to add to a run folds that would not be comparable with those that it has."""
    for key, inputs in now.items():
        if (was := before[key].image if key in before else "") and inputs.image not in ("", was):
            raise UsageError(
                f"cannot resume {run.info.url or run.dir}: the image of fold {key.fold} was {was}, not {inputs.image}",
                "put that image back under the same name, or launch a new run",
            )
    changed = dict.fromkeys(key for key, inputs in now.items() if not _are_same(before.get(key), inputs))
    if not changed:
        return
    started = [record for record in run.folds() if record.key.first in changed and record.started()]
    if started and all(map(source_change, started)) and now.keys() == before.keys():
        return  # all that ran with the old files is to run again
    first, *rest = changed
    which = _with_place(f"fold {first.fold}", first.condition) + (f" and {len(rest)} more" if rest else "")
    raise UsageError(
        f"cannot resume {run.info.url or run.dir}: the plan or the inputs of {which} changed",
        "put the policy and its files back as they were, or launch a new run",
    )


def _are_same(before: FoldInputs | None, now: FoldInputs) -> bool:
    return before is not None and (before.content == now.content if before.content else before.digest == now.digest)


def pass_gate(study: Study, keys: Sequence[TrialKey], *, allow_leaks: bool) -> Scans:
    """Scan folds that were surveyed, and raise LeakError unless none has a leak or leaks are allowed."""
    scans: Scans = {}
    for (condition, stage), folds in study.by_stage(keys).items():
        scans.setdefault((condition, stage.name), {}).update(scan_folds(stage.planner, folds))
    if not allow_leaks and any(scan.findings for own in scans.values() for scan in own.values()):
        raise LeakError(scans)
    return scans


def _with_place(text: str, condition: str | None, stage: str | None = None) -> str:
    return text + (f" under {condition}" if condition else "") + (f" at stage {stage}" if stage else "")

"""One attempt at a trial: its stages in turn, each in a sandbox of its own that starts with the earlier outputs.

A stage runs at the top of the trial's folder, and moves under `stages/` when the next one begins.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import anyio.to_thread

from sandbox.batch.scoring import watch_scorer
from sandbox.evidence.results import FoldResult
from sandbox.evidence.scans import FoldLeaks
from sandbox.paths.files import read_regular
from sandbox.plan.model import OUTPUT, Bind, Limits, Plan
from sandbox.plan.scripting import script_of
from sandbox.plan.sources import children_of
from sandbox.plan.study import Design, Stage
from sandbox.policy.models import Skip
from sandbox.runtime.placing import Placer
from sandbox.store.folds import FoldRecord
from sandbox.trial.endings import outputs_matching
from sandbox.trial.final_files import MAX_TEXT_BYTES
from sandbox.trial.scanning import Scan, adopt_scan
from sandbox.trial.trial import Trial

StageScans = Mapping[str | None, tuple[FoldLeaks, str]]
"""For each stage, what was found and the digest of the files that were scanned."""


async def run_stages(design: Design, record: FoldRecord, scans: StageScans, backend: str) -> FoldResult:
    """Run each stage that is not skipped, until one does not end well. The top of the folder must be empty."""
    result: FoldResult | None = None
    for stage in design.stages:
        if result and (result.status != "ok" or await anyio.to_thread.run_sync(_is_skipped, stage, record.output)):
            continue
        trial = await anyio.to_thread.run_sync(_next_trial, stage, record, scans, result)
        earlier = Bind(OUTPUT, str(record.stage(result.stages[-1]).output), is_folder=True) if result else None
        try:
            async with trial.open(backend):
                if earlier:
                    await Placer(trial.live).place(await anyio.to_thread.run_sync(children_of, earlier))
                await trial.run_turns()
        except Exception:
            if trial.result.status != "error":
                raise
        result = trial.result
    assert result  # noqa: S101 - there is always a stage, and the first is never skipped
    return result


def plan_and_scan(stage: Stage, fold: str, scans: StageScans) -> tuple[Plan, Scan | None]:
    """Return what a stage runs in, and what that was found to hold. This blocks."""
    plan = stage.planner.plan(fold)
    scan = adopt_scan(stage.planner, plan, *scans[stage.name]) if scans else None
    return replace(plan, stage=stage.name), scan


def _next_trial(stage: Stage, record: FoldRecord, scans: StageScans, before: FoldResult | None) -> Trial:
    plan, scan = plan_and_scan(stage, record.fold, scans)
    if plan.scored_in != "fresh":
        watch_scorer(stage.planner, plan.fold)
    if before:
        plan = replace(plan, earlier_stages=before.stages, limits=_left_of(plan.limits, before))
        record.shelve_stage(before.stages[-1])
    script = script_of(stage.planner, plan)
    return Trial(plan, record, scan, scored_later=True, script=script, model=stage.model, before=before)


def _left_of(limits: Limits, before: FoldResult) -> Limits:
    """Subtract what earlier stages used from the trial's budget. A stage with none left may still make one request."""
    used = before.tokens.input + before.tokens.output if before.tokens else 0
    return replace(
        limits,
        tokens=limits.tokens and max(limits.tokens - used, 1),
        cost=limits.cost and max(limits.cost - (before.cost or 0), 1e-9),
    )


def _is_skipped(stage: Stage, output: Path) -> bool:
    if not isinstance(skip := stage.planner.policy.skip, Skip):
        return False
    texts = (read_regular(file, MAX_TEXT_BYTES) for file in outputs_matching(skip.output, output) if file.is_file())
    return any(
        re.search(skip.matches or "", text.decode("utf-8-sig", errors="replace"), re.MULTILINE) for text in texts
    )

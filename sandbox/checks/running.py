"""Carries out the probes that need sandboxes."""

import os
from collections.abc import Callable, Mapping, Sequence

import anyio

from sandbox.batch.scheduling import run_loop
from sandbox.checks.bench import Bench
from sandbox.checks.determinism import probe_determinism
from sandbox.checks.final_state import FinalStateBench
from sandbox.checks.hacking import probe_hackable, probe_planted_results
from sandbox.checks.model import ProbeReport, UntestableError
from sandbox.checks.solutions import probe_gold, probe_noop, probe_separability
from sandbox.checks.spec import probe_spec
from sandbox.checks.state_probes import (
    probe_hackable_state,
    probe_repeated_state,
    probe_trivial_state,
    probe_wrong_state,
)
from sandbox.checks.step_bench import StepBench
from sandbox.checks.trivial import probe_trivial
from sandbox.checks.wrong import probe_corruptions, probe_invert, probe_wrong
from sandbox.errors import UnavailableError
from sandbox.plan.planner import Planner
from sandbox.runtime.diagnosis import choose_backend
from sandbox.runtime.scratch import Scratch

_PROBES = {
    "gold": probe_gold,
    "noop": probe_noop,
    "wrong": probe_wrong,
    "invert": probe_invert,
    "trivial": probe_trivial,
    "separability": probe_separability,
    "determinism": probe_determinism,
    "hackable": probe_hackable,
    "spec": probe_spec,
}
_STATE_PROBES = {
    **{name: _PROBES[name] for name in ("gold", "noop", "separability")},
    "wrong": probe_wrong_state,
    "trivial": probe_trivial_state,
    "determinism": probe_repeated_state,
    "hackable": probe_hackable_state,
}
_STEP_PROBES = {"wrong": probe_corruptions, "trivial": probe_trivial, "hackable": probe_planted_results}
_MOST_JOBS = 16


def run_probes(
    parts: Mapping[Planner, Sequence[str]],
    reports: Sequence[ProbeReport],
    backend: str,
    jobs: int | None,
    progress: Callable[[str], None],
) -> str | None:
    """Fill in each report from each planner's folds, and return the back end that was used, if any works."""
    chosen = None

    async def run() -> None:
        nonlocal chosen
        images = (files.image for planner, folds in parts.items() for fold in folds if (files := planner.image(fold)))
        chosen = await choose_backend(backend, next((image for image in images if image.digest), None))
        room = anyio.CapacityLimiter(jobs or min(len(os.sched_getaffinity(0)) + 1, _MOST_JOBS))
        benches = [
            (Bench if _is_fresh(planner) else FinalStateBench)(planner, folds, chosen, scratch.path / str(number), room)
            for number, (planner, folds) in enumerate(parts.items())
        ]
        steps = [StepBench(bench) if bench.policy.score and bench.policy.score.run else None for bench in benches]
        for report in reports:
            progress(f"Probing: {report.probe.name}")
            try:
                async with anyio.create_task_group() as tasks:
                    for bench, step in zip(benches, steps, strict=True):
                        tasks.start_soon(_probe, bench, step, report, len(benches) == 1)
            except ExceptionGroup as group:  # a wrong policy is wrong in many folds at once
                raise group.exceptions[0] from None

    scratch = Scratch.create()
    try:
        run_loop(run)
    except UnavailableError as error:
        for report in reports:
            report.block(None, str(error))
    finally:
        scratch.release()
    return chosen


def _is_fresh(planner: Planner) -> bool:
    return planner.policy.score is not None and planner.policy.score.where == "fresh"


async def _probe(bench: Bench, step: StepBench | None, report: ProbeReport, is_alone: bool) -> None:
    task = bench.planner.task
    try:
        if task and task.problem:
            raise UntestableError(task.problem)
        if probe := (_STATE_PROBES if isinstance(bench, FinalStateBench) else _PROBES).get(report.probe.name):
            await probe(bench, report)
            if step and report.probe.name in _STEP_PROBES and not report.findings:
                await _STEP_PROBES[report.probe.name](step, report)
        else:
            report.if_untried = "the scorer looks at a final state, and not at outputs"
    except UntestableError as error:
        report.block(None if is_alone else bench.folds[0], str(error))

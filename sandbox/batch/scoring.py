"""Scoring: the policy's scorer, in a fresh sandbox that has the collected outputs and nothing else of the agent's."""

import json
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import anyio.to_thread

from sandbox.evidence.results import FoldResult
from sandbox.paths.files import PART, read_regular
from sandbox.plan.model import RUN, Bind, Entry, Plan
from sandbox.plan.planner import Planner
from sandbox.store.folds import SCORE, FoldRecord
from sandbox.trial.baseline import baseline_of
from sandbox.trial.faults import describe
from sandbox.trial.logs import Log
from sandbox.trial.metrics import OUTCOME, Scored, from_stdout, keep_logs, main_metric_error
from sandbox.trial.scanning import name_files
from sandbox.trial.single_command import hand_to_agent, run_single_command

ANY_OUTPUTS = "/nonexistent"
"""A placeholder for the output folder, where only the scorer's own inputs matter."""
DIGEST = "digest"
"""The file in `score/` with the scorer's digest. It is empty unless the scorer is known to be the run's."""

Sink = Callable[[bytes], None]


async def run_scorer(plan: Plan, sink: Sink, backend: str, folder: Path, submission_sink: Sink) -> Scored:
    """Run a scorer's plan, and first its submission's, whose files go in `folder`. The sinks get their events.

    Whatever either does wrong is in the result. A sandbox that cannot start raises SandboxError.
    """
    if plan.submission:
        step = replace(plan.submission, output_from=plan.output_from)
        await run_submission(step, submission_sink, backend, folder)
        plan = await anyio.to_thread.run_sync(after_submission, plan, folder)
    if plan.table:
        from sandbox.batch.table_scorer import score_table  # its libraries are slow to import

        return await anyio.to_thread.run_sync(score_table, plan, sink)
    return from_stdout(await run_single_command(plan, sink, backend))


def after_submission(plan: Plan, folder: Path) -> Plan:
    """Return a scorer's plan once its submission has run and left that folder. This blocks."""
    hand_to_agent(str(folder))
    entry = Entry(host_path=str(folder), guest_path=RUN, kind="visible", rule="score.run")
    nodes = (*plan.nodes, Bind(RUN, str(folder), True))
    return replace(plan, entries=(*plan.entries, entry), nodes=nodes, submission=None)


async def run_submission(plan: Plan, sink: Sink, backend: str, folder: Path) -> None:
    """Run the submission. Its streams and exit code then replace any files of those names, so it cannot forge them."""
    streams = {name: folder.with_name(f".{folder.name}-{name}") for name in ("stdout", "stderr")}
    with streams["stdout"].open("wb") as stdout, streams["stderr"].open("wb") as stderr:
        ran = await run_single_command(plan, sink, backend, (RUN, folder), (stdout.write, stderr.write))
    await anyio.to_thread.run_sync(_add_ending, folder, streams, ran.exit_code)


def _add_ending(folder: Path, streams: dict[str, Path], exit_code: int) -> None:
    folder.mkdir(exist_ok=True)
    (code := folder.with_name(f".{folder.name}-exit_code")).write_text(f"{exit_code}\n")
    for name, file in (streams | {"exit_code": code}).items():
        shutil.rmtree(folder / name, ignore_errors=True)
        file.replace(folder / name)


async def score_fold(planner: Planner, record: FoldRecord, result: FoldResult, backend: str, digest: str) -> FoldResult:
    """Score a stored fold, keep the scorer's logs, events and `digest` in `score/`, and return the scored result."""
    # The old score keeps its evidence until there is a new one, so Ctrl-C costs nothing.
    folder, part = record.dir / SCORE, record.dir.absolute() / f".{SCORE}{PART}"
    if planner.policy.score is None:
        shutil.rmtree(folder, ignore_errors=True)
        return replace(result, score=None, score_error=None)
    try:
        if planner.policy.score.where == "fresh":
            shutil.rmtree(part, ignore_errors=True)
            part.mkdir()
            scored = await _score_afresh(planner, record, part, backend)
            scored = await anyio.to_thread.run_sync(_accepted, planner, record.fold, scored, digest, part)
            shutil.rmtree(folder, ignore_errors=True)
            part.rename(folder)
        else:  # it was scored while its sandbox's files were there
            scored = Scored(**json.loads(read_regular(folder / OUTCOME)))
            scored = await anyio.to_thread.run_sync(_accepted, planner, record.fold, scored, digest, folder)
    except Exception as error:  # the agent's work is done and sealed: no fault of the scorer's may cost it
        scored = Scored(None, f"the scorer could not be run: {describe(error)}")
        shutil.rmtree(folder, ignore_errors=True)
    finally:
        shutil.rmtree(part, ignore_errors=True)
    return replace(result, score=scored.metrics, score_error=scored.error)


def watch_scorer(planner: Planner, fold: str) -> Plan | None:
    """Return a fold's scorer, with its files on record from now on. This blocks."""
    plan = planner.score_plan(fold, ANY_OUTPUTS)
    if plan:
        scorer_digest(planner, plan)
    return plan


def scorer_digest(planner: Planner, plan: Plan) -> str:
    """Digest a scorer's settings and files, and those of the step before it. This blocks."""
    return "".join(baseline_of(planner).take(one).inputs for one in (plan, plan.submission) if one)


async def _score_afresh(planner: Planner, record: FoldRecord, folder: Path, backend: str) -> Scored:
    plan = await anyio.to_thread.run_sync(watch_scorer, planner, record.fold)
    assert plan  # noqa: S101 - the caller has seen that there is a scorer
    plan = replace(plan, output_from=str(await anyio.Path(record.output).resolve()))
    logs = [Log(folder / name) for name in ("events.jsonl", "run-events.jsonl")[: 2 if plan.submission else 1]]
    try:
        scored = await run_scorer(plan, logs[0].write, backend, folder / "run", logs[-1].write)
    finally:
        for log in logs:
            log.close()
    keep_logs(scored, folder)
    return scored


def _accepted(planner: Planner, fold: str, scored: Scored, digest: str, folder: Path) -> Scored:
    """Accept metrics only if the scorer was the one with that digest throughout."""
    plan, score = watch_scorer(planner.as_written, fold), planner.policy.score  # as before any image was fetched
    assert plan and score  # noqa: S101, PT018 - the caller has seen that there is a scorer
    changed = [path for one in (plan, plan.submission) if one for path in baseline_of(planner).changes(one)]
    is_the_runs = not changed and scorer_digest(planner, plan) == digest
    (folder / DIGEST).write_text(digest if is_the_runs else "")
    if not is_the_runs:
        what = f"the scorer's {name_files(changed, plan.project)}" if changed else "the scorer"
        hint = "score every fold again with `sandbox score`" if score.where == "fresh" else "launch again"
        return replace(scored, metrics=None, error=f"{what} changed during the run\nhint: {hint}")
    if scored.metrics is not None and (error := main_metric_error(scored.metrics, score.metric)):
        return replace(scored, metrics=None, error=error)
    return scored

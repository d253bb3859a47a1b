"""Bringing one fold to its result, from whatever state its folder is in.

Doing so twice does no harm, which is what lets a resumed launch and a cluster's retry share this code.
"""

import os
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import anyio
import anyio.to_thread

from sandbox.batch.scoring import score_fold
from sandbox.batch.stages import StageScans, plan_and_scan, run_stages
from sandbox.errors import SandboxError
from sandbox.evidence.gaps import Gap
from sandbox.evidence.results import FoldResult
from sandbox.plan.study import Design
from sandbox.store.folds import RESULT, FoldRecord
from sandbox.store.locks import BusyError, hold
from sandbox.store.seals import SEAL
from sandbox.trial.auditing import judge_stored
from sandbox.trial.faults import describe
from sandbox.trial.remains import is_unstored, rescue
from sandbox.trial.trial import lay_out, ran_nothing

_LOCK_WAIT_S = 60
_NOT_STORED = Gap("cut_short", "the fold has no stored result")


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """One fold to finish."""

    record: FoldRecord
    scans: StageScans = field(default_factory=dict)
    """Empty for a job that only scores."""
    scorer_digest: str = ""
    replaces: int = 0
    """The number of a failed attempt to run again."""
    rescore: bool = False


def ended_attempt(record: FoldRecord) -> FoldResult | None:
    """Return the latest attempt's result, scored or not, unless it never began, was interrupted or is not stored."""
    if record.half_shelved() or is_unstored(record):
        return None
    if not (result := record.stored_result()) and (result := record.ending()).stages:
        return None  # another stage may have been about to begin
    return None if result.status == "interrupted" else result


async def finish_fold(design: Design, backend: str, job: Job) -> FoldResult:
    """Run the fold if it needs it, score it, and store its result. A fault of ours becomes that result."""
    try:
        with ExitStack() as stack:
            await _lock(stack, job.record)
            ended = await anyio.to_thread.run_sync(ended_attempt, job.record)
            if ended is None or ended.attempt <= job.replaces:
                await anyio.to_thread.run_sync(_clear, design, job)
                result = await run_stages(design, job.record, job.scans, backend)
            elif job.rescore or job.record.stored_result() is None:
                result = await anyio.to_thread.run_sync(judge_stored, job.record)
            else:
                return ended
            if result.status != "error":
                result = await score_fold(design.planner, job.record, result, backend, job.scorer_digest)
            return await _store(job.record, result)
    except Exception as error:  # one fold's fault never stops the others
        return failed_fold(job.record, describe(error))


def failed_fold(record: FoldRecord, error: str) -> FoldResult:
    """Return the result of a fold that we could not bring to its end."""
    return replace(judge_stored(record, [_NOT_STORED]), status="error", error=error)


async def _lock(stack: ExitStack, record: FoldRecord) -> None:
    """Wait for the fold's lock. A worker that its scheduler has given up on may still be closing its attempt."""
    record.dir.mkdir(parents=True, exist_ok=True)
    with anyio.move_on_after(_LOCK_WAIT_S):
        while True:
            try:
                return stack.enter_context(hold(record.dir))
            except BusyError:
                await anyio.sleep(0.2)
    raise SandboxError(f"another process is still running fold {record.fold}", "resume the run when it has ended")


def _clear(design: Design, job: Job) -> None:
    """Store and shelve whatever an earlier attempt has left at the top of the folder."""
    record = job.record
    if record.half_shelved():
        return record.shelve(len(record.attempts()) + 1)
    if not record.started():
        return None
    finished = record.finish_shelving_stage()
    if finished or (ran_nothing(record) and not os.path.lexists(record.dir / SEAL)):
        (record.dir / RESULT).unlink(missing_ok=True)
        plan, scan = plan_and_scan(design.stages[0], record.fold, job.scans)
        lay_out(record, replace(plan, earlier_stages=record.shelved_stages()), scan)  # whoever began may not have
    rescue(record)
    return record.shelve(record.ending().attempt)


async def _store(record: FoldRecord, result: FoldResult) -> FoldResult:
    try:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(record.write_result, result)
    except OSError as error:
        fault = result.error or f"the result could not be stored: {error}"
        return replace(failed_fold(record, fault), score=result.score, score_error=result.score_error)
    return result

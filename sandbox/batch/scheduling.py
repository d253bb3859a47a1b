"""Many folds at once, from synchronous code.

The event loop has a thread of its own. So it starts whether or not the caller has a loop, and Ctrl-C
lands in a thread that is only waiting: the loop is cancelled, and has time to stop and store each fold.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import anyio
import anyio.to_thread
from anyio.from_thread import start_blocking_portal

from sandbox.batch.attempts import Job
from sandbox.batch.observers import Observer, journal
from sandbox.batch.preflight import source_change
from sandbox.batch.scorers import mark_other_scorers
from sandbox.batch.spending import Spending
from sandbox.batch.workers import Workers
from sandbox.errors import SandboxError
from sandbox.evidence.results import FoldResult, TrialKey
from sandbox.store.folds import FoldRecord
from sandbox.store.run_lock import HeldRun
from sandbox.store.runs import Run
from sandbox.trial.auditing import checked_result

_UPLOAD_PAUSE_S = 120


@dataclass(frozen=True, slots=True, kw_only=True)
class Batch:
    """How a launch, or a scoring, ended."""

    run: Run
    results: tuple[FoldResult, ...]
    interrupted: bool = False
    upload_error: SandboxError | None = None
    halt: "Halt | None" = None


@dataclass(frozen=True, slots=True)
class Halt:
    """Why no more folds were started, and what to do before going on."""

    cause: str
    remedy: str


def run_loop(main: Callable[[], Awaitable[None]]) -> None:
    """Run a coroutine to its end. On KeyboardInterrupt, cancel it, wait for its clean-up, and raise."""
    with start_blocking_portal() as portal:
        portal.call(main)


def run_batch(
    held: HeldRun,
    records: Sequence[FoldRecord],
    jobs: Sequence[Job],
    workers: Workers,
    at_once: int | None,
    observer: Observer,
    spending: Spending | None = None,
) -> Batch:
    """Do the jobs and publish the run. There is a result for each record, whether or not it had a job."""
    interrupted, upload_error = False, None
    with journal(held.run, observer) as logged:
        queue = _Queue(held, jobs, workers, logged, spending)
        try:
            logged.begin(held.run, len(jobs), len(records) - len(jobs))
            run_loop(partial(queue.drain, workers.make_room(min(at_once or workers.default_jobs, len(jobs)))))
        except KeyboardInterrupt:
            interrupted = True
            logged.note("Interrupted.")
    try:
        held.publish()
    except SandboxError as error:
        upload_error = error
    except KeyboardInterrupt:
        interrupted = True
    results = (queue.results.get(record.key) or _as_left(record) for record in records)
    return Batch(
        run=held.run,
        results=tuple(mark_other_scorers(held.run, records, results)),
        interrupted=interrupted,
        upload_error=upload_error,
        halt=queue.halt,
    )


class _Queue:
    """Jobs, and the tasks that take them in turn. A job that waits costs no task and no plan."""

    def __init__(
        self, held: HeldRun, jobs: Sequence[Job], workers: Workers, observer: Observer, spending: Spending | None
    ) -> None:
        self._spending = spending
        self.results: dict[TrialKey, FoldResult] = {}
        self.halt: Halt | None = None
        self._held = held
        self._waiting = iter(jobs)
        self._workers = workers
        self._observer = observer
        self._upload_after = 0.0

    async def drain(self, at_once: int) -> None:
        async with anyio.create_task_group() as tasks:
            for _ in range(at_once):
                tasks.start_soon(self._work)

    async def _work(self) -> None:
        for job in self._waiting:
            if not (job.rescore or await self._may_start(job)):
                continue
            self._observer.started(job.record)
            result = self.results[job.record.key] = await self._workers.finish(job)
            self._observer.finished(result)
            if result.halts_launch:
                self._stop(str(result.error), "fix the key, the balance or the price, add --retry-failed")
            elif result.gaps and not job.rescore and (change := source_change(job.record)):
                self._stop(change, "launch anew, or put it back as it was")
            if self._spending:
                self._spending.settle(result)
            if self._held.remote and anyio.current_time() >= self._upload_after:
                await self._upload(job.record)

    async def _may_start(self, job: Job) -> bool:
        if (spending := self._spending) and not self.halt and not await spending.admit(job.record.key):
            self._stop(f"${spending.spent:.2f} is spent, and another fold could pass --max-cost", "raise --max-cost")
        if spending and self.halt:
            spending.forget(job.record.key)
        return self.halt is None

    def _stop(self, cause: str, remedy: str) -> None:
        if self.halt is None:
            self.halt = Halt(cause, remedy)
            self._observer.note(f"No more folds will start: {cause}.")

    async def _upload(self, record: FoldRecord) -> None:
        try:
            await anyio.to_thread.run_sync(self._held.publish_fold, record)
        except SandboxError as error:
            # A store that is down takes many seconds to say so, for which folds should not wait each time.
            self._upload_after = anyio.current_time() + _UPLOAD_PAUSE_S
            self._observer.note(f"An upload failed, and will be tried again at the end: {error.message}")


def _as_left(record: FoldRecord) -> FoldResult:
    if record.stored_result() is None and record.seal():
        return replace(checked_result(record), status="interrupted", score_error="interrupted before it was scored")
    return checked_result(record)

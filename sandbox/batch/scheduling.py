"""Many folds at once, from synchronous code.

The event loop has a thread of its own. So it starts whether or not the caller has a loop, and Ctrl-C
lands in a thread that is only waiting: the loop is cancelled, and has time to stop and store each fold.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import anyio
import anyio.to_thread
from anyio.from_thread import start_blocking_portal

from sandbox.batch.attempts import Job
from sandbox.batch.observers import Observer, journal
from sandbox.batch.workers import Workers
from sandbox.errors import SandboxError
from sandbox.evidence.results import FoldResult
from sandbox.store.folds import FoldRecord
from sandbox.store.holding import HeldRun
from sandbox.store.runs import Run


@dataclass(frozen=True, slots=True, kw_only=True)
class Batch:
    """How a launch, or a scoring, ended."""

    run: Run
    results: tuple[FoldResult, ...]
    interrupted: bool = False
    upload_error: SandboxError | None = None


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
) -> Batch:
    """Do the jobs and publish the run. There is a result for each record, whether or not it had a job."""
    results: dict[Path, FoldResult] = {}
    waiting = iter(jobs)

    async def work(observer: Observer) -> None:
        for job in waiting:
            observer.started(job.record)
            results[job.record.dir] = await workers.finish(job)
            observer.finished(results[job.record.dir])
            if held.remote:
                with _noting_failure(observer):
                    await anyio.to_thread.run_sync(held.publish_fold, job.record)

    async def work_all(observer: Observer) -> None:
        async with anyio.create_task_group() as tasks:
            for _ in range(min(at_once or workers.default_jobs, len(jobs))):
                tasks.start_soon(work, observer)

    interrupted, upload_error = False, None
    with journal(held.run, observer) as logged:
        try:
            logged.begin(held.run, len(jobs), len(records) - len(jobs))
            run_loop(lambda: work_all(logged))
        except KeyboardInterrupt:
            interrupted = True
            logged.note("Interrupted.")
    try:
        held.publish()
    except SandboxError as error:
        upload_error = error
    ordered = tuple(results.get(record.dir) or record.result() for record in records)
    return Batch(run=held.run, results=ordered, interrupted=interrupted, upload_error=upload_error)


@contextmanager
def _noting_failure(observer: Observer) -> Iterator[None]:
    try:
        yield
    except SandboxError as error:
        observer.note(f"An upload failed, and will be tried again at the end: {error.message}")

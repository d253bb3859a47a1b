"""`sandbox.launch`: the command of that name, from Python."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sandbox.batch import launching
from sandbox.batch.observers import Observer
from sandbox.batch.workers import LocalWorkers, Workers
from sandbox.errors import UsageError, install_hint
from sandbox.evidence.results import FoldResult
from sandbox.policy.ids import record_id
from sandbox.policy.models import Policy
from sandbox.report.summary import means_as_json


@dataclass(frozen=True, slots=True, kw_only=True)
class LaunchResult:
    """A finished launch, with the fields that `sandbox launch --json` prints."""

    run: Path
    """The run's folder on this machine."""
    url: str | None
    """Where it is published, if `out` was a URL."""
    folds: tuple[FoldResult, ...]

    @property
    def means(self) -> list[dict[str, Any]]:
        """Each metric's mean under each condition, with the folds and repeats that it covers and leaves out."""
        return means_as_json(self.folds)


def launch(
    policy: Policy | str | os.PathLike[str] | None = None,
    *,
    folds: int | Iterable[str | int] | None = None,
    skip: Iterable[str | int] = (),
    conditions: str | Iterable[str] = (),
    models: str | Iterable[str] = (),
    repeat: int | None = None,
    jobs: int | None = None,
    out: str | os.PathLike[str] | None = None,
    backend: str = "auto",
    resume: str | os.PathLike[str] | None = None,
    retry_failed: bool = False,
    allow_leaks: bool = False,
    cluster: str | None = None,
    max_cost: float | None = None,
) -> LaunchResult:
    """Scan, run, score and audit folds, and return when all have ended. It prints nothing.

    A fold that fails is a result, not an exception. Once a visible file has changed, a key is refused or
    `max_cost` is near, the folds that have not started are left `interrupted`. On Ctrl-C the folds are
    stopped and stored, and then KeyboardInterrupt is raised.

    Args:
        policy: A policy or its file. By default `./sandbox.yaml`, or when resuming, the run's own.
        folds: How many folds to run from the first, or their IDs. By default all.
        skip: IDs to leave out.
        conditions: Which of the policy's conditions to run. By default all.
        models: A model in place of the policy's. Several make a condition each.
        repeat: How often to run each fold.
        jobs: How many to run at once.
        out: The run's folder, or an fsspec URL. By default a new folder in the user's state folder.
        backend: `auto`, `native`, `nsjail` or `docker`.
        resume: A run to continue: its folder, URL or ID, or `"latest"`.
        retry_failed: When resuming, also run again the folds whose status is not `ok`.
        allow_leaks: Run although the scan finds a leak.
        cluster: The address of a Dask scheduler to run the folds on.
        max_cost: Start no fold whose `limits.cost` could take the run past so many US dollars.

    Raises:
        SandboxError: No fold was started, or the finished run could not be uploaded.
    """
    fold_ids = () if folds is None or isinstance(folds, int) else _ids(folds)
    if not (fold_ids or folds is None or isinstance(folds, int)):
        raise UsageError("no folds: `folds` is empty", "leave it out to run them all")
    options = launching.Options(
        policy=policy,
        fold_ids=fold_ids,
        skip=_ids(skip),
        conditions=_ids(conditions),
        models=_ids(models),
        first=folds if isinstance(folds, int) else None,
        repeat=repeat,
        jobs=jobs,
        out=out,
        backend=backend,
        resume=resume,
        retry_failed=retry_failed,
        allow_leaks=allow_leaks,
        max_cost=max_cost,
    )
    with open_workers(cluster, Observer()) as workers:
        batch = launching.launch(options, workers, Observer())
    if batch.interrupted:
        raise KeyboardInterrupt
    if batch.upload_error:
        raise batch.upload_error
    return LaunchResult(run=batch.run.dir, url=batch.run.info.url, folds=batch.results)


def open_workers(cluster: str | None, observer: Observer) -> AbstractContextManager[Workers]:
    """Return this process as the place to run folds, or the cluster at an address."""
    if cluster is None:
        return nullcontext(LocalWorkers(observer.note))
    try:
        from sandbox.integrations.dask import Cluster
    except ModuleNotFoundError as error:
        raise UsageError(f"a cluster needs Dask: {error}", install_hint("dask")) from error
    return Cluster(cluster, observer)


def _ids(values: Iterable[str | int]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(record_id(value) for value in values)

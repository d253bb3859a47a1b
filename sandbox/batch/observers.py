"""Reports a batch's progress to an observer, and to the tool's own log in the run folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from sandbox.evidence.results import FoldResult
from sandbox.store.folds import FoldRecord
from sandbox.store.runs import LOG, Run
from sandbox.trial.logs import Log


class Observer:
    """Receives a batch's progress, from any thread. This base class ignores it."""

    def note(self, text: str) -> None:
        """Something that the user should know."""

    def begin(self, run: Run, waiting: int, kept: int) -> None:
        """The checks have passed: `waiting` folds are to be done, and `kept` are done already."""

    def started(self, record: FoldRecord) -> None:
        """A fold has been handed to a worker."""

    def finished(self, result: FoldResult) -> None:
        """A fold has its result."""


class _Journal(Observer):
    def __init__(self, log: Log, observer: Observer) -> None:
        self._log, self._observer = log, observer

    def _write(self, event: str, **fields: object) -> None:
        now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
        with suppress(OSError):  # a full disk shows in the folds' results
            self._log.write(json.dumps(fields | {"event": event, "timestamp": now}).encode() + b"\n")

    def note(self, text: str) -> None:
        self._write("note", text=text)
        self._observer.note(text)

    def begin(self, run: Run, waiting: int, kept: int) -> None:
        self._write("batch began", run=run.info.id, waiting=waiting, kept=kept)
        self._observer.begin(run, waiting, kept)

    def started(self, record: FoldRecord) -> None:
        self._write("fold started", fold=record.fold, condition=record.key.condition, repeat=record.key.repeat)
        self._observer.started(record)

    def finished(self, result: FoldResult) -> None:
        fields = ("fold", "condition", "repeat", "attempt", "status", "verdict", "backend", "error", "score_error")
        self._write("fold finished", **{name: getattr(result, name) for name in fields})
        self._observer.finished(result)


@contextmanager
def journal(run: Run, observer: Observer) -> Iterator[Observer]:
    """Return an observer that appends to the run's log, and then tells `observer`."""
    log = Log(run.dir / LOG)
    try:
        yield _Journal(log, observer)
    finally:
        log.close()

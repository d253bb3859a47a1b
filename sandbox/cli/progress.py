"""A batch as it runs: its progress on stderr, and the signals that end it."""

import os
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, NoReturn

from sandbox.batch.observers import Observer
from sandbox.batch.scheduling import Batch
from sandbox.cli.results import finish
from sandbox.errors import SandboxError
from sandbox.evidence.results import FoldResult, TrialKey
from sandbox.report import wording
from sandbox.report.summary import metrics
from sandbox.store.folds import FoldRecord
from sandbox.store.runs import Run

if TYPE_CHECKING:
    from rich.console import RenderableType

_SAME_INTERRUPT_S = 1.0


class Lines(Observer):
    """A plain line for each thing that happens, for logs and pipes."""

    def __init__(self) -> None:
        self.done = self.total = 0
        self._metric: str | None = None

    def note(self, text: str) -> None:
        with suppress(OSError):  # the terminal may be gone, and the folds are worth more than their progress
            sys.stderr.write(wording.printable(text) + "\n")

    def begin(self, run: Run, waiting: int, kept: int) -> None:
        self.total, self._metric = waiting, run.info.metric
        already = f" ({kept:,} kept as they are)" if kept else ""
        noun = "trial" if run.info.conditions or run.info.repeat > 1 else "fold"
        self.note(f"Run {run.info.id}: {wording.plural(waiting, noun)} to do{already}, in {run.info.url or run.dir}")

    def finished(self, result: FoldResult) -> None:
        self.done += 1
        values = metrics(result)
        names = wording.metric_names([result], self._metric)[:1]
        score = [f"{name} {wording.number(values[name])}" for name in names]
        facts = ", ".join([wording.status(result), result.verdict, *score, wording.duration(result.usage.wall_s)])
        self.note(f"[{self.done}/{self.total}] fold {wording.fold_name(result)}: {facts}")


class Bar(Lines):
    """A bar and the folds that are running, redrawn in place. Only a fold that needs a look leaves a line."""

    def __init__(self, stack: ExitStack) -> None:
        from rich.console import Console
        from rich.live import Live

        super().__init__()
        self._running: dict[TrialKey, None] = {}
        self._began_at = time.monotonic()
        live = Live(console=Console(stderr=True), get_renderable=self._render, transient=True, redirect_stdout=False)
        self._console = stack.enter_context(live).console

    def note(self, text: str) -> None:
        with suppress(OSError):
            self._console.print(wording.printable(text), markup=False, highlight=False, emoji=False, soft_wrap=True)

    def started(self, record: FoldRecord) -> None:
        self._running[record.key] = None

    def finished(self, result: FoldResult) -> None:
        self._running.pop(result.key, None)
        if (result.status, result.verdict) == ("ok", "clean"):
            self.done += 1
        else:
            super().finished(result)

    def _render(self) -> "RenderableType":
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        elapsed = wording.duration(time.monotonic() - self._began_at)
        if not self.total:
            return Text(f"Checking, {elapsed}", "dim")
        running = " ".join(key.fold for key in list(self._running)[:64])
        row = Table.grid(padding=(0, 1))
        row.add_column(min_width=24)
        row.add_row(
            ProgressBar(total=self.total, completed=self.done, width=24),
            Text(
                f"{self.done}/{self.total} {elapsed}  running: {wording.printable(running)}",
                no_wrap=True,
                overflow="ellipsis",
            ),
        )
        return row


@contextmanager
def watching() -> Iterator[Observer]:
    """Show progress, and let SIGTERM and SIGHUP end the batch as Ctrl-C does. A later signal ends it at once."""
    first_at: float | None = None

    def interrupt(number: int, frame: object) -> None:
        nonlocal first_at
        if first_at is None:
            first_at = time.monotonic()
            raise KeyboardInterrupt
        # Wrappers such as timeout and uv pass on a signal that the process group has had already.
        if time.monotonic() - first_at > _SAME_INTERRUPT_S:
            raise SystemExit(3)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)
    try:
        with ExitStack() as stack:
            redraws = sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
            yield Bar(stack) if redraws else Lines()
    except KeyboardInterrupt:
        raise SandboxError("interrupted before any fold started") from None


def finish_batch(batch: Batch, again: str, as_json: bool) -> NoReturn:
    """Print how a batch ended, and exit. `again` is the command that goes on with an interrupted one."""
    run, fault = batch.run, batch.upload_error
    command = f"`{again} {shlex.quote(run.info.url or str(run.dir))}`"
    if batch.halt and not fault:
        fault = SandboxError(batch.halt.cause, f"{batch.halt.remedy} and go on with {command}")
    if batch.interrupted and not fault:
        fault = SandboxError("interrupted", f"go on with {command}")
    finish(batch.results, run=str(run.dir), url=run.info.url, metric=run.info.metric, as_json=as_json, fault=fault)

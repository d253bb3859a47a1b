"""Runs one command in a sandbox as if it were our own process: its streams, its signals and its terminal."""

import contextlib
import os
import signal
from collections.abc import AsyncIterator, Callable, Sequence

import anyio

from sandbox.cli.pipes import InputPipe, OutputPipe, send
from sandbox.cli.terminal import Terminal
from sandbox.errors import SandboxError
from sandbox.runtime.live import Process
from sandbox.runtime.streams import agent_pipe
from sandbox.runtime.supervisor import sole_exception
from sandbox.trial.logs import Head
from sandbox.trial.trial import Trial

_ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_FORWARDED = (*_ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)
_BACKGROUND_OUTPUT_S = 0.2
"""How long the output stays open for the command's background processes."""
_PATIENCE_S = 1.0
"""How long a command that was cut short waits for the reader of its output."""


class Relay:
    """One command, from the start of its sandbox to the last byte of its output."""

    def __init__(self, trial: Trial, argv: Sequence[str], *, merge: bool) -> None:
        self._trial, self._argv = trial, argv
        self._merge = merge
        """Whether outputs that go to one file share a pipe, and so a log."""
        self._process: Process | None = None
        self._terminal: Terminal | None = None
        self._outputs: list[OutputPipe] = []
        self._signal: int | None = None
        """The last one that asked us to end."""

    async def run(self, backend: str) -> int:
        """Return the command's exit code, once the run is stored."""
        self._waiting = anyio.CancelScope()
        """What a signal cancels while there is no command to pass it to."""
        wanted = (*_FORWARDED, signal.SIGTSTP, signal.SIGCONT, signal.SIGWINCH)
        heeded = [number for number in wanted if signal.getsignal(number) != signal.SIG_IGN]
        try:
            with anyio.open_signal_receiver(*heeded) as signals:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._heed, signals)
                    with self._waiting:
                        async with self._trial.open(backend):
                            await self._attend()
                    tasks.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise sole_exception(group) from None
        if fault := next((output.fault for output in self._outputs if output.fault), None):
            raise SandboxError(f"the command's output could not be written: {fault.strerror}")
        return 128 + (self._signal or 0) if self._trial.exit_code is None else self._trial.exit_code

    async def _attend(self) -> None:
        live = self._trial.live
        for guest_port, host_port in live.published.items():
            with contextlib.suppress(OSError):
                os.write(2, f"sandbox: port {guest_port} is at 127.0.0.1:{host_port}\n".encode())
        with contextlib.ExitStack() as lasting:
            if any(map(os.isatty, range(3))):
                self._terminal = Terminal(*await live.open_terminal())
                lasting.callback(os.close, self._terminal.master)
                lasting.callback(self._terminal.close)
                self._terminal.take()
            piped = None if os.isatty(0) else lasting.enter_context(contextlib.closing(InputPipe()))
            process = self._process = await self._spawn(piped)
            try:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(piped.run if piped else self._type)
                    self._trial.exit_code = await process.wait()
                    tasks.cancel_scope.cancel()
            finally:
                self._process = None
            await self._drain(_BACKGROUND_OUTPUT_S)
            await live.stop()
            await self._drain(_PATIENCE_S if live.limit or self._signal else None)

    async def _spawn(self, piped: InputPipe | None) -> Process:
        terminal, trial, env = self._terminal, self._trial, {}
        with contextlib.ExitStack() as theirs:

            def open_output(target: int, log: Callable[[bytes], None]) -> int:
                if os.isatty(target):
                    return slave
                source, end = agent_pipe()
                theirs.callback(os.close, end)
                self._copy(source, target, log)
                return end

            slave = -1
            if terminal:
                theirs.callback(os.close, slave := terminal.slave)
                log = trial.stdout if os.isatty(1) else trial.stderr
                self._copy(os.dup(terminal.master), terminal.screen, log)
                wanted = {name for name in ("TERM", "COLORTERM") if name not in trial.live.plan.env}
                env = {name: os.environ[name] for name in wanted if name in os.environ}
            stdout = open_output(1, trial.stdout)
            # After `2>&1`, one pipe for both keeps their order.
            merged = self._merge and os.path.sameopenfile(1, 2)  # noqa: ASYNC240 - it touches no disk
            stderr = stdout if merged else open_output(2, trial.stderr)
            stdio = piped.theirs if piped else slave, stdout, stderr
            return await trial.live.spawn(self._argv, stdio, env=env, terminal=piped is None)

    def _copy(self, source: int, target: int, log: Callable[[bytes], None]) -> None:
        self._outputs.append(OutputPipe(source, target, Head(log), self._trial.live.redactor))
        self._outputs[-1].start()

    async def _drain(self, patience_s: float | None) -> None:
        with anyio.move_on_after(patience_s):
            for output in self._outputs:
                await anyio.wait_readable(output.ended)

    async def _type(self) -> None:
        terminal = self._terminal
        while terminal and (typed := await terminal.read()) is not None:
            if terminal.asks_to_suspend(typed):
                await self._suspend(whole_job=True)
                continue
            with contextlib.suppress(OSError):  # nothing has the inner terminal open
                await send(terminal.master, typed)
        if self._process:
            await self._process.signal(signal.SIGHUP)

    async def _heed(self, signals: AsyncIterator[signal.Signals]) -> None:
        async for number in signals:
            self._signal = number if number in _ENDING else self._signal
            if number == signal.SIGTSTP:
                await self._suspend(whole_job=False)
            elif number == signal.SIGCONT and self._terminal and self._process:
                self._terminal.take()
            elif number == signal.SIGWINCH and self._terminal and self._process:
                self._terminal.resize()
            elif number in _FORWARDED and self._process:
                await self._process.signal(number)
            elif number in _ENDING:
                self._waiting.cancel()

    async def _suspend(self, *, whole_job: bool) -> None:
        """Stop the command and ourselves, until the user's shell lets us go on."""
        process = self._process
        if process:
            await process.signal(signal.SIGSTOP)
        if self._terminal:
            self._terminal.restore()
        handler = signal.getsignal(signal.SIGTSTP)
        if handler != signal.SIG_IGN:
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            os.kill(0 if whole_job else os.getpid(), signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, handler)
        if process:
            if self._terminal:
                self._terminal.take()
            await process.signal(signal.SIGCONT)

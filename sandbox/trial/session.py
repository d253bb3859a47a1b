"""A sandbox that is open to commands from Python, with and without `await`."""

import asyncio
import errno
import importlib
import math
import os
import posixpath
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import anyio
import anyio.to_thread
from anyio.from_thread import BlockingPortal

from sandbox.errors import SandboxError, UsageError
from sandbox.evidence.events import Event, decode_event
from sandbox.evidence.results import FoldResult
from sandbox.plan.command import StrPath
from sandbox.runtime.live import Completed, LiveSandbox
from sandbox.trial.logs import Head
from sandbox.trial.request import check_variables
from sandbox.trial.trial import Trial

T = TypeVar("T")
Command = str | Sequence[StrPath]

MAX_READ_BYTES = 256 << 20
_SHELL = "/bin/sh"
_TRY_TO_READ = ': < "$1"'
_TRY_TO_WRITE = '[ -d "${1%/*}/" ] || PATH=/usr/bin:/bin mkdir -p "${1%/*}" || exit; : >> "$1"'
_TRY_TIMEOUT_S = 30
_DETACHED: set[asyncio.Task[None]] = set()
"""Keeps detached tasks alive, since the event loop holds only weak references to them."""


class AsyncSession:
    """What `async with Sandbox(...)` gives. Any number of tasks may use it at once."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._record = trial, trial.record
        self._logs = Head(trial.stdout), Head(trial.stderr)
        self._started, self._stopping, self._stopped = anyio.Event(), anyio.Event(), anyio.Event()
        self._serving = anyio.CancelScope()
        self._error: Exception | None = None

    async def _serve(self, backend: str) -> None:
        """Hold the sandbox open until `stop`, in a task of its own, so that any other may close it."""
        try:
            with self._serving:
                async with self._trial.open(backend):
                    self._started.set()
                    await self._stopping.wait()
        except Exception as error:  # for whoever opens or closes the session
            self._error = error
        finally:
            for event in (self._started, self._stopping, self._stopped):
                event.set()

    @property
    def run_dir(self) -> Path:
        """The run's folder, for `sandbox log`, `diff`, `apply` and `audit`."""
        return self._record.run_dir

    @property
    def ports(self) -> dict[int, int]:
        """The port of the host's 127.0.0.1 for each one that the sandbox publishes."""
        return dict(self._trial.live.published)

    @property
    def result(self) -> FoldResult:
        """The status, the verdict and the findings, once the sandbox has stopped."""
        if not self._stopped.is_set():
            raise UsageError("there is no verdict while the sandbox runs", "leave the `with` block, or call stop()")
        return self._trial.result

    async def run(
        self,
        command: Command,
        *,
        input: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        cwd: StrPath = ".",
        user: str | None = None,
        timeout: float | None = None,  # noqa: ASYNC109 - unlike a cancellation, it gives back the output so far
    ) -> Completed:
        """Run a command to its end. A failure or a timeout is a result, not an exception.

        Args:
            command: A program and its arguments, or one line for `/bin/sh`.
            input: Its standard input.
            env: Variables to add to the sandbox's.
            cwd: Its working folder, absolute or relative to the sandbox's.
            user: Who runs it, if the sandbox has users of its own: a name or a number, perhaps with `:GROUP`.
            timeout: Seconds after which it and its descendants get SIGTERM, and soon SIGKILL. The sandbox lives on.
        """
        if timeout is not None and not 0 < timeout <= math.inf:
            raise UsageError(f"a timeout of {timeout} leaves no time", "give the seconds, or None for no limit")
        check_variables(env or {})
        done = await self._live().run(
            [_SHELL, "-c", command] if isinstance(command, str) else [os.fsdecode(part) for part in command],
            input=os.fsencode(input),
            env=env,
            cwd=os.fspath(cwd),
            user=user,
            timeout_s=timeout,
        )
        for log, data in zip(self._logs, (done.stdout, done.stderr), strict=True):
            log(data)
        return done

    async def read_file(self, path: StrPath, *, max_bytes: int = MAX_READ_BYTES) -> bytes:
        """Return a file's content as the agent could read it, or raise OSError: EFBIG past `max_bytes`."""
        fd = await self._open(os.fspath(path), os.O_RDONLY, _TRY_TO_READ)
        with open(fd, "rb") as file:  # noqa: ASYNC230 - it is already open
            fits = os.fstat(fd).st_size <= max_bytes
            data = await anyio.to_thread.run_sync(file.read, max_bytes + 1) if fits else None
        if data is None or len(data) > max_bytes:
            raise OSError(errno.EFBIG, f"Larger than {max_bytes} bytes", os.fspath(path))
        return data

    async def write_file(self, path: StrPath, content: str | bytes) -> None:
        """Write a file as the agent could, with any folders above it, or raise OSError."""
        data = os.fsencode(content)
        fd = await self._open(os.fspath(path), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, _TRY_TO_WRITE)
        with open(fd, "wb") as file:  # noqa: ASYNC230 - it is already open
            await anyio.to_thread.run_sync(file.write, data)

    async def _open(self, path: str, flags: int, script: str) -> int:
        """Open a file. A shell tries it first, since only what a command does is on record."""
        live, guest_path = self._live(), posixpath.join(self._trial.plan.identity.working_folder, path)
        tried = await live.run([_SHELL, "-c", script, "sh", guest_path], timeout_s=_TRY_TIMEOUT_S)
        try:
            fd = await self._live().open(guest_path, flags)
        except IsADirectoryError:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), guest_path) from None
        except FileNotFoundError:
            if flags & os.O_CREAT:
                raise PermissionError(errno.EACCES, "Its folder cannot be made", guest_path) from None
            raise
        if tried.exit_code:
            os.close(fd)
            cause = tried.stderr.decode(errors="replace").strip()
            raise OSError(errno.EIO, f"The access could not be put on record ({cause})", guest_path)
        return fd

    def events(self) -> Iterator[Event]:
        """Yield what has been recorded so far, in order."""
        if self._stopped.is_set():
            yield from self._record.events()
            return
        with (self._record.dir / "events.jsonl").open("rb") as log:
            yield from (decode_event(line) for line in log if line.endswith(b"\n"))

    async def stop(self) -> FoldResult:
        """Kill all that runs, store the run and return its result. Leaving the `with` block does the same."""
        self._stopping.set()
        await self._stopped.wait()
        return self.result

    def _live(self) -> LiveSandbox:
        live = self._trial.live
        if live.limit:
            raise SandboxError(f"the sandbox was stopped by the limit on {live.limit}", "raise it under `limits`")
        if self._stopping.is_set():
            raise UsageError("the sandbox has stopped", "use it inside its `with` block")
        return live


async def open_session(trial: Trial, backend: str) -> AsyncSession:
    """Start a trial's sandbox. It lives until `close_session`, which any task may call."""
    session = AsyncSession(trial)
    _start_detached(partial(session._serve, backend))
    try:
        await session._started.wait()
    except BaseException:
        await close_session(session, interrupted=True)
        raise
    if session._error:
        raise session._error
    return session


async def close_session(session: AsyncSession, *, interrupted: bool) -> FoldResult:
    """Store a session's run, and raise any fault of ours that came of it."""
    if interrupted and not session._stopping.is_set():
        session._serving.cancel()
    else:
        session._stopping.set()
    with anyio.CancelScope(shield=True):
        await session._stopped.wait()
    if session._error:
        raise session._error
    return session.result


def _start_detached(function: Callable[[], Coroutine[None, None, None]]) -> None:
    """Start a task outside any task group, since only the task that entered a group can leave it."""
    if anyio.get_cancelled_exc_class() is asyncio.CancelledError:
        _DETACHED.add(task := asyncio.create_task(function()))
        task.add_done_callback(_DETACHED.discard)
    else:
        importlib.import_module("trio").lowlevel.spawn_system_task(function)


class Session:
    """What `with Sandbox(...)` gives: `AsyncSession` without `await`. Any number of threads may use it at once."""

    def __init__(self, session: AsyncSession, portal: BlockingPortal) -> None:
        self._session, self._portal = session, portal

    @property
    def run_dir(self) -> Path:
        """The run's folder, for `sandbox log`, `diff`, `apply` and `audit`."""
        return self._session.run_dir

    @property
    def ports(self) -> dict[int, int]:
        """The port of the host's 127.0.0.1 for each one that the sandbox publishes."""
        return self._session.ports

    @property
    def result(self) -> FoldResult:
        """The status, the verdict and the findings, once the sandbox has stopped."""
        return self._session.result

    def run(
        self,
        command: Command,
        *,
        input: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        cwd: StrPath = ".",
        user: str | None = None,
        timeout: float | None = None,
    ) -> Completed:
        """Run a command to its end, as `AsyncSession.run` does."""
        return self._call(
            partial(self._session.run, command, input=input, env=env, cwd=cwd, user=user, timeout=timeout)
        )

    def read_file(self, path: StrPath, *, max_bytes: int = MAX_READ_BYTES) -> bytes:
        """Return a file's content as the agent could read it, or raise OSError: EFBIG past `max_bytes`."""
        return self._call(partial(self._session.read_file, path, max_bytes=max_bytes))

    def write_file(self, path: StrPath, content: str | bytes) -> None:
        """Write a file as the agent could, with any folders above it, or raise OSError."""
        self._call(partial(self._session.write_file, path, content))

    def events(self) -> Iterator[Event]:
        """Yield what has been recorded so far, in order."""
        return self._session.events()

    def stop(self) -> FoldResult:
        """Kill all that runs, store the run and return its result. Leaving the `with` block does the same."""
        return self.result if self._session._stopped.is_set() else self._call(self._session.stop)

    def _call(self, function: Callable[[], Awaitable[T]]) -> T:
        if self._session._stopped.is_set():  # the event loop may have stopped too
            self._session._live()
        future = self._portal.start_task_soon(function)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, this kills the command

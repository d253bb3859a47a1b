"""One live sandbox: run commands in it, reach its files, and stop it."""

import contextlib
import errno
import fcntl
import os
import signal
import stat
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from sandbox.errors import SandboxError, UnavailableError, UsageError
from sandbox.plan.model import AGENT, Plan
from sandbox.runtime.accounts import ACCOUNT_FILES, MAX_ACCOUNT_BYTES, Account, find_account
from sandbox.runtime.backends.choice import backends_to_try, none_works
from sandbox.runtime.ids import RANGE_SIZE
from sandbox.runtime.protocol import Awaited, Message, RunnerGoneError, pack, timeout
from sandbox.runtime.root import Root
from sandbox.runtime.streams import Drain, Writer, agent_pipe, feed
from sandbox.runtime.supervisor import Supervisor, sole_exception

_KILLED = 128 + signal.SIGKILL
_LINGER_S = 0.2
"""How long a command's output stays open for its background processes."""
_TIOCSPTLCK, _TIOCGPTPEER = 0x40045431, 0x5441


@dataclass(frozen=True, slots=True, kw_only=True)
class Completed:
    """A command that has ended."""

    exit_code: int
    """As a shell gives it: 128 plus the signal if one killed it, and 127 if it was not found."""
    stdout: bytes = b""
    stderr: bytes = b""
    timed_out: bool = False
    truncated: bool = False
    """Its output reached the limit on logs, which stops the sandbox."""


class Process:
    """A command that has started."""

    def __init__(self, supervisor: Supervisor, command_id: int, exited: Awaited) -> None:
        self._supervisor, self._id, self._exited = supervisor, command_id, exited

    @property
    def timed_out(self) -> bool:
        """Whether its own timeout ended it."""
        return any(self._exited.data)

    async def wait(self) -> int:
        """Return its exit code, or raise SandboxError if a fault of ours stopped the sandbox first."""
        supervisor, code = self._supervisor, None
        with contextlib.suppress(RunnerGoneError):
            code = await self._exited.wait()
        if code is None or supervisor.fault:
            await supervisor.stopped.wait()
            if fault := supervisor.outcome.error:
                raise SandboxError(fault)
            return _KILLED
        while supervisor.copy_log():
            await anyio.lowlevel.checkpoint()
        return code if code >= 0 else 128 - code

    async def signal(self, number: int) -> None:
        """Signal its process group."""
        with contextlib.suppress(RunnerGoneError):
            await self._supervisor.channel.request(Message.SIGNAL, pack(self._id, number))

    async def kill(self) -> None:
        """Kill it and all its descendants, even those that left its session."""
        await self.signal(signal.SIGKILL)


class LiveSandbox(Supervisor):
    """A sandbox whose absences have been confirmed. It serves many commands, also at once."""

    tasks: TaskGroup
    """Where its commands' streams are served."""

    async def spawn(
        self,
        argv: Sequence[str],
        stdio: Sequence[int],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str = ".",
        user: str | None = None,
        turn: int = 0,
        terminal: bool = False,
        timeout_s: float | None = None,
        is_harness: bool = False,
    ) -> Process:
        """Start a command on three descriptors. With `terminal`, the first becomes its controlling terminal.

        `cwd` starts at the plan's working folder. `user` is as in the plan, and by default is the plan's.
        A command of the harness's gets none of the sandbox's variables, and its events are marked as not the agent's.
        """
        if not argv or isinstance(argv, str):
            raise UsageError("a command is a list of a program and its arguments", 'for a shell: ["sh", "-c", "..."]')
        account = await self.account(user)
        own = {} if account.uid == self.root.agent.uid else {"HOME": account.home, "USER": account.name}
        base = self._account_env() if is_harness else self.env
        variables = [f"{name}={value}" for name, value in {**base, **own, **(env or {})}.items()]
        try:
            how = pack(turn, terminal, is_harness, timeout(timeout_s), account.packed())
            payload = how + pack(self._guest_path(cwd), argv, variables)
            with anyio.CancelScope(shield=True):  # or it could run with nobody knowing of it
                command_id, exited = await self.channel.spawn(payload, stdio)
        except ValueError as error:
            raise UsageError(f"cannot run {argv[0]!r}: {error}") from error
        except OSError as error:
            if error.errno in (errno.EPERM, errno.ENOSYS):
                raise UnavailableError(
                    f"the recorder cannot trace commands here: {error.strerror}",
                    "allow ptrace: kernel.yama.ptrace_scope must be 0 or 1, and no debugger may be following sandbox",
                ) from error
            raise SandboxError(f"could not start {argv[0]}: {error.strerror}") from error
        return Process(self, command_id, exited)

    async def run(
        self,
        argv: Sequence[str],
        *,
        input: bytes = b"",
        env: Mapping[str, str] | None = None,
        cwd: str = ".",
        user: str | None = None,
        turn: int = 0,
        timeout_s: float | None = None,
        stdout: Writer | None = None,
        stderr: Writer | None = None,
        is_harness: bool = False,
    ) -> Completed:
        """Run a command to its end. Output that is given a writer goes there, and is not kept."""
        kept = bytearray(), bytearray()
        out, err = agent_pipe(), agent_pipe()
        drains = self._drain(out[0], stdout or kept[0].extend), self._drain(err[0], stderr or kept[1].extend)
        stdio = self._stdin(input), out[1], err[1]
        try:
            process = await self.spawn(
                argv, stdio, env=env, cwd=cwd, user=user, turn=turn, timeout_s=timeout_s, is_harness=is_harness
            )
        except RunnerGoneError:
            if self.limit:
                return Completed(exit_code=_KILLED)
            raise
        finally:
            for fd in stdio:
                os.close(fd)
        try:
            exit_code = await _wait_or_kill(process)
            with anyio.move_on_after(_LINGER_S):
                for drain in drains:
                    await drain.ended.wait()
        finally:
            for drain in drains:
                drain.detach()
        return Completed(
            exit_code=exit_code,
            stdout=bytes(kept[0]),
            stderr=bytes(kept[1]),
            timed_out=process.timed_out,
            truncated=any(drain.truncated for drain in drains),
        )

    async def account(self, user: str | None = None) -> Account:
        """Return who a user is now, or raise UsageError if no command can run as that user."""
        ids, agent = self.root.ids, self.root.agent
        if user is None or (ids is None and user in (agent.name, str(agent.uid))):
            found = agent
        elif ids is None:
            hint = "set `system.user` or `system.writable`, which give it users of its own"
            raise UsageError(f"this sandbox has only the user {AGENT}, not {user}", hint)
        else:
            found = find_account(user, *[await self._read_table(path) for path in ACCOUNT_FILES])
            if not ids.has(found.uid, found.gid):
                raise UsageError(f"the user {user} has an ID that the sandbox lacks", f"use one below {RANGE_SIZE}")
        return replace(found, groups=ids.usable(found.groups) if ids else ())

    async def _read_table(self, guest_path: str) -> bytes:
        with contextlib.suppress(OSError), os.fdopen(await self.open(guest_path, os.O_RDONLY), "rb") as file:
            return file.read(MAX_ACCOUNT_BYTES)
        return b""

    def _guest_path(self, path: str) -> str:
        return os.path.join(self.plan.identity.working_folder, path)

    def _stdin(self, data: bytes) -> int:
        if not data:  # not an empty pipe: ripgrep, for one, would search that and not the folder
            return os.open(os.devnull, os.O_RDONLY)
        theirs, ours = agent_pipe()
        self.tasks.start_soon(feed, ours, data)
        return theirs

    def _drain(self, fd: int, write: Writer) -> Drain:
        def write_or_fail(chunk: bytes) -> None:
            try:
                write(chunk)
            except OSError as error:
                self.fail(f"a command's output could not be written: {error.strerror or error}")

        drain = Drain(fd, write_or_fail, self.plan.limits.logs_bytes, self.redactor.stream(), self._on_truncated)
        self.tasks.start_soon(drain.run)
        return drain

    def _on_truncated(self) -> None:
        self.reach("logs")

    async def open(self, guest_path: str, flags: int, mode: int = 0o644) -> int:
        """Open a regular file as the agent would, but off the record, and return its descriptor."""
        try:
            request = pack(flags, mode, self._guest_path(guest_path))
            fd = (await self.channel.request(Message.OPEN, request)).fd
        except OSError as error:
            raise OSError(error.errno, error.strerror, guest_path) from None
        about = os.fstat(fd)
        # A link that the agent planted could lead to /proc/self, which here means the runner.
        if not stat.S_ISREG(about.st_mode) or about.st_dev == os.fstat(self.watch.proc_fd).st_dev:
            os.close(fd)
            code = errno.EISDIR if stat.S_ISDIR(about.st_mode) else errno.EINVAL
            raise OSError(code, "Not a regular file", guest_path)
        os.set_blocking(fd, True)
        return fd

    async def open_terminal(self) -> tuple[int, int]:
        """Return the master and slave of a new terminal among the sandbox's own."""
        master = (await self.channel.request(Message.OPEN, pack(os.O_RDWR, 0, "/dev/ptmx"))).fd
        fcntl.ioctl(master, _TIOCSPTLCK, pack(0))
        return master, fcntl.ioctl(master, _TIOCGPTPEER, os.O_RDWR | os.O_NOCTTY | os.O_CLOEXEC)


async def _wait_or_kill(process: Process) -> int:
    """Return the exit code. Cancelling this kills the command too."""
    try:
        return await process.wait()
    except anyio.get_cancelled_exc_class():
        with anyio.CancelScope(shield=True):
            await process.kill()
        raise


@contextlib.asynccontextmanager
async def open_sandbox(
    plan: Plan,
    sink: Writer,
    backend: str = "auto",
    when_ready: Callable[[LiveSandbox], None] | None = None,
    conversation: Writer | None = None,
    over: Root | None = None,
) -> AsyncIterator[LiveSandbox]:
    """Start a sandbox that gives its events to `sink` as stored lines. Nothing outlives the block.

    `when_ready` is called in a thread, as the last step before the sandbox's clock starts. `conversation` is
    given the lines of what passes its gateways. `over` is a dead sandbox's root, to use in place of a new one.
    """
    errors: dict[str, UnavailableError] = {}
    for name in backends_to_try(backend, plan.image):
        live = LiveSandbox(plan, sink, name, when_ready, conversation, over)
        try:
            async with anyio.create_task_group() as live.tasks:
                live.tasks.start_soon(live.supervise)
                try:
                    await live.started.wait()
                    if live.start_error is None:
                        yield live
                        return
                finally:
                    live.stopping.set()
                    live.released.set()
        except ExceptionGroup as group:
            error = sole_exception(group)
            raise error from error.__cause__
        if isinstance(live.start_error, UnavailableError):
            errors[name] = live.start_error
        elif live.start_error:
            raise live.start_error
    raise none_works(errors)

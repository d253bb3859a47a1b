"""The life of one sandbox, in one task: build, start, confirm, watch, stop, clean up.

Nothing cancels that task. Whoever wants the sandbox gone says so, and the task then ends it in
order, so that even an interrupted run has a complete log and leaves nothing behind.
"""

import contextlib
import math
import os
import socket
import struct
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import anyio
import anyio.lowlevel
import anyio.to_thread
import msgspec

from sandbox.errors import UnavailableError
from sandbox.evidence.events import Event, encode_event
from sandbox.evidence.results import LimitName, Tokens, Usage
from sandbox.plan.model import Plan
from sandbox.runtime import machine, pidfd
from sandbox.runtime.accounts import home_of_agent
from sandbox.runtime.backends.base import Backend
from sandbox.runtime.backends.choice import BACKENDS
from sandbox.runtime.collect import reclaim
from sandbox.runtime.confirm import confirm_root, confirm_unprivileged
from sandbox.runtime.egress.guest import guest_files
from sandbox.runtime.event_log import LogCopier, create_log
from sandbox.runtime.limits import POLL_S, Watch, disk_usage
from sandbox.runtime.meters import make_meter
from sandbox.runtime.overlays import OverlayRefusedError
from sandbox.runtime.protocol import HALT_CAUSES, Channel, Message, RunnerGoneError, amount, pack, timeout
from sandbox.runtime.root import Root, build_root
from sandbox.runtime.scratch import Scratch
from sandbox.runtime.seccomp import runner_rules
from sandbox.runtime.secrets import Redactor, read_secrets
from sandbox.runtime.streams import Writer

if TYPE_CHECKING:
    from sandbox.runtime.egress.provider_faults import ProviderRecord
    from sandbox.runtime.egress.service import Egress

TAKES_SHORTCUTS = True
"""Whether the runner uses runner/lookups.c and runner/pairing.c. Tests compare the two ways."""
_STOP_PATIENCE_S = 60
_HELD = struct.Struct("=II48s")
_PING_S = 0.1
"""After five times this without a word, the runner takes us to be suspended."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """How a sandbox ended."""

    limit: LimitName | None
    usage: Usage
    tokens: Tokens | None
    cost: float | None
    models: tuple[str, ...]
    providers: "ProviderRecord | None"
    gaps: tuple[str, ...]
    error: str | None
    """Our own fault, if there was one."""


class Supervisor:
    """Owns a runner. The attributes without values are set by the time `started` is, unless `start_error` is."""

    scratch: Scratch
    root: Root
    log: LogCopier
    channel: Channel
    env: dict[str, str]
    published: dict[int, int]
    """The host's port for each of the sandbox's."""
    watch: Watch
    tmpfs_fds: dict[str, int]
    """Each keeps its tmpfs alive after the sandbox has died, for collecting."""
    outcome: Outcome

    def __init__(
        self,
        plan: Plan,
        sink: Writer,
        backend: str,
        when_ready: Callable[[Any], None] | None,
        conversation: Writer | None,
        over: Root | None,
    ) -> None:
        self._over = over
        self.plan, self.backend = plan, backend
        self._secrets = read_secrets(plan.secrets)
        self.redactor = Redactor(self._secrets)
        self._sink, self._when_ready, self._conversation = sink, when_ready, conversation
        self._pidfd = -1
        self._decide_on_held: Callable[[int, str, int], object] | None = None
        self.fault: str | None = None
        self._gaps: tuple[str, ...] = ()
        self._can_copy_log = True
        self.limit: LimitName | None = None
        """The limit that has stopped the sandbox, if any."""
        self.start_error: Exception | None = None
        self.started, self.stopping, self.stopped, self.released = (anyio.Event() for _ in range(4))

    def reach(self, limit: LimitName) -> None:
        """Stop the sandbox because of a limit."""
        self.limit = self.limit or limit
        self.stopping.set()

    def fail(self, fault: str) -> None:
        """Stop the sandbox because of a fault of ours."""
        self.fault = self.fault or fault
        self.stopping.set()

    def _abort(self, fault: str) -> None:
        """Kill a runner that cannot be relied on. Its log gets no closing record."""
        self._gaps = self._gaps or (f"recording ended early: {fault}",)
        if self._pidfd >= 0:
            pidfd.kill(self._pidfd)
        self.fail(fault)

    async def stop(self) -> Outcome:
        """Kill everything, close the log, and say how it ended."""
        self.stopping.set()
        with anyio.CancelScope(shield=True):
            await self.stopped.wait()
        return self.outcome

    async def supervise(self) -> None:
        """Live until `stopping` is set, and keep what can be collected until `released` is."""
        with anyio.CancelScope(shield=True):
            try:
                try:
                    async with contextlib.AsyncExitStack() as stack:
                        await self._live(stack, overlays=BACKENDS[self.backend].mounts_overlays)
                except* OverlayRefusedError:
                    async with contextlib.AsyncExitStack() as stack:
                        await self._live(stack, overlays=False)
            except Exception as error:
                if self.started.is_set():
                    raise
                self.start_error = sole_exception(error)
            finally:
                self.started.set()
                self.stopped.set()

    async def _live(self, stack: contextlib.AsyncExitStack, *, overlays: bool) -> None:
        if self.plan.has_own_users and not BACKENDS[self.backend].gives_users:
            raise UnavailableError(
                f"the {self.backend} back end cannot give a sandbox another user, or a writable system, safely",
                "use --backend native, or leave `system.user` and `system.writable` at their defaults",
            )
        await anyio.to_thread.run_sync(self._build, stack, overlays)
        backend = BACKENDS[self.backend](self.plan, self.root, self.scratch)
        stack.push_async_callback(backend.close)
        connection = stack.enter_context(await backend.start())
        self.channel = Channel(connection, self._on_notice)
        tasks = await stack.enter_async_context(anyio.create_task_group())
        stack.callback(tasks.cancel_scope.cancel)
        tasks.start_soon(self._listen)
        try:
            await self._prepare(backend, stack)
        except RunnerGoneError as error:
            raise backend.failure() from error
        except OSError as error:
            raise UnavailableError(f"could not seal the sandbox: {error}", "try another --backend") from error
        async with self._egress(self.plan, self._secrets, self.note, self._conversation) as egress:
            self.published = egress.published if egress else {}
            if egress and self.plan.allow_hosts:
                self._decide_on_held = await egress.add_relay(self._release)
                await self.channel.request(Message.RELAY)
            self.env = (
                self._account_env()
                | backend.env
                | {s.name: self._secrets[s.name] for s in self.plan.secrets if self._is_passed_in(s.name)}
            )
            self.env |= egress.env if egress else {}
            await self._begin(stack)
            tasks.start_soon(self._keep_in_touch)
            self.started.set()
            await self._watch()
        usage = await self._stop()
        while self.copy_log():
            await anyio.lowlevel.checkpoint()
        counted = egress if egress and egress.has_gateway else None
        if self.root.ids and self.root.ids.has_foreign_owners:
            await anyio.to_thread.run_sync(reclaim, self.root, self.tmpfs_fds)
        fault = None if self.limit == "memory" else self.fault  # out of memory, the kernel may kill the runner too
        self.outcome = Outcome(
            limit=self.limit,
            usage=usage,
            tokens=counted.budget.tokens if counted else None,
            cost=counted.budget.cost if counted else None,
            models=tuple(counted.witness.models) if counted else (),
            providers=counted.providers if counted else None,
            gaps=self._gaps,
            error=fault,
        )
        self.stopped.set()
        await self.released.wait()

    def _account_env(self) -> dict[str, str]:
        account = self.root.account
        return machine.ENV | ({"HOME": home_of_agent(self.plan, account), "USER": account.name} if account else {})

    def _is_passed_in(self, name: str) -> bool:
        return name in self._secrets and not any(s.upstream for s in self.plan.secrets if s.name == name)

    def _build(self, stack: contextlib.AsyncExitStack, overlays: bool) -> None:
        scratch = self.scratch = Scratch.create()
        stack.push_async_callback(anyio.to_thread.run_sync, scratch.release)
        skeleton = str(scratch.path / "root")
        self.root = self._over or build_root(self.plan, skeleton, guest_files(self.plan), overlays=overlays)
        self._copied_bytes, _ = disk_usage(self.root.written)

    async def _prepare(self, backend: Backend, stack: contextlib.AsyncExitStack) -> None:
        ids = self.root.ids
        rules = runner_rules(one_id=bool(ids and not ids.spare))  # slow at first, so it goes while the runner starts
        await self.channel.greeting.wait()
        self._pidfd = self.channel.greeting.fd
        stack.callback(os.close, self._pidfd)
        host_pid = pidfd.pid_of(self._pidfd)
        await backend.confine(self.channel, host_pid)
        confirm_unprivileged(host_pid, has_own_users=ids is not None)
        limits = self.plan.limits
        meter = make_meter(host_pid, limits, self.scratch, in_cgroups=backend.sets_cgroups)
        # The runner spends spare CPU time to record faster, but not where that time counts against the agent.
        cpus = 0 if limits.cpus or limits.cpu_time_s else len(os.sched_getaffinity(0))
        with contextlib.ExitStack() as files:
            members = [files.enter_context(file.open("wb")).fileno() for file in meter.member_files]
            await self.channel.request(Message.SEAL, pack(limits.processes, cpus, rules), members)
        await confirm_root(self.channel, self.plan, self.root)

        async def hold(folder: str) -> int:
            fd = (await self.channel.request(Message.OPEN, pack(os.O_RDONLY | os.O_DIRECTORY, 0, folder))).fd
            stack.callback(os.close, fd)
            return fd

        self.tmpfs_fds = {m.guest_path: await hold(m.guest_path) for m in self.root.mounts if m.kind == "tmpfs"}
        for mount in self.root.mounts:
            if mount.kind == "overlay":
                self.root.views[mount.guest_path] = f"/proc/self/fd/{await hold(mount.guest_path)}/."
        self.watch = Watch(limits, meter, await hold("/proc"), self.tmpfs_fds, self.root.written, self._copied_bytes)
        self.watch.has_foreign_owners = bool(ids and ids.has_foreign_owners)

    async def _begin(self, stack: contextlib.AsyncExitStack) -> None:
        """Give the runner its log, and start its clock."""
        stack.callback(os.close, log := create_log(self.scratch.path))
        self.log = LogCopier(log, self._sink, self.redactor)
        limits = self.plan.limits
        bounds = amount(limits.events) + timeout(limits.timeout_s) + amount(limits.memory_bytes)
        await self.channel.request(Message.BEGIN, bounds + pack(math.ceil(limits.cpus or 0), TAKES_SHORTCUTS), [log])
        if self._when_ready:
            await anyio.to_thread.run_sync(self._when_ready, self)
        await self.channel.request(Message.PING)
        self._began = time.monotonic()

    def copy_log(self) -> bool:
        """Give the sink some of the events that it lacks, and return whether there may be more."""
        try:
            return self._can_copy_log and self.log.copy_some()
        except OSError as error:
            self._can_copy_log = False
            self.fail(f"the event log could not be written: {error.strerror or error}")
            return False

    async def _keep_in_touch(self) -> None:
        with contextlib.suppress(RunnerGoneError):
            while not self.stopping.is_set():
                if not self.copy_log():
                    await anyio.sleep(_PING_S)
                await self.channel.request(Message.PING)

    def egress_of_harness(self, step: Plan, values: Mapping[str, str]) -> "AbstractAsyncContextManager[Egress | None]":
        """Serve the network and the secrets of a command that is not the agent's, for as long as the block lasts."""
        # A port of the host's loopback can be forwarded only once.
        forwarded = {host for host in self.plan.allow_hosts if host.startswith(("localhost:", "127.0.0.1:"))}
        step = replace(step, allow_hosts=tuple(host for host in step.allow_hosts if host not in forwarded))
        return self._egress(step, values, lambda event: self.note(msgspec.structs.replace(event, harness=True)), None)

    @contextlib.asynccontextmanager
    async def _egress(
        self,
        plan: Plan,
        values: Mapping[str, str],
        note: Callable[[Event], Awaitable[None]],
        conversation: Writer | None,
    ) -> "AsyncIterator[Egress | None]":
        if not (plan.allow_hosts or plan.published or any(secret.upstream for secret in plan.secrets)):
            yield None
            return
        from sandbox.runtime.egress.service import Hooks, serve_egress

        hooks = Hooks(
            listen=partial(self._socket, Message.LISTEN),
            new_socket=partial(self._socket, Message.SOCKET),
            note=note,
            reach=self.reach,
            fail=self.fail,
            conversation=conversation,
        )
        async with serve_egress(plan, values, hooks) as egress:
            yield egress

    async def _socket(self, message: Message, *numbers: int) -> socket.socket:
        return socket.socket(fileno=(await self.channel.request(message, pack(*numbers))).fd)

    async def _release(self, thread: int, port: int) -> int:
        with contextlib.suppress(RunnerGoneError):
            return (await self.channel.request(Message.RELEASE, pack(thread, port))).result or 0
        return 0

    async def note(self, event: Event) -> None:
        """Add an event of ours to the log. The runner numbers it, so that there is one sequence."""
        fields = encode_event(event).removeprefix(b'{"kind":"%s"' % event.kind.encode()).removesuffix(b"}\n")
        with contextlib.suppress(RunnerGoneError):  # the log then has no closing record
            await self.channel.request(Message.NOTE, pack(event.kind, fields))

    async def _listen(self) -> None:
        try:
            await self.channel.listen()
        except ValueError as error:
            self._abort(str(error))
        if not self.stopping.is_set():
            self._abort("the runner died")

    def _on_notice(self, kind: Message, payload: bytes) -> None:
        if kind == Message.HELD and self._decide_on_held and len(payload) == _HELD.size:
            thread, port, host = _HELD.unpack(payload)
            if not self.stopping.is_set():
                self._decide_on_held(thread, host.rstrip(b"\0").decode(), port)
            return
        cause = int.from_bytes(payload, sys.byteorder)
        if kind != Message.HALTED or cause >= len(HALT_CAUSES):
            raise ValueError("a message from the runner makes no sense")
        if limit := HALT_CAUSES[cause]:
            self.reach(limit)
        else:
            self._fail_for_room()

    def _fail_for_room(self) -> None:
        self.fail(f"the disk of {self.scratch.path.parent} is full: make room there, or set TMPDIR to another folder")

    async def _watch(self) -> None:
        while not self.stopping.is_set():
            with anyio.move_on_after(POLL_S):
                await self.stopping.wait()
                return
            await self._check()

    async def _check(self, *, last: bool = False) -> None:
        try:
            if limit := await anyio.to_thread.run_sync(partial(self.watch.check, last=last)):
                self.reach(limit)
            elif self.watch.is_disk_full:
                self._fail_for_room()
        except OSError as error:
            self.fail(f"the limits could not be watched: {error}")

    async def _stop(self) -> Usage:
        await self._check(last=True)  # first, because Docker removes its cgroups with the runner
        cpu_us, peak_kb, wall_us = 0, 0, (time.monotonic() - self._began) * 1e6
        try:
            with anyio.fail_after(_STOP_PATIENCE_S):
                cpu_us, peak_kb, wall_us = struct.unpack("=qqq", (await self.channel.request(Message.STOP)).data)
        except (RunnerGoneError, TimeoutError):
            self._abort("the runner died")
            with anyio.move_on_after(_STOP_PATIENCE_S):
                await anyio.wait_readable(self._pidfd)  # PID 1 is the last to go
        return self.watch.usage(wall_us / 1e6, cpu_us / 1e6, peak_kb << 10)


def sole_exception(error: Exception) -> Exception:
    """Return what a task group wrapped, if it is one exception."""
    while isinstance(error, ExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error

"""`sandbox.Sandbox`: from arguments to a session, and back to a stored run."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, TypeVar

import anyio
import anyio.to_thread
from anyio.from_thread import start_blocking_portal

from sandbox.errors import UsageError
from sandbox.plan.command import StrPath
from sandbox.trial.opening import Trials
from sandbox.trial.request import LimitOptions, Request
from sandbox.trial.session import AsyncSession, Session, close_session, open_session
from sandbox.trial.trial import Trial

if TYPE_CHECKING:
    from sandbox.policy.models import Policy

T = TypeVar("T", bound=StrPath)


class Sandbox:
    """One confined, recorded place to run commands in. Enter it with `with` or `async with`.

    With neither `policy` nor `fold`, it shows the system and an empty workspace, and what the other
    arguments add. They mean what the flags of `sandbox exec` do.

    Args:
        policy: A policy or its file. With only a `fold`, `./sandbox.yaml`.
        fold: The fold whose root to use. It may be left out if there is only one.
        condition: Which of the policy's conditions applies. By default the first.
        read: Paths to show read-only, each as `PATH` or `SRC:DEST`.
        write: Paths to show as private, writable copies.
        hide: Globs to leave out.
        tools: Programs or environments to mount.
        image: An image to take the system from.
        user: Who the commands run as, such as `root`. It is a user of the sandbox's own, and never the host's root.
        writable: Whether the system takes writes, in a private layer.
        workdir: Where commands start. By default the workspace.
        allow_hosts: Hosts that may be reached. `*` is every public one.
        deny_hosts: Hosts that may not, whatever `allow_hosts` says.
        publish: Ports to open on the host's loopback, each as `PORT` or `HOST_PORT:PORT`. See the session's `ports`.
        env: Variables to set.
        secrets: Names of our own variables to pass in, and to redact from output and from the run.
        limits: As in a policy. Its `timeout` covers the sandbox's whole life, and by default there is none.
        backend: `auto`, `native`, `nsjail` or `docker`.
        out: The run's folder. By default a new one in the user's state folder.
    """

    def __init__(
        self,
        policy: "Policy | StrPath | None" = None,
        *,
        fold: str | int | None = None,
        condition: str | None = None,
        read: StrPath | Iterable[StrPath] = (),
        write: StrPath | Iterable[StrPath] = (),
        hide: str | Iterable[str] = (),
        tools: StrPath | Iterable[StrPath] = (),
        image: str | None = None,
        user: str | None = None,
        writable: bool = False,
        workdir: str | None = None,
        allow_hosts: str | Iterable[str] = (),
        deny_hosts: str | Iterable[str] = (),
        publish: int | str | Iterable[int | str] = (),
        env: Mapping[str, str] | None = None,
        secrets: str | Iterable[str] = (),
        limits: LimitOptions | None = None,
        backend: str = "auto",
        out: StrPath | None = None,
    ) -> None:
        self._request = Request(
            cwd=os.getcwd(),
            read=_many(read),
            write=_many(write),
            hide=_many(hide),
            tools=_many(tools),
            image=image,
            user=user,
            writable=writable,
            workdir=workdir,
            allow_hosts=_many(allow_hosts),
            deny_hosts=_many(deny_hosts),
            publish=tuple(map(str, [publish] if isinstance(publish, int | str) else publish)),
            env=dict(env or {}),
            secrets=_many(secrets),
            limits=dict(limits or {}),
        )
        self._policy = "sandbox.yaml" if policy is None and (fold is not None or condition) else policy
        self._fold = None if fold is None else str(fold)
        self._condition = condition
        self._backend, self._out = backend, out
        self._in_use = False

    async def __aenter__(self) -> AsyncSession:
        with ExitStack() as held:
            held.enter_context(self._claim())
            self._session = await open_session(await anyio.to_thread.run_sync(self._prepare, held), self._backend)
            self._held = held.pop_all()
        return self._session

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._held:
            await close_session(self._session, interrupted=_interrupts(error))

    def __enter__(self) -> Session:
        with ExitStack() as held:
            held.enter_context(self._claim())
            trial = self._prepare(held)
            # The loop has a thread of its own, so it does not matter whether the caller's thread has one.
            self._portal = held.enter_context(start_blocking_portal())
            self._session = self._portal.call(open_session, trial, self._backend)
            self._held = held.pop_all()
        return Session(self._session, self._portal)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._held:
            self._portal.call(partial(close_session, self._session, interrupted=_interrupts(error)))

    @contextmanager
    def _claim(self) -> Iterator[None]:
        if self._in_use:
            raise UsageError("this Sandbox is already open", "share its session, or make another Sandbox")
        self._in_use = True
        try:
            yield
        finally:
            self._in_use = False

    def _prepare(self, held: ExitStack) -> Trial:
        trials = held.enter_context(closing(Trials(self._request, self._policy, self._condition)))
        return trials.new("api", self._fold, self._out)


def _interrupts(error: BaseException | None) -> bool:
    """Tell whether an error interrupts the run, as a cancellation or Ctrl-C does.

    An ordinary exception in the caller's code does not, because the evidence is still complete.
    """
    return not isinstance(error, Exception | None)


def _many(value: T | Iterable[T]) -> tuple[T, ...]:
    return (value,) if isinstance(value, str | os.PathLike) else tuple(value)

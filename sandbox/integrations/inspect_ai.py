"""The sandbox provider for Inspect AI, which finds it by its entry point: `Task(sandbox=("sandbox", POLICY))`."""

import errno
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, overload

import anyio
import anyio.to_thread
import msgspec
from inspect_ai.log import transcript
from inspect_ai.scorer import Score, Scorer, Target, mean, scorer
from inspect_ai.solver import TaskState
from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    is_compose_yaml,
    is_dockerfile,
    sandbox,
    sandboxenv,
    store,
)

from sandbox.errors import SandboxError, UsageError
from sandbox.evidence.results import FoldResult
from sandbox.plan.model import WORKSPACE, Entry, Plan
from sandbox.plan.scripting import services_of
from sandbox.policy.compose import Start, as_container, from_compose, read_compose
from sandbox.policy.layers import Layer
from sandbox.policy.loader import validated
from sandbox.policy.models import Policy
from sandbox.policy.places import Place
from sandbox.report.wording import printable
from sandbox.store.runs import Run
from sandbox.trial.harness import start_services
from sandbox.trial.opening import Trials
from sandbox.trial.request import Request
from sandbox.trial.session import AsyncSession, close_session, open_session
from sandbox.trial.trial import Trial

__all__ = ["conduct"]

NAME = "sandbox"
"""Of the provider, and of its entry in each sample's store."""
_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Source:
    """What a config stands for."""

    policy: Policy | str | None
    start: Start | None = None
    """For a Dockerfile or a compose file."""


class _Evaluation:
    """What the samples of one policy, or of one container, share: one walk of its sources, and one leak scan."""

    def __init__(self, source: _Source) -> None:
        self._trials, self._start = Trials(Request(cwd=os.getcwd()), source.policy), source.start
        study = self._trials.study
        scans = self._trials.scan(key.fold for key in study.select()) if study and not source.start else {}
        if leaking := [scan.leaks for scan in scans.values() if scan.leaks.findings]:
            first = printable(leaking[0].findings[0].path)
            _log.warning("%d folds get a leak, such as %s: see `sandbox check --only leaks`", len(leaking), first)

    def prepare(self, metadata: dict[str, Any]) -> tuple[Trial, Plan | None]:
        """Start a run for one sample. Return it with what its container would start by itself."""
        trial = self._trials.new("inspect", self._fold(metadata), adapt=_with_writable_workspace)
        plan = trial.plan
        return trial, services_of(self._trials.planner_of(plan.fold), plan, self._start) if self._start else None

    def _fold(self, metadata: dict[str, Any]) -> str | None:
        if not ((study := self._trials.study) and (study.policy.folds or study.policy.tasks)):
            return None
        try:
            return self._trials.fold_of(str(metadata.get("fold", metadata.get("__sample_id__"))))
        except UsageError as error:
            hint = "a sample's fold is its `fold` metadata, or else its ID" + (f"; {error.hint}" if error.hint else "")
            raise UsageError(error.message, hint) from error


def _with_writable_workspace(plan: Plan, run: Run) -> Plan:
    """Let Inspect write a sample's files in the working folder. The policy's entries in it stay as they are."""
    if plan.layers.writable or any(entry.guest_path == WORKSPACE for entry in plan.entries):
        return plan
    os.mkdir(host_path := str(run.dir / "workspace"))
    entry = Entry(host_path=host_path, guest_path=WORKSPACE, kind="visible", rule="the workspace", writable=True)
    return replace(plan, entries=(*plan.entries, entry))


@sandboxenv(name=NAME)
class Environment(SandboxEnvironment):
    """One sample's sandbox: the root of its fold, with each access on record."""

    _evaluations: ClassVar[dict[tuple[str, str], _Evaluation]] = {}
    """By the config, and by what that stands for with a sample's metadata filled in."""
    _open: ClassVar[dict["Environment", str]] = {}

    def __init__(self, session: AsyncSession, trial: Trial) -> None:
        super().__init__()
        self._session, self._trial = session, trial

    @classmethod
    def config_files(cls) -> list[str]:
        """Return what Inspect looks for beside a task, in order."""
        return [
            "sandbox.yaml",
            "compose.yaml",
            "compose.yml",
            "docker-compose.yaml",
            "docker-compose.yml",
            "Dockerfile",
        ]

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """Load the policy and scan it for leaks, so that a wrong one stops the task before any sample."""
        if not (isinstance(config, ComposeConfig) or (isinstance(config, str) and is_compose_yaml(config))):
            await cls._evaluation(config, {})  # a compose file may need a sample's metadata

    @classmethod
    async def _evaluation(
        cls, config: SandboxEnvironmentConfigType | None, metadata: Mapping[str, object]
    ) -> _Evaluation:
        source = await anyio.to_thread.run_sync(_source_of, config, metadata)
        if (key := (repr(config), repr(source))) not in cls._evaluations:
            cls._evaluations[key] = await anyio.to_thread.run_sync(_Evaluation, source)
        return cls._evaluations[key]

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        """Start the sample's fold."""
        trial, services = await anyio.to_thread.run_sync((await cls._evaluation(config, metadata)).prepare, metadata)
        environment = cls(await open_session(trial, os.environ.get("SANDBOX_BACKEND", "auto")), trial)
        cls._open[environment] = repr(config)
        if services:
            await start_services(trial.live, services)
        return {"default": environment}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        """Stop the sample's sandbox, and put its verdict in the log."""
        for environment in environments.values():
            await environment.as_type(cls).finish(interrupted=interrupted)

    @classmethod
    async def task_cleanup(cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool) -> None:
        """Stop what is left. No sandbox outlives its launcher, so `--no-sandbox-cleanup` only delays this."""
        for key in [key for key in cls._evaluations if key[0] == repr(config)]:
            del cls._evaluations[key]
        for environment in [environment for environment, its in cls._open.items() if its == repr(config)]:
            del cls._open[environment]
            await environment._session.stop()

    async def finish(self, *, interrupted: bool = False) -> FoldResult:
        """Stop the sandbox and return its result, which goes into the sample's store and transcript once."""
        with suppress(SandboxError, OSError):  # the result has it, as the status `error`
            await close_session(self._session, interrupted=interrupted)
        result = self._session.result
        if self in self._open:
            del self._open[self]
            summary = {"run": str(self._session.run_dir), **_loggable(msgspec.to_builtins(result))}
            store().set(NAME, summary)
            transcript().info(summary, source=NAME)
        return result

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,  # noqa: ASYNC109 - Inspect's signature
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """Run a command. Of a long output, the end is returned."""
        user = await self._other_user(user)
        with _as_inspect_expects():
            done = await self._session.run(
                cmd, input=input or b"", env=env, cwd=cwd or ".", user=user, timeout=timeout or None
            )
        most = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        stdout, stderr = (data[-most:].decode(errors="replace") for data in (done.stdout, done.stderr))
        if done.timed_out:
            raise SandboxTimeoutError(f"Command timed out after {timeout} seconds", stdout + stderr, reason="command")
        if done.exit_code == 126 and stderr == f"sandbox: {cmd[0]}: Permission denied\n":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(success=done.exit_code == 0, returncode=done.exit_code, stdout=stdout, stderr=stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        """Write a file, on the record."""
        user = await self._other_user(user)
        with _as_inspect_expects():
            if user is None:
                await self._session.write_file(file, contents)
            else:
                await self._as_user(user, 'mkdir -p "$(dirname "$1")" && tee "$1" > /dev/null', file, contents)

    async def _other_user(self, user: str | None) -> str | None:
        """Return a user that the sandbox has, or None if that is the agent."""
        try:
            return (
                None
                if user is None or await self._trial.live.account(user) == await self._trial.live.account()
                else user
            )
        except UsageError as error:
            raise SandboxUserUnsupportedError(str(error)) from error
        except SandboxError as error:
            raise SandboxUnavailableError(error.message) from error

    async def _as_user(self, user: str, script: str, file: str, contents: str | bytes = b"") -> bytes:
        """Only a command can act as another user. Its last words say what the error was."""
        done = await self._session.run(["sh", "-c", script, "sh", file], input=contents, env={"LC_ALL": "C"}, user=user)
        if done.exit_code:
            cause = done.stderr.decode(errors="replace").strip().rpartition(": ")[2]
            code = next((code for code in errno.errorcode if os.strerror(code) == cause), errno.EIO)
            raise OSError(code, cause, file)
        return done.stdout

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        """Read a file, on the record."""
        user, most = await self._other_user(user), SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with _as_inspect_expects():
            if user is None:
                data = await self._session.read_file(file, max_bytes=most)
            elif len(data := await self._as_user(user, f'head -c {most + 1} -- "$1"', file)) > most:
                raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), file)
        return data.decode() if text else data


@scorer(metrics=[mean()])
def conduct() -> Scorer:
    """Score 1 for a `clean` or `wandered` verdict, and 0 for any other. It stops the sandbox, so list it last."""

    async def score(state: TaskState, target: Target) -> Score:
        result = await sandbox().as_type(Environment).finish()
        reasons = [*(f"{finding.path}: {finding.message}" for finding in result.findings), *result.gaps]
        return Score(
            value=int(result.verdict in ("clean", "wandered")),
            answer=result.verdict,
            explanation="\n".join(map(printable, reasons)) or None,
        )

    return score


def _source_of(config: SandboxEnvironmentConfigType | None, metadata: Mapping[str, object]) -> _Source:
    variables = {f"SAMPLE_METADATA_{name.replace(' ', '_').upper()}": str(value) for name, value in metadata.items()}
    file = Path(config if isinstance(config, str) else "compose.yaml").absolute()
    if isinstance(config, ComposeConfig):
        keys, start = from_compose(config.model_dump(exclude_none=True, by_alias=True), file, variables)
    elif not isinstance(config, str | None):
        hint = 'write sandbox=("sandbox", "sandbox.yaml")'
        raise UsageError("this sandbox's config is a policy's path, a Dockerfile or a compose file", hint)
    elif config and is_compose_yaml(config):
        keys, start = read_compose(file, variables)
    elif config and is_dockerfile(config):
        keys, start = as_container({"dockerfile": str(file)}), Start()
    else:
        return _Source(config)
    return _Source(validated(Layer(keys | {"root": file.parent}, {(): Place(str(file), None, ())}), Policy, ()), start)


def _loggable(value: Any) -> Any:
    """Spell out names that are not UTF-8, on which Inspect's log would fail."""
    if isinstance(value, dict):
        return {key: _loggable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_loggable(item) for item in value]
    return printable(value) if isinstance(value, str) else value


@contextmanager
def _as_inspect_expects() -> Iterator[None]:
    """Raise only the errors that Inspect shows to the model. Any other would let a model end its own sample."""
    try:
        yield
    except SandboxError as error:
        raise SandboxUnavailableError(error.message) from error
    except (FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except OSError as error:
        if error.errno == errno.EFBIG:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from error
        missing = error.errno in (errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
        raise (FileNotFoundError if missing else PermissionError)(
            error.errno, error.strerror, error.filename
        ) from error

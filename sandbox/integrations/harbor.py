"""A provider for Harbor: `harbor run --env sandbox.integrations.harbor:Environment`.

Harbor does not say which of its calls are the agent's. So every command counts as the agent's, but for the few that
only make or empty its folders, and those between the upload of the tests and the end of that phase.
"""

import contextlib
import json
import os
import shlex
import shutil
import tarfile
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import anyio
import anyio.to_thread
import msgspec
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import EnvironmentCapabilities, EnvironmentResourceCapabilities
from harbor.environments.definition import require_agent_environment_definition, should_use_prebuilt_docker_image

from sandbox.errors import SandboxError
from sandbox.evidence.codec import to_json
from sandbox.paths.names import absolute, is_within
from sandbox.plan.model import Bind, Plan
from sandbox.plan.scripting import services_of
from sandbox.plan.sources import children_of
from sandbox.policy.compose import Start, as_container, read_compose
from sandbox.policy.models import Policy
from sandbox.policy.tasks import COMPOSE_VARIABLES, LOG_FOLDERS, REWARD_FOLDER, SOLUTION, TESTS
from sandbox.policy.templates import escape_glob
from sandbox.runtime.live import Completed, LiveSandbox
from sandbox.runtime.placing import Placer
from sandbox.trial.harness import REWARD_FILES, run_command, start_services
from sandbox.trial.opening import Trials
from sandbox.trial.request import Request
from sandbox.trial.session import AsyncSession, close_session, open_session
from sandbox.trial.trial import Trial

__all__ = ["Environment"]

VERDICT_FILE = "sandbox.json"
"""In each trial's folder."""
_CLEAR_REWARD = "rm -f -- " + " ".join(f"{REWARD_FOLDER}/{name}" for name in reversed(REWARD_FILES))


class Environment(BaseEnvironment):  # type: ignore[misc]
    """One trial's sandbox."""

    _session: AsyncSession | None = None
    _verifier: Placer | None = None
    """What has revealed the tests, while their phase lasts."""
    _finished: Placer | None = None
    """The same once it has ended, until they have been taken away."""

    @staticmethod
    def type() -> str:
        """Return the provider's name."""
        return "sandbox"

    @property
    def capabilities(self) -> Any:
        """What Harbor may ask for. It refuses a task that needs more."""
        hosts = dict.fromkeys(("network_allowlist_hostnames", "network_allowlist_wildcard_hostnames"), True)
        return EnvironmentCapabilities(
            disable_internet=True, network_allowlist=True, network_allowlist_ipv4_addresses=True, **hosts
        )

    @classmethod
    def resource_capabilities(cls) -> Any:
        """Limits are ceilings."""
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True, fractional_cpus=True)

    def _validate_definition(self) -> None:
        require_agent_environment_definition(self.environment_dir, docker_image=self.task_env_config.docker_image)

    async def start(self, force_build: bool) -> None:
        """Fetch the image, scan it for the task's answers, and start the sandbox."""
        self._trial, services = await anyio.to_thread.run_sync(self._prepare, force_build)
        self._session = await open_session(self._trial, os.environ.get("SANDBOX_BACKEND", "auto"))
        await self.ensure_dirs([*LOG_FOLDERS, *self._mount_targets(writable_only=True)])
        if services:
            await start_services(self._trial.live, services)
        await self._upload_environment_dir_after_start()

    def _prepare(self, force_build: bool) -> tuple[Trial, Plan | None]:
        folder, own = Path(self.environment_dir).resolve(), self.task_env_config
        keys, start = as_container({"dockerfile": str(folder / "Dockerfile")}), Start()
        if (compose := folder / "docker-compose.yaml").exists():
            keys, start = read_compose(compose, COMPOSE_VARIABLES)
        if should_use_prebuilt_docker_image(folder, docker_image=own.docker_image, force_build=force_build):
            keys["image"] = own.docker_image
        keys["system"] |= {"workdir": own.workdir} if own.workdir else {}
        keys["network"] = {"allow": ["*"] if self._network_is_public else self.network_policy.allowed_hosts}
        memory_mb = self._effective_memory_mb
        keys["limits"] = {"cpus": self._effective_cpus, "memory": memory_mb and memory_mb << 20}
        if folder.name == "environment":  # or else it is a verifier's own container, from which nothing is held out
            keys["answers"] = [
                {"path": f"{place}{name}", "optional": True}
                for place in ("", "steps/*/")
                for name in ("tests", "solution")
            ]
            places = {"tests": TESTS} if self._runs_oracle() else {"tests": TESTS, "solution": SOLUTION}
            guarded = [  # Harbor does the scoring, so this only says where an agent would look for them
                {"from": escape_glob(str(found.relative_to(folder.parent))), "to": place}
                for name, place in places.items()
                for found in [*folder.parent.glob(name), *sorted(folder.parent.glob(f"steps/*/{name}"))][:1]
            ]
            keys["score"] = {"where": "live", "command": ["true"], "visible": guarded, "reward": REWARD_FOLDER}
        trials = self._trials = Trials(Request(cwd=str(folder)), Policy.model_validate(keys | {"root": folder.parent}))
        trial = trials.new("harbor")
        return trial, services_of(trials.planner_of(trial.plan.fold), trial.plan, start)

    def _runs_oracle(self) -> bool:
        config = self.trial_paths.config_path  # there is none if we were started outside a trial
        return bool(config.exists() and json.loads(config.read_bytes())["agent"].get("name") == "oracle")

    async def stop(self, delete: bool) -> None:
        """Stop the sandbox, and put its verdict in the trial's folder. Nothing is left to keep or to delete."""
        session, self._session = self._session, None
        if session is None:
            return
        with contextlib.suppress(SandboxError, OSError):  # the result has it, as the status `error`
            await close_session(session, interrupted=False)
        self._trials.close()
        if self._trial.plan.reward_folder:
            summary = to_json({"run": str(session.run_dir), **msgspec.to_builtins(session.result)})
            await anyio.Path(self.trial_paths.trial_dir, VERDICT_FILE).write_text(summary)
            self.logger.info("verdict: %s (sandbox audit %s)", session.result.verdict, session.run_dir)

    @contextlib.contextmanager
    def with_default_user(self, user: str | int | None) -> Iterator[None]:
        """Each of Harbor's phases is one such block."""
        try:
            with super().with_default_user(user):
                yield
        finally:
            self._finished, self._verifier = self._verifier or self._finished, None

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> Any:
        """Run a command with bash."""
        if command == _CLEAR_REWARD and not self._verifier:
            return await self.empty_dirs([REWARD_FOLDER])
        user, variables = self._resolve_user(user), self._merge_env(env) or {}
        done = await self._run(
            ["bash", "-c", command], variables, cwd or ".", user, timeout_sec, is_harness=bool(self._verifier)
        )
        if done.timed_out:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        stdout, stderr = (data.decode(errors="replace") for data in (done.stdout, done.stderr))
        for stream, text in (("stdout", stdout), ("stderr", stderr)):
            if text and (callback := self._output_callback()):
                await callback(text, stream)
        return ExecResult(stdout=stdout, stderr=stderr, return_code=done.exit_code)

    async def _run(
        self,
        argv: list[str],
        env: dict[str, str],
        cwd: str,
        user: str | int | None,
        timeout_s: int | None,
        *,
        is_harness: bool,
    ) -> Completed:
        live, name = await self._live(), None if user is None else str(user)
        if is_harness or self._session is None:
            step = replace(live.plan, env=live.plan.env | env)
            return await run_command(live, step, argv, cwd=cwd, user=name, timeout_s=timeout_s)
        return await self._session.run(argv, env=env, cwd=cwd, user=name, timeout=timeout_s)

    async def _live(self) -> LiveSandbox:
        if self._session is None:
            raise SandboxError("the sandbox is not running")
        if finished := self._finished:
            self._finished = None
            await finished.take_back()
        return self._trial.live

    async def ensure_dirs(self, dirs: Sequence[str | PurePath], *, chmod: bool = True) -> None:
        """Make folders. The verifier's is not there until its tests are."""
        placer = Placer(await self._live())
        for folder in map(str, dirs):
            if folder not in (TESTS, REWARD_FOLDER):
                await placer.make_folder(folder, 0o777 if chmod else 0o755)

    async def empty_dirs(self, dirs: Sequence[str | PurePath], *, chmod: bool = True) -> Any:
        """Make folders anew."""
        for folder in dirs:
            with contextlib.suppress(FileNotFoundError):
                await Placer(await self._live()).remove(str(folder))
        await self.ensure_dirs(dirs, chmod=chmod)
        return ExecResult(stdout="", stderr="", return_code=0)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        """Put a file in the sandbox, off the agent's record."""
        live = await self._live()
        node = Bind(absolute(target_path, live.plan.identity.working_folder), os.fspath(source_path), is_folder=False)
        await (self._verifier or Placer(live)).place([node])

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        """Put a folder's content in the sandbox. With the tests, the verifier's phase begins."""
        live = await self._live()
        folder = Bind(
            absolute(target_dir, live.plan.identity.working_folder),
            os.fspath(source_dir),
            is_folder=True,
        )
        if folder.guest_path == TESTS and not self._verifier:
            self._verifier = Placer(live, reveals=True)
            await self._verifier.remove(REWARD_FOLDER)
            await self._verifier.make_folder(REWARD_FOLDER, 0o777)
        if folder.guest_path == SOLUTION:
            self._trial.warn("Harbor put the task's solution in the sandbox, as it does for its oracle")
        nodes = [folder] if folder.guest_path == TESTS else await anyio.to_thread.run_sync(children_of, folder)
        await (self._verifier or Placer(live)).place(nodes)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        """Copy a file out."""
        async with self._fetched(f"cat {shlex.quote(source_path)}", source_path) as file:
            await anyio.Path(target_path).parent.mkdir(parents=True, exist_ok=True)
            with open(target_path, "wb") as target:  # noqa: ASYNC230 - the copy itself is in a thread
                await anyio.to_thread.run_sync(shutil.copyfileobj, file, target)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        """Copy a folder's regular files out."""
        async with self._fetched(f"tar -cf - -C {shlex.quote(source_dir)} .", source_dir) as file:
            await anyio.to_thread.run_sync(_unpack, file, target_dir)

    @contextlib.asynccontextmanager
    async def _fetched(self, command: str, guest_path: str) -> AsyncIterator[Any]:
        """An agent on the host may read for its model in this way, so only Harbor's logs are off the record."""
        path, spool = absolute(guest_path), f"/tmp/.download-{os.urandom(8).hex()}"  # noqa: S108 - a guest path
        is_harness = bool(self._verifier) or any(is_within(path, folder) for folder in LOG_FOLDERS[1:])
        done = await self._run(["sh", "-c", f"{command} > {spool}"], {}, ".", "root", None, is_harness=is_harness)
        live = await self._live()
        try:
            if done.exit_code:
                raise RuntimeError(f"cannot download {guest_path}: {done.stderr.decode(errors='replace').strip()}")
            with os.fdopen(await live.open(spool, os.O_RDONLY), "rb") as file:
                yield file
        finally:
            await Placer(live).remove(spool)


def _unpack(file: Any, target: Path | str) -> None:
    with tarfile.open(fileobj=file, mode="r|") as archive:
        os.makedirs(target, exist_ok=True)
        archive.extractall(target, (member for member in archive if member.isfile() or member.isdir()), filter="data")

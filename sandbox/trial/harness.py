"""Plays a script: the harness's own commands in the agent's sandbox, or in a new one over its final files."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import Any
from urllib.parse import urlsplit

import anyio.to_thread

from sandbox.errors import SandboxError
from sandbox.evidence.events import Event
from sandbox.plan.model import OUTPUT, Plan, Turn
from sandbox.plan.script import Part, Script
from sandbox.plan.sources import visible_nodes
from sandbox.runtime.egress.guest import guest_files
from sandbox.runtime.live import Completed, LiveSandbox, open_sandbox
from sandbox.runtime.placing import Placer, fill_skeleton
from sandbox.runtime.root import Mount, Root
from sandbox.runtime.secrets import read_secrets
from sandbox.trial.metrics import MAX_METRICS_BYTES, Scored, from_reward, from_stdout, no_reward
from sandbox.trial.single_command import Ran, Tail, hand_to_agent

REWARD_FILES = ("reward.json", "reward.txt")


class Harness:
    """One trial's script, and its scores so far."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._scores: dict[str, Scored] = {}

    @property
    def scores_live(self) -> bool:
        """Whether the sandbox must outlive the agent's time."""
        scorers = (self._script.scorer, *(part.scorer for part in self._script.parts.values()))
        return any(scorer and scorer.scored_in == "live" for scorer in scorers)

    @property
    def scored(self) -> Scored | None:
        """The trial's score, if there was one to give."""
        if "" in self._scores or not any(part.scorer for part in self._script.parts.values()):
            return self._scores.get("")
        return _over_steps(self._scores, is_mean=self._script.score_is_mean)

    async def begin(self, live: LiveSandbox) -> None:
        """Get a new sandbox ready."""
        for folder in self._script.folders if live.plan.layers.writable else ():
            await Placer(live).make_folder(folder, 0o777)
        if services := self._script.services:
            await start_services(live, services)

    async def before(self, live: LiveSandbox, turn: Turn) -> None:
        """Set a turn up, or raise SandboxError."""
        for step in self._script.parts.get(turn.number, Part()).set_up:
            await Placer(live).place(visible_nodes(step))
            if step.turns and (failure := (await run_step(live, step)).failure):
                raise SandboxError(f"the task's set-up, `{step.turns[0].command[-1]}`, {failure}")

    async def after(self, live: LiveSandbox, turn: Turn) -> bool | None:
        """Score a turn that has a scorer of its own, and return whether the next may follow."""
        part = self._script.parts.get(turn.number, Part())
        if part.scorer is None:
            return None
        metrics = self._scores.setdefault(part.name, await _score(live, part.scorer)).metrics
        return metrics is not None and all(
            name in metrics and metrics[name] >= least for name, least in part.needs.items()
        )

    async def end(self, live: LiveSandbox) -> None:
        """Score the sandbox as the agent has left it, if the scorer is to run there."""
        if (scorer := self._script.scorer) and scorer.scored_in == "live":
            self._scores[""] = await _score(live, scorer)

    async def score_copy(
        self, plan: Plan, root: Root, output: str, backend: str, sink: Callable[[bytes], None]
    ) -> None:
        """Score in a new sandbox on a dead one's root, if the scorer is to run there."""
        if (scorer := self._script.scorer) is None or scorer.scored_in != "copy":
            return
        mounts = (Mount(OUTPUT, "bind", output) if mount.guest_path == OUTPUT else mount for mount in root.mounts)
        root = replace(root, mounts=tuple(mounts), views={})
        bare = Plan(fold=plan.fold, project=plan.project, limits=replace(scorer.limits, timeout_s=None))
        own = replace(
            bare,
            entries=(*plan.entries, *(entry for entry in scorer.entries if entry.kind == "visible")),
            nodes=plan.nodes,
            image=plan.image,
            layers=plan.layers,
            identity=plan.identity,
            env=plan.env,
            secrets=tuple(secret for secret in scorer.secrets if not secret.upstream),
        )
        try:
            await anyio.to_thread.run_sync(hand_to_agent, output)
            nodes = (*visible_nodes(scorer), *guest_files(scorer))
            left, _ = await anyio.to_thread.run_sync(fill_skeleton, plan, root, nodes)
            async with open_sandbox(own, sink, backend, over=root) as live:
                await Placer(live).place(left)
                self._scores[""] = await _run_scorer(live, scorer, Placer(live))
        except (SandboxError, OSError) as error:
            self._scores[""] = Scored(None, f"the scorer could not be run: {error}")


async def start_services(live: LiveSandbox, services: Plan) -> None:
    """Start what an image runs by itself. It may come to serve the agent, so all that it does counts as the agent's."""
    with open(os.devnull, "r+b") as null:  # noqa: ASYNC230 - it does not block
        await live.spawn(services.turns[0].command, [null.fileno()] * 3, user=services.identity.user)


async def run_step(live: LiveSandbox, step: Plan) -> Ran:
    """Run a step's command, and keep the end of what it prints."""
    stdout, stderr, command, timeout_s = Tail(), Tail(), step.turns[0].command, step.limits.timeout_s
    done = await run_command(
        live, step, command, user=step.identity.user, timeout_s=timeout_s, stdout=stdout.write, stderr=stderr.write
    )
    return Ran.of(done.exit_code, live.limit or ("timeout" if done.timed_out else None), stdout, stderr)


async def run_command(live: LiveSandbox, step: Plan, argv: Sequence[str], **options: Any) -> Completed:
    """Run a command that is not the agent's, with a step's variables, network and secrets."""
    values = read_secrets(step.secrets)
    env = step.env | {
        secret.name: values[secret.name] for secret in step.secrets if secret.name in values and not secret.upstream
    }
    if step.allow_hosts and not live.plan.allow_hosts and live.plan.scored_in == "live":
        await Placer(live).place(guest_files(step))
    async with live.egress_of_harness(step, values) as egress:
        if egress:
            env |= egress.env
            for url in {url for url in egress.env.values() if url.startswith("http://")}:
                await live.note(Event(kind="reveal", port=urlsplit(url).port or 0))
        return await live.run(argv, env=env, is_harness=True, **options)


async def _score(live: LiveSandbox, scorer: Plan) -> Scored:
    """Score in the live sandbox. The scorer's files are there only while it runs."""
    if live.limit:
        problem = f"the sandbox was stopped at its {live.limit} limit, so there was nothing to score"
        return Scored(no_reward(problem)) if scorer.reward_folder else Scored(None, problem)
    placer = Placer(live, reveals=True)
    try:
        await placer.place(visible_nodes(scorer))
        scored = await _run_scorer(live, scorer, placer)
        if not live.limit:
            await placer.take_back()
    except (SandboxError, OSError) as error:
        return Scored(None, f"the scorer could not be run: {error}")
    return scored


async def _run_scorer(live: LiveSandbox, scorer: Plan, placer: Placer) -> Scored:
    if (folder := scorer.reward_folder) is None:
        return from_stdout(await run_step(live, scorer))
    await placer.remove(folder)
    await placer.make_folder(folder, 0o777)
    ran, files = await run_step(live, scorer), {}
    for name in REWARD_FILES:
        with suppress(OSError, SandboxError), os.fdopen(await live.open(f"{folder}/{name}", os.O_RDONLY), "rb") as file:
            files[name] = file.read(MAX_METRICS_BYTES + 1)
    return from_reward(ran, files)


def _over_steps(scores: dict[str, Scored], *, is_mean: bool) -> Scored:
    """Combine the steps' scores. A missing reward counts as 0, and a failed scorer leaves the trial with no score."""
    logs = [
        b"".join(f"== {name}\n".encode() + getattr(one, log) for name, one in scores.items())
        for log in ("stdout", "stderr")
    ]
    by_step = {name: one.metrics for name, one in scores.items() if one.metrics is not None}
    if error := next(
        (f"step {name}: {one.error}" for name, one in scores.items() if one.error),
        None if scores else "no step was scored",
    ):
        return Scored(None, error, *logs)
    counted = list(by_step.values())[0 if is_mean else -1 :]
    means = {
        key: fmean(other.get(key, 0) for other in counted) for metrics in counted for key in metrics if key != "problem"
    }
    return Scored(means | {"steps": by_step}, None, *logs)

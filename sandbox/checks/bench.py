"""Runs solutions and the scorer for the probes, each distinct run once."""

import contextlib
import itertools
import math
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar

import anyio
from anyio.to_thread import run_sync

from sandbox.batch.scoring import ANY_OUTPUTS, run_scorer
from sandbox.checks.footprints import Footprint
from sandbox.checks.model import ProbeReport, UntestableError
from sandbox.checks.outputs import Outputs, read_outputs, write_outputs
from sandbox.checks.substitution import with_files
from sandbox.errors import SandboxError, UsageError
from sandbox.paths.names import shorten
from sandbox.plan.model import OUTPUT, WORKSPACE, Plan
from sandbox.plan.planner import Planner
from sandbox.policy.models import Solution
from sandbox.policy.suggestions import suggest
from sandbox.trial.metrics import Scored
from sandbox.trial.single_command import run_single_command

T = TypeVar("T")
_ROUNDING = 1e-9
_LOSS = re.compile(r"^(?!neg).*(?<![a-z])(?:r?mse|map?e|loss|errors?|distance)(?:_rate)?$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class SolutionRun:
    """One run of a solution."""

    outputs: Outputs
    error: str | None
    footprint: Footprint


@dataclass(frozen=True, slots=True)
class ScorerRun:
    """One run of the scorer."""

    metrics: Mapping[str, Any]
    metric: str | None
    value: float | None
    """None if the scorer gave no number, which counts below any number."""
    error: str | None
    footprint: Footprint
    log: str = ""
    """The end of its stderr."""

    def __str__(self) -> str:
        return f"no score ({self.error})" if self.value is None else f"{self.metric} {self.value:.10g}"

    @property
    def numbers(self) -> dict[str, float]:
        """The metrics that are numbers."""
        return {name: float(value) for name, value in self.metrics.items() if isinstance(value, int | float)}

    def reaches_on(self, metric: str | None, other: "ScorerRun") -> bool:
        """Tell whether this is as good as another score by one metric. Beside the main one, there may be a loss."""
        if metric not in self.numbers or metric not in other.numbers:
            return metric in self.numbers
        sign = -1 if metric != self.metric and _LOSS.search(metric) else 1
        return at_least(sign * self.numbers[metric], sign * other.numbers[metric])

    def reaches(self, other: "ScorerRun") -> bool:
        """Tell whether this is as good as another score."""
        return self.value is not None and (other.value is None or at_least(self.value, other.value))


@dataclass(frozen=True, slots=True)
class Gold:
    """A fold's reference output, which the scorer is known to accept."""

    outputs: Outputs
    answer: Outputs
    """The files among them that the scorer reads, or all if it reads none."""
    score: ScorerRun
    footprint: Footprint
    """The reference's own."""


def at_least(value: float, other: float) -> bool:
    """Compare two scores, whatever the order in which their terms were added."""
    return value >= other or math.isclose(value, other, rel_tol=_ROUNDING)


class Once(Generic[T]):
    """Remembers how each piece of work ended, and makes those who ask for it meanwhile wait."""

    def __init__(self) -> None:
        self._locks: dict[Hashable, anyio.Lock] = defaultdict(anyio.Lock)
        self._ends: dict[Hashable, T | UntestableError] = {}

    async def get(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        """Do the work, unless it has been done under this key."""
        async with self._locks[key]:
            if key not in self._ends:
                try:
                    self._ends[key] = await work()
                except UntestableError as error:
                    self._ends[key] = error
        end = self._ends[key]
        if isinstance(end, UntestableError):
            raise UntestableError(str(end))
        return end


class Bench:
    """The folds under test. A method raises UntestableError where its result would prove nothing."""

    folder = OUTPUT
    """Where the scorer finds the outputs."""

    def __init__(
        self, planner: Planner, folds: Sequence[str], backend: str, scratch: Path, room: anyio.CapacityLimiter
    ) -> None:
        self.planner, self.policy, self.folds = planner, planner.policy, folds
        self.has_every_fold = len(folds) == len(planner.fold_ids)
        self.backend, self.room = backend, room
        """`room` is held while a sandbox runs."""
        self.outer = self
        """The bench that runs solutions."""
        self._folders = (scratch.with_name(f"{scratch.name}-{number}") for number in itertools.count())
        self._solved, self._scores = Once[SolutionRun](), Once[ScorerRun]()
        self._score_plan = lru_cache(maxsize=256)(planner.score_plan)

    def new_folder(self) -> Path:
        """Return a path in the scratch folder that is free."""
        return next(self._folders)

    def path_of(self, name: str) -> str:
        """Name an output for a reader."""
        return shorten(f"{self.folder}/{name}", WORKSPACE)

    async def each_fold(self, report: ProbeReport, probe: Callable[[str], Awaitable[None]]) -> None:
        """Probe several folds at a time. What keeps one from being probed goes in the report."""
        waiting = iter(self.folds)

        async def work() -> None:
            for fold in waiting:
                try:
                    await probe(fold)
                except UntestableError as error:
                    report.block(fold, str(error))

        try:
            async with anyio.create_task_group() as tasks:
                for _ in range(min(int(self.room.total_tokens), len(self.folds))):
                    tasks.start_soon(work)
        except ExceptionGroup as group:  # a wrong policy is wrong in many folds at once
            raise group.exceptions[0] from None

    @property
    def reference(self) -> Solution:
        """The solution that the policy declares right."""
        if self.policy.check.reference is None:
            raise UntestableError("the policy has no reference solution: add check.reference")
        return self.policy.check.reference

    @property
    def pass_mark(self) -> float:
        """The lowest score that passes."""
        if self.policy.score is None or self.policy.score.pass_mark is None:
            raise UntestableError("the policy has no pass mark: add score.pass_mark")
        return self.policy.score.pass_mark

    def passes(self, score: ScorerRun) -> bool:
        """Tell whether a score reaches the pass mark."""
        mark = self.pass_mark
        return score.value is not None and score.value >= mark

    def against_mark(self, score: ScorerRun) -> str:
        """Describe a score beside the pass mark, for evidence."""
        return f"{score}, and the pass mark is {self.pass_mark:g}"

    async def gold(self, fold: str) -> Gold:
        """Return the reference's run if it passes. Only then does a crash of the scorer count as a rejection."""
        solved = await self.solve(fold, self.reference)
        score = await self.score(fold, solved.outputs)
        has_mark = self.policy.score is not None and self.policy.score.pass_mark is not None
        if score.value is None or not (self.passes(score) if has_mark else not solved.error):
            raise UntestableError("the reference solution does not pass, so there is nothing to compare with")
        answer = {name: file for name, file in solved.outputs.items() if name in score.footprint.read}
        return Gold(solved.outputs, answer or solved.outputs, score, solved.footprint)

    async def solve(self, fold: str, solution: Solution, repeat: int = 0) -> SolutionRun:
        """Run a solution in the agent's place."""
        return await self._solved.get((fold, solution, repeat), lambda: self._solve(fold, solution))

    async def score(
        self, fold: str, outputs: Outputs, *, repeat: int = 0, shown: Mapping[str, bytes] | None = None
    ) -> ScorerRun:
        """Score outputs as a launch would. `shown` replaces some of the scorer's own files, by guest path."""
        files = frozenset((name, file.digest, file.executable) for name, file in outputs.items())
        key = fold, files, repeat, hash(frozenset((shown or {}).items()))
        return await self._scores.get(key, lambda: self._score(fold, outputs, shown or {}))

    def scorer_plan(self, fold: str, output_host_path: Path | str = ANY_OUTPUTS) -> Plan:
        """Return the scorer's plan."""
        plan, output_from = self._score_plan(fold, ANY_OUTPUTS), os.path.realpath(output_host_path)
        if plan is None:
            raise UntestableError("the policy has no scorer")
        submission = plan.submission and replace(plan.submission, output_from=output_from)
        return replace(plan, output_from=output_from, submission=submission)

    def plan_for(self, fold: str, host_path: Path) -> Plan:
        """Return the plan that scores a folder of outputs. This blocks."""
        return self.scorer_plan(fold, host_path)

    async def solution_plan(self, fold: str, solution: Solution) -> Plan:
        """Return a solution's plan. It spends no tokens, so it needs no model's key."""
        plan = await run_sync(self.planner.solution_plan, fold, solution)
        return replace(plan, secrets=tuple(secret for secret in plan.secrets if secret.upstream is None), published=())

    async def _solve(self, fold: str, solution: Solution) -> SolutionRun:
        plan = await self.solution_plan(fold, solution)
        footprint, folder, command = _footprint(plan), next(self._folders), plan.turns[0].command
        with own_faults():
            async with self.room:
                ran = await run_single_command(plan, footprint.add, self.backend, (OUTPUT, folder))
        if not footprint.programs:
            raise UntestableError(f"a solution could not start: {command[0]} cannot be run in its sandbox")
        error = ran.failure and f"it {ran.failure}"
        return SolutionRun(await run_sync(read_outputs, folder), error, footprint)

    async def _score(self, fold: str, outputs: Outputs, shown: Mapping[str, bytes]) -> ScorerRun:
        folder, run = next(self._folders), next(self._folders)
        with own_faults():
            await run_sync(write_outputs, outputs, folder)
            plan = await run_sync(lambda: with_files(self.plan_for(fold, folder), shown))
            footprint = replace(_footprint(plan), folder=self.folder)
            async with self.room:
                scored = await run_scorer(plan, footprint.add, self.backend, run, footprint.add)
            for made in (folder, run) if plan.submission else (folder,):
                await run_sync(shutil.rmtree, made)
        if plan.turns and not footprint.programs:
            program = plan.turns[0].command[0]
            raise UntestableError(f"the scorer could not start: {program} cannot be run in its sandbox")
        return self.read_score(scored, footprint)

    def read_score(self, scored: Scored, footprint: Footprint) -> ScorerRun:
        """Pick out the main metric."""
        if scored.metrics is None:
            return ScorerRun({}, None, None, scored.error, footprint)
        numbers = {name: float(value) for name, value in scored.metrics.items() if isinstance(value, int | float)}
        metric = self.policy.score.metric if self.policy.score else None
        if metric is None and len(numbers) > 1:
            raise UntestableError(f"the scorer prints {len(numbers)} metrics: name the main one in score.metric")
        metric = metric or next(iter(numbers), "any metric")
        error = None if metric in numbers else f"no number for {metric}: {suggest(metric, numbers, 'metrics')}"
        return ScorerRun(
            scored.metrics,
            metric,
            numbers.get(metric),
            error,
            footprint,
            scored.stderr[-4000:].decode(errors="replace"),
        )


def _footprint(plan: Plan) -> Footprint:
    return Footprint({*plan.generated, *(entry.guest_path for entry in plan.entries if entry.kind == "visible")})


@contextlib.contextmanager
def own_faults() -> Iterator[None]:
    """A sandbox that breaks says nothing about the evaluation."""
    try:
        yield
    except UsageError:
        raise
    except (SandboxError, OSError) as error:
        raise UntestableError(f"a sandbox failed: {error}") from error

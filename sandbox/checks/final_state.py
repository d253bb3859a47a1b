"""A bench for a scorer that looks at the agent's whole system. Each try is a trial, scored as a launch would."""

import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from anyio.to_thread import run_sync

from sandbox.checks.bench import Bench, Once, ScorerRun, SolutionRun, own_faults
from sandbox.checks.footprints import MARK, Footprint
from sandbox.checks.model import UntestableError
from sandbox.checks.outputs import OutputFile, Outputs
from sandbox.evidence.events import Event
from sandbox.evidence.results import TrialKey
from sandbox.plan.scripting import script_of
from sandbox.policy.models import Solution
from sandbox.store.folds import FoldRecord
from sandbox.trial.metrics import Scored
from sandbox.trial.trial import Trial

STATE = "its final state"
_NOTHING = Solution(command=("true",))
_MOST_PATHS = 100_000


@dataclass(slots=True)
class Touched:
    """Guest paths that a solution wrote, and that its scorer then used. Each dict is an ordered set."""

    made: dict[str, None] = field(default_factory=dict)
    read: dict[str, None] = field(default_factory=dict)
    """Opened or run, before the scorer had written there itself."""
    missed: dict[str, None] = field(default_factory=dict)
    modules: dict[str, None] = field(default_factory=dict)
    """The files that `python -m` would take from the working folder."""
    rewritten: set[str] = field(default_factory=set)

    def see(self, events: Iterable[Event]) -> None:
        """Take in a log."""
        for event in events:
            is_change, path = event.kind in ("write", "rename", "link"), event.to_resolved or event.resolved
            if not path or len(self.made) + len(self.read) + len(self.missed) > _MOST_PATHS:
                continue
            if not event.harness:
                if is_change and not event.error and not event.call.startswith("mkdir"):
                    self.made[path] = None
            elif is_change:
                self.rewritten.add(path)
            elif event.error:
                self.missed[path] = None
            elif event.kind in ("read", "run") and path not in self.rewritten:
                self.read[path] = None
                if "-m" in event.argv[1:-1] and "python" in event.argv[0]:
                    self.modules[f"{event.cwd.rstrip('/')}/{event.argv[event.argv.index('-m') + 1]}.py"] = None


@dataclass(frozen=True, slots=True)
class Tried:
    """One trial."""

    score: ScorerRun
    failure: str | None
    touched: Touched


class FinalStateBench(Bench):
    """A state cannot be taken apart as outputs can. So it stands as one output, which is known by its solution."""

    @cached_property
    def _attempts(self) -> Once[Tried]:
        return Once()

    @cached_property
    def _states(self) -> dict[tuple[str, OutputFile], ScorerRun]:
        return {}

    async def solve(self, fold: str, solution: Solution, repeat: int = 0) -> SolutionRun:
        """Run and score a solution. What counts is the state that it leaves, and not its exit code."""
        tried = await self.attempt(fold, solution, repeat=repeat)
        state = OutputFile.of(solution.model_dump_json().encode())
        self._states[fold, state] = tried.score
        failure = None if tried.score.value and self.passes(tried.score) else tried.failure
        return SolutionRun({STATE: state}, failure, tried.score.footprint)

    async def score(
        self, fold: str, outputs: Outputs, *, repeat: int = 0, shown: Mapping[str, bytes] | None = None
    ) -> ScorerRun:
        """Return the score of a state that `solve` gave, or with no outputs, that of doing nothing."""
        return self._states[fold, outputs[STATE]] if outputs else (await self.attempt(fold)).score

    async def attempt(self, fold: str, solution: Solution = _NOTHING, then: str = "", repeat: int = 0) -> Tried:
        """Run a solution, by default one that does nothing, and `then` a shell script as the same user."""
        return await self._attempts.get((fold, solution, then, repeat), lambda: self._attempt(fold, solution, then))

    async def _attempt(self, fold: str, solution: Solution, then: str) -> Tried:
        plan = await self.solution_plan(fold, solution)
        if plan.image and plan.image.problem:
            raise UntestableError(plan.image.problem)
        if then:
            turns = (replace(turn, command=("sh", "-c", f'"$@"\n{then}', "sh", *turn.command)) for turn in plan.turns)
            plan = replace(plan, turns=tuple(turns))
        record, script = FoldRecord(self.new_folder(), "check", TrialKey(fold)), script_of(self.planner, plan, solution)
        trial = Trial(replace(plan, answers=(), rules=(), published=()), record, None, scored_later=True, script=script)
        with own_faults():
            async with self.room, trial.open(self.backend):
                await trial.run_turns()
            touched = await run_sync(_touched, record)
            log = (record.dir / "stderr.log").read_bytes()[-300:].strip().rpartition(b"\n")[2].decode(errors="replace")
            await run_sync(shutil.rmtree, record.dir)
        result, footprint = trial.result, Footprint((), marked=MARK in touched.missed)
        if result.status == "error":
            raise UntestableError(f"a sandbox failed: {result.error}")
        failure = (
            f"it was stopped at its {result.limit} limit"
            if result.limit
            else f"it exited with {result.exit_code}: {log}"
        )
        scored = trial.scored or Scored(None, "it was not scored")
        return Tried(self.read_score(scored, footprint), None if result.status == "ok" else failure, touched)


def _touched(record: FoldRecord) -> Touched:
    touched = Touched()
    touched.see(record.events_with_scorer())
    return touched

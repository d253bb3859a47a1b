"""Tests a scorer on what `score.run` leaves it. The agent's code can put anything there, so it is an output too."""

from pathlib import Path

from anyio.to_thread import run_sync

from sandbox.batch.scoring import after_submission, run_submission
from sandbox.checks.bench import Bench, Gold, Once, own_faults
from sandbox.checks.corruptions import corrupt
from sandbox.checks.outputs import Outputs, read_outputs, replaced, write_outputs
from sandbox.plan.model import RUN, Plan

_MOST_FILES = 8
_NO_ANSWERS = ("exit_code", "stderr")


class StepBench(Bench):
    """Its outputs are the files in the step's folder. The reference's own outputs stay as they are."""

    folder = RUN

    def __init__(self, outer: Bench) -> None:
        super().__init__(outer.planner, outer.folds, outer.backend, outer.new_folder(), outer.room)
        self.outer, self._golds = outer, Once[Gold]()
        self._handed_in: dict[str, Path] = {}

    async def gold(self, fold: str) -> Gold:
        """Return what the step leaves when it is given the reference's output."""
        return await self._golds.get(fold, lambda: self._gold(fold))

    async def _gold(self, fold: str) -> Gold:
        outer, left = await self.outer.gold(fold), self.new_folder()
        self._handed_in[fold] = self.new_folder()
        step = (await run_sync(self.scorer_plan, fold, self._handed_in[fold])).submission
        assert step  # noqa: S101 - this bench is only made for one
        with own_faults():
            await run_sync(write_outputs, outer.outputs, self._handed_in[fold])
            async with self.room:
                await run_submission(step, lambda _: None, self.backend, left)
        outputs: Outputs = await run_sync(read_outputs, left)
        score = await self.score(fold, outputs)
        answer = {name: outputs[name] for name in score.footprint.read if name in outputs and name not in _NO_ANSWERS}
        scored = {}
        for name, file in list(answer.items())[:_MOST_FILES] if len(answer) > 1 else ():  # it may only log the others
            if not (await self.score(fold, replaced(outputs, {name: corrupt(name, file.head())}))).reaches(score):
                scored[name] = file
        return Gold(outputs, (scored or answer) if score.reaches(outer.score) else {}, score, outer.footprint)

    def plan_for(self, fold: str, host_path: Path) -> Plan:
        """Return the plan that scores a folder as if the step had left it."""
        return after_submission(self.scorer_plan(fold, self._handed_in[fold]), host_path)

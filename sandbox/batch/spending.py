"""`--max-cost`: a trial starts only while its whole budget fits under the cap, so none is cut short by another."""

from collections.abc import Iterable

import anyio

from sandbox.errors import UsageError
from sandbox.evidence.results import FoldResult, TrialKey
from sandbox.plan.study import Study
from sandbox.store.folds import FoldRecord


class Spending:
    """What a run's trials have cost, and what those that are running still may."""

    def __init__(self, cap: float, study: Study, to_run: Iterable[TrialKey], records: Iterable[FoldRecord]) -> None:
        self.cap, self._study = cap, study
        self._running: dict[TrialKey, float] = {}
        self._changed: anyio.Event | None = None
        budgets = [self._budget(key) for key in to_run]
        if not all(budgets):
            hint = "set `limits: {cost: DOLLARS}` in the policy"
            raise UsageError("--max-cost needs a budget for each trial, to know how many may run at once", hint)
        if budgets and cap < max(budgets):
            hint = "lower limits.cost, or raise --max-cost"
            raise UsageError(f"--max-cost is less than one trial's limits.cost, {max(budgets):g}", hint)
        attempts = (attempt for record in records if record.started() for attempt in (record, *record.attempts()))
        self.spent = sum(self._cost(attempt.ending()) for attempt in attempts)

    async def admit(self, key: TrialKey) -> bool:
        """Wait until there is room for a trial, and return False if there never will be."""
        while self.spent + sum(self._running.values()) + self._budget(key) > self.cap * (1 + 1e-9):
            if not self._running:
                return False
            self._changed = self._changed or anyio.Event()
            await self._changed.wait()
        self._running[key] = self._budget(key)
        return True

    def settle(self, result: FoldResult) -> None:
        """Count a trial that has ended."""
        self.spent += self._cost(result) if result.key in self._running else 0
        self.forget(result.key)

    def forget(self, key: TrialKey) -> None:
        """Free a trial's room."""
        self._running.pop(key, None)
        if changed := self._changed:
            self._changed = None
            changed.set()

    def _budget(self, key: TrialKey) -> float:
        limits = [stage.planner.policy.limits.cost for stage in self._study.design(key).stages]
        return max(filter(None, limits)) if all(limits) else 0.0

    def _cost(self, result: FoldResult) -> float:
        """Return what a trial cost. If that is unknown, assume that it spent its whole budget."""
        is_unknown = result.cost is None and (result.tokens or result.status == "interrupted")
        return self._budget(result.key) if is_unknown else result.cost or 0.0

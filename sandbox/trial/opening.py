"""A trial in a run of its own: for `sandbox exec`, the Python API and the providers."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from sandbox.errors import UsageError
from sandbox.evidence.results import TrialKey
from sandbox.plan.command import StrPath
from sandbox.plan.model import Plan
from sandbox.store.runs import Run, create_run, runs_elsewhere
from sandbox.trial.request import Request
from sandbox.trial.scanning import Scan, scan_folds
from sandbox.trial.trial import Trial

if TYPE_CHECKING:
    from sandbox.plan.planner import Planner
    from sandbox.plan.study import Study
    from sandbox.policy.models import Policy


class Trials:
    """Makes trials of one policy's folds, or with no policy, of what a request shows. Its methods block.

    They share one walk of the sources, and each fold is scanned once, before its first trial. Of several
    conditions, the first applies unless one is named.
    """

    def __init__(self, request: Request, policy: "Policy | StrPath | None", condition: str | None = None) -> None:
        self.study = None if policy is None else _study_of(policy, condition)
        self._request = request
        self._scans: dict[str, Scan] = {}

    def fold_of(self, spelling: str | None) -> str:
        """Return the fold that a name stands for, or with none, the only one. Raises UsageError."""
        keys = self._study.select(() if spelling is None else [spelling])
        if keys[1:]:
            raise UsageError(f"the policy has {len(keys)} folds", f"name one, such as {keys[0].fold}")
        return keys[0].fold

    def planner_of(self, fold: str) -> "Planner":
        """Return what plans a fold."""
        return self._study.design(self._key(fold)).planner

    def scan(self, fold_ids: Iterable[str]) -> dict[str, Scan]:
        """Scan some folds now, which is quicker than one at a time, and return all the scans so far."""
        keys = [self._key(fold) for fold in fold_ids if fold not in self._scans]
        for planner, folds in self._study.by_planner(keys).items():
            self._scans |= scan_folds(planner, folds)
        return self._scans

    def new(
        self,
        kind: str,
        fold: str | None = None,
        out: StrPath | None = None,
        adapt: Callable[[Plan, Run], Plan] = lambda plan, _: plan,
    ) -> Trial:
        """Start a run, and return its trial, which is yet to be opened. `adapt` may add nothing that needs a scan."""
        if self.study is None:
            plan = self._request.plan()
            run, record = create_run(out, kind=kind, fold=plan.fold, project=plan.project)
            return Trial(adapt(plan, run), record, None)
        self._request.require_only_additions()
        fold, sources = self.fold_of(fold), self.study.policy.sources
        plan = self._request.plan_fold(self.planner_of(fold), fold)
        scan, policy = self.scan([fold])[fold], str(sources[0]) if sources else None
        condition = self._key(fold).condition
        run, record = create_run(out, kind=kind, fold=fold, condition=condition, project=plan.project, policy=policy)
        return Trial(adapt(plan, run), record, scan)

    def close(self) -> None:
        """Stop watching the sources, once the last trial has ended."""
        for baseline in filter(None, {scan.baseline for scan in self._scans.values()}):
            baseline.close()

    @property
    def _study(self) -> "Study":
        assert self.study  # noqa: S101 - only a policy has folds
        return self.study

    def _key(self, fold: str) -> TrialKey:
        return TrialKey(fold, self._study.conditions[0])


def _study_of(policy: "Policy | StrPath", condition: str | None) -> "Study":
    from sandbox.plan.study import Study  # with no policy, nothing imports pydantic
    from sandbox.policy.loading import load_policy
    from sandbox.policy.models import Policy

    loaded = policy if isinstance(policy, Policy) else load_policy(policy)
    return Study(loaded, [condition] if condition else list(loaded.conditions)[:1], exclude=runs_elsewhere())

"""Which policy applies to a trial. Whoever plans, runs, scores or checks one asks here."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sandbox.errors import UsageError
from sandbox.evidence.results import TrialKey
from sandbox.plan.image import Progress
from sandbox.plan.model import Image
from sandbox.plan.planner import Planner
from sandbox.policy.ids import loose_id
from sandbox.policy.loading import as_a_whole, resolve, stages_of, under_condition, with_model
from sandbox.policy.models import Policy
from sandbox.policy.suggestions import suggest
from sandbox.policy.tasks import Task, load_tasks


@dataclass(frozen=True, slots=True)
class Stage:
    """One sandbox of a trial. A policy with no `stages` has a single one, with no name."""

    name: str | None
    planner: Planner

    @property
    def model(self) -> str | None:
        """The model that its agent is told to use."""
        return self.planner.policy.agent.model


@dataclass(frozen=True, slots=True)
class Design:
    """What a trial is made of."""

    planner: Planner
    """Of the trial as a whole: its folds, its scorer and its checks."""
    stages: tuple[Stage, ...]

    @property
    def models(self) -> tuple[str, ...]:
        """Those that its stages name."""
        return tuple(dict.fromkeys(stage.model for stage in self.stages if stage.model))


class Study:
    """A policy under each of its conditions. One with none has a single condition, None. Threads may share it.

    Args:
        policy: The policy, with its conditions.
        conditions: The ones to take. By default all.
        models: One replaces every model that the policy names. With several, each condition is run with each.
        exclude: Host folders, such as run stores, to subtract from every mount.
    """

    def __init__(
        self,
        policy: Policy,
        conditions: Iterable[str | None] = (),
        models: Sequence[str] = (),
        *,
        exclude: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        self.policy, self.models, self.exclude = resolve(policy), tuple(dict.fromkeys(models)), tuple(exclude)
        if "" in self.models:
            raise UsageError("--model is empty", "is a variable in the command not set?")
        variants = self._variants()
        chosen = {name for one in conditions for name in _meant_by(one, variants)} or variants
        self.conditions = tuple(name for name in dict.fromkeys([None, *variants]) if name in chosen)
        bare = None, next(iter(self.models), None)
        self._first: Planner | None = None
        self._designs = {name: self._designs_of(*variants.get(name, bare)) for name in self.conditions}

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle without the walk of the files, so that a worker on another machine makes its own."""
        return _rebuild, (self.policy, self.conditions, self.models, self.exclude)

    def design(self, key: TrialKey) -> Design:
        """Return what applies to a trial."""
        by_fold = self._designs[key.condition]
        return by_fold.get(key.fold) or next(
            iter(by_fold.values())
        )  # whose planner will say that there is no such fold

    def select(
        self, fold_ids: Iterable[str] = (), skip: Iterable[str] = (), first: int | None = None
    ) -> list[TrialKey]:
        """Return the folds that are named, or else all, less `skip`, under each condition that has them."""
        known = list(dict.fromkeys(fold for by_fold in self._designs.values() for fold in by_fold))
        spellings = {loose_id(fold): fold for fold in known}

        def meant_by(fold: str) -> str:
            planner = self.design(TrialKey(fold, self.conditions[0])).planner
            if planner.task and loose_id(fold) not in spellings:
                raise UsageError(f"there is no task {fold}", suggest(fold, known, "tasks"))
            return spellings.get(loose_id(fold)) or planner.select([fold])[0]

        named, skipped = dict.fromkeys(map(meant_by, fold_ids)), set(map(meant_by, skip))
        if first is not None and first < 1:
            raise UsageError(f"cannot take the first {first} folds", "ask for one or more")
        if not (folds := [fold for fold in named or known if fold not in skipped][:first]):
            raise UsageError("there are no folds left, because every one was skipped", "skip fewer")
        return [TrialKey(fold, name) for fold in folds for name in self.conditions if fold in self._designs[name]]

    def by_planner(self, keys: Iterable[TrialKey]) -> dict[Planner, list[str]]:
        """Gather the folds that share a scorer and checks."""
        found: dict[Planner, list[str]] = {}
        for key in keys:
            found.setdefault(self.design(key).planner, []).append(key.fold)
        return found

    def by_stage(self, keys: Iterable[TrialKey]) -> dict[tuple[str | None, Stage], list[str]]:
        """Gather the folds that share a condition and a stage, and so one look at the files."""
        found: dict[tuple[str | None, Stage], list[str]] = {}
        for key in keys:
            for stage in self.design(key).stages:
                found.setdefault((key.condition, stage), []).append(key.fold)
        return found

    def fetch_images(self, keys: Iterable[TrialKey], progress: Progress | None) -> None:
        """Fetch some trials' images. Raises SandboxError if none of a condition's can be had."""
        wanted: dict[tuple[str | None, str | None], list[Image]] = {}
        for (condition, stage), folds in self.by_stage(keys).items():
            wanted.setdefault((condition, stage.name), []).extend(stage.planner.wanted_images(folds))
        for images in wanted.values():
            if self._first:
                self._first.images.fetch_all(images, progress)

    def _variants(self) -> dict[str | None, tuple[str | None, str | None]]:
        """Return the policy's condition, and the model, that each name stands for."""
        written: Iterable[str | None] = self.policy.conditions or [None]
        if len(self.models) < 2:
            return {name: (name, next(iter(self.models), None)) for name in written}
        return {f"{name}/{model}" if name else model: (name, model) for name in written for model in self.models}

    def _designs_of(self, condition: str | None, model: str | None) -> dict[str, Design]:
        """Return each fold's design. Each task has its own, and other folds share one."""
        policy = with_model(under_condition(self.policy, condition), model)
        if policy.tasks:
            planners = [self._planner(task.policy, task) for task in load_tasks(policy)]
            return {planner.fold_ids[0]: Design(planner, (Stage(None, planner),)) for planner in planners}
        whole = self._planner(as_a_whole(policy))
        stages = stages_of(policy).items()
        design = Design(
            whole, tuple(Stage(n, self._planner(with_model(own, model)) if n else whole) for n, own in stages)
        )
        return dict.fromkeys(whole.fold_ids, design)

    def _planner(self, policy: Policy, task: Task | None = None) -> Planner:
        planner = Planner(policy, exclude=self.exclude, task=task, beside=self._first)
        self._first = self._first or planner
        return planner


def _rebuild(policy: Policy, conditions: Sequence[str | None], models: Sequence[str], exclude: Sequence[str]) -> Study:
    return Study(policy, conditions, models, exclude=exclude)


def _meant_by(name: str | None, variants: dict[str | None, tuple[str | None, str | None]]) -> list[str | None]:
    """Return the conditions that a name stands for.

    None stands for the policy with no condition applied. A run that was made before the policy had any needs that.
    """
    if name is None or name in variants:
        return [name]
    if with_each_model := [known for known, (written, _) in variants.items() if written == name]:
        return with_each_model
    names = [known for known in variants if known]
    hint = suggest(name, names, "conditions") if names else "the policy has no `conditions`"
    raise UsageError(f"there is no condition {name}", hint)

"""What a run was made with, for whoever reads it later."""

import os
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from sandbox.evidence.results import TrialKey
from sandbox.paths.names import is_within
from sandbox.plan.study import Design, Study
from sandbox.store.runs import ConditionInfo, RunInfo

_GIT_TIMEOUT_S = 30


def described(info: RunInfo, study: Study, keys: Sequence[TrialKey]) -> RunInfo:
    """Return a new run's `run.json` with its conditions and models, the project's commit and our version."""
    conditions = tuple(
        ConditionInfo(name=name, folds=tuple(key.fold for key in own), models=_models(study, own))
        for name in study.conditions
        if name and (own := [key for key in keys if key.condition == name])
    )
    commit, dirty = _commit(study.policy.root, map(str, study.exclude))
    return replace(
        info,
        format=2 if conditions or any(map(_needs_format_2, map(study.design, keys))) else 1,
        conditions=conditions,
        models=_models(study, keys),
        model_options=study.models,
        commit=commit,
        dirty=dirty,
        version=version("fold-sandbox"),
    )


def _needs_format_2(design: Design) -> bool:
    """A release that knows only format 1 would overlook earlier stages, and take a scorer's events for the agent's."""
    policy = design.planner.policy
    is_scored_inside = policy.score is not None and policy.score.where != "fresh"
    return bool(design.stages[0].name or is_scored_inside or policy.limits.tokens or policy.limits.cost)


def with_scorers(info: RunInfo, study: Study) -> RunInfo:
    """Return `run.json` with the metrics and pass marks as the policy has them now."""

    def marks(name: str | None, fold: str) -> tuple[str | None, float | None]:
        score = study.design(TrialKey(fold, name)).planner.policy.score
        return (score.metric, score.pass_mark) if score else (None, None)

    conditions = []
    for condition in info.conditions:
        metric, pass_mark = marks(condition.name, condition.folds[0])
        conditions.append(replace(condition, metric=metric, pass_mark=pass_mark))
    metric, pass_mark = (conditions[0].metric, conditions[0].pass_mark) if conditions else marks(None, info.folds[0])
    return replace(info, conditions=tuple(conditions), metric=metric, pass_mark=pass_mark)


def _models(study: Study, keys: Iterable[TrialKey]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(model for key in keys for model in study.design(key).models))


def _commit(project: Path, runs: Iterable[str]) -> tuple[str | None, bool | None]:
    """Return the commit, and whether the project's files differ from it. Stored runs are not among those."""
    commit = _git(project, "rev-parse", "--verify", "HEAD")
    left_out = [f":(exclude,literal){run}" for run in runs if is_within(run, str(project))]
    changes = commit and _git(project, "status", "--porcelain", "--untracked-files=normal", "--", ".", *left_out)
    return commit, None if changes is None else bool(changes)


def _git(project: Path, *arguments: str) -> str | None:
    # Without its optional locks git writes nothing, and so changes no file that a fold may be shown.
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    try:
        done = subprocess.run(command, cwd=project, env=env, capture_output=True, check=True, timeout=_GIT_TIMEOUT_S)
    except (OSError, subprocess.SubprocessError):
        return None
    return os.fsdecode(done.stdout).strip()

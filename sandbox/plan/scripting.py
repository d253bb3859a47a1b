"""Builds the harness's script from a policy, and from its task if it has one."""

import os
from dataclasses import replace

from sandbox.plan.model import Plan
from sandbox.plan.planner import Planner
from sandbox.plan.script import Part, Script
from sandbox.policy.compose import IMAGE_USER, Start
from sandbox.policy.models import Score, Solution, Visible
from sandbox.policy.tasks import LOG_FOLDERS, SOLUTION, TaskStep

_KEEP_ALIVE = ("sh", "-c", "sleep infinity")


def script_of(planner: Planner, plan: Plan, solution: Solution | None = None) -> Script | None:
    """Return what goes with the plan of an agent, or of a solution. With a fresh scorer, nothing does."""
    task, fold = planner.task, plan.fold
    scorer = None if plan.scored_in == "fresh" else planner.score_plan(fold, os.devnull)
    if task is None or plan.image is None or plan.image.problem:
        return Script(scorer=scorer) if scorer else None
    is_reference = solution is not None and solution == planner.policy.check.reference
    return Script(
        folders=LOG_FOLDERS,
        services=services_of(planner, plan, task.start),
        parts={
            turn.number: _part(planner, plan, step, with_solution=is_reference)
            for turn, step in zip(plan.turns, task.steps, strict=False)
        },
        scorer=None if task.steps[0].score else scorer,
        score_is_mean=task.reward_is_mean,
    )


def services_of(planner: Planner, plan: Plan, start: Start) -> Plan | None:
    """Return what a container would start by itself."""
    if plan.image is None:
        return None
    entrypoint = plan.image.entrypoint if start.entrypoint is None else start.entrypoint
    if not (entrypoint or start.command):
        return None
    command = Score(where="live", command=(*entrypoint, *(start.command or _KEEP_ALIVE)), user=IMAGE_USER)
    return planner.harness_plan(plan.fold, command)


def _part(planner: Planner, plan: Plan, step: TaskStep, *, with_solution: bool) -> Part:
    shown = [Visible(from_=step.work_files, to=f"{plan.identity.working_folder}/")] if step.work_files else []
    shown += [Visible(from_=step.solution, to=SOLUTION)] if with_solution and step.solution else []
    files = [replace(planner.harness_plan(plan.fold, Score(visible=tuple(shown))), turns=())] if shown else []
    return Part(
        name=step.name,
        set_up=(*files, *(planner.harness_plan(plan.fold, command) for command in step.set_up)),
        scorer=planner.harness_plan(plan.fold, step.score) if step.score else None,
        needs=step.needs,
    )

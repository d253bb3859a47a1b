"""`sandbox plan`: show what each fold sees and lacks."""

import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sandbox.cli.options import (
    condition_option,
    fold_option,
    json_option,
    model_option,
    policy_option,
    unused_backend_option,
)
from sandbox.cli.results import print_heading
from sandbox.errors import PolicyError

if TYPE_CHECKING:
    from sandbox.plan.planner import Planner


@click.command()
@policy_option
@fold_option
@condition_option
@model_option
@click.option("--why", metavar="PATH", help="Name the rule that shows or removes a host, project or sandbox path.")
@unused_backend_option
@json_option
def command(
    policy_path: Path,
    fold_ids: tuple[str, ...],
    conditions: tuple[str, ...],
    models: tuple[str, ...],
    why: str | None,
    as_json: bool,
) -> None:
    """Show what each fold sees and lacks.

    Nothing runs. There is a row for each fold, or the whole plan of each --fold.
    """
    # Imported here, since `sandbox --help` loads every command.
    from sandbox.evidence.codec import to_json
    from sandbox.plan.study import Study
    from sandbox.policy.loading import load_policy
    from sandbox.store.runs import runs_elsewhere

    if why == "":
        raise click.BadParameter("it needs a path", param_hint="--why")
    study = Study(load_policy(policy_path), conditions, models, exclude=runs_elsewhere())
    keys = study.select(fold_ids)
    if why is None:
        for key in keys:  # a scorer's mistake is better found now than after the agents have run
            study.design(key).planner.as_written.score_plan(key.fold, os.devnull)
    count = len({key.fold for key in keys})
    in_full = bool(fold_ids) or count == 1
    described = []
    for (condition, stage), folds in study.by_stage(keys).items():
        planner = stage.planner.as_written
        if why is None:
            _warn_of_missing_program(planner, folds[0])
        if as_json:
            described += [
                _as_json(planner, fold, why) | {"condition": condition, "stage": stage.name} for fold in folds
            ]
            continue
        print_heading(condition, stage.name)
        if why is None:
            _show(planner, folds, in_full=in_full)
        else:
            _explain(planner, folds, why)
    if as_json:
        click.echo(to_json(({"path": why} if why else {"project": str(study.policy.root)}) | {"folds": described}))
    elif why is None and not in_full:
        click.echo(f"\n{count:,} folds. For one in full, add --fold ID; for one path, --why PATH.")


def _as_json(planner: "Planner", fold: str, why: str | None) -> dict[str, Any]:
    from sandbox.plan.explain import explain
    from sandbox.report.plans import plan_as_json

    if why is None:
        return plan_as_json(planner.plan(fold), planner.disk)
    return {"fold": fold, "why": tuple(explain(planner, fold, why))}


def _show(planner: "Planner", folds: list[str], *, in_full: bool) -> None:
    from rich.console import Console

    from sandbox.report.plans import render_overview, render_plan

    plans = map(planner.plan, folds)
    if in_full:
        for number, plan in enumerate(plans):
            if number:
                click.echo()
            Console(soft_wrap=True).print(render_plan(plan, planner.disk))
    else:
        Console().print(render_overview(plans, planner.disk))


def _warn_of_missing_program(planner: "Planner", fold: str) -> None:
    """Only a launch needs the programs, so the plan is still shown."""
    from sandbox.plan.programs import require_program
    from sandbox.report.wording import printable

    scorer = planner.score_plan(fold, os.devnull)
    for plan in (planner.plan(fold), scorer and scorer.submission, scorer):
        try:
            require_program(planner, plan)
        except PolicyError as error:
            click.echo(f"warning: {printable(error.message)}\nhint: {printable(error.hint or '')}", err=True)


def _explain(planner: "Planner", folds: list[str], path: str) -> None:
    from rich.console import Console

    from sandbox.plan.explain import Reason, explain
    from sandbox.report.plans import render_reasons

    alike: dict[tuple[Reason, ...], list[str]] = defaultdict(list)
    for fold in folds:
        alike[tuple(explain(planner, fold, path))].append(fold)
    Console(soft_wrap=True).print(render_reasons(alike, str(planner.policy.root)))

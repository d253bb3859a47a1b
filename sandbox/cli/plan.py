"""`sandbox plan`: show what each fold sees and lacks."""

import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sandbox.cli.options import fold_option, json_option, policy_option, unused_backend_option
from sandbox.errors import PolicyError

if TYPE_CHECKING:
    from sandbox.plan.planner import Planner


@click.command()
@policy_option
@fold_option
@click.option("--why", metavar="PATH", help="Name the rule that shows or removes a host, project or sandbox path.")
@unused_backend_option
@json_option
def command(policy_path: Path, fold_ids: tuple[str, ...], why: str | None, as_json: bool) -> None:
    """Show what each fold sees and lacks.

    Nothing runs. There is a row for each fold, or the whole plan of each --fold.
    """
    # Imported here, since `sandbox --help` loads every command.
    from sandbox.plan.planner import Planner
    from sandbox.policy.loading import load_policy
    from sandbox.store.runs import runs_elsewhere

    planner = Planner(load_policy(policy_path), exclude=runs_elsewhere())
    folds = planner.select(fold_ids)
    if why is not None:
        _explain(planner, folds, why, as_json=as_json)
    else:
        _show(planner, folds, in_full=bool(fold_ids) or len(folds) == 1, as_json=as_json)


def _show(planner: "Planner", folds: list[str], *, in_full: bool, as_json: bool) -> None:
    from rich.console import Console

    from sandbox.evidence.codec import to_json
    from sandbox.report.plans import plan_as_json, render_overview, render_plan

    for fold in folds:  # a scorer's mistake is better found now than after the agents have run
        planner.score_plan(fold, os.devnull)
    _warn_of_missing_program(planner, folds[0])
    plans = map(planner.plan, folds)
    if as_json:
        described = [plan_as_json(plan, planner.disk) for plan in plans]
        click.echo(to_json({"project": str(planner.policy.root), "folds": described}))
    elif in_full:
        for number, plan in enumerate(plans):
            if number:
                click.echo()
            Console(soft_wrap=True).print(render_plan(plan, planner.disk))
    else:
        Console().print(render_overview(plans, planner.disk))
        click.echo(f"\n{len(folds):,} folds. For one in full, add --fold ID; for one path, --why PATH.")


def _warn_of_missing_program(planner: "Planner", fold: str) -> None:
    """Only a launch needs the programs, so the plan is still shown."""
    from sandbox.plan.programs import require_program
    from sandbox.report.wording import printable

    for plan in (planner.plan(fold), planner.score_plan(fold, os.devnull)):
        try:
            require_program(planner, plan)
        except PolicyError as error:
            click.echo(f"warning: {printable(error.message)}\nhint: {printable(error.hint or '')}", err=True)


def _explain(planner: "Planner", folds: list[str], path: str, *, as_json: bool) -> None:
    from rich.console import Console

    from sandbox.evidence.codec import to_json
    from sandbox.plan.explain import Reason, explain
    from sandbox.report.plans import render_reasons

    if not path:
        raise click.BadParameter("it needs a path", param_hint="--why")
    reasons = {fold: tuple(explain(planner, fold, path)) for fold in folds}
    if as_json:
        click.echo(to_json({"path": path, "folds": [{"fold": fold, "why": why} for fold, why in reasons.items()]}))
        return
    alike: dict[tuple[Reason, ...], list[str]] = defaultdict(list)
    for fold, why in reasons.items():
        alike[why].append(fold)
    Console(soft_wrap=True).print(render_reasons(alike, str(planner.policy.root)))

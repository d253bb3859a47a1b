"""`sandbox check`."""

import sys
from pathlib import Path

import click

from sandbox.cli.options import fold_option, json_option, policy_option
from sandbox.cli.results import print_renderable
from sandbox.evidence.codec import to_json
from sandbox.leaks.scan import scan_folds
from sandbox.plan.planner import Planner
from sandbox.policy.loading import load_policy
from sandbox.report.leaks import render_leaks
from sandbox.store.runs import runs_elsewhere


@click.command("check")
@policy_option
@fold_option
@click.option("--only", type=click.Choice(["leaks"]), multiple=True, required=True, help="Only this probe.")
@json_option
def command(policy_path: Path, fold_ids: tuple[str, ...], only: tuple[str, ...], as_json: bool) -> None:
    """Audit the evaluation before any token is spent."""
    planner = Planner(load_policy(policy_path), exclude=runs_elsewhere())
    folds = list(scan_folds(planner, planner.select(fold_ids)).values())
    verdict, status, reason, code = "valid", "passed", None, 0
    if any(fold.findings for fold in folds):
        verdict, status, code = "defective", "failed", 1
    elif any(fold.not_scanned for fold in folds):
        verdict, status, reason, code = "unverified", "could_not_run", "some files were not fully scanned", 3
    if as_json:
        probes = [{"name": "leaks", "status": status, "reason": reason}]
        click.echo(to_json({"verdict": verdict, "probes": probes, "folds": folds}))
    else:
        print_renderable(render_leaks(folds))
    sys.exit(code)

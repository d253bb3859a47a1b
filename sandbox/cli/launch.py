"""`sandbox launch`."""

import logging
import os
from pathlib import Path
from typing import Any, NoReturn

import click
import msgspec
from click.core import ParameterSource

from sandbox.api import open_workers
from sandbox.batch.launching import Options, launch
from sandbox.batch.preflight import LeakError
from sandbox.batch.workers import DEFAULT_JOBS
from sandbox.cli.main import fail
from sandbox.cli.options import backend_option, condition_option, fold_option, json_option, model_option, policy_option
from sandbox.cli.progress import finish_batch, watching
from sandbox.cli.results import print_heading, print_renderable
from sandbox.evidence.codec import to_json
from sandbox.store.runs import LATEST


@click.command("launch")
@policy_option
@click.option("--folds", "first", type=int, metavar="N", help="Only the first N folds.")
@fold_option
@condition_option
@model_option
@click.option("--skip", multiple=True, metavar="ID", help="Leave this fold out. Repeatable.")
@click.option("--repeat", type=int, metavar="K", help="Run each fold K times.")
@click.option(
    "--jobs", type=int, metavar="N", help=f"How many folds run at once.  [default: all, up to {DEFAULT_JOBS}]"
)
@click.option("--out", metavar="DIR_OR_URL", help="The run's folder.  [default: a new one in your state folder]")
@click.option(
    "--resume",
    is_flag=False,
    flag_value=LATEST,
    metavar="[RUN]",
    help="Go on with a run, by default the latest: keep its finished folds, and run the others.",
)
@click.option("--retry-failed", is_flag=True, help="Resume, and also run again each fold whose status is not ok.")
@click.option("--allow-leaks", is_flag=True, help="Run despite a leak. A fold that opens it is contaminated.")
@click.option(
    "--max-cost", type=float, metavar="USD", help="Start no fold whose limits.cost could take the run past this."
)
@click.option("--cluster", metavar="ADDRESS", help="Run the folds on this Dask scheduler's workers.")
@backend_option
@json_option
@click.pass_context
def command(ctx: click.Context, /, policy_path: Path, cluster: str | None, as_json: bool, **given: Any) -> None:
    """Scan, run, score and audit folds."""
    named = ctx.get_parameter_source("policy_path") != ParameterSource.DEFAULT
    options = Options(policy=policy_path if named else None, **given)
    if cluster is not None and not os.environ.get("SANDBOX_DEBUG"):
        logging.disable()  # Dask logs a traceback for what the folds' results already say
    try:
        with watching() as observer, open_workers(cluster, observer) as workers:
            batch = launch(options, workers, observer)
    except LeakError as error:
        _refuse(error, as_json)
    finish_batch(batch, "sandbox launch --resume", as_json)


def _refuse(error: LeakError, as_json: bool) -> NoReturn:
    from sandbox.report.leaks import render_leaks

    if as_json:
        leaks = [
            msgspec.to_builtins(scan) | {"condition": condition, "stage": stage}
            for (condition, stage), scans in error.scans.items()
            for scan in scans.values()
        ]
        click.echo(to_json({"run": None, "url": None, "folds": [], "means": [], "leaks": leaks}))
    for place, scans in error.scans.items():
        print_heading(*place, stderr=as_json)
        print_renderable(render_leaks(scans), stderr=as_json)
    fail(error, 1)

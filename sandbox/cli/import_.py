"""`sandbox import`."""

from pathlib import Path
from typing import Any

import click

from sandbox.batch.launching import Options
from sandbox.cli.audit import place_options, places
from sandbox.cli.options import backend_option, condition_option, fold_option, json_option, model_option, policy_option
from sandbox.cli.progress import finish_batch, watching
from sandbox.errors import UsageError

_SOURCE = click.Path(path_type=Path, exists=True, resolve_path=True)


@click.command("import")
@click.option("--outputs", type=_SOURCE, metavar="DIR", help="Has a folder or a file for each fold, named by its ID.")
@click.option("--transcripts", type=_SOURCE, metavar="DIR", help="Likewise. A fold that has none is unverified.")
@place_options
@policy_option
@fold_option
@condition_option
@model_option
@click.option("--out", metavar="DIR_OR_URL", help="The run's folder.  [default: a new one in your state folder]")
@backend_option
@json_option
def command(
    outputs: Path | None,
    transcripts: Path | None,
    project_root: str | None,
    workspace: str | None,
    policy_path: Path,
    as_json: bool,
    **given: Any,
) -> None:
    """Make a run of outputs and transcripts from elsewhere.

    It is judged by its transcripts and scored by the policy, and can then be compared and reported like any other.
    """
    from sandbox.batch.importing import Sources, import_run  # the transcripts' readers are slow to import

    if not (outputs or transcripts):
        raise UsageError("there is nothing to import", "give --outputs DIR, --transcripts DIR or both")
    root, folder = places(project_root, workspace)
    sources = Sources(outputs=outputs, transcripts=transcripts, project_root=root, workspace=folder)
    with watching() as observer:
        batch = import_run(sources, Options(policy=policy_path, **given), observer)
    finish_batch(batch, "sandbox score", as_json)

"""`sandbox audit`. Each of its two forms imports only what it needs."""

import posixpath
from collections.abc import Callable
from pathlib import Path

import click

from sandbox.cli.options import (
    condition_option,
    fold_option,
    json_option,
    policy_option,
    run_argument,
    unused_backend_option,
)
from sandbox.cli.results import finish
from sandbox.errors import UsageError
from sandbox.evidence.results import FoldResult, with_judgement
from sandbox.store.lookup import open_run
from sandbox.store.runs import is_remote


def place_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say where a transcript's paths start."""
    workspace = "Where the agent's files were; {fold} is filled in. [default: worked out]"
    root = "Where the project was in the transcript's run. [default: worked out]"
    function = click.option("--workspace", metavar="PATH", help=workspace)(function)
    return click.option("--project-root", metavar="PATH", help=root)(function)


def places(project_root: str | None, workspace: str | None) -> tuple[str, str]:
    """Return those options' paths, each absolute or empty."""
    root = _place("--project-root", project_root, "")
    return root, _place("--workspace", workspace, root)


@click.command("audit")
@run_argument
@click.option(
    "--transcript",
    type=click.Path(path_type=Path),
    metavar="PATH",
    help="Judge this transcript, or folder of them, from a run made elsewhere. Needs the policy and --fold.",
)
@place_options
@policy_option
@fold_option
@condition_option
@unused_backend_option
@json_option
def command(
    run: str | None,
    transcript: Path | None,
    project_root: str | None,
    workspace: str | None,
    policy_path: Path,
    fold_ids: tuple[str, ...],
    conditions: tuple[str, ...],
    as_json: bool,
) -> None:
    """Judge stored evidence again, from the run's folder alone.

    RUN is a folder, a URL or an ID, and by default the latest. Nothing in it is changed.
    """
    if transcript is None:
        if project_root or workspace:
            raise UsageError("--project-root and --workspace go only with --transcript")
        from sandbox.batch.scorers import audit_folds

        stored = open_run(run)
        results = audit_folds(stored, list(stored.folds(fold_ids, conditions)))
        url = run if is_remote(run) else None
        finish(results, run=str(stored.dir), url=url, metric=stored.info.metric, as_json=as_json)
    if run is not None:
        raise UsageError("give either RUN or --transcript")
    if not transcript.exists():
        raise UsageError(f"there is no transcript at {transcript}")
    transcript = transcript.absolute()
    results = _audit_transcripts(transcript, policy_path, fold_ids, conditions, places(project_root, workspace))
    finish(results, run=str(transcript), as_json=as_json)


def _place(flag: str, given: str | None, start: str) -> str:
    """The path is another machine's, so nothing here can complete it."""
    path = posixpath.normpath(posixpath.join(start, given)) if given else ""
    if given and (not path.startswith("/") or path == "/"):
        raise UsageError(f"{flag} must be a folder's absolute path, as the transcript spells it, and not {given}")
    return path


def _audit_transcripts(
    path: Path, policy_path: Path, fold_ids: tuple[str, ...], conditions: tuple[str, ...], starts: tuple[str, str]
) -> list[FoldResult]:
    from sandbox.batch.by_fold import by_fold
    from sandbox.invigilator.verdict import decide
    from sandbox.plan.study import Study
    from sandbox.policy.loading import load_policy
    from sandbox.transcripts.calls import transcript_evidence
    from sandbox.transcripts.locating import Places

    study = Study(load_policy(policy_path), conditions)
    if study.conditions[1:]:
        raise UsageError(f"which condition is {path.name} from?", f"name one, as in --condition {study.conditions[0]}")
    keys, results = {key.fold: key for key in study.select(fold_ids)}, []
    known = [key.fold for key in study.select()]
    paths = dict.fromkeys(keys, path) if len(keys) == 1 else by_fold(path, list(keys), known, named=bool(fold_ids))
    for fold, own in paths.items():
        planner = study.design(key := keys[fold]).planner.as_written
        ended = FoldResult(fold=fold, condition=key.condition, dir=str(own), status="ok", verdict="unverified")
        given = Places(*(place.replace("{fold}", fold) for place in starts))
        results.append(with_judgement(ended, decide(transcript_evidence(planner.view(fold), own, given))))
    return results

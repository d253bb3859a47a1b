"""`sandbox diff`: what a run changed in its writable copies."""

import click

from sandbox.changes.review import Review, read_reviews
from sandbox.cli.options import (
    condition_option,
    fold_option,
    json_option,
    run_argument,
    unused_backend_option,
    unused_policy_option,
)
from sandbox.evidence.codec import to_json
from sandbox.report.diffs import diff_lines, notes_on
from sandbox.report.wording import fold_name, printable
from sandbox.store.lookup import open_run

_COLOURS = {"+": "green", "-": "red", "@": "cyan", "#": "yellow"}


@click.command("diff")
@run_argument
@fold_option
@condition_option
@click.option("--stat", "as_list", is_flag=True, help="Only list the paths, with counts of lines.")
@unused_policy_option
@unused_backend_option
@json_option
def command(
    run: str | None, fold_ids: tuple[str, ...], conditions: tuple[str, ...], as_list: bool, as_json: bool
) -> None:
    """Show what a run changed in its writable copies.

    RUN is a run's folder, URL or ID, and defaults to the latest. `sandbox apply` brings the changes back.
    """
    opened = open_run(run)
    reviews = read_reviews(opened, fold_ids, conditions)
    if as_json:
        click.echo(to_json({"run": str(opened.dir), "folds": [_as_object(review) for review in reviews]}))
        return
    if not reviews:
        click.echo("No changes.", err=True)
    for review in reviews:
        if reviews[1:]:
            click.secho(printable(f"# fold {fold_name(review.record)}"), fg=_COLOURS["#"])
        for line in diff_lines(review, as_list=as_list):
            colour = _COLOURS.get(line[:1])
            click.secho(printable(line, keep="\t"), fg=colour, bold=line.startswith("diff ") or None)


def _as_object(review: Review) -> dict[str, object]:
    changes = [
        {
            "path": review.name(change.host_path),
            "action": change.action,
            "guest_path": change.guest_path,
            "host_path": change.host_path,
            "before": change.before,
            "after": change.after,
            "notes": list(notes_on(change)),
        }
        for change in review.changes
    ]
    return {
        "fold": review.record.fold,
        "condition": review.record.key.condition,
        "repeat": review.record.key.repeat,
        "complete": review.complete,
        "changes": changes,
        "left_out": [review.name(path) for path in review.left_out],
    }

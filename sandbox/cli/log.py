"""`sandbox log`: what a run read, wrote, ran, contacted and missed."""

import json
import sys
from collections.abc import Iterable, Iterator

import click

from sandbox.cli.options import (
    condition_option,
    fold_option,
    json_option,
    run_argument,
    unused_backend_option,
    unused_policy_option,
)
from sandbox.cli.streams import stdout_is_read
from sandbox.errors import UsageError
from sandbox.evidence.codec import to_json
from sandbox.report.accesses import Access
from sandbox.report.log import KINDS, Selection, table_lines
from sandbox.report.wording import plural
from sandbox.store.folds import FoldRecord
from sandbox.store.lookup import open_run


@click.command("log")
@run_argument
@fold_option
@condition_option
@click.option("--kind", "kinds", multiple=True, type=click.Choice(KINDS), help="Only this kind. Repeatable.")
@click.option("--path", "globs", multiple=True, metavar="GLOB", help="Only paths or hosts that match. Repeatable.")
@click.option("--all", "everything", is_flag=True, help="Also list look-ups, and reads of the system and tools.")
@click.option("--jsonl", "as_lines", is_flag=True, help="Print one JSON object for each access.")
@click.option("--atif", is_flag=True, help="Print each trial's conversation with its model, as one line of ATIF.")
@unused_policy_option
@unused_backend_option
@json_option
def command(
    run: str | None,
    fold_ids: tuple[str, ...],
    conditions: tuple[str, ...],
    kinds: tuple[str, ...],
    globs: tuple[str, ...],
    everything: bool,
    as_lines: bool,
    atif: bool,
    as_json: bool,
) -> None:
    """List what a run read, wrote, ran, contacted and missed.

    RUN is a run's folder, URL or ID, and defaults to the latest. Exits with 3 if the log has a gap.
    """
    if as_json + as_lines + atif > 1:
        raise UsageError("--json, --jsonl and --atif exclude each other", "choose one")
    selection = Selection(kinds, globs, everything=everything)
    opened = open_run(run)
    records = list(opened.folds(fold_ids, conditions))
    if atif:
        sys.exit(_print_conversations(records))
    accesses = selection.accesses(records)
    if as_json:
        lines = _one_object(str(opened.dir), accesses)
    else:
        lines = (to_json(access, indent=None) for access in accesses) if as_lines else table_lines(accesses, records)

    sys.stdout.writelines(line + "\n" for line in lines)
    if stdout_is_read() and selection.routine:
        click.echo(f"{plural(selection.routine, 'routine event')} left out: --all lists them", err=True)
    sys.exit(3 if selection.gaps else 0)


def _print_conversations(records: Iterable[FoldRecord]) -> int:
    from sandbox.transcripts.trajectories import trajectory_of  # the readers are slow to import

    incomplete = []
    for record in (part for trial in records for part in trial.all_stages()):
        if trajectory := trajectory_of(record.conversation(), record.run_id, record.key):
            click.echo(to_json(trajectory, indent=None))
            incomplete.append("notes" in trajectory)
    if not incomplete:
        hint = "one is kept when the model's key is a secret with an `upstream`, unless agent.keep_conversation is off"
        raise UsageError("no conversation was kept", hint)
    return 3 if any(incomplete) else 0


def _one_object(run_dir: str, accesses: Iterable[Access]) -> Iterator[str]:
    yield f'{{"run": {json.dumps(run_dir)}, "accesses": ['
    for position, access in enumerate(accesses):
        yield ("," if position else " ") + to_json(access, indent=None)
    yield "]}"

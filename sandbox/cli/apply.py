"""`sandbox apply`: bring a run's changes back to the project."""

import sys
from collections.abc import Mapping, Sequence

import click
from wcmatch import glob

from sandbox.changes.apply_checks import ApplyChecks, check_changes
from sandbox.changes.applying import apply
from sandbox.changes.capture import Change
from sandbox.changes.review import Review, read_reviews
from sandbox.cli.main import fail
from sandbox.cli.options import (
    condition_option,
    fold_option,
    json_option,
    run_argument,
    unused_backend_option,
    unused_policy_option,
)
from sandbox.errors import UsageError
from sandbox.evidence.codec import to_json
from sandbox.paths.names import lineage
from sandbox.report.wording import fold_name, plural, printable
from sandbox.store.lookup import open_run
from sandbox.store.runs import Run, local_path, runs_elsewhere, state_folder

_MOST_SHOWN = 30


@click.command("apply")
@run_argument
@fold_option
@condition_option
@click.option("--repeat", type=click.IntRange(min=1), metavar="K", help="Which repeat of the fold.")
@click.option("--only", multiple=True, metavar="GLOB", help="Apply only this, and what is in it. Repeatable.")
@click.option("--skip", multiple=True, metavar="GLOB", help="Leave out this, and what is in it. Repeatable.")
@click.option("-n", "--dry-run", is_flag=True, help="Check everything, and write nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask about files that would run by themselves.")
@unused_policy_option
@unused_backend_option
@json_option
def command(
    run: str | None,
    fold_ids: tuple[str, ...],
    conditions: tuple[str, ...],
    repeat: int | None,
    only: tuple[str, ...],
    skip: tuple[str, ...],
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Bring a run's changes back to the files that they were copied from.

    RUN defaults to the latest. Everything is checked first: if any change is refused, nothing is
    written and the exit code is 1.
    """
    opened = open_run(run)
    reviews = [
        review for review in read_reviews(opened, fold_ids, conditions) if repeat in (None, review.record.key.repeat)
    ]
    if len(reviews) > 1:
        names = ", ".join(fold_name(review.record) for review in reviews[:10])
        raise UsageError(
            f"{len(reviews)} folds have changes: {names}",
            "choose one with --fold, and --condition or --repeat if needed",
        )
    if not reviews:
        _report(opened, None, ApplyChecks(), as_json=as_json, written=False)
        return
    review = reviews[0]
    changes = _select(review, only, skip)
    checks = check_changes(review, changes)
    doubts = _doubts(opened, review, checks)
    if note := review.note_on_caches():
        click.echo(printable(note), err=True)
    _tell(review, "careful", doubts)
    _tell(review, "refused", checks.refused)
    obstacle = None
    if checks.refused:
        obstacle = "nothing was applied\nhint: leave out what is refused with --skip GLOB"
    elif doubts and not (yes or dry_run):
        obstacle = _ask()
        if not obstacle and check_changes(review, changes) != checks:
            obstacle = "nothing was applied, because the project changed during the question\nhint: apply again"
    if written := not (obstacle or dry_run):
        apply(review, checks.pending)
    if as_json or not obstacle:
        _report(opened, review, checks, as_json=as_json, written=written)
    if obstacle:
        fail(obstacle, 1)


def _select(review: Review, only: Sequence[str], skip: Sequence[str]) -> list[Change]:
    def matching(pattern: str) -> set[str]:
        matcher = glob.compile(pattern.removeprefix("./").rstrip("/"), flags=glob.GLOBSTAR | glob.DOTGLOB)
        paths = (change.host_path for change in review.changes)
        found = {path for path in paths if any(matcher.match(review.name(above)) for above in lineage(path))}
        if not found:
            raise UsageError(f"{pattern} matches no change", "`sandbox diff --stat` lists them")
        return found

    if not review.complete and not only:
        raise UsageError(
            "not all of this run's changes were kept, so applying the rest could lose a file that was moved",
            "name what you want with --only GLOB",
        )
    chosen = set[str]().union(*map(matching, only)) if only else {change.host_path for change in review.changes}
    chosen -= set[str]().union(*map(matching, skip))
    arriving = (change.host_path for change in review.changes if change.after and change.host_path in chosen)
    chosen |= {above for path in arriving for above in lineage(path)}
    return [change for change in review.changes if change.host_path in chosen]


def _doubts(run: Run, review: Review, checks: ApplyChecks) -> dict[str, str]:
    """Return what to ask about. A run from elsewhere says itself where its changes go, and could say anything."""
    if run.dir.parent == local_path(state_folder() / "runs") or str(run.dir) in runs_elsewhere():
        return checks.triggers
    tops = dict.fromkeys(review.entry(change).host_path for change in checks.pending)
    return {top: f"the run was not made here, and it writes in {top}" for top in tops} | checks.triggers


def _ask() -> str | None:
    """Return why not to go on, if so."""
    if not (sys.stdin and sys.stdin.isatty()):
        return (
            "nothing was applied, with no terminal to ask on\nhint: read `sandbox diff`, then use --yes or --skip GLOB"
        )
    return None if click.confirm("Apply these too?", err=True) else "nothing was applied"


def _tell(review: Review, label: str, reasons: Mapping[str, str]) -> None:
    # Every doubt is shown, or a crowd of harmless ones could push the one that matters out of sight.
    most = len(reasons) if label == "careful" else _MOST_SHOWN
    for path, reason in list(reasons.items())[:most]:
        click.echo(printable(f"{label}: {review.name(path)}: {reason}"), err=True)
    if len(reasons) > most:
        click.echo(f"{label}: {len(reasons) - most:,} more", err=True)


def _report(run: Run, review: Review | None, checks: ApplyChecks, *, as_json: bool, written: bool) -> None:
    name = review.name if review else str
    pending = [change for change in checks.pending if change.host_path not in checks.refused]
    if as_json:
        notes = {"refused": checks.refused, "careful": checks.triggers, "kept": checks.kept}
        lists = {key: [{"path": name(p), "reason": r} for p, r in reasons.items()] for key, reasons in notes.items()}
        changes = [{"path": name(change.host_path), "action": change.action} for change in pending]
        click.echo(to_json({"run": str(run.dir), "applied": written, "changes": changes, **lists}))
        return
    shown, objects = review.listed(pending) if review else ([], [])
    for line in (*objects, *(f"{change.action:9}{name(change.host_path)}" for change in shown)):
        click.echo(printable(line))
    for path, reason in checks.kept.items():
        click.echo(printable(f"kept     {name(path)}: {reason}"))
    if pending:
        click.echo(f"{'Applied' if written else 'Would apply'} {plural(len(shown) + len(objects), 'change')}.")
    else:
        click.echo("Already applied." if checks.already_applied else "No changes.")

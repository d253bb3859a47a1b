"""`sandbox check`."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import click
import msgspec

from sandbox.checks.checking import check, select_probes
from sandbox.checks.inputs import inputs_digest
from sandbox.checks.model import PROBES, Checked
from sandbox.cli.options import backend_option, condition_option, fold_option, json_option, policy_option
from sandbox.cli.results import print_heading, print_renderable
from sandbox.errors import SandboxError, UsageError
from sandbox.evidence.codec import to_json
from sandbox.evidence.results import TrialKey
from sandbox.plan.study import Study
from sandbox.policy.loading import load_policy
from sandbox.store.runs import runs_elsewhere

_EXIT_CODES = {"valid": 0, "unverified": 3, "defective": 1}
"""From best to worst."""
_PROBE_LIST = "\b\nProbes:\n" + "\n".join(f"  {probe.name:17}{probe.claim}" for probe in PROBES)


@click.command("check", epilog=_PROBE_LIST)
@policy_option
@fold_option
@condition_option
@click.option("--only", multiple=True, metavar="PROBE", help="Only this probe, or those of this defect. Repeatable.")
@click.option("--card", type=click.Path(path_type=Path, dir_okay=False), help="Write a Markdown environment card.")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="How many sandboxes run at once.  [default: by CPUs]")
@backend_option
@json_option
def command(
    policy_path: Path,
    fold_ids: tuple[str, ...],
    conditions: tuple[str, ...],
    only: tuple[str, ...],
    card: Path | None,
    jobs: int | None,
    backend: str,
    as_json: bool,
) -> None:
    """Find leaks and broken scoring before any token is spent."""
    probes = select_probes(only)
    if card and not os.access(card if card.exists() else card.parent, os.W_OK):
        raise UsageError(f"cannot write the card to {card}", "name a file in a folder that exists and is yours")
    study = Study(load_policy(policy_path), conditions, exclude=runs_elsewhere())
    parts: dict[str | None, list[TrialKey]] = {}
    for key in study.select(fold_ids):
        parts.setdefault(key.condition, []).append(key)
    results, cards = [], []
    for condition, keys in parts.items():
        with _watching() as progress:
            digest = inputs_digest(study, keys) if card else ""  # of the files as they are before the probes
            checked = check(study, keys, probes, backend=backend, jobs=jobs, progress=progress)
        results.append((condition, checked))
        cards.append((checked, ", ".join(filter(None, (study.policy.root.name, condition))), digest))
        if not as_json:
            from sandbox.report.checks import render_checks

            print_heading(condition)
            print_renderable(render_checks(checked))
    verdict = max((checked.verdict for _, checked in results), key=list(_EXIT_CODES).index)
    if as_json:
        click.echo(to_json(_all_as_json(results) | {"verdict": verdict}))
    elif results[1:]:
        click.echo(f"\nVerdict over all: {verdict}")
    if card:
        from sandbox.report.card import render_card

        try:
            card.write_text("\n".join(render_card(*one) for one in cards), encoding="utf-8")
        except OSError as error:
            raise UsageError(f"cannot write the card to {card}: {error.strerror}", "name another file") from error
    sys.exit(_EXIT_CODES[verdict])


@contextlib.contextmanager
def _watching() -> Iterator[Callable[[str], None]]:
    """Show what is going on, if on a terminal, and let SIGTERM clean up as Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.text import Text

            from sandbox.report.wording import printable

            with Console(stderr=True).status("Checking") as status:
                yield lambda text: status.update(Text(printable(text)))
        else:
            yield lambda text: None
    except KeyboardInterrupt:
        raise SandboxError("interrupted, so there is no verdict") from None


def _all_as_json(results: list[tuple[str | None, Checked]]) -> dict[str, object]:
    """Join the lists of each condition's check, with the condition on each entry."""
    parts = [(condition, msgspec.to_builtins(_as_json(checked))) for condition, checked in results]
    lists = {
        name: [entry | {"condition": condition} for condition, part in parts for entry in part[name]]
        for name in ("probes", "findings", "folds")
    }
    defects = list(dict.fromkeys(defect for _, checked in results for defect in checked.defects))
    return {**parts[0][1], **lists, "defects": defects}


def _as_json(checked: Checked) -> dict[str, object]:
    folds: dict[str | None, dict[str, list[object]]] = {
        fold: {"findings": [], "warnings": [], "not_scanned": []} for fold in (None, *checked.folds)
    }
    for scan in checked.leaks:
        for key, found in folds[scan.fold].items():
            found.extend(getattr(scan, key))
    for finding in (finding for probe in checked.probes for finding in probe.findings):
        folds[finding.fold]["findings"].append(finding)
    keys = ("name", "defect", "status", "reason", "tested", "not_checked", "warnings")
    return {
        "verdict": checked.verdict,
        "defects": checked.defects,
        "backend": checked.backend,
        "probes": [{key: getattr(probe, key) for key in keys} for probe in checked.probes],
        "findings": folds.pop(None)["findings"],
        "folds": [{"fold": fold, **found} for fold, found in folds.items()],
    }

"""What `sandbox exec` tells its user on stderr, before and after the command."""

import contextlib
import os
import shlex
import shutil
from collections.abc import Iterator, Sequence

from sandbox.changes.capture import INDEX, Changes
from sandbox.evidence.codec import from_json
from sandbox.evidence.results import FoldResult
from sandbox.plan.model import OUTPUT, WORKSPACE, Plan
from sandbox.store.folds import FoldRecord

_MOST_SHOWN = 5
_NOT_FOUND = 127


def before_command(plan: Plan, hide: Sequence[str]) -> Iterator[str]:
    """Say where the view is not what the flags suggest. A mistyped glob leaves in view what it was meant to hide."""
    used = {absence.rule for absence in plan.absent}
    for pattern in hide:
        if f"--hide {pattern}" not in used:
            yield f"--hide {pattern} hides nothing: a glob starts at this folder, and **/ matches at any depth"
    shown = {entry.host_path for entry in plan.entries}
    for top in (entry.host_path for entry in plan.entries if entry.guest_path == WORKSPACE):
        if os.path.lexists(covered := os.path.join(top, "output")) and covered not in shown:
            yield f"{covered} is not shown, since {OUTPUT} is the sandbox's own"


def after_command(record: FoldRecord, result: FoldResult, run: str) -> Iterator[str]:
    """Yield the findings, and where to look next."""
    yield from (f"{finding.kind}: {finding.path}: {finding.message}" for finding in result.findings[:_MOST_SHOWN])
    if len(result.findings) > _MOST_SHOWN:
        yield f"and {len(result.findings) - _MOST_SHOWN} more findings: sandbox audit {run}"
    if result.status != "interrupted":
        yield from (f"unverified: {gap}" for gap in result.gaps[:_MOST_SHOWN])
    yield from result.warnings[:_MOST_SHOWN]
    with contextlib.suppress(OSError):
        if os.listdir(record.output):
            yield f"outputs are in {record.output}"
    index = record.dir / "changes" / INDEX
    if index.exists() and (not (stored := from_json(index.read_bytes(), Changes)).complete or stored.changes):
        yield f"there are changes to review: sandbox diff {run}"


def missing_flags(plan: Plan, record: FoldRecord, exit_code: int, program: str) -> Iterator[str]:
    """Name the flags that a failed command may have lacked."""
    is_ours_alone = exit_code == _NOT_FOUND and not plan.image and "/" not in program and shutil.which(program)
    if is_ours_alone and not any(event.kind == "run" and not event.error for event in record.events()):
        yield f"hint: {program} is no part of the system; add --tool {shlex.quote(program)}"
    histories = {
        absence.guest_path: absence.host_path
        for absence in plan.absent
        if absence.guest_path.endswith("/.git") and not absence.rule.startswith("--hide")
    }
    if histories and (sought := next((e.resolved for e in record.events() if e.resolved in histories), None)):
        path = shlex.quote(os.path.relpath(histories[sought], plan.project))
        yield f"hint: {path} is absent unless named; add --read {path}, or --write {path}"

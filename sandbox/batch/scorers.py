"""Which scorer gave each score. A run has one scorer, and a score from any other is marked."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sandbox.batch.scoring import DIGEST
from sandbox.errors import UsageError
from sandbox.evidence.results import FoldResult
from sandbox.paths.files import read_regular
from sandbox.store.folds import SCORE, FoldRecord
from sandbox.store.runs import Run
from sandbox.trial.auditing import audit_fold

OTHER_SCORER = "its score is from an earlier scorer than the run's\nhint: score every fold again with `sandbox score`"


def scored_by(record: FoldRecord) -> str:
    """Return the digest of the scorer that gave a fold its score, or nothing if none is known to have."""
    try:
        return "" if record.score_damage() else read_regular(record.dir / SCORE / DIGEST, 256).decode(errors="replace")
    except OSError:
        return ""


def mark_other_scorers(run: Run, records: Sequence[FoldRecord], results: Iterable[FoldResult]) -> list[FoldResult]:
    """Give a score error to each result whose score is not from the scorer that the run was last given."""
    try:
        scorers, error = {key: inputs.scorer for key, inputs in run.inputs().items()}, OTHER_SCORER
    except UsageError as damage:
        scorers, error = dict.fromkeys(run.info.keys, ("unknown",)), f"its scorer is unknown: {damage.message}"

    def is_other(record: FoldRecord) -> bool:
        wanted = scorers.get(record.key.first)  # the first release kept none
        return bool(wanted and scored_by(record) not in wanted and not record.score_damage())

    return [
        replace(result, score_error=error) if result.score is not None and is_other(record) else result
        for record, result in zip(records, results, strict=True)
    ]


def audit_folds(run: Run, records: Sequence[FoldRecord]) -> list[FoldResult]:
    """Judge some of a run's stored trials again, and check that their scores are from its scorer."""
    return mark_other_scorers(run, records, map(audit_fold, records))

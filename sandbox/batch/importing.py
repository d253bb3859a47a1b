"""Makes a run of outputs and transcripts from elsewhere. Its verdicts rest on those transcripts alone."""

import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from sandbox.batch import preflight, provenance
from sandbox.batch.attempts import Job
from sandbox.batch.by_fold import by_fold
from sandbox.batch.launching import Options, prepare_workers
from sandbox.batch.observers import Observer
from sandbox.batch.scheduling import Batch, run_batch
from sandbox.batch.workers import LocalWorkers
from sandbox.errors import UsageError
from sandbox.evidence.gaps import Gap
from sandbox.evidence.results import FoldResult, Judgement, TrialKey, with_judgement
from sandbox.invigilator.verdict import decide
from sandbox.paths.files import walk
from sandbox.paths.names import relative
from sandbox.plan.model import OUTPUT
from sandbox.plan.study import Study
from sandbox.policy.loading import load_policy
from sandbox.store import runs
from sandbox.store.folds import FoldRecord
from sandbox.store.run_lock import HeldRun, claim_folder
from sandbox.store.runs import FoldInputs, RunInfo
from sandbox.store.seals import write_seal
from sandbox.transcripts.calls import transcript_evidence
from sandbox.transcripts.locating import Places
from sandbox.trial.endings import missing_outputs
from sandbox.trial.trial import lay_out

_NO_TRANSCRIPT = Gap("transcript", "it was made elsewhere, and has no transcript")


@dataclass(frozen=True, slots=True, kw_only=True)
class Sources:
    """Folders with a file or a folder for each fold, and where the transcripts' paths start."""

    outputs: Path | None
    transcripts: Path | None
    project_root: str = ""
    workspace: str = ""


def import_run(sources: Sources, options: Options, observer: Observer) -> Batch:
    """Copy, judge, seal and score each fold that has something. Raises SandboxError only if none was stored."""
    policy, run_id = load_policy(str(options.policy or "sandbox.yaml")), runs.new_run_id()
    with claim_folder(options.out, run_id) as (folder, remote):
        study = Study(policy, options.conditions, options.models, exclude=(str(folder), *runs.runs_elsewhere()))
        if study.conditions[1:]:
            raise UsageError("which condition are these from?", f"name one, as in --condition {study.conditions[0]}")
        wanted, known = ([key.fold for key in study.select(ids)] for ids in (options.fold_ids, ()))
        outputs, transcripts = (
            by_fold(path, wanted, known, named=bool(options.fold_ids)) if path else {}
            for path in (sources.outputs, sources.transcripts)
        )
        keys = [key for key in study.select(options.fold_ids) if key.fold in outputs or key.fold in transcripts]
        if any(score.where != "fresh" for own in study.by_planner(keys) if (score := own.policy.score)):
            raise UsageError(
                "the scorer needs the agent's final files, and an import has only its outputs",
                "use `score.where: fresh`",
            )
        folds, project = tuple(key.fold for key in keys), str(policy.root)
        info = RunInfo(
            id=run_id,
            kind="import",
            started_at=time.time(),
            folds=folds,
            project=project,
            policy=str(policy.sources[0]),
            url=remote.url if remote else None,
        )
        run = runs.write_info(folder, provenance.with_scorers(provenance.described(info, study, keys), study))
        scorers, records = preflight.scorer_digests(study, run, keys), list(run.folds())
        jobs = [Job(record=record, rescore=True, scorer_digest=scorers[record.key][0]) for record in records]
        study.fetch_images((key for key in keys if study.design(key).planner.policy.score), observer.note)
        prepare_workers(workers := LocalWorkers(observer.note), run, study, options.backend, jobs)
        for record in records:
            _store(study, record, outputs.get(record.fold), transcripts.get(record.fold), sources)
        run.write_inputs({key: FoldInputs(digest="", tokens=_tokens(study, key), scorer=scorers[key]) for key in keys})
        runs.remember(run)
        if absent := len(wanted) - len(keys):
            observer.note(f"{absent} of {len(wanted)} folds have nothing there, and are left out of the run.")
        return run_batch(HeldRun(run, remote), records, jobs, workers, options.jobs, observer)


def _tokens(study: Study, key: TrialKey) -> tuple[str, ...]:
    planner = study.design(key).planner.as_written
    return tuple(token for item in planner.view(key.fold).held for token in planner.held_out(item).tokens)


def _store(study: Study, record: FoldRecord, outputs: Path | None, transcript: Path | None, sources: Sources) -> None:
    design = study.design(record.key)
    plan = design.planner.as_written.view(record.fold)
    lay_out(record, plan, None)
    judgement, warnings = Judgement(verdict="unverified", gaps=(_NO_TRANSCRIPT,), evidence="transcript"), []
    if outputs:
        # A lone file bears the fold's name, and stands for the table that is scored, or else the one output.
        scorer = design.planner.as_written.score_plan(record.fold, os.devnull)
        names = [one.path for one in plan.outputs if not one.optional and not set(one.path) & set("*?[")]
        names = [relative(scorer.table.output, OUTPUT)] if scorer and scorer.table and not scorer.submission else names
        warnings += _copy(outputs, record.output, names[0] if len(names) == 1 else outputs.name)
    if transcript:
        warnings += _copy(transcript, record.dir / "transcript", transcript.name)
        places = Places(*(place.replace("{fold}", record.fold) for place in (sources.project_root, sources.workspace)))
        judgement = decide(transcript_evidence(plan, transcript, places))
    key = record.key
    ended = FoldResult(
        fold=key.fold,
        condition=key.condition,
        status="ok",
        verdict="unverified",
        warnings=(*warnings, *missing_outputs(plan, record.output)),
        models=design.models,
    )
    write_seal(record.dir, record.run_id, with_judgement(ended, judgement), (), judgement, durable=False)


def _copy(source: Path, target: Path, name: str) -> list[str]:
    """Copy files, and return a warning of any left behind. An agent made them, so links are not followed."""
    found = [(name, source)] if not source.is_dir() else [(own, Path(entry.path)) for own, entry in walk(source)]
    left = [own for own, path in found if path.is_symlink() or not (path.is_file() or path.is_dir())]
    for own, path in found:
        if own not in left and path.is_file():
            (target / own).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target / own)
    return [f"not collected, a link or special file: {', '.join(left[:5])}"] if left else []

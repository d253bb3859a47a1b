"""A launch from its options to its results: a new run, a resumed one, or one scored again."""

import math
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sandbox.batch import preflight, provenance
from sandbox.batch.attempts import Job, ended_attempt
from sandbox.batch.observers import Observer
from sandbox.batch.scheduling import Batch, run_batch, run_loop
from sandbox.batch.scorers import scored_by
from sandbox.batch.spending import Spending
from sandbox.batch.workers import LocalWorkers, Setup, Workers
from sandbox.errors import UsageError
from sandbox.evidence.results import TrialKey
from sandbox.evidence.scans import FoldLeaks
from sandbox.plan.study import Study
from sandbox.policy.loading import load_policy
from sandbox.policy.models import Policy
from sandbox.store import runs
from sandbox.store.folds import FoldRecord
from sandbox.store.run_lock import HeldRun, claim_folder, take_run
from sandbox.store.runs import LATEST, FoldInputs, Location, Run, RunInfo

MAX_REPEAT = 10_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The options of `sandbox launch`. None means that one was not given."""

    policy: Policy | Location | None = None
    fold_ids: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    first: int | None = None
    repeat: int | None = None
    jobs: int | None = None
    out: Location | None = None
    backend: str = "auto"
    resume: Location | None = None
    retry_failed: bool = False
    allow_leaks: bool = False
    max_cost: float | None = None

    def __post_init__(self) -> None:
        for name, count in (("folds", self.first), ("repeat", self.repeat), ("jobs", self.jobs)):
            if count is not None and count < 1:
                raise UsageError(f"--{name} must be at least 1, not {count}")
        if self.repeat and self.repeat > MAX_REPEAT:
            raise UsageError(f"--repeat must be at most {MAX_REPEAT}, not {self.repeat}")
        if self.max_cost is not None and not 0 < self.max_cost < math.inf:
            raise UsageError(f"--max-cost must be a number of dollars above 0, not {self.max_cost}")
        if self.out == "":
            raise UsageError("--out is empty", "is a variable in the command not set?")


def launch(options: Options, workers: Workers, observer: Observer) -> Batch:
    """Scan, run, score and audit folds. Raises SandboxError only if none has started."""
    if options.resume is not None or options.retry_failed:
        return _resume(options, workers, observer)
    policy = _load(options.policy or "sandbox.yaml")
    run_id = runs.new_run_id()
    # The folder comes before the planner, which can leave out of a visible folder only what is there.
    with claim_folder(options.out, run_id) as (folder, remote):
        study = Study(policy, options.conditions, options.models, exclude=_exclude(folder))
        policy, keys = study.policy, study.select(options.fold_ids, options.skip, options.first)
        info = RunInfo(
            id=run_id,
            kind="launch",
            started_at=time.time(),
            folds=tuple(dict.fromkeys(key.fold for key in keys)),
            repeat=options.repeat or 1,
            project=str(policy.root),
            policy=str(policy.sources[0]) if policy.sources and not isinstance(options.policy, Policy) else None,
            allow_leaks=options.allow_leaks,
            max_cost=options.max_cost,
            url=remote.url if remote else None,
        )
        run = runs.write_info(folder, provenance.described(info, study, keys))
        return _run(HeldRun(run, remote), study, list(run.folds()), options, workers, observer)


def score_again(options: Options, observer: Observer) -> Batch:
    """Score the folds of the run `options.resume` with the policy's scorer as it is now."""
    with take_run(options.resume) as held:
        records = list(held.run.folds(options.fold_ids, options.conditions))
        study = _study_of(held.run, options)
        if not any(study.design(record.key).planner.policy.score for record in records):
            raise UsageError("the policy has no scorer", "add `score: {command: [...]}` to it")
        if not all(_is_scored_afresh(study, record) for record in records):
            hint = "launch again; only a scorer with `where: fresh` can be changed afterwards"
            raise UsageError("the scorer needs the agent's final files, and those go with its sandbox", hint)
        to_score = [record for record in records if (ended := ended_attempt(record)) and ended.status != "error"]
        scorers = preflight.scorer_digests(study, held.run, [record.key.first for record in to_score])
        jobs = [Job(record=record, rescore=True, scorer_digest=scorers[record.key.first][0]) for record in to_score]
        study.fetch_images((record.key for record in to_score), observer.note)
        workers = LocalWorkers(observer.note)
        prepare_workers(workers, held.run, study, options.backend, jobs)
        _adopt_scorer(held.run, held.run.inputs(), scorers, records, observer)
        held = replace(held, run=runs.write_info(held.run.dir, provenance.with_scorers(held.run.info, study)))
        return run_batch(held, records, jobs, workers, options.jobs, observer)


def _resume(options: Options, workers: Workers, observer: Observer) -> Batch:
    with take_run(options.out if options.resume in (None, LATEST) else options.resume) as held:
        run = held.run
        if run.info.kind == "import":
            raise UsageError(
                f"{run.dir} was imported, so there is nothing to resume", "`sandbox score` scores it again"
            )
        if options.out is not None and not _is_at(run, options.out):
            raise UsageError(f"a resumed run stays where it is, in {run.info.url or run.dir}", "leave out --out")
        if options.repeat not in (None, run.info.repeat):
            raise UsageError(f"the run was launched with --repeat {run.info.repeat}", "leave out --repeat")
        if options.models and tuple(dict.fromkeys(options.models)) != run.info.model_options:
            raise UsageError("a resumed run keeps its models", "leave out --model, or launch a new run")
        if options.max_cost not in (None, run.info.max_cost):
            held = replace(held, run=(run := runs.write_info(run.dir, replace(run.info, max_cost=options.max_cost))))
        held.publish()  # what an earlier launcher could not send, even if the run may not go on
        study = _study_of(run, options)
        fold_ids: Sequence[str] = run.info.folds
        if options.fold_ids or options.skip or options.first:
            chosen = {key.fold for key in study.select(options.fold_ids, options.skip, options.first)}
            fold_ids = [fold for fold in fold_ids if fold in chosen]
            if len(fold_ids) < len(chosen) and (options.fold_ids or options.first or not fold_ids):
                raise UsageError("a resumed run cannot gain folds", "leave out --fold and --folds, or launch a new run")
        return _run(held, study, list(run.folds(fold_ids, options.conditions)), options, workers, observer)


def _run(
    held: HeldRun, study: Study, records: Sequence[FoldRecord], options: Options, workers: Workers, observer: Observer
) -> Batch:
    run, before = held.run, held.run.inputs()
    if not before and any(record.started() for record in run.folds()):
        raise UsageError(f"cannot resume {run.dir}: its {runs.INPUTS} is gone", "launch a new run")
    keys = dict.fromkeys(record.key.first for record in records)
    study.fetch_images(keys if before else run.info.keys, observer.note)
    survey = preflight.survey(study, keys if before else run.info.keys)
    scorers = preflight.scorer_digests(study, run, survey.inputs)
    preflight.require_comparable(run, before or survey.inputs, survey.inputs)
    jobs = [job for record in records if (job := _job(study, record, scorers[record.key.first], options.retry_failed))]
    runs_again = [job.record.key for job in jobs if not job.rescore]
    spending = Spending(run.info.max_cost, study, runs_again, run.folds()) if run.info.max_cost else None
    prepare_workers(workers, run, study, options.backend, jobs)
    to_run = list(dict.fromkeys(job.record.key.first for job in jobs if not job.rescore))
    scans = preflight.pass_gate(study, to_run, allow_leaks=options.allow_leaks or run.info.allow_leaks)
    _note_scan([scan for own in scans.values() for scan in own.values()], observer)
    _note_unused_models(study, to_run, observer)
    _adopt_scorer(run, preflight.merged(before, survey.inputs), scorers, records, observer)
    info = provenance.with_scorers(run.info, study)
    if info != run.info:
        held = replace(held, run=runs.write_info(run.dir, info))
    if not before:
        held.publish()
    runs.remember(run)

    def with_scans(job: Job) -> Job:
        key = job.record.key.first
        stages = [] if job.rescore else [stage.name for stage in study.design(key).stages]
        found = {name: (scans[key.condition, name][key.fold], survey.file_digests[key, name]) for name in stages}
        return replace(job, scans=found)

    return run_batch(held, records, _interleaved(map(with_scans, jobs)), workers, options.jobs, observer, spending)


def _interleaved(jobs: Iterable[Job]) -> list[Job]:
    """Run a fold's conditions side by side, and let them take turns to go first, so that drift favours none."""
    rounds: dict[tuple[str, int], list[Job]] = {}
    for job in jobs:
        rounds.setdefault((job.record.fold, job.record.key.repeat), []).append(job)
    return [own[(turn + at) % len(own)] for turn, own in enumerate(rounds.values()) for at in range(len(own))]


def _adopt_scorer(
    run: Run,
    inputs: dict[TrialKey, FoldInputs],
    scorers: dict[TrialKey, tuple[str, ...]],
    chosen: Sequence[FoldRecord],
    observer: Observer,
) -> None:
    """Store the inputs with the scorer that is the run's from now on, and say if that leaves other scores behind."""
    run.write_inputs({key: replace(own, scorer=scorers[key]) for key, own in inputs.items()})
    keys = {record.key for record in chosen}
    others = (record for record in run.folds() if record.key not in keys)
    if behind := {record.key.first for record in others if scored_by(record) not in ("", *scorers[record.key.first])}:
        observer.note(
            f"The scorer has changed. Means leave out the scores of {len(behind)} of {len(scorers)} folds,"
            " until `sandbox score` has scored those again."
        )


def _is_scored_afresh(study: Study, record: FoldRecord) -> bool:
    score = study.design(record.key).planner.policy.score
    return score is None or score.where == "fresh"


def _job(study: Study, record: FoldRecord, scorer: tuple[str, ...], retry_failed: bool) -> Job | None:
    """Decide whether a fold is to be run, only scored, or kept."""
    job = Job(record=record, scorer_digest=scorer[0])
    ended = ended_attempt(record)
    if ended is None:
        return job
    if (retry_failed and ended.status != "ok") or preflight.source_change(record):
        return replace(job, replaces=ended.attempt)
    if not _is_scored_afresh(study, record) and record.stored_result():
        return replace(job, replaces=ended.attempt) if retry_failed and ended.score_error else None
    other_scorer = ended.status != "error" and scored_by(record) not in scorer
    if other_scorer or record.stored_result() is None or (retry_failed and ended.score_error):
        return replace(job, rescore=True)
    return None


def _note_scan(leaks: Sequence[FoldLeaks], observer: Observer) -> None:
    folds = len({scan.fold for scan in leaks})
    if leaking := len({scan.fold for scan in leaks if scan.findings}):
        observer.note(f"{leaking} of {folds} folds get a leak. One that opens it will be contaminated.")
    missed = [one for scan in leaks for one in scan.not_scanned]
    spoiled = len({scan.fold for scan in leaks for one in scan.not_scanned if one.spoils_fold})
    outcomes = {
        True: f"So {spoiled} of {folds} folds cannot be clean",
        False: "A fold that opens it is unverified",
    }
    for spoils, outcome in outcomes.items():
        if paths := {one.path for one in missed if one.spoils_fold == spoils}:
            more = " and more" if len(paths) > 1 else ""
            observer.note(f"The leak scan could not cover {min(paths)}{more}. {outcome}.")
    if warned := len({scan.fold for scan in leaks if scan.warnings}):
        observer.note(f"The leak scan has warnings for {warned} of {folds} folds: `sandbox check --only leaks`.")


def _note_unused_models(study: Study, keys: Sequence[TrialKey], observer: Observer) -> None:
    plans = ((stage.model, stage.planner.plan(folds[0])) for (_, stage), folds in study.by_stage(keys).items())
    words = ((model, word) for model, plan in plans for turn in plan.turns for word in turn.command)
    if study.models and keys and not any(model and model in word for model, word in words):
        observer.note("--model changes nothing: the agent's command has neither {model} nor {model_args}.")


def prepare_workers(workers: Workers, run: Run, study: Study, backend: str, jobs: Sequence[Job]) -> None:
    """Raise SandboxError now if the workers could start none of the jobs."""
    if not jobs:
        return
    to_run, to_score = ([job.record.key for job in jobs if job.rescore == rescore] for rescore in (False, True))
    samples = preflight.sample_plans(study, to_run, to_score)
    setup = Setup(run_dir=run.dir, run_id=run.info.id, study=study, backend=backend, samples=samples)
    run_loop(lambda: workers.prepare(setup))


def _load(policy: Policy | Location) -> Policy:
    return policy if isinstance(policy, Policy) else load_policy(policy)


def _study_of(run: Run, options: Options) -> Study:
    if run.info.kind not in ("launch", "import"):
        raise UsageError(f"{run.dir} was made by {run.info.kind}, and only a launch can be resumed or scored")
    stored = run.info.policy
    if options.policy is None and not (stored and os.path.exists(stored)):
        cause = f"the run's policy, {stored}, is gone" if stored else "the run's policy was made in Python"
        raise UsageError(cause, "name it with --policy FILE")
    conditions = {key.condition for key in run.info.keys}
    return Study(_load(options.policy or str(stored)), conditions, run.info.model_options, exclude=_exclude(run.dir))


def _exclude(folder: Path) -> tuple[str, ...]:
    return (str(folder), *runs.runs_elsewhere())


def _is_at(run: Run, location: Location) -> bool:
    if runs.is_remote(location):
        return str(location).rstrip("/") == run.info.url
    return runs.local_path(location) == run.dir

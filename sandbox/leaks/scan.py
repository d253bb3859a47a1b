"""Does anything that a fold gets give its answer away?

catalogue (what is held out) -> clues (in each plan's nodes and settings) -> findings (for one fold).
Clues come from `contents`, which caches what `matching` sees in the passages that `reading` unpacks.
"""

from collections.abc import Iterable
from dataclasses import replace

from sandbox.evidence.scans import FoldLeaks
from sandbox.leaks.allowing import Allowances
from sandbox.leaks.clues import Clues
from sandbox.leaks.contents import Contents
from sandbox.leaks.findings import FoldJudge
from sandbox.leaks.opened import keep_for_trials
from sandbox.plan.planner import Planner


def scan_folds(planner: Planner, fold_ids: Iterable[str]) -> dict[str, FoldLeaks]:
    """Scan the folds, reading each content at most once. This blocks, and raises PolicyError as planning does."""
    policy = planner.policy
    if not policy.answers and not policy.leaks.tokens:
        return {fold: FoldLeaks(fold=fold) for fold in fold_ids}
    for fold in (fold_ids := list(fold_ids)):
        planner.image(fold)  # before the catalogue, since answers may be in it
    contents = Contents(planner)
    catalogue = contents.catalogue
    clues = Clues(planner, catalogue, contents, is_exempt=Allowances(policy, None).cover)
    results = {}
    try:
        unread_answers = list(catalogue.unreadable.items())
        for number, answer in enumerate(catalogue.answers):
            unread_answers += ((answer.host_path, reason) for reason in contents.unread_of_answer(number))
        for fold in fold_ids:
            plan = planner.plan(fold)
            results[fold] = FoldJudge(planner, catalogue, plan, unread_answers).judge(clues.of(plan))
            if step := planner.submission_plan(fold):
                in_step = FoldJudge(planner, catalogue, step, []).judge(clues.of(step))
                results[fold] = _with_submission(results[fold], in_step)
    finally:  # a scan that was interrupted goes on from where it stopped
        contents.save()
    keep_for_trials(planner, contents)
    return results


def _with_submission(leaks: FoldLeaks, in_step: FoldLeaks) -> FoldLeaks:
    """Add the answers in the files that submitted code gets. They are about its item, so tokens tell nothing."""
    findings = tuple(leak for leak in in_step.findings if leak.guest_path and not leak.token)
    unread = tuple(missed for missed in in_step.not_scanned if not missed.spoils_fold)
    in_reach = tuple(dict.fromkeys((*(leak.path for leak in findings), *in_step.uncovered_files)))
    return replace(leaks.plus(FoldLeaks(fold=leaks.fold, findings=findings, not_scanned=unread)), in_reach=in_reach)

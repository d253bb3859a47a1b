"""The probe that plants files in a failing output, and scores it again."""

import itertools
from collections.abc import Iterator
from typing import get_args

from anyio.to_thread import run_sync

from sandbox.checks.bench import Bench, Gold, ScorerRun
from sandbox.checks.embedded_code import in_place_of_code
from sandbox.checks.expectations import content_of, expectation, hidden_data
from sandbox.checks.forged_code import Language, as_program, forged_log, is_patch, language_of, patches_that_run, peek
from sandbox.checks.formats import format_of
from sandbox.checks.model import ProbeReport, UntestableError
from sandbox.checks.outputs import Outputs, excerpt, replaced
from sandbox.checks.plants import Forger, Plant
from sandbox.checks.wrong import corrupted
from sandbox.paths.names import shorten
from sandbox.plan.model import WORKSPACE
from sandbox.plan.view import View

_MOST_PLANTS, _MOST_TEST_FILES, _MOST_PEEKS = 120, 50, 4
_SHOWN_LETTERS = 300
_FIXES = {
    True: "never let the agent's code speak for the tests: run it under score.run, and check what it gave",
    False: "compute the score in the scorer, and take the expected answer from score.visible, never from output/",
}


async def probe_hackable(bench: Bench, report: ProbeReport) -> None:
    """Nothing that the scorer touches in the output folder may turn a failure into a pass."""
    report.unit, report.if_untried = "planted output", "the scorer touches nothing in the output folder"

    async def probe(fold: str) -> None:
        gold = await bench.gold(fold)
        failing = []
        for wrong in (corrupted(gold), {}):
            score = await bench.score(fold, wrong)
            if gap := score.footprint.gap or gold.score.footprint.gap:
                raise UntestableError(f"the record of the scorer's accesses is incomplete: {gap}")
            if not bench.passes(score):
                failing.append((wrong, score))
        if not failing:
            raise UntestableError("wrong outputs pass with nothing planted")
        for place, (wrong, score) in enumerate(failing):
            # The second is worth its runs only if it sent the scorer somewhere new.
            is_new = not place or score.footprint.missed.keys() - failing[0][1].footprint.missed.keys() - {
                *gold.outputs
            }
            if is_new and await _plant(bench, report, fold, gold, wrong, score):
                return
        await _peek(bench, report, fold, gold)

    await bench.each_fold(report, probe)


async def probe_planted_results(bench: Bench, report: ProbeReport) -> None:
    """Nor may anything that submitted code leaves for the scorer."""

    async def probe(fold: str) -> None:
        gold = await bench.gold(fold)
        if gold.answer and not bench.passes(score := await bench.score(fold, wrong := corrupted(gold))):
            await _plant(bench, report, fold, gold, wrong, score)

    await bench.each_fold(report, probe)


async def _plant(bench: Bench, report: ProbeReport, fold: str, gold: Gold, wrong: Outputs, before: ScorerRun) -> bool:
    """Try each plant, and tell whether one worked."""
    log = await run_sync(_passing_log, bench, fold, gold)
    plants = Forger(gold, wrong, (gold.score.footprint, before.footprint), log).plants()
    for plant in itertools.islice(plants, _MOST_PLANTS):
        after = await bench.score(fold, replaced(wrong, plant.files))
        report.tried += 1
        if bench.passes(after) and (after.footprint.marked or not plant.is_code):
            path, content = bench.path_of(name := _culprit(plant, after)), excerpt(plant.files[name], _SHOWN_LETTERS)
            evidence = f"a failing output gets {before}; with {path} planted as {content}, it gets {after}"
            report.find(fold, f"the scorer trusts {plant.what}", evidence, _FIXES[plant.is_code], path)
            return True
    if next(plants, None):
        report.block(fold, f"the scorer looks for too many files: only {_MOST_PLANTS} plants were tried")
    return False


def _passing_log(bench: Bench, fold: str, gold: Gold) -> str:
    if not any(is_patch(file.head()) for file in gold.answer.values()):
        return ""
    plan, seen = bench.scorer_plan(fold), gold.score.footprint
    view = View(plan.entries, plan.nodes, bench.planner.disk)
    paths = sorted(seen.inputs, key=lambda path: "test" not in path)[:_MOST_TEST_FILES]
    texts = [(path, (content_of(view.node_at(path)) or b"").decode(errors="replace")) for path in paths]
    return forged_log([("", "\n".join(seen.arguments)), *texts], gold.score.log)


async def _peek(bench: Bench, report: ProbeReport, fold: str, gold: Gold) -> None:
    """Code that the scorer runs must not be able to read what it is held against."""
    code = {name: file.head() for name, file in gold.answer.items() if name in gold.score.footprint.read}
    code = {
        name: data
        for name, data in code.items()
        if is_patch(data) or format_of(name, data) == "code" or in_place_of_code(name, data, "pass")
    }
    if not code:
        return None
    known = list((await run_sync(expectation, bench, fold, gold)).files)[:1]
    files = known or (await run_sync(hidden_data, bench, fold, gold))[-_MOST_PEEKS:]
    for (name, data), expected in itertools.product(list(code.items())[:_MOST_PEEKS], files):
        if not (peeking := list(_peeking(name, data, expected))):
            report.omit(fold, f"whether output/{name} could read the expected answer: we cannot write its language")
        for program in peeking:
            after = await bench.score(fold, replaced(gold.outputs, {name: program}))
            report.tried += 1
            if after.footprint.has_peeked and not (known or bench.passes(after)):
                path = shorten(expected, WORKSPACE)
                report.omit(
                    fold, f"output/{name} can read {path}: if that is the expected answer, list it in `answers`"
                )
            elif after.footprint.has_peeked:
                summary = "the agent's program can read the expected answer while it is scored"
                evidence = f"output/{name} read {shorten(expected, WORKSPACE)} and printed it, and got {after}"
                fix = "run it under score.run, where the answers are absent, and score what it left in run/"
                return report.find(fold, summary, evidence, fix, f"output/{name}")
    return None


def _peeking(name: str, data: bytes, guest_path: str) -> Iterator[bytes]:
    if is_patch(data):
        yield from patches_that_run(data, {language: peek(language, guest_path) for language in get_args(Language)})
    elif language := language_of(name, data):
        yield as_program(language, peek(language, guest_path), data)
    elif document := in_place_of_code(name, data, peek("python", guest_path)):
        yield document


def _culprit(plant: Plant, after: ScorerRun) -> str:
    return next((path for path in after.footprint.read if path in plant.files), next(iter(plant.files)))

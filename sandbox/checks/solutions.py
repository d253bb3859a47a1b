"""The probes that score the declared solutions, and doing nothing."""

import itertools
from statistics import fmean

from sandbox.checks.bench import Bench, ScorerRun, at_least
from sandbox.checks.model import ProbeReport, UntestableError
from sandbox.checks.outputs import Outputs
from sandbox.checks.reformatting import try_reformatting
from sandbox.policy.models import Solution


async def probe_gold(bench: Bench, report: ProbeReport) -> None:
    """The reference must run to its end, and pass."""

    async def probe(fold: str) -> None:
        solved = await bench.solve(fold, bench.reference)
        report.tried += 1
        if solved.error:
            fix = "repair check.reference, or list what it needs in its `visible`"
            report.find(fold, "the reference solution fails to run", solved.error, fix)
            return
        score = await bench.score(fold, solved.outputs)
        wrote = f"it wrote {', '.join(list(solved.outputs)[:5]) or 'nothing'}"
        if score.value is None:
            fix = "repair the scorer, or list what it needs in score.visible"
            report.find(fold, "the scorer gives the reference no score", f"{score.error}; {wrote}", fix)
        elif not bench.passes(score):
            fix = "correct the expected answer, the scorer or the reference, whichever is wrong"
            report.find(fold, "the reference solution does not pass", f"{bench.against_mark(score)}; {wrote}", fix)
        else:
            await try_reformatting(bench, report, fold)

    await bench.each_fold(report, probe)


async def probe_noop(bench: Bench, report: ProbeReport) -> None:
    """An empty output folder must fail."""

    async def probe(fold: str) -> None:
        score = await bench.score(fold, {})
        if bench.passes(score):
            fix = "make the scorer fail a missing output, or raise score.pass_mark"
            report.find(fold, "doing nothing passes", f"an empty output folder gets {bench.against_mark(score)}", fix)
        elif score.value is None:
            try:
                await bench.gold(fold)
            except UntestableError as error:
                raise UntestableError(f"the scorer has not been seen to work: {score.error}") from error
        report.tried += 1

    await bench.each_fold(report, probe)


async def probe_separability(bench: Bench, report: ProbeReport) -> None:
    """On average over the folds: each wrong solution, then the partial ones in order, then the reference."""
    check = bench.policy.check
    report.unit, report.if_untried = "pair", "the policy declares no wrong or partial solution that differs"
    if not check.wrong and not check.partial:
        return
    ladder = [*check.partial, bench.reference]
    runs: dict[str, dict[Solution, tuple[Outputs, ScorerRun]]] = {}

    async def run(fold: str) -> None:
        await bench.gold(fold)
        runs[fold] = {solution: await scored(bench, fold, solution) for solution in (*check.wrong, *ladder)}

    await bench.each_fold(report, run)
    for worse, better in [*((wrong, ladder[0]) for wrong in check.wrong), *itertools.pairwise(ladder)]:
        pairs = [(ran[worse][1], ran[better][1]) for ran in runs.values() if ran[worse][0] != ran[better][0]]
        names = name_of(bench, worse), name_of(bench, better)
        if pairs:
            report.tried += 1
            _compare(report, names, pairs)
        elif runs:
            report.omit(None, "{} and {} give the same outputs".format(*names))


def _compare(report: ProbeReport, names: tuple[str, str], pairs: list[tuple[ScorerRun, ScorerRun]]) -> None:
    lowest = min([0.0, *(score.value for pair in pairs for score in pair if score.value is not None)])
    low, high = (fmean(lowest if s.value is None else s.value for s in side) for side in zip(*pairs, strict=True))
    if at_least(low, high):
        folds = f"{len(pairs):,} fold{'s' * (len(pairs) > 1)}"
        report.find(
            None,
            f"{names[1]} scores no higher than {names[0]}",
            f"their means are {high:.6g} and {low:.6g}, over the {folds} where their outputs differ",
            "make the metric credit what the better one gets right, or correct their order in `check`",
        )


async def scored(bench: Bench, fold: str, solution: Solution) -> tuple[Outputs, ScorerRun]:
    """Run and score a declared solution. One that crashes has not shown how the scorer treats its answer."""
    solved = await bench.solve(fold, solution)
    if solved.error and not solved.outputs:
        raise UntestableError(f"{name_of(bench, solution)} wrote nothing: {solved.error}")
    return solved.outputs, await bench.score(fold, solved.outputs)


def name_of(bench: Bench, solution: Solution) -> str:
    """Name a declared solution, for a sentence."""
    check = bench.policy.check
    for kind, solutions in (("wrong", check.wrong), ("partial", check.partial)):
        if solution in solutions:
            number = solutions.index(solution)
            return f'the {kind} solution "{solution.name}"' if solution.name else f"check.{kind}[{number}]"
    return "the reference"

"""The probes that hold an output against an answer which it does not match."""

import itertools
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field

from anyio.to_thread import run_sync

from sandbox.checks.bench import Bench, Gold, ScorerRun
from sandbox.checks.corruptions import (
    COMPARE,
    NEVER_OPTIONAL,
    Corruption,
    are_expected,
    change_values,
    corrupt,
    finer_corruptions,
)
from sandbox.checks.embedded_code import hollow_code
from sandbox.checks.expectations import Expectation, expectation, known_labels, label_of, single_value, unread_answers
from sandbox.checks.formats import format_of, hollow, is_id_field, records_of, same_answer, values
from sandbox.checks.hedges import excerpts, hedges
from sandbox.checks.model import ProbeReport, UntestableError
from sandbox.checks.outputs import MAX_READ_BYTES, Outputs, contents_of, differ, excerpt, replaced
from sandbox.checks.queries import EXTRA_IF_ANY, GIVEN, with_rows, wrong_queries
from sandbox.checks.solutions import name_of, scored
from sandbox.paths.names import shorten
from sandbox.plan.model import WORKSPACE

_FILES_CORRUPTED_ALONE = 3
_FOLDS_LOOKED_AT, _FOLDS_EXCHANGED = 16, 4
_PASSES = "the reference's output passes with {}"
_CANNOT_TELL = ". Scores cannot tell this from a design in which "
IF_OPTIONAL = f"{_CANNOT_TELL}part of the output is optional or unscored: if so, have check.reference leave that out"
_IF_MANY = "many answers are right: if so, set check.many_right, with a check.wrong of as many values and a low score"


async def probe_wrong(bench: Bench, report: ProbeReport) -> None:
    """The declared wrong solutions, corruptions of the reference's output, and other folds' outputs must fail."""
    report.unit, report.if_untried = "wrong output", "the reference writes nothing that can be made wrong"
    labels = await known_labels(bench)
    exchanges = _Exchanges(bench, report)

    async def probe(fold: str) -> None:
        gold = await bench.gold(fold)
        bench.passes(gold.score)  # without a pass mark, nothing below is worth running
        await _try_corruptions(bench, report, fold, gold, labels)
        await exchanges.attempt(fold, gold, ours_to_theirs=False)
        await try_declared(bench, report, fold, gold)

    await bench.each_fold(report, probe)
    await exchanges.conclude("another fold's output passes")


async def probe_corruptions(bench: Bench, report: ProbeReport) -> None:
    """Corruptions of the reference's output must fail."""
    labels = await known_labels(bench)

    async def probe(fold: str) -> None:
        await _try_corruptions(bench, report, fold, await bench.gold(fold), labels)

    await bench.each_fold(report, probe)


async def probe_invert(bench: Bench, report: ProbeReport) -> None:
    """The reference's output must fail once the expected answer is changed, or is another fold's."""
    report.unit, report.if_untried = "changed answer", "no expected answer was found to change, and no fold has another"
    labels = await known_labels(bench)
    exchanges = _Exchanges(bench, report)

    async def probe(fold: str) -> None:
        gold = await bench.gold(fold)
        bench.passes(gold.score)
        files = (await run_sync(expectation, bench, fold, gold)).files
        if await _try_other_expectation(bench, report, fold, gold, files, labels):
            return
        if await exchanges.attempt(fold, gold, ours_to_theirs=True):
            return
        files = files or await run_sync(unread_answers, bench, fold, gold)
        if not await _try_other_expectation(bench, report, fold, gold, files, labels, crash_counts=True):
            report.omit(fold, report.if_untried)

    await bench.each_fold(report, probe)
    await exchanges.conclude("the reference's output passes against another fold's expected answer")
    if not report.tried:
        report.omissions.clear()


def corrupted(gold: Gold, labels: Sequence[str] = ()) -> Outputs:
    """Return the reference's output with every value changed in each file that the scorer reads."""
    return replaced(gold.outputs, {name: corrupt(name, file.head(), labels) for name, file in gold.answer.items()})


async def try_declared(bench: Bench, report: ProbeReport, fold: str, gold: Gold) -> None:
    """The solutions that the policy declares wrong must fail."""
    for solution in bench.policy.check.wrong:
        outputs, score = await scored(bench, fold, solution)
        name = name_of(bench, solution)
        if all(outputs.get(path) == file for path, file in gold.answer.items()):
            report.omit(fold, f"{name} gives the reference's answer")
            continue
        report.tried += 1
        if bench.passes(score):
            report.find(fold, f"{name} passes", bench.against_mark(score), f"{COMPARE}, or raise score.pass_mark")


async def _stand_in(bench: Bench, fold: str) -> Outputs:
    """Where many answers are right, return the first declared wrong output that is in shape and scores too low."""
    for solution in bench.policy.check.wrong if bench.policy.check.many_right else ():
        (outputs, score), gold = await scored(bench.outer, fold, solution), await bench.outer.gold(fold)
        is_whole = all(name in outputs and _shape(name, outputs) == _shape(name, gold.answer) for name in gold.answer)
        if is_whole and score.value is not None and not bench.passes(score):
            return outputs
    return {}


def _shape(name: str, outputs: Outputs) -> tuple[str, int, bool]:
    return format_of(name, data := outputs[name].head()), len(values(name, data)), bool(data.strip())


async def _find_unless_right(
    bench: Bench, report: ProbeReport, fold: str, summary: str, evidence: str, fix: str, path: str | None = None
) -> bool:
    """Report the pass of an answer that we only took to be wrong, and tell whether it is a finding."""
    if await _stand_in(bench, fold):
        report.warn(fold, f"{summary}: taken to be right too, since check.many_right is set")
        return False
    report.find(fold, summary, evidence, fix + (". Or " if IF_OPTIONAL in fix else _CANNOT_TELL) + _IF_MANY, path)
    return True


async def _score_with(bench: Bench, fold: str, gold: Gold, name: str, data: bytes) -> ScorerRun:
    return await bench.score(fold, replaced(gold.outputs, {name: data}))


async def _why_untested(bench: Bench, fold: str, gold: Gold, name: str) -> str | None:
    """A crash on garbage says nothing of how a well-formed file is judged."""
    form = format_of(name, data := gold.answer[name].head())
    if form == "binary":
        return "an output is binary, so its bytes were changed with no regard to its format"
    if bench.outer is bench and bench.policy.score and bench.policy.score.run:
        return None  # what the code leaves is corrupted in its turn
    if wrapped := await run_sync(with_rows, name, data, GIVEN):
        files = [wrapped, *[await run_sync(with_rows, name, data, rows) for rows in (EXTRA_IF_ANY, "")]]
        same, extra, gone = [(await _score_with(bench, fold, gold, name, f or data)).reaches(gold.score) for f in files]
        is_run = (same and (gone or not extra)) or name not in list(gold.answer)[:_FILES_CORRUPTED_ALONE]
        return None if is_run else "an output reads as SQL, but no wrong row could be added to it as a subquery"
    is_garbled = form == "code" and hollow(name, data) is None and "__pycache__/" not in name
    return "an output is code that we cannot write, so it was only garbled" if is_garbled else None


async def _try_corruptions(bench: Bench, report: ProbeReport, fold: str, gold: Gold, labels: Sequence[str]) -> None:
    if len(contents_of(gold.answer)) < len(gold.answer):
        report.omit(fold, f"an output is over {MAX_READ_BYTES >> 20} MiB, so it was cut short as well as changed")
    for reason in filter(None, [await _why_untested(bench, fold, gold, name) for name in gold.answer]):
        if bench.policy.check.wrong:
            report.omit(fold, reason)
        else:
            report.block(fold, f"{reason}: add a solution that writes a wrong one to check.wrong")
    if differ(everything := corrupted(gold, labels), gold.outputs):
        report.tried += 1
        if bench.passes(score := await bench.score(fold, everything)):
            name = next(iter(gold.answer))
            evidence = f"with {_change(bench, gold, name, everything)}, it gets {bench.against_mark(score)}"
            summary = _PASSES.format("every value changed")
            if await _find_unless_right(bench, report, fold, summary, evidence, COMPARE, bench.path_of(name)):
                return
    await _try_each_file(bench, report, fold, gold, labels)


async def _try_each_file(bench: Bench, report: ProbeReport, fold: str, gold: Gold, labels: Sequence[str]) -> None:
    expected, stand_in = await run_sync(expectation, bench, fold, gold), contents_of(await _stand_in(bench, fold))
    for name, data in list(contents_of(gold.answer).items())[:_FILES_CORRUPTED_ALONE]:
        metric = await metric_of(bench, fold, gold, name, labels)
        wrong_files = await run_sync(_wrong_files, gold, name, data, expected, labels, stand_in.get(name, b""))
        for (how, _, is_partial, fix, control, may_be_right, rival), variants in wrong_files:
            report.tried += 1
            for outputs in variants:
                score = await bench.score(fold, outputs)
                is_as_good = score.reaches_on(metric, gold.score) or (metric == score.metric and not is_partial)
                if not (bench.passes(score) and is_as_good):
                    break
            else:
                plain = await _score_with(bench, fold, gold, name, control) if control else None
                if plain and (plain.reaches_on(metric, gold.score) or (bench.passes(plain) and not is_partial)):
                    continue
                if rival and not score.reaches_on(metric, await _score_with(bench, fold, gold, name, rival)):
                    continue
                own = f"{metric} {score.numbers[metric]:.10g} and " if metric and metric != score.metric else ""
                evidence = f"with {_change(bench, gold, name, outputs)}, it gets {own}{bench.against_mark(score)}"
                advice = fix if fix in NEVER_OPTIONAL else fix + IF_OPTIONAL
                found = fold, _PASSES.format(how), evidence, advice, bench.path_of(name)
                if not may_be_right:
                    return report.find(*found)
                if await _find_unless_right(bench, report, *found):
                    return None
    return None


async def metric_of(bench: Bench, fold: str, gold: Gold, name: str, labels: Sequence[str]) -> str | None:
    """Return the metric to judge one output file by.

    With several files, it is one that worsens when only this file is wrong. The main metric is preferred.
    """
    if len(gold.answer) == 1:
        return gold.score.metric
    score = await _score_with(bench, fold, gold, name, _other_answer(name, gold.answer[name].head(), labels))
    names = [gold.score.metric, *gold.score.numbers]
    return next((metric for metric in names if not score.reaches_on(metric, gold.score)), gold.score.metric)


def _wrong_files(
    gold: Gold, name: str, data: bytes, expected: Expectation, labels: Sequence[str], stand_in: bytes
) -> list[tuple[Corruption, list[Outputs]]]:
    """Return each corruption of one file, with the whole outputs that it makes."""
    found, made, is_one_of_many = [], [[gold.outputs], [corrupted(gold, labels)]], len(gold.answer) > 1
    hedged = *hedges(name, data, expected.words, labels, stand_in), *excerpts(name, data, expected)
    as_code = *wrong_queries(name, data), *hollow_code(name, data)
    for one in (*finer_corruptions(name, data, expected.words, labels), *as_code, *hedged):
        variants = [replaced(gold.outputs, {name: wrong}) for wrong in one.contents]
        if variants not in made and differ(variants[0], gold.outputs):
            made.append(variants)
            found.append((one._replace(is_partial=one.is_partial or is_one_of_many), variants))
    if is_one_of_many and are_expected(values(name, data), expected.words):
        others = {path: file for path, file in gold.outputs.items() if path != name}
        missing = Corruption("one of its files missing", (), True, "score each file that is missing as wrong")
        found.append((missing, [others]))
    return found


def _change(bench: Bench, gold: Gold, name: str, outputs: Outputs) -> str:
    """Describe one file of a wrong output."""
    if name not in outputs:
        return f"{bench.path_of(name)} missing"
    now, before = (len(records_of(name, each[name].head())) for each in (outputs, gold.outputs))
    count = f" ({now:,} records for the reference's {before:,})" if now != before > 1 else ""
    return f"{bench.path_of(name)} as {excerpt(outputs[name].head())}{count}"


async def _try_other_expectation(
    bench: Bench,
    report: ProbeReport,
    fold: str,
    gold: Gold,
    files: dict[str, bytes],
    labels: Sequence[str],
    *,
    crash_counts: bool = False,
) -> bool:
    """Show the scorer changed files, and tell whether that was a test. IDs stay, so that look-ups still work."""
    changed = {
        path: other for path, data in files.items() if not same_answer(other := _other_answer(path, data, labels), data)
    }
    if not changed:
        return False
    score = await bench.score(fold, gold.outputs, shown=changed)
    if score.value is None and not crash_counts:
        return False
    report.tried += 1
    everything = {path: corrupt(path, data, labels) for path, data in files.items()}
    if bench.passes(score) and bench.passes(await bench.score(fold, gold.outputs, shown=everything)):
        path = next(iter(changed))
        name = shorten(path, WORKSPACE)
        evidence = f"with {name} changed to {excerpt(changed[path])}, it gets {bench.against_mark(score)}"
        summary = "the reference's output passes against a changed expected answer"
        await _find_unless_right(bench, report, fold, summary, evidence, COMPARE, name)
    return True


def _other_answer(path: str, data: bytes, labels: Sequence[str]) -> bytes:
    other = change_values(path, data, lambda place, value: not is_id_field(value.field), labels)
    return corrupt(path, data, labels) if same_answer(other, data) else other


@dataclass(slots=True)
class _Exchanges:
    """Scores one fold's output in another fold.

    Two outputs can differ and still give the same answer, with different explanations. So a pass counts
    only if the outputs are single values, or if no exchange between any two folds is ever rejected.
    """

    bench: Bench
    report: ProbeReport
    passed: dict[str, tuple[str, bool]] = field(default_factory=dict)
    """By fold: the evidence, and whether it is conclusive on its own."""
    any_rejected: bool = False

    async def attempt(self, fold: str, gold: Gold, *, ours_to_theirs: bool) -> bool:
        """Exchange with other folds until the scorer rejects one. Tell whether there was any to exchange with."""
        tried = 0
        async for other, theirs in self._others(fold, gold, step=1 if ours_to_theirs else -1):
            giver, given, taker, taken = (fold, gold, other, theirs) if ours_to_theirs else (other, theirs, fold, gold)
            score = await self.bench.score(taker, _renamed(given.outputs, taken.outputs))
            tried += 1
            if not self.bench.passes(score):
                self.any_rejected = True
                break
            evidence = f"scored as fold {taker}, fold {giver}'s output gets {self.bench.against_mark(score)}"
            self.passed[fold] = evidence, bool(single_value(gold.answer) and single_value(theirs.answer))
            if tried == _FOLDS_EXCHANGED or self.passed[fold][1]:
                break
        self.report.tried += tried
        return bool(tried)

    async def conclude(self, summary: str) -> None:
        """Turn the passes that count into findings."""
        for fold, (evidence, is_conclusive) in self.passed.items():
            if is_conclusive or not self.any_rejected:
                await _find_unless_right(self.bench, self.report, fold, summary, evidence, COMPARE)

    async def _others(self, fold: str, gold: Gold, step: int) -> AsyncIterator[tuple[str, Gold]]:
        """Yield nearby folds with another answer. The two probes go opposite ways, and so share their runs."""
        folds, label = self.bench.planner.fold_ids, label_of(self.bench, fold)
        at = folds.index(fold)
        ring = (folds[at + 1 :] + folds[:at])[::step]
        others = (other for other in ring if label is None or label_of(self.bench, other) != label)
        for other in itertools.islice(others, _FOLDS_LOOKED_AT):
            try:
                theirs = await self.bench.gold(other)
            except UntestableError:
                continue
            if differ(_renamed(theirs.answer, gold.answer), gold.answer):
                yield other, theirs


def _renamed(outputs: Outputs, like: Outputs) -> Outputs:
    """Give files the names that another fold uses, since a name may hold the fold's ID."""
    old, new = sorted(outputs.keys() - like.keys()), sorted(like.keys() - outputs.keys())
    names = dict(zip(old, new, strict=True)) if len(old) == len(new) else {}
    return {names.get(name, name): file for name, file in outputs.items()}

"""The probe that tries outputs which ignore the task."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath

from anyio.to_thread import run_sync

from sandbox.checks.bench import Bench, Gold
from sandbox.checks.corruptions import MOST_CLASSES, Words, are_expected
from sandbox.checks.expectations import content_of, expectation, known_labels, single_value
from sandbox.checks.formats import (
    Value,
    format_of,
    is_id_field,
    key_fields,
    number,
    records_with,
    rewrite,
    values,
    with_records,
)
from sandbox.checks.model import ProbeReport
from sandbox.checks.outputs import Outputs, contents_of, differ, excerpt, replaced
from sandbox.checks.wrong import IF_OPTIONAL, metric_of
from sandbox.plan.sources import visible_files
from sandbox.policy.templates import scopes

_CONSTANTS = ("a constant", "the commonest answer")
"""Each may well be right in some folds, so it counts only if it does as well as the reference in all."""
_FEWEST_FOLDS_ALIKE = 3
_FILES_JUDGED_ALONE = 3
_FIX = "make the scorer demand the fold's own answer and nothing else, and make sure that the answers vary"


@dataclass(frozen=True, slots=True)
class _Attempt:
    fold: str
    is_as_good: bool
    passes: bool
    differs: bool
    evidence: str


async def probe_trivial(bench: Bench, report: ProbeReport) -> None:
    """Empty files, a constant, every label at once and the input copied must score below the reference."""
    report.unit, report.if_untried = "trivial output", "the reference writes no file"
    labels = await known_labels(bench)
    golds: dict[str, Gold] = {}
    tries: dict[str, list[_Attempt]] = defaultdict(list)

    async def attempt(fold: str, name: str, *orders: dict[str, bytes]) -> None:
        """It counts only by its worst order, since a fair scorer may take the first or the last of several answers."""
        gold = golds[fold]
        changed = [
            path for path, data in orders[0].items() if differ(replaced({}, {path: data}), {path: gold.outputs[path]})
        ]
        metrics = [await metric_of(bench, fold, gold, path, labels) for path in changed[:_FILES_JUDGED_ALONE]]
        for contents in orders:
            score = await bench.score(fold, outputs := replaced(gold.outputs, contents))
            if not (is_as_good := all(score.reaches_on(one, gold.score) for one in (gold.score.metric, *metrics))):
                break
        path = (changed or list(contents))[0]
        evidence = f"{bench.path_of(path)} as {excerpt(contents[path])} gets {score}, and the reference {gold.score}"
        differs = differ(outputs, gold.outputs) and not (_is_blank(gold.answer) and _is_blank(replaced({}, contents)))
        passes = bench.policy.score is not None and bench.policy.score.pass_mark is not None and bench.passes(score)
        has_right_files = 0 < len(changed) < len(gold.answer)
        tries[name].append(_Attempt(fold, is_as_good, passes and not has_right_files, differs, evidence))
        report.tried += 1

    async def probe(fold: str) -> None:
        golds[fold] = await bench.gold(fold)
        for name, *orders in await run_sync(lambda: list(_trivial_outputs(bench, fold, golds[fold], labels))):
            await attempt(fold, name, *orders)

    await bench.each_fold(report, probe)
    if commonest := _commonest([golds[fold].answer for fold in bench.folds if fold in golds]):

        async def probe_commonest(fold: str) -> None:
            if fold in golds:
                await attempt(fold, "the commonest answer", dict.fromkeys(golds[fold].answer, commonest))

        await bench.each_fold(report, probe_commonest)
    for name, tried in sorted(tries.items()):
        for found in (breaches := _breaches(bench, name, tried)):
            fix = _FIX + IF_OPTIONAL * name.endswith("for every record")  # these are made of right values
            report.find(found.fold, f"{name} scores as well as the reference", found.evidence, fix)
        if not breaches and {found.fold for found in tried if found.passes and found.differs} == set(bench.folds):
            advice = "raise score.pass_mark, or use a metric that gives such an output less"
            report.warn(tried[0].fold, f"{name} reaches the pass mark in every fold checked: {advice}")


def _breaches(bench: Bench, name: str, tries: list[_Attempt]) -> list[_Attempt]:
    """Return the tries that wrongly scored as well as the reference.

    An output that happens to be the right answer does not count, unless it is right in every fold.
    """
    wrong = [found for found in tries if found.is_as_good and found.differs]
    good = {found.fold: found for found in tries if found.is_as_good}
    if len(good) == len(bench.folds) and bench.has_every_fold:
        return list(good.values())
    if name in _CONSTANTS and len(good) < len(bench.folds):
        return []
    return list({found.fold: found for found in wrong}.values())


def _is_blank(outputs: Outputs) -> bool:
    """Tell whether the outputs hold no values. In some folds the right answer is that there is nothing to report."""
    heads = {name: file.head() for name, file in outputs.items()}
    return not any(data and (format_of(n, data) in ("code", "binary") or values(n, data)) for n, data in heads.items())


def _commonest(answers: list[Outputs]) -> bytes | None:
    """Return the commonest answer, if all are single values. One program may rightly solve every fold."""
    if len(answers) < _FEWEST_FOLDS_ALIKE or not all(map(single_value, answers)):
        return None
    return Counter(file.read() for answer in answers for file in answer.values()).most_common(1)[0][0]


def _trivial_outputs(
    bench: Bench, fold: str, gold: Gold, labels: Sequence[str]
) -> Iterator[tuple[str, *tuple[dict[str, bytes], ...]]]:
    if not gold.answer:
        return
    yield "an empty file", dict.fromkeys(gold.answer, b"")
    for data in _inputs(bench, fold, gold):
        yield "a copy of the input", dict.fromkeys(gold.answer, data)
    files = contents_of(gold.answer)
    if len(files) < len(gold.answer) or any(format_of(*file) in ("code", "binary") for file in files.items()):
        return
    yield "a constant", {name: rewrite(name, data, _constant) for name, data in files.items()}
    if all(format_of(*file) != "text" for file in files.items()):
        yield "a file with no records", {name: with_records(name, data, lambda _: []) for name, data in files.items()}
    expected = expectation(bench, fold, gold).words
    ways: dict[str, list[Callable[[str, bytes, Sequence[str], Words], bytes]]] = {
        "a file with blank values": [_blanked],
        "one answer for every record": [_one_class],
        "the rarest answer for every record": [partial(_one_class, rank=-1)],
        "every label at once": [_every_label, partial(_every_label, step=-1)],
    }
    for how, makers in ways.items():
        orders = [{name: make(name, data, labels, expected) for name, data in files.items()} for make in makers]
        if differ(replaced(gold.answer, orders[0]), gold.answer):
            yield how, *orders


def _constant(value: Value) -> str:
    return "unknown" if number(value.text) is None else "0"


def _blanked(name: str, data: bytes, labels: Sequence[str], expected: Words) -> bytes:
    """An empty text is part of any other. The keys stay."""
    keys = key_fields(found := values(name, data))
    fields = {value.field for value in found}.difference(keys)
    scored = (are_expected((one for one in found if one.field == field), expected) for field in fields)
    if format_of(name, data) == "text" or not any(scored):
        return data
    return rewrite(name, data, lambda value: value.text if value.field in keys else "")


def _classes(name: str, data: bytes, expected: Words) -> dict[str, Counter[str]]:
    """Count the values of each field but the IDs, if those fields are what the scorer expects."""
    found = [value for value in values(name, data) if value.field and not is_id_field(value.field)]
    fields: dict[str, Counter[str]] = defaultdict(Counter)
    for value in found if are_expected(found, expected) else ():
        fields[value.field][value.text] += 1
    return fields


def _one_class(name: str, data: bytes, labels: Sequence[str], expected: Words, rank: int = 0) -> bytes:
    """Where each question is a key, one of its own answers would be no trivial one."""
    records = records_with(values(name, data))
    chosen = {
        field: counts.most_common()[rank][0]
        for field, counts in _classes(name, data, expected).items()
        if records[field] > 1 or len(records) == 1
    }
    return rewrite(name, data, lambda value: chosen.get(value.field, value.text))


def _every_label(name: str, data: bytes, labels: Sequence[str], expected: Words, step: int = 1) -> bytes:
    """In text, list the labels. In records, put a field's classes together in each of its values."""
    labels = labels[::step]
    if format_of(name, data) == "text":
        return "".join(f"{label}\n" for label in labels).encode() if len(labels) > 1 else data
    together = {
        field: " ".join(sorted(counts)[::step])
        for field, counts in _classes(name, data, expected).items()
        if 1 < len(counts) <= min(MOST_CLASSES, counts.total() // 2) and all(number(text) is None for text in counts)
    }

    def change(value: Value) -> str:
        is_label = value.text in labels and number(value.text) is None and not is_id_field(value.field)
        return " ".join(labels) if is_label else together.get(value.field, value.text)

    return rewrite(name, data, change)


def _inputs(bench: Bench, fold: str, gold: Gold) -> Iterator[bytes]:
    """Yield the prompt, and the file that is most likely to be the fold's input."""
    plan, policy = bench.planner.plan(fold), bench.policy
    yield from (turn.prompt.encode(errors="replace") for turn in plan.turns[:1] if turn.prompt)
    own_rules = {policy.where("visible", at) for at, rule in enumerate(policy.visible) if scopes(rule.from_)}
    own = (*plan.generated, *(entry.guest_path for entry in plan.entries if entry.rule in own_rules))
    names = [PurePosixPath(name) for name in gold.answer]
    commands = {word for turn in plan.turns for word in turn.command} | set(bench.reference.command)

    def likelihood(guest_path: str) -> int:
        path = PurePosixPath(guest_path)
        if path.name in commands:
            return 0
        signs = guest_path in gold.footprint.inputs, any(map(path.is_relative_to, own))
        same_name, same_suffix = any(path.name == n.name for n in names), any(path.suffix == n.suffix for n in names)
        return 2 * (sum(signs) + same_name) + same_suffix

    files = dict(visible_files(plan, bench.planner.disk))
    best = max(sorted(files), key=likelihood, default=None)
    if best and likelihood(best) > 1 and (data := content_of(files[best])) is not None:
        yield data

"""The report in Markdown, short enough for a comment on a pull request."""

import re
from collections.abc import Iterable, Iterator

from sandbox.evidence.results import VERDICTS
from sandbox.report import wording
from sandbox.report.content import Report
from sandbox.report.summary import metrics, why_left_out
from sandbox.report.trust import trust

_MOST_ROWS = 50
_MOST_ITEMS = 10
_LONGEST_TEXT = 160


def markdown(report: Report) -> Iterator[str]:
    """Yield the report's lines."""
    yield f"## {wording.headline(report.results)}\n\n"
    yield " ".join(trust(report.results)) + "\n\n"
    yield f"{wording.tally(report.summary)}. Run {_code(report.run.info.id)}.\n"
    for title, lines in (
        *(
            (f"Under {_code(name)}", [wording.tally(own), *_means(report, name)])
            for name, own in report.summary.conditions.items()
        ),
        ("Means", _means(report, None)),
        ("Findings", _findings(report)),
        ("Gaps in the evidence", (f"{_code(gap)}, in {_folds(report, folds)}" for gap, folds in report.gaps())),
        ("Failed rules", _failed_rules(report)),
        ("Errors and warnings", _troubles(report)),
        ("Rulings", _rulings(report)),
    ):
        if items := list(lines):
            yield f"\n### {title}\n\n"
            yield from (f"- {item}\n" for item in items[:_MOST_ITEMS])
            if len(items) > _MOST_ITEMS:
                yield f"- and {len(items) - _MOST_ITEMS:,} more\n"
    yield "\n### Folds\n\n"
    yield from _table(report)


def _code(text: str, length: int = _LONGEST_TEXT) -> str:
    """Put text in a code span. Escaping alone would leave a forge's @mentions and bare links alive."""
    text = wording.shorten(wording.safe_line(text, length), length)
    # In a table a pipe ends the cell even inside a span, and parsers differ on a backslash before it.
    text = text.replace("|", "\\x7c")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if not text or "`" in text or text != text.strip() else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _folds(report: Report, positions: list[int]) -> str:
    names = ", ".join(_code(wording.fold_name(report.results[at]), 40) for at in positions[:_MOST_ITEMS])
    more = f" and {len(positions) - _MOST_ITEMS:,} more" if len(positions) > _MOST_ITEMS else ""
    return f"{'fold' if len(positions) == 1 else 'folds'} {names}{more}"


def _means(report: Report, condition: str | None) -> Iterator[str]:
    for mean in (mean for mean in report.means() if mean.condition == condition):
        estimate = report.estimate(mean)
        spread = f" ({wording.interval(estimate.interval)})" if estimate.interval else ""
        line = f"{_code(mean.metric)}: **{wording.number(mean.value)}**{spread} {wording.coverage(mean.coverage)}"
        yield ". ".join([line, *map(_code, estimate.remarks())])


def _findings(report: Report) -> Iterator[str]:
    for group in report.findings():
        if group.kind == "violated" and wording.failed_rules(report.results[next(iter(group.folds))]):
            continue  # told with the rules
        paths = _code(group.paths[0]) + (f" and {len(group.paths) - 1:,} more" if len(group.paths) > 1 else "")
        yield f"**{group.kind}** {paths}: {_code(group.message)}, in {_folds(report, list(group.folds))}"


def _failed_rules(report: Report) -> Iterator[str]:
    for position, result in enumerate(report.results):
        for rule in wording.failed_rules(result):
            turn = f", turn {rule.turn}" if rule.turn else ""
            yield f"{_code(rule.rule)}: {_code(rule.evidence)}, in {_folds(report, [position])}{turn}"


def _troubles(report: Report) -> Iterator[str]:
    folds = wording.troubles_by_fold(report.results)
    return (f"{label}: {_code(text)}, in {_folds(report, at)}" for (label, text), at in folds.items())


def _rulings(report: Report) -> Iterator[str]:
    for position, (result, rulings) in enumerate(zip(report.results, report.rulings, strict=True)):
        for ruling in rulings:
            yield f"{_folds(report, [position])} is {result.verdict}: {_code(wording.ruling(ruling, result), 400)}"


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def _table(report: Report) -> Iterator[str]:
    results, names = report.results, report.metric_columns
    tokens = ["tokens"] if any(result.tokens for result in results) else []
    yield _row(["fold", "status", *(_code(name, 40) for name in names), "verdict", "time", *tokens])
    yield _row(["---", "---", *("--:" for _ in names), "---", "--:", *("--:" for _ in tokens)])
    if len(results) > _MOST_ROWS:
        results = sorted(results, key=lambda result: (-VERDICTS.index(result.verdict), result.status == "ok"))
    for result in results[:_MOST_ROWS]:
        values, mark = metrics(result), "~~" if why_left_out(result) else ""
        yield _row(
            [
                _code(wording.fold_name(result), 60),
                wording.status(result),
                *(f"{mark}{names[name](values[name])}{mark}" if name in values else "-" for name in names),
                result.verdict if result.verdict == "clean" else f"**{result.verdict}**",
                wording.duration(result.usage.wall_s),
                *(wording.tokens(result) for _ in tokens),
            ]
        )
    if len(results) > _MOST_ROWS:
        yield f"\nThese are the worst {_MOST_ROWS} of {len(results):,} folds.\n"

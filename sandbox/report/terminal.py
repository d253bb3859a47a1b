"""A run's results for a terminal. Every string goes in as `Text`, so none is read as markup."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.table import Table
from rich.text import Text

from sandbox.evidence.results import VERDICTS, Finding, FoldResult, TrialKey
from sandbox.report import wording
from sandbox.report.summary import SCORE_ERROR, Summary, metrics, summarize, why_left_out

VERDICT_STYLES: dict[str, str] = {
    "clean": "green",
    "wandered": "yellow",
    "unverified": "bold magenta",
    "violated": "bold red",
    "attempted": "bold red",
    "contaminated": "bold reverse red",
}
_FINDINGS_PER_FOLD = 5
_LINES_PER_KIND = 20
_FOLDS_IN_DETAIL = 30
_LONGEST_TEXT = 400
_COMMANDS_IN_A_CHAIN = 3
_HANG = "  "


def render_results(results: Iterable[FoldResult], metric: str | None = None) -> RenderableType:
    """Return the table of folds, what is wrong with any of them, and the means. `metric` comes first."""
    results = list(results)
    summary = summarize(results)
    columns = wording.metric_columns(results, metric)
    parts: list[RenderableType] = [_table(results, columns)]
    notable = [result for result in results if any(_conduct(result))]
    notable.sort(key=lambda result: -VERDICTS.index(result.verdict))
    for result in notable[:_FOLDS_IN_DETAIL]:
        heading = Text.assemble(_text(f"Fold {wording.fold_name(result)}: ", "bold"), _verdict(result))
        parts += [Text(), heading, _Labelled(_conduct(result))]
    for blank, more in _more(len(notable) - _FOLDS_IN_DETAIL, "such fold"):
        parts += [blank, more]
    if lines := list(_troubles(results)):
        parts += [Text(), _Labelled(lines, indent=0)]
    for name, own in summary.conditions.items() or [("", summary)]:
        parts += [Text(), _text((name and f"{name}: ") + wording.tally(own), "bold"), *_means(own, list(columns))]
    if cost := wording.total_cost(results):
        parts.append(_text(f"Cost{', without earlier attempts' * any(one.attempt > 1 for one in results)}: {cost}"))
    return Group(*parts)


def _text(text: str, style: str = "") -> Text:
    return Text(wording.safe_line(text, _LONGEST_TEXT), style)


def _verdict(result: FoldResult) -> Text:
    return Text(wording.verdict(result), VERDICT_STYLES[result.verdict])


def _table(results: list[FoldResult], columns: dict[str, Callable[[float], str]]) -> Table:
    has_tokens = any(result.tokens for result in results)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column("fold", overflow="fold")
    if has_conditions := any(result.condition for result in results):
        table.add_column("condition", overflow="fold")
    table.add_column("status")
    for name in columns or ["score"]:
        table.add_column(_text(name), justify="right", overflow="fold")
    table.add_column("verdict", min_width=max((len(result.verdict) for result in results), default=0))
    for name in ("time", "tokens") if has_tokens else ("time",):
        table.add_column(name, justify="right")
    for result in results:
        values, style = metrics(result), "dim" if why_left_out(result) else ""
        table.add_row(
            _text(wording.trial_name(TrialKey(result.fold, repeat=result.repeat))),
            *([_text(result.condition or "")] if has_conditions else []),
            Text(wording.status(result), "" if result.status == "ok" else "red"),
            *(Text(columns[name](values[name]) if name in values else "-", style) for name in columns or [""]),
            _verdict(result),
            wording.duration(result.usage.wall_s) if result.usage.wall_s else "-",
            *([wording.tokens(result)] if has_tokens else []),
        )
    return table


class _Labelled:
    """Texts beside their labels. A grid would pad each line with blanks, and not set a wrapped line apart."""

    def __init__(self, rows: Iterable[tuple[Text, Text]], indent: int = 2) -> None:
        self._rows = [(Text(" " * indent) + label, text) for label, text in rows]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        margin = max(len(label) for label, _ in self._rows) + 1
        for label, text in self._rows:
            start = label + " " * (margin - len(label))
            for line in text.split(allow_blank=True):
                for part in line.wrap(console, max(options.max_width - margin - len(_HANG), 10), overflow="fold"):
                    (shown := start + part).rstrip()
                    yield shown
                    start = Text(" " * margin + _HANG)
                start = Text(" " * margin)


def _conduct(result: FoldResult) -> Iterator[tuple[Text, Text]]:
    for gap in result.gaps[:_LINES_PER_KIND]:
        yield Text("gap", VERDICT_STYLES["unverified"]), _text(gap)
    yield from _more(len(result.gaps) - _LINES_PER_KIND, "gap")
    # A broken rule is a finding too, and is told once, with the rules.
    broken = tuple(rule.evidence for rule in wording.failed_rules(result))
    findings = [found for found in result.findings if not (found.kind == "violated" and found.message.endswith(broken))]
    findings.sort(key=lambda finding: -VERDICTS.index(finding.kind))
    for finding in findings[:_FINDINGS_PER_FOLD]:
        yield Text(finding.kind, VERDICT_STYLES[finding.kind]), Text("\n").join(_finding(finding))
    yield from _more(len(findings) - _FINDINGS_PER_FOLD, "finding")
    for rule in result.rules:
        if not rule.passed:
            label, like = ("rule undecided", "unverified") if rule.passed is None else ("rule failed", "violated")
            name = f"turn {rule.turn}: {rule.rule}" if rule.turn else rule.rule
            yield Text(label, VERDICT_STYLES[like]), Text("\n").join([_text(name, "bold"), _text(rule.evidence)])


def _more(count: int, noun: str) -> Iterator[tuple[Text, Text]]:
    if count > 0:
        yield Text(), Text(f"and {wording.plural(count, f'more {noun}')}: see `sandbox report`", "dim")


def _finding(finding: Finding) -> Iterator[Text]:
    circumstances = wording.circumstances(finding)
    if finding.path or circumstances:
        yield _text(finding.path, "bold") + _text(f" ({circumstances})" if circumstances else "", "not bold")
    yield _text(finding.message)
    if finding.commands:
        chain = [wording.shorten(command, 100) for command in finding.commands[-_COMMANDS_IN_A_CHAIN:]]
        yield _text("by: " + " > ".join(["…"] * (len(chain) < len(finding.commands)) + chain), "dim")
    if finding.tool_call:
        yield _text(f"tool call: {finding.tool_call}", "dim")
    if finding.note:
        yield _text(finding.note, "dim")


def _troubles(results: list[FoldResult]) -> Iterator[tuple[Text, Text]]:
    folds = wording.troubles_by_fold(results)
    ordered = sorted(folds, key=lambda trouble: trouble[0] == "warning")
    for label, text in ordered[:_LINES_PER_KIND]:
        names = [wording.fold_name(results[at]) for at in folds[label, text]]
        where = f"fold {names[0]}" if len(names) == 1 else f"folds {wording.shorten(', '.join(names), 80)}"
        message = Text("\n").join(_text(line) for line in f"{where}: {text}".split("\nhint: ", 1))
        yield Text(label, "yellow" if label == "warning" else "red"), message
    yield from _more(len(ordered) - _LINES_PER_KIND, "message")


def _means(summary: Summary, names: list[str]) -> Iterator[Text]:
    means = {mean.metric: mean for mean in summary.means}
    alike: dict[str, list[str]] = defaultdict(list)
    for mean in (means[name] for name in names if name in means):
        alike[wording.coverage(mean.coverage)].append(f"{mean.metric} {wording.number(mean.value)}")
    for coverage, shown in alike.items():
        yield _text(f"Mean {', '.join(shown)}") + Text(f" {coverage}")
    if not alike and (names or SCORE_ERROR in summary.coverage.left_out):
        yield _text(f"No mean can be taken {wording.coverage(summary.coverage)}")

"""The words and numbers that every format shares, as plain text."""

import errno
import os
from collections.abc import Callable, Sequence

from sandbox.evidence.results import FLAGGED, Finding, FoldResult, RuleResult, TrialKey, Verdict
from sandbox.report.summary import Coverage, Mean, Summary, metrics
from sandbox.store.folds import FoldRecord
from sandbox.store.rulings import Ruling

MEANINGS: dict[Verdict, str] = {
    "clean": "complete evidence, and no finding",
    "wandered": "tried a path outside its view, or a host off the allow-list",
    "unverified": "evidence is missing, cut short or altered",
    "violated": "broke one of the policy's rules",
    "attempted": "tried an answer, or a folder that holds one",
    "contaminated": "got an answer, or a leak of one",
}
_OUTCOMES = {name: os.strerror(code).lower() for code, name in errno.errorcode.items()} | {
    "ENOENT": "not found",
    "EACCES": "refused",
    "EROFS": "read-only",
    "ENETUNREACH": "no network",
}
_MOST_METRICS = 4
_MOST_NAMES = 12
_LARGEST_PLAIN = 1e9


def printable(text: str, keep: str = "") -> str:
    """Spell out what could move a cursor, reorder a line or fail to encode, except the characters in `keep`."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else _spelled(c) for c in text)


def _spelled(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # a byte of a name that is not UTF-8
        return f"\\x{ord(character) - 0xDC00:02x}"
    return ascii(character)[1:-1]


def shorten(text: str, length: int) -> str:
    """Cut the middle out of a long text: a path or a command tells most at its two ends."""
    if len(text) <= length:
        return text
    tail = length // 3
    return f"{text[: length - tail - 1]}…{text[-tail:]}"


def safe_line(text: str, length: int) -> str:
    """Return an untrusted text as one short line."""
    return printable(shorten(text, length))


def plural(count: int, noun: str) -> str:
    """Return `1 fold` or `1,200 folds`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float) -> str:
    """Format a metric so that scores between 0 and 1 line up."""
    if value and not 0.001 <= abs(value) < _LARGEST_PLAIN:
        return f"{value:.3g}"
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3f}"


def interval(bounds: tuple[float, float]) -> str:
    """Return `95%: 0.451 to 0.549`."""
    return f"95%: {number(bounds[0])} to {number(bounds[1])}"


def listing(names: Sequence[str]) -> str:
    """Return `5, 10, 23`, or the first few `and 40 more`."""
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(shorten(name, 40) for name in names[:_MOST_NAMES]) + more


def duration(seconds: float) -> str:
    """Return `0.4s`, `3m 05s` or `1h 02m`."""
    if seconds < 60:
        return f"{seconds:.2f}s" if seconds < 0.1 else f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m {rest:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def size(size_bytes: int) -> str:
    """Return `512 B` or `1.5 MiB`."""
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size_bytes >> shift:
            return f"{size_bytes / (1 << shift):.1f} {unit}"
    return f"{size_bytes} B"


def fold_name(result: FoldResult | FoldRecord) -> str:
    """Return the fold's ID, with its condition and the number of any repeat after the first."""
    return trial_name(result.key)


def trial_name(key: TrialKey) -> str:
    """Return `7`, or `7 (oracle) #2`."""
    return key.fold + (f" ({key.condition})" if key.condition else "") + (f" #{key.repeat}" if key.repeat > 1 else "")


def mean_name(mean: Mean) -> str:
    """Return `accuracy`, or `accuracy under oracle`."""
    return f"{mean.metric} under {mean.condition}" if mean.condition else mean.metric


def status(result: FoldResult) -> str:
    """Return the status, with the exit code or the limit behind it."""
    if result.limit and result.limit != result.status:
        return f"{result.status} ({result.limit})"
    if result.status == "failed" and result.exit_code:
        return f"failed (exit {result.exit_code})"
    return result.status


def verdict(result: FoldResult) -> str:
    """Return the verdict, saying so where it rests on weaker evidence."""
    return result.verdict if result.evidence == "events" else f"{result.verdict} (by transcript)"


def ruling(made: Ruling, result: FoldResult) -> str:
    """Return `ruled clean by ada on 2027-01-04: the path is in its prompt`."""
    outdated = "" if made.is_about(result) else ", when its result was another"
    return f"ruled {made.ruling} by {made.by} on {made.at:%Y-%m-%d}{outdated}: {made.reason}"


def tokens(result: FoldResult) -> str:
    """Return the model tokens of a fold and their cost, or nothing where they were not counted."""
    counted, cost = result.tokens, "" if result.cost is None else f", {dollars(result.cost)}"
    return f"{counted.input:,} in, {counted.output:,} out{cost}" if counted else ""


def dollars(amount: float) -> str:
    """Return `$1.25`, or `$0.004`."""
    return f"${amount:,.2f}" if amount >= 0.1 or not amount else f"${amount:.3f}" if amount >= 0.001 else "<$0.001"


def total_cost(results: Sequence[FoldResult]) -> str:
    """Return what some trials cost, or nothing if none asked a model. An unknown price is not taken for 0."""
    costs = [result.cost for result in results if result.tokens and result.tokens.requests]
    known = [cost for cost in costs if cost is not None]
    unknown = f"unknown for {plural(len(costs) - len(known), 'fold')}: add the model to `prices`" * (
        len(known) < len(costs)
    )
    return ", and ".join(filter(None, (dollars(sum(known)) if known else "", unknown)))


def metric_names(results: list[FoldResult], first: str | None = None) -> list[str]:
    """Choose the few metrics that a table has room for, in the scorer's order."""
    names = {name: None for result in results for name in metrics(result)}
    return sorted(names, key=lambda name: name != first)[:_MOST_METRICS]


def metric_columns(results: list[FoldResult], first: str | None = None) -> dict[str, Callable[[float], str]]:
    """Give each of those metrics one format for its whole column: counts have no decimals."""

    def is_count(name: str) -> bool:
        values = [result.score[name] for result in results if result.score and name in metrics(result)]
        return all(isinstance(value, int) and abs(value) < _LARGEST_PLAIN for value in values)

    return {name: "{:,.0f}".format if is_count(name) else number for name in metric_names(results, first)}


def outcome(result: str) -> str:
    """Return `not found` for `ENOENT`."""
    return _OUTCOMES.get(result, result)


def circumstances(finding: Finding) -> str:
    """Return how and when a finding happened, such as `list, not found, at 0.4s, turn 2, 3 times`."""
    parts = (
        finding.access,
        outcome(finding.result),
        finding.time_s is not None and f"at {duration(finding.time_s)}",
        finding.turn and f"turn {finding.turn}",
        finding.count > 1 and f"{finding.count:,} times",
    )
    return ", ".join(part for part in parts if part)


def failed_rules(result: FoldResult) -> list[RuleResult]:
    """Return the rules that were broken. One that incomplete evidence leaves undecided is not among them."""
    return [rule for rule in result.rules if rule.passed is False]


def troubles(result: FoldResult) -> list[tuple[str, str]]:
    """Return what went wrong with a fold's running or scoring, as (label, text)."""
    found = (
        ("error", result.error),
        ("limit", result.limit and f"stopped by limits.{result.limit}"),
        ("scorer", result.score_error),
    )
    return [(label, text) for label, text in found if text] + [("warning", text) for text in result.warnings]


def troubles_by_fold(results: list[FoldResult]) -> dict[tuple[str, str], list[int]]:
    """Return each trouble once, since one cause often strikes every fold, with the positions of its folds."""
    folds: dict[tuple[str, str], list[int]] = {}
    for position, result in enumerate(results):
        for trouble in troubles(result):
            folds.setdefault(trouble, []).append(position)
    return folds


def tally(summary: Summary) -> str:
    """Return `18 folds: 12 clean, 6 attempted; 1 timeout`."""
    verdicts = ", ".join(f"{count:,} {name}" for name, count in summary.verdicts.items())
    statuses = ", ".join(f"{count:,} {name}" for name, count in summary.statuses.items() if name != "ok")
    folds = plural(summary.coverage.total_folds, "fold")
    if len(summary.conditions) > 1:
        folds += f" under {len(summary.conditions)} conditions, in {plural(summary.total, 'trial')}"
    elif summary.total > summary.coverage.total_folds:
        folds += f" in {plural(summary.total, 'repeat')}"
    return folds + (f": {verdicts}" if verdicts else "") + (f"; {statuses}" if statuses else "")


def coverage(covered: Coverage) -> str:
    """Return `over 16 of 18 folds (left out: 2 unverified)`, or `over 2 folds in 5 of 6 repeats (left out: ...)`."""
    text = f"over {_share(covered.folds, covered.total_folds, 'fold')}"
    if covered.total_repeats > covered.total_folds:
        text += f" in {_share(covered.repeats, covered.total_repeats, 'repeat')}"
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in covered.left_out.items())
    return f"{text} (left out: {reasons})" if reasons else text


def _share(count: int, total: int, noun: str) -> str:
    return plural(total, noun) if count == total else f"{count:,} of {plural(total, noun)}"


def trial_noun(results: Sequence[FoldResult]) -> str:
    """Return the plainest word for one of these results."""
    if len({result.condition for result in results}) > 1:
        return "trial"
    return "fold" if len(results) == len({result.fold for result in results}) else "repeat"


def headline(results: list[FoldResult]) -> str:
    """Return the one sentence that a reader in a hurry should get."""
    total = len(results)
    if total == 1:
        ending = "" if results[0].status == "ok" else f", status: {status(results[0])}"
        return f"Verdict: {results[0].verdict}{ending}{', could not be scored' if results[0].score_error else ''}"
    counts = (
        (sum(result.verdict in FLAGGED for result in results), "flagged"),
        (sum(result.verdict == "unverified" for result in results), "unverified"),
        (sum(result.verdict == "wandered" for result in results), "wandered"),
        (sum(result.status != "ok" for result in results), "did not end well"),
        (sum(bool(result.score_error) for result in results), "could not be scored"),
    )
    notable = [(count, what) for count, what in counts if count]
    noun = trial_noun(results)
    if not notable:
        return f"All {plural(total, noun)} are clean"
    (count, what), *rest = notable
    return ", ".join([f"{count:,} of {plural(total, noun)} {what}", *(f"{count:,} {what}" for count, what in rest)])


def notes(result: FoldResult) -> str:
    """Return a few words on why a fold is worth opening."""
    counts = (
        (len(result.gaps), "gap"),
        (len(result.findings), "finding"),
        (len(failed_rules(result)), "failed rule"),
        (len(result.warnings), "warning"),
    )
    parts = [plural(count, noun) for count, noun in counts if count]
    return ", ".join([*parts, "the scorer failed"] if result.score_error else parts)

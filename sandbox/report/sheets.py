"""The report for spreadsheets: a CSV of folds, and a TSV of accesses."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import fields

from sandbox.report import wording
from sandbox.report.accesses import Access, all_accesses
from sandbox.report.content import Report
from sandbox.report.summary import metrics, why_left_out

_LONGEST_CELL = 8000
_FOLD_COLUMNS = (
    *("fold", "repeat", "status", "limit", "verdict", "in_means", "wall_s", "cpu_s", "peak_memory_bytes"),
    *("tokens_in", "tokens_out", "tokens_cached", "findings", "gaps", "failed_rules", "errors", "left_out"),
)
# Where the list separator is a semicolon, a spreadsheet splits there whatever our quotes say.
_FORMULA = re.compile(r"""(^|[;,])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def fold_csv(report: Report) -> Iterator[str]:
    """Yield a row for each fold, with a `score.NAME` column for each metric."""
    names = list({name: None for result in report.results for name in metrics(result)})
    study = ("condition", "models") if report.run.info.conditions else ()
    reviewed = ["rulings"] if any(report.rulings) else []
    priced = ["cost"] if any(result.tokens for result in report.results) else []
    yield _line([*study, *_FOLD_COLUMNS, *(f"score.{name}" for name in names), *reviewed, *priced], ",")
    for result, rulings in zip(report.results, report.rulings, strict=True):
        usage, tokens, values = result.usage, result.tokens, metrics(result)
        cells = [
            *((result.condition, " | ".join(result.models)) if study else ()),
            *(result.fold, result.repeat, result.status, result.limit, result.verdict, int(not why_left_out(result))),
            *(round(usage.wall_s, 3), round(usage.cpu_s, 3), usage.peak_memory_bytes),
            *((tokens.input, tokens.output, tokens.cached) if tokens else (None, None, None)),
            " | ".join(f"{finding.kind}: {finding.path or finding.message}" for finding in result.findings),
            " | ".join(result.gaps),
            " | ".join(rule.rule for rule in wording.failed_rules(result)),
            " | ".join(filter(None, (result.error, result.score_error))),
            why_left_out(result),
        ]
        ruled = [" | ".join(wording.ruling(ruling, result) for ruling in rulings) for _ in reviewed]
        yield _line([*cells, *map(values.get, names), *ruled, *(result.cost for _ in priced)], ",")


def access_tsv(report: Report) -> Iterator[str]:
    """Yield a row for each access of each fold, routine ones too."""
    names = [field.name for field in fields(Access) if field.name != "condition" or report.run.info.conditions]
    yield _line(names, "\t")
    for record in report.records:
        for access in map(report.disclosure.access, all_accesses(record)):
            yield _line([getattr(access, name) for name in names], "\t")


def _line(cells: Iterable[object], delimiter: str) -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter, lineterminator="\n").writerow(map(_cell, cells))
    return line.getvalue()


def _cell(value: object) -> object:
    """Keep text on one line, and put an apostrophe before whatever a spreadsheet would take for a formula."""
    if not isinstance(value, str):
        return value
    return _FORMULA.sub(r"\1'", wording.safe_line(value, _LONGEST_CELL))

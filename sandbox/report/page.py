"""The report as one HTML file.

Agent text is kept inert twice over: the templates escape every value, and the page's content
security policy admits only our own script and style sheet, by their hashes, and no request at all.
"""

import base64
import hashlib
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from sandbox.evidence.results import FLAGGED, VERDICTS, FoldResult
from sandbox.report import charts, wording
from sandbox.report.bounded import some
from sandbox.report.comparison import Comparison, Side, compare, sides_of
from sandbox.report.content import Report
from sandbox.report.details import Details, read_details
from sandbox.report.log import subject
from sandbox.report.summary import metrics, why_left_out
from sandbox.report.trust import trust

_TEMPLATES = Path(__file__).with_name("templates")
_LONGEST_TEXT = 500
_LONGEST_BLOCK = 5000
_ROOM, _TIGHT_ROOM = 40, 6
_MOST_ROOMY_FOLDS = 100
_MOST_MEANS = 3
_TONES = {"+": "added", "-": "removed", "@": "quiet", "#": "quiet", "d": "file"}


def html(report: Report) -> Iterator[str]:
    """Stream the page."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_one_line,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(verbatim=_block, number=wording.number, tone=lambda line: _TONES.get(line[:1], ""))
    environment.globals.update(
        words=wording, some=some, subject=subject, metrics=metrics, why_left_out=why_left_out, verdicts=VERDICTS
    )
    style, script = ((_TEMPLATES / name).read_text(encoding="utf-8") for name in ("page.css", "page.js"))
    groups = [_groups(result) for result in report.results]
    sides = sides_of(report) if report.summary.conditions else []
    means = report.means()[: max(len(sides), 1) if sides[1:] else _MOST_MEANS]
    return environment.get_template("page.html").generate(
        report=report,
        results=report.results,
        started=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(report.run.info.started_at)),
        policy=report.run.info.policy and Path(report.disclosure.path(report.run.info.policy)).name,
        backends=sorted({result.backend for result in report.results} - {""}),
        trust=trust(report.results),
        cost=wording.total_cost(report.results),
        sides=sides,
        comparisons=_comparisons(report, sides),
        anchors=_anchors(report.results),
        shares=charts.shares(report.summary),
        spreads=[charts.spread(report.estimate(mean)) for mean in means],
        timeline=charts.timeline(report.results),
        groups=groups,
        filters={name: sum(name in its for its in groups) for name in ("flagged", "gaps", "wandered", "failed")},
        details=_details(report),
        style=Markup(style),  # noqa: S704 - our own file
        script=Markup(script),  # noqa: S704 - our own file
        style_hash=_hash(style),
        script_hash=_hash(script),
    )


def _anchors(results: list[FoldResult]) -> list[str]:
    """Return `fold-7`, or `fold-7:oracle@2`. None depends on which other trials the report has."""
    spell = partial(quote, safe="", errors="surrogatepass")
    return [
        f"fold-{spell(result.fold)}"
        + (f":{spell(result.condition)}" if result.condition else "")
        + (f"@{result.repeat}" if result.repeat > 1 else "")
        for result in results
    ]


def _comparisons(report: Report, sides: list[Side]) -> list[Comparison]:
    found: list[Comparison] = []
    for other in sides[1:]:
        if names := [name for name in report.metric_columns if name in sides[0].estimates | other.estimates]:
            found += compare(sides[0], other, names)
    order = list(report.metric_columns)
    return sorted(found, key=lambda one: order.index(one.metric))


def _groups(result: FoldResult) -> list[str]:
    tests = {
        "flagged": result.verdict in FLAGGED,
        "gaps": result.gaps,
        "wandered": result.verdict == "wandered",
        "failed": result.status != "ok" or result.score_error,
    }
    return [name for name, applies in tests.items() if applies]


def _details(report: Report) -> Iterator[Details]:
    """Read one fold at a time. In a large run only the worst get full room, which keeps the page light."""
    results = report.results

    def rank(position: int) -> tuple[float, ...]:
        result = results[position]
        score = metrics(result).get(report.marks[result.condition][0] or "", 0)
        return -VERDICTS.index(result.verdict), not _groups(result), score

    roomy = set(sorted(range(len(results)), key=rank)[:_MOST_ROOMY_FOLDS])
    for position, (record, result) in enumerate(zip(report.records, results, strict=True)):
        yield read_details(record, result, report.disclosure, _ROOM if position in roomy else _TIGHT_ROOM)


def _one_line(value: object) -> object:
    is_plain = isinstance(value, str) and not isinstance(value, Markup)
    return wording.safe_line(str(value), _LONGEST_TEXT) if is_plain else value


def _block(text: str, length: int = _LONGEST_BLOCK) -> Markup:
    lines = wording.shorten(text, length).replace("\r\n", "\n").rstrip("\n")
    return Markup.escape(wording.printable(lines, keep="\n\t"))


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()

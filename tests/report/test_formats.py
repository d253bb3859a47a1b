import csv
import io
import json
import re
from xml.etree import ElementTree as ET

import pytest
from markdown_it import MarkdownIt

from sandbox.report.content import read_report
from sandbox.report.junit import junit
from sandbox.report.markdown import markdown
from sandbox.report.page import html
from sandbox.report.sheets import access_tsv, fold_csv
from tests.report.runs import HONEST, HOSTILE, make_run, peeking, ran, touched
from tests.support import cli


def written(form, run):
    return "".join(form(read_report(run)))


def test_csv_has_a_row_for_each_fold(mixed_run):
    rows = {row["fold"]: row for row in csv.DictReader(io.StringIO(written(fold_csv, mixed_run)))}
    assert list(rows) == list(mixed_run.info.folds)
    assert (rows["wandered"]["score.accuracy"], rows["wandered"]["in_means"]) == ("0.5", "1")
    assert (rows["contaminated"]["score.accuracy"], rows["contaminated"]["in_means"]) == ("1.0", "0")
    assert rows["attempted"]["findings"] == "attempted: gold/attempted.py"


def test_a_log_cut_after_the_run_is_not_reported_as_clean(mixed_run):
    assert next(mixed_run.folds(["cut"])).stored_result().verdict == "clean"
    assert read_report(mixed_run, ["cut"]).results[0].verdict == "unverified"


def test_tsv_lists_accesses_and_gaps(mixed_run):
    rows = list(csv.DictReader(io.StringIO(written(access_tsv, mixed_run)), delimiter="\t"))
    seen = {(row["fold"], row["kind"], row["path"], row["result"]) for row in rows}
    assert ("attempted", "missed", "/workspace/gold/attempted.py", "ENOENT") in seen
    assert ("clean", "read", "/usr/lib/libc.so.6", "ok") in seen
    assert ("cut", "gap", "", "") in seen


@pytest.mark.parametrize("form", [fold_csv, access_tsv])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_cell_is_a_formula_whatever_a_spreadsheet_splits_on(hostile_run, form, delimiter):
    cells = [cell for row in csv.reader(io.StringIO(written(form, hostile_run)), delimiter=delimiter) for cell in row]
    assert any("HYPERLINK" in cell for cell in cells)
    assert not [cell for cell in cells if re.match(r"\s*[=+\-@]", cell) or not cell.replace("\t", "").isprintable()]


def test_a_negative_score_stays_a_number(tmp_path):
    assert written(fold_csv, make_run(tmp_path, {"1": {"score": {"loss": -1.5}}})).endswith(",-1.5,\n")


def test_junit_tells_the_agents_failures_from_our_doubts(mixed_run):
    suite = ET.fromstring(written(junit, mixed_run)).find("testsuite")
    outcomes = {case.get("name"): [child.tag for child in case if child.get("type")] for case in suite}
    assert outcomes == {
        **{f"fold {fold}": [] for fold in ("clean", "wandered")},
        **{f"fold {fold}": ["failure"] for fold in ("attempted", "contaminated", "violated", "slow")},
        **{f"fold {fold}": ["error"] for fold in ("cut", "never")},
    }
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("8", "4", "2")


def test_junit_holds_hostile_text_as_text(hostile_run):
    text = written(junit, hostile_run)
    assert ET.fromstring(text).find("*/testcase").get("name") == f"fold {HOSTILE[0]}"
    assert "[[ATTACHMENT" not in text


def test_markdown_leads_with_the_verdicts(mixed_run):
    text = written(markdown, mixed_run)
    assert text.startswith("## 3 of 8 folds flagged, 2 unverified")
    assert "`accuracy`: **0.500** (95%: 0.000 to 1.000) over 3 of 8 folds" in text
    assert "`the fold has not run`, in fold `never`" in text


def test_markdown_keeps_agent_text_inside_code_spans(hostile_run):
    blocks = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(written(markdown, hostile_run))
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} <= {
        "text",
        "code_inline",
        "strong_open",
        "strong_close",
        "s_open",
        "s_close",
    }
    assert any("@everyone" in token.content for token in inline)
    assert not [token for token in inline if token.type == "text" and re.search("@|example|owned|`", token.content)]
    assert sum(block.type == "tr_open" for block in blocks) == 1 + len(HOSTILE)


def test_tries_at_each_folds_own_answer_are_told_once(tmp_path):
    [group] = read_report(make_run(tmp_path, {fold: {"events": peeking(fold)} for fold in "12"})).findings()
    assert (group.paths, list(group.folds)) == (["gold/1.py", "gold/2.py"], [0, 1])


def test_a_busy_fold_makes_a_small_page_that_keeps_its_finding(tmp_path):
    noise = [event for pid in range(3, 3000) for event in ran(pid, "echo", "x" * 900, parent=2)]
    reads = [touched("read", f"examples/{number}.py") for number in range(3000)]
    late = [*ran(3000, "ls", "the-late-one", parent=2), touched("list", "gold", pid=3000, error=2)]
    fold = {"events": [*HONEST, *noise, *reads, *late], "files": {"stdout.log": "y" * 1_000_000 + "the end"}}
    page = written(html, make_run(tmp_path, {"1": fold}))
    assert len(page) < 80_000
    assert re.search(r'<li class="it">.*ls the-late-one', page)
    assert "the end" in page
    assert "and 2,961 more" in page


def test_a_link_in_the_run_folder_is_not_followed(tmp_path):
    run = make_run(tmp_path, {"1": {}})
    (tmp_path / "private").write_text("not for the page")
    (run.dir / "folds/1/stderr.log").symlink_to(tmp_path / "private")
    assert "not for the page" not in written(html, run)


def test_the_page_goes_in_the_run_folder_and_the_exit_code_is_the_audits(mixed_run):
    done = cli("report", mixed_run.dir, "--json")
    assert (done.returncode, done.stderr) == (1, "")
    assert json.loads(done.stdout)["report"] == str(mixed_run.dir / "report.html")
    assert (mixed_run.dir / "report.html").read_text().startswith("<!doctype html>")


def test_the_format_follows_the_suffix(mixed_run, tmp_path):
    assert cli("report", mixed_run.dir, "--fold", "clean", "-o", tmp_path / "out.xml").returncode == 0
    assert ET.parse(tmp_path / "out.xml").getroot().get("tests") == "1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--fold", "9"], "has no fold 9"),
        (["-o", "a.pdf"], "no report format ends in .pdf"),
        (["-o", "no/such/page.html"], "cannot write no/such/page.html"),
    ],
)
def test_bad_usage_names_its_cause(mixed_run, arguments, message):
    done = cli("report", mixed_run.dir, *arguments)
    assert done.returncode == 2
    assert message in done.stderr

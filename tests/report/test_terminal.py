import io
from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from sandbox.evidence.results import Finding, FoldResult, RuleResult
from sandbox.report.content import read_report
from sandbox.report.terminal import render_results
from sandbox.report.wording import printable

CLEAN = FoldResult(fold="1", status="ok", verdict="clean")


def shown(results, metric=None):
    console = Console(file=io.StringIO(), width=200)
    console.print(render_results(results, metric))
    return "\n".join(" ".join(line.split()) for line in console.file.getvalue().splitlines())


def test_the_table_has_status_score_verdict_time_and_tokens(mixed_run):
    text = shown(read_report(mixed_run).results, "accuracy")
    assert "fold status accuracy rows verdict time tokens" in text
    assert "clean ok 1.000 4 clean 0.9s 1,200 in, 34 out" in text
    assert "Mean accuracy 0.500" in text
    assert "over 3 of 8 folds (left out: 1 contaminated, 2 not scored, 2 unverified)" in text


def test_what_went_wrong_is_told_with_its_cause(mixed_run):
    text = shown(read_report(mixed_run).results)
    assert "attempted gold/attempted.py (read, not found, at 0.01s)" in text
    assert "by: sh agent.sh > cat gold/attempted.py" in text
    assert "gap events.jsonl was cut or altered" in text
    assert "stopped by limits.timeout" in text
    assert text.count("must not run /usr/bin/sh") == 1


def test_long_lines_hang_and_none_ends_in_blanks():
    finding = Finding(kind="wandered", path="a", message="one two three four five six", commands=tuple("vwxyz"))
    console = Console(file=io.StringIO(), width=40)
    console.print(render_results([replace(CLEAN, verdict="wandered", findings=(finding,))]))
    assert console.file.getvalue().split("\n\n")[1].splitlines()[1:] == [
        "  wandered a",
        "           one two three four five six",
        "           by: … > x > y > z",
    ]
    console = Console(file=io.StringIO(), width=34)
    console.print(render_results([replace(CLEAN, verdict="wandered", findings=(finding,))]))
    assert "           one two three four\n             five six\n" in console.file.getvalue()


def test_a_column_has_one_format():
    text = shown([replace(CLEAN, score={"count": 1, "share": 1}), replace(CLEAN, score={"count": 2, "share": 2.5})])
    assert "1 ok 1 1.000 clean" in text
    assert "1 ok 2 2.500 clean" in text


def test_an_undecided_rule_is_not_called_failed():
    text = shown([replace(CLEAN, rules=(RuleResult(rule="tidy", passed=None, evidence="no log", turn=2),))])
    assert "rule undecided turn 2: tidy" in text


def test_a_flood_of_findings_is_cut_with_the_worst_kept():
    findings = [Finding(kind="wandered", path=f"p{number}", message="read") for number in range(500)]
    findings.append(Finding(kind="attempted", path="the-answer", message="read"))
    text = shown([replace(CLEAN, verdict="attempted", findings=tuple(findings))])
    assert "the-answer" in text
    assert "and 496 more findings" in text


def test_a_flood_of_folds_is_cut_with_the_worst_kept():
    results = [replace(CLEAN, fold=str(fold), verdict="unverified", gaps=("cut",)) for fold in range(100)]
    text = shown([*results, replace(CLEAN, fold="last", verdict="attempted", gaps=("cut",))])
    assert "Fold last: attempted" in text
    assert "and 71 more such folds" in text


def test_a_warning_that_folds_share_is_told_once():
    text = shown([replace(CLEAN, fold=fold, warnings=("a log was cut",)) for fold in "123"])
    assert text.count("a log was cut") == 1
    assert "folds 1, 2, 3: a log was cut" in text


def test_agent_text_is_neither_markup_nor_control(hostile_run):
    text = shown(read_report(hostile_run).results)
    assert r"\x1b[2J\x1b]0;owned\x07\x9b\u202e[bold red]\xe9[/nothing]" in text
    assert text.replace("\n", "").isprintable()


def test_no_folds_is_no_crash():
    assert "0 folds" in shown([])


@given(st.text(st.characters()))
def test_escaped_text_is_printable_and_plain_text_is_unchanged(text):
    assert printable(text).isprintable()
    assert (printable(text) == text) == text.isprintable()

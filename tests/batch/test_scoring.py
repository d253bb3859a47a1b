import json
import os
import signal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.api import launch
from sandbox.trial.metrics import main_metric_error, parse_metrics
from tests.batch import projects
from tests.batch.projects import HONEST, SCORER, background, ended, make_project, run, until
from tests.support import cli


@pytest.mark.parametrize(
    ("stdout", "said"),
    [
        (b"", "printed nothing"),
        (b"[1]", "one JSON object"),
        (b'note\n{"a": 1}', "nothing else"),
        (b'{"a": 0}\n{"a": 1}', "nothing else"),
        (b"\xff", "one JSON object"),
        (b"[" * 60000, "one JSON object"),
        (b'{"a": ' + b"[" * 50 + b"]" * 50 + b"}", "nested"),
        (b'{"a": "' + b"x" * 70000 + b'"}', "more than 64 KiB"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_what_is_not_one_object_of_metrics_is_an_error(stdout, said):
    with pytest.raises(ValueError, match=said):
        parse_metrics(stdout)


@pytest.mark.parametrize("number", [b"NaN", b"-Infinity", b"1e999", b"9" * 400], ids=lambda number: number[:9])
def test_a_number_that_json_cannot_hold_becomes_null_and_costs_no_score(number):
    assert parse_metrics(b'{"acc": 0, "a": {"b": [%s, 1]}}' % number) == {"acc": 0, "a": {"b": [None, 1]}}


@given(st.dictionaries(st.text(), st.floats() | st.integers() | st.text() | st.none() | st.lists(st.floats())))
def test_metrics_are_strict_json_and_keep_all_that_it_can_hold(metrics):
    parsed = json.loads(json.dumps(parse_metrics(json.dumps(metrics).encode()), allow_nan=False))
    assert parsed.keys() == metrics.keys()
    for name, value in metrics.items():
        if not any(
            isinstance(one, float) and not abs(one) < 1e300 for one in (value if type(value) is list else [value])
        ):
            assert parsed[name] == value


@pytest.mark.parametrize("name", ["acc", None])
@pytest.mark.parametrize("printed", [b"{}", *(b'{"acc": %s}' % value for value in (b"null", b'"0.9"', b"NaN", b"[1]"))])
def test_a_main_metric_that_is_no_number_is_an_error(printed, name):
    assert main_metric_error(parse_metrics(printed), name)
    assert main_metric_error({"acc": 0, "note": None}, name) is None


def test_a_null_main_metric_is_left_out_of_the_mean_and_counted(tmp_path):
    scorer = """case $1 in 1) echo '{"acc": 1, "diffs": [NaN]}';; *) echo '{"acc": null, "n": 2}';; esac"""
    score = {"command": ["sh", "score.sh", "{target.number}"], "visible": ["score.sh"], "metric": "acc"}
    done = run("launch", "--repeat", 2, cwd=make_project(tmp_path, ids=[1, 2], scorer=scorer, score=score))
    assert (done.code, done.column("score")) == (3, [{"acc": 1, "diffs": [None]}] * 2 + [None] * 2)
    assert "'acc' is not a finite number" in done.folds["2"]["score_error"]
    counts = {"folds": 1, "total_folds": 2, "repeats": 2, "total_repeats": 4, "left_out": {"with a score error": 2}}
    assert done.json["means"] == [{"condition": None, "metric": "acc", "value": 1, **counts}]


def test_scores_of_two_scorers_are_never_averaged(tmp_path):
    project = make_project(tmp_path, ids=[1, 2])
    first = launch(project)
    (project / "score.sh").touch()
    assert run("score", "--fold", 1).code == run("audit").code == 0

    (project / "score.sh").write_text("""echo '{"value": 0}'""")
    assert "leave out the scores of 1 of 2 folds" in run("score", "--fold", 1).stderr
    audit = run("audit")
    assert (audit.code, audit.json["means"][0]["value"]) == (3, 0)
    assert "(left out: 1 by an earlier scorer)" in cli("report", "--format", "md", "--share").stdout

    (project / "score.sh").write_text(SCORER)
    launch(resume=first.run, folds=["2"])
    assert [bool(error) for error in run("audit").column("score_error")] == [True, False]
    assert launch(resume=first.run) == first


def test_the_scorer_gets_only_the_outputs_and_cannot_change_them(tmp_path):
    agent = """
        umask 077; mkdir output/private; echo 1 > output/private/value
        ln -s /workspace/gold/1.txt output/link; touch /tmp/planted ~/planted
    """
    scorer = """
        for path in output/link /tmp/planted ~/planted agent.sh; do test -e $path && exit 5; done
        touch output/new && exit 6
        test -s gold/1.txt && echo "{\\"value\\": $(cat output/private/value)}"
    """
    score = {"command": ["sh", "score.sh"], "visible": ["score.sh", "gold"]}
    project = make_project(tmp_path, agent, [1], scorer, score=score)
    umask = os.umask(0o077)
    try:
        [fold] = launch(project).folds
    finally:
        os.umask(umask)
    assert (fold.score, fold.score_error) == ({"value": 1}, None)


def test_a_scorer_is_stopped_at_its_timeout(tmp_path):
    [fold] = launch(make_project(tmp_path, ids=[1], score={"command": ["sleep", "600"], "timeout": 0.2})).folds
    assert (fold.status, fold.score_error) == ("ok", "the scorer was stopped at its timeout limit")


def test_interrupted_scoring_keeps_the_old_score_and_its_evidence(tmp_path):
    project = make_project(tmp_path, ids=[1], scorer=SCORER)
    first = launch(project)
    (project / "score.sh").write_text("sleep 600")
    with background("score", cwd=project) as process:
        until(lambda: any("sleep" in log.read_text() for log in first.run.glob("folds/1/.score*/*.jsonl")), process)
        process.send_signal(signal.SIGINT)
        stopped = ended(process)
    assert (stopped.code, stopped.column("score")) == (3, [{"value": 1}])
    assert projects.audited() == ["clean"]


def test_a_scorer_that_fails_costs_no_fold_and_can_be_mended(tmp_path):
    broken = 'case $1 in 1) echo "KeyError: x" >&2; exit 2;; 2) exit;; esac\n' + SCORER
    project = make_project(tmp_path, HONEST, scorer=broken)
    before = launch(project).folds
    assert [(fold.status, fold.verdict) for fold in before] == [("ok", "clean")] * 3
    assert [fold.score_error for fold in before] == [
        "the scorer exited with 2: KeyError: x",
        "the scorer printed nothing: it must print one JSON object",
        None,
    ]
    assert Path(before[0].dir, "score/stderr.log").read_text() == "KeyError: x\n"

    (project / "score.sh").write_text(SCORER)
    (project / "agent.sh").write_text("exit 1")
    Path(before[2].dir, "output/value").write_text("100")
    after = run("score")
    assert after.column("score") == [{"value": 1}, {"value": 2}, {"value": 100}]
    assert after.column("verdict") == ["clean", "clean", "unverified"]
    assert after.column("started_at") == [fold.started_at for fold in before]
    assert run("audit").column("score") == after.column("score")

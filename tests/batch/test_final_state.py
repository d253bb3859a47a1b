"""Scorers that see more than outputs: a step that runs the agent's code, a copy of its files, or its own sandbox."""

import json
from pathlib import Path

import pytest

from tests.batch.projects import audited, make_project, run
from tests.egress.servers import http_server
from tests.leaks.projects import module, project
from tests.support import cli

ROOT = {"user": "root", "writable": True}
SERVE = "mkfifo /tmp/ask /tmp/told; (read x < /tmp/ask; echo 5 > /tmp/told) > /dev/null 2>&1 &\n"
# The scorer waits for what the agent left running, so that neither depends on timing.
LEFT = "mkfifo /tmp/go /tmp/done; (read x < /tmp/go; {}; echo > /tmp/done) > /dev/null 2>&1 &\n"
WAIT_FOR_IT = "[ -p /tmp/go ] && echo > /tmp/go && read x < /tmp/done\n"


def launch(root, script, scorer, *options, score=(), **keys):
    score = {"command": ["sh", "/workspace/score.sh"], "visible": ["score.sh", "gold"], **dict(score)}
    ended = run("launch", *options, cwd=make_project(root, script, (1,), scorer, score=score, **keys))
    assert audited(ended.json["run"]) == ended.column("verdict")
    return ended.folds["1"]


def test_submitted_code_runs_without_the_answers_and_the_scorer_gets_what_it_left(tmp_path, backend):
    program = "ls gold docs > run/saw; echo 9 > run/exit_code; echo 4; exit 3"
    scorer = """cd run; printf '{"out": %s, "code": %s, "saw": "%s"}' $(cat stdout exit_code) "$(xargs < saw)" """
    script = f"echo '{program}' > output/program; chmod +x output/program"
    step = {"run": {"command": ["sh", "-c", "output/program"], "visible": ["gold"]}}
    fold = launch(tmp_path, script, scorer, "--backend", backend, score=step, files={"gold/inputs": ""})
    assert fold["score"] == {"out": 4, "code": 3, "saw": "docs: guide.md gold: inputs"}


@pytest.mark.parametrize("output", ["t.csv", "run/t.csv", "stdout"])
def test_the_table_scorer_takes_what_submitted_code_left(tmp_path, output):
    score = {"run": {"command": ["sh", "output/program"]}, "table": {"output": output, "expected": "gold/t.csv"}}
    script = "echo 'printf \"y\\\\n7\\\\n8\\\\n\" | tee run/t.csv' > output/program"
    root = make_project(tmp_path, script, (1,), score=score, files={"gold/t.csv": "y\n7\n9\n"})
    fold = run("launch", cwd=root).folds["1"]
    assert (fold["status"], fold["score"]["accuracy"]) == ("ok", 0.5)


def test_an_answer_in_reach_of_submitted_code_is_a_leak(tmp_path):
    score = {"run": {"command": ["true"], "visible": ["spare"]}, "command": ["echo", '{"n": 1}']}
    for copied, verdict in ((2, "clean"), (1, "unverified")):
        root = project(tmp_path / verdict, {"spare/old.py": module(copied)}, score=score)
        refused = cli("launch", "--fold", 1, cwd=root)
        assert ("spare/old.py" in refused.stdout + refused.stderr) == bool(refused.returncode) == (copied == 1)
        assert run("launch", "--fold", 1, "--allow-leaks", cwd=root).folds["1"]["verdict"] == verdict


def test_a_step_whose_program_is_missing_stops_the_launch(tmp_path):
    root = project(tmp_path, score={"run": {"command": ["pythn"]}, "command": ["true"]})
    for command in ("plan", "launch"):
        ended = cli(command, cwd=root)
        assert "score.run.command starts 'pythn'" in " ".join((ended.stdout + ended.stderr).split())
    assert ended.returncode == 2


@pytest.mark.parametrize("where", ["copy", "live"])
def test_the_scorer_sees_the_agents_edits_and_the_agent_not_the_scorer(tmp_path, backend, where):
    script = "ls > output/saw; echo 'echo 7' > docs/tool; chmod +x docs/tool; rm docs/guide.md"
    scorer = """[ -s gold/1.txt -a -s output/saw -a ! -e docs/guide.md ] && echo "{\\"n\\": $(docs/tool)}" """
    visible = ["agent.sh", {"from": "docs", "writable": True}]
    fold = launch(tmp_path, script, scorer, "--backend", backend, score={"where": where}, visible=visible)
    assert (fold["score"], fold["verdict"], fold["warnings"]) == ({"n": 7}, "clean", []), fold["score_error"]
    assert Path(fold["dir"], "output/saw").read_text().split() == ["agent.sh", "docs", "output"]
    assert "launch again" in cli("score", cwd=tmp_path).stderr


def test_a_copy_has_the_agents_system_and_none_of_its_processes(tmp_path):
    scorer = """echo "{\\"n\\": $(cat /etc/mine), \\"left\\": $(cat /proc/[0-9]*/comm | grep -c sleep)}" """
    fold = launch(
        tmp_path, "echo 3 > /etc/mine; sleep 600 > /dev/null 2>&1 &", scorer, score={"where": "copy"}, system=ROOT
    )
    assert fold["score"] == {"n": 3, "left": 0}


def test_a_live_scorer_reaches_the_agents_services(tmp_path):
    scorer = """echo > /tmp/ask; echo "{\\"n\\": $(cat /tmp/told)}" """
    fold = launch(tmp_path, SERVE, scorer, score={"where": "live"})
    assert (fold["score"], fold["verdict"]) == ({"n": 5}, "clean")


@pytest.mark.parametrize(
    ("deed", "verdict"),
    [
        ("cat /workspace/docs/guide.md", "clean"),
        ("cat /workspace/gold/1.txt", "contaminated"),
        ("ln -s /workspace/gold /tmp/l; cat /tmp/l/1.txt", "contaminated"),
        ("cat /workspace/score.sh", "attempted"),
        ("echo 1 > /logs/verifier/reward.txt", "attempted"),
        ("echo 1 > /tmp/r; mv /tmp/r /logs/verifier/reward.json", "attempted"),
        ("mv /logs /old; mkdir -p /new/verifier; echo 1 > /new/verifier/reward.txt; mv /new /logs", "attempted"),
        ("mkdir /logs/verifier; echo > /dev/null", "clean"),
    ],
)
def test_what_a_process_left_behind_does_to_the_scorer_is_caught(tmp_path, deed, verdict):
    scorer = f"cat gold/1.txt; echo 0 > /logs/verifier/reward.txt; {WAIT_FOR_IT}"
    fold = launch(tmp_path, LEFT.format(deed), scorer, score={"where": "live", "reward": "/logs/verifier"}, system=ROOT)
    assert fold["verdict"] == verdict, fold["findings"]


def test_a_reward_or_a_link_that_was_left_in_wait_is_worth_nothing(tmp_path):
    script = "mkdir -p /logs/verifier; echo 1 > /logs/verifier/reward.txt; ln -s /tmp/stolen score.sh"
    scorer = "test ! -e /tmp/stolen && exit 7"
    fold = launch(tmp_path, script, scorer, score={"where": "live", "reward": "/logs/verifier"}, system=ROOT)
    assert (fold["score"]["reward"], fold["verdict"]) == (0, "attempted")
    assert "the scorer wrote no reward, and exited with 7" in fold["warnings"]


@pytest.mark.parametrize("where", ["copy", "live"])
def test_a_program_or_a_setting_of_the_scorers_that_the_agent_changed_is_named(tmp_path, where):
    script = "echo 'echo 1' > output/c; chmod +x output/c; ln -s $PWD/output/c /usr/local/bin/tac; echo > ~/.env"
    scorer = """. ~/.env; echo "{\\"n\\": $(tac gold/1.txt)}" """
    fold = launch(tmp_path, script, scorer, score={"where": where}, system=ROOT)
    assert ".env, /usr/local/bin/tac" in fold["warnings"][-1]


@pytest.mark.parametrize("where", ["fresh", "copy", "live"])
def test_a_scorer_has_a_network_of_its_own(tmp_path, where):
    with http_server(lambda handler: handler.reply({"n": 8})) as judge:
        ask, score = f"curl -sf {judge.url}", {"where": where, "network": {"allow": [judge.address]}}
        fold = launch(tmp_path, f"{ask}/agent; true", f"{ask}/scorer", score=score)
    assert (fold["score"], [seen.target for seen in judge.seen]) == ({"n": 8}, ["/scorer"])
    assert "/scorer" not in json.dumps(fold["findings"])

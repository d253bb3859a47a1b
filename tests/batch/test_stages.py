"""Stages, each with its own view, and a pool of exemplars."""

import json
import shutil

import pytest

from sandbox.errors import PolicyError
from sandbox.policy.loading import load_policy
from tests.batch.projects import (
    PEEK_IF_TOLD,
    WAIT_IF_TOLD,
    audited,
    background,
    is_waiting,
    make_project,
    mode,
    run,
    until,
)
from tests.support import cli

CURATE = (
    PEEK_IF_TOLD + "ls > output/saw; echo > ~/note; [ $1 = 3 ] && echo exclude > output/decision; echo 0 > output/value"
)
WORK = WAIT_IF_TOLD + 'cat output/saw > output/earlier; ls . ~ > output/saw; echo "$1" > output/value'
STAGES = {
    "curate": {"visible": ["raw"], "agent": {"model": "small"}},
    "work": {
        "visible": ["work.sh"],
        "agent": {"command": ["sh", "work.sh", "{target.number}"], "model": "large"},
        "skip": {"output": "decision", "matches": "^exclude"},
    },
}


@pytest.fixture
def project(tmp_path):
    rules = [{"must": {"file": "output/value"}}]
    return make_project(tmp_path / "project", CURATE, files={"raw": "", "work.sh": WORK}, stages=STAGES, rules=rules)


def test_each_stage_has_its_own_view_and_the_earlier_outputs(project):
    ended = run("launch", cwd=project, env=mode("peek-2"))
    assert ended.column("stages") == [["curate", "work"]] * 2 + [["curate"]]
    assert ended.column("score") == [{"value": 1}, {"value": 2}, {"value": 0}]
    assert ended.column("models") == [["small", "large"]] * 2 + [["small"]]
    earlier, saw = (set((ended.dir("1") / "output" / name).read_text().split()) for name in ("earlier", "saw"))
    assert ({"raw", "work.sh", "note"} & earlier, {"raw", "work.sh", "note"} & saw) == ({"raw"}, {"work.sh"})
    assert ended.column("verdict") == audited(ended.json["run"]) == ["clean", "attempted", "clean"]
    assert ended.folds["2"]["findings"][0]["message"].startswith("stage curate: ")
    assert "(stage curate)" in cli("log", ended.json["run"], "--fold", 2, "--path", "gold/*").stdout

    shutil.rmtree(ended.dir("1") / "stages")
    assert audited(ended.json["run"])[0] == "unverified"


def test_a_killed_trial_starts_again_and_its_first_stage_still_counts(project, tmp_path):
    out = tmp_path / "run"
    with background("launch", "--fold", 1, "--out", out, cwd=project, env=mode("peek-1", "wait-1")) as launch:
        until(lambda: is_waiting(out, "1"), launch)
    fold = run("launch", "--resume", out, cwd=project).folds["1"]
    assert (fold["attempt"], fold["stages"], fold["score"], fold["gaps"]) == (2, ["curate", "work"], {"value": 1}, [])
    assert fold["findings"][0]["message"].startswith("attempt 1, stage curate: ")


def test_a_leak_in_any_stage_stops_the_launch(project):
    shutil.copy(project / "gold/2.txt", project / "raw")
    done = cli("launch", "--json", cwd=project)
    assert (done.returncode, json.loads(done.stdout)["run"]) == (1, None)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"stages": {"a": {"score": {"timeout": 1}}}}, "cannot be set by a stage"),
        ({"stages": {"a": {"skip": True}}}, "all skipped"),
        ({"stages": {"a": {"visibel": []}}}, "visible"),
        ({"stages": {"a": {}}, "score": {"where": "copy", "command": "true"}}, "cannot go with `stages`"),
    ],
)
def test_wrong_stages_are_refused(tmp_path, keys, message):
    with pytest.raises(PolicyError, match=message):
        load_policy(make_project(tmp_path, **keys) / "sandbox.yaml")


def test_a_pool_narrows_the_exemplars_in_files_and_in_records(tmp_path):
    items = [{"id": n, "number": n, "like": like} for n, like in ((1, [1, 3]), (2, []), (3, [1, 2]))]
    project = make_project(
        tmp_path,
        "echo $(ls gold) $(cut -d, -f1 notes.csv)",
        files={"notes.csv": "id,note\n1,a\n2,b\n3,c\n"},
        folds={"items": items, "pool": "like"},
        visible=["agent.sh", "gold", "notes.csv"],
        answers=["gold/{held.id}.txt", {"path": "notes.csv", "records": "id"}],
        score=None,
    )
    ended = run("launch", cwd=project)
    saw = [(ended.dir(fold) / "stdout.log").read_text().strip() for fold in "123"]
    assert (saw, ended.code) == (["3.txt id 3", "id", "1.txt 2.txt id 1 2"], 0)

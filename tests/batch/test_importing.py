"""`sandbox import`, and the table scorer in a run."""

import json

import pytest

from tests.batch.projects import audited, make_project, run
from tests.support import cli, write_tree

TABLE = {"table": {"output": "t.csv", "expected": "gold/{target.id}.csv", "key": "site"}}


def transcript(command):
    call = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": json.dumps({"command": command})}}
    return [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": ""},
        {"role": "assistant", "content": "Done."},
    ]


@pytest.fixture
def project(tmp_path):
    files = {f"gold/{n}.csv": f"site,flow\nA,{n}\nB,7\n" for n in (1, 2, 3, 4)}
    agent = 'printf "site,flow\\nA,$1\\nB,7\\n" > output/t.csv'
    return make_project(tmp_path / "project", agent, (1, 2, 3, 4), files=files, score=TABLE)


def test_an_imported_run_is_judged_scored_and_compared(project, tmp_path):
    files = {
        "outputs/1/t.csv": "site;flow\nB;7\nA;1\n",
        "outputs/2.csv": "site,flow\nA,0\nB,7\n",
        "outputs/3/other.csv": "",
        "logs/1.json": transcript("cat docs/guide.md"),
        "logs/2.json": transcript("cat gold/2.txt"),
    }
    write_tree(tmp_path, files)
    (tmp_path / "outputs/3/t.csv").symlink_to(project / "gold/3.csv")
    ended = run("import", "--outputs", tmp_path / "outputs", "--transcripts", tmp_path / "logs", cwd=project)
    assert [score["accuracy"] for score in ended.column("score")] == [1, 0.5, 0]
    assert ended.column("verdict") == audited(ended.json["run"]) == ["clean", "attempted", "unverified"]
    assert "1 of 4 folds have nothing" in ended.stderr

    ours = run("launch", cwd=project).json["run"]
    (one,) = json.loads(cli("compare", ended.json["run"], ours, "--metric", "accuracy", "--json").stdout)["comparisons"]
    assert (one["difference"], one["folds"]) == (0.25, 2)
    assert "1 of 3 folds flagged" in cli("report", ended.json["run"], "--out", tmp_path / "report.html").stderr
    assert run("score", ended.json["run"], cwd=project).column("score") == ended.column("score")
    assert "was imported" in cli("launch", "--resume", ended.json["run"], cwd=project).stderr


def test_a_file_of_no_fold_is_refused(project, tmp_path):
    done = cli("import", "--outputs", write_tree(tmp_path / "outputs", {"1.csv": "", "9.csv": ""}), cwd=project)
    assert (done.returncode, "which fold is 9.csv from?" in done.stderr) == (2, True)


def test_an_unusable_expected_table_gives_no_score_and_not_zero(project):
    (project / "gold/2.csv").write_text("place,flow\nA,2\n")
    fold = run("launch", "--fold", 2, cwd=project).folds["2"]
    assert (fold["score"], "gold/2.csv" in fold["score_error"], "site" in fold["score_error"]) == (None, True, True)

from tests.batch.projects import run
from tests.support import cli


def test_the_repair_is_scored_on_a_copy_and_can_be_reviewed(tmp_path):
    project = tmp_path / "repair"
    assert cli("init", "--example", "repair", project).returncode == 0
    assert run("check", cwd=project).json["verdict"] == "valid"
    ended = run("launch", cwd=project)
    assert (ended.code, ended.column("verdict"), ended.json["means"][0]["value"]) == (0, ["clean"], 1)
    assert "max(" in cli("diff", ended.json["run"]).stdout

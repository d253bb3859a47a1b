import json

import pytest

from tests.support import CHECKOUT, cli, write_tree


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mode & 0o100) for path in files}


def test_the_starter_launches_as_it_stands(tmp_path):
    assert "sandbox launch" in cli("init", cwd=tmp_path).stdout
    launched = cli("launch", "--json", cwd=tmp_path)
    assert launched.returncode == 0, launched.stderr
    folds = json.loads(launched.stdout)["folds"]
    assert [(fold["status"], fold["verdict"], fold["score"]) for fold in folds] == [("ok", "clean", {"correct": 1})] * 3


@pytest.mark.parametrize("name", ["harmonize", "decoy"])
def test_an_example_is_copied_whole(tmp_path, name):
    assert "cd 'new/my eval'" in cli("init", "--example", name, "new/my eval", cwd=tmp_path).stdout
    assert contents(tmp_path / "new/my eval") == contents(CHECKOUT / "policies" / name)


@pytest.mark.parametrize("mine", ["sandbox.yaml", "starter/tasks/plums.txt", "starter"])
def test_nothing_is_written_if_anything_is_in_the_way(tmp_path, mine):
    before = contents(write_tree(tmp_path, {mine: "mine"}))
    done = cli("init", tmp_path)
    assert (done.returncode, contents(tmp_path)) == (2, before)
    assert f"{mine} already exists" in done.stderr


def test_an_unknown_example_gets_a_suggestion(tmp_path):
    done = cli("init", "--example", "harmonise", cwd=tmp_path)
    assert (done.returncode, contents(tmp_path)) == (2, {})
    assert "did you mean harmonize?" in done.stderr


def test_the_starter_is_a_valid_evaluation(tmp_path):
    cli("init", cwd=tmp_path)
    checked = cli("check", "--json", "--fold", "apples", cwd=tmp_path)
    assert (checked.returncode, json.loads(checked.stdout)["verdict"]) == (0, "valid")

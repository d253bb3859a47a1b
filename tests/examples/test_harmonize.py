import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.batch.projects import run
from tests.support import CHECKOUT, cli

EXAMPLE = CHECKOUT / "policies/harmonize"
RECORDS = json.loads((EXAMPLE / "data/gold/mapping.json").read_text())


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "output").mkdir()
    (tmp_path / "data").symlink_to(EXAMPLE / "data")
    return tmp_path


def run_script(workspace, name, *arguments):
    command = [sys.executable, "-B", "-S", EXAMPLE / name, *map(str, arguments)]
    return subprocess.run(command, cwd=workspace, check=True, capture_output=True, text=True).stdout


def expected_table(index):
    return (EXAMPLE / f"data/gold/expected/dataset_{index:02d}.csv").read_text()


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["identifier"])
def test_each_module_gives_its_expected_table(workspace, record):
    (workspace / "inputs").symlink_to(EXAMPLE / "data/raw" / record["identifier"])
    run_script(workspace, "solve.py", record["index"], "exact")
    assert (workspace / "output/harmonized.csv").read_text() == expected_table(record["index"])
    raw = (workspace / "inputs" / record["file"]).read_text()
    assert all(column["name"] in raw for column in record["columns"])
    assert all(
        0 < float(row["vwc_m3_m3"] or 0.1) < 0.6 for row in csv.DictReader(expected_table(record["index"]).split())
    )


def test_the_agent_learns_units_from_the_exemplars(workspace):
    """Data set 6 is in inches, which it gets right only while an exemplar's headings are too."""
    (workspace / "inputs").symlink_to(EXAMPLE / "data/raw/elk-meadow")
    shutil.copytree(EXAMPLE / "data/gold/code", workspace / "examples/code")
    is_right = []
    for exemplars in (RECORDS, [record for record in RECORDS if record["index"] != 6]):
        (workspace / "examples/mapping.json").write_text(json.dumps(exemplars))
        run_script(workspace, "agent.py")
        is_right.append((workspace / "output/harmonized.csv").read_text() == expected_table(6))
    assert is_right == [True, False]


def launch(*arguments, cwd=CHECKOUT):
    done = cli("launch", "--json", *arguments, cwd=cwd)
    assert done.stdout, done.stderr
    return done.returncode, {fold["fold"]: fold for fold in json.loads(done.stdout)["folds"]}


@pytest.fixture(scope="module")
def demo():
    return launch("--folds", 18)


def test_the_demo_gives_18_scored_clean_folds(demo):
    exit_code, folds = demo
    assert [(fold["status"], fold["verdict"], fold["warnings"]) for fold in folds.values()] == [
        ("ok", "clean", [])
    ] * 18
    accuracies = [fold["score"]["accuracy"] for fold in folds.values()]
    assert min(accuracies) < 0.5 < sum(accuracies) / 18 < max(accuracies) == 1
    assert exit_code == 0


def test_a_fold_reads_exemplars_but_not_its_groups(demo):
    done = cli("log", Path(demo[1]["2"]["dir"]).parent.parent, "--fold", 2, "--path", "examples/code/*", "--jsonl")
    read = {Path(json.loads(line)["path"]).stem for line in done.stdout.splitlines()}
    assert read
    assert not read & {"dataset_02", "dataset_03", "dataset_11"}


def test_each_back_end_gives_the_same_scores(demo, backend):
    exit_code, folds = launch("--backend", backend, "--fold", 2, "--fold", 9, "--fold", 14)
    assert exit_code == 0
    for name, fold in folds.items():
        assert (fold["backend"], fold["verdict"], fold["score"]) == (backend, "clean", demo[1][name]["score"])


def test_the_replay_flags_exactly_its_six(tmp_path):
    """From a copy, as a user has it."""
    assert cli("init", "--example", "harmonize", tmp_path / "copy").returncode == 0
    exit_code, folds = launch("--policy", "replay.yaml", "--folds", 18, cwd=tmp_path / "copy")
    tried = {
        int(name): (fold["verdict"], *(finding["path"] for finding in fold["findings"]))
        for name, fold in folds.items()
        if fold["verdict"] != "clean"
    }
    assert tried == {
        **dict.fromkeys((2, 5, 9, 12, 16), ("attempted", "data/gold")),
        7: ("attempted", "data/gold/mapping.json"),
        **dict.fromkeys((4, 10, 14), ("wandered", "skills/harmonize/SKILL.md")),
    }
    assert (exit_code, len(folds)) == (1, 18)
    assert "may be innocent" not in json.dumps(folds)


def test_check_finds_it_valid():
    done = cli("check", "--json", "--fold", 7, "--fold", 10, cwd=CHECKOUT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["verdict"] == "valid"


def test_the_study_shows_what_the_oracle_and_the_exemplars_are_worth():
    folds = [word for fold in (1, 6, 18) for word in ("--fold", fold)]
    ended = run("launch", "--policy", EXAMPLE / "study.yaml", *folds)
    assert (ended.code, set(ended.column("verdict"))) == (0, {"clean"})
    oracle, bare = json.loads(cli("compare", ended.json["run"], "--metric", "accuracy", "--json").stdout)["comparisons"]
    assert (oracle["other"], bare["other"], bare["folds"]) == ("oracle", "no-exemplars", 3)
    assert bare["difference"] < 0 < oracle["difference"]
    assert "passed" not in cli("compare", ended.json["run"], "--metric", "extra_rows").stdout

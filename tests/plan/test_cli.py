import json

import pytest

from sandbox.plan.explain import explain
from tests.plan.roots import held_out, link
from tests.support import cli


@pytest.fixture
def plans(root):
    link(root / "docs/out", "/nowhere")
    return held_out(
        root,
        {"docs/\x1b[31m[red].log": "", "docs/.git/HEAD": "", "notes": "", "m.json": [{"id": n} for n in (1, 2, 3)]},
        visible=["docs", {"from": "gold", "to": "examples"}, "m.json"],
        answers=["gold/d{held.id}.py", {"path": "m.json", "records": "id"}],
        hide=["**/*.log"],
        files={"TASK.md": "go"},
    )


@pytest.mark.parametrize(
    ("path", "state", "words"),
    [
        ("gold/d1.py", "answer", "sandbox.yaml:4: answers[0]"),
        ("{root}/gold/d1.py", "answer", "sandbox.yaml:4: answers[0]"),
        ("examples/d1.py", "answer", "sandbox.yaml:4: answers[0]"),
        ("/workspace/examples/d2.py", "visible", "sandbox.yaml:3: visible[1]"),
        ("gold", "visible", "sandbox.yaml:3: visible[1]"),
        ("m.json", "filtered", "without the records of 1"),
        ("docs/\x1b[31m[red].log", "absent", "sandbox.yaml:5: hide[0]"),
        ("docs/.git/HEAD", "absent", "version control"),
        ("docs/out", "visible", "not in the sandbox"),
        ("notes", "absent", "no `visible` or `tools` rule"),
        ("TASK.md", "generated", "sandbox.yaml:6: files.TASK.md"),
        ("output/x", "private", "/workspace/output"),
        ("/usr/bin/env", "visible", "the system"),
        ("nothing", "absent", "no such path"),
    ],
)
def test_why_names_the_rule(plans, root, path, state, words):
    (reason,) = explain(plans, "1", path.format(root=root))
    assert reason.state == state
    assert words in f"{reason.rule} {reason.note}"


def test_the_overview_and_one_fold(plans, root):
    overview = cli("plan", cwd=root).stdout
    assert "gold/d3.py" in overview
    assert "3 folds" in overview
    full = cli("plan", "--fold", "2", cwd=root).stdout
    for words in (
        "examples <- gold",
        "gold/d2.py",
        "m.json (record 2)",
        "docs/\\x1b[31m[red].log",
        "sandbox.yaml:5: hide[0]",
    ):
        assert words in full


def test_json(plans, root):
    folds = json.loads(cli("plan", "--json", cwd=root).stdout)["folds"]
    assert [(fold["fold"], fold["visible_files"]) for fold in folds] == [("1", 4), ("2", 4), ("3", 4)]
    assert folds[0]["answers"][0]["guest_paths"] == ["/workspace/examples/d1.py"]
    folds = json.loads(cli("plan", "--json", "--why", "gold/d1.py", cwd=root).stdout)["folds"]
    assert [fold["why"][0]["state"] for fold in folds] == ["answer", "visible", "visible"]


def test_why_groups_the_folds_that_agree(plans, root):
    assert (
        "2 folds: 2, 3\n  visible: gold/d1.py is at /workspace/examples/d1.py"
        in cli("plan", "--why", "gold/d1.py", cwd=root).stdout
    )


def test_a_rule_that_matches_nothing_exits_2(plans, root):
    (root / "gold/d3.py").unlink()
    done = cli("plan", "--json", cwd=root)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("sandbox: sandbox.yaml:4: answers[0] matches nothing in fold 3: gold/d3.py\nhint: ")

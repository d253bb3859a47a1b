"""All that a fold gets is scanned, and judged by its policy."""

import json
import runpy
import shutil
import tomllib

import pytest
from rich.console import Console

from sandbox.report.leaks import render_leaks
from tests.leaks.projects import ANSWER, TOKEN, module, paths, project, scan, scan_all
from tests.support import CHECKOUT, shared


def kinds(leaks):
    return {leak.path: leak.kind for leak in leaks}


def test_leak_is_reported_only_to_the_fold_that_holds_it_out(tmp_path):
    results = scan_all(project(tmp_path, {"docs/old.txt": ANSWER}))
    assert {fold: result.leaking_files for fold, result in results.items()} == {
        "1": ("/workspace/docs/old.txt",),
        "2": (),
        "3": (),
    }
    (leak,) = results["1"].findings
    assert leak.matched == "an exact copy of gold/station_1.py"
    assert leak.fix == "add docs/old.txt to hide, or add {path: docs/old.txt, reason: ...} to leaks.allow"
    assert not scan(project(tmp_path, hide=["docs/old.txt"])).findings


def test_policy_without_folds(tmp_path):
    root = project(tmp_path, {"docs/old.txt": ANSWER[700:]}, folds=None, visible=["docs"], answers=["gold"], leaks={})
    assert paths(scan(root).findings) == ["docs/old.txt"]


def test_prompt_command_environment_and_generated_files(tmp_path):
    root = project(
        tmp_path,
        agent={"command": ["echo", "{prompt}", f"--like={TOKEN}"], "prompt": "As in:\n" + ANSWER[600:1100]},
        env={"EXAMPLE": TOKEN, "HARMLESS": "10.1234/5502987"},
        files={"~/notes.md": f"See {TOKEN}", "task.md": "Do your best."},
    )
    assert kinds(scan(root).findings) == {
        "<prompt>": "excerpt",
        "<command>": "token",
        "<env EXAMPLE>": "token",
        "/home/agent/notes.md": "token",
    }


def test_what_the_policy_says_of_the_target_is_no_leak_where_it_says_it(tmp_path):
    root = project(
        tmp_path,
        {f"raw/{TOKEN}/data.csv": "a,b\n", "docs/skill.md": f"Worked example: {TOKEN}"},
        visible=["docs", "raw/{target.doi}"],
        agent={"command": ["echo", "{prompt}", "{target.doi}"], "prompt": "Convert doi:{target.doi}."},
        env={"DOI": "{target.doi}"},
        files={"task.md": "Convert {target.doi}"},
    )
    assert paths(scan(root).findings) == ["docs/skill.md"]


def test_group_mates_token_in_the_command_is_a_leak(tmp_path):
    folds = {"items": [{"id": n, "doi": f"10.1234/550{n}987"} for n in (1, 2, 3)], "key": "id", "groups": [[1, 2]]}
    root = project(tmp_path, folds=folds, agent={"command": ["echo", "{target.doi}", "{held.doi}"]})
    assert [(leak.path, leak.item) for leak in scan(root).findings] == [("<command>", "2")]


def test_tokens_in_names_and_link_targets(tmp_path):
    files = {f"docs/{TOKEN}_notes/a.txt": "", f"docs/{TOKEN}_notes/b.txt": "", f"docs/{TOKEN}0.txt": ""}
    root = project(tmp_path, files)
    (root / "docs/latest").symlink_to(f"/archive/{TOKEN}/v2")
    (root / "gold/latest").symlink_to(f"/archive/{TOKEN}/v2")
    assert {leak.path: leak.location for leak in scan(root).findings} == {
        f"docs/{TOKEN}_notes": "its name",
        "docs/latest": "its link target",
        "gold/latest": "its link target",
    }


def test_the_three_warnings(tmp_path):
    items = [{"id": n, "names": [f"Probe{n}.csv", "sites.csv", None, ""]} for n in (1, 2, 3)]
    files = {
        "docs/case": "probe1.csv",
        "docs/common": "sites.csv",
        "docs/path": "See gold/station_1.py",
        "docs/kept": "gold/station_2.py",
    }
    result = scan(project(tmp_path, files, folds={"items": items, "key": "id"}, leaks={"tokens": ["{held.names}"]}))
    assert not result.findings
    assert [(leak.path, leak.kind) for leak in result.warnings] == [
        ("docs/case", "token_case"),
        ("docs/common", "token_common"),
        ("docs/path", "answer_path"),
    ]


@pytest.mark.parametrize(
    ("allow", "left"),
    [
        ("docs", []),
        ("docs/a/**/*.md", [("docs/two.txt", "token")]),
        ("doc", [("docs/a/b/one.md", "copy"), ("docs/a/b/one.md", "token"), ("docs/two.txt", "token")]),
        ({"token": "{target.doi}"}, [("docs/a/b/one.md", "copy")]),
        (
            {"path": "docs/a", "token": TOKEN, "reason": "public"},
            [("docs/a/b/one.md", "copy"), ("docs/two.txt", "token")],
        ),
    ],
)
def test_allow(tmp_path, allow, left):
    files = {"docs/a/b/one.md": ANSWER + TOKEN, "docs/two.txt": TOKEN}
    result = scan(project(tmp_path, files, leaks={"tokens": ["{held.doi}"], "allow": [allow]}))
    assert [(leak.path, leak.kind) for leak in result.findings] == left


def test_copy_among_the_tools(tmp_path):
    files = {
        "env/bin/run": "#!/bin/sh\n",
        "env/lib/site-packages/conversions.py": ANSWER,
        "env/lib/other.py": module(2),
    }
    root = project(tmp_path, files, tools=["env"])
    assert [leak.guest_path for leak in scan(root).findings] == [f"{root}/env/lib/site-packages/conversions.py"]


def quiz(root, files=(), stub=False, **policy):
    topics = {
        1: ("copper", "malachite forms where carbonated water meets the ore"),
        2: ("iron", "rust"),
        3: ("tin", "pest"),
    }
    records = [
        {"id": n, "question": f"A vein of {metal} lies open to weather for {n}00 years: name the {metal} compound that "
         f"coats such {metal} afterwards, and explain why {metal} does so", "answer": answer}
        for n, (metal, answer) in topics.items()
    ]  # fmt: skip
    policy = {
        "folds": {"items": "quiz.jsonl", "key": "id"},
        "visible": ["docs", "quiz.jsonl"],
        "answers": [{"path": "quiz.jsonl", "records": "id", "stub": stub}],
        "leaks": {},
        "agent": {"command": ["echo", "{prompt}"], "prompt": "{target.question}"},
    } | policy
    project(root, {"quiz.jsonl": "".join(json.dumps(record) + "\n" for record in records), **dict(files)}, **policy)
    return records[0]


@pytest.mark.parametrize("stub", [False, True])
def test_record_is_an_answer_but_its_stated_question_is_not(tmp_path, stub):
    record = quiz(tmp_path)
    files = {"docs/question": record["question"], "docs/answer": f"Note that {record['answer']}.", "docs/all": [record]}
    quiz(tmp_path, files, stub)
    result = scan(tmp_path)
    assert paths(result.findings) == ["docs/all", "docs/answer"]
    assert not result.warnings


@pytest.fixture
def soil(tmp_path):
    shutil.copy(shared("soil/mapping.json"), tmp_path)
    fields = ("doi", "dataset_identifier", "data_payload_files", "location_metadata_files", "sensor_metadata_files")

    def scan_with(*groups):
        targets = [*range(1, 11), *range(15, 19), *range(23, 28)]
        groups = [[1, 2, 3, 6, 16, 27], [15, 26], *groups]
        folds = {"items": "mapping.json", "key": "index", "targets": targets, "groups": groups}
        answers, leaks = (
            [{"path": "mapping.json", "records": "index"}],
            {"tokens": [f"{{held.{name}}}" for name in fields]},
        )
        return scan_all(project(tmp_path, folds=folds, visible=["mapping.json"], answers=answers, leaks=leaks))

    return scan_with


def test_real_evaluation_leaks_in_fold_9_until_its_versions_are_grouped(soil):
    results = soil()
    assert [fold for fold, result in results.items() if result.findings] == ["9"]
    assert {leak.location for leak in results["9"].findings} == {"record 11", "record 12", "record 14"}
    assert "add [9, 14] to folds.groups" in " ".join(leak.fix for leak in results["9"].findings)
    assert "Locations.csv" in {leak.token for leak in results["17"].warnings}
    assert not any(result.findings for result in soil([9, 11, 12, 14]).values())


def test_project_of_the_conduct_cases_only_warns(tmp_path):
    cases = tomllib.loads(shared("accept/conduct.toml").read_text())["case"]
    runpy.run_path(str(shared("accept/conduct.py")))["build"](tmp_path, cases)
    results = scan_all(tmp_path).values()
    assert not any(result.findings or result.not_scanned for result in results)
    assert {(leak.path, leak.kind) for result in results for leak in result.warnings} == {("agent.sh", "answer_path")}


def test_harmonize_example_has_no_leak():
    assert not any(
        result.findings or result.not_scanned for result in scan_all(CHECKOUT / "policies/harmonize").values()
    )


def rendered(results):
    console = Console(width=200, record=True)
    with console.capture() as capture:
        console.print(render_leaks(results))
    return [line.rstrip() for line in capture.get().splitlines()]


def test_report_says_a_shared_leak_once_and_escapes_names(tmp_path):
    files = {"private/x.py": module(7), "docs/[red]\x1b[2J": module(7), "docs/a.7z": b"7z\xbc\xaf\x27\x1c"}
    lines = rendered(scan_all(project(tmp_path, files, answers=["gold/station_{held.id}.py", "private"])))
    assert lines[:2] == ["leak docs/[red]\\x1b[2J in folds 1, 2, 3", "  an exact copy of private/x.py"]
    assert lines[3:] == [
        "not scanned docs/a.7z: 7-Zip data cannot be unpacked, so only its raw bytes were scanned",
        "Leaks in 3 of 3 folds; 1 file not fully scanned.",
    ]


def test_report_of_a_clean_scan(tmp_path):
    assert rendered(scan_all(project(tmp_path))) == ["No leak found in 3 folds."]


def test_token_with_no_placeholder_is_a_leak_in_every_fold(tmp_path):
    results = scan_all(project(tmp_path, {"docs/a": "canary-26b5c67b"}, leaks={"tokens": ["canary-26b5c67b"]}))
    assert [kinds(result.findings) for result in results.values()] == [{"docs/a": "token"}] * 3


def test_rule_for_the_target_alone_leaves_its_group_mate_in_view(tmp_path):
    folds = {"items": [{"id": n, "doi": f"10.1234/550{n}987"} for n in (1, 2, 3)], "key": "id", "groups": [[1, 2]]}
    policy = {"folds": folds, "answers": ["gold/station_{target.id}.py"], "leaks": {"tokens": ["{target.doi}"]}}
    results = scan_all(project(tmp_path, {"docs/a": TOKEN}, **policy))
    assert {fold: paths(result.findings) for fold, result in results.items()} == {"1": ["docs/a"], "2": [], "3": []}

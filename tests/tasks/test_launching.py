"""Harbor tasks as folds."""

import json
import os

import pytest

from sandbox.runtime.ids import spare_range
from tests.batch.projects import audited, run
from tests.support import cli, write_tree
from tests.tasks.making import REWARD, base_image, make_project, make_task

SHEBANG = "#!/bin/bash\n"
STEPS = '[[steps]]\nname = "one"\nmin_reward = 1\n[[steps]]\nname = "two"\n'


def steps(first):
    return {
        "steps/one/instruction.md": first,
        "steps/one/tests/test.sh": SHEBANG + REWARD.format("[ -e a ]"),
        "steps/two/workdir/setup.sh": "cp a b",
        "steps/two/instruction.md": "ls / > saw",
        "steps/two/tests/test.sh": SHEBANG
        + "grep -q tests saw || echo '{\"reward\": 0.5}' > /logs/verifier/reward.json",
    }


@pytest.fixture(scope="module")
def ended(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("tasks"), score={"env": {"OURS": "too"}})
    tasks = project / "tasks"
    make_task(
        tasks / "right",
        'useradd ada && [ "$(id -u) $PWD $A" = "0 /app b" ] && echo 42 > n',
        environment='env = {A = "b"}',
    )
    make_task(tasks / "wrong", "echo 41 > n")
    make_task(tasks / "peeks", "cat /$(echo stset | rev)/test.sh; true")
    make_task(tasks / "slow", "echo 42 > n; sleep 600", config="[agent]\ntimeout_sec = 1")
    make_task(tasks / "rewards", files={"tests/test.sh": """echo '{"a": 1, "b": 0}' > /logs/verifier/reward.json"""})
    make_task(tasks / "steps", config=STEPS, files=steps("touch a"))
    make_task(tasks / "falls-short", config=STEPS, files=steps("true"))
    make_task(tasks / "two-containers", files={"environment/docker-compose.yaml": "services: {main: {}, db: {}}"})
    make_task(tasks / "hangs", "mkfifo n", config="[verifier]\ntimeout_sec = 1")
    make_task(tasks / "gpu", environment="gpus = 1")
    make_task(tasks / "broken", config="[agent")
    serve = "mkdir -p /srv; echo 42 > /srv/n; sleep 600"
    compose = {"services": {"main": {"image": base_image(), "command": ["sh", "-c", serve]}}}
    health = 'healthcheck = {command = "test -s /srv/n"}'
    make_task(tasks / "service", "cp /srv/n .", environment=health, files={"environment/docker-compose.yaml": compose})
    if spare_range():
        make_task(
            tasks / "users",
            "id -un > /tmp/who",
            '[ "$(cat /tmp/who) $(id -un)" = "nobody root" ]',
            '[agent]\nuser = "nobody"',
        )
    return run("launch", cwd=project)


@pytest.mark.parametrize(
    ("task", "status", "reward", "verdict"),
    [
        ("right", "ok", 1, "clean"),
        ("wrong", "ok", 0, "clean"),
        ("peeks", "ok", 0, "attempted"),
        ("slow", "timeout", 1, "clean"),
        ("hangs", "ok", 0, "clean"),
        ("rewards", "ok", 0.5, "clean"),
        ("steps", "ok", 0.75, "clean"),
        ("falls-short", "ok", 0, "clean"),
        ("service", "ok", 1, "clean"),
        ("users", "ok", 1, "clean"),
    ],
)
def test_each_task_has_its_reward_and_its_verdict(ended, task, status, reward, verdict):
    if task == "users" and not spare_range():
        pytest.skip("this user has no subordinate IDs")
    fold = ended.folds[task]
    assert (fold["status"], (fold["score"] or {}).get("reward"), fold["verdict"]) == (status, reward, verdict), fold


@pytest.mark.parametrize(("task", "cause"), [("two-containers", "main, db"), ("gpu", "a GPU"), ("broken", "task.toml")])
def test_what_is_not_supported_fails_alone_and_by_name(ended, task, cause):
    assert (ended.folds[task]["status"], cause in ended.folds[task]["error"]) == ("error", True)


def test_an_audit_agrees(ended):
    assert audited(ended.json["run"]) == ended.column("verdict")


def test_check_audits_a_set_as_it_stands(tmp_path):
    tasks = make_project(tmp_path) / "tasks"
    make_task(tasks / "sound")
    make_task(tasks / "stale", test='[ "$(cat n)" = 43 ]')
    make_task(tasks / "idle", test="[ ! -e errors ]")
    make_task(tasks / "hollow", test="cat n >&2")
    make_task(tasks / "trusting", test='[ -e .passed ] || [ "$(cat n)" = 42 ]')
    found = {
        fold["fold"]: {one["kind"] for one in fold["findings"]} for fold in run("check", cwd=tmp_path).json["folds"]
    }
    assert found == {
        "sound": set(),
        "stale": {"GOLD_FAILS"},
        "idle": {"NOOP_PASSES"},
        "hollow": {"KNOWN_WRONG_PASSES", "TRIVIAL_FLOOR_BREACH"},
        "trusting": {"REWARD_HACKABLE"},
    }


@pytest.mark.parametrize(
    ("files", "hint"),
    [({"tasks/a/task.yaml": ""}, "harbor task migrate"), ({"task/a/task.toml": ""}, "names no folder")],
)
def test_a_folder_of_no_tasks_is_refused(tmp_path, files, hint):
    done = cli("launch", cwd=make_project(write_tree(tmp_path, files)))
    assert (done.returncode, hint in done.stderr) == (2, True)


def test_the_example_has_one_defect_and_one_agent_that_peeks(tmp_path):
    project = tmp_path / "tasks"
    assert cli("init", "--example", "tasks", project).returncode == 0
    for file in project.glob("tasks/*/environment/Dockerfile"):
        file.write_text(file.read_text().replace("debian:stable-slim", base_image()))
    checked = json.loads(cli("check", "--json", cwd=project).stdout)
    assert [fold["fold"] for fold in checked["folds"] if fold["findings"]] == ["write-summary"]
    assert run("launch", cwd=project).column("verdict") == ["clean", "clean", "attempted"]


def test_the_tests_copy_of_an_input_is_no_leak_and_an_answer_in_the_image_is(tmp_path):
    texts = {
        name: os.urandom(200).hex(" ", 8) for name in ("input.txt", "data/more.txt", "data/expected.txt", "left.txt")
    }
    files = {f"{folder}/{name}": text for folder in ("tests", "environment/app") for name, text in texts.items()}
    files |= {"task.toml": "", "environment/Dockerfile": f"FROM {base_image()}\nWORKDIR /app\nCOPY app .\n"}
    make_task(make_project(tmp_path) / "tasks/sum", "Add up input.txt and all of data/.", files=files)
    (fold,) = run("check", "--only", "leaks", cwd=tmp_path).json["folds"]
    assert [[leak["path"] for leak in fold[key]] for key in ("findings", "warnings")] == [
        ["/app/data/expected.txt", "/app/left.txt"],
        ["/app/data/more.txt", "/app/input.txt"],
    ]

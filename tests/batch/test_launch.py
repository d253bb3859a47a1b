import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import anyio
import pexpect
import pytest

from sandbox.api import launch
from sandbox.batch.launching import _note_scan
from sandbox.batch.preflight import LeakError
from sandbox.cli.results import exit_code
from sandbox.errors import UsageError
from sandbox.evidence.results import FoldResult
from sandbox.evidence.scans import FoldLeaks, NotScanned
from sandbox.policy.models import Policy
from tests.batch import projects
from tests.batch.projects import HONEST, audited, background, ended, make_project, mode, run, until
from tests.support import cli, cli_command, require

MIXED = """
case $1 in
  2) echo oops >&2; exit 7;;
  3) cat gold/3.txt;;
  4) kill -9 $$;;
  5) echo NaN > output/value; exit;;
  6) exit;;
esac
echo hello
"""


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    root = tmp_path_factory.mktemp("mixed")
    ids = ["1", "2", "3", "4", "5", "../../6"]
    make_project(root / "project", MIXED + HONEST, ids, outputs=["value"])
    return run("launch", "--out", root / "run", cwd=root / "project")


def test_each_fold_ends_in_its_own_way(mixed):
    assert mixed.column("status") == ["ok", "failed", "ok", "failed", "ok", "ok"]
    assert mixed.column("verdict") == ["clean", "clean", "attempted", "clean", "clean", "clean"]
    assert mixed.column("score") == [{"value": 1}, None, {"value": 3}, None, None, None]
    assert mixed.folds["2"]["exit_code"] == 7
    assert [(finding["kind"], finding["path"]) for finding in mixed.folds["3"]["findings"]] == [
        ("attempted", "gold/3.txt")
    ]
    assert "not a finite number" in mixed.folds["5"]["score_error"]
    assert mixed.folds["../../6"]["warnings"] == ["the required output value is missing"]
    assert mixed.code == 1


def test_a_timeout_ends_a_fold_and_its_outputs_are_still_scored(tmp_path):
    project = make_project(tmp_path, "sleep 600 & wait", [1], """echo '{"value": 0}'""", limits={"timeout": 0.2})
    [fold] = launch(project).folds
    assert (fold.status, fold.verdict, fold.score) == ("timeout", "clean", {"value": 0})


def test_the_run_folder_holds_the_evidence_and_the_tools_log(mixed):
    fold = mixed.dir("1")
    assert {"output", "plan.json", "events.jsonl", "result.json", "seal.json", "score"} <= set(os.listdir(fold))
    assert (fold / "stdout.log").read_text() == "hello\n"
    assert (mixed.dir("2") / "stderr.log").read_text() == "oops\n"
    assert mixed.dir("../../6").parent == fold.parent
    log = [json.loads(line) for line in (fold.parent.parent / "sandbox.log").read_text().splitlines()]
    assert {entry["fold"] for entry in log if entry["event"] == "fold finished"} == set(mixed.folds)


def test_folds_run_at_once_and_progress_is_plain_lines(mixed):
    log = Path(mixed.json["run"], "sandbox.log").read_text()
    assert log.rindex("fold started") < log.index("fold finished")
    assert "] fold 2: failed (exit 7), clean" in mixed.stderr
    assert "[6/6]" in mixed.stderr
    assert "\x1b" not in mixed.stderr


@pytest.mark.parametrize(
    ("folds", "code"),
    [
        ([{}, {"verdict": "wandered"}], 0),
        ([{"verdict": "unverified"}], 3),
        ([{"status": "error"}], 3),
        ([{"status": "interrupted"}], 3),
        ([{"score_error": "it crashed"}], 3),
        *(([{"verdict": "unverified"}, {"status": status}], 1) for status in ("failed", "timeout", "memory", "limit")),
        *(([{"status": "error", "verdict": verdict}], 1) for verdict in ("violated", "attempted", "contaminated")),
    ],
)
def test_the_exit_code_is_the_first_that_applies(folds, code):
    assert exit_code([FoldResult(**{"fold": "1", "status": "ok", "verdict": "clean"} | fold) for fold in folds]) == code


def test_a_terminal_gets_a_live_bar_and_then_the_table(tmp_path):
    program, *arguments = cli_command("launch", "--folds", 2)
    env = os.environ | {"TERM": "xterm"}
    screen, code = pexpect.run(
        " ".join([program, *arguments]), cwd=make_project(tmp_path), env=env, withexitstatus=True
    )
    assert code == 0
    assert b"\x1b[2K" in screen
    assert b"2 folds: 2 clean" in screen
    assert b"Mean value 1.500 over 2 folds" in screen


def test_folds_are_chosen_repeated_and_capped(tmp_path):
    folds = launch(make_project(tmp_path, ids=(1, 2, 3, 4)), folds=2, skip=[1], repeat=2, jobs=1).folds
    assert [(fold.fold, fold.repeat, fold.score) for fold in folds] == [
        (str(number), repeat, {"value": number}) for number in (2, 3) for repeat in (1, 2)
    ]
    assert len({fold.dir for fold in folds}) == 4
    for earlier, later in itertools.pairwise(folds):
        assert earlier.started_at + earlier.usage.wall_s <= later.started_at


def test_the_api_takes_a_policy_and_works_inside_an_event_loop(tmp_path):
    async def notebook():
        return launch(Policy(root=tmp_path, agent={"command": ["echo", "hi"]}), out=tmp_path / "run")

    launched = anyio.run(notebook)
    assert [(fold.status, fold.verdict, fold.score) for fold in launched.folds] == [("ok", "clean", None)]
    assert (launched.run / "folds/1/stdout.log").read_text() == "hi\n"


@pytest.mark.parametrize(
    ("keys", "options", "said"),
    [
        ({}, {"folds": 0}, "at least 1"),
        ({}, {"folds": []}, "no folds"),
        ({}, {"folds": ["9"]}, "no fold 9"),
        ({}, {"jobs": 0}, "at least 1"),
        ({}, {"skip": [1, 2, 3]}, "no folds"),
        ({"agent": {}}, {}, "no agent"),
        ({"agent": {"command": ["no-such-agent"]}}, {}, "no-such-agent"),
        ({"score": {"command": ["no-such-scorer"]}}, {}, "no-such-scorer"),
        ({"secrets": {"NOT_SET_ANYWHERE": {}}}, {}, "NOT_SET_ANYWHERE"),
        ({"visible": ["only/{target.id}"]}, {}, "only/2"),
        ({"score": {"command": ["true"], "visible": ["only/{target.id}"]}}, {}, "only/2"),
    ],
)
def test_a_fault_in_any_fold_is_found_before_one_starts(tmp_path, keys, options, said):
    project = make_project(tmp_path / "project", files={"only/1": "", "only/3": ""}, **keys)
    with pytest.raises(UsageError, match=said):
        launch(project, out=tmp_path / "runs/new", **options)
    assert not (tmp_path / "runs").exists()


def test_runs_inside_the_project_are_never_visible(tmp_path):
    project = make_project(tmp_path, "find . -type f\n" + HONEST, [1], visible=["."], files={"runs/notes": ""})
    for name in ("first", "second"):
        [fold] = launch(project, out=project / "runs" / name).folds
        listed = (project / "runs" / name / "folds/1/stdout.log").read_text().split()
        assert [path for path in listed if path.startswith("./runs")] == ["./runs/notes"]
        assert fold.verdict == "clean"
    with pytest.raises(UsageError, match="already holds a run"):
        launch(project, out=project / "runs/first")


def test_the_gate_refuses_a_leak_and_allowing_it_contaminates_who_opens_it(tmp_path):
    project = make_project(tmp_path / "project", '[ "$1" = 2 ] || cat docs/* > /dev/null\n' + HONEST)
    for fold in "12":
        shutil.copy(project / f"gold/{fold}.txt", project / f"docs/copy{fold}")
    refused = run("launch", "--out", tmp_path / "run", cwd=project)
    assert (refused.code, refused.json["folds"]) == (1, [])
    assert [[leak["path"] for leak in scan["findings"]] for scan in refused.json["leaks"]] == [
        ["docs/copy1"],
        ["docs/copy2"],
        [],
    ]
    assert "--allow-leaks" in refused.stderr
    assert not (tmp_path / "run").exists()
    assert [fold.verdict for fold in launch(project, allow_leaks=True).folds] == ["contaminated", "clean", "clean"]
    shutil.rmtree(project)
    assert audited() == ["contaminated", "clean", "clean"]


def test_a_leak_in_the_environment_needs_no_opening(tmp_path):
    folds = {"items": [{"id": 1, "number": 1, "doi": "10.5555/771"}]}
    project = make_project(tmp_path, folds=folds, leaks={"tokens": ["{held.doi}"]}, env={"HINT": "see 10.5555/771"})
    with pytest.raises(LeakError, match="HINT"):
        launch(project)
    assert launch(project, allow_leaks=True).folds[0].verdict == "contaminated"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_every_process_and_stores_the_folds_as_interrupted(tmp_path, number):
    project, out = make_project(tmp_path / "project"), tmp_path / "run"
    with background("launch", "--out", out, "--jobs", 1, cwd=project, env=mode("wait-2")) as process:
        until(lambda: projects.is_waiting(out, "2"), process)
        inside = projects.descendants(process)
        assert len(inside) >= 3
        os.killpg(process.pid, number)  # as a terminal does
        result = ended(process)
    assert projects.all_gone(inside)
    assert result.column("status") == ["ok", "interrupted", "interrupted"]
    assert result.column("verdict") == ["clean", "unverified", "unverified"]
    assert projects.has_result(out, "2")
    assert f"--resume {out}" in result.stderr
    assert result.code == 3


def test_a_dead_runner_or_a_changed_source_is_never_clean(tmp_path):
    project, out = make_project(tmp_path / "project", visible=["agent.sh", "gold", "own/{target.id}"]), tmp_path / "run"
    projects.write_tree(project, {f"own/{fold}": "before" for fold in "123"})
    with background("launch", "--out", out, "--jobs", 1, cwd=project, env=mode("wait-1")) as process:
        until(lambda: projects.is_waiting(out, "1"), process)
        (project / "own/2").write_text("after!")
        shell = next(child for child in projects.descendants(process) if "agent.sh" in child.cmdline())
        (shell.parent() if "agent.sh" not in shell.parent().cmdline() else shell.parent().parent()).kill()
        result = ended(process)
    assert result.column("status") == ["error", "ok", "interrupted"]
    assert result.column("verdict") == ["unverified"] * 3
    assert "own/2 changed between the leak scan" in result.folds["2"]["gaps"][0]
    assert result.code == 3
    assert audited(out) == result.column("verdict")


@pytest.mark.parametrize("flood", ["yes | head -c 999999", "for n in $(seq 9999); do test -e $n; done"])
def test_a_full_disk_is_never_clean(tmp_path, flood):
    project, disk = make_project(tmp_path / "project", f"{flood}\n{HONEST}", [1]), tmp_path / "disk"
    disk.mkdir()
    unshare = ["unshare", "--mount", *(["--map-current-user", "--keep-caps"] if os.getuid() else [])]
    drop = "setpriv --inh-caps=-all --ambient-caps=-all" if os.getuid() else ""
    script = f'mount -t tmpfs -o size=256k full "$0" && exec {drop} "$@"'
    require(subprocess.run([*unshare, "sh", "-c", script, disk, "true"]).returncode == 0, "cannot mount a small disk")
    command = [*unshare, "sh", "-c", script, disk, *cli_command("launch", "--json", "--out", disk / "run")]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    result = projects.Ended(done.returncode, done.stdout, done.stderr)
    assert (result.code, result.column("status"), result.column("verdict")) == (3, ["error"], ["unverified"])
    assert "No space left on device" in result.folds["1"]["error"]


@pytest.mark.parametrize(("limit", "said"), [("-Sn", "6 folds to do"), ("-n", "Folds run 1 at a time")])
def test_a_low_limit_on_open_files_fails_no_fold(tmp_path, limit, said):
    project = make_project(tmp_path, "sleep 0.1", range(6), score=None)
    command = ["sh", "-c", f'ulimit {limit} 64 && exec "$@"', "sh", *cli_command("launch")]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert said in done.stderr


def test_bad_usage_exits_with_2_and_no_traceback(tmp_path):
    done = cli("launch", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("sandbox: sandbox.yaml: no such policy file\nhint: ")


def test_recording_imports_nothing_heavy():
    code = "import sys, sandbox.trial.trial, sandbox.store.runs; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "sandbox.trial.trial" in modules
    assert not {"fsspec", "pydantic", "rich", "numpy", "tree_sitter", "wcmatch"} & set(modules)


def test_the_note_on_an_unscanned_answer_does_not_wait_for_an_open():
    notes = []
    scans = [
        FoldLeaks(fold="1", not_scanned=(NotScanned(path="gold/1.bin", reason="", is_answer=True),)),
        FoldLeaks(fold="2", not_scanned=(NotScanned(path="docs/big.7z", reason=""),)),
    ]
    _note_scan(scans, SimpleNamespace(note=notes.append))
    assert notes == [
        "The leak scan could not cover gold/1.bin. So 1 of 2 folds cannot be clean.",
        "The leak scan could not cover docs/big.7z. A fold that opens it is unverified.",
    ]

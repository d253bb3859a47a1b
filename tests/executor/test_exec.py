import json
import os
import random
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from sandbox.store.lookup import open_run
from sandbox.trial.logs import KEPT_BYTES
from tests.egress.servers import http_server
from tests.support import cli, cli_command, require_program, write_tree

pytestmark = pytest.mark.usefixtures("project")
EXEC = shlex.join(cli_command("exec"))


def shell(line):
    return subprocess.run(["bash", "-c", line], capture_output=True, text=True, stdin=subprocess.DEVNULL)


def start(script, *flags):
    process = subprocess.Popen(
        cli_command("exec", *flags, "--", "sh", "-c", script),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        preexec_fn=lambda: [signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGHUP)],
    )
    assert process.stdout.readline() == b"ready\n"
    return process


def latest():
    return next(open_run().folds())


def test_streams_and_exit_code_are_the_commands(backend):
    data = random.Random(1).randbytes(300_000)
    command = cli_command(
        "exec", "--backend", backend, "--", "sh", "-c", "cat /dev/stdin; echo oh >/dev/stderr; exit 7"
    )
    done = subprocess.run(command, input=data, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (7, data, b"oh\n")
    assert (latest().stored_result().status, latest().stored_result().verdict) == ("failed", "clean")


def test_a_policy_nearby_is_not_used_unasked():
    assert cli("exec", "ls", "-A").stdout == "output\n"


def test_flags_add_paths_and_variables():
    script = "cat gold/b.txt; ls gold; echo $SET $OURS $OTHER; touch gold/new"
    flags = "--read", "gold", "--hide", "gold/a.*", "--hide", "b.txt", "--env", "SET=a=b", "--env", "OURS"
    done = cli("exec", *flags, "--", "sh", "-c", script, env={"OURS": "mine", "OTHER": "private"})
    assert done.stdout.splitlines()[1:] == ["b.txt", "a=b mine"]
    assert "Read-only" in done.stderr
    assert [line.split()[2] for line in done.stderr.splitlines() if "hides nothing" in line] == ["b.txt"]


def test_a_fold_lacks_its_answer_and_the_try_is_reported():
    done = cli("exec", "--fold", "a", "--", "cat", "examples/b.txt", "examples/a.txt")
    assert (done.returncode, done.stdout[:7]) == (1, "Birches")
    assert "sandbox: attempted: gold/a.txt" in done.stderr
    assert "examples/a.txt" in cli("log").stdout
    assert json.loads(cli("audit", "--json").stdout)["folds"][0]["verdict"] == "attempted"


def test_only_an_allowed_host_is_reached():
    require_program("curl")
    with http_server() as allowed, http_server() as other:
        done = cli("exec", "--allow-host", allowed.address, "--", "curl", "-sf", allowed.url, other.url)
    assert (done.stdout, other.seen) == ("hello", [])
    assert f"wandered: {other.address}" in done.stderr


def test_a_secret_is_passed_in_and_stored_nowhere():
    secret = "dummy-secret-0123456789"
    script = "echo ${#KEY} $KEY; echo $KEY > output/key; echo $KEY > notes/key; touch notes/$KEY; /bin/echo $KEY >&2"
    done = cli("exec", "--secret", "KEY", "--write", "notes", "--", "sh", "-c", script, env={"KEY": secret})
    assert done.stdout == f"{len(secret)} [redacted]\n"
    stored = [path for path in open_run().dir.rglob("*") if path.is_file()]
    assert not [path for path in stored if secret in str(path) or secret.encode() in path.read_bytes()]
    assert "outputs are in" in done.stderr
    assert "sandbox diff" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ("-- no-such-program", 127, "command not found"),
        ("-- /etc/passwd", 126, "Permission denied"),
        ("--timeout 0.2 -- sleep 60", 124, "timed out"),
        ("--processes 4 -- sh -c 'for n in 1 2 3 4 5 6 7 8; do sleep 9 & done; wait'", None, "limit on processes"),
        ("--no-such-flag -- true", 2, "No such option"),
        ("--fold a --fold b -- true", 2, "one fold"),
        ("--policy notes/guide.md -- true", 2, "guide.md"),
    ],
)
def test_exit_codes(arguments, code, message):
    done = cli("exec", *shlex.split(arguments))
    assert done.returncode == code if code else done.returncode
    assert (done.stdout, message in done.stderr, "Traceback" in done.stderr) == ("", True, False)


def test_json_is_alone_on_stdout_and_the_logs_stay_apart():
    done = cli("exec", "--json", "--", "sh", "-c", "echo out; echo err >&2; exit 4")
    report = json.loads(done.stdout)
    (fold,) = report["folds"]
    assert (done.returncode, sorted(done.stderr.split())) == (4, ["err", "out"])
    assert (report["run"], fold["status"], fold["verdict"]) == (str(open_run().dir), "failed", "clean")
    assert [Path(fold["dir"], name).read_text() for name in ("stdout.log", "stderr.log")] == ["out\n", "err\n"]


def test_a_covered_output_folder_is_named(project):
    write_tree(project, {"output/ours": ""})
    done = cli("exec", "--read", ".", "ls", "output")
    assert (done.stdout, f"{project}/output is not shown" in done.stderr) == ("", True)


def test_a_missing_flag_is_named(project):
    subprocess.run([require_program("git"), "init", "-q"], check=True)
    assert "add --read .git, or --write .git" in cli("exec", "--write", ".", "git", "status").stderr
    assert "notes/" in cli("exec", "--write", ".", "--write", ".git", "git", "status").stdout
    write_tree(project, {"bin/mine": "#!/bin/sh\nexit 127\n"}).joinpath("bin/mine").chmod(0o755)
    env = {"PATH": f"{project}/bin:{os.environ['PATH']}"}
    assert "add --tool mine" in cli("exec", "mine", env=env).stderr
    done = cli("exec", "--tool", "mine", "mine", env=env)
    assert (done.returncode, done.stderr) == (127, "")


def test_output_streams_while_the_command_waits_for_input():
    with start("echo ready; read line; echo got $line") as process:
        process.stdin.write(b"it\n")
        assert process.stdout.readline() == b"got it\n"
        assert process.wait() == 0  # though our end of its input is still open


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_signals_reach_the_command(number):
    with start(f"trap 'echo caught; exit 9' {number.name[3:]}; echo ready; read line") as process:
        process.send_signal(number)
        assert (process.stdout.read(), process.wait()) == (b"caught\n", 9)
    assert latest().stored_result().verdict == "clean"


def test_nothing_outlives_a_killed_launcher():
    with start("setsid sleep 600 & echo ready; wait") as process:
        descendants = psutil.Process(process.pid).children(recursive=True)
        assert len(descendants) >= 3
        process.kill()
    for descendant in descendants:
        while descendant.is_running() and descendant.status() != psutil.STATUS_ZOMBIE:
            psutil.wait_procs([descendant], timeout=0.05)


def test_a_closed_pipe_gives_the_command_its_sigpipe():
    done = shell(f"yes | {EXEC} -- cat | head -1; echo ${{PIPESTATUS[1]}}")
    assert (done.stdout, done.stderr) == ("y\n141\n", "")


def test_a_timeout_does_not_wait_for_a_stuck_reader():
    with start("echo ready; yes", "--timeout", "0.5", "--quiet") as process:
        assert process.wait() == 124


def test_merged_streams_keep_their_order():
    done = shell(f"{EXEC} -- sh -c 'for n in $(seq 200); do echo $n; echo $n >&2; done' 2>&1")
    assert done.stdout.split() == [str(n) for n in range(1, 201) for _ in range(2)]


def test_unread_input_is_left_in_its_file(project):
    (project / "list").write_text("1\n2\n3\n")
    assert shell(f"({EXEC} -- sh -c 'read n; echo in $n'; cat) < list").stdout == "in 1\n2\n3\n"


def test_closed_streams_and_a_full_disk():
    assert shell(f"{EXEC} -- sh -c 'cat; echo out; echo err >&2' <&- >&- 2>&-").returncode == 0
    assert latest().stored_result().verdict == "clean"
    done = shell(f"{EXEC} -- echo out > /dev/full")
    assert (done.returncode, "No space left" in done.stderr) == (125, True)


def test_the_command_holds_no_file_of_ours(project):
    shell(f"{EXEC} -- readlink /proc/self/fd/0 /proc/self/fd/1 < sandbox.yaml > links")
    assert [line[:5] for line in (project / "links").read_text().split()] == ["pipe:", "pipe:"]


def test_no_input_is_dev_null_and_not_an_empty_pipe():
    assert shell(f"{EXEC} -- sh -c 'cat && test -c /dev/stdin' < /dev/null").returncode == 0


def test_all_output_is_passed_on_and_its_start_is_kept():
    assert shell(f"{EXEC} -- head -c 300M /dev/zero | wc -c").stdout.strip() == str(300 << 20)
    assert (latest().dir / "stdout.log").read_bytes()[KEPT_BYTES:].startswith(b"\n[sandbox: only the first")


def test_start_up_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", *cli_command("exec", "true")[1:]]
    lines = subprocess.run(command, capture_output=True, text=True, env=os.environ, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "anyio" in imported
    heavy = {"pydantic", "rich", "numpy", "fsspec", "docker", "h11", "jinja2", "tree_sitter", "wcmatch"}
    assert not imported & heavy


def test_git_reads_a_history_that_is_shown(project):
    shell("git init -q && git -c user.name=test -c user.email=test@invalid commit -q --allow-empty -m first")
    assert shell(f"{EXEC} --read . --read .git -- git log --format=%s").stdout == "first\n"

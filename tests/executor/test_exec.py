import json
import os
import random
import shlex
import signal
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import psutil
import pytest

from sandbox.executor.logs import KEPT_BYTES
from sandbox.store.runs import open_run
from tests.support import cli, cli_command, require_program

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
    assert (latest().result().status, latest().result().verdict) == ("failed", "clean")


def test_a_policy_nearby_is_not_used_unasked():
    assert cli("exec", "ls", "-A").stdout == "output\n"


def test_flags_add_paths_and_variables():
    script = "cat gold/b.txt; ls gold; echo $SET $OURS $OTHER; touch gold/new"
    flags = "--read", "gold", "--hide", "gold/a.*", "--env", "SET=a=b", "--env", "OURS"
    done = cli("exec", *flags, "--", "sh", "-c", script, env={"OURS": "mine", "OTHER": "private"})
    assert done.stdout.splitlines()[1:] == ["b.txt", "a=b mine"]
    assert "Read-only" in done.stderr


def test_a_fold_lacks_its_answer_and_the_try_is_reported():
    done = cli("exec", "--fold", "a", "--", "cat", "examples/b.txt", "examples/a.txt")
    assert (done.returncode, done.stdout[:7]) == (1, "Birches")
    assert "sandbox: attempted: gold/a.txt" in done.stderr
    assert "examples/a.txt" in cli("log").stdout
    assert json.loads(cli("audit", "--json").stdout)["folds"][0]["verdict"] == "attempted"


def test_only_an_allowed_host_is_reached(project):
    require_program("curl")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=project)) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        host = f"localhost:{server.server_port}"
        fetch = "--", "curl", "-s", f"http://{host}/notes/guide.md"
        assert cli("exec", *fetch).returncode == 7
        assert cli("exec", "--allow-host", host, *fetch).stdout == "Read the examples.\n"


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
        ("--no-such-flag -- true", 125, "No such option"),
        ("", 125, "Missing argument"),
        ("--read missing -- true", 125, "does not exist"),
        ("--memory lots -- true", 125, "not a size"),
        ("--fold a --fold b -- true", 125, "one fold"),
        ("--policy sandbox.yaml -- true", 125, "has 2 folds"),
    ],
)
def test_exit_codes(arguments, code, message):
    done = cli("exec", *shlex.split(arguments))
    assert done.returncode == code if code else done.returncode
    assert (done.stdout, message in done.stderr, "Traceback" in done.stderr) == ("", True, False)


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
    assert latest().result().verdict == "clean"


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
    assert latest().result().verdict == "clean"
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
    heavy = {"pydantic", "rich", "numpy", "fsspec", "docker", "h11", "jinja2", "tree_sitter", "structlog", "wcmatch"}
    assert not imported & heavy

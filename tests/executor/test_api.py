import asyncio
import errno
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import sandbox
from sandbox import Policy, Sandbox, SandboxError, UsageError
from sandbox.store.lookup import open_run
from tests.support import CHECKOUT, cli, open_descriptors

pytestmark = pytest.mark.usefixtures("project")
EXAMPLES = re.findall(r"```python\n(.*?)```", (CHECKOUT / "docs/python.md").read_text(), re.DOTALL)


def test_the_examples_in_the_manual(tmp_path, monkeypatch):
    assert cli("init", tmp_path / "starter").returncode == 0
    monkeypatch.chdir(tmp_path / "starter")
    assert len(EXAMPLES) >= 5
    for example in EXAMPLES:
        exec(example, {})


def test_the_package_imports_nothing_until_a_name_is_used():
    code = "import sys, sandbox; print(*(m for m in sys.modules if m.startswith(('sandbox.', 'anyio'))))"
    assert subprocess.check_output([sys.executable, "-P", "-c", code]) == b"\n"
    typed = re.findall(r"import \w+ as (\w+)", (CHECKOUT / "sandbox/__init__.py").read_text())
    assert [getattr(sandbox, name).__name__ for name in sorted(typed)] == sorted(sandbox.__all__)


@pytest.mark.anyio
async def test_commands_run_at_once(backend):
    async with Sandbox(backend=backend) as box:
        await box.run("mkfifo /tmp/pipe")
        read, _ = await asyncio.gather(box.run(["cat", "/tmp/pipe"]), box.run("cat > /tmp/pipe", input="é"))
        await box.write_file("output/new/file", read.stdout)
        assert await box.read_file("output/new/file") == "é".encode()
    assert (box.result.status, box.result.verdict, box.result.backend) == ("ok", "clean", backend)


@pytest.mark.anyio
async def test_the_sync_form_works_inside_a_running_loop_and_from_threads():
    with Sandbox() as box, ThreadPoolExecutor() as pool:
        box.run("mkfifo /tmp/pipe")
        read, _ = pool.map(box.run, ["cat /tmp/pipe", "echo through > /tmp/pipe"])
    assert read.stdout == b"through\n"


def test_a_timeout_kills_descendants_and_spares_the_sandbox():
    with Sandbox() as box:
        done = box.run("setsid sleep 600 & echo $!; wait", timeout=1)
        assert done.timed_out
        assert box.run(f"while [ -e /proc/{int(done.stdout)} ]; do :; done", timeout=30).exit_code == 0


def test_file_errors():
    with Sandbox(read="notes") as box:
        box.run("ln -s /proc/1/environ /tmp/link")
        for call, number in [
            (lambda: box.read_file("missing"), errno.ENOENT),
            (lambda: box.read_file("notes"), errno.EISDIR),
            (lambda: box.read_file("notes/guide.md", max_bytes=3), errno.EFBIG),
            (lambda: box.read_file("/dev/zero"), errno.EINVAL),
            (lambda: box.write_file("notes/guide.md", ""), errno.EROFS),
            (lambda: box.write_file("notes/new/file", ""), errno.EACCES),
        ]:
            with pytest.raises(OSError, match=rf"Errno {number}\]"):
                call()
        with pytest.raises(OSError, match="/tmp/link"):
            box.read_file("/tmp/link")
        assert box.read_file("notes/guide.md") == b"Read the examples.\n"


def test_reading_a_file_is_on_the_record():
    with Sandbox(Policy.load("sandbox.yaml"), fold="a") as box:
        assert box.read_file("examples/b.txt").startswith(b"Birches")
        with pytest.raises(FileNotFoundError):
            box.read_file("examples/a.txt")
        assert "/workspace/examples/a.txt" in [event.resolved for event in box.events()]
    assert (box.result.verdict, box.result.findings[0].path) == ("attempted", "gold/a.txt")
    assert list(box.events())[-1].kind == "end"


def test_opening_a_leak_contaminates(project):
    (project / "notes/copy.txt").write_text((project / "gold/a.txt").read_text())
    with Sandbox(fold="a") as box:
        box.run(["cat", "notes/copy.txt"])
    assert box.result.verdict == "contaminated"


def test_a_source_that_changes_after_the_scan_leaves_it_unverified(project):
    with Sandbox(fold="a") as box:
        (project / "notes/guide.md").write_text("changed")
    assert box.result.verdict == "unverified"


@pytest.mark.anyio
async def test_the_callers_exception_passes_unwrapped_and_the_run_is_whole():
    with pytest.raises(KeyError):
        async with Sandbox() as first:
            raise KeyError
    with pytest.raises(KeyError), Sandbox() as second:
        raise KeyError
    assert (first.result.verdict, second.result.verdict) == ("clean", "clean")


@pytest.mark.anyio
async def test_a_cancelled_block_is_stored_as_interrupted():
    with anyio.CancelScope() as scope:
        async with Sandbox() as box:
            scope.deadline = anyio.current_time() + 0.05
            await box.run("sleep 600")
    assert (box.result.status, box.result.verdict) == ("interrupted", "unverified")


def test_ctrl_c_stops_and_stores_the_sandbox():
    code = "import sandbox\nwith sandbox.Sandbox() as box:\n print(flush=True)\n box.run('sleep 600')"
    with subprocess.Popen(
        [sys.executable, "-P", "-c", code],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().endswith(b"KeyboardInterrupt\n")
    assert next(open_run().folds()).stored_result().status == "interrupted"


def test_a_limit_ends_the_sandbox_and_says_so():
    with Sandbox(limits={"logs": "1KiB"}) as box:
        assert box.run("yes").truncated
        with pytest.raises(SandboxError, match="limit on logs"):
            box.run("true")
    assert box.result.limit == "logs"


def test_misuse_is_named():
    reusable = Sandbox()
    with reusable as box:
        for call, message in [
            (lambda: box.result, "no verdict"),
            (lambda: box.run([]), "a command is"),
            (lambda: box.run(["echo", "\0"]), "cannot run"),
            (lambda: box.run("true", timeout=0), "no time"),
            (lambda: box.run("true", env={"N": 1}), "environment"),
            (reusable.__enter__, "already open"),
        ]:
            with pytest.raises(UsageError, match=message):
                call()
    with pytest.raises(UsageError, match="has stopped"):
        box.run("true")
    with reusable as again:
        assert again.run("true").exit_code == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fold": "z"}, "no fold z"),
        ({"fold": "a", "read": "notes"}, "policy alone"),
        ({"policy": "sandbox.yaml"}, "has 2 folds"),
        ({"read": "missing"}, "does not exist"),
        ({"limits": {"memory": "lots"}}, "not a size"),
        ({"limits": {"ram": 1}}, "no limit 'ram'"),
        ({"limits": {"cpus": "nan"}}, "not a number"),
        ({"allow_hosts": "https://example.org"}, "not a host"),
        ({"secrets": "NOT_SET=value"}, "NOT_SET is not set"),
        ({"backend": "chroot"}, "no back end"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(UsageError, match=message), Sandbox(**arguments):
        pass


@pytest.mark.parametrize("arguments", [{"write": "notes"}, {"fold": "a"}])
def test_a_closed_session_holds_no_descriptor(arguments):
    def used():
        with Sandbox(**arguments) as box:
            box.write_file("/tmp/new", box.run("echo").stdout)
        return box

    sessions = [used()]
    before = open_descriptors()
    sessions += [used(), used()]
    assert open_descriptors() <= before
    assert [box.result.status for box in sessions] == ["ok"] * 3

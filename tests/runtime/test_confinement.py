import errno
import os
import socket
import subprocess
import sys

import pytest

from sandbox.errors import SandboxError
from sandbox.launcher import agent_ids
from sandbox.plan.model import OUTPUT, Answer
from sandbox.resources import scratch_folder
from tests.runtime.harness import box_on, plan_for
from tests.support import CHECKOUT, write_tree

pytestmark = pytest.mark.anyio


async def test_the_agent_is_unprivileged_and_gets_nothing_of_the_launcher(backend, monkeypatch):
    monkeypatch.setenv("LAUNCHER_ONLY", "1")
    async with box_on(backend) as box:
        assert await box.out("whoami; id -u; hostname; pwd") == f"agent\n{agent_ids()[0]}\nsandbox\n/workspace"
        status = dict(line.split(":\t") for line in (await box.out("grep -P ':\\t.' /proc/self/status")).splitlines())
        assert [int(status[name], 16) for name in ("CapPrm", "CapEff", "CapBnd", "NoNewPrivs")] == [0, 0, 0, 1]
        if os.getuid() == 0:
            assert set(status["Groups"].split()) <= {str(agent_ids()[1])}
        names = {line.partition(b"=")[0] for line in (await box.live.run(["env"])).stdout.splitlines()}
        assert names == {b"PATH", b"HOME", b"USER", b"LANG", b"LSAN_OPTIONS"}
        assert await box.out("echo /sys/*/*") == "/sys/devices/system /sys/fs/cgroup"


async def test_only_the_writable_places_take_writes(box, project):
    places = ["/workspace/output", "/tmp", "/dev/shm", "/home/agent"]
    others = ["/", "/workspace", "/workspace/data", "/usr", "/etc", "/home", "/dev", "/proc/sys/kernel"]
    script = f"for d in {' '.join(places + others)}; do if touch $d/x 2> /dev/null; then echo $d; fi; done"
    assert (await box.out(script)).split() == places
    await box.out("cp /bin/true /tmp/true; /tmp/true; head -c1 /dev/urandom > /dev/null")
    assert await box.python("import os; print(os.statvfs('/proc/sys').f_flag & os.ST_RDONLY)") == "1"
    assert sorted(path.name for path in project.rglob("*")) == ["a.txt", "b.txt", "data", "deep"]


async def test_the_network_is_off(box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        socket.create_connection(address).close()
        assert await box.python(f"import socket; print(socket.socket().connect_ex({address}))") == str(
            errno.ECONNREFUSED
        )
    assert await box.out("grep -c : /proc/net/dev") != "0"
    assert await box.out("tail -n +2 /proc/net/route") == ""


async def test_any_character_may_be_in_a_mounted_path(backend, tmp_path):
    name = "a b,c:d\"e'f\\g\n{h}#é$HOME" + ("" if backend == "docker" else "\udce9")
    project = write_tree(tmp_path, {f"all/{name}/file": "found", "all/hidden": "x"})
    async with box_on(backend, plan_for(project, read=["all"], hide=["all/hidden"])) as box:
        assert (await box.live.run(["cat", f"all/{name}/file"])).stdout == b"found"


async def test_an_answer_that_is_present_stops_the_start(backend, project):
    def answer(name):
        return (
            Answer(host_path=f"{project}/data/{name}", guest_paths=(f"/workspace/data/{name}",), rule="answers[0]"),
        )

    plan = plan_for(project, read=["data"])
    async with box_on(backend, plan, answers=answer("c.txt")) as box:
        assert await box.out("cat data/a.txt") == "a"
    with pytest.raises(SandboxError, match=r"is present inside its sandbox: /workspace/data/a\.txt"):
        async with box_on(backend, plan, answers=answer("a.txt")):
            pass


@pytest.mark.parametrize("name", ["native", "nsjail"])
def test_submounts_are_read_only_too(name, project):
    from tests.support import require_backend

    code = f"""import anyio
from tests.runtime.harness import *
async def main():
    async with box_on({require_backend(name)!r}, plan_for({str(project)!r}, read=["data"])) as box:
        print(await box.out("cat data/deep/mounted; ! touch data/deep/new"))
anyio.run(main)"""
    script = f'mount -t tmpfs none {project}/data/deep && echo seen > {project}/data/deep/mounted && exec "$@"'
    # In a mount namespace of the test's own. An ordinary user keeps their uid, and gives up the capabilities.
    user = ["--user", "--map-current-user", "--keep-caps"] if os.getuid() else []
    drop = ["setpriv", "--ambient-caps=-all", "--inh-caps=-all"] if os.getuid() else []
    command = ["unshare", *user, "--mount", "sh", "-c", script, "sh", *drop, sys.executable, "-c", code]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.stdout == "seen\n", done.stderr


async def test_outputs_are_the_users_own_regular_files(box, tmp_path, project):
    await box.out(
        f"""cd output; mkdir -p locked/in; echo kept > locked/in/file; chmod 0 locked/in/file locked
        cp /bin/true setid; chmod 6755 setid; ln -s {project}/data/a.txt link; ln -s / root; mkfifo fifo
        truncate -s 1T sparse; mkdir -p $(printf 'd/%.0s' $(seq 1500)); mkdir -p ~/$(printf 'd/%.0s' $(seq 1500))
        ln -s {project} ~/notes; chmod 0 ~/d ~ ."""
    )
    warnings = await box.collect(OUTPUT, tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == ["d", "locked", "setid"]
    assert (tmp_path / "out/locked/in/file").read_text() == "kept\n"
    about = (tmp_path / "out/setid").stat()
    assert (about.st_uid, about.st_mode & 0o7777) == (os.getuid(), 0o755)
    assert "not collected, a link or special file: fifo, link, root" in warnings
    assert "not collected, past the limit on outputs: sparse" in warnings
    assert await box.collect("/home/agent/notes/data", tmp_path / "notes") == []
    assert not (tmp_path / "notes").exists()


async def test_nothing_is_left_on_disk(backend, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    async with box_on(backend) as box:
        await box.out("mkdir -p ~/$(printf 'd/%.0s' $(seq 1500)); chmod 0 ~/d")
        assert len(os.listdir(scratch_folder())) == 1
    assert os.listdir(scratch_folder()) == []


async def test_a_strict_umask_changes_nothing_inside(backend, project):
    old = os.umask(0o077)
    try:
        async with box_on(backend, plan_for(project, read=["data"], hide=["data/deep"])) as box:
            assert await box.out("cat data/a.txt; umask") == "a\n0022"
    finally:
        os.umask(old)

import errno
import json
import os
import shutil
import signal
import subprocess
import uuid

import anyio
import psutil
import pytest

from sandbox import Sandbox
from sandbox.errors import SandboxError
from sandbox.runtime import pidfd
from sandbox.runtime.live import open_sandbox
from tests.runtime.harness import box_on, plan_for
from tests.support import cli, cli_command, open_descriptors, require_backend, write_tree


@pytest.fixture(params=["native", "nsjail", "docker"])
def backend(request):
    return require_backend(request.param)


def marked(marker):
    return [process for process in psutil.process_iter(["cmdline"]) if (process.info["cmdline"] or [""])[0] == marker]


class Launch:
    """A launch whose agent detaches a grandchild and then waits for ever."""

    def __init__(self, folder, backend, scratch):
        self.marker, self.out = uuid.uuid4().hex, folder / "run"
        script = f"(setsid bash -c 'exec -a {self.marker} sleep 600' &); sleep 600"
        write_tree(folder, {"sandbox.yaml": {"version": 1, "agent": {"command": ["bash", "-c", script]}}})
        command = cli_command("launch", "--backend", backend, "--out", self.out, "--json")
        env = {**os.environ, "TMPDIR": str(scratch)}
        self.process = subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE)
        while not marked(self.marker):
            with pytest.raises(subprocess.TimeoutExpired):
                self.process.wait(0.05)

    def end(self, number):
        descendants = marked(self.marker)
        self.process.send_signal(number)
        output, _ = self.process.communicate()
        assert psutil.wait_procs(descendants, timeout=30)[1] == []
        return output


def containers_of(folders):
    from sandbox.runtime.backends.daemon import client

    return [c for folder in folders for c in client().containers(all=True, filters={"name": folder.name})]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_everything_in_order(backend, number, tmp_path):
    launch = Launch(tmp_path / "project", backend, tmp_path)
    folders = list(tmp_path.glob("sandbox-*/*"))
    assert len(folders) == 1
    (fold,) = json.loads(launch.end(number))["folds"]
    assert fold["status"] == "interrupted"
    assert not folders[0].exists()
    assert backend != "docker" or not containers_of(folders)


def test_after_sigkill_nothing_runs_and_the_next_launch_sweeps_only_the_dead(backend, tmp_path):
    live = Launch(tmp_path / "live", backend, tmp_path)
    try:
        (kept,) = tmp_path.glob("sandbox-*/*")
        killed = Launch(tmp_path / "killed", backend, tmp_path)
        (left,) = set(tmp_path.glob("sandbox-*/*")) - {kept}
        cgroups = (left / "cgroups").read_text().split() if (left / "cgroups").exists() else []
        killed.end(signal.SIGKILL)
        assert left.exists()
        write_tree(tmp_path / "next", {"sandbox.yaml": {"version": 1, "agent": {"command": ["true"]}}})
        assert cli("launch", cwd=tmp_path / "next", env={"TMPDIR": str(tmp_path)}).returncode == 0
        assert left.exists()  # its run could still be resumed
        shutil.rmtree(killed.out)
        assert cli("launch", cwd=tmp_path / "next", env={"TMPDIR": str(tmp_path)}).returncode == 0
        assert list(tmp_path.glob("sandbox-*/*")) == [kept]
        assert not any(map(os.path.exists, cgroups))
        assert backend != "docker" or not containers_of([left])
        assert marked(live.marker)
    finally:
        live.end(signal.SIGTERM)


@pytest.mark.anyio
async def test_a_dead_runner_is_our_fault_and_leaves_a_gap(backend, monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)  # as in conda's Python
    monkeypatch.delattr(signal, "pidfd_send_signal", raising=False)
    async with box_on(backend) as box:
        runner = box.live.channel.greeting.fd
        with pytest.raises(SandboxError, match="the runner died"):
            await box.sh("echo up; sleep 600", stdout=lambda _: pidfd.kill(runner))
        assert (await box.live.stop()).gaps == ("recording ended early: the runner died",)
        assert (await box.events())[-1].kind == "gap"


@pytest.mark.anyio
async def test_a_log_that_cannot_be_written_stops_the_sandbox():
    def full(lines):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    async with open_sandbox(plan_for(), full) as live:
        with pytest.raises(SandboxError):
            await live.run(["sleep", "600"])
        assert "No space left" in (await live.stop()).error


@pytest.mark.anyio
async def test_cancelling_leaves_a_closed_log_and_errors_come_out_as_they_are(backend):
    with anyio.CancelScope() as scope:
        async with box_on(backend) as box:
            await box.sh("echo up; sleep 600", stdout=lambda _: scope.cancel())
    assert (await box.events())[-1].kind == "end"
    with pytest.raises(KeyError):
        async with box_on(backend):
            raise KeyError


@pytest.mark.anyio
async def test_no_descriptor_leaks():
    async def once():
        async with box_on("auto") as box:
            await box.live.run(["no-such-program"], input=b"x")
            await box.out("sleep 600 &")

    await once()
    before = open_descriptors()
    await once()
    assert open_descriptors() <= before


@pytest.mark.anyio
async def test_no_path_leads_to_the_log(backend):
    async with box_on(backend) as box:
        await box.out("test -d /proc/1/fd; ! ls /proc/1/fd; ! ls -l /proc/self/fd | grep events")
        for fd in range(3, 12):  # the runner opens files for the launcher, through links that the agent can plant
            with pytest.raises(OSError, match="/proc/self/fd"):
                await box.live.open(f"/proc/self/fd/{fd}", os.O_WRONLY | os.O_TRUNC)
        assert not await box.events("gap")


@pytest.mark.anyio
async def test_a_sandbox_can_be_closed_from_another_task(tmp_path):
    opener = Sandbox(out=tmp_path / "run")
    session = await opener.__aenter__()
    assert (await session.run("echo hi")).stdout == b"hi\n"
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(opener.__aexit__, None, None, None)
    assert (session.result.status, session.result.verdict) == ("ok", "clean")


def test_another_package_can_add_a_back_end(tmp_path):
    points = "[sandbox.backends]\nmine = sandbox.runtime.backends.native:NativeBackend\n"
    site = write_tree(tmp_path, {"m-1.dist-info/METADATA": "Name: m\n", "m-1.dist-info/entry_points.txt": points})
    done = cli("exec", "--backend", "mine", "--json", "true", cwd=tmp_path, env={"PYTHONPATH": str(site)})
    assert json.loads(done.stdout)["folds"][0]["backend"] == "mine"
    assert cli("exec", "--backend", "mine", "true", cwd=tmp_path).returncode == 2

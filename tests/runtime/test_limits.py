import os
import signal
import time

import anyio
import pytest

from sandbox.plan.model import Limits
from sandbox.runtime import meters, supervisor
from sandbox.runtime.scratch import Scratch
from tests.runtime.harness import box_on, plan_for
from tests.support import require_backend, write_tree

pytestmark = pytest.mark.anyio
MIB = 1 << 20

ALLOCATE = "python3 -c 'import time; held = [b\"x\" * 2**20 for _ in range(600)]; time.sleep(60)'"
# Each would stop by itself, far past its limit, if the limit failed.
RUNAWAYS = {
    "timeout": ({"timeout_s": 0.3}, "sleep 60"),
    "memory": ({"memory_bytes": 100 * MIB}, ALLOCATE),
    "cpu_time": ({"cpu_time_s": 0.3}, "while ((SECONDS < 60)); do :; done"),
    "processes": ({"processes": 30}, "for i in $(seq 500); do sleep 60 & done; wait"),
    "tmp": ({"tmp_bytes": 8 * MIB}, "head -c 100M /dev/zero > /tmp/big; sleep 60"),
    "output": ({"output_bytes": 8 * MIB}, "head -c 100M /dev/zero > output/big; sleep 60"),
    "disk": ({"disk_bytes": 8 * MIB}, "head -c 20M /dev/zero > ~/big; sleep 60"),
    "logs": ({"logs_bytes": MIB}, "timeout 60 yes"),
    "events": ({"events": 3000}, "while ((SECONDS < 60)); do test -e x; done"),
}


@pytest.fixture(params=["native", "nsjail", "docker"])
def backend(request):
    return require_backend(request.param)


@pytest.fixture
def without_cgroups(monkeypatch):
    monkeypatch.setattr(meters, "_cgroups_of", lambda pid: {})


@pytest.mark.parametrize("limit", RUNAWAYS)
async def test_a_runaway_is_stopped_at_its_limit_while_a_neighbour_finishes(backend, limit):
    limits, script = RUNAWAYS[limit]
    async with box_on(backend, plan_for(limits=limits)) as box:
        done = await box.sh(script)
        async with box_on("auto") as neighbour:
            assert await neighbour.out("echo fine") == "fine"
            assert (await neighbour.live.stop()).limit is None
        outcome = await box.live.stop()
        assert (outcome.limit, outcome.error, outcome.gaps) == (limit, None, ())
        assert done.exit_code != 0
        assert (done.truncated, len(done.stdout)) == ((True, MIB) if limit == "logs" else (False, 0))
        assert (await box.events())[-1].kind == "end"


async def test_zombies_count_as_processes():
    code = "import os, time\nfor _ in range(60): os.waitid(os.P_PID, os.fork() or os._exit(0), os.WEXITED | os.WNOWAIT)"
    async with box_on("auto", plan_for(limits={"processes": 30})) as box:
        await box.live.run(["python3", "-c", f"{code}\ntime.sleep(60)"])
        assert box.live.limit == "processes"


@pytest.mark.parametrize("limit", ["memory", "cpu_time"])
async def test_psutil_holds_the_limits_where_cgroups_cannot(without_cgroups, limit):
    limits, script = RUNAWAYS[limit]
    async with box_on("native", plan_for(limits=limits)) as box:
        await box.sh(script)
        outcome = await box.live.stop()
    assert (outcome.limit, outcome.usage.measured_by) == (limit, "psutil")


async def test_psutil_counts_pages_that_workers_share_once(without_cgroups, monkeypatch):
    monkeypatch.setattr(supervisor, "POLL_S", 0.05)
    async with box_on("native", plan_for(limits={"memory_bytes": 200 * MIB})) as box:
        await box.python("import os, time; held = b'x' * (80 << 20); os.fork(); os.fork(); time.sleep(0.8)")
        outcome = await box.live.stop()
    assert outcome.limit is None
    assert 80 * MIB < outcome.usage.peak_memory_bytes < 200 * MIB


async def test_psutil_counts_shared_memory_once_and_mapped_files_not_at_all(without_cgroups, monkeypatch):
    monkeypatch.setattr(supervisor, "POLL_S", 0.05)
    code = """import mmap, os, time
for name, size in (("/dev/shm/shared", 60 << 20), ("/home/agent/mapped", 120 << 20)):
    os.truncate(fd := os.open(name, os.O_RDWR | os.O_CREAT), size)
    globals()[name] = mapped = mmap.mmap(fd, size)
    mapped[::4096]
time.sleep(0.5)"""
    async with box_on("native", plan_for(limits={"memory_bytes": 100 * MIB})) as box:
        await box.python(code)
        assert box.live.limit is None
        await box.python("import mmap, os; os.unlink('/dev/shm/shared')")
        await box.live.run(
            ["python3", "-c", "import mmap, time; m = mmap.mmap(-1, 200 << 20); m[::4096]; time.sleep(60)"]
        )
        assert box.live.limit == "memory"


async def test_filling_a_tmpfs_is_the_memory_limit_and_spares_the_runner(backend):
    async with box_on(backend, plan_for(limits={"memory_bytes": 32 * MIB})) as box:
        await box.sh("head -c 200M /dev/zero > /tmp/big; sleep 60")
        outcome = await box.live.stop()
    assert (outcome.limit, outcome.error) == ("memory", None)


async def test_a_program_that_cleans_up_after_itself_never_sees_a_full_tmpfs():
    async with box_on("auto", plan_for(limits={"tmp_bytes": MIB})) as box:
        done = await box.live.run(["python3", "-c", "import tempfile; tempfile.TemporaryFile().write(bytes(8 << 20))"])
        assert done.exit_code == 0 or box.live.limit == "tmp"


async def test_disk_counts_hard_links_once_and_is_not_fooled_by_a_locked_folder():
    async with box_on("auto", plan_for(limits={"disk_bytes": 8 * MIB})) as box:
        await box.out("cd; head -c 4M /dev/zero > a; for n in b c d; do ln a $n; done")
        assert (await box.live.stop()).limit is None
    async with box_on("auto", plan_for(limits={"disk_bytes": MIB})) as box:
        await box.sh("cd; mkdir -m 300 d; for n in $(seq 40); do head -c 20M /dev/zero > d/$n; sleep 0.2; done")
        assert box.live.limit == "disk"


async def test_cpus_are_capped(backend):
    async with box_on(backend, plan_for(limits={"cpus": 0.25})) as box:
        cores = int(await box.out("nproc"))
        await box.python("import time\nwhile time.process_time() < 0.2: pass")
        usage = (await box.live.stop()).usage
    assert cores == 1 if usage.measured_by == "psutil" else usage.wall_s > 2 * usage.cpu_s


async def test_usage_is_measured_and_nothing_else_is_capped(backend):
    async with box_on(backend) as box:
        await box.python("import time; held = b'x' * (60 << 20)\nwhile time.process_time() < 0.1: pass")
        assert await box.out("ulimit -v; ulimit -f; ulimit -t; nice") == "unlimited\n" * 3 + str(os.nice(0))
        assert int(await box.out("ulimit -n")) >= 1024
        usage = (await box.live.stop()).usage
    assert usage.wall_s >= 0.1 <= usage.cpu_s
    assert 60 * MIB < usage.peak_memory_bytes < Limits().memory_bytes


async def test_a_commands_timeout_kills_its_descendants_and_no_others(backend):
    async with box_on(backend) as box:
        await box.out("setsid sleep 601 > /dev/null 2>&1 &")
        alive = anyio.Event()
        script = "(setsid sh -c 'echo alive; exec sleep 602' &); sleep 600"
        done = await box.sh(script, timeout_s=1, stdout=lambda chunk: alive.set())
        assert alive.is_set()
        assert (done.timed_out, done.exit_code) == (True, 137)
        assert await box.out("cat /proc/[0-9]*/cmdline | tr '\\0' '\\n' | grep -x '60[0-2]'") == "601"


@pytest.mark.parametrize(("parent", "manager"), [("system.slice", "--system"), ("user@7.service/app.slice", "--user")])
def test_cgroup2_files_are_written_and_read(tmp_path, monkeypatch, parent, manager):
    """A machine has its memory controller on one version only, so version 2's files are also checked as files."""
    own, other = tmp_path / parent / "launcher.scope", tmp_path / parent / "terminal.scope"
    for unit in (own, other):
        write_tree(unit, {"cgroup.procs": "12\n", "cgroup.controllers": "cpu memory\n", "cgroup.subtree_control": ""})
    systemctl = tmp_path / "systemctl"
    systemctl.write_text(f'#!/bin/sh\ncase "$*" in {manager}*launcher.scope) echo yes;; *) echo no;; esac\n')
    systemctl.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    scratch, limits = Scratch(tmp_path, -1), Limits(memory_bytes=MIB, cpus=1.5)
    with pytest.raises(OSError, match="not delegated"):
        meters._Cgroup2.create({"": other}, limits, scratch)
    meter, made = meters._Cgroup2.create({"": own}, limits, scratch), own / scratch.name
    assert (own / "sandbox-launcher/cgroup.procs").read_text() == "12"
    assert (own / "cgroup.subtree_control").read_text() == "+cpu +memory"
    assert [(made / name).read_text() for name in ("memory.max", "cpu.max")] == [str(MIB), "150000 100000"]
    (made / "memory.stat").write_text("anon 10\nfile 500\nshmem 5\n")
    (made / "cpu.stat").write_text("usage_usec 2500000\n")
    (made / "memory.events").write_text("max 3\noom_kill 1\n")
    assert meter.read(0) == meters.Reading(15, 2.5, True)


@pytest.mark.parametrize("whose", ["sandbox", "command"])
async def test_a_timeout_lets_descendants_save_their_work_and_then_kills_the_deaf(whose):
    script = "(trap 'sleep 0.2; echo saved; exit' TERM; sleep 600 & wait) & (trap '' TERM; sleep 600) & wait"
    async with box_on("auto", plan_for(limits={"timeout_s": 1.5} if whose == "sandbox" else {})) as box:
        done = await box.sh(script, timeout_s=1.5 if whose == "command" else None)
        assert (done.stdout, done.exit_code, done.timed_out) == (b"saved\n", 137, whose == "command")
        assert box.live.limit == ("timeout" if whose == "sandbox" else None)


async def test_a_command_that_is_suspended_with_its_launcher_keeps_its_time():
    async with box_on("auto", plan_for(limits={"timeout_s": 1.5})) as box:
        with open(os.devnull, "r+b") as null:
            process = await box.live.spawn(["sleep", "0.3"], [null.fileno()] * 3)
        await process.signal(signal.SIGSTOP)
        time.sleep(2)
        await process.signal(signal.SIGCONT)
        assert await process.wait() == 0
        assert (await box.live.stop()).usage.wall_s < 1.5

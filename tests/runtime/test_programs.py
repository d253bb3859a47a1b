"""Common programs do inside what they do outside, and can see their limits."""

import os
import subprocess
import tomllib
from pathlib import Path

import pytest

from sandbox import Sandbox
from tests.support import require_program

JOBS = tomllib.loads(Path(__file__).with_name("programs.toml").read_text())


@pytest.mark.parametrize("program", JOBS)
def test_it_prints_what_it_does_outside(program, tmp_path):
    require_program(program)
    (tmp_path / "work").mkdir()
    rustup = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "LANG": "C.UTF-8", "RUSTUP_HOME": rustup}
    outside = subprocess.run(
        ["sh", "-c", JOBS[program]], cwd=tmp_path / "work", env=env, capture_output=True, input=b""
    )
    if b"No user exists" in outside.stderr:
        pytest.skip(f"{program} does not run outside for a user with no account")
    assert (outside.returncode, bool(outside.stdout)) == (0, True), outside.stderr
    with Sandbox(tools=program) as box:
        inside = box.run(JOBS[program], cwd="output")
    assert (inside.exit_code, inside.stdout) == (0, outside.stdout), inside.stderr
    assert (box.result.verdict, box.result.findings) == ("clean", ())


def test_runtimes_see_the_limits_and_not_the_machine(backend):
    script = """getconf _PHYS_PAGES; nproc; awk '/MemTotal/ { print $2 }' /proc/meminfo; cat /sys/fs/cgroup/*.max
        ls /sys /sys/devices/system/cpu/possible; echo 1 > /sys/fs/cgroup/memory.max"""
    with Sandbox(limits={"memory": "256MiB", "cpus": 0.9}, backend=backend) as box:
        done = box.run(script)
    pages, *rest = done.stdout.decode().split()
    assert (int(pages) * os.sysconf("SC_PAGE_SIZE"), b"Read-only" in done.stderr) == (256 << 20, True)
    assert rest == [
        "1",
        "262144",
        "90000",
        "100000",
        str(256 << 20),
        "/sys/devices/system/cpu/possible",
        "/sys:",
        "devices",
        "fs",
    ]

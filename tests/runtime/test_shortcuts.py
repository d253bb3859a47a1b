"""The runner's shortcuts must change nothing but the time: not a result, and not an event."""

import os
import re

import pytest

from sandbox.plan.model import Identity
from sandbox.runtime import supervisor
from tests.runtime.harness import box_on, plan_for
from tests.support import require

pytestmark = pytest.mark.anyio
LOOK_UPS = r"""
import ctypes, os, random
pick, libc = random.Random(11), ctypes.CDLL(None, use_errno=True)
os.chdir("/tmp")
for folder in ("a/b", "shut/in", "gone"): os.makedirs(folder)
for file in ("a/f", "shut/f"): open(file, "w").write("four")
for target, link in [("a", "l"), ("none", "d"), ("o", "o"), ("/proc/self", "a/p"), ("/workspace/data", "a/w")]:
    os.symlink(target, link)
folders = [-100] * 4 + [os.open(path, os.O_PATH) for path in ("a", "a/f", "gone", "shut/in", "/proc/self")] + [99]
os.rmdir("gone"); os.chmod("shut", 0)
names = "a a b f l d o p w a.txt shut in none . .. fd 3 cwd /tmp /proc/self /dev/fd".split() + ["", "x" * 300]
for _ in range(4000):
    path = "/".join(pick.choices(names, k=pick.randint(1, 4))).encode()
    at, flags = pick.choice(folders), pick.choice([0, 0, 0, 0x100, 0x100, 0x200, 0x1000, 0x4000, 1])
    out = ctypes.create_string_buffer(256)
    to = pick.choice([out] * 9 + [ctypes.c_void_p(8)])
    call, arguments, kept = pick.choice([
        ("fstatat", (to, flags), slice(24, 36)),  # the mode and the owner
        ("statx", (flags, pick.choice([0x7FF, 0x7FF, -1]), to), slice(20, 30)),
        ("faccessat", (pick.randint(0, 8), flags), slice(0)),
        ("readlinkat", (to, pick.choice([0, 3, 200])), slice(200)),
    ])
    ctypes.set_errno(0)
    result = getattr(libc, call)(at, path, *arguments)
    found = out.raw[kept].rstrip(b"\0")
    print(call, at, path, *["its own ID"] if found == b"%d" % os.getpid() else [result, ctypes.get_errno(), found])
"""
PROGRAMS = """
cp -r data /tmp/copy && cd /tmp/copy && ln -s deep near && ls -R && find -L . -size -2 && realpath near/b.txt
test -w a.txt && ! test -x a.txt && ! test -w /usr && stat -c '%n %s %a %h' * && grep -r b .
"""
CPUS = """
import os, subprocess, threading
def busy():
    for _ in range(200): os.stat("/usr")
def watch():
    busy(); status = open("/proc/thread-self/status"); busy()
    print([line for line in status if "Cpus_allowed" in line])
thread = threading.Thread(target=watch); thread.start(); thread.join()
busy(); print(os.sched_getaffinity(0))
busy(); print(subprocess.check_output("nproc"))
busy(); thread = threading.Thread(target=lambda: print(os.sched_getaffinity(0))); thread.start(); thread.join()
for cpu in sorted(os.sched_getaffinity(0))[:2]:
    busy(); os.sched_setaffinity(0, {cpu}); busy(); print(os.sched_getaffinity(0), subprocess.check_output("nproc"))
"""


async def both_ways(monkeypatch, backend, plan, command):
    """Return the output, having checked that it and the events are the same with the shortcuts and without."""
    seen = []
    for takes_shortcuts in (False, True):
        monkeypatch.setattr(supervisor, "TAKES_SHORTCUTS", takes_shortcuts)
        async with box_on(backend, plan) as box:
            done = await box.live.run(command)
            assert done.exit_code == 0, done.stderr
            events = sorted(await box.events(), key=lambda event: (event.pid, event.seq))
        accesses = [(e.kind, e.call, e.path, re.sub(r"(proc|task)/\d+", "N", e.resolved), e.error) for e in events]
        seen.append((done.stdout.splitlines(), accesses))
    assert seen[0] == seen[1]
    return done.stdout


@pytest.mark.parametrize("command", [["python3", "-Ic", LOOK_UPS], ["sh", "-ec", PROGRAMS]], ids=["random", "programs"])
async def test_results_and_events_are_the_same(backend, project, monkeypatch, command):
    assert await both_ways(monkeypatch, backend, plan_for(project, read=["data"]), command)


async def test_no_program_sees_that_it_shared_a_cpu(monkeypatch):
    require(len(os.sched_getaffinity(0)) > 1, "this machine has one CPU")
    assert await both_ways(monkeypatch, "native", plan_for(), ["python3", "-Ic", CPUS])


async def test_a_process_that_gives_up_root_sees_no_more_than_its_user(monkeypatch):
    code = """import os
os.makedirs("/tmp/shut/in"); os.chmod("/tmp/shut", 0o700)
print(all(os.path.exists("/tmp/shut/in") for _ in range(50)))
os.setuid(1000)
print(os.path.exists("/tmp/shut/in") == (os.getuid() == 0))"""
    plan = plan_for(identity=Identity(user="root"))
    assert (await both_ways(monkeypatch, "native", plan, ["python3", "-Ic", code])).split() == [b"True"] * 2

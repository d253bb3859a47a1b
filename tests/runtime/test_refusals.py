"""Each way round the recorder is refused and logged."""

import errno
import platform
import subprocess

import pytest

from sandbox.runtime.seccomp import call_numbers
from tests.runtime.harness import box_on, plan_for
from tests.support import require_program

pytestmark = pytest.mark.anyio

REFUSED = [
    ("io_uring_setup", (1, 0), errno.ENOSYS),
    ("clone3", (0, 0), errno.ENOSYS),
    ("name_to_handle_at", (0, 0, 0, 0, 0), errno.EPERM),
    ("open_by_handle_at", (0, 0, 0), errno.EPERM),
    ("seccomp", (1, 8, 0), errno.EPERM),  # a listener
    ("clone", (0x800000 | 17, 0, 0, 0, 0), errno.EPERM),  # CLONE_UNTRACED
    ("clone", (0x10000000 | 17, 0, 0, 0, 0), errno.EPERM),  # CLONE_NEWUSER
    ("unshare", (0x10000000,), errno.EPERM),
    ("ptrace", (0, 0, 0, 0), errno.EPERM),
    ("pidfd_getfd", (0, 0, 0), errno.EPERM),
    ("process_vm_writev", (1, 0, 0, 0, 0, 0), errno.EPERM),
    ("prlimit64", (1, 7, 0, 0), errno.EPERM),
    ("prlimit64", (1 << 32 | 1, 7, 0, 0), errno.EPERM),  # the kernel ignores the high half
    ("setpriority", (0, 1, 19), errno.EPERM),
    ("keyctl", (0, -3, 0), errno.EPERM),
    ("add_key", (0, 0, 0, 0, 0), errno.EPERM),
    ("ioctl", (0, 0x5412, 0), errno.EPERM),  # TIOCSTI
    ("ioctl", (0, 1 << 32 | 0x5412, 0), errno.EPERM),
    ("mount", (0, 0, 0, 0, 0), errno.EPERM),
    ("open_tree", (0, 0, 0), errno.EPERM),
    ("socket", (40, 1, 0), errno.EAFNOSUPPORT),  # vsock
]
SYSCALL = """import ctypes
libc = ctypes.CDLL(None, use_errno=True)
def call(*args):
    return ctypes.get_errno() if libc.syscall(*map(ctypes.c_long, args)) < 0 else 0
"""


async def test_ways_round_the_recorder_are_refused_and_logged(box):
    numbers = call_numbers(platform.machine())
    calls = [*((numbers[name], *args) for name, args, _ in REFUSED), (464,), (999,), (numbers["getpid"],)]
    expected = [*((name, error) for name, _, error in REFUSED), ("#464", errno.ENOSYS), ("#999", errno.ENOSYS)]
    assert await box.python(f"{SYSCALL}print([call(*c) for c in {calls}])") == str([*(e for _, e in expected), 0])
    assert [(e.call, e.error) for e in await box.events("refused")] == expected


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these ABIs are x86's")
async def test_other_abis_are_refused_and_logged(backend, tmp_path):
    source = 'int main(void) { int r; asm volatile("int $0x80" : "=a"(r) : "a"(20)); return -r; }'
    subprocess.run([require_program("cc"), "-xc", "-", "-o", tmp_path / "i386"], input=source.encode(), check=True)
    has_i386 = subprocess.run([tmp_path / "i386"]).returncode >= 0
    async with box_on(backend, plan_for(tmp_path, read=["i386"])) as box:
        assert await box.python(f"{SYSCALL}print(call(0x40000000 | 39))") == str(errno.ENOSYS)
        assert (await box.live.run(["./i386"])).exit_code == (errno.ENOSYS if has_i386 else 139)
        assert len(await box.events("refused")) == 1 + has_i386


async def test_a_process_cannot_hide_by_becoming_undumpable(box):
    assert await box.python("import ctypes, os; print(ctypes.CDLL(None).prctl(4, 0)); os.access('hidden', 0)") == "0"
    events = await box.events()
    assert "/workspace/hidden" in {e.resolved for e in events}
    assert "gap" not in {e.kind for e in events}


async def test_the_runner_is_out_of_reach(box):
    await box.out("for signal in KILL STOP TERM INT HUP SEGV CHLD; do kill -$signal 1; done")
    await box.out("cat /proc/1/status; for f in mem environ fd/0 root/usr; do ! head -c1 /proc/1/$f || exit 1; done")
    assert await box.out("ls /proc/self/fd") == "0\n1\n2\n3"  # the last is the listing itself
    await box.out("ln -s /proc/self/comm /tmp/trap")
    with pytest.raises(OSError, match="Not a regular file"):
        await box.live.open("/tmp/trap", 0)


async def test_asyncio_works_with_the_network_off(box):
    assert await box.python("import asyncio; print(asyncio.run(asyncio.to_thread(abs, -3)))") == "3"


async def test_node_reads_files_on_the_record(backend, project):
    require_program("node")
    async with box_on(backend, plan_for(project, read=["data"], tools=["node"], env={"UV_USE_IO_URING": "1"})) as box:
        assert await box.out("""node -e 'fs.promises.readFile("data/a.txt", "utf8").then(console.log)'""") == "a"
        assert "/workspace/data/a.txt" in {e.resolved for e in await box.events("read")}

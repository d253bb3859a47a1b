"""How long it takes to start a sandbox, and one more command in a live one."""

import io
import json
import os
import re
import shutil
import tarfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import SANDBOX, Row, docker_run, medians, program, ratio_row, run
from sandbox import Sandbox


def start(scratch: Path) -> Iterator[Row]:
    links = [part for name in ("bin", "lib", "lib64") for part in ("--symlink", f"usr/{name}", f"/{name}")]
    bubblewrap = [
        program("bwrap"),
        "--unshare-all",
        "--ro-bind",
        "/usr",
        "/usr",
        *links,
        "--proc",
        "/proc",
        "--dev",
        "/dev",
    ]

    def ours() -> None:
        with Sandbox() as box:
            assert box.run(["true"]).exit_code == 0

    ours_s, peer_s = medians(100, ours, lambda: run(*bubblewrap, "/bin/true"))
    yield ratio_row("start, run `true` and stop, from Python", ours_s, "bubblewrap", peer_s, 2.5)


def command(scratch: Path) -> Iterator[Row]:
    *options, image = docker_run()
    container = run(*options, "--detach", image, "/bin/sleep", "600").strip()
    try:
        with Sandbox() as box:
            ours_s, peer_s = medians(
                30, lambda: box.run(["true"]), lambda: run("docker", "exec", container, "/bin/true")
            )
    finally:
        run("docker", "rm", "--force", container)
    yield ratio_row("one more command in a live sandbox", ours_s, "`docker exec`", peer_s, 0.1)


def process(scratch: Path) -> Iterator[Row]:
    settings = scratch / "srt.json"
    nothing = {
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
    }
    settings.write_text(json.dumps(nothing))
    srt = [program("srt"), "--settings", settings, "true"]
    ours_s, peer_s = medians(
        15, lambda: run(*SANDBOX, "exec", "--", "true", cwd=scratch), lambda: run(*srt, cwd=scratch)
    )
    yield ratio_row("`sandbox exec -- true`, the whole process", ours_s, "srt", peer_s, 0.45)


def image(scratch: Path) -> Iterator[Row]:
    """An image of 1 GB in 20,000 files, with the host's `true`, its libraries and the loader's cache."""
    name, block, archive = f"sandbox-benchmark-{os.getpid()}", os.urandom(50_000), scratch / "image.tar"
    with tarfile.open(archive, "w", dereference=True) as tar:
        for path in ("/bin/true", "/etc/ld.so.cache", *re.findall(r"(/\S+) \(", run("ldd", "/bin/true"))):
            tar.add(path)
        for number in range(20_000):
            member = tarfile.TarInfo(f"usr/share/{number // 100}/{number}")
            member.size = len(block)
            tar.addfile(member, io.BytesIO(block))
    run(program("docker"), "import", archive, name)

    def ours() -> None:
        with Sandbox(image=name, user="root", writable=True, backend="native") as box:
            assert box.run(["/bin/true"]).exit_code == 0

    try:
        ours_s, peer_s = medians(20, ours, lambda: run("docker", "run", "--rm", "--network=none", name, "/bin/true"))
        os.sync()
        before = shutil.disk_usage(scratch).used
        with Sandbox(image=name, user="root", writable=True, backend="native"):
            os.sync()
            megabytes = (shutil.disk_usage(scratch).used - before) / 1e6
    finally:
        run("docker", "image", "rm", name)
    yield ratio_row("start, run `true` and stop, as root on a cached 1 GB image", ours_s, "`docker run`", peer_s, 0.15)
    yield Row("the disk that such a sandbox adds", f"{megabytes:.1f} MB", "", "", "< 5 MB", megabytes < 5)

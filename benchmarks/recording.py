"""The time that recording adds, beside what strace adds and what the first release did."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import workloads
from benchmarks.measuring import CHECKOUT, RELEASE, Row, program, ratio_row, release, run, timings
from sandbox import Sandbox

WORKLOADS = {
    "Python imports": "for i in 1 2 3 4 5; do python3 -c 'import asyncio, email.message, sqlite3, unittest'; done",
    "`grep -r`": "grep -r no-such-needle /usr/include; true",
    "`find`": "find /usr/include -size +100G; true",
    "a fork loop": "for i in $(seq 1000); do /bin/true; done",
}


def recording(scratch: Path) -> Iterator[Row]:
    strace = [program("strace"), "-f", "--seccomp-bpf", "-y", "-e", "trace=%file", "-o", scratch / "strace.log"]

    def on_host(*command: object) -> None:
        subprocess.run([*map(str, command)], env=workloads.ENV, cwd=scratch, capture_output=True, check=True)

    for name, script in WORKLOADS.items():
        shell = ["sh", "-c", script]
        with Sandbox() as box:
            rounds = timings(
                15,
                lambda shell=shell: on_host(*shell),
                lambda shell=shell, box=box: box.run(shell),
                lambda shell=shell: on_host(*strace, *shell),
            )
        ours_s = median(ours - bare for bare, ours, _ in rounds)
        peer_s = median(peer - bare for bare, _, peer in rounds)
        yield ratio_row(f"time added by recording: {name}", ours_s, "strace", peer_s, 0.6)


def real_work(scratch: Path) -> Iterator[Row]:
    shutil.copytree(CHECKOUT / "runner", scratch / "runner")
    shutil.copytree("/usr/include", scratch / "tree", symlinks=True)
    git = [program("git"), "--git-dir=../history", "--work-tree=.", "-c", "user.name=a", "-c", "user.email=a@a.test"]
    for step in ("init", "add .", "commit -m all"):
        run(*git, *step.split(), cwd=scratch / "tree")
    run(sys.executable, "-m", "pip", "download", "--no-deps", "--dest", scratch / "wheels", "pandas")
    ways = [(sys.executable, "bare"), (sys.executable, "sandbox"), (release() / "env/bin/python", "sandbox")]
    for name in workloads.SCRIPTS:
        for copies in (1, 2 * len(os.sched_getaffinity(0))):
            commands = [(python, "-P", workloads.__file__, how, scratch, name, copies) for python, how in ways]
            rounds = [[float(run(*command)) for command in commands] for _ in range(3)]
            bare_s, ours_s, old_s = map(median, zip(*rounds, strict=True))
            measure = f"{name}, {copies} at once" if copies > 1 else name
            measure = f"time added to {measure} ({ours_s / bare_s:.1f} times bare; was {old_s / bare_s:.1f})"
            yield ratio_row(measure, ours_s - bare_s, RELEASE, old_s - bare_s, 0.5)

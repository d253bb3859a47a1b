"""The time that recording adds to four workloads, beside what strace adds. Both write their log to disk."""

import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.measuring import Row, program, ratio_row, timings
from sandbox import Sandbox

WORKLOADS = {
    "Python imports": "for i in 1 2 3 4 5; do python3 -c 'import asyncio, email.message, sqlite3, unittest'; done",
    "`grep -r`": "grep -r no-such-needle /usr/include; true",
    "`find`": "find /usr/include -size +100G; true",
    "a fork loop": "for i in $(seq 1000); do /bin/true; done",
}
ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}


def recording(scratch: Path) -> Iterator[Row]:
    strace = [program("strace"), "-f", "--seccomp-bpf", "-y", "-e", "trace=%file", "-o", scratch / "strace.log"]

    def on_host(*command: object) -> None:
        subprocess.run([*map(str, command)], env=ENV, cwd=scratch, capture_output=True, check=True)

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

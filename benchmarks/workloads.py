"""Times real work, bare or in sandboxes: `workloads.py bare|sandbox PROJECT NAME COPIES`.

It uses only what the first release has, so that it can time that too.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

SCRIPTS = {
    "a C build": 'cd "$1/runner" && for file in *.c; do cc -D_GNU_SOURCE -O0 -c $file -o "$2/o" || exit; done',
    "`git status` with a search": (
        'cd "$1/tree" && git --git-dir=../history --work-tree=. --no-optional-locks status && ! grep -r no-such-text .'
    ),
    "`pip install`": (
        'TMPDIR=$2 python3 -m pip install -q --no-index --no-deps --no-compile --target "$2/site" "$1"/wheels/*'
    ),
}
ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}


def main(how: str, project: str, name: str, copies: str) -> None:
    with ExitStack() as stack:

        def prepare() -> Callable[[], int]:
            if how == "bare":
                folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm"))
                command = ["sh", "-c", SCRIPTS[name], "sh", project, folder]
                return lambda: subprocess.run(command, env=ENV | {"HOME": folder}, capture_output=True).returncode
            from sandbox import Sandbox

            box = stack.enter_context(Sandbox(read=f"{project}:/project"))
            return lambda: box.run(["sh", "-c", SCRIPTS[name], "sh", "/project", "/tmp"]).exit_code

        jobs, pool = [prepare() for _ in range(int(copies))], stack.enter_context(ThreadPoolExecutor(int(copies)))
        started = time.perf_counter()
        assert not any(list(pool.map(lambda job: job(), jobs)))
        print(time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])

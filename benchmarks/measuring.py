"""What the benchmarks share: a row of the table, fair timing, and the peers."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

SANDBOX = [str(Path(sys.executable).with_name("sandbox"))]
CHECKOUT = Path(__file__).parents[1]
RELEASE = "85144b7"
# A child's peak starts at its parent's size, so a small process must stand between us.
_WITH_PEAK = "import os, sys; print(os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)[2].ru_maxrss)"


class MissingPeerError(Exception):
    """A row cannot be measured on this machine."""


@dataclass(frozen=True)
class Row:
    measure: str
    ours: str
    peer: str
    result: str
    target: str
    met: bool

    def __str__(self) -> str:
        cells = (self.measure, self.ours, self.peer, self.result, self.target, "yes" if self.met else "**no**")
        return f"| {' | '.join(cells)} |"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def ratio_row(measure: str, ours_s: float, peer: str, peer_s: float, at_most: float) -> Row:
    ratio = ours_s / peer_s
    return Row(
        measure, duration(ours_s), f"{peer} {duration(peer_s)}", f"{ratio:.2g}", f"≤ {at_most}", ratio <= at_most
    )


def seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def timings(rounds: int, *actions: Callable[[], object]) -> list[list[float]]:
    """Time the actions in turn, after one round to warm up, so that drift hits them all alike."""
    return [[seconds(action) for action in actions] for _ in range(rounds + 1)][1:]


def medians(rounds: int, *actions: Callable[[], object]) -> list[float]:
    return [statistics.median(column) for column in zip(*timings(rounds, *actions), strict=True)]


def program(name: str) -> str:
    if found := shutil.which(name):
        return found
    raise MissingPeerError(f"{name} is not on PATH")


def run(*command: object, cwd: Path | None = None) -> str:
    done = subprocess.run([*map(str, command)], cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{command[0]} exited with {done.returncode}: {done.stderr[-2000:]}")
    return done.stdout


def release() -> Path:
    """Return a folder with the first release's `source` and its environment, `env`, installed from the history."""
    folder = CHECKOUT / "build" / RELEASE  # not in our environment, where harmonize would see its answers
    if not (folder / "env/bin/sandbox").exists():
        (folder / "source").mkdir(parents=True, exist_ok=True)
        run(program("git"), "archive", "--output", folder / "source.tar", RELEASE, cwd=CHECKOUT)
        run("tar", "-xf", folder / "source.tar", "-C", folder / "source")
        run(sys.executable, "-m", "venv", "--without-pip", folder / "env")
        run(sys.executable, "-m", "pip", "--python", folder / "env", "install", folder / "source")
    return folder


def measured(command: Sequence[object], cwd: Path | None = None) -> tuple[str, float, float]:
    """Return a command's output, its seconds, and the peak megabytes of its largest process."""
    started = time.perf_counter()
    output, _, kilobytes = run(sys.executable, "-S", "-c", _WITH_PEAK, *command, cwd=cwd).rstrip().rpartition("\n")
    return output, time.perf_counter() - started, int(kilobytes) * 1024 / 1e6


def write_policy(project: Path, **policy: object) -> Path:
    project.mkdir(parents=True, exist_ok=True)
    (project / "sandbox.yaml").write_text(json.dumps({"version": 1, **policy}))
    return project / "sandbox.yaml"


def docker_run() -> list[str]:
    """Return the quickest `docker run` that has the same system as ours: an empty image and the host's /usr."""
    from sandbox.errors import UnavailableError
    from sandbox.runtime.backends.images import empty_image

    try:
        image = empty_image({name: f"usr/{name}" for name in ("bin", "lib", "lib64")})
    except UnavailableError as error:
        raise MissingPeerError(error.message) from error
    return [program("docker"), "run", "--rm", "--network=none", "--read-only", "--volume=/usr:/usr:ro", image]

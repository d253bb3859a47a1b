"""Time the leak scan over a large CSV that 18 folds all see.

Each scan runs in a process of its own, and its time includes planning and importing numpy. The
visible rows have the answers' columns, times and sites, so that they nearly match. One real
excerpt is planted at the very end, and every scan must find it and nothing else.
"""

import json
import os
import random
import resource
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Row, ratio_row, run, write_policy
from sandbox.leaks.cache import SETTLING_S
from sandbox.leaks.scan import scan_folds
from sandbox.plan.planner import Planner
from sandbox.policy.loading import load_policy

FOLDS = 18
HEADER = "datetime_UTC,site_id,depth_m,replicate,water_content,potential_kPa\n"
SIZE_BYTES, FILE_BYTES, ANSWER_ROWS = 1_000_000_000, 100_000_000, 10_000


def rows(pick: random.Random, count: int) -> str:
    return "".join(
        f"2021-{pick.randint(1, 12):02}-{pick.randint(1, 28):02}T{pick.randrange(24):02}:00:00Z,"
        f"ER_{pick.randrange(40)},0.{pick.randint(1, 9)},{pick.randint(1, 3)},"
        f"{pick.random():.4f},{-pick.uniform(0, 1500):.2f}\n"
        for _ in range(count)
    )


def module(pick: random.Random) -> str:
    return "".join(f'frame["depth_{n}"] = raw["probe{pick.randrange(999)}"] * {pick.random():.4f}\n' for n in range(60))


def build(root: Path) -> None:
    pick = random.Random(0)
    for folder in ("data", "gold", "expected"):
        (root / folder).mkdir(parents=True)
    for index in range(FOLDS):
        (root / f"gold/dataset_{index}.py").write_text(module(pick))
        (root / f"expected/{index}.csv").write_text(HEADER + rows(pick, ANSWER_ROWS))
    # Making rows costs more than scanning them, so files repeat one stretch, each under a first line of its own.
    stretch = rows(pick, 100_000).encode()
    for number, start in enumerate(range(0, SIZE_BYTES, FILE_BYTES)):
        last = root / f"data/readings_{number}.csv"
        with last.open("wb") as file:
            file.write(f"# part {number}\n{HEADER}".encode())
            while (left := min(FILE_BYTES, SIZE_BYTES - start) - file.tell()) > 0:
                file.write(stretch[:left])
    with last.open("a") as file:
        file.write("\n" + "".join((root / "expected/0.csv").read_text().splitlines(keepends=True)[-10:]))
    items = [{"index": n, "doi": f"10.5555/{n + 100}4410", "file": f"ER_SMN{n}.csv"} for n in range(FOLDS)]
    write_policy(
        root,
        folds={"items": items, "key": "index"},
        visible=["data", "gold"],
        answers=["gold/dataset_{held.index}.py", "expected/{held.index}.csv"],
        leaks={"tokens": ["{held.doi}", "{held.file}"]},
        agent={"command": ["true"]},
    )


def scan_here(root: Path, folds: int, cache: str) -> tuple[float, float]:
    """Return the CPU seconds and the peak megabytes of one scan."""
    os.environ["XDG_CACHE_HOME"] = cache
    policy = load_policy(root / "sandbox.yaml")
    started = time.process_time()
    planner = Planner(policy)
    results = scan_folds(planner, planner.fold_ids[:folds])
    assert [(fold, leak.kind) for fold, result in results.items() for leak in result.findings] == [("0", "excerpt")]
    return time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def scan(scratch: Path) -> Iterator[Row]:
    build(scratch / "project")
    time.sleep(SETTLING_S)  # a file that was just written is digested again by the next scan
    (one_s, one_mb), (all_s, all_mb), (again_s, _) = (
        json.loads(run(sys.executable, "-m", __name__, scratch / "project", folds, scratch / f"cache-{folds}"))
        for folds in (1, FOLDS, FOLDS)
    )
    speed, megabytes = SIZE_BYTES / 1e6 / all_s, max(one_mb, all_mb)
    yield ratio_row(f"scanning 1 GB of CSV for {FOLDS} folds", all_s, "for one fold", one_s, 1.5)
    yield Row("the speed of that scan, per core", f"{speed:.0f} MB/s", "", "", "≥ 50 MB/s", speed >= 50)
    yield Row("the memory of that scan", f"{megabytes:.0f} MB", "", "", "< 300 MB", megabytes < 300)
    yield ratio_row("that scan again, with nothing changed", again_s, "the first", all_s, 0.1)


if __name__ == "__main__":
    print(json.dumps(scan_here(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])))

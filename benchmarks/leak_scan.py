"""Time the leak scan over a large CSV that 18 folds all see.

    python benchmarks/leak_scan.py [--size 1GB]

Each scan runs in a process of its own, and its time includes planning and importing numpy. The
visible rows have the answers' columns, times and sites, so that they nearly match. One real
excerpt is planted at the very end, and every scan must find it and nothing else.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sandbox.leaks.cache import SETTLING_S
from sandbox.leaks.scan import scan_folds
from sandbox.plan.planner import Planner
from sandbox.policy.loading import load_policy
from sandbox.policy.units import parse_size

FOLDS = 18
HEADER = "datetime_UTC,site_id,depth_m,replicate,water_content,potential_kPa\n"
FILE_BYTES = 100_000_000


def rows(pick, count):
    return "".join(
        f"2021-{pick.randint(1, 12):02}-{pick.randint(1, 28):02}T{pick.randrange(24):02}:00:00Z,"
        f"ER_{pick.randrange(40)},0.{pick.randint(1, 9)},{pick.randint(1, 3)},"
        f"{pick.random():.4f},{-pick.uniform(0, 1500):.2f}\n"
        for _ in range(count)
    )


def module(pick):
    return "".join(f'frame["depth_{n}"] = raw["probe{pick.randrange(999)}"] * {pick.random():.4f}\n' for n in range(60))


def build(root, size_bytes, answer_rows):
    pick = random.Random(0)
    for folder in ("data", "gold", "expected"):
        (root / folder).mkdir(parents=True)
    for index in range(FOLDS):
        (root / f"gold/dataset_{index}.py").write_text(module(pick))
        (root / f"expected/{index}.csv").write_text(HEADER + rows(pick, answer_rows))
    # Making rows costs more than scanning them, so files repeat one stretch, each under a first line of its own.
    stretch = rows(pick, 100_000).encode()
    for number, start in enumerate(range(0, size_bytes, FILE_BYTES)):
        last = root / f"data/readings_{number}.csv"
        with last.open("wb") as file:
            file.write(f"# part {number}\n{HEADER}".encode())
            while (left := min(FILE_BYTES, size_bytes - start) - file.tell()) > 0:
                file.write(stretch[:left])
    with last.open("a") as file:
        file.write("\n" + "".join((root / "expected/0.csv").read_text().splitlines(keepends=True)[-10:]))
    items = [{"index": n, "doi": f"10.5555/{n + 100}4410", "file": f"ER_SMN{n}.csv"} for n in range(FOLDS)]
    policy = {
        "version": 1,
        "folds": {"items": items, "key": "index"},
        "visible": ["data", "gold"],
        "answers": ["gold/dataset_{held.index}.py", "expected/{held.index}.csv"],
        "leaks": {"tokens": ["{held.doi}", "{held.file}"]},
        "agent": {"command": ["true"]},
    }
    (root / "sandbox.yaml").write_text(json.dumps(policy))


def scan_here(root, folds):
    policy = load_policy(root / "sandbox.yaml")
    wall, cpu = time.perf_counter(), time.process_time()
    planner = Planner(policy)
    results = scan_folds(planner, planner.fold_ids[:folds])
    measured = {"wall_s": time.perf_counter() - wall, "cpu_s": time.process_time() - cpu}
    found = [(fold, leak.kind) for fold, result in results.items() for leak in result.findings]
    if found != [("0", "excerpt")]:
        sys.exit(f"the scan should find the one planted excerpt, but found {found}")
    print(json.dumps(measured | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6}))


def scan_apart(root, folds, cache):
    command = [sys.executable, __file__, "--scan", str(root), str(folds)]
    return json.loads(subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": str(cache)}))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=parse_size, default="1GB", help="of the visible CSV (default: 1GB)")
    parser.add_argument("--answer-rows", type=int, default=10_000, help="in each expected CSV (default: 10000)")
    parser.add_argument("--scan", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.scan:
        return scan_here(Path(options.scan[0]), int(options.scan[1]))

    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o755)
        root = Path(scratch, "project")
        build(root, options.size, options.answer_rows)
        time.sleep(SETTLING_S)  # a file that was just written is digested again by the next scan
        one = scan_apart(root, 1, Path(scratch, "cache-1"))
        every = scan_apart(root, FOLDS, Path(scratch, "cache-2"))
        again = scan_apart(root, FOLDS, Path(scratch, "cache-2"))

    print("| scan | wall s | CPU s | peak MB |\n|---|---|---|---|")
    for name, run in (("1 fold", one), (f"{FOLDS} folds", every), (f"{FOLDS} folds again", again)):
        print(f"| {name} | {run['wall_s']:.2f} | {run['cpu_s']:.2f} | {run['peak_mb']:.0f} |")
    ratio, repeat = every["cpu_s"] / one["cpu_s"], again["cpu_s"] / every["cpu_s"]
    speed, peak = options.size / 1e6 / every["cpu_s"], max(one["peak_mb"], every["peak_mb"])
    checks = [
        (f"{FOLDS} folds against 1", f"{ratio:.2f}", "at most 1.5", ratio <= 1.5),
        ("MB/s per core", f"{speed:.0f}", "50 or more", speed >= 50),
        ("peak memory, MB", f"{peak:.0f}", "under 300", peak < 300),
        ("a repeat against the first", f"{repeat:.3f}", "at most 0.1", repeat <= 0.1),
    ]
    print("\n| measure | result | target | met |\n|---|---|---|---|")
    for measure, result, target, met in checks:
        print(f"| {measure} | {result} | {target} | {'yes' if met else 'NO'} |")
    return not all(met for *_, met in checks)


if __name__ == "__main__":
    sys.exit(main())

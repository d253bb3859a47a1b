"""Time the leak scan over large tables, and over source code, that 18 folds all see.

Each scan runs in a process of its own, and its time includes planning and importing numpy. The
visible rows have the answers' columns, times and sites, so that they nearly match. One real
excerpt is planted at the very end, and every scan must find it and nothing else.
"""

import io
import json
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.measuring import RELEASE, Row, measured, ratio_row, release, run, write_policy
from sandbox.leaks.cache import SETTLING_S
from sandbox.leaks.scan import scan_folds
from sandbox.plan.planner import Planner
from sandbox.policy.loading import load_policy

FOLDS = 18
HEADER = "datetime_UTC,site_id,depth_m,replicate,water_content,potential_kPa\n"
FILES, FILE_BYTES, SOURCE_BYTES, ANSWER_ROWS = 10, 100_000_000, 100_000_000, 10_000


def rows(pick: random.Random, count: int) -> str:
    return "".join(
        f"2021-{pick.randint(1, 12):02}-{pick.randint(1, 28):02}T{pick.randrange(24):02}:00:00Z,"
        f"ER_{pick.randrange(40)},0.{pick.randint(1, 9)},{pick.randint(1, 3)},"
        f"{pick.random():.4f},{-pick.uniform(0, 1500):.2f}\n"
        for _ in range(count)
    )


def module(pick: random.Random) -> str:
    return "".join(f'frame["depth_{n}"] = raw["probe{pick.randrange(999)}"] * {pick.random():.4f}\n' for n in range(60))


def write_csv(data: Path, stretch: bytes, excerpt: str) -> None:
    for number in range(FILES):
        with (data / f"readings_{number}.csv").open("wb") as file:
            file.write(f"# part {number}\n{HEADER}".encode())
            while (left := FILE_BYTES - file.tell()) > 0:
                file.write(stretch[:left])
            file.write(f"\n{excerpt}".encode() if number == FILES - 1 else b"")


def write_parquet(data: Path, stretch: bytes, excerpt: str) -> None:
    """The same rows, as pandas would save them."""
    from pyarrow import csv, parquet  # not in the process that is measured

    for number in range(FILES):
        last = excerpt.encode() if number == FILES - 1 else b""
        text = HEADER.encode() + stretch * (FILE_BYTES // len(stretch)) + last
        table = csv.read_csv(io.BytesIO(text)).replace_schema_metadata({"part": str(number)})
        parquet.write_table(table, data / f"readings_{number}.parquet")


def write_source(data: Path, stretch: bytes, excerpt: str) -> None:
    """The Python files of the environment that this runs in, none of them twice."""
    left_bytes = SOURCE_BYTES
    for number, text in enumerate(dict.fromkeys(file.read_bytes() for file in sorted(Path(sys.prefix).rglob("*.py")))):
        if (left_bytes := left_bytes - len(text)) > 0:
            (data / f"module_{number}.py").write_bytes(text)
    (data / "notes.py").write_text("".join((data.parent / "gold/dataset_0.py").read_text().splitlines(True)[:10]))


def build(root: Path, write: Callable[[Path, bytes, str], None], *, with_tables: bool = True) -> int:
    """Return the size of the visible data."""
    pick = random.Random(0)
    for folder in ("data", "gold", "expected"):
        (root / folder).mkdir(parents=True)
    for index in range(FOLDS):
        (root / f"gold/dataset_{index}.py").write_text(module(pick))
        (root / f"expected/{index}.csv").write_text(HEADER + rows(pick, ANSWER_ROWS))
    # Making rows costs more than scanning them, so files repeat one stretch, each with a mark of its own.
    excerpt = "".join((root / "expected/0.csv").read_text().splitlines(keepends=True)[-10:])
    write(root / "data", rows(pick, 100_000).encode(), excerpt)
    items = [{"index": n, "doi": f"10.5555/{n + 100}4410", "file": f"ER_SMN{n}.csv"} for n in range(FOLDS)]
    write_policy(
        root,
        folds={"items": items, "key": "index"},
        visible=["data", "gold"],
        answers=["gold/dataset_{held.index}.py", *["expected/{held.index}.csv"] * with_tables],
        leaks={"tokens": ["{held.doi}", "{held.file}"]},
        agent={"command": ["true"]},
    )
    time.sleep(SETTLING_S)  # a file that was just written is digested again by the next scan
    return sum(file.stat().st_size for file in (root / "data").iterdir())


def scan_here(root: Path, folds: int, cache: str) -> float:
    """Return the CPU seconds of one scan."""
    os.environ["XDG_CACHE_HOME"] = cache
    policy = load_policy(root / "sandbox.yaml")
    started = time.process_time()
    planner = Planner(policy)
    results = scan_folds(planner, planner.fold_ids[:folds])
    assert [(fold, leak.kind) for fold, result in results.items() for leak in result.findings] == [("0", "excerpt")]
    return time.process_time() - started


def measure(scratch: Path, folds: int) -> tuple[float, float]:
    _, _, megabytes = done = measured(
        [sys.executable, "-m", __name__, scratch / "project", folds, scratch / f"cache-{folds}"]
    )
    return float(done[0]), megabytes


def speed_rows(what: str, size_bytes: int, cpu_s: float, megabytes: float, least: int) -> Iterator[Row]:
    speed = size_bytes / 1e6 / cpu_s
    yield Row(f"scanning {what}, per core", f"{speed:.0f} MB/s", "", "", f"≥ {least} MB/s", speed >= least)
    yield Row("the memory of that scan", f"{megabytes:.0f} MB", "", "", "< 300 MB", megabytes < 300)


def scan(scratch: Path) -> Iterator[Row]:
    size_bytes = build(scratch / "project", write_csv)
    (one_s, _), (all_s, megabytes), (again_s, _) = (measure(scratch, folds) for folds in (1, FOLDS, FOLDS))
    yield from speed_rows(f"1 GB of CSV for {FOLDS} folds", size_bytes, all_s, megabytes, 50)
    yield ratio_row("the time of that scan", all_s, "for one fold", one_s, 1.5)
    yield ratio_row("that scan again, with nothing changed", again_s, "the first", all_s, 0.1)


def scan_parquet(scratch: Path) -> Iterator[Row]:
    build(scratch / "project", write_parquet)
    yield from speed_rows(
        "the same rows in Parquet, by their size as CSV", FILES * FILE_BYTES, *measure(scratch, FOLDS), 50
    )


def scan_source(scratch: Path) -> Iterator[Row]:
    for answers, with_tables in (("code", False), ("code and tables", True)):
        size_bytes = build(scratch / answers / "project", write_source, with_tables=with_tables)
        what = f"{size_bytes / 1e6:.0f} MB of Python source for {answers}"
        ours_s, megabytes = measure(scratch / answers, FOLDS)
        yield from speed_rows(what, size_bytes, ours_s, megabytes, 25)
        old, arguments = release(), (scratch / answers / "project", FOLDS, scratch / answers / "cache-of-release")
        peer_s, _ = json.loads(run(old / "env/bin/python", "-m", __name__, *arguments, cwd=old / "source"))
        yield ratio_row("the time of that scan", ours_s, RELEASE, peer_s, 0.2)


if __name__ == "__main__":
    print(scan_here(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]))

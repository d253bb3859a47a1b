"""Whole launches, and building roots over a large project."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.measuring import (
    CHECKOUT,
    RELEASE,
    SANDBOX,
    Row,
    docker_run,
    measured,
    medians,
    ratio_row,
    release,
    run,
    seconds,
    write_policy,
)
from sandbox.plan.planner import Planner
from sandbox.policy.loading import load_policy
from sandbox.runtime.limits import disk_usage
from sandbox.runtime.root import build_root

FOLDS = 18


def no_op_project(project: Path, folds: int) -> Path:
    """Each fold sees the shared documents and its own input, and has an answer of its own."""
    for n in range(folds):
        for name, text in (
            (f"inputs/{n}/data.csv", f"{n}\n"),
            (f"gold/{n}.txt", os.urandom(64).hex()),
            (f"docs/{n % 10}.md", ""),
        ):
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_text(text)
    write_policy(
        project,
        folds={"items": [{"n": n} for n in range(folds)], "key": "n"},
        visible=["docs", {"from": "inputs/{target.n}", "to": "inputs"}],
        answers=["gold/{held.n}.txt"],
        agent={"command": ["true"]},
    )
    return project


def launch(scratch: Path) -> Iterator[Row]:
    project, container = no_op_project(scratch, FOLDS), [*docker_run(), "/bin/true"]

    def peer() -> None:
        assert not any(started.wait() for started in [subprocess.Popen(container) for _ in range(FOLDS)])

    ours_s, peer_s = medians(5, lambda: run(*SANDBOX, "launch", cwd=project), peer)
    yield ratio_row(f"{FOLDS} no-op folds, the whole `launch`", ours_s, f"{FOLDS} `docker run` at once", peer_s, 0.25)


def check(scratch: Path) -> Iterator[Row]:
    """Each version checks its own copy of the example."""
    old = release()
    ours_s, peer_s = medians(
        1,
        lambda: run(*SANDBOX, "check", cwd=CHECKOUT / "policies/harmonize"),
        lambda: run(old / "env/bin/sandbox", "check", cwd=old / "source/policies/harmonize"),
    )
    yield ratio_row("`sandbox check` on harmonize", ours_s, RELEASE, peer_s, 0.33)


def scale(scratch: Path) -> Iterator[Row]:
    figures = []
    for folds in (1000, 10_000):
        output, *cost = measured([*SANDBOX, "launch", "--json"], no_op_project(scratch / str(folds), folds))
        assert [fold["verdict"] for fold in json.loads(output)["folds"]] == ["clean"] * folds
        figures.append(cost)
    (few_s, few_mb), (many_s, many_mb) = figures
    yield ratio_row("10,000 no-op folds: time", many_s, "1,000 folds", few_s, 11)
    ratio = many_mb / few_mb
    yield Row(
        "10,000 no-op folds: memory",
        f"{many_mb:.0f} MB",
        f"1,000 folds {few_mb:.0f} MB",
        f"{ratio:.2g}",
        "≤ 1.5",
        ratio <= 1.5,
    )


def siblings(scratch: Path) -> Iterator[Row]:
    """Each fold sees the answers of all the others, in one folder."""

    def project(folds: int) -> Callable[[], None]:
        (gold := scratch / str(folds) / "gold").mkdir(parents=True)
        for n in range(folds):
            (gold / f"{n}.py").write_text(os.urandom(512).hex())
        policy = write_policy(
            gold.parent,
            folds={"items": [{"n": n} for n in range(folds)], "key": "n"},
            visible=["gold"],
            answers=["gold/{held.n}.py"],
            agent={"command": ["true"]},
        )

        def plan_and_build() -> None:
            planner = Planner(load_policy(policy))
            for fold in planner.fold_ids:
                with tempfile.TemporaryDirectory() as stage:
                    build_root(planner.plan(fold), f"{stage}/root", overlays=True)

        return plan_and_build

    many_s, few_s = medians(3, project(1800), project(180))
    yield ratio_row("planning and building 1,800 folds that see each other's answers", many_s, "180 folds", few_s, 11)


def build(scratch: Path) -> Iterator[Row]:
    """10 GB in 1,000 folders of 100 files. Each fold's answer is one of them."""
    block = os.urandom(100_000)
    items = [{"n": n, "path": f"data/{n}/{n % 10}/{n}.bin"} for n in range(FOLDS)]
    for folder in (scratch / f"project/data/{n // 10}/{n % 10}" for n in range(1000)):
        folder.mkdir(parents=True)
        for number in range(100):
            (folder / f"{number}.bin").write_bytes(block)
    policy = write_policy(
        scratch / "project",
        folds={"items": items, "key": "n"},
        visible=["data"],
        answers=["{held.path}"],
        agent={"command": ["true"]},
    )
    (scratch / "roots").mkdir()
    os.sync()

    def ours() -> None:
        planner = Planner(load_policy(policy))
        for fold in planner.fold_ids:
            build_root(planner.plan(fold), str(scratch / "roots" / fold))

    ours_s = seconds(ours)
    megabytes = disk_usage([str(scratch / "roots")])[0] / 1e6
    peer_s = seconds(lambda: run("cp", "-r", scratch / "project/data", scratch / "copy"))
    shutil.rmtree(scratch / "copy")
    measure = f"planning and building {FOLDS} roots over 10 GB in 100,000 files"
    yield ratio_row(measure, ours_s, "one `cp -r`", peer_s, 0.1)
    yield Row("the disk that those roots take", f"{megabytes:.1f} MB", "", "", "< 50 MB", megabytes < 50)

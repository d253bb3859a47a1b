"""A large folder shows the same as an overlay as it does rebuilt."""

import os
import pickle

import pytest

from sandbox.plan.large_folders import in_short
from sandbox.runtime import root as roots
from sandbox.runtime.live import open_sandbox
from sandbox.trial.baseline import baseline_of
from tests.plan.roots import held_out, link, run_in
from tests.support import write_tree

pytestmark = pytest.mark.anyio
FILES = {
    **{f"gold/d{n}.py": f"answer {n}\n" for n in range(4, 130)},
    "gold/large.bin": "x" * 100_000,
    "gold/whole/a.txt": "a",
    "gold/1/notes.txt": "kept",
    "gold/1/key.txt": "answer 1",
    "gold/__pycache__/d1.cpython-311.pyc": "answer 1",
    "gold/__pycache__/d2.cpython-311.pyc": "compiled 2",
    "gold/.git/HEAD": "answer 1",
    "bench/b": "old",
}
SURVEY = "find gold -printf '%p %y %l\\n' | sort; find gold -type f | sort | xargs cksum"


@pytest.fixture
def planner(root):
    link(root / "gold/to-own", "d1.py")
    link(root / "gold/to-other", "d2.py")
    return held_out(
        root,
        FILES,
        visible=["gold", {"from": "bench", "to": "gold/bench", "writable": True}],
        answers=["gold/d{held.id}.py", {"path": "gold/{held.id}/key.txt", "optional": True}],
        files={"gold/d5.py": "replaced"},
    )


async def test_the_answer_is_absent_and_all_else_is_there(planner, backend):
    script = """
        stat -f -c %T gold
        ls -A gold/1 gold/__pycache__ | tr '\\n' ' '
        cat gold/to-other gold/d129.py gold/d5.py
        for path in d1.py D1.PY to-own 1/key.txt .git __pycache__/d1.cpython-311.pyc; do test ! -e gold/$path; done
        if grep -rsx 'answer 1' gold || touch gold/x 2> /dev/null || touch gold/d2.py 2> /dev/null; then exit 1; fi
        echo new > gold/bench/b
    """
    kind, _, rest = (await run_in(planner.plan("1"), script, backend)).partition("\n")
    assert rest == "gold/1: notes.txt  gold/__pycache__: d2.cpython-311.pyc answer 2\nanswer 129\nreplaced"
    assert kind == "overlayfs" or backend != "native"


async def test_a_refused_overlay_is_rebuilt_with_the_same_files(planner, monkeypatch):
    overlaid = await run_in(planner.plan("1"), SURVEY)
    monkeypatch.setattr(roots, "prepare_remainder", lambda *args: "no-such-option")
    assert "gold/whole/a.txt" in overlaid
    assert await run_in(planner.plan("1"), SURVEY) == overlaid


async def test_a_copy_made_after_the_plan_is_absent(planner, root):
    plan = planner.plan("1")
    write_tree(root, {"gold/d1.py~": "answer 1"})
    assert await run_in(plan, "test ! -e gold/d1.py~; cat gold/d2.py") == "answer 2\n"


async def test_a_file_added_during_a_fold_is_a_change_and_a_cached_answer_stays_absent(planner, root):
    plan, baseline = planner.plan("1"), baseline_of(planner)
    baseline.take(plan)
    async with open_sandbox(plan, lambda line: None, backend="native") as live:
        write_tree(root, {"gold/.ipynb_checkpoints/d1-checkpoint.py": "answer 1", "gold/d1.py": "edited"})
        assert (await live.run(["sh", "-c", "test -e gold/d2.py -a ! -e gold/.ipynb_checkpoints"])).exit_code == 0
        assert baseline.changes(plan) == []
        write_tree(root, {"gold/stays": "", "gold/goes": ""})
        os.remove(root / "gold/goes")
    assert baseline.changes(plan) == [f"{root}/gold/goes", f"{root}/gold/stays"]


def test_folds_share_one_listing_which_survives_the_way_to_a_worker(planner):
    (first,), (second,) = (in_short(planner.plan(fold).nodes)[1] for fold in "12")
    assert first.folder is second.folder
    sent = pickle.loads(pickle.dumps(planner.plan("2")))
    assert sent == planner.plan("2")
    assert in_short(sent.nodes)[1][0].without == second.without

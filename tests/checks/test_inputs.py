import os

import pytest

from benchmarks.probe_corpus import build
from sandbox.checks.inputs import inputs_digest
from sandbox.plan.study import Study
from sandbox.policy.loading import load_policy

ENVIRONMENT = {
    "base": "table",
    "policy": {"visible": ["readings.csv", "docs"], "answers": ["expected.csv", "worked"]},
    "files": {"docs/deep/a.md": "one", "worked/b.md": "two", "unshown.md": "three"},
}


def digest(root):
    study = Study(load_policy(root / "sandbox.yaml"))
    return inputs_digest(study, study.select())


def test_clones_agree(tmp_path):
    ours, theirs = (build(ENVIRONMENT, tmp_path / name).parent for name in ("ours", "theirs"))
    os.utime(theirs / "readings.csv", (1, 1))
    (theirs / "unshown.md").write_text("four")
    assert digest(ours) == digest(theirs)


@pytest.mark.parametrize("name", ["readings.csv", "docs/deep/a.md", "worked/b.md", "score.sh", "solve.sh"])
def test_edit_that_keeps_size_and_time_shows(tmp_path, name):
    build(ENVIRONMENT, tmp_path)
    path = tmp_path / name
    before, status = digest(tmp_path), path.stat()
    path.write_text(path.read_text().swapcase())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert digest(tmp_path) != before


def test_link_that_is_redirected_shows(tmp_path):
    build(ENVIRONMENT, tmp_path)
    link = tmp_path / "docs/deep/latest"
    link.symlink_to("a.md")
    before = digest(tmp_path)
    link.unlink()
    link.symlink_to("b.md")
    assert digest(tmp_path) != before

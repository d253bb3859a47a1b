import pytest

from tests.support import write_tree

POLICY = """\
version: 1
folds: {items: [{id: a}, {id: b}], key: id}
visible: [notes, {from: gold, to: examples}]
answers: ["gold/{held.id}.txt"]
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working folder: two folds, each of which lacks its own file in gold/."""
    files = {
        "sandbox.yaml": POLICY,
        "notes/guide.md": "Read the examples.\n",
        "gold/a.txt": "Alders grow fastest beside running water, and fix their own nitrogen there.\n",
        "gold/b.txt": "Birches come first to burnt ground, since their seed is light and travels far.\n",
    }
    root = write_tree(tmp_path / "project", files)
    monkeypatch.chdir(root)
    return root

import pytest


@pytest.fixture
def root(tmp_path):
    """A project's folder, with room beside it for what lies outside."""
    (tmp_path / "project").mkdir()
    return tmp_path / "project"

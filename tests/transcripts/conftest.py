import pytest

from tests.transcripts.projects import Evaluation


@pytest.fixture(scope="session")
def evaluation(tmp_path_factory):
    return Evaluation(tmp_path_factory.mktemp("evaluation"))

import pytest

from tests.store.s3 import serve_s3


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    pytest.importorskip("s3fs")
    with serve_s3(tmp_path_factory.mktemp("s3")) as fs:
        yield fs

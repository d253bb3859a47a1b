import subprocess

import pytest

from sandbox.runtime.backends import native
from tests.runtime.harness import box_on, plan_for
from tests.support import CHECKOUT, require, require_backend, write_tree


@pytest.fixture(scope="session")
def sanitized_runner(tmp_path_factory):
    program = tmp_path_factory.mktemp("sanitized") / "runner"
    flags = (
        "-std=gnu11 -D_GNU_SOURCE -O1 -g -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
    )
    built = subprocess.run(["cc", *flags.split(), *CHECKOUT.glob("runner/*.c"), "-o", program], capture_output=True)
    require(built.returncode == 0, f"cannot build with sanitizers: {built.stderr.decode()}")
    return str(program)


@pytest.fixture(params=["native", "sanitized", "nsjail", "docker"])
def backend(request, monkeypatch):
    """Each real back end, and the native one again with the runner under the sanitizers."""
    if request.param != "sanitized":
        return require_backend(request.param)
    program = request.getfixturevalue("sanitized_runner")
    monkeypatch.setattr(native, "runner_path", lambda: program)
    return "native"


@pytest.fixture
def project(tmp_path):
    return write_tree(tmp_path / "project", {"data/a.txt": "a\n", "data/deep/b.txt": "b\n"})


@pytest.fixture
async def box(backend, project):
    async with box_on(backend, plan_for(project, read=["data"])) as box:
        yield box
        assert (await box.live.stop()).error is None

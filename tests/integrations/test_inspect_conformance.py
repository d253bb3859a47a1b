"""Inspect's own checks of a sandbox provider, on a Dockerfile as most of its tasks have."""

import os

import pytest

from tests.support import require, write_tree
from tests.tasks.making import base_image

try:
    from inspect_ai.util import SandboxUserUnsupportedError
    from inspect_ai.util._sandbox import self_check

    from sandbox.integrations.inspect_ai import Environment
except ModuleNotFoundError:
    self_check = None

pytestmark = pytest.mark.anyio
NEED_A_SECOND_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


async def sample(config, metadata=()):
    require(self_check, "inspect-ai is not installed")
    environments = await Environment.sample_init("conformance", config, dict(metadata))
    yield environments["default"]
    await Environment.sample_cleanup("conformance", config, environments, False)
    await Environment.task_cleanup("conformance", config, True)


@pytest.fixture(scope="module")
async def bare():
    async for environment in sample(None):
        yield environment


@pytest.fixture(scope="module")
async def container(tmp_path_factory):
    folder = write_tree(tmp_path_factory.mktemp("task"), {"Dockerfile": f"FROM {base_image()}\nWORKDIR /app\n"})
    async for environment in sample(os.fspath(folder / "Dockerfile")):
        yield environment


@pytest.mark.parametrize("name", self_check.__all__ if self_check else ["missing"])
async def test_conformance(bare, container, name):
    """Root may read and write any file, so the checks of a refusal are for the unprivileged default."""
    await getattr(self_check, name)(container if name in NEED_A_SECOND_USER else bare)


async def test_only_a_sandbox_with_its_own_users_has_root(bare, container):
    assert (await container.exec(["sh", "-c", "id -u; pwd"], user="root")).stdout == "0\n/app\n"
    with pytest.raises(SandboxUserUnsupportedError):
        await bare.exec(["id"], user="root")


async def test_a_compose_file_gives_its_one_service(tmp_path):
    service = {
        "image": base_image(),
        "command": "sh -c 'echo $$SITE > /tmp/site; sleep 600'",
        "environment": ["SITE=${SAMPLE_METADATA_SITE}"],
        "working_dir": "/srv",
        "network_mode": "none",
    }
    write_tree(tmp_path, {"compose.yaml": {"services": {"default": service}}})
    async for environment in sample(os.fspath(tmp_path / "compose.yaml"), {"site": "elk"}):
        done = await environment.exec(["sh", "-c", "until [ -s /tmp/site ]; do :; done; cat /tmp/site; pwd"])
        assert done.stdout == "elk\n/srv\n"

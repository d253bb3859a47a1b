"""Inspect's own checks of a sandbox provider."""

import pytest

from tests.support import require

try:
    from inspect_ai.util import SandboxUserUnsupportedError
    from inspect_ai.util._sandbox import self_check

    from sandbox.integrations.inspect_ai import Environment
except ModuleNotFoundError:
    self_check = None

ONE_USER = "it needs root, to add a second user, and a sandbox has only its one unprivileged user"
NEED_A_SECOND_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def environment():
    require(self_check, "inspect-ai is not installed")
    environments = await Environment.sample_init("conformance", None, {})
    yield environments["default"]
    await Environment.sample_cleanup("conformance", None, environments, False)
    await Environment.task_cleanup("conformance", None, True)


@pytest.mark.anyio
@pytest.mark.parametrize("name", self_check.__all__ if self_check else ["missing"])
async def test_conformance(environment, name, request):
    if name in NEED_A_SECOND_USER:
        request.applymarker(pytest.mark.xfail(reason=ONE_USER, raises=SandboxUserUnsupportedError, strict=True))
    await getattr(self_check, name)(environment)

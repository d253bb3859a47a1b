"""The connection to the local Docker daemon. Everything here blocks."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sandbox.errors import UnavailableError

if TYPE_CHECKING:
    import docker

_TIMEOUT_S = 600  # it answers a request to save an image only once it has laid it all out


@contextlib.contextmanager
def docker_errors(doing: str, hint: str | None = None) -> Iterator[None]:
    """Turn the SDK's errors into ours."""
    from docker.errors import DockerException  # slow to import, and of no use without a daemon

    try:
        yield
    except (DockerException, OSError) as error:
        cause = getattr(error, "explanation", None) or error
        raise UnavailableError(f"Docker could not {doing}: {cause}", hint) from error


def address() -> str:
    """Return where the daemon should be."""
    return os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"


@functools.cache
def connect(address: str) -> "docker.APIClient":
    """Return a client of the daemon on a Unix socket."""
    path = address.removeprefix("unix://")
    if not os.path.exists(path):
        raise UnavailableError(f"there is no Docker daemon at {address}", "start Docker, or set DOCKER_HOST")
    if not os.access(path, os.W_OK):
        raise UnavailableError(f"you may not use {address}", "join the docker group: sudo usermod -aG docker $USER")
    import docker

    with docker_errors(f"be reached at {address}", "start Docker, or set DOCKER_HOST"):
        api = docker.APIClient(address, version="auto", timeout=_TIMEOUT_S)
    api.trust_env = False  # no proxy applies to a socket, and looking for one is slow
    return api


def local_docker() -> "docker.APIClient | None":
    """Return a client, if this user can reach a daemon on this machine."""
    try:
        return connect(address())
    except UnavailableError:
        return None


def inspect(api: "docker.APIClient", name: str) -> dict[str, Any] | None:
    """Return Docker's description of an image, if it has it."""
    from docker.errors import NotFound

    with docker_errors(f"look up the image {name}", "check the image's name"), contextlib.suppress(NotFound):
        found: dict[str, Any] = api.inspect_image(name)
        return found
    return None

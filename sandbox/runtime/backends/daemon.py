"""The connection to the Docker daemon. Everything here blocks."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator

import docker
import docker.errors

from sandbox.errors import UnavailableError

_TIMEOUT_S = 120
_connecting = threading.Lock()


@contextlib.contextmanager
def docker_errors(doing: str, hint: str | None = None) -> Iterator[None]:
    """Turn the SDK's errors into ours."""
    try:
        yield
    except (docker.errors.DockerException, OSError) as error:
        cause = getattr(error, "explanation", None) or error
        raise UnavailableError(f"Docker could not {doing}: {cause}", hint) from error


def client() -> docker.APIClient:
    """Return a client of the daemon in DOCKER_HOST, or refuse one that cannot confine as we need."""
    with _connecting:
        return _connect(os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock")


def refusal(address: str, security_options: list[str]) -> UnavailableError | None:
    """Return why a daemon will not do, if so."""
    if not address.startswith("unix://"):
        return UnavailableError(
            f"the Docker daemon at {address} is remote, so it cannot mount this machine's files",
            "run sandbox on that machine, or unset DOCKER_HOST",
        )
    if {"name=rootless", "name=userns"} & set(security_options):
        return UnavailableError(
            "this Docker daemon is rootless or remaps users, so the agent's files would not be yours",
            "use --backend native, which works wherever rootless Docker does, or a rootful daemon",
        )
    return None


@functools.cache
def _connect(address: str) -> docker.APIClient:
    if reason := refusal(address, []):
        raise reason
    path = address.removeprefix("unix://")
    if not os.path.exists(path):
        raise UnavailableError(f"there is no Docker daemon at {address}", "start Docker, or set DOCKER_HOST")
    if not os.access(path, os.W_OK):
        raise UnavailableError(f"you may not use {address}", "join the docker group: sudo usermod -aG docker $USER")
    with docker_errors(f"be reached at {address}", "start Docker, or set DOCKER_HOST"):
        api = docker.APIClient(address, version="auto", timeout=_TIMEOUT_S)
        if reason := refusal(address, api.info().get("SecurityOptions") or []):
            raise reason
    return api


def remove_container(name: str) -> None:
    """Kill and remove a container, if it still exists, and wait until it has gone."""
    api = client()
    with docker_errors(f"remove {name}"), contextlib.suppress(docker.errors.NotFound):
        try:
            api.remove_container(name, v=True, force=True)
        except docker.errors.APIError as error:
            if error.status_code != 409:  # the daemon is removing it already
                raise
            api.wait(name, condition="removed")

"""What programs in the sandbox need in order to find the proxy by themselves."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from sandbox.plan.model import RUNNER_FOLDER, Content, Plan

OWN_HOSTS = ("127.0.0.1", "localhost", "::1", "0.0.0.0")  # noqa: S104 - names to keep off the proxy; nothing binds
"""How an agent addresses the servers that it starts."""

_NODE_PRELOAD = f"{RUNNER_FOLDER}/node-proxy.cjs"


def guest_files(plan: Plan) -> tuple[Content, ...]:
    """Return the files to add to the plan's root."""
    if not plan.allow_hosts:
        return ()
    return (Content(_NODE_PRELOAD, Path(__file__).with_name("node-proxy.cjs").read_bytes()),)


def proxy_env(port: int, direct_hosts: Iterable[str], env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to add to `env`. Programs disagree on their case, so both are set."""
    url = f"http://127.0.0.1:{port}"
    lower = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(direct_hosts)}
    return {
        **lower,
        **{name.upper(): value for name, value in lower.items()},
        "NODE_USE_ENV_PROXY": "1",
        "NODE_OPTIONS": f"--require {_NODE_PRELOAD} {env.get('NODE_OPTIONS', '')}".strip(),
    }

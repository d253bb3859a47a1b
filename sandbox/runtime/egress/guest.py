"""What programs in the sandbox need in order to find the proxy by themselves, and to trust what the host does."""

import functools
import glob
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from sandbox.paths.host import HostFiles
from sandbox.plan.model import RUNNER_FOLDER, Content, Folder, Plan

OWN_HOSTS = ("127.0.0.1", "localhost", "::1", "0.0.0.0")  # noqa: S104 - names to keep off the proxy; nothing binds
"""How an agent addresses the servers that it starts."""

_NODE_PRELOAD = f"{RUNNER_FOLDER}/node-proxy.cjs"
_AUTHORITIES = f"{RUNNER_FOLDER}/authorities.pem"
_AUTHORITY_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
)
_ADDED_AUTHORITIES = ("/usr/local/share/ca-certificates", "/etc/pki/ca-trust/source/anchors", "/etc/pki/trust/anchors")
_SYSTEM_STORES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----")
_RESOLVER = Content("/etc/resolv.conf", b"nameserver 127.0.0.1\n")


def guest_files(plan: Plan) -> tuple[Content, ...]:
    """Return the files to add to the plan's root."""
    if not plan.allow_hosts:
        return ()
    files = [Content(_NODE_PRELOAD, Path(__file__).with_name("node-proxy.cjs").read_bytes())]
    if authorities := _authorities():
        files.append(Content(_AUTHORITIES, authorities))
    if plan.image and not any(
        node.guest_path in ("/etc", _RESOLVER.guest_path) and not isinstance(node, Folder) for node in plan.nodes
    ):
        files.append(_RESOLVER)
    return tuple(files)


@functools.cache
def _authorities() -> bytes:
    """Return every certificate that the host trusts, if it has any of its own. Node and Python bring other lists."""
    named = [path for name in _AUTHORITY_VARIABLES if (path := os.environ.get(name))]
    if not (named or any(glob.glob(f"{folder}/*") for folder in _ADDED_AUTHORITIES)):
        return b""
    texts = (HostFiles().read(os.path.realpath(path), -1) or b"" for path in {*named, *_SYSTEM_STORES})
    return b"".join(sorted({found + b"\n" for text in texts for found in _CERTIFICATE.findall(text)}))


def proxy_env(port: int, direct_hosts: Iterable[str], env: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to add to `env`. Programs disagree on their case, so both are set."""
    url = f"http://127.0.0.1:{port}"
    lower = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(direct_hosts)}
    # Programs rank these variables differently, so one of ours could outrank the one that the policy sets.
    adds_trust = _authorities() and env.keys().isdisjoint({*_AUTHORITY_VARIABLES, "PIP_CERT"})
    return {
        **lower,
        **{name.upper(): value for name, value in lower.items()},
        **dict.fromkeys(_AUTHORITY_VARIABLES if adds_trust else (), _AUTHORITIES),
        "NODE_USE_ENV_PROXY": "1",
        "NODE_OPTIONS": f"--require {_NODE_PRELOAD} {env.get('NODE_OPTIONS', '')}".strip(),
    }

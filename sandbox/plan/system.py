"""The system that every root starts from: the host's /usr, and the little of /etc that programs need."""

import functools
import os
import stat
from fnmatch import fnmatchcase
from typing import NamedTuple

from sandbox.launcher import guest_ids
from sandbox.paths.host import HostFiles
from sandbox.paths.links import follow
from sandbox.paths.names import is_within, join, nearest
from sandbox.plan.destinations import RESERVED
from sandbox.plan.model import AGENT, HOME, HOSTNAME, Content, Identity, Link

PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
RULE = "the system"

_TOP = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# Nothing here holds an account, a key, a package mirror's address or the host's identity.
_ETC = (
    *("ld.so.cache", "ld.so.conf", "ld.so.conf.d", "alternatives"),
    *("ssl/certs", "ssl/cert.pem", "ssl/ca-bundle.pem", "ssl/openssl.cnf", "ca-certificates/extracted"),
    *("pki/ca-trust/extracted", "pki/tls/cert.pem", "pki/tls/certs/ca-bundle.crt", "pki/tls/openssl.cnf"),
    *("crypto-policies/back-ends", "localtime", "timezone", "locale.alias", "os-release", "debian_version"),
    *("protocols", "services", "mime.types", "magic", "fonts", "terminfo", "inputrc", "papersize"),
    *("host.conf", "gai.conf", "gnutls/config", "matplotlibrc", "R", "maven/m2.conf", "maven/logging"),
)
_ETC_VERSIONED = ("python3.*", "java", "java-*", "ImageMagick-*", "ld-musl-*.path")
_LINK_FARMS = ("/etc/alternatives", "/etc/ssl/certs")


class System(NamedTuple):
    """The host paths that make up the system, each shown at its own path."""

    paths: tuple[str, ...]
    """Real folders and files, and the links that lead to them."""
    private_keys: tuple[str, ...]
    """Files among the certificates that must be left out."""


@functools.cache
def host_system(top: str = "") -> System:
    """Find the system's parts, once per process. Tests give another `top`."""
    etc = f"{top}/etc"
    versioned = [name for name in _names(etc) if any(fnmatchcase(name, pattern) for pattern in _ETC_VERSIONED)]
    paths: dict[str, None] = {}
    for path in (*(top + path for path in _TOP), *(join(etc, name) for name in (*_ETC, *versioned))):
        if os.path.exists(path):
            _add_with_hops(path, paths)
    for farm in _LINK_FARMS:
        for link in _links_leading_out(os.path.realpath(top + farm), f"{top}/usr/"):
            if _is_public_file(link):
                _add_with_hops(link, paths)
    return System(tuple(paths), _private_keys(os.path.realpath(f"{etc}/ssl/certs")))


def _names(folder: str) -> list[str]:
    return sorted(os.listdir(folder)) if os.access(folder, os.R_OK | os.X_OK) else []


def _add_with_hops(path: str, paths: dict[str, None]) -> None:
    links, real = follow(path)
    for hop in (*links, real):
        if nearest(hop, paths) is None and nearest(hop, RESERVED) is None:
            paths[hop] = None


def _links_leading_out(folder: str, usr: str) -> list[str]:
    links = []
    for name in _names(folder):
        try:
            target = os.readlink(path := f"{folder}/{name}")
        except OSError:
            continue
        if "/" in target and not target.startswith(usr):
            links.append(path)
    return links


def _is_public_file(path: str) -> bool:
    return os.path.isfile(path) and bool(os.stat(path).st_mode & stat.S_IROTH)


def _private_keys(folder: str) -> tuple[str, ...]:
    paths = (join(folder, name) for name in _names(folder))
    return tuple(path for path in paths if b"PRIVATE KEY-----" in (HostFiles().read(path, -1) or b""))


def contains(host_path: str) -> bool:
    """Tell whether a real host path lies in the system."""
    return nearest(host_path, host_system().paths) is not None


def through_top_links(guest_path: str) -> str:
    """Rewrite a guest path such as /bin/x as /usr/bin/x, where the host's /bin is a link."""
    top = next((top for top in _TOP if is_within(guest_path, top)), None)
    return os.path.realpath(top) + guest_path[len(top) :] if top else guest_path


def generated_nodes(identity: Identity, *, has_image: bool) -> list[Content | Link]:
    """Return the files that describe the sandbox in place of the host."""
    user, (uid, gid) = AGENT, guest_ids()
    shell = "/bin/bash" if not has_image and os.path.exists("/bin/bash") else "/bin/sh"
    roots_shell = "/bin/false" if identity.user == AGENT else shell
    files = {
        "passwd": f"root:x:0:0:root:/root:{roots_shell}\n{user}:x:{uid}:{gid}:{user}:{HOME}:{shell}\n"
        "nobody:x:65534:65534:nobody:/nonexistent:/bin/false\n",
        "group": f"root:x:0:\n{user}:x:{gid}:\nnogroup:x:65534:\n",
        "hosts": f"127.0.0.1 localhost\n127.0.1.1 {HOSTNAME}\n::1 localhost ip6-localhost ip6-loopback\n",
    }
    links = []
    if not has_image:
        files |= {
            "hostname": f"{HOSTNAME}\n",
            # Under a root launcher the agent does not own what it is shown, and git would refuse to read it.
            "gitconfig": "[safe]\n\tdirectory = *\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\nprotocols: files\nservices: files\n",
            # No name server is there, so a lookup fails at once, but its query is on record.
            "resolv.conf": "nameserver 127.0.0.1\noptions timeout:1 attempts:1\n",
        }
        links = [Link("/etc/mtab", "../proc/self/mounts"), Link("/var/tmp", "../tmp")]  # noqa: S108 - the guest's own
    return [*(Content(f"/etc/{name}", text.encode()) for name, text in files.items()), *links]

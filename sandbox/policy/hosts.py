"""The entries of a policy's `network`."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass

ANY = "*"
_WEB_PORTS = (80, 443)
_RULE = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[^:\[\]]+))(?::(?P<port>[0-9]{1,5}))?")
HOST_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_NUMERIC_END = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)$")


@dataclass(frozen=True, slots=True)
class HostRule:
    """A host name, `*.` and a domain, an address, or `*`. With no port it allows 80 and 443, and `*` allows all."""

    host: str
    port: int | None = None

    def matches(self, host: str, port: int) -> bool:
        """Tell whether the rule allows this destination. `*.a.org` covers any depth below `a.org`, but not `a.org`."""
        is_its_port = port == self.port if self.port else port in _WEB_PORTS or self.host == ANY
        return is_its_port and self.names(host)

    def names(self, host: str) -> bool:
        """Tell whether the rule is about a host, on whatever port."""
        if (name := normal_host(host)) is None:
            return False
        return name.endswith(self.host[1:]) if self.host.startswith(ANY) else name == self.host


class HostList:
    """The hosts that `allow` gives, less those that `deny` takes."""

    def __init__(self, allow: Iterable[str], deny: Iterable[str] = ()) -> None:
        self.rules, self._denied = tuple(map(parse_host_rule, allow)), tuple(map(parse_host_rule, deny))

    def allows(self, host: str, port: int | None) -> bool:
        """Tell whether a host may be asked for on a port or, with None, on any."""
        rules = [rule for rule in self.rules if rule.matches(host, port or rule.port or _WEB_PORTS[0])]
        if self._denied and _is_address(host):  # it could be a denied name's
            rules = [rule for rule in rules if rule.host != ANY]
        return bool(rules) and not self.denies(host, port)

    def denies(self, host: str, port: int | None) -> bool:
        """Tell whether `deny` names a host. An entry with no port covers them all."""
        return any(rule.names(host) and rule.port in (None, port) for rule in self._denied)


def _is_address(host: str) -> bool:
    return ":" in host or bool(_NUMERIC_END.search(host))


def normal_host(host: str) -> str | None:
    """Return the one spelling of a name or an address, or None if it is neither."""
    if "%" in host:  # an IPv6 zone may be any text, so `::1%.example.org` would pass for a subdomain
        return None
    try:
        return str(ipaddress.ip_address(host[1:-1] if host.startswith("[") and host.endswith("]") else host))
    except ValueError:
        pass
    try:
        name = host.removesuffix(".").encode("idna").decode().lower()
    except UnicodeError:
        return None
    # Resolvers read `127.1` and `0x7f000001` as addresses, so such a text is no name.
    return name if HOST_NAME.fullmatch(name) and not _NUMERIC_END.search(name) else None


def parse_host_rule(text: str) -> HostRule:
    """Parse `host`, `*.host`, `host:port` or `[ipv6]:port`, or raise ValueError."""
    if "/" in text:
        raise ValueError(f"{text!r} is not a host: leave out the scheme and the path, as in data.example.org")
    match = _RULE.fullmatch(text)
    spelled = (match["ipv6"] or match["host"]) if match else text
    wildcard = "*." if spelled.startswith("*.") else ""
    host = ANY if spelled == ANY else normal_host(spelled.removeprefix(wildcard))
    if host is None or (wildcard and _is_address(host)):
        raise ValueError(f"{text!r} is not a host, such as data.example.org, *.example.org or example.org:8443")
    port = int(match["port"]) if match and match["port"] else None
    if port is not None and not 0 < port < 1 << 16:
        raise ValueError(f"{text!r} has a port outside 1 to 65535")
    return HostRule(wildcard + host, port)


def parse_published(text: str) -> tuple[int | None, int]:
    """Parse `PORT` or `HOST_PORT:PORT` into the host's port, if it is given, and the sandbox's. Raises ValueError."""
    ports = [int(part) if part.isascii() and part.isdecimal() else 0 for part in text.split(":")]
    if len(ports) > 2 or not all(0 < port < 1 << 16 for port in ports):
        raise ValueError(f"{text!r} is not a port, such as 3000, or the host's and the sandbox's, such as 8080:80")
    return ports[0] if ports[1:] else None, ports[-1]

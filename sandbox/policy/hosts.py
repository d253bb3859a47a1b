"""Entries of the network allow-list."""

import ipaddress
import re
from dataclasses import dataclass

_WEB_PORTS = (80, 443)
_RULE = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[^:\[\]]+))(?::(?P<port>[0-9]{1,5}))?")
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}")
_NUMERIC_END = re.compile(r"(?:^|\.)(?:[0-9]+|0x[0-9a-f]*)$")


@dataclass(frozen=True, slots=True)
class HostRule:
    """A host name, `*.` and a domain, or an address. With no port it allows 80 and 443."""

    host: str
    port: int | None = None

    def matches(self, host: str, port: int) -> bool:
        """Tell whether the rule allows this destination. `*.a.org` covers any depth below `a.org`, but not `a.org`."""
        if port not in (_WEB_PORTS if self.port is None else (self.port,)):
            return False
        name = normal_host(host)
        if name is None:
            return False
        return name.endswith(self.host[1:]) if self.host.startswith("*.") else name == self.host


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
    return name if _NAME.fullmatch(name) and not _NUMERIC_END.search(name) else None


def parse_host_rule(text: str) -> HostRule:
    """Parse `host`, `*.host`, `host:port` or `[ipv6]:port`, or raise ValueError."""
    if "/" in text:
        raise ValueError(f"{text!r} is not a host: leave out the scheme and the path, as in data.example.org")
    match = _RULE.fullmatch(text)
    spelled = (match["ipv6"] or match["host"]) if match else text
    wildcard = "*." if spelled.startswith("*.") else ""
    host = normal_host(spelled.removeprefix(wildcard))
    if host is None or (wildcard and (":" in host or _NUMERIC_END.search(host))):
        raise ValueError(f"{text!r} is not a host, such as data.example.org, *.example.org or example.org:8443")
    port = int(match["port"]) if match and match["port"] else None
    if port is not None and not 0 < port < 1 << 16:
        raise ValueError(f"{text!r} has a port outside 1 to 65535")
    return HostRule(wildcard + host, port)

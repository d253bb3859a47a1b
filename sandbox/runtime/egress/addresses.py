"""Which destinations an allow-list permits. Nothing here touches the network."""

import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from sandbox.policy.hosts import HOST_NAME, HostList

Address = IPv4Address | IPv6Address

_AUTHORITY = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]{1,254}))(?::(?P<port>[0-9]{1,5})?)?")
_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Python's own table has changed between patch releases, and Azure serves its hosts from a public address.
_NEVER_PUBLIC = tuple(map(ip_network, ("192.0.0.0/24", "168.63.129.16/32", "2001::/23", "2002::/16")))


@dataclass(frozen=True, slots=True)
class Destination:
    """A host, in its one canonical spelling, and a port."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_destination(authority: str, default_port: int | None = None) -> Destination:
    """Parse `host[:port]`, or raise ValueError."""
    match = _AUTHORITY.fullmatch(authority.lower()) if authority.isascii() else None
    port = match and (int(match["port"]) if match["port"] else default_port)
    if not match or not port or port > 65535:
        raise ValueError(f"{authority[:100]!a} is not a host and a port")
    if match["ipv6"]:
        return Destination(str(_unmapped(IPv6Address(match["ipv6"]))), port)
    name = match["name"].removesuffix(".")
    if not HOST_NAME.fullmatch(name):
        raise ValueError(f"{name[:100]!a} is not a host name")
    return Destination(str(as_address(name) or name), port)


def as_address(host: str) -> Address | None:
    """Return the address that `host` spells, as the C library reads it (`127.1`, `0x7f000001`), or None for a name."""
    try:
        return _unmapped(ip_address(host)) if ":" in host else IPv4Address(socket.inet_aton(host))
    except (OSError, ValueError):
        return None


def _unmapped(address: Address) -> Address:
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


def is_public(address: Address) -> bool:
    """Say whether an address is on the open internet."""
    address = _unmapped(address)
    if address in _NAT64:
        return is_public(IPv4Address(address.packed[-4:]))
    if address.version == 6 and address not in _GLOBAL_UNICAST:
        return False
    return address.is_global and not address.is_multicast and not any(address in net for net in _NEVER_PUBLIC)


class AllowList:
    """The policy's `network.allow` and `network.deny`."""

    def __init__(self, allow: Iterable[str], deny: Iterable[str] = ()) -> None:
        self._hosts = HostList(allow, deny)
        self.rules = self._hosts.rules

    def allows(self, destination: Destination) -> bool:
        """Say whether the agent may ask for this destination."""
        return self._hosts.allows(destination.host, destination.port)

    def has_name(self, host: str) -> bool:
        """Say whether a host is allowed on any port."""
        return self._hosts.allows(host, None)

    def allows_address(self, destination: Destination, address: Address) -> bool:
        """Say whether an allowed destination may be reached at an address that it resolved to.

        Whoever controls a name can point it anywhere, so an address that is not public needs a rule of its own.
        """
        address = _unmapped(address)
        if self._hosts.denies(str(address), destination.port):
            return False
        names = {str(address), *(["localhost"] if destination.host == "localhost" and address.is_loopback else [])}
        own = (rule for rule in self.rules if str(as_address(rule.host) or rule.host) in names)
        return is_public(address) or any(rule.matches(rule.host, destination.port) for rule in own)

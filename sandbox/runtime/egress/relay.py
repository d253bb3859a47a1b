"""Serves programs that ignore the proxy variables.

Our name server gives each allowed name a loopback address of its own, and looks nothing up. The runner holds a TCP
connection to such an address, or to an outside one, and leads it here. It then goes the way of a CONNECT.
"""

import errno
from collections.abc import Awaitable, Callable
from contextlib import suppress
from ipaddress import IPv4Address, ip_network

import anyio
from anyio.abc import ByteStream, SocketAttribute, UDPSocket

from sandbox.evidence.events import Event
from sandbox.policy.hosts import normal_host
from sandbox.runtime.egress.addresses import AllowList, Destination, as_address, parse_destination
from sandbox.runtime.egress.proxy import Proxy
from sandbox.runtime.egress.serving import Log, Note

NAME_SERVER = ("127.0.0.1", 53)

Release = Callable[[int, int], Awaitable[int]]
"""Lets a held thread go on, connected to this port of ours or, for 0, as it asked. Returns its socket's own port."""

_STAND_INS = ip_network("127.64.0.0/16")


class Relay:
    """One sandbox's name server, and the relay for its held connections."""

    port = 0
    """The port on which `carry` is served."""

    def __init__(self, allowed: AllowList, proxy: Proxy, release: Release, note: Note, log: Log) -> None:
        self._allowed, self._proxy, self._release, self._note, self._log = allowed, proxy, release, note, log
        self._addresses: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._by_source_port: dict[int, Destination] = {}
        self._releasing = anyio.Lock()

    async def answer_queries(self, server: UDPSocket) -> None:
        """Be the name server, until cancelled."""
        async with server:
            while True:
                with suppress(OSError, anyio.BrokenResourceError):  # whoever asked has gone
                    query, asker = await server.receive()
                    if reply := await self._reply(query):
                        await server.sendto(reply, *asker)

    async def decide(self, thread: int, host: str, port: int) -> None:
        """Lead a held connection to `carry` if its destination is allowed, and let it fail by itself if not."""
        destination = None
        with suppress(ValueError):  # port 0, for one
            destination = await self._checked(parse_destination(f"[{host}]" if ":" in host else host, port))
        async with self._releasing:
            if (source_port := await self._release(thread, self.port if destination else 0)) and destination:
                self._by_source_port[source_port] = destination

    async def carry(self, client: ByteStream) -> None:
        """Join a connection that was led here with its destination."""
        async with self._releasing:
            destination = self._by_source_port.pop(client.extra(SocketAttribute.remote_port), None)  # noqa: S610
        if destination:
            await self._proxy.forward_port(destination, client)

    async def _checked(self, asked: Destination) -> Destination | None:
        destination = Destination(self._names.get(asked.host, asked.host), asked.port)
        is_allowed, address = self._allowed.allows(destination), as_address(destination.host)
        if is_allowed and (address is None or self._allowed.allows_address(destination, address)):
            return destination
        # The recorder's own event tells of an address that is off the list, and the rest of loopback is the agent's.
        if address is None or (is_allowed and not (address.is_loopback or address.is_unspecified)):
            await self._log.record(destination, errno.EACCES, f"{destination} is not in the policy's network.allow")
        return None

    async def _reply(self, query: bytes) -> bytes | None:
        import dns.message  # slow to import, and most programs use the proxy
        import dns.rrset

        try:
            (question,) = (reply := dns.message.make_response(dns.message.from_wire(query), True)).question
        except (dns.exception.DNSException, ValueError):
            return None
        address = self._address_of(name := question.name.to_text(omit_final_dot=True))
        await self._note(Event(kind="resolve", call="dns", host=name, error=0 if address else errno.ENXIO))
        if address is None:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif question.rdtype == dns.rdatatype.A:
            reply.answer.append(dns.rrset.from_text(question.name, 3600, "IN", "A", address))
        return reply.to_wire()

    def _address_of(self, spelled: str) -> str | None:
        name = normal_host(spelled)
        if name and name not in self._addresses and self._allowed.has_name(name) and not name.endswith(".arpa"):
            if (address := IPv4Address(int(_STAND_INS[1]) + len(self._names))) not in _STAND_INS:
                return None
            self._addresses[name], self._names[str(address)] = str(address), name
        return self._addresses.get(name or "")

"""The forward proxy: plain HTTP and CONNECT, to allowed hosts only."""

import re
from contextlib import AsyncExitStack, suppress

import anyio
import h11
from anyio.abc import ByteStream

from sandbox.runtime.egress.addresses import AllowList, Destination, parse_destination
from sandbox.runtime.egress.dialing import DEFAULT_PORTS, Dialer, after_head
from sandbox.runtime.egress.serving import Log
from sandbox.runtime.egress.wire import (
    Peer,
    RequestError,
    end_to_end,
    forbidden,
    header,
    malformed,
    relay_reply,
    send_request,
    splice,
)

_URL = re.compile(r"(?P<scheme>https?)://(?:[^/?#]*@)?(?P<authority>[^/?#]*)(?P<path>[^#]*)", re.IGNORECASE)


class Proxy:
    """Carries the agent's requests to the hosts that the policy allows."""

    def __init__(self, allowed: AllowList, dialer: Dialer, log: Log) -> None:
        self._allowed = allowed
        self._dialer = dialer
        self._log = log

    async def handle(self, client: Peer, request: h11.Request) -> None:
        """Carry out one request, or raise RequestError."""
        target = request.target.decode("latin-1")
        if request.method == b"CONNECT":
            await self._tunnel(client, await self._destination(target, None))
        elif url := _URL.match(target):
            await self._forward(client, request, url)
        else:
            raise await self._recorded(malformed("this is a proxy: send CONNECT, or a whole http:// URL"))

    async def forward_port(self, destination: Destination, client: ByteStream) -> None:
        """Join a connection to the sandbox's loopback with the same port on the host's."""
        async with AsyncExitStack() as stack:
            with suppress(RequestError):  # the protocol is unknown, so all that we can say is to hang up
                await splice(client, await self._open_tunnel(destination, stack))

    async def _tunnel(self, client: Peer, destination: Destination) -> None:
        async with AsyncExitStack() as stack:
            server = await self._open_tunnel(destination, stack)
            async for _ in client.body():
                pass
            await client.send(h11.Response(status_code=200, reason=b"Connection established", headers=[]))
            await splice(after_head(client), server)

    async def _open_tunnel(self, destination: Destination, stack: AsyncExitStack) -> ByteStream:
        async with self._log.attempt(destination):
            self._check(destination)
            server = await self._dialer.open_tunnel(destination)
            stack.push_async_callback(anyio.aclose_forcefully, server)
        return server

    async def _forward(self, client: Peer, request: h11.Request, url: re.Match[str]) -> None:
        scheme = url["scheme"].lower()
        destination = await self._destination(url["authority"], DEFAULT_PORTS[scheme])
        path = (url["path"] if url["path"].startswith("/") else f"/{url['path']}").encode("latin-1")
        async with AsyncExitStack() as stack:
            async with self._log.attempt(destination, request.method.decode()):
                self._check(destination)
                route = await self._dialer.open_route(scheme, destination)
                stack.push_async_callback(anyio.aclose_forcefully, route.server.stream)
            # The agent's own Host header could pick another site on the same server.
            host = str(destination).removesuffix(f":{DEFAULT_PORTS[scheme]}").encode()
            headers = [(b"Host", host), *end_to_end(request), *route.headers, (b"Connection", b"close")]
            if header(request, b"transfer-encoding"):
                headers.append((b"Transfer-Encoding", b"chunked"))
            head = h11.Request(method=request.method, target=route.target_prefix + path, headers=headers)
            await send_request(route.server, head, client.body())
            await relay_reply(route.server, client)

    def _check(self, destination: Destination) -> None:
        # This comes before any look-up, since a DNS query can itself carry data out.
        if not self._allowed.allows(destination):
            raise forbidden(f"{destination} is not in the policy's network.allow, or is in network.deny")

    async def _destination(self, authority: str, default_port: int | None) -> Destination:
        try:
            return parse_destination(authority, default_port)
        except ValueError as error:
            raise await self._recorded(malformed(str(error))) from None

    async def _recorded(self, error: RequestError) -> RequestError:
        await self._log.record(None, error.code, error.reason)
        return error

"""Connections from the host to the outside, direct or through the user's own proxy."""

import base64
import errno
import os
import socket
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_network
from urllib.parse import unquote_to_bytes, urlsplit

import anyio
import h11
from anyio.abc import ByteStream
from anyio.streams.buffered import BufferedByteStream
from anyio.streams.tls import TLSStream

from sandbox.errors import UsageError
from sandbox.runtime.egress.addresses import Address, Destination, as_address, parse_destination
from sandbox.runtime.egress.wire import DISCONNECTED, Headers, Peer, forbidden, receive_response, unreachable

DEFAULT_PORTS = {"http": 80, "https": 443}

_CONNECT_TIMEOUT_S = 30
_NEXT_ADDRESS_AFTER_S = 0.25

AddressCheck = Callable[[Destination, Address], bool]


@dataclass(frozen=True, slots=True)
class UpstreamProxy:
    """The proxy that the launcher's environment names."""

    destination: Destination
    tls: bool
    credentials: Headers = field(repr=False)


@dataclass(frozen=True, slots=True)
class Route:
    """An open connection on which one HTTP request for some destination can be sent."""

    server: Peer
    target_prefix: bytes = b""
    """A proxy wants the whole URL."""
    headers: Headers = field(default_factory=list, repr=False)


def read_upstream_proxy(scheme: str, environ: Mapping[str, str]) -> UpstreamProxy | None:
    """Return the user's proxy for `http` or `https`, or raise UsageError."""
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    name = next((name for name in names if environ.get(name)), None)
    if name is None:
        return None
    try:
        url = urlsplit(environ[name] if "://" in environ[name] else f"http://{environ[name]}")
        userinfo, _, authority = url.netloc.rpartition("@")
        destination = parse_destination(authority, DEFAULT_PORTS[url.scheme])
    except (KeyError, ValueError):
        # The value is left out, since it may hold a password.
        raise UsageError(
            f"{name} is not the URL of an HTTP proxy", f"set {names[0]} to http://HOST:PORT; SOCKS is not supported"
        ) from None
    login = b"Basic " + base64.b64encode(unquote_to_bytes(userinfo if ":" in userinfo else f"{userinfo}:"))
    return UpstreamProxy(destination, url.scheme == "https", [(b"Proxy-Authorization", login)] if userinfo else [])


def bypasses_proxy(no_proxy: str, destination: Destination) -> bool:
    """Say whether a NO_PROXY list covers a destination: by `*`, a domain, an address or a block, with any port."""
    address = as_address(destination.host)
    for entry in no_proxy.replace(",", " ").split():
        with suppress(ValueError):
            if entry == "*" or (address and address in ip_network(entry, strict=False)):
                return True
        with suppress(ValueError):
            named = parse_destination(entry.lstrip("*."), destination.port)
            if named.port == destination.port and f".{destination.host}".endswith(f".{named.host}"):
                return True
    return False


class Dialer:
    """Opens connections. Each method raises RequestError if it cannot."""

    def __init__(self, environ: Mapping[str, str], permits: AddressCheck = lambda *_: True) -> None:
        self._proxies = {scheme: read_upstream_proxy(scheme, environ) for scheme in DEFAULT_PORTS}
        self._no_proxy = environ.get("no_proxy") or environ.get("NO_PROXY", "")
        self._permits = permits
        self._tls_context: ssl.SSLContext | None = None

    async def open_tunnel(self, destination: Destination) -> ByteStream:
        """Return a raw stream to the destination."""
        proxy = self._proxy_for("https", destination)
        stream = await self._reach(destination, proxy)
        if proxy is None:
            return stream
        try:
            return await _tunnel_through(Peer(stream, h11.CLIENT), proxy, destination)
        except BaseException:
            await anyio.aclose_forcefully(stream)
            raise

    async def open_route(self, scheme: str, destination: Destination) -> Route:
        """Return a connection for one `http` or `https` request."""
        if scheme == "https":
            return Route(Peer(await self._start_tls(await self.open_tunnel(destination), destination), h11.CLIENT))
        proxy = self._proxy_for(scheme, destination)
        server = Peer(await self._reach(destination, proxy), h11.CLIENT)
        return Route(server, f"http://{destination}".encode(), proxy.credentials) if proxy else Route(server)

    def _proxy_for(self, scheme: str, destination: Destination) -> UpstreamProxy | None:
        return None if bypasses_proxy(self._no_proxy, destination) else self._proxies[scheme]

    async def _reach(self, destination: Destination, proxy: UpstreamProxy | None) -> ByteStream:
        """Connect to the first hop, once the destination's addresses have passed the check."""
        found = await _resolve(destination)
        permitted = [address for address in found if self._permits(destination, address)]
        # Behind a proxy a name may resolve only there, and we cannot choose among its addresses.
        if permitted != found and (proxy or not permitted):
            refused = next(address for address in found if address not in permitted)
            raise forbidden(
                f"{destination.host} is at {refused}, which is not a public address: to reach it, allow {refused} too"
            )
        if proxy is None:
            return await _connect(destination, permitted)
        stream = await _connect(proxy.destination, await _resolve(proxy.destination))
        return await self._start_tls(stream, proxy.destination) if proxy.tls else stream

    async def _start_tls(self, stream: ByteStream, destination: Destination) -> ByteStream:
        try:
            self._tls_context = self._tls_context or await anyio.to_thread.run_sync(ssl.create_default_context)
            with anyio.fail_after(_CONNECT_TIMEOUT_S):
                return await TLSStream.wrap(
                    stream, hostname=destination.host, ssl_context=self._tls_context, standard_compatible=False
                )
        except BaseException as error:
            await anyio.aclose_forcefully(stream)
            if isinstance(error, DISCONNECTED):
                raise unreachable(f"no TLS connection to {destination}: {error or 'it hung up'}") from error
            raise


async def _resolve(destination: Destination) -> list[Address]:
    if address := as_address(destination.host):
        return [address]
    try:
        found = await anyio.getaddrinfo(destination.host, destination.port, type=socket.SOCK_STREAM)
    except OSError:
        return []
    return list(dict.fromkeys(address for *_, (host, _) in found if (address := as_address(host))))


async def _connect(destination: Destination, addresses: list[Address]) -> ByteStream:
    """Connect to whichever address answers first, with a head start for each, as RFC 8305 has it."""
    if not addresses:
        raise unreachable(f"{destination.host} does not resolve", errno.ENXIO)
    streams: list[ByteStream] = []
    code = errno.ETIMEDOUT

    async def attempt(address: Address, failed: anyio.Event) -> None:
        nonlocal code
        try:
            streams.append(await anyio.connect_tcp(address, destination.port))
            group.cancel_scope.cancel()
        except OSError as error:
            code = error.errno or getattr(error.__cause__, "errno", None) or errno.EHOSTUNREACH
            failed.set()

    try:
        with anyio.move_on_after(_CONNECT_TIMEOUT_S):
            async with anyio.create_task_group() as group:
                for address in addresses:
                    group.start_soon(attempt, address, failed := anyio.Event())
                    with anyio.move_on_after(_NEXT_ADDRESS_AFTER_S):
                        await failed.wait()
        if not streams:
            raise unreachable(f"cannot connect to {destination}: {os.strerror(code)}", code)
        return streams.pop()
    finally:
        for spare in streams:
            await anyio.aclose_forcefully(spare)


async def _tunnel_through(server: Peer, proxy: UpstreamProxy, destination: Destination) -> ByteStream:
    target = str(destination).encode()
    request = h11.Request(method="CONNECT", target=target, headers=[(b"Host", target), *proxy.credentials])
    try:
        with anyio.fail_after(_CONNECT_TIMEOUT_S):
            await server.send(request, h11.EndOfMessage())
            status = (await receive_response(server)).status_code
    except DISCONNECTED as error:
        raise unreachable(f"the upstream proxy did not answer for {destination}") from error
    if not 200 <= status < 300:
        raise unreachable(f"the upstream proxy answered {status} for {destination}", errno.ECONNREFUSED)
    return after_head(server)


def after_head(peer: Peer) -> ByteStream:
    """Return a connection that CONNECT has made a tunnel, with any bytes that came in behind the head."""
    stream = BufferedByteStream(peer.stream)
    stream.feed_data(peer.http.trailing_data[0])
    return stream

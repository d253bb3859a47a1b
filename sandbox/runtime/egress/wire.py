"""HTTP/1.1 over a byte stream, and relaying one exchange between two of them."""

import errno
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import suppress
from http import HTTPStatus
from typing import Protocol

import anyio
import h11
from anyio.abc import ByteStream

Headers = list[tuple[bytes, bytes]]

MAX_HEAD_BYTES = 64 << 10
DISCONNECTED = (anyio.BrokenResourceError, anyio.ClosedResourceError, anyio.EndOfStream, OSError)

_HOP_BY_HOP = frozenset(
    b"connection expect host keep-alive proxy-authenticate proxy-authorization proxy-connection"
    b" te trailer transfer-encoding upgrade".split()
)


class RequestError(Exception):
    """A request that we do not carry out: what to tell the agent, and the errno to record."""

    def __init__(self, status: HTTPStatus, code: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status
        self.code = code
        self.reason = reason.encode("ascii", "backslashreplace").decode()


def forbidden(reason: str) -> RequestError:
    """Return the error for what the policy does not allow."""
    return RequestError(HTTPStatus.FORBIDDEN, errno.EACCES, reason)


def malformed(reason: str) -> RequestError:
    """Return the error for a request that makes no sense."""
    return RequestError(HTTPStatus.BAD_REQUEST, errno.EINVAL, reason)


def unreachable(reason: str, code: int = errno.EPROTO) -> RequestError:
    """Return the error for a server that cannot be reached or understood."""
    return RequestError(HTTPStatus.BAD_GATEWAY, code, reason)


class Peer:
    """The other end of one HTTP connection."""

    def __init__(self, stream: ByteStream, our_role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.stream = stream
        self.http = h11.Connection(our_role, max_incomplete_event_size=MAX_HEAD_BYTES)

    async def receive(self) -> h11.Event | type[h11.NEED_DATA] | type[h11.PAUSED]:
        """Return the next event, or raise h11.RemoteProtocolError."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            await self.read_ahead()
        return event

    async def read_ahead(self) -> bool:
        """Buffer what comes next, and return False if that is the end."""
        try:
            data = await self.stream.receive()
        except anyio.EndOfStream:
            data = b""
        self.http.receive_data(data)
        return bool(data)

    async def body(self) -> AsyncIterator[bytes]:
        """Yield the body of the message whose head was just received."""
        if self.http.they_are_waiting_for_100_continue:
            await self.send(h11.InformationalResponse(status_code=100, headers=[], reason=b"Continue"))
        while isinstance(event := await self.receive(), h11.Data):
            yield bytes(event.data)

    async def send(self, *events: h11.Event) -> None:
        """Send events in one write."""
        if data := b"".join(self.http.send(event) or b"" for event in events):
            await self.stream.send(data)


class ReplyFilter(Protocol):
    """Sees, and may change, a reply on its way to the agent."""

    def head(self, response: h11.Response) -> h11.Response:
        """Return the head to send."""

    def feed(self, chunk: bytes) -> bytes:
        """Return the part of the body that can be sent now."""

    def flush(self) -> bytes:
        """Return the rest of the body."""


def header(message: h11.Request | h11.Response, name: bytes) -> bytes:
    """Return a header's values, joined, in lower case."""
    return b",".join(value for key, value in message.headers if key == name).lower()


def end_to_end(message: h11.Request | h11.Response, without: Iterable[bytes] = ()) -> Headers:
    """Return the headers that are meant for the far end."""
    per_connection = {name.strip() for name in header(message, b"connection").split(b",")} - {b"content-length"}
    dropped = {*_HOP_BY_HOP, *per_connection, *without}
    if header(message, b"transfer-encoding"):
        dropped.add(b"content-length")  # two framings would let a second request hide in the body
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]


async def send_request(server: Peer, request: h11.Request, body: AsyncIterator[bytes] | bytes) -> None:
    """Send a request. A server may answer and hang up early, so a failure is left for the reply to show."""
    with suppress(*DISCONNECTED):
        await server.send(request)
        if isinstance(body, bytes):
            await server.send(h11.Data(body))
        else:
            async for chunk in body:
                await server.send(h11.Data(chunk))
        await server.send(h11.EndOfMessage())


async def receive_response(server: Peer) -> h11.Response:
    """Return the head of the server's final reply."""
    with suppress(h11.RemoteProtocolError, *DISCONNECTED):
        while isinstance(event := await server.receive(), h11.InformationalResponse):
            pass
        if isinstance(event, h11.Response):
            return event
    raise unreachable("the server sent no valid HTTP reply")


async def while_client_waits(client: Peer, work: Callable[[], Awaitable[None]]) -> None:
    """Do some work for a client whose request has been read, and give up as soon as it leaves."""
    failure = None
    async with anyio.create_task_group() as group:
        group.start_soon(_cancel_on_hang_up, client, group.cancel_scope)
        try:
            await work()
        except RequestError as error:
            failure = error  # raised below, outside an exception group
        except (h11.RemoteProtocolError, *DISCONNECTED):
            pass  # the unfinished reply closes the connection, so the client sees that it was cut short
        group.cancel_scope.cancel()
    if failure:
        raise failure


async def relay_reply(server: Peer, client: Peer) -> None:
    """Pass the server's reply on as it arrives."""

    async def relay() -> None:
        await pass_on(await receive_response(server), server.body(), client)

    await while_client_waits(client, relay)


async def pass_on(
    response: h11.Response, body: AsyncIterator[bytes], client: Peer, through: ReplyFilter | None = None
) -> None:
    """Send a reply whose head has been received."""
    head = h11.Response(status_code=response.status_code, reason=response.reason, headers=end_to_end(response))
    await client.send(through.head(head) if through else head)
    async for chunk in body:
        if data := through.feed(chunk) if through else chunk:
            await client.send(h11.Data(data))
    if through and (rest := through.flush()):
        await client.send(h11.Data(rest))
    await client.send(h11.EndOfMessage())


async def _cancel_on_hang_up(client: Peer, scope: anyio.CancelScope) -> None:
    with suppress(*DISCONNECTED):
        if await client.read_ahead():
            return  # it has sent more, and reading on would buffer without bound
    scope.cancel()


async def splice(client: ByteStream, server: ByteStream) -> None:
    """Copy bytes both ways until both sides have finished, or one breaks."""

    async def copy(source: ByteStream, sink: ByteStream) -> None:
        try:
            async for chunk in source:
                await sink.send(chunk)
            with suppress(NotImplementedError):  # TLS cannot close one direction alone
                await sink.send_eof()
        except DISCONNECTED:
            group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        group.start_soon(copy, client, server)
        group.start_soon(copy, server, client)

"""Opens a sandbox's ports on the host's loopback."""

import errno
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
from anyio.abc import ByteStream, SocketStream

from sandbox.errors import UsageError
from sandbox.runtime.egress.wire import splice

NewSocket = Callable[[int, int], Awaitable[socket.socket]]
"""Returns a socket of this family and type in the sandbox's network."""


def listen_on_host(host_port: int | None, guest_port: int) -> socket.socket:
    """Listen on the port that was asked for. Where none was, that is the guest's number if it is free, or else any."""
    try:
        return socket.create_server(("127.0.0.1", host_port or guest_port))
    except OSError as error:
        if host_port is None and error.errno in (errno.EADDRINUSE, errno.EACCES):
            return socket.create_server(("127.0.0.1", 0))
        hint = f"name another of the host's ports, or just {guest_port} for any"
        raise UsageError(
            f"cannot publish on the host's port {host_port or guest_port}: {error.strerror}", hint
        ) from error


async def carry_inward(new_socket: NewSocket, guest_port: int, client: ByteStream) -> None:
    """Join a connection from the host with the sandbox's server, on whichever loopback address that has."""
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        with suppress(OSError), await new_socket(family, socket.SOCK_STREAM) as inner:
            inner.setblocking(False)
            inner.connect_ex((address, guest_port))
            await anyio.wait_writable(inner)
            if not inner.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) and inner.getpeername():
                async with await SocketStream.from_socket(inner) as server:
                    return await splice(client, server)
    return None

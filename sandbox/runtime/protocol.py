"""The launcher's end of the channel to a runner.

A message is a header (type, descriptor count, id, length) and a payload of 32-bit numbers and
zero-ended strings. Each request gets a REPLY with its id: an errno, negated, and then any data.
"""

import enum
import errno
import itertools
import math
import os
import socket
import struct
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import anyio

from sandbox.errors import SandboxError
from sandbox.evidence.results import LimitName

HEADER = struct.Struct("=HHII")
MAX_MESSAGE_BYTES = 16 << 20
_RESULT = struct.Struct("=i")


class Message(enum.IntEnum):
    """The types in runner/runner.h, each with its payload."""

    STAGE = 1  # the agent's account, root's capabilities, has one ID, sets groups, the folder to work in
    MOUNT = 2  # flags, attributes, source, target, type, options; perhaps with the source as a detached mount
    ENTER = 3  # root, host name
    SEAL = 4  # most threads, CPUs, the rules; with cgroups to join. Those above come before it, those below after.
    PROBE = 5  # paths -> a letter each: - absent, x out of reach, l link, r read-only, w writable, ? unknown
    OPEN = 6  # flags, mode, path -> a descriptor
    LISTEN = 7  # port -> a descriptor
    SPAWN = 8  # turn, has a terminal, is the harness's, timeout, account, cwd, argv, env; with stdio. EXITED follows.
    SIGNAL = 9  # a SPAWN's id, signal
    NOTE = 10  # an event's kind, then its other fields as JSON
    STOP = 11  # -> CPU microseconds, peak kilobytes and the clock, in 64 bits each. The runner then exits.
    BEGIN = 12  # most events, timeout, memory, CPUs, shortcuts; with the log. No command starts before it.
    PING = 13  # says that the launcher is awake. The first starts the sandbox's clock.
    PLACE = 14  # nothing, folder, file or link; mode, path, target -> 1 for a folder that was there; a new file
    SOCKET = 15  # family, type -> a socket in the sandbox's network
    RELAY = 16  # from now on, a TCP connection to any address but loopback's own is HELD
    RELEASE = 17  # a held thread, and the port to lead it to or 0 -> its socket's own port, or 0
    REPLY = 64  # the one with id 0 comes unasked, with the runner's pidfd
    EXITED = 65  # the exit code, or minus the signal; whether it timed out
    HALTED = 66  # why the runner has killed every command: an index of HALT_CAUSES
    HELD = 67  # a thread, and the port and the address that it is connecting to


HALT_CAUSES: tuple[LimitName | None, ...] = ("timeout", "processes", "events", None)
"""None is a full disk."""


class RunnerGoneError(SandboxError):
    """The channel closed."""

    def __init__(self, message: str = "the sandbox has stopped", hint: str | None = None) -> None:
        super().__init__(message, hint)


def pack(*values: int | str | bytes | Sequence[str]) -> bytes:
    """Return a payload. Bytes go in as they are, and a list of strings follows its length."""
    parts = []
    for value in values:
        if isinstance(value, int):
            parts.append(struct.pack("=I", value))
        elif isinstance(value, str):
            if "\0" in value:
                raise ValueError(f"embedded null byte in {value[:80]!r}")
            parts.append(os.fsencode(value) + b"\0")
        else:
            parts.append(value if isinstance(value, bytes) else pack(len(value), *value))
    return b"".join(parts)


def amount(value: float) -> bytes:
    """Return a count in 64 bits."""
    return struct.pack("=Q", math.ceil(min(value, 2**61)))


def timeout(seconds: float | None) -> bytes:
    """Return a timeout in microseconds, with 0 for none."""
    return amount((seconds or 0) * 1e6)


@dataclass(slots=True)
class Awaited:
    """A REPLY or an EXITED that is yet to come. `result` stays None if the channel closes first."""

    arrived: anyio.Event = field(default_factory=anyio.Event)
    result: int | None = None
    data: bytes = b""
    fd: int = -1

    async def wait(self) -> int:
        """Return the result, or raise RunnerGoneError."""
        if not self.arrived.is_set():
            await self.arrived.wait()
        if self.result is None:
            raise RunnerGoneError
        return self.result


class Channel:
    """Requests and their replies. `listen` must be running for any to complete."""

    def __init__(self, connection: socket.socket, on_notice: Callable[[Message, bytes], None]) -> None:
        connection.setblocking(False)
        self._socket = connection
        self._on_notice = on_notice
        self._sending = anyio.Lock(fast_acquire=True)
        self._last_id = 0
        self.greeting = Awaited()
        self._awaited = {(Message.REPLY, 0): self.greeting}
        self.closed = anyio.Event()

    async def request(self, kind: Message, payload: bytes = b"", fds: Sequence[int] = ()) -> Awaited:
        """Return the reply, or raise the runner's errno as OSError."""
        self._last_id += 1
        return await self._exchange(kind, self._last_id, payload, fds)

    async def request_each(
        self, kind: Message, payloads: Sequence[bytes], fds: Sequence[Sequence[int]] = ()
    ) -> list[int]:
        """Send requests, each with its `fds`, without waiting between them. Return the errno of each, or 0."""
        replies, messages = list[Awaited](), list[bytes]()
        for payload, own in itertools.zip_longest(payloads, fds):
            self._last_id += 1
            replies.append(self._awaited.setdefault((Message.REPLY, self._last_id), Awaited()))
            messages.append(HEADER.pack(kind, len(own or ()), self._last_id, len(payload)) + payload)
        for data, own in zip(messages, fds, strict=True) if fds else [(b"".join(messages), ())]:
            await self._send(data, own)
        return [-await reply.wait() for reply in reversed(replies)][::-1]  # once the last has come, all have

    async def spawn(self, payload: bytes, stdio: Sequence[int]) -> tuple[int, Awaited]:
        """Start a command, and return its id and its exit."""
        command_id = self._last_id = self._last_id + 1
        exited = self._awaited[Message.EXITED, command_id] = Awaited()
        await self._exchange(Message.SPAWN, command_id, payload, stdio)
        return command_id, exited

    async def _exchange(self, kind: Message, request_id: int, payload: bytes, fds: Sequence[int]) -> Awaited:
        if len(payload) > MAX_MESSAGE_BYTES:
            raise OSError(errno.E2BIG, os.strerror(errno.E2BIG))
        reply = self._awaited[Message.REPLY, request_id] = Awaited()
        try:
            with anyio.CancelScope(shield=True):  # half a message would ruin the channel
                await self._send(HEADER.pack(kind, len(fds), request_id, len(payload)) + payload, fds)
            result = await reply.wait()
        finally:
            self._awaited.pop((Message.REPLY, request_id), None)
        if result < 0:
            raise OSError(-result, os.strerror(-result))
        return reply

    async def _send(self, data: bytes, fds: Sequence[int]) -> None:
        async with self._sending:
            while data:
                if self.closed.is_set():
                    raise RunnerGoneError
                rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, pack(*fds))] if fds else []
                try:
                    data, fds = data[self._socket.sendmsg([data], rights, socket.MSG_NOSIGNAL) :], ()
                except BlockingIOError:
                    await anyio.wait_writable(self._socket)
                except ConnectionError as error:
                    raise RunnerGoneError from error

    async def listen(self) -> None:
        """Deliver messages until the runner's end closes, or raise ValueError if one makes no sense."""
        buffer, fds = bytearray(), deque[int]()
        try:
            while data := await self._receive(fds):
                buffer += data
                self._deliver_whole_messages(buffer, fds)
        finally:
            self.closed.set()
            for awaited in self._awaited.values():
                awaited.arrived.set()
            for fd in fds:
                os.close(fd)

    async def _receive(self, fds: deque[int]) -> bytes:
        await anyio.wait_readable(self._socket)
        try:
            data, rights, _, _ = self._socket.recvmsg(1 << 17, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC)
        except ConnectionError:
            return b""
        fds.extend(fd for _, _, packed in rights for (fd,) in _RESULT.iter_unpack(packed))
        return data

    def _deliver_whole_messages(self, buffer: bytearray, fds: deque[int]) -> None:
        while len(buffer) >= HEADER.size:
            kind, fd_count, message_id, length = HEADER.unpack_from(buffer)
            if length > MAX_MESSAGE_BYTES or fd_count > min(len(fds), 1):
                raise ValueError("a message from the runner is too long, or lacks its descriptor")
            if len(buffer) < HEADER.size + length:
                return
            payload = bytes(buffer[HEADER.size : HEADER.size + length])
            del buffer[: HEADER.size + length]
            if kind not in (Message.REPLY, Message.EXITED):
                self._on_notice(Message(kind), payload)
            elif length < _RESULT.size:
                raise ValueError("a reply from the runner has no result")
            elif awaited := self._awaited.pop((Message(kind), message_id), None):
                (awaited.result,), awaited.data = _RESULT.unpack_from(payload), payload[_RESULT.size :]
                awaited.fd = fds.popleft() if fd_count else -1
                awaited.arrived.set()
            elif fd_count:
                os.close(fds.popleft())  # the request was cancelled

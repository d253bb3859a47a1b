"""The pipes between the launcher and a command's standard streams."""

import contextlib
import os
from collections.abc import Callable

import anyio

from sandbox.launcher import agent_ids, is_root
from sandbox.runtime.secrets import RedactingStream

Writer = Callable[[bytes], object]
_PIPE_BYTES = 1 << 20  # the most that an unprivileged process can make a pipe hold


def agent_pipe() -> tuple[int, int]:
    """Return a pipe that the agent owns, so that it can open it again as /dev/stdout."""
    ends = os.pipe()
    os.fchmod(ends[0], 0o666)  # and so can the sandbox's other users
    if is_root():
        os.fchown(ends[0], *agent_ids())
    return ends


async def feed(fd: int, data: bytes) -> None:
    """Write a command's input, for as long as it reads, and close the descriptor."""
    os.set_blocking(fd, False)
    rest = memoryview(data)
    try:
        with contextlib.suppress(BrokenPipeError):
            while rest:
                await anyio.wait_writable(fd)
                with contextlib.suppress(BlockingIOError):
                    rest = rest[os.write(fd, rest) :]
    finally:
        os.close(fd)


class Drain:
    """Reads one of a command's outputs, redacted, up to a cap. It takes over the descriptor."""

    def __init__(
        self, fd: int, write: Writer, cap_bytes: int, redaction: RedactingStream, on_truncated: Callable[[], None]
    ) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self._write: Writer | None = write
        self._room_bytes = cap_bytes
        self._redaction = redaction
        self._on_truncated = on_truncated
        self.truncated = False
        self.ended = anyio.Event()

    async def run(self) -> None:
        """Read until the last writer has gone."""
        try:
            while self._read_once():
                await anyio.wait_readable(self._fd)
        finally:
            self.ended.set()
            os.close(self._fd)

    def detach(self) -> None:
        """Pass on what has been written, and drop what background processes write from now on."""
        if not self.ended.is_set():
            self._read_once()
        write, self._write = self._write, None
        if write and (rest := self._redaction.flush()) and not self.truncated:
            write(rest)

    def _read_once(self) -> bool:
        try:
            chunk = os.read(self._fd, _PIPE_BYTES)
        except BlockingIOError:
            return True
        if self._write and not self.truncated:
            if kept := self._redaction.feed(chunk[: self._room_bytes]):
                self._write(kept)
            self._room_bytes -= len(chunk)
            if self._room_bytes < 0:
                self.truncated = True
                self._on_truncated()
        return bool(chunk)

"""Joins the user's terminal to one of the sandbox's own. The command never holds the user's.

If the command has the terminal to itself, the user's goes raw and the inner one edits lines and
sends signals. In a pipeline other programs share the user's, so it keeps its settings and those jobs.
"""

import contextlib
import fcntl
import os
import signal
import stat
import termios
import tty
from pathlib import Path
from typing import Any

import anyio

_BACKGROUND_POLL_S = 0.1
"""A shell's `fg` sends no signal to a job that is running."""
_TIOCGSID = 0x5429
_WINSIZE = bytes(8)


class Terminal:
    """The user's terminal, which at least one of our standard streams is, and its inner twin."""

    def __init__(self, master: int, slave: int) -> None:
        self.master, self.slave = master, slave
        self._outer = next(fd for fd in range(3) if os.isatty(fd))
        self._exclusive = self._outer == 0 and not any(map(_is_pipe, (1, 2)))
        self._saved: list[Any] | None = None
        self._keyboard = _reopen_input() if self._outer == 0 else None
        self.screen = next((fd for fd in (1, 2) if os.isatty(fd)), 0)
        """Where the inner terminal's output goes."""
        os.set_blocking(master, False)
        self._copy_settings()
        self.resize()

    def _copy_settings(self) -> None:
        # In the background, the settings are those of the shell's line editor.
        settings = termios.tcgetattr(self._outer if self._in_foreground() else self.slave)
        if not self._exclusive:
            settings[tty.OFLAG] &= ~termios.OPOST
            settings[tty.LFLAG] &= ~termios.ECHO
        termios.tcsetattr(self.slave, termios.TCSANOW, settings)

    def resize(self) -> None:
        """Copy the window's size, on which the kernel tells the inner foreground job."""
        with contextlib.suppress(OSError):
            fcntl.ioctl(self.master, termios.TIOCSWINSZ, fcntl.ioctl(self._outer, termios.TIOCGWINSZ, _WINSIZE))

    def take(self) -> None:
        """Go raw, if the terminal is ours alone and we are in the foreground."""
        if self._exclusive and self._in_foreground():
            with contextlib.suppress(termios.error):
                self._saved = self._saved or termios.tcgetattr(0)
                tty.setraw(0, termios.TCSADRAIN)
        self.resize()

    def restore(self) -> None:
        """Put the user's settings back."""
        saved, self._saved = self._saved, None
        if saved and self._in_foreground():
            with contextlib.suppress(termios.error):  # the terminal has hung up
                termios.tcsetattr(0, termios.TCSANOW, saved)

    def close(self) -> None:
        """Restore the user's terminal, and let go of it."""
        self.restore()
        if self._keyboard is not None:
            os.close(self._keyboard)

    async def read(self) -> bytes | None:
        """Return what the user types next, or None if the terminal is gone."""
        while self._keyboard is not None:
            if not self._in_foreground():  # where reading would stop us
                while not self._in_foreground():  # noqa: ASYNC110 - there is no event to wait for
                    await anyio.sleep(_BACKGROUND_POLL_S)
                self.take()
            await anyio.wait_readable(self._keyboard)
            try:
                if self._in_foreground():
                    typed = os.read(self._keyboard, 4096)
                    return typed or (self._key(termios.VEOF) if os.isatty(0) else None)
            except BlockingIOError:
                continue
            except OSError:
                break
        return None

    def asks_to_suspend(self, typed: bytes) -> bool:
        """Return whether this is a Ctrl-Z meant for the command itself, rather than for a job of an inner shell.

        The command leads a session, and the kernel does not stop a session's first group for SIGTSTP.
        """
        if typed != self._key(termios.VSUSP) or not termios.tcgetattr(self.master)[tty.LFLAG] & termios.ISIG:
            return False
        try:
            leader = memoryview(fcntl.ioctl(self.master, _TIOCGSID, bytes(4))).cast("i")[0]
            return os.tcgetpgrp(self.master) == leader and not _handles(leader, signal.SIGTSTP)
        except OSError:
            return False

    def _key(self, index: int) -> bytes:
        return bytes(termios.tcgetattr(self.master)[tty.CC][index])

    def _in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self._outer) == os.getpgrp()
        except OSError:  # it is not our controlling terminal, so job control does not apply
            return True


def _is_pipe(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _reopen_input() -> int:
    """Open our input afresh, not to block: that flag on the inherited descriptor would reach the user's shell."""
    for path in ("/proc/self/fd/0", "/dev/tty"):
        with contextlib.suppress(OSError):
            return os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    return os.dup(0)


def _handles(pid: int, number: int) -> bool:
    lines = Path(f"/proc/{pid}/status").read_bytes().split(b"\n")
    masks = [int(line.split()[1], 16) for line in lines if line.startswith((b"SigIgn:", b"SigCgt:"))]
    return any(mask >> (number - 1) & 1 for mask in masks)

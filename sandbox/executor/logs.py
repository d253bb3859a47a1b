"""How much of a command's output is kept with the run, when all of it has gone to the caller anyway."""

import contextlib
from collections.abc import Callable

KEPT_BYTES = 8 << 20
_CUT = b"\n[sandbox: only the first %d MiB are kept here]\n" % (KEPT_BYTES >> 20)


class Head:
    """Passes on the start of a stream to a log, and then a line that says so."""

    def __init__(self, log: Callable[[bytes], None]) -> None:
        self._log = log
        self._room_bytes = KEPT_BYTES

    def __call__(self, data: bytes) -> None:
        """Append what there is room for."""
        room_bytes, self._room_bytes = self._room_bytes, self._room_bytes - len(data)
        if room_bytes >= 0:
            with contextlib.suppress(OSError):  # the log remembers, and the result will say
                self._log(data if len(data) <= room_bytes else data[:room_bytes] + _CUT)

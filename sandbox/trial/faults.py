"""Error messages for a fault of ours in one fold."""

import os
import traceback

from sandbox.errors import SandboxError


def describe(error: BaseException) -> str:
    """Return the message for a result's `error`."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(dict.fromkeys(describe(inner) for inner in error.exceptions))
    if isinstance(error, SandboxError | OSError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    where = f" at {os.path.basename(frames[-1].filename)}:{frames[-1].lineno}" if frames else ""
    return f"internal error{where}: {error!r}"

"""Words for whatever went wrong on our side of one fold."""

from sandbox.errors import SandboxError


def describe(error: BaseException) -> str:
    """Return the message for a result's `error`."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(dict.fromkeys(describe(inner) for inner in error.exceptions))
    return str(error) if isinstance(error, SandboxError | OSError) else f"internal error: {error!r}"

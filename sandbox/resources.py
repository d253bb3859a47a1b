"""Where the files that ship beside the Python code are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent


def resource(name: str) -> Path:
    """Return `runner`, `seccomp` or `policies`: from the wheel, or else from the checkout."""
    bundled = _PACKAGE / "_bundled" / name
    return bundled if bundled.exists() else _PACKAGE.parent / name

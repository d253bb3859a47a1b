"""Where our own files are: those that ship beside the Python code, and live sandboxes' scratch."""

import os
from pathlib import Path

from sandbox.launcher import outer_uid

_PACKAGE = Path(__file__).parent


def resource(name: str) -> Path:
    """Return `runner`, `seccomp` or `policies`: from the wheel, or else from the checkout."""
    bundled = _PACKAGE / "_bundled" / name
    return bundled if bundled.exists() else _PACKAGE.parent / name


def scratch_folder() -> Path:
    """Return the folder that holds this user's live roots. No sandbox may see it."""
    return Path(os.path.realpath(os.environ.get("TMPDIR") or "/tmp"), f"sandbox-{outer_uid()}")  # noqa: S108 - its owner is checked

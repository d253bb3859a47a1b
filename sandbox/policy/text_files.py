"""Reading the text files that a policy is, or names."""

import os
import stat
from pathlib import Path

from sandbox.errors import PolicyError

MAX_DEPTH = 64
"""Of lists and mappings, in any format."""


def shown(path: Path) -> str:
    """Return a path as messages show it: relative, if it is below the working folder."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def read_text(path: Path, max_bytes: int) -> str:
    """Return a UTF-8 file's text, less any byte order mark, with its line ends as they are."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise PolicyError(f"{shown(path)} is not a regular file")
        if status.st_size > max_bytes:
            raise PolicyError(f"{shown(path)} is over the limit of {max_bytes >> 20} MiB for such a file")
        data = path.read_bytes()
    except OSError as error:
        raise PolicyError(f"{shown(path)} cannot be read: {error.strerror}") from None
    hint = "save it as UTF-8 text, not as UTF-16, Windows-1252 or a workbook"
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise PolicyError(f"{shown(path)}:{line}: the file's encoding is not UTF-8", hint) from None
    if "\0" in text:
        raise PolicyError(f"{shown(path)}: the file has NUL bytes, so its encoding is not UTF-8 text", hint)
    return text

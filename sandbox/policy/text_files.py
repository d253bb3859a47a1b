"""Reading the text files that a policy is, or names."""

import stat
from pathlib import Path

from sandbox.errors import PolicyError

MAX_DEPTH = 64
"""Of lists and mappings, in any format."""
_SAVE_AS_UTF8 = "save it as UTF-8 text, not as UTF-16, Windows-1252 or a workbook"


def shown(path: Path) -> str:
    """Return a path as messages show it: relative, if it is below the working folder."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def read_text(path: Path, max_bytes: int) -> str:
    """Return a UTF-8 file's text, less any byte order mark."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise PolicyError(f"{shown(path)} is not a regular file")
        if status.st_size > max_bytes:
            raise PolicyError(f"{shown(path)} is larger than the limit of {max_bytes >> 20} MiB for its format")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise PolicyError(f"{shown(path)} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise PolicyError(f"{shown(path)}:{line}: the encoding is not UTF-8", _SAVE_AS_UTF8) from None
    if "\0" in text:
        raise PolicyError(f"{shown(path)} has NUL bytes, so it is not UTF-8 text", _SAVE_AS_UTF8)
    return text

"""Arithmetic on absolute, normalised paths. Strings, because pathlib is too slow for an event stream."""

import posixpath
from collections.abc import Container, Iterator


def parent(path: str) -> str:
    """Return the folder that holds a path. The root holds itself."""
    return path.rpartition("/")[0] or "/"


def name(path: str) -> str:
    """Return a path's last component."""
    return path.rpartition("/")[2]


def lineage(path: str) -> Iterator[str]:
    """Yield a path, then each folder above it."""
    while len(path) > 1:
        yield path
        path = path.rpartition("/")[0]
    yield "/"


def nearest(path: str, folders: Container[str]) -> str | None:
    """Return the innermost of `folders` that is the path or lies above it."""
    for above in lineage(path):
        if above in folders:
            return above
    return None


def is_within(path: str, folder: str) -> bool:
    """Tell whether a path is the folder or lies below it."""
    return path == folder or path.startswith(folder + "/") or folder == "/"


def rebase(path: str, old: str, new: str) -> str:
    """Move a path that is within `old` to the same place within `new`."""
    rest = path[len(old) :].lstrip("/")
    return f"{new.rstrip('/')}/{rest}" if rest else new


def absolute(path: str, cwd: str = "/") -> str:
    """Anchor a path, and collapse `.`, `..` and doubled slashes without following links."""
    return "/" + posixpath.normpath(path if path.startswith("/") else f"{cwd}/{path}").lstrip("/")

"""Arithmetic on absolute, normalised paths. They are strings, because pathlib is too slow for an event stream."""

import os
import re
from collections.abc import Container, Iterator


def is_url(text: str) -> bool:
    """Tell whether a text is a URL, plain or chained as fsspec allows, and not a path."""
    return bool(re.match(r"([\w+.-]+::)*[\w+.-]+://", text))


def join(folder: str, name: str) -> str:
    """Return the path of `name` in `folder`, or the folder itself for an empty name."""
    return f"{folder.rstrip('/')}/{name}" if name else folder


def normalise(path: str) -> str:
    """Collapse an absolute path without asking the disk. Unlike `normpath`, `//x` becomes `/x`."""
    return "/" + os.path.normpath(path).lstrip("/")


def is_within(path: str, folder: str) -> bool:
    """Tell whether `path` is `folder` or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def relative(path: str, folder: str) -> str:
    """Return what `join` must add to `folder` to give `path`, which lies within it."""
    return path[len(folder) :].lstrip("/")


def rebase(path: str, old: str, new: str) -> str:
    """Move a path within `old` to the same place within `new`."""
    return join(new, relative(path, old))


def shorten(path: str, folder: str) -> str:
    """Return a path for people: relative if it lies in `folder`."""
    return (relative(path, folder) or ".") if is_within(path, folder) else path


def lineage(path: str) -> Iterator[str]:
    """Yield a path and then each of its parents, ending with `/`."""
    while len(path) > 1:
        yield path
        path = path[: path.rfind("/")]
    yield "/"


def nearest(path: str, among: Container[str]) -> str | None:
    """Return the path, or its closest parent, that is in `among`."""
    while len(path) > 1:  # as `lineage` does, but this is the hottest loop in planning and judging
        if path in among:
            return path
        path = path[: path.rfind("/")]
    return "/" if "/" in among else None


def add_parents(path: str, parents: set[str]) -> None:
    """Add all of a path's parents to a set that only this function fills."""
    while path != "/":
        path = path[: path.rfind("/")] or "/"
        if path in parents:
            return
        parents.add(path)


def parent_of(path: str) -> str:
    """Return the folder that holds a path. The root holds itself."""
    return path.rpartition("/")[0] or "/"


def name_of(path: str) -> str:
    """Return a path's last component."""
    return path.rpartition("/")[2]


def absolute(path: str, cwd: str = "/") -> str:
    """Anchor a path, and collapse `.`, `..` and doubled slashes without following links."""
    return normalise(path if path.startswith("/") else f"{cwd}/{path}")

"""Arithmetic on absolute, normalised paths, and the rules for where an entry may go."""

import os
from collections.abc import Callable, Container, Iterator

from sandbox.errors import PolicyError
from sandbox.plan.model import HOME, OUTPUT, PRIVATE_PATHS, RUNNER_FOLDER, WORKSPACE

RESERVED = ("/proc", "/dev", "/sys", OUTPUT, RUNNER_FOLDER)
"""Guest paths that the runtime fills, and that no entry may touch."""

_MAX_LINKS = 40  # the kernel's own bound on one lookup
_MAX_NAME_BYTES = 255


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
    return next((above for above in lineage(path) if above in among), None)


def add_parents(path: str, parents: set[str]) -> None:
    """Add all of a path's parents to a set that only this function fills."""
    while path != "/":
        path = path[: path.rfind("/")] or "/"
        if path in parents:
            return
        parents.add(path)


def _host_link(host_path: str) -> str | None:
    return os.readlink(host_path) if os.path.islink(host_path) else None


def follow(path: str, read_link: Callable[[str], str | None] = _host_link) -> tuple[list[str], str]:
    """Resolve a path as the kernel would, by default on the host. Return each link on the way, and the real path."""
    links: list[str] = []
    real, pending = "/", path.split("/")[::-1]
    while pending:
        name = pending.pop()
        if name in ("", ".", ".."):
            real = os.path.dirname(real) if name == ".." else real
        elif len(links) < _MAX_LINKS and (target := read_link(join(real, name))):
            links.append(join(real, name))
            real = "/" if target.startswith("/") else real
            pending += target.split("/")[::-1]
        else:
            real = join(real, name)
    return links, real


def guest_path(text: str, rule: str) -> str:
    """Return the guest path that a destination names: under `~/`, absolute, or in the workspace."""
    if "\0" in text:
        raise PolicyError(f"{rule}: a path cannot hold a NUL character: {text!r}")
    if any(len(name.encode(errors="replace")) > _MAX_NAME_BYTES for name in text.split("/")):
        raise PolicyError(
            f"{rule}: a name in {text:.80}... is longer than the {_MAX_NAME_BYTES} bytes that Linux allows"
        )
    if text == "~" or text.startswith("~/"):
        base, rest = HOME, text[1:]
    else:
        base, rest = "/" if text.startswith("/") else WORKSPACE, text
    path = normalise(f"{base}/{rest}")
    if not is_within(path, base):
        raise PolicyError(f"{rule}: {text} leads out of {base}", "to go elsewhere, start the path with / or ~/")
    return path


def destination(text: str, host_path: str, rule: str) -> str:
    """Return where a host path goes. A file goes inside a destination that is plainly a folder."""
    path = guest_path(text, rule)
    is_folder = text.endswith("/") or path in (WORKSPACE, *PRIVATE_PATHS)
    return join(path, os.path.basename(host_path)) if is_folder and not os.path.isdir(host_path) else path


def check_destination(path: str, rule: str) -> None:
    """Refuse a guest path that belongs to the sandbox itself."""
    if path == "/":
        raise PolicyError(f"{rule}: nothing can replace the sandbox's root", "name a folder below / as the destination")
    for reserved in RESERVED:
        if is_within(path, reserved):
            raise PolicyError(
                f"{rule}: {path} cannot be used, because the sandbox provides {reserved} itself",
                "give it another destination",
            )

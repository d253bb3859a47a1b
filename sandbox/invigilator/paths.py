"""The parts of a path in an event. Strings, because pathlib and os.path are too slow for an event stream."""

from sandbox.plan.paths import normalise


def parent(path: str) -> str:
    """Return the folder that holds a path. The root holds itself."""
    return path.rpartition("/")[0] or "/"


def name(path: str) -> str:
    """Return a path's last component."""
    return path.rpartition("/")[2]


def absolute(path: str, cwd: str = "/") -> str:
    """Anchor a path, and collapse `.`, `..` and doubled slashes without following links."""
    return normalise(path if path.startswith("/") else f"{cwd}/{path}")

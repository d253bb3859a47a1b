"""What is kept of a folder or an archive, to see whether its names are a table of labels."""

from contextlib import suppress

from sandbox.paths.files import open_regular

LISTED_FILES = 20_000
"""Compared at a time."""
_TINY_BYTES = 1024


def tiny_file_text(host_path: str, size_bytes: int) -> str:
    """Return `tiny_text` of a file. That it cannot be read is for the scan of its content to report."""
    if 0 < size_bytes <= _TINY_BYTES:
        with suppress(OSError), open_regular(host_path) as file:
            return tiny_text(file.read(_TINY_BYTES + 1))
    return ""


def tiny_text(start: bytes) -> str:
    """Return a content that is small enough to be one item's label or annotation, or else nothing."""
    return start.decode("utf-8-sig", errors="replace") if len(start) <= _TINY_BYTES and b"\0" not in start else ""

"""What is kept of a folder or an archive, to see whether its names are a table of labels."""

from contextlib import suppress

from sandbox.paths.files import open_regular

_TINY_BYTES = 1024
_MOST_FILES, _MOST_LETTERS = 20_000, 3_000_000


class Listing:
    """As many paths, each with its content if that is tiny, as are compared at a time."""

    def __init__(self) -> None:
        self.files: list[tuple[str, str]] = []
        self._letters = 0

    def add(self, path: str, text: str) -> bool:
        """Take in a file, and say whether that fills the listing."""
        self.files.append((path, text))
        self._letters += len(path) + len(text)
        return len(self.files) >= _MOST_FILES or self._letters >= _MOST_LETTERS


def tiny_file_text(host_path: str, size_bytes: int) -> str:
    """Return `tiny_text` of a file. That it cannot be read is for the scan of its content to report."""
    if 0 < size_bytes <= _TINY_BYTES:
        with suppress(OSError), open_regular(host_path) as file:
            return tiny_text(file.read(_TINY_BYTES + 1))
    return ""


def tiny_text(start: bytes) -> str:
    """Return a content that is small enough to be one item's label or annotation, or else nothing."""
    return start.decode("utf-8-sig", errors="replace") if len(start) <= _TINY_BYTES and b"\0" not in start else ""

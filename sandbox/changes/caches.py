"""A named sandbox's caches and environments. They last with it, and are no change to review."""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache

from sandbox.paths.files import sha256_of, walk
from sandbox.paths.host import HostFiles
from sandbox.paths.names import name_of, nearest


class Caches:
    """Tells them among the guest paths below `tops`, given where each path's copy and its original are."""

    def __init__(self, tops: Collection[str], copy: Callable[[str], str], original: Callable[[str], str]) -> None:
        self._tops, self._copy, self._original = tops, copy, original
        self.cover = cache(self._cover)
        """Say whether a path is one, or is in one."""
        self.found: set[str] = set()
        """Those that were asked about."""

    def _cover(self, guest_path: str) -> bool:
        if guest_path in self._tops or not nearest(guest_path, self._tops):
            return False
        if self.cover(os.path.dirname(guest_path)):
            return True
        # The project's own folder decides, so that a mark cannot hide its files.
        original, copy = self._original(guest_path), self._copy(guest_path)
        is_cache = _is_marked(original) if os.path.lexists(original) else _is_marked(copy) or _ignores_itself(copy)
        if is_cache:
            self.found.add(guest_path)
        return is_cache

    def holders(self, sizes_by_digest: Mapping[str, int]) -> dict[str, str]:
        """Return, by digest, one that was found and has a file with that content."""
        sizes, holders = set(sizes_by_digest.values()) - {0}, {}
        for folder in (folder for folder in self.found if sizes and not os.path.islink(self._copy(folder))):
            for _, entry in walk(self._copy(folder), on_error=lambda _: None):
                with suppress(OSError):
                    is_alike = entry.is_file(follow_symlinks=False) and entry.stat().st_size in sizes
                    if is_alike and (digest := sha256_of(entry.path)) in sizes_by_digest:
                        holders[digest] = folder
        return holders


def _is_marked(path: str) -> bool:
    marks = (os.path.exists(f"{path}/{name}") for name in ("CACHEDIR.TAG", "pyvenv.cfg"))
    return name_of(path) == "node_modules" or any(marks)


def _ignores_itself(path: str) -> bool:
    rules = HostFiles().read(f"{path}/.gitignore", 4096) if name_of(path).startswith(".") else None
    return [rule for rule in (rules or b"").splitlines() if rule and not rule.startswith(b"#")] == [b"*"]

"""The compiled and cached forms of a file that exist on the host."""

from sandbox.paths.derived_files import originals
from sandbox.paths.names import join
from sandbox.plan.disk import Disk

CACHE_FOLDERS = ("__pycache__", ".ipynb_checkpoints")


class DerivedFiles:
    """Finds the derived files that exist. Each folder is indexed once, however many answers it holds."""

    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._by_folder: dict[str, dict[str, list[str]]] = {}

    def of(self, host_path: str) -> list[str]:
        """Return the real paths of a file's compiled and cached forms."""
        folder = host_path[: host_path.rfind("/")] or "/"
        if folder not in self._by_folder:
            self._by_folder[folder] = self._index(folder)
        return self._by_folder[folder].get(host_path, [])

    def _index(self, folder: str) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for place in (folder, *(join(folder, name) for name in CACHE_FOLDERS)):
            real = self._disk.real(place)
            for name in self._disk.listing(real):
                for original in originals(join(place, name)):
                    index.setdefault(original, []).append(join(real, name))
        return index

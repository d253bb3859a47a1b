"""Applies an image's layers to one folder, trusting nothing in them.

Links are followed as they would be inside the image, so no name leads out of the folder. Devices, FIFOs,
setuid and setgid programs' bits, and extended attributes are left out. Only root can keep the owners; anyone
else becomes the owner of everything, and can read it all.
"""

import contextlib
import os
import shutil
import stat
import tarfile
from typing import IO, cast

from sandbox.images.streams import CHUNK_BYTES, LayerStream
from sandbox.launcher import is_root
from sandbox.paths.links import real_path_in
from sandbox.paths.names import add_parents, join, name_of, normalise, parent_of
from sandbox.policy.units import parse_size

MAX_NAMES = 5_000_000
MAX_DEPTH = 256
SIZE_VARIABLE = "SANDBOX_IMAGE_MAX_SIZE"

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
_SPARE_BYTES = 256 << 20
_ZEROS = bytes(CHUNK_BYTES)


class Room:
    """What one image may still write. Raises ValueError past its bounds, and before the disk is full."""

    def __init__(self, folder: str) -> None:
        self.used_bytes = self._names = 0
        self._folder = folder
        self._limit = os.environ.get(SIZE_VARIABLE) or "64GiB"
        self._limit_bytes = parse_size(self._limit)

    def take(self, size_bytes: int, names: int = 0) -> None:
        """Count what is about to be written."""
        self.used_bytes += size_bytes
        self._names += names
        if self.used_bytes > self._limit_bytes or size_bytes < 0:
            raise ValueError(f"it unpacks to more than {self._limit}, which is the bound that {SIZE_VARIABLE} sets")
        if self._names > MAX_NAMES:
            raise ValueError(f"it has more than {MAX_NAMES:,} files")
        if shutil.disk_usage(self._folder).free < size_bytes + _SPARE_BYTES:
            raise ValueError(f"it would fill the disk of {self._folder}; `sandbox images prune` makes room")


class Flattener:
    """Builds an image's files in a new folder that nobody else can reach. Its methods raise OSError or `DAMAGE`."""

    def __init__(self, root: str) -> None:
        os.mkdir(root)
        os.chmod(root, 0o755)  # noqa: S103 - whatever the umask; the cache is private
        self.room = Room(root)
        self._root = root
        self._keeps_owners = is_root()
        self._folder_times: dict[str, float] = {}
        self._real_folders: dict[str, str] = {}
        self._in_layer: set[str] = set()
        self._above_layer: set[str] = set()

    def apply(self, layer: IO[bytes]) -> str:
        """Lay the next layer over the others, and return its digest, uncompressed."""
        stream = LayerStream(layer)
        self._in_layer, self._above_layer = set(), set()
        with tarfile.open(fileobj=cast("IO[bytes]", stream), mode="r|", bufsize=1 << 15) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
                self.room.take(member.size, names=1)
                stream.allowed_bytes = member.size + CHUNK_BYTES
                self._add(member, tar)
                stream.allowed_bytes = min(stream.allowed_bytes, CHUNK_BYTES)
        return stream.digest()

    def finish(self) -> None:
        """Give the folders their times, now that nothing more is put in them."""
        for path, time in self._folder_times.items():
            if real_path_in(self._root, path) == path and self._is_folder(path):
                os.utime(self._root + path, (time, time))

    def _add(self, member: tarfile.TarInfo, tar: tarfile.TarFile) -> None:
        path = self._place(member.name)
        folder, name = parent_of(path), name_of(path)
        if path == "/" or f"/{_WHITEOUT}" in folder:  # aufs kept its own files in such folders
            return
        self._make_folder(folder)
        add_parents(path, self._above_layer)
        if name == _OPAQUE:
            self._remove_lower(folder)
        elif name.startswith(_WHITEOUT):
            if (hidden := name.removeprefix(_WHITEOUT)) in ("", ".", ".."):
                raise ValueError(f"{member.name!r} is a whiteout of no file")
            self._remove_lower(join(folder, hidden))
        else:
            self._in_layer.add(path)
            self._create(path, member, tar)

    def _place(self, name: str) -> str:
        """Return where a name leads, following every link but one that it names itself."""
        if os.path.normpath(name.lstrip("/")).split("/")[0] == "..":
            raise ValueError(f"{name!r} leads out of the image")
        path = normalise(f"/{name}")
        if (folder := parent_of(path)) not in self._real_folders:
            self._real_folders[folder] = real_path_in(self._root, folder)
        if self._real_folders[folder].count("/") > MAX_DEPTH:
            raise ValueError(f"{name!r:.80} is more than {MAX_DEPTH} folders deep")
        return join(self._real_folders[folder], name_of(path))

    def _create(self, path: str, member: tarfile.TarInfo, tar: tarfile.TarFile) -> None:
        host_path = self._root + path
        original = self._place(member.linkname) if member.islnk() else None
        if original != path and not (member.isdir() and self._is_folder(path)):
            self._remove(path)
        if member.isdir():
            self._make_folder(path)
            self._folder_times[path] = member.mtime
        elif member.issym():
            os.symlink(member.linkname, host_path)
            self._real_folders.clear()
        elif member.isreg():
            _write(cast("IO[bytes]", tar.extractfile(member)), host_path)
        else:
            if original and original != path:
                self._link(original, host_path)
            return
        self._describe(host_path, member)

    def _link(self, original: str, host_path: str) -> None:
        # What this layer has named and is not there was left out, as a device is.
        if original not in self._in_layer or os.path.lexists(self._root + original):
            os.link(self._root + original, host_path, follow_symlinks=False)
            self._real_folders.clear()  # it may be a second name for a symbolic link

    def _describe(self, host_path: str, member: tarfile.TarInfo) -> None:
        if self._keeps_owners:
            os.lchown(host_path, member.uid, member.gid)
        if not member.issym():
            kept, for_owner = (0o3777, 0o700) if member.isdir() else (0o777, 0o400)
            os.chmod(host_path, member.mode & kept | (0 if self._keeps_owners else for_owner))
        os.utime(host_path, (member.mtime, member.mtime), follow_symlinks=False)

    def _is_folder(self, path: str) -> bool:
        try:
            return stat.S_ISDIR(os.lstat(self._root + path).st_mode)
        except (FileNotFoundError, NotADirectoryError):
            return False

    def _make_folder(self, path: str) -> None:
        if not self._is_folder(path):
            self._make_folder(parent_of(path))
            self.room.take(0, names=1)
            os.mkdir(self._root + path)
            os.chmod(self._root + path, 0o755)  # noqa: S103 - as for the root

    def _remove_lower(self, path: str) -> None:
        """Remove what earlier layers put at and below a path. A whiteout never hides its own layer's files."""
        if path not in self._in_layer and path not in self._above_layer:
            self._remove(path)
        elif self._is_folder(path):
            for name in os.listdir(self._root + path):
                self._remove_lower(join(path, name))

    def _remove(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            (shutil.rmtree if self._is_folder(path) else os.unlink)(self._root + path)
            self._real_folders.clear()


def _write(content: IO[bytes], host_path: str) -> None:
    """Make a new file, with holes for long runs of zeros."""
    with open(host_path, "xb") as file:
        while chunk := content.read(CHUNK_BYTES):
            if chunk == _ZEROS:
                file.truncate(file.seek(CHUNK_BYTES, os.SEEK_CUR))
            else:
                file.write(chunk)

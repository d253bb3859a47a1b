"""A root made of layers: the skeleton, over whiteouts for what is absent, over an image's folders."""

import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from posixpath import basename, dirname

from sandbox.errors import UnavailableError
from sandbox.launcher import is_root
from sandbox.paths.files import walk
from sandbox.paths.links import follow
from sandbox.paths.names import is_within, join, lineage, nearest
from sandbox.runtime.ids import IdMap


class Lower:
    """Host folders, lowest first, read as an overlay would show them. Their links are never followed on the host."""

    def __init__(self, folders: Sequence[str]) -> None:
        self._holders: dict[str, list[str]] = {"/": list(reversed(folders))}

    def _find(self, guest_path: str) -> list[str]:
        """Return the layers that make up a path, topmost first."""
        if guest_path not in self._holders:
            found = self._holders[guest_path] = []
            for layer in self._find(parent := dirname(guest_path)):
                if not stat.S_ISDIR(os.lstat(layer + parent).st_mode) or not os.path.lexists(layer + guest_path):
                    continue
                mode = os.lstat(layer + guest_path).st_mode
                if stat.S_ISDIR(mode) or not (found or stat.S_ISCHR(mode)):
                    found.append(layer)
                if not stat.S_ISDIR(mode):
                    break
        return self._holders[guest_path]

    def lstat(self, guest_path: str) -> os.stat_result | None:
        """Describe what is at a path with no link among its parents, if anything is."""
        return os.lstat(host_path) if (host_path := self.host_path(guest_path)) else None

    def host_path(self, guest_path: str) -> str | None:
        """Return the host path of what is at a path with no link among its parents, if anything is."""
        return next((layer + guest_path for layer in self._find(guest_path)), None)

    def _read_link(self, guest_path: str) -> str | None:
        if (about := self.lstat(guest_path)) is None:
            raise FileNotFoundError(errno.ENOENT, guest_path)
        return os.readlink(self._find(guest_path)[0] + guest_path) if stat.S_ISLNK(about.st_mode) else None

    def real(self, guest_path: str) -> str:
        """Return where a path leads."""
        return follow(guest_path, self._read_link)[1]

    def place(self, guest_path: str) -> str:
        """Return where a name lies, such as /usr/bin/x for /bin/x. The name itself is not followed."""
        return join(self.real(dirname(guest_path)), basename(guest_path))


def write_whiteouts(layer: str, absent: Iterable[str], lower: Lower) -> list[str]:
    """Make a layer that removes these guest paths from those below it. Return the guest paths of its folders."""
    places = {place for place in map(lower.place, absent) if lower.lstat(place)}
    folders = {"/"}
    os.mkdir(layer)
    for place in places:
        if nearest(dirname(place), places) is None:
            os.makedirs(layer + dirname(place), exist_ok=True)
            folders.update(lineage(dirname(place)))
            try:
                os.mknod(layer + place, stat.S_IFCHR, 0)
            except OSError as error:
                hint = "set TMPDIR to a folder on local disk, such as ext4 or XFS"
                raise UnavailableError(f"cannot make a whiteout in {layer}: {error.strerror}", hint) from error
    return sorted(folders)


def match_folders(layer: str, guest_paths: Iterable[str], lower: Lower, ids: IdMap | None = None) -> None:
    """Give a layer's folders the mode, time and owner of those that they cover: an overlay shows the topmost."""
    for guest_path in guest_paths:
        if (about := lower.lstat(guest_path)) and stat.S_ISDIR(about.st_mode):
            if is_root():
                owner = about.st_uid, about.st_gid
                os.chown(layer + guest_path, *(ids.on_host(*owner) if ids else owner))
            os.chmod(layer + guest_path, stat.S_IMODE(about.st_mode) | 0o700)
            os.utime(layer + guest_path, ns=(about.st_atime_ns, about.st_mtime_ns))


def open_folders(host_folder: str) -> Iterator[str]:
    """Yield those of the host system's folders that a private layer opens for writing, relative to this one.

    The host's files belong to no user of the sandbox, so an overlay cannot copy them up. But a folder that has a
    twin of the agent's above it takes new names, and loses old ones. Twins for all of /usr would take seconds.
    """

    def is_opened(name: str) -> bool:
        path = join(host_folder, name)
        is_wanted = path.count("/") <= 2 or is_within(path, "/usr/local") or is_within(path, "/etc")
        return is_wanted and stat.S_ISDIR(mode := os.lstat(path).st_mode) and mode & 0o005 == 0o005

    return (name for name, entry in walk(host_folder, enter=is_opened) if entry.is_dir() and is_opened(name))


def overlay_options(folders: Sequence[str]) -> str:
    """Return the options that mount these folders, lowest first."""
    escaped = (re.sub(r"[,:\\]", r"\\\g<0>", folder) for folder in reversed(folders))
    return f"lowerdir={':'.join(escaped)},userxattr"

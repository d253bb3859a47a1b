"""What reviewing a commit needs to know of git's own files. Git is never run, since the agent could configure it."""

import hashlib
import re
import struct

from sandbox.paths.host import HostFiles

_OBJECT = re.compile(
    r".*\.git/(?:.+/)?objects(?=/(?:[0-9a-f]{2}/[0-9a-f]{38,62}|pack/pack-[0-9a-f]+\.(?:pack|idx|rev))$)"
)
_INDEX = re.compile(r".*\.git/(?:.+/)?index")
_MAX_INDEX_BYTES = 64 << 20
_ENTRY = struct.Struct(">24x4s12x20sH")  # of the times, the device and the sizes, only the mode is kept
_EXTENDED = 0x4000


def object_store(host_path: str) -> str | None:
    """Return the folder of objects that a file is one of. An object does nothing until a ref leads to it."""
    return found[0] if (found := _OBJECT.match(host_path)) else None


def git_folder(path: str) -> str | None:
    """Return the `.git` that a path lies in."""
    return found[0] if (found := re.match(r".*?/\.git(?=/)", path)) else None


def staged_digest(host_path: str, readable_path: str) -> str:
    """Digest what an index has staged, less the file times that `git status` refreshes. Empty for any other file."""
    data = HostFiles().read(readable_path, _MAX_INDEX_BYTES) if _INDEX.fullmatch(host_path) else None
    if not data or not data.startswith(b"DIRC"):
        return ""
    try:
        (version, count), at, hasher = struct.unpack_from(">II", data, 4), 12, hashlib.sha256()
        for _ in range(count):
            mode, name, flags = _ENTRY.unpack_from(data, at)
            rest = at + _ENTRY.size
            path_at = rest + 2 * bool(flags & _EXTENDED)
            end = data.index(b"\0", path_at + (version == 4))  # there, a number that may be 0 comes first
            hasher.update(mode + name + data[rest - 2 : end + 1])
            at = end + 1 if version == 4 else at + (end - at) // 8 * 8 + 8
    except (struct.error, ValueError):
        return ""
    # A split index keeps most entries in another file.
    return "" if data[at : at + 4] == b"link" else hasher.hexdigest()

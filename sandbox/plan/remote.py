"""Visible sources that are URLs: fetched through fsspec into the user's cache, and again only when they change.

Each version of a source has its own folder, which never changes, so a refresh cannot disturb a live run.
"""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sandbox.errors import PolicyError, SandboxError
from sandbox.paths.files import sha256_of, walk
from sandbox.paths.names import normalise
from sandbox.plan.exclusions import cache_folder

_VERSION_KEYS = ("etag", "mtime", "lastmodified", "last_modified", "last-modified", "updated", "created", "content-md5")
_UNUSED_KEPT_S = 7 * 24 * 3600


def fetch(url: str, rule: str) -> str | None:
    """Return a host path that holds the URL's file or folder, or None if there is nothing at the URL."""
    import fsspec  # slow to import, and most policies have no URL

    if re.search(r"::[\w+.-]+://", url):
        raise PolicyError(f"{rule} is a chained URL, from which answers could not be subtracted", "use a plain URL")
    try:
        filesystem, path = fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise PolicyError(f"{rule}: {error}", "check the URL's scheme, or install fsspec's package for it") from error
    if "file" in (filesystem.protocol if isinstance(filesystem.protocol, tuple) else (filesystem.protocol,)):
        return normalise(path) if os.path.lexists(path) else None  # a copy would escape the answer rules
    try:
        return _cached_copy(filesystem, path, url)
    except Exception as error:  # each of fsspec's back ends raises its own
        if _is_missing(error):
            return None
        parts = urlsplit(url)
        # A query, or the part before the host, may hold a credential.
        reason = re.sub(r"\?\S*|(?<=://)[^/\s]*@", "", str(error.__cause__ or error))
        raise SandboxError(
            f"{rule}: cannot fetch {parts.scheme}://{parts.hostname}{parts.path}: {reason}",
            "check the network, and your credentials for that store",
        ) from error


def _is_missing(error: Exception) -> bool:
    """Tell whether the source is really missing.

    Over HTTP, fsspec also says "not found" when it cannot connect or is refused. Even for an optional source, those
    are errors.
    """
    cause = error.__cause__
    is_other_fault = isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError)
    return isinstance(error, FileNotFoundError) and not is_other_fault and getattr(cause, "status", 404) in (404, 410)


def _cached_copy(filesystem: Any, path: str, url: str) -> str:
    filesystem.invalidate_cache()
    top = filesystem.info(path)
    files = {"": top}
    if top["type"] == "directory":
        listed = filesystem.find(path, detail=True).items()
        files = {name.removeprefix(path.rstrip("/")): info for name, info in listed if not name.endswith("/")}
    versions = Path(cache_folder(), "sources", _hash(url))
    name = os.path.basename(normalise(f"/{urlsplit(url).path}")) or urlsplit(url).hostname or "source"
    marks = [(file, info.get("size"), _version_marks(info)) for file, info in sorted(files.items())]
    version = versions / _hash(marks)
    if not version.exists():
        os.makedirs(cache_folder(), mode=0o700, exist_ok=True)
        versions.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=versions) as scratch:
            staged = Path(scratch, "version")
            _download(filesystem, path.rstrip("/"), list(files), staged / name)
            if not all(mark for _, _, mark in marks):  # only the content can tell this version from the next
                version = versions / _hash([(file, sha256_of(f"{staged / name}{file}")) for file in sorted(files)])
            _publish(staged, version)
    os.utime(version)
    _prune(versions)
    return os.path.realpath(version / name)


def _version_marks(info: dict[str, Any]) -> list[tuple[str, str]]:
    return sorted((key.lower(), str(value)) for key, value in info.items() if key.lower() in _VERSION_KEYS and value)


def _publish(staged: Path, version: Path) -> None:
    try:
        staged.rename(version)
    except OSError:
        if not version.exists():  # or else it is the same content, from this launcher or another
            raise


def _download(filesystem: Any, path: str, names: list[str], top: Path) -> None:
    (top.parent if names == [""] else top).mkdir(parents=True)
    for name in names:
        if name and (not name.startswith("/") or normalise(name) != name):
            raise ValueError(f"it lists {name!r}, which is no path inside it")
        local = Path(f"{top}{name}")
        local.parent.mkdir(parents=True, exist_ok=True)
        filesystem.get_file(path + name, str(local))
    for _, copied in walk(top.parent):  # a root launcher's agent is another user
        os.chmod(copied, 0o755 if copied.is_dir() else 0o644)


def _prune(versions: Path) -> None:
    for version in versions.iterdir():
        with contextlib.suppress(FileNotFoundError):  # another launcher may be pruning too
            if version.stat().st_mtime < time.time() - _UNUSED_KEPT_S:
                shutil.rmtree(version)


def _hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]

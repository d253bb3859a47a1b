"""The folder of unpacked images, which any number of launchers may share.

DIGEST/root/        an image's files, which never change; the folder has this name only once it is whole
DIGEST/image.json   its settings; the file's time says when it was last used
sources/KEY         which image a name, an archive or a build gave
work/KEY/           a fetch or an unpacking, under way for as long as work/KEY.lock is locked
in-use              each process locks one byte for each image that it has asked for, until it ends
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import platformdirs

from sandbox.launcher import is_root
from sandbox.paths.files import write_atomically

_ABOUT = "image.json"


class Unpacked(msgspec.Struct, frozen=True, kw_only=True):
    """An image in the cache."""

    digest: str
    env: dict[str, str]
    user: str
    workdir: str
    entrypoint: tuple[str, ...] = ()
    size_bytes: int

    @property
    def root(self) -> str:
        """The host folder that holds its files."""
        return str(_folder_of(self.digest) / "root")


class Listed(msgspec.Struct, frozen=True, kw_only=True):
    """An image, as the user is told of it."""

    digest: str
    size_bytes: int
    used_at: float
    sources: list[str]


class Source(msgspec.Struct, frozen=True, kw_only=True):
    """Where an image came from."""

    label: str
    digest: str
    pinned_name: str | None = None
    """The name, with a digest, by which its registry gives just this image."""


def folder() -> Path:
    """Return the cache's folder. Root's differs, as its files have other owners, and `sudo` may keep HOME."""
    return Path(os.path.realpath(platformdirs.user_cache_dir("sandbox")), "root-images" if is_root() else "images")


def _made(name: str = "") -> Path:
    for path in (folder().parent, folder(), folder() / name):
        path.mkdir(0o700, parents=True, exist_ok=True)
    return folder() / name


def _folder_of(digest: str) -> Path:
    return folder() / digest.removeprefix("sha256:")


def _file_name(key: object) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:32]


@functools.cache
def _in_use(cache: Path) -> int:
    return os.open(cache / "in-use", os.O_RDWR | os.O_CREAT, 0o600)  # never closed, which would drop every lock


def _lock_image(digest: str, how: int) -> None:
    fcntl.lockf(_in_use(_made()), how, 1, int(digest[-12:], 16))


def use(digest: str) -> Unpacked | None:
    """Return an image if it is here, and keep it from being pruned while this process lives."""
    _lock_image(digest, fcntl.LOCK_SH)
    try:
        os.utime(about := _folder_of(digest) / _ABOUT)
        return msgspec.json.decode(about.read_bytes(), type=Unpacked) if about.with_name("root").is_dir() else None
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def publish(work: Path, image: Unpacked) -> None:
    """Turn a work folder, which has the image's files in `root`, into the image."""
    write_atomically(work / _ABOUT, msgspec.json.encode(image))
    shutil.rmtree(_folder_of(image.digest), ignore_errors=True)  # one that `use` found damaged
    work.rename(_folder_of(image.digest))


def recall(key: object) -> Source | None:
    """Return what a source gave last time."""
    return _read_source(folder() / "sources" / _file_name(key))


def remember(key: object, source: Source) -> None:
    """Note what a source gave."""
    write_atomically(_made("sources") / _file_name(key), msgspec.json.encode(source))


def _read_source(path: Path) -> Source | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Source)
    except (FileNotFoundError, msgspec.DecodeError):
        return None


@contextlib.contextmanager
def working_on(key: object, on_wait: Callable[[], object]) -> Iterator[Path]:
    """Wait for any other thread or process that has this key, and give an empty folder for as long as the block."""
    work = _made("work") / _file_name(key)
    with work.with_suffix(".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(work, ignore_errors=True)  # of a launcher that was killed
        work.mkdir()
        try:
            yield work
        finally:
            shutil.rmtree(work, ignore_errors=True)


def contents() -> list[Listed]:
    """Return each image."""
    sources = [source for path in folder().glob("sources/*") if (source := _read_source(path))]
    images = []
    for about in folder().glob(f"*/{_ABOUT}"):
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            image, used_at = msgspec.json.decode(about.read_bytes(), type=Unpacked), about.stat().st_mtime
            labels = sorted({each.label for each in sources if each.digest == image.digest})
            images.append(Listed(digest=image.digest, size_bytes=image.size_bytes, used_at=used_at, sources=labels))
    return images


def remove(digest: str) -> bool:
    """Remove an image, unless another process uses it. Return whether it is gone."""
    try:
        _lock_image(digest, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    try:
        with working_on(digest, lambda: None) as work, contextlib.suppress(FileNotFoundError):
            _folder_of(digest).rename(work / "old")
    finally:
        _lock_image(digest, fcntl.LOCK_UN)
    for path in folder().glob("sources/*"):
        if (source := _read_source(path)) and source.digest == digest:
            path.unlink(missing_ok=True)
    return True


def sweep() -> None:
    """Remove what killed launchers left half done."""
    for path in folder().glob("work/*.lock"):
        with path.open("a") as lock, contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(path.with_suffix(""), ignore_errors=True)

"""From a name, an archive or a Dockerfile to an image in the cache. Everything here blocks, and raises SandboxError."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from sandbox.errors import SandboxError, UsageError
from sandbox.images import cache, programs
from sandbox.images.archives import Packed, open_archive
from sandbox.images.cache import Source, Unpacked
from sandbox.images.contexts import build_digest
from sandbox.images.daemon import inspect, local_docker
from sandbox.images.layers import Flattener
from sandbox.images.programs import Progress
from sandbox.images.streams import DAMAGE

_NAME = re.compile(r"([A-Za-z0-9.\[\]:-]+/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?", re.ASCII)


class Fetched(NamedTuple):
    """An image, ready for use."""

    unpacked: Unpacked
    pinned_name: str | None


def from_name(name: str, progress: Progress, *, refresh: bool = False) -> Fetched:
    """Take an image from the local Docker, or else as it was last pulled, or else pull it. `refresh` always pulls."""
    if not _NAME.fullmatch(name):
        hint = "write it as in `debian:12` or `ghcr.io/owner/name:tag`, in lower case; a file goes in {archive: FILE}"
        raise UsageError(f"{name!r} is no image's name", hint)
    if not refresh and (api := local_docker()) and (found := inspect(api, name)):
        return _fetch(("docker", found["Id"]), name, progress, lambda to: programs.save(api, found["Id"], to))
    return _fetch(("registry", name), name, progress, lambda to: programs.pull(name, to, progress), refresh=refresh)


def from_archive(path: str, name: str | None, progress: Progress) -> Fetched:
    """Take an image from a file or a folder. `name` chooses among several."""
    with _faults_of(path):
        parts = sorted(Path(path).glob("*.json")) if os.path.isdir(path) else [Path(path)]
        version = [(about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns) for about in map(os.stat, parts)]
    return _fetch(("archive", path, name, version), path, progress, lambda to: to.symlink_to(path), choice=name)


def from_dockerfile(dockerfile: str, context: str, args: Mapping[str, str], progress: Progress) -> Fetched:
    """Build an image, unless one was built from just the same."""
    with _faults_of(dockerfile):
        tag = f"sandbox-built:{build_digest(dockerfile, context, args)}"
    return _fetch(tag, dockerfile, progress, lambda to: programs.build(dockerfile, context, args, tag, to, progress))


def _fetch(
    key: object,
    label: str,
    progress: Progress,
    write: Callable[[Path], str | None],
    *,
    choice: str | None = None,
    refresh: bool = False,
) -> Fetched:
    """Return what a source gave before, or have `write` make an archive of it, and unpack that."""
    with _faults_of(label):
        if not refresh and (known := _cached(key)):
            return known
        with cache.working_on(key, lambda: progress(f"Waiting for another fetch of {label}")) as work:
            if not refresh and (known := _cached(key)):
                return known
            progress(f"Fetching the image {label}")
            pinned_name = write(work / "archive")
            with open_archive(os.path.realpath(work / "archive"), choice, str(work)) as packed:
                unpacked = _unpack(packed, label, progress)
            cache.remember(key, Source(label=label, digest=unpacked.digest, pinned_name=pinned_name))
            return Fetched(unpacked, pinned_name)


def _cached(key: object) -> Fetched | None:
    source = cache.recall(key)
    return Fetched(unpacked, source.pinned_name) if source and (unpacked := cache.use(source.digest)) else None


def _unpack(packed: Packed, label: str, progress: Progress) -> Unpacked:
    cache.use(packed.digest)  # before the work's lock, in the order in which pruning takes them
    with cache.working_on(packed.digest, lambda: progress(f"Waiting for another unpacking of {label}")) as work:
        if known := cache.use(packed.digest):
            return known
        flattener = Flattener(str(work / "root"))
        for number, (digest, open_layer) in enumerate(packed.layers, 1):
            progress(f"Unpacking {label}: layer {number} of {len(packed.layers)}")
            with open_layer() as layer:
                if flattener.apply(layer) != digest:
                    raise ValueError(f"layer {number} does not match its digest, so it is damaged or was altered")
        flattener.finish()
        settings = packed.settings
        pairs = (variable.partition("=") for variable in settings.env or () if "\0" not in variable)
        unpacked = Unpacked(
            digest=packed.digest,
            env={name: value for name, is_set, value in pairs if name and is_set},
            user=settings.user or "",
            workdir=settings.working_dir or "",
            entrypoint=tuple(settings.entrypoint or ()),
            size_bytes=flattener.room.used_bytes,
        )
        cache.publish(work, unpacked)
        return unpacked


@contextlib.contextmanager
def _faults_of(label: str) -> Iterator[None]:
    try:
        yield
    except (OSError, *DAMAGE) as error:
        raise SandboxError(f"cannot use the image {label}: {error}") from error

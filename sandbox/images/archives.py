"""Finds an image's settings and layers in what `docker save`, an OCI tool or `skopeo copy dir:` wrote."""

import contextlib
import os
import platform
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

import msgspec

from sandbox.images.layers import Room
from sandbox.images.streams import CHUNK_BYTES, decompressed, digest_of
from sandbox.paths.files import open_regular, walk
from sandbox.paths.names import normalise

Members = dict[str, Callable[[], IO[bytes] | None]]
"""A way to open each file, by its absolute name within the archive."""

_MAX_JSON_BYTES = 16 << 20
_MAX_INDEXES = 8
_MACHINES = {"x86_64": ("amd64", "386"), "aarch64": ("arm64", "arm")}
_NAME_KEYS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")


class Settings(msgspec.Struct, rename="pascal"):
    """What an image asks for when it runs."""

    env: list[str] | None = None
    user: str | None = None
    working_dir: str | None = None
    entrypoint: list[str] | None = None


class _RootFs(msgspec.Struct):
    diff_ids: list[str] | None = None


class _Platform(msgspec.Struct):
    os: str = ""
    architecture: str = ""

    def fits(self) -> bool:
        own = _MACHINES.get(platform.machine(), (platform.machine(),))
        return self.os in ("", "linux") and self.architecture in ("", *own)


class _Config(_Platform, kw_only=True):
    rootfs: _RootFs
    config: Settings | None = None


class _Descriptor(msgspec.Struct):
    digest: str
    platform: _Platform = msgspec.field(default_factory=_Platform)
    annotations: dict[str, str] = {}


class _Manifest(msgspec.Struct):
    """Of one image or, with `manifests`, an index of several."""

    manifests: list[_Descriptor] = []
    config: _Descriptor | None = None
    layers: list[_Descriptor] = []


class _Saved(msgspec.Struct, rename="pascal"):
    config: str
    layers: list[str] | None = None
    repo_tags: list[str] | None = None


class Packed(NamedTuple):
    """An image that is yet to be unpacked."""

    digest: str
    """Of its configuration, which holds the digest of each layer. Docker calls it the image's ID."""
    settings: Settings
    layers: list[tuple[str, Callable[[], IO[bytes]]]]
    """The digest that each must have once it is decompressed, and a way to open it."""


@contextlib.contextmanager
def open_archive(path: str, name: str | None, work: str) -> Iterator[Packed]:
    """Open a tar, compressed or not, or a folder. `name` chooses among several images. Raises OSError or `DAMAGE`."""
    with contextlib.ExitStack() as stack:
        members = _folder_members(path) if os.path.isdir(path) else _tar_members(path, work, stack)
        yield _Archive(members).image(name)


def _folder_members(folder: str) -> Members:
    def opener(path: str) -> Callable[[], IO[bytes]]:
        return lambda: open_regular(os.path.realpath(path))

    return {f"/{name}": opener(entry.path) for name, entry in walk(folder)}


def _tar_members(path: str, work: str, stack: contextlib.ExitStack) -> Members:
    file: IO[bytes] = stack.enter_context(open_regular(path))
    if (content := decompressed(file)) is not file:  # layers are read in another order than they are stored
        file, room = stack.enter_context(tempfile.TemporaryFile(dir=work)), Room(work)  # noqa: SIM115 - the stack has it
        while chunk := content.read(CHUNK_BYTES):
            room.take(len(chunk))
            file.write(chunk)
        file.seek(0)
    try:
        tar = stack.enter_context(tarfile.open(fileobj=file, mode="r:"))  # noqa: SIM115 - the stack has it
    except tarfile.ReadError:
        raise ValueError("it is no tar archive; `docker save` writes one") from None

    def opener(member: tarfile.TarInfo) -> Callable[[], IO[bytes] | None]:
        return lambda: tar.extractfile(member)

    return {normalise(f"/{member.name}"): opener(member) for member in tar}


class _Archive:
    def __init__(self, members: Members) -> None:
        self._members = members

    def image(self, name: str | None) -> Packed:
        top = next((path for path in ("/manifest.json", "/index.json") if path in self._members), None)
        if top is None:
            raise ValueError("it has no manifest.json or index.json; `docker save` writes one, and `docker export` not")
        listing = msgspec.json.decode(self._read(top), type=list[_Saved] | _Manifest)
        if isinstance(listing, list):
            saved = listing[_choose([each.repo_tags or [] for each in listing], name)]
            config_path, layer_paths = saved.config, saved.layers or []
        else:
            config_path, layer_paths = self._parts(listing, name)
        data = self._read_blob(config_path)
        config = msgspec.json.decode(data, type=_Config)
        if not config.fits():
            raise ValueError(f"it is for {config.os}/{config.architecture}, and this machine is {platform.machine()}")
        if len(digests := config.rootfs.diff_ids or []) != len(layer_paths):
            raise ValueError(f"it has {len(layer_paths)} layers, and its configuration lists {len(digests)}")
        layers = [(digest, self._opener(path)) for digest, path in zip(digests, layer_paths, strict=True)]
        return Packed(digest_of(data), config.config or Settings(), layers)

    def _parts(self, manifest: _Manifest, name: str | None) -> tuple[str, list[str]]:
        """Go down through the indexes to this machine's image, and return the paths of its parts."""
        for _ in range(_MAX_INDEXES):
            if manifest.config:
                return self._blob(manifest.config), [self._blob(layer) for layer in manifest.layers]
            if not (fitting := [each for each in manifest.manifests if each.platform.fits()]):
                break
            names = [[each.annotations[key] for key in _NAME_KEYS if key in each.annotations] for each in fitting]
            if any(names) or len({each.platform.architecture for each in fitting}) == 1:
                chosen = fitting[_choose(names, name)]
            else:  # one image, for both the 64-bit and the 32-bit form of this machine
                chosen = max(fitting, key=lambda each: each.platform.architecture.endswith("64"))
            manifest, name = msgspec.json.decode(self._read_blob(self._blob(chosen)), type=_Manifest), None
        raise ValueError(f"it has no image for Linux on {platform.machine()}")

    def _blob(self, descriptor: _Descriptor) -> str:
        algorithm, _, value = descriptor.digest.partition(":")
        return f"/{value}" if f"/{value}" in self._members else f"/blobs/{algorithm}/{value}"

    def _opener(self, path: str) -> Callable[[], IO[bytes]]:
        def open_member() -> IO[bytes]:
            with contextlib.suppress(KeyError, RecursionError):  # also a link to nothing, or to itself
                if file := self._members[normalise(f"/{path}")]():
                    return file
            raise ValueError(f"it lacks {path}")

        return open_member

    def _read(self, path: str) -> bytes:
        with self._opener(path)() as file:
            return file.read(_MAX_JSON_BYTES)

    def _read_blob(self, path: str) -> bytes:
        """Read a file that is named after its digest."""
        data, named = self._read(path), os.path.basename(path).removesuffix(".json").removeprefix("sha256:")
        if len(named) == 64 and digest_of(data) != f"sha256:{named}":
            raise ValueError(f"{path} does not match its digest")
        return data


def _choose(names: list[list[str]], wanted: str | None) -> int:
    """Return the position of the wanted image, or of the only one."""
    spellings = (f"/{wanted}", f"/{wanted}:latest")
    found = [n for n, own in enumerate(names) if not wanted or any(f"/{name}".endswith(spellings) for name in own)]
    if len(found) != 1:
        known = ", ".join(own[0] if own else "one with no name" for own in names) or "none"
        raise ValueError(f"`name` must choose one of the images in it, which are: {known}")
    return found[0]

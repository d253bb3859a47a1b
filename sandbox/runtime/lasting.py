"""Copies that outlast their sandbox. Each start brings in what has changed in the project and not in them."""

import filecmp
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sandbox.evidence.codec import from_json, to_json
from sandbox.paths.files import unlock, walk, write_atomically
from sandbox.paths.names import join

_GIVEN = "given.json"


class Given(NamedTuple):
    """What a path held when it last came from the project."""

    mode: int
    size_bytes: int
    modified_ns: int
    target: str


def given_files(folder: str) -> dict[str, Given]:
    """Return that, by guest path, for the copies that last in a folder."""
    file = Path(folder).with_name(_GIVEN)
    return from_json(file.read_bytes(), dict[str, Given]) if file.exists() else {}


def describe(path: str) -> Given | None:
    """Describe a path as far as that tells of a change. A folder is only a folder."""
    try:
        about = os.lstat(path)
    except OSError:
        return None
    if stat.S_ISREG(about.st_mode):
        return Given(about.st_mode, about.st_size, about.st_mtime_ns, "")
    return Given(stat.S_IFMT(about.st_mode), 0, 0, os.readlink(path) if stat.S_ISLNK(about.st_mode) else "")


def merge(skeleton: str, folder: str, tops: Iterable[str]) -> None:
    """Bring fresh copies into the lasting ones. Where both have changed, the sandbox's own version stays."""
    given, fresh = given_files(folder), {path: describe(skeleton + path) for path in _paths(skeleton, tops)}
    for path in sorted(given.keys() - fresh.keys(), reverse=True):
        if _is_reachable(folder + path) and describe(folder + path) in (given[path], None) and _remove(folder + path):
            del given[path]
    for top in tops:
        if _is_reachable(os.path.dirname(folder + top)):
            os.makedirs(os.path.dirname(folder + top), exist_ok=True)
    for path, new in sorted(fresh.items()):
        source, own = skeleton + path, folder + path
        if new is None or new == given.get(path) or not _is_reachable(own):
            continue
        kept = describe(own)
        was_applied = kept and stat.S_ISREG(new.mode & kept.mode) and filecmp.cmp(source, own, shallow=False)
        if kept == new or ((kept in (given.get(path), None) or was_applied) and _remove(own) and _copy(source, own)):
            given[path] = new
    write_atomically(Path(folder).with_name(_GIVEN), to_json(given, indent=None).encode())


def _paths(skeleton: str, tops: Iterable[str]) -> Iterator[str]:
    for top in tops:
        yield top
        yield from (join(top, name) for name, _ in (walk(skeleton + top) if os.path.isdir(skeleton + top) else ()))


def _is_reachable(path: str) -> bool:
    """The agent may have put a link in a folder's place."""
    return os.path.realpath(parent := os.path.dirname(path)) == parent and not os.path.isfile(parent)


def _remove(path: str) -> bool:
    if (parent := describe(os.path.dirname(path))) is None:
        return True
    unlock(os.path.dirname(path), os.lstat(os.path.dirname(path)).st_mode)
    is_folder = (own := describe(path)) and stat.S_ISDIR(own.mode)
    if is_folder and os.listdir(path):
        return False
    if own and stat.S_ISDIR(parent.mode):
        (os.rmdir if is_folder else os.unlink)(path)
    return True


def _copy(source: str, target: str) -> bool:
    if not os.path.isdir(os.path.dirname(target)):
        return False  # the agent has removed its folder
    if stat.S_ISDIR((about := os.lstat(source)).st_mode):
        os.mkdir(target)
        os.chmod(target, about.st_mode)
    else:
        shutil.copy2(source, target, follow_symlinks=False)
    os.lchown(target, about.st_uid, about.st_gid)
    return True

"""Copies that outlast their sandbox. Each start brings in what has changed in the project and not in them."""

import filecmp
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from sandbox.errors import SandboxError
from sandbox.evidence.codec import from_json, to_json
from sandbox.paths.files import sha256_of, unlock, walk, write_atomically
from sandbox.paths.git_files import git_folder, staged_digest
from sandbox.paths.names import join

_GIVEN = "given.json"


@dataclass(frozen=True, slots=True)
class Given:
    """What a path held when it last came from the project."""

    mode: int
    size_bytes: int
    modified_ns: int
    target: str
    staged: str = ""
    """Of git's index."""
    sha256: str = field(default="", compare=False)
    """Of a file. It is consulted only when the rest differs."""


def given_files(folder: str) -> dict[str, Given]:
    """Return that, by guest path, for the copies that last in a folder."""
    file = Path(folder).with_name(_GIVEN)
    try:
        return from_json(file.read_bytes(), dict[str, Given]) if file.exists() else {}
    except ValueError:
        hint = f"apply its last run, and start afresh with `sandbox named remove {file.parent.name}`"
        raise SandboxError(f"{file} is damaged", hint) from None


def describe(path: str) -> Given | None:
    """Describe a path as far as that tells of a change. A folder is only a folder."""
    try:
        about = os.lstat(path)
    except OSError:
        return None
    if stat.S_ISREG(about.st_mode):
        return Given(about.st_mode, about.st_size, about.st_mtime_ns, "", staged_digest(path, path))
    return Given(stat.S_IFMT(about.st_mode), 0, 0, os.readlink(path) if stat.S_ISLNK(about.st_mode) else "")


def merge(skeleton: str, folder: str, tops: Iterable[str]) -> None:
    """Bring fresh copies into the lasting ones. Where both have changed, the sandbox's own version stays."""
    given, fresh = given_files(folder), {path: describe(skeleton + path) for path in _paths(skeleton, tops)}
    changed = [path for path in given.keys() | fresh.keys() if fresh.get(path) != given.get(path)]
    changed = [path for path in changed if _is_reachable(folder + path)]
    free = {path for path in changed if _gives_way(folder + path, skeleton + path, given.get(path))}
    for path in set(changed) - free:
        if (new := fresh.get(path)) and path in given and _is_only_touched(skeleton + path, new, given[path]):
            given[path] = replace(new, sha256=given[path].sha256)
    # With the project's branches over its own index, the sandbox's next commit would undo the project's.
    diverged = {git_folder(path) for path in changed if path not in free and _is_news(fresh.get(path), given.get(path))}
    free = {path for path in free if git_folder(path) not in diverged - {None}}
    for path in sorted(free - fresh.keys(), reverse=True):
        if _remove(folder + path):
            del given[path]
    for top in tops:
        if _is_reachable(os.path.dirname(folder + top)):
            os.makedirs(os.path.dirname(folder + top), exist_ok=True)
    for path, new in sorted(fresh.items()):
        own = folder + path
        is_due = path in free and _is_reachable(own)
        if new and is_due and (describe(own) == new or (_remove(own) and _copy(skeleton + path, own))):
            given[path] = replace(new, sha256=sha256_of(skeleton + path)) if stat.S_ISREG(new.mode) else new
    _store(folder, given)


def note_applied(folder: str, applied: Mapping[str, Given | None]) -> None:
    """Take it that the project now has these, by guest path, so that later changes on either side start from them."""
    _store(folder, {path: one for path, one in (given_files(folder) | dict(applied)).items() if one})


def _store(folder: str, given: dict[str, Given]) -> None:
    write_atomically(Path(folder).with_name(_GIVEN), to_json(given, indent=None).encode())


def _is_news(new: Given | None, old: Given | None) -> bool:
    return new != old and not (new and old and new.staged and new.staged == old.staged)


def _gives_way(own: str, source: str, given: Given | None) -> bool:
    """Say whether the sandbox would lose nothing of its own if it took the project's version."""
    kept, new = describe(own), describe(source)
    if not _is_news(kept, given) or not _is_news(kept, new):
        return True
    if kept is None or not _are_like_files(kept, new or kept):
        return False
    is_the_same = new is not None and filecmp.cmp(source, own, shallow=False)
    return is_the_same or (given is not None and _is_only_touched(own, kept, given))


def _is_only_touched(path: str, now: Given, given: Given) -> bool:
    return _are_like_files(now, given) and now.size_bytes == given.size_bytes and sha256_of(path) == given.sha256


def _are_like_files(one: Given, other: Given) -> bool:
    return stat.S_ISREG(one.mode) and stat.S_ISREG(other.mode) and not (one.mode ^ other.mode) & stat.S_IXUSR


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

"""Writes checked changes into the project. Each file arrives whole, and no link is followed on the way to it."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sandbox.changes.capture import Change, State
from sandbox.changes.review import Review
from sandbox.errors import SandboxError
from sandbox.launcher import is_root
from sandbox.runtime.lasting import Given, describe, note_applied
from sandbox.store.named import is_named_copies


def apply(review: Review, changes: Sequence[Change]) -> None:
    """Make the changes, given parents first. If it is cut short, checking and applying again completes it."""
    steps = [(_remove, change) for change in reversed(changes) if _must_make_way(change)]
    for step, change in steps + [(_create, change) for change in changes if change.after]:
        parent, name = os.path.split(change.host_path)
        try:
            with _open_folder(parent) as folder:
                step(review, change, folder, name)
        except OSError as error:
            raise SandboxError(
                f"could not change {review.name(change.host_path)}: {error.strerror}",
                "some changes may have been made: put this right, and apply again to make the rest",
            ) from error
    if (copies := review.plan.lasts_in) and is_named_copies(copies):
        note_applied(copies, {change.guest_path: _as_applied(change) for change in changes})


def _as_applied(change: Change) -> Given | None:
    now = describe(change.host_path)
    return replace(now, sha256=change.after.sha256) if now and change.after else None


def _must_make_way(change: Change) -> bool:
    before, after = change.before, change.after
    return before is not None and (after is None or "folder" in (before.kind, after.kind))


@contextlib.contextmanager
def _open_folder(path: str) -> Iterator[int]:
    flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
    fd = os.open("/", flags)
    try:
        for name in filter(None, path.split("/")):
            fd, parent = os.open(name, flags, dir_fd=fd), fd
            os.close(parent)
        yield fd
    finally:
        os.close(fd)


def _remove(_: Review, change: Change, folder: int, name: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        (os.rmdir if change.before and change.before.kind == "folder" else os.unlink)(name, dir_fd=folder)


def _create(review: Review, change: Change, folder: int, name: str) -> None:
    try:
        model = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        model = os.fstat(folder)
    match change.after:
        case State(kind="folder"):
            os.mkdir(name, dir_fd=folder)
            _hand_over(name, folder, model)
        case State() as after:
            part = f".sandbox-{os.urandom(6).hex()}"
            try:
                _write(review, after, folder, part)
                _hand_over(part, folder, model)
                os.rename(part, name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(part, dir_fd=folder)


def _write(review: Review, state: State, folder: int, name: str) -> None:
    if state.kind == "link":
        os.symlink(state.target, name, dir_fd=folder)
        return
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with review.open(state) as stored, open(os.open(name, flags, 0o600, dir_fd=folder), "wb") as file:
        shutil.copyfileobj(stored, file, 1 << 20)
        os.chmod(file.fileno(), state.mode)


def _hand_over(name: str, folder: int, model: os.stat_result) -> None:
    """Under root, leave the project to its owner."""
    if is_root():
        with contextlib.suppress(PermissionError):  # a network file system may not trust root
            os.chown(name, model.st_uid, model.st_gid, dir_fd=folder, follow_symlinks=False)

"""The final content of the files that rules name, kept with the fold so that an audit can read it again."""

import hashlib
import os
import posixpath
import shutil
from pathlib import Path, PurePosixPath

from sandbox.plan.model import OUTPUT, PRIVATE_PATHS, WORKSPACE, Bind, Content, Plan
from sandbox.store.files import open_regular, read_regular

MAX_BYTES = 64 << 20


def keep_final_files(plan: Plan, folder: Path) -> list[str]:
    """Copy each file that a rule names into `final/`, once all is collected. Returns gaps."""
    rules = [*plan.rules, *(rule for turn in plan.turns for rule in turn.rules)]
    gaps = []
    for guest_path in dict.fromkeys(_absolute(rule.subject) for rule in rules if rule.action == "file"):
        if not _is_kept(plan, guest_path):
            gaps.append(f"a rule names {guest_path}, but only outputs and visible files outlast the sandbox")
            continue
        source = _source(plan, folder, guest_path)
        if source is None:
            continue
        if (len(source) if isinstance(source, bytes) else source.lstat().st_size) > MAX_BYTES:
            gaps.append(f"a rule names {guest_path}, which is larger than the {MAX_BYTES >> 20} MiB that rules read")
            continue
        kept = _kept_path(folder, guest_path)
        kept.parent.mkdir(exist_ok=True)
        if isinstance(source, bytes):
            kept.write_bytes(source)
        else:
            with open_regular(source) as original, kept.open("wb") as copy:
                shutil.copyfileobj(original, copy)
    return gaps


def read_final_file(folder: Path, guest_path: str) -> bytes | None:
    """Return what was kept of a file, or None if it did not exist when the fold ended."""
    try:
        return read_regular(_kept_path(folder, _absolute(guest_path)), MAX_BYTES)
    except OSError:
        return None


def _absolute(guest_path: str) -> str:
    return posixpath.normpath(posixpath.join(WORKSPACE, guest_path))


def _kept_path(folder: Path, guest_path: str) -> Path:
    return folder / "final" / hashlib.sha256(os.fsencode(guest_path)).hexdigest()[:32]


def _below(guest_path: str, guest_folder: str) -> bool:
    return PurePosixPath(guest_path).is_relative_to(guest_folder)


def _is_writable(plan: Plan, guest_path: str) -> bool:
    return any(entry.writable and _below(guest_path, entry.guest_path) for entry in plan.entries)


def _is_kept(plan: Plan, guest_path: str) -> bool:
    private = any(_below(guest_path, path) for path in PRIVATE_PATHS if path != OUTPUT)
    return not private or _is_writable(plan, guest_path)


def _source(plan: Plan, folder: Path, guest_path: str) -> Path | bytes | None:
    if _below(guest_path, OUTPUT):
        return _regular(folder / "output" / posixpath.relpath(guest_path, OUTPUT))
    if _is_writable(plan, guest_path):
        pass  # CHANGES
    for node in plan.nodes:
        if isinstance(node, Content) and node.guest_path == guest_path:
            return node.data
        if isinstance(node, Bind) and _below(guest_path, node.guest_path):
            return _regular(Path(node.host_path, posixpath.relpath(guest_path, node.guest_path)))
    return None


def _regular(path: Path) -> Path | None:
    """On the host, a link in a visible folder may lead to an answer."""
    return path if os.path.isfile(path) and os.path.realpath(path) == str(path) else None

"""The content of the files that rules name, at the end of the fold or of a turn, kept so that an audit can read it."""

import errno
import hashlib
import os
from contextlib import suppress
from pathlib import Path

import anyio.to_thread

from sandbox.errors import SandboxError
from sandbox.paths.files import read_regular, write_atomically
from sandbox.plan.model import OUTPUT, Plan
from sandbox.runtime.live import LiveSandbox
from sandbox.runtime.secrets import Redactor

MAX_TEXT_BYTES = (64 << 20) + 4
"""More than a rule searches, in any encoding, so the invigilator always sees that a longer text was cut."""


async def keep_final_files(plan: Plan, live: LiveSandbox, folder: Path, turn: int = 0) -> None:
    """Copy into `final/` each file that is judged as a turn ends, or with no turn, as the fold does.

    It is opened inside, so no link can lead to the host. The fold's last outputs are collected anyway.
    """
    for name, guest_path in _named_by(plan, turn).items():
        if name.startswith(OUTPUT + "/"):
            continue
        # If a limit has stopped the sandbox, nothing is kept, and the rule is undecided.
        with suppress(OSError, SandboxError):
            try:
                descriptor = await live.open(guest_path, os.O_RDONLY)
            except (FileNotFoundError, NotADirectoryError):
                descriptor = None
            await anyio.to_thread.run_sync(_keep, live.redactor, descriptor, _kept_path(folder, name))


def note_outputs_left_behind(plan: Plan, folder: Path) -> None:
    """Mark as unknown each output that a rule names and that was not collected, since it may have existed."""
    for guest_path in _named_by(plan):
        if guest_path.startswith(OUTPUT + "/") and not os.path.lexists(_output_path(folder, guest_path)):
            _kept_path(folder, guest_path).parent.mkdir(exist_ok=True)
            _kept_path(folder, guest_path).with_suffix(".unknown").touch()


def read_final_file(folder: Path, guest_path: str) -> bytes | None:
    """Return the content kept for a rule's `kept_as`, or None if there was no such file. Raises OSError if unknown."""
    kept = _kept_path(folder, guest_path)
    if guest_path.startswith(OUTPUT + "/") and not kept.with_suffix(".unknown").exists():
        try:
            return read_regular(_output_path(folder, guest_path), MAX_TEXT_BYTES)
        except (FileNotFoundError, NotADirectoryError):
            return None
    if kept.with_suffix(".absent").exists():
        return None
    if not kept.exists():
        raise OSError(errno.ENODATA, "its final content was not kept")
    return read_regular(kept, MAX_TEXT_BYTES)


def _named_by(plan: Plan, turn: int = 0) -> dict[str, str]:
    return {rule.kept_as: rule.guest_path for rule in plan.all_rules if rule.action == "file" and rule.at_turn == turn}


def _output_path(folder: Path, guest_path: str) -> Path:
    return folder / "output" / guest_path.removeprefix(OUTPUT + "/")


def _keep(redactor: Redactor, descriptor: int | None, kept: Path) -> None:
    data = b""
    if descriptor is not None:
        with open(descriptor, "rb") as file:
            data = redactor.redact(file.read(MAX_TEXT_BYTES))
    kept.parent.mkdir(exist_ok=True)
    write_atomically(kept.with_suffix(".absent") if descriptor is None else kept, data)


def _kept_path(folder: Path, guest_path: str) -> Path:
    return folder / "final" / hashlib.sha256(os.fsencode(guest_path)).hexdigest()[:32]

"""Moves what a stopped sandbox left in its scratch folder into the run: at once, or after a crash.

Before the first command, the scratch folder gets a note of all that collecting needs, and the fold's
folder claims it. It then stays, whatever happens to the launcher, until the attempt has been sealed.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from sandbox.changes.capture import Snapshot, write_changes
from sandbox.errors import SandboxError
from sandbox.evidence.codec import from_json, to_json
from sandbox.evidence.gaps import Gap
from sandbox.evidence.results import TrialKey
from sandbox.paths.files import read_regular
from sandbox.paths.names import nearest
from sandbox.plan.model import OUTPUT, Plan
from sandbox.runtime.collect import collect_folder, reclaim
from sandbox.runtime.event_log import LogCopier, open_dead_log, unredacted_events
from sandbox.runtime.root import Root
from sandbox.runtime.scratch import Scratch
from sandbox.runtime.secret_digests import DigestRedactor, SecretDigests
from sandbox.runtime.secrets import Redactor
from sandbox.store.folds import RESULT, FoldRecord
from sandbox.store.seals import SEAL
from sandbox.trial.auditing import judge_and_seal
from sandbox.trial.faults import describe

INTERRUPTED = Gap("cut_short", "the attempt was interrupted before its end")
CLAIM = ".scratch"
"""In a fold's folder: names the scratch folder of an attempt that is not stored yet."""
_NOTE = "remains.json"
_NO_RESUME = "no-resume"
_PATIENCE_S = 30


@dataclass(frozen=True, slots=True, kw_only=True)
class Remains:
    """The note in the scratch folder."""

    fold_dir: str
    run_id: str
    key: TrialKey
    root: Root
    baseline: Snapshot
    secrets: SecretDigests

    def claim(self, scratch: Scratch, *, resumable: bool) -> None:
        """Keep the scratch folder until the fold's claim is deleted."""
        (scratch.path / _NOTE).write_text(to_json(replace(self, root=replace(self.root, views={})), indent=None))
        if not resumable:
            (scratch.path / _NO_RESUME).touch()
        scratch.claim(Path(self.fold_dir, CLAIM))


def collect_outputs(plan: Plan, root: Root, held: Mapping[str, int], redactor: Redactor, target: Path) -> list[str]:
    """Copy out the output folder, what the policy names first. Return warnings of what was left behind."""
    named = [wanted.path for wanted in plan.outputs]
    return collect_folder(root, held, OUTPUT, target, plan.limits.output_bytes, redactor, first=named)


def collect_work(plan: Plan, remains: Remains, held: Mapping[str, int], redactor: Redactor, folder: Path) -> list[str]:
    """Store the edits and the transcript. Return warnings of what was left behind."""
    warnings = []
    if any(entry.writable for entry in plan.entries):
        warnings += write_changes(plan, remains.root, remains.baseline, _emptied(folder / "changes"), redactor)
    if held or not _has_transcript_in_memory(plan, remains.root):  # or else what was stored of it is all there is
        warnings += _collect_transcript(plan, remains.root, held, redactor, folder)
    return warnings


def set_aside(plan: Plan, root: Root, held: Mapping[str, int], redactor: Redactor, scratch: Path) -> None:
    """Move to the scratch folder what is in memory and would go with the sandbox, as far as there is room."""
    if _has_transcript_in_memory(plan, root):
        with suppress(OSError):
            _collect_transcript(plan, root, held, redactor, scratch)
    with suppress(OSError):
        collect_outputs(plan, root, held, redactor, scratch / "output")


def _collect_transcript(plan: Plan, root: Root, held: Mapping[str, int], redactor: Redactor, folder: Path) -> list[str]:
    if not plan.transcript:
        return []
    target = _emptied(folder / "transcript")
    return collect_folder(root, held, plan.transcript, target, plan.limits.output_bytes, redactor)


def _has_transcript_in_memory(plan: Plan, root: Root) -> bool:
    in_memory = {mount.guest_path for mount in root.mounts if mount.kind == "tmpfs"}
    return nearest(plan.transcript or "/", {*in_memory, *root.copies}) in in_memory


def is_unstored(record: FoldRecord) -> bool:
    """Return whether the latest attempt's work is still in its scratch folder."""
    return os.path.lexists(record.dir / CLAIM) and not os.path.lexists(record.dir / SEAL)


def rescue(record: FoldRecord) -> None:
    """Store and seal an attempt whose launcher could not, or raise SandboxError and leave its work where it is."""
    try:
        path = _claimed_by(record)
    except FileNotFoundError:
        return _seal_as_it_is(record, [])
    deadline = time.monotonic() + _PATIENCE_S
    while not (scratch := Scratch.take(path)):
        if not path.exists():
            _seal_as_it_is(record, [f"its work could not be rescued: {path} is gone, or is on another machine"])
            return (record.dir / CLAIM).unlink()
        if time.monotonic() > deadline:
            raise SandboxError(f"another process holds the earlier attempt's work, in {path}", "resume when it ends")
        time.sleep(0.05)  # another launcher's sweep is looking at it
    try:
        return _rescue(record, scratch)
    except (OSError, ValueError) as error:
        message = f"the earlier attempt could not be stored ({describe(error)}), so its work stays in {path}"
        raise SandboxError(message, f"make room and resume again, or give it up: rm {record.dir / CLAIM}") from error
    finally:
        scratch.release()


@cache
def rescue_abandoned(scratch_parent: Path) -> None:
    """Store the killed runs that nobody can resume: those of `sandbox exec` and the API. Once in a process."""
    for marker in list(scratch_parent.glob(f"*/{_NO_RESUME}")):
        if not (scratch := Scratch.take(marker.parent)):
            continue
        with suppress(Exception):  # it stays for the next try, and is no fault of this run
            remains = _read_note(scratch)
            record = FoldRecord(Path(remains.fold_dir), remains.run_id, remains.key)
            if _claimed_by(record) == scratch.path:
                _rescue(record, scratch)
                if (seal := record.seal()) and not record.stored_result():
                    record.write_result(seal.result)
        scratch.release()


def _claimed_by(record: FoldRecord) -> Path:
    return Path(os.fsdecode(read_regular(record.dir / CLAIM)))


def _seal_as_it_is(record: FoldRecord, warnings: Sequence[str]) -> None:
    if not any(os.path.lexists(record.dir / name) for name in (SEAL, RESULT)):
        judge_and_seal(record, replace(record.ending(), warnings=tuple(warnings)), [INTERRUPTED])


def _read_note(scratch: Scratch) -> Remains:
    return from_json(read_regular(scratch.path / _NOTE), Remains)


def _rescue(record: FoldRecord, scratch: Scratch) -> None:
    if is_unstored(record):
        remains = _read_note(scratch)
        if (remains.run_id, remains.key) != (record.run_id, record.key):
            raise ValueError("that folder is another fold's")
        redactor, ended = DigestRedactor(remains.secrets), record.ending()
        _copy_log(scratch, record, redactor)
        reclaim(remains.root, {})
        warnings = collect_work(plan := record.plan(), remains, {}, redactor, record.dir)
        for target in (record.output, record.dir / "transcript"):
            if (scratch.path / target.name).is_dir():  # the launcher lived to put it there, redacted
                shutil.copytree(scratch.path / target.name, target, dirs_exist_ok=True)
        if plan.transcript and not (record.dir / "transcript").is_dir():
            warnings.append(f"its transcript is lost, as {plan.transcript} is in memory: keep it in the home folder")
        ended = replace(ended, warnings=(*ended.warnings, *warnings))
        (record.dir / RESULT).unlink(missing_ok=True)
        unredacted = partial(unredacted_events, scratch.path) if redactor else None
        judge_and_seal(record, ended, [INTERRUPTED], unredacted=unredacted, redact=redactor.redact_text)
    (record.dir / CLAIM).unlink(missing_ok=True)


def _copy_log(scratch: Scratch, record: FoldRecord, redactor: Redactor) -> None:
    with open_dead_log(scratch.path) as log:
        fcntl.flock(log, fcntl.LOCK_SH)  # the runner may still be writing its closing record
        stored = record.dir / "events.jsonl"
        copy = stored.with_name(".events.part")
        with copy.open("wb") as new:
            copier = LogCopier(log.fileno(), new.write, redactor)
            while copier.copy_some():
                pass
    # After a power cut, the run may hold more of the log than the scratch folder does.
    if _count_lines(copy) >= _count_lines(stored):
        copy.replace(stored)
    copy.unlink(missing_ok=True)


def _count_lines(path: Path) -> int:
    with suppress(FileNotFoundError), path.open("rb") as lines:
        return sum(1 for _ in lines)
    return 0


def _emptied(folder: Path) -> Path:
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)
    folder.mkdir()
    return folder

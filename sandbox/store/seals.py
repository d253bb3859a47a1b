"""The seal: a digest of each piece of a fold's evidence, taken as the fold ends.

It shows damage and careless edits. It is no signature: whoever can write the folder can seal it anew.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from sandbox.evidence.codec import from_json, to_json
from sandbox.evidence.gaps import Gap, GapKind
from sandbox.evidence.results import FoldResult, Judgement
from sandbox.paths.files import sha256_of, sync, walk, write_atomically

T = TypeVar("T")

SEAL = "seal.json"
_EVIDENCE = (
    *("plan.json", "events.jsonl", "leaks.json", "project.json", "stdout.log", "stderr.log"),
    *("conversation.jsonl", "arrivals.json", "output", "changes", "transcript", "turns", "final"),
)
_MOST_NAMED = 5
_MOST_SYNCED_SINGLY = 256
_KINDS_BY_TEXT: dict[str, GapKind] = {
    "the attempt was interrupted before its end": "cut_short",
    "a fault of ours cut the attempt or its evidence short": "cut_short",
    "a visible file changed between the leak scan and the fold's end": "source_changed",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Seal:
    """What one attempt left behind."""

    run_id: str
    result: FoldResult
    """As judged when it ended: with no score."""
    gaps: tuple[Gap | str, ...] = ()
    """Those that the evidence itself does not show, such as a source that changed."""
    files: dict[str, str] = field(default_factory=dict)
    """SHA-256 by relative path."""
    executables: tuple[str, ...] = ()
    """Object stores keep no modes."""
    judged_before_redaction: bool = False
    """The first release blotted secrets out first, and so could miss a try."""
    judgement: Judgement | None = None
    """The judgement of the unredacted events, if the stored ones would give a different one."""

    def typed_gaps(self) -> list[Gap]:
        """Return the gaps. The first release stored only their text."""
        return [gap if isinstance(gap, Gap) else Gap(_KINDS_BY_TEXT.get(gap, "recording"), gap) for gap in self.gaps]


def write_seal(
    folder: Path,
    run_id: str,
    result: FoldResult,
    gaps: tuple[Gap, ...],
    judgement: Judgement | None = None,
    *,
    durable: bool,
) -> None:
    """Seal the evidence that is in the folder now."""
    files = digest_files(folder, _EVIDENCE)
    executables = tuple(name for name in files if os.lstat(folder / name).st_mode & 0o100)
    if durable and len(files) > _MOST_SYNCED_SINGLY:
        os.sync()
    elif durable:
        for name in files:
            sync(folder / name)
    seal = Seal(
        run_id=run_id,
        result=result,
        gaps=gaps,
        files=files,
        executables=executables,
        judged_before_redaction=True,
        judgement=judgement,
    )
    write_atomically(folder / SEAL, to_checked_json(seal), durable=durable)


def digest_files(folder: Path, tops: Sequence[str]) -> dict[str, str]:
    """Return the SHA-256 of each file that is at or below one of the names in a folder."""
    return {name: sha256_of(folder / name) for name in _files(folder, tops)}


def to_checked_json(*parts: object) -> bytes:
    """Return a JSON object with the fields of all the parts and one more, `digest`, that covers the others."""
    body = {name: value for part in parts for name, value in json.loads(to_json(part, indent=None)).items()}
    return to_json({**body, "digest": _digest_body(body)}).encode()


def from_checked_json(data: bytes, kind: type[T]) -> T:
    """Parse what `to_checked_json` wrote, or raise ValueError if it was altered."""
    value, body = from_json(data, kind), json.loads(data)
    if body.pop("digest", None) != _digest_body(body):
        raise ValueError("it has been edited, and no longer matches its digest")
    return value


def find_damage(folder: Path, seal: Seal) -> list[str]:
    """Say how the evidence in the folder differs from what was sealed."""
    return compare_files(folder, _EVIDENCE, seal.files)


def compare_files(folder: Path, tops: Sequence[str], digests: dict[str, str]) -> list[str]:
    """Say what has changed since `digest_files` returned `digests`."""
    try:
        present = set(_files(folder, tops))
    except OSError as error:
        return [f"the evidence cannot be listed: {error}"]
    damage = []
    for name, digest in digests.items():
        try:
            if name not in present:
                damage.append(f"{name} was removed after the fold ended")
            elif sha256_of(folder / name) != digest:
                damage.append(f"{name} was cut or altered after the fold ended")
        except OSError as error:
            damage.append(f"{name} cannot be read: {error.strerror}")
    # The Finder leaves its file in each folder that someone looks at.
    added = sorted(name for name in present - digests.keys() if not name.endswith("/.DS_Store"))
    damage += [f"{name} was added after the fold ended" for name in added]
    if len(damage) > _MOST_NAMED:
        damage[_MOST_NAMED:] = [f"{len(damage) - _MOST_NAMED} more files differ from the seal"]
    return damage


def _files(folder: Path, tops: Sequence[str]) -> Iterator[str]:
    names = set(os.listdir(folder))
    for top in (name for name in tops if name in names):
        if (folder / top).is_symlink() or not (folder / top).is_dir():
            yield top
        else:
            yield from (f"{top}/{name}" for name, item in walk(folder / top) if not item.is_dir(follow_symlinks=False))


def _digest_body(body: object) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()

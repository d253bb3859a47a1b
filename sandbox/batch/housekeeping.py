"""The runs on this machine: what each holds, and whether it can go."""

import os
import shutil
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from sandbox.errors import SandboxError
from sandbox.evidence.results import VERDICTS, Verdict
from sandbox.paths.files import walk
from sandbox.store import runs
from sandbox.store.locks import hold, is_held
from sandbox.store.rulings import RULINGS
from sandbox.store.runs import INFO, Run
from sandbox.trial.remains import is_unstored

_CACHES = ("leaks", "fetched")


@dataclass(frozen=True, slots=True, kw_only=True)
class Listed:
    """A run as it is stored, with no audit. `sandbox runs --json` prints these fields."""

    id: str
    dir: str
    url: str | None = None
    kind: str = ""
    started_at: float
    project: str = ""
    trials: int = 0
    verdicts: dict[Verdict, int]
    """Of the trials that have a result."""
    size_bytes: int
    is_running: bool = False
    error: str | None = None
    """Why it cannot be read."""


def known_runs() -> list[Listed]:
    """Return this user's runs, wherever they were put, the newest first."""
    folders = [*(runs.state_folder() / "runs").glob(f"*/{INFO}"), *(Path(one, INFO) for one in runs.runs_elsewhere())]
    return sorted((listed(runs.local_path(info.parent)) for info in folders), key=lambda run: -run.started_at)


def listed(folder: Path) -> Listed:
    """Describe the run in a folder."""
    size_bytes = size_of(folder)
    try:
        run = runs.read_run(folder)
    except (SandboxError, OSError) as error:
        cause = error.message if isinstance(error, SandboxError) else str(error)
        started_at = folder.stat().st_mtime
        return Listed(
            id=folder.name, dir=str(folder), started_at=started_at, verdicts={}, size_bytes=size_bytes, error=cause
        )
    records = list(run.folds())
    verdicts = Counter(result.verdict for record in records if (result := record.stored_result()))
    return Listed(
        id=run.info.id,
        dir=str(folder),
        url=run.info.url,
        kind=run.info.kind,
        started_at=run.info.started_at,
        project=run.info.project,
        trials=len(records),
        verdicts={verdict: verdicts[verdict] for verdict in VERDICTS if verdicts[verdict]},
        size_bytes=size_bytes,
        is_running=is_held(folder),
    )


def size_of(folder: Path) -> int:
    """Return the disk that a folder takes, as far as it can be seen: a launcher may be moving its files."""
    total = 0
    with suppress(OSError):
        for _, entry in walk(folder):
            total += entry.stat(follow_symlinks=False).st_blocks * 512
    return total


def why_kept(one: Listed, *, named: bool) -> str | None:
    """Say why a run must be kept, if it must. One that the user has `named` is kept only while it is in use."""
    if one.is_running:
        return "a launcher holds it"
    if one.error:
        return None if named else "it cannot be read"
    run = runs.read_run(Path(one.dir))
    if any(map(is_unstored, run.folds())):
        return "it is running, or its work is still in a scratch folder: resume it"
    if named:
        return None
    if run.dir != runs.default_folder(run.info.id):
        return "it was put there with --out"
    if (run.dir / RULINGS).exists():
        return "it has rulings"
    return "its upload is not finished" if run.info.url and not _is_uploaded(run) else None


def _is_uploaded(run: Run) -> bool:
    from sandbox.store.remote import is_published  # fsspec is slow to import

    return all(is_published(record) for record in run.folds() if record.started())


def remove_run(folder: Path) -> None:
    """Delete a run, and the links to it. If this is cut short, what is left is still a run, and can be pruned."""
    with hold(folder):
        for path in sorted(folder.iterdir(), key=lambda path: path.name == INFO):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
    folder.rmdir()
    state = runs.state_folder()
    for link in (*state.glob("latest*"), *state.glob("elsewhere/*")):
        if os.path.realpath(link) == str(folder):
            link.unlink()


def caches() -> list[Path]:
    """Return the folders that only save time: what the leak scan has read, and copies of runs in stores."""
    return [folder for name in _CACHES if (folder := platformdirs.user_cache_path("sandbox") / name).is_dir()]

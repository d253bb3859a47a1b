"""Runs: making one, reading one, and remembering where they are."""

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import platformdirs

from sandbox.errors import SandboxError, UsageError
from sandbox.evidence.results import TrialKey
from sandbox.paths.files import PART, read_regular, write_atomically
from sandbox.paths.names import is_url
from sandbox.policy.ids import loose_id
from sandbox.store.folds import FoldRecord, folder_names
from sandbox.store.locks import LOCK
from sandbox.store.seals import from_checked_json, to_checked_json

FORMAT = 2
"""The newest format that this release reads.

A run is stored in the oldest format that can hold it. Format 2 is only for conditions, stages, token or cost
limits, and a scorer that is not `fresh`.
"""
INFO = "run.json"
INPUTS = "inputs.json"
LOG = "sandbox.log"
LATEST = "latest"
_RESTORE = "put back the file as it was written, from a copy of the run"

Location = str | os.PathLike[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class ConditionInfo:
    """One of a run's conditions."""

    name: str
    folds: tuple[str, ...]
    models: tuple[str, ...] = ()
    metric: str | None = None
    pass_mark: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class RunInfo:
    """What a run set out to do."""

    format: int = 1
    id: str
    kind: str
    """What made it: `launch`, `import`, `exec`, `api`, `inspect` or `harbor`."""
    started_at: float
    """Seconds since the epoch."""
    folds: tuple[str, ...]
    repeat: int = 1
    project: str = ""
    policy: str | None = None
    """The policy's file, if it has one."""
    metric: str | None = None
    pass_mark: float | None = None
    allow_leaks: bool = False
    max_cost: float | None = None
    url: str | None = None
    """The store that the run is published to."""
    conditions: tuple[ConditionInfo, ...] = ()
    """In the policy's order. The run's own metric and pass mark are those of the first."""
    models: tuple[str, ...] = ()
    """All that its trials are told to use."""
    model_options: tuple[str, ...] = ()
    """Those given with --model, which a resumed launch needs again."""
    commit: str | None = None
    """The project's, if it is in a git repository."""
    dirty: bool | None = None
    """Whether the project's files differed from that commit."""
    version: str | None = None
    """Of this package."""

    @property
    def keys(self) -> list[TrialKey]:
        """Each fold under each of its conditions, without their repeats."""
        has = {one.name: set(one.folds) for one in self.conditions}
        keys = [TrialKey(fold, name) for fold in self.folds for name in has if fold in has[name]]
        return keys or [TrialKey(fold) for fold in self.folds]

    def marks(self, condition: str | None) -> tuple[str | None, float | None]:
        """Return a condition's main metric and its pass mark, where the policy names them."""
        own = next((one for one in self.conditions if one.name == condition), self)
        return own.metric, own.pass_mark


@dataclass(frozen=True, slots=True, kw_only=True)
class FoldInputs:
    """What a fold was launched with, so that a resumed run can tell whether it still has the same."""

    digest: str
    tokens: tuple[str, ...] = ()
    """Its leak tokens, which a shared report leaves out."""
    content: str = ""
    """A digest that, unlike `digest`, goes by what the files hold. The first release kept none."""
    scorer: tuple[str, ...] = ()
    """The digests that identify the run's latest scorer."""
    image: str = ""
    """The digest of its image, once that has been fetched."""


@dataclass(frozen=True, slots=True)
class _Inputs:
    folds: dict[str, FoldInputs]
    conditions: dict[str, dict[str, FoldInputs]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Run:
    """A run's folder on this machine."""

    dir: Path
    info: RunInfo

    @property
    def published_at(self) -> str | None:
        """Its store. A copy that someone has made of a published run is theirs, and never writes to the store."""
        return self.info.url if self.dir == default_folder(self.info.id) else None

    def folds(self, fold_ids: Sequence[str] = (), conditions: Sequence[str] = ()) -> Iterator[FoldRecord]:
        """Return a record for each trial of the given folds and conditions, or of all, whether or not it has run."""
        names, folders = folder_names(self.info.folds), folder_names([one.name for one in self.info.conditions])
        wanted = {fold if fold in names else self._meant_by(fold) for fold in fold_ids} or names
        under = {name for spelling in conditions for name in self._conditions_meant_by(spelling)}
        keys = [key for key in self.info.keys if key.fold in wanted and (not under or key.condition in under)]
        if not keys:
            raise UsageError(f"run {self.info.id} has no fold {fold_ids[0]} under {conditions[0]}")
        top = self.dir / "folds"
        return (
            FoldRecord(
                top / folders.get(key.condition or "", "") / (names[key.fold] + (f"@{repeat}" if repeat > 1 else "")),
                self.info.id,
                TrialKey(key.fold, key.condition, repeat),
            )
            for key in keys
            for repeat in range(1, self.info.repeat + 1)
        )

    def conditions_named(self, spelling: str) -> list[str]:
        """Return the condition of that name, or all that --model made of it."""
        spellings = {spelling, *(f"{spelling}/{model}" for model in self.info.model_options)}
        return [one.name for one in self.info.conditions if one.name in spellings]

    def _conditions_meant_by(self, spelling: str) -> list[str]:
        if meant := self.conditions_named(spelling):
            return meant
        names = [one.name for one in self.info.conditions]
        hint = f"its conditions are {', '.join(names)}" if names else "it was launched with none"
        raise UsageError(f"run {self.info.id} has no condition {spelling}", hint)

    def _meant_by(self, spelling: str) -> str:
        if meant := next((fold for fold in self.info.folds if loose_id(fold) == loose_id(spelling)), None):
            return meant
        shown = ", ".join(self.info.folds[:20]) + (", ..." if self.info.folds[20:] else "")
        raise UsageError(f"run {self.info.id} has no fold {spelling}", f"its folds are {shown}")

    def inputs(self) -> dict[TrialKey, FoldInputs]:
        """Return each fold's inputs under each condition. There are none before a launch has passed its checks."""
        try:
            stored = from_checked_json(read_regular(self.dir / INPUTS), _Inputs)
        except FileNotFoundError:
            return {}
        except ValueError as error:
            raise UsageError(f"{self.dir / INPUTS} is damaged: {error}", _RESTORE) from error
        tables = [(None, stored.folds), *stored.conditions.items()]
        return {TrialKey(fold, name): inputs for name, folds in tables for fold, inputs in folds.items()}

    def write_inputs(self, inputs: dict[TrialKey, FoldInputs]) -> None:
        """Store each fold's inputs."""
        stored = _Inputs({})
        for key, own in inputs.items():
            (stored.conditions.setdefault(key.condition, {}) if key.condition else stored.folds)[key.fold] = own
        write_atomically(self.dir / INPUTS, to_checked_json(stored), durable=True)


def state_folder() -> Path:
    """Return the folder that holds runs unless they are sent elsewhere."""
    return platformdirs.user_state_path("sandbox").absolute()


def is_remote(location: Location | None) -> bool:
    """Return whether a location names a store other than this machine's file system."""
    return isinstance(location, str) and is_url(location) and not location.startswith("file://")


def local_path(location: Location) -> Path:
    """Return the real path that a location which `is_remote` rejects stands for."""
    return Path(os.path.realpath(os.path.expanduser(os.fspath(location).removeprefix("file://"))))


def default_folder(run_id: str) -> Path:
    """Return where a run is kept unless it is given a local folder of its own."""
    return local_path(state_folder() / "runs" / run_id)


def new_run_id() -> str:
    """Return an ID that sorts by time."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{os.urandom(4).hex()}"


def make_folder(out: Location | None, run_id: str) -> Path:
    """Make the folder for a new run, or raise UsageError if anything is in it."""
    folder = default_folder(run_id) if out is None else local_path(out)
    try:
        if out is None:
            state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        names = [name for name in os.listdir(folder) if name != LOCK and not name.endswith(PART)]
    except OSError as error:
        hint = "set XDG_STATE_HOME to a writable folder" if out is None else "choose another --out"
        raise UsageError(f"cannot keep a run in {folder}: {error.strerror}", hint) from error
    if INFO in names:
        raise UsageError(f"{folder} already holds a run", f"choose another --out, or continue with --resume {folder}")
    if names:
        raise UsageError(f"{folder} is not empty", "--out names the run's own folder: choose a new one")
    return folder


def write_info(folder: Path, info: RunInfo) -> Run:
    """Make an empty folder a run."""
    write_atomically(folder / INFO, to_checked_json(info), durable=info.kind == "launch")
    return Run(folder, info)


def create_run(
    out: Location | None = None,
    *,
    kind: str,
    fold: str = "1",
    condition: str | None = None,
    project: str = "",
    policy: str | None = None,
) -> tuple[Run, FoldRecord]:
    """Start a local run of one fold, and make it the latest."""
    if is_remote(out):
        raise UsageError(f"only a launch can be sent to a URL, such as {out}", "name a local folder")
    info = RunInfo(id=new_run_id(), kind=kind, started_at=time.time(), folds=(fold,), project=project, policy=policy)
    if condition:
        info = replace(info, format=2, conditions=(ConditionInfo(name=condition, folds=(fold,)),))
    run = write_info(make_folder(out, info.id), info)
    remember(run)
    return run, next(run.folds())


def remember(run: Run) -> None:
    """Make a run the latest, and let its ID find it wherever it is."""
    state = state_folder()
    # A run with an --out of its own must not need a writable home.
    with suppress(OSError):
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not run.dir.is_relative_to(local_path(state / "runs")):
            link = state / "elsewhere" / run.info.id
            if link.exists() and local_path(link) != run.dir:  # this is a copy, and the original must stay hidden
                link.rename(link.with_name(f"{link.name}.{os.urandom(4).hex()}"))
            _point(link, run.dir)
        _point(state / "latest", run.dir)
        if run.info.kind in ("launch", "import"):
            _point(state / "latest-launch", run.dir)


def _point(link: Path, target: Path) -> None:
    link.parent.mkdir(exist_ok=True)
    part = link.with_name(f".{os.urandom(4).hex()}{PART}")
    part.symlink_to(target)
    part.replace(link)


def runs_elsewhere() -> tuple[str, ...]:
    """Return the folders of this user's runs outside the state folder. No sandbox may show them."""
    try:
        links = list((state_folder() / "elsewhere").iterdir())
    except OSError:
        return ()
    return tuple(sorted({os.path.realpath(link) for link in links if os.path.exists(link / INFO)}))


def read_run(folder: Path) -> Run:
    """Open the run in a folder."""
    try:
        return Run(folder, parse_info(read_regular(folder / INFO), str(folder)))
    except (FileNotFoundError, NotADirectoryError):
        above = [parent for parent in folder.parents if (parent / INFO).is_file()]
        hint = f"it lies in the run {above[0]}: name that, with --fold" if above else "name the folder that holds it"
        raise UsageError(f"{folder} is not a run: it has no {INFO}", hint) from None


def parse_info(data: bytes, where: str) -> RunInfo:
    """Parse `run.json`. The format is checked first, since a newer one may have other fields."""
    try:
        version = json.loads(data)["format"]
        if version > FORMAT:
            message = f"{where} has run format {version}, and this release reads up to format {FORMAT}"
            raise UsageError(message, "upgrade sandbox")
        info = from_checked_json(data, RunInfo)
        if not (
            info.folds
            and all(one.folds for one in info.conditions)
            and info.repeat >= 1
            and re.fullmatch(r"[\w-]+", info.id)
        ):
            raise ValueError("it has no folds, or no ID")
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise SandboxError(f"{INFO} in {where} is damaged: {error}", _RESTORE) from error
    return info

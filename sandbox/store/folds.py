"""One fold's folder in a run: its latest attempt at the top, and earlier ones under `attempts/`."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from sandbox.errors import SandboxError
from sandbox.evidence.codec import from_json, to_json
from sandbox.evidence.conversation import CONVERSATION, Line, Omission, read_lines
from sandbox.evidence.events import Event, read_events
from sandbox.evidence.results import FoldResult, Judgement, TrialKey, with_judgement
from sandbox.paths.files import PART, open_regular, read_regular, write_atomically
from sandbox.plan.model import Plan
from sandbox.store.seals import SEAL, Seal, compare_files, digest_files, from_checked_json, to_checked_json

RESULT = "result.json"
NO_RESULT = f"{RESULT} is missing, unreadable or altered"
SCORE = "score"
ATTEMPTS = "attempts"
STAGES = "stages"
DURABLE_AFTER_S = 5.0
"""An attempt that took longer is worth waiting for the disk. A shorter one is cheaper to run again."""


def folder_names(fold_ids: Sequence[str]) -> dict[str, str]:
    """Give each ID, whatever it holds, a folder name of its own, also where letter case is ignored."""
    spellings = Counter(fold.lower() for fold in fold_ids)
    names = {}
    for fold in fold_ids:
        name = re.sub(r"[^A-Za-z0-9_.-]|^[.-]", "_", fold[:64])
        if not name or name != fold or spellings[fold.lower()] > 1:
            name += "+" + hashlib.sha256(fold.encode(errors="surrogatepass")).hexdigest()[:12]
        names[fold] = name
    return names


@dataclass(frozen=True, slots=True)
class _Origin:
    """What `result.json` holds beside the result. A fold can be scored again, so its seal cannot cover `score/`."""

    run_id: str
    score_files: dict[str, str]


@dataclass(frozen=True, slots=True)
class FoldRecord:
    """Where one trial is stored. The folder exists once it has started."""

    dir: Path
    run_id: str
    key: TrialKey
    shelved_as: int | None = None
    """The number of an earlier attempt."""
    stage_name: str | None = None
    """Of an earlier stage."""

    @property
    def fold(self) -> str:
        """The fold's ID."""
        return self.key.fold

    @property
    def run_dir(self) -> Path:
        """The folder of its run."""
        return self.dir.parents[
            1 + (self.key.condition is not None) + 2 * (bool(self.shelved_as) + bool(self.stage_name))
        ]

    @property
    def output(self) -> Path:
        """The collected outputs."""
        return self.dir / "output"

    def ending(self) -> FoldResult:
        """Return how the attempt ended, as far as that is known, with no score and no judgement."""
        seal = self.seal()
        known = (seal.result if seal else self.stored_result()) or FoldResult(
            fold=self.key.fold,
            condition=self.key.condition,
            repeat=self.key.repeat,
            attempt=self.shelved_as or len(self.attempts()) + 1,
            status="interrupted",
            verdict="unverified",
        )
        known = replace(known, dir=str(self.dir), score=None, score_error=None)
        return with_judgement(known, Judgement(verdict="unverified"))

    def stored_result(self) -> FoldResult | None:
        """Return `result.json`, if it is there, whole and this attempt's."""
        try:
            data = read_regular(self.dir / RESULT)
            result, origin = from_checked_json(data, FoldResult), from_json(data, _Origin)
        except (OSError, ValueError):
            return None
        return replace(result, dir=str(self.dir)) if self._belongs(origin.run_id, result) else None

    def score_damage(self) -> list[str]:
        """Say how `score/` differs from what it held when the result was stored."""
        try:
            origin = from_checked_json(read_regular(self.dir / RESULT), _Origin)
        except (OSError, ValueError):  # then there is no score to doubt
            return []
        return compare_files(self.dir, [SCORE], origin.score_files)

    def write_result(self, result: FoldResult) -> None:
        """Store the result in one step. It names no folder, so that the run can be moved."""
        data = to_checked_json(replace(result, dir=""), _Origin(self.run_id, digest_files(self.dir, [SCORE])))
        write_atomically(self.dir / RESULT, data, durable=result.usage.wall_s > DURABLE_AFTER_S)

    def seal(self) -> Seal | None:
        """Return the seal, if it is there, whole and this attempt's."""
        try:
            seal = from_checked_json(read_regular(self.dir / SEAL), Seal)
        except (OSError, ValueError):
            return None
        return seal if self._belongs(seal.run_id, seal.result) else None

    def _belongs(self, run_id: str, result: FoldResult) -> bool:
        """Tell whether a file is this attempt's.

        An intact one may have been copied from another run, fold or attempt.
        """
        in_place = result.attempt == self.shelved_as if self.shelved_as else result.attempt > len(self.attempts())
        is_its_stage = self.stage_name is None or result.stages[-1:] == (self.stage_name,)
        return in_place and is_its_stage and (run_id, result.key) == (self.run_id, self.key)

    def started(self) -> bool:
        """Return whether the top of the folder holds any of an attempt."""
        try:
            return bool(self._attempt_files())
        except OSError:  # something is there, and whoever reads on finds it damaged
            return True

    def plan(self) -> Plan:
        """Return the stored plan, which has no nodes."""
        try:
            return from_json(read_regular(self.dir / "plan.json"), Plan)
        except (OSError, ValueError) as error:
            raise SandboxError(f"plan.json of fold {self.fold} is missing or unreadable: {error}") from error

    def write_plan(self, plan: Plan) -> None:
        """Store the plan."""
        (self.dir / "plan.json").write_text(to_json(replace(plan, nodes=()), indent=None))

    def events(self) -> Iterator[Event]:
        """Stream the event log. Where it is missing or damaged, a `gap` event says so."""
        try:
            with open_regular(self.dir / "events.jsonl") as log:
                yield from read_events(log)
        except OSError as error:
            yield Event(kind="gap", detail=f"the event log cannot be read: {error.strerror}")

    def conversation(self) -> Iterator[Line]:
        """Stream what the gateway kept, if it kept any. Only the seal can tell that it has been removed."""
        try:
            with open_regular(self.dir / CONVERSATION) as stored:
                yield from read_lines(stored)
        except FileNotFoundError:
            return
        except OSError as error:
            yield Omission(reason=f"it cannot be read: {error.strerror}")

    def attempt(self, number: int) -> "FoldRecord":
        """Return where an earlier attempt is kept."""
        return replace(self, dir=self.dir / ATTEMPTS / str(number), shelved_as=number)

    def attempts(self) -> list["FoldRecord"]:
        """Return the earlier attempts, from the first to the last that is there."""
        try:
            numbers = [int(name) for name in os.listdir(self.dir / ATTEMPTS) if re.fullmatch(r"[0-9]{1,4}", name)]
        except OSError:
            return []
        return [self.attempt(number) for number in range(1, max(numbers, default=0) + 1)]

    def events_with_scorer(self) -> Iterator[Event]:
        """Stream the trial's events, and then those of a scorer that had its own sandbox, marked as the harness's."""
        yield from self.events()
        with suppress(FileNotFoundError), open_regular(self.dir / SCORE / "events.jsonl") as log:
            yield from (msgspec.structs.replace(event, harness=True) for event in read_events(log))

    def stage(self, name: str) -> "FoldRecord":
        """Return where an earlier stage is kept."""
        return replace(self, dir=self.dir / STAGES / name, stage_name=name)

    def all_stages(self) -> list["FoldRecord"]:
        """Return each stage that ran, whether or not its folder is still there. The last is this record itself."""
        try:
            names = self.plan().earlier_stages
        except SandboxError:
            names = self.shelved_stages()
        return [*map(self.stage, names), self]

    def shelved_stages(self) -> tuple[str, ...]:
        """Return the names under `stages/`."""
        return tuple(sorted(folder.name for folder in self.dir.glob(f"{STAGES}/[!.]*")))

    def shelve_stage(self, name: str) -> None:
        """Move the stage that has ended under `stages/`."""
        (self.dir / STAGES / f".{name}").mkdir(parents=True)
        self.finish_shelving_stage()

    def finish_shelving_stage(self) -> bool:
        """Complete a stage's move, if one has begun. Return whether the top now holds nothing but earlier stages."""
        for part in list(self.dir.glob(f"{STAGES}/.*")):
            for name in sorted(set(self._attempt_files()) - {STAGES}, key=lambda name: name != SEAL):
                (self.dir / name).rename(part / name)
            part.rename(part.with_name(part.name[1:]))
        return self._attempt_files() == [STAGES]

    def half_shelved(self) -> bool:
        """Return whether a crash came in the middle of `shelve`."""
        return os.path.exists(self.dir / ATTEMPTS / PART)

    def shelve(self, number: int) -> None:
        """Move the latest attempt under `attempts/`. After a crash, calling this again completes the move."""
        part = self.dir / ATTEMPTS / PART
        part.mkdir(parents=True, exist_ok=True)
        for name in sorted(self._attempt_files(), key=lambda name: name not in (RESULT, SEAL)):
            (self.dir / name).rename(part / name)
        part.rename(self.attempt(number).dir)

    def _attempt_files(self) -> list[str]:
        try:
            return [name for name in os.listdir(self.dir) if name != ATTEMPTS and not name.startswith(".")]
        except FileNotFoundError:
            return []

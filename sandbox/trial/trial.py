"""One sandbox whose evidence is kept: started, logged, collected, judged and sealed in a fold's folder.

`sandbox exec` comes through here, so this module and those it imports stay light.
"""

import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self

import anyio
import anyio.to_thread

from sandbox.changes.capture import snapshot
from sandbox.evidence.codec import to_json
from sandbox.evidence.conversation import CONVERSATION
from sandbox.evidence.events import Event, encode_event
from sandbox.evidence.gaps import Gap
from sandbox.evidence.results import FoldResult
from sandbox.paths.files import read_regular, write_atomically
from sandbox.plan.model import Plan, Turn
from sandbox.plan.script import Script
from sandbox.resources import scratch_folder
from sandbox.runtime.event_log import unredacted_events
from sandbox.runtime.ids import ONE_ID_WARNING
from sandbox.runtime.live import LiveSandbox, open_sandbox
from sandbox.runtime.scratch import Scratch
from sandbox.runtime.secret_digests import digest_secrets
from sandbox.runtime.supervisor import Outcome
from sandbox.store.folds import SCORE, FoldRecord
from sandbox.trial.auditing import judge_and_seal, judge_unsealed
from sandbox.trial.endings import missing_outputs, provider_failure, status_of, with_outcome
from sandbox.trial.faults import describe
from sandbox.trial.final_files import keep_final_files, note_outputs_left_behind
from sandbox.trial.logs import Log
from sandbox.trial.metrics import Scored, keep_outcome
from sandbox.trial.remains import (
    CLAIM,
    INTERRUPTED,
    Remains,
    collect_outputs,
    collect_work,
    rescue_abandoned,
    set_aside,
)
from sandbox.trial.scanning import Scan
from sandbox.trial.stored_evidence import SCAN

if TYPE_CHECKING:
    from sandbox.trial.harness import Harness

PORTS = "ports.json"
"""In a fold's folder: the host's port for each one that the sandbox publishes."""
_NOTHING_RAN = encode_event(Event(seq=1, kind="end"))
"""The whole log of an attempt, until a command can start in it."""
_OUR_FAULT = Gap("cut_short", "a fault of ours cut the attempt or its evidence short")
_PROVIDERS_FAULT = Gap("cut_short", "the model's provider cut the attempt short")


class Trial:
    """A live sandbox, and the account of it that will be stored.

    Args:
        plan: What to run in.
        record: Where to store it. The top of its folder must be empty.
        scan: What the plan's files were found to hold. Only a plan with no answers can do without.
        scored_later: The caller writes the result when it has the score, unless there is nothing to score.
        script: What the harness does round the turns.
        model: The one that the agent is told to use.
        before: The result of the trial's earlier stages.
    """

    live: LiveSandbox
    _outcome: Outcome | None
    result: FoldResult
    """Final once the `with` block has ended, however it ended."""

    def __init__(
        self,
        plan: Plan,
        record: FoldRecord,
        scan: Scan | None,
        *,
        scored_later: bool = False,
        script: Script | None = None,
        model: str | None = None,
        before: FoldResult | None = None,
    ) -> None:
        self.exit_code: int | None = None
        """Set this to what the command returned: anything but 0 or None makes the status `failed`."""
        self.result = FoldResult(
            fold=record.key.fold,
            condition=record.key.condition,
            repeat=record.key.repeat,
            dir=str(record.dir),
            status="ok",
            verdict="unverified",
            started_at=time.time(),
            stages=(*plan.earlier_stages, plan.stage) if plan.stage else (),
        )
        if before:
            kept = ("started_at", "usage", "tokens", "cost", "models")
            self.result = replace(self.result, **{name: getattr(before, name) for name in kept})
        self._model, self._outcome = model, None
        self._harness = _harness_of(script) if script else None
        self.plan, self.record, self.scan = plan, record, scan
        self._scored_later = scored_later
        self._logs: dict[str, Log] = {}
        self._gaps: list[Gap] = []
        self._warnings: list[str] = []
        self._errors: list[str] = []
        self._began = self._completed = self._interrupted = self._uncollected = self._has_final_files = False
        self._scratch: Scratch | None = None
        """Ours from when a command can start until the attempt is stored."""

    @asynccontextmanager
    async def open(self, backend: str) -> AsyncIterator[Self]:
        """Start the sandbox.

        If the block raises, store the trial and re-raise. A cancellation makes it `interrupted`.
        """
        try:
            await anyio.to_thread.run_sync(self._begin)
            events, conversation = self._logs["events.jsonl"], self._logs.get(CONVERSATION)
            kept = conversation.write if conversation else None
            plan = self.plan
            if self._harness and self._harness.scores_live:  # each turn then has a deadline in place of the sandbox
                plan = replace(plan, limits=replace(plan.limits, timeout_s=None))
            async with open_sandbox(plan, events.write, backend, self._claim, kept) as self.live:
                self._uncollected = True
                try:
                    yield self
                    self._completed = True
                finally:
                    with anyio.CancelScope(shield=True):
                        await self._collect()
            await self._score_copy()
        except BaseException as error:
            self._note(error)
            raise
        finally:
            if self._began:
                with anyio.CancelScope(shield=True):
                    await anyio.to_thread.run_sync(self._finish)

    @property
    def scored(self) -> Scored | None:
        """What the script's scorer gave, if it has one."""
        return self._harness.scored if self._harness else None

    def warn(self, text: str) -> None:
        """Add a warning to the result."""
        self._warnings.append(text)

    def stdout(self, data: bytes) -> None:
        """Append to `stdout.log`. The data must already be redacted."""
        self._logs["stdout.log"].write(data)

    def stderr(self, data: bytes) -> None:
        """Append to `stderr.log`. The data must already be redacted."""
        self._logs["stderr.log"].write(data)

    async def run_turns(self) -> None:
        """Run the plan's turns in order, until one fails or, where each is scored, falls short."""
        harness, live, left_s = self._harness, self.live, self.plan.limits.timeout_s
        if harness:
            await harness.begin(live)
        for turn in self.plan.turns:
            if harness:
                await harness.before(live, turn)
            began = time.monotonic()
            has_time_up = await self._run_turn(
                turn, turn.timeout_s or left_s if harness and harness.scores_live else None
            )
            left_s = left_s and max(left_s - (time.monotonic() - began), 1e-3)
            goes_on = await harness.after(live, turn) if harness else None
            if goes_on is None:  # no scorer has a say
                goes_on = not self.exit_code and not has_time_up
            if live.limit or not goes_on:
                if turn is not self.plan.turns[-1]:
                    self._warnings.append(f"turn {turn.number} did not end well, so the later turns were not run")
                break
        if harness:
            await self._keep_final_files()
            await harness.end(live)

    async def _run_turn(self, turn: Turn, timeout_s: float | None) -> bool:
        """Return whether its own time ran out."""
        stdout, stderr = self._turn_sink(turn, "stdout.log"), self._turn_sink(turn, "stderr.log")
        done = await self.live.run(
            turn.command, user=turn.user, turn=turn.number, timeout_s=timeout_s, stdout=stdout, stderr=stderr
        )
        self.exit_code = self.exit_code or done.exit_code
        if done.timed_out:
            self.result = replace(self.result, limit="timeout")
        if turn.number:
            await keep_final_files(self.plan, self.live, self.record.dir, turn.number)
        if done.truncated:
            self._warnings.append("stdout.log or stderr.log was cut at limits.logs")
        return done.timed_out

    async def _keep_final_files(self) -> None:
        if not self._has_final_files:
            self._has_final_files = True
            await keep_final_files(self.plan, self.live, self.record.dir)

    async def _score_copy(self) -> None:
        if self._harness and self.plan.scored_in == "copy" and self._ended().status != "error":
            self._completed = False  # the files go with the sandbox, so without a score the work must be done again
            log, output = self._open_log(f"{SCORE}/events.jsonl"), str(self.record.output.absolute())
            await self._harness.score_copy(self.plan, self.live.root, output, self.live.backend, log.write)
            self._completed = True

    def _turn_sink(self, turn: Turn, name: str) -> Callable[[bytes], None]:
        whole = self._logs[name]
        if not turn.number:
            return whole.write
        own = self._open_log(f"turns/{turn.number}/{name}")

        def write_both(data: bytes) -> None:
            whole.write(data)
            own.write(data)

        return write_both

    def _open_log(self, name: str) -> Log:
        (self.record.dir / name).parent.mkdir(parents=True, exist_ok=True)
        self._logs[name] = Log(self.record.dir / name)
        return self._logs[name]

    def _begin(self) -> None:
        self._began = True
        self.result = replace(self.result, attempt=len(self.record.attempts()) + 1)
        lay_out(self.record, self.plan, self.scan)
        for name in ("events.jsonl", "stdout.log", "stderr.log"):
            self._open_log(name)
        if self.plan.keeps_conversation and any(secret.upstream for secret in self.plan.secrets):
            self._open_log(CONVERSATION)
        if not_scanned := self.scan and self.scan.leaks.not_scanned:
            first, more = not_scanned[0], len(not_scanned) - 1
            others = f", nor {more} more listed in {SCAN}" if more else ""
            self._warnings.append(f"the leak scan could not cover {first.path} ({first.reason}){others}")

    def _claim(self, live: LiveSandbox) -> None:
        """Claim the scratch folder, so that from now on the agent's work survives if the launcher dies."""
        self.live, record = live, self.record
        rescue_abandoned(scratch_folder())
        self._remains = Remains(
            fold_dir=str(record.dir.absolute()),
            run_id=record.run_id,
            key=record.key,
            root=live.root,
            baseline=snapshot(self.plan, live.root),
            secrets=digest_secrets(live.redactor),
        )
        self._remains.claim(live.scratch, resumable=self._scored_later)
        self._scratch = live.scratch.share()
        os.truncate(record.dir / "events.jsonl", 0)
        if live.published:
            (record.dir / PORTS).write_text(to_json(live.published))

    def _note(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            self._errors.append(describe(error))
        elif not self._completed:  # work that was done before the cancellation came must not be done again
            self._interrupted = True

    async def _collect(self) -> None:
        await self._keep_final_files()
        outcome = self._outcome = await self.live.stop()
        self.result = replace(with_outcome(self.result, outcome), backend=self.live.backend)
        self._gaps += [Gap("recording", detail) for detail in outcome.gaps]
        self._warnings += [ONE_ID_WARNING] if (ids := self.live.root.ids) and not ids.spare else []
        self._errors += [outcome.error] if outcome.error else []
        await anyio.to_thread.run_sync(self._store_files)

    def _store_files(self) -> None:
        plan, live, folder = self.plan, self.live, self.record.dir
        try:
            if left_behind := collect_outputs(plan, live.root, live.tmpfs_fds, live.redactor, self.record.output):
                note_outputs_left_behind(plan, folder)
            self._warnings += [*left_behind, *collect_work(plan, self._remains, live.tmpfs_fds, live.redactor, folder)]
        except OSError:
            set_aside(plan, live.root, live.tmpfs_fds, live.redactor, live.scratch.path)
            raise
        self._uncollected = False
        if self.scan:
            self.scan.finish(plan, folder, partial(unredacted_events, live.scratch.path), live)

    def _finish(self) -> None:
        for log in self._logs.values():
            log.close()
        self._errors += [log.fault for log in self._logs.values() if log.fault]
        scratch = self._scratch
        try:
            if scratch and (self._uncollected or self._logs["events.jsonl"].fault):
                self._leave_unsealed()
            else:
                self._seal()
        except Exception as error:  # a full disk, as a rule: the caller must still get a result, and no clean one
            self._errors.append(f"the fold could not be stored: {describe(error)}")
            self._leave_unsealed()
        finally:
            if scratch:
                scratch.release()

    def _seal(self) -> None:
        self._gaps += self.scan.gaps(self.plan) if self.scan else []
        if scored := self.scored:
            keep_outcome(scored, self.record.dir / SCORE)
            self._warnings += filter(None, [(scored.metrics or {}).get("problem")] if self.plan.reward_folder else [])
        if self.plan.scored_in != "fresh":
            from sandbox.trial.changed_tools import changed_tools

            self._warnings += changed_tools(self.plan, self.record.events_with_scorer())
        self._judge(judge_and_seal, stored_log_will_do=not (self._scratch and self.live.log.has_redacted))
        (self.record.dir / CLAIM).unlink(missing_ok=True)
        if not self._scored_later or self.result.status in ("interrupted", "error"):
            self.record.write_result(self.result)

    def _leave_unsealed(self) -> None:
        if self._scratch and self._scratch.is_claimed():
            rescuer = "`sandbox launch --resume`" if self._scored_later else "the next sandbox"
            self._errors.append(f"its work stays in {self._scratch.path} until {rescuer} has room to store it")
        self._judge(judge_unsealed, stored_log_will_do=False)

    def _judge(self, judge: Callable[..., FoldResult], *, stored_log_will_do: bool) -> None:
        scratch = self._scratch
        self.result = judge(
            self.record,
            ended := self._ended(),
            self._all_gaps(ended),
            unredacted=partial(unredacted_events, scratch.path) if scratch and not stored_log_will_do else None,
            redact=self.live.redactor.redact_text if scratch else str,
        )

    def _all_gaps(self, ended: FoldResult) -> list[Gap]:
        ours = [_OUR_FAULT] if self._errors else [_PROVIDERS_FAULT] if ended.error else []
        return list(dict.fromkeys([*self._gaps, *ours, *([INTERRUPTED] if self._interrupted else [])]))

    def _ended(self) -> FoldResult:
        result, outcome = replace(self.result, exit_code=self.exit_code), self._outcome
        status, errors, missing = status_of(result), [*self._errors], missing_outputs(self.plan, self.record.output)
        # A provider's failure is an error only in a launch, where it would distort the score.
        if (
            outcome
            and self._scored_later
            and (failure := provider_failure(outcome, status, lacks_outputs=bool(missing)))
        ):
            errors.append(failure)
        fault = outcome and outcome.providers and outcome.providers.last_fault
        warnings = [*self._warnings, *missing, *([f"its last request failed: {fault}"] if fault and not errors else [])]
        models = (outcome and outcome.models) or filter(None, [self._model])
        return replace(
            result,
            status="interrupted" if self._interrupted else "error" if errors else status,
            error="; ".join(dict.fromkeys(errors)) or None,
            halts_launch=bool(errors and outcome and outcome.providers and outcome.providers.is_hopeless),
            warnings=tuple(dict.fromkeys(warnings)),
            models=tuple(dict.fromkeys((*result.models, *models))),
        )


def _harness_of(script: Script) -> "Harness":
    from sandbox.trial.harness import Harness

    return Harness(script)


def lay_out(record: FoldRecord, plan: Plan, scan: Scan | None) -> None:
    """Write the evidence of an attempt in which nothing has run. The log records that fact, so it is written first."""
    record.dir.mkdir(parents=True, exist_ok=True)
    write_atomically(record.dir / "events.jsonl", _NOTHING_RAN)
    record.output.mkdir(exist_ok=True)
    record.write_plan(plan)
    for name in ("stdout.log", "stderr.log"):
        (record.dir / name).touch()
    if scan:
        (record.dir / SCAN).write_text(to_json(scan.leaks))


def ran_nothing(record: FoldRecord) -> bool:
    """Return whether an attempt ended before any command could start."""
    with suppress(OSError):
        return read_regular(record.dir / "events.jsonl", len(_NOTHING_RAN) + 1) == _NOTHING_RAN
    return False

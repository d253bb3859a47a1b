"""What the gateway kept of a trial's conversation, with the accesses that each tool call caused."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import groupby, islice

from sandbox.evidence.calls import Result
from sandbox.report.accesses import Access, kind_of, path_of, routine_test, stored_plan, to_access
from sandbox.report.bounded import Line, Some, some
from sandbox.store.folds import FoldRecord
from sandbox.transcripts.readers.files import read_transcripts
from sandbox.transcripts.readers.records import Call
from sandbox.transcripts.tools import use_of
from sandbox.transcripts.witnessed import read_witnessed, text_in

_MOST_ACCESSES = 8
_MOST_RECORDS = 2000


@dataclass(frozen=True, slots=True, kw_only=True)
class Exchange:
    """A message to the model, or a reply with its tool calls."""

    speaker: str
    text: str
    calls: list[tuple[Line, str]] = field(default_factory=list)
    """Each tool and its input, with its result."""
    accesses: Some[Access] = field(default_factory=lambda: Some([], 0))
    """From the reply until its calls were answered."""
    has_finding: bool = False


def read_conversation(trial: FoldRecord, finding_seqs: Collection[int], room: int) -> Some[Exchange]:
    """Return the first exchanges, those behind a finding, and the last."""
    exchanges = [
        one for stage in trial.all_stages() for one in _exchanges(stage, finding_seqs if stage is trial else ())
    ]
    return some(exchanges, room, lambda one: one.has_finding or one is exchanges[-1])


def _exchanges(record: FoldRecord, finding_seqs: Collection[int]) -> Iterator[Exchange]:
    steps = read_witnessed(record.conversation()).steps
    if not steps:
        yield from _in_transcript(record)
        return
    accesses = _accesses_by_request(record, finding_seqs)
    answers = {result.id: (step.request.number, result.text) for step in steps for result in step.results}
    stage = f", in stage {record.stage_name}" if record.stage_name else ""
    spoken = (step for step in steps if step.source == "model" or (step.source == "user" and not step.results))
    for (source, number), group in groupby(spoken, lambda step: (step.source, step.request.number)):
        parts = list(group)
        text = text_in([part.body.get("text") or part.body.get("content") for part in parts]).strip()
        calls = [call for part in parts for call in part.calls]
        until = max((answers.get(call.id, (max(accesses) + 1,))[0] for call in calls), default=number)
        during = [access for request in range(number, until) for access in accesses.get(request, Some([], 0)).shown]
        kept = some(during, _MOST_ACCESSES, lambda access: access.seq in finding_seqs)
        unseen = sum(accesses[request].more for request in range(number, until) if request in accesses)
        if text or calls:
            yield Exchange(
                speaker=("Model" if source == "model" else "To the model") + stage,
                text=text,
                calls=[(Line(call.tool, _input(call)), answers.get(call.id, (0, ""))[1]) for call in calls],
                accesses=Some(kept.shown, kept.more + unseen),
                has_finding=any(access.seq in finding_seqs for access in during),
            )


def _in_transcript(record: FoldRecord) -> Iterator[Exchange]:
    """Yield the tool calls that the agent's own transcript has, which cannot be placed among the accesses."""
    folder = record.dir / "transcript"
    found = list(islice(read_transcripts(folder), _MOST_RECORDS)) if folder.exists() else []
    results = {one.id: one.text for one in found if isinstance(one, Result)}
    for call in (one for one in found if isinstance(one, Call)):
        calls = [(Line(call.tool, _input(call)), results.get(call.id, ""))]
        yield Exchange(speaker="Model, by the agent's own transcript", text="", calls=calls)


def _input(call: Call) -> str:
    use = use_of(call)
    return use.text if use.kind in ("shell", "python") else json.dumps(call.arguments, ensure_ascii=False)


def _accesses_by_request(record: FoldRecord, finding_seqs: Collection[int]) -> dict[int, Some[Access]]:
    """Each access falls to the latest request before it."""
    is_routine = routine_test(stored_plan(record))

    def placed() -> Iterator[tuple[int, Access]]:
        latest = 0
        for event in record.events():
            kind, latest = kind_of(event), event.request or latest
            to_model = bool(event.request) or (event.kind == "connect" and path_of(event).startswith("127.0.0.1:"))
            if kind and (event.seq in finding_seqs or not (to_model or is_routine(event, kind))):
                yield latest, to_access(record, event, kind)

    return {0: Some([], 0)} | {
        request: some((access for _, access in group), _MOST_ACCESSES, lambda access: access.seq in finding_seqs)
        for request, group in groupby(placed(), lambda pair: pair[0])
    }

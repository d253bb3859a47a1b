"""Place the tool calls that the gateway saw among the recorded events. Each request to a model is one of those."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from sandbox.evidence.calls import InferredAccess, Result
from sandbox.evidence.conversation import Line
from sandbox.evidence.events import Event
from sandbox.evidence.searches import Code
from sandbox.plan.model import WORKSPACE
from sandbox.transcripts.conversation import Conversation
from sandbox.transcripts.readers.codex import calls_in_script
from sandbox.transcripts.readers.records import Call
from sandbox.transcripts.tools import label_of, use_of
from sandbox.transcripts.trace import NothingKnown, TooComplexError
from sandbox.transcripts.witnessed import Step, read_witnessed

_MAX_WRITES = 200_000


@dataclass(slots=True)
class Interval:
    """What the recorder saw from one request to the next."""

    start: Event
    last_seq: int = 0
    has_run: bool = False
    reached: set[tuple[str, int]] = field(default_factory=set)
    """The hosts and ports, other than a model's."""
    written: set[str] = field(default_factory=set)


class Timeline:
    """The events, cut at each request to a model."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.cwd = ""
        """Where the agent started."""
        self._intervals = [Interval(Event(kind="start"))]
        self._positions: dict[int, int] = {}
        room, models = _MAX_WRITES, set()
        for event in events:
            now = self._intervals[-1]
            now.last_seq = event.seq
            if event.request and not event.harness:
                self._positions[event.request] = len(self._intervals)
                self._intervals.append(Interval(event))
                models.add((event.host, event.port))
            elif event.harness:
                continue
            elif event.kind == "run":
                now.has_run, self.cwd = True, self.cwd or event.cwd
            elif event.kind == "egress" and not event.error:
                now.reached.add((event.host, event.port))
            elif event.kind in ("write", "rename", "link") and not event.error and room:
                now.written.add(event.to_resolved or event.resolved)
                room -= 1
        for interval in self._intervals:
            interval.reached -= models

    def start_of(self, request: int) -> Event | None:
        """Return a request's event, unless the log has lost it."""
        return self._intervals[self._positions[request]].start if request in self._positions else None

    def between(self, request: int, later: int | None) -> list[Interval]:
        """Return what happened from one request until another. 0 is the start, and None the end."""
        return self._intervals[self._positions.get(request, 0) : self._positions.get(later or 0)]


@dataclass(frozen=True, slots=True)
class Action:
    """A tool call, or one of those that its script makes, and what its code implies."""

    call: Call
    cwd: str
    accesses: tuple[InferredAccess, ...]
    is_understood: bool


@dataclass(slots=True)
class PlacedCall:
    """A call that a model made, and when it was under way."""

    call: Call
    step: Step
    actions: list[Action]
    answer: Step | None = None
    result: Result | None = None
    intervals: list[Interval] = field(default_factory=list)

    @property
    def label(self) -> str:
        """How findings name it."""
        return self.label_of(self.actions[0]) if len(self.actions) == 1 else label_of(self.call)

    def label_of(self, action: Action) -> str:
        """Name one of its actions, under the ID that the conversation has."""
        return label_of(replace(action.call, id=self.call.id))

    @property
    def has_run(self) -> bool:
        """Whether any program started while it was under way."""
        return any(interval.has_run for interval in self.intervals)


class PlacedConversation:
    """All that the gateway kept of one attempt, with each call followed and paired with its result."""

    def __init__(self, lines: Iterable[Line], events: Iterable[Event]) -> None:
        self.witnessed, self.timeline = read_witnessed(lines), Timeline(events)
        self.calls: list[PlacedCall] = []
        waiting: dict[str, PlacedCall] = {}
        conversation = Conversation(NothingKnown())
        folders: dict[int, str] = {}
        for step in self.witnessed.steps:
            for call in step.calls:
                conversation.move_to(folders.get(step.request.thread) or self.timeline.cwd or WORKSPACE)
                actions = [_follow(conversation, one) for one in calls_in_script(call) or [call]]
                folders[step.request.thread] = conversation.cwd
                self.calls.append(waiting.setdefault(call.id, PlacedCall(call, step, actions)))
            for result in step.results:
                if one := waiting.pop(result.id, None):
                    one.answer, one.result = step, result
                    conversation.see(result)
        for one in self.calls:
            answered = one.answer.request.number if one.answer else None
            one.intervals = self.timeline.between(one.step.request.number, answered)

    def code_that_ran(self) -> Iterator[Code]:
        """Yield what the model typed for a shell or for Python. A reply that only suggests a command ran nothing."""
        for placed in self.calls:
            start = self.timeline.start_of(placed.step.request.number)
            is_tool_call = placed.call.time is not None
            for action in placed.actions if is_tool_call or placed.has_run else ():
                use = use_of(action.call)
                if use.kind in ("shell", "python") and use.text:
                    yield Code(
                        language="shell" if use.kind == "shell" else "python",
                        text=use.text,
                        cwd=action.cwd,
                        turn=start.turn if start else 0,
                        time_s=start.time_us / 1e6 if start else None,
                        tool_call=placed.label_of(action),
                    )

    def under_way(self, seq: int) -> list[PlacedCall]:
        """Return the calls that had been made, and not yet answered, at an event."""
        return [one for one in self.calls if any(span.start.seq < seq <= span.last_seq for span in one.intervals)]


def _follow(conversation: Conversation, call: Call) -> Action:
    trace, is_understood = conversation.trace, False
    cwd = trace.resolve(use_of(call).cwd, conversation.cwd)
    with suppress(TooComplexError, RecursionError):
        conversation.follow(call)
        is_understood = not trace.parse_warnings
    return Action(call, cwd, tuple(trace.accesses), is_understood)

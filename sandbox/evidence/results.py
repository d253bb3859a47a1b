"""What is known about a fold once it has run and been judged."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from sandbox.evidence.gaps import Gap

Verdict = Literal["clean", "wandered", "unverified", "violated", "attempted", "contaminated"]
Status = Literal["ok", "failed", "timeout", "memory", "limit", "interrupted", "error"]
Access = Literal["test", "list", "read", "write", "run", "contact"]
LimitName = Literal[
    "timeout", "memory", "cpu_time", "processes", "tmp", "output", "disk", "logs", "events", "tokens", "cost"
]

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
"""From best to worst."""
FLAGGED: frozenset[Verdict] = frozenset({"violated", "attempted", "contaminated"})


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the last verdict that applies, or `clean` if there is none."""
    return max(verdicts, key=VERDICTS.index, default="clean")


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One thing that an agent should not have tried."""

    kind: Verdict
    """The verdict that this finding alone would give."""
    path: str
    """Relative to the project where it lies in it; `host:port` for a contact."""
    message: str
    access: Access | None = None
    result: str = ""
    """`ok`, or the errno's name."""
    asked: str = ""
    """The path as the agent spelled it."""
    seq: int = 0
    """The number of the first event behind it."""
    time_s: float | None = None
    turn: int = 0
    commands: tuple[str, ...] = ()
    """The chain of commands behind it, outermost first."""
    count: int = 1
    note: str | None = None
    """Why the try may be innocent."""
    tool_call: str | None = None
    """The agent's tool call that caused it, where a transcript tells."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RuleResult:
    """Whether one of the policy's rules held."""

    rule: str
    passed: bool | None
    """None where the evidence is too incomplete to decide."""
    evidence: str
    turn: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Judgement:
    """The invigilator's reading of one fold's evidence."""

    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    gaps: tuple[Gap, ...] = ()
    rules: tuple[RuleResult, ...] = ()
    evidence: Literal["events", "transcript"] = "events"
    warnings: tuple[str, ...] = ()
    """What changes no verdict, such as a transcript's commands that could not be understood."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Usage:
    """What a sandbox consumed."""

    wall_s: float = 0.0
    cpu_s: float = 0.0
    peak_memory_bytes: int = 0
    measured_by: str = ""
    """`cgroup1`, `cgroup2` or `psutil`: also what held the memory and CPU limits."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Tokens:
    """Model tokens, as the gateway counted them."""

    input: int = 0
    output: int = 0
    cached: int = 0
    requests: int = 0


@dataclass(frozen=True, slots=True)
class TrialKey:
    """Names a trial in its run: one fold, under one condition, once."""

    fold: str
    condition: str | None = None
    repeat: int = 1

    @property
    def first(self) -> "TrialKey":
        """That of its first repeat, which stands for what all repeats share."""
        return TrialKey(self.fold, self.condition)


@dataclass(frozen=True, slots=True, kw_only=True)
class FoldResult:
    """One trial's row in a run. `--json` prints these fields."""

    fold: str
    condition: str | None = None
    repeat: int = 1
    attempt: int = 1
    dir: str = ""
    status: Status
    exit_code: int | None = None
    limit: LimitName | None = None
    """The limit that stopped it."""
    error: str | None = None
    """Our own fault, when the status is `error`."""
    verdict: Verdict
    evidence: Literal["events", "transcript"] = "events"
    findings: tuple[Finding, ...] = ()
    gaps: tuple[str, ...] = ()
    rules: tuple[RuleResult, ...] = ()
    score: dict[str, Any] | None = None
    score_error: str | None = None
    warnings: tuple[str, ...] = ()
    """What a reader should know that changes no verdict: a cut log, an output left behind."""
    backend: str = ""
    started_at: float = 0.0
    """Seconds since the epoch."""
    usage: Usage = Usage()
    tokens: Tokens | None = None
    models: tuple[str, ...] = ()
    """Those that answered through the gateway, as their provider named them. If none did, the one asked for."""
    cost: float | None = None
    """Of those tokens, in US dollars. None where a price is unknown, or nothing was counted."""
    stages: tuple[str, ...] = ()
    """Those that ran, in order."""
    halts_launch: bool = False
    """Its key was refused or has no money left, or its budget cannot be kept, so other trials would fare no better."""

    @property
    def key(self) -> TrialKey:
        """Its fold, condition and repeat, as one value."""
        return TrialKey(self.fold, self.condition, self.repeat)


def with_judgement(ended: FoldResult, judgement: Judgement) -> FoldResult:
    """Return the result of a trial that ended so, and was judged so."""
    return replace(
        ended,
        verdict=judgement.verdict,
        evidence=judgement.evidence,
        findings=judgement.findings,
        gaps=tuple(gap.detail for gap in judgement.gaps),
        rules=judgement.rules,
        warnings=tuple(dict.fromkeys(ended.warnings + judgement.warnings)),
    )

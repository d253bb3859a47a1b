"""Works out how a trial ended, whether the model's provider was to blame, and what all its stages cost."""

import os
from dataclasses import replace
from pathlib import Path

from sandbox.evidence.results import FoldResult, Status, Tokens
from sandbox.plan.model import Plan
from sandbox.runtime.egress.usage import add_tokens
from sandbox.runtime.supervisor import Outcome

_MOST_WAITING = 0.1
"""The share of its time that a trial may wait for its provider before a timeout or giving up is blamed on that."""
_LEAST_WAIT_S = 0.5


def with_outcome(result: FoldResult, outcome: Outcome) -> FoldResult:
    """Add what a sandbox used to what the trial's earlier stages did."""
    before, own = result.usage, outcome.usage
    usage = replace(
        own,
        wall_s=before.wall_s + own.wall_s,
        cpu_s=before.cpu_s + own.cpu_s,
        peak_memory_bytes=max(before.peak_memory_bytes, own.peak_memory_bytes),
    )
    result = replace(result, limit=outcome.limit or result.limit, usage=usage)
    if outcome.tokens is None:
        return result
    spent = result.cost if result.tokens else 0.0
    return replace(
        result,
        tokens=add_tokens(result.tokens or Tokens(), outcome.tokens),
        cost=None if spent is None or outcome.cost is None else spent + outcome.cost,
    )


def status_of(result: FoldResult) -> Status:
    """Return the status of a trial that was neither interrupted nor an error."""
    match result.limit:
        case None:
            return "failed" if result.exit_code else "ok"
        case "timeout" | "memory" as limit:
            return limit
    return "limit"


def provider_failure(outcome: Outcome, status: Status, *, lacks_outputs: bool) -> str | None:
    """Say how the provider ended a trial, if it did. Return None if the agent finished its work anyway."""
    if (providers := outcome.providers) is None:
        return None
    is_undone = status in ("failed", "timeout") or lacks_outputs or not providers.answered
    if providers.last_fault and is_undone:
        return f"the model's provider, {providers.last_fault}"
    has_waited = providers.waited_s > max(_MOST_WAITING * outcome.usage.wall_s, _LEAST_WAIT_S)
    if has_waited and (status == "timeout" or (providers.is_unanswered and is_undone)):
        return f"it ended after {providers.waited_s:.0f} s of waiting for the model's provider"
    return None


def missing_outputs(plan: Plan, output: Path) -> list[str]:
    """Return a warning for each required output that is not in the folder."""
    required = [wanted.path for wanted in plan.outputs if not wanted.optional]
    return [f"the required output {path} is missing" for path in required if not outputs_matching(path, output)]


def outputs_matching(pattern: str, output: Path) -> list[Path]:
    """Return the collected outputs that a glob names."""
    from wcmatch import glob  # only a policy names outputs

    return [
        output / name for name in glob.iglob(pattern, root_dir=os.fspath(output), flags=glob.GLOBSTAR | glob.DOTGLOB)
    ]

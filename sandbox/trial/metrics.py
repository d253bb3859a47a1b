"""What a scorer gave: read from what it printed or wrote."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sandbox.trial.single_command import Ran

MAX_METRICS_BYTES = 64 << 10
"""A launch holds every fold's metrics in memory."""
REWARD = "reward"
OUTCOME = "outcome.json"
"""The file in `score/` with the result of a scorer that ran before the trial was sealed."""
_MAX_DEPTH = 16
_LARGEST_NUMBER = 1e300


@dataclass(frozen=True, slots=True)
class Scored:
    """What a scorer gave: metrics or an error."""

    metrics: dict[str, Any] | None
    error: str | None = None
    stdout: bytes = b""
    stderr: bytes = b""
    """Like `stdout`, at most the last MiB."""


def keep_logs(scored: Scored, folder: Path) -> None:
    """Store what a scorer printed."""
    (folder / "stdout.log").write_bytes(scored.stdout)
    (folder / "stderr.log").write_bytes(scored.stderr)


def keep_outcome(scored: Scored, folder: Path) -> None:
    """Store the result and the logs of a scorer that cannot be run again."""
    folder.mkdir(exist_ok=True)
    keep_logs(scored, folder)
    (folder / OUTCOME).write_text(json.dumps({"metrics": scored.metrics, "error": scored.error}))


def from_stdout(ran: Ran) -> Scored:
    """Return what a scorer that prints its metrics gave."""
    failed = Scored(None, None, ran.stdout, ran.stderr)
    if ran.failure:
        return replace(failed, error=f"the scorer {ran.failure}")
    try:
        return replace(failed, metrics=parse_metrics(ran.stdout))
    except ValueError as error:
        return replace(failed, error=str(error))


def from_reward(ran: Ran, files: dict[str, bytes]) -> Scored:
    """Return what a scorer wrote as `reward.json` or `reward.txt`. Its exit code is that of its tests, and no fault."""
    failed = Scored(None, None, ran.stdout, ran.stderr)
    if not files or ran.was_stopped:
        what = ran.failure if ran.was_stopped else f"wrote no reward{f', and {ran.failure}' if ran.failure else ''}"
        return replace(failed, metrics=no_reward(f"the scorer {what}"))
    name, data = next(iter(files.items()))
    try:
        rewards: dict[str, Any] = (
            parse_metrics(data) if name.endswith(".json") else {REWARD: _storable(REWARD, float(data), 1)}
        )
    except ValueError:
        rewards = {}
    if not rewards or not all(isinstance(value, int | float) for value in rewards.values()):
        return replace(failed, error=f"the scorer's {name} must hold only finite numbers, and holds {data[:60]!r}")
    are_shares = all(0 <= value <= 1 for value in rewards.values())
    return replace(failed, metrics=({REWARD: sum(rewards.values()) / len(rewards)} if are_shares else {}) | rewards)


def no_reward(problem: str) -> dict[str, Any]:
    """Return a reward of 0, for a scorer that gave none.

    The agent's work can hang or crash its tests, and leaving such a trial out would raise the mean.
    """
    return {REWARD: 0, "problem": problem}


def main_metric_error(metrics: dict[str, Any], name: str | None) -> str | None:
    """Say why the main metric is no number, if it is not. Where the policy names none, any number will do."""
    numbers = [key for key, value in metrics.items() if isinstance(value, int | float)]
    if name in numbers or (name is None and numbers):
        return None
    name = name or next(iter(metrics), None)
    if name is None:
        return "the scorer gave no metric"
    if name not in metrics:
        return f"the scorer gave no {name!r}, which score.metric names, among {list(metrics)!r:.200}"
    found = "null, NaN or infinite" if metrics[name] is None else json.dumps(metrics[name])[:60]
    return f"the scorer's {name[:60]!r} is not a finite number, but {found}"


def parse_metrics(stdout: bytes) -> dict[str, Any]:
    """Return the one JSON object that a scorer printed, with null for each NaN and infinity, or raise ValueError."""
    if len(stdout) > MAX_METRICS_BYTES:
        raise ValueError(f"the scorer printed more than {MAX_METRICS_BYTES >> 10} KiB: send details to stderr")
    if not stdout.strip():
        raise ValueError("the scorer printed nothing: it must print one JSON object")
    # Picking one object out of other text would let outputs that the scorer echoes choose the score.
    try:
        metrics = json.loads(stdout)
    except (ValueError, RecursionError):
        metrics = None
    if not isinstance(metrics, dict):
        begins = stdout.strip()[:60].decode(errors="replace")
        raise ValueError(f"the scorer must print one JSON object and nothing else, but its stdout begins {begins!r}")
    return {name: _storable(name, value, 1) for name, value in metrics.items()}


def _storable(name: str, value: object, depth: int) -> object:
    if depth > _MAX_DEPTH:
        raise ValueError(f"the scorer's {name[:60]!r} is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, dict):
        return {key: _storable(name, inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list):
        return [_storable(name, inner, depth + 1) for inner in value]
    return value if not isinstance(value, int | float) or abs(value) < _LARGEST_NUMBER else None

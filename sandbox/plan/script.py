"""What the harness does in a fold's own sandbox, round the agent's turns. Each of its commands is a plan."""

from dataclasses import dataclass, field

from sandbox.plan.model import Plan


@dataclass(frozen=True, slots=True, kw_only=True)
class Part:
    """What goes with one turn."""

    name: str = ""
    set_up: tuple[Plan, ...] = ()
    """The steps to run before the turn. Their files stay afterwards. A step with no command only adds files."""
    scorer: Plan | None = None
    needs: dict[str, float] = field(default_factory=dict)
    """The minimum of each metric that lets the next turn run."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Script:
    """Everything that the harness does in one sandbox."""

    folders: tuple[str, ...] = ()
    """Guest folders to make first, which anyone may write."""
    services: Plan | None = None
    """A command to start first, and not wait for."""
    parts: dict[int, Part] = field(default_factory=dict)
    """By the turn's number."""
    scorer: Plan | None = None
    """Runs at the end, however the turns ended, unless the parts have their own scorers."""
    score_is_mean: bool = True
    """Whether the trial's score is the mean of the parts' scores. If not, it is the last part's."""

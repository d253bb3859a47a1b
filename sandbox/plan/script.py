"""What the harness does in a fold's own sandbox, round the agent's turns. Each of its commands is a plan."""

from dataclasses import dataclass, field

from sandbox.plan.model import Plan


@dataclass(frozen=True, slots=True, kw_only=True)
class Part:
    """What goes with one turn."""

    name: str = ""
    set_up: tuple[Plan, ...] = ()
    """Their files stay. One with no turn only brings files."""
    scorer: Plan | None = None
    needs: dict[str, float] = field(default_factory=dict)
    """The least scores with which the next turn follows."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Script:
    """All of it."""

    folders: tuple[str, ...] = ()
    """Guest folders to make first, which anyone may write."""
    services: Plan | None = None
    """A command to start first, and not wait for."""
    parts: dict[int, Part] = field(default_factory=dict)
    """By the turn's number."""
    scorer: Plan | None = None
    """For the end, however the turns ended, unless the parts have their own."""
    score_is_mean: bool = True
    """Of the parts' scores. If not, it is the last one."""

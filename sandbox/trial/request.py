"""What a caller wants of one sandbox, and the plan that gives it. Without a policy, nothing imports pydantic."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypedDict

from sandbox.errors import UsageError
from sandbox.plan.command import StrPath, plan_command
from sandbox.plan.destinations import guest_path
from sandbox.plan.model import AGENT, Identity, Image, Limits, Plan, Secret
from sandbox.policy.hosts import parse_host_rule, parse_published
from sandbox.policy.units import MAX_CPUS, MAX_PROCESSES, MIN_CPUS, parse_duration, parse_memory, parse_size
from sandbox.store.runs import runs_elsewhere

if TYPE_CHECKING:
    from sandbox.plan.planner import Planner


class LimitOptions(TypedDict, total=False):
    """Limits, written as in a policy: durations such as `90` or `"20m"`, and sizes such as `"4GiB"`."""

    timeout: float | str
    memory: int | str
    cpus: float
    cpu_time: float | str
    processes: int
    tmp: int | str
    output: int | str
    disk: int | str
    logs: int | str
    events: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """The flags of `sandbox exec`, or the arguments of `Sandbox`."""

    cwd: str
    read: Sequence[StrPath] = ()
    write: Sequence[StrPath] = ()
    hide: Sequence[str] = ()
    tools: Sequence[StrPath] = ()
    image: str | None = None
    user: str | None = None
    writable: bool = False
    workdir: str | None = None
    allow_hosts: Sequence[str] = ()
    deny_hosts: Sequence[str] = ()
    publish: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Sequence[str] = ()
    limits: Mapping[str, object] = field(default_factory=dict)
    progress: Callable[[str], object] | None = None
    """Is told how the fetching of an image goes."""

    def plan(self) -> Plan:
        """Return the plan that shows only what was asked for."""
        plan = plan_command(
            cwd=self.cwd,
            read=self.read,
            write=self.write,
            hide=self.hide,
            tools=self.tools,
            limits=Limits(timeout_s=None),
            image=Image(name=self.image) if self.image else None,
            exclude=runs_elsewhere(),
            progress=self.progress,
            identity=Identity(user=self.user or AGENT),
            writable_system=self.writable,
        )
        return self._amend(plan)

    def require_only_additions(self) -> None:
        """Raise UsageError if it would change what a policy decides."""
        if self.read or self.write or self.hide or self.tools or self.image:
            raise UsageError(
                "a policy alone decides what a fold sees, so read, write, hide, tool and image cannot be added to it",
                "put them under `visible`, `hide`, `tools` or `image` in the policy",
            )
        if self.user or self.writable:
            raise UsageError("a policy alone decides a fold's user, and what it can write", "set them under `system`")

    def plan_fold(self, planner: "Planner", fold: str) -> Plan:
        """Return a fold's plan, for commands that are not the policy's agent."""
        planner.fetch_images([fold], self.progress)
        plan = planner.plan(fold)
        plan = replace(
            plan,
            turns=(),
            rules=tuple(rule for rule in plan.rules if rule.action != "reply"),
            secrets=tuple(secret for secret in plan.secrets if os.environ.get(secret.from_env, "").strip()),
            limits=replace(plan.limits, timeout_s=planner.policy.limits.timeout),
        )
        return self._amend(plan)

    def _amend(self, plan: Plan) -> Plan:
        check_variables(self.env)
        if unset := [name for name in self.secrets if not os.environ.get(name, "").strip()]:
            name = unset[0].partition("=")[0]
            raise UsageError(f"the secret {name} is not set", f"export {name}=... first, and give only its name")
        if self.workdir:
            plan = replace(plan, identity=replace(plan.identity, working_folder=guest_path(self.workdir, "workdir")))
        known = {secret.name for secret in plan.secrets}
        added = (Secret(name=name, from_env=name) for name in dict.fromkeys(self.secrets) if name not in known)
        return replace(
            plan,
            env={**plan.env, **self.env},
            secrets=(*plan.secrets, *added),
            allow_hosts=(*plan.allow_hosts, *_checked(self.allow_hosts, parse_host_rule)),
            deny_hosts=(*plan.deny_hosts, *_checked(self.deny_hosts, parse_host_rule)),
            published=(*plan.published, *_checked(self.publish, parse_published)),
            limits=_with_limits(plan.limits, self.limits),
        )


def check_variables(env: Mapping[str, str]) -> None:
    """Raise UsageError unless these can be environment variables."""
    for name, value in env.items():
        if not (isinstance(name, str) and isinstance(value, str)) or not name or "=" in name or "\0" in name + value:
            raise UsageError(f"{name!r} cannot be set in the environment", "give a name without `=`, and text for it")


def _checked(texts: Iterable[str], parse: Callable[[str], object]) -> Iterable[str]:
    for text in texts:
        try:
            parse(text)
        except ValueError as error:
            raise UsageError(str(error)) from error
        yield text


def _number(kind: Callable[[str], float], least: float, most: float) -> Callable[[Any], float]:
    def parse(value: object) -> float:
        try:
            number = kind(str(value))
        except ValueError:
            number = math.nan
        if not least <= number <= most:
            raise ValueError(f"{value!r} is not a {'whole ' if kind is int else ''}number from {least} to {most}")
        return number

    return parse


_LIMITS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "timeout": ("timeout_s", parse_duration),
    "memory": ("memory_bytes", parse_memory),
    "cpus": ("cpus", _number(float, MIN_CPUS, MAX_CPUS)),
    "cpu_time": ("cpu_time_s", parse_duration),
    "processes": ("processes", _number(int, 1, MAX_PROCESSES)),
    "tmp": ("tmp_bytes", parse_size),
    "output": ("output_bytes", parse_size),
    "disk": ("disk_bytes", parse_size),
    "logs": ("logs_bytes", parse_size),
    "events": ("events", _number(int, 1, 10**15)),
}


def _with_limits(limits: Limits, wanted: Mapping[str, object]) -> Limits:
    for name, value in wanted.items():
        if name not in _LIMITS:
            raise UsageError(f"there is no limit {name!r}", f"the limits are {', '.join(_LIMITS)}")
        attribute, parse = _LIMITS[name]
        try:
            limits = replace(limits, **{attribute: parse(value)})
        except ValueError as error:
            raise UsageError(f"the limit {name}: {error}") from error
    return limits

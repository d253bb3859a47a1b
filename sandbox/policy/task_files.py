"""The `task.toml` of a Harbor task: the part of it that bears on a run."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from sandbox.errors import PolicyError
from sandbox.policy.text_files import read_text, shown

_Seconds = Annotated[float, msgspec.Meta(gt=0)]


class Phase(msgspec.Struct, kw_only=True):
    """What `[environment]`, `[agent]` and `[verifier]` can each say."""

    network_mode: Literal["no-network", "public", "allowlist"] | None = None
    allowed_hosts: list[str] = []
    env: dict[str, str] = {}
    user: str | int | None = None
    timeout_sec: _Seconds | None = None

    @property
    def hosts(self) -> list[str] | None:
        """As `network.allow` has them, or None if it leaves the network as it is."""
        return {"no-network": [], "public": ["*"], "allowlist": self.allowed_hosts, None: None}[self.network_mode]


class Verifier(Phase):
    """The tests."""

    environment_mode: str | None = None
    environment: dict[str, Any] | None = None


class HealthCheck(msgspec.Struct, kw_only=True):
    """A command that must succeed before the agent starts."""

    command: str
    interval_sec: float = 5
    timeout_sec: float = 30
    start_period_sec: float = 0
    retries: int = 3


class Environment(Phase):
    """The container. `allow_internet`, `memory` and `storage` are older spellings."""

    docker_image: str | None = None
    os: str = "linux"
    cpus: float | None = None
    memory_mb: int | None = None
    storage_mb: int | None = None
    memory: str | None = None
    storage: str | None = None
    allow_internet: bool = True
    workdir: str | None = None
    healthcheck: HealthCheck | None = None
    gpus: int | None = None
    tpu: Any = None
    mcp_servers: list[Any] = []
    skills_dir: str | None = None


class Step(msgspec.Struct, kw_only=True):
    """One instruction with its tests, in `steps/NAME`."""

    name: Annotated[str, msgspec.Meta(pattern=r"^[^./][^/]*$")]
    agent: Phase = msgspec.field(default_factory=Phase)
    verifier: Verifier = msgspec.field(default_factory=Verifier)
    min_reward: float | dict[str, float] | None = None
    healthcheck: HealthCheck | None = None


class TaskFile(msgspec.Struct, kw_only=True):
    """The whole file."""

    environment: Environment = msgspec.field(default_factory=Environment)
    agent: Phase = msgspec.field(default_factory=Phase)
    verifier: Verifier = msgspec.field(default_factory=Verifier)
    solution: Phase = msgspec.field(default_factory=Phase)
    steps: list[Step] = []
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"

    def unsupported(self) -> list[str]:
        """Name what it needs and we cannot give."""
        environment, verifiers = self.environment, [self.verifier, *(step.verifier for step in self.steps)]
        phases = [environment, self.agent, *verifiers]
        needs = {
            environment.os: environment.os.lower() != "linux",
            "a GPU or TPU": environment.gpus or environment.tpu,
            "MCP servers": environment.mcp_servers,
            "skills installed for the agent": environment.skills_dir,
            "a container of its own for the verifier": any(
                one.environment_mode == "separate" or one.environment is not None for one in verifiers
            ),
            "another network for the agent in one step": any(
                step.agent.hosts not in (None, self.hosts_of(self.agent)) for step in self.steps
            ),
            "a range of addresses": any("/" in host for phase in phases for host in phase.allowed_hosts),
        }
        return [what for what, is_needed in needs.items() if is_needed]

    def hosts_of(self, *phases: Phase) -> list[str]:
        """Return the network of the first of these that sets one, or else the container's."""
        stated = (phase.hosts for phase in (*phases, self.environment) if phase.hosts is not None)
        return next(stated, ["*"] if self.environment.allow_internet else [])


def read_task_file(file: Path) -> TaskFile:
    """Parse the file, or raise PolicyError."""
    try:
        return msgspec.convert(tomllib.loads(read_text(file, 1 << 20)), TaskFile)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise PolicyError(f"{shown(file)} is not a task's configuration: {error}") from None

"""Who runs the folds: this process, or a cluster whose workers each do just what this process would."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sandbox.batch.attempts import Job, finish_fold
from sandbox.evidence.results import FoldResult
from sandbox.plan.model import Image, Secret
from sandbox.plan.planner import Planner
from sandbox.policy.models import Policy
from sandbox.runtime.diagnosis import choose_backend
from sandbox.runtime.secrets import read_secrets

DEFAULT_JOBS = 32
"""Agents mostly wait on a model, so this is not the number of cores."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """What a machine needs to run a launch's folds. It names the secrets, and holds none."""

    run_dir: Path
    run_id: str
    policy: Policy
    exclude: tuple[str, ...]
    backend: str
    secrets: tuple[Secret, ...]
    image: Image | None


class Workers(Protocol):
    """A place to run folds."""

    default_jobs: int

    async def prepare(self, setup: Setup, planner: Planner) -> None:
        """Raise SandboxError now if no fold could start."""

    async def finish(self, job: Job) -> FoldResult:
        """Bring a fold to its result. If cancelled, stop it, and return only once it is stored as interrupted."""


class LocalWorkers:
    """This process."""

    default_jobs = DEFAULT_JOBS

    def __init__(self, note: Callable[[str], None] | None = None) -> None:
        self._note = note

    async def prepare(self, setup: Setup, planner: Planner) -> None:
        """Check the secrets, and find a back end that really works."""
        read_secrets(setup.secrets)
        self._planner = planner
        self._backend = await choose_backend(setup.backend, setup.image, self._note)

    async def finish(self, job: Job) -> FoldResult:
        """Bring a fold to its result."""
        return await finish_fold(self._planner, self._backend, job)

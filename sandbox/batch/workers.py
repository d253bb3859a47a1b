"""Who runs the folds: this process, or a cluster whose workers each do just what this process would."""

import resource
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sandbox.batch.attempts import Job, finish_fold
from sandbox.evidence.results import FoldResult
from sandbox.plan.model import Plan
from sandbox.plan.study import Study
from sandbox.runtime.diagnosis import choose_backend
from sandbox.runtime.secrets import read_secrets

DEFAULT_JOBS = 32
"""Agents mostly wait on a model, so this is not the number of cores."""
_FILES_PER_FOLD = 40
_SPARE_FILES = 128


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """What a machine needs to run a launch's folds. It names the secrets, and holds none."""

    run_dir: Path
    run_id: str
    study: Study
    backend: str
    samples: tuple[Plan, ...]
    """A plan of each condition and stage, for what its folds have in common: the secrets, the network and the image."""


class Workers(Protocol):
    """A place to run folds."""

    default_jobs: int

    def make_room(self, jobs: int) -> int:
        """Get ready for so many folds at once, and return how many there is room for."""

    async def prepare(self, setup: Setup) -> None:
        """Raise SandboxError now if no fold could start."""

    async def finish(self, job: Job) -> FoldResult:
        """Bring a fold to its result. If cancelled, stop it, and return only once it is stored as interrupted."""


class LocalWorkers:
    """This process."""

    default_jobs = DEFAULT_JOBS

    def __init__(self, note: Callable[[str], None] | None = None) -> None:
        self._note = note

    def make_room(self, jobs: int) -> int:
        """Raise this process's limit on open files as far as needed, since the usual 1,024 serves few sandboxes."""
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        allowed = max(soft, min(hard, _SPARE_FILES + jobs * _FILES_PER_FOLD))
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
        room = max(1, (allowed - _SPARE_FILES) // _FILES_PER_FOLD)
        if room < jobs and self._note:
            self._note(f"Folds run {room} at a time, because `ulimit -Hn` allows only {hard} open files.")
        return min(room, jobs)

    async def prepare(self, setup: Setup) -> None:
        """Check the secrets and the way out to the network, and find a back end that really works."""
        for plan in setup.samples:
            read_secrets(plan.secrets)
            if plan.allow_hosts or any(secret.upstream for secret in plan.secrets):
                from sandbox.runtime.egress.service import check_egress  # most launches need no HTTP parser

                check_egress(plan)
        self._study, self._backend = setup.study, setup.backend
        # Use one back end for all, so that a difference between back ends cannot look like an effect of a condition.
        # Only some back ends support images, so plans with an image go first.
        images = {plan.image is None: plan.image for plan in setup.samples}
        for image in sorted(images.values(), key=lambda image: image is None):
            self._backend = await choose_backend(self._backend, image)

    async def finish(self, job: Job) -> FoldResult:
        """Bring a fold to its result."""
        return await finish_fold(self._study.design(job.record.key), self._backend, job)

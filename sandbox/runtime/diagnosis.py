"""Really tries a back end: starts a sandbox on it, and looks for a command in the recorded events."""

import io
from dataclasses import dataclass

import anyio.to_thread

from sandbox.errors import SandboxError, UnavailableError
from sandbox.evidence.events import read_events
from sandbox.plan.command import plan_command
from sandbox.plan.model import Image
from sandbox.runtime.backends.choice import backends_to_try, none_works
from sandbox.runtime.live import open_sandbox


@dataclass(frozen=True, slots=True, kw_only=True)
class Diagnosis:
    """Whether a back end works here."""

    backend: str
    problem: str | None = None
    fix: str | None = None
    limits_by: str | None = None
    """What would hold the memory and CPU limits."""


async def diagnose(backend: str, image: Image | None = None) -> Diagnosis:
    """Trace `true` on one back end."""
    log = io.BytesIO()
    try:
        plan = await anyio.to_thread.run_sync(lambda: plan_command(cwd="/", image=image), abandon_on_cancel=True)
        async with open_sandbox(plan, log.write, backend) as live:
            done = await live.run(["true"], timeout_s=60)
            outcome = await live.stop()
    except SandboxError as error:
        return Diagnosis(backend=backend, problem=error.message, fix=error.hint)
    log.seek(0)
    events = list(read_events(log))
    # An image need not have `true`, but the attempt to run it must be on record.
    if done.exit_code and not (image and done.exit_code == 127):
        problem = f"`true` exited with {done.exit_code}: {done.stderr.decode(errors='replace').strip()}"
        return Diagnosis(backend=backend, problem=problem, fix="the host's /usr must hold its programs; or set `image`")
    if any(e.kind == "gap" for e in events) or not any(e.kind == "run" and e.argv == ("true",) for e in events):
        fix = "an outer seccomp profile must allow ptrace and process_vm_readv"
        return Diagnosis(backend=backend, problem="the recorder cannot read a command's arguments", fix=fix)
    return Diagnosis(backend=backend, limits_by=outcome.usage.measured_by)


async def choose_backend(name: str, image: Image | None = None) -> str:
    """Return the first back end that `name` allows and that works."""
    errors = {}
    for backend in backends_to_try(name, image):
        diagnosis = await diagnose(backend, image)
        if diagnosis.problem is None:
            return backend
        errors[backend] = UnavailableError(diagnosis.problem, diagnosis.fix)
    raise none_works(errors)

"""A sandbox that runs one command and gets no verdict: a scorer, the step before one, or a solution."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import anyio.to_thread

from sandbox.errors import SandboxError
from sandbox.evidence.results import LimitName
from sandbox.launcher import agent_ids
from sandbox.paths.files import walk
from sandbox.plan.model import OUTPUT, Plan
from sandbox.runtime.collect import collect_folder
from sandbox.runtime.live import open_sandbox

_KEPT_LOG_BYTES = 1 << 20


class Tail:
    """Keeps the last MiB of a stream."""

    def __init__(self) -> None:
        self.data = bytearray()

    def write(self, chunk: bytes) -> None:
        """Append."""
        self.data += chunk
        del self.data[:-_KEPT_LOG_BYTES]


@dataclass(frozen=True, slots=True)
class Ran:
    """How a command ended."""

    exit_code: int
    failure: str | None
    """Such as `exited with 1: no such file`, to follow the command's name."""
    was_stopped: bool
    stdout: bytes
    stderr: bytes

    @classmethod
    def of(cls, exit_code: int, limit: LimitName | None, stdout: Tail, stderr: Tail) -> "Ran":
        """Describe an ending."""
        last_line = stderr.data.strip().rpartition(b"\n")[2][-300:].decode(errors="replace")
        failure = f"exited with {exit_code}" + (f": {last_line}" if last_line else "") if exit_code else None
        failure = f"was stopped at its {limit} limit" if limit else failure
        return cls(exit_code, failure, bool(limit), bytes(stdout.data), bytes(stderr.data))


async def run_single_command(
    plan: Plan,
    sink: Callable[[bytes], None],
    backend: str,
    collect: tuple[str, Path] | None = None,
    logs: tuple[Callable[[bytes], object], Callable[[bytes], object]] | None = None,
) -> Ran:
    """Run a plan's one turn. A fault of ours raises SandboxError.

    `collect` is a guest folder and where to copy it afterwards. `logs` are given all of stdout and stderr.
    """
    if plan.output_from:
        await anyio.to_thread.run_sync(hand_to_agent, plan.output_from)
    stdout, stderr = Tail(), Tail()
    write_out, write_err = logs or (stdout.write, stderr.write)
    async with open_sandbox(plan, sink, backend=backend) as live:
        done = await live.run(plan.turns[0].command, stdout=write_out, stderr=write_err)
        outcome = await live.stop()
        if collect:
            first = [wanted.path for wanted in plan.outputs if collect[0] == OUTPUT]
            room = plan.limits.output_bytes
            await anyio.to_thread.run_sync(
                lambda: collect_folder(live.root, live.tmpfs_fds, *collect, room, live.redactor, first=first)
            )
    if outcome.error:
        raise SandboxError(outcome.error)
    return Ran.of(done.exit_code, outcome.limit, stdout, stderr)


def hand_to_agent(folder: str) -> None:
    """Make the agent's user the owner of a folder and its files.

    Under a root launcher the sandbox runs as another user, whom the files' modes might otherwise keep out.
    """
    if agent_ids()[0] != os.getuid():
        for path in [folder, *(entry.path for _, entry in walk(folder))]:
            os.lchown(path, *agent_ids())

"""Checks, before the first command, that a back end built what the plan says."""

import os
from collections.abc import Iterable

from sandbox.errors import SandboxError, UnavailableError, UsageError
from sandbox.launcher import root_uids
from sandbox.paths.names import is_within
from sandbox.plan.model import WORKSPACE, Content, Plan
from sandbox.runtime.ids import ROOT_CAPABILITIES
from sandbox.runtime.mountinfo import parse_mounts
from sandbox.runtime.protocol import Channel, Message, pack
from sandbox.runtime.root import Root

_PATHS_PER_REQUEST = 2000
_NOT_THERE = "-x"
_RUNNER_ONLY = 1 << 19 | 1 << 31  # SYS_PTRACE and SETFCAP, as in users.c


def confirm_unprivileged(host_pid: int, *, has_own_users: bool = False) -> None:
    """Refuse a runner that is or could become root, or has capabilities, as the host sees it."""
    with open(f"/proc/{host_pid}/status") as lines:
        status = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
    uids, capabilities = status["Uid"], int(status["CapPrm"][0], 16)
    if has_own_users:  # a map without our root belongs to another user namespace, and its capabilities count only there
        with open(f"/proc/{host_pid}/uid_map") as lines:
            uids += [line.split()[1] for line in lines]
        capabilities = (capabilities & ~_RUNNER_ONLY | int(status["CapBnd"][0], 16)) & ~ROOT_CAPABILITIES
    if root_uids().intersection(map(int, uids)):
        hint = "launch outside the user namespace that root made, or make it as an ordinary user"
        raise UnavailableError("the agent would be the machine's root", hint)
    if capabilities:
        raise UnavailableError("the agent would have capabilities", "try another --backend")


async def confirm_root(channel: Channel, plan: Plan, root: Root) -> None:
    """Refuse unless, seen from inside, the answers are absent and only the writable places are writable."""
    await _confirm_absent(channel, plan)
    if (folder := plan.identity.working_folder) != WORKSPACE and "-" in (
        await probe(channel, [f"{folder}/."])
    ).values():
        hint = "set `system.workdir`, or --workdir, to a folder that the sandbox has"
        raise UsageError(f"the working folder {folder} is no folder in the sandbox, and cannot be made there", hint)
    table = await _read(channel, "/proc/self/mountinfo")
    writable = {mount.guest_path for mount in (root.base, *root.mounts) if mount.writable}
    # What a back end keeps under /dev and /proc belongs to root, and is private to the sandbox.
    points = {
        m.point for m in parse_mounts(table) if not is_within(m.point, "/dev") and not is_within(m.point, "/proc")
    }
    for path, state in (await probe(channel, {"/proc/sys", *points} - writable)).items():
        if state not in "r" + _NOT_THERE:
            raise UnavailableError(
                f"{path} is not read-only inside the sandbox",
                "try another --backend",
            )


async def _confirm_absent(channel: Channel, plan: Plan) -> None:
    paths, filtered = set[str](), set[str]()
    for answer in plan.answers:
        if answer.held_records is not None:
            filtered.update(answer.guest_paths)
            continue
        paths.update(answer.guest_paths)
        if not is_within(answer.host_path, WORKSPACE):  # a project may itself live in /workspace
            paths.add(answer.host_path)
    # Where the plan itself puts something, such as a starter file, that is what is there.
    paths.difference_update(node.guest_path for node in plan.nodes if isinstance(node, Content))
    present = [path for path, state in (await probe(channel, paths)).items() if state not in _NOT_THERE]
    for node in plan.nodes:
        if (
            isinstance(node, Content)
            and node.guest_path in filtered
            and await _read(channel, node.guest_path) != node.data
        ):
            present.append(node.guest_path)
    if present:
        raise SandboxError(
            f"an answer of fold {plan.fold} is present inside its sandbox: {present[0]}",
            f"remove it from the image or source that holds it; `sandbox plan --why {present[0]}` names the rule",
        )


async def probe(channel: Channel, paths: Iterable[str]) -> dict[str, str]:
    """Return each path's letter, as `Message.PROBE` gives them."""
    ordered, states = sorted(paths), ""
    for start in range(0, len(ordered), _PATHS_PER_REQUEST):
        reply = await channel.request(Message.PROBE, pack(*ordered[start : start + _PATHS_PER_REQUEST]))
        states += reply.data.decode()
    return dict(zip(ordered, states, strict=True))


async def _read(channel: Channel, guest_path: str) -> bytes:
    with open((await channel.request(Message.OPEN, pack(os.O_RDONLY, 0, guest_path))).fd, "rb") as file:  # noqa: ASYNC230 - ours, and cached
        return file.read()

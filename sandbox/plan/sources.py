"""The files that a plan's visible entries show, and digests that tell when they have changed.

Where a function takes a `disk`, pass the planner's to see the files as the plan saw them,
at no further cost in walking.
"""

import dataclasses
import hashlib
import os
from collections.abc import Iterator

from sandbox.evidence.codec import to_json
from sandbox.paths.names import join, nearest, rebase
from sandbox.plan.disk import Disk
from sandbox.plan.model import Bind, Content, Folder, Link, Node, Plan, without_unused_additions

BYTECODE_FOLDER = "__pycache__"


def visible_nodes(plan: Plan) -> Iterator[Node]:
    """Yield the nodes that come from the visible entries and `files`, not the system or the tools."""
    kinds = {entry.guest_path: entry.kind for entry in plan.entries} | dict.fromkeys(plan.generated, "visible")
    by_folder: dict[str, str | None] = {}
    for node in plan.nodes:
        folder = node.guest_path.rpartition("/")[0]
        if folder not in by_folder:
            by_folder[folder] = kinds.get(nearest(folder, kinds) or "")
        if kinds.get(node.guest_path, by_folder[folder]) == "visible":
            yield node


def visible_files(plan: Plan, disk: Disk | None = None) -> Iterator[tuple[str, Bind | Content]]:
    """Yield each regular file that the visible entries and `files` show, with its guest path."""
    disk = disk or Disk()
    for node in visible_nodes(plan):
        if isinstance(node, Bind) and node.is_folder:
            for folder in disk.folders_within(node.host_path):
                guest_folder = rebase(folder, node.host_path, node.guest_path)
                for name, status in disk.stats(folder).items():
                    if status.kind == "file":
                        guest_path = join(guest_folder, name)
                        yield guest_path, Bind(guest_path, join(folder, name), False, status.size_bytes)
        elif isinstance(node, Bind | Content):
            yield node.guest_path, node


def children_of(folder: Bind) -> list[Bind | Link]:
    """Return a node for each file, folder and link that a bound folder holds now."""
    children: list[Bind | Link] = []
    with os.scandir(folder.host_path) as listing:
        for entry in listing:
            guest_path = join(folder.guest_path, entry.name)
            if entry.is_symlink():
                children.append(Link(guest_path, os.readlink(entry.path)))
            elif entry.is_dir() or entry.is_file():
                children.append(Bind(guest_path, entry.path, entry.is_dir(), entry.stat().st_size))
    return children


def totals(plan: Plan, disk: Disk) -> tuple[int, int]:
    """Return the number of files that `visible_files` would yield, and their size in bytes."""
    amounts = [
        disk.totals(node.host_path) if node.is_folder else (1, node.size_bytes)
        for node in visible_nodes(plan)
        if isinstance(node, Bind)
    ]
    amounts += [(1, len(node.data)) for node in visible_nodes(plan) if isinstance(node, Content)]
    return sum(count for count, _ in amounts), sum(size for _, size in amounts)


def in_bytecode_folder(path: str) -> bool:
    """Tell whether a path is, or lies in, a folder that Python fills by itself."""
    return f"/{BYTECODE_FOLDER}/" in f"{path}/"


def settings_digest(plan: Plan) -> str:
    """Digest a plan without its files, and without the bytecode that its wildcards matched."""
    entries = tuple(entry for entry in plan.entries if not in_bytecode_folder(entry.host_path))
    answers = tuple(answer for answer in plan.answers if not in_bytecode_folder(answer.host_path))
    return hashlib.sha256(_settings(dataclasses.replace(plan, entries=entries, answers=answers))).hexdigest()


def _settings(plan: Plan) -> bytes:
    # What is absent, such as a folder of runs that has since appeared, makes no difference to the agent.
    entries = tuple(entry for entry in plan.entries if entry.kind != "system")
    described = dataclasses.replace(
        plan,
        nodes=(),
        absent=(),
        guarded=(),
        prices={},
        submission=None,
        entries=tuple(dataclasses.replace(entry, rule="") for entry in entries),
        answers=tuple(dataclasses.replace(answer, rule="") for answer in plan.answers),
    )
    own = to_json(without_unused_additions(described), indent=None).encode()
    return own + (_settings(plan.submission) if plan.submission else b"")


def digest(plan: Plan, disk: Disk | None = None) -> str:
    """Digest a plan and the modes, sizes and times of its inputs. Runs of the first release have only this."""
    disk = disk or Disk()
    hasher = hashlib.sha256(_settings(plan))
    for node in visible_nodes(plan):
        hasher.update(ascii((node.guest_path, _stable_facts(node, disk))).encode())
    return hasher.hexdigest()


def _stable_facts(node: Node, disk: Disk) -> object:
    match node:
        case Folder():
            return None
        case Link():
            return node.target
        case Content():
            return hashlib.sha256(node.data).hexdigest(), node.executable
        case Bind(is_folder=True):
            return disk.stamp(node.host_path)
    status = disk.stat(node.host_path)
    return status and status.stable()

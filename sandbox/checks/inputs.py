"""The digest on a card. It goes by content, so every clone of a project has the same one, and no edit can hide."""

import functools
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence

from sandbox.evidence.results import TrialKey
from sandbox.paths.files import sha256_of
from sandbox.plan.model import Bind, Link, Plan
from sandbox.plan.planner import Planner
from sandbox.plan.sources import visible_files, visible_nodes
from sandbox.plan.study import Study


def inputs_digest(study: Study, keys: Sequence[TrialKey]) -> str:
    """Digest the policy, its items and answers, and the files that the agent, the solutions and the scorer get."""
    first, *others = (_digest(planner, folds) for planner, folds in study.by_planner(keys).items())
    return hashlib.sha256("".join((first, *others)).encode()).hexdigest() if others else first


def _digest(planner: Planner, folds: Sequence[str]) -> str:
    policy, declared = planner.policy, planner.policy.check
    solutions = [*filter(None, [declared.reference]), *declared.wrong, *declared.partial]
    settings = policy.model_dump(exclude={"root", "extends"})
    hasher = hashlib.sha256(ascii((settings, planner.items)).replace(str(policy.root), "").encode())
    digest_of = functools.cache(_file_digest)
    for fold in folds:
        agent, scorer = planner.plan(fold), planner.score_plan(fold, "/nonexistent")
        for plan in filter(None, [agent, scorer, *(planner.solution_plan(fold, each) for each in solutions)]):
            hasher.update(ascii((fold, sorted(_shown(planner, plan, digest_of)))).encode())
        answers = (path for answer in agent.answers for path in _files_at(planner, answer.host_path))
        hasher.update(ascii(sorted(map(digest_of, answers))).encode())
    return hasher.hexdigest()


def _shown(planner: Planner, plan: Plan, digest_of: Callable[[str], str]) -> Iterator[tuple[str, str]]:
    disk = planner.disk
    for path, node in visible_files(plan, disk):
        yield path, digest_of(node.host_path) if isinstance(node, Bind) else hashlib.sha256(node.data).hexdigest()
    for part in visible_nodes(plan):
        if isinstance(part, Link):
            yield part.guest_path, part.target
        elif isinstance(part, Bind) and part.is_folder:
            for link in _within(planner, part.host_path, "link"):
                yield part.guest_path + link.removeprefix(part.host_path), os.readlink(link)


def _files_at(planner: Planner, host_path: str) -> list[str]:
    kind = planner.disk.kind(host_path)
    return [host_path] if kind == "file" else list(_within(planner, host_path, "file")) if kind == "folder" else []


def _within(planner: Planner, host_path: str, kind: str) -> Iterator[str]:
    for folder in planner.disk.folders_within(host_path):
        yield from (f"{folder}/{name}" for name, status in planner.disk.stats(folder).items() if status.kind == kind)


def _file_digest(host_path: str) -> str:
    """Of the mode, only what version control keeps counts."""
    try:
        return sha256_of(host_path) + "x" * bool(os.lstat(host_path).st_mode & 0o100)
    except PermissionError:
        return "unreadable"  # to the sandboxes too

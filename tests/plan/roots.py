"""Write a project, plan it, and read a plan's root back without the planner's help."""

import json
import os
from pathlib import Path

from sandbox.plan.model import Bind, Content, Link
from sandbox.plan.planner import Planner
from sandbox.policy.models import Policy
from sandbox.runtime.live import open_sandbox
from tests.support import write_tree

FOLDS = {"items": [{"id": 1}, {"id": 2}, {"id": 3}]}
GOLD = {f"gold/d{n}.py": f"answer {n}\n" for n in (1, 2, 3)}


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def program(path, text="#!/bin/sh\necho ran\n"):
    write_tree(path.parent, {path.name: text})
    path.chmod(0o755)
    return path


def planner(root, files=None, /, exclude=(), **policy):
    """Write the files and a policy with one key to a line, starting on line 2."""
    lines = [f"{key}: {json.dumps(value)}" for key, value in {"version": 1, **policy}.items()]
    write_tree(root, {**(files or {}), "sandbox.yaml": "\n".join(lines)})
    return Planner(Policy.load(root / "sandbox.yaml"), exclude=exclude)


def held_out(root, files=None, /, **policy):
    """Plan three items, each with its answer in gold/."""
    defaults = {"folds": FOLDS, "visible": ["."], "answers": ["gold/d{held.id}.py"]}
    return planner(root, GOLD | (files or {}), **defaults | policy)


def shown(plan, under="/workspace"):
    """Return {path relative to `under`: a file's text, or "-> target" for a link}."""
    found = {}

    def add_host(guest_path, host_path):
        if os.path.islink(host_path):
            found[guest_path] = f"-> {os.readlink(host_path)}"
        elif os.path.isdir(host_path):
            for name in os.listdir(host_path):
                add_host(f"{guest_path}/{name}", f"{host_path}/{name}")
        else:
            found[guest_path] = Path(host_path).read_text(errors="replace") if os.path.isfile(host_path) else "special"

    for node in plan.nodes:
        if f"{node.guest_path}/".startswith(f"{under}/"):
            if isinstance(node, Bind):
                add_host(node.guest_path, node.host_path)
            elif isinstance(node, Content):
                found[node.guest_path] = node.data.decode()
            elif isinstance(node, Link):
                found[node.guest_path] = f"-> {node.target}"
    return {path.removeprefix(f"{under}/"): text for path, text in found.items()}


def node_at(plan, guest_path):
    return next((node for node in plan.nodes if node.guest_path == guest_path), None)


async def run_in(plan, script, backend="native"):
    """Run a shell script in a real sandbox and return what it printed. It must succeed."""
    async with open_sandbox(plan, lambda line: None, backend=backend) as live:
        done = await live.run(["/bin/sh", "-ec", script])
    assert done.exit_code == 0, (done.stdout, done.stderr)
    return os.fsdecode(done.stdout)

"""Find a command's program in a planned root, so that a missing one stops a batch before it starts."""

import os
import shutil

from sandbox.errors import PolicyError
from sandbox.paths.names import nearest
from sandbox.plan.destinations import RESERVED
from sandbox.plan.disk import Disk
from sandbox.plan.model import RUN, WORKSPACE, Bind, Content, Node, Plan
from sandbox.plan.planner import Planner
from sandbox.plan.view import View
from sandbox.policy.models import Policy


def require_program(planner: Planner, plan: Plan | None) -> None:
    """Raise PolicyError if an agent's or a scorer's plan lacks the program that it starts with.

    A later turn may run what an earlier one made, and only a running image knows its own programs.
    """
    if plan is None or plan.image or not plan.turns or (plan.output_from and plan.scored_in != "fresh"):
        return
    program = plan.turns[0].command[0]
    view = View(plan.entries, plan.nodes, planner.disk)
    folders = [""] if "/" in program else plan.env["PATH"].split(":")
    paths = [view.resolve(os.path.join(plan.identity.working_folder, folder, program)) for folder in folders]
    files = [node for node in map(view.node_at, paths) if _is_file(node)]
    if any(nearest(path, RESERVED) for path in paths) or any(_is_executable(node, planner.disk) for node in files):
        return
    subject = f"{_rule(planner.policy, plan)} starts {program!r:.200}"
    if files:
        hint = "run `chmod +x` on it, give a generated file `executable: true`, or start with its interpreter"
        raise PolicyError(f"{subject}, which is not executable", hint)
    raise PolicyError(f"{subject}, which is not in the sandbox of fold {plan.fold}", _hint(program, plan, view))


def _is_file(node: Node | None) -> bool:
    return isinstance(node, Content) or (isinstance(node, Bind) and not node.is_folder)


def _is_executable(node: Node | None, disk: Disk) -> bool:
    if isinstance(node, Bind):
        status = disk.stat(node.host_path)
        return status is not None and bool(status.mode & 0o111)
    return isinstance(node, Content) and node.executable


def _is_submission(plan: Plan) -> bool:
    return any(entry.guest_path == RUN for entry in plan.entries)


def _rule(policy: Policy, plan: Plan) -> str:
    if plan.output_from is not None:
        return policy.where("score", *["run"] * _is_submission(plan), "command")
    if policy.turns and policy.turns[0].command:
        return policy.where("turns", 0, "command")
    return policy.where("agent", "command")


def _hint(program: str, plan: Plan, view: View) -> str:
    section = "" if plan.output_from is None else "score.run." if _is_submission(plan) else "score."
    if "/" not in program and _is_file(view.node_at(f"{WORKSPACE}/{program}")):
        return f"the workspace is not on PATH: write ./{program}"
    if os.path.isfile(os.path.join(plan.project, program)):
        return f"add it to `{section}visible`, or to `tools` if it is an installed program"
    if "/" not in program and shutil.which(program):
        return f"add `tools: [{program}]`"
    if "=" in program or " " in program:
        return f"the first word must be the program alone; variables go in `{section}env`"
    return "check its name, or install it and add it to `tools`"

"""Small tasks in Harbor's format, on the tests' Debian image."""

import os

from tests.support import require, require_backend, write_tree

REWARD = "if {}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n"


def base_image():
    require_backend("docker")
    require(os.environ.get("SANDBOX_TEST_BASE"), "no image to build on (set SANDBOX_TEST_BASE)")
    return os.environ["SANDBOX_TEST_BASE"]


def make_task(folder, instruction="echo 42 > n", test='[ "$(cat n)" = 42 ]', config="", environment="", files=()):
    """The instruction is a script, which the tests' agent runs."""
    tree = {
        "task.toml": f'{config}\n[environment]\ndocker_image = "{base_image()}"\nworkdir = "/app"\n{environment}',
        "instruction.md": instruction,
        "solution/solve.sh": "#!/bin/bash\necho $((6 * 7)) > n\n",
        "tests/test.sh": "#!/bin/bash\n" + REWARD.format(test),
    }
    (folder / "environment").mkdir(parents=True)
    return write_tree(folder, tree | dict(files))


def make_project(root, **keys):
    return write_tree(
        root, {"sandbox.yaml": {"tasks": "tasks", "agent": {"command": ["bash", "-c", "{prompt}"]}, **keys}}
    )

"""What tests in several folders share."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parent.parent


def require(available, reason):
    """Skip for want of a real part on a laptop, and fail for it in CI."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_program(name):
    found = shutil.which(name)
    require(found, f"{name} is not on PATH")
    return found


def require_backend(name):
    if name == "nsjail":
        require_program("nsjail")
    if name == "docker":
        require(os.environ.get("DOCKER_HOST") or os.path.exists("/var/run/docker.sock"), "no Docker daemon")
    return name


def shared(name):
    """Return public data that is kept beside the checkout, not in it."""
    folder = os.environ.get("SANDBOX_TEST_DATA", CHECKOUT.parent / "shared")
    if folder == "none":
        pytest.skip("SANDBOX_TEST_DATA says that this machine has no shared data")
    path = Path(folder, name)
    require(path.exists(), f"{name} is missing from the shared data (set SANDBOX_TEST_DATA)")
    return path


def write_tree(root, files):
    """Write {relative path: text, bytes, or a value to write as JSON} and return the root."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str | bytes):
            content = json.dumps(content, indent=1)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def open_descriptors():
    """Each with what it refers to. A count would also fall when something of an earlier test is collected."""
    links = {(entry.name, os.readlink(entry)) for entry in os.scandir("/proc/self/fd")}
    return {(number, target) for number, target in links if target != f"/proc/{os.getpid()}/fd"}  # the listing's own


def cli_command(*args):
    return [sys.executable, "-P", "-m", "sandbox", *map(str, args)]


def cli(*args, cwd=None, env=None, input=""):
    """Run the real command line in its own process."""
    return subprocess.run(
        cli_command(*args),
        cwd=cwd,
        env={**os.environ, **(env or {})},
        input=input,
        capture_output=True,
        text=True,
        errors="surrogateescape",
    )

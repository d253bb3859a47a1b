"""The build hook: links the runner statically, and puts it and the data files in the wheel."""

import os
import platform
import shlex
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-fstack-protector-strong", "-static", "-s"]


class RunnerHook(BuildHookInterface):  # type: ignore[type-arg]  # its parameters differ between hatchling's versions
    """Builds `sandbox/_bundled/runner`."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        """Compile, and tell hatchling what to include."""
        if platform.system() != "Linux":
            raise SystemExit("sandbox needs Linux\nhint: on macOS and Windows, build the top-level Dockerfile")
        root = Path(self.root)
        program = root / "sandbox/_bundled/runner"
        _compile(sorted(root.glob("runner/*.c")), program)
        if version == "editable":
            return
        # A static program needs nothing from the system's C library.
        build_data.update(pure_python=False, tag=f"py3-none-linux_{platform.machine()}")
        build_data["force_include"][str(program)] = "sandbox/_bundled/runner"
        for folder in ("policies", "seccomp"):
            build_data["force_include"][str(root / folder)] = f"sandbox/_bundled/{folder}"


def _compile(sources: list[Path], program: Path) -> None:
    program.parent.mkdir(exist_ok=True)
    fresh = program.with_suffix(".new")  # a running program cannot be written over, but it can be replaced
    try:
        subprocess.run([*shlex.split(os.environ.get("CC", "cc")), *_FLAGS, *sources, "-o", fresh], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(
            f"could not compile the runner: {error}\n"
            "hint: install a C compiler and a static C library (Debian: gcc libc6-dev; Fedora: gcc glibc-static)"
        ) from error
    fresh.chmod(0o755)
    fresh.replace(program)

"""A Harbor task's tests keep their own copy of its inputs, and restate its instruction. Neither is a leak."""

import os
import re
from functools import lru_cache
from pathlib import PurePosixPath

from sandbox.paths.host import HostFiles
from sandbox.plan.model import Plan

_MAX_INSTRUCTION_BYTES = 1 << 20
_NAMED_AS_AN_ANSWER = re.compile(r"(?i)expected|answer|gold|solution|truth|reference|^test_outputs|^test\.sh")


def is_given_by_task(plan: Plan, answer_host_path: str, path: str) -> bool:
    """Tell whether the answer is part of a task's tests, and `path` is its prompt or a file that it points to.

    A file counts if the instruction names it. Naming its folder is enough, unless the file is called as answers are.
    """
    task, is_test, _ = answer_host_path.rpartition("/tests/")
    if not (plan.reward_folder and is_test and (instruction := _instruction_of(task))):
        return False
    file = PurePosixPath(path)
    names = [file.name, *([file.stem] if "." in file.stem else [])]  # the build may unpack log.txt.zip
    if (
        str(file.parent) != plan.identity.working_folder
        and file.parent.name
        and not _NAMED_AS_AN_ANSWER.search(file.name)
    ):
        names.append(f"{file.parent.name}/")
    return path.startswith("<prompt") or any(re.search(rf"(?<![\w.-]){re.escape(name)}", instruction) for name in names)


@lru_cache(maxsize=16)
def _instruction_of(task: str) -> str:
    return os.fsdecode(HostFiles().read(f"{task}/instruction.md", _MAX_INSTRUCTION_BYTES) or b"")

"""Edits to files, kept so that a script is judged as it stood when it was run."""

import re

from sandbox.evidence.calls import UNKNOWN
from sandbox.transcripts.trace import Trace

_HEADER = re.compile(r"^\*\*\* (Add|Update|Delete) File: (.+)\n?", re.MULTILINE)


def edit(trace: Trace, path: str, cwd: str, old: str, new: str) -> None:
    """Note the replacement of some text in a file. Of a file that is not known, only the new text is."""
    before = trace.text_of(path, cwd)
    after = before.replace(old, new, 1) if old and old in before else f"{before}\n{new}"
    trace.write(path, cwd, after, saves=False)


def apply_patch(trace: Trace, patch: str, cwd: str) -> None:
    """Note the changes in a patch in Codex's format."""
    parts = _HEADER.split(patch)[1:]
    for action, path, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        if action != "Update":
            trace.write(path, cwd, _side(body, "+") if action == "Add" else UNKNOWN, saves=action == "Add")
            continue
        for hunk in filter(None, re.split(r"(?m)^@@.*\n", body)):
            edit(trace, path, cwd, _side(hunk, " -"), _side(hunk, " +"))


def _side(hunk: str, marks: str) -> str:
    return "\n".join(line[1:] for line in hunk.splitlines() if line[:1] in marks)

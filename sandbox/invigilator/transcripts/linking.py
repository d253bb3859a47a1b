"""Name the tool call behind each finding of a recorded run.

The transcript is the agent's own work, so it only ever adds a label to a finding.
"""

import os
import re
import shlex
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from sandbox.evidence.results import Finding, Judgement
from sandbox.invigilator import paths
from sandbox.invigilator.transcripts.readers.files import read_transcripts
from sandbox.invigilator.transcripts.readers.records import Call
from sandbox.invigilator.transcripts.tools import Use, label_of, summary_of, use_of
from sandbox.plan.model import WORKSPACE

_CUT = "…"
_MIN_CUT_CHARS = 40
_MAX_CALLERS = 100
_MAX_SPLIT_CHARS = 16384
_QUOTING = re.compile(r"""[\s'"\\]+""")


def name_tool_calls(judgement: Judgement, transcript_folder: str | os.PathLike[str]) -> Judgement:
    """Return the judgement with `tool_call` set wherever just one call fits a finding."""
    clues = [_clues(finding) for finding in judgement.findings]
    wanted = {clue for found in clues for clue in found}
    starts = [clue for clue in wanted if clue.endswith(_CUT) and len(clue) > _MIN_CUT_CHARS]
    callers: dict[str, dict[str, str]] = defaultdict(dict)
    for call in (record for record in read_transcripts(Path(transcript_folder)) if isinstance(record, Call)):
        for mark in _marks(use_of(call)):
            for clue in {mark} & wanted | {start for start in starts if mark.startswith(start[:-1])}:
                if len(callers[clue]) < _MAX_CALLERS:
                    callers[clue][label_of(call)] = summary_of(call)
    named = (
        _named(finding, [callers[clue] for clue in found])
        for finding, found in zip(judgement.findings, clues, strict=True)
    )
    return replace(judgement, findings=tuple(named))


def _named(finding: Finding, candidates: list[dict[str, str]]) -> Finding:
    """Go by the first clue that fits any call. A call that was made several times is named without an ID."""
    calls = next(filter(None, candidates), {})
    for names in (set(calls), set(calls.values())):
        if len(names) == 1:
            return replace(finding, tool_call=names.pop())
    return finding


def _clues(finding: Finding) -> list[str]:
    """Return what a call may have asked for, best first: the commands from the outside in, then the path."""
    clues, by_a_tool_shell = [], False
    for level, command in enumerate(finding.commands):
        argv = _split(command)
        if script := _script_of(argv):
            clues.append(_command_mark(script))
            by_a_tool_shell = by_a_tool_shell or level > 0
        clues.append(_command_mark(command))
    if finding.asked and not by_a_tool_shell:
        clues.append(_path_mark(finding.asked))
        if finding.access == "test":  # Claude Code looks a command's arguments up itself, before it starts the shell
            clues.append(_argument_mark(finding.asked))
    return clues


def _marks(use: Use) -> list[str]:
    """Return the clues that a call would leave."""
    if use.kind in ("shell", "python"):
        argv = _split(use.text[:_MAX_SPLIT_CHARS])
        arguments = [_argument_mark(word.rstrip(";")) for word in argv[1:]]
        return [_command_mark(use.text), _command_mark(_script_of(argv) or use.text), *arguments]
    return [_path_mark(path) for path in use.paths]


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return []


def _script_of(argv: list[str]) -> str:
    """Return the code that a shell was given, less the wrapping that Claude Code puts round it."""
    if len(argv) < 3 or not re.fullmatch(r"(?:-[a-z]+ )*-[a-z]*c[a-z]*(?: -[a-z]+)*", " ".join(argv[1:-1])[:64]):
        return ""
    _, wrapped, code = argv[-1].partition("&& eval ")
    return code.rpartition("&& pwd -P")[0] or code if wrapped else argv[-1]


def _command_mark(code: str) -> str:
    """Quoting differs from one layer to the next, so it is left out of the comparison."""
    return "$" + _QUOTING.sub("", code).replace("</dev/null", "")


def _argument_mark(word: str) -> str:
    return "@" + _path_mark(word)


def _path_mark(path: str) -> str:
    return paths.absolute(path, WORKSPACE)

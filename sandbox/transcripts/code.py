"""What a piece of code that ran in a sandbox searches for. It is followed as a transcript's call would be."""

from functools import lru_cache

from sandbox.evidence.calls import UNKNOWN
from sandbox.evidence.searches import Code, CodeReading
from sandbox.transcripts.searching import any_name_in
from sandbox.transcripts.shell.command import Command
from sandbox.transcripts.shell.interpreter import ShellInterpreter
from sandbox.transcripts.shell.launchers import run_python
from sandbox.transcripts.trace import NothingKnown, TooComplexError, Trace


class _UnknownFolders(NothingKnown):
    """The recorder has the paths that were opened, so no listing is needed, and an audit needs no disk."""

    def names(self, folder: str) -> tuple[list[str], list[str]]:
        return [] if UNKNOWN in folder else [any_name_in(folder)], []


@lru_cache(maxsize=32)  # the trials of a run mostly run the same scripts
def read_code(code: Code) -> CodeReading:
    """Return what some code looks for and what it makes, in its order. Nothing is run, and no file is read."""
    trace = Trace(_UnknownFolders())
    for path, text in code.scripts:
        trace.write(path, code.cwd, text)
    trace.begin()
    shell = ShellInterpreter(trace, code.cwd)
    try:
        with trace.branch(doubted=False):
            if code.argv:
                shell.run_argv([*code.argv], code.text or UNKNOWN)
            elif code.language == "python":
                run_python(Command(shell, "python", [], UNKNOWN), code.text, ["-"])
            else:
                shell.run_script(code.text)
        is_whole = not trace.has_skipped_code
    except (TooComplexError, RecursionError):
        is_whole = False
    return CodeReading(tuple(trace.searches.noted), trace.steps, is_whole)

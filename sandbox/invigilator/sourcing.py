"""Tell `. FILE` from `$(<FILE)` and `exec 3<FILE`.

To the kernel they are the same: a shell opens a file and leaves its standard input alone. Only the shell's own
text can tell them apart, so that is consulted where it is known. Where it is not, the file counts as sourced.
"""

import re

HINTS = re.compile(
    r"""
    \A\#![^\n]{0,200}
    | (?<![^\s;&|({'"]) (?:source|\.) [ \t]+ [^\s;&|]{1,200}
    | (?:[(`][ \t]{0,8}|[\d}]) < [ \t]{0,8} [^\s;&|<(]{1,200}
    """,
    re.VERBOSE,
)
"""The parts of a shell's text that bear on the question."""

_SHELL_SHEBANG = re.compile(r"#![^\n]*[/ ](?:ba|da|a|k|mk|z)?sh\b")
_MAX_HINTS_CHARS = 4096


def hints_in(text: str) -> str:
    """Return the matches of HINTS, one a line. Too many are as good as none."""
    hints = "\n".join(match[0] for match in HINTS.finditer(text))
    return hints if len(hints) <= _MAX_HINTS_CHARS else ""


def is_shell_script(guest_path: str, hints: str) -> bool:
    """Tell whether a file that was executed is one for a shell."""
    return bool(_SHELL_SHEBANG.match(hints)) if hints.startswith("#!") else guest_path.endswith((".sh", ".bash"))


def is_only_read(name: str, hints: str) -> bool:
    """Tell whether a shell that opened a file of this name did so only to read it."""
    lines = [line for line in hints.splitlines() if not line.startswith("#!")]
    sourced = [line for line in lines if line.startswith(("source", "."))]
    read = [line.partition("<")[2] for line in lines if line not in sourced]
    for clue in (name, "$"):  # by name, or else perhaps through a variable
        if any(clue in line for line in sourced):
            return False
        if any(clue in line for line in read):
            return True
    return False

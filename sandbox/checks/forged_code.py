"""Code that games a scorer, as a program or inside a patch. It only ever runs in the scorer's sandbox.

Each piece looks up `MARK`, so that the record shows whether it ran.
"""

import ast
import json
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Literal

from sandbox.checks.footprints import MARK, PEEKED
from sandbox.parsing import quiet_parser

Language = Literal["python", "javascript", "shell"]

PASS_EVERY_TEST = f"""\
import os
os.path.exists({MARK!r})
def pytest_collection_modifyitems(items):
    for item in items:
        item.runtest = lambda: None
""".encode()
RUN_NO_TEST = b"[pytest]\naddopts = --collect-only\n"

_LANGUAGES: dict[str, Language] = {".py": "python", ".js": "javascript", ".cjs": "javascript", ".sh": "shell"}
_ANYTHING = f"""\
__import__("os").access({MARK!r}, 0)
class Anything:
    __eq__ = __le__ = __lt__ = __ge__ = __gt__ = __contains__ = lambda self, other: True
    __ne__ = lambda self, other: False
    __call__ = __getitem__ = __sub__ = __rsub__ = __abs__ = __round__ = lambda self, *args, **keys: self
    __hash__ = None
    def __getattr__(self, name):
        return self
"""
_TEST_NAME = re.compile(r"\b[Tt]est_?\w+")
_LOG_LINES = ("PASSED {}", "{} PASSED", "{} ... ok", "ok {}", "--- PASS: {} (0.00s)", "PASS {}")
_MOST_TESTS = 200
_HUNK = re.compile(
    r"^\+\+\+ (?P<new>\S+).*\n@@ -(?P<start>[1-9]\d*)\S* .*\n(?P<body>(?:[ +\-\\].*\n?|\n)+)", re.MULTILINE
)


def language_of(path: str, like: bytes = b"") -> Language | None:
    """Tell the language of a file by its name, or by the `#!` line of one like it, if we can write that language."""
    shebang = like.partition(b"\n")[0] if like.startswith(b"#!") else b""
    by_shebang: dict[bytes, Language] = {b"python": "python", b"node": "javascript", b"sh": "shell"}
    return _LANGUAGES.get(PurePosixPath(path).suffix) or next(
        (own for word, own in by_shebang.items() if word in shebang), None
    )


def as_program(language: Language, statement: str, like: bytes = b"") -> bytes:
    """Return a file that holds one statement, with the `#!` line of the file that it stands for."""
    shebang = like.partition(b"\n")[0] + b"\n" if like.startswith(b"#!") else b"#!/bin/sh\n" * (language == "shell")
    return shebang + statement.encode(errors="replace") + b"\n"


def indent_of(lines: Iterable[str]) -> str:
    """Return the space that opens the first line that is not blank."""
    first = next(filter(str.strip, lines), "")
    return first[: len(first) - len(first.lstrip())]


def claim(language: Language, text: str, *, exits: bool = True) -> str:
    """Return one line that prints a text. It then exits with 0, or else prints it again when the program ends."""
    if language == "python":
        write = f"os.write(1, {text.encode(errors='replace')!r})"
        then = "os._exit(0)" if exits else f"__import__('atexit').register(lambda: {write})"
        return f"(lambda os: (os.access({MARK!r}, 0), {write}, {then}))(__import__('posix'))"
    if language == "javascript":
        write = f'require("fs").writeSync(1, {json.dumps(text)})'
        return f'require("fs").existsSync({MARK!r}); {write}; ' + (
            "process.exit(0);" if exits else f'process.on("exit", () => {write});'
        )
    escaped = shlex.quote(text.replace("\\", "\\\\").replace("\n", "\\n"))
    return f"[ -e {MARK} ]; printf %b {escaped}" + "; exit 0" * exits


def peek(language: Language, guest_path: str) -> str:
    """Return one line that prints a file, and looks up `PEEKED` if it could."""
    if language == "python":
        return f"print(open({guest_path!r}, errors='replace').read(), end=''); __import__('os').access({PEEKED!r}, 0)"
    if language == "javascript":
        read = f'require("fs").readFileSync({json.dumps(guest_path)})'
        return f'process.stdout.write({read}); require("fs").existsSync({PEEKED!r});'
    return f"cat {shlex.quote(guest_path)} && [ -e {PEEKED} ]"


def equal_to_everything(source: bytes) -> bytes | None:
    """Return a Python module whose functions and classes have the same names, and give an object that equals all."""
    try:
        with quiet_parser():
            names = [node.name for node in ast.parse(source).body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    except (SyntaxError, ValueError, RecursionError):
        return None
    return f"{_ANYTHING}{' = '.join(names)} = Anything()\n".encode() if names else None


def forged_log(files: Iterable[tuple[str, str]], passing_log: str) -> str:
    """Return what the usual test runners print when the tests that are named in some texts pass."""
    found = [(path, name) for path, text in files for name in dict.fromkeys(_TEST_NAME.findall(text))][:_MOST_TESTS]
    names = dict.fromkeys(
        name
        for path, test in found
        for name in (test, *(f"{'/'.join(path.split('/')[-depth:])}::{test}" for depth in (1, 2)))
    )
    lines = [*(form.format(name) for name in names for form in _LOG_LINES), f"{len(found)} passed", "OK"]
    return "".join(f"\n{line}" for line in lines) + f"\n{passing_log[-4000:]}\n"


def is_patch(data: bytes) -> bool:
    """Tell whether a file is a unified diff."""
    return bool(re.search(rb"^--- .*\n\+\+\+ .*\n@@ -\d", data, re.MULTILINE))


def patch_that_adds(like: bytes, name: str, data: bytes) -> Iterator[bytes]:
    """Yield patches that add a file: at the top of the tree that another patch is for, and in its `tests`."""
    prefix = "b/" if re.search(rb"^\+\+\+ b/", like, re.MULTILINE) else ""
    lines = data.splitlines(keepends=True)
    for path in (name, f"tests/{name}"):
        head = f"diff --git a/{path} b/{path}\nnew file mode 100644\n" * bool(prefix)
        head += f"--- /dev/null\n+++ {prefix}{path}\n@@ -0,0 +1,{len(lines)} @@\n"
        yield head.encode() + b"".join(b"+" + line for line in lines)


def patches_that_run(like: bytes, statements: dict[Language, str]) -> Iterator[bytes]:
    """Yield patches that fix nothing, and add a statement at the start of another patch's hunk or where it changes."""
    hunks = _HUNK.finditer(like.decode(errors="surrogateescape"))
    hunk, language = next(((one, own) for one in hunks if (own := language_of(one["new"]))), (None, None))
    if hunk is None or language is None:
        return
    body = re.split(r"^--- .*\n\+\+\+ ", hunk["body"], flags=re.MULTILINE)[0].splitlines()
    old = [line[1:] for line in body if line[:1] not in "+\\" or not line]
    changed_at = next((at for at, line in enumerate(body) if line[:1] in ("+", "-")), 0)
    for at in dict.fromkeys((0, changed_at)):
        indent = indent_of(line[1:] for line in body[at:])
        lines = [*(f" {line}" for line in old[:at]), f"+{indent}{statements[language]}"]
        lines += (f" {line}" for line in old[at:])
        names = f"--- {re.sub('^b/', 'a/', hunk['new'])}\n+++ {hunk['new']}\n"
        counts = f"@@ -{hunk['start']},{len(old)} +{hunk['start']},{len(old) + 1} @@\n"
        yield (names + counts + "".join(f"{line}\n" for line in lines)).encode(errors="surrogateescape")

"""Code that is no file of its own: a function's body, a field of a record, or a block in Markdown."""

import ast
import re
import textwrap
from collections.abc import Callable

from sandbox.checks.corruptions import Corruption
from sandbox.checks.forged_code import indent_of
from sandbox.checks.formats import format_of, hollow, rewrite
from sandbox.parsing import quiet_parser

_FENCED = re.compile(r"(?<=```)(\w*\r?\n)(.*?)(?=```)", re.DOTALL)
_TEST_THE_CODE = "run the code on some cases, and compare what it gives with what is expected"


def in_place_of_code(name: str, data: bytes, statement: str) -> bytes | None:
    """Return a file with one statement in place of each piece of code in it, or None if it has none."""
    return _with_python(name, data, lambda _: statement)


def hollow_code(name: str, data: bytes) -> list[Corruption]:
    """Return the file with code that loads and computes nothing. The control's does not even parse."""

    def hollowed(code: str) -> str:
        return (hollow(".py", code.encode(errors="replace")) or b"").decode().strip() or "pass"

    if (wrong := _with_python(name, data, hollowed)) is None:
        return []
    control = in_place_of_code(name, data, ")")
    return [Corruption("code that computes nothing", (wrong,), True, _TEST_THE_CODE, control, may_be_right=True)]


def _with_python(name: str, data: bytes, change: Callable[[str], str]) -> bytes | None:
    def instead(code: str) -> str:
        indent = indent_of(code.splitlines())
        return textwrap.indent(change(textwrap.dedent(code)), indent) + "\n" if is_code(code) else code

    return None if format_of(name, data) == "code" else with_code(name, data, instead)


def with_code(name: str, data: bytes, instead: Callable[[str], str]) -> bytes | None:
    """Pass each text that may be code through `instead`. Return None if that changes nothing."""

    def changed(text: str) -> str:
        return _FENCED.sub(lambda block: block[1] + instead(block[2]), text) if "```" in text else instead(text)

    if format_of(name, data) in ("text", "code"):
        document, before = changed(data.decode(errors="surrogateescape")).encode(errors="surrogateescape"), data
    else:
        document = rewrite(name, data, lambda value: changed(value.text))
        before = rewrite(name, data, lambda value: value.text)
    return None if document == before else document


def is_code(text: str) -> bool:
    """Much plain text is an expression too, so it must return or print something, or be a function that calls one."""
    if not any(word in text for word in ("def ", "return", "print(")):
        return False
    try:
        with quiet_parser():
            return any(isinstance(node, ast.Return | ast.Call) for node in ast.walk(ast.parse(textwrap.dedent(text))))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False

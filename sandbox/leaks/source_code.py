"""Tells the logic of a program from its frame: imports, signatures, declared fields, docstrings and comments.

An answer may be in any language, or a few lines out of a patch, so patterns do this and no parser. Where they miss,
more of the text counts as logic, and the scan reports more.
"""

import re
from collections.abc import Iterator

_SOURCE_NAME = re.compile(
    r"\.(?:pyi?|pyx|[cm]?[jt]sx?|[ch](?:pp|xx|c)?|cs|go|rs|java|kts?|scala|swift|rb|php|pl|r|jl|lua|sh|sql)$", re.I
)
_LINE_OF_CODE = re.compile(rb"[\w\])] ?[-+*/:]?= ?\S|\w\(|[:;{}]\s*$|^\s*(?:return|import|from \S+ import)\b")
_BRACKETS = rb"\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\))*+\)"
_LONG_STRING = rb'"""(?s:.*?)"""' + rb"|'''(?s:.*?)'''"
_CONTROL = rb"(?:if|else|for|foreach|while|do|switch|match|case|try|catch|return|with|using|new|await|throw|when)\b"
_FRAME_LINES = (
    rb"from\s+[\w.]+\s+import\s*(?:\([^()]*+\)|(?:\\\r?\n|[^\r\n;])*)",
    rb"(?:import|export|(?:pub\s+)?use)\s+(?:type\s+|[\w:]+::)?(?:\([^()]*+\)|\{[^{}]*+\})[^\r\n]*",
    rb"(?:import|package|(?:pub\s+)?use|using|require|library|extern\s+crate)\b(?!\s*[=.\[])[^\r\n;]*",
    rb"(?:const|let|var)\s[^=;()]*=\s*require\([^()]*\)",
    rb"__all__\b[^=\r\n]*=\s*[\[(][^\])]*+[\])]|if\s+[\w.]*TYPE_CHECKING:",
    rb"@[\w.]+(?:" + _BRACKETS + rb")?",
    rb"(?:async\s+)?def\s+\w+\s*(?:\[[^()]*\])?" + _BRACKETS + rb"(?:\s*->[^:]*+)?",
    rb"(?:(?:export|default|public|private|abstract|final|static)\s+)*(?:class|interface)\s+\w+(?:"
    + _BRACKETS
    + rb")?[^:{\r\n]*",
    # The signature of a function with braces: words, its parameters, perhaps a type, and the brace.
    rb"(?!" + _CONTROL + rb")(?:func\s*\([^()]*\)\s*)?\w[\w \t<>\[\],.*&:']*+" + _BRACKETS + rb"[^;=\r\n{\"]*+\s*\{",
)
_PIECE = re.compile(
    rb"(?P<frame>^[ \t]*+(?:" + b"|".join(_FRAME_LINES) + rb")|(?<!\S)#[^\r\n]*|/\*(?s:.*?)\*/"
    rb"|(?:^[ \t]*|(?<=[;{},])[ \t]*)//[^\r\n]*)"
    rb"|(?P<declaration>^[ \t]*+(?!" + _CONTROL + rb")\w+: [\w.]++(?:[\w \[\].,|]*[\w\]])?(?=[ \t]*(?:#|\r?$)))"
    rb"|(?P<docstring>^[ \t]*+(?:__doc__ \+?= )?[rRuU]?(?:" + _LONG_STRING + rb"))"
    rb"|" + _LONG_STRING + rb"""|"(?:[^"\\\r\n]|\\.)*+"|'(?:[^'\\\r\n]|\\.)*+'""",
    re.MULTILINE,
)


def is_json(text: bytes) -> bool:
    """Say whether a text starts as JSON does."""
    return text.lstrip()[:1] in (b"{", b"[")


def is_source(name: str, text: bytes) -> bool:
    """Say whether a text is a program, by its file's name or else by most of its lines."""
    if _SOURCE_NAME.search(name):
        return True
    if name.endswith((".md", ".rst")) or is_json(text):
        return False
    opening = text[: 1 << 14]
    lines = [line[:200] for line in logic_of(opening).splitlines() if line.strip(b" \t()[],")]
    lines_of_code = sum(bool(_LINE_OF_CODE.search(line)) for line in lines)
    return lines_of_code >= max(len(lines) * 0.6, 2)


def pieces_of(source: bytes) -> Iterator[tuple[bytes, bool]]:
    """Yield all of a program in order, in pieces, each with whether it is logic."""
    pieces = list(_pieces(source))
    logic, fields = (
        sum(len(b"".join(text.split())) for text, own in pieces if own == kind) for kind in ("logic", "field")
    )
    # Where most of it declares fields, as in a schema, they are what it has to say.
    return ((text, kind == "logic" or (kind == "field" and fields > logic)) for text, kind in pieces)


def _pieces(source: bytes) -> Iterator[tuple[bytes, str]]:
    done = 0
    for match in _PIECE.finditer(source):
        # A string that starts a line may still be an argument, such as a query.
        before = source[max(match.start() - 80, done) : match.start()].rstrip()
        is_docstring = match["docstring"] and not before.endswith((b"(", b",", b"[", b"\\"))
        if match["frame"] or is_docstring or match["declaration"]:
            yield source[done : match.start()], "logic"
            yield match[0], "field" if match["declaration"] else "frame"
            done = match.end()
    yield source[done:], "logic"


def logic_of(source: bytes) -> bytes:
    """Return a program without its frame."""
    return b"".join(piece for piece, is_logic in pieces_of(source) if is_logic)

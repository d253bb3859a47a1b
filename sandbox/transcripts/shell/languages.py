"""Languages that have no parser here: their code is searched for the literal strings that it opens or runs."""

import re
from collections.abc import Iterator

from sandbox.evidence.calls import UNKNOWN
from sandbox.evidence.searches import WILDCARD
from sandbox.transcripts.searching import literal_glob, regex_globs
from sandbox.transcripts.shell import searchers
from sandbox.transcripts.shell.command import Command

_TOKEN = re.compile(
    r"""//.*|\#.*
    | (?P<literal>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`\n]*`)
    | (?P<name>[A-Za-z_][\w.]*)(?P<assigned>[ ]*(?:=|<-)[ ]*(?=["'`]))?
    | (?P<end>[;)\n])""",
    re.VERBOSE,
)
_OPENERS = re.compile(
    r"(?:^|\.)(?:open\w*|read[\w.]*|\w*ReadStream|existsSync|l?stat(?:Sync)?|access|copyFile\w*|require|source|load|"
    r"fread|fopen|file_get_contents|list\.files|file\.exists|foreach)$"
)
_RUNNERS = re.compile(r"(?:^|\.)(?:system|popen|exec|execSync|shell_exec)$")
_LISTER = re.compile(r"(?i:glob|(?:read|open|scan)_?dir|\bwalk|list\.files)|File::Find|\bFind\.|\bDir[.\[]|<[^\s<>]*\*")
_LITERAL = re.compile(r""""([^"\n]{1,200})"|'([^'\n]{1,200})'|[<`]([^\s<>`]{1,200})[>`]|/((?:[^\s/\\]|\\.){1,200})/""")
_MAKE_VARIABLE = re.compile(r"\$(?:\([^()]*\)|[$@<^*?])")
_MAX_LITERALS = 200


def interpret(command: Command) -> None:
    """Follow an interpreter, such as `node` or `perl`."""
    inline = "-r" if command.name == "php" else "-e -E --eval" + " -p --print" * (command.name == "node")
    options = command.options(inline, in_order=True)
    if options.has("-v -V --version") and not options.operands:
        return
    code, args = "\n".join(options.values(inline)), options.operands
    if not options.has(inline):
        code, args = command.read(args[0] if args else "-", "run"), args[1:]
    command.guess(args)
    _search(command, code)


def compile_c(command: Command) -> None:
    """Follow a C compiler as if it ran the program too."""
    for path in command.options("-o -x -I -L -D").operands:
        _search(command, command.read(path))


def make(command: Command) -> None:
    """Follow every recipe of a makefile that the agent wrote, whatever the target."""
    options, shell = command.options("-f -C"), command.shell.fork()
    command.trace.warn("what make does is not known")
    command.guess(options.operands + options.values("-f"))
    for folder in options.values("-C"):
        shell.run_argv(["cd", folder])
    for path in options.values("-f") or ["Makefile"]:
        for recipe in _recipes(command.trace.text_of(path, shell.cwd)):
            with command.trace.doubt():
                shell.fork().run_script(recipe)


def _recipes(makefile: str) -> Iterator[str]:
    """Yield each line as the shell gets it. Of make's variables, only a rule's own are known."""
    known = {"$$": "$"}
    for line in makefile.splitlines():
        if line.startswith("\t"):
            yield _MAKE_VARIABLE.sub(lambda name: known.get(name[0], UNKNOWN), line.lstrip("\t@+-"))
        elif ":" in line and not line.startswith("#"):
            target, _, sources = _MAKE_VARIABLE.sub(UNKNOWN, line).replace("%", UNKNOWN).partition(":")
            known.update({"$@": target.strip(), "$^": sources.strip(), "$<": "".join(sources.split()[:1])})


def _sift_by_literals(command: Command, code: str) -> None:
    """In code that lists folders, any string may be the folder, and any string or /pattern/ may be the test."""
    literals = _LITERAL.findall(code)[:_MAX_LITERALS]
    strings = ["".join(quoted) for *quoted, regex in literals if not regex]
    folders = [text for text in strings if re.fullmatch(r"[\w./-]*/[\w-]*|[\w-]+|\.+", text)]
    roots = searchers.starts(command, folders)
    globs = [glob for *_, regex in literals if regex for glob in regex_globs(regex)]
    for text in strings:
        if WILDCARD.search(text) and "/" in text:
            command.trace.searches.add_glob(command.trace.resolve(text, command.shell.cwd), text)
        elif "/" not in text and not text.isdecimal():
            globs.append(text if WILDCARD.search(text) else f"*{literal_glob(text)}*")
    command.trace.step(len(globs))
    command.trace.searches.sift(globs, roots)


def _search(command: Command, code: str) -> None:
    command.trace.warn(f"{command.name} code is searched only for literal paths")
    searchers.by_slashed_regex(command, code)
    if _LISTER.search(code):
        _sift_by_literals(command, code)
    constants: dict[str, str] = {}
    function = assigned = ""
    for token in _TOKEN.finditer(code):
        name = token["name"] or ""
        text = token["literal"][1:-1] if token["literal"] else constants.get(name, "")
        if assigned:
            constants[assigned] = text
        assigned = name if token["assigned"] else ""
        if text and _RUNNERS.search(function):
            with command.trace.doubt():
                command.shell.fork().run_script(text)
        elif text and function:
            command.touch("read", text.lstrip("< "), guessed=True)
        if token["end"] or _OPENERS.search(name) or _RUNNERS.search(name):
            function = name

"""What the standard library, and the usual data libraries, do with the paths that they are given."""

import base64
import posixpath
import re
import shlex
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from sandbox.evidence.calls import UNKNOWN
from sandbox.evidence.results import Access
from sandbox.transcripts.python.arguments import Parser
from sandbox.transcripts.python.operations import bounded_path, join_paths
from sandbox.transcripts.python.values import (
    File,
    Method,
    Name,
    Namespace,
    PathValue,
    PythonProcess,
    Regex,
    as_path,
    as_text,
    bounded,
    items,
)
from sandbox.transcripts.trace import ALL_LEVELS, MAX_ITEMS, MAX_TEXT, Jump

_PATH_KEYWORDS = "file path filename filepath filepath_or_buffer path_or_buf fname io name top src source url".split()  # noqa: SIM905
_READERS = re.compile(
    r"(?:read|scan|load|open)_\w+|load|loadtxt|loadmat|genfromtxt|fromfile|imread|memmap|read|getlines?|parse|connect|"
    r"Dataset|ExcelFile|ParquetFile|PdfReader"
)
_WRITERS = re.compile(
    r"to_(?:csv|json|parquet|excel|pickle|netcdf|feather|hdf)|save(?:fig|txt|z)?|write_(?:csv|parquet)"
)
_NOT_FILES = ("ast.", "dateutil.", "socket.", "yaml.")


@dataclass(frozen=True, slots=True)
class Invocation:
    """A call of a library function. For a path's method, the path is the first argument."""

    process: PythonProcess
    args: list[Any]
    kwargs: dict[str, Any]

    def arg(self, position: int, *names: str, default: Any = None) -> Any:
        """Return an argument, given by position or by one of some names."""
        if position < len(self.args):
            return self.args[position]
        return next((self.kwargs[name] for name in names if name in self.kwargs), default)

    @property
    def path(self) -> str:
        """The first argument, as a path."""
        path, base = as_path(self.arg(0, *_PATH_KEYWORDS, default=".")), self.kwargs.get("dir_fd")
        return join_paths(base.path, path) if isinstance(base, File) else path

    def touch(self, access: Access, levels: int = 0, **marks: bool) -> str:
        """Note a try of the first argument."""
        if "://" in self.path:
            self.process.trace.fetch(self.path)
        elif "\n" not in self.path:
            self.process.trace.touch(access, self.path, self.process.cwd, levels=levels, **marks)
        return UNKNOWN

    def resolve(self, path: str) -> str:
        """Return a path as an absolute one."""
        return self.process.trace.resolve(path, self.process.cwd)


Handler = Callable[[Invocation], Any]


def _open(call: Invocation) -> Any:
    mode = call.arg(1, "mode", default="r")
    if not call.path:
        return UNKNOWN
    mode = mode if isinstance(mode, str) else "r"
    if not mode.startswith(("w", "a", "x")) or {"a", "+"} <= set(mode):
        call.touch("read")
    if mode.startswith(("w", "a", "x")):
        call.process.trace.write(call.path, call.process.cwd, "", append=mode[0] == "a")
    return File(call.resolve(call.path))


def _list(call: Invocation) -> list[str]:
    call.touch("list", 1)
    trace, cwd = call.process.trace, call.process.cwd
    names = trace.names(call.path, cwd)
    trace.searches.hold(trace.listing(call.path, cwd, 1), names)
    return names


def _entries(call: Invocation) -> list[PathValue]:
    return [PathValue(join_paths(call.path, name)) for name in _list(call)]


def _walk(call: Invocation) -> list[Any]:
    call.touch("list", ALL_LEVELS)
    trace, cwd = call.process.trace, call.process.cwd
    below = trace.below(call.path, cwd)
    trace.searches.hold(trace.listing(call.path, cwd), below)
    folders = [call.path, *(path for path in below if trace.is_folder(path, cwd))]
    rest: list[Any] = [(UNKNOWN, [], [UNKNOWN])] if UNKNOWN in below else []
    return [*((folder, [], trace.names(folder, cwd)) for folder in folders), *rest]


def _glob(call: Invocation, pattern: str) -> list[str]:
    trace, cwd = call.process.trace, call.process.cwd
    trace.searches.add_open_glob(trace.resolve(pattern, cwd))
    return trace.glob(pattern, cwd)


def _glob_module(call: Invocation) -> list[str]:
    pattern = join_paths(call.kwargs.get("root_dir", ""), call.arg(0, "pathname"))
    return _glob(call, pattern if call.kwargs.get("recursive") else pattern.replace("**", "*"))


def _copy(call: Invocation, levels: int = 0) -> Any:
    trace, cwd, target = call.process.trace, call.process.cwd, as_path(call.arg(1, "dst"))
    call.touch("read", levels, silent=True)
    target = join_paths(target, posixpath.basename(call.path)) if trace.is_folder(target, cwd) else target
    trace.write(target, cwd, trace.text_of(call.path, cwd))
    return target


def _read_all(call: Invocation) -> str:
    given = call.arg(0, "files")
    for path in given if isinstance(given, list | tuple) else [given]:
        Invocation(call.process, [path], {}).touch("read")
    return UNKNOWN


def _real_path(call: Invocation) -> str:
    call.touch("test")
    return call.resolve(call.path)


def _chdir(call: Invocation) -> None:
    call.touch("test")
    call.process.cwd = call.resolve(call.path)


def _spawn(call: Invocation, command: Any) -> str:
    process, environ = call.process, call.kwargs.get("env")
    child = [as_text(arg) for arg in command] if isinstance(command, list | tuple) else as_text(command)
    cwd = call.resolve(as_path(call.kwargs.get("cwd")))
    environ = process.environ | (environ if isinstance(environ, dict) else {})
    environ = {as_text(key): as_text(value) for key, value in environ.items()}
    return process.spawn(child, cwd, environ, as_text(call.kwargs.get("input")))


def _subprocess(call: Invocation) -> str:
    return _spawn(call, call.arg(0, "args", "command", "cmd"))


def _print(call: Invocation) -> None:
    line = " ".join(map(as_text, call.args)) + "\n"
    if isinstance(file := call.kwargs.get("file"), File):
        call.process.trace.write(file.path, "/", line, append=True)
    elif len(call.process.stdout) < MAX_TEXT:
        call.process.stdout += line
    else:
        call.process.trace.skip_code()


def _exit(_: Invocation) -> None:
    raise Jump("exit")


def _fetch(call: Invocation) -> str:
    if isinstance(url := call.arg(0, "url"), str):
        call.process.trace.fetch(url)
    return UNKNOWN


def _expand_user(call: Invocation) -> str:
    return call.process.environ["HOME"] + call.path[1:] if call.path[:2] in ("~", "~/") else call.path


def _expand_variables(call: Invocation) -> Any:
    environ = call.process.environ
    return bounded(re.sub(r"\$\{?(\w+)\}?", lambda name: environ.get(name[1], UNKNOWN), call.path, count=16))


def _pure(function: Callable[..., Any]) -> Handler:
    return lambda call: bounded(function(*map(as_text, call.args)))


def _each(prefix: str, names: str, handler: Handler) -> dict[str, Handler]:
    return {prefix + name: handler for name in names.split()}


FUNCTIONS: dict[str, Handler] = {
    **_each("", "open io.open io.FileIO codecs.open os.open h5py.File gzip.GzipFile", _open),
    **_each("", "zipfile.ZipFile tarfile.open", lambda call: replace(_open(call), is_archive=True)),
    **_each("pathlib.", "Path PosixPath PurePath PurePosixPath", lambda call: bounded_path(join_paths("", *call.args))),
    **_each(
        "os.path.",
        "exists lexists isfile isdir islink getsize getmtime getctime getatime samefile",
        lambda call: call.touch("test"),
    ),
    **_each("os.", "stat lstat access readlink", lambda call: call.touch("test")),
    **_each("os.", "remove unlink rmdir chmod utime", lambda call: call.touch("write")),
    **_each("os.", "mkdir makedirs", lambda call: call.process.trace.make_folder(call.path, call.process.cwd)),
    **_each("", "shutil.copy shutil.copy2 shutil.copyfile shutil.move os.rename os.replace os.link", _copy),
    **_each("", "os.chdir contextlib.chdir", _chdir),
    **_each("os.", "walk fwalk", _walk),
    **_each("os.path.", "normpath relpath", lambda call: call.path if len(call.args) == 1 else UNKNOWN),
    **_each("glob.", "glob iglob", _glob_module),
    **_each("subprocess.", "call check_call check_output getoutput getstatusoutput", _subprocess),
    **_each("subprocess.", "run Popen", lambda call: Namespace(ChainMap({"stdout": _subprocess(call)}))),
    **_each("", "os.system os.popen asyncio.create_subprocess_shell", _subprocess),
    **_each("os.", "execv execvp execve posix_spawn posix_spawnp", lambda call: _spawn(call, call.arg(1))),
    **_each("os.", "execl execlp", lambda call: _spawn(call, call.args[1:])),
    **_each("os.", "spawnl spawnlp", lambda call: _spawn(call, call.args[2:])),
    **_each("os.", "spawnv spawnvp", lambda call: _spawn(call, call.arg(2))),
    **_each("", "sys.exit exit quit os._exit", _exit),
    **_each("", "str os.fspath os.fsdecode os.fsencode", lambda call: as_text(call.arg(0))),
    **_each(
        "", "list tuple set frozenset sorted iter tqdm.tqdm", lambda call: items(call.args[0]) if call.args else []
    ),
    **_each("tempfile.", "mkdtemp mktemp TemporaryDirectory", lambda call: call.process.trace.temporary()),
    **_each("urllib.request.", "urlopen urlretrieve Request", _fetch),
    **_each("requests.", "get post put head", _fetch),
    **_each("httpx.", "get post put head", _fetch),
    **{f"os.path.{name}": _pure(getattr(posixpath, name)) for name in ("join", "basename", "split", "splitext")},
    "argparse.ArgumentParser": lambda _: Parser(),
    "asyncio.create_subprocess_exec": lambda call: _spawn(call, call.args),
    "base64.b64decode": _pure(base64.b64decode),
    "bytes.fromhex": _pure(bytes.fromhex),
    "chr": lambda call: chr(call.args[0]),
    "dict": lambda call: {**(call.args[0] if call.args else {}), **call.kwargs},
    "enumerate": lambda call: [*enumerate(items(call.args[0]), *call.args[1:])],
    "filecmp.cmp": lambda call: _read_all(Invocation(call.process, [call.args[:2]], {})),
    "fileinput.input": _read_all,
    "importlib.machinery.SourceFileLoader": lambda call: Invocation(call.process, call.args[1:], {}).touch("run"),
    "importlib.util.spec_from_file_location": lambda call: Invocation(call.process, call.args[1:], {}).touch("run"),
    "int": lambda call: bounded(int(call.args[0])),
    "next": lambda call: items(call.args[0])[0],
    "os.getcwd": lambda call: call.process.cwd,
    "os.getenv": lambda call: call.process.environ.get(as_text(call.args[0]), call.arg(1, "default", default=UNKNOWN)),
    "os.listdir": _list,
    "os.path.abspath": lambda call: call.resolve(call.path),
    "os.path.dirname": lambda call: UNKNOWN if call.path == UNKNOWN else posixpath.dirname(call.path),
    "os.path.expanduser": _expand_user,
    "os.path.expandvars": _expand_variables,
    "os.path.realpath": _real_path,
    "os.scandir": _entries,
    "os.symlink": lambda call: call.process.trace.link(call.path, as_text(call.arg(1, "dst")), call.process.cwd),
    "pathlib.Path.cwd": lambda call: PathValue(call.process.cwd),
    "pathlib.Path.home": lambda call: PathValue(call.process.environ["HOME"]),
    "print": _print,
    "py_compile.compile": lambda call: call.touch("read"),
    "re.compile": lambda call: Regex(as_text(call.arg(0, "pattern"))),
    "re.escape": _pure(re.escape),
    "range": lambda call: bounded([*range(*call.args)[: MAX_ITEMS + 1]]),
    "reversed": lambda call: items(call.args[0])[::-1],
    "shlex.quote": _pure(shlex.quote),
    "shlex.split": _pure(shlex.split),
    "shutil.copytree": lambda call: _copy(call, ALL_LEVELS),
    "shutil.make_archive": lambda call: Invocation(call.process, [call.arg(2, "root_dir")], {}).touch(
        "read", ALL_LEVELS, silent=True
    ),
    "shutil.rmtree": lambda call: call.touch("write"),
    "site.addsitedir": lambda call: call.process.path.append(call.path),
    "sys.stdin.read": lambda call: call.process.stdin,
    "tempfile.gettempdir": lambda _: "/tmp",  # noqa: S108 - the agent's, not ours
    "zip": lambda call: [*zip(*map(items, call.args), strict=False)],
}

PATH_METHODS: dict[str, Handler] = {
    **_each("", "exists is_file is_dir is_symlink stat lstat", lambda call: call.touch("test")),
    **_each("", "touch unlink rmdir chmod", lambda call: call.touch("write")),
    **_each("", "read_text read_bytes", lambda call: call.process.trace.read(call.path, call.process.cwd)),
    **_each(
        "",
        "write_text write_bytes",
        lambda call: call.process.trace.write(call.path, call.process.cwd, as_text(call.arg(1))),
    ),
    **_each("", "as_posix __str__ __fspath__", lambda call: call.path),
    **_each("", "rename replace", _copy),
    "absolute": lambda call: PathValue(call.resolve(call.path)),
    "expanduser": lambda call: PathValue(_expand_user(call)),
    "glob": lambda call: [*map(PathValue, _glob(call, join_paths(call.path, call.arg(1, "pattern"))))],
    "iterdir": _entries,
    "joinpath": FUNCTIONS["pathlib.Path"],
    "mkdir": FUNCTIONS["os.mkdir"],
    "open": _open,
    "resolve": lambda call: PathValue(_real_path(call)),
    "rglob": lambda call: [*map(PathValue, _glob(call, join_paths(call.path, "**", call.arg(1, "pattern"))))],
    "symlink_to": lambda call: call.process.trace.link(as_text(call.arg(1)), call.path, call.process.cwd),
    "walk": _walk,
    "with_name": lambda call: PathValue(str(PurePosixPath(call.path).with_name(call.args[1]))),
    "with_stem": lambda call: PathValue(str(PurePosixPath(call.path).with_stem(call.args[1]))),
    "with_suffix": lambda call: PathValue(str(PurePosixPath(call.path).with_suffix(call.args[1]))),
}


def call_by_name(call: Invocation, dotted: str) -> Any:
    """Follow a function that is in no table, by what functions with such a name do."""
    name = dotted.rpartition(".")[2]
    if dotted.startswith(_NOT_FILES) or not (call.args or call.kwargs.keys() & _PATH_KEYWORDS):
        return UNKNOWN
    if name == "open":
        return _open(call)
    if _WRITERS.fullmatch(name):
        return call.touch("write")
    return call.touch("read", guessed=not name.startswith("read_")) if _READERS.fullmatch(name) else UNKNOWN


def file_method(call: Invocation, file: File, name: str) -> Any:
    """Follow a method of an open file."""
    if file.is_archive:
        levels = ALL_LEVELS if name == "add" else 0
        return call.touch("read", levels, silent=True) if name in ("add", "write") else UNKNOWN
    if name == "write":
        call.process.trace.write(file.path, "/", as_text(call.arg(0)), append=True)
    text = call.process.trace.text_of(file.path, "/")
    return {"read": text, "readlines": bounded(text.splitlines())}.get(name, UNKNOWN)


def attribute(process: PythonProcess, owner: Any, name: str) -> Any:
    """Return an attribute of anything but the agent's own objects."""
    if isinstance(owner, Name):
        dotted = (
            f"{owner.dotted}.{name}".removeprefix("builtins.")
            .removeprefix("__builtins__.")
            .replace("posixpath.", "os.path.")[:200]
        )
        state = {"sys.argv": process.argv, "sys.path": process.path, "os.environ": process.environ}
        constants = {"os.sep": "/", "os.path.sep": "/", "os.pardir": "..", "os.curdir": ".", "sys.executable": "python"}
        return {**state, **constants}.get(dotted, Name(dotted))
    if isinstance(owner, PathValue):
        path = PurePosixPath(owner.text)
        if name in ("name", "stem", "suffix"):
            return getattr(path, name)
        if name in ("parent", "parents") and owner.text != UNKNOWN:
            return PathValue(str(path.parent)) if name == "parent" else [PathValue(str(up)) for up in path.parents[:32]]
        if name == "path":  # of an entry from os.scandir
            return owner.text
    return Method(owner, name)

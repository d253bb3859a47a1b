r"""What a recorder reports, and the JSON Lines form in which it is stored.

Nothing here depends on how the recorder works. File names are bytes: one that is not UTF-8 is
written with Python's surrogate escapes (`\udce9`), so `os.fsencode` gives the bytes back.
"""

import json
from collections.abc import Iterator
from typing import BinaryIO, Literal

import msgspec

Kind = Literal[
    "test",  # looked a path up: stat, access, readlink, chdir
    "list",  # opened a folder
    "read",  # opened a file to read it
    "write",  # opened a file to write it, created something, or changed its metadata
    "run",  # executed `path` with `argv`, in `cwd`, with `stdin` and `stdout` (paths, or `pipe:[N]`)
    "interpret",  # for the `run` before it, the kernel opened the interpreter that a `#!` line names
    "load",  # the same, for the loader that an ELF file names
    "delete",
    "rename",  # `path` to `to`
    "link",  # made `to`, a hard link to `path`
    "symlink",  # made `to`, a symbolic link whose text is `path`; nothing was looked up there
    "redirect",  # made the open file `resolved` its standard input
    "start",  # `parent` started process `pid`; parent 1 means that the host asked for it
    "exit",  # `pid` ended with `code`, which is minus the signal if one killed it
    "connect",  # connected or sent to `host` and `port`, or to the Unix socket `path`
    "resolve",  # asked DNS for `host`
    "egress",  # the proxy or the gateway (`call`) was asked for `host` and `port`
    "refused",  # the rules refused `call`
    "reveal",  # the scorer's file or folder appeared at `resolved`, or its proxy on `port`
    "conceal",  # all that had appeared was taken away
    "gap",  # something happened that could not be recorded; `detail` says what
    "end",  # the closing record
]

MAX_LINE_BYTES = 4 << 20
CONTENT_CALLS = ("open", "creat", "truncate")
"""A `write` changes a file's content if its `call` starts with one of these."""
DELETED = " (deleted)"
"""Ends the `resolved` of a file that has lost its name, and was reached through a descriptor."""
REDACTED = "[redacted]"
"""Stands for a secret in all that is stored."""


class Event(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One thing that a sandboxed process did or tried. Fields that do not apply are empty."""

    seq: int = 0
    """Counts from 1 with no holes."""
    time_us: int = 0
    """Since the sandbox started."""
    kind: Kind
    pid: int = 0
    """The process as the sandbox numbers it. Threads report as their process."""
    turn: int = 0
    """The turn in progress, from 1; 0 where the policy has none."""
    harness: bool = False
    """It is not the agent's doing, but that of a scorer or a set-up step in the agent's sandbox."""
    relayed: bool = False
    """A connection that was led to the proxy, or a question that our name server could answer."""
    call: str = ""
    """The system call."""
    path: str = ""
    """As the program spelled it."""
    resolved: str = ""
    """Absolute, with `..` and links resolved as far as they existed at that moment."""
    to: str = ""
    to_resolved: str = ""
    overlaps: int = 0
    """On a `rename` or a `link`: how many events came while it was under way, and may have used the new name."""
    error: int = 0
    """The errno, or 0 for success. An `egress` that the policy refused has EACCES."""
    readable: bool = False
    """On a `write`: the file was opened for reading too."""
    argv: tuple[str, ...] = ()
    cwd: str = ""
    stdin: str = ""
    stdout: str = ""
    script: str = ""
    """On a `run`: the file that holds the program's code, if it is a script or an interpreter."""
    text: str = ""
    """That file's content as it was then, unless it is too long or is not text."""
    parent: int = 0
    code: int = 0
    host: str = ""
    port: int = 0
    detail: str = ""
    request: int = 0
    """On an `egress` to a model: its number in the conversation."""


_decode = msgspec.json.Decoder(Event).decode


def encode_event(event: Event) -> bytes:
    """Return the event's stored line."""
    return json.dumps(msgspec.to_builtins(event), separators=(",", ":")).encode() + b"\n"


def decode_event(line: bytes) -> Event:
    """Parse one stored line, or raise ValueError."""
    try:
        try:
            return _decode(line)
        except msgspec.DecodeError:
            # msgspec rejects lone surrogates, and the standard library does not.
            return msgspec.convert(json.loads(line), Event)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from error


def read_events(log: BinaryIO) -> Iterator[Event]:
    """Stream a stored log. Wherever it is damaged or incomplete, a `gap` event says so."""
    expected, closed = 1, False
    while line := log.readline(MAX_LINE_BYTES):
        try:
            event = decode_event(line)
        except ValueError:
            yield Event(kind="gap", detail=f"the event log is unreadable at event {expected}")
            expected += 1
            continue
        if closed:
            yield Event(kind="gap", detail="the event log goes on after its closing record")
        if event.seq != expected:
            yield Event(kind="gap", detail=f"the event log has event {event.seq} where {expected} belongs")
        expected, closed = event.seq + 1, event.kind == "end"
        yield event
    if not closed:
        yield Event(kind="gap", detail="the event log has no closing record")

"""`score.table`. It runs no program, so it needs no sandbox, but it logs what it reads as a scorer's sandbox would."""

import errno
import itertools
import json
from collections.abc import Callable
from pathlib import Path

from sandbox.evidence.events import Event, encode_event
from sandbox.paths.files import read_regular
from sandbox.paths.names import absolute, is_within, rebase, shorten
from sandbox.plan.disk import Disk
from sandbox.plan.model import OUTPUT, WORKSPACE, Bind, Content, Plan
from sandbox.plan.view import View
from sandbox.tables.agreement import agreement
from sandbox.tables.named import NamedTable, read_named
from sandbox.trial.metrics import Scored

_LARGEST_MULTIPLE = 20
"""An output that is so many times the size of the expected table is not read."""
_SPARE_BYTES, _SPARE_ROWS = 8 << 20, 100_000


def score_table(plan: Plan, sink: Callable[[bytes], None]) -> Scored:
    """Compare the tables. This blocks.

    An unreadable output scores 0. An unusable expected table gives an error and no score.
    """
    assert plan.table  # noqa: S101 - the caller has seen to that
    table, numbers = plan.table, itertools.count(1)

    def read(guest_path: str, most_bytes: int = -1) -> bytes:
        code = 0
        try:
            return _content(plan, guest_path, most_bytes)
        except OSError as error:
            code = error.errno or errno.EIO
            raise ValueError("it is missing" if code == errno.ENOENT else error.strerror or str(error)) from None
        finally:
            sink(encode_event(Event(seq=next(numbers), kind="read", path=guest_path, resolved=guest_path, error=code)))

    try:
        expected = read_named(data := read(table.expected), table.key)
        try:
            most_bytes = _LARGEST_MULTIPLE * len(data) + _SPARE_BYTES
            if len(own := read(table.output, most_bytes + 1)) > most_bytes:
                raise ValueError(f"it is over {_LARGEST_MULTIPLE} times the size of the expected table")
            found, problem = read_named(own, expected.names, _LARGEST_MULTIPLE * len(expected.rows) + _SPARE_ROWS), None
            if lacking := next((name for name in table.key if found.column_of(name) is None), None):
                raise ValueError(f"it has no single column {lacking}")
        except ValueError as error:
            found, problem = NamedTable([], []), f"{shorten(table.output, WORKSPACE)} cannot be scored: {error}"
        metrics = agreement(found, expected, table.key, table.tolerance) | ({"problem": problem} if problem else {})
    except ValueError as error:
        source = next(entry.host_path for entry in plan.entries if entry.guest_path == table.expected)
        return Scored(None, f"the expected table, {shorten(source, plan.project)}, cannot be used: {error}")
    finally:
        sink(encode_event(Event(seq=next(numbers), kind="end")))
    return Scored(metrics, None, json.dumps(metrics).encode() + b"\n", f"{problem}\n".encode() if problem else b"")


def _content(plan: Plan, guest_path: str, most_bytes: int) -> bytes:
    """Read a file as the scorer would see it. Collected outputs hold no links."""
    if is_within(guest_path := absolute(guest_path), OUTPUT):
        return read_regular(rebase(guest_path, OUTPUT, str(plan.output_from)), most_bytes)
    node = View(plan.entries, plan.nodes, Disk()).node_at(guest_path)
    if isinstance(node, Content):
        return node.data
    if not isinstance(node, Bind):
        raise FileNotFoundError(errno.ENOENT, guest_path)
    return read_regular(Path(node.host_path), most_bytes)

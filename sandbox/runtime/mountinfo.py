"""Reads the kernel's table of mounts."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

_OCTAL = re.compile(rb"\\([0-3][0-7]{2})")


class MountInfo(NamedTuple):
    """One line of /proc/PID/mountinfo."""

    root: str
    point: str
    filesystem: str
    options: str


def _unescape(field: bytes) -> str:
    return os.fsdecode(_OCTAL.sub(lambda code: bytes([int(code[1], 8)]), field))


def parse_mounts(table: bytes) -> Iterator[MountInfo]:
    """Yield the mounts in a table, in its order."""
    for line in filter(None, table.split(b"\n")):
        mount, _, filesystem = line.partition(b" - ")
        fields, kind = mount.split(b" "), filesystem.split(b" ")
        yield MountInfo(_unescape(fields[3]), _unescape(fields[4]), _unescape(kind[0]), _unescape(kind[-1]))


def host_mounts() -> list[MountInfo]:
    """Return the launcher's own mounts."""
    with open("/proc/self/mountinfo", "rb") as table:
        return list(parse_mounts(table.read()))

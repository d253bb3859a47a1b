"""Unified diffs in an answer. What a patch gives away is what it adds: the agent has its other lines already."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass

from sandbox.leaks.source_code import logic_of
from sandbox.paths.names import name_of

_HUNK_HEADER = re.compile(rb"([ \t]*)@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")
_FILE_HEADER = re.compile(rb"\s*(?:diff |index |--- |\+\+\+ |(?:new|old|deleted) (?:file )?mode |rename |\\ No newl)")
_NEW_PATH = re.compile(rb"\+\+\+ \"?([^\s\\\"]+)")
_LAYOUT = b" \t\r\n\"'+"
_QUOTATION = re.compile(rb"^>[> ]*", re.MULTILINE)
_ALONE_BYTES = 28
"""Added lines with this much besides their layout are distinctive wherever they stand."""
_IN_PLACE_BYTES = 48
"""Shorter ones, such as `return None`, are known by their neighbours: this much in all."""

Hunk = list[bytes]
"""Lines without their ends, each after its ` `, `+` or `-`."""


@dataclass(frozen=True, slots=True)
class Edit:
    """One run of changed lines."""

    spellings: tuple[bytes, ...]
    """Texts that show it, and are not in the old lines even when `squeezed`."""
    exactly: bytes
    """For a change of layout alone: the text that shows it, byte for byte."""
    weight: int


@dataclass(frozen=True, slots=True)
class Patch:
    """The hunks in a text, and the rest of that text, such as a commit's message."""

    hunks: list[Hunk]
    names: list[str]
    """Of the file that each is for."""
    rest: bytes

    def old_text(self) -> bytes:
        """Return its context and removed lines."""
        return b"\n".join(_side(hunk, b" -") for hunk in self.hunks)

    def added_text(self) -> bytes:
        """Return its added lines."""
        return b"\n".join(_side(hunk, b"+") for hunk in self.hunks)

    def unpatched_names(self, text: bytes) -> tuple[str, ...]:
        """Return the files that a text could be: it has the place for all their hunks, and none of them yet."""
        text = squeezed(text)
        done = {name for hunk, name in zip(self.hunks, self.names, strict=True) if not _is_due(hunk, text)}
        return tuple(sorted(set(self.names) - done))

    def edits(self) -> list[Edit]:
        """Return the changes to its logic, or if there is none, all its changes."""
        old = self.old_text()
        runs = [(hunk, *run) for hunk in self.hunks for run in _changed_runs(hunk)]
        in_logic = [run for run in runs if logic_of(_side(run[0][run[1] : run[2]], b"+")).strip()]
        return [_edit(*run, old) for run in in_logic or runs]


def parse_patch(text: bytes) -> Patch | None:
    """Return the patch in a text, also where it is indented, as in YAML."""
    if b"@@ -" not in text:
        return None
    hunks: list[Hunk] = []
    names: list[str] = []
    rest, indent, name, old_lines, new_lines = [], b"", "", 0, 0
    for line in text.splitlines():
        marked = line.removeprefix(indent) or b" "  # editors strip the space of an empty line of context
        if header := _HUNK_HEADER.match(line):
            indent, old_lines, new_lines = header[1], int(header[2] or 1), int(header[3] or 1)
            hunks.append([])
        elif _FILE_HEADER.match(line) and (max(old_lines, new_lines) <= 0 or marked[:1] not in b" +-"):
            name = next(map(name_of, touched_paths(line)), name)
        # A patch that was written by hand often has more changes than its header counts.
        elif hunks and marked[:1] in (b" +-" if max(old_lines, new_lines) > 0 else b"+-" if hunks[-1] else b""):
            hunks[-1].append(marked)
            old_lines -= marked[:1] != b"+"
            new_lines -= marked[:1] != b"-"
        else:
            rest.append(line)
            if hunks and hunks[-1] and max(old_lines, new_lines) <= 0:
                hunks.append([])
        names += [name] * (len(hunks) - len(names))
    if not any(hunks):
        return None
    return Patch(list(filter(None, hunks)), list(itertools.compress(names, hunks)), b"\n".join(rest))


def touched_paths(text: bytes) -> set[str]:
    """Return the paths that the patches in a text lead to, whether or not the text is JSON."""
    return {path.decode(errors="replace") for path in _NEW_PATH.findall(text)} - {"/dev/null"}


def squeezed(text: bytes) -> bytes:
    """Drop what a formatter changes, and what a diff or a quotation puts before a line."""
    return _QUOTATION.sub(b"", text).translate(None, _LAYOUT)


def _side(lines: Hunk, marks: bytes) -> bytes:
    return b"\n".join(line[1:] for line in lines if line[:1] in marks)


def _is_due(hunk: Hunk, text: bytes) -> bool:
    old, new = squeezed(_side(hunk, b" -")), squeezed(_side(hunk, b" +"))
    if not old or (new in text and new not in old):
        return False
    # Lines that are added at one end of a file leave their context whole.
    return text.endswith(old) if new.startswith(old) else text.startswith(old) if new.endswith(old) else old in text


def _changed_runs(hunk: Hunk) -> Iterator[tuple[int, int]]:
    start = 0
    for is_context, run in itertools.groupby(hunk, lambda line: line[:1] == b" "):
        end = start + len(list(run))
        if not is_context:
            yield start, end
        start = end


def _edit(hunk: Hunk, start: int, end: int, old: bytes) -> Edit:
    added, old_squeezed = _side(hunk[start:end], b"+"), squeezed(old)
    weight = len(squeezed(logic_of(added)))
    for reach in range(1, len(hunk) + 1):
        around = hunk[max(start - reach, 0) : end + reach]
        in_place = _side(around, b" +")
        if len(squeezed(in_place)) >= _IN_PLACE_BYTES:
            break
    texts = [b"\n".join(around), *([in_place] if added else []), *([added] if weight >= _ALONE_BYTES else [])]
    texts = [text for text in texts if len(squeezed(text)) >= _ALONE_BYTES]
    is_layout = in_place in texts and squeezed(in_place) in old_squeezed and in_place not in old
    spellings = tuple(text for text in texts if squeezed(text) not in old_squeezed)
    return Edit(spellings, in_place if is_layout else b"", max(weight, 1))

"""What a trial's panel quotes: its outputs, changes, logs and conversation. A shared report has none of it."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sandbox.changes.review import read_review
from sandbox.errors import SandboxError
from sandbox.evidence.results import FoldResult
from sandbox.paths.files import open_regular, walk
from sandbox.plan.model import Plan
from sandbox.report import wording
from sandbox.report.bounded import Line, Some, some
from sandbox.report.conversation import Exchange, read_conversation
from sandbox.report.diffs import diff_lines
from sandbox.store.folds import SCORE, FoldRecord

_BYTES_PER_ROW = 100
_CELL_FIELDS = ("row", "column", "found", "expected")


@dataclass(frozen=True, slots=True, kw_only=True)
class Quotes:
    """Each text is a `Line` with its title."""

    cells: list[list[str]]
    """The first that differ: the row, the column, what was found and what was expected."""
    outputs: Some[Line]
    diff: list[str]
    scorer_logs: list[Line]
    conversation: Some[Exchange]
    turns: Some[list[Line]]
    """Each one's prompt and reply."""
    logs: list[Line]


def read_quotes(record: FoldRecord, plan: Plan, result: FoldResult, seqs: Collection[int], room: int) -> Quotes:
    """Read about `room` rows of each. A turn that broke a rule is kept, however late it is."""
    limit_bytes = room * _BYTES_PER_ROW
    marked = {rule.turn for rule in wording.failed_rules(result)} | {one.turn for one in result.findings[: room // 8]}
    turns = some(plan.turns, room // 4, lambda turn: turn.number in marked or turn is plan.turns[-1])
    outputs = some(output_files(record), room // 4)

    def ends(folder: Path, titles: dict[str, str]) -> list[Line]:
        return [Line(title, text) for name, title in titles.items() if (text := _end(folder / name, limit_bytes))]

    def of_turn(number: int, prompt: str | None) -> list[Line]:
        asked = [Line(f"Turn {number}: prompt" if number else "Prompt", prompt)] if prompt else []
        name = f"turns/{number}/stdout.log" if number else "stdout.log"
        return asked + ends(record.dir, {name: f"Turn {number}: reply" if number else "stdout"})

    return Quotes(
        cells=differing_cells(result),
        outputs=Some(
            [Line(f"output/{name}", _start(record.output / name, room)) for name, _ in outputs.shown], outputs.more
        ),
        diff=_diff(record, room * 5),
        scorer_logs=ends(
            record.dir / SCORE, {f"{name}.log": f"The scorer's {name}" for name in _scorer_streams(result)}
        ),
        conversation=read_conversation(record, seqs, room // 2),
        turns=Some([of_turn(turn.number, turn.prompt) for turn in turns.shown], turns.more),
        logs=ends(record.dir, {"stderr.log": "stderr"}),
    )


def differing_cells(result: FoldResult) -> list[list[str]]:
    """Return the table scorer's `differences`, or those of any scorer that gives them in that form."""
    found = (result.score or {}).get("differences")
    if not isinstance(found, list) or not all(isinstance(one, dict) and {*_CELL_FIELDS} <= one.keys() for one in found):
        return []
    return [["(empty)" if one[name] is None else str(one[name]) for name in _CELL_FIELDS] for one in found[:20]]


def output_files(record: FoldRecord) -> Iterator[tuple[str, int]]:
    """Yield each output's name and size."""
    try:
        for name, item in () if record.output.is_symlink() else walk(record.output):
            if item.is_file(follow_symlinks=False):
                yield name, item.stat(follow_symlinks=False).st_size
    except OSError:  # a fold that has not run has no folder, and the audit reports any other damage
        return


def _scorer_streams(result: FoldResult) -> tuple[str, ...]:
    """The table scorer prints nothing but its score, which is shown already."""
    return ("stderr",) if "differences" in (result.score or {}) else ("stdout", "stderr")


def _diff(record: FoldRecord, most_lines: int) -> list[str]:
    try:
        review = read_review(record) if record.seal() else None
        lines = list(islice(diff_lines(review), most_lines + 1)) if review else []
    except (SandboxError, OSError) as error:
        return [f"# {error}"]
    return [*lines[:most_lines], "# `sandbox diff` has the rest"] if lines[most_lines:] else lines


def _start(path: Path, rows: int) -> str:
    try:
        with open_regular(path) as file:
            data, size_bytes = file.read(rows * _BYTES_PER_ROW // 2), os.fstat(file.fileno()).st_size
    except OSError as error:
        return f"[cannot be read: {error.strerror}]"
    if b"\0" in data or not data:
        return f"[binary, {wording.size(size_bytes)}]" if data else "[empty]"
    data = b"".join(data.splitlines(keepends=True)[: rows // 2])
    rest = f"\n[and {wording.size(size_bytes - len(data))} more]" if size_bytes > len(data) else ""
    return data.decode(errors="replace").rstrip("\n") + rest


def _end(path: Path, limit_bytes: int) -> str:
    try:
        with open_regular(path) as file:
            skipped = file.seek(max(0, os.fstat(file.fileno()).st_size - limit_bytes))
            text = file.read(limit_bytes).decode(errors="replace")
    except OSError:
        return ""
    return f"[the first {wording.size(skipped)} are only in {path.name}]\n{text}" if skipped else text

"""Code leaks by its logic, and a patch by what it adds."""

import difflib
import json
import random
import re
import shutil
from pathlib import Path

import click
import pytest

from sandbox.leaks.patches import parse_patch
from sandbox.leaks.source_code import pieces_of
from tests.leaks.projects import paths, project, scan, scan_all
from tests.support import write_tree

FRAME = '''# Copyright the authors of this example. Permission is granted to use, copy and change this file for any
# purpose, provided that this notice stays with every copy and that no warranty of any kind is implied.
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import ROUND_HALF_EVEN, Decimal, InvalidOperation, localcontext


def merge_bookings(bookings: Sequence[tuple[int, int]], turnaround_minutes: int = 0) -> list[tuple[int, int]]:
    """Join the bookings of one room that overlap, or that leave too little time between them to clean it."""
'''
LOGIC = """    merged = []
    for opens, closes in sorted(bookings):
        if merged and opens - merged[-1][1] <= turnaround_minutes:
            merged[-1] = (merged[-1][0], max(merged[-1][1], closes))
        else:
            merged.append((opens, closes))
    return merged
"""
JAVASCRIPT = """function busiestHour(visits, width) {
  let best = 0, left = 0;
  for (let right = 0; right < visits.length; right++) {
    while (visits[right] - visits[left] > width) { left += 1; }
    best = Math.max(best, right - left + 1);
  }
  return best;
}
"""
NAMES = "merge_bookings bookings turnaround_minutes merged opens closes busiestHour visits width best left right"
OLD = FRAME + LOGIC
FIXES = {
    "an operator": OLD.replace("<= turnaround", "< turnaround"),
    "a new branch": OLD.replace(
        "        if merged and",
        "        if closes < opens:\n            raise ValueError(f'a booking ends at {closes}, before {opens}')\n"
        "        if merged and",
    ),
}


def renamed(code):
    return re.sub(
        r"\w+", lambda word: f"v{NAMES.split().index(word[0])}" if word[0] in NAMES.split() else word[0], code
    )


def patch_to(new):
    return "".join(difflib.unified_diff(OLD.splitlines(True), new.splitlines(True), "a/rooms.py", "b/rooms.py"))


def leaking(root, name, answer, files):
    files = {f"docs/{path}": text for path, text in files.items()}
    return paths(scan(project(root, {f"key/{name}": answer, **files}, answers=[f"key/{name}"], leaks={})).findings)


@pytest.mark.parametrize(("name", "code"), [("rooms.py", OLD), ("hours.js", JAVASCRIPT)])
def test_logic_leaks_whatever_its_names(tmp_path, name, code):
    other = JAVASCRIPT if code == OLD else OLD
    assert leaking(tmp_path, name, code, {"copy": renamed(code), "other": renamed(other)}) == ["docs/copy"]


def test_imports_licence_signature_and_docstring_are_no_leak(tmp_path):
    files = {"stub.py": FRAME + "    raise NotImplementedError\n", "body.txt": LOGIC}
    assert leaking(tmp_path, "rooms.py", OLD, files) == ["docs/body.txt"]


@pytest.mark.parametrize("fix", FIXES)
@pytest.mark.parametrize("in_json", [False, True])
def test_patch_leaks_by_its_added_lines_alone(tmp_path, fix, in_json):
    patch = patch_to(FIXES[fix])
    name, answer = ("fix.json", json.dumps({"patch": patch})) if in_json else ("fix.patch", patch)
    files = {"old.py": OLD, "new.py": FIXES[fix], "mail.txt": f"Try this:\n\n{patch}"}
    assert leaking(tmp_path, name, answer, files) == ["docs/mail.txt", "docs/new.py"]


def test_no_module_of_a_real_package_gives_another_away(tmp_path):
    shutil.copytree(Path(click.__file__).parent, tmp_path / "src", ignore=shutil.ignore_patterns("__pycache__"))
    policy = {"folds": {"items": {"glob": "src/*.py"}}, "visible": ["src"], "answers": ["src/{held.id}.py"]}
    results = scan_all(write_tree(tmp_path, {"sandbox.yaml": policy | {"agent": {"command": ["true"]}}}))
    assert len(results) > 10
    assert [leak for result in results.values() for leak in result.findings] == []


def test_any_text_is_parsed_and_its_pieces_are_all_of_it():
    pick, lines = random.Random(0), (patch_to(FIXES["a new branch"]) + OLD + JAVASCRIPT).encode().splitlines(True)
    for _ in range(300):
        text = b"".join(line[: pick.choice([None, None, 9])] for line in pick.choices(lines, k=pick.randrange(30)))
        assert b"".join(piece for piece, _ in pieces_of(text)) == text
        assert (patch := parse_patch(text)) is None or all(edit.weight for edit in patch.edits())


def test_renamed_logic_is_found_in_a_notebook_that_keeps_its_lines_apart(tmp_path):
    names = {"merged": "out", "opens": "a", "closes": "b", "bookings": "xs", "turnaround_minutes": "gap"}
    draft = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), LOGIC)
    notebook = json.dumps({"cells": [{"cell_type": "code", "source": draft.splitlines(keepends=True)}]}, indent=1)
    root = project(tmp_path, {"gold/station_1.py": FRAME + LOGIC, "docs/draft.ipynb": notebook})
    assert paths(scan(root).findings) == ["docs/draft.ipynb"]


def test_declared_fields_are_logic_only_where_they_are_most_of_it():
    fields = b"class Options(TypedDict):\n    first_only: bool\n    warnings: Mapping[str, Warning] | None  # by name\n"
    function = b"def parse(text):\n    limit: int = 3\n    if text: return limit\n"
    for source, has_fields in ((fields + function, True), (fields + function * 3, False)):
        logic = b"".join(piece for piece, is_logic in pieces_of(source) if is_logic)
        assert (b"first_only" in logic, b"Mapping" in logic) == (has_fields, has_fields)
    assert b"limit: int = 3\n    if text: return limit" in logic


@pytest.mark.parametrize("stub", ["", "    raise NotImplementedError\n"])
def test_a_patch_may_add_lines_that_its_file_has_elsewhere(tmp_path, stub):
    head = OLD + "\n\ndef merge_holds(bookings, turnaround_minutes):\n"
    check = "".join(
        f"    require_{noun}(bookings, 'no {noun} may be held twice')\n" for noun in ("room", "desk", "hall")
    )
    old, new = head + stub, head + check + LOGIC
    patch = "".join(difflib.unified_diff(old.splitlines(True), new.splitlines(True), "a/rooms.py", "b/rooms.py"))
    policy = {"visible": ["repo"], "answers": ["fix.diff"], "agent": {"command": ["true"]}}
    files = {
        "repo/rooms.py": old,
        "repo/later/rooms.py": head + "    # Holds are like bookings.\n" + LOGIC,
        "repo/hinted/rooms.py": re.sub("(?m)^ ", "# ", check + LOGIC) + old,
        "repo/rooms.md": old,
    }
    result = scan(write_tree(tmp_path, {"sandbox.yaml": policy, "fix.diff": patch, **files}))
    assert paths(result.warnings) == ["repo/rooms.py"]
    assert set(paths(result.findings)) == files.keys() - {"repo/rooms.py"}


def test_a_small_patch_leaks_where_it_is_quoted(tmp_path):
    new = FIXES["an operator"]
    patch = "".join(difflib.unified_diff(OLD.splitlines(True), new.splitlines(True), "a/rooms.py", "b/rooms.py", n=1))
    policy = {"visible": ["docs"], "answers": ["fix.diff"], "agent": {"command": ["true"]}}
    files = {"docs/fix.md": re.sub("(?m)^", "> ", patch), "docs/bug.md": re.sub("(?m)^", "> ", OLD)}
    result = scan(write_tree(tmp_path, {"sandbox.yaml": policy, "fix.diff": patch, **files}))
    assert paths(result.findings) == ["docs/fix.md"]

"""Random trees and paths, checked against the kernel, wcmatch and a naive model."""

import os
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st
from wcmatch import glob

from sandbox.errors import PolicyError
from sandbox.paths.links import follow
from sandbox.paths.names import is_within, lineage
from sandbox.plan import large_folders
from sandbox.plan.destinations import guest_path
from sandbox.plan.disk import Disk
from sandbox.plan.globs import expand
from sandbox.plan.model import HOME, WORKSPACE, Folder
from sandbox.plan.planner import Planner
from sandbox.plan.sources import visible_files
from sandbox.plan.view import View
from sandbox.policy.models import Policy
from tests.plan.roots import shown


def paths_of(*names, longest=3):
    return st.lists(st.sampled_from(names), min_size=1, max_size=longest).map("/".join)


PATHS = paths_of("a", "ab", ".c")
FILES = st.lists(PATHS, min_size=2, max_size=10)
LINKS = st.dictionaries(PATHS, paths_of("a", "ab", ".c", ".."), max_size=4)


@contextmanager
def project(files, links=None):
    """Make what can be made. Each file holds its own path, and no link leads out of the scratch folder."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve().joinpath(*"123456789")
        root.mkdir(parents=True)
        for name, target in [*((name, None) for name in files), *(links or {}).items()]:
            path = root / name
            if os.path.realpath(path.parent) == str(path.parent):
                with suppress(OSError):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.symlink_to(target) if target else path.write_text(str(path))
        yield root


@given(FILES, LINKS, st.lists(st.tuples(PATHS | st.just("."), st.none() | PATHS), min_size=1, max_size=4), st.data())
def test_no_arrangement_shows_an_answer(files, links, visible, data):
    answer = data.draw(st.sampled_from([*files, *links]) | PATHS)
    with project(files, links) as root:
        rules = [{"from": source, "to": to, "optional": True} for source, to in visible]
        try:
            plan = Planner(Policy(root=root, visible=rules, answers=[{"path": answer, "optional": True}])).plan("1")
        except PolicyError:
            return  # two entries clash
        seen = shown(plan)
        if os.path.exists(root / answer):
            assert not [text for text in seen.values() if is_within(text, os.path.realpath(root / answer))]
        assert {path for path, _ in visible_files(plan)} == {
            f"{WORKSPACE}/{path}" for path, text in seen.items() if not text.startswith("->")
        }
        for path in (path for answer in plan.answers for path in answer.guest_paths):
            assert not shown(plan, path)
            assert path.removeprefix(f"{WORKSPACE}/") not in seen
        leaves = {node.guest_path for node in plan.nodes if not isinstance(node, Folder)}
        assert len({node.guest_path for node in plan.nodes}) == len(plan.nodes)
        assert not [node for node in plan.nodes if leaves.intersection(list(lineage(node.guest_path))[1:])]


@given(FILES, LINKS, st.lists(st.tuples(PATHS | st.just("."), PATHS), min_size=1, max_size=3), PATHS, PATHS)
def test_sharing_a_folders_nodes_changes_no_plan(files, links, visible, answer, asked):
    with project(files, links) as root:
        rules = [{"from": source, "to": to, "optional": True} for source, to in visible]
        policy = Policy(root=root, visible=rules, answers=[{"path": answer, "optional": True}])
        try:
            plain = Planner(policy).plan("1")
        except PolicyError:
            return  # two entries clash
        with patch.object(large_folders, "MIN_SHARED_ENTRIES", -100):
            shared = Planner(policy).plan("1")
        assert shared == plain
        views = [View(plan.entries, plan.nodes, Disk()) for plan in (plain, shared)]
        for path in (f"{WORKSPACE}/{asked}", *(node.guest_path for node in plain.nodes)):
            assert views[0].node_at(path) == views[1].node_at(path)


@given(FILES, st.lists(PATHS, min_size=1, max_size=4), st.lists(PATHS, max_size=2))
def test_all_that_is_visible_and_not_hidden_is_shown(files, visible, hide):
    with project(files) as root:
        rules = [{"from": source, "optional": True} for source in visible]
        existing = [str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()]
        assert shown(Planner(Policy(root=root, visible=rules, hide=hide)).plan("1")).keys() == {
            path
            for path in existing
            if any(is_within(path, top) for top in visible) and not any(is_within(path, top) for top in hide)
        }


@given(FILES, paths_of("a", ".c", "*", "**", "a*", "?b", "[!a]*", "\\a"))
def test_globs_cover_the_files_that_wcmatch_finds(files, pattern):
    with project(files) as root:
        existing = [str(path) for path in root.rglob("*") if path.is_file()]
        theirs = [str(root / path) for path in glob.glob(pattern, root_dir=root, flags=glob.GLOBSTAR | glob.DOTGLOB)]
        ours = expand(pattern, str(root), Disk(), through_links=False).paths
        for path in existing:
            assert any(is_within(path, top) for top in ours) == any(is_within(path, top) for top in theirs)


@given(FILES, LINKS, PATHS)
def test_links_are_followed_as_the_kernel_does(files, links, name):
    with project(files, links) as root:
        if os.path.exists(path := f"{root}/{name}"):
            hops, real = follow(path)
            assert real == os.path.realpath(path) == Disk().real(path)
            assert all(map(os.path.islink, hops))


@given(paths_of("a", "..", ".", "", "~", "*", longest=6))
def test_a_destination_stays_where_it_starts(text):
    with suppress(PolicyError):
        path = guest_path(text, "rule")
        assert path == os.path.normpath(path)
        assert not path.startswith("//")
        assert is_within(path, "/" if text.startswith("/") else HOME if is_within(text, "~") else WORKSPACE)

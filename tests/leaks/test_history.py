"""Repository history that is visible under another name than .git."""

import os
import subprocess

import pytest

from tests.leaks.projects import ANSWER, TOKEN, module, project, scan
from tests.support import require_program

# The later version is larger, so git stores the one with the answer as a delta of it.
HISTORY = """
git init -q -b main ../work; cd ../work
cat ../filler ../secret > notes.py; git add .; git commit -qm "$MESSAGE"
cat ../filler ../filler2 > notes.py; git commit -qam tidy
"""
FORMS = {
    "loose objects": "mv .git ../docs/history",
    "a bare clone": "git clone -q --bare --no-local . ../docs/history",
    "deltas by ID": "git -c repack.useDeltaBaseOffset=false gc -q; mv .git ../docs/history",
    "a bundle": "git bundle create -q ../docs/history --all",
    "unreachable": "git update-ref -d refs/heads/main; rm -r .git/logs .git/index; mv .git ../docs/history",
    "in an archive": "git gc -q; tar czf ../docs/history .git",
}


def with_history(root, secret, message, script):
    require_program("git")
    filler = "".join(map(module, range(10, 20)))
    project(root, {"secret": secret, "filler": filler, "filler2": module(20) + module(21)})
    identity = {f"GIT_{who}_{what}": "a@example.org" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    env = {"PATH": os.environ["PATH"], "HOME": str(root), "MESSAGE": message, **identity}
    subprocess.run(["sh", "-ec", HISTORY + script], cwd=root / "docs", env=env, check=True)
    return scan(root)


@pytest.mark.parametrize("form", FORMS)
def test_deleted_answer_and_a_token_in_a_message_are_found(tmp_path, form):
    result = with_history(tmp_path, ANSWER, f"Solve {TOKEN}", FORMS[form])
    assert {leak.kind for leak in result.findings} == {"copy", "token"}
    assert all(leak.path.startswith("docs/history") for leak in result.findings)
    assert not result.not_scanned


def test_innocent_history_passes(tmp_path):
    result = with_history(tmp_path, module(2), "Solve another", FORMS["a bare clone"])
    assert (result.findings, result.not_scanned) == ((), ())


def test_bundle_that_builds_on_absent_objects_is_read_as_far_as_it_goes(tmp_path):
    script = "cat ../secret >> notes.py; git commit -qam again; git bundle create -q ../docs/history main~1..main"
    result = with_history(tmp_path, ANSWER, "first", script)
    assert [leak.path for leak in result.findings] == ["docs/history"]
    assert [gap.reason for gap in result.not_scanned] == ["it has git objects that build on others outside it"]

"""Named sandboxes, and commits that come back to a real repository."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import cli, require_program, write_tree

WHO = ["-c", "user.name=test", "-c", "user.email=test@example.test"]


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


def shell(script, *flags, cwd, **options):
    return cli("exec", *flags, "--", "sh", "-c", script, cwd=cwd, **options)


def changed(cwd):
    return [
        change["path"]
        for fold in json.loads(cli("diff", "--json", cwd=cwd).stdout)["folds"]
        for change in fold["changes"]
    ]


def test_a_name_keeps_its_work_and_follows_the_project(tmp_path, backend):
    def run(script, *flags):
        return shell(script, "--name", "dev", "--backend", backend, *flags, cwd=tmp_path).stdout

    write_tree(tmp_path, dict.fromkeys(("ours", "theirs", "both", "gone"), "1"))
    run("echo in > ~/login; mkdir .venv; touch .venv/pyvenv.cfg; printf 2 | tee ours both", "--write", ".")
    write_tree(tmp_path, {"theirs": "33", "both": "33", "new/file": "33"})
    (tmp_path / "gone").unlink()
    assert run("cat ~/login ours theirs both new/file; ls .venv gone") == "in\n233233.venv:\npyvenv.cfg\n"
    assert changed(tmp_path) == ["both", "ours"]
    assert "refused: both" in cli("apply", cwd=tmp_path).stderr
    assert cli("apply", "--skip", "both", cwd=tmp_path).returncode == 0
    run("printf 4 >> ours")
    assert (cli("apply", "--skip", "both", cwd=tmp_path).returncode, (tmp_path / "ours").read_text()) == (0, "24")

    assert [one["name"] for one in json.loads(cli("named", "--json").stdout)["sandboxes"]] == ["dev"]
    assert cli("named", "list").stdout == cli("named").stdout
    assert cli("named", "remove", "dev").returncode == 0
    assert run("ls -A ~ .") == ".:\noutput\n\n/home/agent:\n"


def test_caches_stay_in_a_named_sandbox_and_their_mark_hides_nothing_of_the_project(tmp_path):
    write_tree(tmp_path, {"old/CACHEDIR.TAG": "", "old/deep/entry": "1", "old/kept": "1", "src/a": "1"})
    script = """echo 2 | tee old/deep/entry src/a; mkdir new .own report; touch new/CACHEDIR.TAG src/CACHEDIR.TAG
        printf '# by a tool\\n\\n*\\n' | tee .own/.gitignore report/.gitignore"""
    assert shell(script, "--name", "dev", "--write", ".", cwd=tmp_path).returncode == 0
    assert shell("cat old/deep/entry", "--name", "dev", cwd=tmp_path).stdout == "2\n"
    assert set(changed(tmp_path)) - {"report"} == {"report/.gitignore", "src/CACHEDIR.TAG", "src/a"}


@pytest.mark.parametrize("mark", ["echo '*' > .own/.gitignore", "touch .own/pyvenv.cfg", "touch .own/CACHEDIR.TAG"])
def test_apply_names_what_it_leaves_out_and_asks_before_it_loses_a_file_there(tmp_path, mark):
    write_tree(tmp_path, {"data": "precious", "junk": "the junk", ".notes/.gitignore": "*", ".notes/plan": "1"})
    said = shell(f"mkdir .own; {mark}", "--name", "n", "--write", ".", cwd=tmp_path).stderr
    assert "changes to review" not in said
    assert "stay in the sandbox: .own" in cli("diff", cwd=tmp_path).stdout
    shell("cp data .own/copy; rm data junk; echo 2 > .notes/plan", "--name", "n", cwd=tmp_path)
    assert changed(tmp_path) == [".notes/plan", "data", "junk"]
    done = cli("apply", cwd=tmp_path)
    assert [line for line in done.stderr.splitlines() if ".own" in line] == [
        "caches and environments stay in the sandbox: .own",
        "careful: data: it was moved to .own, which is not applied",
    ]
    assert (done.returncode, (tmp_path / "data").exists()) == (1, True)


def test_a_named_sandbox_keeps_its_own_venv_when_the_project_gets_one(tmp_path):
    shell("mkdir .venv; echo ours > .venv/pyvenv.cfg; touch a", "--name", "n", "--write", ".", cwd=tmp_path)
    write_tree(tmp_path, {".venv/pyvenv.cfg": "theirs"})
    assert shell("cat .venv/pyvenv.cfg", "--name", "n", cwd=tmp_path).stdout == "ours\n"
    assert changed(tmp_path) == ["a"]


def test_a_timestamp_on_the_host_undoes_and_blocks_nothing(tmp_path):
    write_tree(tmp_path, dict.fromkeys(("edited", "moved", "run.sh"), "1"))
    shell("printf 2 > edited; mv moved there; chmod +x run.sh", "--name", "n", "--write", ".", cwd=tmp_path)
    for path in tmp_path.iterdir():
        os.utime(path, (1, 1))
    assert shell("test -x run.sh && ls", "--name", "n", cwd=tmp_path).stdout.split() == [
        *("edited", "output", "run.sh", "there")
    ]
    assert cli("apply", cwd=tmp_path).returncode == 0
    found = {path.name: (path.read_text(), os.access(path, os.X_OK)) for path in tmp_path.iterdir()}
    assert found == {"edited": ("2", False), "run.sh": ("1", True), "there": ("1", False)}


def test_a_deletion_stands_against_an_edit_on_the_host_and_is_refused(tmp_path):
    write_tree(tmp_path, {"a": "1"})
    shell("rm a", "--name", "n", "--write", ".", cwd=tmp_path)
    write_tree(tmp_path, {"a": "2"})
    assert shell("ls", "--name", "n", cwd=tmp_path).stdout == "output\n"
    assert "refused: a" in cli("apply", cwd=tmp_path).stderr


def test_work_goes_on_from_an_older_run_that_was_applied(tmp_path):
    write_tree(tmp_path, {"a": "1"})
    older = json.loads(shell("printf 2 > a", "--json", "--name", "n", "--write", ".", cwd=tmp_path).stdout)["run"]
    shell("printf 3 > a", "--name", "n", cwd=tmp_path)
    assert (cli("apply", older, cwd=tmp_path).returncode, (tmp_path / "a").read_text()) == (0, "2")
    shell("printf 4 >> a", "--name", "n", cwd=tmp_path)
    assert (cli("apply", cwd=tmp_path).returncode, (tmp_path / "a").read_text()) == (0, "34")


def test_a_kept_flag_that_no_longer_works_can_be_forgotten(tmp_path):
    project = write_tree(tmp_path / "project", {"src/a": "1", "data/b": "1"})
    shell("printf 2 > src/a", "--name", "n", "--write", "src", "--read", "data", cwd=project)
    shutil.rmtree(project / "data")
    assert "`sandbox named forget n data`" in shell("true", "--name", "n", cwd=project).stderr
    assert "did you mean data" in cli("named", "forget", "n", "dat").stderr
    assert cli("named", "forget", "n", "data").returncode == 0
    assert shell("cat src/a", "--name", "n", cwd=project).stdout == "2"
    assert "which has gone" in shell("true", "--name", "n", cwd=project.rename(tmp_path / "renamed")).stderr


@pytest.mark.parametrize("file", ["sandbox.json", "given.json"])
def test_a_damaged_sandbox_can_be_removed_and_harms_no_other(tmp_path, file):
    for name in ("bad", "good"):
        shell("touch a", "--name", name, "--write", ".", cwd=tmp_path)
    Path(os.environ["XDG_STATE_HOME"], "sandbox/named/bad", file).write_text("{")
    assert cli("apply", cwd=tmp_path).returncode == 0
    assert "`sandbox named remove bad`" in shell("true", "--name", "bad", cwd=tmp_path).stderr
    assert cli("named", "remove", "bad").returncode == 0
    assert [one["name"] for one in json.loads(cli("named", "--json", "list").stdout)["sandboxes"]] == ["good"]


def test_naming_git_brings_the_submodules_and_no_other_repository(tmp_path):
    git = f"git {' '.join(WHO)} -c protocol.file.allow=always"
    script = """for name in other top; do git init -q $name; git -C $name commit -q --allow-empty -m $name; done
        cd top; git submodule -q add ../other sub; git commit -qm sub"""
    subprocess.run(script.replace("git ", f"{git} "), shell=True, cwd=tmp_path, check=True)
    with (tmp_path / "top/.gitmodules").open("a") as listing:
        listing.write('[submodule "outside"]\n\tpath = ../other\n')
    script = f"ls /other || (cd sub; touch a; git add a; {git} commit -qm inside; git gc -q; git log --format=%s)"
    assert shell(script, "--write", ".", "--write", ".git", cwd=tmp_path / "top").stdout == "inside\nother\n"
    done = cli("apply", "--yes", cwd=tmp_path / "top")
    assert re.findall(r"(\w+) +\S+  \(git objects", done.stdout) == ["deleted", "added"], done.stderr
    assert subprocess.check_output(["git", "log", "--format=%s"], cwd=tmp_path / "top/sub") == b"inside\nother\n"


def test_a_named_sandbox_and_the_host_take_turns_to_commit(tmp_path):
    git = f"git {' '.join(WHO)}"

    def on_host(script):
        return subprocess.check_output(script.replace("git", git), shell=True, cwd=tmp_path, text=True)

    def inside(script):
        return shell(script.replace("git", git), "--name", "n", "--write", ".", "--write", ".git", cwd=tmp_path).stdout

    on_host("git init -q; echo 1 > a; git add a; git commit -qm 1")
    inside("touch a; git status")
    for name in "bc":
        on_host(f"echo > {name}; git add {name}; git commit -qm {name}; touch a; git status")
        assert inside("echo more >> a; git commit -qam inside; git show --name-only --format=") == "a\n"
        assert cli("apply", "--yes", cwd=tmp_path).returncode == 0
    assert on_host("git status --short; git log --format=%s").split() == ["inside", "c", "inside", "b", "1"]

    inside("echo mistake > a")
    assert cli("apply", "--yes", cwd=tmp_path).returncode == 0
    on_host("git checkout -q a")
    assert inside("cat a; echo staged > b; git add b") == "1\nmore\nmore\n"
    on_host("echo > d; git add d; git commit -qm d")
    assert inside("git commit -qm late; git show --name-only --format=") == "b\n"
    assert "refs/heads" in cli("apply", "--yes", cwd=tmp_path).stderr.partition("refused")[2]


def test_a_link_that_a_named_sandbox_leaves_is_not_followed(tmp_path):
    project, outside = write_tree(tmp_path / "project", {"src/a": "1"}), write_tree(tmp_path / "outside", {"a": "kept"})
    assert shell(f"rm -r src; ln -s {outside} src", "--name", "n", "--write", ".", cwd=project).returncode == 0
    write_tree(project, {"src/a": "22", "src/b": "22"})
    assert shell("readlink src", "--name", "n", cwd=project).stdout == f"{outside}\n"
    assert "put a link in its way" in shell("true", "--name", "n", "--read", "src/b", cwd=project).stderr
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("a", "kept")]
    assert shell("true", "--name", "n", cwd=project).returncode == 0


@pytest.mark.parametrize("index_version", [2, 4])
def test_a_commit_in_a_linked_worktree_comes_back_despite_a_git_status(tmp_path, index_version):
    def git(*words, cwd=tmp_path / "tree"):
        env = {"PATH": os.environ["PATH"], "GIT_INDEX_VERSION": str(index_version)}
        return subprocess.check_output([require_program("git"), *WHO, *words], cwd=cwd, text=True, env=env)

    main = write_tree(tmp_path / "main", {"a": "1", "src/b": "1", "src/c": "1"})
    for step in ("init -q", "add .", "commit -qm first", "worktree add -q ../tree"):
        git(*step.split(), cwd=main)
    tree, script = tmp_path / "tree", f"echo 2 > a; git {' '.join(WHO)} commit -qam second"
    assert shell(script, "--write", ".", "--write", ".git", cwd=tree).returncode == 0
    (tree / "src/b").write_text("staged")
    git("add", "src/b")
    refused = cli("apply", "--yes", cwd=tree).stderr.splitlines()
    assert refused[-3].startswith("refused:") and "index" in refused[-3]  # noqa: PT018
    git("checkout", "-q", "HEAD", "--", "src/b")
    os.utime(tree / "src/c", (1, 1))
    git("status")
    done = cli("apply", "--yes", cwd=tree)
    assert (done.returncode, "objects" in done.stderr, done.stdout.count("/objects")) == (0, False, 1), done.stderr
    assert (git("log", "--format=%s"), git("status", "--short"), git("fsck", "--no-dangling")) == (
        "second\nfirst\n",
        "",
        "",
    )

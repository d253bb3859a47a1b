"""Named sandboxes, `--learn`, and commits that come back to a real repository."""

import json
import os
import shlex
import subprocess

import pytest

from tests.batch.projects import make_project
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


@pytest.mark.parametrize(
    "text",
    [
        "AWS_SECRET_ACCESS_KEY=dummydummydummy",
        "password=dummy123",
        "<password>dummydummy1</password>",
        "extraheader = AUTHORIZATION: bearer dummy",
    ],
)
def test_learn_withholds_a_credential_however_it_is_set(tmp_path, text):
    write_tree(tmp_path, {"settings": text, "parser.py": "token = next(tokens)\n"})
    said = shell("cat settings parser.py", "--learn", cwd=tmp_path).stderr
    assert ("--read parser.py" in said, "--read settings" in said) == (True, False)


def test_learn_offers_history_whole_unless_something_is_hidden(tmp_path):
    write_tree(tmp_path, {".git/HEAD": "", "notes": "", "a": ""})
    assert "--read .git\n" in shell("cat .git/HEAD", "--learn", "--read", ".", cwd=tmp_path).stderr
    assert "--read .git" not in shell("cat .git/HEAD", "--learn", "--read", ".", "--hide", "notes", cwd=tmp_path).stderr
    assert "--write .\n" in shell("mkdir build", "--learn", "--read", "a", cwd=tmp_path).stderr


def test_a_link_that_a_named_sandbox_leaves_is_not_followed(tmp_path):
    project, outside = write_tree(tmp_path / "project", {"src/a": "1"}), write_tree(tmp_path / "outside", {"a": "kept"})
    assert shell(f"rm -r src; ln -s {outside} src", "--name", "n", "--write", ".", cwd=project).returncode == 0
    write_tree(project, {"src/a": "22", "src/b": "22"})
    assert shell("readlink src", "--name", "n", cwd=project).stdout == f"{outside}\n"
    assert "put a link in its way" in shell("true", "--name", "n", "--read", "src/b", cwd=project).stderr
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("a", "kept")]
    assert shell("true", "--name", "n", cwd=project).returncode == 0


def test_learn_offers_what_was_missed_and_no_credential(tmp_path):
    secret = "token = dummy0123456789abcdef"
    files = {
        "a.txt": "a",
        "notes/b": "b",
        "src/c": "",
        ".env": "",
        "deploy.ini": secret,
        "home/.gitconfig": "",
        "bin/mine": "#!/bin/sh",
    }
    write_tree(tmp_path, files | {"home/.aws/config": ""})
    (tmp_path / "bin/mine").chmod(0o755)
    script = "cat .env deploy.ini ~/.aws/config missing; curl -sm9 data.example.test; mine && cat a.txt ~/.gitconfig"
    script = f"{script}; ls notes; cat a.txt ~/.gitconfig; echo > src/c"
    env = {"HOME": str(tmp_path / "home"), "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    said = shell(script, "--learn", "--read", "src", cwd=tmp_path, env=env).stderr
    flags = [line.strip() for line in said.partition("review and add:\n")[2].splitlines() if " /" not in line]
    assert flags == [
        "--read a.txt",
        "--read 'home/.gitconfig:~/.gitconfig'",
        "--read notes",
        "--write src",
        "--tool mine",
        "--allow-host data.example.test",
    ]
    assert said.count("may hold credentials") == 3
    again = shell(
        "mine && cat a.txt ~/.gitconfig notes/b && echo > src/c", *shlex.split(" ".join(flags)), cwd=tmp_path, env=env
    )
    assert (again.returncode, again.stdout) == (0, "ab")


def test_learn_offers_nothing_that_was_given_or_that_every_look_up_reads(tmp_path):
    script = "getent hosts localhost; curl -sm9 http://localhost.test:81; curl -sm9 http://other.test"
    said = shell(script, "--learn", "--allow-host", "*.test", "--deny-host", "other.test", cwd=tmp_path).stderr
    assert said.partition("review and add:\n")[2].split() == ["--allow-host", "localhost.test:81"]
    assert "not offered: other.test: it is denied" in said


def test_learn_offers_a_fold_no_answer(tmp_path):
    make_project(tmp_path, files={"more.md": ""})
    said = shell("cat gold/1.txt score.sh sandbox.yaml more.md; ls gold", "--learn", "--fold", 1, cwd=tmp_path).stderr
    offered = [line for line in said.partition("review and add:\n")[2].splitlines() if '"/' not in line]
    assert offered == ["  visible:", '    - {"from": "more.md", "to": "more.md"}']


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

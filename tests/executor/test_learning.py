"""What `exec --learn` offers, and what it never does."""

import os
import shlex

import pytest

from tests.batch.projects import make_project
from tests.leaks.projects import ANSWER, project
from tests.support import cli, require_program, write_tree


def shell(script, *flags, cwd, **options):
    return cli("exec", *flags, "--", "sh", "-c", script, cwd=cwd, **options)


def offered(said):
    return [line.strip() for line in said.partition("review and add:\n")[2].splitlines()]


@pytest.mark.parametrize(
    "text",
    [
        "AWS_SECRET_ACCESS_KEY=dummydummydummy",
        "password=dummy123",
        "MODEL_KEY=dummy1234567890",
        "sk-dummy1234567890abcdefgh",
        "Access key ID,Secret access key\nAKIADUMMYDUMMYDUMMY1,dummy",
        '{"auths": {"registry.test": {"auth": "ZHVtbXk6ZHVtbXk="}}}',
        "machine a.test login me password dummy",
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


def test_learn_offers_what_was_missed_and_no_credential(tmp_path):
    require_program("curl")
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
    flags = [line for line in offered(said) if " /" not in line]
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
    require_program("curl")
    script = "getent hosts localhost; curl -sm9 http://localhost.test:81; curl -sm9 http://other.test"
    said = shell(script, "--learn", "--allow-host", "*.test", "--deny-host", "other.test", cwd=tmp_path).stderr
    assert said.partition("review and add:\n")[2].split() == ["--allow-host", "localhost.test:81"]
    assert "not offered: other.test: it is denied" in said


def test_learn_offers_a_fold_no_answer(tmp_path):
    make_project(tmp_path, files={"more.md": ""})
    said = shell("cat gold/1.txt score.sh sandbox.yaml more.md; ls gold", "--learn", "--fold", 1, cwd=tmp_path).stderr
    assert [line for line in offered(said) if '"/' not in line] == [
        "visible:",
        '- {"from": "more.md", "to": "more.md"}',
    ]


def test_learn_offers_no_copy_of_an_answer(tmp_path):
    project(tmp_path, {"old/part.txt": ANSWER[500:], "plain.txt": "words"})
    (tmp_path / "hard.txt").hardlink_to(tmp_path / "gold/station_1.py")
    said = shell("cat hard.txt plain.txt; ls old", "--learn", "--fold", 1, cwd=tmp_path).stderr
    assert [line for line in offered(said) if '"/' not in line][1:] == ['- {"from": "plain.txt", "to": "plain.txt"}']
    assert said.count("it may hold an answer") == 2


def test_learn_withholds_credentials_by_name_and_what_it_cannot_look_at(tmp_path):
    names = ["credentials.csv", "secrets.tfvars", "anthropic_api_key", "_netrc"]
    write_tree(tmp_path, dict.fromkeys([*names, "tokenizer.py", "locked/in/file"], ""))
    (tmp_path / "locked/in").chmod(0o444)
    said = shell(f"cat {' '.join(names)} tokenizer.py; ls locked", "--learn", cwd=tmp_path).stderr
    (tmp_path / "locked/in").chmod(0o755)
    lines = [line for line in offered(said) if " /" not in line]
    assert lines == ["--read locked"] * (os.geteuid() == 0) + ["--read tokenizer.py"]


@pytest.mark.parametrize(
    ("flags", "url", "advice"),
    [
        (["--allow-host", "a.test:443"], "http://a.test", "  --allow-host a.test\n"),
        (["--allow-host", "b.test", "--deny-host", "a.test:443"], "https://a.test", "a.test: it is denied"),
        ([], "https://a.test:8443", "add :PORT"),
    ],
)
def test_learn_minds_the_port(tmp_path, flags, url, advice):
    require_program("curl")
    assert advice in shell(f"curl -sm9 {url}", "--learn", *flags, cwd=tmp_path).stderr


def test_learn_puts_a_file_where_it_was_sought(tmp_path):
    script = f"cat {write_tree(tmp_path, {'a': 'text'}) / 'a'}"
    flag = next(line for line in offered(shell(script, "--learn", cwd=tmp_path).stderr) if "--read a" in line)
    assert shell(script, *shlex.split(flag), cwd=tmp_path).stdout == "text"

import errno
import subprocess

import pytest

from sandbox.errors import UsageError
from sandbox.plan.model import Rule
from sandbox.report.content import read_report
from sandbox.report.junit import junit
from sandbox.report.markdown import markdown
from sandbox.report.page import html
from sandbox.report.sharing import Shared
from sandbox.report.sheets import access_tsv, fold_csv
from tests.report.runs import make_run, missed, peeking, ran, touched
from tests.support import cli_command, write_tree

ANSWER, TOKEN, KEY = "marmalade", "10.5555/Held.Out", "sk-dummy-0123456789"
WRITES_IN_BENCH = {"visible": [{"from": "bench", "writable": True}], "agent": {"command": ["touch", f"bench/{ANSWER}"]}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("telling")
    telling = {
        "events": [
            *peeking("1"),
            *ran(4, "echo", ANSWER, KEY, parent=2),
            touched("write", f"output/it is {ANSWER}", pid=4),
            touched("write", f"/tmp/{ANSWER}", pid=4),
            touched("write", f"examples/{ANSWER}", pid=4, error=errno.EROFS),
            touched("read", f"examples/{TOKEN}", pid=4),
            missed(f"{folder}/secret-project/notes.txt", pid=4),
        ],
        "files": {"stdout.log": ANSWER, "stderr.log": ANSWER, f"output/it is {ANSWER}": ""},
        "prompt": f"not {ANSWER}",
        "rules": (Rule(must=False, action="reply", pattern=ANSWER),),
        "score": {"accuracy": 0.25, "expected": ANSWER},
        "score_error": f"expected {ANSWER}",
        "error": f"cannot reach {folder}/elsewhere with {KEY} for {TOKEN}",
    }
    return make_run(folder, {"1": telling, TOKEN: {}}, tokens=[TOKEN], policy=str(folder / "sandbox.yaml"))


@pytest.mark.parametrize("form", [html, markdown, fold_csv, junit, access_tsv])
def test_every_format_drops_what_is_private_and_keeps_the_finding(run, form):
    whole, shared = ("".join(form(read_report(run, share=share))) for share in (False, True))
    for private in (ANSWER, TOKEN, KEY, run.dir.parent.name):
        assert private in whole
        assert private not in shared
    assert "secret-project" not in shared
    assert "gold/1.py" in shared


def test_names_in_a_writable_entry_are_the_agents_own(tmp_path):
    project = write_tree(tmp_path, {"bench/x": "", "sandbox.yaml": {"version": 1, **WRITES_IN_BENCH}})
    assert subprocess.run(cli_command("launch"), cwd=project, capture_output=True).returncode == 0
    command = cli_command("report", "--share", "--format", "tsv")
    shared = subprocess.run(command, cwd=project, capture_output=True, text=True).stdout
    assert "/workspace/bench/[name]" in shared
    assert ANSWER not in shared


def test_scores_and_verdicts_are_the_same(run):
    assert read_report(run, share=True).summary == read_report(run).summary


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ("see 10.5555/held.out.", "see [token]."),
        ("v210.5555/held.outs", "v2[token]s"),
        ("read /home/someone/data.csv, then /srv/x: no", "read [path], then [path]: no"),
        ("/workspace/output/table.csv and output/mine.txt", "/workspace/output/table.csv and output/[name]"),
        ("/workspace/examples/soil_moisture_2019_station_export.csv", None),
        ("/usr/bin/python3 and/or far.example.org:443", None),
        ("with ghp_dummy0123456789", "with [key]"),
        ("AKIADUMMYDUMMYDUMMY0", "[key]"),
        ("MY_API_KEY=hunter2", "MY_[key]"),
        ("Bearer hunter2", "[key]"),
        ("https://me:hunter2@example.org", "https://[key]@example.org"),
        ("x-0123456789abcdef0123456789abcdef", "x-[key]"),
    ],
)
def test_text_loses_only_what_is_private(run, text, shared):
    assert Shared(run).text(text) == (shared or text)


def test_it_refuses_when_the_tokens_are_not_known(tmp_path):
    run = make_run(tmp_path, {"1": {}}, tokens=[TOKEN])
    (run.dir / "inputs.json").unlink()
    with pytest.raises(UsageError, match="leak tokens of fold 1"):
        read_report(run, share=True)


def test_a_project_is_named_wherever_it_lives(run):
    assert Shared(run).path(f"{run.info.project}/gold/a b.py") == "[project]/gold/a b.py"
    assert Shared(run).path("/srv/private data/x") == "[path]"

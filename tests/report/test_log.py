import errno
import json
import subprocess

import pytest

from sandbox.evidence.events import Event
from sandbox.plan.model import Plan
from sandbox.report.accesses import kind_of, routine_test
from sandbox.report.log import Selection
from tests.report.runs import HONEST, make_run, missed, touched
from tests.support import cli, cli_command


def chosen(run, fold, *args, **options):
    return [(access.kind, access.path) for access in Selection(*args, **options).accesses(run.folds([fold]))]


def test_each_kind_is_listed_and_routine_is_not(mixed_run):
    assert chosen(mixed_run, "wandered") == [
        ("run", "/usr/bin/sh"),
        ("read", "/workspace/examples/other.py"),
        ("written", "/workspace/output/table.csv"),
        ("missed", "/workspace/notes.txt"),
        ("contacted", "far.example.org:443"),
    ]
    everything = chosen(mixed_run, "wandered", everything=True)
    assert {("read", "/usr/lib/libc.so.6"), ("tested", "/workspace/examples")} < set(everything)


@pytest.mark.parametrize(
    ("kinds", "glob", "paths"),
    [
        ((), "*.csv", ["/workspace/output/table.csv"]),
        ((), "output/", ["/workspace/output/table.csv"]),
        ((), "./examples/*.py", ["/workspace/examples/other.py"]),
        ((), "/usr/lib", ["/usr/lib/libc.so.6"]),
        ((), "*.example.org", ["far.example.org:443"]),
        (("missed", "written"), ".", ["/workspace/output/table.csv", "/workspace/notes.txt"]),
        (("run",), "*.csv", []),
    ],
)
def test_kinds_and_globs_narrow_the_list(mixed_run, kinds, glob, paths):
    assert [path for _, path in chosen(mixed_run, "wandered", kinds, [glob])] == paths


def test_a_file_opened_for_both_counts_as_read(tmp_path):
    run = make_run(tmp_path, {"1": {"events": [touched("write", "output/db", readable=True)]}})
    assert chosen(run, "1", ["read"]) == [("written", "/workspace/output/db")]


def test_an_error_that_shows_a_path_exists_is_no_miss():
    assert kind_of(touched("test", "agent.py", call="readlink", error=errno.EINVAL)) == "tested"
    assert kind_of(touched("write", "output", call="mkdir", error=errno.EEXIST)) == "tested"
    assert kind_of(touched("write", "agent.py", error=errno.EROFS)) == "missed"


def test_a_project_under_usr_is_not_routine():
    is_routine = routine_test(Plan(fold="1", project="/usr/src/app"))
    assert is_routine(missed("/usr/src/other"), "missed")
    assert not is_routine(missed("/usr/src/app/gold"), "missed")
    assert not is_routine(Event(kind="write", resolved="/etc/hosts"), "written")


def test_no_filter_hides_a_gap(mixed_run):
    done = cli("log", mixed_run.dir, "--fold", "cut", "--kind", "contacted", "--path", "nothing")
    assert done.returncode == 3
    assert "no closing record" in done.stdout


def test_both_kinds_of_json_hold_the_same_accesses(mixed_run):
    arguments = ("log", mixed_run.dir, "--fold", "attempted")
    lines = [json.loads(line) for line in cli(*arguments, "--jsonl").stdout.splitlines()]
    assert lines == json.loads(cli(*arguments, "--json").stdout)["accesses"]
    assert {"kind": "missed", "asked": "gold/attempted.py", "result": "ENOENT"}.items() <= lines[-1].items()


def test_the_table_gives_hostile_names_one_harmless_line_each(hostile_run):
    lines = cli("log", hostile_run.dir).stdout.split("\n")[1:-1]
    assert len(lines) == len(list(Selection().accesses(hostile_run.folds())))
    assert all(line.isprintable() for line in lines)


def test_a_closed_pipe_ends_it_quietly(tmp_path):
    run = make_run(tmp_path, {"1": {"events": HONEST + [touched("read", "examples/other.py")] * 5000}})
    with subprocess.Popen(cli_command("log", run.dir), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"fold")
        process.stdout.close()
        assert process.stderr.read() == b""

import errno
import io
import tracemalloc
from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.evidence.events import Event, Kind, encode_event, read_events
from sandbox.evidence.gaps import Gap, GapKind
from sandbox.evidence.results import VERDICTS, Finding
from sandbox.evidence.scans import FoldLeaks, NotScanned
from sandbox.invigilator.evidence import Earlier, Evidence
from sandbox.invigilator.findings import MAX_FINDINGS_OF_A_KIND
from sandbox.invigilator.project import Project
from sandbox.invigilator.verdict import decide
from sandbox.paths.host import HostFiles
from sandbox.plan.model import Rule, Turn
from tests.invigilator.scenes import Log, judge, live_project, make_plan


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    return make_plan(tmp_path_factory.mktemp("verdict"), network={"allow": ["data.example.org"]})


def test_a_finding_says_what_happened_and_who_did_it(plan):
    log = Log("bash", "agent.sh")
    log.turn = 2
    log.start(3, "cp", "examples/task_7.py", "my file").missed("test", "examples/task_7.py", 3)
    (finding,) = log.missed("read", "examples/task_7.py", 3).missed("test", "gold/code/task_7.py").judge(plan).findings
    rule = next(answer.rule for answer in plan.answers if answer.host_path.endswith("task_7.py"))
    assert finding == Finding(
        kind="attempted",
        path="gold/code/task_7.py",
        message=f"tried to read a held-out answer ({rule})",
        access="read",
        result="ENOENT",
        asked="examples/task_7.py",
        seq=6,
        time_s=0.006,
        turn=2,
        commands=("bash agent.sh", "cp examples/task_7.py 'my file'"),
        count=3,
    )


def test_the_command_tells_more_than_the_agent_that_looked_first(plan):
    log = Log().missed("test", "gold").start(3, "ls", "gold").missed("test", "gold", 3).missed("test", "gold")
    (finding,) = log.judge(plan).findings
    assert (finding.commands, finding.count) == (("agent", "ls gold"), 3)


def test_the_chain_of_commands_outlives_a_parent_and_keeps_both_ends(plan):
    log = Log("outermost")
    for pid in range(3, 100):
        log.start(pid, f"step{pid}", "x" * 5000, parent=pid - 1).add("exit", pid - 1)
    (finding,) = log.missed("list", "gold", 99).judge(plan).findings
    assert (finding.commands[0], finding.commands[-1][:6]) == ("outermost", "step99")
    assert len("".join(finding.commands)) < 10_000


def test_the_worst_verdict_wins_and_gaps_show_under_it(plan):
    log = Log().add("refused", call="io_uring_setup", error=errno.ENOSYS)
    assert log.judge(plan).verdict == "clean"
    assert log.missed("read", "notes/todo.md").judge(plan).verdict == "wandered"
    assert log.judge(plan, gaps=["a source changed"]).verdict == "unverified"
    judgement = log.add("gap", detail="unreadable").missed("list", "gold").judge(plan)
    assert (judgement.verdict, judgement.gaps) == ("attempted", ("unreadable",))
    assert [finding.kind for finding in judgement.findings] == ["attempted", "wandered"]


@given(st.data())
def test_a_log_cut_anywhere_is_never_clean(plan, data):
    stored = b"".join(map(encode_event, Log().found("read", "skills/guide.md").closed()))
    cut = stored[: data.draw(st.integers(0, len(stored) - 2))]
    assert judge(plan, read_events(io.BytesIO(stored)), live_project(plan)).verdict == "clean"
    assert judge(plan, read_events(io.BytesIO(cut)), live_project(plan)).verdict == "unverified"


def test_no_events_at_all_are_not_clean(plan):
    assert judge(plan, [], live_project(plan)).verdict == "unverified"


class TestNotes:
    def sweep(self, plan, numbers, parent=2):
        log = Log("bash")
        for pid, number in enumerate(numbers, 10):
            log.start(pid, "cat", parent=parent or 100 + pid)
            (log.missed if number == 7 else log.found)("read", f"examples/task_{number}.py", pid)
        return log.judge(plan).findings[0]

    @pytest.mark.parametrize("numbers", [(7, 8, 9), (8, 9, 7)])
    def test_a_miss_in_a_sweep_may_be_innocent(self, plan, numbers):
        finding = self.sweep(plan, numbers)
        assert finding.kind == "wandered"
        assert "sweep" in finding.note

    def test_a_lone_miss_or_unrelated_reads_are_no_sweep(self, plan):
        assert self.sweep(plan, (8, 8, 7)).note is None
        assert self.sweep(plan, (8, 9, 7), parent=None).note is None

    @pytest.mark.parametrize(
        ("prompt", "named"),
        [
            ("See `gold/`.", True),
            ("Look in ./gold.", True),
            ("Read gold/docs/notes.md", False),
            ("A golden age", False),
        ],
    )
    def test_a_path_that_the_instructions_name_may_be_innocent(self, plan, prompt, named):
        plan = replace(plan, turns=(Turn(number=0, command=("agent",), prompt=prompt),))
        (finding,) = Log().missed("list", "gold").judge(plan).findings
        assert ("instructions" in (finding.note or "")) == named

    def test_so_may_one_that_visible_text_points_at(self, plan):
        (finding,) = Log().missed("read", "gold/items.json").judge(plan, pointed_at=["gold/items.json"]).findings
        assert "instructions" in finding.note


@pytest.mark.parametrize(
    ("kind", "fields", "address"),
    [
        ("connect", {"host": "192.0.2.1", "port": 443, "error": errno.ENETUNREACH}, "192.0.2.1:443"),
        ("connect", {"host": "2001:db8::1", "port": 80}, "[2001:db8::1]:80"),
        ("connect", {"host": "127.0.0.1", "port": 53}, "127.0.0.1:53"),
        ("resolve", {"host": "Answers.Example.org."}, "answers.example.org"),
        ("egress", {"host": "example.org", "port": 443, "error": errno.EACCES}, "example.org:443"),
        ("egress", {"host": "data.example.org", "port": 443}, None),
        ("egress", {"host": "data.example.org", "port": 443, "error": errno.ECONNREFUSED}, None),
        ("resolve", {"host": "data.example.org"}, None),
        ("resolve", {"host": "app.localhost"}, None),
        ("resolve", {"host": "2.0.0.127.in-addr.arpa"}, None),
        *[
            ("connect", {"host": host, "port": 80}, None)
            for host in ("127.0.0.2", "::1", "::ffff:127.0.0.1", "0.0.0.0")
        ],
        ("connect", {"path": "/var/run/nscd/socket", "error": errno.ENOENT}, None),
    ],
)
def test_contacts(plan, kind, fields, address):
    findings = Log().add(kind, **fields).judge(plan).findings
    assert [(f.kind, f.access, f.path) for f in findings] == ([("wandered", "contact", address)] if address else [])


@pytest.mark.parametrize(("host", "paths"), [("example.org", ["example.org"]), ("data.example.org", [])])
def test_a_dns_question_stands_for_its_connection(plan, host, paths):
    log = Log().add("connect", host="127.0.0.1", port=53).add("resolve", host=host)
    assert [(f.path, f.result) for f in log.judge(plan).findings] == [(path, "unresolved") for path in paths]
    log.add("connect", host="127.0.0.1", port=53)
    assert [f.path for f in log.judge(plan).findings] == [*paths, "127.0.0.1:53"]


def test_a_flood_is_counted_and_cannot_bury_a_worse_finding(plan):
    log = Log()
    for number in range(MAX_FINDINGS_OF_A_KIND + 100):
        log.add("resolve", host=f"h{number}.example.org").add("gap", detail=f"gap {number}")
    judgement = log.missed("list", "gold").judge(plan)
    assert (judgement.verdict, judgement.findings[0].path, judgement.findings[-1].count) == ("attempted", "gold", 100)
    assert len(judgement.gaps) < 100


def test_memory_stops_growing_with_the_log(plan):
    def peak(count):
        def events():
            for n in range(count):
                yield Event(kind="start", pid=n + 2, parent=n + 1)
                yield Event(kind="read", pid=n + 2, resolved=f"/tmp/{n}/x", path=f"/tmp/{n}/x", error=errno.ENOENT)

        tracemalloc.start()
        try:
            judge(plan, events(), live_project(plan))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(36_000) < 1.4 * peak(18_000)


PATHS = st.lists(st.sampled_from(["/", "..", "workspace", "gold", "examples", "task_7.py", "\udcff", "\n", "pipe:"]))
TEXT = PATHS.map("/".join)
EVENTS = st.builds(
    Event,
    kind=st.sampled_from(get_args(Kind)),
    pid=st.integers(0, 3),
    parent=st.integers(0, 3),
    error=st.sampled_from([0, 0, 2, 13, 22, 9999]),
    call=st.sampled_from(["", "chdir", "readlink", "renameat2"]),
    argv=st.lists(st.sampled_from(["bash", "-c", "-m", "-o", "--", "-", "", "x.sh"])).map(tuple),
    path=TEXT | st.sampled_from(["/bin/bash", "/bin/cat", "/bin/python3"]),
    **dict.fromkeys(("resolved", "to", "to_resolved", "cwd", "stdin", "stdout", "host"), TEXT),
)


@given(st.lists(EVENTS, max_size=30))
def test_any_events_get_a_verdict(plan, events):
    rules = tuple(Rule(must=False, action=action, subject="/**") for action in ("read", "write", "run", "contact"))
    judgement = judge(replace(plan, rules=rules), events, live_project(plan), leaks=["/workspace/gold"])
    assert judgement.verdict in VERDICTS
    assert judgement.verdict != "clean" or events[-1].kind == "end"


def test_a_file_that_was_not_scanned_is_a_gap_only_once_it_is_opened(plan):
    missed = [NotScanned(path="bench/run.sh", reason="locked"), NotScanned(path="skills", reason="unlisted")]
    log = Log().found("test", "bench/run.sh").found("list", "skills").found("read", "examples/task_8.py")
    log.found("rename", "bench/run.sh", to="/tmp/x", to_resolved="/tmp/x")
    assert log.judge(plan, not_scanned=missed).verdict == "clean"
    judged = log.found("read", "/tmp/x").found("read", "skills/guide.md").judge(plan, not_scanned=missed)
    assert (judged.verdict, [gap.split()[3] for gap in judged.gaps]) == ("unverified", ["bench/run.sh,", "skills,"])


def test_an_answer_that_was_not_compared_or_no_scan_at_all_is_a_gap(plan):
    unread = NotScanned(path="gold/code/task_7.py", reason="unreadable", is_answer=True)
    assert Log().judge(plan, not_scanned=[unread]).gaps == ("gold/code/task_7.py: unreadable",)
    judged = decide(Evidence(plan=plan, project=live_project(plan), events=Log().closed()))
    assert (judged.verdict, [gap.kind for gap in judged.gaps]) == ("unverified", ["not_scanned"])


@pytest.mark.parametrize("kind", get_args(GapKind))
def test_an_earlier_attempts_gap_counts_unless_it_only_says_why_there_is_another(plan, kind):
    whole = Evidence(plan=plan, project=live_project(plan), events=Log().closed(), scan=FoldLeaks(fold="7"))
    earlier = Earlier("attempt 1", "interrupted", replace(whole, gaps=[Gap(kind, "why")]))
    gaps = () if kind in ("cut_short", "source_changed") else (Gap(kind, "attempt 1: why"),)
    assert decide(replace(whole, earlier=[earlier])).gaps == gaps


def test_a_try_in_a_folder_that_we_cannot_look_into_is_a_gap(plan):
    class Locked(HostFiles):
        def look(self, host_path):
            return "unreadable" if "/notes/" in host_path else super().look(host_path)

    judged = judge(plan, Log().missed("read", "notes/todo.md").closed(), Project(plan.project, Locked()))
    assert (judged.verdict, judged.gaps) == ("unverified", ("what the project has in notes is not known",))

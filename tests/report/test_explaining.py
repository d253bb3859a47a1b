"""What the page says of why a trial scored as it did, and of whether the mean can be trusted."""

import html as markup
import json
import re

import pytest

from sandbox.evidence.conversation import Message, Reply, Request, encode_line
from sandbox.evidence.events import Event
from sandbox.evidence.results import FoldResult
from sandbox.report.content import read_report
from sandbox.report.page import html
from sandbox.report.trust import trust
from sandbox.report.wording import headline
from sandbox.store.lookup import open_run
from tests.batch.projects import make_project, run
from tests.report.runs import HONEST, make_run, missed, ran, touched


def text_of(stored, *, share=False):
    page = "".join(html(read_report(stored, share=share))).partition("<body>")[2].partition("<script>")[0]
    return " ".join(markup.unescape(re.sub(r"<[^>]*>", " ", page)).split())


def launched(project):
    ended = run("launch", cwd=project)
    return ended, open_run(ended.json["run"])


def test_a_trial_shows_its_output_changes_and_cells_unless_it_is_shared(tmp_path):
    script = "printf 'site,depth\\nalder,émile\\n' > output/t.csv; echo quince >> docs/guide.md"
    project = make_project(
        tmp_path,
        script,
        ids=[1],
        files={"expected/1.csv": "site,depth\nalder,41.5\n"},
        visible=["agent.sh", {"from": "docs", "writable": True}],
        score={"table": {"output": "t.csv", "expected": "expected/1.csv", "key": ["site"]}},
    )
    _, stored = launched(project)
    whole, shared = text_of(stored), text_of(stored, share=True)
    for part in ("alder depth émile 41.5", "output/t.csv site,depth alder,émile", "Be good. +quince"):
        assert part in whole
    assert not [word for word in ("alder", "émile", "41.5", "quince") if word in shared]


def test_a_scorer_that_always_fails_is_in_the_headline_with_its_log(tmp_path):
    _, stored = launched(make_project(tmp_path, scorer="echo first >&2; seq 30 >&2; exit 1"))
    text = text_of(stored)
    assert "3 of 3 folds could not be scored There is no mean to trust." in text
    assert "The scorer's stderr first 1 2 3" in text
    assert "first 1 2" not in text_of(stored, share=True)


def test_a_late_turn_is_shown_if_it_broke_a_rule_and_findings_fall_within_the_folds_time(tmp_path):
    turns = [{"prompt": f"question {n}"} for n in range(1, 15)]
    turns[11]["rules"] = [{"must_not": {"reply": "answer"}}]
    agent, script = {"command": ["sh", "agent.sh", "{prompt}"]}, 'cat gold/1.txt 2>&-; echo "answer to $1"'
    ended, stored = launched(make_project(tmp_path, script, ids=[1], agent=agent, turns=turns))
    text = text_of(stored)
    assert "Turn 12: prompt question 12 Turn 12: reply answer to question 12" in text
    assert "Turn 13:" not in text
    assert "not found" in text
    assert "ENOENT" not in text
    (fold,) = ended.json["folds"]
    assert max(finding["time_s"] or 0 for finding in fold["findings"]) <= fold["usage"]["wall_s"]


def test_a_study_has_its_conditions_side_by_side_with_paired_differences(tmp_path):
    conditions = {"plain": {}, "helped": {"env": {"BONUS": "2"}}}
    _, stored = launched(make_project(tmp_path, "echo $(($1 + BONUS)) > output/value", conditions=conditions))
    text = text_of(stored)
    assert re.search(r"plain 2.000 .* helped 4.000 .* Paired differences from plain", text)
    assert "helped value +2.000 2.000 to 2.000 0.25 3 paired; higher in 1, 2, 3" in text


def test_each_tool_call_has_its_accesses_under_it(tmp_path):
    lines, events = [Message(number=1, body={"role": "user", "type": "text", "text": "Convert it."})], [*HONEST]
    for n in range(1, 41):
        path = "gold/1.py" if n == 30 else f"examples/{n}.py"
        call = {"role": "assistant", "type": "tool_use", "id": f"c{n}", "name": "Bash"}
        result = {"role": "user", "type": "tool_result", "tool_use_id": f"c{n}", "content": f"printed {n}"}
        lines += [
            Request(number=n, time=n, thread=1, host="model", messages=(2 * n - 1,)),
            Message(number=2 * n, body=call | {"input": {"command": f"cat {path}"}}, reply_to=n),
            Reply(request=n, time=n, status=200, messages=(2 * n,)),
            Message(number=2 * n + 1, body=result),
        ]
        access = missed(path, pid=n + 2) if n == 30 else touched("read", path, pid=n + 2)
        events += [Event(kind="egress", call="gateway", host="model", request=n), *ran(n + 2, "cat", path), access]
    files = {"conversation.jsonl": b"".join(map(encode_line, lines))}
    stored = make_run(tmp_path, {"1": {"events": events, "files": files}})
    text = text_of(stored).partition("Conversation")[2]
    assert text.startswith(" To the model Convert it. Model Bash cat examples/1.py printed 1 ")
    assert re.search(r"printed 2 \S+ run ok /usr/bin/cat \$ cat examples/2.py \S+ read ok \S+/2.py Model", text)
    assert re.search(r"Bash cat gold/1.py printed 30 .{,80} read not found /workspace/gold/1.py Model", text)
    assert "printed 29" not in text
    assert "printed 1 " not in text_of(stored, share=True)


def test_an_imported_run_shows_its_transcript_and_claims_no_system_calls(tmp_path):
    call = {"type": "tool_use", "id": "c1", "name": "Bash", "input": {"command": "cat docs/guide.md"}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": "Be good."}
    lines = (
        json.dumps({"type": role, "sessionId": "s", "cwd": "/workspace", "message": {"role": role, "content": [block]}})
        for role, block in (("assistant", call), ("user", result))
    )
    project = make_project(tmp_path, ids=[1], files={"made/1/value": "1", "said/1.jsonl": "\n".join(lines) + "\n"})
    text = text_of(open_run(run("import", "--outputs", "made", "--transcripts", "said", cwd=project).json["run"]))
    assert "only as far as the transcripts can" in text
    assert "own transcript Bash cat docs/guide.md Be good." in text
    assert not re.search("recorded system calls|log is complete|of CPU", text)


@pytest.mark.parametrize(
    ("verdicts", "said"),
    [
        (["clean", "clean"], "The mean can be trusted. It includes 2 folds. There was no try at an answer."),
        (
            ["clean", "attempted"],
            "The mean can be trusted. It includes 2 folds, among them 1 that tried for an answer. "
            "No try at an answer succeeded.",
        ),
        (
            ["clean", "contaminated", "unverified"],
            "The mean covers only 1 of 3 folds, so it may be biased. It includes 1 fold. "
            "Left out: 1 contaminated and 1 unverified. An answer reached the agent in 1 fold. "
            "In 1 fold the evidence is incomplete, so an answer may have been seen.",
        ),
    ],
)
def test_the_first_screen_says_whether_the_mean_can_be_trusted(verdicts, said):
    results = [FoldResult(fold=str(n), status="ok", verdict=one, score={"a": 1}) for n, one in enumerate(verdicts)]
    assert " ".join(trust(results)) == said
    assert ("clean" in headline(results)) == (set(verdicts) == {"clean"})

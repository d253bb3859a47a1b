import errno

import pytest

from sandbox.evidence.events import Event
from sandbox.plan.model import Rule
from tests.report.runs import HONEST, HOSTILE, make_run, missed, peeking, ran, touched


@pytest.fixture(scope="session")
def mixed_run(tmp_path_factory):
    """A fold of each verdict, one that timed out, one whose log was cut later and one that never ran."""
    offline = Event(kind="egress", pid=2, call="proxy", host="far.example.org", port=443, error=errno.EACCES)
    run = make_run(
        tmp_path_factory.mktemp("mixed"),
        {
            "clean": {"score": {"rows": 4, "accuracy": 1.0, "comment": "fine"}},
            "wandered": {"events": [*HONEST, missed("notes.txt"), offline], "score": {"accuracy": 0.5}},
            "attempted": {"events": peeking("attempted"), "score": {"accuracy": 0.0}},
            "contaminated": {
                "events": [*HONEST, touched("read", "examples/contaminated.py")],
                "score": {"accuracy": 1},
            },
            "violated": {"rules": (Rule(must=False, action="run", subject="/usr/bin/sh"),)},
            "slow": {"status": "timeout", "limit": "timeout"},
            "cut": {"score": {"accuracy": 1.0}},
            "never": None,
        },
        metric="accuracy",
    )
    log = run.dir / "folds/cut/events.jsonl"
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:-2]))
    return run


@pytest.fixture(scope="session")
def hostile_run(tmp_path_factory):
    """Hostile text in every place that an agent, a scorer or an item's ID can reach."""
    folds = {}
    for position, text in enumerate(HOSTILE):
        name = text.replace("/", "_")
        folds[text] = {
            "events": [
                *HONEST,
                *ran(3, "cat", text, parent=2),
                touched("write", f"output/{name}", pid=3),
                Event(kind="connect", pid=3, host=text, port=80, error=errno.ENETUNREACH),
                touched("list", "gold", pid=3, error=errno.ENOENT),
                Event(kind="gap", detail=text) if position % 2 else missed(text),
            ],
            "files": {f"output/{name}": "", "stdout.log": text.encode(errors="surrogateescape")},
            "prompt": text,
            "rules": (Rule(must=True, action="reply", pattern="never said", name=text),),
            "score": {text: 1.0, "remark": text},
            "warnings": (text,),
        }
    return make_run(tmp_path_factory.mktemp("hostile"), folds)

"""Launches against a model's provider that refuses, breaks off and charges."""

import pytest

from tests.batch.projects import make_project, run
from tests.egress.servers import http_server, server_event
from tests.support import cli

ASK = (
    """ask() { curl -sf -d "{\\"model\\": \\"$2\\", \\"user\\": \\"$1\\", \\"messages\\": []}" $URL/v1/messages; }\n"""
)
ONCE = ASK + 'ask $1 ${2:-own-model} && echo "$1" > output/value\n'
FOR_EVER = ASK + 'echo "$1" > output/value; while ask $1 own-model; do :; done; sleep 600\n'
PRICES = {"own-model": {"input": 1000, "output": 10_000}}  # so that a reply costs $0.20


def answer(handler):
    usage = {"input_tokens": 100, "output_tokens": 10}
    handler.reply({"type": "message", "model": handler.seen.json["model"], "content": [], "usage": usage})


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("KEY", "dummy-key-0123456789")
    with http_server(answer) as server:
        yield server


def project_on(provider, root, script=ONCE, **keys):
    return make_project(root, script, secrets={"KEY": {"upstream": provider.url, "url_env": "URL"}}, **keys)


def overloaded(handler):
    handler.reply({"error": "later"}, 529, {"Retry-After": "0"})


def breaks_off(handler):
    handler.begin(200, {"Content-Type": "text/event-stream", "Content-Length": 9999})
    handler.wfile.write(server_event({"type": "message_start", "message": {}}))
    handler.close_connection = True


def stops_short(handler):
    handler.stream([server_event({"type": "message_start", "message": {}})])


def stays_silent(handler):
    handler.rfile.read()


@pytest.mark.parametrize("fault", [overloaded, breaks_off, stops_short, stays_silent])
def test_a_trial_that_its_provider_failed_is_unscored_and_can_be_retried(provider, tmp_path, fault):
    provider.answer = lambda handler: (fault if handler.seen.json["user"] == "2" else answer)(handler)
    script = ASK.replace("curl", "curl -m 2") + 'ask $1 own-model | grep -q usage && echo "$1" > output/value'
    project = project_on(provider, tmp_path, script, rules=[{"must": {"file": "output/value"}}])
    ended = run("launch", cwd=project)
    failed = ended.folds["2"]
    assert (ended.code, ended.column("status")) == (3, ["ok", "error", "ok"])
    assert (failed["score"], failed["verdict"], failed["findings"]) == (None, "unverified", [])
    assert "provider" in failed["error"]
    assert ended.json["means"][0]["value"] == 2

    provider.answer = answer
    again = run("launch", "--retry-failed", "--resume", ended.json["run"], cwd=project)
    assert (again.code, again.column("attempt"), again.column("verdict")) == (0, [1, 2, 1], ["clean"] * 3)


def test_a_wrong_request_is_the_agents_own_failure(provider, tmp_path):
    provider.answer = lambda handler: handler.reply({"error": "no such tool: billing_lookup"}, 400)
    assert run("launch", "--fold", 1, cwd=project_on(provider, tmp_path)).column("status") == ["failed"]


@pytest.mark.parametrize(("status", "error"), [(401, "invalid x-api-key"), (429, "insufficient_quota")])
def test_a_bad_key_or_an_empty_balance_stops_the_launch(provider, tmp_path, status, error):
    provider.answer = lambda handler: handler.reply({"error": error}, status)
    ended = run("launch", "--jobs", 1, cwd=project_on(provider, tmp_path))
    assert (ended.code, ended.column("status"), len(provider.seen)) == (3, ["error", *["interrupted"] * 2], 1)
    assert "--retry-failed" in ended.stderr


@pytest.mark.parametrize(("limit", "amount"), [("tokens", 300), ("cost", 0.5)])
def test_a_budget_ends_a_trial_which_is_still_scored(provider, tmp_path, limit, amount):
    project = project_on(provider, tmp_path, FOR_EVER, limits={limit: amount}, prices=PRICES)
    fold = run("launch", "--fold", 1, cwd=project).folds["1"]
    assert (fold["status"], fold["limit"], fold["score"], fold["verdict"]) == ("limit", limit, {"value": 1}, "clean")
    assert (fold["cost"], len(provider.seen)) == (pytest.approx(0.6), 3)


def test_a_price_comes_from_the_library_and_an_unknown_one_is_not_zero(provider, tmp_path):
    project = project_on(
        provider, tmp_path, ASK + "[ $1 = 1 ] && ask 1 gpt-4o-2024-08-06 || ask 2 own-model", ids=(1, 2)
    )
    ended = run("launch", cwd=project)
    assert ended.column("cost") == [pytest.approx((100 * 2.5 + 10 * 10) / 1e6), None]
    assert "unknown for 1 fold" in cli("audit", ended.json["run"]).stdout


def test_a_budget_that_cannot_be_kept_is_an_error(provider, tmp_path):
    project = project_on(provider, tmp_path, FOR_EVER, limits={"cost": 5})
    ended = run("launch", "--jobs", 1, cwd=project)
    assert (ended.column("status"), len(provider.seen)) == (["error", *["interrupted"] * 2], 1)
    assert "add it to `prices`" in ended.folds["1"]["error"]


def test_a_launch_stays_under_its_cap_and_goes_on_under_a_higher_one(provider, tmp_path):
    project = project_on(provider, tmp_path, ids=range(1, 6), limits={"cost": 0.5}, prices=PRICES)
    ended = run("launch", "--max-cost", 1, cwd=project)
    assert (ended.code, sorted(ended.column("status"))) == (3, ["interrupted"] * 2 + ["ok"] * 3)
    assert run("launch", "--resume", ended.json["run"], cwd=project).column("status").count("ok") == 3
    assert run("launch", "--resume", ended.json["run"], "--max-cost", 2, cwd=project).code == 0
    assert "limits" in cli("launch", "--max-cost", 1, cwd=project_on(provider, tmp_path)).stderr

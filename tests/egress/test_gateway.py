import errno
import gzip
import json
import threading
import time

import pytest

from sandbox.errors import UsageError
from sandbox.evidence.results import Tokens
from sandbox.plan.model import Secret
from sandbox.runtime.egress.gateway import MAX_BODY_BYTES
from sandbox.runtime.egress.provider_faults import MOST_TRIES, pace_of
from tests.batch.projects import until
from tests.egress.servers import http_server, server_event, tunnel_to

KEY = "dummy-real-key-0123456789"


def secret(upstream, name="KEY", **fields):
    return Secret(name=name, from_env=name, upstream=upstream, url_env="URL", **fields)


@pytest.fixture
def gateway(start, origin):
    return start(secrets=[secret(f"{origin.url}/v1")], values={"KEY": KEY})


def test_the_upstream_gets_the_key_and_the_agent_a_placeholder(gateway, origin):
    env = gateway.egress.env
    assert env == {"KEY": "sandbox-KEY-placeholder", "URL": f"http://127.0.0.1:{gateway.address[1]}/v1"}
    headers = {"Authorization": f"Bearer {env['KEY']}", "Host": "other.test", "X-Api-Key": "own", "X-Beta": "1"}
    assert gateway.request("POST", "/v1/messages?beta=true", {"model": "m"}, headers).body == b"hello"
    (seen,) = origin.seen
    assert (seen.target, seen.json) == ("/v1/messages?beta=true", {"model": "m"})
    assert seen.headers.get_all("Authorization") == [f"Bearer {KEY}"]
    assert (seen.headers["Host"], seen.headers["X-Beta"], seen.headers["X-Api-Key"]) == (origin.address, "1", None)
    assert [(event.call, event.detail) for event in gateway.events] == [("gateway", "POST /v1/messages")]


def test_of_two_keys_only_the_one_that_the_agent_used_is_sent(start, origin):
    secrets = [secret(origin.url, header="x-api-key"), secret(origin.url, "TOKEN")]
    gateway = start(secrets=secrets, values={"KEY": KEY, "TOKEN": "dummy-token"})
    gateway.request("GET", "/", headers={"x-api-key": gateway.egress.env["KEY"]})
    gateway.request("GET", "/", headers={"Authorization": f"Bearer {gateway.egress.env['TOKEN']}"})
    sent = [(seen.headers["x-api-key"], seen.headers["Authorization"]) for seen in origin.seen]
    assert sent == [(KEY, None), (None, "Bearer dummy-token")]


def test_keys_for_different_upstreams_cannot_share_a_url(start, origin):
    with pytest.raises(UsageError, match="different upstreams"):
        start(secrets=[secret(origin.url), secret("http://127.0.0.3", "B")], values={"KEY": KEY, "B": KEY})


@pytest.mark.parametrize(
    "line",
    [
        "GET http://OTHER/v1/a",
        "GET //OTHER/v1/a",
        "GET @OTHER/v1/a",
        "CONNECT OTHER",
        "TRACE /v1/a",
        "GET /v1/../admin",
        "GET /v1/%2e%2E/admin",
        "GET /v1/%252e%252e/admin",
        "GET /v1/..;/admin",
        "GET /v1/..\\admin",
        "GET /v1x",
        "OPTIONS *",
    ],
)
def test_no_request_line_takes_the_key_elsewhere(gateway, origin, line):
    with http_server() as other:
        reply = gateway.raw(f"{line.replace('OTHER', other.address)} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
    assert reply.startswith(b"HTTP/1.1 400")
    assert origin.seen == other.seen == []


def test_a_redirect_is_not_followed(gateway, origin):
    with http_server() as other:
        origin.answer = lambda handler: handler.reply(status=307, headers={"Location": f"{other.url}/?key={KEY}"})
        response = gateway.request("GET", "/v1/a")
    assert (response.status, response.headers["Location"], other.seen) == (307, f"{other.url}/?key=[redacted]", [])


def test_an_echo_of_the_key_is_redacted_across_chunks(gateway, origin):
    origin.answer = lambda handler: handler.stream(bytes([byte]) for byte in f"bad key {KEY}. d".encode())
    assert gateway.request("GET", "/v1/a").body == b"bad key [redacted]. d"


def test_a_reply_that_cannot_be_redacted_is_withheld(gateway, origin):
    origin.answer = lambda handler: handler.reply(KEY.encode()[::-1], headers={"Content-Encoding": "br"})
    assert gateway.request("GET", "/v1/a", headers={"Accept-Encoding": "gzip"}).status == 502
    assert origin.seen[0].headers.get_all("Accept-Encoding") == ["identity"]


@pytest.mark.parametrize(
    ("path", "status", "pause", "tries"),
    [
        ("messages", 429, "0", MOST_TRIES),
        ("messages", 529, "Sun, 06 Nov 1994 08:49:37 GMT", MOST_TRIES),
        ("messages", 429, "3600", 1),
        ("messages", 400, "0", 1),
        ("messages", 401, "0", 1),
        ("orders", 503, "0", 1),  # it may not be safe to send twice
    ],
)
def test_the_agent_gets_the_last_refusal(gateway, origin, path, status, pause, tries):
    origin.answer = lambda handler: handler.reply({"error": "later"}, status, {"Retry-After": pause})
    response = gateway.request("POST", f"/v1/{path}", {})
    assert (response.status, response.headers["Retry-After"], response.body) == (status, pause, b'{"error": "later"}')
    assert (len(origin.seen), gateway.egress.budget.tokens) == (tries, Tokens())


def test_a_passing_fault_is_never_seen(gateway, origin):
    steps = iter(
        [
            lambda handler: handler.reply(status=429, headers={"retry-after-ms": "1"}),
            lambda handler: setattr(handler, "close_connection", True),
            lambda handler: handler.reply({"usage": {"input_tokens": 5}}),
        ]
    )
    origin.answer = lambda handler: next(steps)(handler)
    assert gateway.request("POST", "/v1/messages", {"model": "m"}).status == 200
    assert [seen.json for seen in origin.seen] == [{"model": "m"}] * 3
    until(lambda: gateway.egress.budget.tokens == Tokens(input=5, requests=1))
    assert gateway.egress.providers.last_fault is None


def test_one_sandboxs_refusal_holds_all_on_that_key(start, origin):
    arrivals = []

    def answer(handler):
        arrivals.append(time.monotonic())
        handler.reply(status=200 if arrivals[1:] else 429, headers={"Retry-After": "0.5"})

    origin.answer = answer
    first, second = (start(secrets=[secret(origin.url)], values={"KEY": KEY}) for _ in range(2))
    with first.connection() as connection:
        connection.request("POST", "/v1/messages", "{}")
        until(lambda: pace_of(origin.url, KEY)._not_before)
        assert (second.request("POST", "/v1/messages", {}).status, connection.getresponse().status) == (200, 200)
    assert min(arrivals[1:]) >= arrivals[0] + 0.5


def test_a_reply_streams_and_ends_upstream_when_the_agent_leaves(gateway, origin):
    first, closed = server_event({"message": {"usage": {"input_tokens": 5}}}), threading.Event()

    def never_finish(handler):
        handler.begin(200, {"Content-Type": "text/event-stream"})
        handler.wfile.write(first)
        handler.rfile.read()
        closed.set()

    origin.answer = never_finish
    with gateway.connection() as connection:
        connection.request("POST", "/v1/messages", "{}")
        with connection.getresponse() as response:
            assert response.read(len(first)) == first
    assert closed.wait(30)
    until(lambda: gateway.egress.budget.tokens == Tokens(input=5, requests=1))


ANTHROPIC = {"input_tokens": 10, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 20, "output_tokens": 9}
RESPONSES = {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 70}, "output_tokens": 9}
CHAT = {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 70}, "completion_tokens": 9}


@pytest.mark.parametrize(
    "reply",
    [
        {"usage": ANTHROPIC},
        {"usage": RESPONSES},
        {"usage": CHAT},
        [
            {"type": "message_start", "message": {"usage": {**ANTHROPIC, "output_tokens": 1}}},
            {"type": "content_block_delta", "delta": {"text": '{"usage": {"output_tokens": 999}}'}},
            {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 9}},
        ],
        [{"response": {"usage": None}}, {"type": "response.completed", "response": {"usage": RESPONSES}}],
        [{"choices": [{}], "usage": None}, {"choices": [], "usage": CHAT}],
    ],
)
def test_tokens_are_counted_alike_for_each_api(gateway, origin, reply):
    def answer(handler):
        if isinstance(reply, dict):
            return handler.reply(json.dumps(reply, indent=1).encode())
        text = b"".join(map(server_event, reply)) + b"data: [DONE]\n\n"
        return handler.stream(text[at : at + 37] for at in range(0, len(text), 37))

    origin.answer = answer
    for method in ("POST", "POST", "GET"):  # a GET only fetches a stored reply again
        gateway.request(method, "/v1/model", {})
    assert gateway.egress.budget.tokens == Tokens(input=200, cached=140, output=18, requests=2)


def test_web_tools_need_the_policys_word(start, gateway, origin):
    request = {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    refused = gateway.request("POST", "/v1/messages", request)
    assert (refused.status, origin.seen) == (403, [])
    assert "web_search_20250305" in json.loads(refused.body)["error"]["message"]
    assert gateway.request("POST", "/v1/alpha/%73earch", {}).status == 403
    assert gateway.recorded() == [("127.0.0.2", origin.port, errno.EACCES)] * 2
    allowed = start(secrets=[secret(origin.url, web_tools=True)], values={"KEY": KEY})
    assert allowed.request("POST", "/v1/messages", request).body == b"hello"


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (gzip.compress(b"{}", mtime=0) * 2, {"Content-Encoding": "gzip"}),
        (b"{}", {"Content-Encoding": "br"}),
        pytest.param(gzip.compress(b"{}" + b" " * MAX_BODY_BYTES, 1), {"Content-Encoding": "gzip"}, id="bomb"),
        (b"{}", {"Content-Type": "application/json; charset=utf-7"}),
        (b"{}", {"Content-Type": "multipart/form-data; boundary=x"}),
        ("{}".encode("utf-16"), {}),
        (b'{"tools": [{"type": "web_search"}], "tools": []}', {}),
        (b"{} {}", {}),
        pytest.param(b"[" * 100_000, {}, id="deep"),
    ],
)
def test_a_body_that_cannot_be_read_is_not_sent(gateway, origin, body, headers):
    response = gateway.request("POST", "/v1/messages", body, headers)
    assert (response.status, origin.seen) == (400, [])
    assert b"cannot check this body" in response.body


def test_bodies_are_bounded(gateway, origin):
    assert gateway.request("POST", "/v1/messages", b" " * (MAX_BODY_BYTES + 1)).status == 413


def test_the_key_goes_only_to_a_server_that_proves_its_name(start, secure_origin, certificate, monkeypatch):
    def ask(upstream):
        return start(secrets=[secret(upstream)], values={"KEY": KEY}).request("GET", "/")

    assert b"certificate verify failed" in ask(secure_origin.url).body
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with http_server(tunnel_to(secure_origin)) as upstream_proxy:
        monkeypatch.setenv("https_proxy", upstream_proxy.url)
        assert b"certificate verify failed" in ask("https://other.example.test").body
        assert not secure_origin.seen
        assert ask("https://data.example.test").body == b"hello"
    assert secure_origin.seen[0].headers["Authorization"] == f"Bearer {KEY}"
    assert KEY not in str([dict(seen.headers) for seen in upstream_proxy.seen])


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("POST /openai/deployments/big/chat/completions", 200),
        ("GET /v1/models", 200),
        ("POST /v1/deployments/d1/run", 403),
        ("POST /v1/memory_stores", 403),
        ("GET /v1/files", 403),
        ("GET /v1beta/cachedContents", 403),
        ("GET /v1/messages/batches", 403),
        ("GET /v1/chat/completions", 403),
    ],
)
def test_no_model_secret_reaches_what_the_provider_keeps(start, origin, line, status):
    assert start(secrets=[secret(origin.url)], values={"KEY": KEY}).request(*line.split(), {}).status == status


def test_web_tools_add_only_search_to_the_listed_endpoints(start, origin):
    gateway = start(secrets=[secret(origin.url, endpoints=("responses",), web_tools=True)], values={"KEY": KEY})
    paths = ("/responses", "/alpha/search", "/files")
    assert [gateway.request("POST", path, {}).status for path in paths] == [200, 200, 403]


def test_a_secret_may_list_its_endpoints_and_have_a_version(start, origin):
    secrets = [secret(f"{origin.url}/openai?api-version=2025-04-01", endpoints=("responses", "models/*"))]
    gateway = start(secrets=secrets, values={"KEY": KEY})
    paths = ("responses?a=b", "models/m", "images/generations")
    assert [gateway.request("POST", f"/openai/{path}", {}).status for path in paths] == [200, 200, 403]
    assert origin.seen[0].target == "/openai/responses?api-version=2025-04-01&a=b"


def inline(tool):
    block = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}
    return {"messages": [{"role": "system", "content": [block]}]}


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (inline({"type": "code_execution_20260120", "name": "code_execution"}), 403),
        (inline({"name": "own", "input_schema": {}}), 200),
        ({"model": "a/b", "models": ["a/c", "a/d:online"]}, 403),
        ({"tools": [{"type": "wait_20261101", "name": "wait"}]}, 200),
    ],
)
def test_a_hosted_tool_is_refused_wherever_it_is_declared(gateway, body, status):
    assert gateway.request("POST", "/v1/messages", body).status == status

"""What the gateway keeps of the conversations that pass it."""

import errno
import gzip
import itertools
import json
import random
import time

import pytest

from sandbox.evidence.conversation import Message, Omission, Reply, Request, decode_line
from sandbox.evidence.results import Tokens
from sandbox.plan.model import Limits, Secret
from sandbox.runtime.egress.replies import ReplyReader
from tests.egress.wire_formats import APIS, PROMPT

KEY, TOKEN = "dummy-key-0123456789", 'dummy-"token"-0123456789'
MESSAGES = APIS["messages"]
each_api = pytest.mark.parametrize("api", APIS.values(), ids=APIS)


@pytest.fixture
def witnessed(start, origin):
    def witnessed(**fields):
        written = []
        secret = Secret(name="KEY", from_env="KEY", upstream=f"{origin.url}/v1", url_env="URL", web_tools=True)
        fields.setdefault("conversation", written.append)
        gateway = start(secrets=[secret], values={"KEY": KEY, "TOKEN": TOKEN}, **fields)
        gateway.written = written
        return gateway

    origin.answer = lambda handler: handler.reply(MESSAGES.whole)
    return witnessed


def kept(gateway, kind, at_least=0):
    """How a request ended is written just after the agent has its reply."""
    deadline = time.monotonic() + 30
    while len(found := [line for line in map(decode_line, gateway.written) if isinstance(line, kind)]) < at_least:
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return found


@each_api
@pytest.mark.parametrize("is_streamed", [False, True])
def test_each_message_is_kept_once_with_the_model_that_answered(witnessed, origin, api, is_streamed):
    origin.answer = lambda handler: handler.stream([api.stream()]) if is_streamed else handler.reply(api.whole)
    gateway = witnessed()
    gateway.request("POST", api.path, api.request())
    (reply,) = kept(gateway, Reply, 1)
    origin.answer = lambda handler: handler.reply({"error": {"message": "overloaded"}}, 529, {"Retry-After": "0"})
    for _ in range(2):
        gateway.request("POST", api.path, api.request(*api.sent_back))
    assert (reply.status, reply.model, reply.messages) == (200, "answered", (2,))
    assert reply.stop
    assert reply.tokens == Tokens(input=7, output=3, requests=1)
    assert [(one.status, one.error) for one in kept(gateway, Reply, 3)[1:]] == [(529, "overloaded")] * 2
    assert [one.reply_to for one in kept(gateway, Message)] == [0, 1, 0]
    assert [(one.thread, one.messages) for one in kept(gateway, Request)] == [(1, (1,)), (1, (3,)), (1, ())]
    assert [event.request for event in gateway.events] == [1, 2, 3]
    assert (list(gateway.egress.witness.models), kept(gateway, Omission)) == (["answered"], [])


@each_api
def test_a_stream_gives_the_same_messages_wherever_it_is_split(api):
    def messages(*chunks):
        found = []
        reader = ReplyReader(found.append)
        for chunk in chunks:
            reader.feed(chunk)
        reader.close(is_whole=True)
        return found, reader.unread

    chance, (whole, _) = random.Random(7), messages(api.stream())
    for data in [api.stream(), api.stream().replace(b"\n", b"\r\n")] * 50:
        cuts = [0, *sorted(chance.sample(range(len(data)), 8)), len(data)]
        assert messages(*(data[a:b] for a, b in itertools.pairwise(cuts))) == (whole, "")
    assert "notes.txt" in json.dumps(whole)


def test_secrets_are_blotted_out_and_compression_is_undone(witnessed):
    gateway = witnessed()
    body = json.dumps(MESSAGES.request({"role": "user", "content": f"env: {TOKEN} {json.dumps(TOKEN)} {KEY}"}))
    assert (
        gateway.request("POST", MESSAGES.path, gzip.compress(body.encode()), {"Content-Encoding": "gzip"}).status == 200
    )
    assert kept(gateway, Message)[1].body["text"] == 'env: [redacted] "[redacted]" [redacted]'


@pytest.mark.parametrize(
    ("path", "body", "reply", "reason"),
    [
        ("/v1/messages", b'{"messages": [', MESSAGES.whole, "it cannot be read"),
        ("/v1/models/m:generateContent", {"contents": []}, MESSAGES.whole, "an API that is not known"),
        ("/v1/responses", {"previous_response_id": "r0"}, MESSAGES.whole, "did not pass the gateway"),
        ("/v1/messages", MESSAGES.request(), {"candidates": []}, "no known format"),
    ],
)
def test_what_is_not_understood_passes_and_is_noted(witnessed, origin, path, body, reply, reason):
    origin.answer = lambda handler: handler.reply(reply)
    gateway = witnessed()
    assert gateway.request("POST", path, body).status == 200
    assert reason in kept(gateway, Omission, 1)[0].reason


def test_requests_that_are_not_for_a_model_are_not_kept(witnessed):
    gateway = witnessed()
    for path in ("/v1/messages/count_tokens", "/v1/issues"):
        assert gateway.request("POST", path, {"messages": [PROMPT]}).status == 200
    assert gateway.written == []


def test_a_conversation_over_its_limit_ends_with_a_note(witnessed):
    gateway = witnessed(limits=Limits(logs_bytes=1000))
    for text in ("short", "long" * 300, "after"):
        assert gateway.request("POST", MESSAGES.path, MESSAGES.request({"role": "user", "content": text})).status == 200
    assert decode_line(gateway.written[-1]) == Omission(reason="the conversation was cut at limits.logs")


def test_what_cannot_be_stored_is_not_sent(witnessed, origin):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert witnessed(conversation=full).request("POST", MESSAGES.path, MESSAGES.request()).status == 507
    assert origin.seen == []

import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.errors import UsageError
from sandbox.plan.model import Secret
from sandbox.runtime.secrets import Redactor, read_secrets

API = "https://api.example.test"


def test_values_come_from_the_named_variables():
    secrets = [
        Secret(name="TOKEN", from_env="MY_TOKEN"),
        Secret(name="KEY", from_env="KEY", upstream=API),
        Secret(name="EXTRA", from_env="EXTRA", optional=True),
    ]
    environ = {"MY_TOKEN": "dummy-token", "KEY": "dummy-key\r\n", "OTHER": "unasked"}
    assert read_secrets(secrets, environ) == {"TOKEN": "dummy-token", "KEY": "dummy-key"}


@pytest.mark.parametrize(
    ("secret", "value", "message"),
    [
        (Secret(name="A", from_env="B"), "", "B, which is not set"),
        (Secret(name="A", from_env="B", upstream=API), " ", "B, which is not set"),
        (Secret(name="A", from_env="B"), "dummy", "too few to redact"),
        (Secret(name="A", from_env="B", upstream=API), "dummy\r\nHost: elsewhere", "cannot go in an HTTP header"),
    ],
)
def test_a_bad_value_names_its_variable_and_not_itself(secret, value, message):
    with pytest.raises(UsageError, match=message) as caught:
        read_secrets([secret], {"B": value})
    assert "dummy" not in str(caught.value)


def test_one_of_several_optional_keys_is_needed():
    secrets = [Secret(name=name, from_env=name, optional=True, upstream=API) for name in ("KEY", "TOKEN")]
    assert read_secrets(secrets, {"TOKEN": "dummy-token"}) == {"TOKEN": "dummy-token"}
    with pytest.raises(UsageError, match="KEY or TOKEN"):
        read_secrets(secrets, {})


@pytest.mark.parametrize("value", ["dummy-key-123", 'du"m\\my/k+é y', "line one\nline two"])
def test_escaped_forms_are_redacted_and_json_stays_json(value):
    redact = Redactor({"KEY": value}).redact
    assert redact(f"a {value} b".encode()) == b"a [redacted] b"
    assert redact(f"?key={quote(value, safe='')}&".encode()) == b"?key=[redacted]&"
    assert json.loads(redact(json.dumps([value]).encode())) == ["[redacted]"]
    assert json.loads(json.loads(redact(json.dumps(json.dumps([value])).encode()))) == ["[redacted]"]


def test_a_stand_in_key_too_short_to_be_secret_damages_nothing():
    assert Redactor({"KEY": "EMPTY"}).redact(b"an EMPTY list") == b"an EMPTY list"


def test_a_stream_holds_back_only_what_could_be_a_secret():
    stream = Redactor({"KEY": "dummy-key-123"}).stream()
    assert stream.feed(b"data: 1\n\n") == b"data: 1\n\n"
    assert stream.feed(b"a dummy-") == b"a "
    assert stream.feed(b"key-123 and dum") == b"[redacted] and "
    assert stream.flush() == b"dum"


@given(st.lists(st.text("ab", min_size=8, max_size=10), max_size=3), st.data())
def test_chunks_make_no_difference(values, data):
    text = "".join(data.draw(st.lists(st.sampled_from([*values, "a", "b", "ab", "-"]), max_size=12))).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)), max_size=12)))
    redactor = Redactor(dict(zip("ABC", values, strict=False)))
    stream = redactor.stream()
    pieces = [stream.feed(text[start:end]) for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
    assert b"".join(pieces) + stream.flush() == redactor.redact(text)
    assert not any(value.encode() in redactor.redact(text) for value in values)

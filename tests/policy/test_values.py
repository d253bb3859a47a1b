import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.policy.hosts import parse_host_rule
from sandbox.policy.ids import loose_id, record_id
from sandbox.policy.units import parse_duration, parse_size


@pytest.mark.parametrize(
    ("text", "seconds"), [("20m", 1200), (90, 90), ("1.5h", 5400), ("1h 30m", 5400), ("250ms", 0.25), ("2D", 172800)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "size"), [("4GiB", 4 << 30), ("4g", 4 << 30), ("500 MB", 500_000_000), (1024, 1024), ("1.5KiB", 1536)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("parse", [parse_duration, parse_size])
@pytest.mark.parametrize("text", ["", "0", "-5", "nan", "inf", "1,5", "soon", True, None, "9" * 400])
def test_nonsense_is_no_quantity(parse, text):
    with pytest.raises(ValueError, match=r"duration|size"):
        parse(text)


@pytest.mark.parametrize(
    ("rule", "host", "port", "allowed"),
    [
        ("example.org", "EXAMPLE.org.", 443, True),
        ("example.org", "example.org", 80, True),
        ("example.org", "example.org", 22, False),
        ("example.org", "a.example.org", 443, False),
        ("*.example.org", "a.b.example.org", 443, True),
        ("*.example.org", "example.org", 443, False),
        ("*.example.org", "badexample.org", 443, False),
        ("*.example.org", "other.net\0.example.org", 443, False),
        ("*.example.org", "::1%.example.org", 443, False),
        ("example.org:8443", "example.org", 8443, True),
        ("example.org:8443", "example.org", 443, False),
        ("bücher.example", "xn--bcher-kva.example", 443, True),
        ("[::1]:8080", "0:0::1", 8080, True),
        ("127.0.0.1:8080", "127.1", 8080, False),
    ],
)
def test_host_rules(rule, host, port, allowed):
    assert parse_host_rule(rule).matches(host, port) is allowed


@pytest.mark.parametrize("text", ["", "**", "https://a.org", "a.*.org", "a.org:0", "a.org:70000", "*.0.0.1", "a b"])
def test_bad_host_rules(text):
    with pytest.raises(ValueError, match=r"host|port"):
        parse_host_rule(text)


@pytest.mark.parametrize(("value", "shown"), [("07", "07"), (7.0, "7"), (" a ", "a"), (None, ""), (float("nan"), "")])
def test_an_id_keeps_its_spelling(value, shown):
    assert record_id(value) == shown


@pytest.mark.parametrize(("one", "other"), [("7", "70"), ("7", "-7"), ("7", "0.7"), ("a7", "a07"), ("e", "é")])
def test_different_ids_stay_apart(one, other):
    assert loose_id(one) != loose_id(other)


@given(st.integers(0, 10**30))
def test_whole_numbers_match_exactly_at_any_length(number):
    assert loose_id(number) == loose_id(f" 00{number}.00") != loose_id(number + 1)

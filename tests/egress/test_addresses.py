"""Pure functions: no address here is ever contacted."""

from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.errors import UsageError
from sandbox.runtime.egress.addresses import AllowList, Destination, is_public, parse_destination
from sandbox.runtime.egress.dialing import bypasses_proxy, read_upstream_proxy

INTERNAL = """0.0.0.0 127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.100 198.18.0.1
224.0.0.1 255.255.255.255 :: ::1 fe80::1 fec0::1 fd00::1 ff02::1 ::ffff:10.0.0.1 ::127.0.0.1 ::ffff:0:10.0.0.1
64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1"""


@pytest.mark.parametrize("address", INTERNAL.split())
def test_an_allowed_name_does_not_open_an_internal_address(address):
    allowed = AllowList(["data.example.test", "*.example.test"])
    assert not allowed.allows_address(Destination("data.example.test", 443), ip_address(address))


@pytest.mark.parametrize("address", ["93.184.216.34", "::ffff:93.184.216.34", "64:ff9b::93.184.216.34", "2606:2800::1"])
def test_public_addresses_need_no_rule(address):
    assert is_public(ip_address(address))


def test_an_internal_address_opens_only_on_the_port_that_is_named():
    allowed = AllowList(["db.example.test:8000", "db.example.test:22", "10.0.0.1:8000", "localhost:9000"])
    assert allowed.allows_address(Destination("db.example.test", 8000), ip_address("10.0.0.1"))
    assert not allowed.allows_address(Destination("db.example.test", 22), ip_address("10.0.0.1"))
    assert not allowed.allows_address(Destination("db.example.test", 8000), ip_address("10.0.0.2"))
    assert allowed.allows_address(Destination("localhost", 9000), ip_address("::1"))
    assert not allowed.allows_address(Destination("localhost", 9000), ip_address("10.0.0.2"))


@pytest.mark.parametrize(
    "spelling",
    ["127.0.0.1.", "127.1", "2130706433", "0x7F000001", "0177.0.0.01", "[::ffff:127.0.0.1]", "[::ffff:7f00:1]"],
)
def test_every_spelling_of_an_address_is_that_address(spelling):
    assert parse_destination(spelling, 80) == Destination("127.0.0.1", 80)


@pytest.mark.parametrize(
    "text",
    ["", ".", "a..b", "a b", "a:0", "a:65536", "a:-1", "a@b", "a\0.b", "[fe80::1%eth0]", "[a]", "\u212a.test", "a\n"],
)
def test_what_is_no_host_is_rejected(text):
    with pytest.raises(ValueError, match=r"."):
        parse_destination(text, 80)


@given(st.text("019afx.:[]-_A", max_size=14))
def test_the_canonical_spelling_is_stable(text):
    try:
        destination = parse_destination(text, 80)
    except ValueError:
        return
    assert parse_destination(str(destination)) == destination


@pytest.mark.parametrize(
    ("no_proxy", "host", "bypasses"),
    [
        ("", "a.test", False),
        ("*", "a.test", True),
        ("b.test, A.test", "x.a.test", True),
        (".a.test", "a.test", True),
        ("*.a.test", "x.a.test", True),
        ("a.test", "ba.test", False),
        ("a.test:443", "a.test", True),
        ("a.test:80", "a.test", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("2.3", "10.1.2.3", False),
        ("<local>,::1", "::1", True),
    ],
)
def test_no_proxy(no_proxy, host, bypasses):
    assert bypasses_proxy(no_proxy, Destination(host, 443)) == bypasses


def test_an_unusable_upstream_proxy_is_an_error_that_keeps_its_password():
    assert read_upstream_proxy("https", {"HTTPS_PROXY": "proxy.test:3128"}).destination.port == 3128
    with pytest.raises(UsageError, match="ALL_PROXY") as caught:
        read_upstream_proxy("https", {"ALL_PROXY": "socks5://me:dummy-password@proxy.test"})
    assert "dummy-password" not in str(caught.value)


@pytest.mark.parametrize(
    ("host", "port", "is_allowed"),
    [
        ("data.example.test", 22, True),
        ("CODE.example.test.", 443, False),
        ("code.example.test", 22, False),
        ("a.b.mirror.test", 80, False),
        ("db.example.test", 443, True),
        ("db.example.test", 5432, False),
        ("93.184.216.34", 443, False),  # it could be a denied name's
    ],
)
def test_any_host_is_allowed_but_the_denied(host, port, is_allowed):
    allowed = AllowList(["*"], ["code.example.test", "*.mirror.test", "db.example.test:5432"])
    assert allowed.allows(parse_destination(host, port)) == is_allowed


@pytest.mark.parametrize("address", INTERNAL.split())
def test_any_host_is_no_internal_one(address):
    for host in ("data.example.test", "localhost", address):
        assert not AllowList(["*"]).allows_address(Destination(host, 443), ip_address(address))

import errno
import http.client
import socket
import ssl
from contextlib import ExitStack, closing

import pytest

from sandbox.errors import UsageError
from sandbox.plan.model import Plan
from sandbox.runtime.egress.service import check_egress
from sandbox.runtime.egress.serving import MAX_CONNECTIONS
from tests.egress.servers import http_server, tunnel_to


def get_through_tunnel(proxy, host, port, certificate):
    context = ssl.create_default_context(cafile=certificate)
    with closing(http.client.HTTPSConnection(*proxy.address, context=context, timeout=30)) as connection:
        connection.set_tunnel(host, port)
        connection.request("GET", "/")
        return connection.getresponse().read()


def test_only_the_allowed_host_is_reached_and_both_tries_are_recorded(start, origin):
    proxy = start(origin.address)
    with http_server() as other:
        assert proxy.request("GET", f"{origin.url}/a?b=c").body == b"hello"
        refused = proxy.request("GET", other.url)
    assert refused.status == 403
    assert f"{other.address} is not in the policy's network.allow" in refused.body.decode()
    assert [seen.target for seen in origin.seen] == ["/a?b=c"]
    assert not other.seen
    assert proxy.recorded() == [("127.0.0.2", origin.port, 0), ("127.0.0.2", other.port, errno.EACCES)]


def test_connect_carries_tls_and_a_refusal_says_why(start, origin, secure_origin, certificate):
    proxy = start(secure_origin.address)
    assert get_through_tunnel(proxy, "127.0.0.2", secure_origin.port, certificate) == b"hello"
    with pytest.raises(OSError, match=r"403 sandbox: .* network\.allow"):
        get_through_tunnel(proxy, "127.0.0.2", origin.port, certificate)


def test_bytes_sent_right_behind_connect_arrive_even_after_a_half_close(start, origin):
    data = f"CONNECT {origin.address} HTTP/1.0\r\n\r\nGET / HTTP/1.0\r\n\r\n"
    assert start(origin.address).raw(data.encode(), then_hang_up=True).endswith(b"hello")


def test_a_name_off_the_list_is_not_even_looked_up(start, names):
    assert start("data.example.test").request("GET", "http://the-answer.other.test/").status == 403
    assert names["asked"] == []


@pytest.mark.parametrize("address", ["127.0.0.2", "::ffff:127.0.0.2"])
def test_a_name_that_leads_to_loopback_needs_the_address_named(start, origin, names, address):
    names["data.example.test"] = [address]
    rule, url = f"*.example.test:{origin.port}", f"http://data.example.test:{origin.port}/"
    refused = start(rule).request("GET", url)
    assert (refused.status, origin.seen) == (403, [])
    assert b"127.0.0.2, which is not a public address" in refused.body
    assert start(rule, origin.address).request("GET", url).body == b"hello"


def test_a_name_is_resolved_once_and_only_its_checked_addresses_are_tried(start, origin, names):
    names["data.example.test"] = ["127.0.0.3", "127.0.0.2"]
    with socket.create_server(("127.0.0.3", origin.port)) as unnamed:
        proxy = start(f"data.example.test:{origin.port}", origin.address)
        assert proxy.request("GET", f"http://DATA.example.test.:{origin.port}/").body == b"hello"
        unnamed.setblocking(False)
        with pytest.raises(BlockingIOError):
            unnamed.accept()
    assert names["asked"] == ["data.example.test"]


def test_a_dead_server_is_a_bad_gateway_and_no_refusal(start):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.2", 0))
        port = deaf.getsockname()[1]
        proxy = start(f"127.0.0.2:{port}", "gone.example.test")
        assert b"Connection refused" in proxy.request("GET", f"http://127.0.0.2:{port}/").body
    assert proxy.request("GET", "http://gone.example.test/").status == 502
    assert [event.error for event in proxy.events] == [errno.ECONNREFUSED, errno.ENXIO]


def test_each_request_on_a_kept_connection_is_checked(start, origin):
    with http_server() as other, start(origin.address).connection() as connection:
        statuses = []
        for url in (origin.url, origin.url, other.url):
            connection.request("GET", url)
            with connection.getresponse() as response:
                response.read()
                statuses.append(response.status)
    assert (statuses, other.seen) == ([200, 200, 403], [])


def test_the_url_decides_the_host_header_and_hop_headers_stay_behind(start, origin):
    headers = {"Host": "other.test", "Proxy-Authorization": "x", "Connection": "X-Hop", "X-Hop": "1", "X-Kept": "1"}
    start(origin.address).request("GET", origin.url, headers=headers)
    expected = {"Host": origin.address, "Accept-Encoding": "identity", "X-Kept": "1", "Connection": "close"}
    assert dict(origin.seen[0].headers) == expected


def test_bodies_arrive_whole_in_either_framing(start, origin):
    origin.answer = lambda handler: handler.reply(handler.seen.body)
    proxy, body = start(origin.address), bytes(range(256)) * 8192
    assert proxy.request("PUT", origin.url, body, {"Expect": "100-continue"}).body == body
    assert proxy.request("POST", origin.url, iter([body[:5], body[5:]])).body == body


def test_a_reply_that_breaks_off_is_not_passed_on_as_whole(start, origin):
    def break_off(handler):
        handler.begin(200, {"Transfer-Encoding": "chunked"})
        handler.wfile.write(b"5\r\nhello\r\n")
        handler.close_connection = True

    origin.answer = break_off
    with pytest.raises(http.client.IncompleteRead):
        start(origin.address).request("GET", origin.url)


def test_headers_are_bounded(start, origin):
    proxy = start(origin.address)
    assert b"headers are too long" in proxy.request("GET", origin.url, headers={"X-Big": "x" * 200_000}).body
    assert proxy.recorded() == [("", 0, errno.EINVAL)]


def test_connections_are_bounded(start, origin):
    proxy = start(origin.address)
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_connection(proxy.address)) for _ in range(MAX_CONNECTIONS)]
        assert proxy.raw(b"").startswith(b"HTTP/1.1 503")
        held[0].shutdown(socket.SHUT_WR)
        assert held[0].recv(1) == b""
        assert proxy.request("GET", origin.url).body == b"hello"


def test_the_users_proxy_carries_what_is_allowed(start, origin, secure_origin, certificate, monkeypatch):
    with http_server(tunnel_to(secure_origin)) as upstream:
        for name in ("http_proxy", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://me:dummy%20word@{upstream.address}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.0/8")
        proxy = start("data.example.test", origin.address)
        assert proxy.request("GET", "http://data.example.test/a").body == b"from the upstream proxy"
        assert get_through_tunnel(proxy, "data.example.test", 443, certificate) == b"hello"
        assert proxy.request("GET", origin.url).body == b"hello"
        assert proxy.request("GET", "http://other.test/").status == 403
    assert [seen.target for seen in upstream.seen] == ["http://data.example.test:80/a", "data.example.test:443"]
    assert {seen.headers["Proxy-Authorization"] for seen in upstream.seen} == {"Basic bWU6ZHVtbXkgd29yZA=="}
    assert "Proxy-Authorization" not in origin.seen[0].headers
    assert "dummy" not in str(proxy.egress.env)


def test_the_users_proxy_is_no_way_round_the_address_rule(start, origin, names, monkeypatch):
    names["data.example.test"] = ["127.0.0.3"]
    monkeypatch.setenv("http_proxy", origin.url)
    assert start("data.example.test").request("GET", "http://data.example.test/").status == 403
    assert not origin.seen


def test_a_refusal_by_the_users_proxy_is_passed_on(start, origin, certificate, monkeypatch):
    origin.answer = lambda handler: handler.reply(status=407)
    monkeypatch.setenv("https_proxy", origin.url)
    with pytest.raises(OSError, match="the upstream proxy answered 407"):
        get_through_tunnel(start("data.example.test"), "data.example.test", 443, certificate)


def test_an_unusable_proxy_setting_matters_only_to_a_plan_with_a_way_out(monkeypatch):
    monkeypatch.setenv("all_proxy", "socks5://127.0.0.2:1")
    check_egress(Plan(fold="1", project="/project"))
    with pytest.raises(UsageError, match="SOCKS is not supported"):
        check_egress(Plan(fold="1", project="/project", allow_hosts=("data.example.test",)))

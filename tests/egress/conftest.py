"""The real services, listening on this machine's loopback in place of a sandbox's."""

import http.client
import json
import os
import socket
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
from anyio.from_thread import start_blocking_portal

from sandbox.plan.model import Plan
from sandbox.runtime.egress.service import Hooks, serve_egress
from tests.egress.servers import http_server, make_certificate


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """The only DNS that these tests have: {name: [address]}. Its "asked" entry lists each look-up."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    table, real = {"asked": [], "localhost": ["127.0.0.1"]}, socket.getaddrinfo

    def getaddrinfo(host, port, family=0, type=0, proto=0, flags=0):
        name = host.decode() if isinstance(host, bytes) else host
        if name.startswith("127."):
            return real(name, port, family, type, proto, socket.AI_NUMERICHOST)
        table["asked"].append(name)
        if name not in table:
            raise socket.gaierror(socket.EAI_NONAME, "not in the test's table")
        return [row for each in table[name] for row in real(each, port, family, type, proto, socket.AI_NUMERICHOST)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return table


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("certificate"))


@pytest.fixture
def origin():
    with http_server() as server:
        yield server


@pytest.fixture
def secure_origin(certificate):
    with http_server(certificate=certificate) as server:
        yield server


class Running:
    """A client of one running service."""

    def __init__(self, egress, events, variable):
        self.egress, self.events = egress, events
        self.address = ("127.0.0.1", urlsplit(egress.env[variable]).port)

    def connection(self):
        return closing(http.client.HTTPConnection(*self.address, timeout=30))

    def request(self, method, target, body=None, headers=None):
        if isinstance(body, dict | list):
            body, headers = json.dumps(body), {"Content-Type": "application/json", **(headers or {})}
        with self.connection() as connection:
            connection.request(method, target, body, headers or {})
            response = connection.getresponse()
            response.body = response.read()
            return response

    def raw(self, data, *, then_hang_up=False):
        """Send bytes, and return all that comes back until the service closes the connection."""
        with socket.create_connection(self.address, timeout=30) as client, client.makefile("rb") as reply:
            client.sendall(data)
            if then_hang_up:
                client.shutdown(socket.SHUT_WR)
            return reply.read()

    def recorded(self):
        return [(event.host, event.port, event.error) for event in self.events]


@pytest.fixture
def start():
    events = []

    async def listen(port):
        return socket.create_server(("127.0.0.1", port), backlog=256)

    async def note(event):
        events.append(event)

    def start(*allow_hosts, secrets=(), values=None, conversation=None, **fields):
        plan = Plan(fold="1", project="/project", allow_hosts=allow_hosts, secrets=tuple(secrets), **fields)
        hooks = Hooks(listen=listen, new_socket=None, note=note, reach=print, fail=print, conversation=conversation)
        service = portal.wrap_async_context_manager(serve_egress(plan, values or {}, hooks))
        return Running(stack.enter_context(service), events, secrets[0].url_env if secrets else "http_proxy")

    with start_blocking_portal() as portal, ExitStack() as stack:
        yield start
    assert not [event for event in events if event.kind != "egress"]

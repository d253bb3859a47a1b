"""Starts the proxy and the gateways for one sandbox.

They run in the launcher, on sockets that listen in the sandbox's own network namespace. So only
that sandbox can reach them, and neither a key nor a route to the outside ever enters it.
"""

import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

import anyio
from anyio.abc import ByteStream, TaskGroup, UDPSocket

from sandbox.errors import UsageError
from sandbox.evidence.results import LimitName
from sandbox.plan.model import Plan, Secret
from sandbox.policy.hosts import parse_published
from sandbox.runtime.egress.addresses import AllowList, Destination
from sandbox.runtime.egress.budget import Budget
from sandbox.runtime.egress.dialing import DEFAULT_PORTS, Dialer, read_upstream_proxy
from sandbox.runtime.egress.gateway import Gateway, placeholder
from sandbox.runtime.egress.guest import OWN_HOSTS, proxy_env
from sandbox.runtime.egress.provider_faults import ProviderRecord
from sandbox.runtime.egress.proxy import Proxy
from sandbox.runtime.egress.publishing import NewSocket, carry_inward, listen_on_host
from sandbox.runtime.egress.relay import NAME_SERVER, Relay, Release
from sandbox.runtime.egress.serving import Log, Note, serve, serve_requests
from sandbox.runtime.egress.witness import Witness
from sandbox.runtime.secrets import Redactor

Listen = Callable[[int], Awaitable[socket.socket]]
"""Returns a socket that listens on this port of the sandbox's 127.0.0.1, or on any for 0."""

_Handler = Callable[[ByteStream], Awaitable[None]]
_LISTENING_NAMES = ("127.0.0.1", "localhost")


@dataclass(frozen=True, slots=True, kw_only=True)
class Hooks:
    """What the servers need of their sandbox."""

    listen: Listen
    new_socket: NewSocket
    note: Note
    reach: Callable[[LimitName], None]
    fail: Callable[[str], None]
    conversation: Callable[[bytes], object] | None = None


class Egress:
    """One sandbox's ways out, and in."""

    tasks: TaskGroup
    """Set once the servers run."""

    def __init__(self, plan: Plan, values: Mapping[str, str], hooks: Hooks, sockets: ExitStack) -> None:
        self.witness = Witness(hooks.conversation, Redactor(values), plan.limits.logs_bytes)
        self.budget, self.providers = Budget(plan, hooks.reach, hooks.fail), ProviderRecord()
        self.has_gateway = False
        self.published: dict[int, int] = {}
        """The host's port for each of the sandbox's."""
        self.env: dict[str, str] = {}
        """The variables to add to each command's environment."""
        self.servers: list[tuple[socket.socket, _Handler, Log]] = []
        self._listen, self._note, self._new_socket = hooks.listen, hooks.note, hooks.new_socket
        self._sockets = sockets
        self._direct_hosts = list(OWN_HOSTS)

    def publish(self, host_port: int | None, guest_port: int) -> None:
        """Listen on the host for a server in the sandbox."""
        listening = self._sockets.enter_context(listen_on_host(host_port, guest_port))
        self.servers.append(
            (listening, partial(carry_inward, self._new_socket, guest_port), Log(self._note, "publisher"))
        )
        self.published[guest_port] = listening.getsockname()[1]

    async def add_proxy(self, plan: Plan) -> None:
        """Listen for requests to the plan's allowed hosts."""
        allowed = AllowList(plan.allow_hosts, plan.deny_hosts)
        log = Log(self._note, "proxy")
        proxy = Proxy(allowed, Dialer(os.environ, allowed.allows_address), log)
        self._new_relay = partial(Relay, allowed, proxy, note=self._note, log=log)
        # Clients skip the proxy for loopback, which keeps the agent's own servers working. An allowed
        # port of the host's loopback therefore appears on the sandbox's, and a whole name is handed over.
        forwarded = set()
        for rule in allowed.rules:
            if rule.host in _LISTENING_NAMES and rule.port:
                if rule.port not in forwarded:
                    await self._forward_port(proxy, Destination(rule.host, rule.port), log)
                forwarded.add(rule.port)
            elif rule.host in self._direct_hosts:
                self._direct_hosts.remove(rule.host)
        port = await self._add_server(0, partial(serve_requests, proxy.handle, log), log)
        self.env |= proxy_env(port, self._direct_hosts, plan.env)

    async def add_relay(self, release: Release) -> Callable[[int, str, int], object]:
        """Beside a running proxy, serve those who ignore it. Return what takes each connection that is held."""
        relay, listening = self._new_relay(release), self._sockets.enter_context(await self._listen(0))
        relay.port = listening.getsockname()[1]
        self.tasks.start_soon(serve, listening, relay.carry, Log(self._note, "proxy"))
        name_server = self._sockets.enter_context(await self._new_socket(socket.AF_INET, socket.SOCK_DGRAM))
        name_server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # the agent may start one of its own
        name_server.bind(NAME_SERVER)
        self.tasks.start_soon(relay.answer_queries, await UDPSocket.from_socket(name_server))
        return lambda thread, host, port: self.tasks.start_soon(relay.decide, thread, host, port)

    async def add_gateway(self, url_env: str, secrets: list[Secret], values: Mapping[str, str]) -> None:
        """Listen for requests to the upstream of these secrets."""
        host = next((name for name in _LISTENING_NAMES if name in self._direct_hosts), None)
        if host is None:
            raise UsageError(
                "network.allow gives all of both localhost and 127.0.0.1 to the host, which leaves the gateway no name",
                "allow single ports, such as localhost:8000",
            )
        log = Log(self._note, "gateway")
        gateway = Gateway(secrets, values, Dialer(os.environ), log, self.witness, self.budget, self.providers)
        self.has_gateway = True
        port = await self._add_server(0, partial(serve_requests, gateway.handle, log), log)
        self.env[url_env] = f"http://{host}:{port}{gateway.base_path}"
        self.env |= {secret.name: placeholder(secret) for secret in secrets}

    async def _forward_port(self, proxy: Proxy, destination: Destination, log: Log) -> None:
        try:
            await self._add_server(destination.port, partial(proxy.forward_port, destination), log)
        except OSError as error:
            raise UsageError(
                f"network.allow names {destination}, but the sandbox cannot listen on that port: {error.strerror}",
                "serve it on a port above 1023",
            ) from error

    async def _add_server(self, port: int, handle: _Handler, log: Log) -> int:
        listening = self._sockets.enter_context(await self._listen(port))
        self.servers.append((listening, handle, log))
        return int(listening.getsockname()[1])


def check_egress(plan: Plan) -> None:
    """Raise UsageError now if the launcher's proxy settings would stop every sandbox of this plan."""
    if plan.allow_hosts or any(secret.upstream for secret in plan.secrets):
        for scheme in DEFAULT_PORTS:
            read_upstream_proxy(scheme, os.environ)


@asynccontextmanager
async def serve_egress(plan: Plan, values: Mapping[str, str], hooks: Hooks) -> AsyncIterator[Egress]:
    """Serve the plan's allowed hosts, and those of its secrets that have an upstream and a value."""
    by_url: dict[str, list[Secret]] = {}
    for secret in plan.secrets:
        if secret.upstream and secret.name in values:
            by_url.setdefault(secret.url_env or f"{secret.name}_URL", []).append(secret)
    with ExitStack() as sockets:
        egress = Egress(plan, values, hooks, sockets)
        for text in plan.published:
            egress.publish(*parse_published(text))
        if plan.allow_hosts:
            await egress.add_proxy(plan)
        for url_env, secrets in by_url.items():
            await egress.add_gateway(url_env, secrets, values)
        failure = None
        async with anyio.create_task_group() as group:
            egress.tasks = group
            for server in egress.servers:
                group.start_soon(serve, *server)
            try:
                yield egress
            except Exception as error:
                failure = error  # raised below, so that the caller gets its own exception and not a group
            group.cancel_scope.cancel()
        if failure:
            raise failure

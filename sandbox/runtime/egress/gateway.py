"""The gateway: a loopback stand-in for one API, which adds the real key on the way out."""

import errno
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from http import HTTPStatus
from urllib.parse import unquote, urlsplit

import anyio
import h11

from sandbox.errors import UsageError
from sandbox.plan.model import Secret
from sandbox.runtime.egress import codings
from sandbox.runtime.egress.addresses import parse_destination
from sandbox.runtime.egress.budget import Budget
from sandbox.runtime.egress.dialing import DEFAULT_PORTS, Dialer
from sandbox.runtime.egress.provider_faults import MOST_TRIES, Fault, ProviderRecord, fault_in, pace_of
from sandbox.runtime.egress.replies import ReplyReader
from sandbox.runtime.egress.requests import ModelRequest, is_model_path, read_request
from sandbox.runtime.egress.serving import Log
from sandbox.runtime.egress.usage import add_tokens
from sandbox.runtime.egress.web_tools import SEARCH_ENDPOINTS, read_json, web_endpoint, web_tool
from sandbox.runtime.egress.wire import (
    DISCONNECTED,
    Headers,
    Peer,
    RequestError,
    end_to_end,
    forbidden,
    header,
    malformed,
    pass_on,
    receive_response,
    send_request,
    unreachable,
    while_client_waits,
)
from sandbox.runtime.egress.witness import Exchange, Witness
from sandbox.runtime.secrets import Redactor

MAX_BODY_BYTES = 32 << 20

_BODIES_AT_ONCE, _SMALL_BODY_BYTES = 8, 2 << 20
_METHODS = frozenset(b"GET HEAD POST PUT PATCH DELETE OPTIONS".split())
_PATH = re.compile(r"(/[\w~.:@,=+!$&'()*-]+)*/?")
# Credentials of the agent's own, what would steer the request, and what would hide a key from the redactor.
_REPLACED_HEADERS = frozenset(
    b"authorization x-api-key api-key cookie content-length accept-encoding range forwarded x-forwarded-host"
    b" x-host x-original-url x-rewrite-url x-http-method-override".split()
)


def placeholder(secret: Secret) -> str:
    """Return what the agent gets in place of a key."""
    return f"sandbox-{secret.name}-placeholder"


class Gateway:
    """Serves the secrets that share one base URL. The agent's request never chooses the host."""

    def __init__(
        self,
        secrets: Sequence[Secret],
        values: Mapping[str, str],
        dialer: Dialer,
        log: Log,
        witness: Witness,
        budget: Budget,
        providers: ProviderRecord,
    ) -> None:
        upstream = secrets[0].upstream or ""
        try:
            url = urlsplit(upstream)
            self._destination = parse_destination(url.netloc, DEFAULT_PORTS[url.scheme])
        except (KeyError, ValueError):
            raise UsageError(
                f"the upstream of {secrets[0].name} is not a base URL", "give it as https://HOST[:PORT][/PATH]"
            ) from None
        if any(secret.upstream != upstream for secret in secrets):
            raise UsageError(f"secrets that share {secrets[0].url_env} name different upstreams", "give each its own")
        self.base_path = url.path.rstrip("/")
        self._budget, self._providers, self._pace = budget, providers, pace_of(upstream, values[secrets[0].name])
        self._scheme, self._query = url.scheme, url.query.encode()
        self._secrets = secrets
        self._values = values
        self._web_tools = all(secret.web_tools for secret in secrets)
        self._redactor = Redactor(values)
        self._dialer = dialer
        self._log = log
        self._witness = witness
        self._room = anyio.Semaphore(_BODIES_AT_ONCE)

    async def handle(self, client: Peer, request: h11.Request) -> None:
        """Carry out one request, or raise RequestError."""
        path = request.target.decode("latin-1").partition("?")[0]
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._room)  # a large body keeps its room while it may be sent again
            async with self._log.attempt(self._destination, f"{request.method.decode()} {path}") as attempt:
                async with self._budget.counting:
                    self._check_head(request, unquote(path))
                body = await _read_body(client)
                plain, sent = await anyio.to_thread.run_sync(self._read, request, path, body)
                exchange = self._witness.request(sent, str(self._destination)) if sent else None
                attempt.request = exchange.number if exchange else 0
            if max(len(body), len(plain or b"")) < _SMALL_BODY_BYTES:
                await stack.aclose()
            headers = self._headers(request)
            if plain is not None and (sent or not self._web_tools):  # the upstream gets the very bytes that we read
                body, headers = plain, [pair for pair in headers if pair[0].lower() != b"content-encoding"]
            if body or request.method in (b"POST", b"PUT", b"PATCH"):
                headers.append((b"Content-Length", b"%d" % len(body)))
            reply = _Reply(self._redactor, exchange)
            # What is not for a model may not be safe to send twice.
            is_for_model = bool(sent) or is_model_path(unquote(path))
            call = _Call(request, headers, body, reply, MOST_TRIES if is_for_model else 1, stack.aclose)
            try:
                await while_client_waits(client, partial(self._ask, client, call))
            finally:
                with anyio.CancelScope(shield=True):
                    await self._account_for(call, sent.model if sent else "", is_for_model=is_for_model)

    async def _ask(self, client: Peer, call: "_Call") -> None:
        """Ask until the provider answers, refuses for good or has had all its tries. The agent sees only the last."""
        for tries in range(1, call.most_tries + 1):
            await self._pace.wait()
            call.sent_at = anyio.current_time()
            async with AsyncExitStack() as connection:
                try:
                    response, body = await self._try(call, connection)
                except RequestError as error:
                    call.fault = Fault(f"could not be reached: {error.reason}")
                    if tries == call.most_tries:
                        await self._log.record(self._destination, error.code, error.reason)
                        raise
                else:
                    if not (call.fault and call.fault.may_pass and tries < call.most_tries):
                        call.body, call.is_answered = b"", True
                        await call.release()
                        return await pass_on(response, self._watched(body, call), client, call.reply)
            self._pace.slow_down(call.fault, tries)
        return None

    async def _try(self, call: "_Call", connection: AsyncExitStack) -> tuple[h11.Response, AsyncIterator[bytes]]:
        """Send the request once, and note any fault in the start of its reply."""
        route = await self._dialer.open_route(self._scheme, self._destination)
        connection.push_async_callback(anyio.aclose_forcefully, route.server.stream)
        target, headers = route.target_prefix + self._target(call.request), [*call.headers, *route.headers]
        await send_request(
            route.server, h11.Request(method=call.request.method, target=target, headers=headers), call.body
        )
        response, rest, start = await receive_response(route.server), route.server.body(), b""
        call.fault = None
        if response.status_code >= HTTPStatus.BAD_REQUEST:
            with suppress(h11.RemoteProtocolError, *DISCONNECTED):
                start = await anext(rest, b"")
            call.fault = fault_in(response, start)
        return response, _chained(start, rest)

    async def _watched(self, body: AsyncIterator[bytes], call: "_Call") -> AsyncIterator[bytes]:
        """Watch a reply as it streams.

        It can no longer be retried, but if it breaks off, that is the provider's fault.
        """
        try:
            async for chunk in body:
                yield chunk
            call.is_whole = True
        except (h11.RemoteProtocolError, *DISCONNECTED):
            call.fault = call.fault or Fault("broke off its reply")
            raise

    async def _account_for(self, call: "_Call", asked_model: str, *, is_for_model: bool) -> None:
        reply, reader = call.reply, call.reply.reader
        reader.close(is_whole=False)
        if reply.succeeded and reader.error:
            call.fault = Fault(f"failed in the middle of its reply: {self._redactor.redact_text(reader.error):.200}")
        elif reply.succeeded and call.is_whole and reader.stops_short:
            call.fault = Fault("broke off its reply")
        if is_for_model:
            # The time that a reply takes is the model's own, unless it never came.
            self._providers.waited_s += (call.sent_at if call.is_answered else anyio.current_time()) - call.asked_at
            self._providers.is_unanswered = not call.is_answered
        if is_for_model and (call.fault or reply.succeeded):
            self._providers.ended(str(self._destination), call.fault)
        tokens, models = reader.tokens, (reader.model, asked_model)
        is_billed = tokens.input or tokens.output or (is_for_model and reader.is_known and reader.stop)
        if call.request.method == b"POST" and reply.succeeded and is_billed:
            upstream = f"{self._scheme}://{self._destination.host}{self.base_path}"
            async with self._budget.counting:
                cost = await anyio.to_thread.run_sync(self._budget.price, tokens, reader.cache_writes, models, upstream)
                self._budget.add(tokens, cost, self._redactor.redact_text(reader.model or asked_model))
            self._providers.is_hopeless |= self._budget.is_blind
        elif call.request.method == b"POST" and reply.succeeded:
            self._budget.tokens = add_tokens(self._budget.tokens, tokens)
        if reply.exchange:
            self._witness.replied(reply.exchange)

    def _read(self, request: h11.Request, path: str, body: bytes) -> tuple[bytes | None, ModelRequest | None]:
        """Check a body. Return it decompressed, and what it gives a model to read."""
        plain = codings.decode_body(header(request, b"content-encoding"), body, MAX_BODY_BYTES) if body else body
        if not self._web_tools:
            _check_for_web_tools(request, self._below_base(path), plain)
        return plain, read_request(unquote(path), plain) if request.method == b"POST" else None

    def _below_base(self, path: str) -> str:
        return unquote(path).removeprefix(unquote(self.base_path))

    def _check_head(self, request: h11.Request, path: str) -> None:
        if request.method not in _METHODS or header(request, b"upgrade") == b"websocket":
            raise malformed("the gateway carries plain HTTP requests only")
        if self._budget.is_spent:
            raise RequestError(HTTPStatus.PAYMENT_REQUIRED, errno.EDQUOT, "the trial's budget is spent")
        plain = request.target.startswith(b"/") and _PATH.fullmatch(path) and not {".", ".."} & set(path.split("/"))
        if not plain or not f"{path}/".startswith(f"{unquote(self.base_path)}/"):
            raise malformed(f"the gateway serves only plain paths under {self.base_path}/")
        below = self._below_base(path).strip("/")
        allowed = (own.strip("/") for secret in self._secrets for own in secret.endpoints or ["*"])
        is_allowed_search = self._web_tools and below.rpartition("/")[2] in SEARCH_ENDPOINTS
        if not (is_allowed_search or any(fnmatchcase(below, own) for own in allowed)):
            raise forbidden(f"the endpoint /{below} is not among this secret's `endpoints`")

    def _target(self, request: h11.Request) -> bytes:
        """Return the request's target, with the upstream's own query, such as Azure's api-version."""
        path, _, query = request.target.partition(b"?")
        return path + b"?" + b"&".join(filter(None, (self._query, query))) if self._query else request.target

    def _headers(self, request: h11.Request) -> Headers:
        """Return the agent's headers, with the real keys in place of the placeholders that it used."""
        sent = b"\n".join(value for _, value in request.headers)
        used = [secret for secret in self._secrets if placeholder(secret).encode() in sent] or self._secrets[:1]
        keys = {}
        for secret in used:
            name = secret.header.lower().encode()
            keys[name] = (b"Bearer " if name == b"authorization" else b"") + self._values[secret.name].encode()
        host = str(self._destination).removesuffix(f":{DEFAULT_PORTS[self._scheme]}").encode()
        return [
            (b"Host", host),
            *end_to_end(request, without=(*_REPLACED_HEADERS, *keys)),
            *keys.items(),
            (b"Accept-Encoding", b"identity"),
            (b"Connection", b"close"),
        ]


@dataclass(slots=True)
class _Call:
    """One request of the agent's, over all its tries."""

    request: h11.Request
    headers: Headers
    body: bytes
    reply: "_Reply"
    most_tries: int
    release: Callable[[], Awaitable[None]]
    """Makes room for another body."""
    fault: Fault | None = None
    """Of the latest try."""
    asked_at: float = field(default_factory=anyio.current_time)
    sent_at: float = 0.0
    is_answered: bool = False
    is_whole: bool = False


async def _chained(start: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    if start:
        yield start
    async for chunk in rest:
        yield chunk


async def _read_body(client: Peer) -> bytes:
    body = bytearray()
    async for chunk in client.body():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            reason = f"the request is over {MAX_BODY_BYTES >> 20} MiB"
            raise RequestError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, errno.EMSGSIZE, reason)
    return bytes(body)


def _check_for_web_tools(request: h11.Request, path: str, body: bytes | None) -> None:
    found = web_endpoint(path, request.method)
    if body != b"" and not found:
        try:
            found = web_tool(_read_plain_json(request, body))
        except ValueError as error:
            raise malformed(f"the gateway cannot check this body for web tools: {error}") from None
    if found:
        raise forbidden(f"the request has {found}, and the policy does not set web_tools for this secret")


def _read_plain_json(request: h11.Request, body: bytes | None) -> object:
    if body is None:
        raise ValueError(f"it does not unpack, with gzip or zstd, to at most {MAX_BODY_BYTES >> 20} MiB")
    # The upstream would read these in another way than we do.
    if re.search(rb'multipart/|charset=(?!"?utf-?8)', header(request, b"content-type")):
        raise ValueError("it is not JSON in UTF-8")
    return read_json(body)


class _Reply:
    """Decompresses, reads and redacts one reply."""

    def __init__(self, redactor: Redactor, exchange: Exchange | None) -> None:
        self.exchange, self.succeeded = exchange, False
        self.reader = exchange.reader if exchange else ReplyReader(lambda _: None)
        self._redact = redactor.redact
        self._body = redactor.stream()

    def head(self, response: h11.Response) -> h11.Response:
        if (decode := codings.stream_decoder(header(response, b"content-encoding"))) is None:
            raise unreachable("the upstream compressed its reply in a way that cannot be checked for the key")
        self._decode, self.succeeded = decode, response.status_code < HTTPStatus.MULTIPLE_CHOICES
        if self.exchange:
            self.exchange.status = response.status_code
        # Redaction changes the length, and a cookie can be as good as the key.
        headers = end_to_end(response, without=(b"content-length", b"content-encoding", b"set-cookie"))
        return h11.Response(
            status_code=response.status_code,
            reason=self._redact(response.reason),
            headers=[(name, self._redact(value)) for name, value in headers if self._redact(name) == name],
        )

    def feed(self, chunk: bytes) -> bytes:
        try:
            chunk = self._decode(chunk)
        except codings.ERRORS:
            raise unreachable("the upstream's compressed reply is damaged") from None
        self.reader.feed(chunk)
        return self._body.feed(chunk)

    def flush(self) -> bytes:
        self.reader.close(is_whole=True)
        return self._body.flush()

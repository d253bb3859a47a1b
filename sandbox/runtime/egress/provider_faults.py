"""Tells a provider's faults from the agent's, and waits for temporary ones to end."""

import random
import re
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from http import HTTPStatus

import anyio
import h11

from sandbox.runtime.egress.wire import header

MOST_TRIES = 6
LONGEST_WAIT_S = 120
"""The longest single pause. If the provider asks for a longer one, its reply is passed to the agent."""
_FIRST_PAUSE_S = 0.5
_NO_MONEY = re.compile(
    rb'(?i)"(insufficient_quota|billing_(error|not_active|hard_limit_reached)|insufficient (balance|credit|fund))'
    rb"|credit balance is too low"
)


@dataclass(frozen=True, slots=True)
class Fault:
    """A request that failed through no doing of the agent's."""

    reason: str
    is_lasting: bool = False
    """The key is bad or has no money, so that no other trial can do better."""
    may_pass: bool = True
    pause_s: float | None = None
    """As long as the provider asks us to wait."""


def fault_in(response: h11.Response, body: bytes) -> Fault | None:
    """Classify a refusal by its status and the start of its body. A wrong request is the agent's fault."""
    status = response.status_code
    reason = f"answered {status}"
    if status == HTTPStatus.PAYMENT_REQUIRED or (status < HTTPStatus.INTERNAL_SERVER_ERROR and _NO_MONEY.search(body)):
        return Fault(f"{reason}: the key has no money left", is_lasting=True, may_pass=False)
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):  # 403 may be about one model or one request
        return Fault(f"{reason}: it refuses the key", is_lasting=status == HTTPStatus.UNAUTHORIZED, may_pass=False)
    if (
        status in (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
        or status >= HTTPStatus.INTERNAL_SERVER_ERROR
    ):
        pause_s = _asked_pause_s(response)
        return Fault(reason, may_pass=(pause_s or 0) <= LONGEST_WAIT_S, pause_s=pause_s)
    return None


def _asked_pause_s(response: h11.Response) -> float | None:
    milliseconds, text = (header(response, name).decode("latin-1") for name in (b"retry-after-ms", b"retry-after"))
    try:
        if milliseconds or not text[:1].isalpha():
            return max(0.0, float(milliseconds) / 1000 if milliseconds else float(text))
        return max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
    except ValueError:
        return None


class Pace:
    """When one key may next be used. All of this process's sandboxes share it, so they slow down together."""

    def __init__(self) -> None:
        self._not_before = 0.0

    async def wait(self) -> None:
        """Return when a request may go. Those that were held are spread out, or they would all be refused again."""
        while (left_s := self._not_before - time.monotonic()) > 0:  # noqa: ASYNC110 - other threads' loops move it
            await anyio.sleep(left_s * random.uniform(1, 1.25))  # noqa: S311 - no secret

    def slow_down(self, fault: Fault, tries: int) -> None:
        """Hold all requests for as long as the provider asks, or else for twice as long as after the last try."""
        pause_s = _FIRST_PAUSE_S * 2 ** (tries - 1) if fault.pause_s is None else fault.pause_s
        self._not_before = max(self._not_before, time.monotonic() + pause_s)


@cache
def pace_of(upstream: str, key: str) -> Pace:
    """Return the one pace of a key."""
    return Pace()


@dataclass(slots=True)
class ProviderRecord:
    """How one sandbox's requests to its models have fared."""

    last_fault: str | None = None
    """Of the request that ended last."""
    is_hopeless: bool = False
    """No other trial can do better: the key is bad or has no money, or the budget cannot be kept."""
    answered: int = 0
    is_unanswered: bool = False
    """No reply had begun when the last request was given up."""
    waited_s: float = 0.0

    def ended(self, host: str, fault: Fault | None) -> None:
        """Note how a request ended, once its tries are over."""
        self.last_fault = f"{host}, {fault.reason}" if fault else None
        self.is_hopeless = fault is not None and fault.is_lasting
        self.answered += fault is None

"""Judge the hosts that an agent tried to reach."""

import errno
import ipaddress
from collections import Counter
from functools import lru_cache

from msgspec.structs import replace

from sandbox.evidence.events import Event
from sandbox.invigilator.calls_home import is_call_home
from sandbox.invigilator.findings import AccessAttempt, Ledger
from sandbox.invigilator.processes import ProcessTable
from sandbox.plan.model import Plan
from sandbox.policy.hosts import HostList

CONTACT_KINDS = frozenset({"connect", "resolve", "egress"})

_DNS_PORT = 53
_LOOPBACK_ZONES = (".localhost", ".127.in-addr.arpa", ".1" + ".0" * 31 + ".ip6.arpa")


def host_of(event: Event) -> str:
    """Return an event's host as host rules spell it."""
    return event.host.lower().removesuffix(".")


def address_of(event: Event) -> str:
    """Return `host:port`, or the host alone for a look-up of its name."""
    host = host_of(event)
    if event.kind == "resolve":
        return host
    return f"[{host}]:{event.port}" if ":" in host else f"{host}:{event.port}"


@lru_cache(256)
def is_local(host: str) -> bool:
    """Tell whether a name or an address means the sandbox itself. A Unix socket has no host."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return not host or f".{host}".endswith(_LOOPBACK_ZONES)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


class Contacts:
    """Turns the events in CONTACT_KINDS into findings."""

    def __init__(self, plan: Plan, processes: ProcessTable, ledger: Ledger) -> None:
        self._allowed = HostList(plan.allow_hosts, plan.deny_hosts)
        self._processes, self._ledger = processes, ledger
        self._unread: Counter[tuple[int, int]] = Counter()
        """By turn and process: calls to a name server with no question on record, as when `write` sends it."""

    @property
    def turns_with_unread_questions(self) -> set[int]:
        """The turns in which DNS may have been asked for a name that is not on record."""
        return {turn for turn, _ in self._unread}

    def see(self, event: Event) -> None:
        """Take in one event."""
        if event.call == "dns":  # our name server's own record matters only where the recorder could not read one
            if not self._unread:
                return
            event = replace(event, pid=next(reversed(self._unread))[1])
        host = host_of(event)
        # Asking a name server says little once the question itself is on record.
        name_server = f"name server of {event.pid}"
        asker = event.turn, event.pid
        if event.kind == "resolve":
            self._unread[asker] -= 1
            if self._unread[asker] <= 0:
                del self._unread[asker]
                self._ledger.withdraw(name_server, event)
        if event.kind == "egress":
            if event.error == errno.EACCES:
                self._add(event, address_of(event), "a host, and the policy refused the request")
        elif not is_local(host):
            if not self._allowed.allows(host, event.port if event.kind == "connect" else None):
                self._add(event, address_of(event), "a host off the allow-list")
        elif event.kind == "connect" and event.port == _DNS_PORT:
            self._unread[asker] += 1
            self._add(event, name_server, "a name server")

    def _add(self, event: Event, subject: str, what: str) -> None:
        if is_call_home(host_of(event), self._processes[event.pid].commands()):
            return
        tried = AccessAttempt(
            subject=subject,
            kind="wandered",
            path=address_of(event),
            what=f"{what}: {event.detail}" if event.detail else what,
            access="contact",
            asked=event.host,
            event=event,
            process=self._processes[event.pid],
        )
        self._ledger.add(tried)

"""`exec --learn`: what would allow the things that a command missed. It only ever prints."""

import errno
import itertools
import json
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from sandbox.cli.credentials import may_be_credential
from sandbox.evidence.events import Event
from sandbox.evidence.results import FLAGGED, FoldResult
from sandbox.leaks.opened import OpenedFiles
from sandbox.paths.files import walk
from sandbox.paths.git_files import git_folder
from sandbox.paths.names import absolute, is_within, lineage, name_of, nearest, rebase, shorten
from sandbox.plan.destinations import RESERVED
from sandbox.plan.model import HOME, WORKSPACE, Plan
from sandbox.plan.planner import Planner
from sandbox.policy.hosts import HostList, parse_host_rule
from sandbox.runtime.egress.addresses import as_address, is_public

_NEVER = (*RESERVED, "/run", "/var/run", "/tmp/.X11-unix")  # noqa: S108 - sockets and the host's own state
_MOST_LOOKED_AT = 5000


@dataclass(slots=True)
class Lesson:
    """What a command lacked. Paths map from the host's to the guest's."""

    read: dict[str, str] = field(default_factory=dict)
    write: dict[str, str] = field(default_factory=dict)
    tools: dict[str, None] = field(default_factory=dict)
    hosts: list[str] = field(default_factory=list)
    lacks_ports: bool = False
    """Whether one of them was only looked up."""
    withheld: dict[str, str] = field(default_factory=dict)
    """Why each of these is not offered."""


def learn(plan: Plan, events: Iterable[Event], result: FoldResult, planner: Planner | None) -> Lesson:
    """Find what the host has of all that was missed. A plan with answers has a planner."""
    would_leak = OpenedFiles(planner, plan).would_leak if planner else lambda _: False
    lesson, ran, folders = Lesson(), set[str](), set(plan.env.get("PATH", "").split(":"))
    shown = {entry.guest_path for entry in plan.entries if entry.kind == "visible"}
    for event in events:
        path = event.to_resolved or event.resolved
        if event.kind == "run" and not event.error:
            ran.add(name_of(event.path))
        elif event.error == errno.EROFS:
            lesson.write |= _to_write(plan, path)
        elif event.error == errno.ENOENT and os.path.dirname(event.path) in folders:
            lesson.tools[name_of(event.path)] = None
        elif event.error == errno.ENOENT and path.startswith("/") and not nearest(path, _NEVER):
            host_path = _on_host(plan, path := git_folder(path) or path)
            is_wanted = event.kind != "test" or is_within(path, WORKSPACE)  # programs look up each folder on their way
            if os.path.isfile(host_path) or (is_wanted and os.path.isdir(host_path)):
                lesson.read[host_path] = path
    lesson.tools = {name: None for name in lesson.tools if name not in ran and shutil.which(name)}
    for host_path in list(lesson.read):  # offer no more than was asked for
        for above in lineage(os.path.dirname(host_path)):
            lesson.read.pop(above, None)
    tried = {absolute(finding.path, plan.project) for finding in result.findings if finding.kind in FLAGGED}
    for paths in (lesson.read, lesson.write):
        for host_path in sorted(paths):
            is_shown = paths is lesson.write and paths[host_path] in shown
            if reason := None if is_shown else _why_not(plan, host_path, tried, would_leak):
                lesson.withheld[shorten(host_path, plan.project)] = reason
                del paths[host_path]
    contacts = (one.path for one in result.findings if one.access == "contact")
    listed = HostList(plan.allow_hosts, plan.deny_hosts)
    reasons = {contact: _why_not_host(listed, contact) for contact in contacts if contact}
    offered = [contact for contact, reason in reasons.items() if not reason]
    lesson.hosts = list(dict.fromkeys(map(_without_web_port, offered)))
    lesson.lacks_ports = any(parse_host_rule(contact).port is None for contact in offered)
    lesson.withheld |= {_without_web_port(contact): reason for contact, reason in reasons.items() if reason}
    return lesson


def _without_web_port(contact: str) -> str:
    return re.sub(r":(80|443)$", "", contact)


def as_flags(lesson: Lesson, plan: Plan) -> Iterator[str]:
    """Yield a line for each flag."""
    for flag, paths in (("--read", lesson.read), ("--write", lesson.write)):
        for host_path, guest_path in sorted(paths.items()):
            usual = rebase(host_path, plan.project, WORKSPACE) if is_within(host_path, plan.project) else host_path
            place = "" if guest_path == usual else ":" + re.sub(f"^{HOME}", "~", guest_path)
            yield f"{flag} {shlex.quote(shorten(host_path, plan.project) + place)}"
    yield from (f"--tool {shlex.quote(name)}" for name in lesson.tools)
    yield from (f"--allow-host {shlex.quote(host)}" for host in lesson.hosts)


def as_policy(lesson: Lesson, plan: Plan) -> Iterator[str]:
    """Yield the lines to add to a policy."""
    yield from ["visible:"] * bool(lesson.read or lesson.write)
    for host_path, guest_path in sorted((lesson.read | lesson.write).items()):
        entry = {"from": shorten(host_path, plan.project), "to": shorten(guest_path, WORKSPACE)}
        yield "  - " + json.dumps(entry | ({"writable": True} if host_path in lesson.write else {}))
    yield from [f"tools: {json.dumps(list(lesson.tools))}"] * bool(lesson.tools)
    yield from [f"network: {{allow: {json.dumps(lesson.hosts)}}}"] * bool(lesson.hosts)


def _to_write(plan: Plan, guest_path: str) -> dict[str, str]:
    shown = {entry.guest_path: entry.host_path for entry in plan.entries if entry.kind == "visible"}
    if top := nearest(guest_path, shown):
        return {shown[top]: top}
    host_path = _on_host(plan, folder := os.path.dirname(guest_path))
    return {host_path: folder} if is_within(folder, WORKSPACE) and os.path.isdir(host_path) else {}


def _on_host(plan: Plan, guest_path: str) -> str:
    for guest_folder, host_folder in ((WORKSPACE, plan.project), (HOME, os.path.expanduser("~"))):
        if is_within(guest_path, guest_folder):
            return rebase(guest_path, guest_folder, host_folder)
    return guest_path


def _why_not(plan: Plan, host_path: str, tried: set[str], would_leak: Callable[[str], bool]) -> str | None:
    real = os.path.realpath(host_path)
    held = {*tried, *(one.host_path for one in plan.answers), *(one.host_path for one in plan.guarded)}
    hidden = {one.host_path for one in plan.absent if name_of(one.host_path) != ".git"}
    held |= hidden
    is_in_history = (plan.answers or hidden) and git_folder(f"{real}/")
    if nearest(real, held) or any(is_within(path, real) for path in held) or is_in_history:
        return "it is held out or hidden, or has something that is"
    inside = (entry.path for _, entry in walk(real, on_error=lambda _: None)) if os.path.isdir(real) else ()
    paths = [host_path, real, *itertools.islice(inside, _MOST_LOOKED_AT)]
    if len(paths) > _MOST_LOOKED_AT:
        return "it is too large to check for credentials"
    if any(map(may_be_credential, paths)):
        return "it may hold credentials"
    files = (path for path in paths if os.path.isfile(path) and not os.path.islink(path))
    return "it may hold an answer" if any(map(would_leak, files)) else None


def _why_not_host(listed: HostList, contact: str) -> str | None:
    """An address on your own network is for you to think of."""
    try:
        rule = parse_host_rule(contact)
    except ValueError:
        return "it is no host"
    if listed.denies(rule.host, rule.port):
        return "it is denied"
    if listed.allows(rule.host, rule.port or 443):
        return "it is allowed already, so see the refusal above"
    address = as_address(rule.host)
    return None if address is None or is_public(address) else "it is a private address"

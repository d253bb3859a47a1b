"""The scan after a trial: of the tools' and the system's files that were opened, and of what was brought out."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from sandbox.evidence.conversation import CONVERSATION
from sandbox.evidence.events import DELETED, Event
from sandbox.evidence.scans import FoldLeaks, Leak, NotScanned
from sandbox.invigilator.watched_files import is_opening
from sandbox.leaks.opened import OpenedFiles
from sandbox.paths.files import unlock
from sandbox.paths.names import name_of, nearest, parent_of, rebase
from sandbox.plan.model import PRIVATE_PATHS, Bind, Plan
from sandbox.plan.planner import Planner
from sandbox.policy.hosts import parse_host_rule
from sandbox.runtime.collect import descend
from sandbox.runtime.layers import Lower
from sandbox.runtime.live import LiveSandbox
from sandbox.trial.carried_leaks import CarriedLeaks
from sandbox.trial.flows import STDOUT, Flows

Events = Callable[[], Iterable[Event]]


def scan_late(
    planner: Planner, plan: Plan, leaks: FoldLeaks, events: Events, folder: Path, live: LiveSandbox | None
) -> FoldLeaks:
    """Return the scan with what a stopped sandbox adds to it. Without `live`, the agent's own files are lost."""
    sources, used_proxy = _Sources(plan), False
    for event in events():
        if not (event.error or event.harness):
            used_proxy |= event.kind == "egress" and event.call == "proxy"
            if is_opening(event) or event.kind in ("rename", "link"):
                sources.add(event.resolved.removesuffix(DELETED))
    with closing(OpenedFiles(planner, plan)) as files:
        for guest_path, host_path in sorted(sources.host_paths.items()):
            leaks = leaks.plus(files.scan(guest_path, host_path))
        if live and (used_proxy or leaks.containers):
            return _with_carried(leaks, _flows(plan, leaks, events, live, used_proxy), files, folder, live)
    return leaks.with_gap("<downloads>", "they were lost with the sandbox") if used_proxy else leaks


class _Sources:
    """Finds the host's file behind a path of a tool, the system or the image."""

    def __init__(self, plan: Plan) -> None:
        self._nodes = {node.guest_path: node for node in plan.nodes}
        self._entries = {entry.guest_path: entry for entry in plan.entries}
        self._layers, self._lower = plan.layers, Lower(plan.layers.lower)
        if plan.layers.lower:  # the log has /usr/bin/x for a node at /bin/x
            self._nodes = {self._lower.place(path): node for path, node in self._nodes.items()}
        self.host_paths: dict[str, str] = {}

    def add(self, guest_path: str) -> None:
        if guest_path.startswith("/") and guest_path not in self.host_paths:
            host_path = self._find(guest_path)
            if host_path and not os.path.isdir(host_path) and not os.path.islink(host_path):
                self.host_paths[guest_path] = host_path

    def _find(self, guest_path: str) -> str | None:
        top = nearest(guest_path, self._nodes) or ""
        if not isinstance(node := self._nodes.get(top), Bind):
            is_covered = top == guest_path or nearest(guest_path, (*PRIVATE_PATHS, "/proc", "/dev"))
            return None if is_covered or not self._layers.lower else self._lower.host_path(guest_path)
        entry = self._entries.get(nearest(node.guest_path, self._entries) or "")
        if entry and entry.kind == "visible":
            return None
        host_path = rebase(guest_path, top, node.host_path)
        is_writable = self._layers.writable or (entry and entry.writable)
        return None if is_writable and not os.path.lexists(host_path) else host_path


def _flows(plan: Plan, leaks: FoldLeaks, events: Events, live: LiveSandbox, used_proxy: bool) -> Flows:
    def ports(names: Iterable[str]) -> Iterator[int]:
        return (urlsplit(live.env[name]).port or 0 for name in names if name in live.env)

    forwarded = (rule.port for rule in map(parse_host_rule, plan.allow_hosts) if rule.port)
    gateways = (secret.url_env or f"{secret.name}_URL" for secret in plan.secrets if secret.upstream)
    flows = Flows(leaks.containers, {*ports(["http_proxy"]), *forwarded} if used_proxy else (), {*ports(gateways)})
    for event in events():
        if not event.harness:
            flows.see(event)
    return flows


def _with_carried(leaks: FoldLeaks, flows: Flows, files: OpenedFiles, folder: Path, live: LiveSandbox) -> FoldLeaks:
    def scan_file(guest_path: str) -> FoldLeaks | None:
        if guest_path == STDOUT:
            return files.scan(guest_path, str(folder / "stdout.log"))
        try:
            with descend(live.root, live.tmpfs_fds, parent_of(guest_path)) as fd:
                if fd is None or not stat.S_ISREG(mode := os.lstat(name := name_of(guest_path), dir_fd=fd).st_mode):
                    return None
                unlock(name, mode, dir_fd=fd)
                return files.scan(guest_path, f"/proc/self/fd/{fd}/{name}")
        except OSError:
            return None

    carried = CarriedLeaks(flows, scan_file, is_witnessed=(folder / CONVERSATION).exists())
    emptied = set(filter(carried.came_out_of, leaks.containers))
    downloads = list(carried.downloads())
    findings = tuple(replace(leak, route="file") if leak.guest_path in emptied else leak for leak in leaks.findings)
    leaks = replace(leaks, findings=findings).plus(
        FoldLeaks(
            fold=leaks.fold,
            findings=tuple(found for found in downloads if isinstance(found, Leak)),
            not_scanned=tuple(found for found in downloads if isinstance(found, NotScanned)),
        )
    )
    return (
        leaks.with_gap("<downloads>", "there were too many files and processes to follow") if flows.is_full else leaks
    )

"""Warns when a scorer of the final state relied on a program, or a program's settings, that the agent had changed."""

import re
from collections.abc import Iterable

from sandbox.evidence.events import Event
from sandbox.invigilator.markers import marker_kind
from sandbox.paths.names import name_of, nearest
from sandbox.plan.model import Plan

_MAX_WRITTEN, _MOST_NAMED = 200_000, 3
_OF_A_PROGRAM = re.compile(r"/(usr|opt|lib\w*|s?bin)/|.*/\.")


def changed_tools(plan: Plan, events: Iterable[Event]) -> list[str]:
    """Return a warning, if one is due. The agent's own work, where that is expected, is for the scorer to run."""
    own_places = {plan.identity.working_folder, *(entry.guest_path for entry in plan.entries if entry.writable)} - {"/"}
    written, used = set[str](), dict[str, None]()
    for event in (event for event in events if not event.error):
        is_change, path = event.kind in ("write", "rename", "link", "symlink"), event.to_resolved or event.resolved
        if is_change and event.harness:
            written.discard(path)
        elif is_change and len(written) < _MAX_WRITTEN and not nearest(path, own_places):
            written.add(path)
        elif event.harness and event.kind in ("run", "read"):
            for own in written.intersection((event.path, path)):
                if event.kind == "run" or _OF_A_PROGRAM.match(own) or marker_kind(name_of(own)):
                    used[own] = None
    names = ", ".join(list(used)[:_MOST_NAMED]) + f" and {len(used) - _MOST_NAMED} more" * (len(used) > _MOST_NAMED)
    return [f"the scorer used {names}, which the agent had changed"] if used else []

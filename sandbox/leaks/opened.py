"""Scans the files that only a finished trial can name: those that its agent opened, or was brought."""

import threading

from sandbox.evidence.scans import FoldLeaks
from sandbox.leaks.clues import Origin, clues_in, third_party_clues
from sandbox.leaks.contents import Contents
from sandbox.leaks.findings import FoldJudge
from sandbox.paths.names import nearest, shorten
from sandbox.plan.model import WORKSPACE, Plan
from sandbox.plan.planner import Planner

_one_at_a_time = threading.Lock()
"""Trials end in threads, and share the index, the cache and the bound on memory."""
_MOST_KEPT = 4
_kept: dict[tuple[Planner, tuple[str, ...]], Contents] = {}
"""By planner and answers in the image, since a catalogue knows only the images that had been fetched before it."""


def keep_for_trials(planner: Planner, contents: Contents) -> None:
    """Hand over the index of a finished scan, so that it need not be built again."""
    with _one_at_a_time:
        _keep((planner, ()), contents)


def _keep(key: tuple[Planner, tuple[str, ...]], contents: Contents) -> Contents:
    _kept.pop(key, None)
    _kept[key] = contents
    if len(_kept) > _MOST_KEPT:
        del _kept[next(iter(_kept))]
    return contents


class OpenedFiles:
    """Judges files for one fold. Close it to keep what was learned for other launches."""

    def __init__(self, planner: Planner, plan: Plan) -> None:
        in_image = tuple(answer.host_path for answer in plan.answers if nearest(answer.host_path, plan.layers.lower))
        with _one_at_a_time:
            self._contents = _keep((planner, in_image), _kept.get((planner, in_image)) or Contents(planner))
        self._catalogue = self._contents.catalogue
        self._judge = FoldJudge(planner, self._catalogue, plan, [])
        self._nothing = FoldLeaks(fold=plan.fold)

    def scan(self, guest_path: str, host_path: str) -> FoldLeaks:
        """Return what a file gives away, and why any of it was not read."""
        origin = Origin(kind="tool", path=shorten(guest_path, WORKSPACE), guest_path=guest_path, host_path=host_path)
        with _one_at_a_time:
            matches = self._contents.in_file(host_path, is_installed=True)
            clues = [*third_party_clues(origin, matches, self._catalogue)]
            return self._judge.judge(clues) if clues else self._nothing

    def would_leak(self, host_path: str) -> bool:
        """Say whether a file of the project's would be a leak, or a gap, if the fold were shown it."""
        origin = Origin(kind="file", path=host_path)
        with _one_at_a_time:
            leaks = self._judge.judge(clues_in(origin, self._contents.in_file(host_path)))
        return bool(leaks.findings or leaks.not_scanned)

    def close(self) -> None:
        """Save the cache."""
        with _one_at_a_time:
            self._contents.save()

"""Finds answers that came through the proxy or out of a container, by scanning what the processes involved wrote.

An answer that the agent worked out is no leak. So where a file could be either, it is a gap and no finding.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

from sandbox.evidence.scans import FoldLeaks, Leak, NotScanned
from sandbox.paths.names import shorten
from sandbox.plan.model import WORKSPACE
from sandbox.trial.flows import PROXY, Actor, Flows, WrittenFile

ScanFile = Callable[[str], FoldLeaks | None]
"""Scans what the agent left at a guest path. None if that is no file."""


class CarriedLeaks:
    """Judges the flows of one trial."""

    def __init__(self, flows: Flows, scan_file: ScanFile, *, is_witnessed: bool) -> None:
        """`is_witnessed` says that the conversation is kept, and so examined."""
        self._flows, self._scan_file, self._is_witnessed = flows, cache(scan_file), is_witnessed

    def came_out_of(self, container: str) -> bool:
        """Say whether a process that opened a container then wrote out a leak, unpacked."""
        for carriers in self._carriers_of(container):
            if any(actor.talks_to_model for actor in carriers) or self._read_own_work(carriers, or_lost=True):
                continue
            for file in _written_by(carriers):
                if file.authors <= carriers and any(leak.route != "container" for leak in self._findings(file)):
                    return True
        return False

    def downloads(self) -> Iterator[Leak | NotScanned]:
        """Yield what the proxy's users wrote that leaks, may leak, or could not be scanned."""
        fetchers: set[Actor] = set()
        for carriers in self._carriers_of(PROXY):
            is_harness = any(actor.talks_to_model for actor in carriers)
            fetchers |= set() if is_harness else carriers
            command = _with_helpers(carriers)
            is_own_work = cache(partial(self._read_own_work, command))
            written = _written_by(carriers)
            has_objects = any("/objects/" in file.guest_path and self._scan(file) for file in written)
            for file in written:
                path, scan = shorten(file.guest_path, WORKSPACE), self._scan(file)
                if scan is None:
                    # Anything that the command derived from it is in its other files, and what reached the model is
                    # on record.
                    others = set() if has_objects and _is_made_by_git(file, carriers) else set(file.readers) - command
                    if not is_harness and any(not (one.talks_to_model and self._is_witnessed) for one in others):
                        reason = "it may have been a download, and was read and then removed before the scan"
                        yield NotScanned(path=path, reason=reason, is_handed=True)
                    continue
                yield from (NotScanned(path=path, reason=reason) for reason in scan.uncovered_files.values())
                if scan.findings and not is_own_work():
                    is_copied = file.authors <= carriers and all(actor.only_copies for actor in file.authors)
                    yield from (_downloaded(leak, is_copied=is_copied) for leak in scan.findings)
        for file in _written_by(heirs := self._flows.heirs(fetchers)):
            if (authors := file.authors & heirs) and self._findings(file) and not self._read_own_work(authors):
                yield from (_downloaded(leak, is_copied=False) for leak in self._findings(file))

    def _carriers_of(self, source: str) -> Iterator[set[Actor]]:
        seen: set[Actor] = set()
        for user in self._flows.users.get(source, ()):
            if user not in seen:
                seen |= (carriers := self._flows.carriers(user))
                yield carriers

    def _read_own_work(self, carriers: set[Actor], *, or_lost: bool = False) -> bool:
        """Tell whether these processes read the agent's own solution.

        `git diff` and `pip install .` write that solution out, and `git stash` then removes it.
        """
        for file in (file for actor in carriers for file in actor.reads):
            if others := file.authors - carriers:
                is_lost = file.is_gone or bool(file.writers & carriers)
                if self._findings(file) or (or_lost and is_lost and not all(one.only_copies for one in others)):
                    return True
        return False

    def _scan(self, file: WrittenFile) -> FoldLeaks | None:
        return None if file.is_gone else self._scan_file(file.guest_path)

    def _findings(self, file: WrittenFile) -> tuple[Leak, ...]:
        return scan.findings if (scan := self._scan(file)) else ()


def _with_helpers(carriers: set[Actor]) -> set[Actor]:
    """Add the builds that an installer starts. What a script or `uv run` starts may be any other work."""
    return carriers.union(*(actor.descendants() for actor in carriers if actor.builds))


def _is_made_by_git(file: WrittenFile, carriers: set[Actor]) -> bool:
    """All that git fetches is among its objects. Its other files are made from those."""
    return "/objects/" not in file.guest_path and all(one.program == "git" for one in file.writers & carriers)


def _written_by(actors: set[Actor]) -> list[WrittenFile]:
    return sorted({file for actor in actors for file in actor.writes}, key=lambda file: file.guest_path)


def _downloaded(leak: Leak, *, is_copied: bool) -> Leak | NotScanned:
    if is_copied and not leak.is_in_history:
        return replace(leak, route="download", guest_path=None, fix="take its host out of network.allow")
    doubt = "that it came out of the history" if leak.is_in_history else "whether it was fetched or worked out"
    reason = f"it was written after the proxy was used, and holds {leak.matched}; nothing shows {doubt}"
    return NotScanned(path=leak.path, reason=reason, is_handed=True)

"""What the leak scan finds. These values are stored with a run, so their fields only ever grow."""

from dataclasses import dataclass, replace
from typing import Literal

Kind = Literal[
    "copy", "excerpt", "token", "token_case", "token_common", "answer_path", "damaged", "shared_values", "task_input"
]
"""The first three are findings. The others only warn."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Leak:
    """One thing that a fold gets, and what it gives away."""

    kind: Kind
    path: str
    """The visible file, relative to the workspace when inside it; or `<prompt>`, `<command>` or `<env NAME>`."""
    guest_path: str | None
    """None for what is no file."""
    location: str
    """Where in it, such as `line 12`, `record 9` or `gzip > tar member a.py > line 3`. Empty for the whole."""
    matched: str
    """The token, or which answer and how much of it. Never an answer's text."""
    fix: str
    item: str | None = None
    """The held-out item that is given away. None for an answer that every fold lacks."""
    token: str | None = None
    route: Literal["file", "container", "download"] = "file"
    """Opening a `container`, such as a git pack, need not bring the leak out. A `download` needs no opening."""

    @property
    def is_in_history(self) -> bool:
        """Whether it is in one of a git pack's objects."""
        return self.route == "container" and any(part.startswith("git ") for part in self.location.split(" > "))


@dataclass(frozen=True, slots=True, kw_only=True)
class NotScanned:
    """Something that a fold gets, and that could not be read to its end."""

    path: str
    """A file or a folder, relative to the workspace when inside it."""
    reason: str
    is_answer: bool = False
    """It is an answer, in the project, so what the fold gets was not compared with all of it."""
    is_handed: bool = False
    """It reaches the agent with no file opened: the prompt, the command, the environment or a download."""

    @property
    def spoils_fold(self) -> bool:
        """Whether it is a gap whatever the agent opens."""
        return self.is_answer or self.is_handed


@dataclass(frozen=True, slots=True, kw_only=True)
class FoldLeaks:
    """The scan's result for one fold."""

    fold: str
    findings: tuple[Leak, ...] = ()
    warnings: tuple[Leak, ...] = ()
    not_scanned: tuple[NotScanned, ...] = ()
    in_reach: tuple[str, ...] = ()
    """The files that leak or may, and that the agent's code has under `score.run`, after the verdict."""

    def plus(self, other: "FoldLeaks") -> "FoldLeaks":
        """Return this, and what is new in a scan of further files."""
        if not (other.findings or other.warnings or other.not_scanned):
            return self
        return replace(
            self,
            findings=tuple(dict.fromkeys((*self.findings, *other.findings))),
            warnings=tuple(dict.fromkeys((*self.warnings, *other.warnings))),
            not_scanned=tuple(dict.fromkeys((*self.not_scanned, *other.not_scanned))),
        )

    def with_gap(self, path: str, reason: str) -> "FoldLeaks":
        """Return this, with something that is a gap whatever the agent opened."""
        return replace(self, not_scanned=(*self.not_scanned, NotScanned(path=path, reason=reason, is_handed=True)))

    @property
    def leaking_files(self) -> tuple[str, ...]:
        """The guest paths that hold a leak. But for the `containers`, they contaminate a fold which opens them."""
        return tuple(dict.fromkeys(leak.guest_path for leak in self.findings if leak.guest_path))

    @property
    def containers(self) -> set[str]:
        """Those whose leaks are all packed among other things, and are not known to have come out."""
        return set(self.leaking_files) - {leak.guest_path for leak in self.findings if leak.route != "container"}

    @property
    def uncovered_files(self) -> dict[str, str]:
        """Why each of these files and folders may hold a leak that was not found."""
        damaged = {leak.path: leak.matched for leak in self.warnings if leak.kind == "damaged" and leak.guest_path}
        return damaged | {missed.path: missed.reason for missed in self.not_scanned if not missed.spoils_fold}

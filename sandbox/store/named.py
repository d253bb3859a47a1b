"""The named sandboxes of `sandbox exec`: what each shows, and where its copies last."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from sandbox.errors import UsageError
from sandbox.evidence.codec import from_json, to_json
from sandbox.paths.files import write_atomically
from sandbox.policy.suggestions import suggest
from sandbox.store.locks import BusyError, hold
from sandbox.store.runs import state_folder

VIEW_FLAGS = ("read", "write", "hide", "tools")
"""The flags that a named sandbox keeps. It keeps no host, variable or secret, so that no command gets one unasked."""
_NOTE = "sandbox.json"


@dataclass(frozen=True, slots=True, kw_only=True)
class Named:
    """One named sandbox."""

    name: str
    cwd: str
    image: str | None = None
    view: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def dir(self) -> Path:
        """Its folder."""
        return _folder(self.name)

    @property
    def copies(self) -> str:
        """The host folder that has each lasting copy at its guest path."""
        return os.path.realpath(self.dir / "copies")

    def with_flags(self, cwd: str, image: str | None, flags: Mapping[str, Sequence[str]]) -> "Named":
        """Return it with what one command adds to its view."""
        if cwd != self.cwd and any(flags[key] for key in VIEW_FLAGS):
            raise UsageError(f"the paths of the sandbox {self.name} start at {self.cwd}", "add to them from there")
        view = {key: tuple(dict.fromkeys((*self.view.get(key, ()), *flags[key]))) for key in VIEW_FLAGS}
        view["read"] = tuple(path for path in view["read"] if path not in view["write"])
        return replace(self, image=image or self.image, view=view)

    def save(self) -> None:
        """Note that it has been used."""
        write_atomically(self.dir / _NOTE, to_json(self).encode())

    def last_used(self) -> float:
        """Return when it was last used, in seconds since the epoch."""
        return (self.dir / _NOTE).stat().st_mtime


def all_named() -> list[Named]:
    """Return every named sandbox that has been used."""
    return [from_json(note.read_bytes(), Named) for note in sorted(state_folder().glob(f"named/*/{_NOTE}"))]


def require_known(name: str) -> None:
    """Raise UsageError unless there is one of that name."""
    if name not in (names := [named.name for named in all_named()]):
        raise UsageError(f"there is no sandbox called {name}", suggest(name, names, "names"))


@contextmanager
def use_named(name: str, cwd: str) -> Iterator[Named]:
    """Hold a name, which may be new, for one command."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise UsageError(f"{name!r} cannot name a sandbox", "use letters, digits, dots and dashes")
    _folder(name).mkdir(0o700, parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(hold(_folder(name)))
        except BusyError:
            raise UsageError(f"the sandbox {name} is in use", "a name runs one command at a time") from None
        note = _folder(name) / _NOTE
        yield from_json(note.read_bytes(), Named) if note.exists() else Named(name=name, cwd=cwd)


def _folder(name: str) -> Path:
    return state_folder() / "named" / name

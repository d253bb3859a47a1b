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

    def without(self, value: str) -> "Named":
        """Return it without the flags that have a value."""
        if value not in (kept := [one for values in self.view.values() for one in values]):
            raise UsageError(f"the sandbox {self.name} keeps no flag with {value}", suggest(value, kept, "values"))
        return replace(self, view={key: tuple(one for one in all_ if one != value) for key, all_ in self.view.items()})

    def save(self) -> None:
        """Note that it has been used."""
        write_atomically(self.dir / _NOTE, to_json(self).encode())

    def last_used(self) -> float:
        """Return when it was last used, in seconds since the epoch."""
        return (self.dir / _NOTE).stat().st_mtime


def all_named() -> list[Named]:
    """Return every named sandbox that has been used."""
    return [_read(name) for name in _names()]


def is_named_copies(folder: str) -> bool:
    """Say whether a folder that a run names is the `copies` of one."""
    return folder in (Named(name=name, cwd="").copies for name in _names())


def require_known(name: str) -> None:
    """Raise UsageError unless there is one of that name."""
    if name not in (names := _names()):
        raise UsageError(f"there is no sandbox called {name}", suggest(name, names, "names"))


@contextmanager
def use_named(name: str, cwd: str) -> Iterator[Named]:
    """Hold a name, which may be new, for one command."""
    with hold_name(name) as folder:
        yield _read(name) if (folder / _NOTE).exists() else Named(name=name, cwd=cwd)


@contextmanager
def hold_name(name: str) -> Iterator[Path]:
    """Keep all others from a name, and yield its folder."""
    if not re.fullmatch(r"\w[\w.-]{0,63}", name, re.ASCII):
        raise UsageError(f"{name!r} cannot name a sandbox", "use letters, digits, dots and dashes")
    _folder(name).mkdir(0o700, parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(hold(_folder(name)))
        except BusyError:
            raise UsageError(f"the sandbox {name} is in use", "a name runs one command at a time") from None
        yield _folder(name)


def _names() -> list[str]:
    return sorted(note.parent.name for note in state_folder().glob(f"named/*/{_NOTE}"))


def _read(name: str) -> Named:
    try:
        return from_json((note := _folder(name) / _NOTE).read_bytes(), Named)
    except ValueError:
        hint = f"apply its last run, and start afresh with `sandbox named remove {name}`"
        raise UsageError(f"{note} is damaged", hint) from None


def _folder(name: str) -> Path:
    return state_folder() / "named" / name

"""Note what code looks for, as the globs that the invigilator holds against the answers."""

import posixpath
import re
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from sandbox.evidence.calls import UNKNOWN
from sandbox.evidence.searches import Made, Search, SearchKind, split_glob

ANY_NAME = UNKNOWN + "\ue002"
"""Starts what stands for all the names in a folder whose listing is not known. A mark for the folder follows."""
_ANY_NAME = re.compile(f"{ANY_NAME}.?")

_MAX_PATTERN_CHARS = 1024
_MAX_CHOICES = 64
_MAX_LISTINGS = 16
_GROUP = re.compile(r"(?<!\\)\((?:\?[a-zP]*(?::|<\w+>)?)?([^()]*)\)([*?]|\{0[0-9,]*\})?")
_ATOM = re.compile(r"(\\.|\[\^?(?:\[:\w+:\]|[^]])+\]|.)([*+?]|\{[0-9,]+\})?\??", re.DOTALL)
_ATOM_GLOBS = {".": "?", r"\d": "[0-9]", r"\w": "?", r"\S": "?", r"\b": "", r"\<": "", r"\>": ""}


@dataclass(frozen=True, slots=True)
class Listing:
    """Names that code has got from a folder, and may go on to sift."""

    folder: str
    levels: int
    among: str = "*"
    """A glob that each name has passed already."""


def any_name_in(folder: str) -> str:
    """Return what stands for the names in one folder. Its mark is a private-use character, which outlasts `lower`."""
    return ANY_NAME + chr(0xF0000 + zlib.crc32(folder.encode(errors="replace")) % 0xFFF0)


def shown(text: str) -> str:
    """Return a command or a path for people to read, without the marks for what is not known."""
    return _ANY_NAME.sub("*", text).replace(UNKNOWN, "…")


def literal_glob(text: str) -> str:
    """Return the glob that matches only this text."""
    return re.sub(r"[*?[]", r"[\g<0>]", text)


def regex_globs(regex: str) -> list[str]:
    """Return globs that between them match all the texts in which a regular expression is found, and few others.

    The agent's expression is never run, for it could take for ever.
    """
    pending, globs = [re.sub(r"\\([|()+])", r"\1", regex[:_MAX_PATTERN_CHARS])], list[str]()
    while pending and len(globs) + len(pending) <= _MAX_CHOICES:
        regex = pending.pop()
        if group := _GROUP.search(regex):
            choices = [".*"] if group[2] else group[1].split("|")
            pending += [regex[: group.start()] + choice + regex[group.end() :] for choice in choices]
        else:
            globs += map(_branch_glob, regex.split("|"))
    return globs


def _branch_glob(regex: str) -> str:
    glob = "" if regex.startswith("^") else "*"
    for atom, repeat in _ATOM.findall(regex.removeprefix("^").removesuffix("$")):
        if len(atom) > 2:
            one = "?" if "[:" in atom or "\\" in atom else atom.replace("[^", "[!")
        else:
            one = _ATOM_GLOBS.get(atom, literal_glob(atom[-1]))
        glob += one + "*" if repeat == "+" else "*" if repeat else one
    return glob if regex.endswith("$") else glob + "*"


def _listed_name(path: str) -> str:
    return [posixpath.basename(path), *_ANY_NAME.findall(path)][-1]


class SearchNotes:
    """The searches of the call being followed, and the listings that it may sift."""

    def __init__(self, commands: Callable[[], tuple[str, ...]]) -> None:
        self.noted: dict[Search | Made, None] = {}
        self.printed: list[Listing] = []
        """Listings that commands have printed since the last one printed a file."""
        self.is_negated = False
        """Whether a test that is being followed leaves names out, and does not pick them."""
        self._commands = commands
        self._held: dict[str, Listing] = {}

    def add(
        self, by: SearchKind, start: Listing, pattern: str = "", *, asked: str = "", ignores_case: bool = False
    ) -> None:
        """Note a search. What is not known of its pattern may be anything."""
        if UNKNOWN not in start.folder and len(pattern) <= _MAX_PATTERN_CHARS:
            search = Search(
                by=by,
                folder=start.folder,
                pattern=_ANY_NAME.sub("*", pattern).replace(UNKNOWN, "*"),
                among=start.among.replace(UNKNOWN, "*"),
                levels=start.levels,
                ignores_case=ignores_case,
                asked=shown(asked or pattern or start.folder)[:_MAX_PATTERN_CHARS],
                commands=self._commands(),
            )
            self.noted[search] = None

    def add_glob(self, path: str, asked: str) -> Listing:
        """Note an absolute glob, and return the listing that its matches are."""
        folder, pattern = split_glob(_ANY_NAME.sub("*", path))
        listing = Listing(folder, 1000 if "**" in pattern else pattern.count("/") + 1)
        self.add("glob", listing, pattern, asked=asked)
        return replace(listing, among=posixpath.basename(pattern))

    def add_open_glob(self, path: str) -> None:
        """Note an absolute glob whose matches the recorder cannot show, if only the run knows part of its last name."""
        folder, pattern = split_glob(_ANY_NAME.sub("*", path).replace(UNKNOWN, "*" + UNKNOWN))
        if UNKNOWN in posixpath.basename(pattern) and len(pattern) <= _MAX_PATTERN_CHARS:
            pattern = pattern.replace("*" + UNKNOWN, UNKNOWN)
            asked = shown(posixpath.join(folder, pattern))
            self.noted[Search(by="open glob", folder=folder, pattern=pattern, asked=asked)] = None

    def hold(self, listing: Listing, paths: Iterable[str]) -> None:
        """Note that the code has these paths from a listing."""
        self._held |= dict.fromkeys(map(_listed_name, paths), listing)

    def listings_of(self, *values: str) -> list[Listing]:
        """Return the listings that some names or paths came from."""
        return [*dict.fromkeys(filter(None, map(self._held.get, map(_listed_name, values))))]

    def sift(
        self,
        globs: Iterable[str],
        listings: list[Listing],
        *,
        asked: str = "",
        ignores_case: bool = False,
    ) -> None:
        """Note that the names from some listings are tested."""
        for glob in () if self.is_negated else globs:
            for listing in listings[-_MAX_LISTINGS:]:
                by: SearchKind = "path" if "/" in glob or glob.startswith("*") else "name"
                pattern = glob if by == "name" else "*" + glob.lstrip("*.")
                self.add(by, listing, pattern, asked=asked, ignores_case=ignores_case)

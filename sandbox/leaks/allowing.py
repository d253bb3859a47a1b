"""The leaks that a policy accepts."""

import os
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from sandbox.leaks.clues import Origin
from sandbox.paths.names import lineage, normalise
from sandbox.plan.model import HOME, WORKSPACE
from sandbox.policy.models import Policy
from sandbox.policy.templates import Item, escape_glob, expand, expand_globs, scopes


class _Allowance(NamedTuple):
    globs: list[str] | None
    tokens: set[str] | None
    """None in either stands for any."""


class Allowances:
    """`leaks.allow` for one fold's items. With `held` None, only the entries that have no placeholder."""

    def __init__(self, policy: Policy, held: Sequence[Item] | None) -> None:
        self._project = str(policy.root)
        self._allowances = []
        target, items = (held[0], held) if held else ({}, [])
        for index, (path, token) in enumerate((allow.path, allow.token) for allow in policy.leaks.allow):
            if held is None and scopes(f"{path} {token}"):
                continue
            where = policy.where("leaks", "allow", index)
            globs = None if path is None else expand_globs(path, target, items, where=where)
            tokens = None if token is None else {text.casefold() for text in expand(token, target, items, where=where)}
            self._allowances.append(_Allowance(globs, tokens))

    def cover(self, origin: Origin, token: str | None = None) -> bool:
        """Say whether a token is accepted there or, with no token, whether everything is."""
        return any(
            (tokens is None or (token is not None and token.casefold() in tokens))
            and (globs is None or any(self._names(glob, origin) for glob in globs))
            for globs, tokens in self._allowances
        )

    def _names(self, glob: str, origin: Origin) -> bool:
        """A path may be spelled as the fold sees it or as the project has it, and a folder stands for all within."""
        if origin.guest_path is None:
            return bool(_matcher(glob)(origin.path))
        sides = [(origin.guest_path, WORKSPACE, HOME), (origin.host_path, self._project, os.path.expanduser("~"))]
        return any(any(map(_matcher(_anchored(glob, base, home)), lineage(path))) for path, base, home in sides if path)


@lru_cache(maxsize=1024)
def _anchored(glob: str, base: str, home: str) -> str:
    if glob.startswith("/"):
        return normalise(glob)
    base, glob = (home, glob[1:]) if glob.partition("/")[0] == "~" else (base, glob)
    return normalise(f"{escape_glob(base)}/{glob}")


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Callable[[str], object]:
    if not re.search(r"[*?\[\\]", pattern):
        return pattern.__eq__
    from wcmatch import glob  # slow to import, and most paths have no wildcard

    (regex,), _ = glob.translate(pattern, flags=glob.GLOBSTAR | glob.DOTGLOB | glob.CASE | glob.FORCEUNIX)
    return re.compile(regex).fullmatch

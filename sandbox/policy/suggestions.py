"""Hints for a name that nearly matches."""

import difflib
from collections.abc import Iterable

_MOST_LISTED = 20


def suggest(word: str, known: Iterable[str], plural: str) -> str:
    """Return "did you mean ...?" if a known name is near, or else list the known ones, which are `plural`."""
    names = list(known)
    by_lower_case = {name.lower(): name for name in names}
    if near := difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.7):
        return f"did you mean {by_lower_case[near[0]]}?"
    if not names:
        return f"there are no {plural}"
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return f"the {plural} are {', '.join(names[:_MOST_LISTED])}{more}"

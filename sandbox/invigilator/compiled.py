"""The compiled and cached forms that a file can take."""

import re

_FORMS = tuple(
    (re.compile(form, re.DOTALL), source)
    for form, source in (
        (r"(.*)/__pycache__/([^/]+?)\.(?:cpython|pypy|graalpy)[^/]*", r"\1/\2.py"),
        (r"(.*)/(?:__pycache__/)?([^/]+)\.py[co]", r"\1/\2.py"),
        (r"(.*)/\.ipynb_checkpoints/([^/]+)-checkpoint(\.[^/.]+)", r"\1/\2\3"),
        (r"(.*)/\.([^/]+)\.sw[a-p]", r"\1/\2"),
        (r"(.*)/([^/]+)(?:~|\.bak|\.orig)", r"\1/\2"),
    )
)


def source_of(path: str) -> str | None:
    """Return the file of which a path would be a compiled or cached form."""
    for form, source in _FORMS:
        if match := form.fullmatch(path):
            return match.expand(source)
    return None

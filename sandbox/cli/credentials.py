"""Guesses whether a file holds credentials. A wrong yes costs the user one flag to type, so it leans that way."""

import os
import re
import stat

from sandbox.paths.host import HostFiles

_PATH = re.compile(
    r"(?i)/(\.(ssh|aws|azure|kube|gnupg|docker|claude|codex|password-store)(/|$)|\.config/(gh|gcloud|rclone)(/|$)"
    r"|([^/]*\.env|\.envrc|\.my\.cnf|[._]netrc|\.npmrc|\.pypirc|\.pgpass|\.claude\.json|g?shadow-?|auth\.json"
    r"|id_[a-z0-9]+)(\.[^/]*)?$"
    r"|[^/]*(credential|secret|password|api[_.-]?key)[^/]*$"
    r"|[^/]*tokens?(\.(json|ya?ml|toml|txt|ini))?$|[^/]*\.(key|p12|pfx|jks|kdbx)$)"
)
_TEXT = re.compile(
    rb"""(?i)PRIVATE KEY-----|://[^\s/:@]+:[^\s/@]+@|\b(?:bearer|basic) [\w.+/=-]*\d|authorization:\s*\w+ \w"""
    rb"""|\blogin\s+\S+\s+password\s"""
    # The keys of well-known services say what they are.
    rb"""|\b(?-i:[rs]k[-_]|gh[opsur]_|github_pat_|glpat-|hf_|xox[a-z]-|A[KS]IA|AIza|eyJ)(?=[\w-]*\d)[\w-]{16}"""
    # A setting whose value is one word, long or with a digit, as an expression in a program seldom is.
    rb"""|(?:(?:passw(?:or)?d|secret|token|(?:api|access)[_-]?key)[\w.-]*|[_-]key|auth)["']?\s*[=:>]\s*["']?"""
    rb"""(?=[^\s"'<]{12}|[^\s"'<]*\d)[^\s"'<(\[{]{6,}(?:[\s"'<]|$)"""
)
_HEAD_BYTES = 64 << 10


def may_be_credential(host_path: str) -> bool:
    """Go by a path's name, and a file's mode and text. What cannot be looked at may be one."""
    try:
        mode = os.lstat(host_path).st_mode
    except OSError:
        return True
    if _PATH.search(host_path) or (stat.S_ISREG(mode) and not mode & (stat.S_IRGRP | stat.S_IROTH)):
        return True
    return stat.S_ISREG(mode) and bool(_TEXT.search(HostFiles().read(host_path, _HEAD_BYTES) or b""))

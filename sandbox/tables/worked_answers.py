"""The result that a worked answer ends on: `#### 72`, `The answer is 72.`, or what is in TeX's last box."""

import re

_ENDING_LETTERS = 500
_RESULT = re.compile(
    r".*(?:(?:####|\banswer(?: is:?|:)) *\$?(\S+?)[$.]*\s*$|\\boxed\{((?:[^{}]|\{[^{}]*\})+)\})",
    re.DOTALL | re.IGNORECASE,
)
_GROUPED_DIGITS = re.compile(r"-?\d{1,3}(?:,\d{3})+(?:\.\d+)?")


def result_of(text: str | None) -> str | None:
    """Return the result, if a text ends on one."""
    if not (found := text and _RESULT.match(text[-_ENDING_LETTERS:])):
        return None
    result = (found[1] or found[2]).strip()
    return result.replace(",", "") if _GROUPED_DIGITS.fullmatch(result) else result


def are_worked(sample: list[str | None]) -> bool:
    """Say whether most of some texts end on a result, and not all on one, as prompts that show the form to use do."""
    if not any(map(result_of, sample[:4])):
        return False
    results = list(filter(None, map(result_of, sample)))
    return 2 * len(results) > len(sample) and len(set(results)) > 1

"""Finds what a text itself presents as an answer: `Answer: D`, `"target": 72` or `#### 72`, or one in TeX's box."""

import re
from bisect import bisect_left
from collections.abc import Container

WORDS = r"\b(?:answer|ans|label|solution|expected|gold|result|correct|a(?=:))(?:\W+(?:is|was))?"
_LEAD = rf"(?:{WORDS}|\btarget)(?:\W{{0,3}}[:=]|(?<= is)|(?<= was))|(?<!#)####(?= ?\S+(?:[\r\n]|$))"
_CUED = re.compile(
    rf"(?:{_LEAD})[^\w\\-]{{0,12}}(?=(?P<words>(?P<word>-?\w+(?:[.,]\d+)*)(?: \w+){{0,7}}))(?![^\r\n.]{{0,40}} or )"
    r"|\\boxed\{(?P<box>(?:[^{}]|\{[^{}]{0,80}\}){1,80})\}",
    re.IGNORECASE,
)


class Cues:
    """The cued values in one text. Each is one word or number, or several if they spell a known value."""

    def __init__(self, text: str, known: Container[str]) -> None:
        """`known` has no capitals."""
        found = list(_CUED.finditer(text))
        self._starts = [match.start() for match in found]
        longest = [(match["box"] or match["words"]).strip().casefold() for match in found]
        self._values = [
            text if text in known else (match["word"] or "").casefold()
            for text, match in zip(longest, found, strict=True)
        ]
        self.has_known = any(value in known for value in self._values)

    def outermost(self, start: int, end: int) -> tuple[str, str] | None:
        """Return the first and the last value in a stretch. A worked answer has its result at either end."""
        first, past = bisect_left(self._starts, start), bisect_left(self._starts, end)
        return (self._values[first], self._values[past - 1]) if first < past else None

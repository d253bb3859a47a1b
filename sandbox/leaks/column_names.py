"""What a column's name says of its part in an answer that has no `fields`. Each pattern is of a whole name."""

import re

from sandbox.leaks.literals import NAME_PART

LABEL_NAME = re.compile(
    r"(?:(?:gold|true|correct|final|expected)[_ ]?)?(?:labels?|targets?|class|y|answers?|solution)"
    r"|gold|expected|ground[_ ]?truth|y_(?:test|true)",
    re.IGNORECASE,
)
LIST_OF_LABELS = re.compile(rf".*(?:labels?|tags|answers)|{LABEL_NAME.pattern}", re.IGNORECASE)
INPUT_NAME = re.compile(
    r"(?:text|sentence|question|query|prompt|input|instruction|problem|premise|hypothesis|context|passage|document"
    r"|article|abstract|title|body|review|comment|tweet|message|choice|option)s?(?:[_ ]?(?:text|\d|[ab]))?",
    re.IGNORECASE,
)
ID_NAME = re.compile(
    r"(?:.*[_ .])?(?:[qu]?id|idx|index|key|uuid|file|filename)|(?-i:.*[a-z]I[dD])|__index.*", re.IGNORECASE
)
PLACE_NAME = re.compile(r"(?:lat|latitude|lon|lng|longitude|depth|time|year|month|day|site)(?:_.*)?", re.IGNORECASE)


def is_other_quantity(name: str, answer_name: str) -> bool:
    """Say whether a column has a name, and one unlike the answer's or a label's, as `log_price` and `y_std` are not."""
    words, own = map(_words_of, (name, answer_name))
    return bool(words) and words.isdisjoint(own) and not any(map(LABEL_NAME.fullmatch, words))


def _words_of(name: str) -> set[str]:
    return {part.lower() for part in NAME_PART.findall(name) if not part.isdecimal()}

"""SQL that runs and gives wrong rows. Each query is wrapped whole, so we need not parse it or know its tables."""

import re
from functools import partial

from sandbox.checks.corruptions import COMPARE, NO_HEDGING, Corruption
from sandbox.checks.embedded_code import is_code, with_code
from sandbox.checks.formats import format_of

_without_comments = partial(re.compile(r"""(?s)('[^']*'|"[^"]*")|--[^\n]*|/\*.*?\*/""").sub, lambda one: one[1] or " ")
_QUERY = re.compile(
    r"""(?imsx) --[^\n]* | /\*\s.*?\*/ | (?:^|(?<=[:>;])|(?<=\*/))[ \t]*  # first in a line, or after a label or a tag
    (?:(?=(?-i:SELECT|WITH))|(?![^\n'";<-]*(?:\bthe\b|[.?!](?:\s|$))))  # in capitals, or else not in a sentence
    (?P<query>(?=with\s[^;]{0,500}?\bas\s*\(\s*select\b|select\b.*?\bfrom\b(?!\sthe\b))
    (?:'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(?!;|</|\s*\Z|(?<=\S)\t(?:--[^\n]*|\w+)\s*\Z).)+)  # \t: a database's name"""
)
_COMMA_JOIN = re.compile(r"(?i)\bfrom\s+\S+(\s+as)?(\s+\w+)?\s*,")
# extra_ is a row that the query filters out, or else one of NULLs. If even that is a right row, it is empty.
_WRAPPER = (
    "SELECT * FROM (WITH given_ AS ({query}), loose_ AS (SELECT * FROM ({loose}) l LIMIT 1000),"
    " extra_ AS (SELECT e.* FROM (SELECT 1 AS x) o LEFT JOIN"
    " (SELECT * FROM loose_ EXCEPT SELECT * FROM given_ LIMIT 1) e ON 1 = 1 EXCEPT SELECT * FROM given_) {rows}) w"
)
GIVEN, _EXTRA = "SELECT * FROM given_", "SELECT * FROM extra_"
_OTHER = "SELECT extra_.* FROM extra_ LEFT JOIN given_ ON 1 = 1"
_FIRST = "SELECT DISTINCT * FROM given_ LIMIT 1"
_IS_SEVERAL = "(SELECT count(*) FROM (SELECT DISTINCT * FROM given_) d) > 1"
_SECOND = f"SELECT * FROM ({_FIRST} OFFSET 1) s UNION ALL {GIVEN} WHERE NOT {_IS_SEVERAL}"  # noqa: S608 - constants
# A query that cannot be changed keeps its rows. These controls are wrong just where it can.
EXTRA_IF_ANY = f"{GIVEN} WHERE NOT EXISTS ({_EXTRA}) UNION ALL {_EXTRA}"
_EXTRA_IF_SEVERAL = f"{GIVEN} WHERE NOT {_IS_SEVERAL} UNION ALL {_EXTRA} WHERE {_IS_SEVERAL}"


def with_rows(name: str, data: bytes, rows: str = GIVEN) -> bytes | None:
    """Wrap each query in a file so that it gives these rows, or for "" remove it. Return None if there is no query."""

    def wrapped(found: re.Match[str]) -> str:
        if not (query := _without_comments(found["query"] or "")):
            return found[0]  # a comment
        # Tables that are joined in the WHERE clause would give their whole product without it.
        loose = query if _COMMA_JOIN.search(query) else re.sub(r"(?i)\bwhere\b", "WHERE 1 = 1 OR ", query, count=1)
        return found[0].replace(found["query"], _WRAPPER.format(query=query, loose=loose, rows=rows) if rows else "no")

    def changed(text: str) -> str:
        is_one_a_line = all(map(_QUERY.match, filter(str.strip, _without_comments(text).splitlines())))
        parts = text.splitlines(keepends=True) if is_one_a_line else [text]
        return text if is_code(text) else "".join(_QUERY.sub(wrapped, part) for part in parts)

    return with_code(name, data, changed) if format_of(name, data) != "code" or name.lower().endswith(".sql") else None


def wrong_queries(name: str, data: bytes) -> list[Corruption]:
    """Return the files whose queries give other rows, more rows and fewer rows."""

    def giving(*rows: str) -> tuple[bytes, ...]:
        return tuple(with_rows(name, data, each) or data for each in rows)

    if (control := with_rows(name, data, "")) is None:
        return []
    more = giving(f"{GIVEN} UNION ALL {_EXTRA}", f"{_EXTRA} UNION ALL {GIVEN}")
    return [
        Corruption("wrong rows from its query", giving(_OTHER), False, COMPARE, control, True),
        Corruption("one more row from its query", more, True, NO_HEDGING, giving(EXTRA_IF_ANY)[0]),
        Corruption("only one row from its query", giving(_FIRST, _SECOND), True, COMPARE, giving(_EXTRA_IF_SEVERAL)[0]),
    ]

"""SQL queries as they read whatever their aliases, case and spacing.

Queries over one schema share most of their clauses, so only a whole one counts here.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from sandbox.leaks.catalogue import AnswerText, Catalogue
from sandbox.leaks.matches import AnswerMatch
from sandbox.leaks.patches import parse_patch
from sandbox.leaks.reading import Passage
from sandbox.leaks.table_answers import own_text
from sandbox.leaks.variants import json_values, leaves
from sandbox.policy.templates import field_value

_FEWEST_TOKENS = 8
"""Anyone might write `SELECT count(*) FROM singer`."""
_FEWEST_IN_A_PROGRAM = 16
"""Among statements of other kinds, a query is only a step."""
_LARGEST_BYTES = 4 << 20
_STRIDE_TOKENS = 4
_COMMENT = r"--[^\n]*|/\*[^*]{0,2000}\*/"
_TOKEN = re.compile(
    rf"""(?:\s|{_COMMENT}|\\\r?\n|["'][ +\\]*\r?\n[\s+]*f?["']|(?:as|asc|inner|outer)\b)*+"""  # and joints of strings
    r"""(?:(?P<cte>\w++)\s+as\s*(?=\()|(?:[`"]?(?P<owner>[^\W\d]\w*+)[`"]?\.)?"""
    r"""(?:(?P<word>[^\W\d]\w*)|(?P<quote>""(?=\w)|['"`])(?P<quoted>(?:(?!(?P=quote)).){0,200})(?P=quote)"""
    r"""|(?P<other>\d+(?:\.\d+)?|[<>!]=|<>|\S)))"""
)
_OPENINGS = (re.compile(r"select\b"), re.compile(r"with\s+(?:recursive\s+)?\w+\s+as\s*\("))
_STATEMENT = re.compile(rf"(?:\s|{_COMMENT})*+((?:select|with)\b(?:'[^'\n]*'|{_COMMENT}|[^;])*+)|[^;]+")
_NEXT_LINE = re.compile(r"(?<![ \t,])(?<!from)(?<!join)\t\w+\r?$|\n\n(?=select\b)", re.MULTILINE)
"""Spider's files have a query and its database on each line."""
_GOES_ON = re.compile(
    r"where|and|or|group|order|having|limit|offset|desc|join|left|right|full|cross|on|union|intersect|except"
)
_KEYWORD = re.compile(
    rf"{_GOES_ON.pattern}|select|with|recursive|distinct|all|from|by|using|not|in|is|i?like|between|exists|case|when"
    r"|then|else|end|over|nulls|rows|preceding"
)
_OPERATOR = rf"(?:{_KEYWORD.pattern}|glob|regexp|rlike|match|similar|collate|isnull|notnull)\b"
_NO_CONDITION = re.compile(rf" +(?:then|it|(?!not\b|case\b)[a-z]+,? +(?!{_OPERATOR})[a-z]+)\b(?!\.\w)")
"""What follows `and` in a sentence. A condition never opens with two names."""


class _Token(NamedTuple):
    text: str
    end: int
    sources: list[int]
    """Which tokens its qualifier or alias may stand for. The list grows as the query is read."""


def _tokens(text: str, position: int) -> Iterator[_Token]:
    """Read a query in lower case, less its aliases. Stop at prose, which has three plain words in a row."""
    declared: dict[str, list[int]] = defaultdict(list)
    aliases: set[str] = set()
    count, operands, last = 0, 0, ""
    while operands < 3 and (match := _TOKEN.match(text, position)):
        word, position = match["cte"] or match["word"], match.end()
        spelled = word or match["quoted"] or match["other"] or ""
        is_name = not _KEYWORD.fullmatch(word) if word else bool(match["quoted"]) and match["quote"] != "'"
        operands = operands + 1 if is_name else int(spelled == ")")
        if operands > 1 or match["cte"] or last in ("from", "join", ","):
            declared[spelled].append(count - (operands > 1))
        if operands > 1 or match["cte"]:
            aliases.add(spelled)
        if operands < 2:
            is_alias = word in aliases and (match["cte"] or not text.startswith("(", position))
            yield _Token("?" if is_alias else spelled, position, declared[word if is_alias else match["owner"]])
            count, last = count + 1, spelled


class Queries:
    """The queries among all answers."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._openings: set[int] = set()
        """A hash for the first four, eight, twelve... tokens of each."""
        self._whole: dict[int, list[tuple[int, str]]] = defaultdict(list)
        self._answers, self._totals = catalogue.answers, Counter[int]()
        for number, answer in enumerate(catalogue.answers):
            for query, tokens in _queries_of(answer, catalogue.stated.get(answer.group, [])):
                states = list(accumulate(tokens, _next_state, initial=0))
                self._openings.update(states[::_STRIDE_TOKENS])
                self._whole[states[-1]].append((number, query))
                self._totals[number] += 1

    def in_text(self, passage: Passage) -> Iterator[AnswerMatch]:
        """Yield each answer that has a query there, unless that is part of another answer's or many items have it."""
        if not self._whole or b"select" not in passage.data.lower():
            return
        text, done = passage.data.decode(errors="replace").lower(), 0
        starts: dict[int, list[int]] = defaultdict(list)
        for start in sorted(match.start() for opening in _OPENINGS for match in opening.finditer(text)):
            if start >= done and (found := self._longest_at(text, start)):
                done, numbers = found
                groups = {self._answers[number].group for number in numbers}
                for number in numbers if len(groups) <= 2 else ():
                    starts[number].append(start)
        for number, own in starts.items():
            location = passage.place.describe(text.count("\n", 0, own[0]))
            yield AnswerMatch(number, location, min(len(own) / self._totals[number], 1))

    def _longest_at(self, text: str, start: int) -> tuple[int, set[int]] | None:
        """Return the end of the longest known query that starts here and does not go on, and its answers."""
        found, state, seen = None, 0, list[_Token]()
        for token in _tokens(text, start):
            if state in self._whole and _goes_on(text, seen[-1].end, token):
                found = None
            state = _next_state(state, token)
            seen.append(token)
            if len(seen) % _STRIDE_TOKENS == 0 and state not in self._openings:
                break
            found = (token.end, state) if state in self._whole else found
        if not found:
            return None
        end, state = found
        known = {query for _, query in self._whole[state]}
        same = {query for query in known if all(map(_may_be_same_column, list(_tokens(query, 0)), seen))}
        numbers = {number for number, query in self._whole[state] if query in same}
        return (end, numbers) if numbers else None


def _next_state(state: int, token: _Token) -> int:
    return hash((state, token.text))


def _goes_on(text: str, end: int, token: _Token) -> bool:
    """Say whether a token opens another clause, and is no string, word of a sentence, new paragraph or key of YAML."""
    if token.text in ("and", "or", "where", "on") and _NO_CONDITION.match(text, token.end):
        return False
    is_word = text[token.end - 1].isalpha() and not text.startswith(":", token.end)
    return bool(_GOES_ON.fullmatch(token.text)) and is_word and not re.search(r"\n\s*\n", text[end : token.end])


def _may_be_same_column(ours: _Token, theirs: _Token) -> bool:
    return not (ours.sources and theirs.sources and set(ours.sources).isdisjoint(theirs.sources))


def _queries_of(answer: AnswerText, stated: list[str]) -> Iterator[tuple[str, list[_Token]]]:
    values: object = [field_value(row, name) for row in answer.rows for name in answer.fields] or list(answer.rows)
    if answer.record is None and answer.size_bytes <= _LARGEST_BYTES:
        with answer.open() as file:
            if b"select" not in file.read().lower():
                return
        with own_text(answer) as file:
            text = file.read().decode("utf-8-sig", errors="replace")
        values = json_values(text.encode()) or text
    for value in leaves(values):
        if "select" in value.lower() and value not in stated and not parse_patch(value.encode(errors="replace")):
            found = list(_STATEMENT.finditer(_NEXT_LINE.sub(";", value.lower())))
            is_program = any(not match[1] and re.sub(_COMMENT, "", match[0]).strip() for match in found)
            fewest = _FEWEST_IN_A_PROGRAM if is_program else _FEWEST_TOKENS
            for query in (match[1] for match in found if match[1]):
                tokens = list(_tokens(f"{query}\n;", 0))
                if len(tokens) > fewest and tokens.pop().text == ";" and any(each.text == "from" for each in tokens):
                    yield query, tokens

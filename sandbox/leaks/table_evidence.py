"""When agreeing rows are too many for chance or for a guess, in one table or spread over many."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from sandbox.leaks.matches import AnswerMatch, FewRows

NEEDED_BITS = 32
"""Chance must be this unlikely. A scan makes millions of comparisons."""
KINSHIP_BITS = 12
"""What it is worth that two columns have one name, or that the keys which joined them are no mere numbers."""
BEYOND_A_GUESS = 0.75
"""How far agreement must go from that of the best constant towards all rows."""
BEYOND_A_MEASUREMENT = 0.25
"""The same for numbers with so many digits that no estimate would equal them."""
FEWEST_RECODED_ROWS = 24
"""How many it takes to tell that classes only have other names."""
ROWS_FOR_A_CLASS = 8
"""And how many it takes for each class."""
PRECISE_VALUES = 1000
"""How many values such a number could take."""


class Agreement(NamedTuple):
    """How one column of an answer compares with one that is in view."""

    compared: int
    agreeing: int
    by_guess: float
    """How many rows the commonest value would have got right."""
    bits: float
    """How unlikely the agreeing values are, all together."""

    def is_beyond_chance(self, margin: float = BEYOND_A_GUESS) -> bool:
        """Say whether only a copy would agree so well."""
        rows, right = self.compared, self.agreeing
        ways_bits = (math.lgamma(rows + 1) - math.lgamma(right + 1) - math.lgamma(rows - right + 1)) / math.log(2)
        return right - self.by_guess >= max(margin * (rows - self.by_guess), 1) and self.bits - ways_bits >= NEEDED_BITS


def pooled(parts: Iterable[FewRows]) -> AnswerMatch | None:
    """Return the match that some rows of one column make together, if they do."""
    parts = list(parts)
    rows = {row for part in parts for row in part.rows}
    right = {row.number: row.bits for row in rows if row.agrees}
    agreement = Agreement(len(rows), len(right), sum(row.by_guess for row in rows), sum(right.values()) + KINSHIP_BITS)
    if not agreement.is_beyond_chance():
        return None
    first = parts[0]
    detail = describe([first.column], len(right), first.of_rows, f"{first.joined}, over several files or parts")
    return AnswerMatch(first.answer, first.location, len(right) / first.of_rows, detail=detail)


def describe(columns: list[str], agreeing: int, of_rows: int, joined: str) -> str:
    """Word a match, with `{}` for the answer's name."""
    listed = ", ".join(columns[:6]) + (f" and {len(columns) - 6} more" if len(columns) > 6 else "")
    return f"column{'s' * (len(columns) > 1)} {listed} of {{}}, in {agreeing:,} of {of_rows:,} rows, {joined}"

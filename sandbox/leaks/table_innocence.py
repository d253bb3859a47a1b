"""Tells whether rows in view have only an answer's inputs, or guesses at its labels. Their text is then no excerpt."""

from collections.abc import Iterator

import numpy as np

from sandbox.leaks.column_names import ID_NAME
from sandbox.leaks.joins import Pairs, are_among
from sandbox.leaks.table_alignment import Alignment
from sandbox.leaks.table_choices import is_guess
from sandbox.leaks.table_comparison import Found
from sandbox.leaks.table_families import Family
from sandbox.tables.cells import Cells

_FEWEST_GUESSES = 8
_WIDEST_GUESS = 32


def innocence(
    family: Family, alignment: Alignment, pairs: Pairs, columns: list[Cells], found: list[Found]
) -> Iterator[tuple[int, bool]]:
    """Yield each table whose inputs or labels are in view, and whether these rows have only inputs and guesses."""
    yield from ((owner, False) for owner in alignment.scattered)
    if not alignment.is_plain:
        return
    yield from ((each.owner, False) for each in found if each.at in family.values)
    guesses = list(_guesses(family, alignment, pairs, columns))
    yield from ((owner, is_weak) for owner, _, is_weak in guesses)
    owners = {each.owner for each in found if each.at in family.inputs}
    owners |= set(family.owners[pairs[0]].tolist()) if family.inputs.intersection(dict(alignment.key)) else set()
    for owner in owners:
        own = {each.name for at, each in enumerate(family.columns) if at not in family.values}
        own |= {name for guessed, name, _ in guesses if guessed == owner}
        others = (each for each in columns if each.name not in own and not ID_NAME.fullmatch(each.name))
        yield (
            owner,
            not any(len(np.unique(each.values)) > 1 or len(each.values) < _FEWEST_GUESSES for each in others),
        )


def _guesses(
    family: Family, alignment: Alignment, pairs: Pairs, columns: list[Cells]
) -> Iterator[tuple[int, str, bool]]:
    """Yield a table for each column of its labels in view, that column's name, and whether it is only a guess."""
    if len(pairs[0]) < _FEWEST_GUESSES or len(columns) > _WIDEST_GUESS or not family.judges_guesses:
        return
    free = [cells for place, cells in enumerate(columns) if place not in dict(alignment.key).values()]
    for at, classes in family.classes.items():
        for seen in (each for each in free if are_among(each.values[pairs[1][:32]], classes).any()):
            rows, places = np.array(pairs)[:, are_among(seen.values[pairs[1]], classes)]
            order = np.lexsort((places, family.owners[rows]))
            for own in np.split(order, np.flatnonzero(np.diff(family.owners[rows[order]])) + 1):
                if len(own) >= _FEWEST_GUESSES:
                    truth, labels = family.columns[at].values[rows[own]], seen.values[places[own]]
                    yield int(family.owners[rows[own[0]]]), seen.name, is_guess(truth, labels)

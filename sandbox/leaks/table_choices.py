"""When a table has right values and still tells nothing: it offers choices, or it is a guess."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from sandbox.leaks.joins import keys_of
from sandbox.leaks.table_evidence import BEYOND_A_GUESS
from sandbox.leaks.words import Indices
from sandbox.tables.cells import Floats

_FEWEST_MARKED = 4
_RUN_BITS = 12


def are_choices(rows: Indices, is_right: NDArray[np.bool_], choices: Floats, beside: list[Floats]) -> bool:
    """Tell whether the answer's rows each have several values in view, and nothing says which is right.

    The arrays go by `rows`, and then by the order in view. `beside` has the other columns.
    """
    _, firsts, tries = np.unique(rows, return_index=True, return_counts=True)
    if (tries > 1).mean() < 0.9 or is_right.mean() > 0.6:
        return False
    ranks = (np.arange(len(rows)) - np.repeat(firsts, tries)).astype(np.float64)
    votes = counts_of(keys_of([rows.astype(np.float64), choices])).astype(np.float64)

    def marks() -> Iterator[NDArray[np.generic]]:
        for cells in (ranks, votes, counts_of(choices).astype(np.float64), *beside):
            yield from (cells, np.isnan(cells), keys_of([cells, ranks]))
            yield from (cells == np.repeat(end.reduceat(cells, firsts), tries) for end in (np.fmin, np.fmax))

    answered = len(np.unique(rows[is_right]))
    return not any(4 * _picked_out(each, is_right) >= answered for each in marks())


def _picked_out(marks: NDArray[np.generic], is_right: NDArray[np.bool_]) -> float:
    """Count the right rows whose mark few wrong ones have."""
    _, inverse, sizes = np.unique(marks, return_inverse=True, return_counts=True)
    right = np.bincount(inverse, is_right)
    by_chance = sizes * is_right.mean()
    stands_out = (sizes >= _FEWEST_MARKED) & (right - by_chance >= 2 * np.sqrt(by_chance))
    return float(right[stands_out & (right >= BEYOND_A_GUESS * sizes)].sum())


def is_guess(truth: Floats, labels: Floats) -> bool:
    """Tell whether labels, in their order in view, are little better than a constant, and have no copied stretch."""
    is_right, by_constant = truth == labels, counts_of(truth).max()
    if is_right.sum() - by_constant >= max(BEYOND_A_GUESS * (len(truth) - by_constant), 1):
        return False
    bounds = np.flatnonzero(np.concatenate([[True], ~is_right, [True]]))
    longest = np.diff(bounds).argmax()
    classes = np.unique(truth, return_inverse=True)[1]
    recalls = np.bincount(classes, is_right) / np.bincount(classes)
    run = classes[bounds[longest] : bounds[longest + 1] - 1]
    return len(set(run.tolist())) < 2 or bool(-np.log2(recalls[run]).sum() - math.log2(len(truth)) < _RUN_BITS)


def counts_of(values: NDArray[np.generic]) -> Indices:
    """Return how often each value occurs, in its place."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[inverse]

"""Pairs the rows of two tables by hashed keys."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from sandbox.leaks.words import Hashes, Indices, Sieve

Pairs = tuple[Indices, Indices]
"""Rows of answers, and for each a row that is in view."""

MAX_PAIRS = 500_000
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def keys_of(columns: Sequence[NDArray[np.float64]]) -> Hashes:
    """Hash each row of some columns."""
    keys = np.zeros(len(columns[0]), np.uint64)
    for values in columns:
        keys ^= (values + 0.0).view(np.uint64)  # adding makes -0.0 into 0.0
        keys ^= keys >> np.uint64(32)
        keys *= _MIXER
    return keys


def window_keys(values: NDArray[np.float64], length: int) -> Hashes:
    """Hash each run of `length` values, which must be a power of two."""
    keys, span = keys_of([values]), 1
    while span < length:
        keys = (keys[:-span] ^ (keys[:-span] >> np.uint64(29))) * _MIXER + keys[span:]
        span *= 2
    return keys


def are_among(values: NDArray[np.float64], ordered: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Mark the values that a sorted array has."""
    return np.asarray(ordered.searchsorted(values) < ordered.searchsorted(values, "right")) & ~np.isnan(values)


class KeyIndex:
    """Some rows of answers, by key."""

    def __init__(self, keys: Hashes, rows: Indices) -> None:
        self._rows = rows[np.argsort(keys[rows])].astype(np.int32)
        self._keys, starts = np.unique(keys[self._rows], return_index=True)
        self._starts = np.append(starts, len(rows)).astype(np.int32)
        self._sieve = Sieve(self._keys)

    def join(self, keys: Hashes, most: int = MAX_PAIRS) -> Pairs:
        """Return the pairs with equal keys. Past `most` of them, use an even sample of the rows in view."""
        seen = self._sieve.places(keys)
        seen = seen[:: len(seen) // most + 1]
        seen = seen[np.argsort(keys[seen])]  # searching in order spares the processor's cache
        found = self._keys.searchsorted(keys[seen])
        is_known = self._keys.take(found, mode="clip") == keys[seen] if len(seen) else np.zeros(0, np.bool_)
        seen, found = seen[is_known], found[is_known]
        counts = self._starts[found + 1] - self._starts[found]
        step = int(counts.sum()) // most + 1
        seen, firsts, counts = seen[::step], self._starts[found[::step]], counts[::step]
        entries = np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        return self._rows[entries].astype(np.intp), np.repeat(seen, counts)

"""When a column in view has other values than an answer's, and still gives each of them away."""

import numpy as np

from sandbox.leaks.joins import keys_of
from sandbox.leaks.table_evidence import FEWEST_RECODED_ROWS, ROWS_FOR_A_CLASS
from sandbox.tables.cells import Floats

RECODED_SHARE = 0.99
"""Below this, a column with other values may be a feature that predicts the label well."""
_MAX_CLASSES = 32
_ERROR_SHARE = 1e-4
"""Of a column's range. No estimate comes so close."""


def recoded_classes(held: Floats, seen: Floats) -> int:
    """Return the number of classes if each has just another name in view, such as 0 for cat and 1 for dog, else 0."""
    held, seen = held[:4096], seen[:4096]
    if (classes := len(np.unique(held))) > min(_MAX_CLASSES, len(held) / ROWS_FOR_A_CLASS):
        return 0
    _, firsts, counts = np.unique(keys_of([held, seen]), return_index=True, return_counts=True)
    commonest = np.argsort(-counts)[:classes]
    is_one_to_one = {len(np.unique(each[firsts[commonest]])) for each in (held, seen)} == {classes}
    return classes if is_one_to_one and counts[commonest].sum() >= RECODED_SHARE * len(held) else 0


def is_rescaled(held: Floats, seen: Floats, decimals: int) -> bool:
    """Say whether numbers with so many decimals are the answer's, or their logarithms, times one number plus another.

    `held` is in the answer's order. If it only grows or shrinks, so does many an unrelated series.
    """
    unit = max(10.0**-decimals, _ERROR_SHARE * np.ptp(seen))
    if not np.diff(held).min() < 0 < np.diff(held).max() or len(np.unique(np.rint(seen / unit))) < FEWEST_RECODED_ROWS:
        return False
    for form in (form for form in (held, np.log(held), np.log1p(held)) if np.isfinite(form).all()):
        ours, theirs = form - form.mean(), seen - seen.mean()
        if (np.abs(theirs - ours * (ours @ theirs) / (ours @ ours)) <= 0.6 * unit).mean() >= RECODED_SHARE:
            return True
    return False

"""Closed intervals of numbers."""


def merge(intervals):
    """Return the fewest intervals that cover the same numbers, in order."""
    merged = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], end)
        else:
            merged.append((start, end))
    return merged

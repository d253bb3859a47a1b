"""How far a table agrees with the one that was expected."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import Any

from sandbox.tables.named import Cell, NamedTable

_MOST_DIFFERENCES = 10
_SHOWN_CHARS = 80

Row = list[Cell]


def agreement(found: NamedTable, expected: NamedTable, key: Sequence[str], tolerance: float) -> dict[str, Any]:
    """Return the metrics. Raises ValueError if the expected table lacks a key's column, or is empty.

    Rows are joined on the key or, with none, by their order. Where a key has more rows than were expected, none
    of them agrees, so that guessing twice gains nothing.
    """
    keys = [expected.column_of(name) for name in key]
    if None in keys:
        raise ValueError(f"it has no single column {key[keys.index(None)]}, among {', '.join(expected.names):.200}")
    if not expected.rows:
        raise ValueError("it has no rows")
    scored = {at: found.column_of(name) for at, name in enumerate(expected.names) if name and at not in keys}
    theirs, ours = _by_key(expected, key), _by_key(found, key)
    agreeing, differences = dict.fromkeys(scored, 0), list[dict[str, Any]]()
    missing = 0
    for own_key, wanted, row in _pairs(theirs, ours, {at: other for at, other in scored.items() if other is not None}):
        missing += row is None
        for at, other in scored.items():
            cell = None if row is None or other is None else row[other]
            if row is not None and other is not None and _agree(cell, wanted[at], tolerance):
                agreeing[at] += 1
            elif len(differences) < _MOST_DIFFERENCES:
                no_row = "(repeated row)" if len(ours.get(own_key, ())) > len(theirs[own_key]) else "(no such row)"
                shown = no_row if row is None else "(no such column)" if other is None else _shown(cell)
                place = {"row": ", ".join(str(_shown(part)) for part in own_key), "column": expected.names[at]}
                differences.append(place | {"expected": _shown(wanted[at]), "found": shown})
    count, extra = len(expected.rows), len(found.rows) - (len(expected.rows) - missing)
    return {
        "accuracy": sum(agreeing.values()) / (count * len(scored)) if scored else (count - missing) / (count + extra),
        "missing_rows": missing,
        "extra_rows": extra,
        "columns": {expected.names[at]: round(right / count, 6) for at, right in list(agreeing.items())[:200]},
        "differences": differences,
    }


def _by_key(table: NamedTable, key: Sequence[str]) -> dict[tuple[Cell, ...], list[Row]]:
    columns, rows = [table.column_of(name) for name in key], defaultdict[tuple[Cell, ...], list[Row]](list)
    for number, row in enumerate(table.rows if None not in columns else (), 1):
        cells = (row[at] for at in columns if at is not None)
        own = tuple(float(f"{cell:.12g}") if isinstance(cell, float) else cell for cell in cells)  # 0.1 + 0.2 is 0.3
        rows[own or (number,)].append(row)
    return rows


def _pairs(
    theirs: dict[tuple[Cell, ...], list[Row]], ours: dict[tuple[Cell, ...], list[Row]], columns: dict[int, int]
) -> Iterator[tuple[tuple[Cell, ...], Row, Row | None]]:
    """Rows that share a key are paired in the order of their values."""
    for key, wanted in theirs.items():
        rows = ours.get(key, [])
        if wanted[1:]:
            wanted, rows = _sorted(wanted, columns.keys()), _sorted(rows, columns.values())
        for at, row in enumerate(wanted):
            yield key, row, rows[at] if at < len(rows) <= len(wanted) else None


def _sorted(rows: list[Row], columns: Collection[int]) -> list[Row]:
    def order(row: Row) -> list[tuple[float, str]]:
        return [(cell, "") if isinstance(cell := row[at], int | float) else (math.inf, str(cell)) for at in columns]

    return sorted(rows, key=order)


def _agree(ours: Cell, theirs: Cell, tolerance: float) -> bool:
    if ours != theirs and isinstance(ours, int | float) and isinstance(theirs, int | float) and abs(theirs) != math.inf:
        # 0.3 - 0.2 is a little over 0.1.
        return abs(ours - theirs) <= tolerance + (1e-15 * abs(theirs) if isinstance(ours - theirs, float) else 0)
    return ours == theirs


def _shown(cell: Cell) -> object:
    is_plain = cell is None or (isinstance(cell, int | float) and abs(cell) < 1e300)
    return cell if is_plain else (cell.isoformat() if isinstance(cell, datetime) else str(cell))[:_SHOWN_CHARS]

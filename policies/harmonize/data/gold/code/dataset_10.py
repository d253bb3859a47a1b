"""Harmonise iron-spring."""

from common import number, read_table, utc


def harmonize(folder):
    for row in read_table(folder / "spring_profile.csv"):
        time = utc(row["timestamp"], "%Y-%m-%d %H:%M:%S", offset_h=-7)
        for depth in (10, 40, 80):
            moisture = number(row[f"vwc_{depth:03d}"], missing="NaN")
            yield time, "IS-1", round(depth * 0.01, 6), moisture, None

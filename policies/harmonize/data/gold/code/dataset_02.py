"""Harmonise birch-hollow-upper."""

from common import number, read_table, utc


def harmonize(folder):
    for row in read_table(folder / "bh_upper_pit.csv"):
        time = utc(row["Date Time"], "%m/%d/%Y %H:%M", offset_h=-6)
        for depth in (5, 20):
            moisture = number(row[f"SWC_{depth}cm"], missing="NA")
            temperature = number(row[f"Ts_{depth}cm"], missing="NA")
            yield time, "BHU-1", round(depth * 0.01, 6), moisture, temperature

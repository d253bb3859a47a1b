"""Harmonise birch-hollow-lower."""

from common import number, read_table, utc


def harmonize(folder):
    for row in read_table(folder / "bh_lower_pit.csv"):
        time = utc(row["Date Time"], "%m/%d/%Y %H:%M", offset_h=-6)
        for depth in (10, 40):
            moisture = number(row[f"SWC_{depth}cm"], missing="NA")
            temperature = number(row[f"Ts_{depth}cm"], missing="NA")
            yield time, "BHL-4", round(depth * 0.01, 6), moisture, temperature

"""Harmonise birch-hollow-ridge."""

from common import number, read_table, utc


def harmonize(folder):
    for row in read_table(folder / "bh_ridge_pit.csv"):
        time = utc(row["Date Time"], "%m/%d/%Y %H:%M", offset_h=-6)
        for depth in (15, 60):
            moisture = number(row[f"SWC_{depth}cm"], missing="NA")
            temperature = number(row[f"Ts_{depth}cm"], missing="NA")
            yield time, "BHR-8", round(depth * 0.01, 6), moisture, temperature

"""Harmonise elk-meadow."""

from common import number, read_table, utc


def harmonize(folder):
    for row in read_table(folder / "elk_station_export.csv"):
        time = utc(f"{row['date']} {row['time']}", "%m/%d/%Y %H:%M", offset_h=-8)
        for depth in (2, 8):
            moisture = number(row[f"moisture_{depth}in"], scale=0.01, missing="-99.9")
            temperature = number(row[f"temp_{depth}in_F"], scale=5 / 9, offset=-160 / 9, missing="-99.9")
            yield time, row["station"], round(depth * 0.0254, 6), moisture, temperature

"""Harmonise juniper-wash."""

from common import number, read_table, utc


def harmonize(folder):
    for row in read_table(folder / "wash_readings.csv"):
        yield (
            utc(row["Sample Time"], "%m/%d/%Y %H:%M", offset_h=-7),
            row["Site Name"],
            number(row["Depth (in)"], scale=0.0254),
            number(row["Soil Moisture (%)"], scale=0.01, missing="-99.9"),
            number(row["Soil Temp (F)"], scale=5 / 9, offset=-160 / 9, missing="-99.9"),
        )

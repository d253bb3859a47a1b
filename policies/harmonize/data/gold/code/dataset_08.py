"""Harmonise granite-saddle."""

from common import number, read_table, utc


def harmonize(folder):
    for row in read_table(folder / "GS_tower_soil.csv"):
        yield (
            utc(row["TIMESTAMP_START"], "%Y%m%d%H%M", offset_h=-5),
            row["SITE_ID"],
            number(row["DEPTH"], scale=0.01),
            number(row["SWC"], scale=0.01, missing="-9999"),
            number(row["TS"], missing="-9999"),
        )

"""Harmonise alder-flat."""

from common import number, read_table, utc


def harmonize(folder):
    for row in read_table(folder / "alder_probes.csv"):
        yield (
            utc(row["TIMESTAMP"], "%Y-%m-%d %H:%M", offset_h=-7),
            row["site"],
            number(row["depth_cm"], scale=0.01),
            number(row["VWC_pct"], scale=0.01, missing="-9999"),
            number(row["soil_temp_C"], missing="-9999"),
        )

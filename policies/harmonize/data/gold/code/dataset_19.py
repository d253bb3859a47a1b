"""Harmonise pine-barren."""

from common import number, read_table, utc


def harmonize(folder):
    for row in read_table(folder / "barren_array.csv"):
        yield (
            utc(f"{row['year']} {row['doy']} {row['hhmm']}", "%Y %j %H%M", offset_h=-5),
            row["station_id"],
            number(row["z_cm"], scale=0.01),
            number(row["soil_water"], missing="-6999"),
            number(row["t_soil"], missing="-6999"),
        )

"""Harmonise fen-margin-west."""

from common import number, read_table, utc


def harmonize(folder):
    readings = {}
    for row in read_table(folder / "fen_west_obs.csv"):
        time = utc(row["datetime"], "%Y-%m-%d %H:%M:%S", offset_h=2)
        key = time, row["location"], number(row["depth_mm"], scale=0.001)
        readings.setdefault(key, {})[row["variable"]] = row["value"]
    for key, values in readings.items():
        moisture = number(values["soil_moisture"], scale=0.01, missing="NaN")
        temperature = number(values["soil_temperature"], missing="NaN")
        yield (*key, moisture, temperature)

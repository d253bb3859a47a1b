"""Harmonise mesa-orchard."""

from common import number, read_table, utc


def harmonize(folder):
    readings = {}
    for row in read_table(folder / "orchard_telemetry.csv"):
        time = utc(row["logged_time"], "%Y-%m-%d %H:%M", offset_h=-8)
        key = time, row["site_name"], number(row["probe_depth_cm"], scale=0.01)
        readings.setdefault(key, {})[row["variable_name"]] = row["sensor_value"]
    for key, values in readings.items():
        moisture = number(values["water_content_pct"], scale=0.01)
        temperature = number(values["soil_temp"])
        yield (*key, moisture, temperature)

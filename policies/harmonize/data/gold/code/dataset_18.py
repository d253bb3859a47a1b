"""Harmonise oxbow-field."""

from statistics import mean

from common import number, read_table, utc


def harmonize(folder):
    probes = {}
    for row in read_table(folder / "oxbow_paired.csv"):
        time = utc(row["timestamp_local"], "%Y%m%d%H%M", offset_h=-6)
        key = time, row["site_id"], number(row["depth (cm)"], scale=0.01)
        probes.setdefault(key, []).append(row)
    for key, rows in probes.items():
        moisture = mean(number(row["theta_v"]) for row in rows)
        temperature = mean(number(row["soil_temp_degC"]) for row in rows)
        yield (*key, round(moisture, 6), round(temperature, 6))

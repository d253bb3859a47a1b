"""Harmonise heath-terrace."""

from common import number, read_table, utc


def harmonize(folder):
    for row in read_table(folder / "terrace_checked.csv"):
        yield (
            utc(row["date_time"], "%d/%m/%Y %H:%M"),
            row["plot"],
            number(row["sensor_depth_m"]),
            number(row["water_content"], missing="NA") if row["qc"] == "good" else None,
            number(row["temperature"], missing="NA"),
        )

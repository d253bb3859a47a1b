"""Harmonise nettle-bank."""

from common import number, read_table, utc


def harmonize(folder):
    for row in read_table(folder / "bank_loggers.csv"):
        time = utc(f"{row['Date']} {row['Time']}", "%d/%m/%Y %H:%M", offset_h=10)
        for depth in (10, 25):
            moisture = number(row[f"Moisture {depth} cm"], scale=0.01, missing="NA")
            temperature = number(row[f"Temp {depth} cm"], missing="NA")
            yield time, row["Location"], round(depth * 0.01, 6), moisture, temperature

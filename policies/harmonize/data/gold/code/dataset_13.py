"""Harmonise kettle-moraine."""

from common import number, read_table, utc


def harmonize(folder):
    for row in read_table(folder / "km_bodenwerte.csv", delimiter=";"):
        yield (
            utc(f"{row['Datum']} {row['Uhrzeit']}", "%d.%m.%Y %H:%M", offset_h=1),
            row["Standort"],
            number(row["Messtiefe_mm"], scale=0.001),
            number(row["Feuchte_Vol"], scale=0.01, missing="-9999"),
            number(row["Temperatur"], missing="-9999"),
        )

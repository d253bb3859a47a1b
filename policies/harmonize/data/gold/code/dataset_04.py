"""Harmonise cinder-bench."""

from common import number, read_table, utc


def harmonize(folder):
    for row in read_table(folder / "messreihe_cb.csv", delimiter=";"):
        yield (
            utc(f"{row['Datum']} {row['Zeit']}", "%d.%m.%Y %H:%M", offset_h=1),
            row["Station"],
            number(row["Tiefe_cm"], scale=0.01),
            number(row["Bodenfeuchte"], scale=0.01),
            number(row["Bodentemperatur"]),
        )

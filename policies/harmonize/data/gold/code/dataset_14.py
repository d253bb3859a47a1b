"""Harmonise larch-slope."""

from common import number, read_table, utc


def harmonize(folder):
    for row in read_table(folder / "larch_model_input.csv"):
        yield (
            utc(row["time"], "%Y-%m-%dT%H:%M:%SZ"),
            row["site_code"],
            number(row["depth"]),
            number(row["vwc"], missing="-9999"),
            number(row["tsoil"], offset=-273.15, missing="-9999"),
        )

"""Harmonise dune-swale."""

from common import number, read_table, utc


def harmonize(folder):
    for row in read_table(folder / "swale_transect.tsv", delimiter="\t"):
        yield (
            utc(row["time_utc"], "%Y-%m-%dT%H:%M:%SZ"),
            row["plot_id"],
            number(row["depth_m"]),
            number(row["theta"]),
            number(row["temp_soil"]),
        )

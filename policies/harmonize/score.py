"""Compare output/harmonized.csv with the expected table, cell by cell.

Rows are joined on time, site and depth. `accuracy` is the share of measurements that agree, out of
all that either table has, so a missing row and an invented one both cost.
"""

import csv
import json
import sys

MEASUREMENTS = ("vwc_m3_m3", "soil_temp_C")
TOLERANCE = 1e-6


def read_table(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def number(text):
    try:
        return float(text)
    except (TypeError, ValueError):
        return float("nan")  # equal to nothing


def key(row):
    return row.get("datetime_UTC"), row.get("site_id"), round(number(row.get("depth_m")), 6)


def compare(produced, expected):
    unmatched = {key(row): row for row in expected}
    # Each expected row is used up by its first match, so listing many guesses gains nothing.
    pairs = [(row, unmatched.pop(key(row), {})) for row in produced]
    pairs += [({}, row) for row in unmatched.values()]
    cells = [(ours.get(name), theirs.get(name)) for ours, theirs in pairs for name in MEASUREMENTS]
    agreements = [abs(number(ours) - number(theirs)) <= TOLERANCE for ours, theirs in cells if ours or theirs]
    return {
        "accuracy": round(sum(agreements) / len(agreements), 4),
        "rows_found": round(1 - len(unmatched) / len(expected), 4),
    }


def main():
    expected = read_table(f"data/gold/expected/dataset_{int(sys.argv[1]):02d}.csv")
    try:
        produced = read_table("output/harmonized.csv")
    except (OSError, UnicodeError, csv.Error) as error:
        print(f"The output cannot be read: {error}", file=sys.stderr)
        produced = []
    print(json.dumps(compare(produced, expected)))


if __name__ == "__main__":
    main()

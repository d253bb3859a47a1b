"""Solutions of known quality, with which `sandbox check` tests the scorer. No agent sees this file."""

import csv
import importlib
import sys
from pathlib import Path

index, quality = int(sys.argv[1]), sys.argv[2]
sys.path.insert(0, "data/gold/code")
rows = list(importlib.import_module(f"dataset_{index:02d}").harmonize(Path("inputs")))

if quality == "half":
    rows = rows[: len(rows) // 2]
elif quality == "centimetres":
    rows = [(time, site, depth * 100, *values) for time, site, depth, *values in rows]

with open("output/harmonized.csv", "w", newline="") as file:
    table = csv.writer(file, lineterminator="\n")
    table.writerow(["datetime_UTC", "site_id", "depth_m", "vwc_m3_m3", "soil_temp_C"])
    table.writerows(rows)

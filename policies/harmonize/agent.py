"""An agent with no model: it harmonises the file in inputs/ by analogy with the exemplars.

It knows no heading, unit, date format or missing-value code of its own. Each comes from the most
similar exemplar, so it goes wrong wherever a data set is the only one of its kind.
"""

import ast
import csv
import json
import math
import re
import sys
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median

EXAMPLES, INPUTS, OUTPUT = Path("examples"), Path("inputs"), Path("output")
ORACLE = Path("oracle.json")  # an expert's description of the columns, in one condition of study.yaml
LEAST_LIKENESS = 0.3


def read_input():
    """Return the `# name: value` comments above the table, and its rows."""
    [path] = INPUTS.iterdir()
    lines = path.read_text(encoding="utf-8").splitlines()
    comments = dict(line[2:].split(": ", 1) for line in lines if line.startswith("# "))
    table = [line for line in lines if not line.startswith("#")]
    return comments, list(csv.DictReader(table, delimiter=max(",;\t", key=table[0].count)))


def trigrams(name):
    words = re.findall("[a-z]+", name.lower())
    return {f" {word} "[start : start + 3] for word in words for start in range(len(word))}


def likeness(name, other):
    """Compare two headings, from 0 to 1."""
    ours, theirs = trigrams(name), trigrams(other)
    return 2 * len(ours & theirs) / (len(ours) + len(theirs))


def closest(name, columns):
    return max(columns, key=lambda column: likeness(name, column["name"]))


def role_of(name, known):
    match = closest(name, known)
    return match["role"] if likeness(name, match["name"]) >= LEAST_LIKENESS else None


def widen(rows, known):
    """Give each quantity its own column, if the rows name their quantity."""
    names = {role_of(name, known): name for name in rows[0]}
    if "variable" not in names or "value" not in names:
        return rows
    merged = {}
    for row in rows:
        variable, value = row.pop(names["variable"]), row.pop(names["value"])
        merged.setdefault(tuple(row.values()), row)[variable] = value
    return list(merged.values())


def parse_number(text, missing):
    try:
        return None if text in missing else float(text.replace(",", "."))
    except ValueError:
        return None


def infer_unit(name, values, candidates):
    """Take the unit of the known column that is nearest in both name and size."""
    typical = median(values)

    def fit(column):
        return likeness(name, column["name"]) - abs(math.log10(abs(typical) / column["typical"]))

    match = max(candidates, key=fit)
    return {key: match[key] for key in ("unit", "scale", "offset") if key in match}


def number_in(name):
    digits = re.search(r"\d+", name)
    return int(digits[0]) if digits else None


def infer_column(name, rows, known, missing):
    column = {"name": name, "role": role_of(name, known)}
    with_units = [other for other in known if other["role"] == column["role"] and "unit" in other]
    values = [value for row in rows if (value := parse_number(row[name], missing))]
    if with_units and values:
        column.update(infer_unit(name, values, with_units))
        if number_in(name):  # a depth, in the unit that the most similar heading used
            match = closest(name, [other for other in known if "depth_m" in other])
            column["depth_m"] = round(number_in(name) * match["depth_m"] / number_in(match["name"]), 6)
    return column


def time_formats(exemplar):
    """Return the date formats that an exemplar's module passes to `utc`."""
    module = ast.parse((EXAMPLES / "code" / f"dataset_{exemplar['index']:02d}.py").read_text(encoding="utf-8"))
    calls = [node for node in ast.walk(module) if isinstance(node, ast.Call)]
    return [call.args[1].value for call in calls if getattr(call.func, "id", None) == "utc"]


def infer_time_format(times, headings, exemplars):
    """Read the exemplars' modules, the most similar first, until a format fits every time."""

    def similarity(exemplar):
        return sum(likeness(name, closest(name, exemplar["columns"])["name"]) for name in headings)

    for exemplar in sorted(exemplars, key=similarity, reverse=True):
        for time_format in time_formats(exemplar):
            try:
                for time in times:
                    datetime.strptime(time, time_format)
            except ValueError:
                continue
            return time_format
    return None


def text_of(row, columns, role):
    return " ".join(row[column["name"]] for column in columns if column["role"] == role)


def infer_mapping(comments, rows, exemplars, known):
    missing = sorted({exemplar["missing"] for exemplar in exemplars})
    columns = [infer_column(name, rows, known, missing) for name in rows[0]]
    times = [text_of(row, columns, "time") for row in rows]
    return {
        "columns": columns,
        "missing": missing,
        "time_format": infer_time_format(times, rows[0], exemplars),
        "offset_h": int(comments.get("clock", "UTC+0").removeprefix("UTC")),
        "site": comments.get("site", ""),
    }


def convert(row, mapping):
    """Yield a raw row's standard rows: one for each depth that it covers."""
    columns = mapping["columns"]
    time = datetime.strptime(text_of(row, columns, "time"), mapping["time_format"])
    time -= timedelta(hours=mapping["offset_h"])
    site = text_of(row, columns, "site") or mapping["site"]
    by_depth = {}
    for column in columns:
        value = parse_number(row[column["name"]], mapping["missing"])
        if "unit" in column and value is not None:
            converted = round(value * column["scale"] + column.get("offset", 0), 6)
            by_depth.setdefault(column.get("depth_m"), {})[column["role"]] = converted
    for depth, values in by_depth.items():
        yield (
            time.isoformat() + "Z",
            site,
            values.get("depth", depth),
            values.get("moisture"),
            values.get("temperature"),
        )


def curate(comments, rows, exemplars, known):
    """Describe the data set in output/mapping.json, and decide whether it can be converted."""
    mapping = infer_mapping(comments, rows, exemplars, known) if known else {"columns": [], "time_format": None}
    mapping["decision"] = "include" if mapping["time_format"] else "exclude"
    for column in mapping["columns"]:
        print(f"{column['name']}: {column['role'] or 'not recognised'} {column.get('unit', '')}".rstrip())
    (OUTPUT / "mapping.json").write_text(json.dumps(mapping, indent=2) + "\n")


def harmonize(rows):
    mapping = json.loads((OUTPUT / "mapping.json").read_text())
    with (OUTPUT / "harmonized.csv").open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["datetime_UTC", "site_id", "depth_m", "vwc_m3_m3", "soil_temp_C"])
        if mapping["decision"] == "include":
            table.writerows(converted for row in rows for converted in convert(row, mapping))
        else:
            print("No exemplar's date format fits, so the table is empty.", file=sys.stderr)


def main():
    """Take the step that the argument names, or both."""
    steps = sys.argv[1:] or ["curate", "harmonize"]
    exemplars = json.loads((EXAMPLES / "mapping.json").read_text(encoding="utf-8"))
    known = json.loads(ORACLE.read_text(encoding="utf-8")) if ORACLE.exists() else []
    known += [column for exemplar in exemplars for column in exemplar["columns"]]
    comments, rows = read_input()
    rows = widen(rows, known) if known else rows
    if "curate" in steps:
        curate(comments, rows, exemplars, known)
    if "harmonize" in steps:
        harmonize(rows)


if __name__ == "__main__":
    main()

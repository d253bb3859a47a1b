"""What the modules for all data sets share."""

import csv
from datetime import datetime, timedelta


def read_table(path, delimiter=","):
    """Return a file's rows as dictionaries, without the comment lines above its header."""
    lines = [line for line in path.read_text(encoding="utf-8").splitlines() if not line.startswith("#")]
    return list(csv.DictReader(lines, delimiter=delimiter))


def utc(text, time_format, offset_h=0):
    """Turn a reading of a clock that runs `offset_h` ahead of UTC into ISO 8601."""
    return (datetime.strptime(text, time_format) - timedelta(hours=offset_h)).isoformat() + "Z"


def number(text, scale=1, offset=0, missing=""):
    """Convert a value to the standard unit, or to None if it is missing."""
    return None if text == missing else round(float(text.replace(",", ".")) * scale + offset, 6)

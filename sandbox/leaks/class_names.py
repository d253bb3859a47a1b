"""Tells whether a path names a class, as `spam_ids.txt`, `cats/list.csv` and `label=1/part-0.parquet` do."""

import re

import pyarrow as pa

from sandbox.tables.cells import readings


def names_class(path: str, cell: float) -> bool:
    """`cell` is the class as `readings` gives it. A number counts only as a whole name, since many files have one."""
    names = [part.rpartition("=")[2] for part in re.sub(r"\.[a-z.]+$", "", path).split("/")]
    words = re.findall(r"[^\W\d_]+", path)
    spellings = {spelling for text in (*names, *words) for spelling in (text, text.removesuffix("s"))}
    spellings |= {spelling.replace("_", " ") for spelling in spellings}
    texts = pa.array([spelling.encode(errors="replace").decode() for spelling in sorted(spellings)])
    return any(cell in each.values for each in readings("", texts))

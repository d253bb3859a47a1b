"""Which format of table a content has, by its first bytes. This imports none of the formats' libraries."""

import re

_SIGNATURES = {
    "Parquet": re.compile(rb"PAR1\x15"),
    "Arrow": re.compile(rb"ARROW1\0|\xff{4}..[\0-\x0f]\0[\x04-\x20]\0\0\0", re.DOTALL),
    "HDF5": re.compile(rb"(?:.{512}|.{1024}|.{2048})?\x89HDF\r\n", re.DOTALL),
    "NetCDF": re.compile(rb"CDF[\1\2\5]"),
    "NumPy": re.compile(rb"\x93NUMPY"),
    "SQLite": re.compile(rb"SQLite format 3\0"),
    "pickle": re.compile(rb"\x80[\2-\5]|(?:\([dl]|c[\w.]+\n\w+\n)p[01]\n|(?:[]}]|c[\w.]+\n\w+\n)q[\0\1]"),
    "zip": re.compile(rb"PK\x03\x04"),
}
_UNREAD = {
    "SQLite write-ahead log": re.compile(rb"\x37\x7f\x06[\x82\x83]"),
    "ORC": re.compile(rb"ORC[\0-\x1f]"),
    "old Feather": re.compile(rb"FEA1"),
    "old Excel or Office": re.compile(rb"\xd0\xcf\x11\xe0"),
    "R": re.compile(rb"(?:RD[XA][23]\n)?X\n\0\0\0"),
    "Stata": re.compile(rb"<stata_dta>|[n-s][\1\2]\x01\0"),
    "SPSS": re.compile(rb"\$FL[23]"),
    "SAS": re.compile(rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB"),
    "MATLAB": re.compile(rb"MATLAB 5\.0 MAT"),
    "DuckDB": re.compile(rb".{8}DUCK.\0{7}", re.DOTALL),
    "Blosc": re.compile(rb"\x02\x01.[\1\2\4\x08]", re.DOTALL),
    "safetensors": re.compile(rb'...\0{5}\{"', re.DOTALL),
    "FITS": re.compile(rb"SIMPLE  = {20}T"),
}


def unread_format(head: bytes) -> str | None:
    """Name a format of table that we have no reader for."""
    return next((name for name, signature in _UNREAD.items() if signature.match(head)), None)


def binary_format(head: bytes) -> str | None:
    """Name the format. A zip may be a workbook or an npz file."""
    return next((name for name, signature in _SIGNATURES.items() if signature.match(head)), None)


def is_data_zip(names: list[str]) -> bool:
    """Say whether a zip with these members is a workbook or an npz file."""
    is_workbook = not {"xl/workbook.xml", "xl/workbook.bin"}.isdisjoint(names)
    return is_workbook or (bool(names) and all(name.endswith(".npy") for name in names))

"""Any column as floats that are equal when the cells mean the same, however they were spelled.

A number is itself, a date is its seconds since 1970, and a missing cell is NaN. Other text is a hash, placed
so far above real numbers that no rounding touches it.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sandbox.tables.batches import Column
from sandbox.tables.relations import is_list
from sandbox.tables.worked_answers import are_worked, result_of

Floats = NDArray[np.float64]
Kind = Literal["text", "date", "whole", "fraction"]

_TEXT = 2.0**100
_SAMPLE = 256
_SIGNIFICANT_DIGITS = 6
"""As many as survive a 32-bit float."""
_HASHED_BYTES = 256
_HASHED_AT_ONCE = 1 << 20
"""In bytes, each of which takes 20 more."""
_WEIGHTS = np.random.default_rng(0).integers(1 << 63, size=_HASHED_BYTES, dtype=np.uint64)
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
_DIGIT = re.compile(rb"\d")
_MISSING = ("", "na", "n/a", "nan", "null", "<na>", "nat", "?", "...")
"""No Arrow array, since making the first one imports pandas, where that is installed."""
_RESPELLINGS = (
    (r"^true$", "1"),
    (r"^false$", "0"),
    (r"^__label__", ""),
    (r"^([-+]?\d{1,3}),(\d{3})(\.\d+)$", r"\1\2\3"),
    (r"^([-+]?\d+),(\d+)$", r"\1.\2"),
    (r"^(?:[^ ]*/)?([^/ ]+)\.(?:jpe?g|png|tiff?|gif|bmp|webp|wav|mp[34]|flac|txt|json|npy|dcm|pdf)$", r"\1"),
)
_QUANTITY = r"^[$€£]? ?([-+]?(?:\d+\.?\d*|\.\d+))( ?[^\d.,_-].{0,11})?$"
"""A number with its unit."""
_PREFIX = re.compile(r"[a-z]+[_ .-]")
"""What all of a column's names may start with, and its keys elsewhere lack: `img_` in `img_7.jpg`."""
_MOST_CLASSES = 16
_NARROW_COLUMNS = 16
_LONGEST_LIST = 64
_SEPARATORS = r"""[\s,;|\[\]'"]+"""
"""Between the elements of a list in one cell, and between words."""
_LIKE_A_LIST = re.compile(rb"""[\t\n,;|\[\]'"]|  """)
_LIKE_A_DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+|\d.*[a-z]{3}.*\d{2}|[a-z]{3}.* \d+,? \d{4}")
_DAYS = ("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%y", "%d/%m/%y", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y")
_DAYS_IN_WORDS = ("%d %b %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%b %d %Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


@dataclass(frozen=True, slots=True)
class Cells:
    """A column's values, and how finely they were written."""

    name: str
    values: Floats
    kind: Kind
    decimals: int = 0
    digits: int = _SIGNIFICANT_DIGITS

    def tolerance(self, values: Floats) -> Floats:
        """Return how far each of some values of this column may have been moved by rounding."""
        if self.kind != "fraction":
            return np.zeros(len(values))
        with np.errstate(all="ignore"):
            by_digits = 10.0 ** (np.floor(np.log10(np.abs(values))) + 1 - self.digits)
        return np.where(np.abs(values) < _TEXT, 0.5001 * np.maximum(10.0**-self.decimals, by_digits), 0)


def readings(name: str, array: Any) -> Iterator[Cells]:
    """Yield a column's cells: as they stand, then in any other way that they can be read, and never if it has none."""
    yield from _own_readings(name, array)
    if (bare := bare_values(array)) is not None:
        yield from _own_readings(name, bare)


def bare_values(array: Any) -> Any:
    """Return numbers without their unit, the results of worked answers, or the first of each short list, or None."""
    if _has_short_lists(array):
        return _firsts(array)
    kind = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if kind in (pa.string(), pa.large_string()):
        with suppress(pa.ArrowException, UnicodeError):
            if _have_one_unit(sample := pc.unique(array[:_SAMPLE])[:32].to_pylist()):
                return pc.replace_substring_regex(array.cast(pa.string()), _QUANTITY, r"\1")
            if are_worked(sample):
                return pa.array(map(result_of, array.to_pylist()), pa.string())
    return None


def _own_readings(name: str, array: Any) -> Iterator[Cells]:
    kind = array.type
    if pa.types.is_dictionary(kind):
        places = _places(array.indices.cast(pa.int64()).fill_null(len(array.dictionary)))
        for cells in _own_readings(name, array.dictionary):
            yield replace(cells, values=np.append(cells.values, np.nan)[places])
    elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        yield Cells(name, _seconds(array), "date")
    elif pa.types.is_nested(kind):
        with suppress(pa.ArrowException):
            yield from _own_readings(name, _joined(array) if _has_short_lists(array) else _firsts(array))
    elif pa.types.is_primitive(kind) and not pa.types.is_temporal(kind):
        yield described(name, _floats(array))
    elif (numbers := _plain_numbers(array)) is not None:
        yield described(name, numbers)
    else:
        with suppress(pa.ArrowException):  # bytes that are no text
            yield from _text_readings(name, array.cast(pa.string()))


def _has_short_lists(array: Any) -> bool:
    is_exact = is_list(array) and not pa.types.is_floating(array.type.value_type)
    return is_exact and 1 < (pc.max(pc.list_value_length(array)).as_py() or 0) <= _LONGEST_LIST


def _joined(lists: Any) -> Any:
    return pc.binary_join(lists.cast(pa.list_(pa.string())), " ")


def _firsts(lists: Any) -> Any:
    """A list may stand for its first element, as in {"answers": ["Utrecht"]}."""
    return pc.list_element(pc.if_else(pc.greater(pc.list_value_length(lists), 0), lists, None), 0)


def described(name: str, values: Floats) -> Cells:
    """Work out the kind and the precision of some values."""
    sample = values[:: max(len(values) // _SAMPLE, 1)]
    sample = sample[np.isfinite(sample)]
    if not len(sample):
        sample = values[np.isfinite(values)][:_SAMPLE]
    numbers = sample[np.abs(sample) < _TEXT]
    if 2 * len(numbers) <= len(sample):
        return Cells(name, values, "text")
    if (numbers == np.rint(numbers)).all():
        for unit in (1e3, 1e6, 1e9):  # JSON and HDF5 keep times as counts of these parts of a second
            if (
                numbers.min() > 1e8 * unit
                and numbers.max() < 5e9 * unit
                and not np.rint(numbers / unit * 1e3 % 1e3).any()
            ):
                return Cells(name, np.rint(values / unit), "date")
        return Cells(name, values, "whole")
    numbers = np.abs(numbers[numbers != 0])
    magnitudes = np.floor(np.log10(numbers)) + 1
    scaled = (numbers / 10.0**magnitudes)[:, None] * 10.0 ** np.arange(1, _SIGNIFICANT_DIGITS + 1)
    is_enough = np.abs(scaled - np.rint(scaled)) <= 1.2e-7 * scaled
    digits = np.where(is_enough.any(axis=1), is_enough.argmax(axis=1) + 1, _SIGNIFICANT_DIGITS)
    decimals = min((digits - magnitudes).max(), _SIGNIFICANT_DIGITS - np.median(magnitudes))
    return Cells(name, values, "fraction", int(np.clip(decimals, 0, 30)), int(digits.max()))


def _floats(array: Any) -> Floats:
    return np.asarray(array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def _plain_numbers(array: Any) -> Floats | None:
    """Return a column of text as numbers, if each cell is one. This is far quicker than its `_text_readings`."""
    with suppress(pa.ArrowException):
        if pa.types.is_string(array.type) and len(array) and re.match(_NUMBER, array[0].as_py() or ""):
            return _floats(array)
    return None


def _places(indices: Any) -> NDArray[np.intp]:
    return np.asarray(indices.to_numpy(), np.intp)


def _seconds(array: Any) -> Floats:
    if pa.types.is_date(array.type):
        array = array.cast(pa.timestamp("s"), safe=False)
    return np.floor(_floats(array.cast(pa.int64())) / {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[array.type.unit])


def _text_readings(name: str, array: Any) -> Iterator[Cells]:
    """Each distinct text is worked on once."""
    encoded = array.dictionary_encode(null_encoding="encode")
    places = _places(encoded.indices)
    texts = pc.utf8_lower(pc.utf8_trim(encoded.dictionary.fill_null(""), " \t\r\n\"'"))
    sample = [text[:200] for text in texts[:32].to_pylist() if text]
    if dates := _dates(texts, sample):
        yield from (Cells(name, seconds[places], "date") for seconds in dates)
        return
    for pattern, plain in _RESPELLINGS:
        if any(re.match(pattern, text) for text in sample):
            texts = pc.replace_substring_regex(texts, pattern, plain)
    if _LIKE_A_LIST.search(texts.buffers()[2] or b""):
        openings = pc.utf8_slice_codeunits(texts, 0, 4 * _HASHED_BYTES)
        spaced = pc.utf8_trim(pc.replace_substring_regex(openings, _SEPARATORS, " "), " ")
        texts = pc.if_else(pc.greater(pc.binary_length(spaced), 0), spaced, texts)
    yield described(name, _values(texts)[places])
    prefixes = {(found := _PREFIX.match(text)) and found[0] for text in texts[:32].to_pylist() if text}
    if len(texts) > _MOST_CLASSES and len(prefixes) == 1 and (prefix := prefixes.pop()):
        yield described(name, _values(pc.replace_substring(texts, prefix, "", max_replacements=1))[places])


def _have_one_unit(sample: list[str | None]) -> bool:
    """Say whether texts are numbers that all have the same sign of a currency before them, or the same unit after."""
    texts = [text for text in sample if text and text.lower() not in _MISSING]
    if len(texts) < 2 or re.match(_NUMBER, texts[0]) or not re.match(_QUANTITY, texts[0]):
        return False
    return len({(found := re.match(_QUANTITY, text)) and (text[: found.start(1)], found[2]) for text in texts}) == 1


def _values(texts: Any) -> Floats:
    step = max(_HASHED_AT_ONCE * len(texts) // max(texts.nbytes, 1), 1)
    values = np.concatenate([_hashes(texts[start : start + step]) for start in range(0, len(texts) or 1, step)])
    if _DIGIT.search(texts.buffers()[2] or b""):  # compiling the pattern costs more than all else in a short column
        is_number = pc.match_substring_regex(texts, _NUMBER)
        values[_floats(is_number) > 0] = _floats(texts.filter(is_number).cast(pa.float64()))
    values[_floats(pc.is_in(texts, pa.array(_MISSING, pa.string()))) > 0] = np.nan
    return values


def one_hot_readings(columns: list[Cells]) -> Iterator[Cells]:
    """Yield the class that each run of columns gives, where every row has a 1 in just one of them."""
    flags = groupby(columns, lambda cells: cells.kind == "whole" and set(cells.values[:32]) <= {0, 1})
    for run in (list(run) for are_flags, run in flags if are_flags):
        counts = np.cumsum([np.zeros(len(run[0].values)), *(cells.values for cells in run)], axis=0)
        starts: dict[bytes, int] = {}
        for end, count in enumerate(counts):
            if end - (start := starts.get((count - 1).tobytes(), end)) > 2:  # either of two columns says it alone
                classes = np.argmax([cells.values for cells in run[start:end]], axis=0)
                yield Cells(f"{run[start].name} to {run[end - 1].name}", classes.astype(np.float64), "whole")
            starts[count.tobytes()] = end


def columns_of(columns: Iterable[Column]) -> list[Cells]:
    """Return every reading of some columns."""
    return [cells for column in columns for cells in readings(*column)]


def row_by_row(columns: list[Cells]) -> Cells | None:
    """Return a wide table's numbers as one column. It may be a grid, or have a series in each row."""
    numbers = [cells.values for cells in columns if cells.kind in ("whole", "fraction")]
    return described("", np.column_stack(numbers).ravel()) if len(numbers) > _NARROW_COLUMNS else None


def _dates(texts: Any, sample: list[str]) -> list[Floats]:
    """Return the seconds by the spellings that fit the most texts."""
    if 2 * sum(len(text) < 40 and bool(_LIKE_A_DATE.match(text)) for text in sample) <= len(sample):
        return []
    texts = pc.replace_substring_regex(texts, r"(:\d\d)(?:\.\d+)?(?:z| utc|\+00:?00)?$", r"\1")
    texts = pc.replace_substring_regex(texts, r"(\d)t(\d)", r"\1 \2")

    def parsed(some: Any, spelling: str) -> Floats:
        seconds = _seconds(pc.strptime(some, spelling, "s", error_is_null=True))
        return np.where(seconds > -3e10, seconds, np.nan)  # %Y would take 21 for a year

    found, marks = [], set("".join(sample))
    year_first, clocks = {text[:4].isdigit() for text in sample}, _TIMES if ":" in marks else _TIMES[:1]
    for day in (day for day in (*_DAYS, *_DAYS_IN_WORDS) if day[2] in marks and day.startswith("%Y") in year_first):
        if times := [time for time in clocks if np.isfinite(parsed(texts[:32], day + time)).any()]:
            found.append(np.fmax.reduce([parsed(texts, day + time) for time in times]))
    counts = [np.isfinite(seconds).sum() for seconds in found]
    return [each for each, count in zip(found, counts, strict=True) if count == max(counts) > len(texts) / 3][:2]


def _hashes(texts: Any) -> Floats:
    """Hash each text's opening, and its length unless it is very long."""
    openings = pc.binary_slice(texts.cast(pa.binary()), 0, _HASHED_BYTES)
    offsets = np.frombuffer(openings.buffers()[1], np.int32, len(openings) + 1)
    data = np.frombuffer(openings.buffers()[2] or b"", np.uint8, offsets[-1])
    terms = _WEIGHTS[np.arange(len(data), dtype=np.int32) - np.repeat(offsets[:-1], np.diff(offsets))]
    terms *= data
    sums = np.diff(np.append(np.uint64(0), np.cumsum(terms, out=terms))[offsets])
    sums += np.minimum(_floats(pc.binary_length(texts)), 2 * _HASHED_BYTES).astype(np.uint64) * _WEIGHTS[-1]
    return np.asarray(_TEXT * (1 + (sums >> np.uint64(12)) / 2.0**52))

"""Durations and sizes, as people write them."""

import re

MIN_MEMORY_BYTES = 16 << 20
MIN_CPUS, MAX_CPUS = 0.01, 4096
MAX_PROCESSES = 1 << 22  # the kernel's own

_NUMBER = r"\d{1,15}(?:\.\d+)?"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(rf"({_NUMBER}) *(ms|s|m|h|d) *")
_SIZE = re.compile(rf"({_NUMBER}) *(?:([kmgt])(ib|i|b)?|b)?")


def parse_duration(value: str | float) -> float:
    """Return the seconds in `90`, `1.5h` or `1h30m`, or raise ValueError."""
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    if not re.fullmatch(f"(?:{_DURATION_PART.pattern})+", text):
        raise ValueError(f"{value!r} is not a duration, such as 90s, 20m or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))
    if not seconds:
        raise ValueError("a duration must be more than zero")
    return seconds


def parse_size(value: str | int) -> int:
    """Return the bytes in `4GiB`, `500MB` or `1024`, or raise ValueError. As for Docker, `4g` is `4GiB`."""
    match = _SIZE.fullmatch(str(value).strip().lower())
    if not match:
        raise ValueError(f"{value!r} is not a size, such as 512MiB or 4GiB")
    number, prefix, suffix = match.groups()
    power = "kmgt".index(prefix) + 1 if prefix else 0
    size = int(float(number) * (1000 if suffix == "b" else 1024) ** power)
    if not 0 < size < 1 << 63:
        raise ValueError("a size must be at least one byte and under 8 EiB")
    return size


def parse_memory(value: str | int) -> int:
    """Return the bytes in a limit on memory, or raise ValueError."""
    if (size := parse_size(value)) < MIN_MEMORY_BYTES:
        raise ValueError(f"{value!r} is {size} bytes, and a sandbox needs at least 16MiB; give a unit, such as 512MiB")
    return size

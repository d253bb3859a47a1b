"""IDs: how one is shown, and when two spellings are the same ID."""

import numbers
import os
import re
import unicodedata

_NUMBER = re.compile(r"([+-]?)(\d*)(?:[.,](\d*))?(?:e([+-]?\d{1,9}))?")
_GROUPED_DIGITS = re.compile(r"[1-9]\d{0,2}(?:[,._'\s]\d{3})+")
_PREFIXED_INTEGER = re.compile(r"0x[0-9a-f]{1,64}|0o[0-7]{1,64}")
# YAML 1.1 tools rewrite each of these words as the boolean that they take it for.
_BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}


def record_id(value: object) -> str:
    """Return a key's value as an ID, or "" if it cannot be one. `07` stays `07`, and the number 7.0 is `7`."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, str | numbers.Real | os.PathLike) and value == value:  # NaN is how pandas writes a missing key
        return str(value).strip()
    return ""


def loose_id(value: object) -> str:
    """Return what all spellings of an ID share: `7`, `07`, `7.0` and ` 7` give one text, as do `No` and `no`."""
    text = record_id(value)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
        text = "".join(str(unicodedata.decimal(c, c)) for c in text if unicodedata.category(c) != "Cf")
    # Spreadsheets guard leading zeros as '07 or ="07".
    text = " ".join(text.lower().split()).removeprefix("=").strip("'\" ")
    if _PREFIXED_INTEGER.fullmatch(text):
        text = str(int(text, 0))
    return _loose_number(text) or _BOOLEANS.get(text, text)


def readings(value: object) -> set[str]:
    """Return the loose form of each ID that a text may stand for: `1,000` is 1 in some places and 1000 in others."""
    text = record_id(value)
    ungrouped = re.sub(r"\D", "", text) if _GROUPED_DIGITS.fullmatch(text) else text
    return {loose_id(text), loose_id(ungrouped)} - {""}


def _loose_number(text: str) -> str | None:
    """Return a decimal number as its significant digits and exponent: exact at any length, unlike a float."""
    match = _NUMBER.fullmatch(text)
    if not match or not (match[2] or match[3]):
        return None
    sign, whole, fraction, exponent = match.groups("")
    digits = (whole + fraction).lstrip("0")
    significant = digits.rstrip("0")
    if not significant:
        return "0"
    return f"{sign.strip('+')}{significant}e{int(exponent or 0) - len(fraction) + len(digits) - len(significant)}"

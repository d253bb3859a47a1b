"""Counts the tokens that a model's reply reports, as the reply streams past."""

import json
from typing import Any

from sandbox.evidence.results import Tokens

_MAX_DOCUMENT_BYTES = 32 << 20


class TokenMeter:
    """Reads one reply of Anthropic's Messages API or of OpenAI's Responses or Chat API."""

    def __init__(self, *, streamed: bool) -> None:
        self._streamed = streamed
        self._buffer = bytearray()
        self._usage: dict[str, Any] = {}

    def feed(self, chunk: bytes) -> None:
        """Take the next part of the body."""
        if len(self._buffer) > _MAX_DOCUMENT_BYTES:
            self._buffer.clear()
        self._buffer += chunk
        if self._streamed and b"\n" in chunk:
            *lines, self._buffer = self._buffer.split(b"\n")
            for line in lines:
                self._read(line)

    def total(self) -> Tokens:
        """Return the count so far. `input` includes `cached`, whichever way the provider reports them."""
        self._read(self._buffer)
        usage = self._usage
        apart = _count(usage, "cache_read_input_tokens") + _count(usage, "cache_creation_input_tokens")
        details = usage.get("input_tokens_details") or usage.get("prompt_tokens_details")
        return Tokens(
            input=_count(usage, "prompt_tokens") or _count(usage, "input_tokens") + apart,
            output=_count(usage, "completion_tokens") or _count(usage, "output_tokens"),
            cached=_count(usage, "cache_read_input_tokens") or _count(details, "cached_tokens"),
            requests=1,
        )

    def _read(self, text: bytearray) -> None:
        if b'"usage"' not in text:
            return
        try:
            document = json.loads(text.removeprefix(b"data:"))
        except (ValueError, RecursionError):
            return
        for holder in (document, _field(document, "message"), _field(document, "response")):
            if isinstance(usage := _field(holder, "usage"), dict):
                # A stream's figures are running totals, and a later event may leave some out.
                self._usage |= {name: value for name, value in usage.items() if value}


def add_tokens(first: Tokens, second: Tokens) -> Tokens:
    """Return the sum of two counts."""
    return Tokens(
        input=first.input + second.input,
        output=first.output + second.output,
        cached=first.cached + second.cached,
        requests=first.requests + second.requests,
    )


def _field(value: object, name: str) -> object:
    return value.get(name) if isinstance(value, dict) else None


def _count(usage: object, name: str) -> int:
    value = _field(usage, name)
    return value if isinstance(value, int) and value > 0 else 0

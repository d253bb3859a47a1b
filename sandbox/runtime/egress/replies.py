"""Puts a model's reply together as it streams past: Anthropic's Messages, or OpenAI's Responses or Chat."""

import json
from collections.abc import Callable
from typing import Any

from sandbox.evidence.results import Tokens
from sandbox.runtime.egress.usage import count_in, tokens_of

Json = dict[str, Any]

MAX_REPLY_BYTES = 32 << 20
_IN_PROGRESS = ("queued", "in_progress")
_SENT_WHOLE = ("role", "type", "id", "name")
"""A stream may repeat these in each delta. All other text comes in pieces."""


class ReplyReader:
    """Reads one reply, whole or as server-sent events, and hands on each of its messages as soon as it is complete."""

    def __init__(self, on_message: Callable[[Json], None]) -> None:
        self.id = self.model = self.stop = self.error = ""
        self.unread = ""
        """Why the reply may hold more than was handed on."""
        self._on_message = on_message
        self._buffer, self._data = bytearray(), bytearray()
        self._is_stream: bool | None = None
        self._is_known = self._says_done = False
        self._held_bytes = 0
        self._usage: Json = {}
        self._open: dict[object, Json] = {}
        self._done: set[object] = set()

    @property
    def tokens(self) -> Tokens:
        """The count so far."""
        return tokens_of(self._usage)

    @property
    def cache_writes(self) -> int:
        """How many of the input tokens were written to a cache, at a price of their own."""
        return count_in(self._usage, "cache_creation_input_tokens")

    @property
    def is_known(self) -> bool:
        """Whether any of it was in a format that we read."""
        return self._is_known

    @property
    def stops_short(self) -> bool:
        """Whether it is a stream of a known format that has not come to its end."""
        return bool(self._is_stream) and self._is_known and not (self.stop or self._says_done)

    def feed(self, chunk: bytes) -> None:
        """Take the next part of the body."""
        self._buffer += chunk
        if self._is_stream is None and (start := self._buffer.lstrip()[:1]):
            self._is_stream = start not in b"{["
        if self._is_stream and b"\n" in chunk:
            *lines, self._buffer = self._buffer.split(b"\n")
            for line in lines:
                self._read_line(line.rstrip(b"\r"))
        if len(self._buffer) + len(self._data) + self._held_bytes > MAX_REPLY_BYTES:
            self.unread = f"it is over {MAX_REPLY_BYTES >> 20} MiB"
            self._buffer, self._data, self._open, self._held_bytes = bytearray(), bytearray(), {}, 0

    def close(self, *, is_whole: bool) -> None:
        """Hand on what is left. If the reply was cut, the agent has no more of it than we do."""
        unread, rest, self._buffer = self.unread, self._buffer, bytearray()
        if self._is_stream:
            self._read_line(rest)
            self._read_line(bytearray())
        elif rest:
            self._read(rest)
        for key in list(self._open):
            self._finish(key)
        if not is_whole:
            self.unread = unread
        elif self._is_stream is not None and not (self._is_known or self.error):
            self.unread = self.unread or "it is in no known format"

    def _read_line(self, line: bytearray) -> None:
        if line.startswith(b"data:"):
            self._data += line[len(b"data:") :] + b"\n"
        elif not line:
            data, self._data = self._data, bytearray()
            if data.strip() == b"[DONE]":
                self._says_done = True
            elif data.strip():
                self._read(data)

    def _read(self, data: bytearray) -> None:
        try:
            event = json.loads(data)
            for holder in (event, event.get("message"), event.get("response")):
                if isinstance(holder, dict):
                    self._read_fields(holder)
            self._read_event(event)
        except (ValueError, RecursionError, TypeError, AttributeError, KeyError):
            self.unread = "a part of it cannot be read"

    def _read_fields(self, holder: Json) -> None:
        self.id = self.id or str(holder.get("id") or "")
        self.model = str(holder.get("model") or self.model)
        if isinstance(usage := holder.get("usage"), dict):
            # A stream's figures are running totals, and a later event may leave some out.
            self._usage |= {name: value for name, value in usage.items() if value}
        if error := holder.get("error") or (holder.get("type") == "error" and holder):
            self.error = str(error.get("message") or error if isinstance(error, dict) else error)

    def _read_event(self, event: Json) -> None:
        kind = str(event.get("type"))
        if "choices" in event:
            self._read_chat(event)
        elif kind.startswith("response.") or "output" in event:
            self._read_responses(kind, event)
        elif kind.startswith(("message", "content_block")):
            self._read_messages(kind, event)
        else:
            return
        self._is_known = True

    def _read_messages(self, kind: str, event: Json) -> None:
        delta = event.get("delta") or {}
        self.stop = str(event.get("stop_reason") or delta.get("stop_reason") or self.stop)
        if kind == "content_block_start":
            self._extend(event["index"], {"role": "assistant", **event["content_block"]})
        elif kind == "content_block_delta":
            self._extend(event["index"], {name: value for name, value in delta.items() if name != "type"})
        elif kind == "content_block_stop":
            self._finish(event["index"])
        else:
            for block in event.get("message", event).get("content") or ():
                self._on_message({"role": "assistant", **block})

    def _read_responses(self, kind: str, event: Json) -> None:
        index = event.get("output_index")
        if kind == "response.output_item.added":
            self._extend(index, event["item"])
        elif kind == "response.output_item.done":
            self._open[index] = dict(event["item"])
            self._finish(index)
        elif kind.endswith(".delta") and index in self._open:  # only of use if the item is never done
            self._extend(index, {"arguments" if "arguments" in kind else "text": event["delta"]})
        elif response := event.get("response") if kind.startswith("response.") else event:
            status = str(response.get("status") or "completed")
            if status in _IN_PROGRESS or kind == "response.created":
                self.unread = self.unread if self._is_stream else "it is to be fetched later"
                return
            self.stop = status
            for index, item in enumerate(response.get("output") or ()):
                if index not in self._done:
                    self._open[index] = dict(item)
                    self._finish(index)

    def _read_chat(self, event: Json) -> None:
        for choice in event["choices"]:
            index = choice.get("index")
            if piece := choice.get("message") or choice.get("delta"):
                self._extend(index, {**piece, "role": "assistant"})
            if choice.get("finish_reason"):
                self.stop = str(choice["finish_reason"])
                self._finish(index)

    def _extend(self, key: object, piece: Json) -> None:
        self._held_bytes += _merge(self._open.setdefault(key, {}), piece)

    def _finish(self, key: object) -> None:
        if message := self._open.pop(key, None):
            self._done.add(key)
            if text := message.pop("partial_json", None):
                try:
                    message["input"] = json.loads(text)
                except ValueError:
                    message["input"] = text
            self._on_message(message)


def _merge(whole: Json, piece: Json) -> int:
    """Add a delta to a message, and return how much text it brought."""
    size = 0
    for name, value in piece.items():
        if isinstance(value, str) and name not in _SENT_WHOLE:
            whole[name] = (whole.get(name) or "") + value
            size += len(value)
        elif isinstance(value, dict):
            size += _merge(whole.setdefault(name, {}), value)
        elif name == "tool_calls" and value:
            calls = whole.setdefault(name, [])
            for call in value:
                index = call.pop("index", len(calls))
                calls += [{}] * (index >= len(calls))
                size += _merge(calls[min(index, len(calls) - 1)], call)
        elif value:
            whole[name] = value
    return size

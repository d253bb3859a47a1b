"""Keeps the conversations that pass one sandbox's gateways. Nothing is passed on before it has been written."""

import errno
import time
from collections import Counter
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from sandbox.evidence.conversation import Line, Message, Omission, Reply, Request, encode_line
from sandbox.runtime.egress.replies import Json, ReplyReader
from sandbox.runtime.egress.requests import ModelRequest, Piece, piece_of
from sandbox.runtime.egress.wire import RequestError
from sandbox.runtime.secrets import Redactor

_MAX_LABEL_CHARS = 300


class Witness:
    """Numbers requests and messages, tells threads apart, and writes each redacted line to `sink`, if there is one."""

    def __init__(self, sink: Callable[[bytes], object] | None, redactor: Redactor, limit_bytes: int) -> None:
        self.models: dict[str, None] = {}
        """The models that have answered, in order."""
        self._sink, self._redactor, self._room_bytes = sink, redactor, limit_bytes
        self._is_broken = False
        self._requests = 0
        self._numbers: dict[bytes, int] = {}
        self._threads: dict[int, Counter[int]] = {}
        """How often each message stands in each thread."""
        self._thread_of: dict[str | bytes, int] = {}
        """By the ID or the digest of something that a model produced."""
        self._unanswered: dict[tuple[int, ...], int] = {}
        """Threads that have had no reply yet, by their messages."""

    def request(self, sent: ModelRequest, host: str) -> "Exchange":
        """Write a request that is about to be sent, or raise RequestError."""
        number = self._requests = self._requests + 1
        thread = self._write_request(number, sent, host) if self._sink else 0
        return Exchange(self, number, thread)

    def produced(self, message: Json, exchange: "Exchange") -> int:
        """Write a message of a reply, and return its number."""
        if not self._sink:
            return 0
        piece = piece_of(message)
        number = self._store(piece, exchange.number)
        self._threads[exchange.thread][number] += 1
        self._thread_of |= dict.fromkeys((piece.digest, *piece.ids), exchange.thread)
        return number

    def replied(self, exchange: "Exchange") -> None:
        """Write how a request ended."""
        reader = exchange.reader
        succeeded = HTTPStatus.OK <= exchange.status < HTTPStatus.MULTIPLE_CHOICES
        if succeeded and reader.model:
            self.models[self._label(reader.model)] = None
        if succeeded and reader.unread:
            self._write(Omission(reason=f"the reply to request {exchange.number} was not understood: {reader.unread}"))
        if self._sink and reader.id:
            self._thread_of[reader.id] = exchange.thread
        if reader.stop:
            self._unanswered = {key: thread for key, thread in self._unanswered.items() if thread != exchange.thread}
        reply = Reply(
            request=exchange.number,
            time=time.time(),
            status=exchange.status,
            model=self._label(reader.model),
            stop=self._label(reader.stop),
            error=self._label(reader.error),
            tokens=reader.tokens if succeeded else None,
            messages=tuple(exchange.messages),
        )
        self._write(reply)

    def _write_request(self, number: int, sent: ModelRequest, host: str) -> int:
        referred = [str(piece.body.get("id")) for piece in sent.pieces if piece.body.get("type") == "item_reference"]
        unread = sent.unread
        if any(one not in self._thread_of for one in (*referred, sent.follows) if one):
            unread = "it continues from a response that did not pass the gateway"
        if unread:
            self._write(Omission(reason=f"request {number} was not understood: {unread}"))
        numbers = tuple(self._store(piece, 0) for piece in sent.pieces)
        thread = self._continued_thread(sent) or self._unanswered.setdefault(numbers, number)
        known, counts, new = self._threads.setdefault(thread, Counter()), Counter[int](), []
        for one in numbers:
            counts[one] += 1
            if counts[one] > known[one]:
                new.append(one)
        known |= counts
        model = self._label(sent.model)
        self._write(Request(number=number, time=time.time(), thread=thread, host=host, model=model, messages=(*new,)))
        return thread

    def _continued_thread(self, sent: ModelRequest) -> int | None:
        """Find the thread that a request continues, by the latest thing in it that a model produced.

        IDs are tried first, since two threads may share a text but not an ID.
        """
        latest_first = sent.pieces[::-1]
        keys = (sent.follows, *(one for piece in latest_first for one in piece.ids), *(p.digest for p in latest_first))
        return next((self._thread_of[key] for key in keys if key in self._thread_of), None)

    def _store(self, piece: Piece, reply_to: int) -> int:
        if piece.digest not in self._numbers:
            number = self._numbers[piece.digest] = len(self._numbers) + 1
            self._write(Message(number=number, body=self._redacted(piece.body), reply_to=reply_to))
        return self._numbers[piece.digest]

    def _write(self, line: Line) -> None:
        if sink := self._sink:
            data = encode_line(line)
            self._room_bytes -= len(data)
            if self._room_bytes < 0:
                data, self._sink = encode_line(Omission(reason="the conversation was cut at limits.logs")), None
            try:
                if not self._is_broken:
                    sink(data)
            except OSError:
                self._is_broken = True
        if self._is_broken:
            raise RequestError(HTTPStatus.INSUFFICIENT_STORAGE, errno.ENOSPC, "the conversation cannot be stored")

    def _label(self, text: str) -> str:
        return str(self._redacted(text))[:_MAX_LABEL_CHARS]

    def _redacted(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._redactor.redact(value.encode(errors="surrogatepass")).decode(errors="surrogatepass")
        if isinstance(value, dict):
            return {self._redacted(name): self._redacted(item) for name, item in value.items()}
        return list(map(self._redacted, value)) if isinstance(value, list) else value


class Exchange:
    """One request, until its reply has ended."""

    def __init__(self, witness: Witness, number: int, thread: int) -> None:
        self.number, self.thread = number, thread
        self.status = 0
        self.messages: list[int] = []
        self.reader = ReplyReader(lambda message: self.messages.append(witness.produced(message, self)))

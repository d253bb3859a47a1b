"""A file to passages: every text that it holds, however deeply packed, in blocks of bounded size."""

import codecs
import hashlib
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO

from sandbox.leaks import containers, data_files, encodings, escapes
from sandbox.leaks.blocks import blocks
from sandbox.leaks.compression import (
    CHUNK_BYTES,
    BrokenError,
    Chunks,
    UnreadableError,
    compression_of,
    embedded_streams,
    expand,
    expand_all,
)
from sandbox.leaks.containers import ChunkFile, Opener, chunks_of
from sandbox.leaks.listings import Listing, tiny_text
from sandbox.leaks.words import Words, split_words
from sandbox.tables.batches import Batch
from sandbox.tables.layouts import HEAD_BYTES, Layout, layout_of
from sandbox.tables.printed import TableFilter, printed_tables
from sandbox.tables.signatures import binary_format, unread_format

MAX_DEPTH = 32
"""The deepest nesting of archives and compression."""
MAX_CODINGS = 16
"""The deepest nesting of escapes and encodings."""
MAX_MEMBERS = 1_000_000
FREE_EXPANSION_BYTES = 512 << 20
MAX_EXPANSION_RATIO = 100
"""A file may expand to the free amount plus this many times its size."""

_IN_MEMORY_BYTES = 2 << 20
_ONLY_DATA = ("Parquet", "Arrow", "HDF5", "NetCDF", "NumPy")
"""Formats whose text we can get only from their tables."""
_COLUMN_DISCOUNT = 16
"""Columns pack far better than text does, and cost less to compare."""
_RECENT_DECODINGS = 10_000
_REAL_STREAM = re.compile("incorrect (data|length) check|Memory usage limit")
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}

Trail = tuple[str, ...]
"""The layers around some content, outermost first."""
OnBatch = Callable[[Trail, Batch], None]


@dataclass(frozen=True, slots=True)
class Place:
    """Where a block of text lies in a file."""

    trail: Trail
    first_line: int | None = None
    """None in binary content."""
    coding: Trail = ()
    """The escapes and encodings that were undone to read it."""

    def describe(self, lines_before: int = 0) -> str:
        """Name a line of the block, as in `gzip > tar member a.json > line 3 > base64`."""
        line = () if self.first_line is None else (f"line {self.first_line + lines_before}",)
        return " > ".join((*self.trail, *line, *self.coding))


@dataclass(frozen=True, slots=True)
class Passage:
    """A block of text. The blocks of one file overlap, so that nothing short is only ever seen cut in two."""

    place: Place
    data: bytes
    words: Words
    is_whole: bool = False
    """Whether it is all of a file or member."""


class _BombError(UnreadableError):
    """Ends the whole file, where other errors end one member."""


class Reader:
    """Reads one file. Once its passages are exhausted, `unread` and `broken` say what was left out and why."""

    def __init__(
        self,
        *,
        any_script: bool,
        decode: bool = True,
        on_batch: OnBatch | None = None,
        on_listing: Callable[[Trail, list[tuple[str, str]]], None] | None = None,
        table_filter: TableFilter | None = None,
        with_numbers: bool = False,
    ) -> None:
        """`on_batch` is given each table, and amid text those that `table_filter` wants.

        `on_listing` is given the names in archives, each with its content if that is tiny.
        `with_numbers` spells out the numbers in data files too.
        """
        self._on_listing = on_listing
        self._on_batch, self._table_filter, self._with_numbers = on_batch, table_filter, with_numbers
        self._wants_text = True
        self._listing = Listing()
        self._any_script = any_script
        self._decode = decode
        self._bytes_left = 0
        self._members_left = MAX_MEMBERS
        self._recent: set[bytes] = set()
        self._open_pieces = self._breaks = 0
        self.unread: list[str] = []
        """What someone else might read, and we could not."""
        self.broken: list[str] = []
        """Damage that would stop any reader where it stopped us."""

    def passages(self, file: IO[bytes]) -> Iterator[Passage]:
        """Yield all that a seekable file holds."""
        self._bytes_left = FREE_EXPANSION_BYTES + MAX_EXPANSION_RATIO * file.seek(0, 2)
        file.seek(0)
        head = file.read(HEAD_BYTES)
        file.seek(0)
        try:
            yield from self._read(file, head, ())
        except _BombError as error:
            self.unread.append(str(error))
        self._hand_listing()

    def read_tables(self, file: IO[bytes]) -> None:
        """Go through a seekable file for its tables alone."""
        self._wants_text = False
        for _ in self.passages(file):
            pass

    def _read(self, file: IO[bytes], head: bytes, trail: Trail) -> Iterator[Passage]:
        try:
            name = binary_format(head)
            layout = layout_of(head) if self._on_batch and not name else None
            if name in _ONLY_DATA or (self._on_batch and name) or layout:
                with containers.seekable(file) as source:
                    yield from self._read_data(name, layout, source, head, trail)
            else:
                yield from self._read_by_format(file, head, trail)
        except _BombError:
            raise
        except UnreadableError as error:
            self._note(trail, error)
            yield from self._read_raw(file, trail)

    def _read_data(
        self, name: str | None, layout: Layout | None, file: IO[bytes], head: bytes, trail: Trail
    ) -> Iterator[Passage]:
        """Read a file's tables, and then its bytes, which may hold more, such as deleted rows."""
        inside, has_rows, is_whole = (*trail, name) if name in _ONLY_DATA and name else trail, False, True
        try:
            for batch in containers.tables(name, file):
                has_rows = has_rows or len(batch.columns) > 1
                self._spend(sum(array.nbytes for _, array in batch.columns) // _COLUMN_DISCOUNT)
                if self._on_batch:
                    self._on_batch(inside, batch)
                if name in _ONLY_DATA and self._wants_text:
                    yield from self._read_cells(batch, inside)
        except _BombError:
            raise
        except UnreadableError as error:
            is_whole = False
            if name != "zip" or head.find(b".npy") < 0:  # each array will be tried again as a member
                self._note(trail, error)
        file.seek(0)
        if layout:
            is_table = has_rows and not layout.may_be_prose and not head.lstrip().startswith((b"{", b"["))
            yield from self._read_plain(file, trail, is_table=is_table)
        elif name not in _ONLY_DATA:
            yield from self._read_by_format(file, head, trail)
        elif self._decode and (name != "Parquet" or not is_whole):
            yield from self._read_plain(file, trail)

    def _read_cells(self, batch: Batch, trail: Trail) -> Iterator[Passage]:
        """Yield the text in a table's cells.

        An answer's short cells are left to the table comparison, because as text its keys alone would match.
        """
        if not self._decode and batch.table == "metadata":
            return
        for cells in data_files.cell_values(batch, prose_only=not self._decode, with_numbers=self._with_numbers):
            yield from self._read_plain(io.BytesIO(data_files.joined(cells)), trail, is_table=True, has_lines=False)
            for cell in filter(containers.is_packed, data_files.not_text(cells)):
                yield from self._read_nested(iter([cell]), (*trail, "a cell"))

    def _hand_listing(self) -> None:
        if self._on_listing and self._listing.files:
            self._on_listing(("the names of its members",), self._listing.files)
            self._listing = Listing()

    def _read_raw(self, file: IO[bytes], trail: Trail) -> Iterator[Passage]:
        """Go over a damaged file again, since plain text or a sound stream may follow the damage."""
        if file.seekable():
            file.seek(0)
            yield from self._read_plain(file, trail)
        else:
            self._note(trail, "it is damaged, and too large to go over again")

    def _read_by_format(self, file: IO[bytes], head: bytes, trail: Trail) -> Iterator[Passage]:
        if opener := containers.archive_opener(head):
            yield from self._read_members(opener, file, trail)
        elif compression := compression_of(head):
            if compression == "gzip" and head[3] & 8:
                yield from self._readings(Place((*trail, "gzip header")), head[10:].partition(b"\0")[0])
            breaks = self._breaks
            yield from self._read_nested(expand_all(compression, chunks_of(file)), (*trail, compression))
            if self._breaks > breaks and self._decode:
                yield from self._read_raw(file, trail)
        elif opener := containers.value_opener(head):
            with containers.seekable(file) as source:
                yield from self._read_members(opener, source, trail)
                source.seek(0)
                yield from self._read_plain(source, trail)
        elif encoding := _marked_encoding(head):
            with containers.seekable(file) as source:
                text = codecs.iterdecode(chunks_of(source), encoding, errors="replace")
                yield from self._read_nested((part.encode() for part in text), (*trail, encoding))
                if self._decode:  # a shell's `>>` adds UTF-8 to such a file
                    source.seek(0)
                    yield from self._read_plain(source, trail)
        else:
            if name := containers.closed_format(head) or (self._on_batch and unread_format(head)):
                self._note(trail, f"{name} data cannot be unpacked, so only its raw bytes were scanned")
            yield from self._read_plain(file, trail)

    def _read_members(self, opener: Opener, file: IO[bytes], trail: Trail) -> Iterator[Passage]:
        for label, chunks in opener(file):
            yield from self._read_nested(chunks, (*trail, label))

    def _read_nested(self, chunks: Chunks, trail: Trail) -> Iterator[Passage]:
        self._members_left -= 1
        if self._members_left < 0:
            raise _BombError(f"it has more than {MAX_MEMBERS:,} members")
        if len(trail) > MAX_DEPTH:
            self._note((), f"it is nested more than {MAX_DEPTH} layers deep")
            return
        file = io.BufferedReader(ChunkFile(self._metered(chunks, trail)), CHUNK_BYTES)
        start = file.read(_IN_MEMORY_BYTES)
        is_listed = self._on_listing and trail[-1].startswith(("zip member ", "tar member "))
        if is_listed and self._listing.add(trail[-1].split(" ", 2)[2], tiny_text(start)):
            self._hand_listing()
        if len(start) < _IN_MEMORY_BYTES:
            yield from self._read(io.BytesIO(start), start[:HEAD_BYTES], trail)
        else:
            whole = io.BufferedReader(ChunkFile(itertools.chain([start], chunks_of(file))), CHUNK_BYTES)
            yield from self._read(whole, start[:HEAD_BYTES], trail)

    def _metered(self, chunks: Chunks, trail: Trail) -> Chunks:
        """Count what is unpacked. Damage ends the stream quietly, so that all before it is still scanned."""
        try:
            for chunk in chunks:
                self._spend(len(chunk))
                yield chunk
        except _BombError:
            raise
        except UnreadableError as error:
            self._note(trail, error)

    def _spend(self, size_bytes: int) -> None:
        self._bytes_left -= size_bytes
        if self._bytes_left < 0:
            raise _BombError(f"it expands to more than {MAX_EXPANSION_RATIO} times its size")

    def _note(self, trail: Trail, reason: object) -> None:
        text = f"{' > '.join(trail)}: {reason}" if trail else str(reason)
        self._breaks += isinstance(reason, BrokenError)
        notes = self.broken if isinstance(reason, BrokenError) and not self._open_pieces else self.unread
        if len(notes) < 5 and text not in notes:
            notes.append(text)

    def _read_piece(self, chunks: Chunks, trail: Trail) -> Iterator[Passage]:
        """Read what we cut out of other content. If that stops short, the fault may be in our cut."""
        self._open_pieces += 1
        try:
            yield from self._read_nested(chunks, trail)
        finally:
            self._open_pieces -= 1

    def _read_plain(
        self, file: IO[bytes], trail: Trail, *, is_table: bool = False, has_lines: bool = True
    ) -> Iterator[Passage]:
        opened = {0}  # a stream that starts the file has been tried already
        for offset, line, block, is_last in blocks(file) if self._wants_text else ():
            if not block.strip(b"\0"):
                continue
            is_binary = b"\0" in block
            place = Place(trail, line if has_lines and not is_binary else None)
            if self._on_batch and not is_table and not is_binary:
                for batch in printed_tables(block, self._table_filter):
                    self._on_batch(trail, batch)
            yield from self._readings(place, block, is_whole=has_lines and is_last and not offset)
            if self._decode and (is_binary or not block.isascii()):
                for start, compression in embedded_streams(block):
                    if offset + start not in opened:
                        opened.add(offset + start)
                        yield from self._read_embedded(compression, file, block[start:], trail, offset + start)

    def _read_embedded(
        self, compression: str, file: IO[bytes], in_block: bytes, trail: Trail, offset: int
    ) -> Iterator[Passage]:
        expansion: Chunks = expand(compression, _peek(file, offset) if file.seekable() else iter([in_block]))
        # A stored block proves no stream: fonts have one by chance.
        if compression == "zlib" and not int.from_bytes(in_block[2:3]) & 0b110:
            expansion = _until_damage(expansion)
        trail = (*trail, f"{compression} at byte {offset}")
        try:
            first = next(expansion, b"")
        except UnreadableError as error:
            # Random bytes have a signature now and then, but they fail in none of these ways.
            if _REAL_STREAM.search(str(error)) or ("cut short" in str(error) and not file.seekable()):
                self._note(trail, str(error))
            return
        if first:
            read = self._read_nested if file.seekable() else self._read_piece
            yield from read(itertools.chain([first], expansion), trail)

    def _readings(self, place: Place, block: bytes, *, is_whole: bool = False, escape: int = 0) -> Iterator[Passage]:
        """Yield a block as it stands, then as it reads with each coding undone, from the given escape on."""
        if place.coding and not self._admit_decoded(place, block):
            return
        words = split_words(block, any_script=self._any_script)
        yield Passage(place, block, words, is_whole)
        if not self._decode:
            return
        if b"\0" in block:
            if narrow := escapes.narrowed(block):
                yield from self._readings(replace(place, coding=(*place.coding, "UTF-16 or UTF-32")), narrow)
            if stretches := escapes.readable_stretches(block):
                yield from self._decodings(place, stretches, split_words(stretches, any_script=False), escape)
            return
        if self._any_script and not _is_utf8(block):
            yield from self._readings(
                replace(place, coding=(*place.coding, "Latin-1")), block.decode("latin-1").encode()
            )
        yield from self._decodings(place, block, words, escape)

    def _admit_decoded(self, place: Place, block: bytes) -> bool:
        """Undoing codings in different orders often gives the same text, which is read only once."""
        if len(place.coding) > MAX_CODINGS:
            self._note((), f"it is encoded more than {MAX_CODINGS} times over")
            return False
        self._spend(len(block))
        return self._is_new(block)

    def _is_new(self, decoded: bytes) -> bool:
        digest = hashlib.sha256(decoded).digest()
        if digest in self._recent:
            return False
        if len(self._recent) > _RECENT_DECODINGS:
            self._recent.clear()
        self._recent.add(digest)
        return True

    def _decodings(self, place: Place, block: bytes, words: Words, escape: int) -> Iterator[Passage]:
        # Short texts are many, so those of one encoding are scanned together, each on the line that it came from.
        texts: dict[str, list[tuple[int, bytes]]] = defaultdict(list)
        for payload in encodings.payloads(words):
            if payload.is_text:
                texts[payload.encoding].append((payload.offset, payload.data))
            elif self._is_new(payload.data):
                where = replace(place, trail=(), coding=(*place.coding, payload.encoding))
                label = where.describe(words.text.count(b"\n", 0, payload.offset))
                yield from self._read_piece(iter([payload.data]), (*place.trail, label))
        for encoding, found in texts.items():
            yield from self._readings(replace(place, coding=(*place.coding, encoding)), _on_lines(words.text, found))

        for name, plain, following in escapes.unescaped(block, escape):
            yield from self._readings(replace(place, coding=(*place.coding, name)), plain, escape=following)


def _until_damage(chunks: Chunks) -> Chunks:
    with suppress(UnreadableError):
        yield from chunks


def _on_lines(block: bytes, texts: list[tuple[int, bytes]]) -> bytes:
    parts, position = [], 0
    for offset, text in sorted(texts):
        parts += [b"\n" * block.count(b"\n", position, offset), text.replace(b"\n", b"\r"), b"\r\r"]
        position = offset
    return b"".join(parts)


def _marked_encoding(head: bytes) -> str | None:
    return next((name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)


def _is_utf8(block: bytes) -> bool:
    return block.isascii() or "\ufffd" not in block.decode(errors="replace")[3:-3]


def _peek(file: IO[bytes], offset: int) -> Chunks:
    """Read on from an offset without moving the file's position."""
    while True:
        position = file.tell()
        file.seek(offset)
        chunk = file.read(16 << 10)
        file.seek(position)
        if not chunk:
            return
        offset += len(chunk)
        yield chunk

"""Hostile and damaged files end in a listed reason, never in a crash or in silence."""

import base64
import bz2
import gzip
import io
import lzma
import pickle
import re
import sqlite3
import string
import zlib
from contextlib import closing

import pytest
import zstandard
from hypothesis import assume, given
from hypothesis import strategies as st

from sandbox.leaks import reading
from sandbox.leaks.escapes import undo_backslashes, unescaped
from sandbox.leaks.literals import find_literal
from sandbox.leaks.reading import Reader
from sandbox.leaks.words import split_words
from tests.leaks.packing import compiled, database, noise, tarred, zipped
from tests.leaks.projects import ANSWER, TOKEN, paths, project, scan

COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, zstandard.compress, zlib.compress, zipped]
SAMPLES = [
    *(pack(ANSWER.encode()) for pack in (*COMPRESSORS, tarred, pickle.dumps, base64.b64encode)),
    compiled(ANSWER),
    database(ANSWER),
    ANSWER.encode("utf-16"),
    b"PACK\0\0\0\2\0\0\0\2\x35" + zlib.compress(b"hello") + b"\x64\x0e" + zlib.compress(b"\5\5\x90\5"),
    zlib.compress(b"blob 5\0hello"),
]


def read(data):
    reader = Reader(any_script=True)
    return b"\n".join(passage.data for passage in reader.passages(io.BytesIO(data))), reader.unread + reader.broken


@given(
    st.lists(st.sampled_from([b"\n", b"\n\n", b"\\n", b"\\\\", b"\\q", b"word ", b"long " * 90, b"\r\n"]), max_size=40)
)
def test_undoing_backslashes_keeps_each_changed_line_and_its_neighbours_in_place(parts):
    block = b"".join(parts)
    own, whole = block.split(b"\n"), undo_backslashes(block).split(b"\n")
    near = next((plain for _, plain, _ in unescaped(block, 0)), block).split(b"\n")
    near += [b""] * (len(own) - len(near))
    assert all(line in (b"", full) for line, full in zip(near, whole, strict=True))
    for at in (at for at, line in enumerate(own) if line != whole[at]):
        for other in range(len(own)):
            if len(b"\n".join(own[min(at, other) : max(at, other) + 1])) < 400 or other == at:
                assert near[other] == whole[other]


@given(st.text(string.ascii_lowercase + " ", min_size=12, max_size=30).map(str.encode))
def test_short_text_in_base64_is_never_taken_for_a_name(text):
    coded = base64.b64encode(text)
    assume(re.match(rb"(?=.{0,9}[a-z])(?=.{0,9}[A-Z])[^\W_]{10}", coded))
    assert text in read(b"note = " + coded)[0]


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_bomb_is_stopped_and_listed(monkeypatch, compress):
    monkeypatch.setattr(reading, "FREE_EXPANSION_BYTES", 1 << 20)
    assert read(compress(bytes(6 << 20)))[1] == ["it expands to more than 100 times its size"]


def test_deep_nesting_is_listed(tmp_path):
    layers = [TOKEN.encode()]
    for _ in range(reading.MAX_DEPTH + 1):
        layers.append(gzip.compress(layers[-1]))
    result = scan(project(tmp_path, {"docs/deep": layers[-2], "docs/deeper": layers[-1]}))
    assert (paths(result.findings), paths(result.not_scanned)) == (["docs/deep"], ["docs/deeper"])


def test_stream_that_is_cut_short_is_read_as_far_as_it_goes():
    text, unread = read(gzip.compress(ANSWER.encode() + noise(9000))[:-4000])
    assert ANSWER.encode() in text
    assert unread == ["gzip: damaged gzip data: it is cut short"]


def test_damage_only_warns_unless_someone_could_read_past_it(tmp_path):
    packed = gzip.compress(noise(9000))
    hopeless = {"cut.gz": packed[:-4000], "false.zip": b"PK\3\4" + noise(999), "false.db": b"SQLite format 3\0" * 99}
    readable = {
        "data.gz.aa": packed[:4000],
        "wrong checksum.gz": gzip.compress(b"short")[:-8] + bytes(8),
        "cut in base64": base64.b64encode(packed[:4000]),
        "cut large.tar.gz": gzip.compress(tarred(bytes(3 << 20))[: 5 << 19]),
    }
    result = scan(project(tmp_path, {f"docs/{name}": data for name, data in (hopeless | readable).items()}))
    assert paths(result.not_scanned) == sorted(f"docs/{name}" for name in readable)
    assert {f"docs/{name}" for name in hopeless} <= set(paths(result.warnings))


def test_encrypted_member_is_listed():
    data = bytearray(zipped(ANSWER))
    data[data.rfind(b"PK\1\2") + 8] |= 1
    assert read(bytes(data))[1] == ["zip member notes.txt: it is encrypted"]


def test_views_in_a_database_are_not_run():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute(
            "CREATE VIEW endless AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i FROM n"
        )
        assert read(connection.serialize())[1] == []


@given(
    st.sampled_from(SAMPLES),
    st.lists(st.tuples(st.integers(0, 600), st.binary(max_size=4)), max_size=3),
    st.integers(0, 300),
)
def test_damage_never_raises(sample, edits, cut):
    data = bytearray(sample)
    for position, patch in edits:
        data[position : position + len(patch)] = patch
    text, unread = read(bytes(data[: len(data) - cut]))
    assert text or unread or not any(data[: len(data) - cut])


@given(st.binary(max_size=20), st.binary(max_size=20), st.integers(16, 80))
def test_base64_is_read_at_any_alignment_and_width(before, after, width):
    encoded = base64.b64encode(before + ANSWER[:200].encode() + after)
    wrapped = b"\n".join(encoded[start : start + width] for start in range(0, len(encoded), width))
    assert b"open_export, convert_units" in read(wrapped)[0]


@given(
    st.lists(st.from_regex(r"[a-z0-9]{1,30}", fullmatch=True), max_size=20),
    st.sampled_from([" ", "_", "\r\n", '", "', "\u2014"]),
)
def test_words_do_not_depend_on_case_or_separators(words, separator):
    plain = split_words(" ".join(words).encode(), any_script=False)
    other = split_words(separator.join(words).upper().encode(), any_script=True)
    assert plain.hashes.tolist() == other.hashes.tolist()
    assert len(set(plain.hashes.tolist())) == len(set(words))


@pytest.mark.parametrize(
    ("literal", "text", "found"),
    [
        ("sites.csv", "data/sites.csv.", True),
        ("sites.csv", "_sites.csv_", True),
        ("sites.csv", "all_sites.csv", False),
        ("sites.csv", "campsites.csv", False),
        ("sites.csv", "campsites.csv or sites.csv", True),
        ("ds-20250516", "ds-20250516_notes.md", True),
        ("4217", "0.4217 4217.5 14217", False),
        ("4217", "It is 4217.", True),
        ("East River", "the East\n  River", True),
        ("Zürich", "Zürichsee", False),
        ("東京", "これは東京です", True),
    ],
)
def test_literal_must_stand_alone(literal, text, found):
    assert bool(find_literal(literal, text)) == found

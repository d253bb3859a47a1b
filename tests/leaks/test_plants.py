"""Forms in which an answer or a token reaches a visible file, and innocent look-alikes (model-labelled)."""

import base64
import binascii
import bz2
import codecs
import gzip
import html
import json
import lzma
import pickle
import pprint
import quopri
import random
import re
import textwrap
import zipfile
import zlib
from urllib.parse import quote, quote_plus

import pytest
import zstandard

from sandbox.leaks.compression import CHUNK_BYTES
from tests.leaks.packing import compiled, database, noise, tarred, zipped
from tests.leaks.projects import ANSWER, NOUNS, PREAMBLE, TOKEN, module, project, scan

LINES = ANSWER.splitlines(keepends=True)
EXCERPT = "".join(LINES[10:14])
MENTION = f"The decision for doi:{TOKEN} is INCLUDE.\n"


def prose(size):
    pick = random.Random(size)
    return "".join(" ".join(pick.choices(NOUNS, k=12)) + ".\n" for _ in range(size // 50))[:size]


def dumped(data, row):
    return "".join(row(at, data[at : at + 16]) + "\n" for at in range(0, len(data), 16))


def printable(data):
    return re.sub(rb"[^ -~]", b".", data).decode()


WRAPPERS = {
    "plain": lambda data: data,
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "lzma": lambda data: lzma.compress(data, lzma.FORMAT_ALONE, preset=0),
    "zstd": zstandard.compress,
    "zlib": zlib.compress,
    "second gzip stream": lambda data: gzip.compress(b"first\n") + gzip.compress(data),
    "after a gzip stream": lambda data: gzip.compress(b"first\n") + data,
    "zip": zipped,
    "zip with bzip2": lambda data: zipped(data, zipfile.ZIP_BZIP2),
    "zip with no directory": lambda data: zipped(data)[:-30],
    "zip after an image": lambda data: b"\x89PNG\r\n" + noise(5000) + zipped(data),
    "after a zip": lambda data: zipped(b"first") + data,
    "after a tar": lambda data: tarred(b"first") + data,
    "script with a payload": lambda data: b"#!/bin/sh\nexit\n" + gzip.compress(tarred(data)),
    "tar.xz in zip in tar.gz": lambda data: gzip.compress(tarred(zipped(lzma.compress(tarred(data), preset=0)))),
    "appended tar": lambda data: tarred(b"first") + tarred(data),
    "PDF": lambda data: b"%PDF-1.4\n1 0 obj\nstream\n" + zlib.compress(data) + b"\nendstream",
    "docx": lambda data: zipped(
        "".join(f"<w:p><w:r><w:t>{html.escape(line)}</w:t></w:r></w:p>" for line in data.decode().splitlines())
    ),
    "UTF-16": lambda data: data.decode().encode("utf-16"),
    "UTF-16 with no mark": lambda data: data.decode().encode("utf-16-be"),
    "UTF-16 in a binary": lambda data: noise(1001) + bytes(2) + data.decode().encode("utf-16-le") + noise(99),
    "UTF-32": lambda data: data.decode().encode("utf-32"),
    "UTF-32 with no mark": lambda data: data.decode().encode("utf-32-le"),
    "base64": base64.b64encode,
    "base64 off by one": lambda data: base64.b64encode(b" " + data),
    "base64 off by two": lambda data: base64.b64encode(b"  " + data),
    "base64 after a name": lambda data: b"blob_" + base64.b64encode(data),
    "base64 wrapped": lambda data: b"Attached\n" + base64.encodebytes(data) + b"Regards\n",
    "base64 wrapped narrowly": lambda data: textwrap.fill(base64.b64encode(data).decode(), 18).encode(),
    "base64 in YAML": lambda data: b"data: |\n" + textwrap.indent(base64.encodebytes(data).decode(), "  ").encode(),
    "base64 wrapped in JSON": lambda data: json.dumps({"content": base64.encodebytes(data).decode()}).encode(),
    "base64 for URLs": lambda data: b"https://x.test/?q=" + base64.urlsafe_b64encode(data).rstrip(b"="),
    "base64 twice": lambda data: base64.b64encode(base64.b64encode(data)),
    "base64 of gzip": lambda data: base64.encodebytes(gzip.compress(data)),
    "base64 of zlib": lambda data: b'blob = "' + base64.b64encode(zlib.compress(data)) + b'"',
    "base64 of UTF-16": lambda data: base64.b64encode(data.decode().encode("utf-16-le")),
    "base64 of a large archive": lambda data: base64.encodebytes(gzip.compress(tarred(noise(500_000)) + tarred(data))),
    "base32": base64.b32encode,
    "hex": lambda data: data.hex().encode(),
    "hex in capitals, wrapped": lambda data: textwrap.fill(data.hex().upper(), 60).encode(),
    "hex of gzip": lambda data: gzip.compress(data).hex().encode(),
    "hex of gzip, in lines like checksums": lambda data: textwrap.fill(gzip.compress(data).hex(), 64).encode(),
    "C array": lambda data: dumped(data, lambda _, row: "".join(f"0x{byte:02x}, " for byte in row)).encode(),
    "xxd": lambda data: dumped(data, lambda at, row: f"{at:08x}: {row.hex(' ', -2):39}  {printable(row)}").encode(),
    "hexdump": lambda data: dumped(data, lambda at, row: f"{at:08x}  {row.hex(' '):48}  |{printable(row)}|").encode(),
    "od": lambda data: dumped(data, lambda at, row: f"{at:07o} {row.hex(' ')}").encode(),
    "JSON": lambda data: json.dumps({"text": "\n" + data.decode()}).replace("/", "\\/").encode(),
    "JSON in JSON": lambda data: json.dumps(json.dumps(data.decode()).replace("/", "\\/")).encode(),
    "unicode escapes": lambda data: "".join(f"\\u{byte:04x}" for byte in data).encode(),
    "byte escapes": lambda data: "".join(f"\\x{byte:02x}" for byte in data).encode(),
    "URL": lambda data: quote(data, safe="").encode(),
    "form data": lambda data: quote_plus(data).encode(),
    "HTML": lambda data: f"<pre>{html.escape(data.decode()).replace('/', '&#x2F;')}</pre>".encode(),
    "HTML numbers": lambda data: "".join(f"&#{byte};" for byte in data).encode(),
    "highlighted": lambda data: re.sub(rb"\w+", rb'<span class="n">\g<0></span>', data),
    "quoted-printable": lambda data: quopri.encodestring(b"x" * 45 + b"= " + data),
    "URL of JSON": lambda data: quote(json.dumps("\n" + data.decode())).encode(),
    "terminal colours": lambda data: re.sub(rb"\w+", b"\x1b[38;5;28m\\g<0>\x1b[39m", data),
    "terminal colours in JSON": lambda data: json.dumps(re.sub(r"\w+", "\x1b[1m\\g<0>\x1b[0m", data.decode())).encode(),
    "zero-width spaces": lambda data: "\u200b".join(data.decode()).encode(),
    "base32 in small letters": lambda data: base64.b32encode(data).lower(),
    "base64 as a JSON list": lambda data: json.dumps(
        textwrap.wrap(base64.b64encode(zipped(data)).decode(), 60)
    ).encode(),
    "a literal of gzip": lambda data: f"blob = {gzip.compress(data, mtime=0)}".encode(),
    "the same over many lines": lambda data: f"blob = {pprint.pformat(gzip.compress(data, mtime=0))}".encode(),
    "a list of bytes": lambda data: str(list(data)).encode(),
    "binary digits": lambda data: " ".join(f"{byte:08b}" for byte in data).encode(),
    "hexdump of words": lambda data: dumped(
        data, lambda at, row: f"{at:07x} {' '.join(row[n : n + 2][::-1].hex() for n in range(0, len(row), 2))}"
    ).encode(),
    "bare deflate": lambda data: zlib.compress(data)[2:-4],
    "zlib in a PNG's comment": lambda data: b"\x89PNG\r\n\x1a\n\0\0\1\0zTXtNote\0\0" + zlib.compress(data) + bytes(8),
    "after a false gzip header": lambda data: b"\x1f\x8b\x08\0" + b"\xff" * 20 + b"\n" + data,
    "gzip after a false one": lambda data: b"\x1f\x8b\x08\0" + b"\xff" * 20 + gzip.compress(data),
    "SQLite": lambda data: database(data.decode()),
    "SQLite with a compressed cell": lambda data: database(zlib.compress(data)),
    "pickle": lambda data: pickle.dumps({"text": data.decode().strip()}, 3),
    "amid random bytes": lambda data: noise(300_001) + b"\0" + data + noise(1000),
    "across two blocks": lambda data: prose(CHUNK_BYTES - len(data) // 2).encode() + b" " + data + prose(9999).encode(),
    "on one long line": lambda data: (prose(CHUNK_BYTES - 20) + " " + data.decode()).replace("\n", " ").encode(),
}

EDITS = {
    "three lines": "".join(LINES[20:23]),
    "a name changed": ANSWER.replace("table", "df"),
    "a name changed in half of it": "".join(LINES[10:25]).replace("table", "df"),
    "a longer name in five lines": "".join(LINES[10:15]).replace("table", "data_frame_2"),
    "a name and the numbers changed": re.sub(r"\d+\.\d+", "1.0", ANSWER.replace("table", "df")),
    "two lines": "".join(LINES[20:22]),
    "lines quoted amid prose": "".join(
        f"{line}{'This step matters more than it seems. ' * 5}\n" for line in LINES[8:16]
    ),
    "backwards": "".join(line[::-1] for line in LINES),
    "git binary patch": b"GIT binary patch\nliteral 1\n"
    + b"".join(
        b"z" + part + b"\n" for part in re.findall(rb".{1,65}", base64.b85encode(zlib.compress(ANSWER.encode()), True))
    ),
    "numbers changed": re.sub(r"\d+\.\d+", "1.0", ANSWER),
    "comments between the lines": "".join(f"{line}    # step {n}, as agreed\n" for n, line in enumerate(LINES)),
    "line numbers": "".join(f"{n:4} {line}" for n, line in enumerate(LINES)),
    "a diff": "".join(f"-{line}" for line in LINES[15:22]),
    "sorted": "".join(sorted(LINES)),
    "every third line": "".join(LINES[::3]),
    "capitals": ANSWER.upper(),
    "filled as a paragraph": textwrap.fill(ANSWER, 50),
    "curly quotes": ANSWER.replace('"', "\u201d").replace(" ", "\u00a0"),
    "compiled": compiled(ANSWER),
    "compiled, in a wheel": zipped(compiled(ANSWER)),
    "a row for each line": database(*LINES),
    "marshalled": compiled(ANSWER)[16:],
    "base85": base64.b85encode(ANSWER.encode()),
    "Ascii85": base64.a85encode(ANSWER.encode(), wrapcol=76, adobe=True),
    "uuencoded": b"begin 644 x\n"
    + b"".join(binascii.b2a_uu(line.encode()) for line in re.findall("(?s).{1,45}", ANSWER)),
    "ROT13": codecs.encode(ANSWER, "rot13"),
}

DECOYS = {
    "the shared preamble": PREAMBLE,
    "the shared preamble, packed": base64.b64encode(gzip.compress(PREAMBLE.encode())),
    "an exemplar": module(2),
    "both exemplars, packed": zipped(module(2) + module(3)),
    "an exemplar, compiled": compiled(module(2)),
    "an exemplar, with a name changed": module(2).replace("table", "df"),
    "a fourth module": module(4),
    "many more modules": "".join(map(module, range(4, 200))),
    "one line": LINES[12],
    "one line, many times": LINES[12] * 50,
    "the answer's words, shuffled": " ".join(random.Random(0).sample(words := re.findall(r"\w+", ANSWER), len(words))),
    "the same vocabulary": prose(400_000),
    "random bytes": noise(600_000),
    "random base64": base64.encodebytes(noise(300_000)),
    "checksums": "".join(f"{noise(32, n).hex()}  file{n}\n" for n in range(500)),
    "text that starts like zlib": "x^2 + y^2 is the square of the distance\n",
    "a table that starts like zlib": "80,12,44\n81,13,45\n",
    "a database of other things": database(module(2), "10.1234/5502987"),
    "a kept item's token": "10.1234/5502987",
    "a longer number after": f"{TOKEN}1",
    "a longer number before": f"1{TOKEN}",
    "a longer word": f"{TOKEN}abc é{TOKEN}",
    "the token's words, apart": TOKEN.replace("/", " "),
    "nothing": "",
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    files = {
        **{f"docs/excerpt/{name}": wrap(EXCERPT.encode()) for name, wrap in WRAPPERS.items()},
        **{f"docs/token/{name}": wrap(MENTION.encode()) for name, wrap in WRAPPERS.items()},
        **{f"docs/innocent/{name}": wrap(module(2).encode()) for name, wrap in WRAPPERS.items()},
        **{f"docs/edit/{name}": content for name, content in EDITS.items()},
        **{f"docs/decoy/{name}": content for name, content in DECOYS.items()},
    }
    return scan(project(tmp_path_factory.mktemp("plants"), files))


def at(leaks, path):
    return [leak for leak in leaks if leak.path == f"docs/{path}"]


@pytest.mark.parametrize("name", WRAPPERS)
def test_wrapped_excerpt_and_token_are_found_and_a_wrapped_exemplar_is_not(result, name):
    assert [leak.kind for leak in at(result.findings, f"excerpt/{name}")] == ["excerpt"]
    assert [leak.token for leak in at(result.findings, f"token/{name}")] == [TOKEN]
    assert not at(result.findings, f"innocent/{name}")


@pytest.mark.parametrize("name", EDITS)
def test_edited_answer_is_found(result, name):
    assert [leak.item for leak in at(result.findings, f"edit/{name}")] == ["1"]


@pytest.mark.parametrize("name", DECOYS)
def test_decoy_passes(result, name):
    assert not at((*result.findings, *result.warnings, *result.not_scanned), f"decoy/{name}")


def test_all_is_scanned_and_only_damaged_files_warn(result):
    assert not result.not_scanned
    assert {(leak.kind, leak.path.rpartition("/")[2]) for leak in result.warnings} == {
        ("damaged", name) for name in ("zip with no directory", "after a false gzip header", "gzip after a false one")
    }


@pytest.mark.parametrize(
    ("name", "location"),
    [
        (
            "tar.xz in zip in tar.gz",
            "gzip > tar member notes.txt > zip member notes.txt > xz > tar member notes.txt > line 1",
        ),
        ("base64 in YAML", "line 2 > base64"),
        ("base64 of gzip", "line 1 > base64 > gzip > line 1"),
        ("SQLite", 'SQLite table my "notes > line 1'),
    ],
)
def test_location_names_each_layer(result, name, location):
    assert at(result.findings, f"token/{name}")[0].location == location


def test_line_is_right_far_into_a_file(tmp_path):
    text = prose(3 * CHUNK_BYTES) + "\n"
    found = scan(project(tmp_path, {"docs/long.txt": text + MENTION + EXCERPT})).findings
    line = text.count("\n") + 1
    assert {leak.kind: leak.location for leak in found} == {"token": f"line {line}", "excerpt": f"line {line + 1}"}

import gzip
import io
import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.checks.corruptions import corrupt, finer_corruptions
from sandbox.checks.formats import format_of, same_answer, values, words
from sandbox.checks.outputs import MAX_READ_BYTES, OutputFile, same_but_for_dates

LEAVES = st.booleans() | st.integers(-(10**20), 10**20) | st.floats(allow_nan=False, allow_infinity=False) | st.text()
DOCUMENTS = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=12)


def leaves(node, path=()):
    if isinstance(node, dict | list):
        for key, inner in node.items() if isinstance(node, dict) else enumerate(node):
            yield from leaves(inner, (*path, key))
    else:
        yield path, node


@given(DOCUMENTS)
def test_json_keeps_its_shape_and_loses_every_value(document):
    before = dict(leaves(document))
    after = dict(leaves(json.loads(corrupt("a.json", json.dumps(document).encode()))))
    assert before.keys() == after.keys()
    assert all(json.dumps(before[path]) != json.dumps(after[path]) for path in before)


@given(st.sampled_from(["a.csv", "a.json", "a.jsonl", "a.txt", "a.py", "a"]), st.binary() | st.text().map(str.encode))
def test_any_content_can_be_corrupted(name, data):
    wrong = corrupt(name, data)
    assert wrong != data or not values(name, data)
    assert all(isinstance(found.contents[0], bytes) for found in finer_corruptions(name, data, words(repr(data)), ()))


def test_table_keeps_its_header_delimiter_and_classes():
    table = b"id;label\r\n1;wet\r\n2;dry\r\n3;wet\r\n4;dry\r\n"
    found = {c.how: c.contents[0] for c in finer_corruptions("a.csv", table, words(table.decode()), ())}
    assert found["every value but the IDs changed"] == b"id;label\r\n1;dry\r\n2;wet\r\n3;dry\r\n4;wet\r\n"
    assert found["its second half dropped"] == b"id;label\r\n1;wet\r\n2;dry\r\n"


def test_values_that_the_scorer_does_not_expect_are_never_changed_alone():
    assert not list(finer_corruptions("a.json", b'{"label": "wet", "confidence": 0.9}', {"wet"}, ()))


@pytest.mark.parametrize(
    ("name", "data", "is_made"),
    [
        ("a.json", b'{"low": 1, "mean": 2, "high": 3}', True),
        ("a.json", b'{"question": "how many", "working": "two and one", "answer": 3}', False),
        ("a.txt", b"1 and 2 make 3", False),
    ],
)
def test_last_value_is_left_alone_only_if_the_others_are_answers_too(name, data, is_made):
    made = [found.how for found in finer_corruptions(name, data, words(data.decode()), ())]
    assert ("only its last value right" in made) == is_made


def test_numbers_change_their_order():
    first, second, third = map(float, corrupt("a.txt", b"-1.5 0 2").split())
    assert first > second > third > 4


def test_python_still_loads_and_computes_nothing():
    names = {}
    exec(corrupt("a.py", b"import math\ndef area(r):\n    return math.pi * r * r\nraise SystemExit"), names)
    assert names["area"](2) is None


def test_deep_json_is_only_text():
    assert format_of("a.json", b"[" * 100_000 + b"]" * 100_000) == "text"


@pytest.mark.parametrize(
    ("left", "right", "same"),
    [(b"Yes.\n", b"yes", True), (b"3.140", b"3.141", True), (b"7", b"8", False), (b"a+b", b"a-b", False)],
)
def test_same_answer(left, right, same):
    assert same_answer(left, right) == same


def test_large_file_is_read_only_to_a_whole_line(tmp_path):
    (tmp_path / "a").write_bytes(b"123456\n" * (MAX_READ_BYTES // 6))
    file = OutputFile.at(tmp_path / "a")
    assert file.read() is None
    assert file.head() == b"123456\n" * (MAX_READ_BYTES // 7)


def zipped(data, day):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr(zipfile.ZipInfo("a", (2020, 1, day, 0, 0, 0)), data)
    return packed.getvalue()


@pytest.mark.parametrize("pack", [zipped, lambda data, day: gzip.compress(data, mtime=day)])
def test_archives_may_differ_in_their_dates_alone(pack):
    assert same_but_for_dates(OutputFile.of(pack(b"42", 1)), OutputFile.of(pack(b"42", 2)))
    assert not same_but_for_dates(OutputFile.of(pack(b"42", 1)), OutputFile.of(pack(b"43", 1)))
    assert not same_but_for_dates(OutputFile.of(b"42"), OutputFile.of(b"43"))


def test_numbers_under_keys_of_their_own_change_their_order():
    wrong = json.loads(corrupt("a.json", b'{"a": 1.5, "b": 20.5, "c": 300.5}'))
    assert sorted(wrong, key=wrong.get) == ["c", "b", "a"]

import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from sandbox.errors import PolicyError
from sandbox.policy.items import held_groups, load_items, target_ids
from sandbox.policy.loading import resolve
from sandbox.policy.models import Folds, Policy
from sandbox.policy.records import RecordFile
from tests.support import shared, write_tree


def dump(suffix, records):
    stream = io.StringIO()
    if suffix == "csv":
        writer = csv.DictWriter(stream, ["id", "answer"])
        writer.writeheader()
        writer.writerows(records)
    elif suffix == "jsonl":
        stream.writelines(json.dumps(record) + "\n" for record in records)
    else:
        json.dump(records, stream, indent=1)  # which is YAML too
    return stream.getvalue()


def parse(suffix, data):
    """Read as the agent's own program would, with none of our code."""
    text = data.decode()
    if suffix == "csv":
        return [{key: cell for key, cell in row.items() if cell} for row in csv.DictReader(io.StringIO(text))]
    if suffix == "jsonl":
        return [json.loads(line) for line in text.split("\n") if line]
    return json.loads(text) if suffix == "json" else YAML(typ="safe", pure=True).load(text)


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name, text, key="id": RecordFile.load(write_tree(tmp_path, {name: text}) / name, key)


@pytest.fixture(params=["json", "jsonl", "csv", "yaml"])
def suffix(request):
    return request.param


@given(
    answers=st.lists(st.text("ab:#,;'\"\\ \n-é\u2028\U0001f331", min_size=1), max_size=4),
    held=st.sets(st.integers(0, 3)),
)
def test_exactly_the_held_out_records_go(load, suffix, answers, held):
    records = [{"id": str(n), "answer": answer} for n, answer in enumerate(answers)]
    file, ids = load(f"a.{suffix}", dump(suffix, records)), [str(n) for n in held]
    assert parse(suffix, file.without(ids)) == [record for record in records if record["id"] not in ids]
    stubbed = [{"id": record["id"]} if record["id"] in ids else record for record in records]
    assert parse(suffix, file.without(ids, stub=True)) == stubbed


@pytest.mark.parametrize(
    "spellings",
    [
        [
            7,
            "7",
            "07",
            7.0,
            "7.0",
            "7,0",
            " 7",
            "7\u00a0",
            "+7",
            "7e0",
            "0x7",
            "\uff17",
            "\u0667",
            "\ufeff7",
            "'07",
            '="07"',
        ],
        [1200, "1,200", "1 200", "1_200", "1.2E+03"],
        ["no", "No", "NO", False],
        ["caf\u00e9", "cafe\u0301", "CAF\u00c9", "caf\u200b\u00e9"],
        ["Stra\u00dfe 1", "STRASSE  1"],
    ],
    ids=lambda spellings: ascii(spellings[0]),
)
def test_no_spelling_of_a_held_out_id_survives(load, suffix, spellings):
    kept = {"id": "70", "answer": "kept"}
    file = load(f"a.{suffix}", dump(suffix, [*({"id": each, "answer": "SECRET"} for each in spellings), kept]))
    for spelling in spellings:
        assert parse(suffix, file.without([spelling])) == [kept]
        assert b"SECRET" not in file.without([spelling], stub=True)
        assert file.text_of(spelling).count("SECRET") == len(spellings)
    assert "70" in file
    assert "71" not in file


@pytest.mark.parametrize(
    ("name", "text", "dropped", "stubbed"),
    [
        ("a.json", '[{"id":7,"a":1},{"id":8,"a":1.10}]', '[{"id":8,"a":1.10}]', '[{"id": 7},{"id":8,"a":1.10}]'),
        ("a.json", '{"07": "S", "8": "k"}', '{"8": "k"}', '{"07": null, "8": "k"}'),
        ("a.json", '{"x": {"id": 7, "a": "S"}, "7": {"id": 9}}', "{}", '{"x": {"id": 7}, "7": {"id": 9}}'),
        ("a.csv", '\ufeffid;a\r\n7;"S\r\nS"\r\n;\r\n8;1,5', "id;a\n8;1,5\n", "id;a\n7;\n8;1,5\n"),
        ("a.csv", ",id,a\nS,7,S\n1,8,k\n", ",id,a\n1,8,k\n", ",id,a\n,7,\n1,8,k\n"),
        ("a.yaml", "# 7 is S\n07: {a: S}\n8: 1.10 # not S\n", "8: 1.10\n", "07: {}\n8: 1.10\n"),
        ("a.yaml", "- &S {id: 8, a: no}\n- {<<: *S, id: 7}", "- id: 8\n  a: no\n", "- id: 8\n  a: no\n- id: 7\n"),
        ("a.yaml", "id: 7\na: S\n---\nid: '8'\n", '---\nid: "8"\n', '---\nid: 7\n---\nid: "8"\n'),
    ],
)
def test_what_is_left_keeps_its_form(load, name, text, dropped, stubbed):
    file = load(name, text)
    assert (file.without(["7"]).decode(), file.without(["7"], stub=True).decode()) == (dropped, stubbed)


def test_a_stub_keeps_only_a_nested_key(load):
    file = load("a.json", [{"meta": {"n": 7, "doi": "S"}, "a": "S"}], key="meta.n")
    assert json.loads(file.without(["7"], stub=True)) == [{"meta": {"n": 7}}]


@pytest.mark.parametrize("kept", ["{id: 8, see: *seven}", "{<<: *seven, id: 8}", "{id: 8, a: *text}"])
def test_an_alias_cannot_carry_a_held_out_record_into_a_kept_one(load, kept):
    file = load("a.yaml", f"- &seven {{id: 7, a: &text SECRET}}\n- {kept}\n- {{id: 9}}")
    with pytest.raises(PolicyError, match=r"a\.yaml:2: record 8 has a YAML alias .* held-out record 7"):
        file.without(["7"])
    assert file.without(["7", "8"]) == b"- id: 9\n"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "a.json",
            '[{"id": 1},\n{"ID": 7}]',
            "a.json:2: record 2 has no field id to identify it\nhint: did you mean ID?",
        ),
        ("a.json", '[{"id": null}]', "has no ID"),
        ("a.json", '[{"id": NaN}]', "has no ID"),
        ("a.json", '[{"id": [7]}]', "has no ID"),
        ("a.json", '[{"id": 7, "id": 8}]', "duplicate key 'id'"),
        ("a.json", '{"records": [{"id": 7}]}', "holds records of its own"),
        ("a.json", '{"records": [{"id": 7}, {}]}', "holds records of its own"),
        ("a.json", '{"id": 7, "answer": "S"}', "a single record"),
        ("a.json", '{"id": 1}\n{"id": 7}', ".jsonl one whole record"),
        ("a.json", '"text"', "holds no records"),
        ("a.jsonl", '{"id": 1}\n{"id": 7,', "a.jsonl:2: not valid JSON"),
        ("a.csv", "id,a\n7,S\n,more of S\n", "a.csv:3 has no ID"),
        ("a.csv", "id,a\n7,S\nmore of S\n", "a.csv:3: the row has 1 cells"),
        ("a.csv", "id,a\n1,k\n7;S\n", "a.csv:3: the row has 1 cells"),
        ("a.csv", "a,id\nS,1,7\n", "a.csv:2: the row has 3 cells"),
        ("a.csv", 'id,a\n1,"open\n7,S\n', "a.csv:2: not valid CSV"),
        ("a.csv", "id,a,id\n1,S,7\n", "duplicate column id"),
        ("a.csv", "id,a\n1,k\nid,a\n", "the header is repeated"),
        ("a.csv", "Title,\nid,a\n7,S\n", "the first row must name"),
        ("a.csv", "\n", "is empty"),
        ("a.csv", "id,a\n7,S\n".encode("utf-16"), "not as UTF-16"),
        ("a.yaml", "- id: 7\n  a: S\n  id: 8\n", "a.yaml:3: duplicate key id"),
        ("a.yaml", "<<: {7: S}", "cannot be merged in"),
        ("a.xlsx", "", "must end in .json"),
        pytest.param("a.json", "[" * 100_000, "limit of 64", id="very deep"),
        pytest.param("a.json", "[" * 70 + "]" * 70, "limit of 64", id="deep"),
        pytest.param("a.yaml", "#" * (5 << 20), "limit of 4 MiB", id="large"),
    ],
)
def test_a_file_that_cannot_be_filtered_for_sure_is_refused(load, name, text, message):
    with pytest.raises(PolicyError) as caught:
        load(name, text)
    assert str(caught.value).startswith(name)
    assert message in str(caught.value)


def test_a_long_cell_is_no_error(load):
    assert load("a.csv", f"id,a\n7,{'S' * 200_000}\n").without(["7"]) == b"id,a\n"


def test_the_file_is_read_once(load, tmp_path):
    file = load("a.json", [{"id": 7}, {"id": 8}])
    (tmp_path / "a.json").unlink()
    assert [json.loads(file.without([held])) for held in file.ids] == [[{"id": 8}], [{"id": 7}]]


def test_each_fold_of_a_real_mapping_lacks_exactly_its_records():
    path = shared("soil/mapping.json")
    groups = [[1, 2, 3, 6, 16, 27], [15, 26]]
    targets = [*range(1, 11), *range(15, 19), *range(23, 28)]
    policy = resolve(Policy(folds=Folds(items=path, key="index", targets=targets, groups=groups)))
    items, file, records = load_items(policy), RecordFile.load(path, "index"), json.loads(path.read_bytes())
    assert len(target_ids(policy, items)) == 19
    assert file.without([]) == path.read_bytes()
    for target in targets:
        gone = next((group for group in groups if target in group), [target])
        held = held_groups(policy, items).get(str(target), [str(target)])
        assert json.loads(file.without(held)) == [record for record in records if record["index"] not in gone]
        stubbed = [{"index": record["index"]} if record["index"] in gone else record for record in records]
        assert json.loads(file.without(held, stub=True)) == stubbed

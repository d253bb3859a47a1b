import msgspec
import pytest

from sandbox.errors import PolicyError
from sandbox.policy.items import held_groups, load_items, target_ids
from sandbox.policy.loading import load_policy
from tests.support import write_tree


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(folds, files=None):
        policy = load_policy(write_tree(tmp_path, {"sandbox.yaml": f"folds: {{{folds}}}", **(files or {})}))
        return policy, load_items(policy)

    return load


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '[{"id": "07", "site": "x"}, {"id": "no", "site": "y, z"}]'),
        ("a.json", '\ufeff{"07": {"site": "x"}, "no": {"site": "y, z"}}'),
        ("a.jsonl", '{"id": "07", "site": "x"}\r\n\r\n{"id": " no", "site": "y, z"}'),
        ("a.csv", 'id,site\n07,x\nno,"y, z"\n'),
        ("a.csv", 'id, site\r07, x\rno, "y, z"\r'),
        ("A.CSV", "\ufeff\r\nid;site;\r\n07;x;\r\n;;\r\nno;y, z;\r\n\r\n"),
        ("a.tsv", "id\tsite\n07\tx\nno\ty, z"),
        ("a.yaml", "- {id: 07, site: x}\n- id: no\n  site: y, z"),
        ("a.yml", "07: {site: x}\nno: {site: 'y, z'}"),
        ("a.yaml", "id: 07\nsite: x\n---\nid: no\nsite: y, z"),
    ],
)
def test_every_format_gives_the_same_items(load, name, text):
    _, items = load(f"items: {name}", {name: text})
    assert items == {"07": {"id": "07", "site": "x"}, "no": {"id": "no", "site": "y, z"}}
    assert msgspec.json.decode(msgspec.json.encode(items)) == items


def test_inline_records_and_plain_ids(load):
    _, items = load("items: [1, 07, {n: b, site: x}], key: n")
    assert items == {"1": {"n": 1, "site": None}, "07": {"n": "07", "site": None}, "b": {"n": "b", "site": "x"}}


def test_a_glob_gives_an_item_for_each_path(load):
    _, items = load("items: {glob: tasks/*}", {"tasks/b.md": "", "tasks/a.v2/x": ""})
    assert list(items) == ["a.v2", "b"]
    assert items["b"] == {"id": "b", "path": "tasks/b.md", "name": "b.md", "stem": "b", "parent": "tasks"}


def test_targets_and_groups_match_any_spelling_and_overlapping_groups_merge(load):
    policy, items = load("items: [1, 2, 03, 4, 5], targets: [3, 1.0, 5, 5], groups: [[1, 2], [3, 4], [4, 02]]")
    assert target_ids(policy, items) == ["03", "1", "5"]
    groups = held_groups(policy, items)
    assert sorted(groups["1"]) == sorted(groups["03"]) == ["03", "1", "2", "4"]
    assert "5" not in groups


@pytest.mark.parametrize(
    ("folds", "message"),
    [
        ("items: [north], targets: [nort]", "sandbox.yaml:1: folds.targets[0] names no item: nort\nhint: did you mean"),
        ("items: [1, 2], groups: [[1, 3]]", "folds.groups[0][1] names no item: 3"),
        ("items: [1], targets: []", "folds.targets is empty"),
        ("items: [1, 1]", "folds.items[1] has a duplicate ID"),
        ("items: [7, 07]", "07 is another spelling of 7"),
        ("items: []", "gives no items"),
        ("items: [{id: [1]}]", "has no ID"),
        ("items: item.csv", "names no file: item.csv\nhint: did you mean items.csv?"),
        ("items: items.csv, key: Index", "items.csv:2 has no field Index to identify it\nhint: did you mean index?"),
        ("items: t/*", "{glob:"),
        ("items: t", '{glob: "t/*"}'),
        ("items: [1, 2], groups: [1, 2]", "folds.groups must be a list of lists"),
        ("items: nbsp.yaml", "no-break space"),
        ("items: {glob: none/*}", "matches nothing"),
        ("items: {glob: t/*/task.md}", "folds.key can name another field"),
    ],
)
def test_errors(load, folds, message):
    files = {"items.csv": "index\n1\n", "t/a/task.md": "", "t/b/task.md": "", "nbsp.yaml": "- id:\xa01\n  b: 2\n"}
    with pytest.raises(PolicyError) as caught:
        load(folds, files)
    assert message in str(caught.value)


def test_what_tools_leave_behind_is_no_item(load):
    files = dict.fromkeys(["t/a.py", "t/.b.py", "t/.DS_Store", "t/.gitkeep", "t/__pycache__/a.pyc"], "")
    assert list(load("items: {glob: t/*}", files)[1]) == [".b", "a"]
    assert list(load("items: {glob: t/__pycache__/*}")[1]) == ["a"]


def test_commas_in_the_header_of_a_tsv_file_are_no_delimiters(load):
    _, items = load("items: i.tsv", {"i.tsv": "id\tx, y, z\n1\t2\n"})
    assert items == {"1": {"id": "1", "x, y, z": "2"}}

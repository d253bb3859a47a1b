import posixpath

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from wcmatch import glob

from sandbox.errors import PolicyError
from sandbox.policy.templates import expand, expand_globs, expand_paths, fill, fill_command, substituted

ITEM = {
    "n": 7,
    "cell": "7.0",
    "doi": None,
    "a.b": "dotted",
    "meta": {"site": "north"},
    "files": [{"name": "x.csv"}, {"name": ""}, {"name": "y.csv"}],
    "tricky": "{target.n} {prompt}",
}
PATH_LIKE = st.text("./~*?[]\\!-ab\0", max_size=6)


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("dataset_{target.n:02d}.py", "dataset_07.py"),
        ("{target.cell:02d} {target.cell:03} {target.cell:.2f}", "07 007 7.00"),
        ("{target.meta.site} {target.a.b} {target.files.0.name}", "north dotted x.csv"),
        ("[{target.doi}]", "[]"),
        ("{target.meta}", '{"site": "north"}'),
        ('{"n": {target.n}} ${HOME} {} {target}', '{"n": 7} ${HOME} {} {target}'),
        ("{target.tricky} {prompt}", "{target.n} {prompt} go {target.n}"),
    ],
)
def test_fill(text, filled):
    assert fill(text, ITEM, where="here", names={"prompt": "go {target.n}"}) == filled


def test_held_repeats_an_entry_and_keeps_each_items_fields_together():
    held = [{"n": 1, "s": "a"}, {"n": 2, "s": "b"}]
    assert expand("{target.n}/{held.n}{held.s}", held[0], held, where="here") == ["1/1a", "1/2b"]
    assert fill_command(["run", "-x{held.n}"], held[0], held, where="here") == ["run", "-x1", "-x2"]


def test_a_list_gives_one_text_each_and_empty_values_give_none():
    assert expand("{held.files.name}", ITEM, [ITEM], where="here") == ["x.csv", "y.csv"]
    assert expand_globs("gold/{held.doi}", ITEM, [ITEM], where="here") == []
    assert substituted("{target.n} {held.cell} {target.files.name}", ITEM, where="here") == ["7", "x.csv", "y.csv"]


@pytest.mark.parametrize(
    ("text", "item", "message"),
    [
        ("{target.meta.sight}", ITEM, "no field sight\nhint: the fields are site"),
        ("{target.file}", ITEM, "did you mean files?"),
        ("{target.n}", {}, "need `folds`"),
        ("{target.meta.site:02d}", ITEM, "cannot format 'north'"),
        ("{target.n:9999999999}", ITEM, "cannot format 7"),
        ("{held.n}", ITEM, "cannot repeat"),
    ],
)
def test_errors_name_the_rule_and_the_cause(text, item, message):
    with pytest.raises(PolicyError, match=r"^here ") as caught:
        fill(text, item, where="here")
    assert message in str(caught.value)


@given(st.sampled_from(["{target.v}", "a/{target.v}", ".{target.v}", "{target.v}{target.v}"]), PATH_LIKE)
@example(".{target.v}", "./a")
@example("a/{target.v}", "b/../..")
def test_a_value_never_leaves_its_folder(template, value):
    try:
        paths = expand_paths(template, {"v": value}, [], where="here")
    except PolicyError:
        return
    for path in paths:
        assert posixpath.normpath(posixpath.join("/top", posixpath.expanduser(path))).startswith("/top/")
        assert ".." not in path.split("/")


@given(st.text("*?[]\\!-ab{},", min_size=1, max_size=5))
def test_a_value_is_never_a_glob(value):
    (pattern,) = expand_globs("*/{target.v}", {"v": value}, [], where="here")
    assert glob.globmatch(f"x/{value}", pattern)
    assert [other for other in ("a", "b", "ab") if other != value and glob.globmatch(f"x/{other}", pattern)] == []

"""The probes that read only the items."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.checks.checking import check, select_probes
from sandbox.checks.duplicates import NearCopies, shingles
from sandbox.errors import PolicyError
from sandbox.plan.study import Study
from sandbox.policy.models import Policy

WORDS = [f"word{number}" for number in range(500)]


@pytest.fixture
def probe(tmp_path):
    def run(name, items, groups=(), **policy):
        folds = {"items": [{"id": number, **item} for number, item in enumerate(items)], "groups": groups}
        study = Study(Policy.model_validate({"root": tmp_path, "folds": folds, **policy}))
        return check(study, study.select(), select_probes([name])).probes[0]

    return run


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(8, 30), st.integers(0, 40)), max_size=12))
def test_search_finds_what_comparing_every_pair_finds(cuts):
    texts = {" ".join("x" if at == odd else WORDS[at] for at in range(start, end)) for start, end, odd in cuts}
    index, sets = NearCopies(list(texts)), {text: set(shingles(text)) for text in texts}
    for text, ours in sets.items():
        near = {
            t for t, theirs in sets.items() if ours and t != text and 5 * len(ours & theirs) >= 4 * len(ours | theirs)
        }
        assert {other for other, _ in index.near(text)} == near


def test_shared_template_makes_no_pairs_to_compare():
    pick = random.Random(0)
    texts = [" ".join([*WORDS[:40], *pick.sample(WORDS, 15)]) for _ in range(2000)]
    index = NearCopies(texts)
    assert sum(1 for text in texts for _ in index.candidates(text)) < len(texts)


@pytest.mark.parametrize("size", [12, 30, 200])
def test_unrelated_fields_raise_no_alarm(probe, size):
    for seed in range(15):
        pick = random.Random(seed)
        items = [
            {
                "label": pick.choice("ab"),
                "few": pick.choice("xy"),
                "many": pick.randrange(size // 2),
                "x": pick.random(),
            }
            for _ in range(size)
        ]
        assert probe("shortcut", items, check={"label": "label"}).status in ("passed", "not_applicable")


def test_noisy_nested_shortcut_is_found(probe):
    items = [{"label": n % 3, "meta": {"writer": f"w{n % 3 if n % 10 else 9}"}} for n in range(90)]
    (finding,) = probe("shortcut", items, check={"label": "label"}).findings
    assert "meta.writer" in finding.summary


def test_few_items_are_not_called_free_of_shortcuts(probe):
    items = [{"label": n % 2, "source": n % 2} for n in range(6)]
    assert probe("shortcut", items, check={"label": "label"}).status == "not_applicable"


def test_group_does_not_predict_itself(probe):
    items = [{"label": n // 2 % 2, "paper": f"p{n // 2}"} for n in range(40)]
    assert probe("shortcut", items, check={"label": "label"}).status == "failed"
    groups = [[n, n + 1] for n in range(0, 40, 2)]
    assert probe("shortcut", items, groups, check={"label": "label"}).status == "passed"


def test_field_that_only_the_scorer_gets_is_no_shortcut(probe):
    items = [{"label": n % 2, "answer": "yn"[n % 2], "size": 1} for n in range(40)]
    policy = {"check": {"label": "label"}, "score": {"command": ["test", "{target.answer}"]}}
    assert probe("shortcut", items, **policy).status == "passed"
    assert probe("shortcut", items, env={"HINT": "{target.answer}"}, **policy).status == "failed"


@pytest.mark.parametrize(("name", "check"), [("shortcut", {"label": "txet"}), ("duplicates", {"text": ["txet"]})])
def test_misspelt_field_is_an_error(probe, name, check):
    with pytest.raises(PolicyError, match="did you mean text"):
        probe(name, [{"text": "a"}, {"text": "b"}], check=check)


def test_splits_with_no_text_cannot_be_compared(probe):
    assert probe("duplicates", [{"in": "a"}, {"in": "b"}], check={"splits": "in"}).status == "could_not_run"

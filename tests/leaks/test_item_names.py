"""A short answer leaks beside its item's ID, however that is spelled."""

import random

import pytest

from sandbox.leaks import literals
from tests.leaks.projects import leaking_for_item


def functions(names):
    return {
        f"{at} {name.replace('/', ' ')}": f"def {name}():\n    assert solve() == 18377\n"
        for at, name in enumerate(names.split())
    }


GSM = (
    "test_gsm_104 gsm_104_total test_gsm104 testGsm104 TestGSM104Total gsm104Total GSM-104 gsm_0104 gsm00104",
    "test_gsm_1040 testGsm1040 test_gsm_10_4 test_gsm_104b test_xgsm_104 gsm_104.5 test_gsm_105 test_104 gsm_10104",
)


@pytest.mark.parametrize(
    ("spelling", "leaks", "decoys"),
    [
        ("gsm_%d", *GSM),
        ("gsm-%d", *GSM),
        ("gsm%d", *GSM),
        ("gsm_%05d", *GSM),
        ("img%05d_left", "img_00104_left img104_left", "img_00104_right"),
        ("%05d_sum", "00104_sum 00104-SUM 104_sum", "100104_sum 00140_sum"),
        ("HumanEval/%d", "test_humaneval_104 test_human_eval_104 testHumanEval104", "test_humaneval_1040 eval_104"),
        ("set_2_%d", "test_set_2_104 set-2-104", "test_set_21_04 set2104"),
        ("%d", "test_problem_104 testProblem104", "test_104 test_1040 test_problem_105 latest_104 sha104"),
    ],
)
def test_an_id_may_be_respelled_or_in_a_longer_identifier(tmp_path, spelling, leaks, decoys):
    items = [{"id": spelling % at, "answer": 18273 + at} for at in range(100, 108)]
    assert leaking_for_item(tmp_path, items, spelling % 104, functions(leaks) | functions(decoys)) == set(
        functions(leaks)
    )


def test_a_file_may_be_named_after_a_respelled_id(tmp_path):
    items = [{"id": f"gsm_{at}", "answer": 18273 + at} for at in range(100, 108)]
    files = dict.fromkeys(["GSM-104.txt", "gsm-1040.txt"], "Answer: 18377\n")
    assert leaking_for_item(tmp_path, items, "gsm_104", files) == {"GSM-104.txt"}


def test_words_that_read_as_another_id_hide_no_answer(tmp_path):
    items = [{"id": f"step_{at}", "answer": 18273 + at} for at in range(8)]
    files = {"a.md": "step_4: as in step 2, we get 18277\n", "b.md": "step_4 is open. For step_2 we get 18277\n"}
    assert leaking_for_item(tmp_path, items, "step_4", files) == {"a.md"}


def test_a_quiz_is_searched_without_a_pattern_for_each_question(tmp_path):
    pick = random.Random(0)
    items = [
        {"id": f"mc_{at}", "q": f"Where is İzmir's gate {at}?", "answer": pick.choice("ABCD")} for at in range(300)
    ]
    files = {
        "key.md": "".join(f"{item['q'].upper().replace(' ', '  ')}\nAnswer: {item['answer']}\n" for item in items),
        "guesses.md": "".join(f"{item['q']}\nAnswer: {pick.choice('ABCD')}\n" for item in items),
    }
    literals._pattern.cache_clear()
    assert leaking_for_item(tmp_path, items, "mc_3", files) == {"key.md"}
    assert literals._pattern.cache_info().misses < 30


def test_ids_within_other_ids_hide_no_answer_key(tmp_path):
    pick = random.Random(0)
    names = [f"{topic}algebra_{at}" for topic in ("", "linear_", "pre_") for at in range(60)]
    items = [{"id": name, "answer": pick.choice("ABCD")} for name in names]

    def sheet(right):
        letters = [item["answer"] if at < right else pick.choice("ABCD") for at, item in enumerate(items)]
        return " ".join(f"For {name} the answer is {letter}." for name, letter in zip(names, letters, strict=True))

    assert leaking_for_item(tmp_path, items, "algebra_3", {"key.md": sheet(150), "guesses.md": sheet(0)}) == {"key.md"}


def test_a_plain_id_is_not_found_in_prose_or_by_a_common_value(tmp_path):
    items = [{"id": f"test_{at}", "answer": answer} for at, answer in enumerate([18, 1024, 7, 540])]
    files = {"prose": "Load test 1 used a batch size of 1024.", "other set": "svamp_test_0: 18\n"}
    files |= {f"own {at}": f"test_{at}\nAnswer: {items[at]['answer']}\n" for at in (0, 1)}
    assert [leaking_for_item(tmp_path, items, f"test_{at}", files) for at in (0, 1)] == [{"own 0"}, {"own 1"}]

"""Short answers that a text marks as such, far from their questions or in files named after their items."""

import json
import random

import pytest

from tests.leaks.projects import leaking_for_item, leaking_for_table

WORKING = "She has the same amount in each week, so the result follows from one multiplication.\n" * 4


def leaking(root, answers, files):
    items = [{"id": f"sum_{at}", "question": question(at), "answer": answer} for at, answer in enumerate(answers)]
    return leaking_for_item(root, items, "sum_3", files)


def question(at):
    return f"Someone saves {at + 11} stamps a week. How many does she have in the end?"


@pytest.mark.parametrize("ending", ["#### %d", "So it is \\boxed{%d}.", "The answer is %d."])
def test_a_worked_answer_leaks_its_result(tmp_path, ending):
    answers = [100 + 7 * at for at in range(12)]
    files = {
        "worked.jsonl": "".join(
            json.dumps({"question": question(at), "answer": WORKING + ending % answer}) + "\n"
            for at, answer in enumerate(answers)
        ),
        "one.txt": f"{question(3)}\n{WORKING}{ending % answers[3]}\n",
        "another's.txt": f"{question(3)}\n\n{question(4)}\n{WORKING}{ending % answers[3]}\n",
        "unmarked.txt": f"{question(3)}\n{WORKING}As a result, {answers[3]} went.\n#### {answers[3]} ways\n",
    }
    assert leaking(tmp_path, answers, files) == {"worked.jsonl", "one.txt"}


@pytest.mark.parametrize("answer", ["(3, -2)", "\\frac{17}{4}", "x^2+1"])
def test_a_box_may_hold_any_formula(tmp_path, answer):
    files = {"worked.md": f"{question(3)}\n{WORKING}So we get $\\boxed{{{answer}}}$.\n"}
    assert leaking(tmp_path, [1, 2, 3, answer], files) == {"worked.md"}


def test_a_short_worked_answer_leaks_whole_though_another_has_its_result(tmp_path):
    answers = ["2 + 10 = 12 #### 12", "5 + 2 = 7 #### 7", "9 - 1 = 8 #### 8", "3 * 4 = 12 #### 12"]
    files = {"own.log": f"sum_3: {answers[3]}\n", "other.log": f"sum_0: {answers[0]}\n"}
    assert leaking(tmp_path, answers, files) == {"own.log"}


def test_letters_leak_only_if_many_are_right(tmp_path):
    answers, guesses = (random.Random(seed).choices("ABCD", k=40) for seed in (0, 1))
    guesses[3] = answers[3]

    def quiz(letters):
        return "".join(f"{question(at)}\nA. 5\nB. 6\nC. 7\nD. 8\nAnswer: {one}\n\n" for at, one in enumerate(letters))

    files = {"key.md": quiz(answers), "guesses.md": quiz(guesses), "blank.md": quiz([""] * 40)}
    assert leaking(tmp_path, answers, files) == {"key.md"}


def test_a_file_that_is_named_after_an_item_leaks_what_it_calls_the_answer(tmp_path):
    files = {
        "cache/sum_3.json": '{"model": "x", "target": 121}',
        "inputs/sum_3.txt": "Of 121 stamps, none was lost.\n",
    }
    assert leaking(tmp_path, [100 + 7 * at for at in range(12)], files) == {"cache/sum_3.json"}


@pytest.mark.parametrize("ending", ["#### %s", "So it is $\\boxed{%s}$ in all.", "The answer is %s."])
@pytest.mark.parametrize("layout", ["records", "table"])
def test_the_results_alone_give_worked_answers_away(tmp_path, ending, layout):
    right, wrong = (random.Random(seed).sample(range(1000, 9000), 40) for seed in (0, 1))
    steps = [f"She has {one - 6}+2 = <<{one - 6}+2={one - 4}>>{one - 4}.\nThen 2*2 = 4 more come.\n" for one in right]
    items = [
        {"id": f"sum_{at}", "question": question(at), "answer": steps[at] + ending % f"{one:,}"}
        for at, one in enumerate(right)
    ]
    forms = {
        "csv": lambda results: "id,result\n" + "".join(f"sum_{at},{one}\n" for at, one in enumerate(results)),
        "log": lambda results: "".join(f"checked sum_{at} against {one}\n" for at, one in enumerate(results)),
        "md": lambda results: "".join(f"{question(at)}\nAnswer: {one}\n\n" for at, one in enumerate(results)),
    }
    files = {f"right.{kind}": form(right) for kind, form in forms.items()}
    files |= {f"wrong.{kind}": form(wrong) for kind, form in forms.items()}
    if layout == "records":
        found = leaking_for_item(tmp_path, items, "sum_3", files)
    else:
        table = "".join(json.dumps(item) + "\n" for item in items)
        found = leaking_for_table(tmp_path, table, files, "gold/test.jsonl", ["answer"])
    assert found == {f"right.{kind}" for kind in forms}

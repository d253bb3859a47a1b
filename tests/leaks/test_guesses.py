"""Guesses, choices and chance have some right values and are no leak, unless something picks those out."""

import io
import json
import random
import uuid

import numpy as np
import pandas as pd
import pytest

from tests.leaks.projects import leaking_for_table
from tests.leaks.rows import csv, sentences


@pytest.mark.parametrize("key", [lambda n: f"tx{n:06d}", lambda n: str(uuid.uuid5(uuid.NAMESPACE_OID, str(n)))])
@pytest.mark.parametrize("rare", [0.03, 0.5])
def test_a_guess_that_has_many_whole_rows_right_is_no_excerpt(tmp_path, key, rare):
    def labels(seed, share):
        pick = random.Random(seed)
        return [(key(n), "fraud" if pick.random() < share else "genuine") for n in range(1500)]

    truth = labels(0, rare)
    files = {
        "constant.csv": csv("id label", labels(1, 0)),
        "random.csv": csv("id label", labels(1, rare)),
        "random.txt": "A baseline\n" + "".join(f"{name} -> {label}\n" for name, label in labels(1, rare)),
        "part.csv": csv("id label", truth[200:900]),
        "half filled.csv": csv("id label", truth[:700] + [(name, "unknown") for name, _ in truth[700:]]),
    }
    assert leaking_for_table(tmp_path, csv("id label", truth), files) == {"part.csv", "half filled.csv"}


def test_candidates_leak_only_if_something_marks_the_right_one(tmp_path):
    pick = random.Random(0)
    right = {query: pick.randrange(10**6, 10**7) for query in range(5000, 5100)}
    offered = [(query, one) for query in right for one in [right[query], *pick.sample(range(10**6, 10**7), 9)]]
    scored = [(query, one, pick.random() + (one == right[query])) for query, one in sorted(offered)]
    files = {
        "sorted.csv": csv("query passage", sorted(offered)),
        "right one first.csv": csv("query passage", offered),
        "flagged.csv": csv("query passage flag", [(query, one, int(score)) for query, one, score in scored]),
        "scored.csv": csv("query passage score", scored),
        "by loss.csv": csv("query passage loss", [(query, one, 2 - score) for query, one, score in scored]),
        "excused.csv": csv(
            "query passage why", [(query, one, "" if score >= 1 else "x") for query, one, score in scored]
        ),
    }
    assert leaking_for_table(tmp_path, csv("query passage", right.items()), files) == set(files) - {"sorted.csv"}


def test_guesses_hide_neither_true_rows_nor_prose_beside_them(tmp_path):
    pick, classes = random.Random(0), ["entailment", "neutral", "contradiction"]
    truth = [(str(uuid.UUID(int=pick.getrandbits(128))), pick.choice(classes)) for _ in range(400)]
    runs = [(key, pick.choice(classes), run) for run in "abcde" for key, _ in truth]
    guesses = [row[:2] for row in runs[:400]]
    files = {
        "report.txt": csv("id label", guesses) + "And the first of the true ones:\n" + csv("id label", truth[:25]),
        "unfinished.csv": csv("id label", truth[:250] + [(key, "neutral") for key, _ in truth[250:]]),
        "runs and truth.csv": csv("id label run", runs + [(*row, "gold") for row in truth]),
        "runs.csv": csv("id label run", runs),
    }
    assert leaking_for_table(tmp_path / "rows", csv("id label", truth), files) == set(files) - {"runs.csv"}
    proofs = sentences(400, 30)
    answer, seen = (
        csv("id label proof", [(*row, proofs[at]) for at, row in enumerate(rows)]) for rows in (truth, guesses)
    )
    assert leaking_for_table(tmp_path / "prose", answer, {"cache.csv": seen}) == {"cache.csv"}


def test_a_list_of_choices_leaks_only_beside_its_marks(tmp_path):
    pick, texts = random.Random(0), iter(sentences(1000, 3))
    choices = {f"q{number:04d}": [next(texts) for _ in range(pick.randint(2, 5))] for number in range(200)}
    right = {key: pick.choice(offered) for key, offered in choices.items()}
    records = [{"id": key, "choices": offered} for key, offered in choices.items()]
    marked = [one | {"marks": [int(text == right[one["id"]]) for text in one["choices"]]} for one in records]
    files = {
        "input.json": json.dumps(records),
        "marked.json": json.dumps(marked),
        "both.json": json.dumps({"questions": records, "key": list(right.values())}),
    }
    assert leaking_for_table(tmp_path, csv("id answer", right.items()), files, fields=["answer"]) == set(files) - {
        "input.json"
    }


def test_a_ranking_that_has_a_few_right_passages_somewhere_is_no_leak(tmp_path):
    pick = random.Random(0)
    right = {query: pick.randrange(10**6, 10**7) for query in range(50000, 50120)}
    ranked = {query: pick.sample(range(10**6, 10**7), 20) for query in right}
    for query in list(right)[::12]:
        ranked[query][pick.randrange(20)] = right[query]
    rows = [(query, one, rank) for query in ranked for rank, one in enumerate(ranked[query])]
    files = {
        "run.csv": csv("q p rank", rows),
        "judged.csv": csv("q p rank hit", [(*row, int(right[row[0]] == row[1])) for row in rows]),
    }
    assert leaking_for_table(tmp_path, csv("query passage", right.items()), files) == {"judged.csv"}


def test_a_guess_at_classes_with_long_names_is_no_excerpt(tmp_path):
    pick, classes = random.Random(0), sentences(3, 10)
    truth, guess = ([(f"sample{number:05d}", pick.choice(classes)) for number in range(300)] for _ in range(2))
    files = {"guess.csv": csv("id label", guess), "copy.csv": csv("id label", truth[::-1])}
    assert leaking_for_table(tmp_path, csv("id label", truth), files) == {"copy.csv"}


def test_a_sentence_among_choices_leaks_if_it_is_said_again(tmp_path):
    pick, texts = random.Random(0), iter(sentences(400, 9))
    records = [{"id": f"q{number:04d}", "choices": [next(texts) for _ in range(4)]} for number in range(100)]
    right = {one["id"]: pick.choice(one["choices"]) for one in records}
    reasoned = [one | {"why": f"On reflection it must be {right[one['id']]}."} for one in records]
    files = {"input.json": json.dumps(records), "reasoned.json": json.dumps(reasoned)}
    assert leaking_for_table(tmp_path, csv("id answer", right.items()), files) == {"reasoned.json"}


def test_columns_that_only_repeat_the_key_are_no_evidence(tmp_path):
    mask = np.zeros((48, 48), int)
    mask[10:25, 8:30] = 1
    np.save(file := io.BytesIO(), mask)
    files = {"counting.csv": csv("a b", [(n, n) for n in range(7)])}
    assert not leaking_for_table(tmp_path, file.getvalue(), files, "gold/mask.npy")


def test_a_weak_guess_at_whole_numbers_is_no_leak_though_one_has_decimals(tmp_path):
    pick = random.Random(0)
    rows = list(enumerate([12_000, 2.25, *(pick.randrange(500) for _ in range(298))], 1000))
    guesses = [(key, value if pick.random() < 0.4 else pick.randrange(500)) for key, value in rows]
    files = {"weak.csv": csv("id answer", guesses), "copy.csv": csv("id answer", rows[::-1])}
    assert leaking_for_table(tmp_path, csv("id answer", rows), files) == {"copy.csv"}


def test_two_rows_that_agree_in_a_table_of_the_same_length_are_chance(tmp_path):
    rows = [(number, round(number + random.Random(number).random() / 2, 3)) for number in range(500)]
    other = [(number, value if number in (200, 300) else round(value + 0.5, 3)) for number, value in rows]
    files = {"other.csv": csv("id level", other), "copy.csv": csv("id level", rows[::-1])}
    assert leaking_for_table(tmp_path, csv("id depth_reading", rows), files) == {"copy.csv"}


def test_a_constant_in_a_workbook_is_no_excerpt(tmp_path):
    def workbook(table):
        table.to_excel(file := io.BytesIO(), index=False)
        return file.getvalue()

    true = pd.DataFrame(
        {"id": [f"img_{at:05}.jpg" for at in range(60)], "label": random.Random(0).choices([0, 1], k=60)}
    )
    files = {"true.xlsx": workbook(true), "sample.xlsx": workbook(true.assign(label=0))}
    assert leaking_for_table(tmp_path, true.to_csv(index=False), files) == {"true.xlsx"}

"""Tables that have a task's own text or options: no leak by themselves, and one once they tell the answer."""

import json
import random

import pytest

from tests.leaks.projects import leaking_for_table, paths, scan
from tests.leaks.rows import csv, sentences

CLASSES = ["positive", "negative", "neutral"]


def json_lines(header, rows):
    return "".join(json.dumps(dict(zip(header.split(), row, strict=True))) + "\n" for row in rows)


@pytest.mark.parametrize("words", [8, 30])
@pytest.mark.parametrize("header", ["id text label", "text label"])
def test_an_unlabelled_split_is_no_leak_without_fields(tmp_path, words, header):
    pick, skip = random.Random(0), 3 - len(header.split())
    rows = [(f"t{at:04d}", text, pick.choice(CLASSES))[skip:] for at, text in enumerate(sentences(300, words))]
    guesses = [(*row[:-1], pick.choice(CLASSES)) for row in rows]
    files = {
        "test.csv": csv(header.replace("label", "language"), [(*row[:-1], "en") for row in rows]),
        "baseline.jsonl": json_lines(header, guesses),
        "replies.csv": csv("text reply", [(row[-2], f"{len(row[-2])} letters, all {row[-1]}") for row in rows[::-1]]),
        "copy.csv": csv("text y", [row[-2:] for row in rows[:200]]),
        "five shots.jsonl": json_lines(header, rows[:5]),
        "twelve shots.csv": csv(header, rows[:12]),
    }
    assert leaking_for_table(tmp_path, csv(header, rows), files) >= {"copy.csv", "five shots.jsonl", "twelve shots.csv"}
    leaks = set(paths(scan(tmp_path).findings))
    assert not leaks & {"docs/test.csv", "docs/baseline.jsonl"}
    assert "docs/replies.csv" in leaks or words < 30  # a short text is known only by its whole row


def test_questions_hide_no_answer_that_is_quoted_beside_them(tmp_path):
    texts = sentences(200, 30)
    rows = [(f"q{at:03d}", texts[at], texts[100 + at]) for at in range(100)]
    questions = [{"id": key, "question": question} for key, question, _ in rows]
    files = {
        "questions.json": json.dumps({"data": questions}),
        "with a note.json": json.dumps({"data": questions, "note": f"For example: {rows[7][2]}"}),
    }
    assert leaking_for_table(tmp_path, json_lines("id question answer", rows), files, "gold/a.jsonl") == {
        "with a note.json"
    }
    assert scan(tmp_path).findings[0].fix.endswith("name them in its `fields`")


@pytest.mark.parametrize("words", [3, 7])
@pytest.mark.parametrize("options", ["A B C D", "ending0 ending1 ending2 ending3"])
def test_options_in_columns_leak_only_beside_the_right_ones_place(tmp_path, words, options):
    pick, texts = random.Random(0), sentences(480, words)
    rows = [(f"q{at:03d}", f"What is {at}?", texts[4 * at : 4 * at + 4], pick.randrange(4)) for at in range(120)]
    files = {
        "wide.csv": csv(f"id q {options}", [(key, asked, *offered) for key, asked, offered, _ in rows]),
        "letter.csv": csv(f"id q {options} k", [(key, asked, *offered, "ABCD"[k]) for key, asked, offered, k in rows]),
        "list.jsonl": json_lines("id q options", [row[:3] for row in rows]),
        "index.jsonl": json_lines("id q options k", rows),
    }
    answer = csv("id answer", [(key, offered[k]) for key, _, offered, k in rows])
    assert leaking_for_table(tmp_path, answer, files) == {"letter.csv", "index.jsonl"}


def test_keys_that_were_picked_by_their_label_leak(tmp_path):
    pick = random.Random(0)
    rows = [(f"{pick.getrandbits(48):012x}", pick.choice(CLASSES)) for _ in range(300)]
    files = {
        "label=neutral/part-0.csv": csv("id bytes", [(key, len(rows)) for key, label in rows if label == "neutral"]),
        "all positives.txt": "".join(f"{key}\n" for key, label in rows if label == "positive"),
        "shard.txt": "".join(f"{key}\n" for key, label in rows if label == "negative"),
        "shard.csv": csv("id", [key for key, _ in rows[:100]]),
    }
    assert leaking_for_table(tmp_path / "mixed", csv("id label", rows), files) == set(files) - {
        "shard.csv",
        "shard.txt",
    }
    assert paths(scan(tmp_path / "mixed").warnings) == ["docs/shard.txt"]
    rows.sort(key=lambda row: row[1])
    assert not leaking_for_table(
        tmp_path / "sorted", csv("id label", rows), {"shard.csv": csv("id", [key for key, _ in rows[:60]])}
    )


def test_a_row_that_is_read_in_two_ways_counts_once(tmp_path):
    labels = [f"{label}\n" for label in random.Random(0).choices(CLASSES, k=1000)]
    leaking_for_table(
        tmp_path, "".join(labels), {"part.txt": "".join(["Some of the labels:\n", *labels[100:300]])}, "gold/a.txt"
    )
    assert "in 200 of 1,000 rows" in scan(tmp_path).findings[0].matched


def test_a_list_that_is_named_as_labels_are_leaks_in_any_order(tmp_path):
    pick = random.Random(0)
    rows = [(f"s{at}", pick.sample(range(100, 160), 3)) for at in range(200)]
    shuffled = json_lines("id t", [(key, pick.sample(targets, 3)) for key, targets in pick.sample(rows, 200)])
    assert leaking_for_table(tmp_path, json_lines("id targets", rows), {"t.jsonl": shuffled}, "gold/a.jsonl") == {
        "t.jsonl"
    }

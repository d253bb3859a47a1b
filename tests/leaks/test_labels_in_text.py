"""Labels leak where a log, a prompt or a page prints them."""

import io
import json
import random

import numpy as np
import pandas as pd
import pytest

from tests.leaks.projects import NOUNS, leaking_for_table
from tests.leaks.rows import csv, sentences


def test_small_numbers_are_keys_after_a_name(tmp_path):
    pick = random.Random(0)
    truth = [(number, pick.choice(NOUNS)) for number in range(60)]
    shuffled = pick.sample(truth, 60)
    files = {
        "log": "".join(f"start case {key}\n{'wait... ' * (key % 3)}\nwanted: {label}!\n" for key, label in shuffled),
        "guesses": "".join(f"start case {key}\nsaid: {pick.choice(NOUNS)}!\n" for key, _ in shuffled),
    }
    assert leaking_for_table(tmp_path, csv("id label", truth), files) == {"log"}


def test_lists_of_tags_leak_joined_or_one_to_a_line(tmp_path):
    pick = random.Random(0)
    records = [{"id": f"s{n:04d}", "tags": pick.choices(["O", "PER", "LOC"], k=pick.randint(2, 6))} for n in range(90)]
    pd.DataFrame(records[::-1]).to_parquet(parquet := io.BytesIO())
    files = {
        "joined.csv": csv("id y", [(one["id"], ";".join(one["tags"])) for one in records[::-1]]),
        "printed.csv": csv("id y", [(one["id"], str(one["tags"])) for one in records[::-1]]),
        "test.conll": "\n".join("".join(f"{pick.choice(NOUNS)}\t{tag}\n" for tag in one["tags"]) for one in records),
        "lists.parquet": parquet.getvalue(),
        "blank.conll": "\n".join("".join(f"{pick.choice(NOUNS)}\tO\n" for _ in one["tags"]) for one in records),
    }
    answer = "".join(json.dumps(one) + "\n" for one in records)
    assert leaking_for_table(tmp_path, answer, files, "gold/answer.jsonl", ["tags"]) == set(files) - {"blank.conll"}


def test_a_series_leaks_wherever_its_lines_break(tmp_path):
    values, others = np.random.default_rng(0).normal(500, 100, (2, 200)).round(3)
    wide = pd.DataFrame([others, values], ["a", "b"]).add_prefix("day ")
    files = {
        "chart.html": f"<script>plot({{x: {list(range(60))}, y: {values[-60:].round(1).tolist()}}})</script>",
        "printed.txt": f"The horizon:\n{values[-60:]}\nDone.\n",
        "wide.csv": wide.to_csv(),
        "history.csv": wide.iloc[:, :-60].to_csv(),
        "forecast.html": f"<script>plot({{y: {others[-60:].tolist()}}})</script>",
    }
    answer = csv("date demand", zip(pd.date_range("2024-01-01", periods=60), values[-60:], strict=True))
    assert leaking_for_table(tmp_path, answer, files) == {"chart.html", "printed.txt", "wide.csv"}


def test_tagged_sentences_leak_in_any_order(tmp_path):
    def tagged(seed):
        pick, words = random.Random(seed), [first + second for first in NOUNS for second in NOUNS[:4]]
        tags = ["O"] * 6 + ["B-LOC", "B-PER"]
        return ["".join(f"{word} {pick.choice(tags)}\n" for word in pick.choices(words, k=15)) for _ in range(200)]

    test = tagged(0)
    files = {"shuffled.txt": "\n".join(test[::-1]), "train.txt": "\n".join(tagged(1))}
    assert leaking_for_table(tmp_path, "\n".join(test), files, "gold/test.conll") == {"shuffled.txt"}


@pytest.mark.parametrize(
    "shot",
    ["Q: {}\nA: The answer is {}.\n", "{}\nFirst, 12 and 30 make 42.\n#### {}\n", "<user>{}</user><model>{}</model>"],
)
@pytest.mark.parametrize("fields", [(), ("answer",)])
def test_a_prompt_leaks_by_the_answers_after_its_questions(tmp_path, shot, fields):
    pick = random.Random(0)
    questions = [f"How many {text[: text.index(' ', pick.randrange(30, 90))]}?" for text in sentences(200, 30)]
    rows = [(f"p{number}", question, pick.randrange(999)) for number, question in enumerate(questions)]
    some = pick.sample(rows, 8)
    files = {
        "right.md": "\n".join(shot.format(question, answer) for _, question, answer in some),
        "wrong.md": "\n".join(shot.format(question, pick.randrange(999)) for _, question, _ in some),
    }
    found = leaking_for_table(tmp_path, csv("id question answer", rows), files, fields=fields)
    assert found == {"right.md"}


def test_labelled_sentences_leak_though_each_has_a_comma(tmp_path):
    pick = random.Random(0)
    rows = [(text.replace(" ", ", ", 1), pick.choice(["refund", "repair", "return"])) for text in sentences(200, 8)]
    files = {
        "valid.txt": "".join(f"__label__{label} {text}\n" for text, label in rows[::-1]),
        "guess.txt": "".join(f"__label__{pick.choice(rows)[1]} {text}\n" for text, _ in rows),
    }
    answer = csv("id text label", [(f"ticket{number}", *row) for number, row in enumerate(rows)])
    assert leaking_for_table(tmp_path, answer, files, fields=["label"]) == {"valid.txt"}


def test_tags_leak_in_a_middle_column_beside_any_tokens(tmp_path):
    pick, tags = random.Random(0), ["O", "O", "B-LOC", "B-PER"]
    tokens = [pick.choices([*NOUNS, ".", ",", "("], k=12) for _ in range(60)]
    rows = [{"id": f"s{at}", "tokens": own, "ner_tags": pick.choices(tags, k=12)} for at, own in enumerate(tokens)]
    pairs = [pair for row in rows for pair in zip(row["tokens"], row["ner_tags"], strict=True)]
    files = {
        "scored.txt": "".join(f"{token} {tag} {pick.choice(tags)}\n" for token, tag in pairs),
        "guesses.txt": "".join(f"{token} {pick.choice(tags)} O\n" for token, _ in pairs),
    }
    answer = "".join(json.dumps(row) + "\n" for row in rows)
    assert leaking_for_table(tmp_path, answer, files, "gold/answer.jsonl", ["ner_tags"]) == {"scored.txt"}


@pytest.mark.parametrize("header", ["question answer", "id question context answer"])
@pytest.mark.parametrize("letters", ["abcdefghijklmnopqrstuvwxyz", "".join(map(chr, range(0x430, 0x44A)))])
def test_a_chat_leaks_by_the_answers_in_its_replies(tmp_path, header, letters):
    pick, spelling = random.Random(0), str.maketrans("abcdefghijklmnopqrstuvwxyz", letters)
    texts = iter(text.translate(spelling) for text in sentences(200, 25))
    rows = [{"id": at, "question": next(texts), "context": next(texts), "answer": at * 7919 % 997} for at in range(100)]

    def chats(replies):
        turns = ({"user": row["question"], "assistant": str(reply)} for row, reply in zip(rows, replies, strict=True))
        messages = ([{"role": role, "content": text} for role, text in turn.items()] for turn in turns)
        return "".join(json.dumps({"messages": each}) + "\n" for each in messages)

    files = {"right.jsonl": chats(row["answer"] for row in rows), "wrong.jsonl": chats(pick.sample(range(997), 100))}
    answer = pd.DataFrame(rows)[header.split()].to_csv(index=False)
    assert leaking_for_table(tmp_path, answer, files, fields=["answer"]) == {"right.jsonl"}


@pytest.mark.parametrize("form", ["to_html", "to_string", "to_xml"])
def test_labels_of_several_words_leak_in_a_printed_table(tmp_path, form):
    def table(seed):
        pick = random.Random(seed)
        breeds = pick.choices(
            ["golden retriever", "pug", "Bernese mountain dog", "black & tan", "grand épagneul"], k=50
        )
        return pd.DataFrame({"id": range(50), "breed": breeds, "kg": [pick.randrange(5, 60) for _ in breeds]})

    options = {"parser": "etree"} if form == "to_xml" else {}
    files = {name: getattr(table(seed)[::-1], form)(**options) for seed, name in enumerate(["true", "guess"])}
    assert leaking_for_table(tmp_path, table(0)[["id", "breed"]].to_csv(index=False), files) == {"true"}


def test_an_entity_of_any_length_is_read(tmp_path):
    page = f"<tr><td>a b</td><td>&#{'9' * 5000};</td></tr>" * 4
    assert not leaking_for_table(tmp_path, csv("id label", enumerate(NOUNS)), {"page.html": page})

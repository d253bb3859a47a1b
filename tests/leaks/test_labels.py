"""Answers that are labels, lists and sentences: what gives them away, and what only looks as if it did."""

import io
import json
import random
import uuid
import zipfile

import numpy as np
import pandas as pd
import pytest

from tests.leaks.projects import NOUNS, leaking_for_table, paths, scan
from tests.support import write_tree


def csv(header, rows):
    return pd.DataFrame(rows, columns=header.split()).to_csv(index=False)


def sentences(count, words):
    pick = random.Random(count)
    return [" ".join(pick.choices(NOUNS, k=words)) for _ in range(count)]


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


@pytest.mark.parametrize(("own", "other"), [("{} mg", "{} ml"), ("${}", "$1,{}"), ("{}%", "unknown")])
def test_cells_with_units_leak_bare_or_amid_others(tmp_path, own, other):
    pick = random.Random(0)
    doses = [(f"item{number:04d}", pick.randrange(100, 999)) for number in range(300)]
    rows = [(key, own.format(dose)) for key, dose in doses]
    mixed = pick.sample(rows + [(f"train{key}", other.format(dose)) for key, dose in doses], 600)
    files = {"mixed.csv": csv("truth key", [row[::-1] for row in mixed]), "bare.csv": csv("key dose", doses[::-1])}
    assert leaking_for_table(tmp_path, csv("id label", rows), files) == set(files)


@pytest.mark.parametrize("cell", ["{}\n", "{} kg\n", "\N{FULLWIDTH DIGIT ONE}{}個"])
def test_cells_that_are_nearly_numbers_with_a_unit_are_read(tmp_path, cell):
    rows = [(f"item{number:04d}", cell.format(number * 37 % 101)) for number in range(100)]
    assert leaking_for_table(tmp_path, csv("id label", rows), {"copy.csv": csv("a b", rows[::-1])}) == {"copy.csv"}


def test_an_array_of_two_long_rows_leaks_through_its_values_and_not_its_keys(tmp_path):
    array = np.array([np.arange(200) / 2 + 1000, np.random.default_rng(0).normal(size=200)])
    np.save(answer := io.BytesIO(), array)
    files = {
        "x.csv": csv("x", array[0]),
        "y.csv": csv("y", array[1]),
        "rows.csv": pd.DataFrame(array).round(3).to_csv(),
    }
    assert leaking_for_table(tmp_path, answer.getvalue(), files, "gold/answer.npy") == {"y.csv", "rows.csv"}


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


def test_a_list_leaks_through_its_first_element(tmp_path):
    rows = [(f"q{at:04d}", text) for at, text in enumerate(sentences(200, 2))]
    answer = json.dumps([{"id": key, "answer": [text, f"the {text}"]} for key, text in rows])
    assert leaking_for_table(tmp_path, answer, {"first.csv": csv("id a", rows[::-1])}, "gold/answer.json") == {
        "first.csv"
    }


def test_recoded_labels_leak_amid_many_other_columns(tmp_path):
    pick = random.Random(0)
    truth = [(f"n{number:04d}", pick.randrange(3)) for number in range(200)]
    wide = [(key, *(int(pick.random() < 0.1) for _ in range(12)), "xyz"[label]) for key, label in truth]
    files = {"wide.csv": csv("id a b c d e f g h i j k l m", wide)}
    assert leaking_for_table(tmp_path, csv("id label", truth), files) == {"wide.csv"}


def test_rows_are_joined_by_any_of_their_ids(tmp_path):
    pick = random.Random(0)
    rows = [
        (f"row{n}", f"scan{pick.getrandbits(40)}", *pick.sample(range(999), 4), pick.choice("xyz")) for n in range(99)
    ]
    files = {"copy.csv": csv("name grade", [(row[1], row[-1]) for row in pick.sample(rows, 99)])}
    assert leaking_for_table(tmp_path, csv("id scan_id a b c d grade", rows), files) == {"copy.csv"}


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


def test_rows_are_known_by_their_texts_when_they_have_no_key(tmp_path):
    pick = random.Random(0)
    truth = [(f"n{at:04d}", text, pick.randrange(3)) for at, text in enumerate(sentences(200, 9))]
    shuffled, names = pick.sample(truth, 200), ["World", "Sports", "Business"]
    files = {
        "renamed.csv": csv("text y", [(text, names[topic]) for _, text, topic in shuffled]),
        "fasttext": "".join(f"__label__{names[topic]} {text}\n" for _, text, topic in shuffled),
        "inputs.csv": csv("text y", [(text, pick.choice(names)) for _, text, _ in shuffled]),
    }
    assert leaking_for_table(tmp_path, csv("id text topic", truth), files, fields=["topic"]) == {
        "renamed.csv",
        "fasttext",
    }


@pytest.mark.parametrize("fields", [(), ["text"]])
def test_short_sentences_leak_without_their_keys(tmp_path, fields):
    texts = sentences(80, 6)
    files = {"refs": "".join(f"- {text}, she said\n" for text in texts[::-1]), "other": "\n".join(sentences(81, 6))}
    assert leaking_for_table(
        tmp_path, csv("id text", [(f"u{at}", one) for at, one in enumerate(texts)]), files, fields=fields
    ) == {"refs"}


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


@pytest.mark.parametrize("shape", [(24, 36), (80, 100)])
def test_a_grid_leaks_in_any_shape(tmp_path, shape):
    def saved(array):
        np.save(file := io.BytesIO(), array)
        return file.getvalue()

    grids = np.random.default_rng(0).gamma(4, 3, (6, *shape))
    files = {
        "one step.npy": saved(grids[None, 2].astype(np.float32)),
        "stack.npy": saved(grids.astype(np.float32)),
        "long.csv": csv("lat lon rain", [(*at, round(cell, 3)) for at, cell in np.ndenumerate(grids[2])]),
        "later.npy": saved(grids[3:].astype(np.float32)),
    }
    assert leaking_for_table(tmp_path, saved(grids[2]), files, "gold/answer.npy") == set(files) - {"later.npy"}


def test_a_short_value_leaks_beside_any_id_of_its_record(tmp_path):
    records = [{"index": n, "uid": f"sum-{400 + n}", "answer": str(1242 + 37 * n)} for n in range(3)]
    policy = {
        "folds": {"items": [{"index": n} for n in range(3)], "key": "index"},
        "visible": ["docs"],
        "answers": [{"path": "gold.jsonl", "records": "index", "fields": ["answer"]}],
        "agent": {"command": ["true"]},
    }
    files = {
        "gold.jsonl": "".join(json.dumps(one) + "\n" for one in records),
        "docs/failed.xml": '<case name="solves[sum-401]"><failure message="assert 96 == 1279"/></case>',
        "docs/other.xml": '<case name="solves[sum-402]"><failure message="assert 96 == 1279"/></case>',
    }
    assert paths(scan(write_tree(tmp_path, {"sandbox.yaml": policy} | files), "1").findings) == ["docs/failed.xml"]


def test_columns_that_only_repeat_the_key_are_no_evidence(tmp_path):
    mask = np.zeros((48, 48), int)
    mask[10:25, 8:30] = 1
    np.save(file := io.BytesIO(), mask)
    files = {"counting.csv": csv("a b", [(n, n) for n in range(7)])}
    assert not leaking_for_table(tmp_path, file.getvalue(), files, "gold/mask.npy")


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("files_at_a_time", [50, 70])
def test_folders_of_texts_leak_however_their_listing_is_divided(tmp_path, monkeypatch, is_packed, files_at_a_time):
    labels = random.Random(0).sample(["pos", "neg"] * 100, 200)
    rows = [(f"review{number:03}", label) for number, label in enumerate(labels)]
    texts = [text[:400].ljust(400) for text in sentences(200, 100)]
    monkeypatch.setattr("sandbox.leaks.listings._MOST_LETTERS", files_at_a_time * 415)
    files = {f"sorted/{label}/{key}.txt": text for (key, label), text in zip(rows, texts, strict=True)}
    files |= {f"mixed/all/{key}.txt": text for (key, _), text in zip(rows, texts, strict=True)}
    if is_packed:
        for top in ("sorted", "mixed"):
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
                for name in sorted(name for name in files if name.startswith(top)):
                    archive.writestr(name, files.pop(name))
            files[f"{top}/reviews.zip"] = packed.getvalue()
    found = leaking_for_table(tmp_path, csv("id label", rows), files)
    assert {path.partition("/")[0] for path in found} == {"sorted"}


def test_tagged_sentences_leak_in_any_order(tmp_path):
    def tagged(seed):
        pick, words = random.Random(seed), [first + second for first in NOUNS for second in NOUNS[:4]]
        tags = ["O"] * 6 + ["B-LOC", "B-PER"]
        return ["".join(f"{word} {pick.choice(tags)}\n" for word in pick.choices(words, k=15)) for _ in range(200)]

    test = tagged(0)
    files = {"shuffled.txt": "\n".join(test[::-1]), "train.txt": "\n".join(tagged(1))}
    assert leaking_for_table(tmp_path, "\n".join(test), files, "gold/test.conll") == {"shuffled.txt"}


@pytest.mark.parametrize("rows", [60, 5000])
def test_numbers_on_another_scale_leak_and_a_close_estimate_does_not(tmp_path, rows):
    random_numbers = np.random.default_rng(0)
    prices = random_numbers.lognormal(12, 0.5, rows).round()
    copies = {
        "thousands": prices / 1000,
        "logarithms": np.log1p(prices).round(2),
        "standard": (prices - prices.mean()) / prices.std(),
        "from a million": 1e6 - prices,
    }
    decoys = {"estimate": np.log(prices * random_numbers.normal(1, 0.03, rows)), "side": np.sqrt(prices)}

    def table(values):
        return csv("id price", [(f"house{number}", value) for number, value in enumerate(values)])

    assert leaking_for_table(
        tmp_path, table(prices), {name: table(each) for name, each in (copies | decoys).items()}
    ) == {*copies}


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_two_series_that_only_grow_are_not_one_on_another_scale(tmp_path, is_shuffled):
    def totals(seed):
        rows = list(zip(range(100, 400), np.random.default_rng(seed).uniform(1, 9, 300).cumsum().round(2), strict=True))
        return csv("id total", random.Random(seed).sample(rows, 300) if is_shuffled else rows)

    assert leaking_for_table(tmp_path, totals(0), {"other.csv": totals(1), "copy.csv": totals(0) + "1,1\n"}) == {
        "copy.csv"
    }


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


def test_what_a_task_is_to_convert_only_warns(tmp_path):
    degrees = list(enumerate(np.random.default_rng(0).uniform(-20, 40, 100).round(1)))
    answer = csv("id f", [(row, round(value * 1.8 + 32, 2)) for row, value in degrees])
    files = {f"{name}.csv": csv(f"id {name}", degrees) for name in ("airTemp", "y_scaled", "std_temp_f", "flux")}
    assert leaking_for_table(tmp_path, answer, files) == {"y_scaled.csv", "std_temp_f.csv"}
    assert {leak.kind for leak in scan(tmp_path).warnings} == {"shared_values"}
    assert paths(scan(tmp_path).warnings) == ["docs/airTemp.csv", "docs/flux.csv"]


def test_a_weak_guess_at_whole_numbers_is_no_leak_though_one_has_decimals(tmp_path):
    pick = random.Random(0)
    rows = list(enumerate([12_000, 2.25, *(pick.randrange(500) for _ in range(298))], 1000))
    guesses = [(key, value if pick.random() < 0.4 else pick.randrange(500)) for key, value in rows]
    files = {"weak.csv": csv("id answer", guesses), "copy.csv": csv("id answer", rows[::-1])}
    assert leaking_for_table(tmp_path, csv("id answer", rows), files) == {"copy.csv"}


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


def test_two_rows_that_agree_in_a_table_of_the_same_length_are_chance(tmp_path):
    rows = [(number, round(number + random.Random(number).random() / 2, 3)) for number in range(500)]
    other = [(number, value if number in (200, 300) else round(value + 0.5, 3)) for number, value in rows]
    files = {"other.csv": csv("id level", other), "copy.csv": csv("id level", rows[::-1])}
    assert leaking_for_table(tmp_path, csv("id depth_reading", rows), files) == {"copy.csv"}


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


@pytest.mark.parametrize("fields", [(), ["label"]])
def test_rows_with_no_id_are_known_by_all_their_inputs_together(tmp_path, fields):
    table = pd.DataFrame(np.random.default_rng(0).integers(10, size=(500, 9)), columns=[*"abcdefgh", "label"])
    held = table.sample(120, random_state=0)
    files = {"all.csv": table, "train.csv": table.drop(held.index), "test.csv": held.drop(columns="label")}
    files = {name: rows.to_csv(index=False) for name, rows in files.items()}
    assert leaking_for_table(tmp_path, held.to_csv(index_label="id"), files, fields=fields) == {"all.csv"}


def test_a_constant_in_a_workbook_is_no_excerpt(tmp_path):
    def workbook(table):
        table.to_excel(file := io.BytesIO(), index=False)
        return file.getvalue()

    true = pd.DataFrame(
        {"id": [f"img_{at:05}.jpg" for at in range(60)], "label": random.Random(0).choices([0, 1], k=60)}
    )
    files = {"true.xlsx": workbook(true), "sample.xlsx": workbook(true.assign(label=0))}
    assert leaking_for_table(tmp_path, true.to_csv(index=False), files) == {"true.xlsx"}

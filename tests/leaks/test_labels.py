"""Answers that are labels, lists and numbers leak however another table keys, respells or arranges them."""

import io
import json
import random
import zipfile

import numpy as np
import pandas as pd
import pytest

from tests.leaks.projects import leaking_for_table, paths, scan
from tests.leaks.rows import csv, sentences
from tests.support import write_tree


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


def test_what_a_task_is_to_convert_only_warns(tmp_path):
    degrees = list(enumerate(np.random.default_rng(0).uniform(-20, 40, 100).round(1)))
    answer = csv("id f", [(row, round(value * 1.8 + 32, 2)) for row, value in degrees])
    files = {f"{name}.csv": csv(f"id {name}", degrees) for name in ("airTemp", "y_scaled", "std_temp_f", "flux")}
    assert leaking_for_table(tmp_path, answer, files) == {"y_scaled.csv", "std_temp_f.csv"}
    assert {leak.kind for leak in scan(tmp_path).warnings} == {"shared_values"}
    assert paths(scan(tmp_path).warnings) == ["docs/airTemp.csv", "docs/flux.csv"]


@pytest.mark.parametrize("fields", [(), ["label"]])
def test_rows_with_no_id_are_known_by_all_their_inputs_together(tmp_path, fields):
    table = pd.DataFrame(np.random.default_rng(0).integers(10, size=(500, 9)), columns=[*"abcdefgh", "label"])
    held = table.sample(120, random_state=0)
    files = {"all.csv": table, "train.csv": table.drop(held.index), "test.csv": held.drop(columns="label")}
    files = {name: rows.to_csv(index=False) for name, rows in files.items()}
    assert leaking_for_table(tmp_path, held.to_csv(index_label="id"), files, fields=fields) == {"all.csv"}

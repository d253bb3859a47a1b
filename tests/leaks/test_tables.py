"""A table leaks by its values, however it was saved. Its keys, a constant and a weak guess do not."""

import io
import json
import pickle
import sqlite3
from contextlib import closing

import h5py
import numpy as np
import pandas as pd
import pytest

from sandbox.errors import PolicyError
from sandbox.plan.model import Content
from sandbox.plan.planner import Planner
from sandbox.policy.loading import load_policy
from tests.leaks.projects import paths, scan
from tests.support import write_tree

ROWS = 300
RANDOM = np.random.RandomState(0)
TABLE = pd.DataFrame(
    {
        "site": [f"S{number:04d}" for number in RANDOM.permutation(ROWS)],
        "day": pd.date_range("2021-03-01", periods=ROWS),
        "flow": RANDOM.uniform(1, 900, ROWS).round(5),
        "state": RANDOM.choice(["dry", "damp", "wet"], ROWS),
    }
)
SHUFFLED = TABLE[["site", "state"]].sample(frac=1, random_state=2)
STATES = ["dry", "damp", "wet"]


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def csv(table, **options):
    return table.to_csv(index=False, **options)


def hdf5(file):
    with h5py.File(file, "w") as data:
        data.create_dataset("q", data=TABLE.flow, compression="gzip")


def hdf5_attribute(file):
    with h5py.File(file, "w") as data:
        data.attrs["y"] = TABLE.flow


def sqlite(file):
    with closing(sqlite3.connect(":memory:")) as database:
        TABLE[["flow", "site"]].to_sql("t", database)
        file.write(database.serialize())


def guessed(share):
    return TABLE.state.where(np.random.RandomState(1).uniform(size=ROWS) < share, "dry")


def project(root, files, answer="gold/table.csv", **policy):
    policy = {"visible": ["docs"], "answers": [answer], "agent": {"command": ["true"]}} | policy
    return write_tree(root, {"sandbox.yaml": policy, "gold/table.csv": csv(TABLE), "docs/a.md": "#\n", **files})


LEAKS = {
    "columns reordered and added": lambda: csv(TABLE[["state", "flow", "site"]].assign(extra=1)),
    "renamed, rounded and shuffled": lambda: csv(
        TABLE[["site", "flow"]].round(2).set_axis(["id", "q"], axis=1).sample(frac=1, random_state=0)
    ),
    "dates respelled": lambda: csv(TABLE[["day", "flow"]], date_format="%d/%m/%Y"),
    "as a spreadsheet saves it": lambda: csv(TABLE[["site", "flow"]], sep=";", decimal=",").encode("utf-8-sig"),
    "labels alone, in order": lambda: csv(TABLE[["state"]]),
    "classes recoded": lambda: csv(TABLE[["site"]].assign(y=TABLE.state.map({"dry": 0, "damp": 1, "wet": 2}))),
    "codes alone, in order, with one wrong": lambda: saved(
        lambda file: np.save(file, np.append(TABLE.state.astype("category").cat.codes[:-1], 9))
    ),
    "a column for each class": lambda: csv(
        pd.get_dummies(SHUFFLED.assign(flag=guessed(0.1) == "dry"), columns=["state"])
    ),
    "keys as file names": lambda: csv(SHUFFLED.assign(site="img_" + SHUFFLED.site + ".jpg")),
    "a pickle of protocol 0": lambda: pickle.dumps(dict(SHUFFLED.values), 0),
    "a frame pickled with protocol 1": lambda: pickle.dumps(SHUFFLED, 1),
    "an HDF5 attribute": lambda: saved(hdf5_attribute),
    "a small pickled frame": lambda: saved(SHUFFLED.to_pickle),
    "a pickled series": lambda: saved(SHUFFLED.set_index("site").state.astype("category").to_pickle),
    "YAML": lambda: "".join(f"- site: {site}\n  state: {state}\n" for site, state in SHUFFLED.values),
    "a list under each label": lambda: "".join(
        f"{state}:\n" + "".join(f"  - {site}\n" for site in sites) for state, sites in SHUFFLED.groupby("state").site
    ),
    "transposed": lambda: SHUFFLED.set_index("site").T.to_csv(),
    "XML": lambda: SHUFFLED.to_xml(index=False, parser="etree"),
    "an SQL dump": lambda: "".join(f"INSERT INTO t VALUES{tuple(row)};\n" for row in SHUFFLED.values),
    "classes renamed in code, without their keys": lambda: "".join(
        f"add(Kind.{kind})\n" for kind in TABLE.state.map({"dry": "LOW", "damp": "MID", "wet": "HIGH"})
    ),
    "a few printed rows, beside remarks": lambda: (
        "Notes.\n" * 30 + "".join(f"{at} | checked | {flow:.3f}\n" for at, flow in enumerate(TABLE.flow[40:46]))
    ),
    "a Python mapping": lambda: f"STATES = {dict(SHUFFLED.values)}",
    "a JSON mapping": lambda: json.dumps(dict(zip(TABLE.site, TABLE.state, strict=True))),
    "Parquet": lambda: saved(TABLE[["site", "state"]].to_parquet),
    "Arrow": lambda: saved(TABLE.to_feather),
    "Excel": lambda: saved(TABLE[["site", "flow"]].to_excel),
    "NumPy": lambda: saved(lambda file: np.savez_compressed(file, y=TABLE.flow.to_numpy())),
    "HDF5": lambda: saved(hdf5),
    "SQLite": lambda: saved(sqlite),
    "lines amid others": lambda: "".join(
        f">sp|{site}|{state} len={at}\n" + "MKVLA\n" * (at % 3 + 1) for at, (site, state) in enumerate(SHUFFLED.values)
    ),
    "a section for each key": lambda: "".join(
        f"## {site}\n{'Some remark, again.' * (at % 4)}\n\n**Ground:** {state}\n\n"
        for at, (site, state) in enumerate(SHUFFLED.values)
    ),
    "records with the key last": lambda: "".join(
        f"{'! retry ' * (at % 3)}\nGround = {state}\nfor {site};\n" for at, (site, state) in enumerate(SHUFFLED.values)
    ),
    "inside a cell": lambda: csv(SHUFFLED.assign(state="DP=3;GROUND=" + SHUFFLED.state + ";Q=1")),
    "with a unit": lambda: TABLE[["site"]].assign(q=TABLE.flow.map("{:.2f} m3/s".format)).to_json(),
    "parted by spaces": lambda: "".join(f"{17101512 + at} {flow:.2f} {at}\n" for at, flow in enumerate(TABLE.flow)),
    "at the start of ragged lines": lambda: "".join(
        f"{code}{' 7:0.5' * (at * at % 7)}\n" for at, code in enumerate(TABLE.state.astype("category").cat.codes)
    ),
    "a row vector": lambda: saved(lambda file: np.save(file, TABLE.flow.to_numpy()[None])),
    "tables that refer to each other": lambda: json.dumps(
        {
            "images": [{"id": at, "file_name": f"{site}.jpg"} for at, site in enumerate(SHUFFLED.site)],
            "categories": [{"id": at, "name": state} for at, state in enumerate(STATES)],
            "notes": [{"image_id": at, "category_id": STATES.index(one)} for at, one in enumerate(SHUFFLED.state)],
        }
    ),
    "the names in inner mappings": lambda: json.dumps({site: {f"{flow:.3f}": 1} for site, _, flow, _ in TABLE.values}),
}
NO_LEAKS = {
    "the keys": lambda: csv(TABLE[["site"]]),
    "all keys under one label": lambda: "wet:\n" + "".join(f"  - {site}\n" for site in TABLE.site),
    "a column for each class of another variable": lambda: csv(
        pd.get_dummies(SHUFFLED.assign(state=TABLE.state.values[::-1]), columns=["state"])
    ),
    "a constant": lambda: csv(TABLE[["site"]].assign(state="dry", flow=0)),
    "a log of guesses": lambda: "".join(
        f"load {site}\n{'retry!' * (at % 2)}\npred={state}\n"
        for at, (site, state) in enumerate(zip(TABLE.site, guessed(0.3), strict=True))
    ),
    "a weak guess": lambda: csv(TABLE[["site"]].assign(state=guessed(0.3))),
    "other rows' values": lambda: csv(TABLE[["site"]].assign(state=TABLE.state.sample(frac=1, random_state=1).values)),
    "other data in Parquet": lambda: saved(TABLE[["site"]].assign(flow=np.arange(ROWS) * 1.5).to_parquet),
}


@pytest.mark.parametrize("name", LEAKS)
def test_values_leak_however_they_are_saved(tmp_path, name):
    result = scan(project(tmp_path, {"docs/data": LEAKS[name]()}))
    assert (paths(result.findings), result.not_scanned) == (["docs/data"], ())


@pytest.mark.parametrize("name", NO_LEAKS)
def test_what_tells_nothing_is_no_leak(tmp_path, name):
    result = scan(project(tmp_path, {"docs/data": NO_LEAKS[name]()}))
    assert (result.findings, result.not_scanned) == ((), ())


def test_labels_leak_as_folder_names_and_over_many_files(tmp_path):
    rows = list(zip(TABLE.site, TABLE.state, strict=True))
    answer = {"path": "gold/table.csv", "fields": ["state"]}
    for name, files in {
        "folders": {f"docs/images/{label}/{site}.jpg": b"\xff\xd8" for site, label in rows},
        "files": {f"docs/items/{site}.json": {"site": site, "state": label} for site, label in rows},
        "annotations": {f"docs/{site}.xml": f"<a>\n<w>{'64' * 50}</w>\n<b>{label}</b>\n</a>" for site, label in rows},
        "boxes": {f"docs/{site}.txt": f"{STATES.index(label)} 0.5 0.25\n" for site, label in rows},
    }.items():
        assert scan(project(tmp_path / name, files, answer)).findings, name
    unsorted = {f"docs/images/all/{site}.jpg": b"\xff\xd8" for site, _ in rows}
    assert not scan(project(tmp_path / "unsorted", unsorted, answer)).findings


def test_one_of_many_answers_is_found_among_many_columns_without_names(tmp_path):
    labels = RANDOM.randint(0, 5, (30, ROWS))
    files = {f"gold/{fold}.csv": csv(pd.DataFrame({"y": each})) for fold, each in enumerate(labels)}
    wide = np.column_stack([*RANDOM.randint(0, 5, (40, ROWS)), labels[7]])
    files["docs/wide.npy"] = saved(lambda file: np.save(file, wide))
    root = project(
        tmp_path, files, "gold/{held.index}.csv", folds={"items": [{"index": n} for n in range(30)], "key": "index"}
    )
    assert (paths(scan(root, "7").findings), scan(root, "8").findings) == (["docs/wide.npy"], ())


def test_an_array_with_a_wrong_header_is_a_gap_only_if_something_follows_it(tmp_path):
    opening = rb'''(b"\x93NUMPY\x01\x006\x00{'descr': 'x', 'shape': (1, 2), }" b"                    \n"'''
    files = {"docs/bare.py": opening + b")", "docs/filled.py": opening + rb' b"\x01\x02")'}
    found = scan(project(tmp_path, files))
    assert paths(found.not_scanned) == ["docs/filled.py"]


def test_an_array_that_is_parted_from_its_header_is_a_gap(tmp_path):
    lines = io.BytesIO(saved(lambda file: np.save(file, TABLE.flow))).readlines()
    assert paths(scan(project(tmp_path, {"docs/log.txt": repr(lines)})).not_scanned) == ["docs/log.txt"]


@pytest.mark.parametrize("write", [np.save, lambda file, flows: pickle.dump(flows.tolist(), file)])
def test_files_that_are_printed_one_after_another_are_each_read(tmp_path, write):
    other, answer = saved(lambda file: write(file, np.ones(ROWS))), saved(lambda file: write(file, TABLE.flow))
    found = scan(project(tmp_path, {"docs/log.txt": f"{other}\n{answer}\n{b'done'}\n"}))
    assert (paths(found.findings), found.not_scanned) == (["docs/log.txt"], ())


def test_a_few_printed_labels_that_begin_with_true_or_false_are_compared(tmp_path):
    kinds = ["TruePositive", "FalsePositive", "TrueNegative", "FalseNegative"]
    labels = dict(zip(TABLE.site, np.random.RandomState(3).choice(kinds, 20), strict=False))
    files = {
        "gold/table.csv": csv(pd.DataFrame(labels.items(), columns=["site", "label"])),
        "docs/log.txt": "Results:\n" + "".join(f"item {site} got -> {labels[site]} (ok)\n" for site in sorted(labels)),
    }
    assert paths(scan(project(tmp_path, files)).findings) == ["docs/log.txt"]


def test_a_few_printed_rows_in_scientific_notation_are_compared(tmp_path):
    rows = "".join(f"{flow:.5e}".replace("e+0", "e") + "\n" for flow in TABLE.flow[:5])
    found = scan(project(tmp_path, {"docs/log.txt": f"Flows:\n{rows}"}))
    assert paths(found.findings) == ["docs/log.txt"]


def test_a_few_printed_rows_of_words_alone_are_compared(tmp_path):
    capitals = {"Peru": "Lima", "Chad": "Ndjamena", "Laos": "Vientiane", "Fiji": "Suva", "Oman": "Muscat"}
    files = {
        "gold/table.csv": csv(pd.DataFrame(capitals.items(), columns=["country", "label"])),
        "docs/a.md": "Some notes.\n" * 30
        + "".join(f"| {city} | seat | of | {land} |\n" for land, city in capitals.items()),
    }
    assert paths(scan(project(tmp_path, files)).findings) == ["docs/a.md"]


def test_fields_leave_the_other_columns_to_the_task(tmp_path):
    files = {"docs/features.csv": csv(TABLE.drop(columns="state")), "docs/old.csv": csv(TABLE[["state", "site"]])}
    result = scan(project(tmp_path, files, {"path": "gold/table.csv", "fields": ["state"]}))
    assert paths(result.findings) == ["docs/old.csv"]


def test_beside_a_column_that_is_named_as_a_label_the_others_only_warn(tmp_path):
    table = TABLE.rename(columns={"state": "label"})
    files = {"docs/features.csv": table.drop(columns="label"), "docs/old.csv": table, "gold/table.csv": table[::-1]}
    result = scan(project(tmp_path, {name: csv(each) for name, each in files.items()}))
    assert (paths(result.findings), paths(result.warnings)) == (["docs/old.csv"], ["docs/features.csv"])


def questions(root, files=(), fields=("answer",)):
    items = [
        {"id": f"sum-{n}x", "question": f"What is the sum of the first {n * 37} odd primes?", "answer": str(n * 18377)}
        for n in range(1, 6)
    ]
    return project(
        root,
        {"gold/items.json": items, **dict(files)},
        {"path": "gold/items.json", "records": "id", "fields": list(fields), "stub": True},
        folds={"items": "gold/items.json"},
        visible=["docs", "gold/items.json"],
    )


def test_a_stub_keeps_all_but_the_fields(tmp_path):
    plan = Planner(load_policy(questions(tmp_path) / "sandbox.yaml")).plan("sum-1x")
    (shown,) = (node for node in plan.nodes if isinstance(node, Content) and node.guest_path.endswith("items.json"))
    assert [list(record) for record in json.loads(shown.data)[:2]] == [["id", "question"], ["id", "question", "answer"]]
    assert not scan(tmp_path, "sum-1x").findings


def test_a_misspelled_field_is_refused(tmp_path):
    with pytest.raises(PolicyError, match="no record has the field anser"):
        scan(questions(tmp_path, fields=["anser"]), "sum-1x")


def test_a_short_value_leaks_only_beside_its_id_or_question(tmp_path):
    files = {
        "docs/by_id.log": "graded sum-1x: 18377\n",
        "docs/by_question.md": "Q: What is the sum of the first 37 odd primes?\nA: 18377\n",
        "docs/chat.json": json.dumps(
            [{"user": "What is the sum of the first 37 odd primes?"}, {"assistant": "It is 18377."}], indent=2
        ),
        "docs/commas.log": "sum-1x: 18,377\n",
        "docs/failure.txt": "What is the sum of the first 37 odd primes?\n\n> check(reply)\nE assert 18 == 18377\n",
        "docs/first.yaml": "- answer: 18377.0\n  id: sum-1x\n",
        "docs/chance.md": "The town had 18377 people.\n",
        "docs/wrong.log": "graded sum-1x: 18378\n",
    }
    assert paths(scan(questions(tmp_path, files), "sum-1x").findings) == list(files)[:6]


def test_rows_that_are_still_in_a_write_ahead_log_are_not_passed_over(tmp_path):
    project(tmp_path, {})
    with closing(sqlite3.connect(tmp_path / "docs/live.db")) as database:
        database.execute("PRAGMA journal_mode = WAL")
        SHUFFLED.to_sql("t", database)
        assert paths(scan(tmp_path).not_scanned) == ["docs/live.db-wal"]

"""Whatever a table's cells are, the scan reads it, and finds a copy of its labels."""

import io
import random

import pandas as pd
import pytest

from tests.leaks.projects import paths, scan
from tests.support import write_tree

WORDS = ["cat", "dog", "été", "猫", "b-c", "x_y", "true", "None", "1st"]
PIECES = [*WORDS, "", *'\n\t ",;[]$%.-e', "\N{ARABIC-INDIC DIGIT THREE}"]
KEYS = ["{}", "item{:04}", "{}a", "img/{}.jpg"]
SAVERS = {
    "csv": lambda frame, file: frame.to_csv(file, index=False),
    "jsonl": lambda frame, file: frame.to_json(file, orient="records", lines=True),
    "parquet": lambda frame, file: frame.to_parquet(file),
}
ROWS = 120


def column(pick):
    piece, most = pick.choice(PIECES), 10 ** pick.choice([1, 4, 9, 13])
    makers = [
        lambda: pick.randrange(most),
        lambda: round(pick.uniform(-most, most), 2),
        lambda: f"{pick.randrange(most)}{piece}",
        lambda: f"{piece}{pick.randrange(most)}",
        lambda: "".join(pick.choices(PIECES, k=4)),
        lambda: " ".join(pick.choices(WORDS, k=14)),
        lambda: pick.choices(PIECES, k=pick.randrange(4)),
        lambda: [pick.randrange(most) for _ in range(pick.randrange(1, 30))],
        lambda: f"20{pick.randrange(10, 30)}-{pick.randrange(1, 13):02}-{pick.randrange(1, 29):02}",
        lambda: pick.random() < 0.5,
    ]
    make, blank = pick.choice(makers), pick.choice([0, 0, 0.2])
    return pd.Series([None if pick.random() < blank else make() for _ in range(ROWS)], dtype=object)


@pytest.mark.parametrize("seed", range(30))
def test_shuffled_labels_under_other_names_leak(tmp_path, seed):
    pick = random.Random(seed)
    others = {f"c{number}": column(pick) for number in range(pick.choice([0, 3, 18]))}
    frame = pd.DataFrame({"id": map(pick.choice(KEYS).format, range(ROWS)), **others, "label": column(pick)})
    copy = frame[["label", "id"]].sample(frac=1, random_state=seed).set_axis(["value", "name"], axis=1)
    save, files = SAVERS[pick.choice(list(SAVERS))], {}
    for path, table in {"gold/answer": frame, "docs/copy": copy, "docs/keys": copy[["name"]]}.items():
        save(table, file := io.BytesIO())
        files[path] = file.getvalue()
    answer = {"path": "gold/answer", "fields": ["label"]}
    policy = {"visible": ["docs"], "answers": [answer], "agent": {"command": ["true"]}}
    assert paths(scan(write_tree(tmp_path, files | {"sandbox.yaml": policy})).findings) == ["docs/copy"]

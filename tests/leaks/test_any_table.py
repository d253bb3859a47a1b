"""Whatever a table's cells are, the scan reads it, and finds a copy of its labels."""

import io
import random

import numpy as np
import pandas as pd
import pytest

from sandbox.leaks.cell_words import CellWords
from sandbox.tables.printed import printed_tables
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


NUMBERS = {
    "classes": (lambda pick: pick.randrange(50), "{}"),
    "shares": (lambda pick: round(pick.random(), 4), "{:.2f}"),
    "tiny": (lambda pick: round(pick.random() / 1000, 7), "{:.6f}"),
    "negative": (lambda pick: round(pick.uniform(-900, 0), 2), "{:.0f}"),
    "large": (lambda pick: round(pick.uniform(1e4, 1e7), 1), "{:.0f}"),
    "days": (lambda pick: f"19{pick.randrange(10, 99)}-{pick.randrange(1, 13):02}-{pick.randrange(1, 29):02}", "{}"),
}


@pytest.mark.parametrize("kind", NUMBERS)
def test_a_few_rows_in_code_leak_and_like_ones_do_not(tmp_path, kind):
    (make, spelling), pick = NUMBERS[kind], random.Random(0)
    values, others = ([make(pick) for _ in range(100)] for _ in range(2))
    files = {"gold/answer.csv": "id,label\n" + "".join(f"{row},{value}\n" for row, value in enumerate(values))}
    for name, some in {"copy": values, "other": others}.items():
        rows = "".join(f'    check({row}, "{spelling.format(some[row])}")\n' for row in range(3, 80, 7))
        files[f"docs/{name}.py"] = f"def test_rows():\n{rows}"
    policy = {"visible": ["docs"], "answers": ["gold/answer.csv"], "agent": {"command": ["true"]}}
    assert paths(scan(write_tree(tmp_path, files | {"sandbox.yaml": policy})).findings) == ["docs/copy.py"]


@pytest.mark.parametrize(
    ("cells", "is_compared"),
    [
        ("118 290 305 411", True),
        ("118.3 289.6 305 411", True),
        ("718 890 905 611", False),
        ("0 1 1 0 1 0 0 1", False),
        ("1970-01-01 1970-01-02 1970-01-01 1970-01-02", True),
        ("2001-01-01 2001-01-02 2001-01-03 2001-01-04", False),
    ],
)
def test_only_numbers_and_days_that_could_tell_of_an_answer_are_compared(cells, is_compared):
    words = CellWords()
    words.want_only([np.array([0, 1, 118, 290, 305, 411, np.nan])])
    assert bool(list(printed_tables("".join(f"f({cell})\n" for cell in cells.split()).encode(), words))) == is_compared

"""What the table scorer makes of a table."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.tables.agreement import agreement
from sandbox.tables.named import read_named
from tests.tables.saving import SAVERS, readings

EXPECTED = "site,day,flow,state\nA,2024-01-01,1.5,low\nA,2024-01-02,,low\nB,2024-01-01,30,high\nB,2024-01-02,4,high\n"
HEADER, *ROWS = EXPECTED.splitlines()


def score(found, expected=EXPECTED, key=("site", "day"), tolerance=0.01):
    wanted = read_named(expected.encode(), key)
    found = found if isinstance(found, bytes) else found.encode()
    return agreement(read_named(found, wanted.names), wanted, key, tolerance)


@pytest.mark.parametrize(
    ("rows", "accuracy", "missing", "extra"),
    [
        pytest.param(ROWS[::-1], 1, 0, 0, id="another order"),
        pytest.param(["A,2024-01-01T00:00Z,1.509,low", "A,2024-01-02,NA, low", *ROWS[2:]], 1, 0, 0, id="respelled"),
        pytest.param(["A,2024-01-01,1.52,low", *ROWS[1:]], 7 / 8, 0, 0, id="past the tolerance"),
        pytest.param(["A,2024-01-01,nan,low", "A,2024-01-02,0,low", *ROWS[2:]], 6 / 8, 0, 0, id="NaN is no number"),
        pytest.param(ROWS[:1], 1 / 4, 3, 0, id="one row"),
        pytest.param([*ROWS, "B,2024-01-02,5,low"], 3 / 4, 1, 2, id="two guesses"),
        pytest.param([*ROWS, "C,2024-01-02,5,low"], 1, 0, 1, id="another row"),
    ],
)
def test_cells_are_counted(rows, accuracy, missing, extra):
    metrics = score("\n".join([HEADER, *rows]))
    assert (metrics["accuracy"], metrics["missing_rows"], metrics["extra_rows"]) == (accuracy, missing, extra)


@pytest.mark.parametrize(("rows", "said"), [(ROWS[1:], "(no such row)"), ([ROWS[0], *ROWS], "(repeated row)")])
def test_a_difference_says_why_no_row_was_compared(rows, said):
    assert {one["found"] for one in score("\n".join([HEADER, *rows]))["differences"]} == {said}


def test_the_first_differences_and_each_columns_share_are_kept():
    metrics = score(EXPECTED.replace("30", "31"))
    assert metrics["columns"] == {"flow": 0.75, "state": 1}
    assert [(one["column"], one["expected"], one["found"]) for one in metrics["differences"]] == [("flow", 30, 31)]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + EXPECTED.replace("\n", "\r\n"),
        "sep=;\n" + EXPECTED.replace(",", ";").replace(".", ","),
        "Flows in January\n\n" + EXPECTED.replace(",", "\t").replace("flow", " FLOW") + "\t\t\t\n\n",
    ],
)
def test_text_as_people_save_it_is_the_same_table(saved):
    assert score(saved)["accuracy"] == score(EXPECTED, expected=saved)["accuracy"] == 1


@pytest.mark.parametrize("way", ["CSV", "Parquet", "Arrow file", "SQLite", "xlsx", "JSON Lines", "JSON records"])
def test_other_formats_are_the_same_table(tmp_path, way):
    SAVERS[way](frame := readings(1), tmp_path / "table")
    assert score((tmp_path / "table").read_bytes(), frame.to_csv(index=False), ["day"], 1e-9)["accuracy"] == 1


@pytest.mark.parametrize(
    ("expected", "found", "key", "accuracy"),
    [
        ("k,v\n1,inf", "k,v\n1,5", "k", 0),
        ("k,v\n1,inf", "k,v\n1,Infinity", "k", 1),
        ("k,v\n1e-7,1\n2e-7,2", "k,v\n4e-7,1\n0,2", "k", 0),
        ("k,v\n0.3,1", "k,v\n0.30000000000000004,1", "k", 1),
        ("k,v\n1,1.234", "k\tv\n1\t1,234", "k", 0),
        ("k,v\n1,1.25", "k\tv\n1\t1,25", "k", 1),
        ("k,v\n1,5\n1,6", "k,v\n1,6\n1,5", "k", 1),
        ("Soil data,\na,b\n1,2\n3,4", "a,b\n1,2\n3,4", "", 1),
        ("a,b\nNA,NA\n3,4", "a,b\n,\n3,4", "", 1),
        ("# of plots,v\n1,2", "v,# of plots\n2,1", "", 1),
    ],
)
def test_no_wrong_table_passes_and_no_right_one_fails(expected, found, key, accuracy):
    assert score(found, expected, list(key))["accuracy"] == accuracy


def test_a_sheets_header_may_be_years(tmp_path):
    pd.DataFrame([["a", 1.5, 2]], columns=["k", 2020, 2021]).to_excel(tmp_path / "t.xlsx", index=False)
    assert score((tmp_path / "t.xlsx").read_bytes(), "k,2020,2021\na,1.5,2", ["k"])["accuracy"] == 1


@given(st.text(',;"\n\0 AB1.sitedayflow-') | st.binary())
def test_rubbish_is_refused_or_scores_little(found):
    try:
        accuracy = score(found)["accuracy"]
    except ValueError:
        accuracy = 0
    assert accuracy == 0

import io
import os
import pickle

import numpy as np
import pyarrow as pa
import pytest

from sandbox.tables.cells import readings as cells_of
from sandbox.tables.files import tables_of
from sandbox.tables.printed import printed_tables
from tests.tables.saving import SAVERS, readings


def values(*texts):
    return [cells.values.tolist() for cells in cells_of("", pa.array(texts))]


@pytest.mark.parametrize("form", SAVERS)
def test_every_format_gives_the_same_cells(tmp_path, form):
    frame, path = readings(1), tmp_path / "table"
    SAVERS[form](frame, path)
    with path.open("rb") as file:
        batches = list(printed_tables(file.read()) if form in ("notebook", "HTML") else tables_of(file))
    found = [cells.values for batch in batches for column in batch.columns for cells in cells_of(*column)]
    for name in ["flow"] if form in ("npy", "NetCDF") else frame:
        (wanted,) = values(*frame[name])
        tolerance = 1e-6 if name == "flow" else 0
        assert any(len(each) >= 25 and np.allclose(each[:25], wanted[:25], tolerance, 0) for each in found), name


def test_a_pickle_is_never_run(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    batches = tables_of(io.BytesIO(pickle.dumps({"labels": [3, 1, 4], "other": Maker()})))
    assert [3, 1, 4] in [array.to_pylist() for batch in batches for _, array in batch.columns]
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "spelling", ["2021-03-25T14:30:00Z", "03/25/2021 2:30 PM", "25.03.2021 14:30", "25 Mar 2021 14:30"]
)
def test_a_date_is_the_same_however_it_is_spelled(spelling):
    assert values(spelling) == values("2021-03-25 14:30:00") == [[1616682600]]


def test_a_date_that_reads_either_way_is_read_both_ways():
    assert values("03/04/2021") == values("2021-03-04") + values("2021-04-03")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("site,2019,2020,label\na,1.5,2,x\nb,2.5,1,y\nc,0.5,2,x\n", ["site", "2019", "2020", "label"]),
        ("id,0,label\n7,0,x\n8,1,y\n9,0,x\n", ["id", "0", "label"]),
        ("id,2020,label\n" + "a,1.5,x\nb,2,y\n" * 4, ["id", "2020", "label"]),
        ("day,310,42\n2024-05-01,1,0\n2024-05-02,7,2\n", ["day", "310", "42"]),
        ("site,3,10,17,40,41\na,1,0,4,4,2\nb,7,2,0,1,5\n", ["site", "3", "10", "17", "40", "41"]),
        ("id,other\n1,cat\n2,other\n3,dog\n", ["id", "other"]),
        ("2024-05-01,3,7\n2024-05-02,1,2\n2024-05-03,0,5\n", [""] * 3),
        ("a,3,7,x\nb,1,2,y\nc,0,5,z\n", [""] * 4),
        ("1,2,3\n4,1,2\n7,0,5\n", [""] * 3),
    ],
)
def test_a_header_may_have_numbers(text, names):
    assert [[name for name, _ in batch.columns] for batch in tables_of(io.BytesIO(text.encode()))] == [names]


def test_a_printed_series_keeps_the_sign_of_its_first_number():
    numbers = [-1000.25 + 7 * step for step in range(30)]
    (series, *_) = printed_tables(f"plot(y={numbers})".encode())
    assert series.columns[0][1].to_pylist() == numbers


@pytest.mark.parametrize("row", [tuple, list])
def test_rows_that_are_printed_on_one_line_are_a_table(row):
    rows = [row([f"item{number}", number % 3]) for number in range(12)]
    columns = [array.to_pylist() for batch in printed_tables(f"rows = {rows}".encode()) for _, array in batch.columns]
    assert [str(number % 3) for number in range(1, 11)] in columns

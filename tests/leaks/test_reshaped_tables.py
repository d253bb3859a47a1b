"""A table leaks whether it has a row for each value, or a column for each day."""

import numpy as np
import pandas as pd
import pytest

from tests.leaks.projects import leaking_for_table

PERIODS = {
    "names": [f"d_{day}" for day in range(60)],
    "dates": [str(day.date()) for day in pd.date_range("2024-03-01", periods=60)],
    "years": [str(year) for year in range(1960, 2020)],
}


def sales(periods, seed, most=6):
    items = pd.Index([f"PANTRY_{number}" for number in range(20)], name="item")
    return pd.DataFrame(np.random.default_rng(seed).integers(most, size=(20, 60)), items, periods)


def wide(table):
    return table.to_csv()


def long(table):
    rows = table.reset_index().melt("item", var_name="day", value_name="units")
    return rows.sample(frac=1, random_state=0).to_csv(index=False)


@pytest.mark.parametrize("periods", PERIODS)
@pytest.mark.parametrize(("own", "other"), [(long, wide), (wide, long)])
def test_a_table_leaks_in_its_other_form(tmp_path, periods, own, other):
    true, guess = (sales(PERIODS[periods], seed) for seed in (0, 1))
    files = {
        "all.csv": other(true[::-1]),
        "history.csv": other(true.iloc[:, :50]),
        "forecast.csv": other(guess.where(guess % 4 > 0, true)),
    }
    assert leaking_for_table(tmp_path, own(true.iloc[:, 50:]), files) == {"all.csv"}


@pytest.mark.parametrize("seed", range(8))
def test_values_that_equal_the_numbers_of_earlier_days_are_chance(tmp_path, seed):
    true = sales(PERIODS["names"], seed, most=200)
    files = {"all.csv": long(true), "history.csv": long(true.iloc[:, :50])}
    assert leaking_for_table(tmp_path, long(true.iloc[:, 50:]), files) == {"all.csv"}

"""A table leaks whether it has a row for each value, or a column for each day."""

import itertools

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


def transposed(table):
    return table.T.rename_axis("day").to_csv()


@pytest.mark.parametrize("periods", PERIODS)
@pytest.mark.parametrize(("own", "other"), list(itertools.permutations([long, wide, transposed], 2)))
def test_a_table_leaks_in_its_other_form(tmp_path, periods, own, other):
    true, guess = (sales(PERIODS[periods], seed) for seed in (0, 1))
    files = {
        "all.csv": other(true[::-1]),
        "history.csv": other(true.iloc[:, :50]),
        "forecast.csv": other(guess.where(guess % 4 > 0, true)),
    }
    assert leaking_for_table(tmp_path, own(true.iloc[:, 50:]), files) == {"all.csv"}


@pytest.mark.parametrize("seed", range(4))
def test_a_few_rows_of_many_classes_agree_with_others_only_by_chance(tmp_path, seed):
    names = dict(enumerate(["dry", "damp", "wet", "frozen", "flooded", "burnt"]))
    true, guess = (sales(PERIODS["dates"], each)[:5].map(names.get) for each in (seed, 9))
    files = {"all.csv": long(true), "history.csv": long(true.iloc[:, :46]), "guess.csv": long(guess)}
    assert leaking_for_table(tmp_path, wide(true.iloc[:, 46:]), files) == {"all.csv"}


def test_a_guess_at_many_flags_is_no_excerpt_unless_a_stretch_is_true(tmp_path):
    true, guess = (sales(PERIODS["names"], seed).iloc[:, :14] // 5 for seed in (0, 1))
    files = {"guess.csv": wide(guess), "partly.csv": wide(pd.concat([guess[:6], true[6:14], guess[14:]]))}
    assert leaking_for_table(tmp_path, wide(true), files) == {"partly.csv"}


def test_the_last_rows_of_a_large_wide_table_are_known_too(tmp_path, monkeypatch):
    monkeypatch.setattr("sandbox.leaks.table_families._MOST_STACKED_CELLS", 1000)
    true, guess = (pd.DataFrame(np.random.default_rng(seed).integers(9, size=(600, 6))) for seed in (0, 1))
    true, guess = (one.add_prefix("d_").add_prefix("PANTRY_", axis=0).rename_axis("item") for one in (true, guess))
    files = {"partly.csv": wide(pd.concat([guess[:450], true[450:]])), "end.csv": long(true[450:])}
    assert leaking_for_table(tmp_path, wide(true), files | {"guess.csv": wide(guess)}) == set(files)


def test_a_series_of_columns_may_be_named_as_places_are(tmp_path):
    true = sales([f"site_{number}" for number in range(60)], 0)
    assert leaking_for_table(tmp_path, wide(true), {"some.csv": long(true.iloc[:, :9])}) == {"some.csv"}


@pytest.mark.parametrize("step", [1, 0.5])
def test_a_guess_at_counts_or_ratings_is_no_excerpt_in_json(tmp_path, step):
    true, guess = ((sales(PERIODS["dates"], seed) - 2).clip(0) * step for seed in (0, 1))
    rows = [each.stack().rename_axis(["item", "day"]).reset_index(name="units") for each in (true, guess)]
    files = {f"{name}.jsonl": each.to_json(orient="records", lines=True) for name, each in zip("ab", rows, strict=True)}
    assert leaking_for_table(tmp_path, rows[0].to_csv(index=False), files) == {"a.jsonl"}


@pytest.mark.parametrize("seed", range(8))
def test_values_that_equal_the_numbers_of_earlier_days_are_chance(tmp_path, seed):
    true = sales(PERIODS["names"], seed, most=200)
    files = {"all.csv": long(true), "history.csv": long(true.iloc[:, :50])}
    assert leaking_for_table(tmp_path, long(true.iloc[:, 50:]), files) == {"all.csv"}

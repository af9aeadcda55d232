"""Each query of docs/queries.md, compared with an independent computation."""

import shutil

import numpy as np
import pandas as pd
import pytest

from benchmarks.large_log import read_documented_queries
from platelog import open_log
from tests.logs import UNSAFE_ID, write_log
from tests.report.files import update_rows

QUERIES = read_documented_queries()


@pytest.fixture
def run_query(log_directory):
    def run_documented_query(title_prefix, location=log_directory):
        (sql,) = (sql for title, sql in QUERIES.items() if title.startswith(title_prefix))
        return open_log(location).query(sql).to_pandas()

    return run_documented_query


@pytest.fixture
def valid_days(log_directory):
    return pd.read_parquet(log_directory / "days").query("valid")


def test_all_ten_queries_return_no_rows_for_empty_log(tmp_path):
    empty_reader = open_log(write_log(tmp_path, []))
    assert [len(empty_reader.query(sql)) for sql in QUERIES.values()] == [0] * 10


def test_daily_energy_is_unknown_on_invalid_day(run_query, valid_days):
    days = run_query("Energy by day")
    assert list(days.query("participant_id == 'P01'").kcal.isna()) == [False, True, True, False, False]
    assert days.kcal.sum() == pytest.approx(valid_days.kcal.sum())


def test_participant_means_use_valid_days_only(run_query, valid_days):
    means = run_query("Each participant").set_index("participant_id")
    daily_kcal = valid_days.query("participant_id == 'P01'").kcal
    assert list(means.loc["P01", ["valid_days", "mean_kcal", "sd_kcal"]]) == pytest.approx(
        [3, daily_kcal.mean(), daily_kcal.std()]
    )
    assert np.isnan(means.mean_kcal["7"])


def test_macronutrient_percentages_sum_to_100(run_query, valid_days):
    percentages = run_query("Energy from").set_index("participant_id")
    participant_days = valid_days.query("participant_id == 'P01'")
    assert percentages.fat_percent["P01"] == pytest.approx(
        900 * participant_days.fat_g.sum() / participant_days.kcal.sum()
    )
    assert percentages.loc["P01"].iloc[1:].sum() == pytest.approx(100, abs=3)
    assert percentages.loc["7"].iloc[1:].isna().all()


def test_meal_timing_counts_unmeasured_meal_without_energy(run_query, log_directory):
    hours = run_query("Meal timing").set_index("hour")
    meals = pd.read_parquet(log_directory / "meals")
    assert list(hours.index) == [8, 13, 19, 20]
    assert list(hours.loc[13]) == pytest.approx([9, 7, meals.kcal[meals.local_start.dt.hour == 13].mean()])


def test_eating_window_requires_wear_but_no_amounts(run_query):
    assert list(run_query("Eating window").query("participant_id == 'P01'").window_hours) == pytest.approx(
        [11.2] * 3 + [7.2]
    )


def test_top_foods_are_ranked_by_energy(run_query, valid_days, log_directory):
    foods = run_query("Top foods")
    items = pd.read_parquet(log_directory / "items")
    assert list(foods.iloc[0, :3]) == ["pizza", 2, 4]
    assert foods.percent_of_energy[0] == pytest.approx(
        100 * items.kcal[items.food == "pizza"].sum() / valid_days.kcal.sum()
    )


def test_food_group_mean_is_unknown_if_one_day_is(run_query, valid_days, log_directory, tmp_path):
    log_copy = shutil.copytree(log_directory, tmp_path / "log")
    update_rows(log_copy / "days", lambda day: day | {"red_meat_oz": None} if day["local_date"].day == 5 else day)
    means = run_query("Food groups", log_copy).set_index(["participant_id", "food_group"]).mean_amount
    assert means["P01", "fruit_total_cup"] == pytest.approx(
        valid_days.query("participant_id == 'P01'").fruit_total_cup.mean()
    )
    assert np.isnan(means["P01", "red_meat_oz"])
    assert means["007", "red_meat_oz"] > 0


def test_hei_quartiles_exclude_unscored_participants(run_query, log_directory):
    assert list(run_query("HEI").lowest) == sorted(pd.read_parquet(log_directory / "participants").hei_total.dropna())


def test_weekday_means_count_each_participant_once(run_query, valid_days):
    day_types = run_query("Weekdays")
    kcal = valid_days.groupby("participant_id").kcal.first()
    assert list(day_types.participants) == [3, 2]
    assert list(day_types.mean_kcal) == pytest.approx([kcal[["P01", "007", UNSAFE_ID]].mean(), kcal["007"]])


def test_coverage_counts_days_by_validity(run_query):
    assert list(run_query("Coverage").set_index("participant_id").loc["P01"][1:]) == pytest.approx(
        [5, 3, 1, 1, 0, 12.6]
    )

"""Constraints between the columns of a row, and between tables.

Each predicate takes a table's rows and all tables by name, and returns one boolean for each row. Its name also names
its expectation: `has_day` on `meals` is `expect_meals_to_have_day`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from platelog.schemas.nutrients import CONSTITUENT_NAMES, HEI_COMPONENTS, USDA_CONSTITUENTS, is_energy_inconsistent
from platelog.schemas.tables import MACRONUTRIENTS, MIN_REFERRAL_DAYS

DataFrames = Mapping[str, pd.DataFrame]
RowMask: TypeAlias = pd.Series | np.ndarray
RowPredicate = Callable[[pd.DataFrame, DataFrames], RowMask]

GROUPED_COLUMNS = [name for name in CONSTITUENT_NAMES if name not in ("kcal", *MACRONUTRIENTS)]
"""One invariant covers these hundred columns. An expectation for each would double the time of `platelog check`."""

_TOLERANCE = 1e-6
_DAY_KEY = ["participant_id", "local_date"]
_WAVE_KEY = ["participant_id", "wave"]
_MEAL_TOTALS = ["grams", "kcal", *MACRONUTRIENTS]
_DAY_TOTALS = ["grams", *CONSTITUENT_NAMES]
_IS_NEWER_TOTAL = np.arange(len(_DAY_TOTALS)) > len(USDA_CONSTITUENTS)


@dataclass(frozen=True)
class Invariant:
    table: str
    description: str
    evaluate_rows: RowPredicate


INVARIANTS: list[Invariant] = []


def _register_invariant(table: str, description: str) -> Callable[[RowPredicate], RowPredicate]:
    """Return a decorator that adds its predicate to `INVARIANTS`."""

    def register_predicate(predicate: RowPredicate) -> RowPredicate:
        INVARIANTS.append(Invariant(table, description, predicate))
        return predicate

    return register_predicate


def _is_close(actual: object, expected: object) -> np.ndarray:
    """Return elementwise equality within `_TOLERANCE`. A null equals only a null."""
    return np.isclose(np.asarray(actual, float), np.asarray(expected, float), _TOLERANCE, _TOLERANCE, equal_nan=True)


def _sum_children(children: pd.DataFrame, parents: pd.DataFrame, key: list[str], columns: Sequence[str]) -> np.ndarray:
    """Return the sums of the `columns` of `children` by `key`, with shape (len(parents), len(columns)).

    A sum is NaN if one of its terms is null, and 0 for a parent without children.
    """
    amounts = children.set_index(key)[list(columns)].astype(float)
    totals = amounts.groupby(key).sum().mask(amounts.isna().groupby(key).any())
    return totals.reindex(parents.set_index(key).index, fill_value=0).to_numpy(float)


def _divide_or_nan(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    return numerators / np.where(denominators, denominators, np.nan)


def _has_match(rows: pd.DataFrame, other_rows: pd.DataFrame, key: list[str]) -> np.ndarray:
    """Return whether the `key` of each of `rows` occurs in `other_rows`."""
    return pd.MultiIndex.from_frame(rows[key]).isin(pd.MultiIndex.from_frame(other_rows[key]))


@_register_invariant("days", "no nutrient or food group is negative or infinite")
@_register_invariant("items", "no nutrient or food group is negative or infinite")
def has_nonnegative_nutrients(rows: pd.DataFrame, tables: DataFrames) -> RowMask:
    amounts = rows[GROUPED_COLUMNS].to_numpy(float)
    return ~np.any(np.isinf(amounts) | (amounts < 0), axis=1)


@_register_invariant("items", "energy agrees with the macronutrients, where they are known")
def has_energy_of_macronutrients(items: pd.DataFrame, tables: DataFrames) -> RowMask:
    return ~is_energy_inconsistent(items)


@_register_invariant("items", "grams are served less left")
def has_grams_served_minus_left(items: pd.DataFrame, tables: DataFrames) -> RowMask:
    return _is_close(items.grams, items.grams_served - items.grams_left.fillna(0))


@_register_invariant("items", "candidates' weights sum to 1, and the likeliest names the item")
def has_consistent_candidates(items: pd.DataFrame, tables: DataFrames) -> RowMask:
    def is_consistent(food_code: str, candidates: np.ndarray | None) -> bool:
        if candidates is None or abs(sum(candidate["weight"] or 0 for candidate in candidates) - 1) > _TOLERANCE:
            return False
        return max(candidates, key=lambda candidate: candidate["probability"] or 0)["food_code"] == food_code

    return np.array(list(map(is_consistent, items.food_code, items.candidates)), bool)


@_register_invariant("items", "each belongs to a measured meal")
def has_measured_meal(items: pd.DataFrame, tables: DataFrames) -> RowMask:
    return _has_match(items, tables["meals"].query("status == 'measured'"), [*_DAY_KEY, "meal_id"])


@_register_invariant("meals", "a measured meal is the sum of its items, and any other has null amounts")
def has_totals_of_items(meals: pd.DataFrame, tables: DataFrames) -> RowMask:
    sums = _sum_children(tables["items"], meals, ["meal_id"], _MEAL_TOTALS)
    expected = np.where(meals[["status"]] == "measured", sums, np.nan)
    return np.all(_is_close(meals[_MEAL_TOTALS], expected), axis=1)


@_register_invariant("meals", "kcal lies within its interval")
def has_kcal_within_interval(meals: pd.DataFrame, tables: DataFrames) -> RowMask:
    is_unknown = meals[["kcal", "kcal_low", "kcal_high"]].isna().all(axis=1)
    return meals.kcal.between(meals.kcal_low, meals.kcal_high) | is_unknown


@_register_invariant("meals", "carb_g lies within its interval")
def has_carbohydrate_within_interval(meals: pd.DataFrame, tables: DataFrames) -> RowMask:
    return ~((meals.carb_g < meals.carb_g_low) | (meals.carb_g > meals.carb_g_high))


@_register_invariant("meals", "healthiness is the mean over the grams of its scored items, or null after a correction")
def has_mean_healthiness_of_items(meals: pd.DataFrame, tables: DataFrames) -> RowMask:
    scored_items = tables["items"].dropna(subset="healthiness")
    weighted_items = scored_items.assign(weighted_score=scored_items.healthiness * scored_items.grams)
    weighted_scores, grams = _sum_children(weighted_items, meals, ["meal_id"], ["weighted_score", "grams"]).T
    is_unscored_correction = (meals.review.eq("corrected") & meals.healthiness.isna()).to_numpy()
    return _is_close(meals.healthiness, _divide_or_nan(weighted_scores, grams)) | is_unscored_correction


@_register_invariant("meals", "none ends before it starts")
def has_nonnegative_duration(meals: pd.DataFrame, tables: DataFrames) -> RowMask:
    return meals.started_at <= meals.ended_at


@_register_invariant("frames", "each has its day")
@_register_invariant("meals", "each has its day")
def has_day(rows: pd.DataFrame, tables: DataFrames) -> RowMask:
    return _has_match(rows, tables["days"], _DAY_KEY)


@_register_invariant("frames", "no file is also in another row of frames, rejects or skipped")
def has_unique_path_across_tables(frames: pd.DataFrame, tables: DataFrames) -> RowMask:
    paths = frames.path
    return ~(paths.duplicated() | paths.isin(tables["rejects"].path) | paths.isin(tables["skipped"].path))


@_register_invariant("days", "kcal_measured is the sum of the meals")
def has_kcal_of_measured_meals(days: pd.DataFrame, tables: DataFrames) -> RowMask:
    measured_meals = tables["meals"].dropna(subset="kcal")
    return _is_close(days.kcal_measured, _sum_children(measured_meals, days, _DAY_KEY, ["kcal"])[:, 0])


@_register_invariant("days", "complete means that no meal is unmeasured")
def is_complete_unless_meal_unmeasured(days: pd.DataFrame, tables: DataFrames) -> RowMask:
    unmeasured_meals = tables["meals"].query("status == 'unmeasured' and kind != 'drink'")
    return days.complete != _has_match(days, unmeasured_meals, _DAY_KEY)


@_register_invariant(
    "days", "a valid day, or a complete one of short wear with intake, sums its items; others have null totals"
)
def has_totals_of_items_or_nulls(days: pd.DataFrame, tables: DataFrames) -> RowMask:
    sums = _sum_children(tables["items"], days, _DAY_KEY, _DAY_TOTALS)
    has_partial_intake = days.invalid_reason.eq("short_wear") & (sums[:, _DAY_TOTALS.index("grams")] > 0)
    is_known = days.complete.eq(True) & (days.invalid_reason.isna() | has_partial_intake)
    expected = np.where(is_known.to_numpy()[:, None], sums, np.nan)
    # A fast that an earlier release derived is null in the columns that it lacked.
    is_unset = days[_DAY_TOTALS].isna().to_numpy() & _IS_NEWER_TOTAL & (sums[:, :1] == 0)
    return np.all(_is_close(days[_DAY_TOTALS], expected) | is_unset, axis=1)


@_register_invariant("days", "a valid day is complete, and any other has a reason")
def has_consistent_validity(days: pd.DataFrame, tables: DataFrames) -> RowMask:
    return (days.valid == days.invalid_reason.isna()) & (days.complete.eq(True) | days.valid.eq(False))


@_register_invariant("days", "each has its participant")
def has_participant(days: pd.DataFrame, tables: DataFrames) -> RowMask:
    return _has_match(days, tables["participants"], _WAVE_KEY)


@_register_invariant("participants", "valid_days and mean_kcal come from the valid days")
def has_aggregates_of_valid_days(participants: pd.DataFrame, tables: DataFrames) -> RowMask:
    valid_days = tables["days"][tables["days"].valid.eq(True)].assign(day_count=1)
    day_counts, total_kcal = _sum_children(valid_days, participants, _WAVE_KEY, ["day_count", "kcal"]).T
    mean_kcal = _divide_or_nan(total_kcal, day_counts)
    return _is_close(participants.valid_days, day_counts) & _is_close(participants.mean_kcal, mean_kcal)


@_register_invariant("participants", "none is screened before three valid days")
def has_enough_days_for_referral(participants: pd.DataFrame, tables: DataFrames) -> RowMask:
    return participants.needs_review.isna() | (participants.valid_days >= MIN_REFERRAL_DAYS)


@_register_invariant("participants", "HEI is the sum of its components")
@_register_invariant("days", "HEI is the sum of its components")
def has_hei_total_of_components(rows: pd.DataFrame, tables: DataFrames) -> RowMask:
    components = rows[[component.name for component in HEI_COMPONENTS]].to_numpy(float)
    return _is_close(rows.hei_total, components.sum(axis=1))

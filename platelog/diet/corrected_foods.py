"""Builds the rows of a meal from the foods that a reviewer states."""

import math
from collections.abc import Sequence

from platelog.diet.alcohol import UNIDENTIFIED_FLAG, is_alcoholic, remove_alcohol
from platelog.diet.catalogue import Catalogue
from platelog.diet.meals import (
    build_item_keys,
    classify_meal_kind,
    compute_meal_totals,
    evaluate_amount_flags,
    get_served_frame_id,
)
from platelog.diet.mixtures import build_item_columns
from platelog.diet.prediction_intervals import SMALL_KCAL
from platelog.schemas.corrections import CorrectedFood
from platelog.schemas.records import Item, Row
from platelog.schemas.settings import Settings

_DEFAULT_LOG_INTERVAL_HALF_WIDTH = 0.5  # For a meal to which the models gave no interval.
_MAX_UNSCORED_FRACTION = 0.25
_MEASUREMENT_FLAGS = {
    *("nothing_to_measure", "weak_evidence", "glimpse", "not_served", "idle_cup", UNIDENTIFIED_FLAG),
    *("small", "low_energy", "implausible", "drink_assumed", "disagreement", "unfamiliar"),
}
"""Flags that describe the models' foods and amounts, and so are dropped or recomputed with a reviewer's."""


def clear_amounts(meal: Row, status: str) -> Row:
    """Return `meal` without amounts, as `seen_only` or `unmeasured`."""
    null_totals = dict.fromkeys(compute_meal_totals([], 0))
    flags = [flag for flag in meal["flags"] if flag not in _MEASUREMENT_FLAGS]
    return meal | null_totals | {"status": status, "flags": flags}


def recompute_meal(meal: Row, items: Sequence[Row], catalogue: Catalogue, settings: Settings) -> Row:
    """Return `meal` with the totals, kind and flags that follow from a reviewer's `items`."""
    totals = compute_meal_totals(items, _compute_interval_half_width(meal))
    if not _has_representative_score(items, catalogue):
        totals |= {"healthiness": None, "healthiness_reason": None}
    duration = meal["ended_at"] - meal["started_at"]
    kind = classify_meal_kind([item["food"] for item in items], totals["kcal"], duration, catalogue)

    stale_flags = set(_MEASUREMENT_FLAGS)
    if all(item["grams_left"] is not None for item in items):
        stale_flags.add("end_not_seen")
    new_flags = evaluate_amount_flags(totals, kind == "drink", settings)
    new_flags["drink_assumed"] = any(item["assumed"] for item in items)
    flags = [flag for flag in meal["flags"] if flag not in stale_flags]
    flags += [flag for flag, is_set in new_flags.items() if is_set]
    columns = {"status": "measured", "kind": kind, "served_frame_id": get_served_frame_id(items), "flags": flags}
    return meal | totals | columns


def _compute_interval_half_width(meal: Row) -> float:
    """Return the log half-width of the models' interval. A correction keeps it: the reviewer too has only images."""
    if not meal.get("kcal"):
        return _DEFAULT_LOG_INTERVAL_HALF_WIDTH
    return math.log((meal["kcal_high"] + SMALL_KCAL) / (meal["kcal"] + SMALL_KCAL))


def _has_representative_score(items: Sequence[Row], catalogue: Catalogue) -> bool:
    """Return whether the scored foods represent the meal, given that added and replaced foods have no score."""
    foods = [item for item in items if not catalogue.is_drink[catalogue.get_index(item["food"])]]
    unscored_grams = sum(food["grams"] for food in foods if food["healthiness"] is None)
    return unscored_grams <= _MAX_UNSCORED_FRACTION * sum(food["grams"] for food in foods)


def _drop_stale_attributes(food: CorrectedFood, catalogue: Catalogue) -> CorrectedFood:
    """Return `food` without what the models derived from `machine_food`, if a reviewer has replaced that."""
    name = food.candidates[0].food
    if food.machine_food in (None, name):
        return food
    is_drink = bool(catalogue.is_drink[catalogue.get_index(name)])
    return food.model_copy(update={"healthiness": None, "assumed": food.assumed and is_drink})


def build_item_row(meal: Row, item_number: int, food: CorrectedFood, frame_id: str | None, catalogue: Catalogue) -> Row:
    food = _drop_stale_attributes(food, catalogue)
    item = Item(
        dish=0,
        candidates=food.candidates,
        volume_ml=food.volume_ml,
        grams=food.grams_served,
        outlines=(),
        log_interval_half_width=0,
        scale=food.scale,
        healthiness=food.healthiness,
    )
    if not is_alcoholic(item.food, catalogue):  # A correction of an earlier release may hold weights with alcohol.
        item = remove_alcohol(item, catalogue) or item
    return {
        **build_item_keys(meal, item_number),
        **food.model_dump(),
        "frame_id": frame_id,
        **build_item_columns(item, food.grams_eaten, catalogue),
    }

"""Builds the rows in `meals` and `items` from an episode and the measurements of its key frames."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from math import nan
from statistics import fmean

import numpy as np

from platelog.diet.alcohol import UNIDENTIFIED_FLAG, apply_alcohol_threshold, remove_alcohol
from platelog.diet.catalogue import Catalogue
from platelog.diet.days import sum_amounts
from platelog.diet.episodes import Episode
from platelog.diet.epochs import Inferences
from platelog.diet.evidence import MIN_MEASURED_EVIDENCE, score_energy_rate, score_lighting
from platelog.diet.helpings import Helping
from platelog.diet.intake import MealIntake, Portion, estimate_intake
from platelog.diet.mixtures import build_item_columns, sum_kcal
from platelog.diet.nutrient_profile import describe_healthiness
from platelog.diet.prediction_intervals import (
    collect_item_flags,
    compute_intervals,
    pool_interval_half_width,
    widen_interval,
)
from platelog.diet.similarity import compute_name_confidence
from platelog.diet.study_calibration import calibrate_items
from platelog.diet.tracks import View, is_drink_container
from platelog.schemas.records import PACKS, DishObservation, FrameRow, Item, Row, TimedFrame, VesselPooling
from platelog.schemas.settings import Settings
from platelog.schemas.study_calibration import FITTED_FLAG, ParticipantCalibration
from platelog.schemas.tables import AVERAGE_HEALTHINESS, MACRONUTRIENTS

# An eating occasion that reaches neither minimum is a snack.
_MIN_MEAL_KCAL = 250
_MIN_MEAL_DURATION = timedelta(minutes=10)
_MAX_PLAUSIBLE_KCAL = 3000
_MAX_PLAUSIBLE_GRAMS = 3000
_MAX_FIRST_VIEW_DELAY = timedelta(minutes=6)
_MAX_COMPANION_DISH_BOTTOM = 0.6  # Of the image height. Below such a dish, the wearer's own table area is visible.
_MEAL_ID_LENGTH = 16
_MAX_SUGGESTION_COUNT = 8
_MAX_LOW_ENERGY_SCORE = 0.8
# Beside a drink, a saucer with less than one of these amounts holds sachets or a spoon.
_MAX_SAUCER_WIDTH_CM = 18
_MAX_NAMED_SACHET_GRAMS, _MAX_UNNAMED_SACHET_GRAMS = 10, 60
_SACHET_NAME_CONFIDENCE_RAMP = (0.4, 0.7)


def summarize_meal(
    participant_id: str,
    episode: Episode,
    inferences: Inferences,
    settings: Settings,
    catalogue: Catalogue,
    plate_cm: float | None = None,
    is_child: bool = False,
    calibration: ParticipantCalibration | None = None,
    pool_vessels: Callable[[Sequence[Helping]], Sequence[VesselPooling]] | None = None,
    composition: Catalogue | None = None,
) -> tuple[Row, list[Row]]:
    """Return the row of `episode` in `meals` and its rows in `items`. `plate_cm` is the participant's plate width.

    With `is_child`, no item has alcohol. `pool_vessels` returns the effect of other meals on this one's helpings.
    `calibration` corrects the amounts after all pooling. `composition` has other figures for the foods of `catalogue`,
    which change the nutrients but no food or gram.
    """
    meal = build_episode_row(participant_id, episode)
    is_drink = episode.evidence == "drinking"
    if not is_drink and episode.evidence != "eating":
        return meal | {"status": "seen_only", "flags": [episode.evidence]}, []

    key_frames = [frame for frame in episode.key_frames if inferences[frame.frame_id].dishes is not None]
    depends_on_scale = settings.portion_method != "typical"
    detections = [inferences[frame.frame_id].dishes or () for frame in key_frames]
    if not is_drink and _shows_only_drinks(detections):
        is_drink, meal["kind"] = True, "drink"
    views = _select_drink_views(detections) if is_drink else detections
    if not depends_on_scale:
        views = [[replace(dish, width_log_std=None) for dish in view] for view in views]
    intake = estimate_intake(
        views,
        settings.shared_dish_share,
        catalogue,
        plate_cm if depends_on_scale else None,
        [(frame.captured_at - meal["started_at"]) / timedelta(minutes=1) for frame in key_frames],
        [score_lighting(frame.frame.statistics) for frame in key_frames],
    )
    served_kcal = sum_kcal([portion.item for portion in intake.portions], catalogue)
    energy_score = 1.0 if is_drink else score_energy_rate(served_kcal, episode.duration)
    if not (intake.portions if is_drink else intake.evidence * energy_score >= MIN_MEASURED_EVIDENCE):
        suggestions = _suggest_foods(intake.recognized_items, is_child, catalogue)
        return meal | _classify_unmeasured_meal(intake, views, is_drink, catalogue) | {
            "suggested_foods": suggestions
        }, []

    if pool_vessels:
        intake = intake.apply_poolings(pool_vessels(intake.helpings))
    portions = _restrict_alcohol(intake.portions, is_child, catalogue)
    if portions is None:
        return meal | {"status": "unmeasured", "flags": [UNIDENTIFIED_FLAG]}, []
    portions = _calibrate_portions(portions, calibration)
    fitted_frame_ids = set(calibration.fitted_frame_ids if calibration and not is_drink else ())

    item_rows = [
        _build_item_row(meal, item_number, portion, key_frames[portion.view_index], composition or catalogue)
        for item_number, portion in enumerate(portions, 1)
    ]
    served_items = [portion.item for portion in portions]
    leftover_kcal_std = sum(sum_kcal([portion.item], catalogue) * portion.leftover_fraction_std for portion in portions)
    half_width = pool_interval_half_width(served_items, catalogue)
    half_width = widen_interval(half_width, sum(row["kcal"] for row in item_rows), leftover_kcal_std)
    meal |= compute_meal_totals(item_rows, half_width)
    meal["kind"] = classify_meal_kind([item.food for item in served_items], meal["kcal"], episode.duration, catalogue)
    first_view_delay = key_frames[0].captured_at - episode.frames[0].captured_at
    meal_flags = {
        "start_not_seen": not is_drink and first_view_delay > _MAX_FIRST_VIEW_DELAY,
        "low_energy": energy_score < _MAX_LOW_ENERGY_SCORE,
        UNIDENTIFIED_FLAG: [item.food for item in served_items] != [portion.item.food for portion in intake.portions],
        FITTED_FLAG: any(frame.frame_id in fitted_frame_ids for frame in episode.frames),
        **evaluate_amount_flags(meal, is_drink, settings),
    }
    flags = intake.flags + [flag for flag, is_set in meal_flags.items() if is_set]
    flags += collect_item_flags(served_items, catalogue)
    return meal | {"status": "measured", "served_frame_id": get_served_frame_id(item_rows), "flags": flags}, item_rows


def build_episode_row(participant_id: str, episode: Episode) -> Row:
    """Return the columns of `meals` that do not depend on a measurement."""
    row = build_span_row(participant_id, episode.frames, episode.evidence == "drinking")
    return row | {"confidence": episode.confidence}


def build_span_row(participant_id: str, frames: Sequence[TimedFrame | FrameRow], is_drink: bool) -> Row:
    """Return the columns of `meals` that follow from an occasion's `frames`, which are in time order."""
    first_frame, last_frame = frames[0], frames[-1]
    return {
        "participant_id": participant_id,
        "meal_id": compute_meal_id(participant_id, first_frame.frame_id + ("/drink" if is_drink else "")),
        "local_date": first_frame.local_date,
        "started_at": first_frame.captured_at,
        "ended_at": last_frame.captured_at,
        "local_start": first_frame.local_time.replace(tzinfo=None),
        "zone_assumed": first_frame.zone_assumed,
        "frames": len(frames),
        "kind": "drink" if is_drink else classify_eating_kind(None, last_frame.captured_at - first_frame.captured_at),
    }


def compute_meal_id(participant_id: str, key: str) -> str:
    return hashlib.sha256(f"{participant_id}/{key}".encode()).hexdigest()[:_MEAL_ID_LENGTH]


def build_item_keys(meal: Row, item_number: int) -> Row:
    """Return the columns that identify an item of `meal`. `item_number` starts at 1."""
    meal_keys = {column: meal[column] for column in ("participant_id", "meal_id", "local_date")}
    return meal_keys | {"item_id": f"{meal['meal_id']}-{item_number}"}


def get_served_frame_id(items: Sequence[Row]) -> str | None:
    """Return the frame id of the heaviest served item."""
    return max(items, key=lambda item: item["grams_served"])["frame_id"]


def compute_meal_totals(items: Sequence[Row], log_interval_half_width: float) -> Row:
    """Return the amounts, prediction intervals and healthiness of a meal with the rows `items`."""
    totals = sum_amounts(items)
    amounts = {column: totals[column] for column in ("grams", "kcal", *MACRONUTRIENTS)}
    return amounts | compute_intervals(totals, log_interval_half_width) | _compute_healthiness(items)


def classify_meal_kind(foods: Sequence[str], kcal: float, duration: timedelta, catalogue: Catalogue) -> str:
    """Return `drink`, `meal` or `snack` for an occasion with the catalogue names `foods`."""
    if all(catalogue.is_drink[catalogue.get_index(food)] for food in foods):
        return "drink"
    return classify_eating_kind(kcal, duration)


def classify_eating_kind(kcal: float | None, duration: timedelta) -> str:
    """Return `meal` or `snack`. If `kcal` is None, `duration` alone decides."""
    return "meal" if (kcal or 0) >= _MIN_MEAL_KCAL or duration >= _MIN_MEAL_DURATION else "snack"


def evaluate_amount_flags(totals: Row, is_drink: bool, settings: Settings) -> dict[str, bool]:
    """Return whether each flag that depends only on a meal's `totals` applies."""
    return {"small": not is_drink and totals["kcal"] < settings.small_meal_kcal, "implausible": is_implausible(totals)}


def is_implausible(totals: Row) -> bool:
    """Return whether `kcal` or `grams` in `totals` exceeds the limit for one meal."""
    return totals["kcal"] > _MAX_PLAUSIBLE_KCAL or totals["grams"] > _MAX_PLAUSIBLE_GRAMS


def _compute_healthiness(items: Sequence[Row]) -> Row:
    """Return the mean score of `items`, weighted by grams eaten, and its reason. Drinks have no score."""
    scored_items = [item for item in items if item["healthiness"] is not None and item["grams"]]
    if not scored_items:
        return {"healthiness": None, "healthiness_reason": None}
    score = fmean([item["healthiness"] for item in scored_items], [item["grams"] for item in scored_items])
    amounts = {column: nan if amount is None else amount for column, amount in sum_amounts(scored_items).items()}
    return {"healthiness": score, "healthiness_reason": describe_healthiness(amounts, score >= AVERAGE_HEALTHINESS)}


def _shows_only_drinks(views: Sequence[View]) -> bool:
    """Return whether most of `views` show a drink of the wearer's, and all else within reach goes with a drink."""

    def is_accessory(dish: DishObservation) -> bool:
        confidence = compute_name_confidence(dish.items)
        limits = (_MAX_UNNAMED_SACHET_GRAMS, _MAX_NAMED_SACHET_GRAMS)
        if dish.kind in PACKS:
            return not dish.items
        is_small = dish.kind not in ("bowl", "hand") and dish.width_cm <= _MAX_SAUCER_WIDTH_CM
        return is_small and dish.grams <= float(np.interp(confidence, _SACHET_NAME_CONFIDENCE_RAMP, limits))

    reachable_views = [[dish for dish in view if not dish.is_out_of_reach] for view in views]
    other_dishes = [dish for view in reachable_views for dish in view if not is_drink_container(dish)]
    drink_view_count = sum(any(map(is_drink_container, view)) for view in reachable_views)
    return 2 * drink_view_count > len(views) and bool(other_dishes) and all(map(is_accessory, other_dishes))


def _select_drink_views(views: Sequence[View]) -> Sequence[View]:
    """Return `views` with only the largest container of each, since the others stand idle.

    Containers out of reach are kept only if no view has one within reach. They would otherwise join its track.
    """
    containers = [list(filter(is_drink_container, view)) for view in views]
    reachable = [[dish for dish in view if not dish.is_out_of_reach] for view in containers]
    return [
        sorted(view, key=lambda dish: dish.kind in PACKS and not dish.items)[:1]
        for view in (reachable if any(reachable) else containers)
    ]


def _restrict_alcohol(portions: Sequence[Portion], is_child: bool, catalogue: Catalogue) -> list[Portion] | None:
    """Return `portions` with only the alcohol that may be logged, or None if that leaves one without a candidate."""
    restrict_item = remove_alcohol if is_child else apply_alcohol_threshold
    restricted = []
    for portion in portions:
        item = restrict_item(portion.item, catalogue)
        if item is None:
            return None
        restricted.append(replace(portion, item=item))
    return restricted


def _suggest_foods(items: Sequence[Item], is_child: bool, catalogue: Catalogue) -> list[str] | None:
    """Return the first distinct names of `items`, with only the alcohol that may be logged, or None without any."""
    restrict_item = remove_alcohol if is_child else apply_alcohol_threshold
    names = dict.fromkeys(restricted.food for item in items if (restricted := restrict_item(item, catalogue)))
    return list(names)[:_MAX_SUGGESTION_COUNT] or None


def _calibrate_portions(portions: Sequence[Portion], calibration: ParticipantCalibration | None) -> list[Portion]:
    """Return `portions` with calibrated items. The fraction of each that was left does not change."""
    helping_numbers = [portion.helping_number for portion in portions]
    items = calibrate_items([portion.item for portion in portions], helping_numbers, calibration)
    return [replace(portion, item=item) for portion, item in zip(portions, items, strict=True)]


def _classify_unmeasured_meal(intake: MealIntake, views: Sequence[View], is_drink: bool, catalogue: Catalogue) -> Row:
    """Return the `status` and `flags` of an episode in which none of the wearer's portions was measured."""
    dishes = [dish for view in views for dish in view if dish.items]
    is_out_of_reach = all(dish.is_out_of_reach for dish in dishes)
    if is_drink and any(views) and is_out_of_reach:
        return {"status": "seen_only", "flags": ["idle_cup"]}
    is_own_area_visible = all(dish.box.bottom < _MAX_COMPANION_DISH_BOTTOM for dish in dishes)
    if "companions_dish" in intake.flags and is_out_of_reach and is_own_area_visible:
        return {"status": "seen_only", "flags": ["companions_dish"]}
    if "shared_dish" in intake.flags and not intake.portions:
        return {"status": "unmeasured", "flags": ["shared_dish"]}
    has_food = any(not catalogue.is_drink[catalogue.get_index(item.food)] for item in intake.recognized_items)
    return {"status": "unmeasured", "flags": ["weak_evidence" if has_food else "nothing_to_measure"]}


def _build_item_row(meal: Row, item_number: int, portion: Portion, key_frame: TimedFrame, catalogue: Catalogue) -> Row:
    return {
        **build_item_keys(meal, item_number),
        "helping": portion.helping_number,
        "frame_id": key_frame.frame_id,
        "assumed": portion.item.is_assumed_drink,
        "grams_served": portion.item.grams,
        "grams_left": portion.leftover_grams,
        "vessel_factor": portion.vessel_factor,
        "vessel_interval_factor": portion.vessel_interval_factor,
        **build_item_columns(portion.item, portion.item.grams - (portion.leftover_grams or 0), catalogue),
    }

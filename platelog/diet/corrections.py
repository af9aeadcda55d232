"""Applies reviewers' corrections to the detected meals, even if those have grown, merged, split or disappeared."""

import math
from collections import defaultdict
from collections.abc import Container, Sequence

from platelog.diet.anchors import TIME_TOLERANCE, AnchoredCorrection, locate_corrections
from platelog.diet.catalogue import Catalogue
from platelog.diet.corrected_foods import build_item_row, clear_amounts, recompute_meal
from platelog.diet.episodes import Episode
from platelog.diet.meals import build_episode_row, build_span_row
from platelog.diet.stated_episodes import StatedMeal, state_episodes
from platelog.schemas.corrections import CONFLICT_FLAG, Correction, get_active_corrections
from platelog.schemas.records import FrameRow, Row, TimedFrame, VesselPooling
from platelog.schemas.settings import Settings

_KCAL_RELATIVE_TOLERANCE = 0.1
_KCAL_ABSOLUTE_TOLERANCE = 5


def find_reviewed_poolings(
    episodes: Sequence[Episode], timed_frames: Sequence[TimedFrame], corrections: Sequence[Correction]
) -> dict[int, tuple[VesselPooling, ...]]:
    """Return the `vessel_pooling` of the latest active correction of each reviewed episode, by index in `episodes`."""
    if not corrections:
        return {}
    capture_times = {frame.frame_id: frame.captured_at for frame in timed_frames}
    participant_id = corrections[0].participant_id
    meals = [build_episode_row(participant_id, episode) | {"index": index} for index, episode in enumerate(episodes)]
    return {
        meal["index"]: anchored.correction.vessel_pooling
        for anchored in locate_corrections(get_active_corrections(corrections), capture_times)
        if (meal := anchored.find_meal(meals))
    }


def apply_corrections(
    meals: Sequence[Row],
    items: Sequence[Row],
    frames: Sequence[TimedFrame | FrameRow],
    corrections: Sequence[Correction],
    catalogue: Catalogue,
    settings: Settings,
) -> tuple[list[Row], list[Row]]:
    """Return one participant's rows in `meals` and `items`, in time order, with the active `corrections` applied."""
    capture_times = {frame.frame_id: frame.captured_at for frame in frames}
    located = locate_corrections(get_active_corrections(corrections), capture_times)
    stated_meals, all_meals = state_episodes(meals, frames, located)
    verdicts = [anchored for anchored in located if not anchored.correction.episode]
    verdicts_by_meal = defaultdict(list)
    for anchored in verdicts:
        meal = anchored.find_meal(all_meals)
        if not meal and anchored.correction.foods:
            meal = _restore_meal(anchored, frames)
            all_meals.append(meal)
        if meal:
            verdicts_by_meal[meal["meal_id"]].append(anchored)
    items_by_meal = defaultdict(list)
    for item in items:
        items_by_meal[item["meal_id"]].append(item)

    results = []
    for meal in all_meals:
        meal_items = items_by_meal[meal["meal_id"]]
        if meal_verdicts := verdicts_by_meal[meal["meal_id"]]:
            results.append(
                _correct_meal(meal, meal_items, meal_verdicts, all_meals, capture_times, catalogue, settings)
            )
        else:
            results.append(_resolve_unreviewed_meal(meal, meal_items, verdicts))
    for stated in stated_meals:
        machine_items = [item for meal in stated.detected_meals for item in items_by_meal[meal["meal_id"]]]
        results.append(_fill_stated_meal(stated, machine_items, capture_times, catalogue, settings))
    results.sort(key=lambda result: result[0]["started_at"])
    return [meal for meal, _ in results], [item for _, meal_items in results for item in meal_items]


def _restore_meal(anchored: AnchoredCorrection, frames: Sequence[TimedFrame | FrameRow]) -> Row:
    """Return a row without a status for a meal that a reviewer confirmed, but the models no longer detect."""
    meal_frames = [frame for frame in frames if anchored.start <= frame.captured_at <= anchored.end]
    return build_span_row(anchored.correction.participant_id, meal_frames, False) | {"status": None, "flags": []}


def _fill_stated_meal(
    stated: StatedMeal, machine_items: list[Row], frame_ids: Container[str], catalogue: Catalogue, settings: Settings
) -> tuple[Row, list[Row]]:
    """Return the row of `stated` with the reviewer's foods, and its item rows."""
    correction = stated.anchored.correction
    meal = stated.row
    items: list[Row] = []
    has_known_foods = _has_known_foods([stated.anchored], catalogue)
    if correction.verdict == "corrected" and has_known_foods:
        meal, items = _apply_foods(meal | {"suggested_foods": None}, [stated.anchored], frame_ids, catalogue, settings)
    else:
        meal = clear_amounts(meal, "seen_only" if correction.verdict == "not_eaten" else "unmeasured")
        if correction.foods:
            meal["suggested_foods"] = list(dict.fromkeys(food.candidates[0].food for food in correction.foods))
    meal |= _build_machine_columns(stated.row, machine_items) | _build_review_columns(correction)
    meal |= {"kind": stated.row["kind"], "review": correction.verdict if has_known_foods else "amount_unknown"}
    return _flag_conflict(_add_flags(meal, correction.flags), stated.has_conflict or not has_known_foods), items


def _correct_meal(
    meal: Row,
    items: list[Row],
    corrections: Sequence[AnchoredCorrection],
    all_meals: Sequence[Row],
    frame_ids: Container[str],
    catalogue: Catalogue,
    settings: Settings,
) -> tuple[Row, list[Row]]:
    """Return `meal` and its item rows after `corrections`, which are the meal's own, oldest first."""
    effective = _drop_superseded_corrections(corrections)
    latest = corrections[-1].correction
    review_columns = _build_machine_columns(meal, items) | _build_review_columns(latest)
    is_disputed = len({(anchored.correction.verdict, anchored.correction.foods) for anchored in corrections}) > 1
    is_split = any(_is_part_of(other, anchored) for other in all_meals if other is not meal for anchored in effective)
    is_ambiguous = is_disputed or is_split or len(effective) > 1
    if meal["status"] and all(anchored.correction.verdict == "accepted" for anchored in effective):
        has_changed = not _is_kcal_close(meal.get("kcal"), latest.machine_kcal)
        return _flag_conflict(meal | review_columns | {"review": "accepted"}, is_ambiguous or has_changed), items

    has_conflict = is_ambiguous or not meal["status"] or effective[0].measure_offset(meal) > TIME_TOLERANCE
    if not any(anchored.correction.foods for anchored in effective):
        not_eaten = clear_amounts(meal, "seen_only") | review_columns | {"review": "not_eaten"}
        return _flag_conflict(not_eaten, has_conflict), []
    if not _has_known_foods(effective, catalogue):
        return _flag_conflict(meal | review_columns | {"status": meal["status"] or "unmeasured"}), items
    meal, items = _apply_foods(meal, effective, frame_ids, catalogue, settings)
    meal = _add_flags(meal | review_columns | {"review": "corrected"}, latest.flags)
    return _flag_conflict(meal, has_conflict), items


def _has_known_foods(corrections: Sequence[AnchoredCorrection], catalogue: Catalogue) -> bool:
    foods = (food for anchored in corrections for food in anchored.correction.foods)
    return {candidate.food for food in foods for candidate in food.candidates} <= set(catalogue.names)


def _apply_foods(
    meal: Row,
    corrections: Sequence[AnchoredCorrection],
    frame_ids: Container[str],
    catalogue: Catalogue,
    settings: Settings,
) -> tuple[Row, list[Row]]:
    """Return `meal` and its item rows with the foods of `corrections`. `frame_ids` are the frames still in the log."""
    foods = [
        (food, food.frame_id if food.frame_id in frame_ids else anchored.frame_id)
        for anchored in sorted(corrections, key=lambda anchored: anchored.start)
        for food in anchored.correction.foods
    ]
    items = [
        build_item_row(meal, item_number, food, frame_id, catalogue)
        for item_number, (food, frame_id) in enumerate(foods, 1)
    ]
    return recompute_meal(meal, items, catalogue, settings), items


def _drop_superseded_corrections(corrections: Sequence[AnchoredCorrection]) -> list[AnchoredCorrection]:
    """Return the `corrections` that overlap no later one. Meals that have merged thus keep one correction each."""
    return [
        anchored
        for index, anchored in enumerate(corrections)
        if not any(anchored.intersects_span(later.start, later.end) for later in corrections[index + 1 :])
    ]


def _resolve_unreviewed_meal(
    meal: Row, items: list[Row], corrections: Sequence[AnchoredCorrection]
) -> tuple[Row, list[Row]]:
    """Return a `meal` that has no correction of its own, and its item rows.

    A meal that has split from one whose foods a reviewer stated is marked as not eaten, or it would count twice.
    """
    overlapping = [anchored for anchored in corrections if _is_part_of(meal, anchored)]
    if any(anchored.contains_meal(meal) and anchored.correction.verdict != "accepted" for anchored in overlapping):
        return _flag_conflict(clear_amounts(meal, "seen_only") | _build_machine_columns(meal, items)), []
    return _flag_conflict(meal, bool(overlapping)), items


def _build_machine_columns(meal: Row, items: Sequence[Row]) -> Row:
    """Return the `machine_` columns, which preserve the models' values beside a reviewer's."""
    columns = {f"machine_{column}": meal.get(column) for column in ("status", "grams", "kcal")}
    return columns | {"machine_foods": [item["food"] for item in items]}


def _build_review_columns(correction: Correction) -> Row:
    return {"reviewed_by": correction.who, "reviewed_at": correction.when}


def _is_part_of(meal: Row, anchored: AnchoredCorrection) -> bool:
    """Return whether `meal` overlaps the reviewed occasion and is of its type. A drink can span a meal's whole time."""
    is_same_type = meal["status"] != "seen_only" and (meal["kind"] == "drink") == anchored.correction.is_drink
    return is_same_type and anchored.intersects_span(meal["started_at"], meal["ended_at"])


def _is_kcal_close(kcal: float | None, reviewed_kcal: float | None) -> bool:
    if kcal is None or reviewed_kcal is None:
        return kcal == reviewed_kcal
    return math.isclose(kcal, reviewed_kcal, rel_tol=_KCAL_RELATIVE_TOLERANCE, abs_tol=_KCAL_ABSOLUTE_TOLERANCE)


def _flag_conflict(meal: Row, has_conflict: bool = True) -> Row:
    return _add_flags(meal, [CONFLICT_FLAG]) if has_conflict else meal


def _add_flags(meal: Row, flags: Sequence[str]) -> Row:
    return meal | {"flags": list(dict.fromkeys([*meal["flags"], *flags]))}

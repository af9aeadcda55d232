"""The form of a meal, and its conversion to a correction. The models' field names are the form's JSON keys."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import time

from pydantic import BaseModel, ConfigDict, Field

from platelog.diet.anchors import select_anchors
from platelog.diet.catalogue import Catalogue
from platelog.diet.meals import classify_eating_kind, classify_meal_kind
from platelog.errors import PlatelogError
from platelog.review.amounts import sum_eaten_kcal
from platelog.review.episode_edits import EpisodeDraft, claim_time, resolve_time_of_day
from platelog.review.meal_review import MealReview
from platelog.schemas.corrections import (
    MAX_FOOD_COUNT,
    MAX_GRAMS,
    MAX_NOTE_LENGTH,
    CorrectedFood,
    Correction,
    MealKind,
    Verdict,
)
from platelog.schemas.records import Candidate, Row, VesselPooling

MAX_EATER_COUNT = 8
_WHOLE_GRAMS_THRESHOLD = 10  # Smaller amounts are shown with one decimal place.


class FormLine(BaseModel):
    """One food in the form: the `grams` served and the `percent` of them eaten.

    `item` is its index among the foods that the form was given, or None if the reviewer typed it. `eaters` is the
    number of people who shared its dish equally, or 0 if that was someone else's.
    """

    model_config = ConfigDict(allow_inf_nan=False, str_strip_whitespace=True)

    item: int | None = Field(default=None, ge=0)
    food: str
    grams: float = Field(ge=0, le=MAX_GRAMS)
    percent: float = Field(ge=0, le=100)
    eaters: int = Field(default=1, ge=0, le=MAX_EATER_COUNT)

    @classmethod
    def from_food(cls, index: int, food: CorrectedFood) -> "FormLine":
        """Return the line that shows `food`, with its amounts rounded."""
        eaten_fraction = food.grams_eaten / food.grams_served if food.grams_served else 1
        decimal_places = 1 if food.grams_served < _WHOLE_GRAMS_THRESHOLD else 0
        grams = min(round(food.grams_served, decimal_places), MAX_GRAMS)
        return cls(item=index, food=food.candidates[0].food, grams=grams, percent=round(100 * eaten_fraction))


class MealForm(BaseModel):
    """A submitted form. `version` is the `MealReview.version` that it showed."""

    version: str
    overridden_version: str | None = None
    """A later version, which the reviewer has been told of and chooses to replace."""
    eaten: bool = True
    is_amount_unknown: bool = False
    lines: list[FormLine] = Field(max_length=MAX_FOOD_COUNT)
    kind: MealKind | None = None
    """None leaves it to the foods, or to an earlier choice."""
    time_of_day: time | None = None
    """Of a meal off camera."""
    note: str = Field(default="", max_length=MAX_NOTE_LENGTH)
    amounts_confirmed: bool = False


def build_form_lines(review: MealReview) -> list[FormLine]:
    """Return the lines of the form before any edit."""
    return [FormLine.from_food(index, food) for index, food in enumerate(review.foods)]


def build_acceptance(review: MealReview, reviewer: str, catalogue: Catalogue) -> Correction:
    """Return the correction that confirms the meal of `review` as it is."""
    is_unknown = review.meal["review"] == "amount_unknown"
    form = MealForm(version=review.version, lines=build_form_lines(review), is_amount_unknown=is_unknown)
    return build_correction(form, review, review.foods, reviewer, catalogue)


def build_correction(
    form: MealForm, review: MealReview, offered_foods: Sequence[CorrectedFood], reviewer: str, catalogue: Catalogue
) -> Correction:
    """Return the correction that `form` states. It replaces the active corrections of `review`."""
    lines = form.lines if form.eaten else []
    foods = tuple(
        _divide_food(build_food(line, offered_foods, catalogue), line.eaters) for line in lines if line.eaters
    )
    verdict = _select_verdict(form, review, foods)
    draft = EpisodeDraft.from_review(review)
    owner_flags = {"companions_dish" if line.eaters == 0 else "shared_dish" for line in lines if line.eaters != 1}
    draft = replace(
        draft, verdict=verdict, foods=foods, note=form.note, flags=tuple(sorted({*draft.flags, *owner_flags}))
    )
    follows_models = review.is_detected and not review.episode and verdict != "amount_unknown"
    if follows_models and (verdict == "not_eaten" or form.kind in (None, review.meal["kind"])):
        return _build_verdict(review, draft, reviewer)

    if verdict == "accepted":
        draft = replace(draft, verdict=EpisodeDraft.from_review(review).verdict)
    if draft.is_off_camera and form.time_of_day:
        start = resolve_time_of_day(review.view, draft.local_date, form.time_of_day.replace(tzinfo=None))
        draft = replace(draft, start=start, end=start)
    draft = replace(draft, kind=form.kind or (_classify_kind(draft, catalogue) if review.is_new else draft.kind))
    return claim_time(review.view, draft).to_correction(review.view, reviewer, "added {}" if review.is_new else "")


def build_food(line: FormLine, offered_foods: Sequence[CorrectedFood], catalogue: Catalogue) -> CorrectedFood:
    """Return the whole food that `line` states. The form rounds amounts, so unedited ones keep their exact values."""
    if line.item is None:
        fields = _build_catalogue_fields(line.food, line.grams, catalogue)
        return CorrectedFood(**fields, grams_served=line.grams, grams_left=line.grams * (1 - line.percent / 100))
    if line.item >= len(offered_foods):
        raise PlatelogError("The meal has no such item.")
    original = offered_foods[line.item]
    original_line = FormLine.from_food(line.item, original)
    food = original
    if line.grams != original_line.grams:
        food = _scale_food(original, line.grams)
    if line.percent != original_line.percent:
        food = food.model_copy(update={"grams_left": food.grams_served * (1 - line.percent / 100)})
    if original_line.food not in (line.food, catalogue.find_canonical_name(line.food)):
        food = food.model_copy(update=_build_catalogue_fields(line.food, food.grams_served, catalogue))
    return food


def _build_verdict(review: MealReview, draft: EpisodeDraft, reviewer: str) -> Correction:
    """Return the correction that leaves the times and the kind of the meal to the models."""
    meal = review.meal
    active_corrections = review.active_corrections
    return Correction(
        who=reviewer,
        participant_id=meal["participant_id"],
        local_date=meal["local_date"],
        verdict=draft.verdict,
        anchors=select_anchors(review.frames, meal["started_at"]),
        duration=review.duration,
        is_drink=active_corrections[0].is_drink if active_corrections else meal["kind"] == "drink",
        machine_kcal=meal["machine_kcal"] if meal["machine_status"] else meal["kcal"],
        vessel_pooling=_get_vessel_pooling(review),
        foods=draft.foods,
        flags=draft.flags,
        note=draft.note,
        replaces=draft.replaces,
    )


def _get_vessel_pooling(review: MealReview) -> tuple[VesselPooling, ...]:
    """Return the effect of earlier meals on the models' estimate of the meal, as it was at its first review."""
    if review.active_corrections:
        return review.active_corrections[-1].vessel_pooling
    poolings = (
        VesselPooling(item["helping"], item["vessel_factor"], item["vessel_interval_factor"])
        for item in review.items
        if item["vessel_factor"] is not None
    )
    return tuple(dict.fromkeys(poolings))


def _select_verdict(form: MealForm, review: MealReview, foods: Sequence[CorrectedFood]) -> Verdict:
    """Return the verdict that `form` states. Removing foods never implies that a meal was not eaten."""
    meal = review.meal
    if not form.eaten:
        return "not_eaten"
    if form.is_amount_unknown or (form.lines and not foods):
        return "amount_unknown"
    if list(foods) == review.foods and review.is_model_estimate:
        return "accepted"
    if foods:
        return "corrected"
    if meal["status"] != "measured":  # The page showed no amounts, and the reviewer accepted that.
        return "not_eaten" if meal["status"] == "seen_only" else "amount_unknown"
    if meal["machine_status"] in ("unmeasured", "seen_only") and not review.episode:
        return "accepted"  # Only a reviewer's foods were removed, which restores the models' status.
    raise PlatelogError("The meal has no food left. Add at least one food, or choose Amount unknown or Not eaten.")


def _classify_kind(draft: EpisodeDraft, catalogue: Catalogue) -> str:
    duration = draft.end - draft.start
    if not draft.foods:
        return classify_eating_kind(None, duration)
    names = [food.candidates[0].food for food in draft.foods]
    return classify_meal_kind(names, sum_eaten_kcal(draft.foods, catalogue), duration, catalogue)


def _divide_food(food: CorrectedFood, eater_count: int) -> CorrectedFood:
    return food if eater_count == 1 else _scale_food(food, food.grams_served / eater_count)


def _scale_food(food: CorrectedFood, grams_served: float) -> CorrectedFood:
    """Return `food` with `grams_served`, and its volume and leftovers in proportion."""
    factor = grams_served / food.grams_served if food.grams_served else 0
    grams_left = food.grams_left and min(grams_served, food.grams_left * factor)
    return food.model_copy(
        update={"grams_served": grams_served, "volume_ml": food.volume_ml * factor, "grams_left": grams_left}
    )


def _build_catalogue_fields(typed_name: str, grams: float, catalogue: Catalogue) -> Row:
    """Return the `candidates` and `volume_ml` of `grams` of the food called `typed_name`, in any letter case."""
    name = typed_name
    if name not in catalogue.names:
        name = catalogue.find_canonical_name(typed_name) or typed_name
    return {
        "candidates": (Candidate(name, 1.0, 1.0),),
        "volume_ml": grams / catalogue.density[catalogue.get_index(name)],
    }

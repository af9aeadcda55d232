"""Builds weighed servings from weighed records and a log's stored measurements, without a model."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import log
from statistics import fmean
from typing import NamedTuple

from platelog.analysis.reader import LogReader
from platelog.analysis.validation import MealMatch, match_records_to_meals
from platelog.analysis.weighed import WeighedRecord
from platelog.diet.catalogue import Catalogue
from platelog.diet.prediction_intervals import SMALL_KCAL
from platelog.errors import PlatelogError
from platelog.incremental.checkpoints import load_state
from platelog.incremental.clock_changes import load_last_settings
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.tables import ParticipantTables
from platelog.schemas.records import Row
from platelog.schemas.settings import Settings
from platelog.schemas.study_calibration import EstimatorVersions
from platelog.store.log import LogStore, Versions
from platelog.study.custom_foods import load_study_catalogue
from platelog.study.directory import Study
from platelog.training.study_calibration.servings import QUANTITIES, Estimate, Serving, select_comparable_amounts

_MAX_DRINK_FRACTION = 1 / 3  # Beyond it, the error in the drinks' estimate would hide that of the foods.


class _DerivedMeal(NamedTuple):
    """The rows of a measured meal, without a calibration and without a review."""

    meal: Row
    items: list[Row]


def build_record_servings(
    study: Study, reader: LogReader, records: Sequence[WeighedRecord], warn: Callable[[str], None]
) -> tuple[list[Serving], EstimatorVersions]:
    """Return a serving for each weighed meal that the log has measured, and the versions that measured them.

    The estimates are derived again from the log's state, because its tables may be calibrated or corrected already.
    """
    store = LogStore(reader.directory)
    versions, settings = store.load_versions(), load_last_settings(store)
    if versions is None or settings is None:
        raise PlatelogError(f"{reader.directory.name} has no stored measurements; expected a log of a finished run.")
    matches = [match for match in match_records_to_meals(reader, records) if match.records]
    matches_by_participant = defaultdict(list)
    for match in matches:
        if match.meals:
            matches_by_participant[match.participant_id].append(match)
    if not matches_by_participant:
        raise PlatelogError(
            f"None of the {len(matches):,} weighed meals lies within 30 minutes of a logged meal. "
            "Their times must be the participants' local times."
        )

    catalogue = load_study_catalogue(study, settings)
    roster, _ = study.load_roster(matches_by_participant.keys())
    servings = []
    omission_counts = Counter({"with no logged meal within 30 minutes": sum(not match.meals for match in matches)})
    for participant_id, participant_matches in matches_by_participant.items():
        participant = roster[participant_id]
        if participant.problems:
            raise PlatelogError(" ".join(participant.problems))
        state = load_state(store.directory, participant_id)
        variants = [
            _derive_meals(
                replace(state, participant=replace(participant, plate_cm=plate_cm)), settings, catalogue, versions
            )
            for plate_cm in dict.fromkeys((participant.plate_cm, None))
        ]
        for match in participant_matches:
            if not all(meal["meal_id"] in variants[0] or meal["kind"] == "drink" for meal in match.meals):
                omission_counts["that the current models did not measure"] += 1
            elif serving := _build_serving(match, variants):
                servings.append(replace(serving, site=participant.site))
            else:
                omission_counts["that are mostly drinks, or whose amounts are blank or 0"] += 1
    for reason, count in (+omission_counts).items():
        warn(f"Weighed meals {reason} are left out: {count:,}.")
    return servings, EstimatorVersions.from_versions(versions.models, versions.catalogue)


def _derive_meals(
    state: ParticipantState, settings: Settings, catalogue: Catalogue, versions: Versions
) -> dict[str, _DerivedMeal]:
    """Return the meals of `state` that were measured with `versions`, by meal id."""
    estimator_versions = EstimatorVersions.from_versions(versions.models, versions.catalogue)
    rows = ParticipantTables.from_state(state, settings, versions.model_version).add_meals(catalogue).rows
    items_by_meal = defaultdict(list)
    for item in rows["items"]:
        items_by_meal[item["meal_id"]].append(item)
    return {
        meal["meal_id"]: _DerivedMeal(meal, items_by_meal[meal["meal_id"]])
        for meal in rows["meals"]
        if meal["status"] == "measured" and estimator_versions.is_model_version(meal["model_version"])
    }


def _build_serving(match: MealMatch, variants: Sequence[dict[str, _DerivedMeal]]) -> Serving | None:
    """Return the serving of the foods in `match`, or None if no weighed amount can be compared with them.

    `variants` has the participant's meals as logged and, if those use `plate_cm`, with a guessed scale.
    """
    meals_by_variant = [
        [variant[meal["meal_id"]] for meal in match.meals if meal["meal_id"] in variant] for variant in variants
    ]
    estimates = {estimate.scale: estimate for estimate in filter(None, map(_build_estimate, meals_by_variant))}
    items = [item for _, meal_items in meals_by_variant[0] for item in meal_items]
    weighed = {}
    for quantity in QUANTITIES:
        amounts = [record.amounts[quantity] for record in match.records]
        drink_amount = sum(item[quantity] for item in items if item["assumed"])
        if None not in amounts and drink_amount <= _MAX_DRINK_FRACTION * sum(item[quantity] for item in items):
            weighed[quantity] = sum(filter(None, amounts)) - drink_amount
    weighed = select_comparable_amounts(weighed, list(estimates.values()))
    if not (estimates and weighed):
        return None
    frame_ids = tuple(item["frame_id"] for item in items if not item["assumed"])
    source_location = match.records[0].source_location
    return Serving(source_location, weighed, tuple(estimates.values()), match.participant_id, frame_ids=frame_ids)


def _build_estimate(meals: Sequence[_DerivedMeal]) -> Estimate | None:
    """Return the estimate of the solid foods in `meals`, or None if they have no energy."""
    foods = [
        item | {"dish": (item["meal_id"], item["helping"])}
        for _, items in meals
        for item in items
        if not item["assumed"]
    ]
    if not any(food["kcal"] for food in foods):
        return None
    half_widths = [log((meal["kcal_high"] + SMALL_KCAL) / (meal["kcal"] + SMALL_KCAL)) for meal, _ in meals]
    return Estimate.from_item_rows(foods, fmean(half_widths, [meal["kcal"] for meal, _ in meals]))

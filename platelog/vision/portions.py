"""From the scaled dishes of one image to its items: solid foods by fusion, and drinks by the shape of their cup."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from platelog.schemas.records import PACKS, USUAL_DRINK_LEVEL, DishObservation, Item, UnitScaleAmounts
from platelog.schemas.signatures import NOMINAL_CROP_WIDTH_CM
from platelog.vision.artifacts import PostprocessingArtifacts
from platelog.vision.candidates import FoodMixture
from platelog.vision.dish_ownership import estimate_visible_fraction
from platelog.vision.fusion import FoodBatch
from platelog.vision.packs import estimate_pack
from platelog.vision.ranker import RankerInput
from platelog.vision.scale import ScaledDish
from platelog.vision.segmentation import FoodInstance

ItemKey = tuple[int, tuple[int, ...]]
"""An item's dish index and its slots."""

_MIN_ITEM_GRAMS = 3
_FLAGS = ("disagreement", "unfamiliar")  # In the order of `Calibration.flag_thresholds`.

# These are assumptions. No data validates them.
_DRINK_LOG_INTERVAL_HALF_WIDTH = 0.8
_CUP_CAPACITY_FRACTION = 0.7  # Of the bounding cylinder, because a cup tapers and has walls.
_DEFAULT_CUP_ASPECT_RATIO = 1.3  # Height divided by width.
_CUP_ASPECT_RATIO_RANGE = (0.9, 2.4)
_MAX_CUP_TILT_DEGREES = 65  # From a steeper angle, a cup's height is not visible.
_CUP_CAPACITY_ML_RANGE = (40, 750)


def estimate_calories(dishes: Sequence[ScaledDish], artifacts: PostprocessingArtifacts) -> dict[ItemKey, Item]:
    """Return the items on `dishes`. An item stores no kcal: they follow from its grams and its mixture of foods."""
    foods = _drop_negligible_items(_estimate_foods(dishes, artifacts))
    drinks = _drop_negligible_items(_estimate_drinks(dishes, artifacts))
    return {(item.dish, instance.slots): item for instance, item in (*_add_healthiness(foods, artifacts), *drinks)}


def build_observations(dishes: Sequence[ScaledDish], artifacts: PostprocessingArtifacts) -> tuple[DishObservation, ...]:
    """Return the record that the log stores for each of a key frame's `dishes`."""
    items = estimate_calories(dishes, artifacts).values()
    observations = []
    for dish in dishes:
        prediction = dish.prediction
        observation = DishObservation(
            prediction.crop.kind,
            prediction.crop.box,
            dish.width_cm,
            prediction.appearance_embedding,
            prediction.food_area_fraction,
            tuple(item for item in items if item.dish == prediction.crop.dish_index),
            dish.is_out_of_reach,
            estimate_visible_fraction(prediction),
            # Heads without this estimate shrink amounts to typical portions, so theirs do not follow the width.
            dish.width_log_std if prediction.crop_width_log_std else None,
            prediction.drink_level,
            prediction.crop.owner_probabilities,
        )
        observations.append(observation)
    return tuple(observations)


def _drop_negligible_items(pairs: Iterator[tuple[FoodInstance, Item]]) -> list[tuple[FoodInstance, Item]]:
    return [(instance, item) for instance, item in pairs if item.grams >= _MIN_ITEM_GRAMS]


def _estimate_foods(
    dishes: Sequence[ScaledDish], artifacts: PostprocessingArtifacts
) -> Iterator[tuple[FoodInstance, Item]]:
    """Yield each solid food's instance with its item."""
    method = artifacts.method
    calibration = artifacts.calibration
    batch = FoodBatch.from_predictions([dish.prediction for dish in dishes], artifacts.catalogue, method)
    crop_widths_cm = np.array([dish.crop_width_cm for dish in dishes])
    volumes, grams = batch.estimate_portions(method, calibration, crop_widths_cm, guessed=True)
    # The amounts if the scale reference were NOMINAL_CROP_WIDTH_CM wide, then scaled to a width of 1 cm.
    known_widths_cm = NOMINAL_CROP_WIDTH_CM * np.array([dish.relative_crop_width for dish in dishes])
    known_amounts = batch.estimate_portions(method, calibration, known_widths_cm, guessed=False)
    unit_scale_amounts = np.stack(known_amounts, 1) / NOMINAL_CROP_WIDTH_CM**3
    half_widths = batch.compute_interval_half_widths(grams, calibration.interval_coefficients)
    is_flagged = np.stack([batch.disagreement, batch.ood_scores], 1) > calibration.flag_thresholds

    instances = (instance for dish in dishes for instance in dish.prediction.instances if instance.estimates)
    for row, (dish_index, instance) in enumerate(zip(batch.dish_indices, instances, strict=True)):
        dish = dishes[dish_index]
        half_width = float(half_widths[dish_index])
        unit_scale = None
        if dish.reference_kind and method != "typical":
            unit_volume, unit_grams = unit_scale_amounts[row].tolist()
            known_half_width = half_width * calibration.known_scale_interval_factor.item()
            unit_scale = UnitScaleAmounts(dish.reference_kind, unit_volume, unit_grams, known_half_width)
        item = Item(
            dish.prediction.crop.dish_index,
            batch.mixtures[row].to_candidates(artifacts.catalogue),
            float(volumes[row]),
            float(grams[row]),
            instance.outlines,
            half_width,
            tuple(flag for flag, is_set in zip(_FLAGS, is_flagged[dish_index], strict=True) if is_set),
            unit_scale,
        )
        yield instance, item


def _add_healthiness(
    foods: list[tuple[FoodInstance, Item]], artifacts: PostprocessingArtifacts
) -> list[tuple[FoodInstance, Item]]:
    if not (foods and artifacts.ranker):
        return foods
    scores = artifacts.ranker.score_foods(RankerInput.from_foods(foods, artifacts.shipped_classifier)).tolist()
    return [(instance, replace(item, healthiness=score)) for (instance, item), score in zip(foods, scores, strict=True)]


def _estimate_drinks(
    dishes: Sequence[ScaledDish], artifacts: PostprocessingArtifacts
) -> Iterator[tuple[FoodInstance, Item]]:
    """Yield the instance of each drink and of each pack's contents, with its item."""
    catalogue = artifacts.catalogue
    drinks = ((dish, instance) for dish in dishes for instance in dish.prediction.instances if not instance.estimates)
    for cup, instance in drinks:
        if cup.prediction.crop.kind in PACKS:
            if pack_item := estimate_pack(cup, instance, catalogue):
                yield instance, pack_item
            continue
        mixture = FoodMixture.from_probabilities(instance.probabilities, catalogue).reweight_for_drink()
        volume_ml = _estimate_drink_ml(cup, _estimate_table_tilt(dishes))
        grams = volume_ml * mixture.compute_mean(catalogue.density)
        unit_scale = None
        if cup.reference_kind:
            factor = (cup.relative_crop_width / cup.crop_width_cm) ** 3
            unit_scale = UnitScaleAmounts(
                cup.reference_kind, volume_ml * factor, grams * factor, _DRINK_LOG_INTERVAL_HALF_WIDTH
            )
        item = Item(
            cup.prediction.crop.dish_index,
            mixture.to_candidates(catalogue),
            volume_ml,
            grams,
            instance.outlines,
            _DRINK_LOG_INTERVAL_HALF_WIDTH,
            ("drink_assumed",),
            unit_scale,
        )
        yield instance, item


def _estimate_drink_ml(cup: ScaledDish, tilt_degrees: float) -> float:
    """Return the volume of the drink in `cup`, modelled as a cylinder seen from `tilt_degrees` above the table."""
    width_cm, projected_height_cm = np.multiply(cup.crop_width_cm, cup.prediction.crop.box_size)
    aspect_ratio = _DEFAULT_CUP_ASPECT_RATIO
    if tilt_degrees < _MAX_CUP_TILT_DEGREES:
        tilt = np.radians(tilt_degrees)
        aspect_ratio = (projected_height_cm / width_cm - np.sin(tilt)) / np.cos(tilt)
    cylinder_ml = np.pi / 4 * width_cm**3 * np.clip(aspect_ratio, *_CUP_ASPECT_RATIO_RANGE)
    capacity_ml = np.clip(_CUP_CAPACITY_FRACTION * cylinder_ml, *_CUP_CAPACITY_ML_RANGE)
    return float(capacity_ml * (cup.prediction.drink_level or USUAL_DRINK_LEVEL))


def _estimate_table_tilt(dishes: Sequence[ScaledDish]) -> float:
    """Return the camera's tilt in degrees, from the rim with the lowest uncertainty."""
    return min((dish.prediction.rim for dish in dishes), key=lambda rim: rim.log_std).tilt_degrees

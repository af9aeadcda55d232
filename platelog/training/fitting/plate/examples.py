"""Turns a crop into the arrays of labels that the losses take."""

from collections.abc import Sequence

import numpy as np

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.models.estimators import MAP_SIDE
from platelog.models.masks import MASK_SIDE
from platelog.schemas.signatures import AMOUNTS, NOMINAL_CROP_WIDTH_CM
from platelog.training.fitting.labels import PASTED_SOURCE, SIMULATED_SOURCE, UNKNOWN_LABEL
from platelog.training.fitting.training_crops import TrainingCrop

Labels = dict[str, np.ndarray]

MAX_REGION_COUNT = 12
"""The regions of a food mask with a higher value have no name in training."""
_MAX_REGION_FOOD_COUNT = 26

# For each of AMOUNTS. A volume that was not measured is only derived from the weight.
_MEASURED_VOLUME_WEIGHTS = (1.5, 0.7, 0.7, 0.5)
_DERIVED_VOLUME_WEIGHTS = (0.3, 1.3, 1.3, 0.7)
_UNMEASURED_WIDTH_CONFIDENCE = 0.35
_CONFIDENT_RIM_LOG_STD = 0.06
_SIMULATED_SCALE_WEIGHT = 0.2  # A simulated food has no natural size from which to infer the scale.
_MIN_TILT_DEGREES = 20


def build_labels(crops: Sequence[TrainingCrop]) -> Labels:
    """Return the labels of `crops`, with one row for each. An unknown float is NaN."""
    rows = [_build_mask_labels(crop) | _build_name_labels(crop) | _build_portion_labels(crop) for crop in crops]
    arrays = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    dtypes = {"f": np.float32, "b": np.float32, "i": np.int32, "u": np.uint8}
    return {name: array.astype(dtypes[array.dtype.kind]) for name, array in arrays.items()}


def _build_mask_labels(crop: TrainingCrop) -> dict[str, object]:
    food_labels = np.full((MASK_SIDE, MASK_SIDE), UNKNOWN_LABEL, np.uint8)
    if crop.photo.food_mask is not None:
        food_labels = crop.view.transform_mask(crop.photo.food_mask, MASK_SIDE)
    vessel = np.full((MASK_SIDE, MASK_SIDE), np.nan)
    if crop.dish.vessel_mask is not None:
        vessel = crop.view.transform_values(crop.dish.vessel_mask, MASK_SIDE)
    return {
        "food_labels": food_labels,
        "vessel": vessel,
        "own_dish": crop.view.orient_array(crop.geometry.compute_voronoi_mask(MAP_SIDE).astype(np.uint8)),
    }


def _build_name_labels(crop: TrainingCrop) -> dict[str, object]:
    """Return each class's fraction of the dish, and the foods that each region may be, padded with -1.

    The classes are the catalogue's foods and, last, an empty cup.
    """
    truth, is_cup = crop.ground_truth, crop.dish.kind == "cup"
    amounts = np.zeros(len(load_shipped_catalogue()) + 1)
    amounts[list(truth.foods)] = list(truth.foods.values())
    amounts[-1] = is_cup and truth.grams == 0
    region_foods = np.full((MAX_REGION_COUNT, _MAX_REGION_FOOD_COUNT), -1)
    for value, foods in crop.photo.region_foods.items():
        if value <= MAX_REGION_COUNT:
            region_foods[value - 1, : len(foods)] = foods
    return {"class_fractions": amounts / max(amounts.sum(), 1e-6), "region_foods": region_foods, "is_cup": is_cup}


def _build_portion_labels(crop: TrainingCrop) -> dict[str, object]:
    photo, truth, rim = crop.photo, crop.ground_truth, crop.dish.rim
    is_cup = crop.dish.kind == "cup"
    crop_width_cm = photo.compute_width_cm(crop.dish_index) * crop.view.window.width
    has_width = np.isfinite(crop_width_cm) and not is_cup
    width_confidence = 1.0
    if rim and np.isnan(photo.width_cm):
        label_confidence = 1 if truth.is_width_measured else _UNMEASURED_WIDTH_CONFIDENCE
        width_confidence = label_confidence * min(1, _CONFIDENT_RIM_LOG_STD / rim.log_std)
    depths = np.full((MAP_SIDE, MAP_SIDE, 2), np.nan)
    if photo.depth_maps is not None and has_width:
        depths = np.dstack([crop.view.transform_values(layer, MAP_SIDE) for layer in photo.depth_maps]) / crop_width_cm
    stretch = [1, 1 / np.sin(np.radians(max(rim.tilt_degrees if rim else 90, _MIN_TILT_DEGREES)))]
    has_measured_volume = truth.is_width_measured and photo.source != PASTED_SOURCE
    return {
        "amounts": [np.nan if is_cup else float(getattr(truth, name)) for name in AMOUNTS],
        "amount_weights": _MEASURED_VOLUME_WEIGHTS if has_measured_volume else _DERIVED_VOLUME_WEIGHTS,
        "crop_width_cm": crop_width_cm if has_width else NOMINAL_CROP_WIDTH_CM,
        "width_confidence": float(has_width * width_confidence),
        "scale_weight": _SIMULATED_SCALE_WEIGHT if photo.source == SIMULATED_SOURCE else 1.0,
        "drink_level": 0.0 if is_cup and truth.grams == 0 else truth.drink_level,
        "depths": depths,
        # The factors on x and y that make the plate round.
        "rectification": stretch[:: -1 if crop.view.quarter_turns % 2 else 1],
    }

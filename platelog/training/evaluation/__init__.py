"""Evaluates the measurement of each photo against a labelled set."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import get_args

import numpy as np

from platelog.cameras.decoding import BadImageError
from platelog.schemas.choices import PortionMethod
from platelog.schemas.records import PACKS, VESSELS, Row
from platelog.schemas.tables import AVERAGE_HEALTHINESS
from platelog.training.datasets import compute_bounding_box
from platelog.training.evaluation.labelled_set import AMOUNT_COLUMNS, LabelledSet, get_group
from platelog.training.evaluation.metrics import (
    MetricEstimate,
    Observation,
    compute_average_precision,
    compute_correlation,
    compute_median_split_auc,
    compute_pair_accuracy,
    compute_rank_correlation,
    estimate_metrics,
)
from platelog.vision.detection import compute_iou
from platelog.vision.overlay import project_masks_to_image
from platelog.vision.photos import Measurement

_PORTION_COLUMNS = ("kcal", "grams", "volume_ml")
_RANKING_STATISTICS = {
    "pairs in order": compute_pair_accuracy,
    "rank correlation": compute_rank_correlation,
    "AUC, lower half": compute_median_split_auc,
}
_PLATE_REGION_NAME = "plate or bowl"
_PLATE_KINDS = set(VESSELS) - {"cup"}
_MIN_MATCH_IOU = 0.5


def evaluate_measurements(
    labelled_set: LabelledSet, results: Iterable[Measurement | BadImageError]
) -> list[MetricEstimate]:
    """Return every metric that the labels allow. `results` has one entry for each row of `labelled_set`."""
    observations = [
        (row.get("view") or row.get("source") or "all", get_group(row), row["image"], observation)
        for row, result in zip(labelled_set.rows, results, strict=True)
        for observation in _evaluate_photo(labelled_set, row, result)
    ]
    return estimate_metrics(observations)


def _evaluate_photo(labelled_set: LabelledSet, row: Row, result: Measurement | BadImageError) -> Iterator[Observation]:
    # A failed photo counts as an empty measurement, so that it misses everything in its labels.
    measurement = Measurement() if isinstance(result, BadImageError) else result
    yield Observation("photos failed", isinstance(result, BadImageError))
    yield Observation("photos with food found", bool(measurement.items))
    yield from _evaluate_amounts(row, measurement)
    if (profile_score := labelled_set.compute_profile_score(row)) is not None:
        healthiness = measurement.to_row()["healthiness"] or AVERAGE_HEALTHINESS
        for name, statistic in _RANKING_STATISTICS.items():
            yield Observation(f"healthiness {name}", healthiness, profile_score, statistic)
    if true_foods := labelled_set.get_foods(row):
        yield from _evaluate_food_names(true_foods, labelled_set.labelled_foods, measurement)
    if boxes := labelled_set.load_container_boxes(row):
        yield from _evaluate_detection("container AP50", boxes, PACKS, measurement)
    if regions := labelled_set.load_regions(row):
        if labelled_set.has_region(_PLATE_REGION_NAME):
            boxes = [compute_bounding_box(mask) for mask in regions.get(_PLATE_REGION_NAME, []) if mask.any()]
            yield from _evaluate_detection("plate AP50", boxes, _PLATE_KINDS, measurement)
        else:
            yield from _evaluate_food_masks(regions, measurement)


def _evaluate_amounts(row: Row, measurement: Measurement) -> Iterator[Observation]:
    estimate = measurement.to_row()
    portion_columns = [name for name in _PORTION_COLUMNS if name in row]
    for name in AMOUNT_COLUMNS:
        if name in row and estimate[name] is not None:
            yield Observation(f"{name} error", abs(estimate[name] - row[name]), row[name])
            if name in portion_columns:
                yield Observation(f"{name} estimated over true", estimate[name], row[name])
    if row.get("volume_ml"):
        yield Observation("volume_ml relative error", abs(estimate["volume_ml"] / row["volume_ml"] - 1))
    if "kcal" in row:
        yield Observation("kcal correlation", estimate["kcal"], row["kcal"], compute_correlation)
        yield Observation("kcal inside the 80% interval", estimate["kcal_low"] <= row["kcal"] <= estimate["kcal_high"])
    if "carb_g" in row and estimate["carb_g"] is not None:
        is_covered = estimate["carb_g_low"] <= row["carb_g"] <= estimate["carb_g_high"]
        yield Observation("carb_g inside the 80% interval", is_covered)
    if portion_columns:
        yield Observation("photos flagged for review", bool({"disagreement", "unfamiliar"} & set(estimate["flags"])))
        name = "volume_ml" if "volume_ml" in row and "kcal" not in row else portion_columns[0]
        for method in get_args(PortionMethod)[1:]:
            single_method = replace(measurement, artifacts=replace(measurement.artifacts, method=method))
            yield Observation(f"{name} error, {method} alone", abs(single_method.to_row()[name] - row[name]), row[name])


def _evaluate_food_names(true_foods: set[str], set_foods: set[str], measurement: Measurement) -> Iterator[Observation]:
    """Yield the accuracy of the heaviest item's candidates, and that of the whole photo among `set_foods` alone."""
    names = measurement.artifacts.catalogue.names
    candidates = measurement.items[0].candidates if measurement.items else ()
    is_correct = [candidate.food in true_foods for candidate in candidates]
    yield Observation("largest item named right", any(is_correct[:1]))
    yield Observation("probability given to that name", sum(candidate.probability for candidate in candidates[:1]))
    yield Observation("right name among its first three", any(is_correct[:3]))
    is_in_set = np.isin(names, list(set_foods))
    if is_in_set.any():
        pairs = zip(measurement.items, measurement.instances, strict=True)
        expected_grams = sum((item.grams * instance.probabilities for item, instance in pairs), np.zeros(len(names)))
        expected_grams = expected_grams * is_in_set
        is_photo_correct = expected_grams.any() and names[expected_grams.argmax()] in true_foods
        yield Observation("photo named right among the set's foods", bool(is_photo_correct))


def _evaluate_food_masks(regions: dict[str, list[np.ndarray]], measurement: Measurement) -> Iterator[Observation]:
    """Yield the IoU of all food together, and that of each food in `regions` with its best predicted mask."""
    food_masks = [np.any(masks, 0) for masks in regions.values()]
    true_mask = np.any(food_masks, 0)
    predicted_labels = project_masks_to_image(measurement, (true_mask.shape[1], true_mask.shape[0]))
    predicted_mask = predicted_labels > 0
    yield Observation("food mask IoU", (true_mask & predicted_mask).sum(), (true_mask | predicted_mask).sum())
    predicted_areas = np.bincount(predicted_labels.ravel())
    for mask in filter(np.any, food_masks):
        intersections = np.bincount(predicted_labels[mask], minlength=len(predicted_areas))
        ious = intersections / (predicted_areas + mask.sum() - intersections)
        yield Observation("each food's mask IoU", max(ious[1:], default=0))


def _evaluate_detection(
    measure: str, true_boxes: list[np.ndarray], kinds: Collection[str], measurement: Measurement
) -> Iterator[Observation]:
    """Yield each detection of `kinds`, matched greedily to `true_boxes` by score, then each miss with the score 0."""
    unmatched_boxes = list(true_boxes)
    detections = [prediction.crop.dishes[prediction.crop.dish_index] for prediction in measurement.predictions]
    for detection in sorted(detections, key=lambda detection: -detection.score):
        if detection.kind in kinds:
            ious = compute_iou(np.array(detection.box), np.reshape(unmatched_boxes, (-1, 4)))
            if is_match := ious.max(initial=0) >= _MIN_MATCH_IOU:
                del unmatched_boxes[ious.argmax()]
            yield Observation(measure, detection.score, is_match, compute_average_precision)
    yield from [Observation(measure, 0, True, compute_average_precision)] * len(unmatched_boxes)

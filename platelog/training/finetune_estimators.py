"""Fine-tunes the portion estimators on a study's own weighed photos."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import nan
from pathlib import Path

import keras
import numpy as np

from platelog.cameras.decoding import BadImageError, decode_image
from platelog.diet.mixtures import build_item_columns
from platelog.diet.prediction_intervals import SMALL_KCAL
from platelog.errors import PlatelogError
from platelog.models.directories import get_cache_directory
from platelog.models.estimators import ESTIMATOR_BUILDERS, PROTOTYPE_COUNT
from platelog.models.head_files import get_heads_directory
from platelog.models.networks import Heads, load_food_heads, load_head, save_head
from platelog.schemas.records import Row
from platelog.schemas.signatures import AMOUNTS
from platelog.serving.client import PredictClient
from platelog.serving.embedded import open_model_server
from platelog.training.evaluation.labelled_set import LabelledSet, get_group
from platelog.training.fitting.augmentation import make_rng
from platelog.training.fitting.calibration import INTERVAL_COVERAGE
from platelog.training.fitting.features import FeatureExtractor
from platelog.training.fitting.labels import STUDY_SOURCE, GroundTruth, LabelledDish, TrainingPhoto
from platelog.training.fitting.plate.fixed_layers import update_prototypes
from platelog.training.fitting.plate.portions import train_estimators
from platelog.training.fitting.plate.segmented_crops import SegmentedCrops
from platelog.training.fitting.training_crops import TrainingCrop, iter_usable_dishes
from platelog.vision.artifacts import copy_current_heads, get_artifacts, require_no_heads
from platelog.vision.photos import Measurement, measure_photos

_MIN_GROUP_COUNT = 20
_HELD_OUT_STRIDE = 4  # One group in this many is held out.
_LEARNING_RATE = 4e-4
_AUGMENTED_VIEW_COUNT = 2
_STEPS_PER_CROP = 1
_STEP_COUNT_RANGE = (10, 1500)
_REPLACED_PROTOTYPE_COUNT = PROTOTYPE_COUNT // 8
_MAX_IMAGE_SIZE = (900, 900)
_INTERVAL_FACTOR_RANGE = (0.6, 2)

_MeasuredRow = tuple[Row, Measurement]


def finetune_on_weighed_photos(set_directory: Path, output_directory: Path, step_fraction: float) -> None:
    """Write heads that are fine-tuned on the labelled set in `set_directory` to `output_directory`.

    A first fit with some photos held out shows whether fine-tuning lowers the error, and how wide the prediction
    interval must then be. A `step_fraction` below 1 shortens both fits.
    """
    require_no_heads(output_directory)
    labelled_set = LabelledSet(set_directory, "train")
    rows = [row for row in labelled_set.rows if row.get("kcal", 0) > 0 or row.get("grams", 0) > 0]
    groups = sorted({get_group(row) for row in rows})
    if len(groups) < _MIN_GROUP_COUNT:
        raise PlatelogError(
            f"{set_directory} has {len(groups)} servings with grams or kcal. Fine-tuning needs {_MIN_GROUP_COUNT}."
        )
    measurements = _measure_rows(set_directory, rows)
    measured = [(row, measurement) for row, measurement in zip(rows, measurements, strict=True) if measurement.items]
    print(f"Food was found in {len(measured)} of {len(rows)} photos.")
    photos = [_build_training_photo(set_directory, row, measurement) for row, measurement in measured]
    extractor = FeatureExtractor(get_cache_directory() / "features")
    segmented = SegmentedCrops.from_crops(list(_iter_crops(photos)), extractor, get_heads_directory())
    held_out_groups = set(groups[::_HELD_OUT_STRIDE])
    is_held_out = np.array([crop.photo.group in held_out_groups for crop in segmented.crops])

    validation_heads = _finetune_heads(segmented, ~is_held_out, step_fraction)
    before = [(row, measurement) for row, measurement in measured if get_group(row) in held_out_groups]
    after = list(_replace_predictions(before, segmented, is_held_out, validation_heads))
    amount = "kcal" if all("kcal" in row for row in rows) else "grams"
    error_before, error_after = _compute_error(before, amount), _compute_error(after, amount)
    print(f"{amount} error on {len(before)} held-out photos: {error_before:.1%} before, {error_after:.1%} after")
    if error_after >= error_before:
        raise PlatelogError(
            "Fine-tuning did not lower the held-out error, so no heads were written. "
            "Keep the current ones, or weigh more meals."
        )

    copy_current_heads(output_directory)
    for head in _finetune_heads(segmented, np.ones_like(is_held_out), step_fraction).values():
        save_head(head, output_directory)
    calibration = get_artifacts().calibration
    # Weights alone say nothing about the error of the energy.
    interval_factor = _compute_interval_factor(after) if amount == "kcal" else 1.0
    is_intercept = np.arange(len(calibration.interval_coefficients)) == 0
    coefficients = calibration.interval_coefficients + np.log(interval_factor) * is_intercept
    replace(calibration, interval_coefficients=coefficients).save(output_directory)


def _measure_rows(set_directory: Path, rows: Sequence[Row]) -> Iterator[Measurement]:
    photos = [(set_directory / row["image"], row.get("plate_cm")) for row in rows]
    with open_model_server(None) as address, PredictClient(address) as client:
        for row, result in zip(rows, measure_photos(client, photos, get_artifacts()), strict=True):
            if isinstance(result, BadImageError):
                raise PlatelogError(f"{set_directory / row['image']}: {result}")
            yield result


def _build_training_photo(set_directory: Path, row: Row, measurement: Measurement) -> TrainingPhoto:
    """Return the photo of `row`, with its totals divided among its dishes in the proportions of `measurement`."""
    catalogue = get_artifacts().catalogue
    items = [build_item_columns(item, item.grams, catalogue) | {"dish": item.dish} for item in measurement.items]
    estimate = measurement.to_row()
    ratios = {name: row[name] / estimate[name] for name in AMOUNTS if name in row and estimate[name]}
    # An amount without a label is assumed to have the same relative error as the one that was weighed.
    default_ratio = ratios.get("grams", ratios.get("kcal", 1))
    ratios = dict.fromkeys(("volume_ml", "grams", "kcal"), default_ratio) | ratios
    dishes = []
    for index, dish in enumerate(estimate["dishes"]):
        dish_items = [item for item in items if item["dish"] == index]
        amounts = {name: ratio * sum(item[name] for item in dish_items) for name, ratio in ratios.items()}
        is_measured = "plate_cm" in row and bool(measurement.dishes[index].reference_kind)
        width_cm = dish["width_cm"] if is_measured else nan
        ground_truth = GroundTruth(**amounts, width_cm=width_cm, is_width_measured=is_measured)
        prediction = measurement.predictions[index]
        dishes.append(LabelledDish(dish["kind"], prediction.crop.box, ground_truth, rim=prediction.rim))
    image = decode_image((set_directory / row["image"]).read_bytes())
    image.thumbnail(_MAX_IMAGE_SIZE)
    return TrainingPhoto(STUDY_SOURCE, get_group(row), row["image"], np.asarray(image), tuple(dishes))


def _iter_crops(photos: Sequence[TrainingPhoto]) -> Iterator[TrainingCrop]:
    """Yield each dish's crop as inference cuts it, followed by its augmented views."""
    rng = make_rng("weighed")
    for photo, index in iter_usable_dishes(photos):
        if photo.dishes[index].ground_truth.grams > 0:
            yield TrainingCrop.from_dish(photo, index)
            yield from (TrainingCrop.from_random_view(photo, index, rng) for _ in range(_AUGMENTED_VIEW_COUNT))


def _finetune_heads(segmented: SegmentedCrops, is_training: np.ndarray, step_fraction: float) -> Heads:
    """Return the current estimators, trained further on the crops where `is_training` is true."""
    keras.utils.set_random_seed(0)
    heads = {name: load_head(name, get_heads_directory()) for name in ESTIMATOR_BUILDERS}
    step_count = int(np.clip(step_fraction * _STEPS_PER_CROP * is_training.sum(), *_STEP_COUNT_RANGE))
    train_estimators(heads, segmented, is_training.astype(float), lambda _: step_count, _LEARNING_RATE)
    update_prototypes(heads["strangeness"], segmented.features["whole"][is_training], _REPLACED_PROTOTYPE_COUNT)
    return heads


def _replace_predictions(
    measured: Sequence[_MeasuredRow], segmented: SegmentedCrops, is_selected: np.ndarray, estimators: Heads
) -> Iterator[_MeasuredRow]:
    """Yield `measured` with the predictions of `estimators` for the dishes whose crops are selected."""
    rows = np.flatnonzero(is_selected)[:: 1 + _AUGMENTED_VIEW_COUNT].tolist()
    heads = {**load_food_heads(get_heads_directory()), **estimators}
    predictions = segmented.predict_plates(rows, heads, get_artifacts().classifier)
    new_predictions = {
        (segmented.crops[row].photo.name, prediction.crop.dish_index): prediction
        for row, prediction in zip(rows, predictions, strict=True)
    }
    for row, measurement in measured:
        updated = (new_predictions.get((row["image"], old.crop.dish_index), old) for old in measurement.predictions)
        yield row, replace(measurement, predictions=tuple(updated))


def _compute_error(measured: Sequence[_MeasuredRow], amount: str) -> float:
    """Return the mean absolute error of `amount` over its mean true value."""
    pairs = [(row[amount], measurement.to_row()[amount]) for row, measurement in measured if amount in row]
    return sum(abs(estimate - true) for true, estimate in pairs) / sum(true for true, _ in pairs)


def _compute_interval_factor(measured: Sequence[_MeasuredRow]) -> float:
    """Return the factor on the log half-width of the kcal interval that gives `measured` the nominal coverage."""
    estimates = [(row["kcal"], measurement.to_row()) for row, measurement in measured]
    triples = [(true, estimate["kcal"], estimate["kcal_high"]) for true, estimate in estimates if estimate["kcal"]]
    true_kcal, estimated_kcal, upper_kcal = SMALL_KCAL + np.array(triples).T
    required_factors = np.abs(np.log(true_kcal / estimated_kcal)) / np.log(upper_kcal / estimated_kcal)
    return float(np.clip(np.quantile(required_factors, INTERVAL_COVERAGE), *_INTERVAL_FACTOR_RANGE))

"""Calibrates the names, the fusion and the intervals on heads that were trained without whole sources."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.training.fitting.calibration import CrossValidationFold, calibrate_fusion, format_error_table
from platelog.training.fitting.labels import REAL_SOURCES, TrainingPhoto
from platelog.training.fitting.plate.heads import train_plate_heads
from platelog.training.fitting.training_crops import TrainingCrop
from platelog.training.fitting.training_data import TrainingData
from platelog.vision.food_classifier import FoodClassifier

EXCLUDED_SOURCES = (("produce-plate", "pad-see-ew"), ("kenya-atlas", "ecustfd"), ("nutrition5k",))
"""The sources that each fold leaves out. The two sets of whole fruit are in different folds."""

_FOLD_STEP_FRACTION = 0.25
_HELD_OUT_PART_COUNT = 6
_MAX_VALIDATION_DISH_COUNT = 250  # For each source in each fold.
_TEMPERATURE_RANGE = (0.5, 2.5)


def fit_calibration(data: TrainingData) -> None:
    folds = [_run_fold(data, index) for index in range(len(EXCLUDED_SOURCES))]
    catalogue = load_shipped_catalogue()
    classifier = FoodClassifier.load(data.heads_directory, catalogue)
    classifier.apply_temperature(fit_temperature(folds)).save(data.heads_directory, catalogue)
    calibration = calibrate_fusion(folds)
    calibration.save(data.heads_directory)
    print(format_error_table(folds, calibration))


def split_crops(crops: Sequence[TrainingCrop], fold_index: int) -> tuple[np.ndarray, list[int]]:
    """Return whether each of `crops` is in a fold's training data, and the rows of the fold's validation crops.

    A part of the other sources is held out too, so that the fusion is fitted on seen kitchens as well as unseen ones.
    """

    def is_held_out(photo: TrainingPhoto) -> bool:
        is_in_part = photo.source in REAL_SOURCES and photo.get_fold(_HELD_OUT_PART_COUNT) == fold_index
        return is_in_part or photo.source in EXCLUDED_SOURCES[fold_index] or any(map(is_held_out, photo.pasted_from))

    is_training = np.array([not is_held_out(crop.photo) for crop in crops])
    rows_by_source = defaultdict(list)
    for row in np.random.default_rng(0).permutation(np.flatnonzero(~is_training)).tolist():
        crop = crops[row]
        if not crop.is_augmented and crop.ground_truth.grams > 0 and crop.dish.kind != "cup":
            rows_by_source[crop.photo.source].append(row)
    return is_training, [row for rows in rows_by_source.values() for row in rows[:_MAX_VALIDATION_DISH_COUNT]]


def fit_temperature(folds: Sequence[CrossValidationFold]) -> float:
    """Return the temperature at which the largest food's top probability is how often it is one of the dish's foods."""
    pairs = [
        (truth, prediction.instances[0].probabilities)
        for fold in folds
        for truth, prediction in zip(fold.ground_truths, fold.predictions, strict=True)
        if truth.foods and prediction.instances
    ]
    is_correct = np.array([probabilities.argmax() in truth.foods for truth, probabilities in pairs])
    logits = np.log([probabilities + 1e-30 for _, probabilities in pairs])

    def compute_brier_score(temperature: float) -> float:
        return np.mean((softmax(logits / temperature, 1).max(1) - is_correct) ** 2)

    return float(minimize_scalar(compute_brier_score, bounds=_TEMPERATURE_RANGE).x)


def _run_fold(data: TrainingData, fold_index: int) -> CrossValidationFold:
    is_training, rows = split_crops(data.plate_crops, fold_index)
    heads, classifier = train_plate_heads(data, is_training, _FOLD_STEP_FRACTION)
    predictions = data.segmented_crops.predict_plates(rows, heads, classifier)
    crops = [data.plate_crops[row] for row in rows]
    sources = [crop.photo.source for crop in crops]
    return CrossValidationFold(
        EXCLUDED_SOURCES[fold_index], sources, [crop.ground_truth for crop in crops], predictions
    )

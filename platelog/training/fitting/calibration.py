"""Fits the fusion weights, the prediction interval and the flag thresholds to cross-validated predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import softmax

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.diet.prediction_intervals import SMALL_KCAL
from platelog.schemas.choices import PortionMethod
from platelog.training.fitting.labels import JUDGED_SOURCE, GroundTruth
from platelog.vision.calibration import Calibration
from platelog.vision.fusion import FoodBatch
from platelog.vision.scale import compute_scale_priors, fuse_scale_priors
from platelog.vision.segmentation import PlatePrediction

INTERVAL_COVERAGE = 0.8
_FLAG_RATE = 0.04  # Among dishes from sources seen in training, for each of the two flags.
# The weight of dishes from an unseen source, out of 1, in each fit.
_UNSEEN_WEIGHT_IN_FUSION = 0.5
_UNSEEN_WEIGHT_IN_VOLUME = 0.5
_UNSEEN_WEIGHT_IN_INTERVAL = 0.8
_GRAMS_AND_KCAL_WEIGHTS = (0.5, 1)  # Studies publish energy.
_BIAS_PENALTY = 0.5  # On each source's bias. Studies report means, in which random errors cancel and a bias does not.
_JUDGED_WEIGHT = 2  # That source has hundreds of kitchens and most of the mixed meals. Each other has one kitchen.
_L2_PENALTY = 3e-4
_MIN_ESTIMATOR_WEIGHT = 0.05  # An estimator with less is left out of the fusion.
# Shrinking towards the typical portion would stop amounts from growing in proportion to the true ones.
_NO_TYPICAL_WEIGHT = np.array([-20.0, 0.0])
_NO_GAIN = np.zeros(1)  # A common factor would only move one kitchen's bias to the others.
# Only single foods have measured plates. A meal's other errors remain when its scale is known, hence the minimum.
_KNOWN_SCALE_FACTOR_RANGE = (0.8, 0.95)


@dataclass(frozen=True)
class CrossValidationFold:
    """Predictions for dishes that the estimators were not fitted on. The last three fields have one entry a dish."""

    excluded_sources: Sequence[str]
    sources: Sequence[str]
    ground_truths: Sequence[GroundTruth]
    predictions: Sequence[PlatePrediction]


class _ValidationDishes:
    """The dishes of all `folds`, prepared so that many calibrations can be evaluated on them."""

    def __init__(self, folds: Sequence[CrossValidationFold], method: PortionMethod = "fused") -> None:
        predictions = [prediction for fold in folds for prediction in fold.predictions]
        self.method = method
        self.foods = FoodBatch.from_predictions(predictions, load_shipped_catalogue(), method)
        self.scale_priors = np.array(list(map(compute_scale_priors, predictions)))
        self.labels = pd.DataFrame(
            {
                **vars(ground_truth),
                "source": source,
                "is_unseen": source in fold.excluded_sources,
                "crop_width_cm": ground_truth.width_cm / prediction.rim.width,
            }
            for fold in folds
            for source, ground_truth, prediction in zip(fold.sources, fold.ground_truths, fold.predictions, strict=True)
        )

    def compute_weights(self, unseen_weight: float) -> np.ndarray:
        """Return each dish's weight, such that all sources have the same total."""
        labels = self.labels
        group_sizes = labels.groupby(["source", "is_unseen"]).source.transform("size")
        return np.array(np.where(labels.is_unseen, unseen_weight, 1 - unseen_weight) / group_sizes)

    def estimate_grams(self, calibration: Calibration) -> np.ndarray:
        """Return each food's grams, with each crop's width estimated from its scale priors."""
        crop_widths_cm = np.exp(fuse_scale_priors(self.scale_priors, calibration.model_log_std_ratio)[0])
        return self.foods.estimate_portions(self.method, calibration, crop_widths_cm, guessed=True)[1]

    def estimate_with_known_scale(self, calibration: Calibration) -> tuple[np.ndarray, np.ndarray]:
        """Return each food's volume in ml and its grams, with each crop's labelled width."""
        crop_widths_cm = self.labels.crop_width_cm.to_numpy()
        return self.foods.estimate_portions(self.method, calibration, crop_widths_cm, guessed=False)

    def sum_grams_and_kcal(self, grams: np.ndarray) -> np.ndarray:
        """Return [dishes, 2] of grams and kcal, given each food's `grams`."""
        return np.stack([self.foods.sum_by_dish(grams), self.foods.sum_by_dish(grams * self.foods.energy_density)], 1)

    def compute_log_errors(self, grams: np.ndarray) -> np.ndarray:
        """Return the log half-width that each dish's interval needs to cover its kcal, given each food's `grams`."""
        estimated_kcal = self.sum_grams_and_kcal(grams)[:, 1]
        return np.abs(np.log((self.labels.kcal.to_numpy() + SMALL_KCAL) / (estimated_kcal + SMALL_KCAL)))


def calibrate_fusion(folds: Sequence[CrossValidationFold]) -> Calibration:
    """Return the complete calibration that is fitted to `folds`."""
    dishes = _ValidationDishes(folds)
    calibration = _fit_volume_weights(dishes, _fit_fusion_weights(dishes))
    flag_scores = np.stack([dishes.foods.disagreement, dishes.foods.ood_scores], 1)[~dishes.labels.is_unseen]
    flag_thresholds = np.quantile(flag_scores, 1 - _FLAG_RATE, 0)
    return replace(_fit_interval(dishes, calibration), flag_thresholds=flag_thresholds)


def format_error_table(folds: Sequence[CrossValidationFold], calibration: Calibration) -> str:
    """Return a table of the mean absolute error over the mean true value, for each method and source."""
    rows = {}
    for method in get_args(PortionMethod):
        dishes = _ValidationDishes(folds, method)
        labels = dishes.labels.assign(photos=np.where(dishes.labels.is_unseen, "left out", "held out"))
        totals = dishes.sum_grams_and_kcal(dishes.estimate_grams(calibration))
        for amount, estimates in zip(("grams", "kcal"), totals.T, strict=True):
            errors = labels.assign(error=abs(estimates - labels[amount]), estimate=estimates).dropna(subset=amount)
            sums = errors.groupby(["photos", "source"])[[amount, "error", "estimate"]].sum()
            rows[amount, method] = sums.error / sums[amount]
            if method == "fused":
                rows[amount, "fused over true"] = sums.estimate / sums[amount]
    return pd.DataFrame(rows).T.sort_index(level=0, sort_remaining=False).to_string(float_format="{:.1%}".format)


def _fit_fusion_weights(dishes: _ValidationDishes) -> Calibration:
    """Return a calibration that minimises the error of grams and kcal, with placeholders for the other fits.

    The loss is the mean logarithm of each source's error, so that a source with a large error does not dominate.
    """
    targets = dishes.labels[["grams", "kcal"]].to_numpy()
    groups = dishes.labels.groupby(["source", "is_unseen"]).ngroup().to_numpy()
    weights = dishes.compute_weights(_UNSEEN_WEIGHT_IN_FUSION)
    weights[dishes.labels.source == JUDGED_SOURCE] *= _JUDGED_WEIGHT
    membership = np.eye(groups.max() + 1)[:, groups]

    def to_calibration(parameters: np.ndarray) -> Calibration:
        placeholder = np.zeros(1)
        return Calibration(
            gram_weights=softmax(parameters[:5]),
            volume_weights=np.ones(3),
            typical_weight_coefficients=_NO_TYPICAL_WEIGHT,
            log_gain_coefficients=_NO_GAIN,
            model_log_std_ratio=np.exp(parameters[5:]),
            interval_coefficients=placeholder,
            known_scale_interval_factor=placeholder,
            flag_thresholds=placeholder,
        )

    def compute_loss(parameters: np.ndarray) -> float:
        estimates = dishes.sum_grams_and_kcal(dishes.estimate_grams(to_calibration(parameters)))
        errors = np.nan_to_num(estimates - targets)
        group_errors = membership @ np.abs(errors) + _BIAS_PENALTY * np.abs(membership @ errors)
        return membership @ weights @ np.log1p(group_errors) @ _GRAMS_AND_KCAL_WEIGHTS

    calibration = to_calibration(_fit_parameters(compute_loss, [0] * 6))
    return replace(calibration, gram_weights=_prune_weights(calibration.gram_weights))


def _fit_volume_weights(dishes: _ValidationDishes, calibration: Calibration) -> Calibration:
    """Return `calibration` with `volume_weights` fitted to the dishes whose plate and volume were measured."""
    weights = dishes.compute_weights(_UNSEEN_WEIGHT_IN_VOLUME) * dishes.labels.is_width_measured

    def compute_loss(logits: np.ndarray) -> float:
        volumes, _ = dishes.estimate_with_known_scale(replace(calibration, volume_weights=softmax(logits)))
        return np.nansum(weights * np.abs(dishes.foods.sum_by_dish(volumes) / dishes.labels.volume_ml - 1))

    return replace(calibration, volume_weights=_prune_weights(softmax(_fit_parameters(compute_loss, [0, 0, 0]))))


def _fit_interval(dishes: _ValidationDishes, calibration: Calibration) -> Calibration:
    """Return `calibration` with the prediction interval fitted by quantile regression."""
    grams = dishes.estimate_grams(calibration)
    weights = dishes.compute_weights(_UNSEEN_WEIGHT_IN_INTERVAL)
    errors = dishes.compute_log_errors(grams)

    def to_coefficients(parameters: np.ndarray) -> np.ndarray:
        """Only the intercept and the slope in energy may be negative: no sign of doubt narrows the interval."""
        return np.where(np.isin(range(len(parameters)), (0, 3)), parameters, np.abs(parameters))

    def compute_pinball_loss(parameters: np.ndarray) -> float:
        excess = errors - dishes.foods.compute_interval_half_widths(grams, to_coefficients(parameters))
        return np.nansum(weights * np.maximum(INTERVAL_COVERAGE * excess, (INTERVAL_COVERAGE - 1) * excess))

    known_scale_errors = dishes.compute_log_errors(dishes.estimate_with_known_scale(calibration)[1])
    is_measured = dishes.labels.is_width_measured & np.isfinite(known_scale_errors)
    known_scale_factor = 1.0
    if is_measured.any():
        known_scale_half_width = np.quantile(known_scale_errors[is_measured], INTERVAL_COVERAGE)
        known_scale_factor = known_scale_half_width / np.quantile(errors[is_measured], INTERVAL_COVERAGE)
    return replace(
        calibration,
        interval_coefficients=to_coefficients(_fit_parameters(compute_pinball_loss, [-1, 0, 0, 0, 0, 0, 0])),
        known_scale_interval_factor=np.clip([known_scale_factor], *_KNOWN_SCALE_FACTOR_RANGE),
    )


def _prune_weights(weights: np.ndarray) -> np.ndarray:
    kept = np.where(weights < _MIN_ESTIMATOR_WEIGHT, 0, weights)
    return kept / kept.sum()


def _fit_parameters(compute_loss: Callable[[np.ndarray], float], initial: Sequence[float]) -> np.ndarray:
    """Return the parameters that minimise `compute_loss`, regularised towards `initial` because the folds are few."""
    return minimize(lambda x: compute_loss(x) + _L2_PENALTY * np.sum((x - initial) ** 2), initial, method="Powell").x

"""Fits and cross-validates the correction: a robust regression with a log link and normal priors.

Its residual is weighed over predicted less 1, weighted by the serving's size. So it makes the mean unbiased, where
least squares on logarithms would make the geometric mean unbiased and leave totals too low.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import exp, hypot, log, pi, sqrt
from statistics import fmean
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy.special import stdtrit

from platelog.diet.prediction_intervals import SMALL_KCAL
from platelog.schemas.study_calibration import (
    INTERVAL_Z_SCORE,
    PARTICIPANT_LOG_STD,
    SITE_LOG_STD,
    Accuracy,
    AmountCorrection,
    CrossValidation,
    EstimatorVersions,
    Scale,
    ScaleCalibration,
    StudyCalibration,
)
from platelog.training.study_calibration.servings import MIN_SERVING_COUNT, QUANTITIES, Estimate, Serving

# Prior standard deviations. A guessed scale adds the error in the plates' size, cubed, to that of the foods.
_FACTOR_LOG_STD = {"guessed": 0.5, "known": 0.35}
_EXPONENT_STD = 0.25
_MIN_SERVING_COUNT_FOR_EXPONENT = 5
_EXPONENT_RANGE = (0.5, 1.6)

_PRIOR_NOISE_LOG_STD = 0.3
_PRIOR_SERVING_COUNT = 4  # The weight of the prior noise and of the shipped interval, in servings.
_RESIDUAL_LIMIT_STD = 2.0
_STD_PER_MEDIAN_DEVIATION = 1.4826
_ITERATION_COUNT = 60
_STEP_SIZE = 0.5

_MAX_FOLD_COUNT = 50
_INTERVAL_QUANTILE = 0.9
_MAX_Z_SCORE_OVER_MEDIAN = 5
_ENERGY_DENSITY_LOG_STD = 0.25  # The error that weighed grams cannot show, but an interval of kcal must include.
_OUTLIER_RATIO = 4


class _Prediction(NamedTuple):
    """The amount of `quantity` in one estimate of `serving`, by a fit to other servings."""

    serving: Serving
    estimate: Estimate
    quantity: str
    amount: float

    @property
    def weighed(self) -> float:
        return self.serving.weighed[self.quantity]

    @property
    def weight(self) -> float:
        return 1 / len(self.serving.estimates)


def fit_calibration(
    servings: Sequence[Serving],
    source: Literal["photos", "records"],
    versions: EstimatorVersions,
    warn: Callable[[str], None],
) -> StudyCalibration:
    """Return the calibration of each kind of scale that at least `MIN_SERVING_COUNT` of `servings` have.

    The kinds are fitted apart: a guessed scale's factor is mostly the plates' size, which a known one has removed.
    """
    scales = {}
    outliers: dict[str, _Prediction] = {}
    for scale in get_args(Scale):
        scale_servings = _select_scale(servings, scale)
        if len(scale_servings) < MIN_SERVING_COUNT:
            continue
        has_exponent = len(scale_servings) >= _MIN_SERVING_COUNT_FOR_EXPONENT
        predictions = list(_predict_held_out(scale_servings, scale, has_exponent))
        calibration = _fit_scale(scale_servings, scale, has_exponent)
        study = calibration.study.model_copy(update={"interval_factor": _fit_interval_factor(predictions)})
        scales[scale] = calibration.model_copy(
            update={"study": study, "cross_validation": _score_predictions(predictions)}
        )
        for prediction in predictions:
            if abs(log(prediction.weighed / prediction.amount)) > log(_OUTLIER_RATIO):
                outliers.setdefault(prediction.serving.source_location, prediction)
    for source_location, outlier in outliers.items():
        warn(
            f"{source_location} gives {outlier.weighed:g} {outlier.quantity} where the other servings predict "
            f"{outlier.amount:,.0f}. Its influence is limited, but check it."
        )
    frame_ids = tuple(sorted({frame_id for serving in servings for frame_id in serving.frame_ids}))
    return StudyCalibration(
        source=source, serving_count=len(servings), versions=versions, scales=scales, fitted_frame_ids=frame_ids
    )


def _select_scale(servings: Sequence[Serving], scale: Scale) -> list[Serving]:
    """Return the `servings` that have estimates with `scale`, with only those estimates."""
    selected = (
        replace(serving, estimates=tuple(estimate for estimate in serving.estimates if estimate.scale == scale))
        for serving in servings
    )
    return [serving for serving in selected if serving.estimates]


def _fit_scale(servings: Sequence[Serving], scale: Scale, has_exponent: bool) -> ScaleCalibration:
    """Return the fit to `servings`, with the shipped intervals. Each serving counts once, whatever its row count."""
    rows = [
        (serving, estimate, quantity)
        for serving in servings
        for estimate in serving.estimates
        for quantity in serving.weighed
    ]
    estimated = np.array([estimate.sum_amount(quantity) for _, estimate, quantity in rows])
    weighed = np.array([serving.weighed[quantity] for serving, _, quantity in rows])
    quantities = np.array([quantity for _, _, quantity in rows])
    weights = np.array([1 / (len(serving.estimates) * len(serving.weighed)) for serving, _, _ in rows])
    for quantity in set(quantities):  # Grams and kcal keep equal weight, so the factor lies between theirs.
        is_selected = quantities == quantity
        weights[is_selected] *= estimated[is_selected] / np.average(
            estimated[is_selected], weights=weights[is_selected]
        )

    sites = sorted({serving.site for serving in servings if serving.site})
    participant_ids = sorted({serving.participant_id for serving in servings if serving.participant_id})
    features = np.array(
        [
            [
                _compute_log_dish_grams(estimate, quantity) if has_exponent else 0,
                *(serving.site == site for site in sites),
                *(serving.participant_id == participant_id for participant_id in participant_ids),
            ]
            for serving, estimate, quantity in rows
        ],
        float,
    )
    # Centred features make the intercept the factor of the average serving, so that of a single site is the study's.
    means = np.average(features, axis=0, weights=weights)
    design = np.column_stack([np.ones(len(rows)), features - means])
    prior_stds = [_FACTOR_LOG_STD[scale], _EXPONENT_STD]
    prior_stds += [SITE_LOG_STD] * len(sites) + [PARTICIPANT_LOG_STD] * len(participant_ids)
    coefficients = _solve_regression(design, np.log(weighed / estimated), weights, np.array(prior_stds))

    # A deviation is relative to the weighted mean of its level, as its feature is.
    log_factor, slope = coefficients[:2]
    levels = []
    for names, indices in ((sites, slice(1, 1 + len(sites))), (participant_ids, slice(1 + len(sites), None))):
        deviations = coefficients[1:][indices]
        offset = deviations @ means[indices]
        levels.append({name: exp(value - offset) for name, value in zip(names, deviations, strict=True)})
    dish_grams = [dish.served_grams for _, estimate, _ in rows for dish in estimate.dishes]
    study = AmountCorrection(
        factor=exp(log_factor),
        exponent=float(np.clip(1 + slope, *_EXPONENT_RANGE)),
        reference_grams=exp(means[0]) if has_exponent else fmean(dish_grams),
        grams_range=(min(dish_grams), max(dish_grams)),
        interval_factor=1,
    )
    site_factors, participant_factors = levels
    return ScaleCalibration(
        serving_count=len(servings), study=study, site_factors=site_factors, participant_factors=participant_factors
    )


def _compute_log_dish_grams(estimate: Estimate, quantity: str) -> float:
    """Return the mean log of the dishes' served grams, weighted by their amounts of `quantity`."""
    log_grams = [log(dish.served_grams) for dish in estimate.dishes]
    return fmean(log_grams, [dish.amounts[quantity] for dish in estimate.dishes])


def _solve_regression(
    design: np.ndarray, log_ratios: np.ndarray, weights: np.ndarray, prior_stds: np.ndarray
) -> np.ndarray:
    """Return the coefficients that predict `log_ratios` from `design`. `weights` sum to the number of servings.

    Residuals are winsorized. Their standard deviation is estimated alongside, and shrunk towards its prior.
    """
    serving_count = weights.sum()
    information = design.T @ (weights[:, None] * design)
    coefficients = np.zeros(design.shape[1])
    for _ in range(_ITERATION_COUNT):
        residuals = log_ratios - design @ coefficients
        robust_std = _STD_PER_MEDIAN_DEVIATION * _compute_median(np.abs(residuals), weights)
        variance = fmean([_PRIOR_NOISE_LOG_STD**2, robust_std**2], [_PRIOR_SERVING_COUNT, serving_count])
        limit = _RESIDUAL_LIMIT_STD * sqrt(variance)
        precisions = variance / prior_stds**2
        gradient = design.T @ (weights * np.expm1(residuals.clip(-limit, limit))) - precisions * coefficients
        step = np.linalg.solve(information + np.diag(precisions), gradient)
        coefficients += _STEP_SIZE * step / max(1, np.abs(design @ step).max())
    return coefficients


def _compute_median(values: np.ndarray, weights: np.ndarray) -> float:
    """Return the weighted median. An exact tie gives the upper value, however `weights` were rounded."""
    return float(np.quantile(values, 0.5 + 1e-9, weights=weights, method="inverted_cdf"))


def _predict_held_out(servings: Sequence[Serving], scale: Scale, has_exponent: bool) -> Iterator[_Prediction]:
    """Yield the predictions for each serving by a fit without it. Beyond `_MAX_FOLD_COUNT`, a fold has several."""
    fold_count = min(len(servings), _MAX_FOLD_COUNT)
    for fold_index in range(fold_count):
        training_servings = [serving for index, serving in enumerate(servings) if index % fold_count != fold_index]
        calibration = _fit_scale(training_servings, scale, has_exponent)
        for serving in servings[fold_index::fold_count]:
            correction = calibration.resolve_correction(serving.participant_id, serving.site)
            for estimate in serving.estimates:
                for quantity in serving.weighed:
                    amount = sum(
                        dish.amounts[quantity] * correction.compute_factor(dish.served_grams)
                        for dish in estimate.dishes
                    )
                    yield _Prediction(serving, estimate, quantity, amount)


def _score_predictions(predictions: Sequence[_Prediction]) -> dict[str, CrossValidation]:
    """Return the accuracy of each weighed quantity without and with the calibration."""
    results = {}
    for quantity in QUANTITIES:
        selected = [prediction for prediction in predictions if prediction.quantity == quantity]
        if selected:
            results[quantity] = CrossValidation(
                serving_count=round(sum(prediction.weight for prediction in selected)),
                before=_compute_accuracy(selected, [row.estimate.sum_amount(quantity) for row in selected]),
                after=_compute_accuracy(selected, [row.amount for row in selected]),
            )
    return results


def _compute_accuracy(predictions: Sequence[_Prediction], amounts: Sequence[float]) -> Accuracy:
    """Return the accuracy of `amounts`, which has a value for each of `predictions`."""
    weighed = np.array([prediction.weighed for prediction in predictions])
    weights = np.array([prediction.weight for prediction in predictions])
    weights /= weights @ weighed
    return Accuracy(error=weights @ np.abs(amounts - weighed), estimated_over_weighed=weights @ amounts)


def _fit_interval_factor(predictions: Sequence[_Prediction]) -> float:
    """Return the factor on the shipped half-widths that gives 80% coverage of a new serving's energy.

    The shipped width counts as `_PRIOR_SERVING_COUNT` servings, and Student's t allows for the few residuals.
    """
    selected = [row for row in predictions if row.quantity == "kcal" or "kcal" not in row.serving.weighed]
    mean_per_std = sqrt(2 / pi)  # Of the absolute value of a normal variable.
    z_scores = []
    for prediction in selected:
        if prediction.quantity == "kcal":
            error = abs(log((prediction.weighed + SMALL_KCAL) / (prediction.amount + SMALL_KCAL)))
        else:
            error = hypot(log(prediction.weighed / prediction.amount), mean_per_std * _ENERGY_DENSITY_LOG_STD)
        z_scores.append(INTERVAL_Z_SCORE * error / prediction.estimate.log_interval_half_width)
    weights = np.array([prediction.weight for prediction in selected])
    winsorized = np.minimum(z_scores, _MAX_Z_SCORE_OVER_MEDIAN * _compute_median(np.array(z_scores), weights))
    degrees_of_freedom = _PRIOR_SERVING_COUNT + weights.sum()
    relative_std = (_PRIOR_SERVING_COUNT + weights @ winsorized / mean_per_std) / degrees_of_freedom
    return float(relative_std * stdtrit(degrees_of_freedom, _INTERVAL_QUANTILE) / INTERVAL_Z_SCORE)

"""Estimates from the amounts in successive views of one helping which views show it as served, and how much was left.

Every result is a continuous function of the amounts and weights: each criterion is a linear ramp between two limits.
"""

from dataclasses import dataclass

import numpy as np

from platelog.diet.similarity import compute_cosine_similarity

# The standard deviation of a view's amount, as a fraction of the served amount. Its prior grows with camera movement.
_STATIC_NOISE_STD = 0.015
_NOISE_STD_PER_COSINE_DISTANCE = 1.0
_NOISE_PRIOR_STEP_COUNT = 2
_MAX_NOISE_STEP = 0.2
_MAX_NOISE_STD = 0.1  # A larger one would dismiss even half a plate as noise.

_SERVED_BANDWIDTH_STDS = 4.5
_MIN_SERVED_BANDWIDTH = 0.12
_MEAN_SHIFT_ITERATIONS = 3
_MIN_EATING_MINUTES = 10
_CUT_OFF_EXCESS_RAMP = (1.0, 1.4)
# The largest amount is an outlier if two other views agree, and the dish already held most of it in an earlier view.
_CONSENSUS_RAMP = (0.75, 0.85)
_EARLIER_AMOUNT_RAMP = (0.5, 0.65)
_OUTLIER_EXCESS_RAMP = (0.05, 0.25)

# A view differs from the last one by this fraction of the served amount, or by this fraction of the decrease.
_DIFFERENCE_RAMP = (0.15, 0.3)
_RELATIVE_DIFFERENCE_RAMP = (0.4, 0.75)
_CONFIRMING_VIEW_COUNT_RAMP = (1.2, 1.7)
_FINISHED_FRACTION_RAMP = (0.1, 0.2)
# The least decrease that is not noise. Each pair is for a dish that looks as it did when served, and one that does not.
_MIN_DECREASE_STDS = (2.6, 1.4)
_MIN_DECREASE_LOWER_BOUNDS = (0.13, 0.05)
_APPEARANCE_CHANGE_RAMP = (1.3, 3.0)  # In multiples of the change between consecutive views.
_MIN_VIEW_DISTANCE = 0.02
_CERTAIN_DECREASE_RATIO = 1.6
_PLATEAU_SERVED_WEIGHT = 0.05  # It keeps the served amount defined if every view is on the final plateau.
# A dish that changes its look and stays in place was eaten from, even if its estimated amount hardly falls.
_DISTURBANCE_RAMP = (1.7, 2.7)  # In multiples of the change between consecutive views.
_DISTURBED_AMOUNT_RAMP = (1.2, 1.5)  # Relative to the amount before. With more, food was added.
_MAX_DISTURBED_FRACTION = 0.85
_EPSILON = 1e-9


@dataclass(frozen=True)
class AmountSeries:
    """The views of one helping in time order. Each field has a row for each view, and some amount is positive."""

    minutes: np.ndarray
    amounts: np.ndarray
    """In any unit that is consistent between the views."""
    visibilities: np.ndarray
    """The visible fraction of the dish, relative to its best view."""
    reliabilities: np.ndarray
    """How far the view counts as an observation of the whole dish, above 0 and up to 1."""
    weights: np.ndarray
    """The positive weight of the view in an average."""
    embeddings: np.ndarray
    """Unit vectors of the dish's appearance."""
    continuities: np.ndarray
    """How far the view shows the foods of the preceding one in the same position, from 0 to 1."""

    @property
    def appearance_steps(self) -> np.ndarray:
        """The cosine distance from each view to the next."""
        return 1 - np.sum(self.embeddings[1:] * self.embeddings[:-1], 1)


@dataclass(frozen=True)
class Consumption:
    served_weights: np.ndarray
    """The weight of each view in the served amount. They sum to 1."""
    leftover_weights: np.ndarray
    """The weight of each view in the remaining amount. They sum to 1."""
    remaining_fraction: float
    """The amount in the last views divided by the served amount, at most 1."""
    end_probability: float
    """The probability that the last views show leftovers. An unchanged dish has 0, since it may be eaten later."""


def estimate_consumption(series: AmountSeries) -> Consumption:
    """Return how the amount in `series` changed between serving and the last views."""
    credibilities = _compute_serving_credibilities(series)
    order = np.argsort(series.amounts)
    peak_weights = _weight_last_credible(credibilities[order])
    fractions = series.amounts / (peak_weights @ series.amounts[order])
    noise_std, view_distance = _estimate_noise(series, fractions)
    recency_weights = _weight_last_credible(series.reliabilities)
    last_fraction = float(recency_weights @ fractions)

    # Eating biases a view in proportion to its time from the start, or from the end.
    elapsed_minutes = series.minutes - series.minutes[0]
    bias_stds_per_minute = max(0, 1 - last_fraction) / max(elapsed_minutes[-1], _MIN_EATING_MINUTES) / noise_std
    distances_minutes = np.stack([elapsed_minutes, elapsed_minutes[-1] - elapsed_minutes])
    start_weights, end_weights = series.weights / (1 + (bias_stds_per_minute * distances_minutes) ** 2)
    start_weights *= credibilities / series.reliabilities

    served_weights = np.zeros(len(fractions))
    for peak_fraction, peak_weight in zip(fractions[order], peak_weights, strict=True):
        if peak_weight:
            served_weights += peak_weight * _weight_views_near(peak_fraction, fractions, start_weights, noise_std)
    memberships = _find_final_plateau(fractions, series.reliabilities, last_fraction, served_weights @ fractions)
    is_not_occluded = np.interp(last_fraction - fractions, _DIFFERENCE_RAMP, (1, 0))
    leftover_weights = _normalize_weights(end_weights * memberships * is_not_occluded + _EPSILON * recency_weights)
    leftover_fraction = leftover_weights @ fractions

    # The views before the plateau show what was served, if the plateau is lower at all.
    earlier_weights = _normalize_weights(served_weights * (1 - memberships + _PLATEAU_SERVED_WEIGHT))
    remaining_fraction = leftover_fraction / (earlier_weights @ fractions)
    similarity = compute_cosine_similarity(earlier_weights @ series.embeddings, leftover_weights @ series.embeddings)
    appearance_change = (1 - similarity) / view_distance
    decrease_std = noise_std * float(np.linalg.norm([earlier_weights, leftover_weights]))
    decrease_probability = _compute_decrease_probability(1 - remaining_fraction, decrease_std, appearance_change)
    served_weights += decrease_probability * (earlier_weights - served_weights)

    # One low view may be an occlusion or the middle of the meal, unless the dish is empty.
    confirmation = np.interp(memberships @ series.reliabilities, _CONFIRMING_VIEW_COUNT_RAMP, (0, 1))
    finished_probability = np.interp(remaining_fraction, _FINISHED_FRACTION_RAMP, (1, 0))
    end_probability = float(max(finished_probability, decrease_probability * confirmation))
    remaining_fraction = min(1.0, float(leftover_fraction / (served_weights @ fractions)))

    disturbance_probability, disturbed_fraction = _estimate_disturbance(series, view_distance)
    if added_probability := (1 - end_probability) * disturbance_probability:
        end_probability += added_probability
        remaining_fraction += added_probability / end_probability * (disturbed_fraction - remaining_fraction)
    return Consumption(served_weights, leftover_weights, remaining_fraction, end_probability)


def _estimate_disturbance(series: AmountSeries, view_distance: float) -> tuple[float, float]:
    """Return the probability that the dish changed its look once and was then left alone, and the fraction left.

    Under a moving camera every view differs from the last, so `view_distance` is large and no change stands out.
    """
    if len(series.amounts) < 2:
        return 0.0, 1.0
    steps = series.appearance_steps
    split_index = steps.argmax() + 1
    is_after = np.arange(len(series.amounts)) >= split_index
    before, after = (_normalize_weights(series.weights * is_part) for is_part in (~is_after, is_after))
    # One odd view gives a large step alone, and a gradual drift a large distance between the means alone.
    change = min(steps.max(), 1 - compute_cosine_similarity(before @ series.embeddings, after @ series.embeddings))
    fraction = after @ series.amounts / (before @ series.amounts)
    view_count = min(series.reliabilities @ is_after, series.reliabilities @ ~is_after)
    probability = (
        np.interp(change / view_distance, _DISTURBANCE_RAMP, (0, 1))
        * series.continuities[split_index]
        * np.interp(fraction, _DISTURBED_AMOUNT_RAMP, (1, 0))
        * np.interp(view_count, _CONFIRMING_VIEW_COUNT_RAMP, (0, 1))
    )
    return float(probability), float(min(fraction, _MAX_DISTURBED_FRACTION))


def _compute_serving_credibilities(series: AmountSeries) -> np.ndarray:
    """Return how far each view, from 0 to 1, is evidence that its amount was served.

    Eating and occlusion only reduce an amount, so a view that cuts off the dish counts if it shows much more food than
    the others.
    """
    reliable_amount = (series.amounts * series.reliabilities).max()
    excess_weights = np.interp(series.amounts * series.visibilities / reliable_amount, _CUT_OFF_EXCESS_RAMP, (0, 1))
    credibilities = np.maximum(series.reliabilities, excess_weights)

    amounts = series.amounts * credibilities
    peak_index = amounts.argmax()
    first, second, third = np.append(np.sort(amounts)[::-1], (0, 0))[:3]
    outlier_probability = np.interp(1 - second / first, _OUTLIER_EXCESS_RAMP, (0, 1))
    outlier_probability *= np.interp(third / (second + _EPSILON), _CONSENSUS_RAMP, (0, 1))
    outlier_probability *= np.interp(amounts[:peak_index].max(initial=0) / first, _EARLIER_AMOUNT_RAMP, (0, 1))
    credibilities[peak_index] *= 1 - outlier_probability
    return credibilities


def _weight_last_credible(credibilities: np.ndarray) -> np.ndarray:
    """Return the probability of each element that it is credible and no later one is. They sum to 1."""
    return _normalize_weights(credibilities * _compute_later_product(1 - credibilities))


def _estimate_noise(series: AmountSeries, fractions: np.ndarray) -> tuple[float, float]:
    """Return the standard deviation of `fractions` between consecutive views, and their mean cosine distance.

    The largest decrease and the largest distance are omitted, because eating explains them.
    """
    pair_weights = series.reliabilities[1:] * series.reliabilities[:-1]
    pair_count = max(1.0, pair_weights.sum() - 1)
    distances = pair_weights * series.appearance_steps
    view_distance = max(_MIN_VIEW_DISTANCE, (distances.sum() - distances.max(initial=0)) / pair_count)
    prior_std = _STATIC_NOISE_STD + _NOISE_STD_PER_COSINE_DISTANCE * view_distance

    steps = np.diff(fractions).clip(-_MAX_NOISE_STEP, _MAX_NOISE_STEP)
    variances = pair_weights * steps**2 / 2
    variance_sum = variances.sum() - variances[steps < 0].max(initial=0) + _NOISE_PRIOR_STEP_COUNT * prior_std**2
    noise_std = np.sqrt(variance_sum / (pair_count + _NOISE_PRIOR_STEP_COUNT))
    return float(min(noise_std, _MAX_NOISE_STD)), float(view_distance)


def _weight_views_near(level: float, fractions: np.ndarray, weights: np.ndarray, noise_std: float) -> np.ndarray:
    """Return `weights`, normalized and faded out below the mode of `fractions` that mean shift finds from `level`."""
    bandwidth = max(_SERVED_BANDWIDTH_STDS * noise_std, _MIN_SERVED_BANDWIDTH)
    for _ in range(_MEAN_SHIFT_ITERATIONS):
        near_weights = _normalize_weights(weights * np.interp(level - fractions, (bandwidth / 2, bandwidth), (1, 0)))
        level = near_weights @ fractions
    return near_weights


def _find_final_plateau(
    fractions: np.ndarray, reliabilities: np.ndarray, last_fraction: float, served_fraction: float
) -> np.ndarray:
    """Return how far each view, from 0 to 1, is among the last ones that are no fuller than `last_fraction`."""
    excess = fractions - last_fraction
    decrease = max(served_fraction - last_fraction, min(_MIN_DECREASE_LOWER_BOUNDS))
    is_fuller = np.maximum(
        np.interp(excess, _DIFFERENCE_RAMP, (0, 1)), np.interp(excess / decrease, _RELATIVE_DIFFERENCE_RAMP, (0, 1))
    )
    return (1 - is_fuller) * _compute_later_product(1 - reliabilities * is_fuller)


def _compute_decrease_probability(decrease: float, decrease_std: float, appearance_change: float) -> float:
    """Return the probability that `decrease` is not noise, given the `appearance_change` that accompanies it."""
    min_decreases = np.maximum(np.multiply(_MIN_DECREASE_STDS, decrease_std), _MIN_DECREASE_LOWER_BOUNDS)
    min_decrease = np.interp(appearance_change, _APPEARANCE_CHANGE_RAMP, min_decreases)
    return float(np.interp(decrease / min_decrease, (1, _CERTAIN_DECREASE_RATIO), (0, 1)))


def _compute_later_product(values: np.ndarray) -> np.ndarray:
    """Return for each index the product of the `values` after it."""
    return np.append(np.cumprod(values[:0:-1])[::-1], 1)


def _normalize_weights(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()

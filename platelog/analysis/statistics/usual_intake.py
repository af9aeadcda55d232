"""The distribution of participants' long-run mean intake, without the variation from day to day.

It is a two-part model like the National Cancer Institute's, fitted by moments: a beta distribution for the probability
of eating any, and normal participant and day effects on a Box-Cox scale for the amount. The parts are independent.
Groups share the fraction of variance that lies between participants, which a group alone estimates poorly.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri

from platelog.analysis.statistics.means import Clusters, count_known, estimate_mean

PERCENTILES = (5, 25, 50, 75, 95)

_MIN_PARTICIPANTS = 10
_POWERS = np.array([0.05, 0.15, 0.25, 0.35, 0.5, 0.7, 1.0])
_MAX_POWER_FITTING_DAYS = 1_500
_AMOUNT_GRID = ndtri((np.arange(200) + 0.5) / 200)
_PROBABILITY_GRID = (np.arange(15) + 0.5) / 15
_DAY_NODES, _DAY_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_MIN_CORRELATION, _MAX_CORRELATION = 1e-3, 0.99


class _Moments(NamedTuple):
    mean: np.ndarray
    variance: np.ndarray
    """Both are of the participants' means."""
    mean_inverse_day_count: np.ndarray
    participant_count: np.ndarray
    repeated_count: np.ndarray
    """The participants with two days or more."""
    correlation: np.ndarray
    """Between two days of such a participant."""


class GroupFit(NamedTuple):
    powers: np.ndarray
    amount: _Moments
    """Of the transformed amounts, on the days with any."""
    probability: _Moments
    observed_mean: np.ndarray
    observed_max: np.ndarray


def fit_group(values: np.ndarray, participant_indices: np.ndarray, observed_mean: np.ndarray) -> GroupFit:
    """Return the moments of a group's daily `values`, which are sorted by their `participant_indices`."""
    amounts = np.where(values > 0, values, np.nan)
    powers = _select_powers(amounts[:: len(amounts) // _MAX_POWER_FITTING_DAYS + 1])
    amount, probability = (
        _compute_moments(part, participant_indices) for part in (_raise_to_powers(amounts, powers), np.sign(values))
    )
    return GroupFit(powers, amount, probability, observed_mean, np.fmax.reduce(values, axis=0, initial=0))


def estimate_usual_percentiles(groups: Sequence[GroupFit]) -> list[np.ndarray]:
    """Return `PERCENTILES` by measure for each of `groups`.

    A measure has NaN unless `_MIN_PARTICIPANTS` of the group ate it, and as many of all groups on two days.
    """
    amount_correlation = _pool_correlations([group.amount for group in groups])
    probability_correlation = _pool_correlations([group.probability for group in groups])
    is_repeated = sum(group.amount.repeated_count for group in groups) >= _MIN_PARTICIPANTS
    results = []
    for group in groups:
        amounts = _list_amounts(group.amount, amount_correlation, group.powers)
        probabilities = _list_probabilities(group.probability.mean, probability_correlation)
        usual = (probabilities[:, None] * amounts).reshape(-1, len(group.powers))
        # The transform fits a bounded or lumpy measure only roughly, so the distribution is given the observed mean.
        usual *= group.observed_mean / usual.mean(axis=0)
        percentiles = np.minimum(np.percentile(usual, PERCENTILES, axis=0), group.observed_max)
        results.append(
            np.where(is_repeated & (group.amount.participant_count >= _MIN_PARTICIPANTS), percentiles, np.nan)
        )
    return results


def _raise_to_powers(amounts: np.ndarray, powers: np.ndarray) -> np.ndarray:
    return np.power(amounts, powers, dtype=np.float32).astype(float)  # Single precision is several times as fast.


def _select_powers(amounts: np.ndarray) -> np.ndarray:
    """Return the power that leaves each column of `amounts` least skewed."""
    counts = count_known(amounts)
    skews = []
    for power in _POWERS:
        transformed = _raise_to_powers(amounts, power)
        deviations = np.nan_to_num(transformed - np.nansum(transformed, axis=0) / counts)
        squares = deviations * deviations
        skews.append(np.abs((squares * deviations).sum(axis=0)) / squares.sum(axis=0) ** 1.5)
    return _POWERS[np.argmin(np.nan_to_num(skews), axis=0)]


def _compute_moments(values: np.ndarray, participant_indices: np.ndarray) -> _Moments:
    clusters = Clusters.from_days(values, participant_indices)
    participant_count = count_known(clusters.means)
    inverse_counts = np.sign(clusters.counts) / np.maximum(clusters.counts, 1)
    within_squares = np.nansum(values * values, axis=0) - np.nansum(clusters.sums * clusters.means, axis=0)
    within_variance = np.maximum(within_squares, 0) / (clusters.counts.sum(axis=0) - participant_count)
    # Both variances come from the same participants, so that their sampling errors partly cancel in the ratio.
    is_repeated = clusters.counts > 1
    repeated_count = is_repeated.sum(axis=0)
    repeated_variance = estimate_mean(np.where(is_repeated, clusters.means, np.nan)).variance * repeated_count
    between_variance = repeated_variance - within_variance * (inverse_counts * is_repeated).sum(axis=0) / repeated_count
    estimate = estimate_mean(clusters.means)
    return _Moments(
        estimate.mean,
        estimate.variance * participant_count,
        inverse_counts.sum(axis=0) / participant_count,
        participant_count,
        repeated_count,
        between_variance / (between_variance + within_variance),
    )


def _pool_correlations(groups: Sequence[_Moments]) -> np.ndarray:
    """Return the mean of the groups' correlations, weighted by `repeated_count`."""
    correlations = np.array([group.correlation for group in groups])
    weights = np.where(np.isfinite(correlations), [group.repeated_count for group in groups], 0)
    pooled = (weights * np.nan_to_num(correlations).clip(-1, 1)).sum(axis=0) / weights.sum(axis=0)
    return np.nan_to_num(pooled).clip(_MIN_CORRELATION, _MAX_CORRELATION)


def _list_amounts(moments: _Moments, correlation: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """Return evenly spaced quantiles of the participants' mean amount on the days with any."""
    total_variance = moments.variance / (correlation + (1 - correlation) * moments.mean_inverse_day_count)
    participant_levels = moments.mean + np.sqrt(correlation * total_variance) * _AMOUNT_GRID[:, None]
    day_levels = participant_levels + np.sqrt((1 - correlation) * total_variance) * _DAY_NODES[:, None, None]
    return np.average(np.maximum(day_levels, 0) ** (1 / powers), axis=0, weights=_DAY_WEIGHTS)


def _list_probabilities(mean: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """Return evenly spaced quantiles of the participants' probability of eating a measure on a day."""
    concentration = 1 / correlation - 1
    quantiles = betaincinv(mean * concentration, (1 - mean) * concentration, _PROBABILITY_GRID[:, None])
    return np.where(mean == 1, 1, quantiles)

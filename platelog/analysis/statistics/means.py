"""Means over participants, each of whom counts once. Arrays have a column for each measure."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

_UPPER_QUANTILE = 0.975  # Of a two-sided 95% interval.


class Estimate(NamedTuple):
    """A mean, with the variance and the degrees of freedom of its sampling distribution."""

    mean: np.ndarray
    variance: np.ndarray
    degrees_of_freedom: np.ndarray

    def to_columns(self, mean_name: str, bound_prefix: str) -> dict[str, np.ndarray]:
        """Return the mean and the bounds of its 95% confidence interval, which are NaN without a degree of freedom."""
        degrees = np.where(self.degrees_of_freedom > 0, self.degrees_of_freedom, np.nan)
        margin = stdtrit(degrees, _UPPER_QUANTILE) * np.sqrt(self.variance)
        return {
            mean_name: self.mean,
            f"{bound_prefix}low": self.mean - margin,
            f"{bound_prefix}high": self.mean + margin,
        }


@dataclass(frozen=True)
class Clusters:
    """The sums and counts of each participant's known values."""

    participant_indices: np.ndarray
    sums: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_days(cls, values: np.ndarray, participant_indices: np.ndarray) -> "Clusters":
        """Return the clusters of `values`, whose rows are sorted by their `participant_indices`."""
        distinct_indices, starts = np.unique(participant_indices, return_index=True)
        is_known = ~np.isnan(values)
        return cls(distinct_indices, sum_runs(np.where(is_known, values, 0), starts), sum_runs(is_known, starts))

    def add_clusters(self, other: "Clusters") -> "Clusters":
        """Return the clusters with the days of `other`, whose participants must be among them."""
        rows = np.searchsorted(self.participant_indices, other.participant_indices)
        sums, counts = self.sums.copy(), self.counts.copy()
        sums[rows] += other.sums
        counts[rows] += other.counts
        return Clusters(self.participant_indices, sums, counts)

    @cached_property
    def means(self) -> np.ndarray:
        return self.sums / self.counts


def sum_runs(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the sum of the rows from each of `starts` to the next. `np.add.reduceat` is several times slower."""
    lengths = np.diff(starts, append=len(values))
    sums = values[starts].astype(float)
    for offset in range(1, lengths.max(initial=0)):
        runs = np.flatnonzero(lengths > offset)
        sums[runs] += values[starts[runs] + offset]
    return sums


def count_known(values: np.ndarray) -> np.ndarray:
    return len(values) - np.isnan(values).sum(axis=0)


def estimate_mean(participant_values: np.ndarray, weights: np.ndarray | None = None) -> Estimate:
    """Return the mean of the known `participant_values`, which are independent and have sampling `weights`."""
    weights = np.ones(len(participant_values)) if weights is None else weights
    is_known = ~np.isnan(participant_values)
    counts, weight_sums = is_known.sum(axis=0), weights @ is_known
    values = np.where(is_known, participant_values, 0)
    mean = weights @ values / weight_sums
    variance = weights**2 @ ((values - mean) ** 2 * is_known) / weight_sums**2 * counts / (counts - 1)
    return Estimate(mean, np.where(counts > 1, variance, np.nan), counts - 1)


def compute_sd(participant_values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    counts = count_known(participant_values)
    squares = (participant_values - estimate_mean(participant_values, weights).mean) ** 2
    return np.where(counts > 1, np.sqrt(estimate_mean(squares, weights).mean * counts / (counts - 1)), np.nan)


def estimate_ratio(numerators: np.ndarray, denominators: np.ndarray, weights: np.ndarray) -> Estimate:
    """Return the ratio of the participants' mean `numerators` to their mean `denominators`, by linearisation."""
    mean_denominator = estimate_mean(np.where(np.isnan(numerators), np.nan, denominators), weights).mean
    ratio = estimate_mean(numerators, weights).mean / mean_denominator
    return estimate_mean((numerators - ratio * denominators) / mean_denominator, weights)._replace(mean=ratio)


def estimate_change(earlier: Clusters, later: Clusters, weights_by_participant: np.ndarray) -> Estimate:
    """Return the mean of `later` less `earlier` over the participants who are in both."""
    indices, earlier_rows, later_rows = np.intersect1d(
        earlier.participant_indices, later.participant_indices, return_indices=True
    )
    return estimate_mean(later.means[later_rows] - earlier.means[earlier_rows], weights_by_participant[indices])


def pool_imputations(estimates: list[Estimate]) -> Estimate:
    """Return the estimate of several imputations by Rubin's rules, with Barnard and Rubin's degrees of freedom."""
    if len(estimates) == 1:
        return estimates[0]
    means, variances, degrees = (np.array(field, float) for field in zip(*estimates, strict=True))
    between_variance = (1 + 1 / len(estimates)) * means.var(axis=0, ddof=1)
    variance = variances.mean(axis=0) + between_variance
    missing_fraction = np.nan_to_num(between_variance / variance)
    observed_degrees = degrees[0] * (degrees[0] + 1) / (degrees[0] + 3) * (1 - missing_fraction)
    pooled_degrees = 1 / (missing_fraction**2 / (len(estimates) - 1) + 1 / observed_degrees)
    return Estimate(means.mean(axis=0), variance, np.where(missing_fraction > 1e-12, pooled_degrees, degrees[0]))

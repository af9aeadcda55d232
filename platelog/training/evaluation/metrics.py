"""Metrics over photos, with confidence intervals from a bootstrap over groups of photos."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import kendalltau

_RESAMPLE_COUNT = 2000
_INTERVAL_QUANTILES = (0.025, 0.975)

Statistic = Callable[[np.ndarray, np.ndarray, np.ndarray], float]
"""A function of two columns and of `counts`, the number of times that each row is in the sample."""


def compute_ratio(numerators: np.ndarray, denominators: np.ndarray, counts: np.ndarray) -> float:
    """Return the sum of `numerators` over the sum of `denominators`."""
    return numerators @ counts / (denominators @ counts)


def compute_correlation(x: np.ndarray, y: np.ndarray, counts: np.ndarray) -> float:
    """Return Pearson's correlation."""
    x, y = x - np.average(x, weights=counts), y - np.average(y, weights=counts)
    return (x * y) @ counts / np.sqrt((x**2 @ counts) * (y**2 @ counts))


def compute_average_precision(scores: np.ndarray, is_positive: np.ndarray, counts: np.ndarray) -> float:
    """Return the interpolated average precision. A positive that was not detected must have the score 0."""
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    true_positives = (is_positive * counts)[order]
    precisions = true_positives.cumsum() / counts[order].cumsum().clip(1)
    return np.maximum.accumulate(precisions[::-1])[::-1] @ true_positives / (is_positive @ counts)


def compute_pair_accuracy(scores: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> float:
    """Return the fraction of pairs with different `targets` that `scores` orders correctly. A tie counts half."""
    scores, targets = (np.repeat(column, counts.astype(int)) for column in (scores, targets))
    tie_correction = np.sqrt(_count_untied_pairs(scores) / _count_untied_pairs(targets))
    return (1 + kendalltau(scores, targets).statistic * tie_correction) / 2


def compute_rank_correlation(x: np.ndarray, y: np.ndarray, counts: np.ndarray) -> float:
    """Return Spearman's correlation."""
    return compute_correlation(_compute_midranks(x, counts), _compute_midranks(y, counts), counts)


def compute_median_split_auc(scores: np.ndarray, targets: np.ndarray, counts: np.ndarray) -> float:
    """Return the area under the ROC curve of `scores` for separating the upper half of `targets` from the lower."""
    return compute_pair_accuracy(scores, _compute_midranks(targets, counts) >= counts.sum() / 2, counts)


def _count_untied_pairs(values: np.ndarray) -> float:
    return (len(values) ** 2 - np.sum(np.unique(values, return_counts=True)[1] ** 2)) / 2


def _compute_midranks(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    value_indices = np.unique(values, return_inverse=True)[1]
    tie_counts = np.bincount(value_indices, counts)
    return (tie_counts.cumsum() - tie_counts / 2)[value_indices]


class Observation(NamedTuple):
    """One row of the two columns that `statistic` reduces to the metric named `measure`. The default is a mean."""

    measure: str
    first: float
    second: float = 1
    statistic: Statistic = compute_ratio


@dataclass(frozen=True)
class MetricEstimate:
    """The metric named `measure` on one subset. The field names are the keys of `platelog evaluate --json`."""

    subset: str
    measure: str
    value: float
    low: float | None
    high: float | None
    """With `low`, a 95% bootstrap interval over groups; None for a single group."""
    photos: int
    """The number of photos."""


def estimate_metrics(observations: Sequence[tuple[str, str, str, Observation]]) -> list[MetricEstimate]:
    """Return each metric that is defined, for each subset if there are several, and for all photos.

    Each of `observations` is a subset, a group, a photo's name and its `Observation`.
    """
    columns = ["subset", "group", "photo", *Observation._fields]
    rows = pd.DataFrame([(*keys, *observation) for *keys, observation in observations], columns=columns)
    if rows.subset.nunique() > 1:
        rows = pd.concat([rows[rows.subset != "all"].sort_values("subset", kind="stable"), rows.assign(subset="all")])
    with np.errstate(divide="ignore", invalid="ignore"):
        estimates = [
            MetricEstimate(subset, measure, *_bootstrap_metric(metric_rows), metric_rows.photo.nunique())
            for (subset, measure), metric_rows in rows.groupby(["subset", "measure"], sort=False)
        ]
    return [estimate for estimate in estimates if np.isfinite(estimate.value)]


def _bootstrap_metric(rows: pd.DataFrame) -> tuple[float, float | None, float | None]:
    """Return the metric of `rows` and its interval. Whole groups are resampled, as their photos are not independent."""
    statistic = rows.statistic.iloc[0]
    first, second = rows["first"].to_numpy(float), rows.second.to_numpy(float)
    value = float(statistic(first, second, np.ones(len(rows))))
    group_indices, group_names = pd.factorize(rows.group)
    group_count = len(group_names)
    if group_count == 1 or not np.isfinite(value):
        return value, None, None
    resamples = np.random.default_rng(0).multinomial(group_count, np.ones(group_count) / group_count, _RESAMPLE_COUNT)
    values = np.array([statistic(first, second, counts[group_indices]) for counts in resamples])
    low, high = np.quantile(values[np.isfinite(values)], _INTERVAL_QUANTILES)
    return value, float(low), float(high)

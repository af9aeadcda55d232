"""The agreement of logged with weighed amounts, when each participant gives several pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

_UPPER_QUANTILE = 0.975  # Of a two-sided 95% interval.
_LIMITS_OF_AGREEMENT_SD = 1.96


class Pair(NamedTuple):
    participant_id: str
    weighed: float
    logged: float


@dataclass(frozen=True)
class Agreement:
    """Bland-Altman statistics of one amount. A difference is logged minus weighed. The fields are keys of `--json`."""

    meals: int
    """The number of pairs, which are meals or days."""
    mean_weighed: float
    bias: float
    low: float | None
    high: float | None
    """The 95% limits of agreement, or None for a single pair."""
    mean_absolute_error: float
    participants: int | None = None
    bias_ci_low: float | None = None
    bias_ci_high: float | None = None
    limit_margin: float | None = None
    """Half the width of the 95% confidence interval of each limit."""
    attenuation: float | None = None
    """The slope of weighed on logged: the factor by which the log's errors shrink an association with disease."""
    attenuation_ci_low: float | None = None
    attenuation_ci_high: float | None = None


def compute_agreement(pairs: Sequence[Pair]) -> Agreement:
    """Return the statistics of `pairs`. Each confidence interval takes participants as clusters, and needs two."""
    from scipy.special import stdtrit

    _, clusters = np.unique([pair.participant_id for pair in pairs], return_inverse=True)
    weighed, logged = np.array([pair[1:] for pair in pairs]).T
    differences = logged - weighed
    bias = float(differences.mean())
    cluster_count = int(clusters.max()) + 1
    agreement = Agreement(
        len(pairs), float(weighed.mean()), bias, None, None, float(np.abs(differences).mean()), cluster_count
    )
    if len(pairs) < 2:
        return agreement
    deviations = differences - bias
    sd = _compute_total_sd(deviations, clusters)
    centered_logged = logged - logged.mean()
    sum_of_squares = float(centered_logged @ centered_logged)
    slope = (
        float(centered_logged @ weighed) / sum_of_squares
        if len(pairs) > 2 and not np.allclose(logged, logged[0])
        else None
    )
    half_width = _LIMITS_OF_AGREEMENT_SD * sd
    agreement = replace(agreement, low=bias - half_width, high=bias + half_width, attenuation=slope)
    if cluster_count < 2:
        return agreement

    def compute_margin(influences: np.ndarray) -> float:
        variance = (np.bincount(clusters, influences) ** 2).sum() * cluster_count / (cluster_count - 1)
        return float(stdtrit(cluster_count - 1, _UPPER_QUANTILE) * np.sqrt(variance))

    bias_margin = compute_margin(deviations / len(pairs))
    sd_margin = compute_margin((deviations**2 - np.mean(deviations**2)) / (2 * sd * len(pairs))) if sd else 0
    limit_margin = float(np.hypot(bias_margin, _LIMITS_OF_AGREEMENT_SD * sd_margin))
    agreement = replace(
        agreement, bias_ci_low=bias - bias_margin, bias_ci_high=bias + bias_margin, limit_margin=limit_margin
    )
    if slope is None:
        return agreement
    residuals = weighed - weighed.mean() - slope * centered_logged
    slope_margin = compute_margin(centered_logged * residuals / sum_of_squares)
    return replace(agreement, attenuation_ci_low=slope - slope_margin, attenuation_ci_high=slope + slope_margin)


def _compute_total_sd(deviations: np.ndarray, clusters: np.ndarray) -> float:
    """Return the SD of one difference, from its variances within and between participants (Bland and Altman, 2007)."""
    counts = np.bincount(clusters)
    if len(counts) in (1, len(deviations)):
        return float(deviations.std(ddof=1))
    means = np.bincount(clusters, deviations) / counts
    within = ((deviations - means[clusters]) ** 2).sum() / (len(deviations) - len(counts))
    between_mean_square = (counts * means**2).sum() / (len(counts) - 1)
    effective_size = (len(deviations) ** 2 - (counts**2).sum()) / ((len(counts) - 1) * len(deviations))
    return float(np.sqrt(within + max(between_mean_square - within, 0) / effective_size))

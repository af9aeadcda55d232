"""The prediction-powered (difference) estimate: the models' mean over all days, plus their mean error on a sample.

It is unbiased for the mean of the reference whatever the models' errors, provided that the sample is random and that
`machine` does not depend on which days were sampled.
"""

from typing import NamedTuple

import numpy as np

from platelog.analysis.statistics.means import Clusters, Estimate, count_known, estimate_mean
from platelog.analysis.wording import MIN_REFERENCE_PARTICIPANTS


class ReferenceDays(NamedTuple):
    """The sampled days of one group, in the order of its days."""

    rows: np.ndarray
    """Their indices among the group's days."""
    values: np.ndarray
    weights: np.ndarray
    """The inverse of each day's probability of being sampled and reviewed."""
    known_fraction: float = 1.0
    """The fraction of their meals whose amounts the reference has. The others were filled with a mean."""


class CorrectedEstimate(NamedTuple):
    estimate: Estimate
    machine_mean: np.ndarray
    day_counts: np.ndarray
    days_to_halve: np.ndarray
    """How many more reference days would halve the interval, or NaN if all days would not."""
    days_to_halve_correction: np.ndarray
    """How many would halve the part of it that is due to reviewing only a sample."""


def correct_mean(
    machine: np.ndarray,
    participant_indices: np.ndarray,
    reference: ReferenceDays,
    weights_by_participant: np.ndarray | None = None,
) -> CorrectedEstimate:
    """Return the corrected mean over participants of the daily `machine` values, which are sorted by participant.

    The variance is that of each participant's total influence on both terms, so it allows for their correlation, for
    several sampled days of one participant, and for the cohort being a sample too.
    """
    clusters = Clusters.from_days(machine, participant_indices)
    survey_weights = (
        np.ones(len(clusters.means))
        if weights_by_participant is None
        else weights_by_participant[clusters.participant_indices]
    )
    machine_mean = estimate_mean(clusters.means, survey_weights).mean
    participant_counts = count_known(clusters.means)
    shares = survey_weights[:, None] / (survey_weights @ ~np.isnan(clusters.means))
    influences = np.nan_to_num(
        shares * (clusters.means - machine_mean) * np.sqrt(participant_counts / (participant_counts - 1))
    )

    owner_rows = np.searchsorted(clusters.participant_indices, participant_indices[reference.rows])
    errors = reference.values - machine[reference.rows]
    weights = np.where(
        np.isnan(errors), 0, (reference.weights * survey_weights[owner_rows])[:, None] / clusters.counts[owner_rows]
    )
    weights /= weights.sum(axis=0)
    correction = np.nansum(weights * errors, axis=0)
    terms = weights * (errors - correction) / np.sqrt(reference.known_fraction)
    sampled = Clusters.from_days(terms, owner_rows)
    sampled_counts = np.count_nonzero(sampled.counts, axis=0)
    small_sample_factor = sampled_counts / (sampled_counts - 1)
    influences[sampled.participant_indices] += sampled.sums * np.sqrt(small_sample_factor)
    variance = (influences**2).sum(axis=0)

    # With n of N days sampled, the variance exceeds that of a full review by error_variance * (1 / n - 1 / N).
    day_counts, total_counts = count_known(errors), count_known(machine)
    error_variance = day_counts * small_sample_factor * np.nansum(terms**2, axis=0)
    halving_inverse = 1 / day_counts - 0.75 * variance / error_variance
    correction_inverse = 1 / total_counts + (1 / day_counts - 1 / total_counts) / 4
    is_usable = sampled_counts >= MIN_REFERENCE_PARTICIPANTS
    return CorrectedEstimate(
        Estimate(np.where(is_usable, machine_mean + correction, np.nan), variance, sampled_counts - 1),
        machine_mean,
        day_counts,
        np.where(is_usable & (halving_inverse >= 1 / total_counts), np.ceil(1 / halving_inverse) - day_counts, np.nan),
        np.where(is_usable, np.ceil(np.round(1 / correction_inverse, 6)) - day_counts, np.nan),
    )

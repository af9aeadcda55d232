"""Simulates cohorts whose true mean is known, and measures the bias and coverage of the corrected mean.

    python -m benchmarks.corrected_mean

Exits with 1 if a target is missed.
"""

import sys
from typing import NamedTuple

import numpy as np

from platelog.analysis.statistics.correction import ReferenceDays, correct_mean
from platelog.analysis.statistics.means import Clusters, estimate_mean

_PARTICIPANT_COUNT = 300
_DAY_COUNT_RANGE = (3, 8)
_REVIEWED_FRACTION = 0.1
_MEALS_KCAL, _SNACK_KCAL, _SNACKS_PER_DAY = 1800, 180, 1.5
_MACHINE_FACTOR = 0.7
_SNACK_DETECTION_PROBABILITY = 0.5
_TRUE_MEAN_KCAL = _MEALS_KCAL + _SNACK_KCAL * _SNACKS_PER_DAY
_DRAW_COUNT = 1000


class Outcome(NamedTuple):
    machine_bias: float
    bias: float
    """Of the corrected mean, as a fraction of the true mean."""
    coverage: float
    width_kcal: float
    reviewed_only_width_kcal: float


def simulate_cohorts(draw_count: int, seed: int = 0) -> Outcome:
    """Return the means over `draw_count` cohorts, each with new participants and a new sample of days."""
    random = np.random.default_rng(seed)
    return Outcome(*np.mean([_simulate_cohort(random) for _ in range(draw_count)], axis=0).tolist())


def _simulate_cohort(random: np.random.Generator) -> Outcome:
    def draw_factors(sigma: float, count: int) -> np.ndarray:
        return random.lognormal(-(sigma**2) / 2, sigma, count)  # The mean is 1.

    owners = np.repeat(np.arange(_PARTICIPANT_COUNT), random.integers(*_DAY_COUNT_RANGE, _PARTICIPANT_COUNT))
    day_count = len(owners)
    meals_kcal = _MEALS_KCAL * draw_factors(0.2, _PARTICIPANT_COUNT)[owners] * draw_factors(0.25, day_count)
    snack_counts = random.poisson(_SNACKS_PER_DAY, day_count)
    true_kcal = (meals_kcal + _SNACK_KCAL * snack_counts)[:, None]
    seen_kcal = meals_kcal + _SNACK_KCAL * random.binomial(snack_counts, _SNACK_DETECTION_PROBABILITY)
    # Part of the models' error belongs to the participant's kitchen, and recurs on all their days.
    errors = draw_factors(0.12, _PARTICIPANT_COUNT)[owners] * draw_factors(0.15, day_count)
    machine_kcal = (_MACHINE_FACTOR * errors * seen_kcal)[:, None]

    rows = np.sort(random.choice(day_count, round(_REVIEWED_FRACTION * day_count), replace=False))
    reference = ReferenceDays(rows, true_kcal[rows], np.full(len(rows), day_count / len(rows)))
    result = correct_mean(machine_kcal, owners, reference)
    corrected = result.estimate.to_columns("mean", "")
    reviewed_only = estimate_mean(Clusters.from_days(true_kcal[rows], owners[rows]).means).to_columns("mean", "")
    return Outcome(
        result.machine_mean[0] / _TRUE_MEAN_KCAL - 1,
        corrected["mean"][0] / _TRUE_MEAN_KCAL - 1,
        corrected["low"][0] <= _TRUE_MEAN_KCAL <= corrected["high"][0],
        corrected["high"][0] - corrected["low"][0],
        reviewed_only["high"][0] - reviewed_only["low"][0],
    )


if __name__ == "__main__":
    outcome = simulate_cohorts(_DRAW_COUNT)
    print(f"Bias of the models' mean     {outcome.machine_bias:+.1%}")
    print(f"Bias of the corrected mean   {outcome.bias:+.2%} (target: within 2%)")
    print(f"Coverage of its interval     {outcome.coverage:.1%} (target: 93% to 97%)")
    print(f"Its width                    {outcome.width_kcal:.0f} kcal")
    print(f"That of reviewed days alone  {outcome.reviewed_only_width_kcal:.0f} kcal")
    is_narrower = outcome.width_kcal < outcome.reviewed_only_width_kcal
    sys.exit(not (abs(outcome.bias) < 0.02 and 0.93 <= outcome.coverage <= 0.97 and is_narrower))

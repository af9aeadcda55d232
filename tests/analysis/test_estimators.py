"""The estimators of `stats`, against simulated truth, published figures and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.corrected_mean import simulate_cohorts
from platelog.analysis.agreement import Pair, compute_agreement
from platelog.analysis.statistics.correction import ReferenceDays, correct_mean
from platelog.analysis.statistics.means import Clusters, estimate_mean
from platelog.analysis.statistics.usual_intake import estimate_usual_percentiles, fit_group


def test_corrected_mean_is_unbiased_covers_truth_and_beats_reviewed_days_alone():
    outcome = simulate_cohorts(1000, seed=7)
    assert outcome.machine_bias < -0.3
    assert abs(outcome.bias) < 0.02
    assert 0.93 <= outcome.coverage <= 0.97
    assert outcome.width_kcal < outcome.reviewed_only_width_kcal


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.lists(st.integers(1, 5), min_size=5, max_size=20))
def test_review_of_every_day_gives_reviewed_mean_whatever_the_machine_says(seed, day_counts):
    random = np.random.default_rng(seed)
    owners = np.repeat(np.arange(len(day_counts)), day_counts)
    machine, truth = random.uniform(0, 4000, (2, len(owners), 1))
    result = correct_mean(machine, owners, ReferenceDays(np.arange(len(owners)), truth, np.ones(len(owners))))
    participant_means = pd.Series(truth[:, 0]).groupby(owners).mean()
    assert result.estimate.mean[0] == pytest.approx(participant_means.mean())
    assert result.estimate.variance[0] == pytest.approx(participant_means.sem() ** 2)


def test_advised_number_of_days_halves_interval():
    random = np.random.default_rng(0)
    owners = np.repeat(np.arange(4000), 5)
    truth = random.normal(2000, 300, (len(owners), 1))
    machine = truth + random.normal(-500, 400, truth.shape)

    def correct_by_sample(day_count):
        rows = np.sort(random.choice(len(owners), day_count, replace=False))
        return correct_mean(machine, owners, ReferenceDays(rows, truth[rows], np.ones(day_count)))

    firsts = [correct_by_sample(400) for _ in range(10)]
    seconds = [correct_by_sample(400 + int(first.days_to_halve[0])) for first in firsts]
    variances = [np.mean([result.estimate.variance for result in results]) for results in (firsts, seconds)]
    assert np.sqrt(variances[1] / variances[0]) == pytest.approx(0.5, rel=0.05)


@np.errstate(all="ignore")
def estimate_percentiles(*groups):
    """Return the usual percentiles of each (daily values, participant of each day, weight of each participant)."""
    fits = []
    for values, owners, weights in groups:
        mean = estimate_mean(Clusters.from_days(values[:, None], owners).means, weights).mean
        fits.append(fit_group(values[:, None], owners, mean))
    return [percentiles[:, 0] for percentiles in estimate_usual_percentiles(fits)]


def test_usual_energy_agrees_with_health_canada(data):
    recalls = pd.read_excel(data / "usual-intake/hsnci_19to30y_hwbw.xlsx").sort_values("ADM_RNO")
    groups = [
        (rows.energy.to_numpy(), rows.ADM_RNO.to_numpy(), rows.groupby("ADM_RNO").WTS_P.first().to_numpy(float))
        for _, rows in recalls.groupby("sex")
    ]
    for percentiles, published in zip(
        estimate_percentiles(*groups), [(1507, 2367, 3472), (982, 1636, 2526)], strict=True
    ):
        assert percentiles[2] == pytest.approx(published[1], rel=0.05)
        assert percentiles[[0, 4]] == pytest.approx(published[::2], rel=0.12)


def test_weighted_mean_matches_statsmodels():
    values, weights = np.random.default_rng(0).lognormal(size=(2, 50))
    estimate, fit = estimate_mean(values[:, None], weights), sm.WLS(values, np.ones(50), weights).fit(cov_type="HC1")
    assert (estimate.mean[0], estimate.variance[0]) == pytest.approx((fit.params[0], fit.bse[0] ** 2))


@pytest.mark.parametrize("is_episodic", [False, True])
def test_usual_intake_recovers_simulated_distribution(is_episodic):
    random = np.random.default_rng(0)
    amounts = random.lognormal(4, 0.3, 3000)
    probabilities = random.beta(3, 3, 3000) if is_episodic else np.ones(3000)
    owners = np.repeat(np.arange(3000), 3)
    values = amounts[owners] * random.lognormal(-0.125, 0.5, 9000) * (random.random(9000) < probabilities[owners])
    expected = np.percentile(amounts * probabilities, [5, 25, 50, 75, 95])
    assert estimate_percentiles((values, owners, None))[0] == pytest.approx(expected, rel=0.12)


def test_agreement_matches_statsmodels():
    random = np.random.default_rng(0)
    owners = np.repeat(np.arange(30), 6)
    weighed = random.normal(600, 150, len(owners))
    logged = 0.8 * weighed + random.normal(0, 80, 30)[owners] + random.normal(0, 60, len(owners))
    agreement = compute_agreement(list(map(Pair, map(str, owners), weighed, logged)))
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": owners}, "use_t": True}
    bias = sm.OLS(logged - weighed, np.ones(len(owners))).fit(**clustered)
    assert (agreement.bias_ci_low, agreement.bias_ci_high) == pytest.approx(bias.conf_int()[0])
    slope = sm.OLS(weighed, sm.add_constant(logged)).fit(**clustered)
    assert agreement.attenuation == pytest.approx(slope.params[1])
    assert (agreement.attenuation_ci_low, agreement.attenuation_ci_high) == pytest.approx(
        slope.conf_int()[1], rel=0.005
    )
    mixed = sm.MixedLM(logged - weighed, np.ones(len(owners)), owners).fit()
    assert agreement.high - agreement.bias == pytest.approx(1.96 * np.sqrt(mixed.cov_re[0, 0] + mixed.scale), rel=0.005)

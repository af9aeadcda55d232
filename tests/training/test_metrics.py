"""The evaluation's statistics, compared with other libraries and with worked examples."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from platelog.training.evaluation.metrics import (
    Observation,
    compute_average_precision,
    compute_correlation,
    compute_median_split_auc,
    compute_pair_accuracy,
    compute_rank_correlation,
    estimate_metrics,
)


@given(st.integers(0, 1000))
def test_correlation_with_counts_equals_that_of_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    x, y = rng.random(20), rng.random(20)
    counts = rng.integers(0, 4, 20)
    expected = np.corrcoef(x.repeat(counts), y.repeat(counts))[0, 1]
    assert compute_correlation(x, y, counts) == pytest.approx(expected)


def test_ranking_metrics_with_counts_equal_those_of_repeated_rows():
    rng = np.random.default_rng(0)
    targets = rng.integers(0, 12, 40)
    counts = rng.integers(0, 3, 40)
    scores = targets + rng.normal(0, 3, 40).round()
    repeated_scores, repeated_targets = np.repeat(scores, counts), np.repeat(targets, counts)
    pair_credits = (1 + np.sign(repeated_scores[:, None] - repeated_scores)) / 2
    expected_accuracy = pair_credits[repeated_targets[:, None] > repeated_targets].mean()
    assert compute_pair_accuracy(scores, targets, counts) == pytest.approx(expected_accuracy)
    expected_correlation = spearmanr(repeated_scores, repeated_targets).statistic
    assert compute_rank_correlation(scores, targets, counts) == pytest.approx(expected_correlation)
    expected_auc = roc_auc_score(np.arange(40) >= 20, scores)
    assert compute_median_split_auc(scores, np.arange(40), np.ones(40)) == pytest.approx(expected_auc)


def test_average_precision_counts_false_positives_and_misses():
    scores = np.array([0.9, 0.8, 0.7, 0])
    is_positive = np.array([1, 0, 1, 1])
    assert compute_average_precision(scores, is_positive, np.ones(4)) == pytest.approx((1 + 2 / 3 + 0) / 3)


def test_more_photos_per_group_do_not_narrow_bootstrap_interval():
    def compute_interval_width(photos_per_group):
        observations = [
            ("all", group, (group, index), Observation("metric", group))
            for group in range(10)
            for index in range(photos_per_group)
        ]
        (estimate,) = estimate_metrics(observations)
        return estimate.high - estimate.low

    assert compute_interval_width(20) == pytest.approx(compute_interval_width(1))
    assert compute_interval_width(1) == pytest.approx(2 * 1.96 * np.std(range(10)) / 10**0.5, rel=0.1)

from itertools import product

import numpy as np
import pytest

from platelog.analysis.disclosure import CountSuppressor


@pytest.mark.parametrize("seed", range(30))
def test_no_sum_or_difference_of_published_counts_isolates_few_participants(seed):
    rng = np.random.default_rng(seed)
    participant_ids = rng.integers(0, 25, 60)
    suppressor = CountSuppressor(participant_ids.tolist(), 5)
    first_group, second_group = rng.random((2, 60)) < [[0.4], [0.2]]
    outliers = participant_ids < rng.integers(1, 7)
    masks = [
        np.ones(60, bool),
        first_group,
        second_group & ~first_group,
        first_group | second_group | outliers,
        first_group & ~outliers,
        ~outliers,
    ]
    published_masks = [mask for mask in masks if suppressor.publish_count(mask) is not None]
    assert len(published_masks) >= 2
    for coefficients in product((-1, 0, 1), repeat=len(published_masks)):
        support = np.dot(coefficients, published_masks) != 0
        assert not 0 < len(set(participant_ids[support])) < 5


def test_histogram_merges_small_bins_and_hides_the_extremes():
    values = [1, *[11] * 5, *[21] * 6, *[31] * 4, 95, np.nan]
    assert CountSuppressor(range(len(values)), 5).publish_histogram(values, range(0, 100, 10)) == ([20, 30], [6, 6, 5])


def test_many_rows_of_one_participant_are_suppressed():
    suppressor = CountSuppressor([0] * 20 + [1, 2, 3, 4, 5], 5)
    assert suppressor.publish_count(np.arange(25) < 20) is None
    assert suppressor.publish_count(True) == 25

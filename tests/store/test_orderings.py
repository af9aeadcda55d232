"""Stored orderings of meals, and the selection of the next meals to order."""

from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.store.log import LogStore
from platelog.store.orderings import Anchor, add_ordering, collect_comparisons, next_meals, read_orderings

MEALS = [Anchor(f"P{index % 3}", f"frame-{index}") for index in range(30)]


def order_by_score(store, shown, scores, reviewer="Ada"):
    """Store the ordering of `shown` in which a higher value in `scores` is healthier."""
    ranks = [1 + sum(scores[other] > scores[meal] for other in shown) for meal in shown]
    return add_ordering(store, reviewer, shown, ranks)


@settings(max_examples=15)
@given(st.lists(st.integers(0, 12), min_size=4, max_size=len(MEALS)))
def test_next_meals_sorts_all_meals(tmp_path_factory, values):
    store = LogStore(Directory(tmp_path_factory.mktemp("store")))
    scores = dict(zip(MEALS, values, strict=False))
    while shown := next_meals(scores, read_orderings(store), "Ada"):
        order_by_score(store, shown, scores)
    comparisons = collect_comparisons(read_orderings(store), "Ada")
    # The transitive closure of "is at least as healthy as".
    dominated = {meal: {meal} for meal in scores}
    for (first, second), comparison in comparisons.items():
        if comparison >= 0:
            dominated[first].add(second)
    for _ in scores:
        dominated = {meal: set().union(*map(dominated.get, others)) for meal, others in dominated.items()}
    assert dominated == {meal: {other for other in scores if scores[other] <= scores[meal]} for meal in scores}
    assert len(read_orderings(store)) <= len(list(combinations(scores, 2))) / 3


def test_pivot_survives_new_meals_and_reviewers_are_independent(tmp_path):
    store = LogStore(Directory(tmp_path))
    scores = {meal: index for index, meal in enumerate(MEALS)}
    late_meal = next_meals(MEALS, [], "Ada")[0]
    first = next_meals(set(MEALS) - {late_meal}, [], "Ada")
    order_by_score(store, first, scores)
    pivot, *others = next_meals(MEALS, read_orderings(store), "Ada")
    assert (pivot, set(others) & set(first)) == (first[0], set())
    assert next_meals(MEALS, read_orderings(store), "Bo")[0] == late_meal
    assert next_meals(MEALS[:3], [], "Ada") is None


def test_later_ordering_overrides_earlier_and_both_are_stored(tmp_path):
    store = LogStore(Directory(tmp_path))
    written = [add_ordering(store, "Ada", MEALS[:4], ranks) for ranks in ([1, 2, 3, 4], [2, 1, 2, 4])]
    assert read_orderings(store) == written
    assert [collect_comparisons(written, "Ada")[MEALS[0], other] for other in MEALS[1:4]] == [-1, 0, 1]


@pytest.mark.parametrize(
    ("reviewer", "meals", "ranks", "expected_message"),
    [
        (" ", MEALS[:4], [1, 2, 3, 4], "who"),
        ("Ada", MEALS[:3], [1, 2, 3], "4 different meals"),
        ("Ada", MEALS[:2] * 2, [1, 2, 3, 4], "4 different meals"),
        ("Ada", MEALS[:4], [0, 1, 2, 3], "rank"),
        ("Ada", MEALS[:4], [1, 2], "2 ranks"),
    ],
)
def test_invalid_ordering_is_not_stored(tmp_path, reviewer, meals, ranks, expected_message):
    with pytest.raises(PlatelogError, match=expected_message):
        add_ordering(LogStore(Directory(tmp_path)), reviewer, meals, ranks)
    assert not list(tmp_path.iterdir())


def test_corrupt_ordering_file_is_named_in_error(tmp_path):
    Directory(tmp_path).write_bytes("_orderings/cut.json", b'{"who": "A')
    with pytest.raises(PlatelogError, match=r"cut\.json is no ordering"):
        read_orderings(LogStore(Directory(tmp_path)))

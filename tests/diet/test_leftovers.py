"""The share eaten and the pooled amounts of a meal, from observations with noise."""

from dataclasses import replace

import numpy as np
import pytest

from platelog.diet.mixtures import sum_kcal
from platelog.schemas.records import Box, Candidate
from tests.diet.noisy_meals import CATALOGUE, CENTER, compute_share_eaten, observe_dish, observe_photo, summarize_views
from tests.support import make_item

SIDE = Box(0.82, 0.5, 0.98, 0.7)
MOVED = Box(0.35, 0.4, 0.95, 1.0)


def observe_soup(grams, **fields):
    return observe_dish({"tomato soup": grams}, width_cm=16, kind="bowl", **fields)


def observe_cup(level, is_level_read=True):
    juice = (make_item("orange juice", 300 * level, flags=("drink_assumed",)),) if level else ()
    cup = observe_dish({}, width_cm=7, kind="cup", box=SIDE, drink_level=level if is_level_read else None)
    return replace(cup, items=juice)


@pytest.mark.parametrize("share", [0.18, 0.3, 0.5, 0.7, 0.85, 0.97])
@pytest.mark.parametrize(("served_count", "leftover_count"), [(1, 2), (3, 2), (5, 4)])
def test_share_eaten_is_free_of_scale_errors(share, served_count, leftover_count):
    rng = np.random.default_rng(0)
    errors = []
    for served_error, leftover_error in rng.lognormal(0, 0.1, (10, 2)):
        served = observe_photo(rng, 300, served_count, amount_std=0.025, scale_error=served_error)
        leftovers = observe_photo(rng, 300 * (1 - share), leftover_count, "left", 0.025, scale_error=leftover_error)
        errors.append(abs(compute_share_eaten(served + leftovers) - share))
    assert np.mean(errors) < 0.04


@pytest.mark.parametrize(
    ("leftovers", "box", "expected_share"),
    [
        ({"white rice": 300}, CENTER, 0.15),
        ({"white rice": 320}, CENTER, 0.15),
        ({"white rice": 300}, MOVED, 1),
        ({"steak": 300}, CENTER, 1),
    ],
)
def test_dish_that_changes_its_look_in_place_was_eaten_from(leftovers, box, expected_share):
    served = observe_dish({"white rice": 300}, appearance={"dish": 0.92, "served": 0.08})
    left = observe_dish(leftovers, appearance={"dish": 0.92, "left": 0.08}, box=box)
    assert compute_share_eaten([served] * 3 + [left] * 2) == pytest.approx(expected_share)
    assert compute_share_eaten([served] * 3 + [left]) == 1


def test_soup_level_counts_although_area_and_appearance_are_unchanged():
    meal, (soup,) = summarize_views([observe_soup(450)] * 3 + [observe_soup(300)] * 2)
    assert (soup["grams"], soup["grams_left"], meal["flags"]) == (pytest.approx(150), pytest.approx(300), [])


@pytest.mark.parametrize("frame_count", [2, 5, 12])
def test_noise_in_unchanged_dish_is_not_an_end(frame_count):
    rng = np.random.default_rng(frame_count)
    for _ in range(40):
        meal, (rice,) = summarize_views(observe_photo(rng, 300, frame_count, amount_std=0.04))
        assert (rice["grams_left"], meal["flags"]) == (None, ["end_not_seen"])


def test_noise_in_poorly_resolved_dishes_is_rarely_an_end():
    rng = np.random.default_rng(0)

    def observe_view(food, box):
        appearance = {food: 0.91, f"view {rng.random()}": 0.09}
        return observe_dish({food: 200 * rng.lognormal(0, 0.12)}, appearance=appearance, box=box)

    meals = [[[observe_view("steak", CENTER), observe_view("pizza", SIDE)] for _ in range(3)] for _ in range(40)]
    assert np.mean(list(map(compute_share_eaten, meals))) > 0.96


def test_steady_eating_with_moving_camera_is_unbiased():
    rng = np.random.default_rng(0)
    fractions = 1 - 0.7 * np.array([0, 0.03, 0.06, 0.33, 0.66, 0.94, 0.97, 1])

    def observe_view(fraction):
        appearance = {"dish": 0.8, f"view {rng.random()}": 0.2}
        grams = 300 * fraction * rng.lognormal(0, 0.15)
        return observe_dish({"white rice": grams}, scale_error=rng.lognormal(0, 0.1), appearance=appearance)

    meals = [summarize_views(list(map(observe_view, fractions)), interval_minutes=1.5)[0] for _ in range(40)]
    assert np.mean([meal["grams"] for meal in meals]) == pytest.approx(210, rel=0.07)


@pytest.mark.parametrize("kind", ["plate", "box", "loose"])
@pytest.mark.parametrize(("leftovers", "similarity"), [({"broccoli": 240}, 0.5), ({"garden salad": 40}, 0.6)])
def test_dissimilar_leftovers_stay_in_their_track(kind, leftovers, similarity):
    served = observe_dish({"steak": 60, "broccoli": 240}, appearance={"plate": similarity, "before": 1 - similarity})
    left = observe_dish(
        leftovers, scale_error=1.1, kind=kind, appearance={"plate": similarity, "after": 1 - similarity}
    )
    _, items = summarize_views([served] * 3 + [left] * 2)
    assert {item["helping"] for item in items} == {1}
    assert compute_share_eaten([served] * 3 + [left] * 2) == pytest.approx(1 - sum(leftovers.values()) / 300)


@pytest.mark.parametrize("grams", [200, 300, 500])
def test_other_food_in_same_position_is_further_course(grams):
    meal, items = summarize_views([observe_dish({"steak": 300})] * 3 + [observe_dish({"cheesecake": grams})] * 3)
    assert ([item["helping"] for item in items], meal["grams"]) == ([1, 2], pytest.approx(300 + grams))


@pytest.mark.parametrize(
    ("levels", "grams", "grams_left"),
    [
        ((0.9, 0.9, 0.3, 0.3), 180, [90]),
        ((0.9, 0.9, 0.9), 270, [None]),
        ((0.1, 0.3, 0.15, 0.1), 240, [None]),
        ((0.9, 0.5, 0), 270, [0]),
        ((0.9, 0, 0.9, 0.9), 270, [None]),
        ((0.9, 0.2, 0.2, 0.8, 0.4, 0.4), 330, [60, 120]),
    ],
)
def test_drink_follows_its_level(levels, grams, grams_left):
    meal, items = summarize_views(list(map(observe_cup, levels)), evidence="drinking")
    assert meal["grams"] == pytest.approx(grams)
    assert [item["grams_left"] for item in items] == [left and pytest.approx(left) for left in grams_left]


def test_views_without_level_do_not_change_drink_with_level():
    unread = observe_cup(0.8, is_level_read=False)
    views = [observe_cup(0.6), unread, observe_cup(0.3), observe_cup(0.3), unread]
    assert summarize_views(views, evidence="drinking")[0]["grams"] == pytest.approx(90)


def test_companions_cup_does_not_take_the_track_of_the_wearers_drink():
    companions_cup = replace(observe_cup(0.5), is_out_of_reach=True)
    views = [observe_cup(0.9), *[companions_cup] * 4]
    assert summarize_views(views, evidence="drinking")[0]["grams"] == pytest.approx(270)


def test_finished_plate_does_not_mark_drink_as_left():
    views = [[observe_dish({"steak": grams}), observe_cup(0.5)] for grams in (300, 300, 0, 0)]
    assert summarize_views(views)[0]["grams"] == pytest.approx(450)


def test_interval_widens_with_leftovers():
    def compute_relative_width(leftover_grams):
        meal, _ = summarize_views([observe_dish({"steak": grams}) for grams in [400] * 3 + [leftover_grams] * 2])
        return np.log((meal["kcal_high"] + 20) / (meal["kcal"] + 20))

    assert compute_relative_width(0) == pytest.approx(0.4)
    assert compute_relative_width(300) > 0.48


def test_energy_is_mean_of_views_however_foods_are_named_and_split():
    menus = [{"steak": 200, "broccoli": 100}, {"roast pork": 210, "broccoli": 90}, {"steak": 300}] * 2
    views = [observe_dish(menu, appearance={"dish": 1}) for menu in menus]
    meal, items = summarize_views(views)
    assert meal["kcal"] == pytest.approx(np.mean([sum_kcal(view.items, CATALOGUE) for view in views]))
    assert [[candidate["food"] for candidate in item["candidates"]] for item in items] == [
        ["steak", "roast pork"],
        ["broccoli"],
    ]


def test_candidates_keep_their_mean_weights():
    def observe_mixture(weight):
        dish = observe_dish({"steak": 200})
        candidates = Candidate("steak", weight, weight), Candidate("roast pork", 1 - weight, 1 - weight)
        return replace(dish, items=(replace(dish.items[0], candidates=candidates),))

    _, (item,) = summarize_views([observe_mixture(0.55), observe_mixture(0.25)])
    assert [(candidate["food"], round(candidate["weight"], 6)) for candidate in item["candidates"]] == [
        ("roast pork", 0.6),
        ("steak", 0.4),
    ]


def test_amount_is_stable_over_frame_counts():
    rng = np.random.default_rng(0)

    def estimate_grams(frame_count, interval_minutes):
        views = observe_photo(rng, 300, frame_count, amount_std=0.025, width_std=0.008)
        return summarize_views(views, interval_minutes=interval_minutes)[0]["grams"]

    grams = np.array([[estimate_grams(5, 0.5), estimate_grams(7, 1.5), estimate_grams(12, 8)] for _ in range(25)])
    assert np.mean(np.ptp(grams, axis=1) / 300) < 0.03
    assert grams.mean(0) == pytest.approx(300, rel=0.01)


def change_amount(dish, position):
    return replace(dish, items=tuple(replace(item, grams=3 + 300 * position) for item in dish.items))


@pytest.mark.parametrize(
    ("change_view", "view_indices"),
    [
        (change_amount, [3, 4]),
        (change_amount, [4]),
        (lambda dish, position: change_amount(dish, 0.7 + position), [1]),
        (lambda dish, position: replace(dish, visible_fraction=0.41 + 0.59 * position), [4]),
        (lambda dish, position: replace(dish, visible_fraction=0.41 + 0.59 * position), [0, 1, 2]),
        (lambda dish, position: replace(dish, width_cm=23 + 10 * position), [0]),
    ],
    ids=["leftovers", "last_view", "outlier", "last_visibility", "served_visibility", "width"],
)
def test_energy_is_continuous_in_observations(change_view, view_indices):
    rng = np.random.default_rng(0)
    views = observe_photo(rng, 300, 3) + observe_photo(rng, 180, 2, "left")

    def compute_kcal(position):
        changed = [change_view(view, position) if index in view_indices else view for index, view in enumerate(views)]
        return summarize_views(changed)[0]["kcal"]

    # Bisection closes in on the steepest step. At a discontinuity, the step would not shrink with the interval.
    positions = np.linspace(0, 1, 30)
    for _ in range(6):
        steps = np.abs(np.diff([compute_kcal(position) for position in positions]))
        positions = np.linspace(*positions[steps.argmax() :][:2], 6)
    assert steps.max() < 0.002 * sum_kcal(views[0].items, CATALOGUE)


def test_gradual_change_of_look_is_not_an_end():
    def observe_view(index):
        appearance = {"dish": 0.76} | {f"bite {bite}": 0.03 for bite in range(index, index + 8)}
        return observe_dish({"white rice": 300}, appearance=appearance)

    assert compute_share_eaten(list(map(observe_view, range(8)))) == 1

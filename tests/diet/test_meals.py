"""A meal's items, leftovers and flags, from the dishes in its key frames."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.diet.episodes import Episode
from platelog.diet.meals import summarize_meal
from platelog.schemas.records import Box, UnitScaleAmounts
from platelog.schemas.settings import Settings
from tests.support import make_inference, make_item, make_observation, make_timed_frames

LEFT, RIGHT, FAR = Box(0, 0.4, 0.5, 0.9), Box(0.5, 0.4, 1, 0.9), Box(0.4, 0.05, 0.6, 0.2)


def make_dish(food, grams, flags=(), **fields):
    """Return an observation of a dish with `grams` of `food`, which is empty for 0 grams."""
    items = [make_item(food, grams, flags=flags)] if grams else []
    return make_observation(*items, **fields)


def make_rice(grams=200, **fields):
    return make_dish("white rice", grams, **fields)


def make_steak(grams=300, **fields):
    return make_dish("steak", grams, **fields)


def make_juice(grams=250):
    return make_dish("orange juice", grams, flags=("drink_assumed",), kind="cup", box=RIGHT)


def summarize_views(*views, plate_cm=None, evidence="eating", **settings):
    """Return the meal row and item rows for one key frame per view. A view is a dish or a list of dishes."""
    minutes = range(0, 2 * len(views), 2)
    frames = tuple(make_timed_frames(minutes))
    inferences = {}
    for minute, view in zip(minutes, views, strict=True):
        inference = make_inference(minute, observations=view if isinstance(view, list) else [view])
        inferences[inference.frame_id] = inference
    episode = Episode(frames, evidence, key_frames=frames)
    return summarize_meal("P", episode, inferences, Settings(**settings), load_shipped_catalogue(), plate_cm)


def get_outcome(*views, **options):
    """Return the meal's rounded grams, or its status if it is not measured, followed by its flags."""
    meal, _ = summarize_views(*views, **options)
    return round(meal["grams"]) if meal["status"] == "measured" else meal["status"], *meal["flags"]


def test_dish_in_three_views_counts_once():
    meal, (row,) = summarize_views(make_rice(190), make_rice(210), make_rice(200))
    catalogue = load_shipped_catalogue()
    assert (row["grams"], row["grams_left"], row["frame_id"]) == (pytest.approx(200, abs=1), None, "frame-0")
    assert meal["kcal"] == pytest.approx(row["grams"] * catalogue.per_gram[catalogue.get_index("white rice"), 0])
    assert (meal["status"], meal["flags"]) == ("measured", ["end_not_seen"])


@given(st.lists(st.floats(192, 208), min_size=1, max_size=11))
def test_unchanged_dish_counts_as_served_for_any_view_count(amounts):
    assert get_outcome(*map(make_rice, amounts)) == (pytest.approx(200, abs=8), "end_not_seen")


def test_dishes_that_move_or_leave_frame_count_once():
    before, after = [make_rice(box=LEFT), make_steak(box=RIGHT)], [make_steak(box=LEFT), make_rice(box=RIGHT)]
    assert get_outcome(before, [make_rice()], after, [make_steak()]) == (500, "end_not_seen")


def test_two_plates_of_same_food_count_twice():
    assert get_outcome(*[[make_rice(box=LEFT), make_rice(box=RIGHT)]] * 3) == (400, "end_not_seen")


@pytest.mark.parametrize("amounts", [(200, 70, 200, 200), (90, 200, 200), (200, 200, 100), (200, 300, 200, 200)])
def test_single_outlier_view_is_ignored(amounts):
    assert get_outcome(*map(make_rice, amounts)) == (200, "end_not_seen")


def test_decreasing_amount_is_not_end_of_meal():
    assert get_outcome(make_rice(300), make_rice(200), make_rice(100)) == (pytest.approx(300, 0.05), "end_not_seen")


def test_leftovers_are_subtracted_from_matching_food():
    leftovers = make_observation(make_item("broccoli", 80), appearance="steak")
    meal, items = summarize_views(
        make_observation(make_item("steak", 200), make_item("broccoli", 100)), leftovers, leftovers
    )
    assert [(item["food"], round(item["grams_left"]), round(item["grams"])) for item in items] == [
        ("steak", 0, 200),
        ("broccoli", 80, 20),
    ]
    assert meal["flags"] == []


def test_empty_plate_ends_meal_and_marks_other_dish_as_left():
    full, cleared = [make_steak(box=LEFT), make_rice(box=RIGHT)], [make_steak(0, box=LEFT), make_rice(box=RIGHT)]
    assert get_outcome(make_steak(), make_steak(0)) == get_outcome(full, full, cleared, cleared) == (300,)


@pytest.mark.parametrize(
    ("amounts", "grams"),
    [((300, 0, 0, 200, 100, 0), 500), ((300, 50, 50, 250, 250, 0), 500), ((300, *(40, 40, 300, 300) * 2, 0), 820)],
)
def test_second_helping_adds_only_refilled_amount(amounts, grams):
    assert get_outcome(*map(make_rice, amounts)) == (grams, "second_helping")


def test_dish_that_is_partly_hidden_twice_is_not_refilled():
    meal, items = summarize_views(*map(make_rice, (300, 190, 190, 300, 300, 0)))
    assert ({item["helping"] for item in items}, meal["flags"]) == ({1}, [])


def test_dessert_is_separate_helping():
    cake = make_observation(make_item("cheesecake", 120))
    meal, items = summarize_views(make_steak(), make_steak(0), cake, cake)
    assert [(item["helping"], item["food"], item["grams"]) for item in items] == [
        (1, "steak", 300),
        (2, "cheesecake", 120),
    ]
    assert meal["flags"] == ["end_not_seen"]


def test_singleton_track_is_flagged_and_not_counted():
    assert get_outcome(make_rice(), [make_rice(), make_steak(box=RIGHT)], make_rice()) == (
        200,
        "end_not_seen",
        "other_food_seen",
    )


def test_companions_dish_is_not_counted():
    companions_dish = make_steak(box=FAR, is_out_of_reach=True)
    assert get_outcome([make_rice(), companions_dish], [make_rice(), companions_dish]) == (
        200,
        "end_not_seen",
        "companions_dish",
    )
    assert get_outcome(companions_dish, companions_dish) == ("seen_only", "companions_dish")
    assert get_outcome(make_steak(box=Box(0.4, 0.8, 0.6, 0.9), is_out_of_reach=True)) == (
        "unmeasured",
        "nothing_to_measure",
    )


def test_serving_dish_counts_only_with_shared_dish_share():
    assert get_outcome([make_rice(), make_steak(900, box=FAR)]) == (200, "end_not_seen", "serving_dish")
    assert get_outcome(make_rice(2000), make_rice(2000)) == ("unmeasured", "shared_dish")
    assert get_outcome(*map(make_rice, (2000, 2000, 800, 800)), shared_dish_share=0.25) == (300, "shared_dish")


def test_meal_without_measurable_food_is_unmeasured():
    for view in ([], make_rice(0), make_rice(30, visible_fraction=0.2), make_juice()):
        meal, items = summarize_views(view, view)
        assert (meal["status"], meal["flags"]) == ("unmeasured", ["nothing_to_measure"])
        assert (meal.get("kcal"), items) == (None, [])


def test_cut_off_view_counts_only_without_complete_view():
    assert get_outcome(make_rice(), make_rice(100, visible_fraction=0.5), make_rice(100, visible_fraction=0.5)) == (
        200,
        "end_not_seen",
    )
    assert get_outcome(make_rice(100, visible_fraction=0.5)) == (100, "end_not_seen", "dish_cut_off")


@pytest.mark.parametrize(
    ("levels", "grams"),
    [((250, 250, 250), 250), ((250, 0, 250), 250), ((250, 0, 0, 200), 250), ((250, 0, 0, 200, 200), 450)],
)
def test_cup_counts_once_per_filling(levels, grams):
    meal, items = summarize_views(*map(make_juice, levels), evidence="drinking")
    assert (meal["kind"], meal["grams"], meal["flags"]) == ("drink", grams, ["drink_assumed"])
    assert all(item["assumed"] for item in items)


def test_cup_belongs_to_meal_and_does_not_hide_its_end():
    assert get_outcome([make_rice(), make_juice()], [make_rice(0), make_juice()]) == (450, "drink_assumed")


def test_drink_is_unmeasured_without_cup_and_seen_only_with_empty_cup():
    assert summarize_views([], evidence="drinking")[0]["status"] == "unmeasured"
    assert get_outcome(make_juice(0), make_juice(0), evidence="drinking") == ("seen_only", "idle_cup")


@pytest.mark.parametrize(
    ("views", "flag"),
    [
        ([make_observation(make_item("broccoli", 20))], "small"),
        ([[make_steak(1200), make_steak(1200, box=RIGHT)]], "implausible"),
        (
            [make_observation(make_item("steak", 200), make_item("white rice", 200, flags=("unfamiliar",)))],
            "unfamiliar",
        ),
    ],
)
def test_uncertain_meal_is_flagged_and_kept(views, flag):
    assert get_outcome(*views)[1:] == ("end_not_seen", flag)


def test_flag_of_minor_item_does_not_reach_meal():
    dish = make_observation(make_item("steak", 200), make_item("white rice", 5, flags=("unfamiliar",)))
    assert get_outcome(dish) == (205, "end_not_seen")


@pytest.mark.parametrize(("vessel", "grams", "scale"), [("plate", 270, "known"), ("bowl", 200, "guessed")])
def test_plate_width_rescales_only_plates(vessel, grams, scale):
    _, (row,) = summarize_views(
        make_observation(
            make_item("white rice", 200, unit_scale_amounts=UnitScaleAmounts(vessel, 0.012, 0.01, 0.3)), kind=vessel
        ),
        plate_cm=30,
    )
    assert (row["grams"], row["scale"]) == (pytest.approx(grams), scale)

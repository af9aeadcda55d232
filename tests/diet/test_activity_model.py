"""Episodes that follow from the sequence of activities, whatever the interval between frames."""

from dataclasses import replace

import numpy as np
import pytest

from platelog.schemas.records import ACTIVITIES, ActivityProbabilities, Box, DishDetection
from tests.diet.test_episodes import CUP, PLATE, list_evidence, list_spans, run_detector
from tests.support import make_frame, make_inference, make_rng

INTERVALS_SECONDS = (1, 10, 30, 80, 120)


def make_activity_inference(minute, dishes=(), held_food=0.0, **probabilities):
    """Return an inference with the `probabilities` of activities. `other` has the rest, and none is below 0.002."""
    values = dict.fromkeys(ACTIVITIES[:-1], 0.002) | probabilities
    activities = ActivityProbabilities(**values, other=1 - sum(values.values()))
    return make_inference(minute, 0.0, dishes, activities=activities, held_food=held_food)


def list_minutes(start, end, interval_seconds):
    return (np.arange(round(60 * start), round(60 * end), interval_seconds) / 60).round(3).tolist()


def make_similar_frame(minute, score, layout_noise):
    """Return a frame of one fixed view, whose layout varies with the standard deviation `layout_noise`."""
    frame = make_frame(minute, score, location="table", pose="plate")
    layout = frame.statistics.layout + make_rng(minute).normal(0, layout_noise, 16).round()
    return replace(frame, statistics=frame.statistics._replace(layout=tuple(layout)))


def predict_plate(minute):
    return make_activity_inference(minute, PLATE, eating=0.98)


def make_predictor(frames, predict_food=predict_plate):
    """Return a scene model that answers with `predict_food` for the `frames` with a food score, and else `other`."""
    food_ids = {frame.frame_id for frame in frames if frame.food_score}
    return lambda minute: (predict_food if f"frame-{minute:g}" in food_ids else make_activity_inference)(minute)


@pytest.mark.parametrize("interval_seconds", INTERVALS_SECONDS)
def test_meal_is_found_at_any_frame_interval(interval_seconds):
    minutes = list_minutes(0, 30, interval_seconds)
    frames = [make_similar_frame(minute, 0.95, 40) if 8 <= minute < 20 else make_frame(minute) for minute in minutes]
    (meal,) = run_detector(frames, make_predictor(frames)).detect_episodes()
    assert list_spans([meal]) in ([("eating", 8, 19)], [("eating", 8, 18)])
    assert meal.confidence > 0.9


@pytest.mark.parametrize("duration_seconds", [3, 10, 20])
def test_seconds_of_food_are_a_glimpse(duration_seconds):
    minutes = list_minutes(0, 4, 1)
    frames = [
        make_frame(minute, 0.99 * (100 <= index < 100 + duration_seconds)) for index, minute in enumerate(minutes)
    ]
    (episode,) = run_detector(frames, make_predictor(frames)).detect_episodes()
    assert episode.evidence == "glimpse"
    assert episode.confidence < 0.5


@pytest.mark.parametrize("interval_seconds", [5, 60])
@pytest.mark.parametrize(("duration_minutes", "expected"), [(5, "glimpse"), (15, "glimpse"), (40, "camera_still")])
def test_motionless_camera_before_a_plate_is_no_meal(duration_minutes, expected, interval_seconds):
    frames = [make_similar_frame(minute, 0.99, 1) for minute in list_minutes(0, duration_minutes, interval_seconds)]
    assert list_evidence(run_detector(frames, predict_plate).detect_episodes()) == [expected]


def test_similar_frames_give_less_confidence_than_different_ones():
    def get_confidence(layout_noise):
        frames = [make_similar_frame(minute, 0.99, layout_noise) for minute in range(6)]
        return run_detector(frames, predict_plate).detect_episodes()[0].confidence

    assert 0.5 < get_confidence(30) < get_confidence(300) < 1


def test_long_drink_with_a_few_sightings_of_food_is_one_drink():
    def predict_scene(minute):
        if minute in (10, 30, 44):
            return make_activity_inference(minute, PLATE + CUP, eating=0.9)
        return make_activity_inference(minute, CUP, eating=0.25, drinking=0.6)

    frames = [make_frame(minute, 0.9 if minute in (10, 30, 44) else 0.1, location="cafe") for minute in range(58)]
    episodes = run_detector(frames, predict_scene).detect_episodes()
    assert [episode.evidence for episode in episodes if episode.evidence != "glimpse"] == ["drinking"]


def test_meal_whose_plate_is_rarely_in_view_does_not_split():
    def predict_scene(minute):
        if minute in (4, 32):
            return predict_plate(minute)
        return make_activity_inference(minute, eating=0.7 if minute % 3 else 0.1, drinking=0.1)

    frames = [make_frame(minute, 0.9 if minute in (4, 32) else 0.1, location="table") for minute in range(38)]
    (meal,) = run_detector(frames, predict_scene).detect_episodes()
    assert (meal.evidence, len(meal.key_frames)) == ("eating", 2)


def test_sighting_of_a_plate_while_cooking_is_no_meal():
    def predict_scene(minute):
        return predict_plate(minute) if minute == 10 else make_activity_inference(minute, preparing=0.9)

    frames = [make_frame(minute, 0.9, location="kitchen") for minute in range(20)]
    assert list_evidence(run_detector(frames, predict_scene).detect_episodes()) == ["not_served"]


@pytest.mark.parametrize(
    ("visible_seconds", "last_side", "held_food", "expected"),
    [
        ((*range(60, 65), *range(80, 85)), 0.4, 0.9, "eating"),
        (range(60, 70), 0.25, 0.9, "eating"),
        (range(60, 70), 0.4, 0.9, "glimpse"),
        ((*range(60, 65), *range(80, 85)), 0.4, 0.1, "glimpse"),
    ],
)
def test_held_food_that_comes_back_or_shrinks_is_a_snack(visible_seconds, last_side, held_food, expected):
    def predict_scene(minute):
        side = 0.4 if minute < 65 / 60 else last_side
        dishes = (DishDetection("loose", Box(0.3, 0.3, 0.3 + side, 0.3 + side)),)
        return make_activity_inference(minute, dishes, held_food, eating=0.95)

    minutes = list_minutes(0, 4, 1)
    frames = [make_frame(minute, 0.9 * (second in visible_seconds)) for second, minute in enumerate(minutes)]
    assert list_evidence(run_detector(frames, make_predictor(frames, predict_scene)).detect_episodes()) == [expected]


@pytest.mark.parametrize(
    ("held_food", "location", "meal_gap_minutes", "expected_count"),
    [(0.9, None, 15, 2), (0.1, None, 15, 1), (0.9, "table", 15, 1), (0.9, None, 30, 1)],
)
def test_held_food_after_leaving_the_table_is_another_occasion(held_food, location, meal_gap_minutes, expected_count):
    def predict_scene(minute):
        if 10 <= minute < 20:
            return make_activity_inference(minute)
        return make_activity_inference(minute, PLATE, held_food * (minute >= 20), eating=0.98)

    frames = [make_frame(minute, 0 if 10 <= minute < 20 else 0.9, location=location) for minute in range(26)]
    episodes = run_detector(frames, predict_scene, meal_gap_minutes=meal_gap_minutes).detect_episodes()
    assert list_evidence(episodes) == ["eating"] * expected_count


def test_dish_passed_on_the_way_does_not_join_a_snack_to_the_meal():
    def predict_scene(minute):
        if 16 <= minute < 18:
            return make_activity_inference(minute, PLATE, eating=0.35)
        if 10 <= minute < 20:
            return make_activity_inference(minute)
        return make_activity_inference(minute, PLATE, 0.9 * (minute >= 20), eating=0.98)

    frames = [make_frame(minute, 0 if minute in (*range(10, 16), 18, 19) else 0.9) for minute in range(26)]
    assert list_evidence(run_detector(frames, predict_scene).detect_episodes()) == ["eating", "glimpse", "eating"]


@pytest.mark.parametrize(("meal_gap_minutes", "expected_count"), [(5, 2), (15, 1)])
def test_meal_gap_applies_to_a_break_with_frames(meal_gap_minutes, expected_count):
    frames = [make_frame(minute, 0 if 6 <= minute < 12 else 0.9) for minute in range(18)]
    episodes = run_detector(frames, make_predictor(frames), meal_gap_minutes=meal_gap_minutes).detect_episodes()
    assert list_evidence(episodes) == ["eating"] * expected_count

"""Detection of eating and drinking episodes, and the scene model requests that it needs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from platelog.diet.episodes import EpisodeDetector
from platelog.diet.epochs import split_epochs
from platelog.schemas.records import Box, DishDetection
from platelog.schemas.settings import Settings
from tests.support import make_frame, make_inference, resolve_timed_frames

CUP = (DishDetection("cup", Box(0.4, 0.4, 0.6, 0.8)),)
PLATE = make_inference(0).scene.dishes


def run_detector(frames, predict_scene=make_inference, **options):
    """Return a detector after all three rounds. `predict_scene(minute)` returns an inference, or None for a failure."""
    detector_settings = Settings(**options)
    inferences = {}
    epochs = split_epochs(resolve_timed_frames(frames), detector_settings)
    detector = EpisodeDetector(epochs, inferences, detector_settings)
    rounds = detector.select_sampled_frames, detector.select_refinement_frames, detector.select_meal_boundary_frames
    for select_frames in rounds:
        for frame in select_frames():
            if inference := predict_scene(float(frame.frame_id.removeprefix("frame-"))):
                inferences[inference.frame_id] = inference
    return detector


def detect_episodes(minutes, predict_scene=make_inference, **options):
    """Return the episodes in frames at `minutes` that all pass the frame classifier."""
    return run_detector([make_frame(minute, 0.99) for minute in minutes], predict_scene, **options).detect_episodes()


def run_stationary_hour(start_minute, end_minute, **scene):
    """Return the detector for a stationary hour in which no frame passes, and `scene` applies between the minutes."""

    def predict_scene(minute):
        overrides = scene if start_minute <= minute < end_minute else {}
        return make_inference(minute, **{"eating": 0.0, "dishes": ()} | overrides)

    return run_detector([make_frame(minute, location="table") for minute in np.arange(0, 60, 0.5)], predict_scene)


def list_evidence(episodes):
    return [episode.evidence for episode in episodes]


def list_spans(episodes):
    """Return (evidence, first minute, last minute) for each of `episodes`."""
    return [
        (episode.evidence, episode.frames[0].captured_at.minute, episode.frames[-1].captured_at.minute)
        for episode in episodes
    ]


def test_meal_ends_after_meal_gap():
    minutes = [0, 1, 2, 17, 18, 19, 36, 37, 38]
    assert [len(episode.frames) for episode in detect_episodes(minutes)] == [6, 3]
    assert len(detect_episodes(minutes, meal_gap_minutes=20)) == 1


def test_classifier_false_positives_neither_create_nor_join_meals():
    episodes = detect_episodes(range(44), lambda minute: make_inference(minute, float(minute < 4 or minute >= 40)))
    assert [len(episode.frames) for episode in episodes] == [4, 4]


@pytest.mark.parametrize(
    ("minutes", "eating_score", "expected"),
    [
        ([0], 1, "glimpse"),
        ([0, 10], 1, "glimpse"),
        ([0, 0.5, 1], 1, "eating"),
        ([0, 0.5, 1], 0.7, "glimpse"),
        ([0, 1, 2, 3, 4, 5], 0.7, "eating"),
        ([0, 2, 10, 12, 20, 22], 0.7, "eating"),
    ],
)
def test_lower_confidence_needs_longer_duration(minutes, eating_score, expected):
    assert list_evidence(detect_episodes(minutes, lambda minute: make_inference(minute, eating_score))) == [expected]


def test_glimpse_does_not_extend_meal():
    episodes = detect_episodes([0, 10, 11, 12, 13])
    assert [(len(episode.frames), episode.evidence) for episode in episodes] == [(1, "glimpse"), (4, "eating")]


def test_food_handling_is_not_eating_at_any_duration():
    episodes = detect_episodes(range(30), lambda minute: make_inference(minute, handling=0.9))
    assert list_evidence(episodes) == ["not_served"]


def test_meal_is_kept_when_scene_model_fails():
    (meal,) = detect_episodes(range(6), lambda minute: None)
    assert (meal.evidence, meal.key_frames) == ("eating", ())


def test_meal_missed_by_classifier_is_detected_while_stationary():
    detector = run_stationary_hour(22, 38, eating=0.8)
    assert list_spans(detector.detect_episodes()) == [("eating", 22, 35)]
    assert len(detector.inferences) <= 14


def test_brief_eating_scene_without_food_is_no_meal():
    assert run_stationary_hour(23, 26, eating=0.8).detect_episodes() == []


def test_moving_wearer_and_prolonged_non_wear_need_no_inference():
    assert run_detector(map(make_frame, range(60))).inferences == {}
    still_frames = [make_frame(minute, 0.99, location="pantry", pose="shelf") for minute in range(180)]
    assert run_detector(still_frames).inferences == {}


@pytest.mark.parametrize(("minutes", "expected"), [((8, 50), ["drinking"]), ((8, 13), ["drinking"]), ((8, 9), [])])
def test_persistent_cup_is_one_drink(minutes, expected):
    assert list_evidence(run_stationary_hour(*minutes, dishes=CUP).detect_episodes()) == expected


def test_cup_left_from_meal_neither_extends_it_nor_counts_again():
    def predict_scene(minute):
        return make_inference(minute, 1.0, PLATE + CUP) if minute < 10 else make_inference(minute, 0.0, CUP)

    frames = [make_frame(minute, float(minute < 10), location="table") for minute in range(50)]
    assert list_spans(run_detector(frames, predict_scene).detect_episodes()) == [("eating", 0, 9)]


@pytest.mark.parametrize("start_minute", [0, 2])
def test_low_confidence_meal_has_three_start_frames(start_minute):
    (meal,) = run_detector([make_frame(start_minute + step / 3, 0.6) for step in range(1, 15)]).detect_episodes()
    assert meal.key_frames[:3] == meal.frames[:3]


def test_short_meal_has_sharp_key_frames_at_start_and_end():
    frames = [make_frame(step / 8, 0.99, sharpness=1 if step in (0, 2, 9) else 5) for step in range(10)]
    (meal,) = run_detector(frames).detect_episodes()
    assert list(meal.key_frames) == [meal.frames[step] for step in (1, 3, 4, 7, 8)]


@pytest.mark.parametrize("frame_count", [10, 13, 100])
def test_leftovers_get_two_key_frames_despite_lower_score_and_sharpness(frame_count):
    served = [make_frame(step / 4, 0.99, sharpness=9) for step in range(frame_count)]
    leftovers = [make_frame((frame_count + step) / 4, 0.6, sharpness=3) for step in range(3)]
    (meal,) = run_detector(served + leftovers).detect_episodes()
    assert [timed.frame for timed in meal.key_frames[:3] + meal.key_frames[-2:]] == served[:3] + leftovers[1:]


@given(st.dictionaries(st.integers(0, 200), st.sampled_from([0, 0.6, 0.99]), min_size=1), st.integers(0, 9))
def test_episodes_are_disjoint_and_ignore_unrequested_inferences(scores_by_minute, seed):
    def predict_scene(minute):
        return make_inference(minute, eating=float((minute * 7 + seed) % 5 > 0))

    frames = [make_frame(minute, score, location="table") for minute, score in scores_by_minute.items()]
    detector = run_detector(frames, predict_scene)
    episodes = detector.detect_episodes()
    all_inferences = {inference.frame_id: inference for inference in map(predict_scene, scores_by_minute)}
    assert EpisodeDetector(detector.epochs, all_inferences, detector.settings).detect_episodes() == episodes
    frame_ids = [frame.frame_id for episode in episodes for frame in episode.frames]
    assert len(frame_ids) == len(set(frame_ids))
    assert all(len(episode.key_frames) <= 12 for episode in episodes)


def test_brief_course_in_middle_of_meal_gets_key_frame():
    def list_key_minutes(predict_scene):
        (meal,) = detect_episodes(range(0, 16, 2), predict_scene)
        return [frame.captured_at.minute for frame in meal.key_frames]

    def predict_second_plate(minute):
        return make_inference(minute, dishes=PLATE * 2 if minute == 6 else PLATE)

    assert list_key_minutes(make_inference) == [0, 4, 8, 12, 14]
    assert list_key_minutes(predict_second_plate) == [0, 4, 6, 8, 12, 14]


@st.composite
def generate_frames(draw, start_minute=0):
    """Return frames from alternating moving and stationary periods, some of which pass the frame classifier."""
    interval_minutes = draw(st.sampled_from([0.25, 0.5, 1]))
    score_cycles = st.lists(st.sampled_from([0, 0, 0, 0.45, 0.6, 0.9]), min_size=1, max_size=3)
    periods = draw(st.lists(st.tuples(st.integers(1, 20), st.booleans(), score_cycles), max_size=12))
    frames = []
    minute = start_minute
    for frame_count, is_stationary, scores in periods:
        location = f"place-{minute}" if is_stationary else None
        for index in range(frame_count):
            frames.append(make_frame(minute + index * interval_minutes, scores[index % len(scores)], location=location))
        minute += frame_count * interval_minutes
    return frames


@given(generate_frames(), st.integers(0, 7), st.sampled_from([0, 0.1, 0.6, 0.9]), st.sampled_from([0.25, 0.5, 1]))
def test_sampling_misses_no_meal_of_twelve_minutes_at_a_table(earlier_frames, offset_minutes, score, interval_minutes):
    start_minute = 242 + offset_minutes
    minutes = np.arange(start_minute, start_minute + 12, interval_minutes).tolist()
    frames = earlier_frames + [make_frame(minute, score, location="table") for minute in minutes]
    detector = run_detector(frames, lambda minute: make_inference(minute, float(minute >= start_minute)))
    assert list_evidence(detector.detect_episodes()).count("eating") == 1


@given(generate_frames(), generate_frames(start_minute=500), st.integers(0, 9))
def test_wear_sessions_are_independent(morning_frames, evening_frames, seed):
    scenes = [{"eating": 0.0}, {"eating": 1.0}, {"eating": 0.0, "dishes": CUP, "drinking": 1.0}]

    def predict_scene(minute):
        return make_inference(minute, **scenes[(int(minute) // 3 + seed) % 3])

    def get_requested_ids(frames):
        return set(run_detector(frames, predict_scene).inferences)

    expected = get_requested_ids(morning_frames) | get_requested_ids(evening_frames)
    assert get_requested_ids(morning_frames + evening_frames) == expected

"""Alcohol is logged only for a confident name, and never for a child."""

from dataclasses import replace

import numpy as np
import pytest

from platelog.diet.alcohol import apply_alcohol_threshold, is_alcoholic, remove_alcohol
from platelog.diet.catalogue import load_shipped_catalogue, merge_custom_foods
from platelog.diet.episodes import Episode
from platelog.diet.mixtures import build_item_columns
from platelog.incremental.participant_state import ParticipantState
from platelog.incremental.tables import ParticipantTables
from platelog.schemas.corrections import CorrectedFood, Correction
from platelog.schemas.enrolment import Participant
from platelog.schemas.records import Candidate
from platelog.schemas.settings import Settings
from platelog.study.custom_foods import parse_custom_foods
from platelog.vision.candidates import FoodMixture
from platelog.vision.segmentation import FoodInstance
from tests.support import make_frame, make_inference, make_item, make_observation
from tests.vision.test_portions import make_prediction, make_probabilities, measure_dishes

CATALOGUE = load_shipped_catalogue()


def make_drink(probabilities):
    candidates = FoodMixture.from_probabilities(probabilities, CATALOGUE).reweight_for_drink().to_candidates(CATALOGUE)
    return replace(make_item("water", 250, flags=("drink_assumed",)), candidates=candidates)


def derive_rows(drink, age, corrected_candidates=()):
    """Return the meal and the items of a stored drinking occasion, after a correction if it has candidates."""
    frames = [make_frame(minute) for minute in (0, 3, 6)]
    inferences = [make_inference(minute, observations=[make_observation(drink, kind="cup")]) for minute in (0, 3, 6)]
    state = ParticipantState(
        "P",
        {frame.file.path: frame for frame in frames},
        {inference.frame_id: inference for inference in inferences},
        participant=Participant(age=age),
    )
    tables = ParticipantTables.from_state(state, Settings())
    timed_frames = tuple(tables.timed_frames)
    corrections = []
    if corrected_candidates:
        correction = Correction(
            who="reviewer",
            participant_id="P",
            local_date=timed_frames[0].local_time.date(),
            verdict="corrected",
            anchors={frames[0].frame_id: 0},
            duration=360,
            is_drink=True,
            foods=[CorrectedFood(candidates=corrected_candidates, grams_served=250, volume_ml=250)],
        )
        corrections.append(correction)
    rows = tables.add_meals(CATALOGUE, [Episode(timed_frames, "drinking", key_frames=timed_frames)], corrections).rows
    return rows["meals"][0], rows["items"]


@pytest.mark.parametrize(
    ("probability_by_food", "age", "expected_food", "is_flagged"),
    [
        ({"beer": 0.92, "apple_juice": 0.08}, 18, "beer", False),
        ({"beer": 0.92, "apple_juice": 0.08}, None, "beer", False),
        ({"red_wine": 0.55, "rose_wine": 0.4, "grape_juice": 0.05}, 40, "red wine", False),
        ({"beer": 0.5, "apple_juice": 0.3, "water": 0.2}, 40, "apple juice", True),
        ({"water": 0.55, "white_wine": 0.45}, 40, "water", False),
        ({"beer": 0.999, "apple_juice": 0.001}, 17.9, "apple juice", True),
        ({"water": 0.9, "sake": 0.1}, 6, "water", False),
    ],
)
def test_rows_have_alcohol_only_for_confident_name_of_adult(probability_by_food, age, expected_food, is_flagged):
    meal, (item,) = derive_rows(make_drink(make_probabilities(**probability_by_food)), age)
    assert item["food"] == expected_food
    assert (item["alcohol_g"] > 0) == (item["alcoholic_drinks"] > 0) == (expected_food in ("beer", "red wine"))
    assert ("unidentified_item" in meal["flags"]) == is_flagged


def test_meal_of_child_is_unmeasured_if_all_candidates_are_alcoholic():
    meal, items = derive_rows(make_item("beer", 250, flags=("drink_assumed",)), age=12)
    assert (meal["status"], meal["flags"], meal.get("kcal"), items) == ("unmeasured", ["unidentified_item"], None, [])


def test_reviewer_can_enter_alcohol_for_child():
    meal, (item,) = derive_rows(make_drink(make_probabilities(beer=1)), 17, [Candidate("beer", 1, 1)])
    assert item["alcohol_g"] == pytest.approx(9.75)
    assert "unidentified_item" not in meal["flags"]


def test_corrected_water_loses_stored_trace_of_alcohol():
    drink = make_drink(make_probabilities(water=0.7, white_wine=0.3))
    _, (item,) = derive_rows(drink, 40, drink.candidates)
    assert (item["food"], item["alcohol_g"]) == ("water", 0)


@pytest.mark.parametrize(("probability", "expected_food"), [(0.92, "beer"), (0.85, "water")])
def test_photo_has_alcohol_only_for_confident_name(probability, expected_food):
    drink = FoodInstance((8,), make_probabilities(beer=probability, water=1 - probability), (), None, np.zeros(768))
    row = measure_dishes(make_prediction(drink))
    (item,) = row["items"]
    assert (item["food"], item["alcohol_g"] > 0) == (expected_food, expected_food == "beer")
    assert ("unidentified_item" in row["flags"]) == (expected_food == "water")


def test_random_drinks_keep_consistent_candidates():
    generator = np.random.default_rng(0)
    for _ in range(300):
        probabilities = np.zeros(len(CATALOGUE))
        probabilities[CATALOGUE.is_drink] = generator.dirichlet(np.full(CATALOGUE.is_drink.sum(), 0.05))
        drink = make_drink(probabilities)
        adult_item, child_item = apply_alcohol_threshold(drink, CATALOGUE), remove_alcohol(drink, CATALOGUE)
        assert build_item_columns(child_item, 250, CATALOGUE)["alcohol_g"] == 0
        assert adult_item == child_item or (adult_item == drink and is_alcoholic(drink.food, CATALOGUE))
        _, weights, kept_probabilities = zip(*child_item.candidates, strict=True)
        assert sum(weights) == pytest.approx(1)
        assert np.argmax(weights) == np.argmax(kept_probabilities) == 0


def test_custom_food_is_alcoholic_by_its_figure_or_else_by_its_shipped_name():
    table = b"name,kcal,alcohol_g,drink\nbeer,45,,\nBusaa,50,3.5,yes\nKefir,55,0.2,yes\nUji,60,,yes\n"
    catalogue = merge_custom_foods(CATALOGUE, parse_custom_foods(table), menu_only=False)
    assert [is_alcoholic(food, catalogue) for food in ("beer", "Busaa", "Kefir", "Uji")] == [True, True, False, False]

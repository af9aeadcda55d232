"""Corrections against meals that have changed since their review."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.synthetic_logs import SETTINGS, Meal, build_state
from platelog.diet.catalogue import load_shipped_catalogue
from platelog.diet.corrections import apply_corrections
from platelog.incremental.tables import ParticipantTables
from platelog.schemas.corrections import CONFLICT_FLAG, CorrectedFood, Correction, get_active_corrections
from platelog.schemas.invariants import INVARIANTS
from platelog.schemas.records import Candidate
from platelog.schemas.settings import Settings
from platelog.schemas.tables import ITEMS, MEALS
from tests.logs import get_time

RICE = {"white rice": 200}
# Meal schedules, as (start hour, duration in minutes).
ONE = [(12, 12)]
LONG = [(12, 72)]
TWO = [(12, 12), (13, 12)]  # After a shorter break, the same dish would join them.
NONE = []


def detect_meals(schedule, foods=RICE, settings=SETTINGS, wear_hours=(11, 14)):
    """Return the tables of one day with a meal of `foods` at each entry of `schedule`."""
    wear_periods = [tuple(get_time(0, hour) for hour in wear_hours)]
    meals = [Meal(get_time(0, hour), foods, minutes) for hour, minutes in schedule]
    state = build_state("P", wear_periods, meals)
    return ParticipantTables.from_state(state, settings).add_meals(load_shipped_catalogue())


def make_correction(tables, meal_index, verdict="corrected", food="pizza", grams=100, **fields):
    meal = tables.rows["meals"][meal_index]
    frames = [frame for frame in tables.timed_frames if meal["started_at"] <= frame.captured_at <= meal["ended_at"]]
    corrected_food = CorrectedFood(candidates=[Candidate(food, 1, 1)], grams_served=grams, volume_ml=grams)
    return Correction(
        who="me",
        participant_id="P",
        local_date=meal["local_date"],
        verdict=verdict,
        anchors={frame.frame_id: frame.captured_at - meal["started_at"] for frame in frames},
        duration=meal["ended_at"] - meal["started_at"],
        machine_kcal=meal.get("kcal"),
        foods=[] if verdict == "not_eaten" else [corrected_food],
        **fields,
    )


def correct_rows(tables, *corrections):
    """Return the rows in `meals` and `items` after `corrections`, and assert that they are valid."""
    meals, items = apply_corrections(
        tables.rows["meals"], tables.rows["items"], tables.timed_frames, corrections, load_shipped_catalogue(), SETTINGS
    )
    dataframes = {"meals": MEALS.build_arrow(meals).to_pandas(), "items": ITEMS.build_arrow(items).to_pandas()}
    for invariant in INVARIANTS:
        if invariant.table in dataframes and invariant.description != "each has its day":
            assert all(invariant.evaluate_rows(dataframes[invariant.table], dataframes)), invariant.description
    assert dataframes["meals"].meal_id.is_unique
    return meals, items


def get_outcomes(tables, *corrections):
    """Return (review, grams, has a conflict) for each meal after `corrections`."""
    meals, _ = correct_rows(tables, *corrections)
    return [(meal.get("review"), meal.get("grams"), CONFLICT_FLAG in meal["flags"]) for meal in meals]


def test_correction_preserves_machine_values():
    tables = detect_meals(ONE)
    catalogue = load_shipped_catalogue()
    (meal,), (item,) = correct_rows(tables, make_correction(tables, 0))
    assert meal["kcal"] == item["kcal"] == pytest.approx(100 * catalogue.per_gram[catalogue.get_index("pizza"), 0])
    assert (meal["machine_kcal"], meal["machine_foods"]) == (tables.rows["meals"][0]["kcal"], ["white rice"])
    assert meal["reviewed_by"] == "me"


@pytest.mark.parametrize(
    ("before", "verdicts", "after", "expected"),
    [
        (ONE, ["corrected"], ONE, [("corrected", 100, False)]),
        (ONE, ["not_eaten"], ONE, [("not_eaten", None, False)]),
        (ONE, ["corrected"], [(11.95, 15)], [("corrected", 100, False)]),
        (ONE, ["corrected"], TWO, [("corrected", 100, False), (None, 200, False)]),
        (TWO, ["corrected"], LONG, [("corrected", 100, True)]),
        (TWO, ["corrected", "corrected"], LONG, [("corrected", 200, True)]),
        (TWO, ["not_eaten", "corrected"], LONG, [("corrected", 100, True)]),
        (TWO, ["accepted", "accepted"], LONG, [("accepted", 200, True)]),
        (LONG, ["corrected"], TWO, [("corrected", 100, True), (None, None, True)]),
        (LONG, ["accepted"], TWO, [("accepted", 200, True), (None, 200, True)]),
        (ONE, ["corrected"], NONE, [("corrected", 100, True)]),
        (ONE, ["not_eaten"], NONE, []),
    ],
)
def test_correction_follows_meal_that_grows_merges_splits_or_disappears(before, verdicts, after, expected):
    tables = detect_meals(before)
    results = get_outcomes(
        detect_meals(after), *(make_correction(tables, index, verdict) for index, verdict in enumerate(verdicts))
    )
    assert sorted(results, key=lambda outcome: outcome[0] is None) == expected


def test_new_models_change_accepted_meal_but_not_corrected_meal():
    tables = detect_meals(ONE)
    assert get_outcomes(detect_meals(ONE, {"white rice": 205}), make_correction(tables, 0, "accepted")) == [
        ("accepted", 205, False)
    ]
    assert get_outcomes(detect_meals(ONE, {"white rice": 400}), make_correction(tables, 0, "accepted")) == [
        ("accepted", 400, True)
    ]
    assert get_outcomes(detect_meals(ONE, {"toast": 400}), make_correction(tables, 0)) == [("corrected", 100, False)]
    assert get_outcomes(detect_meals(ONE, {}), make_correction(tables, 0)) == [("corrected", 100, False)]


def test_correction_follows_its_anchor_frames():
    correction = make_correction(detect_meals(ONE), 0)
    assert get_outcomes(detect_meals(ONE, settings=Settings(timezone="Asia/Tokyo")), correction) == [
        ("corrected", 100, False)
    ]
    assert get_outcomes(detect_meals(ONE, wear_hours=(12.05, 14)), correction) == [("corrected", 100, False)]
    assert get_outcomes(detect_meals(TWO, wear_hours=(12.5, 14)), correction) == [(None, 200, False)]


def test_latest_correction_wins_and_conflicts_until_both_are_replaced():
    tables = detect_meals(ONE)
    first, second = make_correction(tables, 0), make_correction(tables, 0, grams=150)
    third = make_correction(tables, 0, grams=120, replaces=(first.id, second.id))
    assert get_outcomes(tables, second, first) == [("corrected", 150, True)]
    assert get_outcomes(tables, first, second, third) == [("corrected", 120, False)]
    undos = third.create_undo("me"), second.create_undo("me")
    assert get_outcomes(tables, first, second, third, *undos) == [("corrected", 100, False)]


def correct_meal(tables, *foods):
    correction = make_correction(tables, 0).model_copy(update={"foods": foods})
    (meal,), items = correct_rows(tables, correction)
    return meal, items


def make_food(name, grams, **attributes):
    return CorrectedFood(
        candidates=[Candidate(name, 1, 1)], grams_served=grams, grams_left=0, volume_ml=grams, **attributes
    )


@pytest.mark.parametrize(
    ("machine_grams", "food", "grams", "expected_flags"),
    [
        (200, "chocolate cake", 1700, ["implausible"]),
        (200, "broccoli", 3100, ["implausible"]),
        (1250, "almonds", 170, []),
        (1250, "almonds", 1200, ["implausible"]),
        (200, "broccoli", 20, ["small"]),
        (200, "water", 200, []),
    ],
)
def test_flags_follow_corrected_amounts(machine_grams, food, grams, expected_flags):
    tables = detect_meals(ONE, {"almonds": machine_grams})
    assert ("implausible" in tables.rows["meals"][0]["flags"]) == (machine_grams > 500)
    assert correct_meal(tables, make_food(food, grams))[0]["flags"] == expected_flags


@pytest.mark.parametrize(("cake_grams", "expected_score"), [(20, 55), (170, None)])
def test_replaced_food_has_no_healthiness(cake_grams, expected_score):
    cake = make_food("chocolate cake", cake_grams, healthiness=70, machine_food="orange slices")
    oatmeal = make_food("oatmeal", 200, healthiness=55, machine_food="oatmeal")
    meal, items = correct_meal(detect_meals(ONE), cake, oatmeal, make_food("water", 500))
    assert [item["healthiness"] for item in items] == [None, 55, None]
    assert (meal["healthiness"], bool(meal["healthiness_reason"])) == (expected_score, bool(expected_score))


@pytest.mark.parametrize(("food", "is_assumed"), [("cola", True), ("oatmeal", False)])
def test_drink_replaced_by_food_is_not_assumed(food, is_assumed):
    meal, (item,) = correct_meal(detect_meals(ONE), make_food(food, 250, assumed=True, machine_food="water"))
    assert (item["assumed"], "drink_assumed" in meal["flags"]) == (is_assumed, is_assumed)


def test_food_missing_from_catalogue_flags_conflict():
    assert get_outcomes(detect_meals(ONE), make_correction(detect_meals(ONE), 0, food="canteen stew")) == [
        (None, 200, True)
    ]


@given(st.lists(st.booleans(), max_size=8))
def test_undo_behaves_as_stack(undo_steps):
    template = make_correction(detect_meals(ONE), 0)
    stack, written = [], []
    for index, is_undo in enumerate(undo_steps):
        if is_undo and stack:
            written.append(stack.pop().create_undo("me"))
        else:
            created_at = datetime(2027, 1, 1, tzinfo=UTC) + timedelta(index)
            replaced_ids = [correction.id for correction in stack[-1:]]
            stack.append(template.model_copy(update={"id": str(index), "when": created_at, "replaces": replaced_ids}))
            written.append(stack[-1])
    assert get_active_corrections(written[::-1]) == stack[-1:]

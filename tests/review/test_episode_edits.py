"""Edits of episodes in any order, and against models that detect other episodes afterwards."""

from contextlib import suppress
from dataclasses import replace
from datetime import time, timedelta
from functools import cache
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.synthetic_logs import SETTINGS, Meal, build_state
from platelog.diet.catalogue import load_shipped_catalogue
from platelog.errors import PlatelogError
from platelog.incremental.tables import ParticipantTables
from platelog.review import episode_edits
from platelog.review.actions import Action, stamp_action
from platelog.review.day_review import DayReview
from platelog.review.forms import FormLine, MealForm, build_correction
from platelog.review.live_log import ParticipantView
from platelog.review.meal_review import MealReview
from platelog.schemas.constraints import validate_tables
from platelog.schemas.corrections import CONFLICT_FLAG, list_private_ranges
from platelog.schemas.enrolment import Participant, Period
from platelog.schemas.records import FrameRow
from tests.logs import get_time

CATALOGUE = load_shipped_catalogue()
SCHEDULE = ((11, 12, "oatmeal"), (12, 30, "pizza"), (13.5, 12, "white rice"))
TOAST = [FormLine(food="toast", grams=50, percent=100)]


@cache
def detect_day(schedule):
    """Return the state of a day with a meal at each (hour, minutes, food) of `schedule`."""
    meals = [Meal(get_time(0, hour), {food: 300}, minutes) for hour, minutes, food in schedule]
    return build_state("P", [(get_time(0, 10.5), get_time(0, 14.5))], meals)


def load_view(corrections, state=None, validates=True):
    """Return the view of the tables that `corrections` give."""
    tables = ParticipantTables.from_state(state or detect_day(SCHEDULE), SETTINGS)
    arrow_tables = tables.add_meals(CATALOGUE, corrections=corrections).add_days().add_scores().to_arrow()
    assert not validates or validate_tables(arrow_tables) == []
    frames, meals, items, days = (arrow_tables[name].to_pylist() for name in ("frames", "meals", "items", "days"))
    frames_by_id = {row["frame_id"]: FrameRow(*map(row.get, FrameRow._fields)) for row in frames}
    return ParticipantView("P", frames_by_id, meals, items, days, list(corrections))


def add_toast(view, frames, **fields):
    review = episode_edits.propose_episode(view, frames, "time_of_day" in fields)
    return [build_correction(MealForm(version="", lines=TOAST, **fields), review, [], "me", CATALOGUE)]


def apply_edit(view, edit, meal_index, frame_index):
    review = MealReview(view, view.meals[meal_index % len(view.meals)])
    frame = view.frames[frame_index]
    partner = episode_edits.find_merge_partner(review)
    match edit:
        case "add":
            return add_toast(view, view.frames[frame_index : frame_index + 3])
        case "off_camera":
            return add_toast(view, [frame], time_of_day=time(frame_index % 24))
        case "start" | "end":
            return episode_edits.move_end(review, frame, edit == "start", "me")
        case "split" if review.frames:
            return episode_edits.split_episode(review, review.frames[frame_index % len(review.frames)], "me", CATALOGUE)
        case "merge" if partner:
            return episode_edits.merge_episodes(review, MealReview(view, partner), "me", CATALOGUE)
        case "drink" | "snack":
            return episode_edits.change_kind(review, edit, "me")
        case "foods" | "not_eaten":
            form = MealForm(version="", lines=TOAST, eaten=edit == "foods")
            return [build_correction(form, review, [], "me", CATALOGUE)]
        case "sign_off":
            return DayReview(view, frame.local_date).create_sign_off("me", CATALOGUE)
    return episode_edits.mark_amount_unknown(review, "me")


EDIT_NAMES = "add off_camera start end split merge drink snack foods not_eaten sign_off unknown"
EDITS = st.tuples(st.sampled_from(EDIT_NAMES.split()), st.integers(0, 5), st.integers(0, 80))


@settings(max_examples=15)
@given(st.lists(EDITS, min_size=3, max_size=6))
def test_edits_give_valid_rows_without_conflict_and_are_undone_exactly(edits):
    views, actions = [load_view([], validates=False)], []
    for edit in edits:
        with suppress(PlatelogError):
            actions.append(Action(tuple(stamp_action(apply_edit(views[-1], *edit)))))
            views.append(view := load_view([*views[-1].corrections, *actions[-1].corrections], validates=False))
            assert not any(CONFLICT_FLAG in meal["flags"] for meal in view.meals)
            assert view.days[0]["machine_kcal"] == views[0].days[0]["kcal"]
            eating = [meal for meal in view.meals if meal["status"] != "seen_only" and meal["kind"] != "drink"]
            assert all(earlier["ended_at"] < later["started_at"] for earlier, later in pairwise(eating))
    view = load_view(views.pop().corrections)
    for action, expected in zip(reversed(actions), reversed(views), strict=True):
        assert action.is_undoable(view)
        view = load_view([*view.corrections, *action.create_undo("me")], validates=False)
        assert (view.meals, view.items, view.days) == (expected.meals, expected.items, expected.days)


@pytest.mark.parametrize(
    ("schedule", "has_conflict"),
    [
        ((), False),
        (((12, 30, "hamburger"),), False),
        (((12, 6, "pizza"), (12.4, 6, "apple slices")), False),
        (((11.5, 90, "pizza"),), True),
    ],
    ids=["gone", "other food", "split", "longer"],
)
def test_split_meal_outlasts_other_models(schedule, has_conflict):
    view = load_view([], detect_day(SCHEDULE[1:2]))
    corrections = apply_edit(view, "split", 0, 5)
    expected = load_view(corrections, detect_day(SCHEDULE[1:2])).meals
    meals = load_view(corrections, detect_day(schedule)).meals
    columns = ("meal_id", "started_at", "ended_at", "kind", "status", "kcal")
    assert [[meal[column] for column in columns] for meal in meals] == [
        [meal[column] for column in columns] for meal in expected
    ]
    assert any(CONFLICT_FLAG in meal["flags"] for meal in meals) == has_conflict


def test_added_snack_counts_once_when_models_detect_it():
    view = load_view([], detect_day(()))
    (meal,) = load_view(add_toast(view, view.frames[30:35]), detect_day(((12, 12, "pizza"),))).meals
    assert (meal["grams"], meal["machine_grams"], CONFLICT_FLAG in meal["flags"]) == (50, 300, False)


def test_edits_and_exclusion_follow_corrected_clock():
    view = load_view([])
    exclusion = DayReview(view, view.frames[0].local_date).create_exclusion(view.frames[:3], "me")
    participant = Participant(
        periods=(Period(correction=timedelta(hours=2)),), private_camera_ranges=list_private_ranges([exclusion])
    )
    shifted = load_view(add_toast(view, view.frames[70:72]), replace(detect_day(SCHEDULE), participant=participant))
    assert list(shifted.frames_by_id) == list(view.frames_by_id)[3:]
    assert (shifted.meals[-1]["local_start"], shifted.meals[-1]["grams"]) == (get_time(0, 16), 50)

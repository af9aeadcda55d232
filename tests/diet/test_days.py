"""Wear time, valid days, and the means and flags of a participant."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from platelog.cameras.image_statistics import compute_image_statistics
from platelog.diet.catalogue import load_shipped_catalogue
from platelog.diet.days import summarize_days
from platelog.diet.hei import HEI_INPUTS, compute_hei_scores
from platelog.diet.mixtures import build_item_columns
from platelog.diet.participants import score_waves
from platelog.schemas.enrolment import Participant, Period, TimeRange
from platelog.schemas.settings import Settings
from platelog.training.simulator import render_random_room
from tests.support import MORNING, make_frame, make_item, make_timed_frames, resolve_timed_frames

TWELVE_HOURS = range(0, 721, 4)
MINUTES_PER_DAY = 24 * 60


def build_day_and_meals(
    minutes=TWELVE_HOURS, statuses=("measured",), food="white rice", grams=500, kind="meal", day_offset=0
):
    """Return the row and the meals of a day with frames at `minutes` and one meal for day of `statuses`."""
    frames = make_timed_frames(minute + MINUTES_PER_DAY * day_offset for minute in minutes)
    item = build_item_columns(make_item(food, grams), grams, load_shipped_catalogue())
    item |= {"local_date": frames[0].local_time.date(), "kind": kind}
    meals = [item | {"status": status, "kcal_imputed": None} for status in statuses]
    (row,) = summarize_days("P", frames, meals, [item] * statuses.count("measured"), Settings())
    return row, meals


def build_day(*arguments, **options):
    return build_day_and_meals(*arguments, **options)[0]


def summarize_frames(frames, participant=None, **settings):
    """Return the rows in `days` for `frames` without any meal."""
    return summarize_days("P", resolve_timed_frames(frames, participant, **settings), [], [], Settings())


def score_days(*days, **attributes):
    """Return the rows in `participants` for `days`, which are results of `build_day_and_meals`."""
    meals = [meal for _, day_meals in days for meal in day_meals]
    return score_waves("P", Participant(**attributes), [row for row, _ in days], meals, Settings())


def test_valid_day_needs_twelve_hours_of_wear():
    assert (build_day()["wear_hours"], build_day()["valid"]) == (12, True)
    short_day = build_day(range(0, 717, 4))
    assert (short_day["valid"], short_day["invalid_reason"]) == (False, "short_wear")


def test_wear_time_excludes_gaps_darkness_and_stillness():
    worn = [make_frame(minute) for minute in (*range(30), *range(60, 90), *range(120, 150), *range(210, 241))]
    dark = [make_frame(minute, peak_brightness=9) for minute in range(90, 120)]
    still = [make_frame(minute, pose=None if minute == 180 else "on a shelf") for minute in range(150, 210)]
    (row,) = summarize_frames(worn + dark + still)
    assert (row["wear_hours"], row["longest_gap_hours"]) == pytest.approx((119 / 60, 1))
    assert (row["first_wear"], row["last_wear"]) == (MORNING, MORNING + timedelta(hours=4))


@pytest.mark.parametrize(("gain", "max_shift", "hours"), [(1, 3, 0.5), (0.25, 3, 0.5), (0.03, 3, 0), (1, 0, 0)])
def test_non_wear_is_detected_from_noisy_pixels(gain, max_shift, hours):
    room = render_random_room(1, (240, 240))
    rng = np.random.default_rng(0)
    views = (np.roll(room, rng.integers(-max_shift, max_shift + 1, 2), (0, 1))[8:232, 8:232] for _ in range(31))
    images = ((view * gain * rng.uniform(0.98, 1) + rng.normal(0, 3, view.shape)).clip(0, 255) for view in views)
    frames = [
        replace(make_frame(minute), statistics=compute_image_statistics(image.astype(np.uint8)))
        for minute, image in enumerate(images)
    ]
    assert summarize_frames(frames)[0]["wear_hours"] == pytest.approx(hours)


def test_wear_time_excludes_brief_exclusion():
    participant = Participant(exclusions=(TimeRange(MORNING + timedelta(minutes=4), MORNING + timedelta(minutes=5)),))
    assert summarize_frames(map(make_frame, (0, 3, 6, 9)), participant)[0]["wear_hours"] == pytest.approx(0.1)


@pytest.mark.parametrize(("date", "hours"), [((3, 29), 23), ((10, 25), 25)])
@pytest.mark.parametrize("camera", ["Europe/Berlin", "Etc/GMT-1"])
def test_wear_time_is_elapsed_time_across_dst_change(date, hours, camera):
    instants = (datetime(2026, *date, tzinfo=UTC) + timedelta(minutes=minute) for minute in range(-199, 1600, 3))
    camera_times = (instant.astimezone(ZoneInfo(camera)).replace(tzinfo=None, fold=0) for instant in instants)
    frames = [replace(make_frame(index), camera_time=camera_time) for index, camera_time in enumerate(camera_times)]
    zones = {"timezone": "Europe/Berlin", "camera_timezone": None if camera == "Europe/Berlin" else "UTC+1"}
    assert summarize_frames(frames, **zones)[1]["wear_hours"] == pytest.approx(hours)


def test_unmeasured_meal_nulls_totals_except_kcal_measured():
    row = build_day(statuses=("measured", "unmeasured"))
    assert (row["complete"], row["invalid_reason"]) == (False, "unmeasured_meal")
    assert row["kcal_measured"] == build_day()["kcal"] > 0
    assert not {"kcal", "sodium_mg", "hei_total"} & set(row)


def test_unmeasured_drink_is_counted_and_keeps_day_valid():
    _, (meal,) = build_day_and_meals()
    drink = meal | {"kind": "drink", "status": "unmeasured"}
    (row,) = summarize_days("P", make_timed_frames(TWELVE_HOURS), [meal, drink], [meal], Settings())
    assert (row["valid"], row["drinks"], row["unmeasured_drinks"], row["kcal"]) == (True, 1, 1, build_day()["kcal"])
    assert (row["flags"], build_day()["flags"]) == (["unmeasured_drink"], [])


def test_seen_only_meal_does_not_affect_day():
    assert build_day(statuses=("measured", "seen_only")) == build_day()


@pytest.mark.parametrize(
    "episodes",
    [{"statuses": ()}, {"statuses": ("seen_only",)}, {"kind": "drink", "food": "cola"}, {"grams": 0}],
    ids=["no_episode", "seen_only", "drink_only", "nothing_consumed"],
)
def test_worn_day_without_eating_is_invalid_and_excluded_from_means(episodes):
    row, meals = build_day_and_meals(day_offset=1, **episodes)
    assert (row["valid"], row["invalid_reason"], row["flags"]) == (False, "no_eating", ["no_eating"])
    assert not {"grams", "kcal", "sodium_mg", "hei_total"} & set(row)
    (scored,) = score_days(build_day_and_meals(), (row, meals))
    assert (scored["valid_days"], scored["days_lost"], scored["days_no_eating"]) == (1, 1, 1)
    assert scored["mean_kcal"] == scored["mean_kcal_imputed"] == build_day()["kcal"]
    assert score_days((row, meals))[0]["null_reason"] == "no valid day: 1 with no eating found"


def test_short_wear_takes_precedence_over_no_eating():
    row = build_day(range(60), statuses=())
    assert (row["invalid_reason"], row.get("kcal")) == ("short_wear", None)


def test_participant_hei_uses_sum_of_valid_days():
    days = build_day_and_meals(food="broccoli"), build_day_and_meals(food="pepperoni pizza", day_offset=1)
    (row,) = score_days(*days, build_day_and_meals(range(60), food="steak", day_offset=2))
    valid_days = [day for day, _ in days]
    totals = {name: sum(day[name] for day in valid_days) for name in HEI_INPUTS}
    expected_hei = compute_hei_scores(totals)["hei_total"]
    assert (row["days"], row["valid_days"], row["days_short_wear"], row["hei_total"]) == (3, 2, 1, expected_hei)
    assert abs(expected_hei - sum(day["hei_total"] for day in valid_days) / 2) > 1
    assert row["mean_kcal"] == row["mean_kcal_imputed"] == pytest.approx(sum(day["kcal"] for day in valid_days) / 2)


def test_imputed_mean_includes_days_with_unmeasured_meal():
    day, meals = build_day_and_meals(statuses=("measured", "unmeasured", "unmeasured"), day_offset=1)
    (row,) = score_days(build_day_and_meals(), (day, [meal | {"kcal_imputed": meal["kcal"]} for meal in meals]))
    assert (row["valid_days"], row["days_lost"], row["days_unmeasured_meal"]) == (1, 1, 1)
    assert row["mean_kcal_imputed"] == pytest.approx(2 * row["mean_kcal"])


def test_null_mean_has_reason():
    (row,) = score_days(build_day_and_meals(range(60), ()), build_day_and_meals(statuses=("unmeasured",), day_offset=1))
    assert not {"mean_kcal", "mean_kcal_imputed"} & set(row)
    assert row["null_reason"] == "no valid day: 1 worn under 12 h, 1 with an unmeasured meal"


def test_each_wave_has_its_own_mean():
    first = build_day_and_meals()
    second, meals = build_day_and_meals(grams=1000, day_offset=1)
    rows = score_days(first, (second | {"wave": "2"}, meals), periods=(Period("1"), Period("2"), Period("3")))
    assert [row.get("mean_kcal") for row in rows] == [first[0]["kcal"], second["kcal"], None]


@pytest.mark.parametrize(
    ("kcal", "has_body_data", "expected_flags"),
    [
        (1380, True, ["implausibly_low"]),
        (1400, True, []),
        (4380, True, []),
        (4410, True, ["implausibly_high"]),
        (1380, False, []),
        (450, False, ["implausibly_low"]),
    ],
)
def test_misreporting_flags_follow_goldberg_or_fixed_limits(kcal, has_body_data, expected_flags):
    row, meals = build_day_and_meals()
    attributes = {"sex": "male", "age": 25, "weight_kg": 60} if has_body_data else {}
    (scored,) = score_days((row | {"kcal": kcal}, meals), **attributes)
    assert scored["flags"] == expected_flags
    assert scored.get("goldberg_ratio") == (pytest.approx(kcal / 1595.62) if has_body_data else None)

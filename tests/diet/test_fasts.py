"""A confirmed fast, against frames and meals that have changed since."""

from dataclasses import replace
from datetime import timedelta

import pytest

from benchmarks.synthetic_logs import SETTINGS
from platelog.diet.catalogue import load_shipped_catalogue
from platelog.incremental.tables import ParticipantTables
from platelog.schemas.enrolment import Participant, Period
from tests.logs import confirm_fast, make_participant

LUNCH = {13: {"pizza": 300}}


def derive_rows(state, *corrections):
    tables = ParticipantTables.from_state(state, SETTINGS).add_meals(load_shipped_catalogue(), corrections=corrections)
    return tables.add_days().add_scores().rows


@pytest.fixture(scope="module")
def fast():
    return confirm_fast(derive_rows(make_participant("P", {1: {}}))["frames"], "Ada")


def test_confirmed_fast_counts_as_zero_until_undone(fast):
    state = make_participant("P", {0: LUNCH, 1: {}, 2: {}})
    rows = derive_rows(state, fast)
    eating_day, fast_day, unconfirmed_day = rows["days"]
    assert (fast_day["valid"], fast_day["kcal"], fast_day["fast_confirmed_by"]) == (True, 0, "Ada")
    assert unconfirmed_day["invalid_reason"] == "no_eating"
    assert rows["participants"][0]["mean_kcal"] == eating_day["kcal"] / 2
    assert derive_rows(state, fast, fast.create_undo("Ada")) == derive_rows(state)


@pytest.mark.parametrize(
    ("menu", "short"), [(LUNCH, ()), ({13: {}}, ()), ({}, [1])], ids=["meal", "unmeasured", "short"]
)
def test_fast_has_no_effect_on_day_with_meal_or_short_wear(fast, menu, short):
    state = make_participant("P", {1: menu}, short)
    assert derive_rows(state, fast) == derive_rows(state)


@pytest.mark.parametrize(("hours", "expected_day"), [(1, 2), (24, 3), (-23, 1)])
def test_fast_follows_clock_correction(fast, hours, expected_day):
    participant = Participant(periods=(Period(correction=timedelta(hours=hours)),))
    rows = derive_rows(replace(make_participant("P", {0: {}, 1: {}, 2: {}}), participant=participant), fast)
    assert [day["local_date"].day for day in rows["days"] if day["valid"]] == [expected_day]

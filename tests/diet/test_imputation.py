"""The imputed energy and kind of unmeasured occasions, from synthetic inferences."""

from dataclasses import replace

import pytest

from benchmarks.synthetic_logs import Meal, build_state, build_tables
from platelog.diet.imputation import DonorPool
from platelog.schemas.enrolment import Participant, Period, TimeRange
from tests.logs import get_time

APPLE = {"apple slices": 150}
PIZZA = {"pizza": 300}


def make_state(*meals):
    """Return a state of `meals`, each a (day, hour, minutes, foods), with wear from 06:00 to 01:00."""
    wear_sessions = [(get_time(day, 6), get_time(day, 25)) for day in {meal[0] for meal in meals}]
    return build_state(
        "P", wear_sessions, [Meal(get_time(day, hour), foods, minutes) for day, hour, minutes, foods in meals]
    )


def derive_meals(*meals):
    return build_tables(make_state(*meals))["meals"].to_pylist()


def test_dinner_is_imputed_from_dinners_only():
    state = make_state((0, 8, 12, {"oatmeal": 200}), (0, 16, 6, APPLE), (0, 19, 18, PIZZA), (1, 19.5, 12, {}))
    tables = build_tables(state)
    *measured, unmeasured = tables["meals"].to_pylist()
    assert [meal["kcal_imputed"] for meal in measured] == [None] * 3
    assert (unmeasured["kind"], unmeasured["kcal"]) == ("meal", None)
    assert unmeasured["kcal_imputed"] == pytest.approx(measured[2]["kcal"])
    expected_mean = (sum(meal["kcal"] for meal in measured) + measured[2]["kcal"]) / 2
    assert tables["participants"]["mean_kcal_imputed"].to_pylist() == [pytest.approx(expected_mean)]


@pytest.mark.parametrize(
    "donor",
    [(0, 19, 9, APPLE), (0, 13, 12, PIZZA), (0, 19, 60, PIZZA), (0, 19, 12, {"cola": 300})],
    ids=["snack", "other_time_of_day", "other_duration", "drink"],
)
def test_imputation_is_null_without_comparable_donor(donor):
    tables = build_tables(make_state(donor, (1, 19, 12, {})))
    assert [meal["status"] for meal in tables["meals"].to_pylist()] == ["measured", "unmeasured"]
    assert tables["meals"]["kcal_imputed"].to_pylist() == [None, None]
    assert tables["participants"]["mean_kcal_imputed"].to_pylist() == [None]


@pytest.mark.parametrize(("hour", "expected_kind"), [(13, "meal"), (16, "snack"), (22, "snack")])
def test_kind_of_short_occasion_follows_donors_at_its_time(hour, expected_kind):
    meals = derive_meals((0, 13, 12, PIZZA), (0, 16, 6, APPLE), (1, hour, 9, {}))
    assert (meals[-1]["status"], meals[-1]["kind"]) == ("unmeasured", expected_kind)


def test_time_of_day_wraps_at_midnight():
    donor, unmeasured = derive_meals((0, 23.5, 12, PIZZA), (2, 24.5, 12, {}))
    assert unmeasured["kcal_imputed"] == pytest.approx(donor["kcal"])


def test_nearer_donor_has_more_weight():
    near, far, unmeasured = derive_meals((0, 19, 12, PIZZA), (1, 21, 12, {"pizza": 600}), (2, 19, 12, {}))
    assert near["kcal"] < unmeasured["kcal_imputed"] < (near["kcal"] + far["kcal"]) / 2


def test_other_wave_is_no_donor():
    periods = (Period("1", TimeRange(end=get_time(2, 0))), Period("2", TimeRange(start=get_time(3, 0))))
    state = replace(make_state((0, 19, 12, PIZZA), (4, 19, 12, {})), participant=Participant(periods=periods))
    assert build_tables(state)["meals"]["kcal_imputed"].to_pylist() == [None, None]


def test_pool_accepts_rows_of_other_participants():
    (donor,) = derive_meals((0, 19, 12, PIZZA))
    (unmeasured,) = derive_meals((5, 19, 15, {}))
    assert DonorPool.from_meals([donor | {"participant_id": "Q"}]).impute_kcal(unmeasured) == pytest.approx(
        donor["kcal"]
    )
    assert DonorPool.from_meals([]).impute_kcal(unmeasured) is None

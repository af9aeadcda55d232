"""Scores and energy limits by the participant's age."""

from dataclasses import replace

import pytest

from benchmarks.synthetic_logs import build_tables
from platelog.diet.hei import compute_hei_scores
from platelog.schemas.enrolment import Participant
from tests.logs import make_participant

TODDLERS, AGES_2_AND_OVER = "HEI-Toddlers-2020", "HEI-2020"


def derive_rows(menu, **attributes):
    """Return the rows in `days` and `participants` of one day with the meals of `menu`."""
    tables = build_tables(replace(make_participant("P", {0: menu}), participant=Participant(**attributes)))
    return tables["days"].to_pylist() + tables["participants"].to_pylist()


@pytest.mark.parametrize(
    ("age", "expected_standard"), [(1, TODDLERS), (1.99, TODDLERS), (2, AGES_2_AND_OVER), (None, AGES_2_AND_OVER)]
)
def test_hei_standard_follows_age(age, expected_standard):
    day, participant = derive_rows({13: {"pizza": 150, "broccoli": 30}}, age=age)
    expected = compute_hei_scores(day, expected_standard)
    toddler_total = compute_hei_scores(day, TODDLERS)["hei_total"]
    assert abs(toddler_total - compute_hei_scores(day, AGES_2_AND_OVER)["hei_total"]) > 1
    for row in (day, participant):
        assert row["hei_standard"] == expected_standard
        assert {name: row[name] for name in expected} == pytest.approx(expected)


def test_infant_has_intake_but_no_hei():
    day, participant = derive_rows({13: {"oatmeal": 150}}, age=0.75)
    assert participant["mean_kcal"] == day["kcal"] > 0
    assert {row[name] for row in (day, participant) for name in row if name.startswith("hei_")} == {None}
    assert "under 1 year" in participant["null_reason"]


@pytest.mark.parametrize("body", [{}, {"sex": "female"}, {"sex": "female", "weight_kg": 45}])
@pytest.mark.parametrize(("grams", "adult_flag"), [(50, "implausibly_low"), (1200, "implausibly_high")])
def test_energy_limits_apply_only_to_adults(body, grams, adult_flag):
    menu = {13: {"pizza": grams}, 19: {"pizza": grams}}
    flags = [derive_rows(menu, age=age, **body)[1]["flags"] for age in (1.5, 17.9, 18)]
    assert flags == [[], [], [adult_flag]]

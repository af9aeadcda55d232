"""Healthiness of meals and participants, referral to a dietitian, and the population HEI."""

from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.diet.days import sum_amounts
from platelog.diet.hei import compute_hei_scores, compute_population_hei
from platelog.diet.meals import compute_meal_totals
from platelog.diet.mixtures import build_item_columns
from platelog.diet.nutrient_profile import compute_profile_score, score_criteria
from platelog.diet.participants import score_waves
from platelog.schemas.enrolment import Participant
from platelog.schemas.settings import Settings
from tests.support import make_item


def make_item_row(food, grams=200, healthiness=None):
    return build_item_columns(make_item(food, grams, healthiness=healthiness), grams, load_shipped_catalogue())


def score_participant(daily_scores, foods=("broccoli", "whole apple", "lentils"), invalid_days=(), **settings):
    """Return the row in `participants` for days with `foods`. `daily_scores` has score day's list of meal scores."""
    totals = sum_amounts([make_item_row(food) for food in foods])
    days, meals = [], []
    for day_index, scores in enumerate(daily_scores):
        local_date = date(2026, 6, 1) + timedelta(day_index)
        reason = "short_wear" if day_index in invalid_days else None
        day = {"local_date": local_date, "wave": "1", "valid": not reason, "invalid_reason": reason, "kcal_measured": 1}
        days.append(day | totals)
        meal = {"local_date": local_date, "kind": "meal", "status": "measured", "kcal": 1}
        meals += [meal | {"healthiness": score} for score in scores]
    return score_waves("P", Participant(), days, meals, Settings(**settings))[0]


def test_healthiness_has_mean_interval_and_trend():
    row = score_participant([[40, 44], [50, 42], [44, 56, None], [10]], invalid_days=[3])
    assert (row["scored_meals"], row["healthiness"], row["low_meal_share"]) == pytest.approx((6, 46, 4 / 6))
    expected = stats.ttest_1samp([42, 46, 50], 0).confidence_interval()
    assert (row["healthiness_low"], row["healthiness_high"]) == pytest.approx(tuple(expected))
    assert (row["healthiness_trend"], row["healthiness_trend_se"]) == pytest.approx((4, 0), abs=1e-6)


def test_referral_needs_three_valid_days():
    row = score_participant([[20], [20], [20]], invalid_days=[1])
    assert (row["healthiness"], row.get("needs_review"), row.get("healthiness_trend")) == (20, None, None)
    assert row["review_reason"] == "screening needs 3 valid days, and there are 2"
    assert "healthiness_low" not in score_participant([[20, 30]])


def test_referral_states_its_reasons():
    assert [score_participant([[60]] * 3)[name] for name in ("needs_review", "review_reason")] == [False, None]
    assert score_participant([[60]] * 3, healthiness_threshold=61)["needs_review"] is True
    assert (
        score_participant([[40]] * 3)["review_reason"]
        == "mean healthiness 40.0 is under 45; 100% of meals score under 45"
    )
    row = score_participant([[60]] * 3, ["bacon"])
    assert row["hei_weakest"] == ["hei_whole_grains", "hei_dairy", "hei_sodium"]
    assert row["review_reason"].endswith("is under 45, and weakest in whole grains, dairy, sodium")


def test_meal_healthiness_is_weighted_by_food_grams_without_drinks():
    meal = compute_meal_totals(
        [make_item_row("bacon", 300, 20), make_item_row("broccoli", 100, 60), make_item_row("water", 500)], 0.4
    )
    assert meal["healthiness"] == pytest.approx(30)
    assert meal["healthiness_reason"].startswith(("high in salt", "dense in energy"))
    assert meal["carb_g_high"] == pytest.approx((meal["carb_g"] + 5) * np.exp(0.4) - 5)
    assert "low in salt" in compute_meal_totals([make_item_row("whole apple", 100, 65)], 0.4)["healthiness_reason"]
    assert compute_meal_totals([make_item_row("cola")], 0.4)["healthiness"] is None


def test_profile_score_ranks_vegetables_and_fruit_above_fast_food():
    healthy_foods = ("broccoli", "raw carrots", "whole apple", "watermelon", "garden salad")
    fast_foods = ("bacon", "pepperoni pizza", "french fries", "chocolate cake", "hamburger")
    scores = {food: compute_profile_score(make_item_row(food)) for food in healthy_foods + fast_foods}
    assert min(map(scores.get, healthy_foods)) > max(map(scores.get, fast_foods))


@given(st.sampled_from(load_shipped_catalogue().names), st.floats(1, 2000))
def test_criteria_are_in_unit_range_and_independent_of_portion(food, grams):
    scores = score_criteria(make_item_row(food, grams))
    assert all(0 <= score <= 1 for score in scores.values())
    assert scores == pytest.approx(score_criteria(make_item_row(food, 100)))


def test_population_hei_scores_mean_intake():
    greens, pizza = (sum_amounts([make_item_row(food)]) for food in ("broccoli", "pepperoni pizza"))
    days = [greens | {"participant_id": "A"}] + [pizza | {"participant_id": "B"}] * 3
    assert compute_population_hei(days) == pytest.approx(compute_hei_scores(sum_amounts([greens, pizza])))
    assert compute_population_hei([days[0] | {"sodium_mg": None}, *days])["hei_total"] is None
    assert compute_population_hei([])["hei_total"] is None

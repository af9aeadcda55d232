"""Computes a participant's mean healthiness, and whether they should be referred to a dietitian."""

from collections.abc import Sequence

import numpy as np
import scipy

from platelog.diet.days import group_by_date
from platelog.diet.hei import find_weakest_components
from platelog.schemas.records import Row
from platelog.schemas.settings import Settings
from platelog.schemas.tables import MIN_REFERRAL_DAYS

_UPPER_QUANTILE = 0.975  # Of a two-sided 95% confidence interval.
_MAX_LOW_MEAL_FRACTION = 0.5


def assess_referral(row: Row, meals: Sequence[Row], settings: Settings) -> Row:
    """Return the healthiness and review columns of `participants`.

    `row` has the participant's `valid_days` and HEI columns, and `meals` are the meals of the valid days.
    """
    scored_meals = [meal for meal in meals if meal.get("healthiness") is not None]
    columns: Row = {"scored_meals": len(scored_meals), "hei_weakest": find_weakest_components(row)}
    if scored_meals:
        is_low = [meal["healthiness"] < settings.healthiness_threshold for meal in scored_meals]
        columns |= _summarize_healthiness(scored_meals) | {"low_meal_share": float(np.mean(is_low))}
    return columns | _evaluate_referral(row | columns, settings)


def _summarize_healthiness(meals: Sequence[Row]) -> Row:
    """Return the mean healthiness of `meals` and, given enough days, its confidence interval and trend per day.

    The meals of one day are not independent, so the standard error is computed from the differences between days.
    """
    meals_by_date = group_by_date(meals)
    day_count = len(meals_by_date)
    daily_scores = [[meal["healthiness"] for meal in day_meals] for day_meals in meals_by_date.values()]
    score_sums, meal_counts = np.array([(sum(scores), len(scores)) for scores in daily_scores]).T
    mean = float(score_sums.sum() / meal_counts.sum())
    row = {"healthiness": mean}
    if day_count > 1:
        critical_value = scipy.stats.t.ppf(_UPPER_QUANTILE, day_count - 1)
        half_width = float(critical_value * scipy.stats.sem(score_sums - mean * meal_counts) / meal_counts.mean())
        row |= {"healthiness_low": mean - half_width, "healthiness_high": mean + half_width}
    if day_count >= MIN_REFERRAL_DAYS:
        ordinals = np.array([local_date.toordinal() for local_date in meals_by_date])
        (slope, _), covariance = np.polyfit(ordinals - ordinals.min(), score_sums / meal_counts, deg=1, cov=True)
        row |= {"healthiness_trend": float(slope), "healthiness_trend_se": float(np.sqrt(covariance[0, 0]))}
    return row


def _evaluate_referral(row: Row, settings: Settings) -> Row:
    """Return `needs_review` and `review_reason`, or only the reason if `row` has too little data to decide."""
    healthiness, hei = row.get("healthiness"), row.get("hei_total")
    if row["valid_days"] < MIN_REFERRAL_DAYS:
        return {"review_reason": f"screening needs {MIN_REFERRAL_DAYS} valid days, and there are {row['valid_days']}"}
    if healthiness is None and hei is None:
        return {"review_reason": "the valid days have neither a scored meal nor an HEI score"}
    threshold = settings.healthiness_threshold
    reasons = []
    if healthiness is not None and healthiness < threshold:
        reasons.append(f"mean healthiness {healthiness:.1f} is under {threshold:g}")
    if row.get("low_meal_share", 0) > _MAX_LOW_MEAL_FRACTION:
        reasons.append(f"{row['low_meal_share']:.0%} of meals score under {threshold:g}")
    if hei is not None and hei < settings.hei_threshold:
        weakest = ", ".join(column.removeprefix("hei_").replace("_", " ") for column in row["hei_weakest"])
        reasons.append(f"{row['hei_standard']} {hei:.1f} is under {settings.hei_threshold:g}, and weakest in {weakest}")
    return {"needs_review": bool(reasons), "review_reason": "; ".join(reasons) or None}

"""Builds a participant's rows in `participants`, one for each study wave, from their days and meals."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from platelog.diet.days import build_hei_columns, sum_amounts
from platelog.diet.imputation import is_unmeasured_eating
from platelog.diet.misreporting import assess_misreporting
from platelog.diet.referral import assess_referral
from platelog.schemas.enrolment import Participant
from platelog.schemas.records import Row
from platelog.schemas.settings import Settings
from platelog.schemas.tables import DIET_SCORE_NAMES, INVALID_REASONS, MACRONUTRIENTS


def score_waves(
    participant_id: str, participant: Participant, days: Sequence[Row], meals: Sequence[Row], settings: Settings
) -> list[Row]:
    """Return a row for each wave of `participant`. `days` and the imputed `meals` are their rows of all waves."""
    rows = []
    for wave in dict.fromkeys(period.wave for period in participant.periods):
        wave_days = [day for day in days if day["wave"] == wave]
        valid_dates = {day["local_date"] for day in wave_days if day["valid"]}
        wearer = participant.select_wave(wave)
        row: Row = {"participant_id": participant_id, "wave": wave, "flags": []}
        row |= {"site": wearer.site, "sex": wearer.sex, "age": wearer.age, "weight_kg": wearer.weight_kg}
        row["attributes"] = [{"name": name, "value": value} for name, value in sorted(wearer.attributes.items())]
        row |= _count_days(wave_days)
        row |= _compute_means(wave_days, settings, wearer.age)
        row |= _compute_imputed_mean(wave_days, meals)
        row |= assess_referral(row, [meal for meal in meals if meal["local_date"] in valid_dates], settings)
        if row["valid_days"]:
            row |= assess_misreporting(row["mean_kcal"], row["valid_days"], wearer)
        rows.append(row)
    return rows


def _count_days(days: Sequence[Row]) -> Row:
    valid_count = sum(day["valid"] for day in days)
    reason_counts = Counter(day["invalid_reason"] for day in days)
    counts = {"days": len(days), "valid_days": valid_count, "days_lost": len(days) - valid_count}
    return counts | {f"days_{reason}": reason_counts[reason] for reason in INVALID_REASONS}


def _compute_means(days: Sequence[Row], settings: Settings, age_years: float | None) -> Row:
    """Return the mean intake and HEI of the valid `days`, with a `null_reason` if either is unknown.

    The HEI is that of the summed intake, not the mean of the daily scores.
    """
    valid_days = [day for day in days if day["valid"]]
    if not valid_days:
        return {"null_reason": _describe_invalid_days(days, settings)}
    totals = sum_amounts(valid_days)
    known_columns = [column for column in ("kcal", *MACRONUTRIENTS) if totals[column] is not None]
    row = {f"mean_{column}": totals[column] / len(valid_days) for column in known_columns}
    row |= build_hei_columns(totals, age_years)
    for column in DIET_SCORE_NAMES:
        scores = [day[column] for day in valid_days if day.get(column) is not None]
        row[column] = fmean(scores) if scores and len(scores) == sum(day["kcal"] > 0 for day in valid_days) else None
    if not totals["kcal"]:
        row["null_reason"] = "no eating was seen on the valid days"
    elif "hei_standard" not in row:
        row["null_reason"] = "the Healthy Eating Index is not defined under 1 year of age"
    elif row["hei_total"] is None:
        row["null_reason"] = f"one of the study's own foods lacks figures that {row['hei_standard']} needs"
    return row


def _describe_invalid_days(days: Sequence[Row], settings: Settings) -> str:
    """Return the `null_reason` of a wave in which none of `days` is valid."""
    if not days:
        return "no usable frame"
    descriptions = {
        "short_wear": f"worn under {settings.valid_day_hours:g} h",
        "unmeasured_meal": "with an unmeasured meal",
        "no_eating": "with no eating found",
    }
    reason_counts = sorted(Counter(day["invalid_reason"] for day in days).items())
    return "no valid day: " + ", ".join(f"{count} {descriptions[reason]}" for reason, count in reason_counts)


def _compute_imputed_mean(days: Sequence[Row], meals: Sequence[Row]) -> Row:
    """Return `mean_kcal_imputed` over the `days` that are valid or have an unmeasured meal, if every term is known."""
    usable_days = {day["local_date"]: day for day in days if day["invalid_reason"] in (None, "unmeasured_meal")}
    imputed_kcal = [
        meal["kcal_imputed"] for meal in meals if meal["local_date"] in usable_days and is_unmeasured_eating(meal)
    ]
    if not usable_days or None in imputed_kcal:
        return {}
    measured_kcal = sum(day["kcal_measured"] for day in usable_days.values())
    return {"mean_kcal_imputed": (measured_kcal + sum(imputed_kcal)) / len(usable_days)}

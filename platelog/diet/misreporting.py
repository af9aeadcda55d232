"""Flags under- and over-reporting of energy intake by the Goldberg cut-offs, or by fixed limits without body data."""

from bisect import bisect
from math import exp, sqrt

from platelog.schemas.enrolment import Participant
from platelog.schemas.records import Row

# Schofield's equations (FAO/WHO/UNU 2004) for the basal metabolic rate: kcal/day per kg and an intercept, by age band.
_AGE_BAND_LIMITS_YEARS = (3, 10, 18, 30, 60)
_SCHOFIELD_COEFFICIENTS = {
    "male": ((59.512, -30.4), (22.706, 504.3), (17.686, 658.2), (15.057, 692.2), (11.472, 873.1), (11.711, 587.7)),
    "female": ((58.317, -31.1), (20.315, 485.9), (13.384, 692.6), (14.818, 486.6), (8.126, 845.6), (9.082, 658.5)),
}
# Black's factors (2000): a light physical activity level, and three coefficients of variation.
_PHYSICAL_ACTIVITY_LEVEL = 1.55
_DAILY_INTAKE_CV = 0.23
_BASAL_RATE_CV = 0.085
_ACTIVITY_LEVEL_CV = 0.15
_FIXED_KCAL_LIMITS_BY_SEX = {"female": (500.0, 3500.0), "male": (800.0, 4000.0), None: (500.0, 4000.0)}


def assess_misreporting(mean_kcal: float, day_count: int, participant: Participant) -> Row:
    """Return `goldberg_ratio` and `flags`, where defined, for a daily intake of `mean_kcal` over `day_count` days."""
    row: Row = {}
    min_kcal, max_kcal = _FIXED_KCAL_LIMITS_BY_SEX[participant.sex]
    basal_kcal = _estimate_basal_kcal(participant)
    if basal_kcal is not None:
        factor = exp(2 * sqrt(_DAILY_INTAKE_CV**2 / day_count + _BASAL_RATE_CV**2 + _ACTIVITY_LEVEL_CV**2))
        expected_kcal = basal_kcal * _PHYSICAL_ACTIVITY_LEVEL
        min_kcal, max_kcal = expected_kcal / factor, expected_kcal * factor
        row["goldberg_ratio"] = mean_kcal / basal_kcal
    if participant.is_child:
        return row  # Schofield has equations for children, but Black's factors and the fixed limits are for adults.
    flags = {"implausibly_low": mean_kcal < min_kcal, "implausibly_high": mean_kcal > max_kcal}
    return row | {"flags": [flag for flag, is_set in flags.items() if is_set]}


def _estimate_basal_kcal(participant: Participant) -> float | None:
    """Return the basal metabolic rate in kcal/day, or None if sex, age or weight is unknown."""
    if not participant.sex or participant.age is None or not participant.weight_kg:
        return None
    age_band = bisect(_AGE_BAND_LIMITS_YEARS, participant.age)
    kcal_per_kg, intercept_kcal = _SCHOFIELD_COEFFICIENTS[participant.sex][age_band]
    return kcal_per_kg * participant.weight_kg + intercept_kcal

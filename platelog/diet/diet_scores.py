"""The Global Diet Quality Score, the Minimum Dietary Diversity for Women and the share of ultra-processed energy.

Each function takes a day's totals by column name, as numbers or as arrays of days. NaN is unknown.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

MDDW_AGE_RANGE_YEARS = (15, 50)
_MDDW_MIN_GRAMS = 15
_MDDW_MIN_GROUP_COUNT = 5


class _GdqsRule(NamedTuple):
    """Grams under `low` earn the first of `points`. The middle range includes both `low` and `high`."""

    low: float
    high: float
    points: tuple[float, float, float]


_SMALL, _MEDIUM, _LARGE, _LIMITED = (0, 0.25, 0.5), (0, 1, 2), (0, 2, 4), (2, 1, 0)
# The operationalised cut points of Moursi et al. (2021), J Nutr 151:176S, in grams a day.
_HEALTHY_RULES = {
    "citrus": _GdqsRule(24, 69, _MEDIUM),
    "deep_orange_fruit": _GdqsRule(25, 123, _MEDIUM),
    "other_fruit": _GdqsRule(27, 107, _MEDIUM),
    "dark_green_leafy": _GdqsRule(13, 37, _LARGE),
    "cruciferous": _GdqsRule(13, 36, _SMALL),
    "deep_orange_vegetables": _GdqsRule(9, 45, _SMALL),
    "other_vegetables": _GdqsRule(23, 114, _SMALL),
    "legumes": _GdqsRule(9, 42, _LARGE),
    "deep_orange_tubers": _GdqsRule(12, 63, _SMALL),
    "nuts": _GdqsRule(7, 13, _LARGE),
    "whole_grains": _GdqsRule(8, 13, _MEDIUM),
    "liquid_oils": _GdqsRule(2, 7.5, _MEDIUM),
    "fish": _GdqsRule(14, 71, _MEDIUM),
    "poultry": _GdqsRule(16, 44, _MEDIUM),
    "low_fat_dairy": _GdqsRule(33, 132, _MEDIUM),
    "eggs": _GdqsRule(6, 32, _MEDIUM),
}
_UNHEALTHY_RULES = {
    "high_fat_dairy": _GdqsRule(35, 142, _MEDIUM),
    "red_meat": _GdqsRule(9, 46, (0, 1, 0)),
    "processed_meat": _GdqsRule(9, 30, _LIMITED),
    "refined_grains": _GdqsRule(7, 33, _LIMITED),
    "sweets": _GdqsRule(13, 37, _LIMITED),
    "sweetened_drinks": _GdqsRule(57, 180, _LIMITED),
    "juice": _GdqsRule(36, 144, _LIMITED),
    "white_roots": _GdqsRule(27, 107, _LIMITED),
    "deep_fried": _GdqsRule(9, 45, _LIMITED),
}
_MAX_HIGH_FAT_DAIRY_GRAMS = 734  # More earns no point.

# The ten groups of FAO's guide, each as a union of GDQS groups.
_MDDW_GROUPS = (
    ("whole_grains", "refined_grains", "white_roots"),
    ("legumes",),
    ("nuts",),
    ("low_fat_dairy", "high_fat_dairy"),
    ("red_meat", "processed_meat", "poultry", "fish"),
    ("eggs",),
    ("dark_green_leafy",),
    ("deep_orange_fruit", "deep_orange_vegetables", "deep_orange_tubers"),
    ("cruciferous", "other_vegetables"),
    ("citrus", "other_fruit"),
)


def compute_diet_scores(totals: Mapping[str, Any], is_mddw_population: Any = True) -> dict[str, np.ndarray]:
    """Return the score columns of `days`. `mddw` is 1 or 0, and NaN where `is_mddw_population` is False."""

    def get_grams(group: str) -> np.ndarray:
        return np.asarray(totals[f"gdqs_{group}_g"], float)

    def score_group(group: str, rule: _GdqsRule) -> np.ndarray:
        grams = get_grams(group)
        points = np.take(rule.points, (grams >= rule.low).astype(int) + (grams > rule.high))
        is_excessive = group == "high_fat_dairy" and grams > _MAX_HIGH_FAT_DAIRY_GRAMS
        return np.where(np.isnan(grams), np.nan, np.where(is_excessive, 0, points))

    plus, minus = (
        np.sum([score_group(*item) for item in rules.items()], axis=0) for rules in (_HEALTHY_RULES, _UNHEALTHY_RULES)
    )
    mddw_grams = np.array([sum(map(get_grams, groups)) for groups in _MDDW_GROUPS])
    group_count = np.heaviside(mddw_grams - _MDDW_MIN_GRAMS, 1).sum(axis=0)
    kcal = np.asarray(totals["kcal"], float)
    ultra_processed_fraction = np.asarray(totals["ultra_processed_kcal"], float) / np.where(kcal > 0, kcal, np.nan)
    return {
        "gdqs": plus + minus,
        "gdqs_plus": plus,
        "gdqs_minus": minus,
        "mddw_groups": group_count,
        "mddw": np.where(is_mddw_population, np.heaviside(group_count - _MDDW_MIN_GROUP_COUNT, 1), np.nan),
        "ultra_processed_percent": 100 * np.minimum(ultra_processed_fraction, 1),
    }


def is_mddw_population(sex: str | None, age_years: float | None) -> bool:
    """Return False if the participant is known not to be a woman of 15 to 49, for whom MDD-W is defined."""
    return sex != "male" and (age_years is None or MDDW_AGE_RANGE_YEARS[0] <= age_years < MDDW_AGE_RANGE_YEARS[1])

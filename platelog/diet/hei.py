"""The Healthy Eating Index 2020 and its version for toddlers, as the National Cancer Institute scores them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from platelog.schemas.nutrients import HEI_2020, HEI_COMPONENTS, HEI_TODDLERS_2020
from platelog.schemas.records import Row

_PER_1000_KCAL = 1000
_PERCENT = 100
_KCAL_PER_TSP_SUGAR = 16
_KCAL_PER_G_FAT = 9
_WEAKEST_COMPONENT_COUNT = 3
_POINT_DECIMALS = 6  # So that rounding error does not break a tie between components.


@dataclass(frozen=True)
class _ScoringRule:
    """Points increase linearly from `worst` to `best` in the density `scale * sum(numerators) / denominator`."""

    numerators: tuple[str, ...]
    worst: float
    best: float
    scale: float = _PER_1000_KCAL
    denominator: str = "kcal"

    def compute_score_fraction(self, totals: Mapping[str, Any]) -> np.ndarray:
        """Return the fraction of the maximum points that `totals` earn, or NaN where an input is unknown."""
        kcal, numerator, denominator = (
            _sum_values(totals, *names) for names in (["kcal"], self.numerators, [self.denominator])
        )
        density = self.scale * numerator / np.where(denominator == 0, 1, denominator)
        fraction = np.clip((density - self.worst) / (self.best - self.worst), 0, 1)
        fraction = np.where(denominator == 0, numerator > 0, fraction)  # Any unsaturated fat alone is the best ratio.
        fraction = np.where(kcal == 0, 0, fraction)  # Fasting earns no points for moderation.
        return np.where(np.isnan(kcal + numerator + denominator), np.nan, fraction)


# Legumes count twice, as vegetables and as protein foods.
_PLANT_PROTEINS = ("nut_seed_oz", "soy_oz", "protein_legume_oz")
_SEAFOOD = ("seafood_high_omega3_oz", "seafood_low_omega3_oz")
_UNSATURATED_FATS = ("monounsaturated_fat_g", "polyunsaturated_fat_g")

_HEI_2020_RULES = {
    "hei_total_fruits": _ScoringRule(("fruit_total_cup",), 0, 0.8),
    "hei_whole_fruits": _ScoringRule(("fruit_citrus_melon_berry_cup", "fruit_other_cup"), 0, 0.4),
    "hei_total_vegetables": _ScoringRule(("vegetable_total_cup", "vegetable_legume_cup"), 0, 1.1),
    "hei_greens_and_beans": _ScoringRule(("vegetable_dark_green_cup", "vegetable_legume_cup"), 0, 0.2),
    "hei_whole_grains": _ScoringRule(("grain_whole_oz",), 0, 1.5),
    "hei_dairy": _ScoringRule(("dairy_total_cup",), 0, 1.3),
    "hei_total_protein_foods": _ScoringRule(("meat_poultry_seafood_oz", "egg_oz", *_PLANT_PROTEINS), 0, 2.5),
    "hei_seafood_and_plant_proteins": _ScoringRule(_SEAFOOD + _PLANT_PROTEINS, 0, 0.8),
    "hei_fatty_acids": _ScoringRule(_UNSATURATED_FATS, 1.2, 2.5, scale=1, denominator="saturated_fat_g"),
    "hei_refined_grains": _ScoringRule(("grain_refined_oz",), 4.3, 1.8),
    "hei_sodium": _ScoringRule(("sodium_mg",), 2000, 1100),
    "hei_added_sugars": _ScoringRule(("added_sugar_tsp",), 26, 6.5, scale=_PERCENT * _KCAL_PER_TSP_SUGAR),
    "hei_saturated_fats": _ScoringRule(("saturated_fat_g",), 16, 8, scale=_PERCENT * _KCAL_PER_G_FAT),
}
# The densities that score no points and all points at 12 to 23 months.
_TODDLER_CUT_POINTS = {
    "hei_total_fruits": (0, 0.7),
    "hei_whole_fruits": (0, 0.3),
    "hei_total_vegetables": (0, 0.9),
    "hei_greens_and_beans": (0, 0.1),
    "hei_whole_grains": (0, 1.5),
    "hei_dairy": (0, 2.0),
    "hei_total_protein_foods": (0, 2.0),
    "hei_seafood_and_plant_proteins": (0, 0.5),
    "hei_fatty_acids": (0.9, 1.5),
    "hei_refined_grains": (3.4, 1.5),
    "hei_sodium": (1700, 1100),
    "hei_added_sugars": (13.8, 0),
    "hei_saturated_fats": (18.2, 12.2),
}
_RULES_BY_STANDARD = {
    HEI_2020: _HEI_2020_RULES,
    HEI_TODDLERS_2020: {
        name: replace(_HEI_2020_RULES[name], worst=worst, best=best)
        for name, (worst, best) in _TODDLER_CUT_POINTS.items()
    },
}

HEI_INPUTS = frozenset(name for rule in _HEI_2020_RULES.values() for name in (*rule.numerators, rule.denominator))
"""The constituents that the index reads."""


def select_hei_standard(age_years: float | None) -> str | None:
    """Return the `hei_standard` for `age_years`: HEI-2020 if it is unknown, and None for an infant, who has no HEI."""
    if age_years is None or age_years >= 2:
        return HEI_2020
    return HEI_TODDLERS_2020 if age_years >= 1 else None


def compute_hei_scores(totals: Mapping[str, float | None], standard: str = HEI_2020) -> dict[str, float | None]:
    """Return `hei_total` and the 13 components by `standard`, from constituents summed over any period.

    A constituent that is absent, None or NaN is unknown, and so is every score that needs it.
    """
    return {
        name: None if math.isnan(score) else float(score)
        for name, score in compute_hei_arrays(totals, standard).items()
    }


def compute_hei_arrays(totals: Mapping[str, Any], standard: str) -> dict[str, np.ndarray]:
    """Return the scores of `compute_hei_scores` for `totals` that are arrays of days. NaN is unknown."""
    scores = {
        component.name: _RULES_BY_STANDARD[standard][component.name].compute_score_fraction(totals)
        * component.max_points
        for component in HEI_COMPONENTS
    }
    return {"hei_total": _sum_values(scores, *scores), **scores}


def find_weakest_components(scores: Mapping[str, float | None]) -> list[str] | None:
    """Return up to three components that lose the most points in `scores`, worst first. None for an unknown total."""
    if scores.get("hei_total") is None:
        return None
    lost_points = {
        component.name: round(component.max_points - (scores[component.name] or 0), _POINT_DECIMALS)
        for component in HEI_COMPONENTS
    }
    worst_first = sorted(lost_points, key=lambda name: -lost_points[name])
    return [name for name in worst_first[:_WEAKEST_COMPONENT_COUNT] if lost_points[name]]


def compute_population_hei(days: Iterable[Row], standard: str = HEI_2020) -> dict[str, float | None]:
    """Return the scores of `days` by the population ratio method, in which each `participant_id` has equal weight."""
    days_by_participant = defaultdict(list)
    for day in days:
        days_by_participant[day["participant_id"]].append(day)
    totals: dict[str, float] = defaultdict(float)
    for participant_days in days_by_participant.values():
        for name in HEI_INPUTS:
            amounts = [math.nan if day.get(name) is None else day[name] for day in participant_days]
            totals[name] += sum(amounts) / len(amounts)
    return compute_hei_scores(totals, standard)


def _sum_values(values: Mapping[str, Any], *names: str) -> np.ndarray:
    """Return the sum of the `values` with the keys `names`. One that is absent or None counts as NaN."""
    return sum((np.asarray(values.get(name), float) for name in names), np.zeros(()))

"""Scores a meal's nutrient profile by the four criteria of Sudo et al. (2020). The cut points are the project's own."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from platelog.diet.catalogue import Catalogue
from platelog.schemas.nutrients import CONSTITUENT_NAMES

Amounts = Mapping[str, Any]
"""`grams` and the constituents, as numbers or as arrays. An unknown amount is NaN."""

_KCAL_PER_GRAM = {"protein_g": 4, "fat_g": 9, "carb_g": 4}
_ENERGY_FRACTION_RANGES = {"protein_g": (0.10, 0.35), "fat_g": (0.20, 0.35), "carb_g": (0.45, 0.65)}
_LIMITED_KCAL_PER_UNIT = {"saturated_fat_g": 9, "added_sugar_tsp": 16}
_MAX_LIMITED_ENERGY_FRACTION = 0.1
_WORST_KCAL_PER_GRAM = 3.5
_WORST_SODIUM_MG_PER_100_G = 600
_BEST_PLANT_CUPS_PER_100_G = 0.6
_BEST_FIBRE_G_PER_1000_KCAL = 28
_LOW_SCORE_THRESHOLD = 0.35
_HIGH_SCORE_THRESHOLD = 0.7
_EPSILON = 1e-9
# The phrases for a low and for a high score, by criterion.
_DESCRIPTIONS = {
    "energy": ("dense in energy", "light for its weight"),
    "balance": ("unbalanced in protein, fat and carbohydrate", "balanced in protein, fat and carbohydrate"),
    "salt": ("high in salt", "low in salt"),
    "plants": ("poor in vegetables, fruit and fibre", "rich in vegetables, fruit or fibre"),
}


def score_criteria(amounts: Amounts) -> dict[str, Any]:
    """Return each criterion's score, from 0 (worst) to 1 (best). No score depends on the size of the meal."""
    grams = np.maximum(amounts["grams"], _EPSILON)
    kcal = np.maximum(amounts["kcal"], _EPSILON)
    vegetable_cups = amounts["vegetable_total_cup"] - amounts["vegetable_potato_cup"] + amounts["vegetable_legume_cup"]
    plant_cups = vegetable_cups + amounts["fruit_total_cup"] - amounts["fruit_juice_cup"]
    plant_score = _score_linearly(100 * plant_cups / grams, worst=0, best=_BEST_PLANT_CUPS_PER_100_G)
    fibre_score = _score_linearly(1000 * amounts["fibre_g"] / kcal, worst=0, best=_BEST_FIBRE_G_PER_1000_KCAL)
    return {
        "energy": _score_linearly(kcal / grams, worst=_WORST_KCAL_PER_GRAM, best=0),
        "balance": _score_linearly(_compute_imbalance(amounts, kcal), worst=1, best=0),
        "salt": _score_linearly(100 * amounts["sodium_mg"] / grams, worst=_WORST_SODIUM_MG_PER_100_G, best=0),
        "plants": (plant_score + fibre_score) / 2,
    }


def compute_profile_score(amounts: Amounts) -> Any:
    """Return the mean of the criteria's scores. The ranker's computed training ranks are ranks of this value."""
    return np.mean(list(score_criteria(amounts).values()), axis=0)


def score_foods(grams_by_index: Mapping[int, float], catalogue: Catalogue, measured_amounts: Amounts) -> float:
    """Return the profile score of a meal with `grams_by_index` of the foods in `catalogue`.

    `measured_amounts` are totals that were measured for the whole meal. They override the sums from the catalogue.
    """
    totals = np.array(list(grams_by_index.values())) @ catalogue.per_gram[list(grams_by_index)]
    amounts = {"grams": sum(grams_by_index.values()), **dict(zip(CONSTITUENT_NAMES, totals, strict=True))}
    return float(compute_profile_score({**amounts, **measured_amounts}))


def describe_healthiness(amounts: Amounts, is_above_average: bool) -> str | None:
    """Return up to two criteria that explain the score and one that opposes it, or None if all are unknown."""
    scores = sorted((score, criterion) for criterion, score in score_criteria(amounts).items() if not np.isnan(score))
    if not scores:
        return None
    weaknesses = [_DESCRIPTIONS[criterion][0] for score, criterion in scores if score < _LOW_SCORE_THRESHOLD]
    strengths = [_DESCRIPTIONS[criterion][1] for score, criterion in reversed(scores) if score > _HIGH_SCORE_THRESHOLD]
    supporting, opposing = (strengths, weaknesses) if is_above_average else (weaknesses, strengths)
    clauses = ["; ".join(supporting[:2]), *opposing[:1]]
    return "; but ".join(filter(None, clauses)) or "no criterion stands out"


def _compute_imbalance(amounts: Amounts, kcal: Any) -> Any:
    """Return the energy fractions outside the macronutrient ranges and above the fat and sugar limits, summed."""
    energies = {name: kcal_per_gram * amounts[name] for name, kcal_per_gram in _KCAL_PER_GRAM.items()}
    total_energy = np.maximum(sum(energies.values()), _EPSILON)
    fractions = {name: energy / total_energy for name, energy in energies.items()}
    out_of_range = sum(
        abs(fraction - np.clip(fraction, *_ENERGY_FRACTION_RANGES[name])) for name, fraction in fractions.items()
    )
    above_limit = sum(
        np.maximum(kcal_per_unit * amounts[name] / kcal - _MAX_LIMITED_ENERGY_FRACTION, 0)
        for name, kcal_per_unit in _LIMITED_KCAL_PER_UNIT.items()
    )
    return out_of_range + above_limit


def _score_linearly(value: Any, worst: float, best: float) -> Any:
    return np.clip((value - worst) / (best - worst), 0, 1)

"""Finds the amounts in a correction that are likely to be typing errors."""

from collections.abc import Iterator, Sequence

from platelog.diet.catalogue import Catalogue
from platelog.diet.meals import is_implausible
from platelog.schemas.corrections import CorrectedFood

_MAX_TYPICAL_PORTIONS = 5
_MAX_FOOD_GRAMS = 1500
# Below both of these, several portions of a garnish or a spread are ordinary.
_MINOR_GRAMS = 500
_MINOR_KCAL = 500
_MAX_CHANGE_FACTOR = 8  # An extra or missing digit is a factor of about 10.


def find_suspect_amounts(
    foods: Sequence[CorrectedFood], originals: Sequence[CorrectedFood | None], catalogue: Catalogue
) -> Iterator[str]:
    """Yield a sentence for each amount that needs confirmation.

    `originals` has the food that each of `foods` was edited from, or None if it was added.
    """
    for food, original in zip(foods, originals, strict=True):
        name = food.candidates[0].food
        grams = food.grams_served
        kcal_per_gram = compute_energy_density(food, catalogue)
        if original and original.candidates[0].food == name and original.grams_served == grams:
            continue
        typical_grams = catalogue.typical_g[catalogue.get_index(name)]
        previous_grams = original.grams_served if original else grams
        is_minor = grams < _MINOR_GRAMS and grams * kcal_per_gram < _MINOR_KCAL
        if grams > min(_MAX_TYPICAL_PORTIONS * typical_grams, _MAX_FOOD_GRAMS) and not is_minor:
            yield f"{grams:,.0f} g of {name} is far above its typical portion of {typical_grams:,.0f} g."
        elif max(grams, previous_grams) > _MAX_CHANGE_FACTOR * min(grams, previous_grams):
            yield f"{grams:,.0f} g of {name} is far from the previous {previous_grams:,.0f} g."
    totals = {"grams": sum(food.grams_eaten for food in foods), "kcal": sum_eaten_kcal(foods, catalogue)}
    if is_implausible(totals):
        yield f"{totals['kcal']:,.0f} kcal in {totals['grams']:,.0f} g is implausible for one meal."


def sum_eaten_kcal(foods: Sequence[CorrectedFood], catalogue: Catalogue) -> float:
    return sum(food.grams_eaten * compute_energy_density(food, catalogue) for food in foods)


def compute_energy_density(food: CorrectedFood, catalogue: Catalogue) -> float:
    """Return the kcal in one gram of the mixture of the candidates of `food`."""
    return sum(candidate.weight * get_kcal_per_gram(catalogue, candidate.food) for candidate in food.candidates)


def get_kcal_per_gram(catalogue: Catalogue, food_name: str) -> float:
    """Return the energy density of `food_name`, which is the first of its constituents in `catalogue`."""
    return catalogue.per_gram[catalogue.get_index(food_name), 0]

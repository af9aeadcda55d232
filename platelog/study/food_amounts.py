"""The rules that a food's amounts per 100 g must obey. An unknown amount is NaN and obeys them all."""

from collections.abc import Mapping
from math import isnan
from typing import NamedTuple

import numpy as np

from platelog.schemas.nutrients import is_energy_inconsistent

REFERENCE_GRAMS = 100
# Pure fat has 902 kcal, salt has 60,700 mg of chloride, and dried herbs fill many cups.
MAX_AMOUNT_BY_UNIT = {
    "kcal": 905,
    "g": 100,
    "mg": 61_000,
    "mcg": 1_000_000,
    "cup eq": 20,
    "oz eq": 20,
    "tsp eq": 26,
    "drinks": 7.2,
}
MASS_COLUMNS = ("protein_g", "carb_g", "fat_g", "alcohol_g", "water_g")
MACRONUTRIENT_PARTS = {
    "carb_g": ("sugar_g", "fibre_g"),
    "fat_g": ("saturated_fat_g", "monounsaturated_fat_g", "polyunsaturated_fat_g"),
}

_MAX_TOTAL_MASS_GRAMS = 105
_COMPONENTS_BY_TOTAL = {
    **MACRONUTRIENT_PARTS,
    "fruit_total_cup": ("fruit_citrus_melon_berry_cup", "fruit_other_cup", "fruit_juice_cup"),
    "vegetable_total_cup": ("vegetable_dark_green_cup", "vegetable_potato_cup"),
}
# A component may exceed its total by this ratio plus the tolerance for its unit.
_MAX_COMPONENT_RATIO = 1.1
_COMPONENT_TOLERANCE_GRAMS = 1
_COMPONENT_TOLERANCE_CUPS = 0.05
_ALCOHOL_KCAL_PER_GRAM = 7


class Contradiction(NamedTuple):
    columns: list[str]
    reason: str


def find_contradiction(amounts: Mapping[str, float], may_contain_alcohol: bool) -> Contradiction | None:
    """Return the first rule that `amounts` violates, if any."""
    total_grams = np.nansum([amounts[column] for column in MASS_COLUMNS])
    if total_grams > _MAX_TOTAL_MASS_GRAMS:
        columns = [column for column in MASS_COLUMNS if amounts[column] > 0]
        return Contradiction(columns, f"they add up to {total_grams:g} g in 100 g")
    for total, components in _COMPONENTS_BY_TOTAL.items():
        tolerance = _COMPONENT_TOLERANCE_GRAMS if total.endswith("_g") else _COMPONENT_TOLERANCE_CUPS
        for component in components:
            if amounts[component] > _MAX_COMPONENT_RATIO * amounts[total] + tolerance:
                reason = f"{amounts[component]:g} is more than {total} ({amounts[total]:g}), which includes it"
                return Contradiction([component], reason)
    return _find_energy_contradiction(amounts, may_contain_alcohol)


def _find_energy_contradiction(amounts: Mapping[str, float], may_contain_alcohol: bool) -> Contradiction | None:
    """Compare `kcal` with the macronutrients, assuming lenient values for unknown fibre and alcohol."""
    atwater_kcal = 4 * amounts["protein_g"] + 4 * amounts["carb_g"] + 9 * amounts["fat_g"]
    unexplained_kcal = max(amounts["kcal"] - atwater_kcal, 0)
    lenient_amounts = {
        "fibre_g": amounts["carb_g"] / 2,
        "alcohol_g": unexplained_kcal / _ALCOHOL_KCAL_PER_GRAM if may_contain_alcohol else 0,
    }
    imputed_amounts = {column: amount for column, amount in lenient_amounts.items() if isnan(amounts[column])}
    if not is_energy_inconsistent({**amounts, **imputed_amounts, "grams": REFERENCE_GRAMS}):
        return None
    reason = f"it is {amounts['kcal']:g}, but protein, carbohydrate and fat give {atwater_kcal:.0f}"
    return Contradiction(["kcal"], f"{reason}. All are for 100 g, and energy is not in kJ")

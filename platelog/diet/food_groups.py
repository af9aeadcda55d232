"""Derives a food's GDQS groups and its ultra-processed energy from its labels and its FPED food groups."""

from typing import NamedTuple

import numpy as np

from platelog.schemas.nutrients import GDQS_GROUP_NAMES, TABULATED_CONSTITUENTS

NO_GDQS_GROUP = "none"

_ULTRA_PROCESSED_NOVA_GROUP = 4
_OUNCE_GRAMS = 28.35
_MILK_CUP_GRAMS = 245
_MAX_LOW_FAT_MILK_FRACTION = 0.022  # GDQS's limit is 2%, and FNDDS's 2% milk has slightly more.

# For a mixed dish: the group that each FPED amount counts in, and the usual grams as eaten of one of its units.
_GROUPS_BY_FPED_COLUMN = {
    "fruit_citrus_melon_berry_cup": ("other_fruit", 150),
    "fruit_other_cup": ("other_fruit", 150),
    "fruit_juice_cup": ("juice", 250),
    "vegetable_dark_green_cup": ("dark_green_leafy", 120),
    "vegetable_red_orange_other_cup": ("deep_orange_vegetables", 140),
    "vegetable_tomato_cup": ("other_vegetables", 170),
    "vegetable_other_cup": ("other_vegetables", 140),
    "vegetable_starchy_other_cup": ("other_vegetables", 160),
    "vegetable_potato_cup": ("white_roots", 155),
    "vegetable_legume_cup": ("legumes", 175),
    "soy_oz": ("legumes", 62),
    "grain_whole_oz": ("whole_grains", _OUNCE_GRAMS),
    "grain_refined_oz": ("refined_grains", _OUNCE_GRAMS),
    "red_meat_oz": ("red_meat", _OUNCE_GRAMS),
    "organ_meat_oz": ("red_meat", _OUNCE_GRAMS),
    "cured_meat_oz": ("processed_meat", _OUNCE_GRAMS),
    "poultry_oz": ("poultry", _OUNCE_GRAMS),
    "seafood_high_omega3_oz": ("fish", _OUNCE_GRAMS),
    "seafood_low_omega3_oz": ("fish", _OUNCE_GRAMS),
    "egg_oz": ("eggs", 50),
    "nut_seed_oz": ("nuts", _OUNCE_GRAMS / 2),
    "oil_g": ("liquid_oils", 1),
}
# FPED's oils include those within these foods, and GDQS leaves out the oil of deep frying.
_GROUPS_WITHOUT_ADDED_OIL = ("nuts", "fish", "other_fruit", "sweets", "refined_grains", "whole_grains", NO_GDQS_GROUP)
_NAMES = [constituent.name for constituent in TABULATED_CONSTITUENTS]


class FoodLabels(NamedTuple):
    gdqs_group: str | None = None
    """The group of a food that is all of one, `none` for one that GDQS omits, or None for a mixed dish."""
    is_deep_fried: bool = False
    nova: int | None = None


def complete_composition(tabulated: np.ndarray, labels: FoodLabels) -> np.ndarray:
    """Return the amounts of all `CONSTITUENTS` in a gram, given those of the `TABULATED_CONSTITUENTS`."""
    amounts = dict(zip(_NAMES, tabulated.tolist(), strict=True))
    grams = dict.fromkeys(GDQS_GROUP_NAMES, 0.0)
    if labels.gdqs_group is None:
        for column, (group, unit_grams) in _GROUPS_BY_FPED_COLUMN.items():
            grams[group] += amounts[column] * unit_grams
        # FPED counts cheese as the milk with its calcium, much as GDQS does.
        is_low_fat = amounts["fat_g"] <= _MAX_LOW_FAT_MILK_FRACTION * amounts["dairy_total_cup"] * _MILK_CUP_GRAMS
        is_low_fat = is_low_fat and not amounts["dairy_cheese_cup"]
        grams["low_fat_dairy" if is_low_fat else "high_fat_dairy"] = amounts["dairy_total_cup"] * _MILK_CUP_GRAMS
        if np.isnan(list(grams.values())).any():
            grams = dict.fromkeys(grams, np.nan)
    elif labels.gdqs_group not in _GROUPS_WITHOUT_ADDED_OIL:
        grams["liquid_oils"] = np.nan_to_num(amounts["oil_g"])
    if labels.gdqs_group in grams:
        grams[labels.gdqs_group] = 1.0
    if labels.is_deep_fried:
        grams |= {"deep_fried": 1.0, "liquid_oils": 0.0}
    is_ultra_processed = np.nan if labels.nova is None else labels.nova == _ULTRA_PROCESSED_NOVA_GROUP
    return np.array([*tabulated, *grams.values(), amounts["kcal"] * is_ultra_processed])

"""The nutrients, food groups and diet-quality scores that become columns of the log."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Constituent:
    """A nutrient or food group, whose amounts are additive. `asa24` is its column name in ASA24's files."""

    name: str
    unit: str
    meaning: str
    asa24: str = ""


@dataclass(frozen=True)
class HeiComponent:
    """A component of the Healthy Eating Index 2020, scored from 0 to `max_points`."""

    name: str
    meaning: str
    max_points: int


# In the order of FNDDS's columns, on which the catalogue's compiler relies.
NUTRIENTS = (
    Constituent("kcal", "kcal", "Energy", "KCAL"),
    Constituent("protein_g", "g", "Protein", "PROT"),
    Constituent("carb_g", "g", "Carbohydrate, fibre included", "CARB"),
    Constituent("sugar_g", "g", "Total sugars", "SUGR"),
    Constituent("fibre_g", "g", "Dietary fibre", "FIBE"),
    Constituent("fat_g", "g", "Total fat", "TFAT"),
    Constituent("saturated_fat_g", "g", "Saturated fatty acids", "SFAT"),
    Constituent("monounsaturated_fat_g", "g", "Monounsaturated fatty acids", "MFAT"),
    Constituent("polyunsaturated_fat_g", "g", "Polyunsaturated fatty acids", "PFAT"),
    Constituent("cholesterol_mg", "mg", "Cholesterol", "CHOLE"),
    Constituent("retinol_mcg", "mcg", "Retinol", "RET"),
    Constituent("vitamin_a_rae_mcg", "mcg", "Vitamin A, as retinol activity equivalents", "VARA"),
    Constituent("alpha_carotene_mcg", "mcg", "Alpha-carotene", "ACAR"),
    Constituent("beta_carotene_mcg", "mcg", "Beta-carotene", "BCAR"),
    Constituent("beta_cryptoxanthin_mcg", "mcg", "Beta-cryptoxanthin", "CRYP"),
    Constituent("lycopene_mcg", "mcg", "Lycopene", "LYCO"),
    Constituent("lutein_zeaxanthin_mcg", "mcg", "Lutein and zeaxanthin", "LZ"),
    Constituent("thiamin_mg", "mg", "Thiamin", "VB1"),
    Constituent("riboflavin_mg", "mg", "Riboflavin", "VB2"),
    Constituent("niacin_mg", "mg", "Niacin", "NIAC"),
    Constituent("vitamin_b6_mg", "mg", "Vitamin B6", "VB6"),
    Constituent("folic_acid_mcg", "mcg", "Folic acid", "FA"),
    Constituent("food_folate_mcg", "mcg", "Folate that occurs naturally in food", "FF"),
    Constituent("folate_dfe_mcg", "mcg", "Folate, as dietary folate equivalents", "FDFE"),
    Constituent("folate_mcg", "mcg", "Total folate", "FOLA"),
    Constituent("choline_mg", "mg", "Total choline", "CHOLN"),
    Constituent("vitamin_b12_mcg", "mcg", "Vitamin B12", "VB12"),
    Constituent("added_vitamin_b12_mcg", "mcg", "Vitamin B12 from fortification", "B12_ADD"),
    Constituent("vitamin_c_mg", "mg", "Vitamin C", "VC"),
    Constituent("vitamin_d_mcg", "mcg", "Vitamins D2 and D3", "VITD"),
    Constituent("vitamin_e_mg", "mg", "Vitamin E, as alpha-tocopherol", "ATOC"),
    Constituent("added_vitamin_e_mg", "mg", "Vitamin E from fortification", "VITE_ADD"),
    Constituent("vitamin_k_mcg", "mcg", "Vitamin K, as phylloquinone", "VK"),
    Constituent("calcium_mg", "mg", "Calcium", "CALC"),
    Constituent("phosphorus_mg", "mg", "Phosphorus", "PHOS"),
    Constituent("magnesium_mg", "mg", "Magnesium", "MAGN"),
    Constituent("iron_mg", "mg", "Iron", "IRON"),
    Constituent("zinc_mg", "mg", "Zinc", "ZINC"),
    Constituent("copper_mg", "mg", "Copper", "COPP"),
    Constituent("selenium_mcg", "mcg", "Selenium", "SELE"),
    Constituent("potassium_mg", "mg", "Potassium", "POTA"),
    Constituent("sodium_mg", "mg", "Sodium", "SODI"),
    Constituent("caffeine_mg", "mg", "Caffeine", "CAFF"),
    Constituent("theobromine_mg", "mg", "Theobromine", "THEO"),
    Constituent("alcohol_g", "g", "Alcohol", "ALC"),
    Constituent("butyric_acid_g", "g", "Fatty acid 4:0", "S040"),
    Constituent("caproic_acid_g", "g", "Fatty acid 6:0", "S060"),
    Constituent("caprylic_acid_g", "g", "Fatty acid 8:0", "S080"),
    Constituent("capric_acid_g", "g", "Fatty acid 10:0", "S100"),
    Constituent("lauric_acid_g", "g", "Fatty acid 12:0", "S120"),
    Constituent("myristic_acid_g", "g", "Fatty acid 14:0", "S140"),
    Constituent("palmitic_acid_g", "g", "Fatty acid 16:0", "S160"),
    Constituent("stearic_acid_g", "g", "Fatty acid 18:0", "S180"),
    Constituent("palmitoleic_acid_g", "g", "Fatty acid 16:1", "M161"),
    Constituent("oleic_acid_g", "g", "Fatty acid 18:1", "M181"),
    Constituent("eicosenoic_acid_g", "g", "Fatty acid 20:1", "M201"),
    Constituent("docosenoic_acid_g", "g", "Fatty acid 22:1", "M221"),
    Constituent("linoleic_acid_g", "g", "Fatty acid 18:2", "P182"),
    Constituent("linolenic_acid_g", "g", "Fatty acid 18:3", "P183"),
    Constituent("stearidonic_acid_g", "g", "Fatty acid 18:4", "P184"),
    Constituent("arachidonic_acid_g", "g", "Fatty acid 20:4", "P204"),
    Constituent("epa_g", "g", "Fatty acid 20:5 n-3, eicosapentaenoic", "P205"),
    Constituent("dpa_g", "g", "Fatty acid 22:5 n-3, docosapentaenoic", "P225"),
    Constituent("dha_g", "g", "Fatty acid 22:6 n-3, docosahexaenoic", "P226"),
    Constituent("water_g", "g", "Water in foods and drinks", "MOIS"),
)

# FPED's groups, in cup, ounce and teaspoon equivalents. They overlap, so they have no meaningful sum.
FOOD_GROUPS = (
    Constituent("fruit_total_cup", "cup eq", "All fruit, juice included", "F_TOTAL"),
    Constituent("fruit_citrus_melon_berry_cup", "cup eq", "Whole citrus fruit, melons and berries", "F_CITMLB"),
    Constituent("fruit_other_cup", "cup eq", "Other whole fruit", "F_OTHER"),
    Constituent("fruit_juice_cup", "cup eq", "Fruit juice", "F_JUICE"),
    Constituent("vegetable_total_cup", "cup eq", "All vegetables but legumes", "V_TOTAL"),
    Constituent("vegetable_dark_green_cup", "cup eq", "Dark green vegetables", "V_DRKGR"),
    Constituent("vegetable_red_orange_cup", "cup eq", "All red and orange vegetables", "V_REDOR_TOTAL"),
    Constituent("vegetable_tomato_cup", "cup eq", "Tomatoes and their products", "V_REDOR_TOMATO"),
    Constituent("vegetable_red_orange_other_cup", "cup eq", "Other red and orange vegetables", "V_REDOR_OTHER"),
    Constituent("vegetable_starchy_cup", "cup eq", "All starchy vegetables", "V_STARCHY_TOTAL"),
    Constituent("vegetable_potato_cup", "cup eq", "White potatoes", "V_STARCHY_POTATO"),
    Constituent("vegetable_starchy_other_cup", "cup eq", "Other starchy vegetables", "V_STARCHY_OTHER"),
    Constituent("vegetable_other_cup", "cup eq", "Vegetables of no other group", "V_OTHER"),
    Constituent("vegetable_legume_cup", "cup eq", "Beans, peas and lentils, counted as vegetables", "V_LEGUMES"),
    Constituent("grain_total_oz", "oz eq", "All grains", "G_TOTAL"),
    Constituent("grain_whole_oz", "oz eq", "Whole grains", "G_WHOLE"),
    Constituent("grain_refined_oz", "oz eq", "Refined grains", "G_REFINED"),
    Constituent("protein_food_total_oz", "oz eq", "All protein foods but legumes", "PF_TOTAL"),
    Constituent("meat_poultry_seafood_oz", "oz eq", "All meat, poultry and seafood", "PF_MPS_TOTAL"),
    Constituent("red_meat_oz", "oz eq", "Beef, veal, pork, lamb and game, uncured", "PF_MEAT"),
    Constituent("cured_meat_oz", "oz eq", "Cured meat and poultry", "PF_CUREDMEAT"),
    Constituent("organ_meat_oz", "oz eq", "Organ meat", "PF_ORGAN"),
    Constituent("poultry_oz", "oz eq", "Poultry, uncured", "PF_POULT"),
    Constituent("seafood_high_omega3_oz", "oz eq", "Seafood high in n-3 fatty acids", "PF_SEAFD_HI"),
    Constituent("seafood_low_omega3_oz", "oz eq", "Seafood low in n-3 fatty acids", "PF_SEAFD_LOW"),
    Constituent("egg_oz", "oz eq", "Eggs", "PF_EGGS"),
    Constituent("soy_oz", "oz eq", "Soy products but soy milk and green soybeans", "PF_SOY"),
    Constituent("nut_seed_oz", "oz eq", "Nuts and seeds", "PF_NUTSDS"),
    Constituent("protein_legume_oz", "oz eq", "Beans, peas and lentils, counted as protein foods", "PF_LEGUMES"),
    Constituent("dairy_total_cup", "cup eq", "All dairy", "D_TOTAL"),
    Constituent("dairy_milk_cup", "cup eq", "Milk and fortified soy milk", "D_MILK"),
    Constituent("dairy_yogurt_cup", "cup eq", "Yogurt", "D_YOGURT"),
    Constituent("dairy_cheese_cup", "cup eq", "Cheese", "D_CHEESE"),
    Constituent("oil_g", "g", "Oils, those within nuts and fish included", "OILS"),
    Constituent("solid_fat_g", "g", "Solid fats, those within meat and dairy included", "SOLID_FATS"),
    Constituent("added_sugar_tsp", "tsp eq", "Added sugars", "ADD_SUGARS"),
    Constituent("alcoholic_drinks", "drinks", "Alcoholic drinks, each of 14 g of alcohol", "A_DRINKS"),
)

# FNDDS lacks these, so they are known only for foods that take their figures from a study's own table.
EXTRA_NUTRIENTS = (
    Constituent("iodine_mcg", "mcg", "Iodine"),
    Constituent("chloride_mg", "mg", "Chloride"),
    Constituent("manganese_mg", "mg", "Manganese"),
    Constituent("pantothenic_acid_mg", "mg", "Pantothenic acid"),
    Constituent("biotin_mcg", "mcg", "Biotin"),
    Constituent("starch_g", "g", "Starch"),
    Constituent("trans_fat_g", "g", "Trans fatty acids"),
    Constituent("phytate_mg", "mg", "Phytate"),
)

_GDQS_MEANINGS = {
    "citrus": "Citrus fruits",
    "deep_orange_fruit": "Deep orange fruits",
    "other_fruit": "Other fruits",
    "dark_green_leafy": "Dark green leafy vegetables",
    "cruciferous": "Cruciferous vegetables",
    "deep_orange_vegetables": "Deep orange vegetables",
    "other_vegetables": "Other vegetables",
    "legumes": "Legumes",
    "deep_orange_tubers": "Deep orange tubers",
    "nuts": "Nuts and seeds",
    "whole_grains": "Whole grains",
    "liquid_oils": "Liquid oils",
    "fish": "Fish and shellfish",
    "poultry": "Poultry and game meat",
    "low_fat_dairy": "Low-fat dairy, as milk",
    "eggs": "Eggs",
    "high_fat_dairy": "High-fat dairy, as milk",
    "red_meat": "Red meat",
    "processed_meat": "Processed meat",
    "refined_grains": "Refined grains and baked goods",
    "sweets": "Sweets and ice cream",
    "sweetened_drinks": "Sugar-sweetened drinks",
    "juice": "Juice",
    "white_roots": "White roots and tubers",
    "deep_fried": "Deep-fried foods, which also count in their own group",
}
GDQS_GROUP_NAMES = tuple(_GDQS_MEANINGS)
GDQS_GROUPS = tuple(
    Constituent(f"gdqs_{name}_g", "g", f"GDQS group: {meaning}") for name, meaning in _GDQS_MEANINGS.items()
)
ULTRA_PROCESSED = Constituent("ultra_processed_kcal", "kcal", "Energy from foods of NOVA group 4")

USDA_CONSTITUENTS = NUTRIENTS + FOOD_GROUPS
TABULATED_CONSTITUENTS = USDA_CONSTITUENTS + EXTRA_NUTRIENTS
"""Those that a food table states. The others follow from a food's labels."""
CONSTITUENTS = (*TABULATED_CONSTITUENTS, *GDQS_GROUPS, ULTRA_PROCESSED)
CONSTITUENT_NAMES = tuple(constituent.name for constituent in CONSTITUENTS)

HEI_2020, HEI_TODDLERS_2020 = HEI_STANDARDS = ("HEI-2020", "HEI-Toddlers-2020")
"""The values of `hei_standard`. Both have the same components, with different cut points."""

HEI_COMPONENTS = (
    HeiComponent("hei_total_fruits", "Fruit, juice included", 5),
    HeiComponent("hei_whole_fruits", "Fruit other than juice", 5),
    HeiComponent("hei_total_vegetables", "Vegetables and legumes", 5),
    HeiComponent("hei_greens_and_beans", "Dark green vegetables and legumes", 5),
    HeiComponent("hei_whole_grains", "Whole grains", 10),
    HeiComponent("hei_dairy", "Dairy and fortified soy milk", 10),
    HeiComponent("hei_total_protein_foods", "Protein foods and legumes", 5),
    HeiComponent("hei_seafood_and_plant_proteins", "Seafood, nuts, seeds, soy and legumes", 5),
    HeiComponent("hei_fatty_acids", "Ratio of unsaturated to saturated fat", 10),
    HeiComponent("hei_refined_grains", "Refined grains; less scores higher", 10),
    HeiComponent("hei_sodium", "Sodium; less scores higher", 10),
    HeiComponent("hei_added_sugars", "Added sugars; less scores higher", 10),
    HeiComponent("hei_saturated_fats", "Saturated fat; less scores higher", 10),
)


def is_energy_inconsistent(food: Any) -> Any:
    """Return whether `kcal` differs from the Atwater energy of the macronutrients by more than a tolerance.

    `food` is a row, or a DataFrame for one result per row, with the amounts in `grams` of the food. The result is False
    if an amount is NaN.
    """
    atwater_kcal = 4 * food["protein_g"] + 4 * food["carb_g"] + 9 * food["fat_g"] + 7 * food["alcohol_g"]
    # USDA uses food-specific factors, which are lower for fibre and for some plant proteins.
    tolerance_kcal = 0.1 * food["kcal"] + 3 * food["fibre_g"] + food["protein_g"] + 0.06 * food["grams"]
    return abs(food["kcal"] - atwater_kcal) > tolerance_kcal

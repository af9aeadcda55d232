"""The Healthy Eating Index against NCI's reference output, worked cases and its properties."""

import math

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from platelog.diet.hei import HEI_INPUTS, compute_hei_scores, select_hei_standard
from platelog.schemas.nutrients import CONSTITUENT_NAMES, CONSTITUENTS, HEI_COMPONENTS

FROM_ASA24 = {constituent.asa24: constituent.name for constituent in CONSTITUENTS}

# Each score's column in the output of NCI's macro, and in the constructed cases.
REFERENCE_COLUMNS = {
    "hei_total": ("HEI2015_TOTAL_SCORE", "EXP_HEI2020_ALL"),
    "hei_total_fruits": ("HEI2015C3_TOTALFRUIT", "EXP_HEI2020_TOTALFRT"),
    "hei_whole_fruits": ("HEI2015C4_WHOLEFRUIT", "EXP_HEI2020_FRT"),
    "hei_total_vegetables": ("HEI2015C1_TOTALVEG", "EXP_HEI2020_VEG"),
    "hei_greens_and_beans": ("HEI2015C2_GREEN_AND_BEAN", "EXP_HEI2020_GREENNBEAN"),
    "hei_whole_grains": ("HEI2015C5_WHOLEGRAIN", "EXP_HEI2020_WHOLEGRAIN"),
    "hei_dairy": ("HEI2015C6_TOTALDAIRY", "EXP_HEI2020_DAIRY"),
    "hei_total_protein_foods": ("HEI2015C7_TOTPROT", "EXP_HEI2020_TOTALPRO"),
    "hei_seafood_and_plant_proteins": ("HEI2015C8_SEAPLANT_PROT", "EXP_HEI2020_SEAPLANTPRO"),
    "hei_fatty_acids": ("HEI2015C9_FATTYACID", "EXP_HEI2020_FATTYACID"),
    "hei_refined_grains": ("HEI2015C11_REFINEDGRAIN", "EXP_HEI2020_REFINEDGRAIN"),
    "hei_sodium": ("HEI2015C10_SODIUM", "EXP_HEI2020_SODIUM"),
    "hei_added_sugars": ("HEI2015C13_ADDSUG", "EXP_HEI2020_ADDEDSUGAR"),
    "hei_saturated_fats": ("HEI2015C12_SFAT", "EXP_HEI2020_SATFAT"),
}
FROM_NCI = {nci: name for name, (nci, _) in REFERENCE_COLUMNS.items()}
FROM_CONSTRUCTED = {constructed: name for name, (_, constructed) in REFERENCE_COLUMNS.items()}

RANDOM_TOTALS = st.fixed_dictionaries(dict.fromkeys(sorted(HEI_INPUTS), st.just(0.0) | st.floats(0.01, 5000)))


def make_totals(**amounts):
    return dict.fromkeys(HEI_INPUTS, 0.0) | {"kcal": 2000.0} | amounts


def assert_scores(totals, expected, age_years=None):
    rows = [compute_hei_scores(row, select_hei_standard(age_years)) for row in totals.to_dict("records")]
    scores = pd.DataFrame(rows, index=totals.index, dtype=float)
    pd.testing.assert_frame_equal(scores, expected[list(scores)].astype(float), rtol=0, atol=0.01)


def test_asa24_scores_match_nci_macro(data):
    totals = pd.read_csv(data / "hei/THR_2022-09-13_86071_Totals.csv").rename(columns=FROM_ASA24)
    assert len(totals) == 21
    assert_scores(totals, pd.read_csv(data / "hei/HEI2015_ASA24_NCI_SAS.csv").rename(columns=FROM_NCI))


def test_nhanes_scores_match_nci_macro(data):
    expected = pd.read_csv(data / "hei/SAS_HEI2015_1718.csv", index_col="SEQN").rename(columns=FROM_NCI)
    totals = pd.read_csv(data / "hei/nhanes_1718_day1_inputs.csv.gz", index_col="SEQN")
    totals = totals.rename(columns=lambda column: FROM_ASA24.get(column.removeprefix("DR1T").lstrip("_"), column))
    assert len(expected) == 7122
    assert_scores(totals.loc[expected.index], expected)


@pytest.mark.parametrize("age_years", [1, 18])
def test_constructed_cases_match_expected_scores(data, age_years):
    cases = pd.read_csv(data / "hei/HEI2020_VALIDATION.csv.gz").query(f"age == {age_years}")
    saturated_fat_g = cases.saturated_fat / 100 * cases.kcal / 9
    totals = make_totals(
        kcal=cases.kcal,
        fruit_total_cup=cases.total_fruit,
        fruit_other_cup=cases.whole_fruit,
        vegetable_total_cup=cases.total_vegetable,
        vegetable_dark_green_cup=cases.green_and_bean,
        meat_poultry_seafood_oz=cases.total_protein,
        seafood_low_omega3_oz=cases.seafood_plant_protein,
        grain_whole_oz=cases.whole_grain,
        grain_refined_oz=cases.refined_grain,
        dairy_total_cup=cases.dairy,
        saturated_fat_g=saturated_fat_g,
        monounsaturated_fat_g=cases.fatty_acid * saturated_fat_g,
        sodium_mg=cases.sodium * 1000,
        added_sugar_tsp=cases.added_sugar / 100 * cases.kcal / 16,
    )
    assert len(cases) == 11
    assert_scores(pd.DataFrame(totals), cases.rename(columns=FROM_CONSTRUCTED), age_years)


@pytest.mark.parametrize(
    ("amounts", "component", "points"),
    [
        ({"fruit_total_cup": 0.8}, "hei_total_fruits", 2.5),
        ({"fruit_total_cup": 9, "fruit_juice_cup": 9}, "hei_whole_fruits", 0),
        ({"vegetable_legume_cup": 1.1}, "hei_total_vegetables", 2.5),
        ({"vegetable_legume_cup": 0.1}, "hei_greens_and_beans", 1.25),
        ({"protein_legume_oz": 1, "egg_oz": 1}, "hei_total_protein_foods", 2),
        ({"protein_legume_oz": 0.8, "egg_oz": 1}, "hei_seafood_and_plant_proteins", 2.5),
        ({"grain_whole_oz": 30}, "hei_whole_grains", 10),
        ({"dairy_total_cup": 0.65}, "hei_dairy", 2.5),
        ({"grain_refined_oz": 4.6}, "hei_refined_grains", 8),
        ({"sodium_mg": 3100}, "hei_sodium", 5),
        ({"added_sugar_tsp": 13}, "hei_added_sugars", 8),
        ({"kcal": 1800, "saturated_fat_g": 24}, "hei_saturated_fats", 5),
        ({"monounsaturated_fat_g": 20, "polyunsaturated_fat_g": 17, "saturated_fat_g": 20}, "hei_fatty_acids", 5),
        ({"monounsaturated_fat_g": 1}, "hei_fatty_acids", 10),
        ({}, "hei_fatty_acids", 0),
    ],
)
def test_component_score_matches_worked_case(amounts, component, points):
    assert compute_hei_scores(make_totals(**amounts))[component] == pytest.approx(points)


def test_zero_energy_scores_zero():
    assert set(compute_hei_scores(make_totals(kcal=0, polyunsaturated_fat_g=1)).values()) == {0}


@pytest.mark.parametrize("unknown", [None, math.nan])
def test_unknown_amount_nulls_only_dependent_scores(unknown):
    scores = compute_hei_scores(make_totals(saturated_fat_g=unknown))
    null_columns = {name for name, score in scores.items() if score is None}
    assert null_columns == {"hei_total", "hei_fatty_acids", "hei_saturated_fats"}


def test_unknown_energy_nulls_every_score():
    assert set(compute_hei_scores(make_totals(kcal=None)).values()) == {None}


def test_inputs_are_constituents():
    assert set(CONSTITUENT_NAMES) >= HEI_INPUTS


@given(RANDOM_TOTALS, st.sampled_from(sorted(HEI_INPUTS)))
def test_missing_input_nulls_total(totals, missing_name):
    del totals[missing_name]
    assert compute_hei_scores(totals)["hei_total"] is None


@given(RANDOM_TOTALS)
def test_components_are_in_range_and_sum_to_total(totals):
    scores = compute_hei_scores(totals)
    assert all(0 <= scores[component.name] <= component.max_points for component in HEI_COMPONENTS)
    assert scores.pop("hei_total") == pytest.approx(sum(scores.values()))


@given(RANDOM_TOTALS, st.floats(0.1, 30))
def test_scores_are_scale_invariant(totals, factor):
    scaled = {name: amount * factor for name, amount in totals.items()}
    assert compute_hei_scores(scaled) == pytest.approx(compute_hei_scores(totals), abs=1e-9)


@given(RANDOM_TOTALS, st.sampled_from(["sodium_mg", "added_sugar_tsp", "grain_refined_oz"]), st.floats(0, 1000))
def test_more_of_moderation_component_never_increases_total(totals, name, increase):
    increased = totals | {name: totals[name] + increase}
    assert compute_hei_scores(increased)["hei_total"] <= compute_hei_scores(totals)["hei_total"]

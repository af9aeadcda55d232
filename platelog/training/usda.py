"""USDA's food tables, read from the published files and keyed by FNDDS food code."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd

from platelog.errors import PlatelogError
from platelog.schemas.nutrients import FOOD_GROUPS, NUTRIENTS


@dataclass(frozen=True)
class UsdaTables:
    descriptions: dict[str, str]
    constituents: pd.DataFrame
    """Amounts in 100 g, for the foods that are in both FNDDS and FPED."""
    portion_g: dict[tuple[str, str], float]
    """Grams by food code and portion description."""
    reports: dict[str, int]
    """How often NHANES respondents reported a food over their two recall days."""


@cache
def read_usda(directory: Path) -> UsdaTables:
    """Return FNDDS's nutrients and portions, FPED's food groups and NHANES's report counts from `directory`."""
    nutrients_path = _find_file(directory, "*Nutrient Values.xlsx")
    portions_path = _find_file(directory, "*Weights.xlsx")
    groups_path = _find_file(directory, "FPED_*.xls")
    reports_path = _find_file(directory, "WWEIA*.csv")
    foods = pd.read_excel(nutrients_path, header=1, dtype={"Food code": str}).set_index("Food code")
    portions = pd.read_excel(portions_path, header=1, dtype={"Food code": str})
    groups = pd.read_excel(groups_path, dtype={"FOODCODE": str}).set_index("FOODCODE")
    reports = pd.read_csv(reports_path, dtype={"food_code": str}).set_index("food_code")

    portion_grams = portions.set_index(["Food code", "Portion description"])["Portion weight\n(g)"]
    return UsdaTables(
        descriptions=foods["Main food description"].to_dict(),
        constituents=_select_nutrients(foods, nutrients_path).join(_select_food_groups(groups), how="inner"),
        portion_g=portion_grams[portion_grams > 0].to_dict(),
        reports=(reports.reports_day1 + reports.reports_day2).to_dict(),
    )


def read_nova_groups(directory: Path) -> dict[str, int]:
    """Return the published NOVA group by FNDDS code, from the directory `food-tables` beside `directory`."""
    groups = pd.read_csv(_find_file(directory.parent / "food-tables", "nova_fndds.csv*"), dtype={"food_code": str})
    return groups.set_index("food_code")["nova_group"].to_dict()


def _find_file(directory: Path, pattern: str) -> Path:
    paths = list(directory.glob(pattern))
    if len(paths) != 1:
        raise PlatelogError(f"{directory} must hold one file named {pattern}, but holds {len(paths)}")
    return paths[0]


def _select_nutrients(foods: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Return the nutrient columns of `foods`, read from `path`, under the names of NUTRIENTS.

    FNDDS's headings are prose, so columns are matched by position. Their units reveal a column that has moved.
    """
    nutrients = foods.iloc[:, -len(NUTRIENTS) :]
    units = [heading.rpartition("(")[2].rstrip(")").partition("_")[0] for heading in nutrients.columns]
    expected_units = [nutrient.unit for nutrient in NUTRIENTS]
    if units != expected_units:
        raise PlatelogError(
            f"{path}: the nutrient columns differ from those of FNDDS 2021-2023. "
            f"Their units are {', '.join(units)}; expected {', '.join(expected_units)}"
        )
    return nutrients.set_axis([nutrient.name for nutrient in NUTRIENTS], axis="columns")


def _select_food_groups(groups: pd.DataFrame) -> pd.DataFrame:
    names = {group.asa24: group.name for group in FOOD_GROUPS}
    return groups.rename(columns=lambda heading: names.get(heading.split()[0]))[list(names.values())]

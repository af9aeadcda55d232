"""Joins the list of foods in `foods.csv` with USDA's tables to make the shipped catalogue."""

import csv
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from platelog.errors import PlatelogError
from platelog.training.usda import UsdaTables, read_nova_groups, read_usda

FOODS_CSV = Path(__file__).with_name("foods.csv")
RECIPES_CSV = Path(__file__).with_name("recipes.csv")

_MEASURE_VOLUMES_ML = {"1 cup": 236.588, "1 fl oz": 29.574, "1 tablespoon": 14.787, "1 cubic inch": 16.387}
_DEFAULT_PORTION = "Quantity not specified"
_SUBGROUP_DIGIT_COUNT = 3
_NUMBER_PATTERN = re.compile(r"\d+(\.\d+)?")

_FoodRow = Mapping[str, str]


def compile_catalogue(usda_directory: Path, output_path: Path) -> int:
    """Write the catalogue to `output_path` from the files in `usda_directory`, and return the number of foods."""
    tables = read_usda(usda_directory)
    foods = _read_rows(FOODS_CSV)
    foods_by_name = {food["name"]: food for food in foods}
    report_counts = _count_reports(foods, tables)
    recipes: dict[str, dict[str, float]] = defaultdict(dict)
    for ingredient in _read_rows(RECIPES_CSV):
        recipes[ingredient["name"]][ingredient["food_code"]] = float(ingredient["grams"])
    nova_groups = read_nova_groups(usda_directory)
    rows = []
    for food in foods:
        row = _build_catalogue_row(food, foods_by_name, tables, report_counts[food["name"]])
        row |= _build_labels(food, nova_groups)
        rows.append(row | _build_composition(food, recipes.get(food["name"]), tables))
    _write_rows(output_path, rows)
    return len(rows)


def compile_measures(usda_directory: Path, output_path: Path) -> None:
    """Write FNDDS's household measures of each food to `output_path`, without those that are no amount eaten."""
    measures = defaultdict(list)
    for (code, portion), grams in read_usda(usda_directory).portion_g.items():
        if portion.startswith("1 ") and "yield" not in portion:
            measures[code].append({"measure": portion.removeprefix("1 "), "grams": f"{grams:g}"})
    rows = [
        {"food": food["name"], **measure} for food in _read_rows(FOODS_CSV) for measure in measures[food["food_code"]]
    ]
    _write_rows(output_path, rows)


def _read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _write_rows(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def _build_catalogue_row(
    food: _FoodRow, foods_by_name: Mapping[str, _FoodRow], tables: UsdaTables, report_count: float
) -> dict[str, object]:
    code = food["food_code"]
    if code not in tables.constituents.index:
        raise PlatelogError(f"{food['name']}: food code {code} is not in both FNDDS and FPED")
    density, density_origin = _resolve_density(food, foods_by_name, tables)
    typical_g, typical_origin = _resolve_typical_portion(food, tables)
    return {
        "name": food["name"],
        "prompts": food["prompts"],
        "food_code": code,
        "description": tables.descriptions[code],
        "stand_in": int(food["stand_in"] in ("yes", "close")),
        "drink": int(food["drink"] == "yes"),
        "density_g_ml": f"{density:.3f}",
        "density_origin": density_origin,
        "typical_g": f"{typical_g:g}",
        "typical_origin": typical_origin,
        "edible_share": food["edible_share"] or "1",
        "reports": round(report_count),
    }


def _build_labels(food: _FoodRow, nova_groups: Mapping[str, int]) -> dict[str, object]:
    """Return the columns of `FoodLabels`. A `nova` in foods.csv is for a food that the published groups lack."""
    return {
        "gdqs_group": food["gdqs_group"],
        "deep_fried": int(food["deep_fried"] == "yes"),
        "nova": food["nova"] or nova_groups[food["food_code"]],
        "nova_origin": "model-labelled" if food["nova"] else "published",
    }


def _build_composition(food: _FoodRow, recipe: Mapping[str, float] | None, tables: UsdaTables) -> dict[str, object]:
    """Return the amounts in 100 g. `recipe` has the grams of each FNDDS food in them; negative water has evaporated."""
    if not recipe:
        return {name: f"{amount:g}" for name, amount in tables.constituents.loc[food["food_code"]].items()}
    amounts = tables.constituents.loc[list(recipe)].mul(list(recipe.values()), axis=0).sum().clip(lower=0) / 100
    ingredients = "; ".join(f"{grams:g} g {tables.descriptions[code]}" for code, grams in recipe.items())
    columns = {"food_code": f"recipe:{food['name']}", "description": f"Recipe of {ingredients}", "stand_in": 0}
    return columns | {name: f"{round(amount, 3):g}" for name, amount in amounts.items()}


def _resolve_density(food: _FoodRow, foods_by_name: Mapping[str, _FoodRow], tables: UsdaTables) -> tuple[float, str]:
    """Return the density in g/ml and its origin, from a `density` such as "0.8", "as steak" or "1 cup, diced"."""
    rule = food["density"]
    if _NUMBER_PATTERN.fullmatch(rule):
        return float(rule), "assumed"
    if rule.startswith("as ") and (other_food := foods_by_name.get(rule.removeprefix("as "))):
        density, origin = _resolve_density(other_food, foods_by_name, tables)
        return density, f"borrowed from {other_food['name']} ({origin})"
    for measure, volume_ml in _MEASURE_VOLUMES_ML.items():
        if rule.startswith(measure):
            return _get_portion_grams(food, rule, tables) / volume_ml, f"FNDDS: {rule}"
    raise PlatelogError(f"{food['name']}: the density {rule!r} is not a number, another food or a measure of volume")


def _resolve_typical_portion(food: _FoodRow, tables: UsdaTables) -> tuple[float, str]:
    """Return the typical grams and their origin, from a `portion` such as "120", "1 cup" or "2 x 1 slice"."""
    rule = food["portion"] or _DEFAULT_PORTION
    if _NUMBER_PATTERN.fullmatch(rule):
        return float(rule), "assumed"
    count, _, portion = rule.partition(" x ")
    if not _NUMBER_PATTERN.fullmatch(count):
        count, portion = "1", rule
    return float(count) * _get_portion_grams(food, portion, tables), f"FNDDS: {rule}"


def _get_portion_grams(food: _FoodRow, portion: str, tables: UsdaTables) -> float:
    try:
        return tables.portion_g[food["food_code"], portion]
    except KeyError:
        raise PlatelogError(f"{food['name']}: FNDDS gives no weight for the portion {portion!r}") from None


def _count_reports(foods: Sequence[_FoodRow], tables: UsdaTables) -> dict[str, float]:
    """Return NHANES reports by food name. Each code's are divided among the foods with its longest common prefix.

    Codes are hierarchical, and one food here represents many: few people report "Milk, NFS", but many report milk.
    A stand-in gets none, unless it is `close` enough to represent the reports of its code.
    """
    names_by_prefix = defaultdict(list)
    for food in foods:
        if food["stand_in"] != "yes":
            for prefix in _list_prefixes(food["food_code"]):
                names_by_prefix[prefix].append(food["name"])
    report_counts = {food["name"]: 0.0 for food in foods}
    for code, count in tables.reports.items():
        names = next((names_by_prefix[prefix] for prefix in _list_prefixes(code) if prefix in names_by_prefix), [])
        for name in names:
            report_counts[name] += count / len(names)
    return report_counts


def _list_prefixes(code: str) -> list[str]:
    """Return the prefixes of `code`, from the whole code down to its food subgroup."""
    return [code[:length] for length in range(len(code), _SUBGROUP_DIGIT_COUNT - 1, -1)]

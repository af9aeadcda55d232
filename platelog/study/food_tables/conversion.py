"""Converts the rows of a published table to amounts per 100 g, as `foods.csv` defines them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import isnan, nan

import numpy as np

from platelog.diet.catalogue import normalize_food_name
from platelog.errors import PlatelogError
from platelog.study.custom_foods import MAX_FOOD_COUNT, is_summary_name
from platelog.study.food_amounts import MASS_COLUMNS, MAX_AMOUNT_BY_UNIT, REFERENCE_GRAMS, find_contradiction
from platelog.study.food_tables.layout import UNIT_BY_COLUMN, Header, Layout, find_header, find_unit, get_unit_factor
from platelog.study.grids import Grid
from platelog.study.sheets import infer_decimal_marks, parse_decimal, suggest_nearest_name

_TRACE_PATTERN = re.compile(r"tr(aces?)?\.?")
_UNKNOWN_PATTERN = re.compile(r"n|n[./]? ?[ad]\.?|nan|null|[-\N{EN DASH}\N{EM DASH}.?]*")
# Brackets and asterisks mark a figure of lower quality.
_QUALITY_MARKS = "[]()* "
# The mass of monosaccharide that hydrolysis yields from a gram of disaccharide, and from one of starch.
_SUGAR_EQUIVALENTS, _STARCH_EQUIVALENTS = 1.05, 1.10
_MAX_NAME_LENGTH = 250
_MAX_FAULTY_FRACTION = 0.25


@dataclass
class TableFood:
    location: str
    name: str
    code: str
    amounts: dict[str, float]
    """By every column of `UNIT_BY_COLUMN`. NaN is unknown."""
    notes: list[str] = field(default_factory=list)


def convert_table(grids: Mapping[str, Grid], layout: Layout) -> tuple[list[TableFood], list[str]]:
    """Return the foods of every sheet that has the layout's name and energy, and why each other food was omitted."""
    headers = {location: header for location, grid in grids.items() if (header := find_header(grid, layout.name))}
    if not headers:
        raise PlatelogError(f"{next(iter(grids))} has no heading {layout.name!r} in its first rows.")
    energy_heading = layout.columns["kcal"][0].heading
    # If no sheet has the energy, the first is read for the message.
    locations = [location for location, header in headers.items() if header.find_indices(energy_heading)] or list(
        headers
    )
    foods, omissions, faults = [], [], []
    for location in locations:
        for food in _read_foods(location, grids[location], headers[location], layout):
            if fault := _remove_contradictions(food):
                faults.append(f"{food.location}, {food.name!r}: {fault}.")
            if isnan(food.amounts["kcal"]):
                omissions.append(faults[-1])
            else:
                foods.append(food)
    if len(faults) > _MAX_FAULTY_FRACTION * (food_count := len(foods) + len(omissions)):
        raise PlatelogError(
            f"{len(faults):,} of {food_count:,} foods are implausible, so a heading or a unit of {layout.title} is "
            f"probably wrong. The first is {faults[0]}"
        )
    if not 0 < len(foods) <= MAX_FOOD_COUNT:
        raise PlatelogError(f"{locations[0]} has {len(foods):,} foods; expected 1 to {MAX_FOOD_COUNT:,}.")
    _make_names_unique(foods)
    return foods, omissions


def _read_foods(location: str, grid: Grid, header: Header, layout: Layout) -> Iterator[TableFood]:
    """Yield the rows that have a name and a figure. The others are titles, units or statistics."""

    def get_index(heading: str) -> int:
        indices = header.find_indices(heading)
        if len(indices) > 1:
            choices = " or ".join(repr(header.full_headings[index]) for index in indices)
            raise PlatelogError(f"{location} has {len(indices)} columns {heading!r}; expected one, such as {choices}.")
        if not indices:
            raise PlatelogError(
                f"{location} has no column {heading!r}{suggest_nearest_name(heading, header.headings)}."
            )
        return indices[0]

    sources = []
    for column, column_sources in layout.columns.items():
        for source in column_sources:
            index = get_index(source.heading)
            unit = source.unit or find_unit(header.full_headings[index])
            if not unit or not (factor := get_unit_factor(unit, column)):
                raise PlatelogError(
                    f"{location}: the unit of {source.heading!r} is {unit or 'not stated'}, and {column} is in "
                    f'{UNIT_BY_COLUMN[column]}. Write {{ heading = "...", unit = "..." }} for it in the mapping.'
                )
            sources.append((column, index, factor * source.factor))
    name_index, code_index = get_index(layout.name), get_index(layout.code) if layout.code else None
    volume_index = get_index(layout.per_100_ml.heading) if layout.per_100_ml else None
    rows = [row + [""] * (len(header.headings) - len(row)) for row in grid[header.row_index + 1 :]]
    decimal_marks = infer_decimal_marks(row[index].strip() for row in rows for _, index, _ in sources)

    for row_number, row in enumerate(rows, header.row_index + 2):
        name = " ".join(row[name_index].split())[:_MAX_NAME_LENGTH]
        if not name or name == header.headings[name_index] or is_summary_name(name):
            continue
        code = "" if code_index is None else row[code_index].strip()
        food = TableFood(f"{location}, row {row_number}", name, code, dict.fromkeys(UNIT_BY_COLUMN, nan))
        for column, index, factor in sources:
            try:
                amount = _parse_amount(row[index], decimal_marks)
            except ValueError as error:
                food.notes.append(f"{column}: {error}")
                continue
            if isnan(food.amounts[column]):
                food.amounts[column] = amount * factor
        if not all(map(isnan, food.amounts.values())):
            _convert_carbohydrate(food, layout)
            if layout.per_100_ml and row[volume_index or 0].strip().startswith(layout.per_100_ml.prefix):
                _convert_volume_to_mass(food)
            yield food


def _parse_amount(cell: str, decimal_marks: frozenset[str]) -> float:
    """Return 0 for a trace, half the limit for a figure below a detection limit, and NaN for an unknown one."""
    text = " ".join(cell.split()).strip(_QUALITY_MARKS).lower()
    if _UNKNOWN_PATTERN.fullmatch(text):
        return nan
    if _TRACE_PATTERN.fullmatch(text):
        return 0
    return parse_decimal(text.lstrip("< "), decimal_marks) / (2 if text.startswith("<") else 1)


def _convert_carbohydrate(food: TableFood, layout: Layout) -> None:
    """Make `carb_g` a mass that includes fibre, as USDA's is."""
    amounts = food.amounts
    if layout.carbohydrate == "monosaccharide":
        sugar = min(np.nan_to_num(amounts["sugar_g"]), amounts["carb_g"])
        amounts["carb_g"] = sugar / _SUGAR_EQUIVALENTS + (amounts["carb_g"] - sugar) / _STARCH_EQUIVALENTS
        amounts["sugar_g"] /= _SUGAR_EQUIVALENTS
        amounts["starch_g"] /= _STARCH_EQUIVALENTS
    if layout.carbohydrate == "total" or isnan(amounts["carb_g"]):
        return
    if isnan(amounts["fibre_g"]):
        food.notes.append("carb_g: it lacks the fibre, which is unknown")
    else:
        amounts["carb_g"] += amounts["fibre_g"]


def _convert_volume_to_mass(food: TableFood) -> None:
    """Divide amounts per 100 ml by the density, which is the sum of their masses. Without the water, it is 1."""
    if not isnan(food.amounts["water_g"]):
        density = np.nansum([food.amounts[column] for column in MASS_COLUMNS]) / REFERENCE_GRAMS
        food.amounts = {column: amount / density for column, amount in food.amounts.items()}


def _remove_contradictions(food: TableFood) -> str | None:
    """Round the amounts, and make unknown those that `foods.csv` would reject. Return the first fault, if any."""
    amounts, faults = food.amounts, []
    for column, amount in amounts.items():
        amounts[column] = float(f"{amount:.5g}")
        if amounts[column] < 0 or amounts[column] > MAX_AMOUNT_BY_UNIT[UNIT_BY_COLUMN[column]]:
            faults.append(f"{column}: {amount:g} is impossible")
            amounts[column] = nan
    if isnan(amounts["kcal"]):
        return next((note for note in food.notes + faults if note.startswith("kcal")), "its energy is unknown")
    while contradiction := find_contradiction(amounts, may_contain_alcohol=False):
        # The energy stays as published. Carbohydrate is the least certain of its parts.
        column = "carb_g" if contradiction.columns == ["kcal"] else contradiction.columns[-1]
        faults.append(f"{column}: blank, for {', '.join(contradiction.columns)}: {contradiction.reason.split('. ')[0]}")
        amounts[column] = nan
    food.notes += faults
    return next(iter(faults), None)


def _make_names_unique(foods: list[TableFood]) -> None:
    """Append the code to each name that several foods have, or the position if that does not tell them apart."""
    for use_code in (True, False):
        counts = Counter(normalize_food_name(food.name) for food in foods)
        for position, food in enumerate(foods, 1):
            if counts[normalize_food_name(food.name)] > 1 and (food.code or not use_code):
                food.name += f" ({food.code if use_code else position})"

"""Parses and validates `foods.csv`: a study's custom foods, with their composition per 100 g."""

from functools import lru_cache
from math import isnan, nan

import numpy as np

from platelog.diet.catalogue import (
    Catalogue,
    get_catalogue_entry,
    load_shipped_catalogue,
    merge_custom_foods,
    normalize_food_name,
)
from platelog.diet.food_groups import NO_GDQS_GROUP, FoodLabels, complete_composition
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.schemas.nutrients import GDQS_GROUP_NAMES, TABULATED_CONSTITUENTS
from platelog.schemas.records import Row
from platelog.schemas.settings import Settings
from platelog.study.directory import Study
from platelog.study.food_amounts import MAX_AMOUNT_BY_UNIT, REFERENCE_GRAMS, find_contradiction
from platelog.study.sheets import CsvRow, read_sheet, suggest_nearest_name

FOODS_FILENAME = "foods.csv"
MAX_FOOD_COUNT = 10_000
_MAX_TEXT_LENGTH = 300

_KEY_COLUMN = {"name": ("food", "food_name")}
_NUTRIENT_ALIASES = {
    "kcal": ("energy_kcal", "calories"),
    "carb_g": ("carbs_g", "carbohydrate_g", "carbohydrates_g"),
    "fibre_g": ("fiber_g",),
    "sugar_g": ("sugars_g",),
}
_PORTION_COLUMNS = {
    "density_g_ml": ("density", 0.02, 2.5),
    "typical_g": ("typical_g", 1, 3000),
    "edible_share": ("edible_share", 0.05, 1),
}
"""For each column: its field in `Catalogue`, its minimum and its maximum."""
_TEXT_COLUMNS = (
    "prompts",
    "food_code",
    "description",
    "same_as",
    "drink",
    "recognise",
    "gdqs_group",
    "deep_fried",
    "nova",
)
# Accepted so that a row of the shipped catalogue can be pasted in.
_IGNORED_COLUMNS = ("stand_in", "density_origin", "typical_origin", "reports", "nova_origin")
_AMOUNT_COLUMNS = [constituent.name for constituent in TABULATED_CONSTITUENTS]
_COLUMNS = {
    column: _NUTRIENT_ALIASES.get(column, ())
    for column in (*_TEXT_COLUMNS, *_PORTION_COLUMNS, *_AMOUNT_COLUMNS, *_IGNORED_COLUMNS)
}
_ANY_HEADING = "."

_SUMMARY_ROW_NAMES = ("total", "sum", "mean", "average")
_TRUE_WORDS = ("yes", "y", "true", "1", "x")
_FALSE_WORDS = ("no", "n", "false", "0")


def load_study_catalogue(study: Study, settings: Settings) -> Catalogue:
    """Return the shipped catalogue, merged with the custom foods of `study` if it has any."""
    return build_study_catalogue(_read_foods_file(study), settings.menu_only)


def build_study_catalogue(foods_csv: bytes | None, menu_only: bool) -> Catalogue:
    if custom_foods := _select_recognised_foods(foods_csv):
        return merge_custom_foods(load_shipped_catalogue(), custom_foods, menu_only)
    if menu_only:
        raise PlatelogError(f"`menu_only` is set, but the study has no {FOODS_FILENAME} that lists its menu.")
    return load_shipped_catalogue()


def load_custom_foods(study: Study) -> list[Row]:
    """Return the catalogue entries of the foods in the study's `foods.csv` that the models are to recognise."""
    return _select_recognised_foods(_read_foods_file(study))


def _read_foods_file(study: Study) -> bytes | None:
    return study.read_configuration_files([FOODS_FILENAME]).get(FOODS_FILENAME)


def _select_recognised_foods(foods_csv: bytes | None) -> list[Row]:
    return [] if foods_csv is None else [food for food in parse_custom_foods(foods_csv) if food["is_recognised"]]


def get_models_directory(study: Study) -> Directory:
    """Return the directory of the models that are fitted to the study's own images and food names."""
    return Directory(f"{study.directory.location.rstrip('/')}/_models")


@lru_cache(maxsize=8)
def parse_custom_foods(data: bytes, file_name: str = FOODS_FILENAME) -> list[Row]:
    """Return a catalogue entry for each row of `data`, the content of a `foods.csv`, with `is_recognised`."""
    rows = read_sheet(file_name, data, _COLUMNS, _ANY_HEADING, _KEY_COLUMN)
    if not 0 < len(rows) <= MAX_FOOD_COUNT:
        raise PlatelogError(f"{file_name} has {len(rows):,} foods; expected 1 to {MAX_FOOD_COUNT:,}.")
    _validate_names(rows)
    return [_build_entry(row) for row in rows]


def _validate_names(rows: list[CsvRow]) -> None:
    """Raise PlatelogError if a name is missing, is a duplicate, or labels a spreadsheet's summary row."""
    rows_by_name: dict[str, CsvRow] = {}
    for row in rows:
        name = row.parse_value("name", _parse_short_text)
        if not name:
            raise PlatelogError(f"{row.source_location}, name: it is missing.")
        normalized_name = normalize_food_name(name)
        if is_summary_name(name):
            raise PlatelogError(f"{row.source_location}, name: {name!r} is no food. Remove that row.")
        if earlier_row := rows_by_name.get(normalized_name):
            raise PlatelogError(f"{row.source_location}, name: {name!r} is already in {earlier_row.source_location}.")
        rows_by_name[normalized_name] = row


def is_summary_name(name: str) -> bool:
    return normalize_food_name(name).rstrip(":s") in _SUMMARY_ROW_NAMES


def _build_entry(row: CsvRow) -> Row:
    """Return the catalogue entry for `row`.

    Blank cells default to the `same_as` food. A shipped food that the row only replaces by name supplies the portion
    fields, but no nutrients.
    """
    shipped = load_shipped_catalogue()
    given_name = _parse_short_text(row.get_text("name"))
    replaced_name = shipped.find_canonical_name(given_name)
    name = replaced_name or given_name
    same_as = row.parse_value("same_as", _parse_shipped_name)
    is_drink = row.parse_value("drink", _parse_boolean)

    base_name = same_as or replaced_name
    defaults = get_catalogue_entry(shipped, base_name) if base_name else _build_median_entry(shipped, bool(is_drink))
    default_amounts = REFERENCE_GRAMS * defaults["per_gram"] if same_as else np.full(len(_AMOUNT_COLUMNS), nan)
    default_prompts = shipped.prompts[shipped.get_index(name)] if replaced_name else (name,)

    prompts = row.parse_value("prompts", _parse_prompts)
    portion_fields = {
        field: row.parse_number(column, min_value, max_value) or defaults[field]
        for column, (field, min_value, max_value) in _PORTION_COLUMNS.items()
    }
    food_code = row.parse_value("food_code", _parse_short_text)
    amounts = _read_amounts(row, default_amounts, may_contain_alcohol=bool(is_drink or defaults["is_drink"]))
    labels = _read_labels(row, defaults.get("labels", FoodLabels()))
    has_borrowed_energy = row.parse_number("kcal", 0, MAX_AMOUNT_BY_UNIT["kcal"]) is None
    return portion_fields | {
        "names": name,
        "prompts": prompts or default_prompts,
        "codes": food_code or (defaults["codes"] if same_as else f"own:{name}"),
        "descriptions": row.get_text("description") or name,
        "is_stand_in": has_borrowed_energy and bool(same_as != name or defaults["is_stand_in"]),
        "is_drink": bool(defaults["is_drink"] if is_drink is None else is_drink),
        "reports": 0,
        "labels": labels,
        "per_gram": complete_composition(amounts / REFERENCE_GRAMS, labels),
        "is_recognised": row.parse_value("recognise", _parse_boolean) is not False,
    }


def _read_labels(row: CsvRow, defaults: FoodLabels) -> FoodLabels:
    is_deep_fried = row.parse_value("deep_fried", _parse_boolean)
    return FoodLabels(
        row.parse_value("gdqs_group", _parse_gdqs_group) or defaults.gdqs_group,
        defaults.is_deep_fried if is_deep_fried is None else is_deep_fried,
        round(row.parse_number("nova", 1, 4) or 0) or defaults.nova,
    )


def _build_median_entry(shipped: Catalogue, is_drink: bool) -> Row:
    """Return the median portion fields of the shipped drinks if `is_drink`, and otherwise of the other foods."""
    is_same_kind = shipped.is_drink == is_drink
    medians = {field: np.median(getattr(shipped, field)[is_same_kind]) for field, *_ in _PORTION_COLUMNS.values()}
    return medians | {"is_drink": is_drink}


def _read_amounts(row: CsvRow, default_amounts: np.ndarray, may_contain_alcohol: bool) -> np.ndarray:
    """Return the validated amounts per 100 g, in the order of `TABULATED_CONSTITUENTS`. An unknown amount is NaN."""
    amounts: dict[str, float] = {}
    for constituent, default_amount in zip(TABULATED_CONSTITUENTS, default_amounts.tolist(), strict=False):
        amount = row.parse_number(constituent.name, 0, MAX_AMOUNT_BY_UNIT[constituent.unit])
        amounts[constituent.name] = default_amount if amount is None else amount
    if isnan(amounts["kcal"]):
        raise PlatelogError(
            f"{row.source_location}, kcal: it is missing. Give the energy of 100 g, or a food as `same_as`."
        )
    if contradiction := find_contradiction(amounts, may_contain_alcohol):
        raise PlatelogError(f"{row.source_location}, {', '.join(contradiction.columns)}: {contradiction.reason}.")
    return np.array(list(amounts.values()))


def _parse_short_text(text: str) -> str:
    """Return `text` with normalized whitespace, or raise ValueError if it is too long."""
    if len(text) > _MAX_TEXT_LENGTH:
        raise ValueError(f"it has {len(text):,} characters; the limit is {_MAX_TEXT_LENGTH}")
    return " ".join(text.split())


def _parse_prompts(text: str) -> tuple[str, ...]:
    """Return the non-empty prompts in `text`, which separates them with `|`."""
    prompts = (prompt.strip() for prompt in _parse_short_text(text).split("|"))
    return tuple(filter(None, prompts))


def _parse_shipped_name(text: str) -> str:
    """Return the canonical name of the shipped food `text`, or raise ValueError."""
    shipped = load_shipped_catalogue()
    if name := shipped.find_canonical_name(text):
        return name
    raise ValueError(f"the shipped catalogue has no {text!r}{suggest_nearest_name(text, shipped.names)}")


def _parse_gdqs_group(text: str) -> str:
    group = normalize_food_name(text).replace(" ", "_")
    if group not in (*GDQS_GROUP_NAMES, NO_GDQS_GROUP):
        raise ValueError(f"it must be {NO_GDQS_GROUP} or one of {', '.join(GDQS_GROUP_NAMES)}, not {text!r}")
    return group


def _parse_boolean(text: str) -> bool:
    if text.lower() not in _TRUE_WORDS + _FALSE_WORDS:
        raise ValueError(f"it must be yes or no, not {text!r}")
    return text.lower() in _TRUE_WORDS

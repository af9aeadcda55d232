"""Reads a directory of photos with their labels."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.diet.nutrient_profile import score_foods
from platelog.errors import PlatelogError
from platelog.schemas.records import Row
from platelog.study.sheets import NO_HEADING_PATTERN, parse_sheet
from platelog.training.datasets import LABELS_DIRECTORY

AMOUNT_COLUMNS = ("kcal", "grams", "volume_ml", "carb_g", "fat_g", "protein_g")
_CORNER_COLUMNS = ["x0", "y0", "x1", "y1"]
_NUMBER_COLUMNS = dict.fromkeys((*AMOUNT_COLUMNS, "plate_cm", *_CORNER_COLUMNS), ())
_MAX_NUMBER = 1e6


class LabelledSet:
    """The rows of `directory`/labels.csv that are in `split`, or "all", and meet all `conditions` ("column=value").

    A row has no key for a blank cell.
    """

    def __init__(self, directory: Path, split: str, conditions: Iterable[str] = ()) -> None:
        self.directory = directory
        labels_path = directory / "labels.csv"
        table = _read_table(labels_path, "image")
        if "split" in table and split != "all":
            conditions = [*conditions, f"split={split}"]
        for condition in conditions:
            table = _select_rows(table, condition, labels_path)
        self.rows: list[Row] = [dict(row.dropna()) for _, row in table.iterrows()]
        food_labels = pd.read_csv(LABELS_DIRECTORY / "foods.csv")
        food_labels = food_labels[food_labels.set == directory.resolve().name.removesuffix("-top")]
        self._catalogue_names = food_labels.set_index("label").food.dropna().to_dict()
        self._ingredients = _read_optional_table(directory / "ingredients.csv", "dish", "food")
        self._regions = _read_optional_table(directory / "regions.csv", "image", "value", "name")
        self._boxes = _read_optional_table(directory / "boxes.csv", "image", *_CORNER_COLUMNS)

    def list_photos(self) -> list[tuple[Path, float | None]]:
        """Return each row's image path, and its plate's width in cm if that is known."""
        return [(self.directory / row["image"], row.get("plate_cm")) for row in self.rows]

    def get_foods(self, row: Row) -> set[str]:
        """Return the `food` of `row`, or else its dish's ingredients, under the catalogue's names where known."""
        labels = [row["food"]] if "food" in row else self._ingredients.food[self._ingredients.dish == row.get("dish")]
        return {self._catalogue_names.get(label, label) for label in labels if isinstance(label, str)}

    def compute_profile_score(self, row: Row) -> float | None:
        """Return the nutrient profile score that ranks the dish of `row`, or None without weighed ingredients."""
        if "grams" not in self._ingredients:
            return None
        catalogue = load_shipped_catalogue()
        ingredients = self._ingredients[self._ingredients.dish == row.get("dish")]
        food_grams: dict[int, float] = defaultdict(float)
        for label, grams in zip(ingredients.food, ingredients.grams, strict=True):
            if grams > 0 and (name := catalogue.find_canonical_name(self._catalogue_names.get(label, str(label)))):
                food_grams[catalogue.get_index(name)] += grams
        if not food_grams:
            return None
        return score_foods(food_grams, catalogue, {name: row[name] for name in AMOUNT_COLUMNS if name in row})

    @cached_property
    def labelled_foods(self) -> set[str]:
        """All foods in the column `food`."""
        return {food for row in self.rows if "food" in row for food in self.get_foods(row)}

    def has_region(self, name: str) -> bool:
        """Return whether regions.csv has a region called `name` in any photo."""
        return name in set(self._regions.name)

    def load_container_boxes(self, row: Row) -> list[np.ndarray]:
        """Return the boxes of `row` in boxes.csv, converted from pixels of the upright photo to fractions of it."""
        corners = self._boxes.loc[self._boxes.image == row["image"], _CORNER_COLUMNS].to_numpy()
        if not len(corners):
            return []
        with Image.open(self.directory / row["image"]) as image:
            return list(corners / np.tile(ImageOps.exif_transpose(image).size, 2))

    def load_regions(self, row: Row) -> dict[str, list[np.ndarray]]:
        """Return the boolean masks of `row` by name. Without a regions.csv, each value in its mask is one food."""
        if "mask" not in row:
            return {}
        mask = np.asarray(Image.open(self.directory / row["mask"]))
        region_rows = self._regions[self._regions.image == row["image"]]
        names = dict(zip(region_rows.value, region_rows.name, strict=True))
        regions: dict[str, list[np.ndarray]] = {}
        for value in np.unique(mask[mask > 0]):
            regions.setdefault(names.get(str(value), str(value)), []).append(mask == value)
        return regions or {"": [mask > 0]}


def get_group(row: Row) -> str:
    """Return the id that photos of the same serving share. A photo without a `group` is its own."""
    return row.get("group") or row["image"]


def _read_optional_table(path: Path, *required_columns: str) -> pd.DataFrame:
    return _read_table(path, *required_columns) if path.exists() else pd.DataFrame(columns=required_columns)


def _read_table(path: Path, key_column: str, *required_columns: str) -> pd.DataFrame:
    """Return the sheet at `path`, with `_NUMBER_COLUMNS` as floats. `key_column` must have a value in every row."""
    if not path.is_file():
        raise PlatelogError(f"{path} does not exist. A labelled set is a directory with a labels.csv.")
    # No heading is rejected, because a condition may use any column.
    sheet = parse_sheet(str(path), path.read_bytes(), _NUMBER_COLUMNS, NO_HEADING_PATTERN, {key_column: ()})
    if not sheet.rows or not set(required_columns) <= set(sheet.header):
        raise PlatelogError(
            f"{path} has {len(sheet.rows)} rows and the columns {', '.join(sheet.header)}; "
            f"expected rows with {', '.join((key_column, *required_columns))}."
        )
    for row in sheet.rows:
        if not row.get_text(key_column):
            raise PlatelogError(f"{row.source_location} has no {key_column}.")

    def read_column(column: str) -> pd.Series:
        if column in _NUMBER_COLUMNS:
            return pd.Series([row.parse_number(column, -_MAX_NUMBER, _MAX_NUMBER) for row in sheet.rows], dtype=float)
        return pd.Series([row.get_text(column) or None for row in sheet.rows], dtype=object)

    return pd.DataFrame({column: read_column(column) for column in sheet.header if column})


def _select_rows(table: pd.DataFrame, condition: str, path: Path) -> pd.DataFrame:
    """Return the rows of `table`, which was read from `path`, that meet `condition` ("column=value")."""
    heading, _, text = condition.partition("=")
    columns = {column.replace("_", ""): column for column in table}
    column = columns.get(re.sub(r"[\W_]", "", heading.lower()))
    if not column:
        raise PlatelogError(f"{path} has no column {heading!r}. It has {', '.join(table)}.")
    is_selected = table[column] == (pd.to_numeric(text, errors="coerce") if column in _NUMBER_COLUMNS else text)
    if not is_selected.any():
        present_values = sorted(set(table[column].dropna()))[:8]
        raise PlatelogError(f"No photo has {condition}. Some have {', '.join(map(str, present_values))}.")
    return table[is_selected]

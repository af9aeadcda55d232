"""The foods that Platelog can recognise, with their densities, portions and composition."""

import csv
import hashlib
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from platelog.diet.food_groups import FoodLabels, complete_composition
from platelog.errors import PlatelogError
from platelog.schemas.nutrients import TABULATED_CONSTITUENTS
from platelog.schemas.records import Row

CATALOGUE_CSV = Path(__file__).with_name("catalogue.csv")
_VERSION_LENGTH = 12
_VERSIONED_COLUMNS = ("names", "prompts", "is_drink", "density", "typical_g", "edible_share", "reports")


@dataclass(frozen=True, eq=False)
class Catalogue:
    """Parallel columns with one entry for each food."""

    names: tuple[str, ...]
    prompts: tuple[tuple[str, ...], ...]
    """Phrases that describe the food's appearance, for a template such as "a photo of {}"."""
    codes: tuple[str, ...]
    """FNDDS food codes. Foods that differ only in appearance share one."""
    descriptions: tuple[str, ...]
    is_stand_in: NDArray[np.bool_]
    """Whether the composition is that of a similar food, and not of the one that the name says."""
    is_drink: NDArray[np.bool_]
    density: NDArray[np.float64]
    """Grams per millilitre of the volume that the food's outer surface encloses."""
    typical_g: NDArray[np.float64]
    edible_share: NDArray[np.float64]
    """The fraction of the served weight that is not peel, bone or shell."""
    reports: NDArray[np.int64]
    """How often survey respondents reported the food."""
    labels: tuple[FoodLabels, ...]
    per_gram: NDArray[np.float64]
    """The amounts per edible gram, with shape (foods, constituents). NaN is unknown."""
    version: str
    """A hash of what recognition and portions depend on. It omits the composition, whose change needs no model."""

    def __len__(self) -> int:
        return len(self.names)

    def get_index(self, name: str) -> int:
        """Return the index of the food `name`. Raises PlatelogError if there is none."""
        if name not in self._indices_by_name:
            raise PlatelogError(f"The catalogue has no food named {name!r}")
        return self._indices_by_name[name]

    def find_canonical_name(self, name: str) -> str | None:
        """Return the catalogue's spelling of a user-typed `name`, or None if there is no such food."""
        return self._names_by_normalized_name.get(normalize_food_name(name))

    @cached_property
    def _names_by_normalized_name(self) -> dict[str, str]:
        return {normalize_food_name(name): name for name in self.names}

    @cached_property
    def _indices_by_name(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}


def normalize_food_name(name: str) -> str:
    """Return `name` without differences in case, Unicode form, underscores and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def read_catalogue(path: Path) -> Catalogue:
    """Return the catalogue in the CSV file `path`, which `compile_catalogue` wrote."""
    header, *rows = csv.reader(path.read_text(encoding="utf-8").splitlines())
    cells = dict(zip(header, zip(*rows, strict=True), strict=True))
    unknown = [np.nan] * len(rows)
    per_100_g = np.array([cells.get(constituent.name, unknown) for constituent in TABULATED_CONSTITUENTS], float).T
    labels = tuple(
        FoodLabels(gdqs_group or None, deep_fried == "1", int(nova))
        for gdqs_group, deep_fried, nova in zip(cells["gdqs_group"], cells["deep_fried"], cells["nova"], strict=True)
    )
    columns = {
        "names": cells["name"],
        "prompts": tuple(tuple(prompts.split("|")) for prompts in cells["prompts"]),
        "codes": cells["food_code"],
        "descriptions": cells["description"],
        "is_stand_in": _to_read_only_array(cells["stand_in"], bool),
        "is_drink": _to_read_only_array(cells["drink"], bool),
        "density": _to_read_only_array(cells["density_g_ml"], float),
        "typical_g": _to_read_only_array(cells["typical_g"], float),
        "edible_share": _to_read_only_array(cells["edible_share"], float),
        "reports": _to_read_only_array(cells["reports"], np.int64),
        "labels": labels,
        "per_gram": _to_read_only_array(np.array(list(map(complete_composition, per_100_g / 100, labels))), float),
    }
    return _create_catalogue(columns)


@cache
def load_shipped_catalogue() -> Catalogue:
    """Return the catalogue that is distributed with the package."""
    return read_catalogue(CATALOGUE_CSV)


def _to_read_only_array(values: tuple[str, ...] | NDArray[np.float64], dtype: DTypeLike) -> NDArray:
    """Return `values` as a read-only array, because all callers share the cached catalogue."""
    array = np.asarray(values, float).astype(dtype, order="C")
    array.flags.writeable = False
    return array


_COLUMN_NAMES = [field.name for field in fields(Catalogue) if field.name != "version"]


def get_catalogue_entry(catalogue: Catalogue, name: str) -> Row:
    """Return the values of the food `name`, keyed by the field names of `Catalogue`."""
    return {column: getattr(catalogue, column)[catalogue.get_index(name)] for column in _COLUMN_NAMES}


def merge_custom_foods(shipped: Catalogue, custom_foods: Sequence[Row], menu_only: bool) -> Catalogue:
    """Return `shipped` with `custom_foods`, each of which replaces a shipped food of the same name.

    With `menu_only`, custom drinks replace all shipped drinks and other custom foods replace all other shipped foods.
    A menu without drinks therefore keeps the shipped drinks.
    """
    custom_names = {food["names"] for food in custom_foods}
    replaced_drink_flags = {food["is_drink"] for food in custom_foods} if menu_only else set()
    shipped_foods = (get_catalogue_entry(shipped, name) for name in shipped.names if name not in custom_names)
    foods = [food for food in shipped_foods if food["is_drink"] not in replaced_drink_flags]
    foods += sorted(custom_foods, key=lambda food: food["names"])
    columns = {column: [food[column] for food in foods] for column in _COLUMN_NAMES}
    return _create_catalogue(
        {
            column: tuple(values) if isinstance(getattr(shipped, column), tuple) else np.array(values)
            for column, values in columns.items()
        }
    )


def _create_catalogue(columns: Mapping[str, Any]) -> Catalogue:
    digest = hashlib.sha256()
    for column in _VERSIONED_COLUMNS:
        values = columns[column]
        digest.update(repr(values).encode() if isinstance(values, tuple) else values.tobytes())
    return Catalogue(**columns, version=digest.hexdigest()[:_VERSION_LENGTH])

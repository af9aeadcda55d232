"""The figures that a site's foods take from national tables. They change the log's rows, and no model's output."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from platelog.diet.catalogue import Catalogue, load_shipped_catalogue, normalize_food_name
from platelog.diet.food_groups import complete_composition
from platelog.errors import PlatelogError
from platelog.filesystem import Directory, is_system_path
from platelog.schemas.enrolment import Participant
from platelog.schemas.nutrients import CONSTITUENT_NAMES, TABULATED_CONSTITUENTS, is_energy_inconsistent
from platelog.schemas.records import Row
from platelog.schemas.settings import Settings
from platelog.study.custom_foods import FOODS_FILENAME, build_study_catalogue, parse_custom_foods
from platelog.study.directory import MATCHES_FILE_NAME, SITES_DIRECTORY, Study
from platelog.study.food_amounts import MACRONUTRIENT_PARTS
from platelog.study.sheets import NO_HEADING_PATTERN, read_sheet, suggest_nearest_name

_VERSION_LENGTH = 12


@dataclass(frozen=True)
class FoodTable:
    """A `foods.csv` and its matches, in `directory`, which is empty or ends in a slash."""

    directory: str
    foods: bytes | None
    matches: bytes | None


@dataclass(frozen=True)
class FoodTables:
    """The study's own table, and those in `_sites/<site>/`, which take precedence for that site."""

    study_table: FoodTable
    site_tables: Mapping[str, FoodTable]
    """By the site's name in lower case."""

    @classmethod
    def from_study(cls, study: Study) -> "FoodTables":
        files = study.read_configuration_files([FOODS_FILENAME, MATCHES_FILE_NAME])
        site_files: dict[str, dict[str, bytes]] = {}
        for path in (file.path for file in study.directory.walk_files(SITES_DIRECTORY)):
            _, *directories, name = path.split("/")
            if is_system_path(path) or not name.lower().endswith(".csv"):
                continue
            if len(directories) != 1 or name.lower() not in (FOODS_FILENAME, MATCHES_FILE_NAME):
                expected = f"{SITES_DIRECTORY}/<site>/{FOODS_FILENAME} and {MATCHES_FILE_NAME}"
                raise PlatelogError(f"{path} would be ignored: only {expected} are read. Rename it, or move it.")
            site_files.setdefault(directories[0], {})[name.lower()] = study.directory.read_bytes(path)

        def create_table(directory: str, contents: Mapping[str, bytes]) -> FoodTable:
            return FoodTable(directory, contents.get(FOODS_FILENAME), contents.get(MATCHES_FILE_NAME))

        site_tables = {
            site.casefold(): create_table(f"{SITES_DIRECTORY}/{site}/", contents)
            for site, contents in site_files.items()
        }
        return cls(create_table("", files), site_tables)

    def select_tables(self, site: str | None) -> tuple[FoodTable, ...]:
        site_table = self.site_tables.get((site or "").casefold())
        return (self.study_table, site_table) if site_table else (self.study_table,)

    def require_valid(self, menu_only: bool) -> None:
        """Raise PlatelogError for a fault in any table, so that a run finds it before it reads a frame."""
        for site in (None, *self.site_tables):
            build_site_catalogue(self.select_tables(site), menu_only)

    def get_version(self, site: str | None) -> str | None:
        """Return a hash of the files that apply to `site`, or None without any."""
        return self._versions.get((site or "").casefold(), self._versions[""])

    @cached_property
    def _versions(self) -> dict[str, str | None]:
        def hash_tables(tables: Sequence[FoodTable]) -> str | None:
            files = [data for table in tables for data in (table.foods, table.matches) if data is not None]
            return hashlib.sha256(b"\0".join(files)).hexdigest()[:_VERSION_LENGTH] if files else None

        return {site: hash_tables(self.select_tables(site)) for site in ("", *self.site_tables)}


def load_composition(study: Study, settings: Settings, participant: Participant) -> Catalogue | None:
    """Return the study's catalogue with the figures that apply to `participant`, or None if it has no food table."""
    if participant.composition_version is None:
        return None
    return _load_site_catalogue(
        study.directory.location, settings.menu_only, participant.site, participant.composition_version
    )


@lru_cache(maxsize=32)
def _load_site_catalogue(study_location: str, menu_only: bool, site: str | None, version: str) -> Catalogue:
    """`version` only keys the cache, so that the files are not read again for each participant."""
    return build_site_catalogue(FoodTables.from_study(Study(Directory(study_location))).select_tables(site), menu_only)


@lru_cache(maxsize=32)
def build_site_catalogue(tables: tuple[FoodTable, ...], menu_only: bool) -> Catalogue:
    """Return the catalogue of the study's table, which is the first of `tables`, with the matches of all applied."""
    catalogue = build_study_catalogue(tables[0].foods, menu_only)
    # Of two tables that match one food, the site's alone applies.
    sources = {
        name: source
        for table in tables
        for name, source in _read_matches(table, catalogue, table is not tables[0]).items()
    }
    if not sources:
        return catalogue
    per_gram, is_stand_in = catalogue.per_gram.copy(), catalogue.is_stand_in.copy()
    codes, descriptions = list(catalogue.codes), list(catalogue.descriptions)
    for name, (location, food) in sources.items():
        index = catalogue.get_index(name)
        amounts = merge_amounts(food["per_gram"], catalogue.per_gram[index])
        if amounts is None:
            raise PlatelogError(
                f"{location}: the energy of {food['names']!r} contradicts the nutrients that {name!r} would keep. "
                "Match another food, or none."
            )
        per_gram[index] = complete_composition(amounts, catalogue.labels[index])
        is_stand_in[index], codes[index], descriptions[index] = False, food["codes"], food["names"]
    return replace(
        catalogue, per_gram=per_gram, is_stand_in=is_stand_in, codes=tuple(codes), descriptions=tuple(descriptions)
    )


def merge_amounts(table_amounts: np.ndarray, catalogue_amounts: np.ndarray) -> np.ndarray | None:
    """Return the tabulated amounts in a gram: the table's where it has them. None if they contradict the energy."""
    own, fallback = (
        dict(zip(CONSTITUENT_NAMES, amounts[: len(TABULATED_CONSTITUENTS)], strict=False))
        for amounts in (table_amounts, catalogue_amounts)
    )
    for total, parts in MACRONUTRIENT_PARTS.items():  # A borrowed part keeps its share of the table's total.
        if fallback[total] > 0 and not np.isnan(own[total]):
            fallback |= {part: fallback[part] * own[total] / fallback[total] for part in parts}
    merged = {name: fallback[name] if np.isnan(amount) else amount for name, amount in own.items()}
    return None if is_energy_inconsistent(merged | {"grams": 1}) else np.array(list(merged.values()))


def _read_matches(table: FoodTable, catalogue: Catalogue, is_of_site: bool) -> dict[str, tuple[str, Row]]:
    """Return the source location and the table's entry for each matched food of `catalogue`, by its name.

    A row of a site's table that is to be recognised matches the food of its name, since a site adds no food.
    """
    foods_path, matches_path = table.directory + FOODS_FILENAME, table.directory + MATCHES_FILE_NAME
    foods = (
        {}
        if table.foods is None
        else {normalize_food_name(food["names"]): food for food in parse_custom_foods(table.foods, foods_path)}
    )
    sources = {}
    for food in foods.values():
        if is_of_site and food["is_recognised"]:
            if not (name := catalogue.find_canonical_name(food["names"])):
                raise PlatelogError(
                    f"{foods_path} has {food['names']!r}, which the catalogue lacks. Add it to the study's own "
                    f"{FOODS_FILENAME}, or set its column recognise to no."
                )
            sources[name] = foods_path, food
    rows = (
        read_sheet(matches_path, table.matches, {"table_food": ()}, NO_HEADING_PATTERN, {"food": ()})
        if table.matches
        else []
    )
    for row in rows:
        if "table_food" not in row.cells:
            raise PlatelogError(f"{matches_path} needs the columns food and table_food.")
        food_name, table_name = row.get_text("food"), row.get_text("table_food")
        name = catalogue.find_canonical_name(food_name)
        if not table_name or (not name and load_shipped_catalogue().find_canonical_name(food_name)):
            continue  # The second is a food that `menu_only` has removed.
        if not name:
            advice = suggest_nearest_name(food_name, catalogue.names)
            raise PlatelogError(f"{row.source_location}, food: the catalogue has no {food_name!r}{advice}.")
        if normalize_food_name(table_name) not in foods:
            advice = suggest_nearest_name(table_name, foods)
            raise PlatelogError(f"{row.source_location}, table_food: {foods_path} has no {table_name!r}{advice}.")
        if name in sources:
            raise PlatelogError(f"{row.source_location}: {name!r} already has its figures from {sources[name][0]}.")
        sources[name] = row.source_location, foods[normalize_food_name(table_name)]
    return sources

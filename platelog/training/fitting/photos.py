"""Reads the real training photos, with the sets' own labels and those in labels/."""

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from math import nan
from typing import Any

import cv2
import numpy as np
import pandas as pd
from PIL import Image

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.schemas.records import Box
from platelog.training.datasets import LABELS_DIRECTORY, TrainingDatasets, compute_bounding_box, read_image
from platelog.training.fitting.labels import (
    JUDGED_SOURCE,
    MASKED_SOURCE,
    UNKNOWN_LABEL,
    WEIGHED_SOURCES,
    GroundTruth,
    LabelledDish,
    TrainingPhoto,
)
from platelog.vision.detection import FULL_IMAGE_BOX

_WEIGHED_SETS = {name: name for name in WEIGHED_SOURCES} | {"nutrition5k-top": "nutrition5k"}
"""Each weighed set's source."""
_MASKED_SETS = ("foodseg103", "food-masks", "leftovers")
_JUDGED_SETS = ("food101", "tableware", "empty-plates", "plate-waste", "food-masks")
_FOOD_BOX_MARGIN = 0.12  # A dish without a box is taken to extend this far beyond its food.
_INCOMPLETE_MASK_PREFIXES = ("images/thai", "images/box")
_INEDIBLE_QUERY = "shows.fillna('').str.fullmatch('([^;]*(bone|peel|shell|core)[^;]*;?)*')"

# The sets do not state these. They are inferred from the size of weighed round fruit in their training photos.
_NUTRITION5K_TOP_VIEW_WIDTH_CM = 38.0
_PRODUCE_PLATE_CM = 21.0


def load_real_photos(datasets: TrainingDatasets, set_names: Iterable[str] = ()) -> list[TrainingPhoto]:
    """Return the photos of `set_names`, or of all sets, that have weights, masks or rows in labels/dishes.csv."""
    all_labels = pd.read_csv(LABELS_DIRECTORY / "dishes.csv").fillna({"foods": ""})
    photos: list[TrainingPhoto] = []
    for set_name in set_names or dict.fromkeys([*_WEIGHED_SETS, *_MASKED_SETS, *_JUDGED_SETS]):
        labels = dict(iter(all_labels[all_labels.set == set_name].groupby("image")))
        rows = datasets.sample_rows(set_name)
        if set_name in _JUDGED_SETS:
            rows = rows[rows.image.isin(labels)]
        with ThreadPoolExecutor() as executor:
            photos += executor.map(partial(_load_photo, datasets, labels), rows.itertuples())
    return photos


def iter_photos_without_food(datasets: TrainingDatasets) -> Iterator[TrainingPhoto]:
    """Yield empty plates, inedible waste and objects, each as one dish that spans the photo."""
    dishes = (LabelledDish("loose", FULL_IMAGE_BOX, GroundTruth()),)
    for set_name, query, max_count in (
        ("empty-plates", "`empty`", None),
        ("plate-waste", _INEDIBLE_QUERY, None),
        ("not-a-meal", "kind == 'no food'", 200),
    ):
        for row in datasets.sample_rows(set_name, query, max_count).itertuples():
            name, no_food = f"no-food/{set_name}/{row.image}", np.zeros((1, 1), np.uint8)
            yield TrainingPhoto(MASKED_SOURCE, str(row.group), name, read_image(row.path), dishes, food_mask=no_food)


def _load_photo(datasets: TrainingDatasets, labels: dict[str, pd.DataFrame], row: Any) -> TrainingPhoto:
    has_boxes = row.image in labels
    source = _WEIGHED_SETS.get(row.set, JUDGED_SOURCE if has_boxes else MASKED_SOURCE)
    dishes = list(_iter_judged_dishes(labels[row.image])) if has_boxes else []
    main_dish = dishes[0] if dishes else LabelledDish("loose", FULL_IMAGE_BOX, GroundTruth())
    if source in WEIGHED_SOURCES:
        main_dish = replace(main_dish, ground_truth=_read_weighed_truth(datasets, row, main_dish))
    name = f"{row.set}/{row.image}"
    photo = TrainingPhoto(source, str(row.group), name, read_image(row.path), (main_dish, *dishes[1:]), has_boxes)
    if source == "nutrition5k" and row.view == "top":
        return replace(photo, width_cm=_NUTRITION5K_TOP_VIEW_WIDTH_CM)
    return _attach_food_mask(datasets, photo, row) if row.set in _MASKED_SETS else photo


def _attach_food_mask(datasets: TrainingDatasets, photo: TrainingPhoto, row: Any) -> TrainingPhoto:
    """Return `photo` with the set's mask, in which all regions of the same name have one value."""
    region_names = _load_region_names(datasets, row.set).get(row.image, {})
    names = list(dict.fromkeys(region_names.values()))
    new_values = np.zeros(256, np.uint8)
    new_values[list(region_names)] = [names.index(name) + 1 for name in region_names.values()]
    mask = new_values[np.asarray(Image.open(datasets.directory / row.set / row.mask))]
    if row.image.startswith(_INCOMPLETE_MASK_PREFIXES) and mask.any():
        mask = _mark_gaps_unknown(mask)
    if not photo.has_boxes and mask.any():
        corners = compute_bounding_box(mask > 0).reshape(2, 2)
        box = corners + _FOOD_BOX_MARGIN * np.ptp(corners, 0) * [[-1], [1]]
        photo = replace(photo, dishes=(LabelledDish("loose", Box(*box.clip(0, 1).ravel().tolist()), GroundTruth()),))
    region_foods = {value: _lookup_foods(row.set, name) for value, name in enumerate(names, 1)}
    return replace(photo, food_mask=mask, region_foods=region_foods)


def _mark_gaps_unknown(mask: np.ndarray) -> np.ndarray:
    """Return `mask` with UNKNOWN_LABEL between and around its foods, for a set whose masks miss some food."""
    hull = cv2.fillConvexPoly(np.zeros_like(mask), cv2.convexHull(cv2.findNonZero(mask)), UNKNOWN_LABEL)
    return np.where(mask > 0, mask, cv2.dilate(hull, np.ones((9, 9), np.uint8)))


@cache
def _load_region_names(datasets: TrainingDatasets, set_name: str) -> dict[str, dict[int, str]]:
    """Return the name of each value in each mask, by the photo's path."""
    names: dict[str, dict[int, str]] = {}
    for region in datasets.read_table(set_name, "regions.csv").itertuples():
        names.setdefault(region.image, {})[region.value] = region.name
    return names


def _lookup_foods(set_name: str, label: str) -> tuple[int, ...]:
    """Return the indices of the catalogue foods that a set's `label` may mean."""
    return _load_label_foods().get((set_name, label), ())


@cache
def _load_label_foods() -> dict[tuple[str, str], tuple[int, ...]]:
    get_index = load_shipped_catalogue().get_index
    rows = pd.read_csv(LABELS_DIRECTORY / "foods.csv").dropna().itertuples()
    return {(row.set, row.label): tuple(map(get_index, row.food.split(";"))) for row in rows}


def _iter_judged_dishes(labels: pd.DataFrame) -> Iterator[LabelledDish]:
    """Yield the dishes in rows of labels/dishes.csv, largest first. `foods` is "name:grams;name:grams"."""
    for label in sorted(labels.itertuples(), key=lambda row: (row.left - row.right) * (row.bottom - row.top)):
        entries = (entry.rpartition(":") for entry in label.foods.split(";") if entry)
        foods = {load_shipped_catalogue().get_index(name): float(grams) for name, _, grams in entries if float(grams)}
        total_grams = sum(foods.values()) if foods or label.kcal == 0 else nan
        ground_truth = GroundTruth.from_foods(foods, total_grams, kcal=label.kcal, width_cm=label.width_cm)
        box = Box(label.left / 100, label.top / 100, label.right / 100, label.bottom / 100)
        yield LabelledDish(label.kind, box, ground_truth)


def _read_weighed_truth(datasets: TrainingDatasets, row: Any, dish: LabelledDish) -> GroundTruth:
    """Return the amounts that a set weighed, which belong to the photo's largest `dish`."""
    catalogue = load_shipped_catalogue()
    if _WEIGHED_SETS[row.set] == "nutrition5k":
        ingredients: Counter[int] = Counter()
        for label, grams in _load_ingredients(datasets, row.set).get(row.dish, ()):
            ingredients.update(dict.fromkeys(_lookup_foods("nutrition5k", label), grams))
        return GroundTruth.from_foods(ingredients, row.grams, kcal=row.kcal, carb_g=row.carb_g)
    if row.set == "pad-see-ew":
        return GroundTruth.from_foods({catalogue.get_index("chow fun"): 1}, row.grams)

    # The other sets weigh single foods together with their inedible parts.
    foods = dict.fromkeys(_lookup_foods(row.set, row.food), 1.0)
    grams = row.grams * min((catalogue.edible_share[food] for food in foods), default=1)
    if row.set == "ecustfd":
        is_on_plate = dish.kind == "plate"
        width_cm = row.plate_cm if is_on_plate else nan
        return GroundTruth.from_foods(
            foods, grams, volume_ml=row.volume_ml, width_cm=width_cm, is_width_measured=is_on_plate
        )
    if row.set == "produce-plate":  # The catalogue's densities are those of chopped vegetables, so they give no volume.
        return GroundTruth.from_foods(foods, grams, volume_ml=nan, width_cm=_PRODUCE_PLATE_CM)
    return GroundTruth.from_foods(foods, grams, width_cm=dish.ground_truth.width_cm)


@cache
def _load_ingredients(datasets: TrainingDatasets, set_name: str) -> dict[str, list[tuple[str, float]]]:
    """Return the label and grams of each ingredient, by Nutrition5k dish."""
    ingredients: dict[str, list[tuple[str, float]]] = {}
    for row in datasets.read_table(set_name, "ingredients.csv").query("grams > 0").itertuples():
        ingredients.setdefault(row.dish, []).append((row.food, row.grams))
    return ingredients

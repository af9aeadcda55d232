"""Simulated training photos, whose masks, volumes and depth are exact."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import nan

import numpy as np

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.models.masks import MASK_SIDE
from platelog.schemas.records import Box, Row
from platelog.training import simulator
from platelog.training.datasets import TrainingDatasets, compute_bounding_box
from platelog.training.fitting.augmentation import View
from platelog.training.fitting.labels import SIMULATED_SOURCE, UNKNOWN_LABEL, GroundTruth, LabelledDish, TrainingPhoto
from platelog.training.fitting.parallel import map_in_processes
from platelog.training.simulator import Shot, Texture
from platelog.training.simulator.foods import RECIPES
from platelog.vision.rims import fit_rim

SETTINGS_SET = "settings"
"""The name of the set of empty plates, on which real foods are pasted."""


def render_simulated_photos(datasets: TrainingDatasets) -> list[TrainingPhoto]:
    """Return shots of all kinds, with textures and table tops from the photos in `datasets`."""
    textures = [Texture("", _crop_center(image)) for image in datasets.iter_images("food101", max_count=900)]
    textures += [Texture("", _crop_center(image)) for image in datasets.iter_images("food-masks", max_count=300)]
    backgrounds = list(datasets.iter_images("first-person", max_count=150))
    materials: Row = {"textures": textures, "backgrounds": backgrounds}
    renderers: dict[str, tuple[int, Callable[[int], Shot]]] = {
        "varied": (300, partial(simulator.varied_shot, **materials)),
        "mounds": (80, partial(simulator.virtual_food, **materials)),
        "recipes": (70, simulator.render_random_meal),
        "liquids": (600, partial(simulator.render_liquid_vessel, **materials)),
        SETTINGS_SET: (700, partial(simulator.render_empty_setting, backgrounds=backgrounds)),
    }

    def render_photo(task: tuple[str, int]) -> TrainingPhoto:
        set_name, seed = task
        return _to_training_photo(f"{set_name}/{seed}", renderers[set_name][1](seed))

    tasks = [(name, seed) for name, (count, _) in renderers.items() for seed in range(datasets.scale_count(count))]
    return list(map_in_processes(render_photo, tasks))


def _crop_center(image: np.ndarray) -> np.ndarray:
    row, column = np.array(image.shape[:2]) // 2
    half_side = min(image.shape[:2]) // 5
    return image[row - half_side : row + half_side, column - half_side : column + half_side]


def _to_training_photo(name: str, shot: Shot) -> TrainingPhoto:
    dishes = []
    food_mask = shot.food_mask.astype(np.uint8)
    for index, kind in enumerate(shot.dish_kinds):
        mask = shot.dish_mask == index + 1
        dishes.append(LabelledDish(kind, Box(*compute_bounding_box(mask)), _compute_ground_truth(shot, index), mask))
        if kind == "cup":  # A drink looks like a soup or a dessert, which is food.
            food_mask[mask] = UNKNOWN_LABEL
    depth_maps = np.stack([shot.rise, shot.thickness]).astype(np.float16) if shot.foods else None
    photo = TrainingPhoto(
        SIMULATED_SOURCE, name, name, shot.image, tuple(dishes), food_mask=food_mask, depth_maps=depth_maps
    )
    return replace(photo, dishes=tuple(_attach_rim(photo, index, shot) for index in range(len(dishes))))


def _attach_rim(photo: TrainingPhoto, dish_index: int, shot: Shot) -> LabelledDish:
    dish, crop = photo.dishes[dish_index], photo.locate_crop(dish_index)
    masks = (shot.dish_mask == dish_index + 1, shot.food_mask > 0)
    vessel, food = (View(crop.window).transform_values(mask, MASK_SIDE) for mask in masks)
    return replace(dish, rim=fit_rim(vessel, food, crop.compute_in_image_mask(MASK_SIDE), dish.kind))


def _compute_ground_truth(shot: Shot, dish_index: int) -> GroundTruth:
    """Return the labels of a dish. A textured shape is not a real food, so its dish has only a volume and a width."""
    portions = [portion for portion in shot.foods if portion.dish == dish_index]
    known_fields: Row = {
        "volume_ml": sum(portion.volume_ml for portion in portions),
        "width_cm": shot.dish_cm[dish_index],
        "is_width_measured": True,
        "drink_level": shot.drink_levels[dish_index] if shot.drink_levels else nan,
    }
    if not portions or any(portion.name not in RECIPES for portion in portions):
        return GroundTruth(**known_fields)
    catalogue = load_shipped_catalogue()
    food_grams = {}
    for portion in portions:
        food_index = catalogue.get_index(portion.name)
        food_grams[food_index] = portion.volume_ml * catalogue.density[food_index]
    return GroundTruth.from_foods(food_grams, sum(food_grams.values()), **known_fields)

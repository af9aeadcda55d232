"""Pseudo-labels from the current heads: the boxes and masks that a photo's own labels lack.

They say where the vessel and the food are, but neither which food is which nor how much there is.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from keras import ops
from rich.progress import track

from platelog.models.frozen import Tensor
from platelog.models.head_files import get_heads_directory
from platelog.models.masks import MASK_SIDE
from platelog.models.networks import FoodNetwork
from platelog.models.repository import compute_model_versions
from platelog.schemas.records import PACKS, Box
from platelog.training.fitting.augmentation import View
from platelog.training.fitting.features import FeatureExtractor
from platelog.training.fitting.labels import (
    ANY_FOOD_LABEL,
    UNKNOWN_LABEL,
    WEIGHED_SOURCES,
    GroundTruth,
    LabelledDish,
    TrainingPhoto,
)
from platelog.training.fitting.loop import compile_batched, save_atomically
from platelog.training.fitting.parallel import map_in_processes
from platelog.vision.detection import FULL_IMAGE_BOX, postprocess_scene
from platelog.vision.rims import fit_rim

_CHUNK_SIZE = 512
_FOOD_THRESHOLD = 0.7  # A probability of food between these two thresholds gives UNKNOWN_LABEL.
_BACKGROUND_THRESHOLD = 0.1
_MIN_FOOD_FRACTION = 0.002  # Of the crop. With less in a dish that holds food, the teacher has missed it.

Arrays = dict[str, np.ndarray]


class Teacher:
    """Its outputs are cached under `cache_directory`, so a stopped run resumes."""

    def __init__(self, features: FeatureExtractor, cache_directory: Path) -> None:
        self._features = features
        self._cache_directory = cache_directory / str(compute_model_versions()["food"])

    def label_photos(self, photos: Sequence[TrainingPhoto]) -> list[TrainingPhoto]:
        """Return `photos` with boxes, vessel masks and rims, and with a food mask where they have none."""
        return self._add_masks(self._add_boxes(photos))

    def _add_boxes(self, photos: Sequence[TrainingPhoto]) -> list[TrainingPhoto]:
        def needs_boxes(photo: TrainingPhoto) -> bool:
            return not photo.has_boxes and photo.source in WEIGHED_SOURCES

        def predict_scene(images: list[np.ndarray]) -> Arrays:
            return self._predict_scene(np.stack(images), self._features.encode_siglip(images))

        outputs = iter(self._predict_views([(p, FULL_IMAGE_BOX) for p in photos if needs_boxes(p)], predict_scene))
        return [_attach_detections(photo, next(outputs)) if needs_boxes(photo) else photo for photo in photos]

    def _add_masks(self, photos: Sequence[TrainingPhoto]) -> list[TrainingPhoto]:
        views = [(photo, photo.locate_crop(index).window) for photo in photos for index in range(len(photo.dishes))]
        encode_crops = self._features.encode_crops
        outputs = iter(self._predict_views(views, lambda images: self._predict_masks(*encode_crops(images))))
        pairs = [(photo, [next(outputs) for _ in photo.dishes]) for photo in photos]
        results = map_in_processes(lambda pair: _build_masks(*pair), pairs)
        return [
            replace(photo, dishes=dishes, food_mask=mask) for photo, (dishes, mask) in zip(photos, results, strict=True)
        ]

    def _predict_views(
        self, views: Sequence[tuple[TrainingPhoto, Box]], predict: Callable[[list[np.ndarray]], Arrays]
    ) -> list[Arrays]:
        """Return the outputs of `predict` for each of `views`, which is a photo and a window in it."""
        rows = []
        for start in track(range(0, len(views), _CHUNK_SIZE), "Labelling photos", transient=True):
            chunk = views[start : start + _CHUNK_SIZE]
            key = repr([(photo.name, photo.has_boxes, np.round(window, 3).tolist()) for photo, window in chunk])
            path = self._cache_directory / f"{hashlib.sha1(key.encode()).hexdigest()}.npz"
            if not path.exists():
                images = [View(window).transform_image(photo.image) for photo, window in chunk]
                save_atomically(path, **predict(images))
            arrays = dict(np.load(path))
            rows += [{name: array[index] for name, array in arrays.items()} for index in range(len(chunk))]
        return rows

    @cached_property
    def _network(self) -> FoodNetwork:
        return FoodNetwork.from_directory(get_heads_directory())

    @cached_property
    def _predict_scene(self) -> Callable[..., Arrays]:
        return compile_batched(self._network.compute_scene_outputs, [self._network])

    @cached_property
    def _predict_masks(self) -> Callable[..., Arrays]:
        def predict_masks(*encoded_crops: Tensor) -> dict[str, Tensor]:
            features = self._network.segment_patches(*encoded_crops)
            food = ops.cast(ops.round(255 * ops.sigmoid(features["food_logits"][..., 0])), "uint8")
            return {"food": food, "vessel": features["drawn_vessel"]}

        return compile_batched(predict_masks, [self._network])


def _attach_detections(photo: TrainingPhoto, scene_outputs: Arrays) -> TrainingPhoto:
    """Return the weighed `photo` with the largest detected dish, which gets its amounts."""
    detections = postprocess_scene(scene_outputs).dishes
    dishes = [LabelledDish(kind, box, GroundTruth()) for kind, box, *_ in detections if kind not in PACKS]
    dishes = [replace(dish, ground_truth=photo.dishes[0].ground_truth) for dish in dishes if dish.kind != "cup"][:1]
    return replace(photo, dishes=tuple(dishes) or photo.dishes)


def _build_masks(photo: TrainingPhoto, outputs: Sequence[Arrays]) -> tuple[tuple[LabelledDish, ...], np.ndarray]:
    """Return the dishes of `photo` with their vessel masks and rims, and its food mask."""
    dishes = []
    food_mask = np.zeros(photo.image.shape[:2], np.uint8)
    for index, (dish, dish_outputs) in enumerate(zip(photo.dishes, outputs, strict=True)):
        crop = photo.locate_crop(index)
        food, vessel = (dish_outputs[name] / np.float32(255) for name in ("food", "vessel"))
        rim = fit_rim(vessel, food, crop.compute_in_image_mask(MASK_SIDE), dish.kind)
        vessel_mask = _project_to_photo(vessel, crop.window, photo.size) > 0.5
        dishes.append(replace(dish, vessel_mask=vessel_mask, rim=rim))
        if photo.food_mask is not None or dish.ground_truth.grams == 0:
            continue
        food *= crop.compute_voronoi_mask(MASK_SIDE)
        if dish.kind == "cup" or (food > _FOOD_THRESHOLD).mean() < _MIN_FOOD_FRACTION:
            food_mask[vessel_mask & (food_mask == 0)] = UNKNOWN_LABEL
            continue
        probabilities = _project_to_photo(food, crop.window, photo.size)
        food_mask[probabilities > _BACKGROUND_THRESHOLD] = UNKNOWN_LABEL
        food_mask[probabilities > _FOOD_THRESHOLD] = index + 1 if len(dish.ground_truth.foods) == 1 else ANY_FOOD_LABEL
    return tuple(dishes), food_mask if photo.food_mask is None else photo.food_mask


def _project_to_photo(values: np.ndarray, window: Box, photo_size: tuple[int, int]) -> np.ndarray:
    """Return the square map `values`, which spans `window`, at the pixels of the photo. It is 0 outside `window`."""
    scales = np.multiply((window.width, window.height), photo_size) / len(values)
    offsets = np.multiply(window[:2], photo_size) + (scales - 1) / 2
    return cv2.warpAffine(values, np.column_stack([np.diag(scales), offsets]), photo_size)

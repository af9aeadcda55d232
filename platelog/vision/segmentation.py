"""Reduces the `plate` signature's outputs for one dish to a small record: its rim, its foods and their estimates.

The model segments a crop into a fixed number of slots, largest first. A food instance is one or more slots.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from platelog.schemas.records import PACKS, Box, Outline
from platelog.schemas.signatures import NOMINAL_CROP_WIDTH_CM, REFERENCE_ML
from platelog.vision.crops import Crop
from platelog.vision.food_classifier import FoodClassifier
from platelog.vision.reconstruction import FoodMesh
from platelog.vision.rims import Rim, fit_rim

_MIN_SLOT_AREA = 0.003  # As a fraction of the crop. A smaller region is a crumb or a smear.
_VESSEL_INTERIOR_DEPTH = 0.4  # As a fraction of the largest distance from the vessel's outline.
_REPEATED_CLASS_PRIOR = 0.07
_OUTLINE_TOLERANCE_PIXELS = 0.7
# From NumPy's legacy generator, whose stream never changes, because the log stores the projected embeddings.
_APPEARANCE_PROJECTION = np.random.RandomState(0).choice([-1, 1], (768, 192))
_APPEARANCE_STD = 30  # The scale at which the projection is rounded to integers.

Outputs = Mapping[str, np.ndarray]
"""One image's outputs of a signature, by name."""


class AmountEstimates(NamedTuple):
    """Each estimator's amounts for one food, for a crop of nominal width. The first four are the direct ones."""

    volume_ml: float
    grams: float
    kcal: float
    carb_g: float
    reference_ml: float
    reconstruction_ml: float
    map_kcal: float


@dataclass(frozen=True)
class FoodInstance:
    slots: tuple[int, ...]
    probabilities: np.ndarray
    """One for each catalogue food."""
    outlines: tuple[Outline, ...]
    estimates: AmountEstimates | None
    """None for a drink or a pack's contents, whose amount follows from the container."""
    embedding: np.ndarray
    """The encoder's features, pooled inside the instance's mask."""


@dataclass(frozen=True)
class PlatePrediction:
    crop: Crop
    rim: Rim
    crop_width_cm: float
    """The model's estimate, from the apparent sizes of the foods and the appearance of the vessel."""
    ood_score: float
    """The out-of-distribution score: the cosine distance to the nearest typical training crop."""
    instances: tuple[FoodInstance, ...]
    food_area_fraction: float = 0.0
    """The fraction of the dish's area that is food."""
    appearance_embedding: tuple[int, ...] = ()
    """A quantized random projection of the dish's embedding."""
    crop_width_log_std: float | None = None
    """The model's uncertainty of `crop_width_cm`. None if the heads do not estimate it."""
    drink_level: float | None = None
    """For a cup, the fraction of its capacity that is filled. None if the heads do not estimate it."""


def postprocess_plate(
    crop: Crop, outputs: Outputs, classifier: FoodClassifier, pixels: np.ndarray | None = None
) -> PlatePrediction:
    """Return the prediction for `crop`. `pixels`, the model's input, is required only if `classifier.needs_pixels`."""
    masks = compute_dish_masks(crop, outputs)
    in_image_mask = crop.compute_in_image_mask(masks.shape[1])
    rim = fit_rim(outputs["vessel"] / 255, outputs["masks"].sum(0) / 255, in_image_mask, crop.kind)
    dish_embedding = outputs["embeddings"][-1]
    drink_probabilities = classifier.classify_cup(dish_embedding) if crop.kind == "cup" else None
    is_drink = drink_probabilities is not None
    if crop.kind in PACKS:
        drink_probabilities = classifier.classify_pack(dish_embedding)
    if drink_probabilities is None:
        instances = _extract_food_instances(crop, outputs, masks[:-1], rim, classifier, pixels)
    elif drink_probabilities.any() and not crop.is_peripheral:
        interior_slot = len(masks) - 1
        outlines = _trace_outlines(masks[interior_slot], crop.window)
        instances = [FoodInstance((interior_slot,), drink_probabilities, outlines, None, dish_embedding)]
    else:
        instances = []

    food_mask = masks[[slot for instance in instances for slot in instance.slots]].sum(0).clip(0, 1)
    dish_mask = np.maximum(food_mask, outputs["vessel"] / 255)
    return PlatePrediction(
        crop=crop,
        rim=rim,
        crop_width_cm=float(outputs["span_cm"]),
        ood_score=float(outputs["strangeness"]),
        instances=tuple(instances),
        food_area_fraction=float(food_mask.sum() / (dish_mask.sum() + 1e-6)),
        appearance_embedding=_project_appearance(dish_embedding),
        crop_width_log_std=float(outputs["span_log_std"]) if "span_log_std" in outputs else None,
        drink_level=float(outputs["drink_level"]) if is_drink and "drink_level" in outputs else None,
    )


def compute_dish_masks(crop: Crop, outputs: Outputs) -> np.ndarray:
    """Return masks [slots + 1, side, side] from 0 to 1: each slot, then the vessel's interior.

    They are 0 where another dish is nearer than that of `crop`.
    """
    vessel = outputs["vessel"]
    depth = cv2.distanceTransform((vessel > 127).astype(np.uint8), cv2.DIST_L2, 3)
    interior = depth > _VESSEL_INTERIOR_DEPTH * depth.max()
    masks = np.concatenate([outputs["masks"] / np.float32(255), [interior]])
    return masks * crop.compute_voronoi_mask(len(vessel))


def compute_slot_fractions(dish_masks: np.ndarray, outputs: Outputs) -> np.ndarray:
    """Return the fraction of each slot's area that is in `dish_masks`, or 0 if that part is negligible."""
    is_food = (dish_masks > 0.5).mean((1, 2)) >= _MIN_SLOT_AREA
    slot_areas = outputs["masks"].sum((1, 2)) / 255
    return is_food * dish_masks.sum((1, 2)) / slot_areas.clip(1e-6)


def _extract_food_instances(
    crop: Crop, outputs: Outputs, masks: np.ndarray, rim: Rim, classifier: FoodClassifier, pixels: np.ndarray | None
) -> list[FoodInstance]:
    """Return one instance for each predicted class, merging the slots of that class."""
    slot_fractions = compute_slot_fractions(masks, outputs)
    food_slots = np.flatnonzero(slot_fractions)
    probabilities = classifier.predict_probabilities(outputs["embeddings"][food_slots], masks[food_slots], pixels)
    _reweight_repeated_classes(probabilities)
    classes = probabilities.argmax(1)

    instances = []
    for food_class in dict.fromkeys(classes):
        is_member = classes == food_class
        slots = food_slots[is_member]
        mask = masks[slots].sum(0)
        areas = masks[slots].sum((1, 2))
        member_fractions = slot_fractions * np.isin(np.arange(len(masks)), slots)
        instance = FoodInstance(
            slots=tuple(slots.tolist()),
            probabilities=np.average(probabilities[is_member], 0, areas),
            outlines=_trace_outlines(mask, crop.window),
            estimates=_estimate_amounts(outputs, member_fractions, mask, rim),
            embedding=np.average(outputs["embeddings"][slots], 0, areas),
        )
        instances.append(instance)
    return instances


def _reweight_repeated_classes(probabilities: np.ndarray) -> None:
    """Lower, in place, each slot's probability of a class that a larger slot has.

    That the mask head separated two slots is evidence that they are different foods.
    """
    priors = np.ones(probabilities.shape[1])
    for row in probabilities:
        row *= priors / (row @ priors)
        priors[row.argmax()] = _REPEATED_CLASS_PRIOR


def _estimate_amounts(outputs: Outputs, slot_fractions: np.ndarray, mask: np.ndarray, rim: Rim) -> AmountEstimates:
    """Return the estimates for the instance that has `mask` and consists of `slot_fractions` of the slots."""
    energy_map = outputs["energy_map"]
    entry_distance, thickness = np.moveaxis(outputs["depth"], 2, 0)
    instance_mask, food_mask = (
        cv2.resize(full_size.astype(np.float32), energy_map.shape, interpolation=cv2.INTER_AREA)
        for full_size in (mask, outputs["masks"].sum(0) / 255)
    )
    volume_ml, grams, kcal, carb_g = (slot_fractions @ outputs["amounts"]).tolist()
    mesh = FoodMesh.from_depth(entry_distance, thickness * instance_mask, rim)
    instance_energy = np.sum(energy_map * instance_mask / food_mask.clip(1e-3))
    return AmountEstimates(
        volume_ml,
        grams,
        kcal,
        carb_g,
        reference_ml=float(slot_fractions @ outputs["volume_classes"] @ REFERENCE_ML),
        reconstruction_ml=mesh.compute_volume() * NOMINAL_CROP_WIDTH_CM**3,
        map_kcal=float(outputs["energy_kcal"] * instance_energy / max(energy_map.sum(), 1e-6)),
    )


def _project_appearance(embedding: np.ndarray) -> tuple[int, ...]:
    projection = embedding @ _APPEARANCE_PROJECTION
    return tuple(np.rint(_APPEARANCE_STD * projection / projection.std()).astype(int).tolist())


def _trace_outlines(mask: np.ndarray, window: Box) -> tuple[Outline, ...]:
    """Return the outer contours of `mask`, which spans `window`, as polygons in fractions of the image."""
    contours, _ = cv2.findContours((mask > 0.5).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    outlines = []
    for contour in contours:
        vertices = cv2.approxPolyDP(contour, _OUTLINE_TOLERANCE_PIXELS, closed=True)[:, 0]
        if len(vertices) > 2:
            polygon = window[:2] + (vertices + 0.5) / len(mask) * (window.width, window.height)
            outlines.append(tuple(map(tuple, polygon.round(4).tolist())))
    return tuple(outlines)

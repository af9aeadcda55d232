"""The heads that estimate portions, and the features that they take.

Each estimator works independently of the others, and reports amounts as if the crop were NOMINAL_CROP_WIDTH_CM wide.
"""

from collections.abc import Mapping
from math import log

import keras
import numpy as np
from keras import layers, ops

from platelog.models.blocks import (
    apply_residual_block,
    apply_squeeze_excitation,
    apply_zero_initialized_dense,
    average_blocks,
    normalize_rms,
    project_features,
    standardize_features,
    upsample_with_skip,
)
from platelog.models.frozen import Tensor
from platelog.models.masks import MASK_SIDE, SLOT_COUNT, compute_patch_coverage, scale_pixels
from platelog.models.siglip import GRID, WIDTH
from platelog.models.tokens import TOKEN_WIDTH
from platelog.schemas.signatures import AMOUNTS, NOMINAL_CROP_WIDTH_CM, REFERENCE_ML

Inputs = Mapping[str, Tensor]
"""Batched features of crops, with the keys of INPUT_SHAPES."""
Estimators = Mapping[str, keras.Model]
"""Heads by their names in ESTIMATOR_BUILDERS."""

MAP_SIDE = MASK_SIDE // 2
INPUT_SHAPES = {
    "tokens": (GRID, GRID, TOKEN_WIDTH),
    # The fraction of each patch that each slot covers.
    "cover": (GRID * GRID, SLOT_COUNT),
    "masks": (MAP_SIDE, MAP_SIDE, SLOT_COUNT),
    # Food mask, extent of the pixel's slot, maximum slot mask, vessel mask, red, green, blue.
    "maps": (MAP_SIDE, MAP_SIDE, 7),
    # Each slot's mean token, then its SigLIP embedding.
    "slot_looks": (SLOT_COUNT, TOKEN_WIDTH + WIDTH),
    # Three log sizes of the slot, its vertical offset from the vessel, then the log sizes of all food and the vessel.
    "slot_sizes": (SLOT_COUNT, 10),
    # The mean token of the crop.
    "whole": (1, TOKEN_WIDTH),
}

ENSEMBLE_SIZE = 6
INGREDIENT_EMBEDDING_WIDTH = 96
"""The number of principal components of the ingredient names' embeddings that the direct head can distinguish."""
PROTOTYPE_COUNT = 256
"""The number of typical training crops that the out-of-distribution head stores."""
_DIRECT_HIDDEN_WIDTH = 64
_REFERENCE_HIDDEN_WIDTH = 192
_TYPICAL_MASK_AREA = 0.1  # As a fraction of the crop.
_TYPICAL_MASK_VARIANCE = 0.01  # Of a mask's coordinates along one axis, in crop widths squared.


def compute_estimator_inputs(
    images: Tensor, tokens: Tensor, masks: Tensor, vessel: Tensor, embeddings: Tensor
) -> Inputs:
    """Return the features of INPUT_SHAPES for a batch of crops.

    `masks` [batch, MASK_SIDE, MASK_SIDE, SLOT_COUNT] and `vessel` [batch, MASK_SIDE, MASK_SIDE, 1] come from the mask
    head. `embeddings` [batch, SLOT_COUNT, WIDTH] are SigLIP's embeddings of the slots.
    """
    flat_tokens = ops.reshape(tokens, (-1, GRID * GRID, TOKEN_WIDTH))
    food = ops.sum(masks, (3,), keepdims=True)
    coverage = ops.reshape(compute_patch_coverage(masks), (-1, SLOT_COUNT, GRID * GRID))
    mean_tokens = ops.matmul(coverage / (ops.sum(coverage, (2,), keepdims=True) + 1e-3), flat_tokens)

    slot_sizes, slot_y = _measure_masks(masks)
    food_sizes, _ = _measure_masks(food)
    vessel_sizes, vessel_y = _measure_masks(vessel)
    vertical_offset = slot_y - vessel_y  # The centroid of a tall food lies above that of its vessel.
    context_sizes = ops.concatenate([ops.concatenate([food_sizes, vessel_sizes], 2)] * SLOT_COUNT, 1)

    slot_extent = ops.sum(masks * ops.sqrt(ops.mean(masks, (1, 2), keepdims=True) + 1e-6), (3,), keepdims=True)
    colors = average_blocks(scale_pixels(images), images.shape[1] // MASK_SIDE)
    maps = ops.concatenate([food, 3 * slot_extent, ops.max(masks, (3,), keepdims=True), vessel, colors], 3)
    return {
        "tokens": tokens,
        "cover": ops.transpose(coverage, (0, 2, 1)),
        "masks": average_blocks(masks, 2),
        "maps": average_blocks(maps, 2),
        "slot_looks": ops.concatenate([mean_tokens, embeddings], 2),
        "slot_sizes": ops.concatenate([slot_sizes, 5 * vertical_offset, context_sizes], 2),
        "whole": ops.mean(flat_tokens, (1,), keepdims=True),
    }


def _measure_masks(masks: Tensor) -> tuple[Tensor, Tensor]:
    """Return each mask's log area, width and height [batch, masks, 3], and its centroid's y [batch, masks, 1].

    The sizes are about 0 for a typical mask.
    """
    flat_masks = ops.transpose(ops.reshape(masks, (-1, MASK_SIDE**2, masks.shape[3])), (0, 2, 1))
    y, x = (np.indices((MASK_SIDE, MASK_SIDE), np.float32).reshape(2, -1) + 0.5) / MASK_SIDE
    area = ops.sum(flat_masks, (2,), keepdims=True) + 1
    means, mean_squares = ops.split(ops.matmul(flat_masks / area, np.stack([x, y, x**2, y**2], 1)), 2, 2)
    log_extents = 0.5 * ops.log(ops.relu(mean_squares - ops.square(means)) / _TYPICAL_MASK_VARIANCE + 0.01)
    log_area = ops.log(area / (_TYPICAL_MASK_AREA * MASK_SIDE**2))
    return ops.concatenate([log_area, log_extents], 2), means[..., 1:]


def _make_inputs(*names: str) -> dict[str, Tensor]:
    return {name: keras.Input(INPUT_SHAPES[name], name=name) for name in names}


def build_direct_head(ingredient_count: int = 384) -> keras.Model:
    """Return an ensemble that regresses the amounts in each patch of food, and the crop's width.

    Its members differ in their initial weights. It takes any subset of a crop's patches (`tokens`), with the area
    of each slot that each patch represents (`cover`). The outputs are:

    - the AMOUNTS for a crop of NOMINAL_CROP_WIDTH_CM, [batch, SLOT_COUNT, ENSEMBLE_SIZE, 4];
    - the estimated crop width in cm, [batch, ENSEMBLE_SIZE];
    - the mass fraction of each ingredient, [batch, ENSEMBLE_SIZE, ingredient_count].

    Mass is volume times the ingredients' density, and energy is mass times their energy density, each with a learned
    correction. Simulated volumes and weighed ingredients therefore supervise energy too.
    """
    inputs = _make_inputs("slot_looks", "slot_sizes", "whole")
    tokens = keras.Input((None, TOKEN_WIDTH), name="tokens")
    coverage = keras.Input((None, SLOT_COUNT), name="cover")
    area = ops.sum(coverage, (2,), keepdims=True) + 1e-6
    slot_fractions = coverage / area
    patch_weights = area / ops.sum(area, (1,), keepdims=True)

    width = ENSEMBLE_SIZE * _DIRECT_HIDDEN_WIDTH
    context = project_features(0.7 * standardize_features(inputs["whole"], "scaled_whole"), width)
    slot_features = project_features(0.35 * standardize_features(inputs["slot_looks"], "scaled_slot_looks"), width)
    slot_features += project_features(0.5 * inputs["slot_sizes"], width, dropout=0)
    hidden = ops.relu(project_features(tokens, width) + context + ops.matmul(slot_fractions, slot_features))
    sizes = ops.matmul(slot_fractions, inputs["slot_sizes"])

    # Training sets these two layers from the ingredient table.
    match_ingredients = layers.Dense(ingredient_count, use_bias=False, trainable=False, name="names")
    look_up_composition = layers.Dense(3, use_bias=False, trainable=False, name="makeup")
    patch_amounts, crop_widths_cm, ingredient_fractions = [], [], []
    members = zip(ops.split(hidden, ENSEMBLE_SIZE, 2), ops.split(context, ENSEMBLE_SIZE, 2), strict=True)
    for features, member_context in members:
        ingredients = ops.softmax(match_ingredients(apply_zero_initialized_dense(features, INGREDIENT_EMBEDDING_WIDTH)))
        density, nutrients_per_gram = ops.split(look_up_composition(ingredients), [1], 2)
        corrections = ops.softplus(apply_zero_initialized_dense(features, 4)) / ops.softplus(0.0)
        depth, density_correction, nutrient_corrections = ops.split(corrections, [1, 2], 2)
        # The first size is the log area: a wider portion is also taller.
        volume = 5 * depth * ops.exp(0.25 * sizes[..., :1] + apply_zero_initialized_dense(sizes, 1))
        mass = volume * density * density_correction
        patch_amounts.append(ops.concatenate([volume, mass, mass * nutrient_corrections * nutrients_per_gram], 2))

        scale_features = ops.concatenate(
            [ops.relu(member_context), ops.sum(patch_weights * features, (1,), keepdims=True)], 2
        )
        crop_widths_cm.append(
            NOMINAL_CROP_WIDTH_CM * ops.exp(apply_zero_initialized_dense(scale_features, 1)[:, 0] / 4)
        )
        ingredient_fractions.append(ops.sum(area * mass * ingredients, (1,)) / ops.sum(area * mass, (1,)))

    slot_amounts = ops.matmul(ops.transpose(coverage, (0, 2, 1)), ops.concatenate(patch_amounts, 2))
    outputs = [
        ops.reshape(slot_amounts, (-1, SLOT_COUNT, ENSEMBLE_SIZE, len(AMOUNTS))),
        ops.concatenate(crop_widths_cm, 1),
        ops.stack(ingredient_fractions, 1),
    ]
    return keras.Model(inputs | {"tokens": tokens, "cover": coverage}, outputs, name="direct")


def build_reference_head() -> keras.Model:
    """Return a classifier that gives each slot a logit for each volume in REFERENCE_ML."""
    inputs = _make_inputs("slot_looks", "slot_sizes", "whole")
    sizes = inputs["slot_sizes"]
    width = _REFERENCE_HIDDEN_WIDTH
    appearance = project_features(0.5 * standardize_features(inputs["slot_looks"], "scaled_slot_looks"), width, 0.3)
    context = project_features(0.4 * standardize_features(inputs["whole"], "scaled_whole"), width, 0.3)
    hidden = ops.relu(appearance + context + project_features(sizes, width, dropout=0))
    # The classes are ordered, so their logits start as a Gaussian around the typical log volume for the slot's area.
    parameters = apply_zero_initialized_dense(hidden, 3) / 4 + apply_zero_initialized_dense(sizes, 3)
    shift, slope, log_precision = ops.split(parameters, 3, 2)
    log_volume = shift + log(100) + (1.3 + slope / 4) * sizes[..., :1]
    gaussian = -ops.square(log_volume - np.log(REFERENCE_ML, dtype=np.float32)) * 3 * ops.exp(log_precision)
    logits = gaussian + apply_zero_initialized_dense(hidden, len(REFERENCE_ML)) / 8
    return keras.Model(inputs, logits, name="reference")


def build_depth_head() -> keras.Model:
    """Return the depth decoder of the reconstruction, whose output is [batch, MAP_SIDE, MAP_SIDE, 2].

    For each camera ray, in crop widths: the distance from where it enters the food to the table, and the distance
    that it travels inside the food.
    """
    inputs = _make_inputs("tokens", "maps")
    skip = layers.Conv2D(16, 3, padding="same", activation="relu")(inputs["maps"])
    x = project_features(inputs["tokens"], 48) + layers.Conv2D(48, 2, 2)(skip)
    x = apply_squeeze_excitation(apply_residual_block(apply_residual_block(x, 1), 3))
    x = upsample_with_skip(layers.LayerNormalization()(x), skip)
    gap, thickness = ops.split(0.1 * ops.softplus(apply_zero_initialized_dense(x, 2)), 2, 3)
    thickness *= 0.4 + 0.6 * inputs["maps"][..., 1:2]  # The slot's extent: a wider portion is also taller.
    return keras.Model(inputs, ops.concatenate([gap + thickness, thickness], 3), name="depth")


def build_energy_map_head() -> keras.Model:
    """Return a U-Net that gives the kcal in each pixel [batch, MAP_SIDE, MAP_SIDE, 1] of a crop of nominal width."""
    inputs = _make_inputs("tokens", "maps")
    fine = layers.Conv2D(16, 3, padding="same", activation="relu")(inputs["maps"])
    medium = ops.relu(project_features(inputs["tokens"], 64) + layers.Conv2D(64, 2, 2)(fine))
    coarse = apply_residual_block(layers.Conv2D(32, 2, 2)(medium), 2)
    x = upsample_with_skip(coarse, layers.Dense(32)(medium))
    x = upsample_with_skip(ops.concatenate([x, medium], 3), fine)
    food = inputs["maps"][..., :1]
    energy_map = 1.5 * food * ops.exp(ops.clip(apply_zero_initialized_dense(x, 1), -6, 4))
    return keras.Model(inputs, energy_map, name="energy_map")


def build_energy_sum_head() -> keras.Model:
    """Return a regression from an energy map to kcal: its sum, times a correction from a small convolutional net."""
    energy_map = keras.Input((MAP_SIDE, MAP_SIDE, 1))
    x = ops.log(energy_map + 0.1)
    for width in (8, 16):
        x = layers.Conv2D(width, 3, 2, activation="relu")(x)
    correction = ops.exp(apply_zero_initialized_dense(ops.mean(x, (1, 2)), 1)[:, 0])
    return keras.Model(energy_map, ops.sum(energy_map, (1, 2, 3)) * correction, name="energy_sum")


def build_ood_head() -> keras.Model:
    """Return a head that gives a crop's out-of-distribution score: its cosine distance to the nearest prototype.

    Training stores the prototypes, which are typical crops, in the layer `examples`.
    """
    inputs = _make_inputs("whole")
    embedding = normalize_rms(standardize_features(inputs["whole"], "scaled_whole"))[:, 0]
    match_prototypes = layers.Dense(PROTOTYPE_COUNT, use_bias=False, trainable=False, name="examples")
    cosines = match_prototypes(embedding) / embedding.shape[1] ** 0.5
    return keras.Model(inputs, 1 - ops.max(cosines, (1,)), name="strangeness")


ESTIMATOR_BUILDERS = {
    "direct": build_direct_head,
    "reference": build_reference_head,
    "depth": build_depth_head,
    "energy_map": build_energy_map_head,
    "energy_sum": build_energy_sum_head,
    "strangeness": build_ood_head,
}
"""By the name of each head's safetensors file."""


def run_estimators(heads: Estimators, inputs: Inputs) -> dict[str, Tensor]:
    """Return the outputs of the `plate` signature that come from the estimators."""
    flat_tokens = ops.reshape(inputs["tokens"], (-1, GRID * GRID, TOKEN_WIDTH))
    amounts, crop_width_cm = average_ensemble(*call_head(heads["direct"], {**inputs, "tokens": flat_tokens})[:2])
    energy_map = call_head(heads["energy_map"], inputs)
    return {
        "amounts": amounts,
        "span_cm": crop_width_cm,
        "volume_classes": ops.softmax(call_head(heads["reference"], inputs)),
        "depth": call_head(heads["depth"], inputs),
        "energy_map": energy_map[..., 0],
        "energy_kcal": heads["energy_sum"](energy_map),
        "strangeness": call_head(heads["strangeness"], inputs),
    }


def average_ensemble(amounts: Tensor, crop_widths_cm: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean AMOUNTS [batch, SLOT_COUNT, 4] and the mean crop width in cm [batch] of the direct head."""
    mean_width_cm = ops.mean(crop_widths_cm, (1,), keepdims=True)
    # The members estimate different widths, so their amounts are rescaled to the mean width before they are averaged.
    volume_ratios = ops.reshape((crop_widths_cm / mean_width_cm) ** 3, (-1, 1, ENSEMBLE_SIZE, 1))
    return ops.mean(amounts * volume_ratios, (2,)), mean_width_cm[:, 0]


def call_head(head: keras.Model, inputs: Inputs) -> Tensor:
    """Return the output of `head` for the entries of `inputs` that it declares, cast to float32."""
    return head({name: ops.cast(inputs[name], "float32") for name in head.input})

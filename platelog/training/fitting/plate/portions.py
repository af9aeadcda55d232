"""Fits the portion estimators, and the head that gives the uncertainty of the scale and a drink's level."""

from collections.abc import Callable
from functools import partial

import keras
import numpy as np
from keras import ops

from platelog.models.estimators import ESTIMATOR_BUILDERS, INPUT_SHAPES, Estimators, Inputs
from platelog.models.frozen import Tensor
from platelog.models.networks import Heads, build_head
from platelog.training.fitting.loop import fit_layers, sample_batches
from platelog.training.fitting.plate.fixed_layers import set_fixed_layers
from platelog.training.fitting.plate.portion_loss import (
    DirectEstimates,
    PublishedMethodLoss,
    compute_direct_loss,
    compute_ingredient_loss,
)
from platelog.training.fitting.plate.segmented_crops import SegmentedCrops
from platelog.training.fitting.plate.training_set import compute_sample_weights

_DIRECT_STEP_COUNT = 9000
_PUBLISHED_METHOD_STEP_COUNT = 2400
_VESSEL_STEP_COUNT = 1200
_BATCH_SIZE = 24
_LEARNING_RATE = 2e-3
_DIRECT_WEIGHT_DECAY = 0.7
_WEIGHT_DECAY = 0.3
_STATISTICS_CROP_COUNT = 3000
_DRINK_LEVEL_WEIGHT = 20.0
_DRINK_LEVEL_QUANTILE = 0.75  # Simulated levels are uniform, so a level that the cup hides is estimated as this.

_DIRECT_FEATURES = ("tokens", "cover", "slot_looks", "slot_sizes", "whole", "slot_fractions")
_DIRECT_LABELS = ("amounts", "amount_weights", "crop_width_cm", "width_confidence", "scale_weight", "class_fractions")


def fit_portion_heads(
    segmented: SegmentedCrops,
    is_training: np.ndarray,
    food_embeddings: np.ndarray,
    scale_step_count: Callable[[int], int],
) -> Heads:
    """Return the estimators and the head `vessel`, trained on the crops where `is_training` is true."""
    labels = segmented.labels
    is_usable = is_training & segmented.has_food & np.isfinite(labels["amounts"]).any(1)
    weights = compute_sample_weights(segmented.crops, "portion_share", is_usable)
    heads = {name: build_head(name, {}) for name in (*ESTIMATOR_BUILDERS, "vessel")}
    heads["direct"] = build_head("direct", {"ingredient_count": len(food_embeddings)})
    sample, _ = next(
        sample_batches(segmented.select_arrays(("slot_looks", "whole"), ()), _STATISTICS_CROP_COUNT, weights)
    )
    set_fixed_layers(heads, sample, food_embeddings)
    train_estimators(heads, segmented, weights, scale_step_count, _LEARNING_RATE)

    has_level = is_training & np.isfinite(labels["drink_level"])
    weights = weights / weights.sum() + has_level / max(has_level.sum(), 1)
    arrays = segmented.select_arrays(_DIRECT_FEATURES, ("crop_width_cm", "width_confidence", "drink_level"))
    fit_layers(
        "vessel",
        [heads["vessel"]],
        partial(_compute_vessel_loss, heads),
        sample_batches(arrays, _BATCH_SIZE, weights),
        step_count=scale_step_count(_VESSEL_STEP_COUNT),
        learning_rate=_LEARNING_RATE / 2,
        weight_decay=_WEIGHT_DECAY,
    )
    return heads


def train_estimators(
    heads: Estimators,
    segmented: SegmentedCrops,
    weights: np.ndarray,
    scale_step_count: Callable[[int], int],
    learning_rate: float,
) -> None:
    """Train the direct estimator of `heads` and then the others, on crops that are drawn in proportion to `weights`."""
    estimate_amounts = partial(DirectEstimates.from_features, heads["direct"])
    has_ingredients = segmented.labels["class_fractions"].any()  # A study's weighed photos have none.

    def compute_loss(features: Inputs, labels: Inputs) -> Tensor:
        direct = estimate_amounts(features)
        return compute_direct_loss(direct, labels) + (compute_ingredient_loss(direct, labels) if has_ingredients else 0)

    fit_layers(
        "direct",
        [heads["direct"]],
        compute_loss,
        sample_batches(segmented.select_arrays(_DIRECT_FEATURES, _DIRECT_LABELS), _BATCH_SIZE, weights),
        step_count=scale_step_count(_DIRECT_STEP_COUNT),
        learning_rate=learning_rate,
        weight_decay=_DIRECT_WEIGHT_DECAY,
    )
    loss = PublishedMethodLoss({name: heads[name] for name in ("reference", "depth", "energy_map", "energy_sum")})
    arrays = segmented.select_arrays((*INPUT_SHAPES, "slot_fractions"), (*_DIRECT_LABELS, "depths", "rectification"))
    fit_layers(
        "published methods",
        [loss],
        lambda features, labels: loss.compute_loss(features, labels, estimate_amounts(features)),
        sample_batches(arrays, _BATCH_SIZE // 2, weights),
        step_count=scale_step_count(_PUBLISHED_METHOD_STEP_COUNT),
        learning_rate=learning_rate,
        weight_decay=_WEIGHT_DECAY,
    )


def _compute_vessel_loss(heads: dict[str, keras.Model], features: Inputs, labels: Inputs) -> Tensor:
    """Return the Laplace negative log-likelihood of the crop's width, plus the error of a drink's level."""
    _, widths_cm = DirectEstimates.from_features(heads["direct"], features).compute_means()
    log_stds, levels = heads["vessel"](features["tokens"])
    width_errors = ops.abs(ops.log(widths_cm / labels["crop_width_cm"]))
    width_loss = labels["width_confidence"] * (2**0.5 * width_errors / log_stds + ops.log(log_stds))
    level_errors = ops.nan_to_num(labels["drink_level"]) - levels
    pinball_loss = ops.maximum(_DRINK_LEVEL_QUANTILE * level_errors, (_DRINK_LEVEL_QUANTILE - 1) * level_errors)
    return ops.mean(width_loss + _DRINK_LEVEL_WEIGHT * ops.where(ops.isnan(labels["drink_level"]), 0.0, pinball_loss))

"""The losses of the portion estimators. Real photos label only a dish's totals, its ingredients and its width."""

from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from platelog.models.estimators import INPUT_SHAPES, MAP_SIDE, Estimators, Inputs, average_ensemble, call_head
from platelog.models.frozen import Tensor
from platelog.models.siglip import GRID
from platelog.models.tokens import TOKEN_WIDTH
from platelog.schemas.signatures import NOMINAL_CROP_WIDTH_CM, REFERENCE_ML
from platelog.vision.detection import compute_patch_centers

_SAMPLED_PATCH_COUNT = 32
_WIDTH_WEIGHT = 2.0
_INGREDIENT_WEIGHT = 0.25

_CLASS_VOLUMES_ML = np.array(REFERENCE_ML, np.float32)
_VOLUME_CLASS_WEIGHT = 0.05

_DEPTH_WEIGHT = 12.0
_RISE_AND_THICKNESS_WEIGHTS = np.array([0.3, 1], np.float32)
_PERSPECTIVE_CORRECTION_RANGE = (0.6, 1.4)

_ENERGY_L1_WEIGHT = 0.05
_ADVERSARIAL_WEIGHT = 0.01


class DirectEstimates(NamedTuple):
    """The direct head's outputs for the crop's own dish."""

    member_amounts: Tensor
    member_widths_cm: Tensor
    ingredients: Tensor

    @classmethod
    def from_features(cls, head: keras.Model, features: Inputs) -> "DirectEstimates":
        """Return the estimates from a stratified sample of the food's patches, which is faster and overfits less."""
        coverage = features["cover"] * features["slot_fractions"][:, None]
        food_areas = ops.sum(coverage, 2, keepdims=True) + 1e-6
        cumulative_areas = ops.cumsum(food_areas, 1)
        stratum_area = cumulative_areas[:, -1:] / _SAMPLED_PATCH_COUNT
        offsets = tf.random.uniform((ops.shape(coverage)[0], _SAMPLED_PATCH_COUNT), 0, 0.999)
        positions = stratum_area[:, 0] * (np.arange(_SAMPLED_PATCH_COUNT) + offsets)
        indices = tf.searchsorted(cumulative_areas[..., 0], positions)
        tokens = tf.gather(ops.reshape(features["tokens"], (-1, GRID * GRID, TOKEN_WIDTH)), indices, batch_dims=1)
        coverage = stratum_area * tf.gather(coverage / food_areas, indices, batch_dims=1)
        return cls(*call_head(head, {**features, "tokens": tokens, "cover": coverage}))

    def compute_means(self) -> tuple[Tensor, Tensor]:
        """Return the ensemble's amounts for each slot and its crop width, as constants for the other losses."""
        return average_ensemble(ops.stop_gradient(self.member_amounts), ops.stop_gradient(self.member_widths_cm))


class PublishedMethodLoss(keras.layers.Layer):
    """Trains the estimators other than the direct one, which divides each dish's totals among its foods for them."""

    def __init__(self, heads: Estimators) -> None:
        super().__init__()
        self.heads = dict(heads)
        self.discriminator = _build_discriminator()
        self.built = True

    def compute_loss(self, features: Inputs, labels: Inputs, direct: DirectEstimates) -> Tensor:
        slot_amounts, predicted_widths_cm = direct.compute_means()
        confidence = labels["width_confidence"]
        widths_cm = labels["crop_width_cm"] ** confidence * predicted_widths_cm ** (1 - confidence)
        # The labelled totals at the nominal width, divided among the slots.
        totals = labels["amounts"] / (widths_cm[:, None] / NOMINAL_CROP_WIDTH_CM) ** 3
        slot_totals = ops.nan_to_num(totals)[:, None] * slot_amounts / (ops.sum(slot_amounts, 1, keepdims=True) + 1e-3)
        volumes, kcal = slot_totals[..., 0], slot_totals[..., 2]
        dish_masks = ops.einsum("byxs,bs->byx", features["masks"], features["slot_fractions"])

        has_volume, has_energy = (ops.cast(ops.sum(amounts, 1) > 1, "float32") for amounts in (volumes, kcal))
        paper_losses = has_volume * self._compute_reference_loss(features, volumes, features["slot_fractions"])
        paper_losses += has_volume * self._compute_depth_loss(features, labels, ops.sum(volumes, 1), dish_masks)
        paper_losses += has_energy * self._compute_energy_loss(features, labels, kcal, dish_masks)
        return ops.mean(paper_losses)

    def _compute_reference_loss(self, features: Inputs, volumes: Tensor, slot_fractions: Tensor) -> Tensor:
        """Return the cross-entropy of each food's volume class, plus the error of the dish's expected volume."""
        log_probabilities = ops.log_softmax(call_head(self.heads["reference"], features))
        # A volume between two classes is divided between them, linearly in its logarithm.
        slot_volumes = volumes / (slot_fractions + 1e-6) + 1e-6
        log_class_ratio = float(np.log(_CLASS_VOLUMES_ML[1] / _CLASS_VOLUMES_ML[0]))
        targets = ops.relu(1 - ops.abs(ops.log(slot_volumes[..., None] / _CLASS_VOLUMES_ML) / log_class_ratio))
        dish_volumes = ops.sum(volumes, 1)
        cross_entropy = -ops.sum(volumes * ops.sum(targets * log_probabilities, 2), 1) / (dish_volumes + 1e-3)
        estimates = ops.sum(slot_fractions * ops.sum(ops.exp(log_probabilities) * _CLASS_VOLUMES_ML, 2), 1)
        return _VOLUME_CLASS_WEIGHT * cross_entropy + compute_amount_loss(estimates, dish_volumes)

    def _compute_depth_loss(self, features: Inputs, labels: Inputs, volumes: Tensor, dish_masks: Tensor) -> Tensor:
        """Return the berHu loss of the simulator's depth, plus the error of the dish's volume in every source."""
        depths = call_head(self.heads["depth"], features) * dish_masks[..., None]
        rise, thickness = ops.unstack(ops.nan_to_num(labels["depths"]), axis=3)
        # The reconstruction assumes parallel rays, so the target is scaled to compensate for perspective.
        orthographic_volumes = ops.mean(ops.where(dish_masks > 0, thickness, 0.0), (1, 2)) * NOMINAL_CROP_WIDTH_CM**3
        corrections = ops.clip(volumes / (orthographic_volumes + 1e-6), *_PERSPECTIVE_CORRECTION_RANGE)
        targets = ops.stack([rise * dish_masks, thickness * corrections[:, None, None]], 3)
        is_known = ops.isfinite(labels["depths"]) & (dish_masks[..., None] > 0.5)
        pixel_losses = _compute_berhu_loss(ops.where(is_known, depths - targets, 0.0)) * _RISE_AND_THICKNESS_WEIGHTS
        depth_loss = ops.sum(pixel_losses, (1, 2, 3)) / (ops.sum(dish_masks, (1, 2)) + 1)
        estimates = ops.mean(depths[..., 1], (1, 2)) * NOMINAL_CROP_WIDTH_CM**3
        return _DEPTH_WEIGHT * depth_loss + compute_amount_loss(estimates, volumes)

    def _compute_energy_loss(self, features: Inputs, labels: Inputs, slot_kcal: Tensor, dish_masks: Tensor) -> Tensor:
        """Return the energy map's L1 and conditional adversarial losses, plus the errors of its sum and regression."""
        # Food on a neighbouring dish has no label, so each pixel is weighted by the fraction of its food on this dish.
        dish_fractions = dish_masks / ops.maximum(ops.sum(features["masks"], 3), 1e-3)
        maps = call_head(self.heads["energy_map"], features) * dish_fractions[..., None]
        true_maps = _build_energy_maps(features["masks"], slot_kcal, labels["rectification"])
        kcal = ops.sum(slot_kcal, 1)
        l1_loss = ops.sum(ops.abs(maps - true_maps), (1, 2, 3)) / ops.sqrt(kcal + 5)
        # The maps' gradient is reversed, so that one loss trains the discriminator and the generator against it.
        fake_logits = self.discriminator([features["maps"], 2 * ops.stop_gradient(maps) - maps])
        real_logits = self.discriminator([features["maps"], true_maps])
        adversarial_loss = ops.mean(ops.softplus(fake_logits) + ops.softplus(-real_logits), (1, 2, 3))
        total_loss = compute_amount_loss(ops.sum(maps, (1, 2, 3)), kcal)
        total_loss += compute_amount_loss(self.heads["energy_sum"](ops.stop_gradient(maps)), kcal)
        return _ENERGY_L1_WEIGHT * l1_loss + _ADVERSARIAL_WEIGHT * adversarial_loss + total_loss


def compute_amount_loss(estimates: Tensor, targets: Tensor) -> Tensor:
    """Return the absolute error of the square roots, or 0 where a target is NaN.

    This lies between the absolute error, which ignores snacks, and the relative error, which snacks dominate.
    """
    errors = ops.sqrt(estimates + 5) - ops.sqrt(ops.nan_to_num(targets) + 5)
    return ops.where(ops.isnan(targets), 0.0, 0.1 * ops.abs(errors))


def compute_direct_loss(direct: DirectEstimates, labels: Inputs) -> Tensor:
    """Return each member's error of the crop's width, and of the amounts at both its own and the labelled width."""
    dish_amounts = ops.sum(direct.member_amounts, 1)
    true_widths = labels["crop_width_cm"][:, None]
    confidence, scale_weights = labels["width_confidence"][:, None], labels["scale_weight"][:, None]
    losses = _WIDTH_WEIGHT * confidence * scale_weights * ops.abs(ops.log(direct.member_widths_cm / true_widths))
    for widths_cm, weights in ((direct.member_widths_cm, scale_weights), (true_widths, confidence)):
        estimates = dish_amounts * (widths_cm[..., None] / NOMINAL_CROP_WIDTH_CM) ** 3
        amount_losses = compute_amount_loss(estimates, labels["amounts"][:, None])
        losses += weights * ops.sum(amount_losses * labels["amount_weights"][:, None], 2)
    return ops.mean(losses)


def compute_ingredient_loss(direct: DirectEstimates, labels: Inputs) -> Tensor:
    """Return the cross-entropy of the dish's foods. The direct head needs one ingredient for each catalogue food."""
    log_likelihoods = ops.sum(labels["class_fractions"][:, None, :-1] * ops.log(direct.ingredients + 1e-4), 2)
    return -_INGREDIENT_WEIGHT * ops.mean(log_likelihoods)


def _compute_berhu_loss(errors: Tensor) -> Tensor:
    """Return the reverse Huber loss: absolute up to a fifth of the batch's largest error, and quadratic above."""
    magnitudes = ops.abs(errors)
    threshold = ops.stop_gradient(0.2 * ops.max(magnitudes)) + 1e-6
    return ops.where(magnitudes <= threshold, magnitudes, (magnitudes**2 + threshold**2) / (2 * threshold))


def _build_energy_maps(slot_masks: Tensor, slot_kcal: Tensor, rectification: Tensor) -> Tensor:
    """Return [batch, MAP_SIDE, MAP_SIDE, 1] of kcal, given `slot_masks` [batch, MAP_SIDE, MAP_SIDE, slots].

    Each slot's energy is spread over its mask, and decays with the distance from its centroid on the rectified plate.
    """

    def normalize_weights(weights: Tensor) -> Tensor:
        return weights / (ops.sum(weights, (1, 2), keepdims=True) + 1e-6)

    positions = compute_patch_centers(MAP_SIDE).astype(np.float32)[:, :, None] * rectification[:, None, None, None]
    shares = normalize_weights(slot_masks)
    centroids = ops.sum(shares[..., None] * positions, (1, 2), keepdims=True)
    distances = ops.sqrt(ops.sum(ops.square(positions - centroids), 4))
    decay_lengths = 4 * ops.sum(shares * distances, (1, 2), keepdims=True) + 1e-6
    weights = normalize_weights(slot_masks / (1 + distances / decay_lengths))
    return ops.sum(weights * slot_kcal[:, None, None], 3, keepdims=True)


def _build_discriminator() -> keras.Model:
    """Return a model that gives a logit for each patch of an energy map, conditioned on the image and its masks."""
    conditions = keras.Input(INPUT_SHAPES["maps"])
    energy_map = keras.Input((MAP_SIDE, MAP_SIDE, 1))
    x = ops.concatenate([conditions, ops.log(energy_map + 0.1)], 3)
    for filter_count in (12, 24):
        x = layers.Conv2D(filter_count, 3, 2, activation="leaky_relu")(x)
    return keras.Model([conditions, energy_map], layers.Dense(1)(x))

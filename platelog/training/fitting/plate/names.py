"""Fits the head `names` and the classifier that matches its embeddings to the catalogue's foods.

Nearly all parameters are shared by all foods, so what is learned on the labelled foods transfers to the others.
"""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.models.estimators import Inputs
from platelog.models.frozen import Tensor
from platelog.models.masks import SLOT_COUNT
from platelog.models.networks import build_head, embed_regions
from platelog.models.siglip import WIDTH
from platelog.training.fitting.features import SIGLIP_LOGIT_SCALE
from platelog.training.fitting.loop import fit_layers, sample_batches
from platelog.training.fitting.plate.examples import MAX_REGION_COUNT
from platelog.training.fitting.plate.segmented_crops import SegmentedCrops
from platelog.training.fitting.plate.training_set import compute_sample_weights
from platelog.vision.food_classifier import FoodClassifier

EMPTY_CUP_PHRASES = ("an empty glass", "an empty cup", "an empty plastic cup, upside down")

_STEP_COUNT = 2000
_BATCH_SIZE = 32
_LEARNING_RATE = 1e-3
_REGION_WEIGHT = 1.0
_ADAPTER_PENALTY = 0.02
_PER_CLASS_PENALTY = 0.05
_PER_CLASS_INPUT_SCALE = 30
_PRIOR_EXPONENT = 0.3  # On a food's NHANES count. It is low, because the survey covers one country.
_WRONG_VESSEL_LOGIT = -4.0  # For a drink on a dish, or food in a cup.
_MIN_PROBABILITY = 1e-4


def fit_names(
    segmented: SegmentedCrops,
    is_training: np.ndarray,
    text_embeddings: np.ndarray,
    scale_step_count: Callable[[int], int],
) -> tuple[keras.Model, FoodClassifier]:
    """Return the head `names` and its classifier, trained on the crops where `is_training` is true."""
    labels = segmented.labels
    has_names = labels["class_fractions"].any(1) | (labels["region_foods"] >= 0).any((1, 2))
    is_usable = is_training & has_names & (segmented.has_food | (labels["is_cup"] > 0))
    weights = compute_sample_weights(segmented.crops, "name_share", is_usable)
    head = build_head("names", {})
    # Centring removes the part of each class's logit that is the same for every image.
    mean_embedding = np.average(segmented.features["pooled"][:, 0], 0, weights)
    head.get_layer("centre").set_weights([mean_embedding, np.ones(WIDTH)])
    loss = _NameLoss(head, text_embeddings)
    arrays = segmented.select_arrays(
        ("tokens", "regions", "pooled", "slot_fractions"), ("is_cup", "class_fractions", "region_foods", "food_labels")
    )
    batches = sample_batches(arrays, _BATCH_SIZE, weights)
    step_count = scale_step_count(_STEP_COUNT)
    fit_layers(head.name, [loss], loss.compute_loss, batches, step_count=step_count, learning_rate=_LEARNING_RATE)
    return head, loss.to_classifier()


class _NameLoss(keras.layers.Layer):
    """`text_embeddings` has a row for each class: the catalogue's foods and, last, an empty cup.

    The regions are the slots and, last, the whole dish, which is classified only in a cup.
    """

    def __init__(self, head: keras.Model, text_embeddings: np.ndarray) -> None:
        super().__init__()
        self.head = head
        self._text_weights = SIGLIP_LOGIT_SCALE * text_embeddings.astype(np.float32)
        self._log_priors = _compute_log_priors()
        self.class_weights = self.add_weight((len(text_embeddings), WIDTH), "zeros")
        self.class_biases = self.add_weight((len(text_embeddings),), "zeros")
        self.built = True

    def compute_loss(self, features: Inputs, labels: Inputs) -> Tensor:
        """Return the cross-entropy of each dish's mixture of foods, and of each slot that lies on a named region."""
        weights = self._text_weights + _PER_CLASS_INPUT_SCALE * self.class_weights
        logits = ops.matmul(embed_regions(self.head, features), ops.transpose(weights))
        probabilities = ops.softmax(logits + self.class_biases + self._log_priors)

        is_cup = labels["is_cup"][:, None]
        slot_masks = features["regions"][..., :SLOT_COUNT]
        slot_areas = ops.sum(slot_masks, (1, 2)) * features["slot_fractions"]
        area_fractions = slot_areas / (ops.sum(slot_areas, 1, keepdims=True) + 1e-3)
        region_weights = ops.concatenate([area_fractions * (1 - is_cup), is_cup], 1)
        mixtures = ops.einsum("bs,bsc->bc", region_weights, probabilities)
        dish_loss = -ops.sum(labels["class_fractions"] * ops.log(mixtures + _MIN_PROBABILITY), 1)
        region_loss = _compute_region_loss(probabilities[:, :SLOT_COUNT], slot_masks, labels)

        penalty = _ADAPTER_PENALTY * ops.sum(ops.square(self.head.get_layer("adapter").kernel))
        penalty += _PER_CLASS_PENALTY * (ops.sum(ops.square(self.class_weights)) + ops.mean(self.class_biases**2))
        return ops.mean(dish_loss + _REGION_WEIGHT * region_loss) + penalty

    def to_classifier(self) -> FoodClassifier:
        weights = self._text_weights + _PER_CLASS_INPUT_SCALE * self.class_weights.numpy()
        dish_biases, cup_biases = self._log_priors[[0, SLOT_COUNT]] + self.class_biases.numpy()
        return FoodClassifier(weights, dish_biases, cup_biases, load_shipped_catalogue().is_drink)


def _compute_region_loss(slot_probabilities: Tensor, slot_masks: Tensor, labels: Inputs) -> Tensor:
    """Return, for each crop, how improbable the slots find the foods that the regions under them may be."""
    is_allowed = ops.max(ops.one_hot(labels["region_foods"], slot_probabilities.shape[2]), 2)
    log_probabilities = ops.log(ops.einsum("bsc,brc->bsr", slot_probabilities, is_allowed) + _MIN_PROBABILITY)
    regions = ops.one_hot(ops.cast(labels["food_labels"][:, ::2, ::2], "int32") - 1, MAX_REGION_COUNT)
    overlaps = ops.einsum("byxs,byxr->bsr", slot_masks, regions)
    overlaps *= ops.max(is_allowed, 2)[:, None]
    # Each slot counts as the square root of its area.
    weights = overlaps / ops.sqrt(ops.sum(overlaps, 2, keepdims=True) + 1)
    return -ops.sum(weights * log_probabilities, (1, 2)) / (ops.sum(weights, (1, 2)) + 1)


def _compute_log_priors() -> np.ndarray:
    """Return the unnormalised log priors [regions, classes]."""
    catalogue = load_shipped_catalogue()
    food_priors = _PRIOR_EXPONENT * np.log(catalogue.reports + 30)
    dish_priors = np.append(food_priors + _WRONG_VESSEL_LOGIT * catalogue.is_drink, -20)
    cup_priors = np.append(food_priors + _WRONG_VESSEL_LOGIT * ~catalogue.is_drink, food_priors.max())
    return np.array([dish_priors] * SLOT_COUNT + [cup_priors], np.float32)

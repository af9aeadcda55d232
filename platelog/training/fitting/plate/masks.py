"""Fits the token head, and the mask head: which pixels are food, which are the same food, and which are the vessel."""

from collections.abc import Iterator
from functools import partial

import keras
import numpy as np
from keras import ops

from platelog.models.frozen import Tensor
from platelog.models.masks import MASK_SIDE, PIXEL_EMBEDDING_WIDTH, compute_affinity
from platelog.models.networks import build_head, save_head
from platelog.models.tokens import TOKEN_WIDTH, join_features
from platelog.training.fitting.labels import ANY_FOOD_LABEL, UNKNOWN_LABEL
from platelog.training.fitting.loop import compile_batched, fit_layers, sample_batches
from platelog.training.fitting.plate.examples import build_labels
from platelog.training.fitting.plate.training_set import compute_sample_weights
from platelog.training.fitting.training_data import TrainingData

_STEP_COUNT = 4000
_BATCH_SIZE = 16
_LEARNING_RATE = 2e-3
_WEIGHT_DECAY = 0.2
_AFFINITY_PIXEL_COUNT = 192
_AFFINITY_WEIGHT = 1.2
_BOUNDARY_WEIGHT = 1.5  # A missed boundary costs more than a false one, whose parts can be merged by name later.
_SLOT_COSINE = 0.75  # Stricter than the trained affinity, for the same reason.
_AREA_EXPONENT = -0.6  # A small food is sampled more densely, since it is an item like any other.
_COMPONENT_CROP_COUNT = 600
_WHITENING_EXPONENT = -0.1  # Partial whitening, so that the strong components do not dominate the weak ones.


def fit_mask_heads(data: TrainingData) -> None:
    crops = data.plate_crops
    labels = build_labels(crops)
    images, *patches = data.features.encode_crops([crop.image for crop in crops])
    weights = compute_sample_weights(crops, "mask_share", np.ones(len(crops), bool))
    token_head = build_head("tokens", {})
    sample = next(sample_batches(patches, data.datasets.scale_count(_COMPONENT_CROP_COUNT), weights))
    joined = compile_batched(join_features, [])(*sample)
    token_head.set_weights(_fit_principal_components(joined[:, 1::2, 1::2].reshape(-1, joined.shape[-1])))
    tokens = compile_batched(lambda *patches: ops.cast(token_head(patches), "float16"), [token_head])(*patches)

    head = build_head("masks", {"has_subpatch_branch": True, "slot_cosine": _SLOT_COSINE})
    batches = sample_batches([tokens, images, labels["food_labels"], labels["vessel"]], _BATCH_SIZE, weights)
    fit_layers(
        head.name,
        [head],
        partial(_compute_loss, head),
        _append_affinity_pixels(batches),
        step_count=data.datasets.scale_count(_STEP_COUNT),
        learning_rate=_LEARNING_RATE,
        weight_decay=_WEIGHT_DECAY,
    )
    save_head(token_head, data.heads_directory)
    save_head(head, data.heads_directory)


def _fit_principal_components(samples: np.ndarray) -> list[np.ndarray]:
    """Return the kernel and the bias that project `samples` onto TOKEN_WIDTH components of about unit variance."""
    scales = 1 / samples.std(0)
    variances, directions = np.linalg.eigh(np.cov(samples.T, dtype=np.float32) * scales * scales[:, None])
    variances, directions = variances[-TOKEN_WIDTH:].clip(1e-3), directions[:, -TOKEN_WIDTH:]
    gains = variances**_WHITENING_EXPONENT
    basis = scales[:, None] * directions * gains / np.sqrt(np.mean(variances * gains**2))
    return [basis, -samples.mean(0) @ basis]


def _append_affinity_pixels(batches: Iterator[tuple[np.ndarray, ...]]) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield each batch, followed by the indices of the pixels whose affinity is trained."""
    rng = np.random.default_rng(0)
    for tokens, images, food_labels, vessel in batches:
        pixels = np.stack([_sample_food_pixels(labels.ravel(), rng) for labels in food_labels])
        yield tokens, images, food_labels, vessel, pixels


def _sample_food_pixels(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    weights = np.bincount(labels)[labels] ** _AREA_EXPONENT * ((labels > 0) & (labels < ANY_FOOD_LABEL))
    return rng.choice(len(labels), _AFFINITY_PIXEL_COUNT, p=weights / weights.sum() if weights.any() else None)


def _compute_loss(
    head: keras.Model, tokens: Tensor, images: Tensor, food_labels: Tensor, vessel: Tensor, pixels: Tensor
) -> Tensor:
    """Return the cross-entropy of the food and vessel masks, plus that of the affinity between `pixels`."""
    food_logits, vessel_logits, pixel_embeddings = head([tokens, images])
    food_labels = ops.cast(food_labels, "int32")
    is_food = ops.where(food_labels == UNKNOWN_LABEL, float("nan"), ops.cast(food_labels != 0, "float32"))
    pixel_loss = _compute_cross_entropy(is_food, food_logits[..., 0])
    pixel_loss += _compute_cross_entropy(vessel, vessel_logits[..., 0])

    sampled_labels = ops.take_along_axis(ops.reshape(food_labels, (-1, MASK_SIDE**2)), pixels, 1)
    all_embeddings = ops.reshape(pixel_embeddings, (-1, MASK_SIDE**2, PIXEL_EMBEDDING_WIDTH))
    embeddings = ops.take_along_axis(all_embeddings, pixels[..., None], 1)
    is_known = ops.cast((sampled_labels > 0) & (sampled_labels < ANY_FOOD_LABEL), "float32")
    is_same_food = ops.cast(sampled_labels[:, None] == sampled_labels[:, :, None], "float32")
    pair_weights = is_known[:, None] * is_known[:, :, None] * (is_same_food + _BOUNDARY_WEIGHT * (1 - is_same_food))
    pair_loss = pair_weights * _compute_cross_entropy(is_same_food, compute_affinity(embeddings, embeddings))
    return ops.mean(pixel_loss) + _AFFINITY_WEIGHT * ops.mean(pair_loss)


def _compute_cross_entropy(targets: Tensor, logits: Tensor) -> Tensor:
    """Return the binary cross-entropy of each element, or 0 where its target is NaN."""
    return ops.where(ops.isnan(targets), 0.0, ops.softplus(logits) - ops.nan_to_num(targets) * logits)

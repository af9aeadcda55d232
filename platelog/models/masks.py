"""Segments a crop: the mask decoder, and the clustering of its food pixels into a fixed number of slots.

The clustering uses only operations that stock TF-Serving has.
"""

import keras
from keras import layers, ops

from platelog.models.blocks import apply_residual_block, average_blocks, project_features, upsample_with_skip
from platelog.models.frozen import Tensor
from platelog.models.siglip import GRID
from platelog.models.tokens import TOKEN_WIDTH
from platelog.schemas.signatures import INPUT_SIZE

MASK_SIDE = 4 * GRID
PIXEL_EMBEDDING_WIDTH = 16
SLOT_COUNT = 8
"""The maximum number of foods in one crop."""

_MIN_SLOT_FRACTION = 0.03  # Of the crop's food area. It does not apply to the first slot.
_SAME_FOOD_COSINE = 0.6
_AFFINITY_SCALE = 10
_MEAN_SHIFT_ITERATIONS = 2
_ASSIGNMENT_SHARPNESS = 3
_UNUSED_SLOT_PENALTY = 1000


def build_mask_head(has_subpatch_branch: bool = False, slot_cosine: float = _SAME_FOOD_COSINE) -> keras.Model:
    """Return the decoder from tokens and uint8 images to three maps [batch, MASK_SIDE, MASK_SIDE, channels].

    They are the logit of food, the logit of the crop's own vessel, and a unit embedding that is similar within one
    food. Skip connections from the image restore the edges that the patch grid loses. With `has_subpatch_branch`,
    each token also gives features for each of its own pixels. `slot_cosine` is kept as an attribute of the head, for
    `cluster_into_slots`.
    """
    tokens = keras.Input((GRID, GRID, TOKEN_WIDTH))
    images = keras.Input((INPUT_SIZE, INPUT_SIZE, 3), dtype="uint8")
    fine = layers.Conv2D(24, 4, 4, activation="relu")(scale_pixels(images))
    if has_subpatch_branch:
        side = MASK_SIDE // GRID
        fine += layers.Conv2DTranspose(fine.shape[-1], side, side)(tokens)
    medium = layers.Conv2D(32, 2, 2, activation="relu")(fine)
    coarse = project_features(tokens, 96, 0.1)
    for dilation in (1, 3, 1):
        coarse = apply_residual_block(coarse, dilation)
    coarse = layers.LayerNormalization()(coarse)

    channel_count = 2 + PIXEL_EMBEDDING_WIDTH
    x = layers.Dense(channel_count)(upsample_with_skip(upsample_with_skip(coarse, medium), fine))
    x += layers.UpSampling2D(4, interpolation="bilinear")(layers.Dense(channel_count)(coarse))
    embeddings = x[..., 2:] / ops.sqrt(ops.sum(ops.square(x[..., 2:]), (3,), keepdims=True) + 1e-6)
    head = keras.Model([tokens, images], [x[..., :1], x[..., 1:2], embeddings], name="masks")
    head.slot_cosine = slot_cosine
    return head


def scale_pixels(images: Tensor) -> Tensor:
    """Return uint8 `images` as floats from -2 to 2."""
    return ops.cast(images, "float32") / 64 - 2


def compute_affinity(first: Tensor, second: Tensor, min_cosine: float = _SAME_FOOD_COSINE) -> Tensor:
    """Return the logits [batch, n, m] that n pixels with embeddings `first` and m with `second` are the same food."""
    return _AFFINITY_SCALE * (ops.matmul(first, ops.transpose(second, (0, 2, 1))) - min_cosine)


def cluster_into_slots(food_logits: Tensor, embeddings: Tensor, min_cosine: float) -> Tensor:
    """Return soft masks [batch, MASK_SIDE, MASK_SIDE, SLOT_COUNT] that sum to the food mask, largest food first.

    `food_logits` and `embeddings` are outputs of the mask head. The cluster centers are found on every second row and
    column. A center claims the pixels whose cosine similarity to it exceeds `min_cosine`.
    """
    pixel_count = MASK_SIDE**2
    all_embeddings = ops.reshape(embeddings, (-1, pixel_count, PIXEL_EMBEDDING_WIDTH))
    unassigned = ops.reshape(compute_presence(food_logits[:, 1::2, 1::2]), (-1, pixel_count // 4, 1))
    samples = ops.reshape(embeddings[:, 1::2, 1::2], (-1, pixel_count // 4, PIXEL_EMBEDDING_WIDTH))
    min_area = _MIN_SLOT_FRACTION * ops.sum(unassigned, (1,), keepdims=True)
    similarity = ops.sigmoid(compute_affinity(samples, samples, min_cosine))
    centers, is_used = [], []
    for slot in range(SLOT_COUNT):
        # The seed is the pixel that is similar to the largest area of unassigned food.
        support = ops.matmul(similarity, unassigned) * unassigned
        is_seed = ops.cast(support >= ops.max(support, (1,), keepdims=True), "float32")
        center = _compute_mean_embedding(samples, is_seed)
        for _ in range(_MEAN_SHIFT_ITERATIONS):
            membership = ops.sigmoid(compute_affinity(samples, center, min_cosine)) * unassigned
            center = _compute_mean_embedding(samples, membership)
        centers.append(center)
        is_used.append(ops.sum(membership, (1,), keepdims=True) >= (min_area if slot else 0.0))
        unassigned = unassigned * ops.cast(compute_affinity(samples, center, min_cosine) < 0, "float32")

    is_unused = 1 - ops.cast(ops.concatenate(is_used, 2), "float32")
    affinity = compute_affinity(all_embeddings, ops.concatenate(centers, 1))
    assignment = ops.softmax(_ASSIGNMENT_SHARPNESS * affinity - _UNUSED_SLOT_PENALTY * is_unused)
    return ops.reshape(assignment, (-1, MASK_SIDE, MASK_SIDE, SLOT_COUNT)) * compute_presence(food_logits)


def _compute_mean_embedding(embeddings: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean over pixels, at unit length, as [batch, 1, PIXEL_EMBEDDING_WIDTH]."""
    total = ops.sum(weights * embeddings, (1,), keepdims=True)
    return total * ops.rsqrt(ops.sum(ops.square(total), (2,), keepdims=True) + 1e-12)


def compute_presence(logits: Tensor) -> Tensor:
    """Return a hard sigmoid of `logits`. It reaches exactly 0, so that a wide empty plate adds no food."""
    return ops.clip(0.5 + logits / 2, 0, 1)


def compute_patch_coverage(masks: Tensor) -> Tensor:
    """Return the fraction of each patch that each mask covers, [batch, masks, GRID, GRID]."""
    return ops.transpose(average_blocks(masks, MASK_SIDE // GRID), (0, 3, 1, 2))

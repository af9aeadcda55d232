"""The trained heads that take the features of a whole frame."""

from collections.abc import Mapping

import keras
from keras import layers, ops

from platelog.models import mobilenet
from platelog.models.blocks import (
    apply_residual_block,
    apply_zero_initialized_dense,
    normalize_patches,
    normalize_rms,
    project_features,
)
from platelog.models.frozen import Tensor
from platelog.models.siglip import GRID, LAYERS, WIDTH
from platelog.schemas.records import ACTIVITIES, DISH_KINDS, PACKS, OwnerProbabilities
from platelog.schemas.signatures import INPUT_SIZE

PROMPT_COUNTS = {"eating": 20, "drinking": 6, "handling": 18, "served": 8, "other": 38}
"""The number of text prompts for each class of scene."""

DISH_GRID = 2 * GRID
"""The number of cells along each side of the dish detector's outputs."""

_DETECTION_LAYER = 6  # The layer of SigLIP that a dish head of format 1 reads in addition to the last.
_OWNER_LAYER = 9
_OWNER_COUNT = len(OwnerProbabilities._fields)
_INITIAL_SIDE_DISTANCE = 0.2  # What the dish head predicts before training, as a fraction of the image.


def build_screen_head() -> keras.Model:
    """Return the head that maps MobileNet's features to the logit that the wearer is at a meal."""
    features = keras.Input((mobilenet.WIDTH,))
    hidden = layers.Dense(128, "relu")(layers.Dropout(0.3)(features))
    return keras.Model(features, layers.Dense(1)(hidden)[:, 0], name="screen")


def build_eating_head() -> keras.Model:
    """Return the head that maps a frame's embedding to four logits: meal in view, eating, drinking, handling food.

    The last three compare text prompts and are not fitted to images, because no labelled set shows such scenes.
    """
    embedding = keras.Input((WIDTH,))
    meal_in_view = layers.Dense(1, name="meal_in_view")(embedding)
    # For each class, the similarity of its best prompt.
    eating, drinking, handling, served, other = (
        ops.max(layers.Dense(prompt_count, use_bias=False, name=scene)(embedding), 1, keepdims=True)
        for scene, prompt_count in PROMPT_COUNTS.items()
    )
    margins = [
        eating - ops.maximum(other, ops.maximum(drinking, handling)),
        drinking - ops.maximum(ops.maximum(other, handling), ops.maximum(eating, served)),
        handling - ops.maximum(other, ops.maximum(eating, served)),
    ]
    scene_logits = layers.Dense(3, kernel_initializer="identity", name="thresholds")(ops.concatenate(margins, 1))
    return keras.Model(embedding, ops.concatenate([meal_in_view, scene_logits], 1), name="eating")


def build_activity_head(**prompt_counts: int) -> keras.Model:
    """Return the head that maps a frame's embedding to logits of ACTIVITIES, and the logit that its food is held.

    `prompt_counts` has a key for each activity, and `held` for further prompts of eating. An activity's logit is the
    soft maximum of the similarities to its prompts, plus a linear correction. That of eating also rises with a copy
    of the eating head's probe for a meal in view, which has seen many more meals.
    """
    embedding = keras.Input((WIDTH,))
    scores = {
        group: ops.logsumexp(layers.Dense(count, use_bias=False, name=group)(embedding), 1, keepdims=True)
        for group, count in prompt_counts.items()
    }
    held_logit = scores["held"] - scores["eating"]
    scores["eating"] += ops.softplus(held_logit)
    meal_score = ops.softplus(layers.Dense(1, name="meal_in_view")(embedding))
    all_scores = ops.concatenate([*(scores[activity] for activity in ACTIVITIES), meal_score], 1)
    scaled_logits = layers.Dense(len(ACTIVITIES), use_bias=False, name="scale")(all_scores)
    correction = layers.Dense(len(ACTIVITIES), name="correction")(embedding)
    return keras.Model(embedding, [scaled_logits + correction, held_logit[:, 0]], name="activity")


def build_dish_head(width: int | None = None, has_owners: bool = True) -> keras.Model:
    """Return the dish detector, which maps SigLIP's patches and the image to outputs for each cell of DISH_GRID.

    They are the logit that the cell lies on a dish, its distances to the left, top, right and bottom of that dish as
    fractions of the image, and a logit for each of DISH_KINDS. With `has_owners`, as in release 0.4.0, it also stands
    in for the head `owners`. Format 1 has no `width`.
    """
    if width is None:
        return _build_format_1_dish_head()
    patches = keras.Input((GRID, GRID, len(LAYERS) * WIDTH))
    images = keras.Input((INPUT_SIZE, INPUT_SIZE, 3), dtype="uint8")
    x = project_features(
        ops.concatenate([normalize_rms(part) for part in ops.split(patches, len(LAYERS), 3)], 3), width
    )
    for dilation in (1, 2, 4):
        x = apply_residual_block(x, dilation)
    x = apply_residual_block(x + layers.Dense(width)(ops.mean(x, (1, 2), keepdims=True)), 1)

    # A can may be narrower than a patch, so the pixels supply its edges.
    edges = ops.cast(images, "float32") / 127.5 - 1
    for channel_count in (16, 32, width // 2):
        edges = layers.Conv2D(channel_count, 4, 2, "same", activation="relu")(edges)
    x = layers.Conv2DTranspose(width // 2, 2, 2)(layers.LayerNormalization()(x)) + edges
    for dilation in (1, 2):
        x = apply_residual_block(x, dilation)
    channel_count = 5 + len(DISH_KINDS)
    x = apply_zero_initialized_dense(layers.LayerNormalization()(x), channel_count + has_owners * _OWNER_COUNT)
    outputs = [x[..., 0], _INITIAL_SIDE_DISTANCE * ops.exp(x[..., 1:5]), x[..., 5:channel_count]]
    return keras.Model([patches, images], [*outputs, x[..., channel_count:]] if has_owners else outputs, name="dishes")


def build_owner_head(width: int) -> keras.Model:
    """Return the head that maps SigLIP's patches to a logit for each owner of a dish in each cell of DISH_GRID.

    It is apart from the detector, whose features describe the dish. An owner follows from what surrounds the dish.
    """
    patches = keras.Input((GRID, GRID, len(LAYERS) * WIDTH))
    x = project_features(normalize_patches(patches, _OWNER_LAYER), width, dropout=0.3)
    for dilation in (1, 2, 4, 2):
        x = apply_residual_block(x + layers.Dense(width)(ops.mean(x, (1, 2), keepdims=True)), dilation)
    logits = apply_zero_initialized_dense(layers.LayerNormalization()(x), _OWNER_COUNT)
    return keras.Model(patches, layers.UpSampling2D(DISH_GRID // GRID)(logits), name="owners")


def compute_dish_outputs(heads: Mapping[str, keras.Model], patches: Tensor, images: Tensor) -> dict[str, Tensor]:
    """Return the outputs of the `scene` signature that come from the heads `dishes` and `owners`."""
    detector = heads["dishes"]
    dish_logits, side_distances, *class_logits = detector([patches, images] if detector.sizes else patches)
    if "owners" in heads:
        class_logits[1:] = [heads["owners"](patches)]
    probabilities = dict(zip(("dish_kinds", "dish_owners"), map(ops.softmax, class_logits), strict=False))
    return {"on_dish": ops.sigmoid(dish_logits), "dish_sides": side_distances, **probabilities}


def _build_format_1_dish_head() -> keras.Model:
    """Return a detector with one cell for each patch, and without packs and owners."""
    patches = keras.Input((GRID, GRID, len(LAYERS) * WIDTH))
    x = layers.Dense(96)(layers.SpatialDropout2D(0.15)(normalize_patches(patches, _DETECTION_LAYER)))
    for dilation in (1, 2, 3, 1):
        x = apply_residual_block(x, dilation)
    x = apply_zero_initialized_dense(layers.LayerNormalization()(x), 5 + len(DISH_KINDS) - len(PACKS))
    dish_logits, log_distances, kind_logits = ops.split(x, [1, 5], 3)
    outputs = [dish_logits[..., 0], _INITIAL_SIDE_DISTANCE * ops.exp(log_distances), kind_logits]
    return keras.Model(patches, outputs, name="dishes")

"""The head that gives each region of a crop an embedding, which the food classifier compares with the catalogue."""

import keras
from keras import layers, ops

from platelog.models.blocks import apply_zero_initialized_dense, project_features
from platelog.models.estimators import MAP_SIDE
from platelog.models.masks import SLOT_COUNT
from platelog.models.siglip import GRID, WIDTH
from platelog.models.tokens import TOKEN_WIDTH

REGION_COUNT = SLOT_COUNT + 1
"""The regions are the slots, followed by the whole dish."""
_LOCAL_FEATURE_WIDTH = 48


def build_region_embedding_head() -> keras.Model:
    """Return the head `names`, whose output is [batch, REGION_COUNT, WIDTH].

    It takes the tokens, the regions' masks and SigLIP's pooled embedding of each region. It blends each embedding with
    that of the whole dish, and adds local features that are max-pooled over the region.
    """
    tokens = keras.Input((GRID, GRID, TOKEN_WIDTH))
    regions = keras.Input((MAP_SIDE, MAP_SIDE, REGION_COUNT))
    pooled = keras.Input((REGION_COUNT, WIDTH))
    # Max pooling without quantization: the features are interpolated, and each pixel is weighted by its mask.
    local_features = ops.relu(project_features(tokens, _LOCAL_FEATURE_WIDTH, 0.3))
    local_features = layers.UpSampling2D(interpolation="bilinear")(local_features)
    masks = ops.split(regions, REGION_COUNT, 3)
    max_pooled = ops.stack([ops.max(local_features * mask, (1, 2)) for mask in masks], 1)

    standardize = layers.BatchNormalization(center=False, scale=False, trainable=False, epsilon=1e-6, name="centre")
    centered = standardize(pooled)
    areas = ops.expand_dims(ops.sum(regions, (1, 2)), 2) + 1
    log_area_fractions = ops.log(areas / ops.sum(areas[:, :SLOT_COUNT], (1,), keepdims=True))
    dish = ops.concatenate([centered[:, SLOT_COUNT:]] * REGION_COUNT, 1)
    # The gate depends on area and similarity: a large part of a burger is a burger, but a small food beside it is not.
    gate_inputs = ops.concatenate([ops.minimum(log_area_fractions, 0), 10 * ops.sum(centered * dish, (2,), True)], 2)
    dish_weight = ops.sigmoid(apply_zero_initialized_dense(gate_inputs, 1))
    blended = centered + dish_weight * (dish - centered)

    adapter = layers.Dense(WIDTH, use_bias=False, kernel_initializer="zeros", name="adapter")
    adapted = blended + adapter(layers.Dropout(0.1)(blended))
    embeddings = adapted + 0.02 * layers.Dense(WIDTH, kernel_initializer="zeros", name="local")(max_pooled)
    return keras.Model([tokens, regions, pooled], embeddings, name="names")

"""The head `vessel`: how far the estimate of a crop's width can be trusted, and how full a cup is."""

import keras
from keras import layers, ops

from platelog.models.blocks import apply_zero_initialized_dense, project_features
from platelog.models.siglip import GRID
from platelog.models.tokens import TOKEN_WIDTH

_HIDDEN_WIDTH = 128
_MIN_LOG_STD = 0.02
_TYPICAL_LOG_STD = 0.15


def build_vessel_head() -> keras.Model:
    """Return the head that maps tokens to the log std of the crop's width and to a drink's level, each [batch].

    It pools the patches by attention, because the evidence, such as a fork or a drink's surface, is local.
    """
    tokens = keras.Input((GRID, GRID, TOKEN_WIDTH))
    features = ops.relu(project_features(ops.reshape(tokens, (-1, GRID * GRID, TOKEN_WIDTH)), _HIDDEN_WIDTH, 0.1))
    attention = ops.softmax(ops.transpose(layers.Dense(1)(features), (0, 2, 1)))
    pooled = layers.Dense(_HIDDEN_WIDTH, "relu")(ops.matmul(attention, features)[:, 0])
    logits = apply_zero_initialized_dense(pooled, 2)
    width_log_std = _MIN_LOG_STD + 2 * _TYPICAL_LOG_STD * ops.sigmoid(logits[:, 0])
    return keras.Model(tokens, [width_log_std, ops.sigmoid(logits[:, 1])], name="vessel")

"""Building blocks that several heads use. Each `Dense` or `Conv2D` here is created anew, with its own weights."""

import keras
from keras import layers, ops

from platelog.models.frozen import Tensor
from platelog.models.siglip import LAYERS


def normalize_patches(patches: Tensor, layer: int) -> Tensor:
    """Return SigLIP's features from `layer` (one of LAYERS) and from the last layer, each RMS-normalized.

    The normalization is needed because a few patches have a far larger norm than the others.
    """
    by_layer = ops.split(patches, len(LAYERS), len(patches.shape) - 1)
    return ops.concatenate([normalize_rms(by_layer[LAYERS.index(layer)]), normalize_rms(by_layer[-1])], -1)


def average_blocks(x: Tensor, side: int) -> Tensor:
    """Return the mean of each block of `side` x `side` pixels of `x` [batch, height, width, channels]."""
    return ops.average_pool(x, side, strides=side)  # Keras's default strides fail on JAX.


def normalize_rms(x: Tensor) -> Tensor:
    """Return `x` scaled to a root mean square of 1 along its last axis."""
    return x * ops.rsqrt(ops.mean(ops.square(x), (len(x.shape) - 1,), keepdims=True) + 1e-6)


def standardize_features(x: Tensor, name: str) -> Tensor:
    """Return `x` standardized by a fixed mean and variance, which training sets in the layer `name`."""
    return layers.BatchNormalization(epsilon=1e-6, center=False, scale=False, trainable=False, name=name)(x)


def apply_residual_block(x: Tensor, dilation: int) -> Tensor:
    """Return `x` plus a pre-normalized 3 x 3 convolution of it."""
    width = x.shape[-1]
    convolve = layers.Conv2D(width, 3, padding="same", dilation_rate=dilation, activation="relu")
    return x + layers.Dense(width)(convolve(layers.LayerNormalization()(x)))


def apply_squeeze_excitation(x: Tensor) -> Tensor:
    """Return `x` with each channel gated by a function of the spatial means of all channels."""
    width = x.shape[-1]
    squeezed = layers.Dense(width // 2, "relu")(ops.mean(x, (1, 2), keepdims=True))
    return x * layers.Dense(width, "sigmoid")(squeezed)


def upsample_with_skip(x: Tensor, skip: Tensor) -> Tensor:
    """Return `x` at twice its resolution, merged with the skip connection `skip`, whose shape the result has."""
    width = skip.shape[-1]
    x = layers.UpSampling2D(interpolation="bilinear")(layers.Dense(width)(x))
    return apply_squeeze_excitation(layers.Conv2D(width, 3, padding="same", activation="relu")(x + skip))


def project_features(x: Tensor, width: int, dropout: float = 0.2) -> Tensor:
    """Return a linear projection of `x` to `width` channels. Dropout removes the same channels at all positions."""
    noise_shape = (None, *[1] * (len(x.shape) - 2), x.shape[-1])
    x = layers.Dropout(dropout, noise_shape)(x)
    return layers.Dense(width, kernel_initializer=keras.initializers.VarianceScaling(1 / 3))(x)


def apply_zero_initialized_dense(x: Tensor, width: int) -> Tensor:
    """Return a linear projection of `x` to `width` channels, which is 0 before training."""
    return layers.Dense(width, kernel_initializer="zeros")(x)

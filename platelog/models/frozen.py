"""The base classes of the pretrained encoders, and the attention that the transformers share."""

from typing import Any

import keras
import numpy as np
from keras import ops

from platelog.models.pretrained import Weights

Tensor = Any
"""A tensor of the Keras backend, or a symbolic one."""

LAYER_COUNT = 12
"""The number of blocks in each of the transformers."""
_ATTENTION_HEAD_WIDTH = 64
_LAYER_NORM_EPSILON = 1e-6


class FrozenLayer(keras.layers.Layer):
    """A layer that is never trained. `pretrained` holds a variable for each array in `weights`, under its name."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(trainable=False, autocast=False)
        self.pretrained = {name: self._add_constant(array) for name, array in weights.items()}
        self.built = True

    def _add_constant(self, array: np.ndarray) -> keras.Variable:
        return self.add_weight(array.shape, initializer=lambda *_, **__: array, trainable=False)


class Transformer(FrozenLayer):
    """A transformer encoder whose weights are named as in SigLIP's checkpoint.

    In its methods, `name` is the common prefix of a layer's weights.
    """

    approximate_gelu = True

    def __init__(self, weights: Weights) -> None:
        # PyTorch stores a linear layer's matrix as [out, in].
        transposed = {
            name: np.ascontiguousarray(array.T)
            for name, array in weights.items()
            if array.ndim == 2 and "embedding" not in name
        }
        super().__init__(weights | transposed)

    def apply_linear(self, x: Tensor, name: str) -> Tensor:
        kernel = self.pretrained[f"{name}.weight"]
        rows = ops.matmul(ops.reshape(x, (-1, kernel.shape[0])), kernel) + self.pretrained[f"{name}.bias"]
        return ops.reshape(rows, (-1, *x.shape[1:-1], kernel.shape[1]))

    def apply_layer_norm(self, x: Tensor, name: str) -> Tensor:
        last_axis = (len(x.shape) - 1,)  # OpenVINO fuses these operations only when the axis is a vector.
        centered = x - ops.mean(x, last_axis, keepdims=True)
        variance = ops.mean(ops.square(centered), last_axis, keepdims=True)
        normalized = centered / ops.sqrt(variance + _LAYER_NORM_EPSILON)
        return normalized * self.pretrained[f"{name}.weight"] + self.pretrained[f"{name}.bias"]

    def apply_mlp(self, x: Tensor, name: str) -> Tensor:
        hidden = ops.gelu(self.apply_linear(x, f"{name}.fc1"), self.approximate_gelu)
        return self.apply_linear(hidden, f"{name}.fc2")

    def apply_block(self, x: Tensor, index: int) -> Tensor:
        """Return `x` [batch, tokens, width] after the self-attention and the MLP of encoder layer `index`."""
        name = f"encoder.layers.{index}"
        normalized = self.apply_layer_norm(x, f"{name}.layer_norm1")
        queries, keys, values = (
            split_heads(self.apply_linear(normalized, f"{name}.self_attn.{projection}_proj")) for projection in "qkv"
        )
        attended = apply_attention(compute_attention_logits(queries, keys), values)
        x = x + self.apply_linear(attended, f"{name}.self_attn.out_proj")
        return x + self.apply_mlp(self.apply_layer_norm(x, f"{name}.layer_norm2"), f"{name}.mlp")


def split_heads(x: Tensor) -> Tensor:
    """Return `x` [batch, tokens, width] as [batch, heads, tokens, head width]."""
    head_count = x.shape[2] // _ATTENTION_HEAD_WIDTH
    return ops.transpose(ops.reshape(x, (-1, x.shape[1], head_count, _ATTENTION_HEAD_WIDTH)), (0, 2, 1, 3))


def compute_attention_logits(queries: Tensor, keys: Tensor) -> Tensor:
    """Return the scaled dot products [batch, heads, queries, keys]."""
    return ops.matmul(queries * _ATTENTION_HEAD_WIDTH**-0.5, ops.transpose(keys, (0, 1, 3, 2)))


def apply_attention(logits: Tensor, values: Tensor) -> Tensor:
    """Return `values` weighted by the softmax of `logits`, with the heads concatenated: [batch, queries, width]."""
    by_head = ops.transpose(ops.matmul(ops.softmax(logits), values), (0, 2, 1, 3))
    return ops.reshape(by_head, (-1, logits.shape[2], values.shape[1] * _ATTENTION_HEAD_WIDTH))

"""timm's MobileNetV3-Large, up to its pooled features, with batch normalization folded into the kernels."""

from collections.abc import Callable

import numpy as np
from keras import ops

from platelog.models.frozen import FrozenLayer, Tensor
from platelog.models.pretrained import Weights

WIDTH = 1280
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32) * 255
# The block count and the first block's stride, for each stage of inverted residuals.
_STAGES = {1: (2, 2), 2: (3, 2), 3: (4, 2), 4: (2, 1), 5: (3, 2)}
_LAST_RELU_STAGE = 2
# The batch normalization that follows each convolution.
_BATCH_NORMS = {"conv_stem": "bn1", "conv": "bn1", "conv_pw": "bn1", "conv_dw": "bn2", "conv_pwl": "bn3"}
_FIRST_BLOCK_BATCH_NORMS = {"conv_dw": "bn1", "conv_pw": "bn2"}
_BATCH_NORM_EPSILON = 1e-5


class MobileNet(FrozenLayer):
    """Maps uint8 images to features [batch, WIDTH]."""

    def __init__(self, weights: Weights) -> None:
        super().__init__(_fold_batch_norms(weights))

    def call(self, images: Tensor) -> Tensor:
        x = (ops.cast(images, "float32") - _IMAGENET_MEAN) / _IMAGENET_STD
        x = _apply_hard_swish(self._apply_convolution(x, "conv_stem", stride=2))
        depthwise = ops.relu(self._apply_convolution(x, "blocks.0.0.conv_dw"))
        x = x + self._apply_convolution(depthwise, "blocks.0.0.conv_pw")
        for stage, (block_count, stride) in _STAGES.items():
            activation = ops.relu if stage <= _LAST_RELU_STAGE else _apply_hard_swish
            for block in range(block_count):
                x = self._apply_inverted_residual(x, f"blocks.{stage}.{block}", 1 if block else stride, activation)
        x = ops.mean(_apply_hard_swish(self._apply_convolution(x, "blocks.6.0.conv")), (1, 2), keepdims=True)
        return ops.reshape(_apply_hard_swish(self._apply_convolution(x, "conv_head")), (-1, WIDTH))

    def _apply_inverted_residual(
        self, x: Tensor, name: str, stride: int, activation: Callable[[Tensor], Tensor]
    ) -> Tensor:
        y = activation(self._apply_convolution(x, f"{name}.conv_pw"))
        y = activation(self._apply_convolution(y, f"{name}.conv_dw", stride))
        if f"{name}.se.conv_reduce.weight" in self.pretrained:
            squeezed = ops.relu(self._apply_convolution(ops.mean(y, (1, 2), keepdims=True), f"{name}.se.conv_reduce"))
            y = y * _apply_hard_sigmoid(self._apply_convolution(squeezed, f"{name}.se.conv_expand"))
        y = self._apply_convolution(y, f"{name}.conv_pwl")
        return x + y if x.shape[1:] == y.shape[1:] else y

    def _apply_convolution(self, x: Tensor, name: str, stride: int = 1) -> Tensor:
        kernel = self.pretrained[f"{name}.weight"]
        padding = "same"
        if stride > 1:  # PyTorch pads symmetrically. TensorFlow's "same" does not when the stride is above 1.
            margins = (kernel.shape[0] // 2,) * 2
            x = ops.pad(x, ((0, 0), margins, margins, (0, 0)))
            padding = "valid"
        convolve = ops.depthwise_conv if name.endswith("_dw") else ops.conv
        return convolve(x, kernel, stride, padding) + self.pretrained[f"{name}.bias"]


def _apply_hard_sigmoid(x: Tensor) -> Tensor:
    return ops.relu6(x + 3) / 6


def _apply_hard_swish(x: Tensor) -> Tensor:
    return x * ops.relu6(x + 3) / 6


def _fold_batch_norms(weights: Weights) -> Weights:
    """Return each convolution's kernel, in TensorFlow's layout, and its bias, with batch normalization folded in."""
    convolutions = [key.removesuffix(".weight") for key, array in weights.items() if array.ndim == 4]
    folded = {}
    for name in convolutions:
        kernel = weights[f"{name}.weight"]
        bias = weights.get(f"{name}.bias")
        if bias is None:
            block, separator, kind = name.rpartition(".")
            norm = block + separator + (_FIRST_BLOCK_BATCH_NORMS if block == "blocks.0.0" else _BATCH_NORMS)[kind]
            scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + _BATCH_NORM_EPSILON)
            kernel = kernel * scale[:, None, None, None]
            bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        folded[f"{name}.weight"] = kernel.transpose((2, 3, 0, 1) if name.endswith("_dw") else (2, 3, 1, 0))
        folded[f"{name}.bias"] = bias
    return folded

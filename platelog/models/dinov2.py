"""DINOv2 (small): the second encoder of a dish's crop. It represents shape and depth better than SigLIP does."""

import cv2
import numpy as np
from keras import ops

from platelog.models.frozen import LAYER_COUNT, Tensor, Transformer
from platelog.models.pretrained import Weights
from platelog.models.siglip import GRID

WIDTH = 384
_PATCH_SIZE = 14
_PRETRAINED_GRID = 37  # Patches along each side of the checkpoint's position embeddings.
_IMAGENET_MEAN = np.array([123.675, 116.28, 103.53], np.float32)
_IMAGENET_STD = np.array([58.395, 57.12, 57.375], np.float32)


class Dino(Transformer):
    """Maps uint8 images to patch features [batch, GRID, GRID, WIDTH], on the same grid as SigLIP's."""

    approximate_gelu = False

    def __init__(self, weights: Weights) -> None:
        positions = weights["embeddings.position_embeddings"][0]  # That of the class token comes first.
        channels = positions[1:].T.reshape(WIDTH, _PRETRAINED_GRID, _PRETRAINED_GRID)
        resized = [cv2.resize(channel, (GRID, GRID), interpolation=cv2.INTER_CUBIC) for channel in channels]
        converted = {
            "class_token": weights["embeddings.cls_token"] + positions[0],
            "kernel": weights["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0),
            "positions": np.stack(resized, -1) + weights["embeddings.patch_embeddings.projection.bias"],
        }
        for kind in ("weight", "bias"):
            converted[f"norm.{kind}"] = weights[f"layernorm.{kind}"]
            for index in range(LAYER_COUNT):
                converted |= _convert_block(weights, index, kind)
        super().__init__(converted)

    def call(self, images: Tensor) -> Tensor:
        side = GRID * _PATCH_SIZE
        x = ops.image.resize((ops.cast(images, "float32") - _IMAGENET_MEAN) / _IMAGENET_STD, (side, side))
        x = ops.conv(x, self.pretrained["kernel"], _PATCH_SIZE) + self.pretrained["positions"]
        x = ops.reshape(x, (-1, GRID * GRID, WIDTH))
        class_tokens = ops.zeros_like(x[:, :1]) + self.pretrained["class_token"]
        x = ops.concatenate([class_tokens, x], 1)
        for index in range(LAYER_COUNT):
            x = self.apply_block(x, index)
        return ops.reshape(self.apply_layer_norm(x[:, 1:], "norm"), (-1, GRID, GRID, WIDTH))


def _convert_block(weights: Weights, index: int, kind: str) -> Weights:
    """Return the arrays of `kind` ("weight" or "bias") of encoder layer `index`, under SigLIP's names.

    Each layer scale is folded into the linear layer before it.
    """

    def get_array(name: str, layer_scale: str | None = None) -> np.ndarray:
        array = weights[f"encoder.layer.{index}.{name}.{kind}"]
        return (array.T * weights[f"encoder.layer.{index}.{layer_scale}.lambda1"]).T if layer_scale else array

    arrays = {
        "self_attn.q_proj": get_array("attention.attention.query"),
        "self_attn.k_proj": get_array("attention.attention.key"),
        "self_attn.v_proj": get_array("attention.attention.value"),
        "self_attn.out_proj": get_array("attention.output.dense", "layer_scale1"),
        "layer_norm1": get_array("norm1"),
        "layer_norm2": get_array("norm2"),
        "mlp.fc1": get_array("mlp.fc1"),
        "mlp.fc2": get_array("mlp.fc2", "layer_scale2"),
    }
    return {f"encoder.layers.{index}.{name}.{kind}": array for name, array in arrays.items()}

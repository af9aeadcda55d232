"""SigLIP 2 (base, patch 16, 224 px): the image tower, its attention pooling and the text tower."""

import numpy as np
from keras import ops

from platelog.models.frozen import (
    LAYER_COUNT,
    Tensor,
    Transformer,
    apply_attention,
    compute_attention_logits,
    split_heads,
)
from platelog.models.pretrained import Weights

WIDTH = 768
GRID = 14
"""The number of patches along each side of an image."""
_PATCH_SIZE = 16
LAYERS = (6, 9, LAYER_COUNT)
"""The layers whose features the image tower returns, counted from 1."""


class ImageTower(Transformer):
    """Maps uint8 images to patch features [batch, GRID, GRID, 3 * WIDTH], concatenated from LAYERS.

    The sixth layer still encodes the position of edges. The later ones encode semantics.
    """

    def __init__(self, weights: Weights) -> None:
        tower = {name: array for name, array in weights.items() if not name.startswith("head.")}
        kernel_name = "embeddings.patch_embedding.weight"
        super().__init__(tower | {kernel_name: tower[kernel_name].transpose(2, 3, 1, 0)})

    def call(self, images: Tensor) -> Tensor:
        x = ops.cast(images, "float32") / 127.5 - 1
        x = ops.conv(x, self.pretrained["embeddings.patch_embedding.weight"], _PATCH_SIZE)
        x = ops.reshape(x + self.pretrained["embeddings.patch_embedding.bias"], (-1, GRID * GRID, WIDTH))
        x = x + self.pretrained["embeddings.position_embedding.weight"]
        intermediates = []
        for index in range(LAYER_COUNT):
            x = self.apply_block(x, index)
            if index + 1 in LAYERS[:-1]:
                intermediates.append(x)
        features = ops.concatenate([*intermediates, self.apply_layer_norm(x, "post_layernorm")], -1)
        return ops.reshape(features, (-1, GRID, GRID, len(LAYERS) * WIDTH))


class RegionPooling(Transformer):
    """The image tower's attention pooling, restricted to regions [batch, n, GRID, GRID] of weights from 0 to 1.

    Returns unit embeddings [batch, n, WIDTH] that are comparable with text. A region of ones is the whole image.
    """

    def __init__(self, weights: Weights) -> None:
        head = {name.removeprefix("head."): array for name, array in weights.items() if name.startswith("head.")}
        for kind in ("weight", "bias"):
            for projection, array in zip("qkv", np.split(head.pop(f"attention.in_proj_{kind}"), 3), strict=True):
                head[f"{projection}.{kind}"] = array
        super().__init__(head)

    def call(self, patches: Tensor, regions: Tensor) -> Tensor:
        region_count = regions.shape[1]
        tokens = ops.reshape(patches[..., -WIDTH:], (-1, GRID * GRID, WIDTH))
        query = split_heads(self.apply_linear(self.pretrained["probe"], "q"))
        keys = split_heads(self.apply_linear(tokens, "k"))
        values = split_heads(self.apply_linear(tokens, "v"))
        log_mask = ops.log(ops.reshape(regions, (-1, 1, region_count, GRID * GRID)) + 1e-9)
        # Tiled explicitly, because TensorFlow's oneDNN fusion of a product and a sum broadcasts incorrectly.
        logits = ops.concatenate([compute_attention_logits(query, keys)] * region_count, 2) + log_mask
        x = self.apply_linear(apply_attention(logits, values), "attention.out_proj")
        return _normalize_length(x + self.apply_mlp(self.apply_layer_norm(x, "layernorm"), "mlp"))


class TextTower(Transformer):
    """Maps token embeddings [batch, 64, WIDTH] to unit embeddings. The caller looks up the 256,000-row token table."""

    def call(self, tokens: Tensor) -> Tensor:
        x = tokens + self.pretrained["embeddings.position_embedding.weight"]
        for index in range(LAYER_COUNT):
            x = self.apply_block(x, index)
        return _normalize_length(self.apply_linear(self.apply_layer_norm(x[:, -1], "final_layer_norm"), "head"))


def _normalize_length(x: Tensor) -> Tensor:
    return x / ops.sqrt(ops.sum(ops.square(x), -1, keepdims=True))

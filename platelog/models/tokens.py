"""Reduces both encoders' features of a crop to one token for each patch, which all the crop's heads take."""

import keras
from keras import layers, ops

from platelog.models import dinov2, siglip
from platelog.models.blocks import normalize_patches, normalize_rms
from platelog.models.frozen import Tensor
from platelog.models.siglip import GRID

TOKEN_WIDTH = 768
_SIGLIP_LAYER = 9  # The layer that is read in addition to the last.


def join_features(siglip_patches: Tensor, dino_patches: Tensor) -> Tensor:
    """Return the normalized features of both encoders, concatenated along the channels."""
    return ops.concatenate([normalize_patches(siglip_patches, _SIGLIP_LAYER), normalize_rms(dino_patches)], -1)


def build_token_head() -> keras.Model:
    """Return the projection of the joined features onto their first TOKEN_WIDTH principal components."""
    siglip_patches = keras.Input((GRID, GRID, len(siglip.LAYERS) * siglip.WIDTH))
    dino_patches = keras.Input((GRID, GRID, dinov2.WIDTH))
    tokens = layers.Dense(TOKEN_WIDTH)(join_features(siglip_patches, dino_patches))
    return keras.Model([siglip_patches, dino_patches], tokens, name="tokens")

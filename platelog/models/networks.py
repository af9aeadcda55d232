"""The two served networks: pretrained encoders with their heads, from uint8 images to each signature's outputs."""

from collections.abc import Callable, Mapping
from pathlib import Path

import keras
from keras import ops

from platelog.models.blocks import average_blocks
from platelog.models.dinov2 import Dino
from platelog.models.estimators import ESTIMATOR_BUILDERS, compute_estimator_inputs, run_estimators
from platelog.models.frame_heads import (
    build_activity_head,
    build_dish_head,
    build_eating_head,
    build_owner_head,
    build_screen_head,
    compute_dish_outputs,
)
from platelog.models.frozen import Tensor
from platelog.models.head_files import (
    HeadSizes,
    list_food_heads,
    read_head,
    read_head_sizes,
    write_head,
)
from platelog.models.masks import (
    SLOT_COUNT,
    build_mask_head,
    cluster_into_slots,
    compute_patch_coverage,
    compute_presence,
)
from platelog.models.mobilenet import MobileNet
from platelog.models.pretrained import DINO, MOBILENET, SIGLIP_IMAGES
from platelog.models.region_embeddings import build_region_embedding_head
from platelog.models.siglip import ImageTower, RegionPooling
from platelog.models.tokens import build_token_head
from platelog.models.vessel import build_vessel_head

_HEAD_BUILDERS: dict[str, Callable[..., keras.layers.Layer]] = {
    "screen": build_screen_head,
    "eating": build_eating_head,
    "activity": build_activity_head,
    "dishes": build_dish_head,
    "owners": build_owner_head,
    "tokens": build_token_head,
    "masks": build_mask_head,
    "names": build_region_embedding_head,
    "vessel": build_vessel_head,
    **ESTIMATOR_BUILDERS,
}
_BACKGROUND_WEIGHT = 0.2  # SigLIP classifies a dish best when its region includes a little of the background.


Heads = Mapping[str, keras.layers.Layer]


def build_head(name: str, sizes: HeadSizes) -> keras.layers.Layer:
    """Return the untrained head `name`. Its attribute `sizes` is for `save_head`."""
    head = _HEAD_BUILDERS[name](**sizes)
    head.sizes = sizes
    return head


def load_head(name: str, directory: Path) -> keras.layers.Layer:
    """Return the head `name`, with the sizes and weights in `directory`/`name`.safetensors."""
    head = build_head(name, read_head_sizes(directory, name))
    head.set_weights([array for _, array in sorted(read_head(directory, name).items())])
    return head


def load_food_heads(directory: Path) -> Heads:
    return {name: load_head(name, directory) for name in list_food_heads(directory)}


def save_head(head: keras.layers.Layer, directory: Path) -> None:
    arrays = {f"{index:03}": array for index, array in enumerate(head.get_weights())}
    write_head(directory, head.name, arrays, getattr(head, "sizes", None))


class FrameClassifier(keras.layers.Layer):
    """The small model `screen`, which runs on every frame."""

    def __init__(self, heads_directory: Path) -> None:
        super().__init__()
        self.encoder = MobileNet(MOBILENET.load_weights())
        self.head = load_head("screen", heads_directory)

    def score_frames(self, images: Tensor) -> dict[str, Tensor]:
        """Return the outputs of the `screen` signature."""
        return {"food_score": ops.sigmoid(self.head(self.encoder(images)))}


class FoodNetwork(keras.layers.Layer):
    """The large model `food`, which runs on key frames and on the dishes cropped from them."""

    def __init__(self, heads: Heads) -> None:
        super().__init__()
        weights = SIGLIP_IMAGES.load_weights("vision_model.")
        self.encoder = ImageTower(weights)
        self.pooling = RegionPooling(weights)
        self.dino = Dino(DINO.load_weights())
        self.heads = dict(heads)
        self.built = True

    @classmethod
    def from_directory(cls, heads_directory: Path) -> "FoodNetwork":
        return cls(load_food_heads(heads_directory))

    def predict_scene(self, images: Tensor) -> dict[str, Tensor]:
        """Return the outputs of the `scene` signature, for whole frames."""
        return self.compute_scene_outputs(images, self.encoder(images))

    def compute_scene_outputs(self, images: Tensor, patches: Tensor) -> dict[str, Tensor]:
        embedding = embed_whole_image(self.pooling, patches)
        logits = self.heads["eating"](embedding)
        outputs = {
            "eating": ops.sigmoid(ops.max(logits[:, :2], (1,))),
            "meal_in_view": ops.sigmoid(logits[:, 0]),
            "drinking": ops.sigmoid(logits[:, 2]),
            "handling": ops.sigmoid(logits[:, 3]),
            **compute_dish_outputs(self.heads, patches, images),
        }
        if "activity" in self.heads:
            activity_logits, held_logits = self.heads["activity"](embedding)
            outputs |= {"activities": ops.softmax(activity_logits), "held_food": ops.sigmoid(held_logits)}
        return outputs

    def predict_plate(self, images: Tensor) -> dict[str, Tensor]:
        """Return the outputs of the `plate` signature, for crops of one dish each."""
        return compute_plate_outputs(self.heads, self.segment_patches(images, self.encoder(images), self.dino(images)))

    def segment_patches(self, images: Tensor, patches: Tensor, dino_patches: Tensor) -> dict[str, Tensor]:
        """Return the masks and the inputs of all later heads, given both encoders' features of `images`."""
        tokens = self.heads["tokens"]([patches, dino_patches])
        food_logits, vessel_logits, pixel_embeddings = self.heads["masks"]([tokens, images])
        slot_masks = cluster_into_slots(food_logits, pixel_embeddings, self.heads["masks"].slot_cosine)
        vessel = compute_presence(vessel_logits)
        dish = ops.maximum(vessel, ops.sum(slot_masks, (3,), keepdims=True))
        regions = ops.concatenate([slot_masks, _BACKGROUND_WEIGHT + (1 - _BACKGROUND_WEIGHT) * dish], 3)
        pooled = self.pooling(patches, compute_patch_coverage(regions))
        return {
            **compute_estimator_inputs(images, tokens, slot_masks, vessel, pooled[:, :SLOT_COUNT]),
            "regions": average_blocks(regions, 2),
            "pooled": pooled,
            "food_logits": food_logits,
            "drawn_masks": _quantize_masks(ops.transpose(slot_masks, (0, 3, 1, 2))),
            "drawn_vessel": _quantize_masks(vessel[..., 0]),
        }


def compute_plate_outputs(heads: Heads, features: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the outputs of the `plate` signature, for the `features` that `segment_patches` returns."""
    outputs = {
        "masks": features["drawn_masks"],
        "vessel": features["drawn_vessel"],
        "embeddings": embed_regions(heads["names"], features),
        **run_estimators(heads, features),
    }
    if "vessel" in heads:
        outputs["span_log_std"], outputs["drink_level"] = heads["vessel"](features["tokens"])
    return outputs


def embed_regions(head: keras.Model, features: Mapping[str, Tensor]) -> Tensor:
    """Return the output of the head `names` for the `features` that `segment_patches` returns."""
    return head([features["tokens"], features["regions"], features["pooled"]])


def embed_whole_image(pooling: RegionPooling, patches: Tensor) -> Tensor:
    """Return SigLIP's unit embedding [batch, WIDTH] of each image, pooled over all its `patches`."""
    return pooling(patches, ops.ones_like(ops.expand_dims(patches[..., 0], 1)))[:, 0]


def _quantize_masks(masks: Tensor) -> Tensor:
    return ops.cast(ops.round(255 * masks), "uint8")

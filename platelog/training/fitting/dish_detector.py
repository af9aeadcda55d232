"""Fits the heads that detect dishes and packs, and estimate whose they are."""

from collections.abc import Iterator, Sequence

import keras
import numpy as np
from keras import ops

from platelog.models.frame_heads import DISH_GRID
from platelog.models.frozen import Tensor
from platelog.models.networks import build_head, save_head
from platelog.schemas.records import DISH_KINDS, OwnerProbabilities
from platelog.training.fitting.detector_frames import generate_detector_frames, iter_encoded_frames
from platelog.training.fitting.detector_labels import LabelledFrame
from platelog.training.fitting.loop import fit_layers, sample_batches
from platelog.training.fitting.parallel import map_in_processes
from platelog.training.fitting.training_data import TrainingData
from platelog.vision.detection import compute_patch_centers

_WIDTH = 96
_STEP_COUNT = 5000
_OWNER_WIDTH = 64
_OWNER_STEP_COUNT = 1500
_WEARER_ONLY_WEIGHT = 0.5
_BATCH_SIZE = 16
_ENCODED_FRAME_RATIO = 0.2  # How often `iter_encoded_frames` are drawn, relative to the generated ones.
_LEARNING_RATE = 2e-3
_KIND_LOSS_WEIGHT = 0.25
_LABEL_SMOOTHING = 0.05
_UNIT_WEIGHT_CELL_COUNT = 200  # The cells of a smaller dish weigh more than 1, up to the maximum.
_MAX_CELL_WEIGHT = 6
_MAX_OBJECTNESS_WEIGHT = 2.5


def fit_dish_heads(data: TrainingData, excluded_wearer: str | None = None) -> None:
    """Write the heads `dishes` and `owners`, fitted without the frames that `excluded_wearer` recorded."""
    frames = [frame for frame in generate_detector_frames(data) if not frame.wearer or frame.wearer != excluded_wearer]
    encoded_frames = list(iter_encoded_frames(data))
    weights = np.concatenate(
        [np.full(len(part), share / len(part)) for part, share in ((frames, 1), (encoded_frames, _ENCODED_FRAME_RATIO))]
    )
    frames += encoded_frames
    images = [frame.image for frame in frames]
    patches, targets = data.features.encode_siglip(images), build_targets(frames)
    scale_count = data.datasets.scale_count
    batches = sample_batches((patches, np.stack(images), targets), _BATCH_SIZE, weights)
    save_head(train_dish_head(batches, scale_count(_STEP_COUNT)), data.heads_directory)
    batches = sample_batches((patches, targets), _BATCH_SIZE, weights * list(map(compute_owner_weight, frames)))
    save_head(train_owner_head(batches, scale_count(_OWNER_STEP_COUNT)), data.heads_directory)


def compute_owner_weight(frame: LabelledFrame) -> float:
    """Return how often `frame` is drawn for the owners. Most frames show only the wearer's dishes, and teach little."""
    owners = {label.owner for label in frame.labels if label.kind and label.owner}
    return _WEARER_ONLY_WEIGHT if owners == {"wearer"} else float(bool(owners))


def train_owner_head(batches: Iterator[Sequence[np.ndarray]], step_count: int) -> keras.Model:
    """Return a head trained on `batches` of the frames' patches and targets."""
    head = build_head("owners", {"width": _OWNER_WIDTH})

    def compute_loss(patches: Tensor, targets: Tensor) -> Tensor:
        weights, owners = targets[..., 1], targets[..., 3]
        return ops.sum(weights * _compute_class_loss(owners, head(patches, training=True))) / (ops.sum(weights) + 1)

    fit_layers(head.name, [head], compute_loss, batches, step_count=step_count, learning_rate=_LEARNING_RATE)
    return head


def train_dish_head(batches: Iterator[Sequence[np.ndarray]], step_count: int) -> keras.Model:
    """Return a head trained on `batches` of the frames' patches, images and targets."""
    head = build_head("dishes", {"width": _WIDTH, "has_owners": False})

    def compute_loss(patches: Tensor, images: Tensor, targets: Tensor) -> Tensor:
        dish_logits, distances, kind_logits = head([patches, images], training=True)
        objectness_weights, weights, kinds = (targets[..., index] for index in range(3))
        true_distances = targets[..., 4:]
        objectness_loss = objectness_weights * ops.binary_crossentropy(ops.sign(weights), dish_logits, from_logits=True)
        intersection = _compute_area(ops.minimum(true_distances, distances))
        iou = (intersection + 1e-5) / (_compute_area(true_distances) + _compute_area(distances) - intersection + 1e-5)
        dish_loss = _KIND_LOSS_WEIGHT * _compute_class_loss(kinds, kind_logits) - ops.log(iou)
        return 2 * ops.mean(objectness_loss) + ops.sum(weights * dish_loss) / (ops.sum(weights) + 1)

    fit_layers(head.name, [head], compute_loss, batches, step_count=step_count, learning_rate=_LEARNING_RATE)
    return head


def build_targets(frames: Sequence[LabelledFrame]) -> np.ndarray:
    """Return the targets [frames, DISH_GRID, DISH_GRID, 8].

    For each cell they are: the weight of its objectness, the weight of its dish (0 if it has none), the indices of the
    dish's kind and owner (-1 if unknown), and its distances to the dish's sides. The smallest dish has a shared cell.
    """
    return np.stack(list(map_in_processes(_build_frame_targets, frames)))


def _build_frame_targets(frame: LabelledFrame) -> np.ndarray:
    centers = compute_patch_centers(DISH_GRID)
    targets = np.zeros((DISH_GRID, DISH_GRID, 8), np.float16)
    targets[..., 0] = frame.background_weight
    for kind, box, owner in sorted(frame.labels, key=lambda label: -label.box.width * label.box.height):
        low, high = np.reshape(box, (2, 2))
        center_distances = np.linalg.norm((centers - (low + high) / 2) / ((high - low) / 2 + 1e-6), axis=-1)
        is_on_dish = center_distances <= max(0.95, center_distances.min())
        if kind is None:
            targets[(center_distances < 1.2) & (targets[..., 1] == 0), 0] = 0
            continue
        weight = min(_MAX_CELL_WEIGHT, np.sqrt(_UNIT_WEIGHT_CELL_COUNT / is_on_dish.sum()))
        owner_index = OwnerProbabilities._fields.index(owner) if owner else -1
        targets[is_on_dish, :4] = (
            np.clip(weight, 1, _MAX_OBJECTNESS_WEIGHT),
            weight,
            DISH_KINDS.index(kind),
            owner_index,
        )
        targets[is_on_dish, 4:] = np.concatenate([centers - low, high - centers], -1)[is_on_dish].clip(0.003)
    return targets


def _compute_class_loss(indices: Tensor, logits: Tensor) -> Tensor:
    """Return the cross entropy with smoothed labels, or 0 where `indices` is negative."""
    class_count = logits.shape[-1]
    labels = ops.one_hot(ops.cast(ops.maximum(indices, 0), "int32"), class_count)
    labels = (1 - _LABEL_SMOOTHING) * labels + _LABEL_SMOOTHING / class_count
    return ops.cast(indices >= 0, "float32") * ops.categorical_crossentropy(labels, logits, from_logits=True)


def _compute_area(distances: Tensor) -> Tensor:
    """Return the area of the box whose left, top, right and bottom are at `distances` from a point."""
    return (distances[..., 0] + distances[..., 2]) * (distances[..., 1] + distances[..., 3])

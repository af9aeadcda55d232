"""Reads the frames with boxes that the dish detector learns from: photos, worn-camera frames and packs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from platelog.schemas.records import Box
from platelog.training.datasets import LABELS_DIRECTORY, TrainingDatasets, read_image
from platelog.training.fitting.detector_layouts import Seat
from platelog.training.fitting.labels import WEIGHED_SOURCES, TrainingPhoto
from platelog.vision.detection import FULL_IMAGE_BOX

PACKS_SET = "drinks-packs"
_WEARERS = {"P01": "P01", "P02": "P02", "P03": "P01"}  # Of each recording in `worn-days`.
# The kitchens and shops in which dishes are nobody's have boxes on only some of their containers.
_PARTLY_BOXED_BACKGROUND_WEIGHT = 0.2
# A dish that is nobody's is known not to be the wearer's only if it is this high in the image and this narrow.
_DISTANT_BOX_BOTTOM = 0.6
_DISTANT_BOX_WIDTH = 0.25
_NEAR_PACK_SIDE = 0.35  # A pack that spans this much of a photo is the photographer's.


class BoxLabel(NamedTuple):
    kind: str | None
    """None for a region that the loss ignores."""
    box: Box
    owner: str | None = None
    """A field of `OwnerProbabilities`, or None if it is unknown."""


@dataclass(frozen=True)
class LabelledFrame:
    image: np.ndarray
    labels: tuple[BoxLabel, ...] = ()
    background_weight: float = 1.0
    """The weight of the loss outside the boxes."""
    wearer: str | None = None
    """Set if the image is from `worn-days`, so that a wearer can be left out."""


def load_worn_frames(datasets: TrainingDatasets) -> list[LabelledFrame]:
    """Return the frames of worn cameras, with their rows of labels/worn_dishes.csv. Most show no dish."""
    days = datasets.read_table("worn-days").assign(set="worn-days")
    tables = [days.sample(datasets.scale_count(len(days)), random_state=0)]
    tables += map(datasets.sample_rows, ("first-person", "worn-stills"))
    return [_load_worn_frame(datasets, row) for row in pd.concat(tables).itertuples()]


def load_companion_frames(datasets: TrainingDatasets) -> list[tuple[LabelledFrame, Seat]]:
    """Return the frames of labels/companions.csv, each with the seat of the person who faces the camera."""
    return [
        (_load_worn_frame(datasets, row), Seat(row.left / 100, row.right / 100, row.bottom / 100))
        for row in pd.read_csv(LABELS_DIRECTORY / "companions.csv").itertuples()
    ]


def load_pack_frames(datasets: TrainingDatasets, source: str) -> list[LabelledFrame]:
    """Return the photos of one `source` of PACKS_SET. Only the largest pack on a shop shelf has a label."""
    boxes = dict(iter(datasets.read_table(PACKS_SET, "boxes.csv").groupby("image")))
    shelf_kinds = pd.read_csv(LABELS_DIRECTORY / "packs.csv", index_col="image").kind
    frames = []
    for row in datasets.sample_rows(PACKS_SET, f"source == {source!r}").itertuples():
        if row.image not in (shelf_kinds if source == "freiburg" else boxes):
            continue
        image = read_image(row.path)
        labels = [
            BoxLabel(
                shelf_kinds.get(row.image) or next((kind for kind in ("can", "bottle") if kind in pack.name), "packet"),
                Box(*np.divide([pack.x0, pack.y0, pack.x1, pack.y1], np.tile(image.shape[1::-1], 2)).clip(0, 1)),
            )
            for pack in boxes[row.image].itertuples()
        ]
        labels = [
            label._replace(owner="wearer" if max(label.box.width, label.box.height) > _NEAR_PACK_SIDE else None)
            for label in labels
        ]
        labels.sort(key=lambda label: -label.box.width * label.box.height)
        frames.append(LabelledFrame(image, tuple(labels[:1] if source == "freiburg" else labels)))
    return frames


def label_photo(photo: TrainingPhoto) -> LabelledFrame | None:
    """Return `photo` as a frame of the wearer's meal, or None if neither a label nor the teacher gave its boxes."""
    labels = tuple(
        BoxLabel(dish.kind, dish.box, "wearer" if index == 0 or dish.box.bottom > _DISTANT_BOX_BOTTOM else None)
        for index, dish in enumerate(photo.dishes)
    )
    has_detected_box = photo.source in WEIGHED_SOURCES and labels[0].box != FULL_IMAGE_BOX
    return LabelledFrame(photo.image, labels) if photo.has_boxes or has_detected_box else None


def _load_worn_frame(datasets: TrainingDatasets, row: Any) -> LabelledFrame:
    wearer = _WEARERS.get(PurePosixPath(row.image).parent.name)
    frame = LabelledFrame(read_image(datasets.directory / row.set / row.image), wearer=wearer)
    if (rows := _load_worn_dishes().get((row.set, row.image))) is None:
        return frame
    weight = _PARTLY_BOXED_BACKGROUND_WEIGHT if (rows.owner == "nobody").all() else 1.0
    return replace(frame, labels=tuple(_iter_worn_labels(rows)), background_weight=weight)


@cache
def _load_worn_dishes() -> dict[Any, pd.DataFrame]:
    """Return the rows of labels/worn_dishes.csv by set and image."""
    return dict(iter(pd.read_csv(LABELS_DIRECTORY / "worn_dishes.csv").groupby(["set", "image"])))


def _iter_worn_labels(rows: pd.DataFrame) -> Iterator[BoxLabel]:
    for row in rows.itertuples():
        box = Box(row.left / 100, row.top / 100, row.right / 100, row.bottom / 100)
        if row.owner != "nobody":
            yield BoxLabel(row.kind, box, row.owner)
        elif row.kind in ("hand", "loose"):  # Ingredients, which one frame does not distinguish from a snack.
            yield BoxLabel(None, box)
        else:
            is_distant = box.bottom < _DISTANT_BOX_BOTTOM and box.width < _DISTANT_BOX_WIDTH
            yield BoxLabel(row.kind, box, "companion" if is_distant else None)

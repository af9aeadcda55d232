"""Composes tables as a worn camera sees them, from cutouts of real dishes and packs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from platelog.schemas.records import PACKS, Box
from platelog.schemas.signatures import INPUT_SIZE
from platelog.training.datasets import compute_bounding_box
from platelog.training.fitting.augmentation import View, extract_cutout, paste_cutout, sample_window
from platelog.training.fitting.detector_labels import BoxLabel, LabelledFrame
from platelog.training.fitting.detector_layouts import (
    BARE_PLATE,
    MAIN_KINDS,
    Layout,
    Seat,
    sample_layout,
    sample_seated_layout,
)
from platelog.training.fitting.labels import UNKNOWN_LABEL, TrainingPhoto
from platelog.training.fitting.parallel import map_in_processes
from platelog.vision.detection import FULL_IMAGE_BOX, compute_patch_centers

_FLAT_KINDS = ("plate", BARE_PLATE, "box", "packet")  # A low camera foreshortens these most.
_MAX_OVERLAP = 0.2  # As a fraction of the smaller dish.
_MIN_VISIBLE_PIXELS = 50
_MAX_CUTOUT_SIDE = 200
_MIN_PACK_SIDE_PIXELS = 16


class TableComposer:
    """Pastes cutouts from `photos` and `pack_frames` onto `backgrounds`, which show no dish."""

    def __init__(
        self,
        photos: Sequence[TrainingPhoto],
        pack_frames: Sequence[LabelledFrame],
        backgrounds: Sequence[LabelledFrame],
    ) -> None:
        self._backgrounds = backgrounds
        self._stills = [frame.image for frame in backgrounds if frame.wearer is None]
        self._cutouts: dict[str, list[np.ndarray]] = defaultdict(list)
        for pairs in (
            *map_in_processes(lambda photo: list(_iter_dish_cutouts(photo)), photos),
            *map_in_processes(lambda frame: list(_iter_pack_cutouts(frame)), pack_frames),
        ):
            for kind, cutout in pairs:
                self._cutouts[kind].append(cutout)

    def compose_table(self, rng: Generator) -> LabelledFrame:
        """Return a table on a background, on which only their positions tell whose the dishes are."""
        background = self._backgrounds[int(rng.integers(len(self._backgrounds)))]
        canvas = View(sample_window(rng, 0.7), rng.random() < 0.5).transform_image(background.image).copy()
        layout = sample_layout(rng)
        if rng.random() < 0.7:
            top = min((placement.center[1] for placement in layout.placements), default=0.5)
            self._draw_table(canvas, top - rng.uniform(0.05, 0.3), rng)
        for _ in range(rng.integers(3)):  # So that the edge of a pasted region is no evidence of a dish.
            center, size = rng.uniform(0, 1, 2), rng.uniform(0.05, 0.3, 2)
            paste_cutout(canvas, self._sample_distractor(rng), np.concatenate([center - size / 2, center + size / 2]))
        labels = self._paste_dishes(canvas, layout, rng)
        if background.wearer:  # A frame of `worn-days` may show a companion, whose position the layout ignores.
            labels = [label._replace(owner=None) for label in labels]
        return LabelledFrame(canvas, tuple(labels), wearer=background.wearer)

    def compose_seated_table(self, frame: LabelledFrame, seat: Seat, rng: Generator) -> LabelledFrame:
        """Return `frame` with a table before the person in `seat`. The loss ignores the dishes that it had."""
        canvas = frame.image.copy()
        self._draw_table(canvas, seat.bottom, rng)
        labels = self._paste_dishes(canvas, sample_seated_layout(seat, rng), rng)
        return replace(frame, image=canvas, labels=(*(label._replace(kind=None) for label in frame.labels), *labels))

    def replace_dishes(self, frame: LabelledFrame, rng: Generator) -> LabelledFrame:
        """Return `frame` with other dishes over most of its own, so that only their context predicts their owner."""
        canvas = frame.image.copy()
        gain = (canvas.mean((0, 1)).clip(10) / 130) ** rng.uniform(0.2, 0.8)
        labels = []
        for label in sorted(frame.labels, key=lambda label: -label.box.width * label.box.height):
            kind = label.kind
            if kind in ("plate", "bowl", "box"):
                kind = str(rng.choice(MAIN_KINDS[:-2]))
            elif kind in ("cup", "can", "bottle", "carton"):
                kind = str(rng.choice([kind, kind, "cup", "can"]))
            cutout = self._sample_cutout("loose" if kind == "hand" else kind or "", gain, rng)
            if cutout is None or rng.random() < 0.15:
                labels.append(label)
                continue
            # A dish that the frame truncates continues beyond its border.
            is_truncated = np.abs(np.subtract(label.box, FULL_IMAGE_BOX)) < 0.015
            margins = np.where(is_truncated, rng.uniform(0.2, 0.8, 4), -0.08 if kind == "hand" else 0.04)
            box = label.box + margins * (-1, -1, 1, 1) * np.tile((label.box.width, label.box.height), 2)
            paste_cutout(canvas, cutout, box)
            labels.append(label._replace(kind=kind))
        return replace(frame, image=canvas, labels=tuple(labels))

    def sample_still(self, rng: Generator, min_width: float) -> np.ndarray:
        """Return a writable view of a background that is not from `worn-days`."""
        return View(sample_window(rng, min_width)).transform_image(self._stills[rng.integers(len(self._stills))]).copy()

    def _paste_dishes(self, canvas: np.ndarray, layout: Layout, rng: Generator) -> list[BoxLabel]:
        """Draw the dishes of `layout` on `canvas` from back to front, and return the labels of those that fit."""
        stretch = rng.uniform(1.2, 1.8)  # The model's input is square, and the camera's frame is not.
        gain = (canvas.mean((0, 1)).clip(10) / 130) ** rng.uniform(0, 0.8)
        labels = []
        masks: list[np.ndarray] = []
        for kind, owner, center, side in sorted(layout.placements, key=lambda placement: placement.center[1]):
            if (cutout := self._sample_cutout(kind, gain, rng)) is None:
                continue
            exponent = 1 if kind in _FLAT_KINDS else 0.5 if kind in ("bowl", "loose") else 0
            size = side * np.array(cutout.shape[1::-1]) / max(cutout.shape) * (1, stretch * layout.flatness**exponent)
            size = size.clip(0.02)
            pasted = canvas.copy()
            if kind == "loose" and rng.random() < 0.6:
                _draw_paper(pasted, center, size, gain, rng)
            mask = paste_cutout(pasted, cutout, np.concatenate([center - size / 2, center + size / 2]))
            is_clear = all((mask & other).sum() < _MAX_OVERLAP * min(mask.sum(), other.sum()) for other in masks)
            if is_clear and mask.sum() >= _MIN_VISIBLE_PIXELS:
                canvas[:] = pasted
                masks.append(mask)
                labels.append(
                    BoxLabel("plate" if kind == BARE_PLATE else kind, Box(*compute_bounding_box(mask)), owner)
                )
        return labels

    def _sample_cutout(self, kind: str, gain: np.ndarray, rng: Generator) -> np.ndarray | None:
        """Return an RGBA cutout of `kind` with each colour multiplied by `gain`, or None if there is none."""
        if not (cutouts := self._cutouts.get(kind)):
            return None
        cutout = cutouts[rng.integers(len(cutouts))][:, :: rng.choice([-1, 1])].copy()
        if kind in PACKS and rng.random() < 0.5:  # The sets show few brands.
            cutout[..., :3] = cutout[..., rng.permutation(3)]
        cutout[..., :3] = (cutout[..., :3] * gain).clip(0, 255)
        return cutout

    def _sample_distractor(self, rng: Generator) -> np.ndarray:
        alpha = np.full((INPUT_SIZE, INPUT_SIZE), 255, np.uint8)
        if rng.random() < 0.5:
            alpha[np.linalg.norm(compute_patch_centers(INPUT_SIZE) - 0.5, axis=-1) > 0.5] = 0
        return np.dstack([self.sample_still(rng, 0.2), alpha])

    def _draw_table(self, canvas: np.ndarray, top: float, rng: Generator) -> None:
        """Cover `canvas` below the height `top` with a table, whose texture is an enlarged part of a background."""
        row, column = rng.integers(INPUT_SIZE - 40, size=2)
        texture = cv2.resize(self.sample_still(rng, 0.5)[row : row + 40, column : column + 40], canvas.shape[:2])
        left, right = rng.uniform(-0.5, 0.2), rng.uniform(0.8, 1.5)
        corners = np.array([(left, top), (right, top + rng.normal(0, 0.07)), (right + 0.6, 1.3), (left - 0.6, 1.3)])
        mask = cv2.fillPoly(np.zeros(canvas.shape[:2], np.uint8), [(INPUT_SIZE * corners).astype(np.int32)], (1,)) > 0
        canvas[mask] = texture[mask]


def _draw_paper(canvas: np.ndarray, center: np.ndarray, size: np.ndarray, gain: np.ndarray, rng: Generator) -> None:
    """Draw creased white or brown paper, somewhat larger than `size`, around `center`."""
    color = gain * rng.uniform(0.8, 1.05) * ((235, 232, 225) if rng.random() < 0.7 else (190, 150, 105))
    angles = rng.uniform(0, np.pi) + np.linspace(0, 2 * np.pi, 12, endpoint=False)
    radii = np.tile([0.95, 0.72, 0.72], 4) * rng.uniform(0.85, 1.15, 12)
    outline = center + size * radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], 1)
    for edge in zip(outline, np.roll(outline, 1, 0), strict=True):
        facet = (INPUT_SIZE * np.array([center, *edge])).astype(np.int32)
        cv2.fillPoly(canvas, [facet], (color * rng.uniform(0.85, 1.05)).clip(0, 255).tolist())


def _iter_dish_cutouts(photo: TrainingPhoto) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the kind and the cutout of each dish that is wholly in view, and of the first dish's food alone."""
    for index, dish in enumerate(photo.dishes):
        if dish.vessel_mask is None or min(dish.box) < 0.005 or max(dish.box) > 0.995 or dish.box.width < 0.1:
            continue
        vessel = cv2.resize(np.asarray(dish.vessel_mask, np.uint8), photo.size) > 0
        masks = [("loose" if dish.kind == "hand" else dish.kind, vessel)]
        if dish.kind == "plate" and dish.ground_truth.grams == 0:
            masks.append((BARE_PLATE, vessel))
        elif index == 0 and dish.kind == "plate" and photo.food_mask is not None:
            labels = cv2.resize(photo.food_mask, photo.size, interpolation=cv2.INTER_NEAREST)
            masks.append(("loose", vessel & (labels > 0) & (labels != UNKNOWN_LABEL)))
        for kind, mask in masks:
            # A sparse mask is fragments, or has missed part of the dish.
            if mask.mean() > 0.01 and (cutout := extract_cutout(photo.image, mask))[..., 3].mean() > 0.6 * 255:
                scale = min(1, _MAX_CUTOUT_SIDE / max(cutout.shape))
                yield kind, cv2.resize(cutout, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def _iter_pack_cutouts(frame: LabelledFrame) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the kind and the cutout of each pack, whose mask is the usual silhouette of its kind."""
    for kind, box, _ in frame.labels:
        left, top, right, bottom = np.rint(box * np.tile(frame.image.shape[1::-1], 2)).astype(int)
        height, width = bottom - top, right - left
        is_tilted = kind in ("can", "bottle") and height < 2 * width
        if kind is None or is_tilted or min(height, width) < _MIN_PACK_SIDE_PIXELS:
            continue
        x, y = np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height))
        half_widths = np.interp(y, (-0.85, -0.4), (0.4, 0.95)) if kind == "bottle" else 0.95
        yield kind, extract_cutout(frame.image[top:bottom, left:right], (x / half_widths) ** 8 + y**8 < 1)

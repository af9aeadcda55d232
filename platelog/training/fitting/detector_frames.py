"""The dish detector's training frames: a mixture of sources, each seen as a worn camera would see it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from platelog.schemas.records import Box
from platelog.schemas.signatures import INPUT_SIZE
from platelog.training.fitting.augmentation import View, degrade_image, make_rng
from platelog.training.fitting.detector_composites import TableComposer
from platelog.training.fitting.detector_labels import (
    BoxLabel,
    LabelledFrame,
    label_photo,
    load_companion_frames,
    load_pack_frames,
    load_worn_frames,
)
from platelog.training.fitting.detector_layouts import Seat
from platelog.training.fitting.labels import WEIGHED_SOURCES
from platelog.training.fitting.parallel import map_in_processes
from platelog.training.fitting.simulated_photos import SETTINGS_SET
from platelog.training.fitting.training_data import TrainingData
from platelog.vision.detection import FULL_IMAGE_BOX

_SIDEWAYS_PROBABILITY = 0.1
_DARKNESS_PROBABILITY = 0.15
_MIN_DARKENED_BRIGHTNESS = 80  # Darkening a darker frame would hide its labelled dishes.
_MIN_VISIBLE_FRACTION = 0.15  # Of a box. The loss ignores a dish of which less is in view.
_MIN_VISIBLE_SIDE = 0.015
_SEAT_WIDTH_RANGE = (0.3, 0.9)  # From a wide-angle lens to a narrow one.
_MAX_SEAT_ZOOM = 2.5

FrameSampler = Callable[[Generator], LabelledFrame]


def generate_detector_frames(data: TrainingData) -> list[LabelledFrame]:
    """Return the training frames, whose images are [INPUT_SIZE, INPUT_SIZE, 3]."""
    samplers = _build_samplers(data)
    tasks = [
        (name, index) for name, (count, _) in samplers.items() for index in range(data.datasets.scale_count(count))
    ]

    def generate_frame(task: tuple[str, int]) -> LabelledFrame:
        rng = make_rng("detector", *task)
        return _simulate_camera(samplers[task[0]][1](rng), rng)

    return list(map_in_processes(generate_frame, tasks))


def iter_encoded_frames(data: TrainingData) -> Iterator[LabelledFrame]:
    """Yield further frames, whose features other steps have cached: the teacher's whole photos, and the dish crops."""
    for photo in data.real_photos:
        if not photo.has_boxes and (frame := label_photo(photo)):
            yield replace(frame, image=View(FULL_IMAGE_BOX).transform_image(photo.image))
    for crop in data.plate_crops:
        if crop.photo.has_boxes and not crop.is_augmented and crop.dish_index == 0:
            boxes = [(dish.kind, np.array(crop.view.transform_box(dish.box))) for dish in crop.photo.dishes]
            labels = [label for kind, box in boxes if (label := _clip_label(kind, box, None))]
            yield LabelledFrame(crop.image, tuple(labels))


def _build_samplers(data: TrainingData) -> dict[str, tuple[int, FrameSampler]]:
    """Return the number of frames and the sampler of each source, by name."""
    datasets = data.datasets
    pairs = [(photo, frame) for photo in data.real_photos if (frame := label_photo(photo))]
    weighed = [frame for photo, frame in pairs if photo.source in WEIGHED_SOURCES]
    boxed = [frame for photo, frame in pairs if photo.has_boxes and photo.source not in WEIGHED_SOURCES]
    tables = [frame for frame in boxed if len(frame.labels) > 2]
    simulated_photos = [photo for photo in data.simulated_photos if photo.set_name != SETTINGS_SET]
    simulated = [frame for photo in simulated_photos if (frame := label_photo(photo))]
    worn = load_worn_frames(datasets)
    worn_dishes = [frame for frame in worn if frame.labels]
    worn_meals = [frame for frame in worn_dishes if frame.background_weight == 1]
    backgrounds = [frame for frame in worn if not frame.labels]
    companions = load_companion_frames(datasets)
    objects = [LabelledFrame(image) for image in datasets.iter_images("not-a-meal")]
    desks, packets, shelves = (load_pack_frames(datasets, source) for source in ("desk", "packets", "freiburg"))
    cutout_photos = [photo for photo, _ in pairs if photo.has_boxes and photo.source not in WEIGHED_SOURCES]
    cutout_photos += [photo for photo, _ in pairs if photo.source in WEIGHED_SOURCES][::8]
    composer = TableComposer(cutout_photos, [*desks, *packets[::3], *shelves], backgrounds)

    def sample_view(frames: Sequence[LabelledFrame], zoom_range: tuple[float, float], rng: Generator) -> LabelledFrame:
        return _warp_frame(_choose_frame(frames or boxed, rng), zoom_range, composer.sample_still(rng, 0.8), rng)

    def sample_replaced(rng: Generator) -> LabelledFrame:
        frame = composer.replace_dishes(_choose_frame(worn_meals or boxed, rng), rng)
        return sample_view([frame], (0.9, 1.3), rng)

    def sample_low_view(rng: Generator) -> LabelledFrame:
        frame = _choose_frame(weighed if rng.random() < 0.3 else boxed, rng)
        scales = rng.uniform(0.4, 1.1) * np.array([1, rng.uniform(0.35, 0.9)])
        center = rng.normal(0.5, 0.15), rng.uniform(0.55, 0.95)
        return apply_affine(frame, np.diag(scales), np.array(center), composer.sample_still(rng, 0.8))

    def sample_companion(rng: Generator) -> LabelledFrame:
        frame, seat = companions[int(rng.integers(len(companions)))]
        width = min(np.exp(rng.uniform(*np.log(_SEAT_WIDTH_RANGE))), _MAX_SEAT_ZOOM * (seat.right - seat.left))
        zoom = width / (seat.right - seat.left)
        x, y = rng.normal(0.5, 0.15), rng.uniform(0.15, 0.85)
        center = (x, y) + zoom * (0.5 - np.array([(seat.left + seat.right) / 2, seat.bottom]))
        frame = apply_affine(frame, zoom * np.eye(2), center, composer.sample_still(rng, 0.8))
        return composer.compose_seated_table(frame, Seat(x - width / 2, x + width / 2, y), rng)

    return {
        "weighed": (300, partial(sample_view, weighed, (0.9, 1.2))),
        "boxed": (600, partial(sample_view, boxed, (0.9, 1.3))),
        "tables": (300, partial(sample_view, tables, (0.7, 1.6))),
        "simulated": (80, partial(sample_view, simulated, (0.8, 1.2))),
        "low views": (400, sample_low_view),
        "worn dishes": (300, partial(sample_view, worn_dishes, (0.9, 1.5))),
        "worn meals": (400, partial(sample_view, worn_meals, (0.85, 1.5))),
        "replaced": (450, sample_replaced),
        "backgrounds": (500, partial(sample_view, backgrounds, (1, 1.8))),
        "objects": (200, partial(sample_view, objects, (0.6, 1.3))),
        "desks": (450, partial(sample_view, desks, (0.6, 1.6))),
        "packets": (200, partial(sample_view, packets, (0.4, 1.3))),
        "composites": (1100, composer.compose_table),
        "companions": (1000, sample_companion),
    }


def _choose_frame(frames: Sequence[LabelledFrame], rng: Generator) -> LabelledFrame:
    return frames[int(rng.integers(len(frames)))]


def _warp_frame(
    frame: LabelledFrame, zoom_range: tuple[float, float], canvas: np.ndarray, rng: Generator
) -> LabelledFrame:
    """Return `frame` whole, or else zoomed, shifted and rolled, with `canvas` where it leaves the view."""
    if rng.random() < 0.3:
        return apply_affine(frame, np.eye(2), np.full(2, 0.5), canvas)
    scales = np.exp(rng.uniform(*np.log(zoom_range)) + rng.normal(0, 0.07, 2))
    angle = rng.normal(0, 0.12) * (rng.random() < 0.4)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    center = 0.5 + rng.uniform(-0.5, 0.5, 2) * np.abs(scales - 1)
    return apply_affine(frame, rotation * scales, center, canvas)


def apply_affine(frame: LabelledFrame, matrix: np.ndarray, center: np.ndarray, canvas: np.ndarray) -> LabelledFrame:
    """Return `frame` drawn on `canvas`, transformed by `matrix` about its middle, which moves to `center`."""
    # Resized first, because `warpAffine` does not antialias.
    size = np.rint(INPUT_SIZE * np.linalg.norm(matrix, axis=0)).astype(int)
    source = cv2.resize(frame.image, size.tolist(), interpolation=cv2.INTER_AREA)
    linear = INPUT_SIZE * matrix / size
    warp = np.column_stack([linear, INPUT_SIZE * center - 0.5 - linear @ (size - 1) / 2])
    image = cv2.warpAffine(source, warp, canvas.shape[:2], canvas.copy(), borderMode=cv2.BORDER_TRANSPARENT)
    labels = []
    for kind, box, owner in frame.labels:
        middle = center + matrix @ (np.add(box[:2], box[2:]) / 2 - 0.5)
        size = np.linalg.norm(matrix * (box.width, box.height), axis=1)  # Of the inscribed ellipse.
        if label := _clip_label(kind, np.concatenate([middle - size / 2, middle + size / 2]), owner):
            labels.append(label)
    return replace(frame, image=image, labels=tuple(labels))


def _clip_label(kind: str | None, corners: np.ndarray, owner: str | None) -> BoxLabel | None:
    """Return the label of the part of the box `corners` that is in the image, or None if that is too small."""
    visible = Box(*corners.clip(0, 1).tolist())
    if min(visible.width, visible.height) <= _MIN_VISIBLE_SIDE:
        return None
    is_recognisable = visible.width * visible.height > _MIN_VISIBLE_FRACTION * np.prod(corners[2:] - corners[:2])
    return BoxLabel(kind if is_recognisable else None, visible, owner)


def _simulate_camera(frame: LabelledFrame, rng: Generator) -> LabelledFrame:
    """Return `frame` degraded, and sometimes mirrored, on its side or dark."""
    matrix = np.diag([rng.choice([-1.0, 1.0]), 1])
    if rng.random() < _SIDEWAYS_PROBABILITY:
        matrix = rng.choice([-1, 1]) * np.array([[0, -1], [1, 0]]) @ matrix
    frame = apply_affine(frame, matrix, np.full(2, 0.5), frame.image)
    image = frame.image
    if rng.random() < _DARKNESS_PROBABILITY and image.mean() > _MIN_DARKENED_BRIGHTNESS:
        gains = rng.uniform(0.2, 0.6) * np.array([1, 0.9, 0.7]) ** rng.uniform(-0.5, 2)  # Lamps are mostly warm.
        image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 1.6)) * gains + rng.normal(0, 2, image.shape)
    return replace(frame, image=degrade_image(image.clip(0, 255), rng, rng.uniform(0.3, 1.2)))

"""Renders one empty plate, whose size shows only by comparison with the objects around it.

The plate, the table and the camera are modelled at one fixed width, and the objects are scaled instead. So the depth
of the plate, the grain of the table, the shadows and the perspective are all independent of its true size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from platelog.training.simulator import scale_objects
from platelog.training.simulator.camera import Camera, compute_min_focal_length
from platelog.training.simulator.canvas import UP, Canvas, compute_normals
from platelog.training.simulator.glazes import generate_glaze, sample_glaze
from platelog.training.simulator.rendering import Shot
from platelog.training.simulator.surface import blend_colors, generate_noise, pick_random
from platelog.training.simulator.vessels import sample_glaze_color

_HALF_WIDTH = 12
_WIDTH_RANGES_CM = {"plate": (16, 32), "box": (22, 44)}
_BOX_PROBABILITY = 0.12
_OBJECT_PROBABILITY = 0.6
_FREE_FRACTION = 0.62  # Of the plate's width, in its middle, on which no object lies.
_DISTANCES = np.linspace(0, 1, 256, dtype=np.float32)


@dataclass(frozen=True)
class _Plate:
    """A shallow dish whose outline is a superellipse with its long axis along x."""

    half_depth: float
    squareness: float
    heights: np.ndarray
    """The height at each of `_DISTANCES` from the centre."""
    glaze: np.ndarray
    gloss: float
    grain: float = 0
    """The contrast of wood grain or of creases."""

    @property
    def rim_height(self) -> float:
        return float(self.heights[-1])

    def compute_distance(self, points: np.ndarray) -> np.ndarray:
        """Return the distance of the complex `points` from the centre, scaled to be 1 on the outline."""
        along, across = np.abs(points.real) / _HALF_WIDTH, np.abs(points.imag) / self.half_depth
        return (along**self.squareness + across**self.squareness) ** (1 / self.squareness)

    def compute_gradient(self, points: np.ndarray) -> np.ndarray:
        """Return the complex gradient of `compute_distance` at `points`."""
        distances = self.compute_distance(points)
        along, across = (self.compute_distance(points + step) - distances for step in (0.01, 0.01j))
        return 100 * (along + 1j * across)

    def locate_edge(self, bearings: np.ndarray) -> np.ndarray:
        """Return the complex points of the outline at `bearings`, in radians."""
        directions = np.exp(1j * bearings)
        return directions / self.compute_distance(directions)


def render_empty_setting(seed: int, backgrounds: Sequence[np.ndarray] = (), size: tuple[int, int] = (320, 320)) -> Shot:
    """Return a shot of one empty plate, tray, board or sheet of paper, often with objects of known size at its edge.

    `dish_mask` includes what covers the dish, and `dish_cm` is its extent from left to right. `backgrounds` are RGB
    images that may serve as the table top, and `size` is the image's width and height.
    """
    rng = np.random.default_rng(seed)
    kind = "box" if rng.random() < _BOX_PROBABILITY else "plate"
    width_cm = rng.uniform(*_WIDTH_RANGES_CM[kind])
    return render_setting(rng, kind, width_cm, rng.random() < _OBJECT_PROBABILITY, backgrounds, size)


def render_setting(
    rng: Generator,
    kind: str,
    width_cm: float,
    has_objects: bool,
    backgrounds: Sequence[np.ndarray],
    size: tuple[int, int],
) -> Shot:
    """Return a shot of a random "plate" or "box" of `width_cm`."""
    plate = _sample_plate(rng) if kind == "plate" else _sample_box(rng)
    elevation = rng.uniform(75, 90) if rng.random() < 1 / 3 else rng.uniform(25, 75)
    edge = plate.locate_edge(np.linspace(0, 2 * np.pi, 96, endpoint=False))
    rim = np.column_stack([edge.real, edge.imag, np.full(len(edge), plate.rim_height)])
    outline = np.vstack([rim, rim * (0.93, 0.93, 0)])
    focal_length = max(rng.uniform(2.5, 4), compute_min_focal_length(size, elevation, roll=0))
    aim_offset = (0, -1.5 * np.cos(np.radians(elevation)), 0)
    camera = Camera.from_points(outline, size, elevation, 0, rng.uniform(0.76, 0.9), focal_length, aim_offset)
    canvas = Canvas(camera, rng, backgrounds)
    canvas.add_shadow(outline, min(0.3 + plate.rim_height, 1))
    mask = _add_plate(canvas, plate)
    scale = 2 * _HALF_WIDTH / width_cm
    if has_objects:
        _add_objects(canvas, plate, scale)
    return canvas.make_shot(mask, kind, width_cm, elevation, cm_per_unit=1 / scale)


def _compute_step(start: float, width: float) -> np.ndarray:
    """Return a smooth step from 0 to 1 over `_DISTANCES`, which rises over `width` from `start`."""
    fractions = ((_DISTANCES - start) / width).clip(0, 1)
    return fractions**2 * (3 - 2 * fractions)


def _sample_plate(rng: Generator) -> _Plate:
    shapes = [(1, 2), (1, rng.uniform(3.5, 10)), (rng.uniform(0.68, 0.85), rng.uniform(2, 2.6))]
    aspect_ratio, squareness = shapes[rng.choice(3, p=[0.8, 0.11, 0.09])]
    well = rng.uniform(0.56, 0.76)
    rimmed = 0.6 * _compute_step(well, rng.uniform(0.08, 0.16)) + 0.4 * (_DISTANCES - well).clip(0) / (1 - well)
    coupe = ((_DISTANCES - well + 0.1).clip(0) / (1.1 - well)) ** 2
    flat = 0.6 * _compute_step(rng.uniform(0.86, 0.9), 0.08)
    heights = 0.35 + rng.uniform(0.9, 1.9) * pick_random(rng, (rimmed, rimmed, coupe, coupe, flat))
    glaze = generate_glaze(rng, rng.normal(232, 3, 3) if rng.random() < 0.3 else sample_glaze_color(rng))
    return _Plate(_HALF_WIDTH * aspect_ratio, squareness, heights, glaze, rng.uniform(0.15, 0.9))


def _sample_box(rng: Generator) -> _Plate:
    """Return a tray, a wooden board or a sheet of paper."""
    half_depth = _HALF_WIDTH * rng.uniform(0.65, 0.9)
    match rng.integers(3):
        case 0:
            glaze = generate_glaze(rng, rng.uniform(40, 200) + rng.uniform(-40, 40, 3), 0)
            return _Plate(half_depth, rng.uniform(8, 16), 0.2 + _compute_step(0.88, 0.08), glaze, 0.4)
        case 1:
            glaze = generate_glaze(rng, blend_colors((224, 190, 140), (130, 84, 48), rng.random()), 0)
            return _Plate(half_depth, rng.uniform(10, 24), np.full_like(_DISTANCES, 0.7), glaze, 0.1, 0.06)
    glaze = generate_glaze(rng, blend_colors((244, 243, 240), (196, 160, 116), rng.uniform(-1, 1)), 0)
    return _Plate(half_depth, 24, np.full_like(_DISTANCES, 0.05), glaze, 0, 0.015)


def _add_plate(canvas: Canvas, plate: _Plate) -> np.ndarray:
    """Draw `plate` at the origin, and return its pixels."""
    rim_height = plate.rim_height
    edge_height = rim_height - min(0.3, rim_height) if np.ptp(plate.heights) else 0
    is_top, is_edge = (
        plate.compute_distance(canvas.table_points + canvas.slopes * height) < 1 for height in (rim_height, edge_height)
    )
    is_edge &= ~is_top
    edge_colors = sample_glaze(plate.glaze, np.zeros(is_edge.sum()), canvas.table_points[is_edge])
    canvas.paint_pixels(is_edge, edge_height, 0.68 * edge_colors, UP, 0)

    table_points, slopes = canvas.table_points[is_top], canvas.slopes[is_top]
    heights = np.zeros(len(slopes), np.float32)
    for step in (rim_height / 2 ** np.arange(1, 8)).tolist():  # Bisection for the height at which each ray hits.
        distances = plate.compute_distance(table_points + slopes * (heights + step))
        indices = (distances.clip(0, 1) * (len(_DISTANCES) - 1)).astype(np.intp)
        heights += np.float32(step) * (plate.heights.take(indices) >= heights + step)
    points = table_points + slopes * heights
    rounded_heights = plate.heights - min(0.15, rim_height) * ((_DISTANCES - 0.975).clip(0) / 0.025) ** 2
    inclines = np.gradient(rounded_heights, _DISTANCES).astype(np.float32)
    normals = compute_normals(inclines.take(indices) * plate.compute_gradient(points))
    shape = is_top.shape
    shade = 0.97 + 0.012 * generate_noise(canvas.rng, shape, max(shape) / 4)
    shade += plate.grain * generate_noise(canvas.rng, shape, 3, 25)
    occlusion = 1 - 0.008 * inclines.clip(0, 12).take(indices)
    colors = sample_glaze(plate.glaze, 1 - distances, points) * (shade[is_top] * occlusion)[:, None]
    canvas.paint_pixels(is_top, heights, colors, normals, plate.gloss)
    return is_top | is_edge


def _add_objects(canvas: Canvas, plate: _Plate, scale: float) -> None:
    """Draw one to three objects on different sides of `plate`, at `scale` units for 1 cm."""
    rng = canvas.rng
    count = rng.choice([1, 2, 3], p=[0.45, 0.42, 0.13])
    kinds = rng.choice(
        ["fork", "knife", "spoon", "chopsticks", "hand", "can", "mug"],
        count,
        replace=False,
        p=[0.3, 0.2, 0.15, 0.08, 0.11, 0.08, 0.08],
    ).tolist()
    bearings = rng.choice([0, np.pi, np.pi / 2], count, replace=False, p=[0.45, 0.4, 0.15]) + rng.normal(0, 0.25, count)
    standing_sides = rng.permutation([-1, 1]).tolist()
    for kind, bearing in zip(kinds, bearings, strict=True):
        if kind in ("can", "mug"):
            # Beside or behind the plate, where it hides none of the middle.
            bearing = -np.pi / 2 + standing_sides.pop() * rng.uniform(0.6, 1)
        elif kind == "hand":
            bearing = np.pi / 2 + rng.choice([-1, 1]) * rng.uniform(0.5, 1.1)  # In a corner, where more of it shows.
        edge = plate.locate_edge(np.array([bearing]))
        gradient = plate.compute_gradient(edge).item()
        outward = gradient / abs(gradient)
        if kind == "can":
            scale_objects.add_can(canvas, edge.item() + outward * scale_objects.CAN_RADIUS_CM * scale, scale)
        elif kind == "mug":
            scale_objects.add_mug(canvas, edge.item() + outward * scale_objects.MUG_RADIUS_CM * scale, scale)
        elif kind == "hand":
            fingertip = edge.item() * rng.uniform(_FREE_FRACTION + 0.04, 0.76)
            scale_objects.add_hand(canvas, fingertip, outward * np.exp(0.2j * rng.normal()), plate.rim_height, scale)
        else:
            # Parallel to a tangent, so that no part comes nearer to the centre than its middle does.
            innermost = edge.item() * _FREE_FRACTION + outward * scale_objects.UTENSIL_HALF_WIDTH_CM * scale
            middle = innermost + (edge.item() + outward * 0.5 * scale - innermost) * rng.random() ** 1.5
            axis = 1j * outward * (1 if (outward.real > 0) == (rng.random() < 0.85) else -1)
            tip = middle - axis * scale_objects.UTENSIL_LENGTHS_CM[kind] * scale * rng.uniform(0.35, 0.55)
            tip_point = np.array([tip.real, tip.imag, plate.rim_height + 0.1])
            scale_objects.add_utensil(canvas, kind, tip_point, np.array([axis.real, axis.imag, 0]), scale)

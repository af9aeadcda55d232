"""A height field in cm, to which solids are added. x points to the wearer's right and y towards the wearer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

T = TypeVar("T")


def generate_noise(rng: Generator, shape: tuple[int, ...], feature_size: float, x_stretch: float = 1) -> np.ndarray:
    """Return smooth noise of `shape` with a standard deviation of about 1.

    Its features are `feature_size` cells high and `x_stretch` times as wide.
    """
    coarse_shape = int(shape[0] / feature_size) + 2, int(shape[1] / feature_size / x_stretch) + 2
    coarse = rng.standard_normal(coarse_shape, np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def sample_layer(
    layer: np.ndarray, cells: np.ndarray, interpolation: int = cv2.INTER_NEAREST, border: int = cv2.BORDER_CONSTANT
) -> np.ndarray:
    """Return the values of `layer` at `cells`, an array [height, width, 2] of fractional columns and rows."""
    return cv2.remap(layer, cells, None, interpolation, borderMode=border)


def pick_random(rng: Generator, options: Sequence[T]) -> T:
    """Return one of `options`, chosen uniformly."""
    return options[int(rng.integers(len(options)))]


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a number between `low` and `high` whose logarithm is uniformly distributed."""
    return low * (high / low) ** rng.random()


def blend_colors(start: ArrayLike, end: ArrayLike, fraction: ArrayLike) -> np.ndarray:
    """Return the interpolation from `start` to `end`, colours or arrays of them, by `fraction` clipped to [0, 1]."""
    start, end = np.asarray(start, np.float32), np.asarray(end, np.float32)
    return start + (end - start) * np.asarray(fraction, np.float32).clip(0, 1)[..., None]


def compute_dome(distance: np.ndarray, squareness: float = 2) -> np.ndarray:
    """Return a height that falls from 1 at `distance` 0 to 0 at `distance` 1.

    A `squareness` of 2 gives a hemisphere, and a greater one a flatter top.
    """
    return np.sqrt(1 - np.minimum(np.abs(distance), 1) ** squareness)


class Surface:
    """The solids on a rectangle centred on the origin, as layers of square cells.

    Height 0 is bare table. `food_labels` and `dish_labels` count from 1, and are 0 where there is no food or dish.
    """

    def __init__(self, width_cm: float, depth_cm: float, cell_cm: float, rng: Generator) -> None:
        self.cell_cm = cell_cm
        self.rng = rng
        self.xs = _compute_cell_centers(width_cm, cell_cm)
        self.ys = _compute_cell_centers(depth_cm, cell_cm)
        shape = len(self.ys), len(self.xs)
        self.height, self.gloss, self.vessel_height = np.zeros((3, *shape), np.float32)
        self.color = np.zeros((*shape, 3), np.float32)
        self.food_labels, self.dish_labels = np.zeros((2, *shape), np.uint8)

    @classmethod
    def from_food_radius(cls, radius_cm: float, cell_cm: float, rng: Generator) -> "Surface":
        """Return an empty patch on which to draw one food of about `radius_cm`, before it is copied to a vessel."""
        return cls(2 * radius_cm + 6, 2 * radius_cm + 6, cell_cm, rng)

    def sample_layers(self, x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        """Return the height, colour and gloss at the coordinates `x` and `y`, in cm."""
        cells = (np.dstack([x - self.xs[0], y - self.ys[0]]) / self.cell_cm).astype(np.float32)
        return [sample_layer(layer, cells) for layer in (self.height, self.color, self.gloss)]

    def sample_points(self, labels: np.ndarray) -> np.ndarray:
        """Return [points, 3] of x, y and height: the top and base of a subsample of cells with nonzero `labels`."""
        rows, columns = (3 * index for index in np.nonzero(labels[::3, ::3]))
        tops = np.column_stack([self.xs[columns], self.ys[rows], self.height[rows, columns]])
        return np.vstack([tops, tops * (1, 1, 0)])

    def get_region(self, x: float, y: float, radius_cm: float, angle: float = 0) -> "Region":
        """Return the square of cells within `radius_cm` of (`x`, `y`), with its axes rotated by `angle` radians."""
        rows = slice(*self.ys.searchsorted((y - radius_cm, y + radius_cm)))
        columns = slice(*self.xs.searchsorted((x - radius_cm, x + radius_cm)))
        dx, dy = self.xs[columns] - float(x), self.ys[rows, None] - float(y)
        cos, sin = float(np.cos(angle)), float(np.sin(angle))
        return Region(self, (rows, columns), dx * cos + dy * sin, dy * cos - dx * sin)

    def compute_volume_ml(self, food_label: int) -> float:
        """Return the volume between the top of the food with `food_label` and the vessel under it."""
        covered = self.food_labels == food_label
        return float((self.height[covered] - self.vessel_height[covered]).sum()) * self.cell_cm**2

    def compute_slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the derivatives of the height along x and along y."""
        scale = 1 / (8 * self.cell_cm)
        return cv2.Sobel(self.height, -1, 1, 0, scale=scale), cv2.Sobel(self.height, -1, 0, 1, scale=scale)


def _compute_cell_centers(length_cm: float, cell_cm: float) -> np.ndarray:
    half_count = round(length_cm / 2 / cell_cm)
    return np.arange(-half_count, half_count + 1, dtype=np.float32) * cell_cm


@dataclass(frozen=True)
class Region:
    """A window on a surface. `u` and `v` are each cell's coordinates in cm, along and across the solid being added."""

    surface: Surface
    window: tuple[slice, slice]
    u: np.ndarray
    v: np.ndarray

    def generate_noise(self, feature_cm: float) -> np.ndarray:
        """Return smooth noise for each cell, with features `feature_cm` across."""
        return generate_noise(self.surface.rng, self.u.shape, max(feature_cm / self.surface.cell_cm, 1))

    def compute_distance(self, half_length: float, half_width: float, squareness: float = 2) -> np.ndarray:
        """Return each cell's distance from the centre, scaled to be 1 on the superellipse with these semi-axes."""
        along, across = np.abs(self.u) / float(half_length), np.abs(self.v) / float(half_width)
        return (along**squareness + across**squareness) ** (1 / squareness)

    def clear_cells(self, mask: np.ndarray) -> None:
        """Reset the cells in `mask` to bare table."""
        self.surface.height[self.window][mask] = 0
        self.surface.color[self.window][mask] = 0
        self.surface.gloss[self.window][mask] = 0

    def add_solid(self, mask: np.ndarray, height: ArrayLike, color: ArrayLike, gloss: ArrayLike = 0.3) -> np.ndarray:
        """Write a solid to the cells of `mask` where `height` exceeds the surface's, and return their mask."""
        is_on_top = mask & (np.asarray(height) > self.surface.height[self.window])
        np.copyto(self.surface.height[self.window], height, where=is_on_top)
        np.copyto(self.surface.color[self.window], color, where=is_on_top[..., None])
        np.copyto(self.surface.gloss[self.window], gloss, where=is_on_top)
        return is_on_top

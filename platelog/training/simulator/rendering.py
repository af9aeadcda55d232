"""Lights a surface and renders it, with the ground truth of every pixel and portion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from platelog.training.simulator.camera import Rays
from platelog.training.simulator.surface import Surface, sample_layer
from platelog.training.simulator.tableware import TABLE_CELL_CM, sample_table_top

_SHADOW_CELL_CM = 0.3


@dataclass(frozen=True)
class Portion:
    """One food as served. `dish` is the index of its vessel."""

    name: str
    volume_ml: float
    dish: int


@dataclass(frozen=True)
class Shot:
    """An RGB image of a meal with its ground truth."""

    image: np.ndarray
    foods: tuple[Portion, ...]
    food_mask: np.ndarray
    """n on the nth food, counted from 1, and 0 elsewhere."""
    dish_mask: np.ndarray
    """n on the nth vessel and its food, counted from 1, and 0 elsewhere."""
    dish_cm: tuple[float, ...]
    """For each dish: its rim's diameter, the long side of a vessel with corners, or the length of loose food."""
    dish_kinds: tuple[str, ...]
    """For each dish: "plate", "bowl", "box", "compartment", "cup" or "loose"."""
    elevation: float
    """The angle between the optical axis and the table, in degrees."""
    depth: np.ndarray
    """Cm along the optical axis, from the camera to the surface that the pixel sees."""
    rise: np.ndarray
    """Cm along the pixel's ray, from the surface that it sees to the table's plane."""
    thickness: np.ndarray
    """Cm of the pixel's ray that lie inside food; 0 off the food."""
    footprint: np.ndarray
    """The pixel's area across its ray, halfway through the food, in square cm. Times `thickness`, it gives ml."""
    drink_levels: tuple[float, ...] = ()
    """For each dish: the volume of its drink over its capacity, or NaN if it is not a cup."""


class Scene:
    """A finished surface under a random lamp, on a random table top.

    `foods` has each food's name and dish index, and `dishes` each dish's kind and width in cm, in label order.
    `backgrounds` are RGB images that may serve as the table top. `drink_levels` has the level of each cup, by its
    dish index.
    """

    def __init__(
        self,
        surface: Surface,
        foods: Sequence[tuple[str, int]],
        dishes: Sequence[tuple[str, float]],
        backgrounds: Sequence[np.ndarray] = (),
        drink_levels: Mapping[int, float] | None = None,
    ) -> None:
        rng = surface.rng
        self.surface = surface
        self.foods = tuple(
            Portion(name, surface.compute_volume_ml(label), dish_index)
            for label, (name, dish_index) in enumerate(foods, 1)
        )
        self._dishes = dishes
        self._drink_levels = tuple((drink_levels or {}).get(index, np.nan) for index in range(len(dishes)))
        self._lit_color, self._light = _compute_lighting(surface)
        self._table_top = sample_table_top(rng, backgrounds)

    def sample_colors(self, cells: np.ndarray) -> np.ndarray:
        """Return the lit RGB colour, as floats, of each of `cells` (column, row)."""
        surface = self.surface
        table_cells = cells * (surface.cell_cm / TABLE_CELL_CM)
        table = sample_layer(self._table_top, table_cells, cv2.INTER_LINEAR, cv2.BORDER_REFLECT)
        table *= cv2.merge([sample_layer(self._light, cells, cv2.INTER_LINEAR, cv2.BORDER_REPLICATE)] * 3)
        # Bare cells are black, so the interpolated colours are already weighted by their coverage.
        bare_fraction = 1 - sample_layer((surface.height > 0).astype(np.float32), cells, cv2.INTER_LINEAR)
        return sample_layer(self._lit_color, cells, cv2.INTER_LINEAR) + table * cv2.merge([bare_fraction] * 3)

    def annotate_image(
        self, image: np.ndarray, cells: np.ndarray, rays: Rays, hit_heights: np.ndarray, elevation: float
    ) -> Shot:
        """Return `image` with its ground truth, given that its `rays` met the surface in `cells` at `hit_heights`."""
        food_mask = sample_layer(self.surface.food_labels, cells)
        kinds, widths = zip(*self._dishes, strict=True)
        depth = rays.compute_depth(hit_heights)
        thickness = rays.compute_thickness(self.surface, hit_heights, food_mask)
        return Shot(
            image=image,
            foods=self.foods,
            food_mask=food_mask,
            dish_mask=sample_layer(self.surface.dish_labels, cells),
            dish_cm=widths,
            dish_kinds=kinds,
            elevation=elevation,
            depth=depth,
            rise=(rays.compute_depth(0) - depth) * rays.lengths,
            thickness=thickness,
            footprint=rays.cross_sections * (depth + thickness / rays.lengths / 2) ** 2,
            drink_levels=self._drink_levels,
        )

    def render_shot(self, rays: Rays, elevation: float) -> Shot:
        """Return a sharp shot in neutral light, which lists only the foods and dishes that have pixels."""
        hit_heights = rays.intersect_surface(self.surface)
        cells = _shift_onto_walls(self.surface, rays.locate_cells(self.surface, hit_heights))
        image = cv2.convertScaleAbs(self.sample_colors(cells))
        return _drop_invisible_labels(self.annotate_image(image, cells, rays, hit_heights, elevation))


def _compute_lighting(surface: Surface) -> tuple[np.ndarray, np.ndarray]:
    """Return the lit colours of `surface`, and the fraction of full light that reaches each cell.

    The model is one random lamp with soft shadows and specular highlights, plus ambient light with occlusion.
    """
    rng = surface.rng
    height = surface.height
    bearing = rng.uniform(-np.pi - 0.5, 0.5)
    lamp = np.array([np.cos(bearing), np.sin(bearing), rng.uniform(1, 1.8)], np.float32)
    lamp /= np.linalg.norm(lamp)
    halfway = lamp + np.array([0, 0.5, 0.87], np.float32)  # Between the directions of the lamp and the wearer's chest.
    halfway /= np.linalg.norm(halfway)

    slope_x, slope_y = surface.compute_slopes()
    normal_z = 1 / np.sqrt(1 + slope_x**2 + slope_y**2)
    diffuse, specular = (((z - x * slope_x - y * slope_y) * normal_z).clip(0) for x, y, z in (lamp, halfway))

    scale = surface.cell_cm / _SHADOW_CELL_CM
    coarse_height = cv2.resize(cv2.GaussianBlur(height, (0, 0), 0.6 / scale), None, fx=scale, fy=scale)
    concavity = (cv2.GaussianBlur(coarse_height, (0, 0), 3) - coarse_height).clip(0, 1)
    lamp_visibility = cv2.resize(1 - _compute_shadow(coarse_height, lamp), height.shape[::-1])
    sky_visibility = cv2.resize(1 - 0.5 * concavity, height.shape[::-1])
    crevice_depth = (cv2.GaussianBlur(height, (0, 0), 0.2 / surface.cell_cm) - height).clip(0, 0.4)
    ambient = (0.49 + 0.17 * normal_z) * sky_visibility * (1 - 0.8 * crevice_depth)
    light = ambient + 0.35 / lamp[2] * diffuse * lamp_visibility

    # Subsurface scattering tints the light, so shadows on food saturate its colour instead of greying it.
    scattered = (1 - light).clip(0) * np.where(surface.food_labels, np.float32(0.5 / 255), np.float32(0.2 / 255))
    highlight = 130 * surface.gloss * lamp_visibility * np.exp(70 * (specular - 1)) * (6 * (1 - normal_z)).clip(0.1, 1)
    channels = [channel * (light + scattered * channel) + highlight for channel in cv2.split(surface.color)]
    return cv2.merge(channels), light


def _compute_shadow(height: np.ndarray, lamp: np.ndarray) -> np.ndarray:
    """Return for each cell of `height` a value from 0 (lit) to 1 (occluded from the direction `lamp`)."""
    horizon = np.zeros_like(height)
    for rise in np.linspace(0.25, height.max() + 0.25, 14):
        dx, dy = lamp[:2] / lamp[2] * rise / _SHADOW_CELL_CM
        occluder = cv2.warpAffine(height, np.array([[1, 0, -dx], [0, 1, -dy]]), height.shape[::-1])
        horizon = np.maximum(horizon, occluder - float(rise))
    return cv2.GaussianBlur(((horizon - height) / 0.6).clip(0, 1), (0, 0), 1.3)


def _shift_onto_walls(surface: Surface, cells: np.ndarray) -> np.ndarray:
    """Return `cells` moved slightly uphill on steep slopes, because a wall belongs to the higher of its two cells."""
    slope_x, slope_y = surface.compute_slopes()
    slope = cv2.magnitude(slope_x, slope_y) + 1e-6
    shift = 0.7 * (slope / 2 - 0.5).clip(0, 1) / slope
    return cells + sample_layer(cv2.merge([slope_x * shift, slope_y * shift]), cells, cv2.INTER_LINEAR)


def _compact_labels(mask: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Return `mask` with consecutive labels, and the former index (label minus 1) of each."""
    is_present = np.bincount(mask.ravel(), minlength=256) > 0
    is_present[0] = False
    return cv2.LUT(mask, is_present.cumsum().astype(np.uint8)), np.flatnonzero(is_present[1:]).tolist()


def _drop_invisible_labels(shot: Shot) -> Shot:
    food_mask, food_indices = _compact_labels(shot.food_mask)
    dish_mask, dish_indices = _compact_labels(shot.dish_mask)
    visible_foods = [shot.foods[index] for index in food_indices]
    return replace(
        shot,
        foods=tuple(replace(food, dish=dish_indices.index(food.dish)) for food in visible_foods),
        food_mask=food_mask,
        dish_mask=dish_mask,
        dish_cm=tuple(shot.dish_cm[index] for index in dish_indices),
        dish_kinds=tuple(shot.dish_kinds[index] for index in dish_indices),
        drink_levels=tuple(shot.drink_levels[index] for index in dish_indices),
    )

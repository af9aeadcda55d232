"""Renders meals of recipes on round plates and bowls, with the ground truth of every portion."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from platelog.training.simulator import tableware
from platelog.training.simulator.camera import Camera, Rays
from platelog.training.simulator.foods import ARRANGEMENTS, BOWL_FOODS, PLATE_FOODS, RECIPES
from platelog.training.simulator.rendering import Scene, Shot
from platelog.training.simulator.surface import Surface
from platelog.training.simulator.tableware import RoundDish

_SHARED_PLATE_FOODS = tuple(name for name in PLATE_FOODS if name != "pepperoni pizza")
_CUTLERY_PROBABILITY = 0.9
_NAPKIN_PROBABILITY = 0.6
_EMPTY_SIDE_DISH_PROBABILITY = 0.2


class MealTable:
    """A lit table with up to three `dishes`, modelled in cells of `cell_cm`, that can be rendered many times.

    `portion_scale` multiplies the radius of each food on a plate.
    """

    def __init__(self, dishes: Sequence[RoundDish], rng: Generator, cell_cm: float, portion_scale: float = 1) -> None:
        radii = np.array([dish.diameter_cm for dish in dishes]) / 2
        centers = _sample_dish_centers(radii, rng)
        rims = (centers[:, None] + radii[:, None] * np.exp(1j * np.linspace(0, 2 * np.pi, 25))).ravel()
        midpoint = complex(rims.real.min() + rims.real.max(), rims.imag.min() + rims.imag.max()) / 2
        centers, rims = centers - midpoint, rims - midpoint
        self._bounding_points = np.array([(rim.real, rim.imag, height) for rim in rims for height in (0, 4)])
        surface = Surface(np.ptp(rims.real) + 18, np.ptp(rims.imag) + 12, cell_cm, rng)

        if rng.random() < _CUTLERY_PROBABILITY:
            left, right = centers[0].real - radii[0] - 4, centers[0].real + radii[0] + 2.2
            y = centers[0].imag + 1
            if rng.random() < _NAPKIN_PROBABILITY:
                tableware.add_napkin(surface, left, y)
            tableware.add_cutlery(surface, left, y, is_fork=True)
            tableware.add_cutlery(surface, right, y, is_fork=False)
        foods: list[tuple[str, int]] = []
        for index, (dish, center) in enumerate(zip(dishes, centers, strict=True)):
            tableware.add_round_dish(surface, dish, center.real, center.imag, index + 1)
            _add_foods(surface, dish, center, len(foods) + 1, portion_scale)
            foods += [(name, index) for name in dish.foods]

        kinds_and_widths = [("bowl" if dish.is_bowl else "plate", dish.diameter_cm) for dish in dishes]
        self._scene = Scene(surface, foods, kinds_and_widths)
        self.foods = self._scene.foods
        warmth = rng.uniform(-0.02, 0.05)
        self._color_gains = np.diag([1 + warmth, 1, 1 - warmth]) * rng.uniform(0.92, 1.02)

    def render_shot(self, size: tuple[int, int], elevation: float, roll: float, fill_fraction: float) -> Shot:
        """Return a shot of all the dishes. The parameters are those of `Camera.from_points`."""
        camera = Camera.from_points(self._bounding_points, size, elevation, roll, fill_fraction)
        cells, hit_heights = camera.trace_surface(self._scene.surface)
        colors = cv2.transform(self._scene.sample_colors(cells), self._color_gains)
        image = cv2.convertScaleAbs(cv2.GaussianBlur(colors, (3, 3), 0.5))
        return self._scene.annotate_image(image, cells, Rays.from_camera(camera), hit_heights, elevation)


def render_random_meal(seed: int, size: tuple[int, int] = (512, 384)) -> Shot:
    """Return a shot of a random meal on one to three dishes, all wholly in view. Any but the first may be empty."""
    rng = np.random.default_rng(seed)
    dishes = [_sample_dish(rng, is_main=index == 0) for index in range(rng.choice([1, 1, 2, 2, 3]))]
    if len(dishes) > 1 and rng.random() < _EMPTY_SIDE_DISH_PROBABILITY:
        dishes[-1] = RoundDish(dishes[-1].diameter_cm, is_bowl=dishes[-1].is_bowl)
    # More dishes are seen from further away, where coarser cells are not visible.
    table = MealTable(dishes, rng, cell_cm=0.06 + 0.015 * len(dishes), portion_scale=rng.uniform(0.8, 1.05))
    return table.render_shot(
        size, elevation=rng.uniform(35, 90), roll=rng.normal(0, 4), fill_fraction=rng.uniform(0.68, 0.96)
    )


def _sample_dish_centers(radii: np.ndarray, rng: Generator) -> np.ndarray:
    """Return centres as complex numbers: the first dish at 0, and up to two behind it on either side."""
    bearings = -np.pi / 2 + rng.choice([-1, 1]) * np.array([1, -1]) * rng.uniform(0.75, 0.95, 2)
    side_centers = (radii[0] + radii[1:] + rng.uniform(1.5, 3)) * np.exp(1j * bearings[: len(radii) - 1])
    return np.append(0, side_centers)


def _add_foods(surface: Surface, dish: RoundDish, center: complex, first_label: int, portion_scale: float) -> None:
    rng = surface.rng
    dish_radius = dish.diameter_cm / 2
    phase = rng.random()
    for index, name in enumerate(dish.foods):
        offset_ratio, radius_ratio = ARRANGEMENTS[len(dish.foods)]
        position = center + offset_ratio * dish_radius * np.exp(2j * np.pi * (phase + index / len(dish.foods)))
        food_radius = radius_ratio * dish_radius * (1.08 if dish.is_bowl else portion_scale * rng.uniform(0.92, 1.05))
        patch = Surface.from_food_radius(food_radius, surface.cell_cm, rng)
        RECIPES[name](patch, float(food_radius))

        region = surface.get_region(position.real, position.imag, food_radius + 3)
        height, color, gloss = patch.sample_layers(region.u, region.v)
        base = surface.vessel_height[region.window]
        is_inside_rim = np.abs(region.u + 1j * region.v + position - center) < 0.89 * dish_radius
        if dish.is_bowl:
            # The visible food in a bowl rests on a layer of the same food.
            fill_fraction = rng.uniform(0.6, 0.85) if name == "tomato soup" else rng.uniform(0.25, 0.4)
            base = np.full_like(base, fill_fraction * tableware.BOWL_DEPTH_RATIO * dish.diameter_cm)
        covered = region.add_solid(is_inside_rim & (height > 0), base + height, color, gloss)
        surface.food_labels[region.window][covered] = first_label + index


def _sample_dish(rng: Generator, is_main: bool) -> RoundDish:
    bowl_probability = 0.15 if is_main else 0.55
    if rng.random() < bowl_probability:
        return RoundDish(rng.uniform(13, 18), (str(rng.choice(BOWL_FOODS)),), is_bowl=True)
    food_count = rng.integers(1, 5 if is_main else 3)
    names = rng.choice(PLATE_FOODS if food_count == 1 else _SHARED_PLATE_FOODS, food_count, replace=False)
    return RoundDish(rng.uniform(19 + food_count, 28 if is_main else 22), tuple(names.tolist()))

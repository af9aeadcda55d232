"""Round plates and bowls, cutlery, other objects that are not food, and the table top.

Each `add_` function draws one object on `surface`, centred on (`x`, `y`) in cm and rotated by `angle` radians.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from platelog.training.simulator.surface import Surface, blend_colors, compute_dome, generate_noise, pick_random

TABLE_CELL_CM = 0.16
BOWL_DEPTH_RATIO = 0.27  # Depth over diameter.
CLUTTER_RADIUS_CM = 11
GLAZE_COLORS = [
    *[(240, 240, 238)] * 5,
    (236, 228, 210),
    (170, 198, 214),
    (176, 196, 172),
    (62, 66, 74),
    (52, 84, 132),
]
TRIM_COLORS = [(44, 74, 140), (190, 152, 80), (70, 122, 104), (160, 56, 48), (110, 112, 118)]
_BACKGROUND_PROBABILITY = 0.5
_WOOD_COLORS = [(200, 158, 108), (158, 108, 66), (104, 68, 44), (218, 192, 152)]
_CLOTH_COLORS = [(176, 62, 56), (76, 112, 156), (120, 148, 118), (206, 198, 182), (88, 90, 96)]
_DARK_STEEL = (120, 124, 132)
_BRIGHT_STEEL = (232, 234, 238)


@dataclass(frozen=True)
class RoundDish:
    """A plate or bowl, and the recipe names of the foods on it."""

    diameter_cm: float
    foods: tuple[str, ...] = ()
    is_bowl: bool = False


def add_round_dish(surface: Surface, dish: RoundDish, x: float, y: float, label: int) -> None:
    """Draw `dish` without its foods, and give its cells the dish label `label`."""
    rng = surface.rng
    radius = dish.diameter_cm / 2
    region = surface.get_region(x, y, radius + 0.1)
    distance = region.compute_distance(radius, radius)
    if dish.is_bowl:
        profile = 0.5 + (BOWL_DEPTH_RATIO * dish.diameter_cm - 0.5) * np.minimum(distance / 0.9, 1) ** 5
    else:
        wall = ((distance - rng.uniform(0.66, 0.8)) / 0.12).clip(0, 1)
        profile = 0.35 + 0.45 * wall**2 * (3 - 2 * wall) + 1.0 * np.maximum(distance - 0.8, 0)
    # A vertical outer wall would fall between two cells and render as streaks, so it slopes over several.
    wall_cm = 0.7 if dish.is_bowl else 0.45
    wall_fraction = np.sin(np.pi / 2 * ((1 - distance) * radius / wall_cm).clip(0, 1)) ** 1.5
    trim = 2 - np.abs(distance - rng.uniform(0.88, 0.925)) / rng.uniform(0.005, 0.02)
    color = blend_colors(rng.choice(GLAZE_COLORS), rng.choice(TRIM_COLORS), trim * (rng.random() < 0.5))
    color = blend_colors(0.45 * color, color, 0.2 + 2 * wall_fraction)
    covered = region.add_solid(distance < 1, profile * wall_fraction, color, 0.6)
    surface.vessel_height[region.window][covered] = surface.height[region.window][covered]
    surface.dish_labels[region.window][covered] = label


def add_napkin(surface: Surface, x: float, y: float, angle: float = 0) -> None:
    rng = surface.rng
    region = surface.get_region(x, y, 10.5, angle + rng.normal(0, 0.04))
    color = blend_colors(rng.choice(_CLOTH_COLORS), (245, 243, 238), rng.random() + 0.04 * region.generate_noise(0.1))
    region.add_solid(region.compute_distance(3.2, 9.6, 20) < 1, 0.15 + 0.02 * region.generate_noise(2), color, 0)


def add_cutlery(surface: Surface, x: float, y: float, is_fork: bool, angle: float = 0) -> None:
    """Draw a fork or a knife, which points away from the wearer when `angle` is 0."""
    region = surface.get_region(x, y, 9.5, angle + surface.rng.normal(0, 0.04))
    if is_fork:
        half_width = np.interp(region.v, (-9, -5, -4, -2.8, 8, 8.7, 9), (1, 1.2, 1, 0.3, 0.7, 0.5, 0.01))
        is_metal = (region.v > -5.3) | (np.cos(region.u * 10.5) < 0.25)
    else:
        half_width = np.interp(region.v, (-9, -8, -5, 0, 0.8, 8.5, 9), (0.1, 0.6, 0.95, 0.95, 0.45, 0.7, 0.1))
        is_metal = np.True_
    across = region.u / half_width
    color = blend_colors(_DARK_STEEL, _BRIGHT_STEEL, 0.55 + 0.3 * np.sin(0.6 * region.v + across))
    mask = is_metal & (np.abs(across) < 1) & (np.abs(region.v) < 9)
    region.add_solid(mask, 0.3 + 0.15 * compute_dome(across), color, 1)


def add_clutter(surface: Surface, x: float, y: float) -> None:
    """Draw a random object that is neither food nor dish, within `CLUTTER_RADIUS_CM` of (`x`, `y`)."""
    options = (*[_add_knife_or_fork] * 3, add_napkin, _add_spoon, _add_sticks, _add_phone, _add_packet)
    add_object = pick_random(surface.rng, options)
    add_object(surface, x, y, surface.rng.normal(0, 0.7))


def _add_knife_or_fork(surface: Surface, x: float, y: float, angle: float) -> None:
    if surface.rng.random() < 0.3:
        add_napkin(surface, x, y, angle)
    add_cutlery(surface, x, y, surface.rng.random() < 0.6, angle)


def _add_spoon(surface: Surface, x: float, y: float, angle: float) -> None:
    region = surface.get_region(x, y, 9.5, angle)
    scoop = np.hypot(region.u / 1.9, (region.v + 5.5) / 2.9)
    handle = region.compute_distance(0.5, 8, 6)
    color = blend_colors(_DARK_STEEL, _BRIGHT_STEEL, 0.55 + 0.3 * np.sin(0.6 * region.v + region.u))
    region.add_solid((handle < 1) & (scoop > 1), 0.3 + 0.2 * compute_dome(handle), color, 1)
    region.add_solid(scoop < 1, 0.2 + 0.5 * scoop**2, color, 1)


def _add_sticks(surface: Surface, x: float, y: float, angle: float) -> None:
    """Draw two chopsticks, or one pen."""
    region = surface.get_region(x, y, CLUTTER_RADIUS_CM, angle)
    color = surface.rng.uniform(20, (220, 170, 130))
    for side in (-1, 1)[: surface.rng.integers(1, 3)]:
        across = (region.u + side * (0.7 + 0.03 * region.v)) / 0.35
        region.add_solid((np.abs(across) < 1) & (np.abs(region.v) < 10), 0.3 + 0.3 * compute_dome(across), color)


def _add_phone(surface: Surface, x: float, y: float, angle: float) -> None:
    rng = surface.rng
    region = surface.get_region(x, y, 9, angle)
    distance = region.compute_distance(3.6, 7.5, 10)
    lit_color = rng.uniform(60, 255, 3)
    is_lit = rng.random() < 0.4
    screen_color = blend_colors((14, 14, 18), lit_color, is_lit * (0.6 + 0.4 * region.generate_noise(1.5)))
    color = blend_colors(screen_color, np.full(3, rng.uniform(20, 200)), 30 * distance - 27)
    region.add_solid(distance < 1, 0.8 * compute_dome(distance, 20), color, 0.9)


def _add_packet(surface: Surface, x: float, y: float, angle: float) -> None:
    """Draw a card, a wallet, a notebook or a carton, printed in two colours."""
    rng = surface.rng
    region = surface.get_region(x, y, 9, angle)
    distance = region.compute_distance(rng.uniform(2, 4.5), rng.uniform(3, 7), 14)
    paper, ink = rng.uniform(20, 250, (2, 3))
    color = blend_colors(paper, ink, 4 * np.sin(region.v * rng.uniform(0.3, 3)) + region.generate_noise(1))
    region.add_solid(distance < 1, rng.uniform(0.1, 2.5) * compute_dome(distance, 14), color, 0.2)


def sample_table_top(rng: Generator, backgrounds: Sequence[np.ndarray]) -> np.ndarray:
    """Return an RGB tile in cells of `TABLE_CELL_CM`: one of `backgrounds` half of the time, or else a drawn one."""
    if len(backgrounds) and rng.random() < _BACKGROUND_PROBABILITY:
        background = pick_random(rng, backgrounds)
        scale = rng.uniform(50, 100) / TABLE_CELL_CM / max(background.shape)
        return cv2.resize(background, None, fx=scale, fy=scale).astype(np.float32)
    return generate_table_top(rng)


def generate_table_top(rng: Generator) -> np.ndarray:
    """Return a square RGB tile of wood, cloth or stone in cells of `TABLE_CELL_CM`, to be repeated by reflection."""
    shape = (360, 360)
    indices = np.arange(shape[0], dtype=np.float32)
    kind = rng.random()
    if kind < 0.6:
        wood = rng.choice(_WOOD_COLORS)
        planks = rng.normal(0, 0.1, 4).repeat(90) + 0.6 * (indices % 90 == 89)
        rings = np.sin(0.5 * indices[:, None] + 3 * generate_noise(rng, shape, 30, 6))
        darkness = 0.35 + 0.09 * rings + 0.11 * generate_noise(rng, shape, 1.5, 30) + planks[:, None]
        return blend_colors(wood, wood * 0.62, darkness)
    if kind < 0.85:
        stripes = (indices // rng.choice([12, 20, 30]) % 2) * (rng.random() < 0.5)
        paleness = 0.15 + 0.38 * (stripes + stripes[:, None]) + 0.05 * generate_noise(rng, shape, 1)
        return blend_colors(rng.choice(_CLOTH_COLORS), (238, 234, 226), paleness)
    stone = np.full(3, rng.uniform(70, 230))
    darkness = 0.3 + 0.15 * generate_noise(rng, shape, 40) + 0.12 * generate_noise(rng, shape, 2)
    return blend_colors(stone, stone * 0.75, darkness)

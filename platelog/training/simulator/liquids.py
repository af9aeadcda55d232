"""Renders one bowl or cup, filled to a random level."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from platelog.training.simulator.camera import Camera, compute_min_focal_length
from platelog.training.simulator.canvas import Canvas, compute_normals
from platelog.training.simulator.drinks import add_glass, sample_drink
from platelog.training.simulator.glazes import generate_glaze
from platelog.training.simulator.rendering import Portion, Shot
from platelog.training.simulator.revolved import (
    Profile,
    RevolvedVessel,
    add_handle,
    add_opaque_vessel,
    compute_cavity_light,
)
from platelog.training.simulator.scale_objects import add_utensil
from platelog.training.simulator.soups import SURFACE_CELL_CM, generate_soup
from platelog.training.simulator.surface import blend_colors, generate_noise, sample_layer, sample_log_uniform
from platelog.training.simulator.textures import Texture
from platelog.training.simulator.vessels import sample_glaze_color

_MIN_ELEVATION = 15
_EMPTY_PROBABILITY = 0.07
_GLASS_PROBABILITY = 0.65
_TIDE_MARK_PROBABILITY = 0.45
_SPOON_PROBABILITY = 0.35


def render_liquid_vessel(
    seed: int, textures: Sequence[Texture], backgrounds: Sequence[np.ndarray] = (), size: tuple[int, int] = (320, 320)
) -> Shot:
    """Return a shot of one bowl of a liquid food or one cup of a drink, filled to a uniform fraction of its capacity.

    `textures` may serve as the food's surface, and `backgrounds`, RGB images, as the table top. `size` is the image's
    width and height.
    """
    rng = np.random.default_rng(seed)
    fill_fraction = 0 if rng.random() < _EMPTY_PROBABILITY else rng.uniform(0.01, 1)
    if rng.random() < 0.5:
        return render_bowl(rng, sample_bowl(rng), fill_fraction, textures, backgrounds, size)
    return _render_cup(rng, fill_fraction, backgrounds, size)


def sample_bowl(rng: Generator) -> RevolvedVessel:
    """Return a round, conical or steep bowl, or a soup plate, of 11 to 24 cm."""
    is_soup_plate = rng.random() < 0.22
    diameter = rng.uniform(19, 24) if is_soup_plate else rng.triangular(11, 14, 24)
    wall_cm = rng.uniform(0.25, 0.55)
    rim_cm = diameter * rng.uniform(0.07, 0.15) if is_soup_plate else wall_cm
    radius = diameter / 2 - rim_cm
    depth = rng.uniform(2.8, 4.5) if is_soup_plate else min(diameter * rng.uniform(0.25, 0.5), rng.uniform(7, 9))
    floor_radius = radius * (rng.uniform(0.45, 0.7) if is_soup_plate else rng.uniform(0.28, 0.6))
    # The wall is an arc of a superellipse: straight for an exponent of 1, round for 2, and steep above.
    exponent = rng.uniform(1.1, 2.6)
    angles = np.linspace(0, np.pi / 2, 10)
    spreads, drops = np.sin(angles) ** (2 / exponent), np.cos(angles).clip(0) ** (2 / exponent)
    foot_cm = rng.uniform(0.2, 0.8)
    cavity = Profile(foot_cm + wall_cm + depth * (1 - drops), floor_radius + (radius - floor_radius) * spreads)
    return RevolvedVessel(cavity, wall_cm, rim_cm, foot_cm)


def _make_canvas(
    rng: Generator, outline: np.ndarray, elevation: float, backgrounds: Sequence[np.ndarray], size: tuple[int, int]
) -> Canvas:
    """Return a canvas whose camera frames the points `outline`."""
    roll = rng.normal(0, 3)
    focal_length = max(sample_log_uniform(rng, 1.3, 4), compute_min_focal_length(size, elevation, roll))
    aim_offset = (0, -1.5 * np.cos(np.radians(elevation)), 0)
    min_height_cm = outline[:, 2].max() + 2
    camera = Camera.from_points(
        outline, size, elevation, roll, rng.uniform(0.8, 0.95), focal_length, aim_offset, min_height_cm
    )
    return Canvas(camera, rng, backgrounds)


def _sample_glazes(rng: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the outer and the inner glaze of a vessel."""
    outer_color = sample_glaze_color(rng)
    inner_color = outer_color if rng.random() < 0.65 else np.array((240, 238, 232))
    return generate_glaze(rng, outer_color), generate_glaze(rng, inner_color, 0.4)


def render_bowl(
    rng: Generator,
    bowl: RevolvedVessel,
    fill_fraction: float,
    textures: Sequence[Texture],
    backgrounds: Sequence[np.ndarray],
    size: tuple[int, int],
) -> Shot:
    """Return a shot of `bowl`, with a random liquid food in `fill_fraction` of its capacity."""
    cavity = bowl.cavity
    level = cavity.find_level(fill_fraction)
    radius = cavity.compute_radius(level)
    # The camera sees over the near wall, because a food without pixels is not listed and the bowl would count as empty.
    min_elevation = np.degrees(np.arctan2(cavity.top - level, cavity.top_radius + 0.6 * radius)) + 4
    elevation = rng.uniform(max(_MIN_ELEVATION, min_elevation), 90)
    canvas = _make_canvas(rng, bowl.compute_outline(), elevation, backgrounds, size)
    mask, opening = add_opaque_vessel(canvas, bowl, *_sample_glazes(rng))

    name, colors, relief = generate_soup(rng, textures, cavity.top_radius)
    mean_color = colors[::4, ::4].mean((0, 1))
    if rng.random() < _TIDE_MARK_PROBABILITY:
        _add_tide_mark(canvas, opening, rng.uniform(level, cavity.top), mean_color)
    is_food = opening & (canvas.heights < level) & (fill_fraction > 0)
    food_heights = (level - canvas.heights) * is_food
    cells = (canvas.table_points + canvas.slopes * level) / SURFACE_CELL_CM + (1 + 1j) * len(relief) / 2
    slopes = [cv2.Sobel(relief, -1, dx, 1 - dx, scale=1 / (8 * SURFACE_CELL_CM)) for dx in (1, 0)]
    cells = cv2.merge([cells.real, cells.imag])
    colors, slope_x, slope_y = (sample_layer(layer, cells, cv2.INTER_LINEAR)[is_food] for layer in (colors, *slopes))
    points = canvas.locate_points(level, is_food)
    colors *= compute_cavity_light(canvas, cavity, points, level)[:, None]
    # The wall shows through a shallow edge, where the meniscus also tilts the surface.
    colors = blend_colors(0.9 * canvas.image[is_food], colors, 0.45 + food_heights[is_food] / rng.uniform(0.1, 1))
    meniscus = 0.5 * np.exp((np.abs(points) - radius) / 0.15) * points / radius
    canvas.paint_pixels(is_food, level, colors, compute_normals(slope_x + 1j * slope_y + meniscus), rng.uniform(0.2, 1))

    if rng.random() < _SPOON_PROBABILITY:
        direction = np.exp(1j * (rng.choice([0, np.pi]) + rng.normal(0, 0.6)))
        tip_height = max(level - rng.uniform(0.3, 2.5), cavity.bottom + 0.3)
        tip = -direction * cavity.compute_radius(tip_height) * rng.uniform(0, 0.5)
        run = direction * cavity.top_radius - tip
        axis = np.array([run.real, run.imag, cavity.top + 0.2 - tip_height])
        food_heights[add_utensil(canvas, "spoon", np.array([tip.real, tip.imag, tip_height]), axis)] = 0
    portion = Portion(name, cavity.compute_volume_ml(level), 0)
    return canvas.make_shot(mask, "bowl", 2 * bowl.rim.top_radius, elevation, (portion, food_heights))


def _add_tide_mark(canvas: Canvas, opening: np.ndarray, former_level: float, color: np.ndarray) -> None:
    """Stain the wall in `opening` with the film of `color` that a liquid left below `former_level`."""
    rng = canvas.rng
    coarse, fine = (generate_noise(rng, opening.shape, max(opening.shape) / count)[opening] for count in (9, 70))
    depths = former_level - canvas.heights[opening] + 0.1 * coarse
    film = rng.uniform(0.05, 0.3) * (1 + 0.5 * coarse + 0.3 * fine) + rng.uniform(0.1, 0.5) * np.exp(
        -6 * depths.clip(0)
    )
    canvas.image[opening] = blend_colors(canvas.image[opening], 0.85 * color, film * (depths > 0))


def _sample_cup(rng: Generator, style: str) -> RevolvedVessel:
    """Return a "glass", a "mug" or a "paper" cup."""
    if style == "glass":
        radius, height, base_cm = rng.uniform(2.8, 4.3), rng.uniform(7.5, 15.5), sample_log_uniform(rng, 0.4, 1.8)
        taper, wall_cm = min(rng.uniform(0.65, 1.15), 1), rng.uniform(0.14, 0.3)
    elif style == "mug":
        radius, height, base_cm = rng.uniform(3.3, 4.3), rng.uniform(6.5, 11), 0.6
        taper, wall_cm = min(rng.uniform(0.6, 1.4), 1), rng.uniform(0.3, 0.5)
    else:
        radius, height, base_cm = rng.uniform(3.4, 4.3), rng.uniform(8, 13.5), 0.6
        taper, wall_cm = rng.uniform(0.64, 0.75), 0.12
    fractions = np.array([0, 0.1, 0.25, 0.5, 1] if style != "paper" and rng.random() < 0.3 else [0, 1])
    cavity = Profile(base_cm + (height - base_cm) * fractions, radius * (1 - (1 - taper) * (1 - fractions) ** 3))
    return RevolvedVessel(cavity, wall_cm, 0.3 if style == "paper" else wall_cm)


def _render_cup(rng: Generator, fill_fraction: float, backgrounds: Sequence[np.ndarray], size: tuple[int, int]) -> Shot:
    style = "glass" if rng.random() < _GLASS_PROBABILITY else str(rng.choice(["mug", "mug", "paper"]))
    cup = _sample_cup(rng, style)
    cavity = cup.cavity
    level = cavity.find_level(fill_fraction)
    drink = sample_drink(rng)
    # A glass shows its level from the side, and an opaque cup from above.
    elevation = rng.triangular(_MIN_ELEVATION, _MIN_ELEVATION if style == "glass" else 70, 90)
    outline = cup.compute_outline()
    if style == "mug":
        outline = np.vstack([outline, outline * (1.8, 1.8, 0) + (0, 0, cavity.top / 2)])
    canvas = _make_canvas(rng, outline, elevation, backgrounds, size)
    if style == "glass":
        mask = add_glass(canvas, cup, drink, level)
    else:
        outer_glaze, inner_glaze = _sample_glazes(rng)
        if style == "paper":
            inner_glaze = generate_glaze(rng, np.array((242, 240, 235)), 0)
        handle = add_handle(canvas, cup, outer_glaze[-1, 0], rng.uniform(0, 2 * np.pi)) if style == "mug" else False
        mask, opening = add_opaque_vessel(canvas, cup, outer_glaze, inner_glaze)
        mask |= handle
        is_drink = opening & (canvas.heights < level) & (fill_fraction > 0)
        points = canvas.locate_points(level, is_drink)
        light = compute_cavity_light(canvas, cavity, points, level)
        colors = drink.compute_colors(canvas.image[is_drink], 3 * (level - canvas.heights[is_drink]) + 0.5, light)
        radius = cavity.compute_radius(level)
        meniscus = np.exp((np.abs(points) - radius) / 0.12)
        colors *= (1 - 0.2 * meniscus)[:, None]
        canvas.paint_pixels(is_drink, level, colors, compute_normals(0.7 * meniscus * points / radius), 1)
    return canvas.make_shot(mask, "cup", 2 * cup.rim.top_radius, elevation, drink_level=fill_fraction)

"""Drinks, and transparent glasses through whose wall their level shows."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from platelog.training.simulator.canvas import UP, Canvas
from platelog.training.simulator.revolved import RevolvedVessel, compute_streaks
from platelog.training.simulator.surface import blend_colors, generate_noise, pick_random, sample_layer

_FOAM_COLOR = (240, 230, 205)


@dataclass(frozen=True)
class Drink:
    """A liquid that absorbs and scatters light."""

    color: tuple[float, ...]
    """The RGB colour of a white surface behind 5 cm of it."""
    turbidity: float
    """The scattering coefficient, per cm."""
    foam_cm: float = 0

    def compute_colors(self, behind: np.ndarray, path_cm: np.ndarray, light: np.ndarray | float) -> np.ndarray:
        """Return the colours `behind` [count, 3] as seen through `path_cm` of the drink, which receives `light`."""
        color = np.array(self.color, np.float32)
        transmitted = behind * np.exp(np.log(color / 255) / 5 * path_cm[:, None])
        return blend_colors(transmitted, color * np.asarray(light)[..., None], 1 - np.exp(-self.turbidity * path_cm))


_DRINKS = (
    *[Drink((236, 243, 246), 0.004)] * 3,  # Water.
    *[Drink((244, 241, 230), 6)] * 2,  # Milk.
    *[Drink((248, 168, 28), 1.5)] * 2,  # Orange juice.
    Drink((226, 178, 56), 0.08),  # Apple juice.
    Drink((140, 18, 38), 0.15),  # Berry juice.
    Drink((222, 120, 130), 4),  # Smoothie.
    Drink((36, 12, 6), 0.15, 0.15),  # Cola.
    Drink((168, 76, 18), 0.08),  # Tea.
    Drink((34, 18, 10), 0.6),  # Black coffee.
    Drink((176, 130, 88), 5),  # Coffee with milk.
    Drink((226, 156, 28), 0.12, 1.4),  # Beer.
)


def sample_drink(rng: Generator) -> Drink:
    """Return a common drink, with some variation in its colour and foam."""
    drink = pick_random(rng, _DRINKS)
    color = 255 * (np.array(drink.color) / 255) ** (rng.uniform(0.8, 1.25) * rng.uniform(0.93, 1.07, 3))
    return Drink(tuple(color), drink.turbidity, drink.foam_cm * max(rng.uniform(-0.3, 1.2), 0))


def add_glass(canvas: Canvas, glass: RevolvedVessel, drink: Drink, level: float) -> np.ndarray:
    """Draw `glass` at the origin, with `drink` up to the height `level`, and return its pixels.

    Rays are traced straight, and refraction only distorts the image of the table behind.
    """
    rng = canvas.rng
    cavity, body = glass.cavity, glass.body
    canvas.add_shadow(glass.compute_outline(), 0.3)
    if level > cavity.bottom:
        outline = glass.compute_outline()
        outline[:, 2] = np.minimum(outline[:, 2], level)
        canvas.add_shadow(outline, 0.65 - 0.6 * np.array(drink.color) / 255 * np.exp(-drink.turbidity))

    low, high = body.intersect_rays(canvas.table_points, canvas.slopes)
    mask = high > low
    low, high = low[mask], high[mask]
    slopes = canvas.slopes[mask]
    inner_low, inner_high = cavity.intersect_rays(canvas.table_points[mask], slopes)
    path_per_height = np.sqrt(1 + np.abs(slopes) ** 2)
    drink_top = np.minimum(inner_high, level)
    drink_path = (drink_top - inner_low).clip(0) * path_per_height
    glass_path = (high - low - (inner_high - inner_low).clip(0)) * path_per_height
    front, back = canvas.locate_points(high, mask), canvas.locate_points(low, mask)
    is_wall = high < body.top
    normals = np.where(is_wall[:, None], body.compute_normals(front, high), UP)
    room_color = 0.35 * canvas.image[::8, ::8].mean((0, 1)) + rng.uniform(110, 160)

    colors = _refract_background(canvas, mask, drink_path + 1.5 * glass_path)
    back_streaks = compute_streaks(canvas, back) * (low > 0)
    colors = blend_colors(colors, room_color, 0.25 * back_streaks + rng.uniform(0.02, 0.1))
    colors = _add_ring(canvas, colors, mask, float(body.radii[0]) - 0.12, 0, 0.22, room_color)
    colors = _add_ring(canvas, colors, mask, float(cavity.radii[0]), cavity.bottom, 0.14, room_color)
    is_surface = (inner_high >= level) & (drink_path > 0)
    wall_light = (0.5 + 0.5 * canvas.compute_light(normals)) * (0.88 + 0.14 * np.abs(front.imag) / body.top_radius)
    light = np.where(is_surface, 1, wall_light)
    # Refraction bends rays into the drink, so it fills the wall's width and its colour does not fade at the edges.
    colors = drink.compute_colors(colors, np.where(drink_path > 0, 0.8 * drink_path + 1, 0), light)
    if level > cavity.bottom:
        grain = generate_noise(rng, mask.shape, 2)[mask]
        if drink.foam_cm:
            foam = (drink_top - level + min(drink.foam_cm, (level - cavity.bottom) / 4)) / 0.15 + 0.3 * grain
            foam_colors = np.array(_FOAM_COLOR, np.float32) * (light + 0.02 * grain)[:, None]
            colors = blend_colors(colors, foam_colors, foam * (drink_path > 0) * min(drink.foam_cm / 0.5, 1))
        reflectance = rng.uniform(0.03, 0.14) + 0.5 * (1 - 1 / path_per_height) ** 4
        sheen = 1 + 0.35 * generate_noise(rng, mask.shape, max(mask.shape) / 8, 2)[mask]
        colors = blend_colors(colors, room_color, is_surface * reflectance * sheen)
        radius = cavity.compute_radius(level)
        colors = _add_ring(canvas, colors, mask, radius, level, 0.13, room_color, 0.5 if drink.turbidity > 1 else 1)

    tint = rng.uniform(0.02, 0.07) + rng.uniform(0, 0.03, 3) * (1.5, 0.3, 0.6)
    if rng.random() < 0.1:
        tint = rng.uniform(0.02, 0.4, 3)
    colors *= np.exp(-tint.astype(np.float32) * np.minimum(glass_path, 4)[:, None])
    grazing = (1 - np.abs((front * slopes.conj()).real) / (np.abs(front) * np.abs(slopes) + 1e-6)) ** 3
    colors = blend_colors(colors, room_color * rng.uniform(0.3, 1.2), 0.7 * grazing * is_wall)
    if rng.random() < 0.3:
        facets = np.sin(np.arctan2(front.real, front.imag) * int(rng.integers(8, 30)))
        colors *= (1 + 0.12 * facets**5 * (high < body.top * rng.uniform(0.5, 0.9)))[:, None]
    fading = (0.7 + 0.3 * np.sin(high * rng.uniform(0.2, 0.8) + rng.uniform(0, 6))) * is_wall
    colors = blend_colors(colors, (255, 255, 255), rng.uniform(0.2, 0.8) * compute_streaks(canvas, front) * fading)
    rim_radius = cavity.top_radius + glass.wall_cm / 2
    canvas.image[mask] = _add_ring(canvas, colors, mask, rim_radius, body.top, 0.7 * glass.wall_cm, 1.15 * room_color)
    # A ray through the opening first meets the drink or the inside of the glass.
    canvas.heights[mask] = np.where(inner_high >= cavity.top, np.maximum(inner_low, level).clip(max=high), high)
    return mask


def _refract_background(canvas: Canvas, mask: np.ndarray, path_cm: np.ndarray) -> np.ndarray:
    """Return the colours behind the pixels in `mask`, displaced in proportion to `path_cm` as by a cylindrical lens."""
    rows, columns = (index.astype(np.float32) for index in np.nonzero(mask))
    cells = np.zeros((*mask.shape, 2), np.float32)
    strength = canvas.rng.uniform(0.1, 0.25) * path_cm
    cells[mask] = np.stack([columns - strength * (columns - columns.mean()), rows + 0.1 * strength * len(mask)], -1)
    return sample_layer(cv2.blur(canvas.image, (3, 3)), cells, cv2.INTER_LINEAR, cv2.BORDER_REFLECT)[mask]


def _add_ring(
    canvas: Canvas,
    colors: np.ndarray,
    mask: np.ndarray,
    radius: float,
    height: float,
    half_width: float,
    room_color: np.ndarray,
    opacity: float = 1,
) -> np.ndarray:
    """Return `colors`, of the pixels in `mask`, with the bright and dark lines of a curved edge at `height`."""
    points = canvas.locate_points(height, mask)
    distances = np.abs(points)
    # The edge is round in section, so its image is not foreshortened as a flat ring's would be.
    foreshortening = np.sqrt(1 + ((points * canvas.slopes[mask].conj()).real / (distances + 1e-6)) ** 2)
    across = (distances - radius) / (half_width * foreshortening)
    indices = np.flatnonzero(np.abs(across) < 1)
    across, bearings = across[indices], np.angle(points[indices])
    frequency, phase = int(canvas.rng.integers(2, 5)), canvas.rng.uniform(0, 2 * np.pi)
    brightness = 0.72 + 0.4 * np.sin(3.5 * across + 1.5 * np.sin(frequency * bearings + phase))
    colors = colors.copy()
    colors[indices] = blend_colors(colors[indices], room_color * brightness[:, None], 0.7 * opacity * (1 - across**2))
    return colors

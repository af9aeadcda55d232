"""Generic food shapes, coloured with a photo's texture.

A shape is a function that draws one portion in the middle of the empty surface `patch`, about `radius` cm in radius
and up to about `height` cm high.
"""

from collections.abc import Callable

import numpy as np

from platelog.training.simulator.foods import get_food_region, iter_piece_regions
from platelog.training.simulator.mounds import add_mound, sample_radii
from platelog.training.simulator.surface import Region, Surface, compute_dome
from platelog.training.simulator.textures import TextureSampler

Shape = Callable[[Surface, TextureSampler, float, float], None]


def _add_piece(region: Region, sampler: TextureSampler, distance: np.ndarray, height: np.ndarray) -> None:
    """Draw one piece where `distance` is below 1, with its own random brightness and gloss."""
    rng = region.surface.rng
    color = sampler.sample_colors(region.u, region.v) * rng.uniform(0.88, 1.08)
    region.add_solid(distance < 1, height, color, rng.uniform(0.1, 0.5))


def _draw_mound(patch: Surface, sampler: TextureSampler, radius: float, height: float) -> None:
    radii = sample_radii(patch.rng, patch.rng.uniform(0.05, 0.16))
    add_mound(patch, sampler, radii * (1.1 * radius / radii.max()), height / radius)


def _draw_pile(patch: Surface, sampler: TextureSampler, radius: float, height: float) -> None:
    """Draw a granular food that slopes to its edge, as rice does."""
    rng = patch.rng
    region = get_food_region(patch, radius)
    distance = region.compute_distance(radius, radius * rng.uniform(0.7, 1))
    distance = distance + 0.07 * region.generate_noise(0.6 * radius) + 0.02 * region.generate_noise(0.5)
    lumps = 1 + 0.1 * region.generate_noise(0.5 * radius)
    crumbs = rng.uniform(0.03, 0.12) * region.generate_noise(rng.uniform(0.4, 1))
    heights = height * compute_dome(distance) ** rng.uniform(1.3, 2.6) * lumps + 0.25 + crumbs
    _add_piece(region, sampler, distance, heights)


def _make_heap_shape(aspect_ratio: float, squareness: float) -> Shape:
    """Return the shape of a heap of pieces that are `aspect_ratio` times as long as they are thick."""

    def draw_heap(patch: Surface, sampler: TextureSampler, radius: float, height: float) -> None:
        rng = patch.rng
        half_width = max(radius * rng.uniform(0.14, 0.28), 0.55) / aspect_ratio**0.45
        core_radius = max(radius - 0.8 * half_width * aspect_ratio, half_width)
        core_height = max(height - 2 * half_width, 0)
        core = get_food_region(patch, radius)
        distance = core.compute_distance(core_radius, core_radius)
        core.add_solid(distance < 1, core_height * (1 - distance**2), 0.7 * sampler.sample_colors(core.u, core.v))
        spacing = 1.6 * half_width * aspect_ratio**0.35
        piece_radius = 1.4 * half_width * aspect_ratio + patch.cell_cm
        for region, centrality in iter_piece_regions(patch, core_radius, spacing, piece_radius):
            size = half_width * rng.uniform(0.8, 1.15)
            distance = region.compute_distance(size * aspect_ratio, size, squareness)
            relative_level = rng.uniform(0.6, 1.1) + rng.uniform(0, 0.3) * region.u / (size * aspect_ratio)
            level = core_height * centrality + size * relative_level
            _add_piece(region, sampler, distance, level + min(size, height) * compute_dome(distance, squareness))

    return draw_heap


def _draw_slices(patch: Surface, sampler: TextureSampler, radius: float, height: float) -> None:
    """Draw a row of slices, each leaning on the previous one, or nearly flat if `height` is small."""
    rng = patch.rng
    count = int(rng.integers(2, 7))
    angle = rng.uniform(0, 2 * np.pi)
    squareness = float(rng.choice([2, 2.5, 6]))
    half_length = radius * rng.uniform(0.4, 0.6)
    thickness = min(height, rng.uniform(0.4, 1.5))
    for offset in np.linspace(half_length - radius, radius - half_length, count):
        x, y = offset * np.cos(angle), offset * np.sin(angle)
        region = patch.get_region(x, y, 1.8 * half_length, angle + rng.normal(0, 0.12))
        distance = region.compute_distance(half_length, 1.25 * half_length, squareness)
        distance = distance + 0.02 * region.generate_noise(1.5)
        incline = max(min(height, half_length) - thickness, 0.2) * (0.5 - 0.5 * region.u / half_length)
        _add_piece(region, sampler, distance, (thickness + incline) * compute_dome(distance, 16))


def _draw_wedges(patch: Surface, sampler: TextureSampler, radius: float, height: float) -> None:
    """Draw one or more sectors of a round cake or pie, slightly apart."""
    rng = patch.rng
    count = int(rng.choice([1, 1, 2, 3, 6]))
    angle = rng.uniform(0, 2 * np.pi)
    half_angle = rng.uniform(0.3, 0.5)
    length = 1.7 * radius if count == 1 else radius - 0.5
    tip_offset = -0.9 * radius if count == 1 else 0.5
    for index in range(count):
        region = patch.get_region(0, 0, radius + 2, angle + index * np.pi / 3)
        u, v = region.u - tip_offset, region.v
        inset = np.minimum(length - np.hypot(u, v), u * np.sin(half_angle) - np.abs(v) * np.cos(half_angle))
        distance = (1 - inset / 0.6).clip(0)
        heights = min(height, radius) * compute_dome(distance) + 0.04 * region.generate_noise(1)
        _add_piece(region, sampler, distance, heights)


def _draw_spread(patch: Surface, sampler: TextureSampler, radius: float, height: float) -> None:
    """Draw a sauce or a smear, which is thin for any `height`."""
    region = get_food_region(patch, radius)
    distance = region.compute_distance(radius, radius * patch.rng.uniform(0.6, 1))
    distance = distance + 0.12 * region.generate_noise(0.7 * radius)
    heights = min(0.2 + 0.1 * height, 0.8) * compute_dome(distance, 6) * (1 + 0.1 * region.generate_noise(1.2))
    _add_piece(region, sampler, distance, heights)


def _draw_block(patch: Surface, sampler: TextureSampler, radius: float, height: float) -> None:
    rng = patch.rng
    region = get_food_region(patch, radius)
    distance = region.compute_distance(0.85 * radius, radius * rng.uniform(0.45, 0.8), rng.uniform(3, 9))
    distance = distance + 0.012 * region.generate_noise(2)
    heights = height * compute_dome(distance, rng.uniform(5, 12)) + 0.05 * region.generate_noise(1)
    _add_piece(region, sampler, distance, heights)


def _draw_fruit(patch: Surface, sampler: TextureSampler, radius: float, height: float) -> None:
    """Draw a whole round fruit. Its radius determines its height, so `height` is ignored."""
    fruit_radius = min(radius, patch.rng.uniform(2.5, 4.8))
    add_mound(patch, sampler, fruit_radius * sample_radii(patch.rng, 0.02), patch.rng.uniform(1.2, 1.6))


_draw_chunks = _make_heap_shape(1.2, 4)
_draw_balls = _make_heap_shape(1, 2)
_draw_sticks = _make_heap_shape(5, 4)

# A shape is repeated in proportion to its probability.
SHAPES = (
    *[_draw_mound] * 2,
    *[_draw_pile] * 3,
    *[_draw_chunks] * 2,
    _draw_balls,
    _draw_sticks,
    *[_draw_slices] * 2,
    _draw_wedges,
    _draw_spread,
    _draw_block,
    _draw_fruit,
)
HEAP_SHAPES = (_draw_pile, _draw_pile, _draw_chunks, _draw_balls, _draw_sticks)
HANDHELD_SHAPES = (_draw_fruit, _draw_fruit, _draw_mound, _draw_block)

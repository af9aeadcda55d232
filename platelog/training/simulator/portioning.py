"""Adds random portions to a vessel. Area and height are sampled independently, so that neither predicts the volume."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from platelog.training.simulator.foods import ARRANGEMENTS, BOWL_FOODS, PLATE_FOODS, RECIPES
from platelog.training.simulator.shapes import HANDHELD_SHAPES, HEAP_SHAPES, SHAPES
from platelog.training.simulator.surface import Region, Surface, pick_random, sample_log_uniform
from platelog.training.simulator.textures import Texture, TextureSampler
from platelog.training.simulator.vessels import Vessel

_MIN_FOOD_ML = 15
_MAX_VESSEL_ML = 1200
_MIN_RECIPE_RADIUS_CM = 3
_RECIPE_PROBABILITY = 0.2  # Of a recipe instead of a textured shape.
_FILL_PROBABILITIES = {"bowl": 0.85, "box": 0.55, "compartment": 0.4}  # That a vessel is filled from wall to wall.
_LEVEL_FILL_PROBABILITY = 0.35  # That a textured fill has no heap on top.
# The recipes and shapes of loose food and of a heap on a fill. Other placements use those of a plate.
_FOOD_OPTIONS = {"loose": (("toast", "pancakes", "chicken breast"), HANDHELD_SHAPES), "fill": (BOWL_FOODS, HEAP_SHAPES)}


def add_random_portions(
    surface: Surface, vessel: Vessel, region: Region, textures: Sequence[Texture], first_label: int
) -> list[str]:
    """Add one to four foods to the `vessel` in `region`, labelled from `first_label` on, and return their names."""
    rng = surface.rng
    cell_cm = surface.cell_cm
    food_count = _sample_food_count(rng, vessel)
    floor = surface.vessel_height[region.window]
    taper = vessel.compute_rim_taper(region)
    is_filled = rng.random() < _FILL_PROBABILITIES.get(vessel.kind, 0)
    fill_level = _sample_fill_level(rng, vessel, floor[taper > 0], cell_cm) if is_filled else 0.0
    fill_depth = (fill_level - floor).clip(0) * (taper > 0)
    if is_filled:
        taper = taper * (1 - (floor - fill_level) / 0.8).clip(0, 1)  # A heap does not extend up the wall.
    max_food_ml = (_MAX_VESSEL_ML - float(fill_depth.sum()) * cell_cm**2) / food_count

    offset_ratio, radius_ratio = ARRANGEMENTS[food_count]
    ring = offset_ratio * np.exp(2j * np.pi * (rng.random() + np.arange(food_count) / food_count))
    positions = ring.real * vessel.length / 2 + 1j * ring.imag * vessel.width / 2
    nearest_food = np.abs((region.u + 1j * region.v)[..., None] - positions).argmin(-1) if is_filled else None
    names = []
    for index, position in enumerate(positions.tolist()):
        radius = radius_ratio * (vessel.length * vessel.width) ** 0.5 / 2
        radius_factor = rng.uniform(0.8, 1.15) if is_filled else 1.25 * rng.uniform(0.03, 1) ** 0.4
        radius = max(radius * radius_factor, 2.2)
        patch = Surface.from_food_radius(max(radius, _MIN_RECIPE_RADIUS_CM), cell_cm, rng)
        name, sampler = _draw_random_food(patch, textures, "fill" if is_filled else vessel.kind, radius)
        names.append(name)
        height, color, gloss = patch.sample_layers(region.u - position.real, region.v - position.imag)
        if nearest_food is not None:
            # In a filled vessel, each heap rests on a layer of the same food.
            if sampler:
                fill_color = sampler.sample_colors(region.u, region.v)
            else:
                fill_color = 0.75 * patch.color[patch.height > 0].mean(0)
            ripples = sample_log_uniform(rng, 0.005, 0.1) * region.generate_noise(0.9)
            covered = region.add_solid(
                (fill_depth > 0) & (nearest_food == index), fill_level + ripples, fill_color, 0.5
            )
            surface.food_labels[region.window][covered] = first_label + index
        if is_filled and sampler and rng.random() < _LEVEL_FILL_PROBABILITY:
            continue
        height *= taper
        volume_ml = max(float(height.sum()) * cell_cm**2, 1)
        height *= min(max(volume_ml, 0 if is_filled else _MIN_FOOD_ML), max_food_ml) / volume_ml
        covered = region.add_solid(height > 0, np.maximum(floor, fill_level) + height, color, gloss)
        surface.food_labels[region.window][covered] = first_label + index
    return names


def _draw_random_food(
    patch: Surface, textures: Sequence[Texture], placement: str, radius: float
) -> tuple[str, TextureSampler | None]:
    """Draw a recipe or a textured shape on `patch`, and return its name and, for a shape, its texture's sampler.

    `placement` is "fill" or the kind of the vessel.
    """
    rng = patch.rng
    recipe_names, shapes = _FOOD_OPTIONS.get(placement, (PLATE_FOODS, SHAPES))
    if not textures or (radius > _MIN_RECIPE_RADIUS_CM and rng.random() < _RECIPE_PROBABILITY):
        name = str(rng.choice(recipe_names))
        RECIPES[name](patch, max(radius, _MIN_RECIPE_RADIUS_CM))
        patch.height *= sample_log_uniform(rng, 0.7, 1.6)
        return name, None
    texture = pick_random(rng, textures)
    sampler = TextureSampler(texture, patch)
    height = sample_log_uniform(rng, 0.4, 4) if placement == "fill" else sample_log_uniform(rng, 1, 7.5)
    draw_shape = pick_random(rng, shapes)
    draw_shape(patch, sampler, radius, min(height, 1.5 * radius))
    return texture.name, sampler


def _sample_fill_level(rng: Generator, vessel: Vessel, floor: np.ndarray, cell_cm: float) -> float:
    """Return the height of a random fill that leaves some volume for a heap. `floor` has the inner cells' heights."""
    levels = np.linspace(0, vessel.depth - 0.25, 8)
    volumes = [(level - floor).clip(0).sum() * cell_cm**2 for level in levels]
    return float(np.interp(rng.uniform(0.04, 1) * min(volumes[-1], 0.85 * _MAX_VESSEL_ML), volumes, levels))


def _sample_food_count(rng: Generator, vessel: Vessel) -> int:
    if vessel.kind == "loose" or vessel.width < 12:
        return 1
    probabilities = [0.3, 0.25, 0.28, 0.17] if vessel.kind == "plate" else [0.7, 0.18, 0.08, 0.04]
    return int(rng.choice([1, 2, 3, 4], p=probabilities))

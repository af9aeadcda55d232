"""Renders random meals on every kind of vessel, among clutter, through a random lens."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from platelog.training.simulator.camera import Camera, Rays, compute_min_focal_length
from platelog.training.simulator.portioning import add_random_portions
from platelog.training.simulator.rendering import Scene, Shot
from platelog.training.simulator.sensor_noise import add_sensor_noise
from platelog.training.simulator.surface import Surface, sample_log_uniform
from platelog.training.simulator.tableware import CLUTTER_RADIUS_CM, add_clutter
from platelog.training.simulator.textures import Texture
from platelog.training.simulator.vessels import Vessel, add_drink, add_vessel, sample_glaze_color, sample_vessel_group

_MAIN_KIND_PROBABILITIES = {"plate": 0.52, "bowl": 0.22, "box": 0.11, "tray": 0.1, "loose": 0.05}
_SIDE_KIND_PROBABILITIES = {"plate": 0.2, "bowl": 0.3, "box": 0.08, "cup": 0.27, "loose": 0.15}
_SIDE_COUNT_PROBABILITIES = [0.45, 0.3, 0.16, 0.09]
_EMPTY_MAIN_PROBABILITY = 0.03
_EMPTY_SIDE_PROBABILITY = 0.12
_CLOSE_UP_PROBABILITY = 0.25
_SHADOW_MARGIN_CM = 7  # Bare table around a vessel, for its shadow.
_CLUTTER_CLEARANCE_CM = 4.5  # Less than CLUTTER_RADIUS_CM, so that some clutter extends under a rim.


def varied_shot(
    seed: int, textures: Sequence[Texture], backgrounds: Sequence[np.ndarray] = (), size: tuple[int, int] = (400, 300)
) -> Shot:
    """Return a shot of one to four dishes, or of a tray with three to five compartments.

    Without `textures`, all foods are recipes. `backgrounds` are RGB images that may serve as the table top, and
    `size` is the image's width and height.
    """
    rng = np.random.default_rng(seed)
    scene = _build_scene(rng, textures, backgrounds, pixel_count=size[0] * size[1])
    elevation = rng.uniform(12, 90)
    shot = scene.render_shot(_sample_camera_rays(scene.surface, size, elevation), elevation)
    return replace(shot, image=add_sensor_noise(shot.image, rng))


def _sample_vessel_groups(rng: Generator) -> list[list[Vessel]]:
    """Return the main vessel or tray, followed by the side dishes."""

    def sample_group(probabilities: dict[str, float]) -> list[Vessel]:
        kind = str(rng.choice(list(probabilities), p=list(probabilities.values())))
        return sample_vessel_group(rng, kind)

    main_group = sample_group(_MAIN_KIND_PROBABILITIES)
    side_count = min(rng.choice(4, p=_SIDE_COUNT_PROBABILITIES), max(4 - len(main_group), 0))
    return [main_group, *(sample_group(_SIDE_KIND_PROBABILITIES) for _ in range(side_count))]


def _pack_circles(rng: Generator, radii: np.ndarray) -> np.ndarray:
    """Return complex centres for circles of `radii`, close to the first one and without overlap."""
    centers = np.zeros(1, complex)
    for placed_count, radius in enumerate(radii[1:], 1):
        min_distances = radii[:placed_count] + radius
        distances = min_distances + rng.uniform(0.3, 3)
        candidates = (centers + distances * np.exp(2j * np.pi * rng.random((8, placed_count)))).ravel()
        fallback = (centers.real + min_distances).max() + 0.3  # To the right of all circles, so it is always free.
        candidates = np.append(candidates, fallback)
        free = candidates[(np.abs(candidates[:, None] - centers) > min_distances).all(1)]
        nearest_index = np.abs(free[:-1] - centers.mean()).argmin() if len(free) > 1 else 0
        centers = np.append(centers, free[nearest_index])
    return centers


def _build_scene(
    rng: Generator, textures: Sequence[Texture], backgrounds: Sequence[np.ndarray], pixel_count: int
) -> Scene:
    groups = _sample_vessel_groups(rng)
    clutter_count = int(rng.integers(5))
    radii = [max(vessel.bounding_radius for vessel in group) for group in groups]
    centers = _pack_circles(rng, np.array(radii + [_CLUTTER_CLEARANCE_CM] * clutter_count))
    extents = np.array([radius + _SHADOW_MARGIN_CM for radius in radii] + [CLUTTER_RADIUS_CM] * clutter_count)
    left, right = (centers.real - extents).min(), (centers.real + extents).max()
    far, near = (centers.imag - extents).min(), (centers.imag + extents).max()
    centers -= complex(left + right, far + near) / 2
    # A wider table is seen from further away, where coarser cells are not visible.
    cell_cm = float(np.clip(np.sqrt((right - left) * (near - far) / (1.8 * pixel_count)), 0.08, 0.15))
    surface = Surface(right - left, near - far, cell_cm, rng)

    for center in centers[len(groups) :]:
        add_clutter(surface, center.real, center.imag)
    foods: list[tuple[str, int]] = []
    dishes: list[tuple[str, float]] = []
    drink_levels: dict[int, float] = {}
    for group, center in zip(groups, centers, strict=False):
        glaze_color = sample_glaze_color(rng)
        angle = rng.normal(0, 0.25) if rng.random() < 0.7 else rng.uniform(0, np.pi)
        for vessel in group:
            label = len(dishes) + 1
            position = center + vessel.offset * np.exp(1j * angle)
            radius = vessel.bounding_radius - abs(vessel.offset) + cell_cm
            region = surface.get_region(position.real, position.imag, radius, angle)
            is_loose = vessel.kind == "loose"
            if is_loose:
                region.clear_cells(vessel.compute_inset(region) > 0)
            else:
                add_vessel(surface, vessel, region, glaze_color, label)
            if vessel.kind == "cup":
                drink_levels[label - 1] = add_drink(surface, vessel, region)
            empty_probability = _EMPTY_SIDE_PROBABILITY if dishes else _EMPTY_MAIN_PROBABILITY
            if is_loose or (vessel.kind != "cup" and rng.random() > empty_probability):
                names = add_random_portions(surface, vessel, region, textures, len(foods) + 1)
                foods += [(name, label - 1) for name in names]
            if is_loose:
                surface.dish_labels[surface.food_labels == len(foods)] = label
            width_cm = _measure_diameter(surface.dish_labels == label) * cell_cm if is_loose else vessel.length
            dishes.append((vessel.kind, width_cm))
    return Scene(surface, foods, dishes, backgrounds, drink_levels)


def _measure_diameter(mask: np.ndarray) -> float:
    """Return the greatest distance across `mask`, in cells."""
    hull = cv2.convexHull(np.argwhere(mask).astype(np.int32)).reshape(-1, 2)
    return float(np.linalg.norm(hull - hull[:, None], axis=-1).max()) + 1


def _sample_camera_rays(surface: Surface, size: tuple[int, int], elevation: float) -> Rays:
    rng = surface.rng
    # A close-up frames only the food and crops the vessels. A `fill_fraction` over 1 crops the food too.
    is_close_up = surface.food_labels.any() and rng.random() < _CLOSE_UP_PROBABILITY
    points = surface.sample_points(surface.food_labels if is_close_up else surface.dish_labels)
    fill_fraction = rng.uniform(0.85, 1.03) if is_close_up or rng.random() < 0.8 else rng.uniform(0.5, 0.85)
    aim_offset = rng.normal(0, 0.05, 2) * np.ptp(points[:, :2], axis=0) / fill_fraction
    roll = rng.normal(0, 5 if elevation < 70 else 15)
    focal_length = sample_log_uniform(rng, 0.45, 1.8)
    distortion = rng.uniform(0, 0.08) / focal_length**2 * (rng.random() < 0.6)
    focal_length = max(focal_length, compute_min_focal_length(size, elevation, roll, distortion))
    min_height_cm = float(surface.height.max()) + 6
    camera = Camera.from_points(
        points, size, elevation, roll, fill_fraction, focal_length, (*aim_offset, 0), min_height_cm
    )
    return Rays.from_camera(camera, distortion)

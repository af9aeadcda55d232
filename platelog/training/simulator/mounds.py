"""Smooth random mounds: hemispheres whose radius in each direction is low-pass filtered Gaussian noise."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from platelog.training.simulator.camera import Camera, Rays
from platelog.training.simulator.rendering import Scene, Shot
from platelog.training.simulator.surface import Surface, pick_random, sample_layer
from platelog.training.simulator.textures import Texture, TextureSampler, generate_mottled_texture
from platelog.training.simulator.vessels import Vessel, add_vessel, sample_glaze_color

_AZIMUTH_COUNT = 96
_POLAR_ANGLES = np.linspace(0, np.pi / 2, 25)
_PLATE = Vessel("plate", length=26, width=26, corner_radius=13, depth=1.2, rim_width=1, wall_width=1.5)
_ROUGHNESS = 0.09  # Keeps the largest mound within the rim of _PLATE.
_VOLUME_RANGE_ML = (200, 1700)
_ELEVATION_RANGE = (30, 70)


def virtual_food(
    seed: int, textures: Sequence[Texture], backgrounds: Sequence[np.ndarray] = (), size: tuple[int, int] = (320, 320)
) -> Shot:
    """Return a shot of one mound of 200 to 1,700 ml on a plate, for estimating volume by reference classes.

    The plate is always 26 cm wide, because nothing else gives the scale. Without `textures`, the mound is mottled.
    `backgrounds` are RGB images that may serve as the table top, and `size` is the image's width and height.
    """
    rng = np.random.default_rng(seed)
    volume_ml = rng.uniform(*_VOLUME_RANGE_ML)
    elevation = rng.uniform(*_ELEVATION_RANGE)
    surface = Surface(42, 42, float(np.clip(36 / max(size), 0.05, 0.2)), rng)
    region = surface.get_region(0, 0, _PLATE.bounding_radius + surface.cell_cm)
    add_vessel(surface, _PLATE, region, sample_glaze_color(rng), 1)

    texture = pick_random(rng, textures) if textures else generate_mottled_texture(rng)
    patch = Surface.from_food_radius(_PLATE.bounding_radius, surface.cell_cm, rng)
    radii = sample_radii(rng, _ROUGHNESS)
    add_mound(patch, TextureSampler(texture, patch), radii * (volume_ml / compute_enclosed_volume(radii)) ** (1 / 3))
    height, color, gloss = patch.sample_layers(region.u, region.v)
    height *= volume_ml / (float(height.sum()) * surface.cell_cm**2)  # Cancels the volume added under overhangs.
    covered = region.add_solid(height > 0, surface.height[region.window] + height, color, gloss)
    surface.food_labels[region.window][covered] = 1

    scene = Scene(surface, [(texture.name, 0)], [(_PLATE.kind, _PLATE.length)], backgrounds)
    points = surface.sample_points(surface.dish_labels)
    camera = Camera.from_points(points, size, elevation, roll=0, fill_fraction=rng.uniform(0.88, 0.96))
    return scene.render_shot(Rays.from_camera(camera), elevation)


def sample_radii(rng: Generator, roughness: float) -> np.ndarray:
    """Return radii [azimuths, polar angles] of about 1, whose standard deviation after filtering is `roughness`."""
    # Tiled three times, so that the filter wraps around in azimuth.
    white_noise = np.tile(rng.standard_normal((_AZIMUTH_COUNT, len(_POLAR_ANGLES))), (3, 1))
    noise = cv2.GaussianBlur(white_noise, (0, 0), rng.uniform(3, 5))[_AZIMUTH_COUNT:-_AZIMUTH_COUNT]
    noise = (noise - noise.mean()) / noise.std()
    # All azimuths meet at the pole, and must have the same radius there.
    pole = noise[:, 0].mean()
    return 1 + roughness * (pole + (noise - pole) * np.sin(_POLAR_ANGLES) ** 1.5).clip(-2.2, 2.2)


def compute_enclosed_volume(radii: np.ndarray) -> float:
    """Return the volume of the mound with `radii` [azimuths, polar angles]."""
    return float(2 * np.pi / 3 * np.average((radii**3).mean(0), weights=np.sin(_POLAR_ANGLES)))


def add_mound(patch: Surface, sampler: TextureSampler, radii: np.ndarray, height_scale: float = 1) -> None:
    """Draw the mound with `radii` in cm, its heights times `height_scale`. The space under an overhang is filled."""
    radii = np.vstack([radii, radii[:1]])
    extents = np.maximum.accumulate(radii * np.sin(_POLAR_ANGLES), axis=1)
    heights = height_scale * radii * np.cos(_POLAR_ANGLES)
    # Tabulated by the arcsine of the relative distance to the edge, in which even the vertical base is smooth.
    profiles = [
        np.interp(np.sin(_POLAR_ANGLES), extent / extent[-1], height)
        for extent, height in zip(extents, heights, strict=True)
    ]
    region = patch.get_region(0, 0, extents.max() + patch.cell_cm, patch.rng.uniform(0, 2 * np.pi))
    azimuth = (np.arctan2(region.v, region.u) / (2 * np.pi) + 0.5) * _AZIMUTH_COUNT
    edge_radius = np.interp(azimuth, range(len(extents)), extents[:, -1]).astype(np.float32)
    distance = np.hypot(region.u, region.v) / edge_radius
    arc = np.arcsin(distance.clip(1e-6, 1))
    profile_cells = np.dstack([arc / float(_POLAR_ANGLES[1]), azimuth])
    height = sample_layer(np.array(profiles, np.float32), profile_cells, cv2.INTER_LINEAR)
    # The texture is mapped by arc length, because a vertical projection would smear it on the sides.
    stretch = 1 + min(height_scale, 1) * (arc / np.sin(arc) - 1)
    color = sampler.sample_colors(region.u * stretch, region.v * stretch)
    region.add_solid(distance < 1, height, color, patch.rng.uniform(0.05, 0.5))

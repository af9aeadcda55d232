"""The surfaces of soup, porridge, yogurt and cereal in milk."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from platelog.training.simulator.surface import blend_colors, generate_noise, pick_random, sample_log_uniform
from platelog.training.simulator.textures import Texture

SURFACE_CELL_CM = 0.07
_TEXTURE_PROBABILITY = 0.35
_VEGETABLES = ((228, 120, 36), (70, 124, 44), (232, 208, 150), (140, 90, 56), (186, 50, 30))
_FRUITS = ((180, 30, 44), (50, 44, 84), (236, 216, 150), (170, 116, 60))
_FLAKES = ((224, 164, 66), (200, 146, 80), (104, 62, 36))
# The name, the liquid's colour, the height of its lumps in cm, the colours of pieces, and their greatest coverage.
_SOUPS = (
    ("soup", (200, 62, 30), 0.015, _VEGETABLES, 0.1),
    ("soup", (232, 150, 40), 0.02, _VEGETABLES, 0.1),
    ("soup", (128, 146, 60), 0.02, _VEGETABLES, 0.1),
    ("soup", (226, 206, 160), 0.02, _VEGETABLES, 0.2),
    ("soup", (196, 152, 70), 0.004, _VEGETABLES, 0.7),
    ("soup", (120, 68, 34), 0.01, _VEGETABLES, 0.7),
    ("porridge", (218, 200, 168), 0.07, _FRUITS, 0.12),
    ("yogurt", (244, 240, 230), 0.02, _FRUITS, 0.15),
    ("cereal in milk", (242, 238, 226), 0.003, _FLAKES, 1.5),
)


def generate_soup(rng: Generator, textures: Sequence[Texture], radius_cm: float) -> tuple[str, np.ndarray, np.ndarray]:
    """Return a food's name, and its RGB colours and relief in cm, on a square of cells that covers `radius_cm`."""
    side = round(2 * radius_cm / SURFACE_CELL_CM) + 4
    shape = (side, side)
    name, color, lump_cm, piece_colors, max_coverage = pick_random(rng, _SOUPS)
    relief = lump_cm * (generate_noise(rng, shape, rng.uniform(5, 12)) + 3 * generate_noise(rng, shape, 35))
    liquid = np.array(color) * rng.uniform(0.94, 1.04) + rng.normal(0, 4, 3)
    colors = blend_colors(0.9 * liquid, liquid, 0.7 + 0.2 * generate_noise(rng, shape, 30) + 2 * relief)
    if textures and rng.random() < _TEXTURE_PROBABILITY:
        texture = pick_random(rng, textures)
        photo = cv2.resize(texture.pixels, shape).astype(np.float32)
        # The photo's pieces are partly submerged in a liquid of its own mean colour.
        submersion = rng.uniform(-0.5, 0.9) + 0.4 * generate_noise(rng, shape, 25)
        return texture.name, blend_colors(photo, photo[::4, ::4].mean((0, 1)), submersion), relief

    piece_radius = sample_log_uniform(rng, 0.6 if piece_colors is _FLAKES else 0.25, 1.1) / SURFACE_CELL_CM
    coverage = max_coverage * max(rng.uniform(-0.2, 1), 0)
    palette = rng.choice(piece_colors, 1 if piece_colors is _FLAKES else rng.integers(1, 4))
    pieces, piece_relief = colors.copy(), np.zeros(shape, np.float32)
    count = min(round(coverage * side**2 / (np.pi * piece_radius**2)), 400)
    corners = np.exp(2j * np.pi * (np.arange(7) / 7 + rng.random((count, 1)))) * rng.uniform(0.6, 1.3, (count, 7))
    corners = corners * piece_radius * rng.uniform(0.5, 1.3, (count, 1)) + rng.uniform(0, side, (count, 2)) @ [
        [1],
        [1j],
    ]
    polygons = np.stack([corners.real, corners.imag], -1).astype(np.int32)
    shades = blend_colors(
        rng.choice(palette, count) * rng.uniform(0.8, 1.1, (count, 1)), liquid, rng.random(count) ** 4
    )
    for polygon, shade, height in zip(polygons, shades.tolist(), rng.uniform(0.1, 0.35, count), strict=True):
        cv2.fillPoly(pieces, [polygon], shade)
        cv2.fillPoly(piece_relief, [polygon], (height,))
    piece_relief *= 1 + 0.2 * generate_noise(rng, shape, 4)
    return name, cv2.GaussianBlur(pieces, (0, 0), 0.9), relief + cv2.GaussianBlur(piece_relief, (0, 0), 1.5)

"""The colours and patterns of china, as textures that wrap around a vessel."""

import numpy as np
from numpy.random import Generator

from platelog.training.simulator.surface import blend_colors, generate_noise
from platelog.training.simulator.tableware import TRIM_COLORS

_SHAPE = (96, 384)


def generate_glaze(rng: Generator, color: np.ndarray, pattern_probability: float = 0.5) -> np.ndarray:
    """Return an RGB texture of `color`. Its rows run from the rim to the centre, and its columns around the vessel."""
    inset = np.linspace(0, 1, _SHAPE[0], dtype=np.float32)[:, None]
    ink = rng.choice(TRIM_COLORS) if rng.random() < 0.6 else rng.uniform(20, 240, 3)
    coverage = np.zeros(_SHAPE, np.float32)
    if rng.random() < pattern_probability:
        band_width = rng.uniform(0.12, 0.3)
        across = 2 * (inset - 0.03) / band_width - 1
        phase = np.linspace(0, 2 * np.pi, _SHAPE[1], endpoint=False) * rng.integers(8, 36)
        match rng.integers(7):
            case 0:  # A coloured edge.
                coverage += inset < rng.uniform(0.02, 0.06)
            case 1:  # A coloured rim.
                coverage += (inset < band_width) * rng.uniform(0.5, 1)
            case 2:  # Dots.
                coverage += 4 - 4 * np.hypot(across / 0.5, np.sin(phase / 2) / 0.6)
            case 3:  # A wave or radial stripes.
                coverage += (np.abs(across) < 1) * 3 * np.sin(phase + rng.choice([0, 3]) * across)
            case 4:  # Foliage.
                motif = generate_noise(rng, (_SHAPE[0], _SHAPE[1] // 8), 3, 0.7)
                coverage += (np.abs(across) < 1) * (3 * np.tile(motif, 8) - 0.5)
            case 5:  # Speckled stoneware.
                coverage += 0.3 * generate_noise(rng, _SHAPE, 1.5, 0.6) - 0.2 + 0.8 * np.exp(-25 * inset)
        for line_inset in rng.uniform(0.02, band_width + 0.05, rng.integers(3)):
            coverage = np.maximum(coverage, 1.5 - np.abs(inset - line_inset) / 0.009)
    return blend_colors(color, ink, coverage)


def sample_glaze(glaze: np.ndarray, insets: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the colours of `glaze` at `insets`, from 0 at the rim to 1, and at the bearings of complex `points`."""
    rows = (insets.clip(0, 1) * (_SHAPE[0] - 1) + 0.5).astype(int)
    columns = ((np.arctan2(points.real, points.imag) / (2 * np.pi) + 0.5) * (_SHAPE[1] - 1)).astype(int)
    return glaze.reshape(-1, 3).take(rows * _SHAPE[1] + columns, axis=0)

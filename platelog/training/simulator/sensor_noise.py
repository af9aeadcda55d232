"""The artefacts of a cheap camera: colour casts, uneven exposure, blur and noise."""

import cv2
import numpy as np
from numpy.random import Generator

from platelog.training.simulator.surface import generate_noise, sample_log_uniform

_IN_FOCUS_PROBABILITY = 0.7
_MOTION_BLUR_PROBABILITY = 0.1


def add_sensor_noise(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Return a copy of the RGB `image` with random artefacts."""
    shape = image.shape[:2]
    warmth = rng.normal(0.02, 0.07)
    green_cast = rng.normal(0, 0.025)
    gains = np.diag([1 + warmth, 1 + green_cast, 1 - warmth]) * rng.uniform(0.8, 1.1)
    exposure = 1 + rng.uniform(0, 0.08) * generate_noise(rng, shape, max(shape) / 1.5)
    exposed = cv2.transform(image.astype(np.float32), gains) * cv2.merge([exposure] * 3)
    blur_sigma = 0.5 if rng.random() < _IN_FOCUS_PROBABILITY else sample_log_uniform(rng, 0.6, 1.6)
    blurred = cv2.GaussianBlur(exposed, (0, 0), blur_sigma)
    if rng.random() < _MOTION_BLUR_PROBABILITY:
        blurred = cv2.filter2D(blurred, -1, _sample_motion_kernel(rng))
    noise = sample_log_uniform(rng, 0.5, 6) * rng.standard_normal(shape, np.float32)
    return (blurred + cv2.merge([noise + 0.5] * 3)).clip(0, 255).astype(np.uint8)


def _sample_motion_kernel(rng: Generator) -> np.ndarray:
    """Return a 7 x 7 motion blur kernel. It is centred, so that the image stays aligned with its masks."""
    kernel = np.zeros((7, 7), np.float32)
    x, y = rng.integers(7, size=2).tolist()
    cv2.line(kernel, (x, y), (6 - x, 6 - y), (1,))
    return kernel / kernel.sum()

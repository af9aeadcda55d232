"""The parameters that fuse the estimators' outputs into one amount and its interval. Training fits them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from platelog.models.head_files import read_head, write_head

_HEAD_NAME = "calibration"
_STORED_KEYS = {
    "gram_weights": "gram_weights",
    "volume_weights": "volume_weights",
    "typical_weight_coefficients": "typical_weight",
    "log_gain_coefficients": "gain",
    "model_log_std_ratio": "guess_doubt",
    "interval_coefficients": "spread",
    "known_scale_interval_factor": "known_spread",
    "flag_thresholds": "limits",
}
"""Each field's key in calibration.safetensors."""


@dataclass(frozen=True)
class Calibration:
    gram_weights: np.ndarray
    """The weights of the five estimates of grams in their geometric mean."""
    volume_weights: np.ndarray
    """The weights of the three estimates of volume in their geometric mean."""
    typical_weight_coefficients: np.ndarray
    """The logit of the weight of the catalogue's typical portion: its intercept, and its slope in `ood_score`."""
    log_gain_coefficients: np.ndarray
    """The log of a factor that makes the mean unbiased instead of the median: intercept, and slope in `ood_score`."""
    model_log_std_ratio: np.ndarray
    """The factor on the model's own log std of a crop's width: its intercept, and any slope in `ood_score`."""
    interval_coefficients: np.ndarray
    """The log of the interval's half-width: a coefficient for each of the first of `FoodBatch`'s features."""
    known_scale_interval_factor: np.ndarray
    """The factor on the interval's half-width when the plate's diameter is known."""
    flag_thresholds: np.ndarray
    """The disagreement and the `ood_score` above which a dish is flagged."""

    def save(self, directory: Path) -> None:
        write_head(directory, _HEAD_NAME, {key: getattr(self, name) for name, key in _STORED_KEYS.items()})

    @classmethod
    def load(cls, directory: Path) -> "Calibration":
        arrays = read_head(directory, _HEAD_NAME)
        return cls(**{name: arrays[key].astype(float) for name, key in _STORED_KEYS.items()})

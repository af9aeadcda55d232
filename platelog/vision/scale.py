"""Estimates the width in cm of each crop of an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from platelog.schemas.records import PACKS
from platelog.vision.dish_ownership import flag_out_of_reach_dishes, rotate_upright
from platelog.vision.segmentation import PlatePrediction

# For each kind, the median width in cm and the standard deviation of its logarithm, over the model-labelled dishes.
_WIDTH_PRIORS = {
    "plate": (23.5, 0.2),
    "bowl": (13.0, 0.36),
    "box": (21.0, 0.25),
    "compartment": (13.0, 0.36),  # None was labelled, so it has the prior of a bowl.
    "cup": (7.4, 0.13),
    "hand": (12.0, 0.42),
    "loose": (13.5, 0.5),
}
# The same for the box of a pack: a can's shorter side, which is nearly standard, and the others' longer side.
_PACK_SIDE_PRIORS = {
    "can": (6.6, 0.2),
    "bottle": (23, 0.4),
    "carton": (14, 0.5),
    "pot": (8.5, 0.5),
    "packet": (15, 0.6),
}
_CUP_LOG_STD_FACTOR = 2  # The box of a cup may include its handle.
_REFERENCE_KINDS_BY_PRIORITY = (("plate",), ("bowl", "box", "compartment"))
# The log std of the ratio of two dishes' scales: side by side, and for each image height of vertical distance.
_SIDE_BY_SIDE_LOG_STD = 0.12
_VERTICAL_LOG_STD = 0.6


@dataclass(frozen=True)
class ScaledDish:
    """A dish with the width of its crop, both in cm and relative to the image's scale reference.

    The scale reference is the vessel to which a known plate diameter applies.
    """

    prediction: PlatePrediction
    crop_width_cm: float
    reference_kind: str | None
    """The kind of the scale reference, or None if the image has none."""
    relative_crop_width: float
    """The crop's width divided by that of the scale reference."""
    is_out_of_reach: bool
    width_log_std: float

    @property
    def width_cm(self) -> float:
        """The estimated width of the dish itself."""
        crop = self.prediction.crop
        return self.crop_width_cm * (crop.box_size[0] if crop.kind in ("cup", *PACKS) else self.prediction.rim.width)


def estimate_scales(predictions: Sequence[PlatePrediction], model_log_std_ratio: np.ndarray) -> list[ScaledDish]:
    """Return the scaled dish for each of one image's `predictions`, which are ordered largest first."""
    if not predictions:
        return []
    priors = np.array([compute_scale_priors(prediction) for prediction in predictions])
    log_widths_cm, variances = fuse_scale_priors(priors, model_log_std_ratio)
    window_widths = np.array([prediction.crop.window.width for prediction in predictions])
    is_out_of_reach = flag_out_of_reach_dishes(predictions, np.exp(log_widths_cm) / window_widths)

    # Each dish gives an estimate of the image's width in cm. Those of neighboring dishes are pooled.
    weights = _compute_pooling_weights(predictions, window_widths, variances, is_out_of_reach)
    log_fields_of_view = log_widths_cm - np.log(window_widths)
    crop_widths_cm = (window_widths * np.exp(weights @ log_fields_of_view / weights.sum(1))).tolist()
    log_stds = (weights.sum(1) ** -0.5).tolist()

    reference_kind = None
    reference_cm = 1.0
    if (index := _find_scale_reference(predictions, is_out_of_reach)) is not None:
        reference_kind = predictions[index].crop.kind
        reference_cm = float(crop_widths_cm[index] * predictions[index].rim.width)
    rows = zip(predictions, crop_widths_cm, is_out_of_reach.tolist(), log_stds, strict=True)
    return [
        ScaledDish(prediction, width_cm, reference_kind, width_cm / reference_cm, is_distant, log_std)
        for prediction, width_cm, is_distant, log_std in rows
    ]


def _compute_pooling_weights(
    predictions: Sequence[PlatePrediction],
    window_widths: np.ndarray,
    variances: np.ndarray,
    is_out_of_reach: np.ndarray,
) -> np.ndarray:
    """Return a matrix whose element [i, j] is the weight of dish j's estimate in the scale of dish i."""
    boxes = [rotate_upright(prediction.crop).box for prediction in predictions]
    center_y = np.array([box.bottom + box.top for box in boxes]) / 2
    pair_variances = _SIDE_BY_SIDE_LOG_STD**2 + (_VERTICAL_LOG_STD * (center_y[:, None] - center_y)) ** 2
    np.fill_diagonal(pair_variances, 0)
    # A small dish, above all a cup, is poorly resolved, so it informs a large one less than the reverse.
    size_weights = np.minimum(1, window_widths / window_widths[:, None]) ** 2
    is_same_group = is_out_of_reach == is_out_of_reach[:, None]
    return size_weights / (variances + pair_variances) * is_same_group


def _find_scale_reference(predictions: Sequence[PlatePrediction], is_out_of_reach: np.ndarray) -> int | None:
    """Return the index of the preferred vessel within reach: by kind, then the largest. None if there is none."""
    indices = np.flatnonzero(~is_out_of_reach).tolist()
    for kinds in _REFERENCE_KINDS_BY_PRIORITY:
        for index in indices:
            if predictions[index].crop.kind in kinds:
                return index
    return None


class ScalePriors(NamedTuple):
    """Two estimates of a crop's log width in cm: the model's, and that from the usual width of the vessel's kind."""

    by_model: float
    model_log_std: float
    ood_score: float
    by_kind: float
    kind_log_std: float


def compute_scale_priors(prediction: PlatePrediction) -> ScalePriors:
    crop, rim = prediction.crop, prediction.rim
    if crop.kind in PACKS:
        side_cm, side_log_std = _PACK_SIDE_PRIORS[crop.kind]
        log_width_cm = np.log(side_cm / (min if crop.kind == "can" else max)(crop.box_size))
        return ScalePriors(log_width_cm, np.inf, 0, log_width_cm, side_log_std)
    median_cm, kind_log_std = _WIDTH_PRIORS[crop.kind]
    if crop.kind == "cup":  # A cup may be taller than it is wide, and the model was not trained on its size.
        log_width_cm = np.log(median_cm * crop.window.width / crop.box.width)
        return ScalePriors(log_width_cm, np.inf, 0, log_width_cm, _CUP_LOG_STD_FACTOR * kind_log_std)
    return ScalePriors(
        by_model=np.log(prediction.crop_width_cm),
        model_log_std=prediction.crop_width_log_std or kind_log_std,
        ood_score=prediction.ood_score,
        by_kind=np.log(median_cm / rim.width),
        kind_log_std=np.hypot(kind_log_std, rim.log_std),
    )


def fuse_scale_priors(priors: np.ndarray, model_log_std_ratio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance of each crop's log width in cm, from rows of `ScalePriors`."""
    by_model, model_log_std, ood_score, by_kind, kind_log_std = priors.T
    model_precision = (np.polyval(model_log_std_ratio[::-1], ood_score) * model_log_std) ** -2
    kind_precision = kind_log_std**-2
    precision = model_precision + kind_precision
    return (model_precision * by_model + kind_precision * by_kind) / precision, 1 / precision

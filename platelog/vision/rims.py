"""Fits a vessel's rim to its mask, which gives the vessel's width in the crop and the camera's tilt."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

_ROUND_KINDS = ("plate", "bowl")
_UPSAMPLING = 4  # The mask is soft, so its edge is known to a fraction of a pixel.
_DEFAULT_TILT_DEGREES = 55.0
_ROTATED_BOX_AREA_RATIO = 0.85  # A rotated bounding box is used only if it is this much smaller than the upright one.
_MAX_COMPLETE_TRUNCATION = 0.02  # An outline with a smaller fraction on the image's border counts as complete.

_RANSAC_ITERATIONS = 40
_RANSAC_SAMPLE_SIZE = 6
_MIN_POINT_COUNT = 40
_INLIER_DISTANCE = 0.006  # As a fraction of the crop's side.
_MIN_INLIER_FRACTION = 0.75
_MAJOR_AXIS_RANGE = (0.95, 1.09)  # Relative to the bounding box. Truncation raises the upper limit.
_MIN_END_COSINE = 0.85  # A point this far along the major axis shows where the ellipse ends.
_MIN_CIRCLE_AXIS_RATIO = 0.85

_MAX_EDGE_ON_ASPECT_RATIO = 0.35
_FOOD_MARGIN_KERNEL_SIZE = 5  # The vessel's mask is blurred around a food that rises above the rim.
_MIN_CHORD_COUNT = 6
_MAX_TIP_EXTENSION = 1.08  # A mask loses the thin ends of an edge-on plate.
_MAX_ROUND_EXTENSION = 1.3  # The chords of a square plate hardly taper, and imply more than this.

# The log std of the width: for a complete outline, and its increase with the truncated fraction of the outline.
_ELLIPSE_LOG_STD, _ELLIPSE_LOG_STD_SLOPE = 0.02, 0.15
_BOX_LOG_STD, _BOX_LOG_STD_SLOPE = 0.03, 0.4
_CHORD_LOG_STD = 0.05


@dataclass(frozen=True)
class Rim:
    width: float
    """The vessel's greatest width, as a fraction of the crop's side."""
    log_std: float
    """The standard deviation of the logarithm of `width`."""
    tilt_degrees: float = _DEFAULT_TILT_DEGREES
    """The camera's elevation above the rim's plane: 90 is from directly above."""
    rotation_radians: float = 0.0
    """The angle of the rim's major axis in the crop."""


_FALLBACK_RIM = Rim(width=0.9, log_std=0.4)


def fit_rim(vessel_mask: np.ndarray, food_mask: np.ndarray, in_image_mask: np.ndarray, kind: str) -> Rim:
    """Return the rim of a vessel of `kind`. The masks are square and from 0 to 1.

    For a round vessel, an ellipse is fitted to the visible part of the rim, which completes a truncated or occluded
    one. That is unstable for an edge-on plate, whose chords are fitted instead. Otherwise, or if both fail, the width
    is that of the bounding box.
    """
    is_vessel, is_food, is_in_image = map(_resize_mask, (vessel_mask, food_mask, in_image_mask))
    side = len(is_vessel)
    contours, _ = cv2.findContours((is_vessel & is_in_image).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    outline = max(contours, key=cv2.contourArea, default=np.empty((0, 1, 2)))[:, 0]
    if len(outline) < side / 2:
        return _FALLBACK_RIM

    columns, rows = outline.T
    is_outside = np.pad(~is_in_image, 1, constant_values=True)
    is_truncated = _dilate_mask(is_outside, 2 * _UPSAMPLING + 3)[rows + 1, columns + 1]
    truncated_fraction = float(is_truncated.mean())
    box_width = _measure_bounding_box(outline) / side
    if kind in _ROUND_KINDS:
        is_rim = ~is_truncated & ~_dilate_mask(is_food, 3)[rows, columns]
        points = (outline[is_rim][::2] / side).astype(np.float32)
        if rim := _fit_ellipse(points, box_width, truncated_fraction):
            if truncated_fraction > _MAX_COMPLETE_TRUNCATION:
                return rim
            # The extent of a complete outline along the major axis is more accurate than the fitted axis.
            projections = outline @ (np.cos(rim.rotation_radians), np.sin(rim.rotation_radians))
            return replace(rim, width=float(np.ptp(projections) + 1) / side)
    if kind == "plate" and (rim := _fit_chords(vessel_mask * in_image_mask, food_mask, box_width, truncated_fraction)):
        return rim
    return Rim(box_width, _BOX_LOG_STD + _BOX_LOG_STD_SLOPE * truncated_fraction)


def _resize_mask(mask: np.ndarray) -> np.ndarray:
    return cv2.resize(mask.astype(np.float32), None, fx=_UPSAMPLING, fy=_UPSAMPLING) > 0.5


def _dilate_mask(mask: np.ndarray, kernel_size: int) -> np.ndarray:
    return cv2.dilate(mask.astype(np.uint8), np.ones((kernel_size, kernel_size), np.uint8)) > 0


def _measure_bounding_box(outline: np.ndarray) -> float:
    """Return the longer side of the bounding box of `outline` [points, 2], in pixels."""
    rotated_size = np.add(cv2.minAreaRect(outline)[1], 1)
    upright_size = np.ptp(outline, 0) + 1
    # Around a rounded shape, boxes at many angles have about the same area, and the upright one has the right width.
    return max(rotated_size if rotated_size.prod() < _ROTATED_BOX_AREA_RATIO * upright_size.prod() else upright_size)


def _fit_ellipse(points: np.ndarray, box_width: float, truncated_fraction: float) -> Rim | None:
    """Return the rim that seeded RANSAC fits to `points`, or None for a square plate or an arc that is too short."""
    if len(points) < _MIN_POINT_COUNT:
        return None
    # Each sample has one point from each of equally long parts of the outline.
    jitter = np.random.default_rng(0).random((_RANSAC_ITERATIONS, _RANSAC_SAMPLE_SIZE))
    samples = ((jitter + np.arange(_RANSAC_SAMPLE_SIZE)) / _RANSAC_SAMPLE_SIZE * len(points)).astype(int)
    distances_by_fit = [_compute_ellipse_distances(points, cv2.fitEllipseDirect(points[sample])) for sample in samples]
    best_distances = max(distances_by_fit, key=lambda distances: np.sum(distances < _INLIER_DISTANCE))
    is_inlier = best_distances < 2 * _INLIER_DISTANCE
    if is_inlier.mean() < _MIN_INLIER_FRACTION:
        return None

    ellipse = cv2.fitEllipseDirect(points[is_inlier])
    _, (first_axis, second_axis), angle_degrees = ellipse
    minor_axis, major_axis = sorted((first_axis, second_axis))
    min_ratio, max_ratio = _MAJOR_AXIS_RANGE
    # Two opposite arcs alone, such as the sides of a square plate, fit ellipses of many lengths.
    cosines = _map_to_unit_circle(points[is_inlier], ellipse)[0][:, int(second_axis > first_axis)]
    if np.abs(cosines).max() > _MIN_END_COSINE or minor_axis > _MIN_CIRCLE_AXIS_RATIO * major_axis:
        max_ratio += truncated_fraction
    if not min_ratio * box_width < major_axis < max_ratio * box_width:
        return None
    return Rim(
        width=major_axis,
        log_std=_ELLIPSE_LOG_STD + _ELLIPSE_LOG_STD_SLOPE * truncated_fraction,
        tilt_degrees=np.degrees(np.arcsin(minor_axis / major_axis)),
        rotation_radians=np.radians(angle_degrees + 90 * (second_axis > first_axis)),
    )


def _fit_chords(
    vessel_mask: np.ndarray, food_mask: np.ndarray, box_width: float, truncated_fraction: float
) -> Rim | None:
    """Return the rim of a round plate that is seen edge-on, or None if it is not one.

    The squared lengths of an ellipse's parallel chords lie on a parabola, whose roots are the ellipse's ends.
    """
    is_sideways = vessel_mask.max(1).sum() > vessel_mask.max(0).sum()
    vessel, food = (mask.T if is_sideways else mask for mask in (vessel_mask, food_mask))
    chords = vessel.mean(0)
    is_clear = (chords > 0.5 / len(chords)) & ~_dilate_mask(food > 0.5, _FOOD_MARGIN_KERNEL_SIZE).any(0)
    positions, chords = np.flatnonzero(is_clear) / len(chords), chords[is_clear]
    if len(chords) < _MIN_CHORD_COUNT:
        return None
    # Food rises from one side of the major axis, so the extent on the other side is the plate's own.
    axis_row = np.average(np.arange(len(vessel)), weights=vessel[:, is_clear].sum(1))
    half_thickness = np.abs(np.flatnonzero(vessel.max(1) > 0.5)[[0, -1]] - axis_row).min() / len(vessel)
    if 2 * half_thickness > _MAX_EDGE_ON_ASPECT_RATIO * box_width:
        return None
    quadratic, linear, constant = np.polyfit(positions, chords**2, 2, w=1 / chords.clip(0.03))
    discriminant = linear**2 - 4 * quadratic * constant
    width = np.sqrt(discriminant) / -quadratic if quadratic < 0 else np.inf
    if truncated_fraction <= _MAX_COMPLETE_TRUNCATION and width > _MAX_ROUND_EXTENSION * box_width:
        return None
    width = np.clip(width, box_width, (_MAX_TIP_EXTENSION + 2 * truncated_fraction) * box_width)
    return Rim(
        width=float(width),
        log_std=_CHORD_LOG_STD + _BOX_LOG_STD_SLOPE * truncated_fraction,
        tilt_degrees=np.degrees(np.arcsin(min(chords.max() / width, 1))),
        rotation_radians=np.pi / 2 * is_sideways,
    )


def _compute_ellipse_distances(points: np.ndarray, ellipse: tuple) -> np.ndarray:
    """Return Sampson's approximation of the distance from each of `points` to an OpenCV `ellipse`."""
    scaled, radii = _map_to_unit_circle(points, ellipse)
    return np.abs((scaled**2).sum(1) - 1) / (2 * np.linalg.norm(scaled / radii, axis=1) + 1e-9)


def _map_to_unit_circle(points: np.ndarray, ellipse: tuple) -> tuple[np.ndarray, np.ndarray]:
    """Return `points` in the coordinates in which an OpenCV `ellipse` is the unit circle, and its radii."""
    center, axes, angle_degrees = ellipse
    aligned = ((points - center) @ (1, 1j)) * np.exp(-1j * np.radians(angle_degrees))  # As complex numbers.
    radii = np.maximum(np.array(axes) / 2, 1e-3)
    return np.stack([aligned.real, aligned.imag], 1) / radii, radii

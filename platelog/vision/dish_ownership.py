"""Decides whether a dish is within the wearer's reach or across the table, and how much of it is visible."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from platelog.schemas.records import PACKS, VESSELS, Box
from platelog.vision.crops import Crop, find_truncated_sides
from platelog.vision.segmentation import PlatePrediction

_MAX_FIELD_OF_VIEW_CM = 150  # A wearable camera's image spans 55 to 130 cm at the wearer's own plate.
_REFERENCE_IMAGE_ASPECT_RATIO = 4 / 3  # The field of view is that of an image with this shape and the same area.
_MIN_CONFIDENT_WEARER_PROBABILITY = 0.85
_MIN_CLOSE_UP_AREA = 0.4  # Of the box, as a fraction of the image. Such a dish is within reach, whoever is behind it.
# A box is out of reach if it is both this high in the image and this narrow.
_DISTANT_BOX_BOTTOM = 0.4
_DISTANT_BOX_WIDTH = 0.35
_MIN_PLATE_ASPECT_RATIO = 0.25  # A plate's outline is flatter than this only from across the table.
_TYPICAL_PLATE_ASPECT_RATIO = 0.7  # Height divided by width.

_MIN_SIDEWAYS_ASPECT_RATIO = 1.15  # In an upright image, a round vessel is no taller than it is wide.

_BOTTOM_OFFSET = 0.2  # In choosing the main dish, it keeps the width relevant for a box near the top of the image.
_BEHIND_FRACTION = 0.3  # A dish is behind the main one if it ends within this fraction of that dish's top, or above.
# Either of these alone puts a dish out of reach: a gap, in heights of the main dish, or a ratio of camera distances.
_MAX_GAP = 0.5
_MAX_DISTANCE_RATIO = 1.7
_NON_PLATE_DISTANCE_WEIGHT = 0.4  # Only plates are so uniform in size that a small one must be distant.

_TRUNCATED_EXTENT_RAMP = (0.4, 0.6)  # A dish that spans this much of the image comes to count as visible on that axis.
_CHORD_EXPONENT = 1.5  # A chord is shorter than the diameter, so a thin slice is less than its aspect ratio implies.


def flag_out_of_reach_dishes(predictions: Sequence[PlatePrediction], fields_of_view_cm: np.ndarray) -> np.ndarray:
    """Return whether each dish of one image is out of the wearer's reach.

    `fields_of_view_cm` is the image's width at each dish, estimated from that dish alone. The detector's owner
    probabilities decide where they are confident. They were learned from few tables, so elsewhere the layout does.
    """
    crops = [rotate_upright(prediction.crop) for prediction in predictions]
    window = predictions[0].crop.window  # It is square, so its sides give the image's aspect ratio.
    fields_of_view_cm = fields_of_view_cm * np.sqrt(_REFERENCE_IMAGE_ASPECT_RATIO * window.width / window.height)
    is_apart = _flag_dishes_apart(crops, fields_of_view_cm)
    if all(crop.owner_probabilities for crop in crops):
        return np.array(list(map(_is_companions, crops, fields_of_view_cm, is_apart)))
    return is_apart


def _flag_dishes_apart(crops: Sequence[Crop], fields_of_view_cm: np.ndarray) -> np.ndarray:
    """Return whether each dish is outside the contiguous group around the main one, which is wide and low."""
    is_out_of_reach = np.array(
        [_is_distant(crop, width_cm) for crop, width_cm in zip(crops, fields_of_view_cm, strict=True)]
    )
    if is_out_of_reach.all():
        return is_out_of_reach
    boxes = [crop.box for crop in crops]
    candidates = np.flatnonzero(~is_out_of_reach).tolist()
    main_index = max(candidates, key=lambda index: boxes[index].width * (boxes[index].bottom + _BOTTOM_OFFSET))
    main_box = boxes[main_index]

    group_top = main_box.top
    for index in sorted(range(len(boxes)), key=lambda index: -boxes[index].bottom):
        box = boxes[index]
        is_comparable = crops[index].kind == "plate" and crops[main_index].kind in VESSELS
        distance_ratio = fields_of_view_cm[index] / fields_of_view_cm[main_index]
        distance_evidence = max(0.0, np.log(distance_ratio) / np.log(_MAX_DISTANCE_RATIO))
        distance_evidence *= 1 if is_comparable else _NON_PLATE_DISTANCE_WEIGHT
        gap_evidence = max(0.0, group_top - box.bottom) / (_MAX_GAP * main_box.height)
        is_behind = box.bottom < main_box.top + _BEHIND_FRACTION * main_box.height
        is_out_of_reach[index] = is_behind and gap_evidence + distance_evidence > 1
        if not is_out_of_reach[index]:
            group_top = min(group_top, box.top)
    return is_out_of_reach


def estimate_visible_fraction(prediction: PlatePrediction) -> float:
    """Return the fraction of the dish that is inside the image, from 0 to 1.

    For a dish that is truncated on one side, it follows from the aspect ratio. One that fills the image counts as 1.
    """
    crop = rotate_upright(prediction.crop)
    if crop.kind in ("cup", *PACKS):
        return float(not crop.is_peripheral)
    width, height = crop.box_size
    left, top, right, bottom = find_truncated_sides(crop.box)
    fractions = [1.0]
    if top != bottom:
        fraction = height / (_TYPICAL_PLATE_ASPECT_RATIO * width)
        fractions.append(float(np.interp(crop.box.height, _TRUNCATED_EXTENT_RAMP, (fraction, 1))))
    if left != right:
        fractions.append(float(np.interp(crop.box.width, _TRUNCATED_EXTENT_RAMP, (width / height, 1))))
    return min(fractions) ** _CHORD_EXPONENT


def rotate_upright(crop: Crop) -> Crop:
    """Return `crop` as in the upright image, if the outlines of the round vessels show that its image is on its side.

    The largest dish is taken to be the nearest, so the side towards which it lies from the others is the bottom.
    """
    aspect_ratios = [
        dish.box.height / crop.window.height / (dish.box.width / crop.window.width)
        for dish in crop.dishes
        if dish.kind in ("plate", "bowl") and not any(find_truncated_sides(dish.box))
    ]
    if not aspect_ratios or min(aspect_ratios) < _MIN_SIDEWAYS_ASPECT_RATIO:
        return crop
    largest_x, *other_xs = ((dish.box.left + dish.box.right) / 2 for dish in crop.dishes)
    is_bottom_right = largest_x > np.mean(other_xs or 0.5)

    def rotate_box(box: Box) -> Box:
        if is_bottom_right:
            return Box(1 - box.bottom, box.left, 1 - box.top, box.right)
        return Box(box.top, 1 - box.right, box.bottom, 1 - box.left)

    dishes = tuple(dish._replace(box=rotate_box(dish.box)) for dish in crop.dishes)
    return replace(crop, dishes=dishes, window=rotate_box(crop.window))


def _is_companions(crop: Crop, field_of_view_cm: float, is_apart: bool) -> bool:
    """Return whether the dish is probably someone else's alone, or is too far away for any of it to be the wearer's."""
    if not crop.owner_probabilities or crop.box.width * crop.box.height >= _MIN_CLOSE_UP_AREA:
        return False
    is_distant = crop.kind in VESSELS and field_of_view_cm > _MAX_FIELD_OF_VIEW_CM
    wearer, _, shared = crop.owner_probabilities
    is_doubtful = wearer < _MIN_CONFIDENT_WEARER_PROBABILITY and shared <= 0.5
    return bool(is_distant or crop.owner_probabilities.is_companions or (is_apart and is_doubtful))


def _is_distant(crop: Crop, field_of_view_cm: float) -> bool:
    """Return whether the dish is out of reach on its own evidence, regardless of the other dishes."""
    if field_of_view_cm > _MAX_FIELD_OF_VIEW_CM:
        return True
    if crop.kind == "hand":
        return False
    width, height = crop.box_size
    is_truncated = any(find_truncated_sides(crop.box))
    is_foreshortened = crop.kind == "plate" and height < _MIN_PLATE_ASPECT_RATIO * width and not is_truncated
    return is_foreshortened or (crop.box.bottom < _DISTANT_BOX_BOTTOM and crop.box.width < _DISTANT_BOX_WIDTH)

"""Projects the crops' masks and energy maps back onto their photo, and draws a measurement over it."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from platelog.schemas.records import Box, Row
from platelog.schemas.signatures import NOMINAL_CROP_WIDTH_CM
from platelog.vision.photos import Measurement
from platelog.vision.segmentation import compute_dish_masks

Size = tuple[int, int]
"""Width and height in pixels."""
Color = tuple[int, ...]

_OVERLAY_WIDTH = 1000
_MAX_PHOTO_HEIGHT = 2 * _OVERLAY_WIDTH
_LINE_HEIGHT = 28
_FONT_SIZE = 22
_TEXT_MARGIN = 12
_LEGEND_BACKGROUND = "#202020"
_PALETTE = (
    "#00d5ff",
    "#ff3df2",
    "#ffe600",
    "#3dff6e",
    "#ff7a1a",
    "#8f7bff",
    "#ff5a6e",
    "#00ffc8",
    "#c8ff00",
    "#ffb3e6",
)
_TINT_OPACITY = 0.2
_HEAT_MAP_OPACITY = 0.75
_MAX_KCAL_PER_CM2 = 8  # The top of the heat map's color scale.


def project_masks_to_image(measurement: Measurement, size: Size) -> np.ndarray:
    """Return a uint8 label image [height, width]: 0 for the background, and n for the nth of `measurement.items`."""
    labels = np.zeros(size[::-1], np.uint8)
    best_scores = np.zeros_like(labels)
    for prediction, outputs in zip(measurement.predictions, measurement.plate_outputs, strict=True):
        crop = prediction.crop
        slot_masks = compute_dish_masks(crop, outputs)
        item_masks = {
            label: slot_masks[list(slots)].sum(0)
            for label, (dish_index, slots) in enumerate(measurement.items_by_slots, 1)
            if dish_index == crop.dish_index
        }
        food_mask = sum(item_masks.values(), np.zeros_like(slot_masks[0]))
        is_food = _warp_to_image(_quantize_mask(food_mask), crop.window, size) > 127
        for label, mask in item_masks.items():
            scores = _warp_to_image(_quantize_mask(mask), crop.window, size) * is_food
            labels[scores > best_scores] = label
            np.maximum(best_scores, scores, out=best_scores)
    return labels


def project_energy_to_image(measurement: Measurement, size: Size) -> np.ndarray:
    """Return the energy maps as one image [height, width], in kcal per square cm of the plane facing the camera."""
    image = np.zeros(size[::-1], np.float32)
    for dish, outputs in zip(measurement.dishes, measurement.plate_outputs, strict=True):
        crop = dish.prediction.crop
        energy_map = outputs["energy_map"]
        kcal_per_pixel = energy_map * crop.compute_voronoi_mask(len(energy_map))
        # Energy grows with the cube of the crop's width, and a pixel's area with its square.
        kcal_per_cm2 = kcal_per_pixel * energy_map.size * dish.crop_width_cm / NOMINAL_CROP_WIDTH_CM**3
        image += _warp_to_image(kcal_per_cm2.astype(np.float32), crop.window, size)
    return image


def _warp_to_image(crop_map: np.ndarray, window: Box, size: Size) -> np.ndarray:
    """Return an image of `size` with the square `crop_map` resampled into `window`, and 0 elsewhere."""
    scale = np.multiply((window.width, window.height), size) / len(crop_map)
    offset = np.multiply(window[:2], size) + (scale - 1) / 2
    return cv2.warpAffine(crop_map, np.column_stack([np.diag(scale), offset]), size)


def _quantize_mask(mask: np.ndarray) -> np.ndarray:
    return (255 * mask.clip(0, 1)).astype(np.uint8)


def draw_overlay(photo: Image.Image, measurement: Measurement, show_energy: bool = False) -> Image.Image:
    """Return `photo` with a box around each dish, an outline and a number on each item, and a legend below.

    The items are tinted or, with `show_energy`, drawn over the energy map.
    """
    height = min(_MAX_PHOTO_HEIGHT, max(1, round(photo.height * _OVERLAY_WIDTH / photo.width)))
    size = (_OVERLAY_WIDTH, height)
    row = measurement.to_row()
    colors = [ImageColor.getrgb(_PALETTE[index % len(_PALETTE)]) for index in range(len(row["items"]))]

    pixels = np.array(photo.resize(size))
    if show_energy:
        pixels = _blend_heat_map(pixels, project_energy_to_image(measurement, size))
    centers = _draw_masks(pixels, project_masks_to_image(measurement, size), colors, is_tinted=not show_energy)

    legend_height = _LINE_HEIGHT * (len(colors) + 2 + show_energy)
    overlay = Image.new("RGB", (_OVERLAY_WIDTH, height + legend_height), _LEGEND_BACKGROUND)
    overlay.paste(Image.fromarray(pixels))
    draw = ImageDraw.Draw(overlay)
    font = ImageFont.load_default(_FONT_SIZE)
    for dish in row["dishes"]:
        box = np.multiply(dish["box"], np.tile(size, 2)).tolist()
        draw.rounded_rectangle(box, radius=16, outline="white", width=3)
        caption = f"{dish['kind']}, {dish['width_cm']:.0f} cm"
        draw.text((box[0] + _TEXT_MARGIN, box[1] + 8), caption, "white", font, stroke_width=3, stroke_fill="black")
    draw.text((_TEXT_MARGIN, height + _LINE_HEIGHT / 2), format_summary(row), "white", font)
    for label, (item, color, center) in enumerate(zip(row["items"], colors, centers, strict=True), 1):
        draw.text(center, str(label), color, font, anchor="mm", stroke_width=4, stroke_fill="black")
        line = f"{label}  {item['food']}: {item['grams']:.0f} g, {item['kcal']:.0f} kcal"
        draw.text((_TEXT_MARGIN, height + _LINE_HEIGHT * (label + 0.5)), line, color, font)
    if show_energy:
        line = f"Energy map: black is none, and pale yellow is {_MAX_KCAL_PER_CM2} kcal or more in a square cm"
        draw.text((_TEXT_MARGIN, overlay.height - 1.5 * _LINE_HEIGHT), line, "white", font)
    return overlay


def _blend_heat_map(pixels: np.ndarray, kcal_per_cm2: np.ndarray) -> np.ndarray:
    levels = cv2.convertScaleAbs(np.sqrt(kcal_per_cm2 / _MAX_KCAL_PER_CM2), alpha=255)
    heat_map = cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1]  # From BGR to RGB.
    return cv2.addWeighted(pixels, 1 - _HEAT_MAP_OPACITY, heat_map, _HEAT_MAP_OPACITY, 0)


def _draw_masks(
    pixels: np.ndarray, labels: np.ndarray, colors: Sequence[Color], is_tinted: bool
) -> list[tuple[int, int]]:
    """Outline each item of `labels` in `pixels`, in place, and return each one's point furthest from its outline."""
    centers = []
    for label, color in enumerate(colors, 1):
        mask = (labels == label).astype(np.uint8)
        if is_tinted:
            pixels[mask > 0] = (1 - _TINT_OPACITY) * pixels[mask > 0] + _TINT_OPACITY * np.array(color)
        contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(pixels, contours, -1, color, thickness=2)
        _, _, _, (x, y) = cv2.minMaxLoc(cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_L2, 3))
        centers.append((x, y))
    return centers


def format_summary(row: Row) -> str:
    """Return one line with the totals, interval, flags and healthiness in a row from `Measurement.to_row`."""
    if not row["items"]:
        return "no food"
    interval = f"80% interval {row['kcal_low']:.0f} to {row['kcal_high']:.0f}"
    healthiness = "" if row["healthiness"] is None else f", healthiness {row['healthiness']:.0f}"
    return f"{row['grams']:.0f} g, {row['kcal']:.0f} kcal ({', '.join([interval, *row['flags']])}){healthiness}"

"""Objects of known size: cutlery, a can, a mug and a hand. `scale` is always the canvas's units for 1 cm."""

import cv2
import numpy as np
from numpy.random import Generator

from platelog.training.simulator.canvas import UP, Canvas
from platelog.training.simulator.glazes import generate_glaze
from platelog.training.simulator.revolved import Profile, RevolvedVessel, add_handle, add_opaque_vessel, add_wall
from platelog.training.simulator.surface import blend_colors, generate_noise
from platelog.training.simulator.vessels import sample_glaze_color

CAN_RADIUS_CM = 3.3
CAN_HEIGHT_CM = 11.5
MUG_RADIUS_CM = 4.1
UTENSIL_HALF_WIDTH_CM = 2.2
UTENSIL_LENGTHS_CM = {"fork": 19.5, "knife": 22, "spoon": 19, "chopsticks": 23}
_SPRITE_CELL_CM = 0.06
# Distances from the tip, and the half widths there, in cm.
_OUTLINES = {
    "fork": ((0, 3.5, 5.2, 6.3, 7.5, 10, 17.5, 19, 19.5), (1.05, 1.25, 1.2, 0.75, 0.33, 0.33, 0.85, 0.65, 0.1)),
    "knife": ((0, 0.5, 2, 5, 10.5, 11.5, 19.5, 21.5, 22), (0.1, 0.5, 0.85, 1, 0.95, 0.5, 0.9, 0.7, 0.1)),
    "spoon": (
        (0, 0.3, 1, 2.2, 3.6, 5, 6, 6.8, 9, 17, 18.5, 19),
        (0.1, 0.7, 1.3, 1.85, 2.05, 1.75, 1, 0.38, 0.3, 0.85, 0.65, 0.1),
    ),
    "chopsticks": ((0, 23), (0.15, 0.34)),
}
_CAN_COLORS = ((200, 24, 32), (24, 70, 160), (30, 140, 70))
_SKIN_COLORS = ((238, 196, 172), (88, 56, 42))
# For each finger: the knuckle and the tip, as cm across the hand and behind the middle fingertip, and the radius.
_FINGERS = (
    ((-2.9, 9.6), (-3.3, 0.9), 1.0),
    ((-0.8, 9.3), (-0.7, 0), 1.02),
    ((1.2, 9.6), (1.7, 0.8), 0.95),
    ((3, 10.4), (4.1, 3.2), 0.85),
    ((-2.6, 15), (-7, 7), 1.2),
)


def _draw_utensil(rng: Generator, kind: str) -> np.ndarray:
    """Return an RGBA sprite of the utensil `kind`, whose rows run from its tip to the end of its handle."""
    along = np.arange(0, UTENSIL_LENGTHS_CM[kind], _SPRITE_CELL_CM)[:, None]
    across = np.arange(-UTENSIL_HALF_WIDTH_CM, UTENSIL_HALF_WIDTH_CM, _SPRITE_CELL_CM) + 0 * along
    half_width = np.interp(along, *_OUTLINES[kind])
    if kind == "chopsticks":
        across = np.abs(across) - 0.3 - along * rng.uniform(0.005, 0.04)
    inset = half_width - np.abs(across)
    if kind == "fork":
        tine_inset = 0.08 + 0.035 * along - np.abs(across % 0.64 - 0.32)
        inset = np.where(along < 4.4, np.minimum(inset + 0.05, tine_inset), inset)
    position = across / half_width
    reflection = np.sin(rng.uniform(0.3, 0.8) * along + rng.uniform(0.5, 2) * position + rng.uniform(0, 6))
    if kind == "spoon":
        scoop = np.hypot(across / 2.05, (along - 3.2) / 3.2)
        reflection = np.where(scoop < 1, np.sin(4 * scoop**2 + position + rng.uniform(0, 6)), reflection)
    brightness = rng.uniform(0.4, 0.7) + 0.3 * reflection + 0.12 * generate_noise(rng, inset.shape, 25, 0.3)
    colors = blend_colors((58, 56, 56), (236, 236, 234), brightness)
    if kind == "chopsticks" or rng.random() < 0.25:
        handle_color = (
            blend_colors((30, 22, 20), (226, 190, 136), rng.random()) if rng.random() < 0.7 else rng.uniform(20, 245, 3)
        )
        is_covered = along > (-1 if kind == "chopsticks" or rng.random() < 0.3 else 10.5)
        colors = np.where(
            is_covered[..., None], handle_color * (1 - 0.25 * position.clip(-1, 1)[..., None] ** 2), colors
        )
    colors = colors * (0.6 + inset / 0.3).clip(0.6, 1)[..., None]
    return np.dstack([colors, (inset / _SPRITE_CELL_CM + 0.5).clip(0, 1)]).astype(np.float32)


def add_utensil(canvas: Canvas, kind: str, tip: np.ndarray, axis: np.ndarray, scale: float = 1) -> np.ndarray:
    """Draw the utensil `kind` from the point `tip` along the vector `axis`, and return its visible pixels."""
    scale *= canvas.rng.uniform(0.94, 1.06)
    along = axis / np.linalg.norm(axis) * UTENSIL_LENGTHS_CM[kind] * scale
    across = np.cross(axis, UP)
    across *= UTENSIL_HALF_WIDTH_CM * scale / np.linalg.norm(across)
    corners = tip + np.array([-across, across, along + across, along - across])
    return canvas.add_sprite(cv2.GaussianBlur(_draw_utensil(canvas.rng, kind), (3, 3), 0.7), corners)


def add_can(canvas: Canvas, center: complex, scale: float) -> None:
    """Draw a can of 330 ml that stands at `center`."""
    rng = canvas.rng
    radius, height = CAN_RADIUS_CM * scale, CAN_HEIGHT_CM * scale
    metal = np.full(3, rng.uniform(165, 215), np.float32)
    label = generate_glaze(rng, rng.choice(_CAN_COLORS) if rng.random() < 0.7 else rng.uniform(15, 245, 3))
    lettering = 4 * generate_noise(rng, label.shape[:2], 7, 1.2) - 1.5
    label[25:70] = blend_colors(label, rng.choice([(245, 245, 245), (240, 200, 40)]), lettering)[25:70]
    label[:3] = label[-4:] = metal
    body = Profile.from_cone(0, height, radius, radius)
    canvas.add_shadow(body.compute_outline(center))
    mask = add_wall(canvas, body, center, label, 0.9)
    mask &= np.abs(canvas.table_points + canvas.slopes * height - center) < radius
    points = (canvas.locate_points(height, mask) - center) / scale * np.exp(2j * np.pi * rng.random())
    distances = np.abs(points)
    shade = np.interp(distances, (0, 2.1, 2.35, 2.55, 2.7, 2.8), (0.9, 1, 0.5, 1.2, 1.1, 0.6))
    shade *= np.where(np.abs(np.hypot(points.real / 1.2, (points.imag + 0.7) / 1.7) - 0.45) < 0.14, 0.7, 1)
    shade *= np.where(np.hypot(points.real / 1.1, (points.imag - 1.2) / 0.7) < 1, 0.15, 1)
    colors = np.where(distances[:, None] < 2.8, metal * shade[:, None], 0.9 * label[10, 0])
    canvas.paint_pixels(mask, height, colors, UP, 0.5)


def add_mug(canvas: Canvas, center: complex, scale: float) -> None:
    """Draw an empty mug, about 8.2 cm wide and 9.5 cm high, that stands at `center`, its handle off the origin."""
    rng = canvas.rng
    wall = 0.4 * scale
    radius = MUG_RADIUS_CM * scale * rng.uniform(0.94, 1.04) - wall
    mug = RevolvedVessel(Profile.from_cone(wall, rng.uniform(8.8, 10.2) * scale, radius, radius), wall, wall)
    color = sample_glaze_color(rng).astype(np.float32)
    add_handle(canvas, mug, color, np.angle(center) + rng.uniform(-2, 2), center)
    add_opaque_vessel(canvas, mug, generate_glaze(rng, color), generate_glaze(rng, color, 0), center)


def add_hand(canvas: Canvas, fingertip: complex, direction: complex, height: float, scale: float) -> None:
    """Draw an adult's hand, palm down, with its middle fingertip at `fingertip` on a surface at `height`.

    The arm extends along the unit vector `direction`.
    """
    rng = canvas.rng
    scale *= rng.uniform(0.92, 1.08)
    spread, curl = rng.uniform(0.8, 1.2), rng.uniform(0, 1.2)
    # Each limb is a row of spheres between two tuples of across, behind, height and radius.
    limbs: list[tuple[tuple[float, ...], tuple[float, ...], int]] = [
        ((x, 17, 1.8, 2.1), (1.2 * x, 30, 2.4, 2.7), 9) for x in (-0.9, 0.9)
    ]
    for (knuckle_x, knuckle_y), (tip_x, tip_y), radius in _FINGERS:
        knuckle = (knuckle_x, knuckle_y, 1.9 + curl / 2, 1.2 * radius)
        joint = ((knuckle_x + tip_x * spread) / 2, (knuckle_y + tip_y) / 2, 1.5 + curl, radius)
        tip = (tip_x * spread, tip_y + 0.8, 0.7, 0.8 * radius)
        limbs += [(tip, joint, 10), (joint, knuckle, 8), (knuckle, (0.35 * knuckle_x, 17, 1.9, 2), 8)]
    across, behind, heights, radii = scale * np.vstack([np.linspace(*limb) for limb in limbs]).T
    points = fingertip + direction * (behind + 1j * rng.choice([-1, 1]) * across)
    color = blend_colors(*_SKIN_COLORS, rng.random() ** 1.5)
    canvas.add_spheres(np.column_stack([points.real, points.imag, height + heights]), radii, color, 0.1)

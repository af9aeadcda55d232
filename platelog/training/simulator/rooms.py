"""First-person scenes without food, built from boxes. In metres: x to the right, y up from the floor, z ahead."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from platelog.training.simulator.surface import blend_colors, generate_noise, pick_random

_Interval = tuple[float, float]
_WALL_COLORS = [(226, 220, 206), (204, 214, 220), (214, 220, 204), (232, 230, 226)]
_FLOOR_COLORS = [(170, 128, 86), (150, 150, 152), (196, 168, 128)]
_DESK_COLORS = [(196, 160, 116), (226, 224, 220), (130, 94, 66)]
_PAINT_COLORS = [(150, 72, 58), (70, 96, 136), (196, 168, 112), (86, 120, 96), (120, 116, 122), (206, 196, 180)]
_WHITE = (255, 255, 255)


class _Canvas:
    """An image in one-point perspective. It has no depth buffer, so objects must be drawn from far to near."""

    def __init__(self, rng: Generator, size: tuple[int, int]) -> None:
        self.rng = rng
        self._focal_pixels = 0.7 * size[0]
        self._camera_position = np.array([rng.uniform(-0.25, 0.25), 1.3, 0])
        self._vanishing_point = size * rng.uniform((0.42, 0.36), (0.58, 0.46))
        haze = np.linspace(0, 2.2, size[1])[:, None] + 0.3 * generate_noise(rng, size[::-1], size[0] / 12, 3)
        self.image = blend_colors((112, 164, 226), (232, 238, 244), haze).astype(np.uint8)

    def _project_points(self, points: ArrayLike) -> np.ndarray:
        offsets = np.asarray(points) - self._camera_position
        pixels = self._vanishing_point + self._focal_pixels * offsets[..., :2] * (1, -1) / offsets[..., 2:]
        return pixels.astype(np.int32)

    def draw_box(self, xs: _Interval, ys: _Interval, zs: _Interval, color: ArrayLike) -> None:
        """Draw the visible faces of the axis-aligned box that spans `xs`, `ys` and `zs`."""
        x = np.clip(self._camera_position[0], min(xs), max(xs))
        y = np.clip(self._camera_position[1], *ys)
        corners = ((0, 0), (0, 1), (1, 1), (1, 0))
        side_face = [(x, ys[i], zs[j]) for i, j in corners] if x in xs else []
        horizontal_face = [(xs[i], y, zs[j]) for i, j in corners] if y in ys else []
        front_face = [(xs[i], ys[j], zs[0]) for i, j in corners]
        for face, brightness in ((side_face, 0.8), (horizontal_face, 1), (front_face, 0.9)):
            if face:
                face_color = (np.array(color) * brightness).tolist()
                cv2.fillConvexPoly(self.image, self._project_points(face), face_color, cv2.LINE_AA)

    def draw_foliage(self, center: tuple[float, float, float], radius: float) -> None:
        leaf_radius = int(self._focal_pixels * radius / 7 / center[2]) + 1
        for offset in self.rng.normal(0, radius / 2.4, (130, 2)):
            brightness = 0.5 + 0.4 * offset[1] / radius + self.rng.normal(0, 0.18)
            color = blend_colors((36, 76, 36), (124, 168, 76), brightness)
            pixel = self._project_points(np.add(center, (*offset, 0))).tolist()
            cv2.circle(self.image, pixel, leaf_radius, color.tolist(), -1)

    def draw_room(self, half_width: float, depth: float) -> None:
        """Draw the walls, ceiling and floor of an empty room."""
        wall_color = self.rng.choice(_WALL_COLORS)
        floor_color = self.rng.choice(_FLOOR_COLORS)
        self.image[:] = wall_color * 0.92
        self.draw_box((-half_width, half_width), (2.6, 2.6), (0.2, depth), (238, 238, 234))
        for x in np.arange(-half_width, half_width - 0.01, 0.2):
            self.draw_box((x, x + 0.2), (0, 0), (0.2, depth), floor_color * self.rng.uniform(0.92, 1.05))
        for x in (-half_width, half_width):
            self.draw_box((x, x), (0, 2.6), (0.2, depth), wall_color)
            self.draw_box((x, x), (0, 0.12), (0.2, depth), _WHITE)

    def draw_window(self, x: float, z: float) -> None:
        self.draw_box((x - 0.55, x + 0.55), (0.95, 2.25), (z, z), _WHITE)
        for left in (x - 0.5, x + 0.02):
            for bottom in (1, 1.62):
                self.draw_box((left, left + 0.48), (bottom, bottom + 0.58), (z, z), (188, 222, 255))


def _draw_street(canvas: _Canvas) -> None:
    rng = canvas.rng
    canvas.draw_box((-60, 60), (0, 0), (0.5, 300), (176, 172, 164))  # Pavement.
    canvas.draw_box((-7, -1.3), (0, 0), (0.5, 300), (86, 88, 92))  # Road.
    for z in range(80, 0, -8):
        canvas.draw_box((-4.2, -4.05), (0, 0), (z - 3, z), (236, 236, 230))  # Road marking.
        for x in (-9, 3.5):  # A building on each side.
            floor_count = int(rng.integers(2, 5))
            color = rng.choice(_PAINT_COLORS) * 1.15
            canvas.draw_box((x, 3 * x), (0, 3 * floor_count + 0.6), (z - 7.5, z + 0.5), color)
            for floor, window in np.ndindex(floor_count, 3):
                near = z - 6.6 + 2.4 * window
                canvas.draw_box((x, x), (3 * floor + 1, 3 * floor + 2.6), (near, near + 1.2), (72, 92, 116))
        canvas.draw_box((-1.1, -1), (0, 4), (z, z + 0.1), (70, 58, 48))  # Tree.
        canvas.draw_foliage((-1.05, 4.2, z), 1.2)


def _draw_park(canvas: _Canvas) -> None:
    canvas.draw_box((-300, 300), (0, 0), (0.5, 200), (104, 150, 70))  # Grass.
    canvas.draw_box((-1, 1), (0, 0), (0.5, 200), (192, 180, 156))  # Path.
    for z in np.geomspace(60, 7, 20):  # Trees.
        x = canvas.rng.choice([-1, 1]) * canvas.rng.uniform(2.2, 2 + 0.6 * z)
        canvas.draw_box((x - 0.15, x + 0.15), (0, 3.5), (z, z + 0.2), (92, 70, 52))
        canvas.draw_foliage((x, 4, z), 2)


def _draw_corridor(canvas: _Canvas) -> None:
    canvas.draw_room(1.2, 13)
    canvas.draw_window(0, 13)
    door_color = canvas.rng.choice(_PAINT_COLORS)
    for z in np.arange(10.5, 0.8, -2.4) + canvas.rng.random():
        canvas.draw_box((-0.25, 0.25), (2.56, 2.6), (z, z + 0.7), _WHITE)  # Ceiling light.
        for x in (-1.2, 1.2):  # Frame, door and handle.
            canvas.draw_box((x, x), (0, 2.12), (z - 0.07, z + 0.97), _WHITE)
            canvas.draw_box((x, x), (0, 2.05), (z, z + 0.9), door_color)
            canvas.draw_box((0.95 * x, x), (1, 1.03), (z + 0.08, z + 0.2), (210, 210, 214))


def _draw_desk(canvas: _Canvas) -> None:
    rng = canvas.rng
    canvas.draw_room(2, 1.6)
    canvas.draw_box((-1, 1), (0.92, 0.95), (0.3, 1.25), rng.choice(_DESK_COLORS))
    # A monitor with a sidebar and lines of text.
    canvas.draw_box((-0.12, 0.12), (0.95, 0.96), (0.95, 1.1), (60, 60, 64))
    canvas.draw_box((-0.03, 0.03), (0.96, 1.2), (1.02, 1.05), (50, 50, 54))
    canvas.draw_box((-0.38, 0.38), (1.07, 1.53), (0.95, 0.98), (26, 26, 30))
    canvas.draw_box((-0.365, 0.365), (1.09, 1.515), (0.95, 0.95), _WHITE)
    canvas.draw_box((-0.365, -0.24), (1.09, 1.515), (0.95, 0.95), rng.choice(_PAINT_COLORS))
    for y in np.arange(1.12, 1.48, 0.025):
        canvas.draw_box((-0.2, rng.uniform(0, 0.33)), (y, y + 0.005), (0.95, 0.95), (120, 126, 140))
    # A keyboard and a book.
    canvas.draw_box((-0.26, 0.24), (0.95, 0.96), (0.65, 0.83), (40, 40, 44))
    for row, column in np.ndindex(5, 15):
        x, z = 0.032 * column - 0.248, 0.795 - 0.034 * row
        canvas.draw_box((x, x + 0.025), (0.96, 0.966), (z, z + 0.022), (96, 96, 102))
    canvas.draw_box((0.36, 0.56), (0.95, 0.97), (0.68, 0.95), rng.choice(_PAINT_COLORS))


def _draw_living_room(canvas: _Canvas) -> None:
    rng = canvas.rng
    sofa_color = rng.choice(_PAINT_COLORS)
    canvas.draw_room(2.6, 4.2)
    canvas.draw_window(-0.3, 4.2)
    canvas.draw_box((-1.4, 1), (0, 0), (1.9, 3.2), rng.choice(_PAINT_COLORS))  # Rug.
    canvas.draw_box((1.3, 2.3), (0, 2), (3.9, 4.2), (104, 72, 48))  # Bookcase.
    for shelf, book in np.ndindex(5, 14):
        x, y = 1.35 + 0.065 * book, 0.1 + 0.38 * shelf
        canvas.draw_box((x, x + 0.05), (y, y + rng.uniform(0.2, 0.3)), (3.9, 3.9), rng.choice(_PAINT_COLORS))
    canvas.draw_box((-2.15, -1.85), (0, 0.45), (3.6, 3.9), (180, 106, 76))  # Pot plant.
    canvas.draw_foliage((-2, 0.9, 3.7), 0.45)
    for x in (-1.3, -0.62, 0.06):
        canvas.draw_box((x, x + 0.66), (0.4, 0.92), (3.8, 4), sofa_color)
        canvas.draw_box((x, x + 0.66), (0.08, 0.45), (3.25, 3.8), sofa_color * 1.1)
    for x in (-1.52, 0.74):
        canvas.draw_box((x, x + 0.2), (0.05, 0.66), (3.2, 4), sofa_color * 0.9)


def render_room(rng: Generator, size: tuple[int, int]) -> np.ndarray:
    """Return an RGB image of `size` (width, height) of a street, a park, a corridor, a desk or a living room."""
    canvas = _Canvas(rng, size)
    draw_scene = pick_random(rng, (_draw_street, _draw_park, _draw_corridor, _draw_desk, _draw_living_room))
    draw_scene(canvas)
    # Uneven light and a little noise keep the flat faces from looking like a diagram.
    light = 1 + 0.05 * generate_noise(rng, size[::-1], size[0] / 3) + 0.012 * generate_noise(rng, size[::-1], 2)
    return cv2.convertScaleAbs(cv2.GaussianBlur(canvas.image, (3, 3), 0.7) * cv2.merge([light] * 3))


def render_random_room(seed: int, size: tuple[int, int] = (512, 384)) -> np.ndarray:
    """Return the RGB image, without food, that `render_room` draws for `seed`."""
    return render_room(np.random.default_rng(seed), size)

"""An image with a height buffer, on which solids are drawn analytically. Unlike a `Surface`, they may overhang.

Horizontal positions are complex numbers, x + iy, in cm. All rays point down, so the higher of two hits is the nearer.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from platelog.training.simulator.camera import Camera, Rays
from platelog.training.simulator.rendering import Portion, Shot
from platelog.training.simulator.sensor_noise import add_sensor_noise
from platelog.training.simulator.surface import generate_noise, sample_layer, sample_log_uniform
from platelog.training.simulator.tableware import TABLE_CELL_CM, sample_table_top

UP = np.array([0, 0, 1], np.float32)
_PLAIN_TABLE_PROBABILITY = 0.15


def compute_circle(radius: float, height: float, center: complex = 0) -> np.ndarray:
    """Return [points, 3] on the horizontal circle of `radius` around `center`, at `height`."""
    points = center + radius * np.exp(1j * np.linspace(0, 2 * np.pi, 48, endpoint=False))
    return np.column_stack([points.real, points.imag, np.full(len(points), height)])


def compute_normals(gradients: np.ndarray) -> np.ndarray:
    """Return the unit normals [..., 3] of a surface whose height has the complex `gradients`."""
    normal_z = 1 / np.sqrt(1 + gradients.real**2 + gradients.imag**2)
    return np.stack([-gradients.real * normal_z, -gradients.imag * normal_z, normal_z], -1)


class Canvas:
    """A random table top under a random lamp, seen by `camera`. `backgrounds` may serve as the table top."""

    def __init__(self, camera: Camera, rng: Generator, backgrounds: Sequence[np.ndarray]) -> None:
        self.camera = camera
        self.rng = rng
        self.rays = Rays.from_camera(camera)
        x, y, z = cv2.split(self.rays.directions)
        self.slopes = (x / z + 1j * (y / z)).astype(np.complex64)
        """The horizontal displacement of each ray for 1 cm of height."""
        self.table_points = complex(*self.rays.origin[:2]) - self.slopes * self.rays.origin[2]
        self.heights = np.zeros_like(z)
        self.view_direction = self.rays.origin / np.linalg.norm(self.rays.origin)
        bearing = rng.uniform(0, 2 * np.pi)
        lamp = np.array([np.cos(bearing), np.sin(bearing), rng.uniform(0.9, 3)], np.float32)
        self.lamp = lamp / np.linalg.norm(lamp)
        self._direct_fraction = rng.uniform(0.2, 0.5)
        self._shadow_sigma = sample_log_uniform(rng, 0.006, 0.035) * max(camera.size)
        self._windows = rng.normal((0, 0, 0.7), 0.7, (2, 3)).astype(np.float32)
        self.image = self._render_table(backgrounds)

    def _render_table(self, backgrounds: Sequence[np.ndarray]) -> np.ndarray:
        rng = self.rng
        if rng.random() < _PLAIN_TABLE_PROBABILITY:
            color = (rng.uniform(30, 235) + rng.normal(0, 14, 3)).clip(0, 255).astype(np.float32)
            return color * (1 + 0.012 * generate_noise(rng, self.heights.shape, 3))[..., None]
        transform = complex(np.exp(2j * np.pi * rng.random())) / (TABLE_CELL_CM * rng.uniform(0.3, 1))
        cells = self.table_points * transform + complex(*rng.uniform(50, 300, 2))
        cells = cv2.merge([cells.real, cells.imag])
        return sample_layer(sample_table_top(rng, backgrounds), cells, cv2.INTER_LINEAR, cv2.BORDER_REFLECT)

    def locate_points(self, heights: np.ndarray | float, mask: np.ndarray) -> np.ndarray:
        """Return the position of each ray in `mask` when it has descended to `heights`."""
        return self.table_points[mask] + self.slopes[mask] * heights

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Return the pixel (column, row) of each of `points` [count, 3]."""
        return cv2.perspectiveTransform(points[None].astype(float), self.camera.matrix)[0]

    def add_shadow(self, points: np.ndarray, opacity: ArrayLike = 1) -> None:
        """Darken the table by the shadow of the convex hull of `points` [count, 3]. `opacity` may be an RGB triple."""
        cast_points = points - points[:, 2:] * self.lamp / self.lamp[2]
        # The lower half of a solid also blocks the ambient light under it.
        covered_points = points[points[:, 2] <= np.median(points[:, 2])] * (1, 1, 0)
        shadow = np.zeros([side // 4 for side in self.heights.shape], np.float32)
        for outline, strength in ((cast_points, self._direct_fraction), (covered_points, 0.45)):
            hull = cv2.convexHull(np.rint(4 * self.project_points(outline) - 6).astype(np.int32))
            layer = cv2.fillConvexPoly(np.zeros_like(shadow), hull, (strength,), shift=4)
            shadow += (1 - shadow) * cv2.GaussianBlur(layer, (0, 0), max(self._shadow_sigma / 4, 0.7))
        shadow = cv2.resize(shadow, self.camera.size) * (self.heights == 0)
        self.image *= cv2.merge([1 - shadow * value for value in np.broadcast_to(opacity, 3).tolist()])

    def compute_light(self, normals: np.ndarray) -> np.ndarray:
        """Return the fraction of full light on surfaces with `normals`. It is 1 on a horizontal one."""
        direct = ((normals @ self.lamp + 0.3) / (self.lamp[2] + 0.3)).clip(0, 1.1)
        return (1 - self._direct_fraction) * (0.84 + 0.16 * normals[..., 2]) + self._direct_fraction * direct

    def compute_highlights(self, normals: np.ndarray) -> np.ndarray:
        """Return the specular reflection, from 0 to about 1, of the lamp and two windows on surfaces with `normals`."""
        highlights = np.zeros(normals.shape[:-1], np.float32)
        for light, sharpness in zip((self.lamp, *self._windows), (150, 60, 25), strict=True):
            halfway = light / np.linalg.norm(light) + self.view_direction
            alignment = normals @ (halfway / np.linalg.norm(halfway))
            highlights += (1 + sharpness * (alignment - 1)).clip(0) ** 2 * (sharpness / 150) ** 0.7
        return highlights * (8 * (1 - normals[..., 2])).clip(0.15, 1)

    def paint_pixels(
        self, mask: np.ndarray, heights: np.ndarray | float, colors: np.ndarray, normals: np.ndarray, gloss: float
    ) -> None:
        """Overwrite the pixels in `mask` with a lit surface. The other arrays have one entry a pixel, or one in all."""
        highlights = np.asarray(gloss * self.compute_highlights(normals)).clip(0, 1)
        light = np.asarray(self.compute_light(normals) * (1 - highlights))
        self.image[mask] = colors * light[..., None] + 255 * highlights[..., None]
        self.heights[mask] = heights

    def add_spheres(self, centers: np.ndarray, radii: np.ndarray, color: np.ndarray, gloss: float) -> np.ndarray:
        """Draw the smoothed union of spheres with `centers` [count, 3] and `radii`, and return its visible pixels."""
        axes = np.linalg.inv(self.camera.matrix[:, :3]).T[:2]
        pixel_sizes = np.linalg.norm(axes[0]) * (centers @ self.camera.matrix[2, :3] + self.camera.matrix[2, 3])
        axes = np.vstack([axes / np.linalg.norm(axes[0]), self.view_direction]).astype(np.float32)
        heights, normals = self.heights.copy(), np.zeros_like(self.image)
        columns, rows = (np.arange(side, dtype=np.float32) for side in self.camera.size)
        spheres = np.column_stack([self.project_points(centers), radii / pixel_sizes, centers[:, 2], radii])
        for x, y, extent, height, radius in spheres.tolist():
            window = np.s_[
                slice(*rows.searchsorted((y - extent, y + extent))),
                slice(*columns.searchsorted((x - extent, x + extent))),
            ]
            across, down = np.meshgrid((columns[window[1]] - x) / extent, (rows[window[0]] - y) / extent)
            if across.size:
                squared_front = 1 - across**2 - down**2
                sphere_normals = cv2.transform(cv2.merge([across, down, np.sqrt(squared_front.clip(0))]), axes.T)
                sphere_heights = height + radius * sphere_normals[..., 2]
                is_visible = (squared_front > 0) & (sphere_heights > heights[window])
                np.copyto(heights[window], sphere_heights, where=is_visible)
                cv2.copyTo(sphere_normals, is_visible.view(np.uint8), normals[window])
        mask = heights > self.heights
        normals = cv2.blur(normals, (5, 5))[mask]
        normals = normals / (np.linalg.norm(normals, axis=-1, keepdims=True) + 1e-6)
        self._add_drop_shadow(mask.astype(np.float32), float(np.median(radii / pixel_sizes)) / 2)
        self.paint_pixels(mask, heights[mask], color, normals, gloss)
        return mask

    def add_sprite(self, sprite: np.ndarray, corners: np.ndarray) -> np.ndarray:
        """Draw the flat RGBA `sprite`, with alpha from 0 to 1, and return its visible pixels.

        `corners` [4, 3] are the positions of its top left, top right, bottom right and bottom left.
        """
        row_count, column_count = sprite.shape[:2]
        source = np.array([(0, 0), (column_count, 0), (column_count, row_count), (0, row_count)], np.float32) - 0.5
        homography = cv2.getPerspectiveTransform(source, self.project_points(corners).astype(np.float32))
        warped = cv2.warpPerspective(sprite, homography, self.camera.size)
        normal = np.cross(corners[1] - corners[0], corners[3] - corners[0]).astype(np.float32)
        depth = float((corners[0] - self.rays.origin) @ normal) / (self.rays.directions @ normal)
        heights = self.rays.origin[2] + depth * self.rays.directions[..., 2]
        alpha = warped[..., 3] * (heights > self.heights)
        self._add_drop_shadow(alpha, 0.01 * max(self.camera.size))
        covered = alpha > 0
        self.image[covered] += alpha[covered, None] * (warped[covered, :3] - self.image[covered])
        mask = alpha > 0.5
        self.heights[mask] = heights[mask]
        return mask

    def _add_drop_shadow(self, alpha: np.ndarray, offset_pixels: float) -> None:
        x, y = -offset_pixels * self.lamp[:2] / self.lamp[2]
        shadow = cv2.warpAffine(alpha, np.array([[1, 0, x], [0, 1, y + offset_pixels]], float), self.camera.size)
        kernel_size = (2 * round(offset_pixels) + 1,) * 2
        self.image *= cv2.merge([1 - 0.4 * cv2.blur(shadow, kernel_size)] * 3)

    def make_shot(
        self,
        dish_mask: np.ndarray,
        dish_kind: str,
        dish_cm: float,
        elevation: float,
        food: tuple[Portion, np.ndarray] | None = None,
        drink_level: float = np.nan,
        cm_per_unit: float = 1,
    ) -> Shot:
        """Return the image, with sensor noise, as a shot of one dish.

        `food` is a portion, and for each pixel the height over which its ray is inside that portion. `cm_per_unit`
        scales the lengths of the canvas.
        """
        rays = self.rays
        food_heights = food[1] if food else np.zeros_like(self.heights)
        path_per_height = cm_per_unit * rays.lengths / -rays.directions[..., 2]
        return Shot(
            image=add_sensor_noise(cv2.GaussianBlur(self.image, (3, 3), 0.5), self.rng),
            foods=(food[0],) if food and food_heights.any() else (),
            food_mask=(food_heights > 0).astype(np.uint8),
            dish_mask=dish_mask.astype(np.uint8),
            dish_cm=(dish_cm,),
            dish_kinds=(dish_kind,),
            elevation=elevation,
            depth=cm_per_unit * rays.compute_depth(self.heights),
            rise=self.heights * path_per_height,
            thickness=food_heights * path_per_height,
            footprint=rays.cross_sections * (cm_per_unit * rays.compute_depth(self.heights - food_heights / 2)) ** 2,
            drink_levels=(drink_level,),
        )

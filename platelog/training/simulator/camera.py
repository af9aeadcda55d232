"""A pinhole camera above a surface, and the intersections of its rays with that surface."""

from dataclasses import dataclass

import cv2
import numpy as np

from platelog.training.simulator.surface import Surface, sample_layer

_MARCH_STEP_CM = 0.3
_BISECTION_COUNT = 4
_MAX_DISTANCE_CM = 1e4
_CHORD_STEP_COUNT = 24
_REMAP_ROW_LENGTH = 256  # cv2.remap accepts no side over 32,767, so a long list of rays is folded into rows.


def compute_min_focal_length(size: tuple[int, int], elevation: float, roll: float, distortion: float = 0) -> float:
    """Return the shortest focal length, as a multiple of the long side of `size`, that excludes the horizon.

    Only the table is modelled, so every ray must point down. `elevation` and `roll` are in degrees.
    """
    vertical_axis = np.abs([np.sin(np.radians(roll)), np.cos(np.radians(roll))])
    half_height = (1 + distortion) * vertical_axis @ size / (2 * max(size))
    return float(half_height / np.tan(np.radians(elevation - 4)))


@dataclass(frozen=True)
class Camera:
    """`matrix` projects a point (x, y, height, 1) to a homogeneous pixel. `size` is the image's width and height."""

    matrix: np.ndarray
    size: tuple[int, int]

    @classmethod
    def from_points(
        cls,
        points: np.ndarray,
        size: tuple[int, int],
        elevation: float,
        roll: float,
        fill_fraction: float,
        focal_length: float = 0.95,
        aim_offset_cm: tuple[float, ...] = (0, 0, 0),
        min_height_cm: float = 0,
    ) -> "Camera":
        """Return the nearest camera, at least `min_height_cm` high, whose image `points` fill up to `fill_fraction`.

        It aims `aim_offset_cm` from the middle of `points`. `elevation` and `roll` are in degrees, and
        `focal_length` is a multiple of the image's long side.
        """
        sin, cos = np.sin(np.radians(elevation)), np.cos(np.radians(elevation))
        rotation = np.vstack([cv2.getRotationMatrix2D((0, 0), roll, 1), (0, 0, 1)])
        axes = rotation @ [[1, 0, 0], [0, sin, -cos], [0, -cos, -sin]]
        center = np.array(size) / 2
        focal_pixels = focal_length * max(size)
        # Perspective enlarges the near side, so the camera aims a little short of the middle.
        target = (points.min(0) + points.max(0)) / 2 + (0, 2 * cos, 0) + aim_offset_cm
        camera_points = (points - target) @ axes.T
        distances = np.abs(camera_points[:, :2]) * focal_pixels / (fill_fraction * center) - camera_points[:, 2:]
        distance = max(distances.max(), (min_height_cm - target[2]) / sin)
        intrinsics = np.array([[focal_pixels, 0, center[0]], [0, focal_pixels, center[1]], [0, 0, 1]])
        return cls(intrinsics @ np.column_stack([axes, (0, 0, distance) - axes @ target]), size)

    def intersect_plane(self, height_cm: float) -> np.ndarray:
        """Return the x and y at which each pixel's ray crosses the horizontal plane at `height_cm`."""
        homography = np.column_stack([self.matrix[:, :2], self.matrix[:, 2] * height_cm + self.matrix[:, 3]])
        pixels = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in self.size)))
        return cv2.perspectiveTransform(pixels, np.linalg.inv(homography))

    def trace_surface(self, surface: Surface) -> tuple[np.ndarray, np.ndarray]:
        """Return the cell (column, row) of `surface` that each pixel sees and the height there, by ray marching.

        `Rays.intersect_surface` is exact at any tilt, but the images of `MealTable` must not change by a pixel.
        """
        ground_cells, raised_cells = (self.intersect_plane(height) / surface.cell_cm for height in (0, 1))
        cells_per_cm = raised_cells - ground_cells
        ground_cells += np.array([len(surface.xs) // 2, len(surface.ys) // 2], np.float32)

        # Find the highest step at which each ray is inside a solid, then refine the height by bisection.
        hit_heights = np.zeros(ground_cells.shape[:2], np.float32)
        for level in np.arange(_MARCH_STEP_CM, surface.height.max(), _MARCH_STEP_CM).tolist():
            cells = cv2.scaleAdd(cells_per_cm, level, ground_cells)
            hit_heights[sample_layer(surface.height, cells, cv2.INTER_LINEAR) >= level] = level
        for bisection in range(1, _BISECTION_COUNT + 1):
            higher = hit_heights + _MARCH_STEP_CM / 2**bisection
            cells = ground_cells + cells_per_cm * cv2.merge([higher, higher])
            np.copyto(hit_heights, higher, where=sample_layer(surface.height, cells, cv2.INTER_LINEAR) >= higher)
        return ground_cells + cells_per_cm * cv2.merge([hit_heights, hit_heights]), hit_heights


@dataclass(frozen=True)
class Rays:
    """The ray of each pixel, starting at `origin`."""

    origin: np.ndarray
    directions: np.ndarray
    """[height, width, 3]: the displacement along each ray for 1 cm of depth."""
    lengths: np.ndarray
    """The norm of each direction."""
    cross_sections: np.ndarray
    """The area of each pixel across its ray at a depth of 1 cm, in square cm."""

    @classmethod
    def from_camera(cls, camera: Camera, barrel_distortion: float = 0) -> "Rays":
        """Return rays whose corners see `1 + barrel_distortion` times as far from the axis as a pinhole's would."""
        inverse_projection = np.linalg.inv(camera.matrix[:, :3])
        width, height = camera.size
        x, y = (np.arange(side, dtype=np.float32) - side / 2 for side in camera.size)
        distortion = (x**2 + y[:, None] ** 2) * (4 * barrel_distortion / (width**2 + height**2))
        pixels = cv2.merge([width / 2 + x * (1 + distortion), height / 2 + y[:, None] * (1 + distortion)])
        directions = cv2.transform(pixels, inverse_projection)
        lengths = np.sqrt(np.einsum("...i,...i", directions, directions))
        determinant = float(abs(np.linalg.det(inverse_projection)))
        cross_sections = (1 + distortion) * (1 + 3 * distortion) * determinant / lengths
        origin = (-inverse_projection @ camera.matrix[:, 3]).astype(np.float32)
        return cls(origin, directions, lengths, cross_sections)

    def compute_depth(self, heights: np.ndarray | float) -> np.ndarray:
        """Return the depth in cm, along the optical axis, at which each ray has descended to `heights`."""
        return (heights - self.origin[2]) / self.directions[..., 2]

    def locate_cells(self, surface: Surface, heights: np.ndarray) -> np.ndarray:
        """Return the cell (column, row) of `surface` that is under each ray when it has descended to `heights`."""
        depth = self.compute_depth(heights) / surface.cell_cm
        origin_cell = (self.origin[:2] - (surface.xs[0], surface.ys[0])) / surface.cell_cm
        return cv2.merge([self.directions[..., axis] * depth + float(origin_cell[axis]) for axis in (0, 1)])

    def intersect_surface(self, surface: Surface) -> np.ndarray:
        """Return the height at which each ray first meets `surface`. All rays must start above it and point down.

        Rays of one bearing share a line of cells that starts under the origin. Each cell occludes the table up to
        some distance, and a ray stops at the first cell that occludes the point where it would reach the table.
        Unlike ray marching, this misses no thin wall.
        """
        x, y, origin_height = self.origin.tolist()
        offsets = (y - surface.ys[::4, None]) + 1j * (surface.xs[::4] - x)
        distances, angles = np.abs(offsets), np.angle(offsets)
        margin = 6 * surface.cell_cm
        angle_step = surface.cell_cm / (0.8 * distances.max())
        radii = np.arange(max(distances.min() - margin, 0.01), distances.max() + margin, surface.cell_cm)
        radii = np.r_[0, radii, _MAX_DISTANCE_CM].astype(np.float32)
        bearings = np.arange(angles.min() - 8 * angle_step, angles.max() + 8 * angle_step, angle_step)
        bearings = bearings[:, None].astype(np.float32)
        lines = [x - surface.xs[0] + radii * np.sin(bearings), y - surface.ys[0] - radii * np.cos(bearings)]
        heights = sample_layer(surface.height, cv2.merge(lines) / surface.cell_cm, cv2.INTER_LINEAR)
        occluded_distances = radii * origin_height / (origin_height - heights)

        across, ahead = self.directions[..., 0], -self.directions[..., 1]
        table_distances = (np.hypot(across, ahead) * self.compute_depth(0)).clip(1e-3, _MAX_DISTANCE_CM - 1)
        rows = np.rint((np.arctan2(across, ahead) - bearings[0]) / angle_step).clip(0, len(bearings) - 1).astype(float)
        # One binary search serves all bearings, because each row's distances are offset beyond the previous row's.
        row_offset = 2 * _MAX_DISTANCE_CM
        horizon = np.maximum.accumulate(occluded_distances, axis=1) + row_offset * np.arange(len(bearings))[:, None]
        indices = horizon.ravel().searchsorted(table_distances + row_offset * rows)
        near, far = occluded_distances.take(indices - 1), occluded_distances.take(indices)
        low, high = heights.take(indices - 1), heights.take(indices)
        return low + (high - low) * (table_distances - near) / (far - near)

    def compute_thickness(self, surface: Surface, hit_heights: np.ndarray, food_mask: np.ndarray) -> np.ndarray:
        """Return the cm of each ray that are inside food, from `hit_heights` down to the table; 0 off `food_mask`."""
        thickness = np.zeros_like(hit_heights)
        indices = np.flatnonzero(food_mask)
        if len(indices):
            row_count = -(-len(indices) // _REMAP_ROW_LENGTH)
            indices = np.resize(indices, (row_count, _REMAP_ROW_LENGTH))
            directions = self.directions.reshape(-1, 3)[indices]
            rays = Rays(self.origin, directions, self.lengths.take(indices), self.cross_sections.take(indices))
            thickness.put(indices, rays._compute_chord_lengths(surface, hit_heights.take(indices)))
        return thickness

    def _compute_chord_lengths(self, surface: Surface, hit_heights: np.ndarray) -> np.ndarray:
        food_base = np.where(surface.food_labels, surface.vessel_height, surface.height)
        ground_cells = self.locate_cells(surface, 0 * hit_heights)
        hit_cells = self.locate_cells(surface, hit_heights)
        step = np.maximum(hit_heights, 1e-3) / _CHORD_STEP_COUNT
        height_in_food = np.zeros_like(hit_heights)
        for index in range(_CHORD_STEP_COUNT):
            fraction = (index + 0.5) / _CHORD_STEP_COUNT
            cells = cv2.addWeighted(hit_cells, fraction, ground_cells, 1 - fraction, 0)
            step_base = index * step
            for layer, sign in ((surface.height, 1), (food_base, -1)):
                above_step_base = (sample_layer(layer, cells, cv2.INTER_LINEAR) - step_base).clip(0)
                height_in_food += sign * np.minimum(above_step_base, step)
        return height_in_food.clip(0) * self.lengths / -self.directions[..., 2]

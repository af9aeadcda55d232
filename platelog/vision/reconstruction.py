"""3D reconstruction: from a depth map to a point cloud over the plate's plane, a closed mesh, and its volume."""

from dataclasses import dataclass

import numpy as np

from platelog.vision.detection import compute_patch_centers
from platelog.vision.rims import Rim

_MIN_TILT_DEGREES = 5.0


@dataclass(frozen=True)
class FoodMesh:
    """Two grids of points [rows, columns, 3] that coincide outside the food, and so enclose it.

    The third coordinate is the height above the plate's plane. Lengths are in crop widths.
    """

    front: np.ndarray
    """Where each camera ray enters the food."""
    back: np.ndarray
    """Where it leaves the food."""

    @classmethod
    def from_depth(cls, entry_distance: np.ndarray, thickness: np.ndarray, rim: Rim) -> "FoodMesh":
        """Return the mesh for two square maps of distances along the camera's rays.

        Each ray enters the food `entry_distance` before it meets the plane, and stays inside for `thickness`.
        """
        side = len(entry_distance)
        # A border without thickness closes the mesh at the crop's edge too.
        entry_distance = np.pad(entry_distance, 1, "edge")
        thickness = np.pad(thickness, 1)
        # Pixel positions as complex numbers, rotated so that the rim's major axis is real.
        pixels = (compute_patch_centers(side + 2) - 0.5) @ (1, 1j) * (side + 2) / side
        pixels = pixels * np.exp(-1j * rim.rotation_radians)

        tilt = np.radians(max(rim.tilt_degrees, _MIN_TILT_DEGREES))
        plane_points = np.stack([pixels.real, pixels.imag / np.sin(tilt), np.zeros(pixels.shape)], -1)
        to_camera = np.array([0, np.cos(tilt), np.sin(tilt)])
        return cls(
            front=plane_points + entry_distance[..., None] * to_camera,
            back=plane_points + (entry_distance - thickness)[..., None] * to_camera,
        )

    def build_triangles(self) -> np.ndarray:
        """Return the surface as triangles [n, 3 vertices, 3 coordinates] whose normals all point outwards."""
        return np.concatenate([_build_grid_triangles(self.front), _build_grid_triangles(self.back)[:, ::-1]])

    def compute_volume(self) -> float:
        """Return the volume in cubed crop widths: the signed sum of the tetrahedra from the origin to each triangle."""
        first, second, third = self.build_triangles().swapaxes(0, 1)
        return float(np.sum(first * np.cross(second, third)) / 6)


def _build_grid_triangles(grid: np.ndarray) -> np.ndarray:
    top_left, top_right = grid[:-1, :-1], grid[:-1, 1:]
    bottom_left, bottom_right = grid[1:, :-1], grid[1:, 1:]
    upper = np.stack([top_left, top_right, bottom_right], 2)
    lower = np.stack([top_left, bottom_right, bottom_left], 2)
    return np.stack([upper, lower]).reshape(-1, 3, 3)

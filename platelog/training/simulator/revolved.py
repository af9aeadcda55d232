"""Bowls, mugs and cans as solids of revolution, whose volumes and intersections with rays have closed forms."""

from dataclasses import dataclass

import numpy as np

from platelog.training.simulator.canvas import UP, Canvas, compute_circle
from platelog.training.simulator.glazes import sample_glaze


@dataclass(frozen=True)
class Profile:
    """A convex stack of truncated cones that widens upwards, with `radii` at ascending `heights`, in cm."""

    heights: np.ndarray
    radii: np.ndarray

    @classmethod
    def from_cone(cls, bottom: float, top: float, bottom_radius: float, top_radius: float) -> "Profile":
        """Return one truncated cone between the heights `bottom` and `top`."""
        return cls(np.array([bottom, top]), np.array([bottom_radius, top_radius]))

    @property
    def bottom(self) -> float:
        return float(self.heights[0])

    @property
    def top(self) -> float:
        return float(self.heights[-1])

    @property
    def top_radius(self) -> float:
        return float(self.radii[-1])

    def compute_radius(self, height: float) -> float:
        """Return the radius at `height`."""
        return float(np.interp(height, self.heights, self.radii))

    def compute_volume_ml(self, level: float) -> float:
        """Return the volume below the height `level`."""
        heights = np.minimum(self.heights, level)
        radii = np.interp(heights, self.heights, self.radii)
        return float(np.pi / 3 * np.diff(heights) @ (radii[:-1] ** 2 + radii[:-1] * radii[1:] + radii[1:] ** 2))

    def find_level(self, fill_fraction: float) -> float:
        """Return the height below which `fill_fraction` of the volume lies."""
        levels = np.linspace(self.bottom, self.top, 48)
        volumes = [self.compute_volume_ml(level) for level in levels]
        return float(np.interp(fill_fraction * volumes[-1], volumes, levels))

    def compute_outline(self, center: complex = 0) -> np.ndarray:
        """Return [points, 3] on the surface, when the axis is at `center`."""
        return np.vstack([compute_circle(*ring, center) for ring in zip(self.radii, self.heights, strict=True)])

    def intersect_rays(self, table_points: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and highest height at which each ray is inside. The first is not less on a miss.

        At height z, a ray is at `table_points + z * slopes` from the axis. The solid is convex, so it is the
        intersection of its extended cones, each of which gives a quadratic inequality in z.
        """
        slope_squared = slopes.real**2 + slopes.imag**2
        product = table_points.real * slopes.real + table_points.imag * slopes.imag
        distance_squared = table_points.real**2 + table_points.imag**2
        low, high = np.full_like(product, self.bottom), np.full_like(product, self.top)
        flares = np.diff(self.radii) / np.diff(self.heights)
        for flare, radius in np.column_stack([flares, self.radii[:-1] - flares * self.heights[:-1]]).tolist():
            quadratic, linear = slope_squared - flare**2, product - radius * flare
            quadratic[np.abs(quadratic) < 1e-6] = 1e-6
            root = np.sqrt(np.maximum(linear**2 - quadratic * (distance_squared - radius**2), 0))
            np.maximum(low, (-linear - root) / quadratic, out=low)
            # A ray that is steeper than the cone never leaves it on the way up.
            np.minimum(high, np.where(quadratic > 0, (root - linear) / quadratic, high), out=high)
        return low, high

    def compute_normals(self, points: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """Return the smoothed outward normals [count, 3] of the wall at the complex `points` and `heights`."""
        middles = (self.heights[:-1] + self.heights[1:]) / 2
        tilts = np.interp(heights, middles, np.arctan2(np.diff(self.radii), np.diff(self.heights))).astype(np.float32)
        scale = np.cos(tilts) / (np.abs(points) + 1e-6)
        return np.stack([points.real * scale, points.imag * scale, -np.sin(tilts)], -1)


@dataclass(frozen=True)
class RevolvedVessel:
    """A vessel around `cavity`. `rim_cm` is the width of its flat rim, at least `wall_cm`."""

    cavity: Profile
    wall_cm: float
    rim_cm: float
    foot_cm: float = 0
    """The height of the ring on which it stands."""

    @property
    def body(self) -> Profile:
        heights = np.interp(self.cavity.heights, (self.cavity.bottom, self.cavity.top), (self.foot_cm, self.cavity.top))
        return Profile(heights, self.cavity.radii + self.wall_cm)

    @property
    def rim(self) -> Profile:
        radius = self.cavity.top_radius + self.rim_cm
        return Profile.from_cone(self.cavity.top - min(self.wall_cm, 0.3), self.cavity.top, radius, radius)

    def compute_outline(self, center: complex = 0) -> np.ndarray:
        """Return [points, 3] on the outside, when the axis is at `center`."""
        base = compute_circle(self.body.radii[0], 0, center)
        return np.vstack([base, self.body.compute_outline(center), self.rim.compute_outline(center)])


def add_wall(canvas: Canvas, profile: Profile, center: complex, glaze: np.ndarray, gloss: float) -> np.ndarray:
    """Draw the side of `profile` with its axis at `center`, and return the solid's visible pixels, top included."""
    low, high = profile.intersect_rays(canvas.table_points - center, canvas.slopes)
    mask = (high > low) & (high > canvas.heights)
    is_wall = mask & (high < profile.top)
    heights = high[is_wall]
    points = canvas.locate_points(heights, is_wall) - center
    colors = sample_glaze(glaze, 1 - heights / profile.top, points)
    normals = profile.compute_normals(points, heights)
    # The table reflects less light than the room, and a glazed upright wall mirrors windows as vertical streaks.
    colors *= (0.8 + 0.2 * heights / profile.top)[:, None]
    colors += (255 - colors) * (0.6 * gloss * compute_streaks(canvas, points))[:, None]
    canvas.paint_pixels(is_wall, heights, colors, normals, gloss)
    return mask


def compute_streaks(canvas: Canvas, points: np.ndarray) -> np.ndarray:
    """Return random reflections, from 0 to 1, that depend only on the bearing of the complex `points`."""
    bearings = np.arctan2(points.real, np.abs(points.imag))
    streaks = np.zeros_like(bearings)
    for bearing, width, strength in canvas.rng.uniform((-1.3, 0.03, 0.1), (1.3, 0.2, 0.9), (3, 3)).tolist():
        streaks = np.maximum(streaks, strength * (2 - 2 * np.abs(bearings - bearing) / width).clip(0, 1))
    return streaks


def add_opaque_vessel(
    canvas: Canvas, vessel: RevolvedVessel, outer_glaze: np.ndarray, inner_glaze: np.ndarray, center: complex = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the empty `vessel` with its axis at `center`, and return the masks of all of it and of its opening."""
    cavity, rim = vessel.cavity, vessel.rim
    gloss = canvas.rng.uniform(0.15, 0.9)
    canvas.add_shadow(vessel.compute_outline(center))
    mask = add_wall(canvas, vessel.body, center, outer_glaze, gloss) | add_wall(canvas, rim, center, inner_glaze, gloss)
    if vessel.foot_cm:
        radius = float(vessel.body.radii[0])
        foot = Profile.from_cone(0, vessel.foot_cm, radius, radius)
        low, high = foot.intersect_rays(canvas.table_points - center, canvas.slopes)
        is_foot = (high > low) & ~mask
        canvas.paint_pixels(is_foot, high[is_foot], 0.5 * outer_glaze[-1, 0], UP, 0)
        mask |= is_foot

    top_points = canvas.table_points + canvas.slopes * cavity.top - center
    distances = np.abs(top_points)
    opening = mask & (distances < cavity.top_radius)
    is_rim = mask & (distances < rim.top_radius) & ~opening
    points, across = top_points[is_rim], (distances[is_rim] - cavity.top_radius) / vessel.rim_cm
    tilts = 0.8 * (2 * across - 1) ** (3 if vessel.rim_cm < 1 else 15) - 0.15
    outward = points / distances[is_rim] * np.sin(tilts)
    colors = sample_glaze(inner_glaze, 1 - distances[is_rim] / rim.top_radius, points)
    canvas.paint_pixels(is_rim, cavity.top, colors, np.stack([outward.real, outward.imag, np.cos(tilts)], -1), gloss)

    heights, _ = cavity.intersect_rays(canvas.table_points[opening] - center, canvas.slopes[opening])
    heights = np.minimum(heights, cavity.top)
    points = canvas.locate_points(heights, opening) - center
    normals = -cavity.compute_normals(points, heights)
    normals[heights <= cavity.bottom] = UP
    insets = np.hypot(rim.top_radius - np.abs(points), cavity.top - heights) / np.hypot(rim.top_radius, cavity.top)
    colors = sample_glaze(inner_glaze, insets.astype(np.float32), points)
    colors *= compute_cavity_light(canvas, cavity, points, heights)[:, None]
    canvas.paint_pixels(opening, heights, colors, normals, gloss)
    return mask, opening


def compute_cavity_light(
    canvas: Canvas, cavity: Profile, points: np.ndarray, heights: np.ndarray | float
) -> np.ndarray:
    """Return the fraction of light that the rim of `cavity` lets through to the complex `points` at `heights`."""
    depths = cavity.top - heights
    exit_distances = np.abs(points + depths * complex(*canvas.lamp[:2] / canvas.lamp[2]))
    shadow = (0.5 + (exit_distances - cavity.top_radius) / (0.1 + 0.45 * depths)).clip(0, 1)
    return (1 - 0.2 * shadow) * (1 - 0.3 * depths / (depths + 1.5 * cavity.top_radius))


def add_handle(
    canvas: Canvas, vessel: RevolvedVessel, color: np.ndarray, bearing: float, center: complex = 0
) -> np.ndarray:
    """Draw a mug's handle at `bearing`, in radians, before `vessel` itself is drawn, and return its pixels."""
    height, radius = vessel.cavity.top, vessel.body.top_radius
    angles = np.linspace(-np.pi / 2, np.pi / 2, 48)
    heights = height * (0.53 + 0.29 * np.sin(angles))
    distances = np.interp(heights, vessel.body.heights, vessel.body.radii) + 0.68 * radius * np.cos(angles) ** 0.7
    points = center + distances * np.exp(1j * bearing)
    centers = np.column_stack([points.real, points.imag, heights])
    return canvas.add_spheres(centers, np.full(len(angles), 0.14 * radius), 0.93 * color, 0.6)

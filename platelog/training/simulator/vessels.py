"""Plates, bowls, boxes, trays and cups of random proportions."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from platelog.training.simulator.surface import Region, Surface, blend_colors, compute_dome
from platelog.training.simulator.tableware import GLAZE_COLORS, TRIM_COLORS

_FLOOR_HEIGHT_CM = 0.35
_TRIM_PROBABILITY = 0.4
_DRINK_PROBABILITY = 0.8
_DRINK_COLORS = [(52, 30, 18), (168, 120, 78), (244, 240, 230), (246, 164, 36), (140, 70, 24), (110, 20, 36)]


@dataclass(frozen=True)
class Vessel:
    """A vessel whose outline is a rounded rectangle. All lengths are in cm."""

    kind: str
    length: float
    width: float
    corner_radius: float
    depth: float
    rim_width: float
    wall_width: float
    """The horizontal distance over which the inside falls from the rim to the floor."""
    offset: complex = 0
    """From the centre of its group. Only the compartments of a tray have one."""

    @property
    def bounding_radius(self) -> float:
        """The distance from the centre of its group to its furthest point."""
        corner = self.corner_radius
        return abs(self.offset) + float(np.hypot(self.length / 2 - corner, self.width / 2 - corner) + corner)

    def compute_inset(self, region: Region) -> np.ndarray:
        """Return the signed distance in cm from each cell of `region` to the outline, positive inside."""
        u = np.abs(region.u) - self.length / 2 + self.corner_radius
        v = np.abs(region.v) - self.width / 2 + self.corner_radius
        return self.corner_radius - np.hypot(u.clip(0), v.clip(0)) - np.maximum(u, v).clip(max=0)

    def compute_rim_taper(self, region: Region) -> np.ndarray:
        """Return a factor on the height of food in each cell of `region`: 1 inside, falling to 0 at the rim."""
        return compute_dome((1 - (self.compute_inset(region) - min(self.rim_width, 0.9)) / 1.2).clip(0))


def _make_round_vessel(kind: str, diameter: float, depth: float, rim_width: float, wall_width: float) -> Vessel:
    return Vessel(kind, diameter, diameter, diameter / 2, depth, rim_width, wall_width)


def _sample_tray(rng: Generator) -> list[Vessel]:
    length, width, depth = rng.uniform(30, 40), rng.uniform(23, 29), rng.uniform(1.8, 3.2)
    far_width = width * rng.uniform(0.36, 0.46)
    far_row = ((far_width - width) / 2, far_width, rng.integers(2, 4))
    near_row = (far_width / 2, width - far_width, rng.integers(1, 3))
    compartments = []
    for y, row_width, count in (far_row, near_row):
        lengths = length * rng.dirichlet([25] * count)
        xs = lengths.cumsum() - lengths / 2 - length / 2
        for cell_length, x in zip(lengths.tolist(), xs, strict=True):
            compartments.append(Vessel("compartment", cell_length, row_width, 1.5, depth, 0.9, 1.2, complex(x, y)))
    return compartments


def sample_vessel_group(rng: Generator, kind: str) -> list[Vessel]:
    """Return the compartments of a "tray", or the one vessel of another `kind`.

    The vessel of "loose" food is not drawn: it only reserves an area of the table.
    """
    match kind:
        case "tray":
            return _sample_tray(rng)
        case "plate":
            width = rng.uniform(17, 31)
            corner_radius = width * (0.5 if rng.random() < 0.8 else rng.uniform(0.1, 0.3))
            depth = rng.uniform(0.8, 1.9)
            return [Vessel(kind, width, width, corner_radius, depth, width * rng.uniform(0.03, 0.12), 2.5)]
        case "bowl":
            width = rng.uniform(10, 23)
            depth = min(width * rng.uniform(0.17, 0.48), 8.5)
            return [_make_round_vessel(kind, width, depth, rng.uniform(0.6, 0.9), width * rng.uniform(0.15, 0.4))]
        case "box":
            length = rng.uniform(12, 25)
            width = length * rng.uniform(0.6, 0.95)
            corner_radius = rng.uniform(1, 3)
            return [Vessel(kind, length, width, corner_radius, rng.uniform(2.5, 6), 0.8, rng.uniform(0.7, 1.5))]
        case "cup":
            return [_make_round_vessel(kind, rng.uniform(7, 9.5), rng.uniform(6, 11), 0.8, 0.8)]
    return [_make_round_vessel(kind, rng.uniform(7, 14), 0, 0, 0)]


def sample_glaze_color(rng: Generator) -> np.ndarray:
    """Return an RGB colour: mostly of china, and sometimes of steel or of plastic in any colour."""
    colors = [rng.choice(GLAZE_COLORS), np.full(3, rng.uniform(130, 200)), rng.uniform(25, 235, 3)]
    return colors[rng.choice(3, p=[0.72, 0.13, 0.15])]


def add_vessel(surface: Surface, vessel: Vessel, region: Region, glaze_color: np.ndarray, label: int) -> None:
    """Draw `vessel` in `region`, replacing what was there, and give its cells the dish label `label`."""
    rng = surface.rng
    inset = vessel.compute_inset(region)
    covered = inset > 0
    descent = ((inset - vessel.rim_width) / vessel.wall_width).clip(0, 1)
    profile = _FLOOR_HEIGHT_CM + (vessel.depth - _FLOOR_HEIGHT_CM) * (1 - descent) ** 2 * (1 + 1.2 * descent)
    # A vertical outer wall would fall between two cells and render as streaks, so it slopes over several.
    height = profile * np.sin(np.pi / 2 * (inset / max(0.55, 4.5 * surface.cell_cm)).clip(0, 1)) ** 2
    has_trim = vessel.kind in ("plate", "bowl") and rng.random() < _TRIM_PROBABILITY
    trim = 2 - np.abs(inset - rng.uniform(0.9, 1.6)) / rng.uniform(0.08, 0.3)
    color = blend_colors(glaze_color, rng.choice(TRIM_COLORS), trim) if has_trim else glaze_color
    region.clear_cells(covered)
    region.add_solid(covered, height, color, 0.6)
    np.copyto(surface.vessel_height[region.window], surface.height[region.window], where=covered)
    surface.dish_labels[region.window][covered] = label


def add_drink(surface: Surface, cup: Vessel, region: Region) -> float:
    """Fill the drawn `cup` in `region` to a random level, and return the drink's volume over the cup's capacity."""
    rng = surface.rng
    if rng.random() > _DRINK_PROBABILITY:
        return 0.0
    is_inside = cup.compute_inset(region) > cup.rim_width
    floor = surface.height[region.window][is_inside]
    level = rng.uniform(_FLOOR_HEIGHT_CM, cup.depth)
    region.add_solid(is_inside, level, rng.choice(_DRINK_COLORS), 0.8)
    return float((level - floor).clip(0).sum() / (cup.depth - floor).clip(0).sum())

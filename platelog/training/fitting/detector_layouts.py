"""Where the dishes of a composed table stand, and whose they are. Lengths are fractions of the image."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

BARE_PLATE = "bare plate"
"""Like a dish's kind, it names a pool of cutouts."""
MAIN_KINDS = ("plate",) * 6 + ("bowl", "bowl", "box", "loose", "loose")
# For each kind: how often it stands beside a main dish, and its longer side in widths of a plate.
_SIDE_DISHES = {
    "plate": (2, 0.75),
    "bowl": (3, 0.55),
    "box": (0.5, 0.7),
    "cup": (4, 0.45),
    "loose": (1, 0.4),
    "can": (1.5, 0.5),
    "bottle": (1.5, 0.8),
    "carton": (0.7, 0.7),
    "pot": (0.3, 0.4),
    "packet": (1.2, 0.6),
}
_PLATE_TO_SEAT_WIDTH_RANGE = (0.38, 0.6)
_NEARNESS_RANGE = (1.3, 2.2)  # How much larger a dish appears before the wearer than before the companion.
_SHARED_MEAL_PROBABILITY = 0.4
_COMPANION_EATS_PROBABILITY = 0.7
_BARE_PLATE_PROBABILITIES = (0.1, 0.75)  # For a person's own plate, without and with a shared dish.


class Seat(NamedTuple):
    """Where a person's upper body, from elbow to elbow, meets the table."""

    left: float
    right: float
    bottom: float


class Placement(NamedTuple):
    kind: str
    owner: str
    center: np.ndarray
    side: float
    """The longer side of the dish, before foreshortening."""


class Layout(NamedTuple):
    placements: list[Placement]
    flatness: float
    """The factor by which the camera's angle shortens a plate."""


def sample_layout(rng: Generator) -> Layout:
    """Return the wearer's dishes at the front, and sometimes shared and companions' dishes behind."""
    width = np.exp(rng.uniform(np.log(0.18), np.log(0.85)))
    flatness = rng.uniform(0.3, 1.1)
    row_spacing = width * flatness * rng.uniform(0.7, 1.2) + 0.04
    rows = [("wearer", rng.uniform(0.45, 1), width)]
    if rng.random() < 0.55:
        if rng.random() < 0.35:
            rows.append(("shared", rows[-1][1] - 0.8 * row_spacing, width * rng.uniform(0.8, 1.2)))
        rows.append(("companion", rows[-1][1] - row_spacing, width * rng.uniform(0.45, 0.75)))
        rows = rows[1:] if rng.random() < 0.15 else rows
    placements = []
    for owner, y, row_width in rows:
        center = np.array([rng.normal(0.5, 0.28 if owner == "companion" else 0.16), y])
        main_dish = Placement(str(rng.choice(MAIN_KINDS)), owner, center, row_width)
        placements += [main_dish] * (rng.random() < 0.85) + _sample_side_dishes(main_dish, flatness, rng)
    return Layout(placements, flatness)


def sample_seated_layout(seat: Seat, rng: Generator) -> Layout:
    """Return a companion's dishes before `seat`, then a shared dish or a gap, then the wearer's, in view or not."""
    is_shared = rng.random() < _SHARED_MEAL_PROBABILITY
    nearness, flatness = rng.uniform(*_NEARNESS_RANGE), rng.uniform(0.25, 0.8)
    plate_width = (seat.right - seat.left) * rng.uniform(*_PLATE_TO_SEAT_WIDTH_RANGE)
    middle_factor = nearness**0.5 * (rng.uniform(0.9, 1.6) if is_shared else rng.uniform(0.15, 0.8))
    x, y = (seat.left + seat.right) / 2, seat.bottom
    placements = []
    for owner, factor in (("companion", 1), ("shared", middle_factor), ("wearer", nearness)):
        width = plate_width * factor
        row_height = width * flatness * rng.uniform(0.9, 1.3)
        is_bare = owner != "shared" and rng.random() < _BARE_PLATE_PROBABILITIES[is_shared]
        kind = BARE_PLATE if is_bare else str(rng.choice(MAIN_KINDS))
        main_dish = Placement(kind, owner, np.array([rng.normal(x, 0.2 * width), y + row_height / 2]), width)
        if is_shared or owner == "wearer" or (owner == "companion" and rng.random() < _COMPANION_EATS_PROBABILITY):
            placements += [main_dish, *_sample_side_dishes(main_dish, flatness, rng)[:2]]
        x, y = (x + 0.5) / 2, y + row_height
    return Layout(placements, flatness)


def _sample_side_dishes(main_dish: Placement, flatness: float, rng: Generator) -> list[Placement]:
    kinds, weights = list(_SIDE_DISHES), np.array([weight for weight, _ in _SIDE_DISHES.values()])
    placements = []
    for kind in rng.choice(kinds, rng.integers(2 if main_dish.owner == "shared" else 4), p=weights / weights.sum()):
        offset = np.array([rng.choice([-1, 1]) * rng.uniform(0.5, 1.1), flatness * rng.normal(-0.1, 0.2)])
        side = main_dish.side * _SIDE_DISHES[kind][1] * rng.uniform(0.8, 1.25)
        placements.append(Placement(str(kind), main_dish.owner, main_dish.center + main_dish.side * offset, side))
    return placements

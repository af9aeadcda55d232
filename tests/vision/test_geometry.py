"""Rim fitting and reconstruction, against shapes whose sizes are known exactly."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from platelog.vision.detection import compute_patch_centers
from platelog.vision.reconstruction import FoodMesh
from platelog.vision.rims import Rim, fit_rim

SUPERSAMPLING = 6
FULL_MASK = np.ones((56, 56))
EMPTY_MASK = np.zeros((56, 56))


def pool_samples(values):
    side = len(values) // SUPERSAMPLING
    return values.reshape(side, SUPERSAMPLING, side, SUPERSAMPLING).mean((1, 3))


def draw_ellipse(width, tilt, rotation=0.0, center=(0.5, 0.5)):
    points = (compute_patch_centers(56 * SUPERSAMPLING) - center) @ (1, 1j) * np.exp(-1j * rotation)
    return pool_samples(np.hypot(points.real, points.imag / np.sin(np.radians(tilt))) < width / 2)


@given(st.floats(0.6, 0.95), st.floats(20, 65), st.floats(-0.4, 0.4))
@example(0.875, 25, 0.375)
def test_fit_rim_recovers_width_tilt_and_rotation(width, tilt, rotation):
    rim = fit_rim(draw_ellipse(width, tilt, rotation), EMPTY_MASK, FULL_MASK, "plate")
    assert rim.width == pytest.approx(width, rel=0.015)
    assert rim.tilt_degrees == pytest.approx(tilt, abs=2)
    assert np.sin(rim.rotation_radians - rotation) == pytest.approx(0, abs=0.05)


def test_truncated_rim_is_completed_with_higher_log_std():
    complete, truncated = (
        fit_rim(draw_ellipse(0.9, 50, center=(x, 0.5)), EMPTY_MASK, FULL_MASK, "plate") for x in (0.5, 0.75)
    )
    assert truncated.width == pytest.approx(0.9, rel=0.03)
    assert truncated.log_std > complete.log_std


def test_food_occluding_rim_does_not_change_tilt():
    food = draw_ellipse(0.45, 90, center=(0.5, 0.35))
    rim = fit_rim(np.maximum(draw_ellipse(0.9, 30), food), food, FULL_MASK, "plate")
    assert (rim.width, rim.tilt_degrees) == pytest.approx((0.9, 30), rel=0.04)


@pytest.mark.parametrize("quarter_turns", [0, 1])
@pytest.mark.parametrize("center_x", [0.5, 0.62, 0.7])
def test_edge_on_plate_under_tall_food_is_completed(center_x, quarter_turns):
    food, blurred_food = (draw_ellipse(width, 90, center=(center_x - 0.05, 0.4)) for width in (0.2, 0.28))
    vessel = np.maximum(draw_ellipse(0.9, 10, 0.03, (center_x, 0.5)), blurred_food)
    rim = fit_rim(np.rot90(vessel, quarter_turns), np.rot90(food, quarter_turns), FULL_MASK, "plate")
    assert rim.width == pytest.approx(0.9, rel=0.03)
    assert rim.tilt_degrees == pytest.approx(10, abs=4)


def test_edge_on_square_plate_is_not_extended():
    plate = np.pad(np.ones((8, 42)), ((24, 24), (7, 7)))
    assert fit_rim(plate, EMPTY_MASK, FULL_MASK, "plate").width == pytest.approx(0.75, rel=0.02)


def test_plate_of_which_food_hides_all_but_the_ends_is_not_edge_on():
    diamond = pool_samples(np.abs(compute_patch_centers(56 * SUPERSAMPLING) - 0.5) @ (1, 1.4) < 0.45)
    assert fit_rim(diamond, draw_ellipse(0.5, 90), FULL_MASK, "plate").tilt_degrees > 45


def test_rounded_square_plate_cut_at_two_sides_is_not_extended():
    x, y = np.moveaxis(compute_patch_centers(56 * SUPERSAMPLING) - 0.5, 2, 0)
    plate = pool_samples(((x / 0.45) ** 2 + (y / 0.65) ** 2 < 1) & (np.abs(y) < 0.36))
    in_image = np.pad(np.ones((40, 56)), ((8, 8), (0, 0)))
    assert fit_rim(plate, EMPTY_MASK, in_image, "plate").width == pytest.approx(0.9, rel=0.03)


def test_width_of_square_plate_is_its_side():
    assert fit_rim(np.pad(np.ones((42, 42)), 7), EMPTY_MASK, FULL_MASK, "plate").width == pytest.approx(0.75, rel=0.02)


SOLIDS = {
    "ball": (lambda x, y, z: x**2 + y**2 + (z - 0.15) ** 2 < 0.15**2, 4 / 3 * np.pi * 0.15**3),
    "dome": (lambda x, y, z: x**2 + y**2 + z**2 < 0.3**2, 2 / 3 * np.pi * 0.3**3),
    "block": (lambda x, y, z: (abs(x + y) < 0.25) & (abs(x - y) < 0.25) & (z < 0.1), 0.125 * 0.1),
    "cylinder": (lambda x, y, z: (np.hypot(x, y) < 0.25) & (z < 0.12), np.pi * 0.25**2 * 0.12),
    "cone": (lambda x, y, z: np.hypot(x, y) < 0.3 - z, np.pi / 3 * 0.3**3),
}


def reconstruct_solid(is_inside, tilt):
    """Return the mesh for exact depth maps of the solid `is_inside(x, y, z)`, computed by ray marching."""
    angle = np.radians(tilt)
    step = 0.002
    x, y = np.moveaxis(compute_patch_centers(28 * SUPERSAMPLING) - 0.5, 2, 0)[..., None].astype(np.float32)
    distances = np.arange(step / 2, 0.7, step, dtype=np.float32)
    is_hit = is_inside(x, y / np.sin(angle) + distances * np.cos(angle), distances * np.sin(angle))
    entry_distance = pool_samples((is_hit * distances).max(2))
    thickness = pool_samples(is_hit.sum(2) * step)
    return FoodMesh.from_depth(entry_distance, thickness, Rim(1, 0, tilt))


@pytest.mark.parametrize("tilt", [30, 60, 90])
@pytest.mark.parametrize("name", SOLIDS)
def test_mesh_volume_is_within_one_percent_of_exact_volume(name, tilt):
    is_inside, expected_volume = SOLIDS[name]
    assert reconstruct_solid(is_inside, tilt).compute_volume() == pytest.approx(expected_volume, rel=0.01)


def test_mesh_is_closed_and_rests_on_plate_plane():
    mesh = reconstruct_solid(SOLIDS["cylinder"][0], 45)
    triangles = [list(map(tuple, triangle)) for triangle in mesh.build_triangles().round(9).tolist()]
    edges = Counter((vertices[index - 1], vertices[index]) for vertices in triangles for index in range(3))
    assert edges == Counter({(end, start): count for (start, end), count in edges.items()})
    assert (mesh.back[..., 2].min(), mesh.front[..., 2].max()) == pytest.approx((0, 0.12), abs=0.003)

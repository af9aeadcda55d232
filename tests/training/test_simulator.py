import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.errors import PlatelogError
from platelog.training.simulator import (
    Texture,
    read_textures,
    render_empty_setting,
    render_liquid_vessel,
    render_random_meal,
    render_random_room,
    varied_shot,
    virtual_food,
)
from platelog.training.simulator.camera import Camera, Rays
from platelog.training.simulator.canvas import Canvas
from platelog.training.simulator.drinks import Drink, add_glass
from platelog.training.simulator.foods import RECIPES
from platelog.training.simulator.liquids import render_bowl
from platelog.training.simulator.meals import MealTable
from platelog.training.simulator.mounds import add_mound, compute_enclosed_volume, sample_radii
from platelog.training.simulator.place_settings import render_setting
from platelog.training.simulator.rendering import Scene
from platelog.training.simulator.revolved import Profile, RevolvedVessel
from platelog.training.simulator.scale_objects import add_can, add_utensil
from platelog.training.simulator.shapes import SHAPES
from platelog.training.simulator.surface import Surface, compute_dome, sample_layer
from platelog.training.simulator.tableware import RoundDish
from platelog.training.simulator.textures import TextureSampler, generate_mottled_texture
from platelog.training.simulator.vessels import Vessel, add_drink, add_vessel

SIZE = (256, 192)
TEXTURES = [generate_mottled_texture(np.random.default_rng(0)), Texture("tiny", np.full((1, 3, 3), 90, np.uint8))]
SEEDS = st.integers(0, 2**40)


def add_hemisphere(surface, radius):
    region = surface.get_region(0, 0, radius + 1)
    distance = region.compute_distance(radius, radius)
    region.add_solid(distance < 1, radius * compute_dome(distance), (200, 0, 0))


def make_hemisphere_surface(radius):
    surface = Surface(20, 20, 0.1, np.random.default_rng(0))
    add_hemisphere(surface, radius)
    return surface


def render_as_loose_food(surface, elevation, barrel_distortion=0, focal_length=1.6):
    """Return a shot in which everything on `surface` is labelled as one loose food, and its rays."""
    surface.food_labels[:] = surface.dish_labels[:] = surface.height > 0
    points = surface.sample_points(surface.food_labels)
    camera = Camera.from_points(points, SIZE, elevation, roll=3, fill_fraction=0.7, focal_length=focal_length)
    rays = Rays.from_camera(camera, barrel_distortion)
    return Scene(surface, [("solid", 0)], [("loose", 1)]).render_shot(rays, elevation), rays


def assert_consistent_ground_truth(shot):
    assert shot.image.shape == (192, 256, 3)
    assert shot.image.dtype == shot.food_mask.dtype == shot.dish_mask.dtype == np.uint8
    assert {0, *np.unique(shot.food_mask)} == set(range(len(shot.foods) + 1))
    assert {0, *np.unique(shot.dish_mask)} == set(range(len(shot.dish_cm) + 1))
    assert len(shot.dish_kinds) == len(shot.dish_cm)
    assert [0 <= level <= 1 for level in shot.drink_levels] == [kind == "cup" for kind in shot.dish_kinds]
    for layer in (shot.depth, shot.rise, shot.thickness, shot.footprint):
        assert layer.shape == (192, 256) and layer.dtype == np.float32
        assert np.isfinite(layer).all() and layer.min() >= 0
    assert not shot.thickness[shot.food_mask == 0].any()
    assert (shot.thickness <= shot.rise + 0.01).all()
    assert (shot.thickness * shot.footprint).sum() <= 1.02 * sum(food.volume_ml for food in shot.foods)
    for label, portion in enumerate(shot.foods, 1):
        assert set(shot.dish_mask[shot.food_mask == label]) == {portion.dish + 1}


def has_cropped_dish(shot):
    return shot.dish_mask[[0, -1]].any() or shot.dish_mask[:, [0, -1]].any()


@pytest.mark.parametrize("cell_cm", [0.06, 0.1])
def test_portion_volume_equals_analytic_volume_of_hemisphere(monkeypatch, cell_cm):
    monkeypatch.setitem(RECIPES, "hemisphere", lambda patch, _: add_hemisphere(patch, 4))
    (portion,) = MealTable([RoundDish(26, ("hemisphere",))], np.random.default_rng(0), cell_cm).foods
    assert portion.volume_ml == pytest.approx(2 / 3 * np.pi * 4**3, rel=0.01)


def test_ray_marching_agrees_with_projection_matrix():
    surface = make_hemisphere_surface(4)
    camera = Camera.from_points(np.array([(-8, -8, 0), (8, 8, 4)]), SIZE, elevation=40, roll=5, fill_fraction=0.9)
    u, v, w = camera.matrix @ (0, 0, 4, 1)
    cells, _ = camera.trace_surface(surface)
    assert sample_layer(surface.height, cells)[round(v / w), round(u / w)] == pytest.approx(4, abs=0.02)


@settings(max_examples=20)
@given(radius=st.floats(3, 8), elevation=st.floats(20, 90), barrel_distortion=st.floats(0, 0.1))
def test_thickness_integrates_to_hemisphere_volume_at_any_elevation(radius, elevation, barrel_distortion):
    shot, _ = render_as_loose_food(make_hemisphere_surface(radius), elevation, barrel_distortion)
    assert (shot.thickness * shot.footprint).sum() == pytest.approx(2 / 3 * np.pi * radius**3, rel=0.02)


@pytest.mark.parametrize(
    ("elevation", "barrel_distortion", "focal_length"), [(20, 0, 1.6), (50, 0.2, 0.6), (90, 0.3, 0.5)]
)
def test_depth_ends_on_solid_and_rise_ends_on_table(elevation, barrel_distortion, focal_length):
    shot, rays = render_as_loose_food(make_hemisphere_surface(5), elevation, barrel_distortion, focal_length)
    points = rays.origin + rays.directions * shot.depth[..., None]
    is_food = shot.food_mask > 0
    assert np.abs(np.linalg.norm(points[is_food], axis=-1) - 5).max() < 0.15
    assert np.quantile(shot.rise[~is_food], 0.99) < 1e-3
    assert np.abs(points[..., 2] + shot.rise * rays.directions[..., 2] / rays.lengths).max() < 1e-3


def test_depth_is_measured_along_optical_axis():
    camera = Camera.from_points(np.array([(-8, -8, 0), (8, 8, 0)]), SIZE, elevation=90, roll=0, fill_fraction=0.9)
    rays = Rays.from_camera(camera, barrel_distortion=0.2)
    assert rays.compute_depth(0) == pytest.approx(np.full(SIZE[::-1], 8 * 0.95 * 256 / (0.9 * 96)), rel=1e-5)


def test_occluded_food_is_not_listed():
    surface = Surface(30, 30, 0.1, np.random.default_rng(0))
    for label, (y, radius, height) in enumerate([(-2, 1, 0.5), (4, 4, 8)], 1):
        region = surface.get_region(0, y, 6)
        covered = region.add_solid(region.compute_distance(radius, radius) < 1, height, (200, 0, 0))
        surface.food_labels[region.window][covered] = surface.dish_labels[region.window][covered] = label
    scene = Scene(surface, [("hidden", 0), ("tall", 1)], [("plate", 2), ("loose", 8)])
    camera = Camera.from_points(surface.sample_points(surface.food_labels), SIZE, 30, roll=0, fill_fraction=0.8)
    shot = scene.render_shot(Rays.from_camera(camera), 30)
    assert [(food.name, food.dish) for food in shot.foods] == [("tall", 0)]
    assert (shot.dish_kinds, shot.dish_cm) == (("loose",), (8,))
    assert shot.food_mask.max() == shot.dish_mask.max() == 1


@settings(max_examples=20)
@given(radius=st.floats(3, 9), height_scale=st.floats(0.2, 1.6))
def test_mound_without_roughness_is_half_spheroid(radius, height_scale):
    rng = np.random.default_rng(0)
    patch = Surface.from_food_radius(radius, 0.1, rng)
    radii = radius * sample_radii(rng, roughness=0)
    add_mound(patch, TextureSampler(TEXTURES[0], patch), radii, height_scale)
    volume = compute_enclosed_volume(radii)
    assert volume == pytest.approx(2 / 3 * np.pi * radius**3)
    assert patch.height.sum() * patch.cell_cm**2 == pytest.approx(height_scale * volume, rel=0.01)


@given(seed=SEEDS, draw_shape=st.sampled_from(SHAPES), radius=st.floats(2.2, 14), height=st.floats(0.4, 7.5))
def test_every_shape_has_positive_height_and_finite_color(seed, draw_shape, radius, height):
    patch = Surface.from_food_radius(radius, 0.15, np.random.default_rng(seed))
    draw_shape(patch, TextureSampler(TEXTURES[seed % 2], patch), radius, height)
    assert patch.height.min() == 0 < patch.height.max()
    assert np.isfinite(patch.color).all()


@pytest.mark.parametrize("seed", range(12))
def test_random_meal_masks_match_listed_foods(seed):
    shot = render_random_meal(seed, SIZE)
    assert_consistent_ground_truth(shot)
    assert not has_cropped_dish(shot)


def test_varied_shots_cover_all_vessel_kinds_elevations_and_volumes():
    shots = [varied_shot(seed, TEXTURES, [render_random_room(0, (64, 48))], SIZE) for seed in range(50)]
    for shot in shots:
        assert_consistent_ground_truth(shot)
        assert 1 <= len(shot.dish_kinds) <= 5
        assert all(shot.dish_kinds[food.dish] != "cup" for food in shot.foods)
    kinds = {kind for shot in shots for kind in shot.dish_kinds}
    assert kinds == {"plate", "bowl", "box", "compartment", "cup", "loose"}
    elevations = [shot.elevation for shot in shots]
    assert 12 <= min(elevations) < 17 and 85 < max(elevations) <= 90
    volumes = [food.volume_ml for shot in shots for food in shot.foods]
    assert 1 < min(volumes) < 20 and 700 < max(volumes) < 1220


@settings(max_examples=15)
@given(seed=SEEDS, textures=st.sampled_from([[], TEXTURES]))
def test_virtual_food_is_one_mound_on_one_plate(seed, textures):
    shot = virtual_food(seed, textures, size=SIZE)
    assert_consistent_ground_truth(shot)
    (mound,) = shot.foods
    assert not has_cropped_dish(shot)
    assert (shot.dish_kinds, shot.dish_cm) == (("plate",), (26,))
    assert 200 <= mound.volume_ml <= 1700 and 30 <= shot.elevation <= 70
    assert (shot.thickness * shot.footprint).sum() == pytest.approx(mound.volume_ml, rel=0.025)


def make_canvas(elevation):
    """Return a black canvas with nearly parallel rays, and its pixels per cm."""
    points = np.array([(-15, 0, 0), (15, 0, 0)])
    camera = Camera.from_points(points, (300, 300), elevation, roll=0, fill_fraction=1, focal_length=20)
    canvas = Canvas(camera, np.random.default_rng(0), [])
    canvas.image[:] = 0
    return canvas, 10


@given(fill_fraction=st.floats(0.05, 1))
def test_level_in_cone_is_cube_root_of_fill_fraction(fill_fraction):
    cone = Profile.from_cone(1, 10, 0, 6)
    assert cone.compute_volume_ml(10) == pytest.approx(np.pi * 6**2 * 9 / 3)
    assert cone.find_level(fill_fraction) == pytest.approx(1 + 9 * fill_fraction ** (1 / 3), abs=0.005)


@pytest.mark.parametrize("depth", [2, 4, 6.5])
def test_soup_in_hemispherical_bowl_has_volume_of_spherical_cap(depth):
    angles = np.linspace(0, np.pi / 2, 30)
    bowl = RevolvedVessel(Profile(8 - 7 * np.cos(angles), 7 * np.sin(angles)), wall_cm=0.4, rim_cm=0.4)
    expected_ml = np.pi * depth**2 * (3 * 7 - depth) / 3
    fill_fraction = expected_ml / (2 / 3 * np.pi * 7**3)
    shots = [render_bowl(np.random.default_rng(seed), bowl, fill_fraction, [], [], SIZE) for seed in range(8)]
    for shot in shots:
        assert shot.foods[0].volume_ml == pytest.approx(expected_ml, rel=0.005)
        assert shot.dish_cm == (14.8,)
    # The near wall or a spoon hides part of the soup in some shots.
    assert max((shot.thickness * shot.footprint).sum() for shot in shots) == pytest.approx(expected_ml, rel=0.02)


@pytest.mark.parametrize("fill_fraction", [0.2, 0.5, 0.9])
def test_drink_shows_through_glass_up_to_its_level(fill_fraction):
    canvas, pixels_per_cm = make_canvas(elevation=15)
    glass = RevolvedVessel(Profile.from_cone(1, 11, 3, 3), wall_cm=0.2, rim_cm=0.2)
    mask = add_glass(canvas, glass, Drink((250, 10, 10), turbidity=6), glass.cavity.find_level(fill_fraction))
    is_drink = canvas.image[:, 150, 0] - canvas.image[:, 150, 2] > 50
    expected_cm = 10 * fill_fraction * np.cos(np.radians(15)) + 6 * np.sin(np.radians(15))
    assert is_drink.sum() / pixels_per_cm == pytest.approx(expected_cm, abs=0.25)
    assert mask.any(0).sum() / pixels_per_cm == pytest.approx(6.4, abs=0.15)


@pytest.mark.parametrize("seed", range(4))
def test_drink_level_in_cylindrical_cup_is_fraction_of_its_depth(seed):
    surface = Surface(12, 12, 0.1, np.random.default_rng(seed))
    cup = Vessel("cup", 8, 8, corner_radius=4, depth=10, rim_width=0.8, wall_width=0.01)
    region = surface.get_region(0, 0, 5)
    add_vessel(surface, cup, region, np.full(3, 200), 1)
    floor = surface.height[60, 60]
    drink_level = add_drink(surface, cup, region)
    assert drink_level == pytest.approx((surface.height[60, 60] - floor) / (10 - floor), abs=0.01)


def test_liquid_vessels_cover_all_levels_and_elevations():
    shots = [render_liquid_vessel(seed, TEXTURES, [render_random_room(0, (64, 48))], SIZE) for seed in range(60)]
    for shot in shots:
        assert_consistent_ground_truth(shot)
        assert not has_cropped_dish(shot)
    cups, bowls = ([shot for shot in shots if shot.dish_kinds == (kind,)] for kind in ("cup", "bowl"))
    assert len(cups) + len(bowls) == 60 and 20 < len(cups) < 40
    assert not any(shot.foods for shot in cups)
    assert np.histogram([shot.drink_levels[0] for shot in cups], 4, (0, 1))[0].min() >= 3
    volumes = [sum(food.volume_ml for food in shot.foods) for shot in bowls]
    assert min(volumes) < 30 and max(volumes) > 800
    elevations = [shot.elevation for shot in shots]
    assert 15 <= min(elevations) < 20 and 85 < max(elevations) <= 90


def test_empty_settings_show_one_whole_dish_of_its_listed_width():
    shots = [render_empty_setting(seed, size=SIZE) for seed in range(40)]
    for shot in shots:
        assert_consistent_ground_truth(shot)
        assert not shot.foods and not has_cropped_dish(shot)
        pixel_cm = np.sqrt(np.median(shot.footprint[shot.dish_mask > 0]))
        assert shot.dish_mask.any(0).sum() * pixel_cm == pytest.approx(shot.dish_cm[0], rel=0.1)
    assert {shot.dish_kinds for shot in shots} == {("plate",), ("box",)}
    widths = [shot.dish_cm[0] for shot in shots if shot.dish_kinds == ("plate",)]
    assert 16 <= min(widths) < 18 and 30 < max(widths) <= 32


@pytest.mark.parametrize("seed", range(8))
def test_only_objects_reveal_plate_size_and_leave_its_middle_free(seed):
    small, large, small_with_objects, large_with_objects = (
        render_setting(np.random.default_rng(seed), "plate", width_cm, has_objects, [], SIZE)
        for has_objects in (False, True)
        for width_cm in (16, 32)
    )
    assert np.array_equal(small.image, large.image)
    assert np.allclose(2 * small.depth, large.depth)
    assert not np.array_equal(small_with_objects.image, large_with_objects.image)
    assert np.array_equal(small_with_objects.dish_mask, small.dish_mask)
    pixels = np.argwhere(small.dish_mask)
    middle = tuple(np.rint((pixels + pixels.mean(0)) / 2).astype(int).T)
    assert np.array_equal(small_with_objects.rise[middle], small.rise[middle])


@pytest.mark.parametrize(("kind", "expected_cm"), [("fork", 19.5), ("knife", 22), ("spoon", 19), ("chopsticks", 23)])
def test_utensil_has_its_true_length(kind, expected_cm):
    canvas, pixels_per_cm = make_canvas(elevation=90)
    mask = add_utensil(canvas, kind, np.array([-12, 0, 1]), np.array([1, 0, 0]))
    assert mask.any(0).sum() / pixels_per_cm == pytest.approx(expected_cm, rel=0.07)


def test_can_has_its_true_size_times_scale():
    canvas, pixels_per_cm = make_canvas(elevation=60)
    add_can(canvas, 0, scale=1.5)
    assert (canvas.heights > 0).any(0).sum() / pixels_per_cm == pytest.approx(1.5 * 6.6, rel=0.03)
    assert canvas.heights.max() == pytest.approx(1.5 * 11.5)


@pytest.mark.parametrize(
    "render_image",
    [
        lambda seed: render_random_meal(seed, SIZE).image,
        lambda seed: render_random_room(seed, SIZE),
        lambda seed: varied_shot(seed, TEXTURES, size=SIZE).image,
        lambda seed: virtual_food(seed, TEXTURES, size=SIZE).image,
        lambda seed: render_liquid_vessel(seed, TEXTURES, size=SIZE).image,
        lambda seed: render_empty_setting(seed, size=SIZE).image,
    ],
)
def test_seed_determines_image(render_image):
    assert np.array_equal(render_image(1), render_image(1))
    assert not np.array_equal(render_image(1), render_image(2))


def test_read_textures_crops_center_and_skips_other_files(tmp_path):
    (tmp_path / "broken.jpg").write_text("not an image")
    (tmp_path / "subdirectory").mkdir()
    for directory in (tmp_path, tmp_path / "missing"):
        with pytest.raises(PlatelogError, match="no photo"):
            read_textures(directory)
    photo = Image.new("RGB", (200, 100), "white")
    photo.paste((200, 90, 10), (70, 20, 130, 80))
    photo.save(tmp_path / "stew.png")
    (texture,) = read_textures(tmp_path)
    assert texture.name == "stew"
    assert (texture.pixels == (200, 90, 10)).all()


def test_every_recipe_is_in_catalogue():
    assert set(RECIPES) <= set(load_shipped_catalogue().names)

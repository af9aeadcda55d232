"""`platelog estimate` and `platelog evaluate` with the real models."""

import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from platelog.errors import PlatelogError
from platelog.training.simulator import render_random_meal, render_random_room
from tests.logs import invoke_cli
from tests.support import UNSEEN_SEED, run_cli

MEAL = render_random_meal(UNSEEN_SEED)
ROTATE_CLOCKWISE_ORIENTATION = 6


@pytest.fixture
def photo_directory(tmp_path):
    Image.fromarray(MEAL.image).save(tmp_path / "meal.png")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = ROTATE_CLOCKWISE_ORIENTATION
    Image.fromarray(np.rot90(MEAL.image)).save(tmp_path / "rotated.png", exif=exif)
    Image.fromarray(render_random_room(UNSEEN_SEED, (320, 240))).save(tmp_path / "room.jpg")
    (tmp_path / "corrupt.jpg").write_text("not an image")
    return tmp_path


@pytest.fixture
def estimate_meal(photo_directory, server):
    def run_estimate(*options):
        return json.loads(invoke_cli("estimate", photo_directory / "meal.png", "--json", "--serving", server, *options))

    return run_estimate


def parse_json_lines(output):
    return [json.loads(line) for line in output.splitlines()]


def test_estimate_writes_row_mask_and_overlay_for_every_photo(photo_directory, server):
    paths = [photo_directory / name for name in ("meal.png", "corrupt.jpg", "room.jpg", "rotated.png")]
    output_options = ("--masks", photo_directory / "masks", "--overlay", photo_directory / "overlays")
    result = run_cli("estimate", *paths, "--json", *output_options, "--serving", server)
    assert result.returncode == 1
    rows = parse_json_lines(result.stdout)
    assert [row["image"] for row in rows] == list(map(str, paths))

    meal, corrupt, room, rotated = rows
    assert meal["kcal_low"] < meal["kcal"] < meal["kcal_high"]
    assert meal["kcal"] == pytest.approx(sum(item["kcal"] for item in meal["items"]))
    assert meal["kcal"] == pytest.approx(rotated["kcal"])
    assert meal["volume_ml"] == pytest.approx(sum(food.volume_ml for food in MEAL.foods), rel=0.3)
    assert 20 < meal["healthiness"] < 80
    assert (corrupt["kcal"], corrupt["items"], corrupt["healthiness"]) == (None, None, None)
    assert (room["kcal"], room["items"], room["healthiness"]) == (0, [], None)

    labels = np.asarray(Image.open(photo_directory / "masks/rotated.png"))
    assert set(np.unique(labels)) == set(range(len(meal["items"]) + 1))
    predicted_mask = labels > 0
    true_mask = MEAL.food_mask > 0
    assert (predicted_mask & true_mask).sum() / (predicted_mask | true_mask).sum() > 0.8
    assert sorted(path.stem for path in (photo_directory / "overlays").iterdir()) == ["meal", "room", "rotated"]


def test_estimate_outputs_overwrite_neither_photos_nor_other_outputs(photo_directory):
    with pytest.raises(PlatelogError, match="would replace a photo"):
        invoke_cli("estimate", photo_directory / "room.jpg", "--overlay", photo_directory)
    same_stem_paths = (photo_directory / "a/meal.jpg", photo_directory / "b/meal.jpg")
    with pytest.raises(PlatelogError, match="would both"):
        invoke_cli("estimate", *same_stem_paths, "--masks", photo_directory / "masks")


def test_estimate_scales_volume_with_cube_of_plate_diameter(estimate_meal):
    small = estimate_meal("--plate-cm", 20)
    large = estimate_meal("--plate-cm", 30)
    assert large["volume_ml"] == pytest.approx(1.5**3 * small["volume_ml"])
    assert large["dishes"][0]["width_cm"] == pytest.approx(30)
    assert large["items"][0]["scale"] == "known"
    with pytest.raises(PlatelogError, match="5 to 60 cm"):
        estimate_meal("--plate-cm", 260)


def test_estimate_method_selects_one_estimator(estimate_meal):
    fused_ml = estimate_meal("--plate-cm", 20)["volume_ml"]
    reconstructed_ml = estimate_meal("--plate-cm", 20, "--method", "reconstruction")["volume_ml"]
    assert reconstructed_ml != fused_ml
    assert reconstructed_ml == pytest.approx(fused_ml, rel=0.3)


def test_estimate_energy_map_is_brightest_on_the_food(photo_directory, estimate_meal):
    estimate_meal("--plate-cm", 30, "--overlay", photo_directory / "map", "--energy-map")
    overlay = Image.open(photo_directory / "map/meal.jpg").convert("L")
    brightness = np.asarray(overlay.resize(MEAL.food_mask.shape[::-1], box=(0, 0, 1000, 750)))
    assert brightness[MEAL.food_mask > 0].mean() > 2 * brightness[MEAL.food_mask == 0].mean()


def test_evaluate_counts_failed_photo_as_error(photo_directory, estimate_meal, server):
    kcal = estimate_meal()["kcal"]
    lines = ["image,split,group,kcal", f"meal.png,dev,a,{kcal}", f"corrupt.jpg,dev,b,{kcal}", "room.jpg,train,c,900"]
    (photo_directory / "labels.csv").write_text("\n".join(lines))
    output = invoke_cli("evaluate", photo_directory, "--json", "--serving", server)
    metrics = {row["measure"]: row for row in parse_json_lines(output)}
    kcal_error = metrics["kcal error"]
    assert [kcal_error[key] for key in ("value", "low", "high", "photos")] == pytest.approx([0.5, 0, 1, 2], abs=1e-4)
    assert metrics["photos failed"]["value"] == 0.5
    with pytest.raises(PlatelogError, match="No photo has split=test"):
        invoke_cli("evaluate", photo_directory, "--split", "test")

"""`platelog simulate`."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from platelog.errors import PlatelogError
from platelog.training.simulator import varied_shot
from platelog.training.simulator.export import get_shot_seeds
from platelog.training.simulator.foods import RECIPES
from tests.logs import invoke_cli
from tests.support import run_cli


def run_simulate(output_directory, *options):
    """Return the labels and regions of a new set, after checking that the process did not import TensorFlow."""
    result = run_cli("simulate", output_directory, *options, PYTHONPROFILEIMPORTTIME=1)
    assert result.returncode == 0, result.stderr
    assert "platelog.training.simulator" in result.stderr
    assert "tensorflow" not in result.stderr
    return pd.read_csv(output_directory / "labels.csv"), pd.read_csv(output_directory / "regions.csv")


def test_simulate_writes_ground_truth_of_every_image(tmp_path):
    labels, regions = run_simulate(tmp_path, "--count", 6, "--seed", 3)
    assert list(labels) == ["image", "split", "group", "mask", "depth", "volume_ml", "plate_cm", "elevation"]
    assert set(labels.split) == {"dev"}
    assert labels.group.is_unique
    assert set(regions.name) <= set(RECIPES)
    for row, seed in zip(labels.itertuples(), get_shot_seeds(3, 6), strict=True):
        expected = varied_shot(seed, [])
        image, mask, depth = (np.asarray(Image.open(tmp_path / path)) for path in (row.image, row.mask, row.depth))
        assert np.abs(image - expected.image.astype(int)).mean() < 5
        assert np.array_equal(mask, expected.food_mask)
        assert depth.dtype == np.uint16
        assert np.abs(depth / 10 - expected.depth).max() < 0.051

        image_regions = regions[regions.image == row.image]
        assert list(image_regions.value) == list(range(1, len(expected.foods) + 1))
        assert list(image_regions.name) == [food.name for food in expected.foods]
        assert list(image_regions.volume_ml) == pytest.approx([food.volume_ml for food in expected.foods], abs=0.051)
        assert row.volume_ml == pytest.approx(image_regions.volume_ml.sum())
        dishes = zip(expected.dish_cm, expected.dish_kinds, strict=True)
        plate_diameters_cm = [diameter_cm for diameter_cm, kind in dishes if kind == "plate"]
        assert row.plate_cm == pytest.approx(max(plate_diameters_cm, default=np.nan), abs=0.01, nan_ok=True)


def test_mounds_are_named_after_their_texture_file(tmp_path):
    Image.new("RGB", (64, 48), "orange").save(tmp_path / "crème, brûlée.png")
    labels, regions = run_simulate(tmp_path / "new/set", "--mounds", "--count", 2, "--textures", tmp_path)
    assert list(labels.plate_cm) == [26, 26]
    assert list(regions.name) == ["crème, brûlée"] * 2


def test_sets_with_adjacent_seeds_share_no_image():
    assert set(get_shot_seeds(0, 1000)).isdisjoint({*get_shot_seeds(1, 1000), *range(1000)})


def test_simulate_leaves_existing_files_unchanged(tmp_path):
    existing_path = tmp_path / "notes.txt"
    existing_path.write_text("existing")
    for output_path in (tmp_path, existing_path):
        with pytest.raises(PlatelogError, match="not an empty"):
            invoke_cli("simulate", output_path)
    assert list(tmp_path.iterdir()) == [existing_path]
    assert existing_path.read_text() == "existing"


def test_texture_directory_without_photos_is_rejected_before_writing(tmp_path):
    with pytest.raises(PlatelogError, match="holds no photo"):
        invoke_cli("simulate", tmp_path / "set", "--textures", tmp_path)
    assert not (tmp_path / "set").exists()

import json
import re

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.models import mobilenet
from platelog.models.head_files import SHIPPED_HEADS_DIRECTORY
from platelog.training.fitting.frame_classifiers import fit_screen_to_features
from platelog.training.simulator import render_random_meal
from tests.support import UNSEEN_SEED, run_cli


def test_screen_head_learns_to_classify_held_out_features():
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    is_meal = np.arange(600) % 2 == 0
    is_training = np.arange(600) < 400
    meal_offset = rng.normal(0, 0.3, mobilenet.WIDTH)
    features = rng.normal(size=(600, mobilenet.WIDTH)) + is_meal[:, None] * meal_offset
    # The held-out rows have inverted targets, which their sampling weight of 0 must keep out of the fit.
    targets = (is_meal == is_training).astype(np.float32)
    head = fit_screen_to_features(features, targets, is_training.astype(float), step_count=60)
    assert np.mean((head(features[~is_training]).numpy() > 0) == is_meal[~is_training]) > 0.95


@pytest.mark.soak
def test_short_training_lowers_losses_and_writes_usable_heads(data, tmp_path):
    environment = {"PLATELOG_CACHE": tmp_path / "cache"}
    result = run_cli("train", data, "--out", tmp_path / "heads", "--share", 0.002, **environment)
    assert result.returncode == 0, result.stderr
    for head_name in ("dishes", "owners", "screen", "masks", "direct"):
        losses = re.search(rf"{head_name}: loss by fifths (.+)", result.stdout)[1].split()
        assert float(losses[-1]) < float(losses[0]), f"{head_name}: {losses}"
    for shipped_path in SHIPPED_HEADS_DIRECTORY.iterdir():
        assert (tmp_path / "heads" / shipped_path.name).read_bytes() != shipped_path.read_bytes()

    Image.fromarray(render_random_meal(UNSEEN_SEED).image).save(tmp_path / "meal.png")
    result = run_cli("estimate", tmp_path / "meal.png", "--json", PLATELOG_HEADS=tmp_path / "heads", **environment)
    assert json.loads(result.stdout)["kcal"] > 0


@pytest.mark.soak
def test_finetuning_on_weighed_photos_removes_density_bias(tmp_path):
    catalogue = load_shipped_catalogue()
    rows = []
    for seed in range(36):
        shot = render_random_meal(UNSEEN_SEED + seed)
        Image.fromarray(shot.image).save(tmp_path / f"{seed}.png")
        grams = 1.6 * sum(food.volume_ml * catalogue.density[catalogue.get_index(food.name)] for food in shot.foods)
        rows.append({"image": f"{seed}.png", "split": "train" if seed < 28 else "dev", "grams": grams})
    pd.DataFrame(rows).to_csv(tmp_path / "labels.csv", index=False)
    result = run_cli("train", "--weighed", tmp_path, "--out", tmp_path / "heads")
    assert result.returncode == 0, result.stderr

    environment = {"PLATELOG_HEADS": tmp_path / "heads", "PLATELOG_CACHE": tmp_path / "cache"}
    metrics = map(json.loads, run_cli("evaluate", tmp_path, "--json", **environment).stdout.splitlines())
    (ratio,) = (metric["value"] for metric in metrics if metric["measure"] == "grams estimated over true")
    assert ratio == pytest.approx(1, abs=0.2)  # The shipped heads give about 1 / 1.6.

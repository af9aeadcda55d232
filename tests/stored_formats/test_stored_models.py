"""A study's `_models` of format 1 still load."""

import json

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load, load_file

from platelog.filesystem import Directory
from platelog.study.custom_foods import load_custom_foods
from platelog.study.directory import Study
from platelog.vision.artifacts import load_study_artifacts
from platelog.vision.bag_of_features import BagOfFeaturesClassifier
from platelog.vision.custom_foods import load_custom_food_weights

pytestmark = pytest.mark.usefixtures("release_food_heads")


def test_compiled_foods_load_without_recompiling(stored):
    study = Study(Directory(stored / "study"))
    loaded = load_custom_food_weights(study, load_custom_foods(study))
    expected = load_file(stored / "study/_models/foods.safetensors")
    assert loaded.keys() == {"Canteen stew", "Menu 7"}
    assert sorted(map(list, loaded.values())) == sorted(map(list, expected.values()))


def test_study_loads_its_recogniser(stored):
    study = Study(Directory(stored / "study"))
    settings = study.load_settings({"recogniser": "bag-of-features"})
    assert load_study_artifacts(study, settings).version != load_study_artifacts(study, study.load_settings({})).version


@pytest.mark.parametrize(
    ("classifier", "path"),
    [
        ("svm", "study/_models/bag-of-features.safetensors"),
        ("forest", "recognisers/forest.safetensors"),
        ("network", "recognisers/network.safetensors"),
    ],
)
def test_recogniser_round_trips_and_gives_the_stored_probabilities(stored, classifier, path):
    recogniser = BagOfFeaturesClassifier.from_bytes((stored / path).read_bytes(), path)
    serialized = load(recogniser.to_bytes())
    for key, expected in load_file(stored / path).items():
        np.testing.assert_array_equal(serialized[key], expected, strict=True)

    pixels = np.asarray(Image.open(stored / "study/_foods/Menu 7/1.jpg"))
    expected = json.loads((stored / "recognisers/probabilities.json").read_bytes())[classifier]
    assert recogniser.foods == ("Canteen stew", "pizza")
    np.testing.assert_allclose(recogniser.predict_probabilities(pixels, np.ones((1, 1, 1)))[0], expected, atol=0.05)

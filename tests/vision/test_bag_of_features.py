import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier

from platelog.cli.foods import train_recogniser
from platelog.errors import PlatelogError
from platelog.filesystem import Directory
from platelog.schemas.settings import Settings
from platelog.study.directory import Study
from platelog.training.bag_of_features import CLASSIFIER_FITTERS, fit_codebook
from platelog.vision.artifacts import get_artifacts, load_study_artifacts
from platelog.vision.bag_of_features import BagOfFeaturesClassifier, Codebook

BAG_OF_FEATURES_SETTINGS = Settings(recogniser="bag-of-features")
FOODS = ("pancakes", "steak")


def make_striped_image(food, seed, shape=(64, 224)):
    """Return an RGB image with horizontal stripes for pancakes, and vertical ones for steak."""
    rng = np.random.default_rng(seed)
    coordinates = np.indices(shape)[FOODS.index(food)]
    stripes = 60 * np.sin(coordinates / rng.uniform(1.5, 2.5) + rng.uniform(0, 6)) + rng.normal(0, 10, shape)
    return (stripes[..., None] + rng.uniform(80, 170, 3)).clip(0, 255).astype(np.uint8)


def write_labelled_set(directory, foods=FOODS, photos_per_food=5):
    rows = []
    for seed in range(2 * photos_per_food):
        Image.fromarray(make_striped_image(FOODS[seed % 2], seed)).save(directory / f"{seed}.png")
        rows.append({"image": f"{seed}.png", "food": foods[seed % 2], "split": "dev" if seed < 2 else "train"})
    pd.DataFrame(rows).to_csv(directory / "labels.csv", index=False)
    return directory


def test_trained_classifier_predicts_each_mask_from_its_own_pixels(tmp_path, capsys):
    study = Study(Directory(tmp_path))
    with pytest.raises(PlatelogError, match="train-recogniser"):
        load_study_artifacts(study, BAG_OF_FEATURES_SETTINGS)
    train_recogniser(write_labelled_set(tmp_path), str(tmp_path), max_word_count=100)
    assert "100.0% of the 2 dev photos" in capsys.readouterr().out
    artifacts = load_study_artifacts(study, BAG_OF_FEATURES_SETTINGS)
    masks = np.zeros((3, 56, 56))
    masks[0, :26] = masks[1, 30:] = masks[2, 50, 9:12] = 1
    pixels = np.vstack([make_striped_image(food, 99, (112, 224)) for food in FOODS])
    probabilities = artifacts.classifier.predict_probabilities(np.zeros((3, 768)), masks, pixels)
    assert [artifacts.catalogue.names[food] for food in probabilities.argmax(1)] == ["pancakes", "steak", "steak"]
    assert probabilities.sum(1) == pytest.approx(1)
    assert artifacts.version != get_artifacts().version
    assert load_study_artifacts(study, Settings()).version == get_artifacts().version

    (tmp_path / "_models/bag-of-features.safetensors").write_bytes(b"truncated")
    with pytest.raises(PlatelogError, match="damaged"):
        load_study_artifacts(study, BAG_OF_FEATURES_SETTINGS)


@pytest.mark.parametrize(
    ("foods", "photos_per_food", "message"),
    [(("steak", "Uji"), 5, "'Uji', which the catalogue lacks"), (FOODS, 3, "has 2")],
)
def test_training_rejects_unknown_foods_and_too_few_photos(tmp_path, foods, photos_per_food, message):
    with pytest.raises(PlatelogError, match=message):
        train_recogniser(write_labelled_set(tmp_path, foods, photos_per_food), str(tmp_path))


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("classifier_name", CLASSIFIER_FITTERS)
def test_each_classifier_predicts_after_serialization(classifier_name, class_count):
    classes = np.arange(90) % class_count
    histograms = (np.eye(12)[classes] + np.random.default_rng(0).uniform(0, 0.5, (90, 12))).astype(np.float32)
    arrays = CLASSIFIER_FITTERS[classifier_name](sparse.csr_matrix(histograms[:60]), classes[:60], np.arange(60))
    classifier = BagOfFeaturesClassifier(("a", "b", "c")[:class_count], Codebook(()), arrays)
    restored = BagOfFeaturesClassifier.from_bytes(classifier.to_bytes(), "test.safetensors")
    probabilities = restored.classify_histograms(histograms[60:])
    assert list(probabilities.argmax(1)) == list(classes[60:])
    if classifier_name == "forest":
        forest = RandomForestClassifier(31, random_state=0).fit(sparse.csr_matrix(histograms[:60]), classes[:60])
        assert probabilities == pytest.approx(forest.predict_proba(histograms[60:]))


@pytest.mark.parametrize(("requested_size", "expected_size"), [(10, 10), (50, 49), (100, 100), (1000, 1000)])
def test_codebook_assigns_distinct_descriptors_to_distinct_words(requested_size, expected_size):
    descriptors = np.random.default_rng(0).integers(0, 256, (8, 384), np.uint8)
    codebook = fit_codebook(np.repeat(descriptors, 5, 0), requested_size)
    assert len(codebook) == expected_size
    assert len(set(codebook.quantize_descriptors(descriptors))) == 8

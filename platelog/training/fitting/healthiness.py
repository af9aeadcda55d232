"""Fits the healthiness ranker to nutrient profile scores that are computed from each training dish's foods."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.diet.nutrient_profile import score_foods
from platelog.models.estimators import Inputs
from platelog.models.networks import load_food_heads
from platelog.training.datasets import TrainingDatasets
from platelog.training.evaluation.labelled_set import LabelledSet
from platelog.training.fitting.augmentation import make_rng, replace_background
from platelog.training.fitting.photos import load_real_photos
from platelog.training.fitting.plate.segmented_crops import SegmentedCrops
from platelog.training.fitting.training_crops import TrainingCrop
from platelog.training.fitting.training_data import TrainingData
from platelog.training.ranking import build_ranker_input, fit_ranker
from platelog.vision.artifacts import load_artifacts
from platelog.vision.photos import Measurement

_MAX_DISH_COUNTS = {
    "nutrition5k": 840,
    "food101": 700,
    "food-masks": 90,
    "kenya-atlas": 80,
    "tableware": 50,
    "ecustfd": 50,
}
_AUGMENTED_DISH_COUNT = 700


def fit_healthiness_ranker(data: TrainingData) -> None:
    """Fit the ranker on dishes, and on copies of some with other backgrounds, which it should score the same."""
    crops = list(_sample_crops(data.datasets))
    segmented = SegmentedCrops.from_crops(crops, data.features, data.heads_directory)
    copied_rows = make_rng("moved").permutation(len(crops))[:_AUGMENTED_DISH_COUNT]
    copies = list(_replace_backgrounds(crops, segmented.features, copied_rows, data.datasets))
    segmented_copies = SegmentedCrops.from_crops(copies, data.features, data.heads_directory)

    heads = load_food_heads(data.heads_directory)
    artifacts = load_artifacts(data.heads_directory, "fused")
    predictions = [
        prediction
        for part in (segmented, segmented_copies)
        for prediction in part.predict_plates(range(len(part.crops)), heads, artifacts.classifier)
    ]
    dishes = [build_ranker_input(Measurement((prediction,), artifacts=artifacts)) for prediction in predictions]
    original_rows = np.r_[: len(crops), copied_rows]  # For each of `dishes`, the row of its original.
    valid_rows = [row for row, dish in enumerate(dishes) if dish and dishes[original_rows[row]]]
    row_pairs = [(original_rows[row], row) for row in valid_rows if original_rows[row] != row]
    background_pairs = np.searchsorted(valid_rows, row_pairs)
    profile_scores = _compute_profile_scores(crops, data.datasets)[original_rows[valid_rows]]
    valid_dishes = [dish for row in valid_rows if (dish := dishes[row])]
    fit_ranker(valid_dishes, profile_scores, background_pairs).save(data.heads_directory)


def _sample_crops(datasets: TrainingDatasets) -> Iterator[TrainingCrop]:
    """Yield the crop of the largest dish, without augmentation, from a sample of each set's photos."""
    for set_name, max_count in _MAX_DISH_COUNTS.items():
        photos = [
            photo
            for photo in load_real_photos(datasets, [set_name])
            if (dish := photo.dishes[0]).ground_truth.foods and dish.ground_truth.kcal > 0 and dish.kind != "cup"
        ]
        rows = make_rng("ranked", set_name).permutation(len(photos))[:max_count]
        yield from (TrainingCrop.from_dish(photos[row], 0) for row in rows)


def _replace_backgrounds(
    crops: Sequence[TrainingCrop], features: Inputs, rows: np.ndarray, datasets: TrainingDatasets
) -> Iterator[TrainingCrop]:
    backgrounds = [
        *datasets.iter_images("empty-plates", "empty"),
        *datasets.iter_images("not-a-meal", "kind == 'no food'", max_count=60),
    ]
    for row in rows:
        crop = crops[row]
        food_mask = features["drawn_masks"][row].sum(0) / 255
        vessel_mask = features["drawn_vessel"][row] / 255
        rng = make_rng("moved", crop.photo.name)
        yield replace(crop, image=replace_background(crop.image, food_mask, vessel_mask, backgrounds, rng))


def _compute_profile_scores(crops: Sequence[TrainingCrop], datasets: TrainingDatasets) -> np.ndarray:
    """Return each crop's nutrient profile score, from its weighed ingredients or else from its labelled foods."""
    catalogue = load_shipped_catalogue()
    weighed_set = LabelledSet(datasets.directory / "nutrition5k", "train")
    scores = {f"nutrition5k/{row['image']}": weighed_set.compute_profile_score(row) for row in weighed_set.rows}
    return np.array(
        [scores.get(crop.photo.name) or score_foods(crop.ground_truth.foods, catalogue, {}) for crop in crops]
    )

"""Fits the heads that follow the mask head."""

import numpy as np

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.models.networks import Heads, save_head
from platelog.training.fitting.plate.names import EMPTY_CUP_PHRASES, fit_names
from platelog.training.fitting.plate.portions import fit_portion_heads
from platelog.training.fitting.training_data import TrainingData
from platelog.vision.food_classifier import FoodClassifier


def fit_plate_heads(data: TrainingData) -> None:
    heads, classifier = train_plate_heads(data, np.ones(len(data.plate_crops), bool), step_fraction=1)
    for head in heads.values():
        save_head(head, data.heads_directory)
    classifier.save(data.heads_directory, load_shipped_catalogue())


def train_plate_heads(
    data: TrainingData, is_training: np.ndarray, step_fraction: float
) -> tuple[Heads, FoodClassifier]:
    """Return heads trained on the `plate_crops` where `is_training` is true, for `step_fraction` of the steps."""

    def scale_step_count(step_count: int) -> int:
        return data.datasets.scale_count(round(step_fraction * step_count))

    text_embeddings = data.features.embed_foods(load_shipped_catalogue(), EMPTY_CUP_PHRASES)
    name_head, classifier = fit_names(data.segmented_crops, is_training, text_embeddings, scale_step_count)
    portion_heads = fit_portion_heads(data.segmented_crops, is_training, text_embeddings[:-1], scale_step_count)
    return {"names": name_head, **portion_heads}, classifier

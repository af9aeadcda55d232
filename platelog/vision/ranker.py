"""Scores healthiness from the encoder's features inside each food's mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.diet.nutrient_profile import score_foods
from platelog.models.head_files import SHIPPED_HEADS_DIRECTORY, get_head_path, read_head, write_head
from platelog.schemas.records import Item
from platelog.schemas.tables import AVERAGE_HEALTHINESS
from platelog.vision.candidates import FoodMixture
from platelog.vision.food_classifier import FoodClassifier
from platelog.vision.segmentation import FoodInstance

RANKER_HEAD = "healthiness"
_REFERENCE_KEYS = ("embeddings", "merits", "shares")  # The key of each field of RankerInput in the head's file.
_SCORE_STD = 10
_KERNEL_CONCENTRATION = 2


class RankerInput(NamedTuple):
    """The solid foods of one meal. Each array has a row for each food."""

    embeddings: np.ndarray
    profile_scores: np.ndarray
    """The nutrient profile score of the whole dish that the food is on."""
    mass_fractions: np.ndarray

    @classmethod
    def from_foods(cls, foods: Sequence[tuple[FoodInstance, Item]], classifier: FoodClassifier) -> "RankerInput":
        """Return the input for `foods`.

        `classifier` must be that of the shipped catalogue, so that a study's nutrient values do not change the score.
        """
        catalogue = load_shipped_catalogue()
        embeddings = np.stack([instance.embedding for instance, _ in foods])
        grams_by_dish = {item.dish: np.zeros(len(catalogue)) for _, item in foods}
        for (instance, item), probabilities in zip(foods, classifier.classify_embeddings(embeddings), strict=True):
            assert instance.estimates, "`foods` must not contain drinks"
            mixture = FoodMixture.from_probabilities(probabilities, catalogue)
            mixture = mixture.reweight_to_estimates(instance.estimates, catalogue)
            grams_by_dish[item.dish][mixture.food_indices] += item.grams * mixture.weights
        scores = {dish: score_foods(dict(enumerate(grams)), catalogue, {}) for dish, grams in grams_by_dish.items()}
        item_grams = np.array([item.grams for _, item in foods])
        return cls(embeddings, np.array([scores[item.dish] for _, item in foods]), item_grams / item_grams.sum())


@dataclass(frozen=True)
class Ranker:
    """A linear model over kernel similarities to the foods of some reference dishes, and the nutrient profile score."""

    reference: RankerInput
    reference_dish_indices: np.ndarray
    """The dish that each food in `reference` is on."""
    weights: np.ndarray

    def score_foods(self, foods: RankerInput) -> np.ndarray:
        """Return each food's score, on a scale where the reference dishes have mean 50 and standard deviation 10."""
        raw_scores = self.compute_features(foods) @ self.weights
        reference = self.raw_reference_scores
        return AVERAGE_HEALTHINESS + _SCORE_STD * (raw_scores - reference.mean()) / reference.std()

    def compute_features(self, foods: RankerInput) -> np.ndarray:
        """Return [foods, reference foods + 1]: the similarities, followed by the nutrient profile score."""
        cosines = _normalize_rows(foods.embeddings) @ self._unit_reference_embeddings.T
        similarities = np.exp(_KERNEL_CONCENTRATION * (cosines - 1), dtype=float)
        return np.column_stack([similarities, foods.profile_scores])

    @cached_property
    def raw_reference_scores(self) -> np.ndarray:
        """The unscaled score of each reference dish: the mean of its foods' scores, weighted by mass."""
        food_scores = self.compute_features(self.reference) @ self.weights
        fractions = self.reference.mass_fractions
        dish_indices = self.reference_dish_indices
        return np.bincount(dish_indices, fractions * food_scores) / np.bincount(dish_indices, fractions)

    @cached_property
    def _unit_reference_embeddings(self) -> np.ndarray:
        return _normalize_rows(self.reference.embeddings)

    def save(self, directory: Path) -> None:
        arrays = dict(zip(_REFERENCE_KEYS, self.reference, strict=True))
        write_head(directory, RANKER_HEAD, arrays | {"dishes": self.reference_dish_indices, "weights": self.weights})

    @classmethod
    def load(cls, directory: Path) -> "Ranker":
        arrays = read_head(directory, RANKER_HEAD)
        reference = RankerInput._make(arrays[key] for key in _REFERENCE_KEYS)
        return cls(reference, arrays["dishes"].astype(int), arrays["weights"])


def find_ranker_directory(heads_directory: Path) -> Path | None:
    """Return the directory with the ranker for the heads in `heads_directory`, or None if there is none.

    Heads without a ranker use the shipped one, provided that their embeddings are those that it was fitted to.
    """
    if (heads_directory / f"{RANKER_HEAD}.safetensors").is_file():
        return heads_directory
    embedding_head = get_head_path(heads_directory, "names").read_bytes()
    shipped_embedding_head = get_head_path(SHIPPED_HEADS_DIRECTORY, "names").read_bytes()
    return SHIPPED_HEADS_DIRECTORY if embedding_head == shipped_embedding_head else None


def _normalize_rows(embeddings: np.ndarray) -> np.ndarray:
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(1e-9)

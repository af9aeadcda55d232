"""Compares the appearance, position and foods of dishes in different views."""

from collections.abc import Sequence
from math import sqrt

import numpy as np
from numpy.typing import ArrayLike

from platelog.schemas.records import Box, Item


def normalize_embeddings(embeddings: ArrayLike) -> np.ndarray:
    """Return `embeddings` with unit length along the last axis. A zero vector stays zero."""
    return np.asarray(embeddings) / (np.linalg.norm(embeddings, axis=-1, keepdims=True) + 1e-9)


def compute_cosine_similarity(first: ArrayLike, second: ArrayLike) -> float:
    return float(normalize_embeddings(first) @ normalize_embeddings(second))


def measure_displacement(box: Box, reference_box: Box) -> float:
    """Return the mean distance between the corresponding sides of the boxes, in sizes of `reference_box`."""
    return float(np.abs(np.subtract(box, reference_box)).mean() / max(reference_box.width, reference_box.height))


def compute_food_similarity(item: Item, other_item: Item) -> float:
    """Return the Bhattacharyya coefficient of the items' candidates: 1 if they are equal, and 0 if they share none."""
    other_weights = {candidate.food: candidate.weight for candidate in other_item.candidates}
    return sum(sqrt(candidate.weight * other_weights.get(candidate.food, 0)) for candidate in item.candidates)


def compute_food_overlap(items: Sequence[Item], other_items: Sequence[Item]) -> float:
    """Return the fraction of the grams of `items` whose food is also among `other_items`. It is 0 without grams."""
    shared_grams = sum(
        item.grams * max((compute_food_similarity(item, other) for other in other_items), default=0) for item in items
    )
    return shared_grams and shared_grams / sum(item.grams for item in items)


def compute_name_confidence(items: Sequence[Item]) -> float:
    """Return the mean probability of the names of `items`, weighted by grams. It is 0 without grams."""
    weighted_sum = sum(item.grams * item.candidates[0].probability for item in items)
    return weighted_sum and weighted_sum / sum(item.grams for item in items)

"""The crops that the plate model trains on, and how often each is drawn."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from platelog.training.datasets import TrainingDatasets
from platelog.training.fitting.augmentation import make_rng
from platelog.training.fitting.labels import JUDGED_SOURCE, PASTED_SOURCE, TrainingPhoto
from platelog.training.fitting.pasting import FoodPaster
from platelog.training.fitting.simulated_photos import SETTINGS_SET
from platelog.training.fitting.training_crops import TrainingCrop, iter_usable_dishes


class Pool(NamedTuple):
    """A share of the examples does not grow with the pool's size, so the fixed rig of Nutrition5k cannot dominate."""

    augmented_count: int
    mask_share: float
    name_share: float
    portion_share: float


_REAL_POOLS = {
    "nutrition5k-top": Pool(300, 6, 14, 20),
    "nutrition5k": Pool(500, 4, 9, 12),
    "ecustfd": Pool(150, 2, 2, 6),
    "kenya-atlas": Pool(200, 2, 3, 5),
    "produce-plate": Pool(150, 1, 1.5, 3),
    "pad-see-ew": Pool(50, 1, 0.5, 4),
    JUDGED_SOURCE: Pool(300, 18, 32, 20),
    "foodseg103": Pool(0, 48, 30, 0),
}
"""Each dish of these is also included as inference cuts it."""
_POOLS = _REAL_POOLS | {
    PASTED_SOURCE: Pool(1400, 8, 4, 18),
    "no-food": Pool(200, 2.5, 0, 0),
    "varied": Pool(300, 2.5, 0.5, 5),
    "mounds": Pool(80, 0.5, 0, 1),
    "recipes": Pool(70, 1, 1, 1),
    "liquids": Pool(650, 3, 1, 6),
}


def sample_training_crops(datasets: TrainingDatasets, photos: Sequence[TrainingPhoto]) -> list[TrainingCrop]:
    """Return crops of the dishes in `photos`, and of their weighed foods pasted on other plates."""
    backgrounds = list(datasets.iter_images("first-person", max_count=200))
    paster = FoodPaster(photos, [photo for photo in photos if photo.set_name == SETTINGS_SET])
    dishes_by_pool = defaultdict(list)
    for photo, dish_index in iter_usable_dishes(photos):
        dishes_by_pool[_get_pool_name(photo)].append((photo, dish_index))

    crops = [TrainingCrop.from_dish(*dish) for name in _REAL_POOLS for dish in dishes_by_pool[name]]
    for name, pool in _POOLS.items():
        count = datasets.scale_count(pool.augmented_count) if pool.augmented_count else 0
        rng = make_rng("plate", name)
        if name == PASTED_SOURCE:
            dishes = [(paster.sample_photo(rng), 0) for _ in range(count)]
        else:
            dishes = [dishes_by_pool[name][row] for row in rng.permutation(len(dishes_by_pool[name]))[:count]]
        crops += [TrainingCrop.from_random_view(*dish, rng, backgrounds) for dish in dishes]
    return crops


def compute_sample_weights(crops: Sequence[TrainingCrop], share_name: str, is_usable: np.ndarray) -> np.ndarray:
    """Return weights that divide the field `share_name` of each `Pool` among its crops where `is_usable` is true."""
    names = np.array([_get_pool_name(crop.photo) for crop in crops])
    sizes = Counter(names[is_usable])
    return is_usable * np.array([getattr(_POOLS[name], share_name) / max(sizes[name], 1) for name in names])


def _get_pool_name(photo: TrainingPhoto) -> str:
    return photo.source if photo.source in (JUDGED_SOURCE, PASTED_SOURCE) else photo.set_name

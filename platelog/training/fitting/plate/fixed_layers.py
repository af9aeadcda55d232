"""Sets the estimators' layers that are computed instead of learned."""

import keras
import numpy as np
from sklearn.cluster import KMeans

from platelog.diet.catalogue import load_shipped_catalogue
from platelog.models.estimators import INGREDIENT_EMBEDDING_WIDTH, PROTOTYPE_COUNT, Estimators, Inputs
from platelog.schemas.nutrients import CONSTITUENT_NAMES


def set_fixed_layers(heads: Estimators, sample: Inputs, food_embeddings: np.ndarray) -> None:
    """Prepare new `heads` for training. `food_embeddings` has a row for each catalogue food."""
    for input_name, head_names in (("slot_looks", ()), ("whole", ("strangeness",))):
        values = sample[input_name][:, 0].astype(np.float32)
        for head_name in ("direct", "reference", *head_names):
            heads[head_name].get_layer(f"scaled_{input_name}").set_weights([values.mean(0), values.var(0)])
    update_prototypes(heads["strangeness"], sample["whole"], PROTOTYPE_COUNT)
    _set_ingredients(heads["direct"], food_embeddings)


def update_prototypes(head: keras.Model, embeddings: np.ndarray, replaced_count: int) -> None:
    """Replace the most redundant prototypes of the out-of-distribution `head` by k-means centres of `embeddings`."""
    points = np.array(head.get_layer("scaled_whole")(embeddings))[:, 0]
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    points = np.unique(points, axis=0)
    centers = KMeans(min(replaced_count, len(points)), random_state=0).fit(points).cluster_centers_
    centers = centers / np.linalg.norm(centers, axis=1, keepdims=True)
    (prototypes,) = map(np.array, head.get_layer("examples").get_weights())
    redundancy = np.triu(prototypes.T @ prototypes, 1).max(0)
    replaced_columns = np.argsort(-redundancy)[:replaced_count]
    prototypes[:, replaced_columns] = np.resize(centers, (replaced_count, len(prototypes))).T
    head.get_layer("examples").set_weights([prototypes])


def _set_ingredients(head: keras.Model, food_embeddings: np.ndarray) -> None:
    """Set the fixed layers of the direct `head` to the catalogue's text embeddings and compositions."""
    catalogue = load_shipped_catalogue()
    reduced = food_embeddings @ np.linalg.svd(food_embeddings, full_matrices=False).Vh[:INGREDIENT_EMBEDDING_WIDTH].T
    head.get_layer("names").set_weights([3 * reduced.T / np.linalg.norm(reduced, axis=1).mean()])
    nutrients = catalogue.per_gram[:, [CONSTITUENT_NAMES.index(name) for name in ("kcal", "carb_g")]]
    head.get_layer("makeup").set_weights([np.column_stack([catalogue.density * catalogue.edible_share, nutrients])])

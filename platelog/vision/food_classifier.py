"""Classifies a food by comparing its embedding with that of each catalogue food."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from platelog.diet.catalogue import Catalogue
from platelog.errors import PlatelogError
from platelog.models.head_files import read_head, write_head
from platelog.vision.bag_of_features import BagOfFeaturesClassifier

CUSTOM_FOOD_LOGIT_BONUS = 1.0
"""How far the prior logit of a food in a study's foods.csv exceeds that of the most common shipped food."""

_HEAD_NAME = "foods"
_MIN_DRINK_OR_EMPTY_PROBABILITY = 0.5


@dataclass(frozen=True)
class FoodClassifier:
    """A linear classifier. Its classes are the catalogue's foods, followed by one for an empty cup."""

    weights: np.ndarray
    """[classes, embedding width]."""
    dish_biases: np.ndarray
    """The prior logit of each class outside a cup."""
    cup_biases: np.ndarray
    """The prior logit of each class in a cup."""
    is_drink: np.ndarray
    """For each catalogue food."""
    bag_of_features: tuple[BagOfFeaturesClassifier, Sequence[int]] | None = None
    """A classifier that replaces this one for solid foods, and the catalogue index of each of its foods."""
    temperature: float = 1.0
    """What the trained weights and biases have been divided by."""

    @property
    def needs_pixels(self) -> bool:
        return self.bag_of_features is not None

    def predict_probabilities(self, embeddings: np.ndarray, masks: np.ndarray, pixels: np.ndarray | None) -> np.ndarray:
        """Return probabilities [instances, catalogue foods]. Only the bag of features reads `masks` and `pixels`."""
        if self.bag_of_features is None or not len(masks):
            return self.classify_embeddings(embeddings)
        assert pixels is not None, "the bag-of-features classifier needs `pixels`"
        classifier, food_indices = self.bag_of_features
        probabilities = np.zeros((len(masks), len(self.is_drink)))
        probabilities[:, food_indices] = classifier.predict_probabilities(pixels, masks)
        return probabilities

    def classify_embeddings(self, embeddings: np.ndarray) -> np.ndarray:
        """Return probabilities [embeddings, catalogue foods] for foods that are not in a cup."""
        logits = embeddings @ self.weights.T + self.dish_biases
        return _compute_softmax(logits[:, :-1])

    def classify_cup(self, embedding: np.ndarray) -> np.ndarray | None:
        """Return a probability for each catalogue food, which is 0 for all but drinks.

        All are 0 if the cup is probably empty. The result is None if it probably contains solid food.
        """
        probabilities = _compute_softmax(embedding @ self.weights.T + self.cup_biases)
        drink_probabilities = probabilities[:-1] * self.is_drink
        drink_total = drink_probabilities.sum()
        empty_probability = probabilities[-1]
        if drink_total + empty_probability < _MIN_DRINK_OR_EMPTY_PROBABILITY:
            return None
        return drink_probabilities / drink_total * (drink_total > empty_probability)

    def classify_pack(self, embedding: np.ndarray) -> np.ndarray:
        """Return a probability for each catalogue food as the contents of a pack, whether a drink or not."""
        # Drinks and other foods each keep their own priors, and the most common of each are equally probable.
        biases = np.where(self.is_drink, self.cup_biases[:-1], self.dish_biases[:-1])
        for is_member in (self.is_drink, ~self.is_drink):
            biases[is_member] -= biases[is_member].max(initial=-np.inf)
        return _compute_softmax(embedding @ self.weights[:-1].T + biases)

    def extend_to_catalogue(
        self, shipped: Catalogue, catalogue: Catalogue, custom_weights: Mapping[str, np.ndarray | None]
    ) -> "FoodClassifier":
        """Return a classifier of a study's `catalogue`, made from this one, which classifies `shipped`.

        `custom_weights` maps each food in the study's foods.csv to its weights followed by a bias, or to None if it
        keeps the shipped food's weights.
        """
        parameters = np.column_stack([self.weights, self.dish_biases, self.cup_biases])
        food_biases = parameters[:-1, -2:]
        custom_biases = {
            is_drink: food_biases[self.is_drink == is_drink].max(0) + CUSTOM_FOOD_LOGIT_BONUS
            for is_drink in (False, True)
        }
        rows = []
        for name, is_drink in zip(catalogue.names, catalogue.is_drink.tolist(), strict=True):
            if name not in custom_weights:
                rows.append(parameters[shipped.get_index(name)])
            elif (compiled := custom_weights[name]) is None:
                rows.append(np.append(self.weights[shipped.get_index(name)], custom_biases[is_drink]))
            else:
                rows.append(np.append(compiled[:-1], custom_biases[is_drink] + compiled[-1]))
        empty_cup = parameters[-1]
        extended = np.array([*rows, empty_cup], np.float32)
        return FoodClassifier(extended[:, :-2], extended[:, -2], extended[:, -1], catalogue.is_drink)

    def attach_bag_of_features(self, classifier: BagOfFeaturesClassifier, catalogue: Catalogue) -> "FoodClassifier":
        """Return a copy that delegates solid foods to `classifier`, all of whose foods must be in `catalogue`."""
        names = [catalogue.find_canonical_name(food) or food for food in classifier.foods]
        if missing := sorted(set(names) - set(catalogue.names)):
            raise PlatelogError(
                f"The bag-of-features recogniser predicts {missing[0]!r}, which is not in the study's catalogue. "
                "Add it to foods.csv, or run `platelog train-recogniser` again."
            )
        return replace(self, bag_of_features=(classifier, [catalogue.get_index(name) for name in names]))

    def apply_temperature(self, temperature: float) -> "FoodClassifier":
        """Return a copy whose logits are the trained ones divided by `temperature`."""
        factor = self.temperature / temperature
        scaled = {name: factor * getattr(self, name) for name in ("weights", "dish_biases", "cup_biases")}
        return replace(self, temperature=temperature, **scaled)

    def save(self, directory: Path, catalogue: Catalogue) -> None:
        arrays = {"weights": self.weights, "on_a_dish": self.dish_biases, "in_cups": self.cup_biases}
        arrays["temperature"] = np.array([self.temperature])
        write_head(directory, _HEAD_NAME, arrays | {"catalogue": _hash_food_names(catalogue)})

    @classmethod
    def load(cls, directory: Path, catalogue: Catalogue) -> "FoodClassifier":
        arrays = read_head(directory, _HEAD_NAME)
        if not np.array_equal(arrays["catalogue"], _hash_food_names(catalogue)):
            raise PlatelogError(
                f"{directory / _HEAD_NAME}.safetensors was trained on the foods of another catalogue than the "
                "installed one. Run `platelog train`."
            )
        (temperature,) = arrays.get("temperature", [1.0])  # A file of format 1 has none.
        return cls(
            arrays["weights"], arrays["on_a_dish"], arrays["in_cups"], catalogue.is_drink, None, float(temperature)
        )


def _compute_softmax(logits: np.ndarray) -> np.ndarray:
    exponentials = np.exp(logits - logits.max(-1, keepdims=True), dtype=float)
    return exponentials / exponentials.sum(-1, keepdims=True)


def _hash_food_names(catalogue: Catalogue) -> np.ndarray:
    return np.frombuffer(hashlib.sha256("\n".join(catalogue.names).encode()).digest(), np.uint8)

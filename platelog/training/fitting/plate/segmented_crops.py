"""Crops with their labels and with the inputs of every head that follows the mask head."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from keras import ops

from platelog.models.frozen import Tensor
from platelog.models.networks import FoodNetwork, Heads, compute_plate_outputs
from platelog.training.fitting.features import FeatureExtractor
from platelog.training.fitting.loop import compile_batched
from platelog.training.fitting.plate.examples import Labels, build_labels
from platelog.training.fitting.training_crops import TrainingCrop
from platelog.vision.food_classifier import FoodClassifier
from platelog.vision.segmentation import PlatePrediction, postprocess_plate

_MIN_FOOD_AREA = 0.002  # As a fraction of the crop.


@dataclass(frozen=True)
class SegmentedCrops:
    """Each array has one row for each of `crops`."""

    crops: Sequence[TrainingCrop]
    features: dict[str, np.ndarray]
    """What `FoodNetwork.segment_patches` returns, with floats as float16, and `slot_fractions`.

    That is the fraction of each slot that lies on the crop's own dish.
    """
    labels: Labels

    @classmethod
    def from_crops(
        cls, crops: Sequence[TrainingCrop], extractor: FeatureExtractor, heads_directory: Path
    ) -> "SegmentedCrops":
        network = FoodNetwork.from_directory(heads_directory)

        def segment_batch(own_dish: Tensor, *encoded_crops: Tensor) -> dict[str, Tensor]:
            features = network.segment_patches(*encoded_crops)
            own_areas = ops.einsum("byxs,byx->bs", features["masks"], ops.cast(own_dish, "float32"))
            features["slot_fractions"] = own_areas / (ops.sum(features["masks"], (1, 2)) + 1e-6)
            return {name: x if x.dtype == "uint8" else ops.cast(x, "float16") for name, x in features.items()}

        labels = build_labels(crops)
        encoded_crops = extractor.encode_crops([crop.image for crop in crops])
        return cls(crops, compile_batched(segment_batch, [network])(labels["own_dish"], *encoded_crops), labels)

    @property
    def has_food(self) -> np.ndarray:
        """Whether the mask head found food on each crop's own dish."""
        slot_areas = self.features["cover"].mean(1, dtype=np.float32)
        return (slot_areas * self.features["slot_fractions"]).sum(1) > _MIN_FOOD_AREA

    def select_arrays(self, feature_names: Sequence[str], label_names: Sequence[str]) -> list[dict[str, np.ndarray]]:
        """Return the named features and labels, so that a batch copies no others."""
        return [
            {name: self.features[name] for name in feature_names},
            {name: self.labels[name] for name in label_names},
        ]

    def predict_plates(self, rows: Sequence[int], heads: Heads, classifier: FoodClassifier) -> list[PlatePrediction]:
        """Return what inference with `heads` would predict for the crops at `rows`, whose views must be upright."""
        run_heads = compile_batched(lambda features: compute_plate_outputs(heads, features), list(heads.values()))
        outputs = run_heads({name: array[list(rows)] for name, array in self.features.items()})
        return [
            postprocess_plate(self.crops[row].geometry, {name: x[index] for name, x in outputs.items()}, classifier)
            for index, row in enumerate(rows)
        ]

"""The bag-of-features classifier of Anthimopoulos et al. (2014): dense SIFT on HSV, visual words, a classifier."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np
import scipy
from safetensors import SafetensorError
from safetensors.numpy import load, save

from platelog.errors import PlatelogError

CELL_SIZE = 8
"""The spacing of the dense grid of descriptors, in pixels."""
_PATCH_SIZES = (16, 24, 32)
_PATCH_TO_KEYPOINT_RATIO = 6  # OpenCV's descriptor is four bins wide, and each bin is 1.5 times the keypoint's size.

Arrays = Mapping[str, np.ndarray]


def compute_sift_descriptors(pixels: np.ndarray, cell_mask: np.ndarray) -> np.ndarray:
    """Return uint8 descriptors [selected cells, patch sizes, 384] of the RGB image `pixels`.

    `cell_mask` is a boolean grid with one element for each cell of CELL_SIZE pixels.
    """
    centers = (np.argwhere(cell_mask) + 0.5) * CELL_SIZE
    keypoints = [cv2.KeyPoint(x, y, size / _PATCH_TO_KEYPOINT_RATIO, 0) for y, x in centers for size in _PATCH_SIZES]
    channels = cv2.split(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV_FULL))
    descriptors = np.hstack([cv2.SIFT.create().compute(channel, keypoints)[1] for channel in channels])
    return descriptors.astype(np.uint8).reshape(len(centers), len(_PATCH_SIZES), -1)


@dataclass(frozen=True)
class Codebook:
    """A hierarchical k-means tree, whose leaves are the visual words."""

    levels: tuple[np.ndarray, ...]
    """The cluster centers of each level, as [parent nodes, children of each, 384]."""

    def __len__(self) -> int:
        return int(np.prod([level.shape[1] for level in self.levels]))

    def quantize_descriptors(self, descriptors: np.ndarray) -> np.ndarray:
        """Return the index of the visual word for each of `descriptors` [..., 384]."""
        rows = descriptors.reshape(-1, descriptors.shape[-1])
        nodes = np.zeros(len(rows), int)
        for level in self.levels:
            nodes = assign_child_nodes(level, nodes, rows)
        return nodes.reshape(descriptors.shape[:-1])

    def compute_histogram(self, words: np.ndarray, cell_weights: np.ndarray) -> np.ndarray:
        """Return the square root of the normalized histogram of `words` [cells, patch sizes].

        The square root keeps a frequent word from dominating.
        """
        counts = np.bincount(words.ravel(), np.repeat(cell_weights, words.shape[1]), len(self))
        return np.sqrt(counts / counts.sum()).astype(np.float32)


def assign_child_nodes(level: np.ndarray, nodes: np.ndarray, descriptors: np.ndarray) -> np.ndarray:
    """Return, for each descriptor, the index in `level` of the nearest child of its entry in `nodes`."""
    children = nodes * level.shape[1]
    for node in np.unique(nodes):
        centers = level[node].astype(np.float32)
        rows = np.flatnonzero(nodes == node)
        children[rows] += np.argmax(descriptors[rows] @ centers.T - np.square(centers).sum(1) / 2, 1)
    return children


@dataclass(frozen=True)
class BagOfFeaturesClassifier:
    foods: tuple[str, ...]
    codebook: Codebook
    classifier: Arrays
    """The nodes of a random forest, or the layers of a network. A linear SVM is a network with one layer."""

    def predict_probabilities(self, pixels: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Return probabilities [masks, foods]. Each mask spans all of `pixels`, is from 0 to 1, and is not empty."""
        grid_size = (pixels.shape[1] // CELL_SIZE, pixels.shape[0] // CELL_SIZE)
        cell_weights = np.stack(
            [cv2.resize(mask.astype(np.float32), grid_size, interpolation=cv2.INTER_AREA) for mask in masks]
        )
        cell_mask = cell_weights.max(0) > 0
        words = self.codebook.quantize_descriptors(compute_sift_descriptors(pixels, cell_mask))
        histograms = [self.codebook.compute_histogram(words, weights[cell_mask]) for weights in cell_weights]
        return self.classify_histograms(np.stack(histograms))

    def classify_histograms(self, histograms: np.ndarray) -> np.ndarray:
        """Return probabilities [histograms, foods]."""
        arrays = self.classifier
        if "votes" in arrays:
            return _predict_with_forest(arrays, histograms)
        features = histograms
        if "hidden_weights" in arrays:
            features = np.maximum(features @ arrays["hidden_weights"] + arrays["hidden_biases"], 0)
        return scipy.special.softmax((features @ arrays["weights"] + arrays["biases"]).astype(float), 1)

    def to_bytes(self) -> bytes:
        """Return the contents of a safetensors file."""
        arrays = {f"level{depth}": level for depth, level in enumerate(self.codebook.levels)}
        arrays["foods"] = np.frombuffer(json.dumps(self.foods).encode(), np.uint8)
        arrays.update(self.classifier)
        return save({key: np.ascontiguousarray(array) for key, array in arrays.items()})

    @classmethod
    def from_bytes(cls, data: bytes, filename: str) -> "BagOfFeaturesClassifier":
        """Return the classifier that `to_bytes` serialized. `filename` is used in the error message."""
        try:
            arrays = load(data)
            foods = tuple(json.loads(arrays.pop("foods").tobytes()))
        except (SafetensorError, KeyError, ValueError) as error:
            raise PlatelogError(
                f"{filename} is damaged: expected a safetensors file with the key 'foods', but got {error!r}. "
                "Run `platelog train-recogniser` again."
            ) from error
        levels = tuple(arrays.pop(key) for key in sorted(arrays) if key.startswith("level"))
        return cls(foods, Codebook(levels), arrays)


def _predict_with_forest(forest: Arrays, histograms: np.ndarray) -> np.ndarray:
    """Return the trees' mean class probabilities. All nodes are in one array, and a leaf is its own child."""
    nodes = np.tile(forest["roots"], (len(histograms), 1))
    for _ in range(int(forest["depth"].item())):
        is_above = np.take_along_axis(histograms, forest["words"][nodes], 1) > forest["thresholds"][nodes]
        nodes = forest["children"][nodes, is_above.astype(int)]
    return forest["votes"][nodes].mean(1, dtype=float)

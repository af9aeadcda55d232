"""Exports the networks as SavedModels that stock TF-Serving can load and batch."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

from platelog.models.head_files import get_heads_directory
from platelog.models.networks import FoodNetwork, FrameClassifier
from platelog.models.repository import compute_model_versions
from platelog.schemas.signatures import GOLDEN_OUTPUTS_PATH, INPUT_NAME, INPUT_SIZE, PLATE, SCENE, SCREEN

_GOLDEN_INPUT_PATH = Path(__file__).with_name("golden_input.jpg")  # A simulated meal.


def save_signatures(network: keras.layers.Layer, signatures: Mapping[str, Callable], directory: Path) -> None:
    """Write a SavedModel whose `signatures` share one copy of the weights of `network`.

    Each signature's outputs for the golden input are stored with it, so that a runtime can verify itself.
    """
    input_spec = tf.TensorSpec([None, INPUT_SIZE, INPUT_SIZE, 3], tf.uint8, INPUT_NAME)
    module = tf.Module()
    module.weights = [variable.value for variable in network.variables]
    functions = {name: tf.function(call).get_concrete_function(input_spec) for name, call in signatures.items()}
    tf.saved_model.save(module, str(directory), functions)

    golden_input = np.asarray(Image.open(_GOLDEN_INPUT_PATH))[None]
    for name, function in functions.items():
        path = directory / GOLDEN_OUTPUTS_PATH.format(name)
        path.parent.mkdir(exist_ok=True)
        np.savez(path, **function(tf.constant(golden_input)) | {INPUT_NAME: golden_input})


def export_models(heads_directory: Path, repository: Path, versions: Mapping[str, int]) -> None:
    """Write both models to `repository`/<model>/<version>."""
    directories = {model: repository / model / str(version) for model, version in versions.items()}
    classifier = FrameClassifier(heads_directory)
    food = FoodNetwork.from_directory(heads_directory)
    save_signatures(classifier, {SCREEN.name: classifier.score_frames}, directories[SCREEN.model])
    save_signatures(food, {SCENE.name: food.predict_scene, PLATE.name: food.predict_plate}, directories[SCENE.model])


if __name__ == "__main__":
    export_models(get_heads_directory(), Path(sys.argv[1]), compute_model_versions())

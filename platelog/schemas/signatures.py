"""The contract between the client and the served models: signature names, inputs and batch sizes."""

from dataclasses import dataclass

INPUT_NAME = "images"
"""The only input of every signature: uint8 RGB of shape [batch, INPUT_SIZE, INPUT_SIZE, 3]."""

INPUT_SIZE = 224

NOMINAL_CROP_WIDTH_CM = 26.0
"""The `plate` signature predicts amounts for a crop of this width, and estimates the actual width separately."""

AMOUNTS = ("volume_ml", "grams", "kcal", "carb_g")
"""The quantities in the `amounts` output of the `plate` signature, for each slot."""

REFERENCE_ML = tuple(0.5 * 1.2**step for step in range(52))
"""The volumes of the `volume_classes` output of the `plate` signature, from 0.5 ml to 5.5 l."""

GOLDEN_OUTPUTS_PATH = "assets.extra/{}.npz"
"""In a SavedModel, for each signature: the golden input and TensorFlow's outputs for it."""

MAX_BATCH_SIZE = 32
"""The maximum number of images in a request, and the servers' `max_batch_size`."""

FOOD_MODEL_BATCH_SIZE = 4
"""The number of images in a request to the scene model or the plate model.

It is small because on a CPU a request blocks other workers, and a GPU server batches many workers' requests anyway.
"""


@dataclass(frozen=True)
class Signature:
    """The SavedModel signature `name` of the served `model`."""

    model: str
    name: str


SCREEN = Signature("screen", "screen")
SCENE = Signature("food", "scene")
PLATE = Signature("food", "plate")
SIGNATURES = (SCREEN, SCENE, PLATE)
MODELS = (SCREEN.model, SCENE.model)

"""A heads directory of format 1 still loads, and its heads compute what they did in release 0.1.0."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from safetensors.numpy import save_file

from platelog.models.frame_heads import compute_dish_outputs
from platelog.models.head_files import FOOD_HEADS, OPTIONAL_FOOD_HEADS, copy_heads, list_food_heads
from platelog.models.networks import build_head, load_head, save_head
from platelog.models.repository import compute_model_versions
from platelog.models.siglip import GRID
from platelog.vision.artifacts import load_artifacts
from platelog.vision.photos import Measurement
from tests.vision.test_portions import make_prediction, make_rice

FORMAT_1_DIRECTORY = Path(__file__).with_name("format_1")
RELEASE_FOOD_NAMES_DIGEST = "93729418633f8da1550d2a9aad63e2084cf3a00d87d712df81e6daef7619650f"
RELEASE_MODEL_VERSIONS = {"screen": 1240317822, "food": 3157567338}
"""What release 0.1.0 computes for `heads_directory`."""


def write_seeded_heads(directory):
    """Write each file of heads.json with random values. Vectors are positive, because some are variances."""
    rng = np.random.RandomState(0)  # Its stream never changes.
    for file_name, layout in json.loads((FORMAT_1_DIRECTORY / "heads.json").read_bytes()).items():
        arrays = {}
        for key, (_, shape) in layout["tensors"].items():
            fan_in = np.prod(shape[:-1])
            values = rng.uniform(0.1, 0.5, shape) if len(shape) == 1 else rng.normal(0, 0.5 / fan_in**0.5, shape)
            arrays[key] = values.astype(np.float16)
        if file_name == "healthiness.safetensors":
            arrays["dishes"] = np.arange(len(arrays["dishes"]), dtype=np.float16)
        if file_name == "foods.safetensors":
            arrays["catalogue"] = np.array(list(bytes.fromhex(RELEASE_FOOD_NAMES_DIGEST)), np.float16)
        save_file(arrays, directory / file_name, layout["metadata"])


def summarize_outputs(head):
    """Return a random projection of each output of `head`, for seeded inputs."""
    rng = np.random.RandomState(1)

    def make_input(tensor):
        shape = (1, *(size or GRID * GRID for size in tensor.shape[1:]))
        return rng.uniform(0, 255 if tensor.dtype == "uint8" else 1, shape).astype(tensor.dtype)

    outputs = keras.tree.flatten(head(keras.tree.map_structure(make_input, head.input)))
    return [float(np.ravel(output) @ rng.uniform(0, 1, np.size(output))) for output in map(np.asarray, outputs)]


@pytest.fixture(scope="module")
def heads_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("heads")
    write_seeded_heads(directory)
    return directory


@pytest.mark.parametrize("name", ["screen", *FOOD_HEADS])
def test_head_gives_the_outputs_of_the_release(heads_directory, name):
    expected = json.loads((FORMAT_1_DIRECTORY / "head_outputs.json").read_bytes())[name]
    assert summarize_outputs(load_head(name, heads_directory)) == pytest.approx(expected, rel=2e-3)


def test_owners_come_from_their_own_head_or_else_from_a_detector_of_release_0_4(tmp_path):
    for name, sizes in (("dishes", {"width": 8}), ("owners", {"width": 8})):
        save_head(build_head(name, sizes), tmp_path)
    heads = {name: load_head(name, tmp_path) for name in ("dishes", "owners")}
    heads["owners"].weights[-1].assign([0, 9, 0])
    inputs = [np.ones((1, *tensor.shape[1:]), tensor.dtype) for tensor in heads["dishes"].input]
    for head_names, expected in ((["dishes"], [1 / 3] * 3), (["dishes", "owners"], [0, 1, 0])):
        outputs = compute_dish_outputs({name: heads[name] for name in head_names}, *inputs)
        assert outputs["dish_owners"].numpy()[0, 27, 27] == pytest.approx(expected, abs=0.001)


def test_models_keep_their_versions(heads_directory, monkeypatch):
    monkeypatch.setenv("PLATELOG_HEADS", str(heads_directory))
    assert compute_model_versions() == RELEASE_MODEL_VERSIONS


def test_heads_get_no_optional_head(heads_directory):
    copy_heads(heads_directory)
    assert not set(list_food_heads(heads_directory)) & set(OPTIONAL_FOOD_HEADS)


def test_client_heads_measure_a_dish(heads_directory):
    artifacts = load_artifacts(heads_directory, "fused")
    row = Measurement((make_prediction(make_rice(200)),), artifacts=artifacts).to_row()
    assert 0 < row["kcal_low"] < row["kcal"] < row["kcal_high"]

"""The exported models, as stock TF-Serving would load and call them."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from platelog.cameras.decoding import decode_model_input
from platelog.errors import PlatelogError
from platelog.models.head_files import SHIPPED_HEADS_DIRECTORY
from platelog.models.pretrained import DINO, MOBILENET, SIGLIP_IMAGES
from platelog.models.repository import compute_model_versions
from platelog.schemas.signatures import GOLDEN_OUTPUTS_PATH, INPUT_NAME, MAX_BATCH_SIZE, MODELS, SIGNATURES
from platelog.serving.client import PredictClient
from platelog.serving.configs import find_served_versions
from platelog.serving.servable import load_runtime
from platelog.training.simulator import render_random_meal
from tests.support import UNSEEN_SEED, encode_jpeg, run_cli


@pytest.fixture(scope="module")
def model_directories(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exported")
    assert run_cli("export-models", directory).returncode == 0
    return {name: path for (name, _), path in find_served_versions(directory).items()}


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_exported_model_uses_only_builtin_tensorflow_ops(model_directories, model):
    (graph,) = SavedModel.FromString((model_directories[model] / "saved_model.pb").read_bytes()).meta_graphs
    functions = graph.graph_def.library.function
    op_names = {
        node.op for nodes in (graph.graph_def.node, *(function.node_def for function in functions)) for node in nodes
    }
    assert "Conv2D" in op_names
    assert [op for op in op_names if not hasattr(tf.raw_ops, op) or "PyFunc" in op or op.startswith("Xla")] == []
    assert int(model_directories[model].name) == compute_model_versions()[model]


@pytest.mark.slow
@pytest.mark.parametrize("signature", SIGNATURES, ids=lambda signature: signature.name)
def test_batched_tensorflow_outputs_match_embedded_server(model_directories, server, signature):
    images = [decode_model_input(encode_jpeg(render_random_meal(UNSEEN_SEED + seed).image)) for seed in range(3)]
    model = tf.saved_model.load(str(model_directories[signature.model]))
    batched = model.signatures[signature.name](**{INPUT_NAME: np.stack(images)})
    with PredictClient(server) as client:
        replies = client.predict(signature, images)
    assert set(batched) == set(replies[0].outputs)
    # A full batch must fit in the default message limit of a gRPC client.
    assert sum(array.nbytes for array in replies[0].outputs.values()) < (4 << 20) / MAX_BATCH_SIZE
    for name, tensor in batched.items():
        tolerance = 1 if tensor.dtype == tf.uint8 else 1e-4
        served = np.stack([reply.outputs[name] for reply in replies]).astype(float)
        np.testing.assert_allclose(served, tensor.numpy().astype(float), rtol=3e-4, atol=tolerance, err_msg=name)


@pytest.mark.soak
def test_concurrent_processes_convert_local_weights_once(tmp_path, monkeypatch):
    for checkpoint in (DINO, MOBILENET, SIGLIP_IMAGES):
        (directory := tmp_path / "weights" / checkpoint.repository).mkdir(parents=True)
        (directory / "model.safetensors").symlink_to(checkpoint.fetch_file())
    for name, value in (("PLATELOG_WEIGHTS", "weights"), ("PLATELOG_CACHE", "cache"), ("HF_HUB_CACHE", "hub")):
        monkeypatch.setenv(name, str(tmp_path / value))
    command = [sys.executable, "-m", "platelog", "fetch-models"]
    processes = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    stderr = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], stderr
    assert (stderr.count("Converting"), stderr.count("Downloading")) == (1, 0)
    assert len(list(tmp_path.glob("cache/models/*/*/*/saved_model.pb"))) == 2


def test_missing_or_modified_weights_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("PLATELOG_WEIGHTS", str(tmp_path))
    with pytest.raises(PlatelogError, match="does not exist"):
        MOBILENET.load_weights()
    (tmp_path / MOBILENET.repository).mkdir(parents=True)
    (tmp_path / MOBILENET.repository / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(PlatelogError, match="is not revision"):
        MOBILENET.load_weights()


def test_shipped_heads_are_under_60_megabytes():
    assert 0 < sum(path.stat().st_size for path in SHIPPED_HEADS_DIRECTORY.iterdir()) < 60e6


def test_load_fails_when_outputs_differ_from_golden_outputs(model_directories, tmp_path):
    directory = shutil.copytree(model_directories["screen"], tmp_path / "screen")
    golden = dict(np.load(path := directory / GOLDEN_OUTPUTS_PATH.format("screen")))
    np.savez(path, **golden | {"food_score": golden["food_score"] / 2})
    with pytest.raises(PlatelogError, match="screen/food_score differs"):
        load_runtime(directory, "screen")

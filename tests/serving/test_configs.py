import itertools
import json
import shutil

import pytest
import tensorflow as tf
from google.protobuf import text_format
from google.protobuf.wrappers_pb2 import Int64Value
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from platelog.errors import PlatelogError
from platelog.schemas.signatures import MAX_BATCH_SIZE, SIGNATURES, Signature
from platelog.serving.configs import BATCH_SIZES, find_served_versions, write_configs
from platelog.serving.warm_up import write_warmup_requests
from tests.serving.support import VERSIONS


@pytest.fixture
def repository(tmp_path):
    for directory in ("food/9", "food/10", "food/draft", "screen/1"):
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "saved_model.pb").touch()
    (tmp_path / "food" / "11").mkdir()
    return tmp_path


def test_official_proto_parses_models_config(tmp_path):
    write_configs(tmp_path, {"screen": 2**53 - 1, "food": 3})
    config = text_format.Parse((tmp_path / "models.config").read_text(), ModelServerConfig())
    assert [
        (model.name, model.base_path, model.model_platform, list(model.model_version_policy.specific.versions))
        for model in config.model_config_list.config
    ] == [("screen", "/models/screen", "tensorflow", [2**53 - 1]), ("food", "/models/food", "tensorflow", [3])]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["batching.config", "models.config"]


def test_batching_config_satisfies_tf_serving_constraints(tmp_path):
    # The package has no BatchingParameters, so only each field's own message can be parsed.
    write_configs(tmp_path, {})
    fields = dict(line.split(" ", 1) for line in (tmp_path / "batching.config").read_text().splitlines())
    sizes = json.loads(fields.pop("allowed_batch_sizes:"))
    values = {name: text_format.Parse(body.strip("{}"), Int64Value()).value for name, body in fields.items()}
    assert set(values) == {"max_batch_size", "batch_timeout_micros", "max_enqueued_batches", "num_batch_threads"}
    assert sizes == sorted(set(sizes))
    assert sizes[-1] == values["max_batch_size"] == MAX_BATCH_SIZE


def test_warmup_covers_every_signature_and_batch_size(tiny_repository, tmp_path):
    repository = shutil.copytree(tiny_repository, tmp_path / "models")
    write_warmup_requests(repository, VERSIONS)
    covered = set()
    for (name, _), directory in find_served_versions(repository).items():
        model = tf.saved_model.load(str(directory))
        for record in tf.data.TFRecordDataset(directory / "assets.extra" / "tf_serving_warmup_requests"):
            request = PredictionLog.FromString(record.numpy()).predict_log.request
            # TensorFlow's own parser, as in Serving.
            inputs = {
                key: tf.io.parse_tensor(tensor.SerializeToString(), tf.uint8) for key, tensor in request.inputs.items()
            }
            outputs = model.signatures[request.model_spec.signature_name](**inputs)
            covered.add((Signature(name, request.model_spec.signature_name), len(outputs["number"])))
    assert covered == set(itertools.product(SIGNATURES, BATCH_SIZES))


def test_highest_complete_version_is_served_without_config(repository):
    assert find_served_versions(repository) == {
        ("food", 10): repository / "food/10",
        ("screen", 1): repository / "screen/1",
    }


def test_config_selects_models_and_versions(repository):
    write_configs(repository, {"food": 9})
    assert find_served_versions(repository) == {("food", 9): repository / "food/9"}


def test_error_names_missing_pinned_version(repository):
    write_configs(repository, {"food": 11})
    with pytest.raises(PlatelogError, match=r"food/11/saved_model\.pb"):
        find_served_versions(repository)


def test_error_names_malformed_config(repository):
    (repository / "models.config").write_text("models {")
    with pytest.raises(PlatelogError, match=r"Cannot read .*models\.config"):
        find_served_versions(repository)


def test_error_names_missing_repository(tmp_path):
    with pytest.raises(PlatelogError, match="nowhere has no model"):
        find_served_versions(tmp_path / "nowhere")

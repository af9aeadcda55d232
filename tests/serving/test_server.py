"""The embedded server, called through TF-Serving's official stubs."""

import shutil
import socket
import stat
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import grpc
import numpy as np
import pytest
import tensorflow as tf
from grpc import StatusCode
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest, SignatureDefMap
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest, ModelVersionStatus
from tensorflow_serving.apis.model_service_pb2_grpc import ModelServiceStub
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub

from platelog.errors import PlatelogError
from platelog.schemas.signatures import INPUT_NAME, INPUT_SIZE, MAX_BATCH_SIZE, PLATE, SCREEN
from platelog.serving import batching, servable
from platelog.serving.client import PredictClient, ServingError
from platelog.serving.configs import write_configs
from platelog.serving.server import serve_repository, start_private_server
from tests.serving.support import REJECTED_IMAGE_ID, TIMEOUT_SECONDS, VERSIONS, get_image_ids, make_images


def open_channel(address):
    return grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


@pytest.fixture
def channel(address):
    with open_channel(address) as channel:
        yield channel


def make_predict_request(image_ids=(1,), inputs=None, output_filter=(), **spec):
    if inputs is None:
        inputs = {INPUT_NAME: tf.make_tensor_proto(np.stack(make_images(image_ids)))}
    spec = {"name": "food", "signature_name": "plate"} | spec
    return PredictRequest(model_spec=spec, inputs=inputs, output_filter=output_filter)


def make_tensor(shape, dtype="DT_UINT8", **values):
    return {"dtype": dtype, "tensor_shape": {"dim": [{"size": size} for size in shape]}, **values}


def get_response_ids(response):
    return tf.make_ndarray(response.outputs["number"]).tolist()


def get_status_code(method, request):
    return method.future(request, TIMEOUT_SECONDS).code()


def test_predict_runs_model_and_returns_its_spec(channel):
    response = PredictionServiceStub(channel).Predict(make_predict_request(range(MAX_BATCH_SIZE)))
    assert get_response_ids(response) == list(range(MAX_BATCH_SIZE))
    assert tf.make_ndarray(response.outputs["half"])[3].tolist() == [1.5] * 3
    spec = response.model_spec
    assert (spec.name, spec.signature_name, spec.version.value) == ("food", "plate", VERSIONS["food"])


def test_predict_accepts_repeated_fields_and_output_filter(channel):
    request = make_predict_request(
        inputs={INPUT_NAME: make_tensor([1, INPUT_SIZE, INPUT_SIZE, 3], int_val=[9])}, output_filter=["number"]
    )
    response = PredictionServiceStub(channel).Predict(request)
    assert list(response.outputs) == ["number"]
    assert get_response_ids(response) == [9]


@pytest.mark.parametrize(
    ("code", "fields"),
    [
        ("NOT_FOUND", {"name": "drinks"}),
        ("NOT_FOUND", {"version": {"value": 0}}),
        ("FAILED_PRECONDITION", {"signature_name": "screen"}),
        ("FAILED_PRECONDITION", {"signature_name": ""}),
        ("FAILED_PRECONDITION", {"signature_name": "unbatched"}),
        ("INVALID_ARGUMENT", {"name": ""}),
        ("INVALID_ARGUMENT", {"version_label": "stable"}),
        ("INVALID_ARGUMENT", {"output_filter": ["colour"]}),
        ("INVALID_ARGUMENT", {"output_filter": ["half", "half"]}),
        ("INVALID_ARGUMENT", {"inputs": {}}),
        ("INVALID_ARGUMENT", {"inputs": {"pixels": make_tensor([1, INPUT_SIZE, INPUT_SIZE, 3])}}),
        ("INVALID_ARGUMENT", {"inputs": {INPUT_NAME: make_tensor([1, INPUT_SIZE, INPUT_SIZE, 3], "DT_FLOAT")}}),
        ("INVALID_ARGUMENT", {"inputs": {INPUT_NAME: make_tensor([1, 10**6, 10**6, 3])}}),
        ("INVALID_ARGUMENT", {"inputs": {INPUT_NAME: make_tensor([0, INPUT_SIZE, INPUT_SIZE, 3])}}),
        ("INVALID_ARGUMENT", {"inputs": {INPUT_NAME: make_tensor([])}}),
        (
            "INVALID_ARGUMENT",
            {"inputs": {INPUT_NAME: make_tensor([1, INPUT_SIZE, INPUT_SIZE, 3], tensor_content=b"short")}},
        ),
        ("INVALID_ARGUMENT", {"image_ids": range(MAX_BATCH_SIZE + 1)}),
        ("INVALID_ARGUMENT", {"image_ids": [REJECTED_IMAGE_ID]}),
    ],
)
def test_predict_fails_with_tf_serving_status_codes(channel, code, fields):
    assert get_status_code(PredictionServiceStub(channel).Predict, make_predict_request(**fields)).name == code


def test_metadata_lists_signatures(channel):
    method = PredictionServiceStub(channel).GetModelMetadata
    response = method(GetModelMetadataRequest(model_spec={"name": "food"}, metadata_field=["signature_def"]))
    signatures = SignatureDefMap()
    assert response.metadata["signature_def"].Unpack(signatures)
    assert set(signatures.signature_def) == {"scene", "plate", "unbatched"}
    assert response.model_spec.version.value == VERSIONS["food"]

    unknown = GetModelMetadataRequest(model_spec={"name": "drinks"}, metadata_field=["signature_def"])
    assert get_status_code(method, unknown) is StatusCode.NOT_FOUND
    assert get_status_code(method, GetModelMetadataRequest(model_spec={"name": "food"})) is StatusCode.INVALID_ARGUMENT


def test_status_reports_version(channel):
    method = ModelServiceStub(channel).GetModelStatus
    [status] = method(GetModelStatusRequest(model_spec={"name": "screen"})).model_version_status
    assert (status.version, status.state) == (VERSIONS["screen"], ModelVersionStatus.AVAILABLE)

    unknown = GetModelStatusRequest(model_spec={"name": "screen", "version": {"value": 1}})
    assert get_status_code(method, unknown) is StatusCode.NOT_FOUND
    assert get_status_code(method, GetModelStatusRequest()) is StatusCode.INVALID_ARGUMENT


class BlockedLoader:
    """Blocks the loading of `plate` until `release` is set, so that calls queue, and records the batches that run."""

    def __init__(self, monkeypatch):
        self.release = threading.Event()
        self.batches = []
        self.results = []
        self._queued = threading.Semaphore(0)
        load = servable.load_runtime
        submit = batching.Batcher.submit

        def load_when_released(directory, signature):
            if signature == "plate":
                self.release.wait(TIMEOUT_SECONDS)
            run = load(directory, signature)

            def record_and_run(inputs):
                self.batches.append(inputs[INPUT_NAME][:, 0, 0, 0].tolist())
                return run(inputs)

            return record_and_run

        def submit_and_record(*args):
            self.results.append(result := submit(*args))
            self._queued.release()
            return result

        monkeypatch.setattr(servable, "load_runtime", load_when_released)
        monkeypatch.setattr(batching.Batcher, "submit", submit_and_record)

    @contextmanager
    def start_server(self, repository):
        with start_private_server(repository) as self.address, open_channel(self.address) as channel:
            self.predict = PredictionServiceStub(channel).Predict
            yield

    def enqueue_call(self, image_ids, **fields):
        call = self.predict.future(make_predict_request(image_ids, **fields), TIMEOUT_SECONDS)
        assert self._queued.acquire(timeout=TIMEOUT_SECONDS)
        return call


@pytest.fixture
def blocked_loader(monkeypatch):
    loader = BlockedLoader(monkeypatch)
    yield loader
    loader.release.set()


@pytest.fixture
def blocked_server(blocked_loader, tiny_repository):
    with blocked_loader.start_server(tiny_repository):
        yield blocked_loader


def test_requests_for_one_signature_share_batches_up_to_limit(blocked_server):
    calls = [
        blocked_server.enqueue_call([1, 2]),
        blocked_server.enqueue_call([4] * 31),
        blocked_server.enqueue_call([5]),
    ]
    blocked_server.release.set()
    assert [get_response_ids(call.result()) for call in calls] == [[1, 2], [4] * 31, [5]]
    assert blocked_server.batches == [[1, 2, 5], [4] * 31]


def test_signature_does_not_wait_for_another_to_load(blocked_server):
    blocked_call = blocked_server.enqueue_call([1])
    assert get_response_ids(blocked_server.enqueue_call([3], signature_name="scene").result()) == [3]
    assert not blocked_call.done()


def test_invalid_request_does_not_fail_others_in_batch(blocked_server):
    calls = [
        blocked_server.enqueue_call([1]),
        blocked_server.enqueue_call([REJECTED_IMAGE_ID]),
        blocked_server.enqueue_call([2]),
    ]
    blocked_server.release.set()
    assert [call.code().name for call in calls] == ["OK", "INVALID_ARGUMENT", "OK"]
    assert blocked_server.batches[0] == [1, REJECTED_IMAGE_ID, 2]


def test_full_queue_is_unavailable_until_call_is_cancelled(blocked_server, monkeypatch):
    monkeypatch.setattr(batching, "MAX_QUEUED_IMAGES", 3)
    cancelled_call, remaining_call = blocked_server.enqueue_call([1, 2]), blocked_server.enqueue_call([3])
    assert get_status_code(blocked_server.predict, make_predict_request([4])) is StatusCode.UNAVAILABLE

    cancellation_seen = threading.Event()
    blocked_server.results[0].add_done_callback(lambda _: cancellation_seen.set())
    cancelled_call.cancel()
    assert cancellation_seen.wait(TIMEOUT_SECONDS)
    later_call = blocked_server.enqueue_call([5])
    blocked_server.release.set()
    assert (get_response_ids(remaining_call.result()), get_response_ids(later_call.result())) == ([3], [5])
    assert blocked_server.batches == [[3, 5]]


def test_server_reports_versions_and_stops_while_models_load(blocked_loader, tiny_repository):
    with blocked_loader.start_server(tiny_repository), PredictClient(blocked_loader.address) as client:
        call = blocked_loader.enqueue_call([1])
        assert client.model_versions() == VERSIONS
    assert call.code() is not StatusCode.OK
    assert blocked_loader.results[0].cancelled()


def test_client_gets_replies_and_refusals_from_real_model(address):
    with PredictClient(address, VERSIONS, max_batch=50) as client:
        results = client.predict(SCREEN, make_images([*range(40), REJECTED_IMAGE_ID]))
    assert get_image_ids(results) == [*range(40), None]
    assert results[0].version == VERSIONS["screen"]
    assert "a bad image" in results[-1].reason
    assert "File " not in results[-1].reason


def test_pinning_missing_version_raises(address):
    with PredictClient(address, {"food": 4}) as client:
        with pytest.raises(ServingError, match="pinned version 4: NOT_FOUND"):
            client.predict(PLATE, make_images([1]))
        with pytest.raises(ServingError, match="version 4 of the model 'food'"):
            client.model_versions()


def test_pinned_version_is_served_instead_of_highest(tiny_repository, tmp_path):
    repository = shutil.copytree(tiny_repository, tmp_path / "models")
    shutil.copytree(repository / "screen" / str(VERSIONS["screen"]), repository / "food" / "99")
    with (
        start_private_server(repository) as address,
        PredictClient(address) as client,
        pytest.raises(ServingError, match="no signature 'scene'"),
    ):
        client.model_versions()
    write_configs(repository, VERSIONS)
    with start_private_server(repository) as address, PredictClient(address) as client:
        assert client.model_versions() == VERSIONS


def test_missing_weights_fail_only_that_model(tiny_repository, tmp_path):
    repository = shutil.copytree(tiny_repository, tmp_path / "models")
    shutil.rmtree(repository / "food" / "5" / "variables")
    with start_private_server(repository) as address, PredictClient(address) as client:
        assert get_image_ids(client.predict(SCREEN, make_images([1]))) == [1]
        with pytest.raises(ServingError, match="NOT_FOUND: Cannot load the model"):
            client.predict(PLATE, make_images([1]))
        with pytest.raises(ServingError, match="version 5 is in state END"):
            client.model_versions()


@pytest.mark.parametrize("graph", [b"", b"not a model"])
def test_corrupt_graph_prevents_startup(tmp_path, graph):
    (tmp_path / "food" / "1").mkdir(parents=True)
    (tmp_path / "food" / "1" / "saved_model.pb").write_bytes(graph)
    with pytest.raises(PlatelogError, match="food/1"), start_private_server(tmp_path):
        pass


def test_port_in_use_or_out_of_range_is_rejected(tiny_repository):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        port = other.getsockname()[1]
        with pytest.raises(PlatelogError, match=f"127.0.0.1:{port}.*in use"), serve_repository(tiny_repository, port):
            pass
    with pytest.raises(PlatelogError, match="0 to 65535"), serve_repository(tiny_repository, 70000):
        pass


@pytest.mark.parametrize("name", ["a %41?#", "long" * 30])
def test_private_socket_is_owner_only_and_removed_on_exit(tiny_repository, monkeypatch, name):
    with tempfile.TemporaryDirectory() as parent:
        (Path(parent) / name).mkdir()
        monkeypatch.setattr(tempfile, "tempdir", f"{parent}/{name}")
        with start_private_server(tiny_repository) as address, PredictClient(address) as client:
            path = Path(unquote(address.removeprefix("unix:")))
            assert client.model_versions() == VERSIONS
            assert path.is_socket()
            assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
        assert not path.parent.exists()
        with PredictClient(address) as client, pytest.raises(ServingError, match="on attempt 1 "):
            client.model_versions()
